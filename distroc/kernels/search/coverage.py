"""What random probes see of some points, and greedy choices of the points that add most.

A point's *reach* for a ray is how far it extends along it: the least of its recalls ÷ the ray's
parts. Those are kept as logs in 16 bits, so that many rays fit one vector instruction.
"""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel
from distroc.kernels.counting.scratch import aligned_zeros

SPAN = 64  # probes come in multiples of this
_RATE_STEPS = 2.0**32  # rates are rounded, so that the order of weighted sums cannot matter
_NEARLY_BEST = 0.8  # of the highest gain, which a point needs to be chosen


def mark(counts: Array, sizes: Floats, prices: Array, keys: Array) -> tuple[Array, Array]:
    """Compute each point's costs, and a hash of its rates. `prices` is (cell, cost matrix)."""
    n_points = counts.shape[2]
    costs = aligned_zeros(n_points, prices.shape[1], dtype=np.float32)
    signatures = np.zeros(n_points, np.uint64)
    _mark(costs, signatures, counts, sizes, prices, keys)
    return costs, signatures


@kernel
def _mark(
    costs: Array, signatures: Array, counts: Array, sizes: Floats, prices: Array, keys: Array
) -> None:
    n_classes, _, n_points = counts.shape
    for true in range(n_classes):
        for pred in range(n_classes):
            cell = true * n_classes + pred
            for point in range(n_points):
                if counts[true, pred, point]:
                    steps = np.uint64(counts[true, pred, point] / sizes[true] * _RATE_STEPS + 0.5)
                    signatures[point] += steps * keys[cell]
                    rate = np.float32(steps / _RATE_STEPS)
                    for probe in range(prices.shape[1] if pred != true else 0):
                        costs[point, probe] += rate * prices[cell, probe]


@inlined_kernel
def _find_reaches(reaches: Array, values: Array, point: int, factors: Array) -> None:
    """Fill in one point's reaches. `factors` is (class, ray); if it is empty, copy the values."""
    last = len(factors) - 1
    for probe in range(len(reaches) if last < 0 else 0):
        reaches[probe] = values[point, probe]
    for i in range(0, last + 1, 4):
        j = min(i + 1, last)
        k = min(i + 2, last)
        m = min(i + 3, last)
        a = values[point, i]
        b = values[point, j]
        c = values[point, k]
        d = values[point, m]
        for ray in range(len(reaches)):
            least = min(
                min(np.int16(a + factors[i, ray]), np.int16(b + factors[j, ray])),
                min(np.int16(c + factors[k, ray]), np.int16(d + factors[m, ray])),
            )
            reaches[ray] = min(least, reaches[ray]) if i else least


@inlined_kernel
def _n_to_see(reaches: Array, best: Array, start: int) -> int:
    """Return `SPAN` if any probe of the span is raised, and else 0. The test vectorises."""
    is_raised = np.int16(0)
    for index in range(SPAN):
        probe = np.uint64(start + index)
        is_raised = np.int16(is_raised | np.int16(reaches[probe] > best[probe]))
    return SPAN if is_raised else 0


def raise_best(best: Array, owners: Array, recalls: Array, factors: Array, first: int) -> None:
    """Update each ray's highest reach, and its point. These points are numbered from `first`."""
    _raise_best(best, owners, recalls, factors, first, aligned_zeros(len(best), dtype=np.int16))


@kernel
def _raise_best(
    best: Array, owners: Array, recalls: Array, factors: Array, first: int, reaches: Array
) -> None:
    for point in range(len(recalls)):
        _find_reaches(reaches, recalls, point, factors)
        for start in range(0, len(best), SPAN):
            for ray in range(start, start + _n_to_see(reaches, best, start)):
                if reaches[ray] > best[ray]:
                    best[ray] = reaches[ray]
                    owners[ray] = first + point


def pick(values: Array, factors: Array, best: Array, worth: Floats, n_points: int) -> Ints:
    """Choose in turn the points that raise the `worth` of `best` most, by lazy greedy search.

    A gain can only fall as others are chosen, so a stale one is a bound. Only those near the
    highest are brought up to date (Badanidiyuru and Vondrák 2014).
    """
    reaches = aligned_zeros(len(best), dtype=np.int16)
    gains = np.full(len(values), np.inf)
    chosen = np.empty(n_points, np.int64)
    n_chosen = _pick(chosen, values, factors, best, worth, gains, reaches)
    return chosen[:n_chosen]


@kernel
def _pick(
    chosen: Ints,
    values: Array,
    factors: Array,
    best: Array,
    worth: Floats,
    gains: Floats,
    reaches: Array,
) -> int:
    """Fill `chosen` as far as any point gains, and return how far that is."""
    n_chosen = 0
    bar = np.inf
    while bar > 0:
        highest = 0.0
        for point in range(len(values)):
            if gains[point] >= bar:
                if n_chosen == len(chosen):
                    return n_chosen
                _find_reaches(reaches, values, point, factors)
                gain = 0.0
                for start in range(0, len(best), SPAN):
                    for index in range(start, start + _n_to_see(reaches, best, start)):
                        if reaches[index] > best[index]:
                            gain += worth[np.uint16(reaches[index])] - worth[np.uint16(best[index])]
                if gain >= bar:
                    for index in range(len(best)):
                        best[index] = max(best[index], reaches[index])
                    chosen[n_chosen] = point
                    n_chosen = n_chosen + 1
                    gain = 0.0
                gains[point] = gain
            highest = max(highest, gains[point])
        bar = _NEARLY_BEST * highest
    return n_chosen
