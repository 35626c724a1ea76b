"""Counts a batch of points with logs rounded to 16 bits, so that many fit one vector instruction.

A class whose rounded merit leads all others by more than the rounding has surely won. Where several
are that near the top, float64 decides among them, so the counts are exact.
"""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel

LANES = 128  # points in a batch
_MOST_STEPS = 10_000  # of an offset, either way, so that sums fit 16 bits
_SLACK = 2  # steps: two merits, each the sum of two rounded terms
_RUN_ROWS = 2**14  # which a 16-bit tally can hold
_MOST_DOUBTS = LANES // 8  # for each row. With more near ties, float64 alone is faster


def count_rounded(
    counts: Array,
    first: int,
    rows: tuple[Floats, Floats, Ints, Ints],
    points: Floats,
    multiply: bool,
) -> bool:
    """Fills counts over (class, action, point) from the point `first` on.

    It gives up, and says so, if near ties are too common for it to pay.
    """
    offsets = np.log(points) if multiply else points
    size = np.abs(offsets).max()
    if size > 1e290:
        return False
    offsets = offsets - offsets.mean(axis=1, keepdims=True)
    step = max(np.abs(offsets).max() / _MOST_STEPS, 1e-9)
    table = np.rint(offsets / step).astype(np.int16).take(np.arange(LANES), axis=0, mode="clip")
    # Beyond this top score, a product may overflow or a sum be rounded by part of a step.
    safe = (600 if multiply else 1e12 * step) - size
    lows, highs = table.min(axis=0) - _SLACK, table.max(axis=0)
    points, table = np.ascontiguousarray(points), table.T.copy()
    return _count(counts, first, *rows, points, multiply, table, lows, highs, 1 / step, safe)


@inlined_kernel
def _find_tops(tops: Array, table: Array, rivals: Array, merits: Array, n_rivals: int) -> None:
    for lane in range(LANES):
        tops[lane] = -(2**15)
    for at in range(0, n_rivals, 2):
        other = min(at + 1, n_rivals - 1)
        j, k, at_j, at_k = rivals[at], rivals[other], merits[at], merits[other]
        for lane in range(LANES):
            best = max(np.int16(table[j, lane] + at_j), np.int16(table[k, lane] + at_k))
            tops[lane] = max(tops[lane], best)


@kernel
def _count(
    counts: Array,
    first: int,
    values: Floats,
    logs: Floats,
    leaders: Ints,
    starts: Ints,
    points: Floats,
    multiply: bool,
    table: Array,
    lows: Array,
    highs: Array,
    per_step: float,
    safe: float,
) -> bool:
    n_points, n_actions = points.shape
    rivals, merits = np.empty(n_actions, np.uint32), np.empty(n_actions, np.int16)
    tops, n_near = np.empty(LANES, np.int16), np.empty(LANES, np.int16)
    behind, tally = np.empty(n_actions, np.int32), np.zeros((n_actions, LANES), np.int16)
    is_used, patience = np.zeros(n_actions, np.bool_), 100 * LANES
    for true in range(len(counts)):
        for row in range(starts[true], starts[true + 1]):
            # The rivals are the classes that can come near the row's leader at some point.
            top, bar, n_rivals = logs[row, leaders[row]], lows[leaders[row]], 0
            slack = np.int16(_SLACK if abs(top) < safe else 2 * _MOST_STEPS)
            if slack == _SLACK:
                for k in range(n_actions):
                    behind[k] = np.int32(min((top - logs[row, k]) * per_step + 0.5, 3e4))
            else:  # all classes are taken as near
                behind[:], bar = 0, -_MOST_STEPS
            for k in range(n_actions):
                rivals[np.uint64(n_rivals)], merits[np.uint64(n_rivals)] = k, -behind[k]
                n_rivals += highs[k] - behind[k] >= bar
            _find_tops(tops, table, rivals, merits, n_rivals)
            lowest = np.int16(_MOST_STEPS)
            for lane in range(LANES):
                tops[lane] = tops[lane] - slack
                n_near[lane], lowest = -1, min(lowest, tops[lane])
            for at in range(n_rivals):
                k, merit = rivals[at], merits[at]
                if highs[k] + merit < lowest:
                    continue
                is_used[k] = True
                for lane in range(LANES):
                    is_near = np.int16(np.int16(table[k, lane] + merit) >= tops[lane])
                    tally[k, lane] += is_near
                    n_near[lane] += is_near
            is_doubtful = np.int16(0)
            for lane in range(LANES):
                is_doubtful = np.int16(is_doubtful | n_near[lane])
            for lane in range(n_points if is_doubtful else 0):
                if n_near[lane]:
                    winner, best, patience = -1, 0.0, patience - 1
                    for at in range(n_rivals):
                        k = rivals[at]
                        if table[k, lane] + merits[at] >= tops[lane]:
                            tally[k, lane] -= 1
                            own, point = values[k, row], points[lane, k]
                            value = own * point if multiply else own + point
                            if winner < 0 or value > best:
                                winner, best = int(k), value
                    tally[winner, lane] += 1
            patience += _MOST_DOUBTS
            if patience < 0:
                return False
            if row + 1 == starts[true + 1] or row % _RUN_ROWS == _RUN_ROWS - 1:
                for k in range(n_actions):
                    for lane in range(n_points if is_used[k] else 0):
                        counts[true, k, np.uint64(first + lane)] += tally[k, lane]
                        tally[k, lane] = 0
                    is_used[k] = False
    return True
