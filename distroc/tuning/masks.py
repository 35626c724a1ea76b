"""Tells masks, such as a logit of -1e9 for a class that is ruled out, from ordinary scores."""

import numpy as np

from distroc.kernels.arrays import Floats

_LEAST_MASK = 500.0  # a probability of 1e-300 is 691 behind
_JUMP = 100.0
_FEWEST_GAPS = 5  # below a jump. Among fewer, it may be chance
_SURE_JUMP = 1e7


def least_mask(gaps: Floats) -> float:
    """Of gaps between log scores, the least that dwarfs all smaller ones; infinity if none does."""
    if not ((gaps > _LEAST_MASK) & (gaps < np.inf)).any():
        return np.inf
    sizes = np.unique(gaps[(gaps > 0) & (gaps < np.inf)])
    jumps = np.where(np.arange(1, len(sizes)) < _FEWEST_GAPS, _SURE_JUMP, _JUMP)
    masks = sizes[1:][(sizes[1:] > _LEAST_MASK) & (sizes[1:] / jumps > sizes[:-1])]
    return float(masks.min(initial=np.inf))
