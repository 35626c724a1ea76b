"""The random weights of the Bayesian bootstrap, as pools of variates for the kernels to read.

A row that stands for n draws needs a Gamma(n) weight. It is split into a row for each binary digit
of n, since gamma variates add up. So there is only one pool for each power of two.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.kernels.arrays import Array, Floats

# Pool k holds Gamma(2 ** _EXPONENTS[k]). Fractions come last, so that the first is the exponential.
_EXPONENTS = np.array([*range(53), -1, -2, -3, -4])
_FINEST = 2.0**-4


@dataclass(frozen=True)
class Draws:
    """The resamples from `first` to `first + n_resamples` of a seed's endless series."""

    n_resamples: int
    seed: int
    first: int = 0

    def for_kernels(self, shapes: Array) -> tuple[Any, ...]:
        """Return the `draws` that the kernels take, for rows that use these pools."""
        from distroc.kernels.ranking.resampled import POOL_STRIDE

        is_used = np.bincount(shapes, minlength=1) > 0 if len(shapes) else np.ones(1, bool)
        pools = np.zeros((len(is_used), POOL_STRIDE), np.float32)
        for number in np.flatnonzero(is_used):
            pools[number] = _pool(int(_EXPONENTS[number]))
        state = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)[0]
        return pools.ravel(), state, self.first


NO_DRAWS = (np.empty(0, np.float32), np.uint64(0), 0)


@cache
def _pool(exponent: int) -> Floats:
    """Return variates of Gamma(n) / n for n = 2 ** exponent, in a fixed random order.

    They are the means of equally likely strata, so their distribution has no sampling error.
    """
    from distroc.kernels.ranking.resampled import POOL_SIZE, TILE

    shape = 2.0**exponent
    levels = np.arange(1, POOL_SIZE) / POOL_SIZE
    if exponent == 0:  # this spares importing SciPy
        mean_below = levels + (1 - levels) * np.log1p(-levels)
    else:
        from scipy.special import gammainc, gammaincinv, ndtri

        if exponent > 16:  # Wilson and Hilferty's cube is then as exact as float32
            middles = ndtri((np.arange(POOL_SIZE) + 0.5) / POOL_SIZE)
            cubes = (1 - 1 / (9 * shape) + middles / np.sqrt(9 * shape)) ** 3
            mean_below = cubes.cumsum()[:-1] / cubes.sum()
        else:
            mean_below = gammainc(shape + 1, gammaincinv(shape, levels))
    means = np.diff(mean_below, prepend=0, append=1) * POOL_SIZE
    variates = np.random.default_rng(0).permutation(means)
    return np.append(variates, variates[:TILE])


def split_into_powers(rows: Rows, n_draws: Floats) -> Rows:
    """Split each weighted row, which stands for so many draws, into rows of powers of two.

    The column "shape" tells each new row's pool. The number of draws is rounded to a sixteenth.
    """
    units = np.rint(n_draws.clip(_FINEST, 2.0**52) / _FINEST).astype(np.int64)
    digits = np.bitwise_or.reduce(units)
    sources = [np.empty(0, np.intp)]
    pools = [np.empty(0, np.uint8)]
    for pool, exponent in enumerate(_EXPONENTS):
        digit = int(2.0**exponent / _FINEST)
        if digits & digit:
            sources.append(np.flatnonzero(units & digit))
            pools.append(np.full(len(sources[-1]), pool, np.uint8))
    source = np.concatenate(sources)
    order = source.argsort(kind="stable")
    source = source[order]
    shapes = np.concatenate(pools)[order]
    weight_of_draw = rows.frequencies / (units * _FINEST)
    weights = weight_of_draw[source] * 2.0 ** _EXPONENTS[shapes]
    return replace(rows[source], weights=weights).with_columns(shape=shapes)
