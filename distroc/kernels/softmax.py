"""Logits as normalised logs, with zeros and infinities as ordinary input."""

import numpy as np

from distroc.kernels.arrays import Floats


def centred(logits: Floats) -> Floats:
    """Subtract each row's highest logit. Infinities that are highest together tie at 0."""
    highest = logits.max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", over="ignore"):
        shifted: Floats = logits - highest
    if np.isinf(highest).any():
        shifted[logits == highest] = 0
    return shifted


def softmax(shifted: Floats) -> Floats:
    """Turn centred logits, of shape (row, class), into probabilities."""
    proba = np.exp(shifted)
    return np.asarray(proba / proba.sum(axis=1, keepdims=True))


def log_softmax(logits: Floats) -> Floats:
    """Turn logits, of shape (row, class), into log probabilities."""
    shifted = centred(logits)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def log_odds(logits: Floats) -> Floats:
    """Compute log(p / (1 - p)) for each softmax probability p, even where p rounds to 1."""
    shifted = centred(logits)
    if shifted.shape[1] == 2:
        return shifted - shifted[:, ::-1]
    # Sums run in sorted order, so that rows with the same values in other columns tie exactly.
    others = np.sort(shifted, axis=1)[:, :-1]
    second = others[:, -1:]
    rest = np.exp(centred(others)).sum(axis=1, keepdims=True)
    odds = shifted - np.log1p(np.maximum(rest * np.exp(second) - np.exp(shifted), 0))
    return np.asarray(np.where(shifted == 0, -second - np.log(rest), odds))
