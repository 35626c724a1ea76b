"""What random probes see of some points, and greedy choices of the points that add most.

A point's *merit* for a ray is how far it reaches along it: the least of its recalls ÷ the ray's
parts. Those are kept as logs in 16 bits, so that many rays fit one vector instruction.
"""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel

SPAN = 64  # probes come in multiples of this
_RATE_STEPS = 2.0**32  # rates are rounded, so that the order of weighted sums cannot matter
_NEARLY_BEST = 0.8  # of the highest gain, which a point needs to be chosen


@kernel
def mark(counts: Array, sizes: Floats, prices: Array, keys: Array) -> tuple[Array, Array]:
    """Each point's costs, and a hash of its rates. `prices` is over (cell, cost matrix)."""
    n_classes, _, n_points = counts.shape
    costs = np.zeros((n_points, prices.shape[1]), np.float32)
    signatures = np.zeros(n_points, np.uint64)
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
    return costs, signatures


@inlined_kernel
def _find_merits(merits: Array, values: Array, point: int, factors: Array) -> None:
    """`factors` is over (class, ray). Without any, the values are the merits."""
    last = len(factors) - 1
    for probe in range(len(merits) if last < 0 else 0):
        merits[probe] = values[point, probe]
    for i in range(0, last + 1, 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b, c, d = values[point, i], values[point, j], values[point, k], values[point, m]
        for ray in range(len(merits)):
            least = min(
                min(np.int16(a + factors[i, ray]), np.int16(b + factors[j, ray])),
                min(np.int16(c + factors[k, ray]), np.int16(d + factors[m, ray])),
            )
            merits[ray] = min(least, merits[ray]) if i else least


@inlined_kernel
def _n_to_see(merits: Array, best: Array, start: int) -> int:
    """The whole span of probes if one of them is raised, and else none."""
    is_raised = np.int16(0)
    for at in range(SPAN):
        probe = np.uint64(start + at)
        is_raised = np.int16(is_raised | np.int16(merits[probe] > best[probe]))
    return SPAN if is_raised else 0


@kernel
def raise_best(best: Array, owners: Array, recalls: Array, factors: Array, first: int) -> None:
    """Each ray's highest merit so far, and its point. These points are numbered from `first`."""
    merits = np.empty(len(best), np.int16)
    for point in range(len(recalls)):
        _find_merits(merits, recalls, point, factors)
        for start in range(0, len(best), SPAN):
            for ray in range(start, start + _n_to_see(merits, best, start)):
                if merits[ray] > best[ray]:
                    best[ray], owners[ray] = merits[ray], first + point


@kernel
def pick(values: Array, factors: Array, best: Array, worth: Floats, n_points: int) -> Ints:
    """The points that raise the `worth` of `best` most, in turn.

    A gain can only fall as others are chosen, so a stale one is a bound. Only those near the
    highest are brought up to date (Badanidiyuru and Vondrák 2014).
    """
    merits, gains = np.empty(len(best), np.int16), np.empty(len(values))
    chosen, n_chosen = np.empty(n_points, np.int64), 0
    gains[:] = bar = np.inf
    while bar > 0:
        highest = 0.0
        for point in range(len(values)):
            if gains[point] >= bar:
                if n_chosen == n_points:
                    return chosen
                _find_merits(merits, values, point, factors)
                gain = 0.0
                for start in range(0, len(best), SPAN):
                    for at in range(start, start + _n_to_see(merits, best, start)):
                        if merits[at] > best[at]:
                            gain += worth[np.uint16(merits[at])] - worth[np.uint16(best[at])]
                if gain >= bar:
                    for at in range(len(best)):
                        best[at] = max(best[at], merits[at])
                    chosen[n_chosen], n_chosen, gain = point, n_chosen + 1, 0.0
                gains[point] = gain
            highest = max(highest, gains[point])
        bar = _NEARLY_BEST * highest
    return chosen[:n_chosen]
