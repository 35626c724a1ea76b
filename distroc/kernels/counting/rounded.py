"""Counts a batch of points with logs rounded to 16 bits, so that many fit one vector instruction.

A class whose rounded score leads all others by more than the rounding has surely won. Where several
are that near the top, float64 decides among them, so the counts are exact. A *lane* is the place
of one point in the batch. Loops over lanes have a fixed length and no branches, so they vectorise.
"""

from typing import NamedTuple

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel
from distroc.kernels.counting.scratch import aligned_zeros

LANES = 128  # points in a batch
_MOST_STEPS = 10_000  # of an offset, either way, so that sums fit 16 bits
_SLACK = 2  # steps: two scores, each the sum of two rounded terms
_RUN_ROWS = 2**14  # which a 16-bit tally can hold
_MOST_DOUBTS = LANES // 8  # for each row. With more near ties, float64 alone is faster


def count_rounded(
    counts: Array,
    first: int,
    rows: tuple[Floats, Floats, Ints, Ints],
    points: Floats,
    multiply: bool,
) -> bool:
    """Fill counts of shape (class, action, point) from the point `first` on.

    Returns False, having given up, if near ties are too common for it to pay.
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
    lows = table.min(axis=0) - _SLACK
    highs = table.max(axis=0)
    points = np.ascontiguousarray(points)
    by_action = aligned_zeros(*table.T.shape, dtype=np.int16)
    by_action[:] = table.T
    rounding = (by_action, lows, highs, 1 / step, safe)
    return _count(counts, first, *rows, points, multiply, *rounding, _Scratch.of(len(by_action)))


class _Scratch(NamedTuple):
    """The arrays that the kernel works in."""

    behind: Array  # for each action, the steps by which it trails the row's leader
    rivals: Array
    rounded_scores: Array  # of the rivals
    tops: Array  # of each lane
    n_near: Array  # of each lane
    tally: Array  # of shape (action, lane)
    is_used: Array  # whether each action's tally may hold anything

    @classmethod
    def of(cls, n_actions: int) -> "_Scratch":
        return cls(
            behind=np.empty(n_actions, np.int32),
            rivals=np.empty(n_actions, np.uint32),
            rounded_scores=np.empty(n_actions, np.int16),
            tops=aligned_zeros(LANES, dtype=np.int16),
            n_near=aligned_zeros(LANES, dtype=np.int16),
            tally=aligned_zeros(n_actions, LANES, dtype=np.int16),
            is_used=np.zeros(n_actions, np.bool_),
        )


@inlined_kernel
def _find_tops(
    tops: Array, table: Array, rivals: Array, rounded_scores: Array, n_rivals: int
) -> None:
    """Find each lane's highest rounded score. `table` holds offsets, of shape (action, lane)."""
    for lane in range(LANES):
        tops[lane] = -(2**15)
    for slot in range(0, n_rivals, 2):
        other = min(slot + 1, n_rivals - 1)
        j = rivals[slot]
        k = rivals[other]
        score_j = rounded_scores[slot]
        score_k = rounded_scores[other]
        for lane in range(LANES):
            best = max(np.int16(table[j, lane] + score_j), np.int16(table[k, lane] + score_k))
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
    scratch: _Scratch,
) -> bool:
    """Count one batch of points. Return False if near ties are too common."""
    n_points, n_actions = points.shape
    behind, rivals, rounded_scores, tops, n_near, tally, is_used = scratch
    patience = 100 * LANES
    for true in range(len(counts)):
        for row in range(starts[true], starts[true + 1]):
            # The rivals are the classes that can come near the row's leader at some point.
            top = logs[row, leaders[row]]
            bar = lows[leaders[row]]
            n_rivals = 0
            slack = np.int16(_SLACK if abs(top) < safe else 2 * _MOST_STEPS)
            if slack == _SLACK:
                for k in range(n_actions):
                    behind[k] = np.int32(min((top - logs[row, k]) * per_step + 0.5, 3e4))
            else:  # all classes are taken as near
                for k in range(n_actions):
                    behind[k] = 0
                bar = -_MOST_STEPS
            for k in range(n_actions):
                # Always write, but advance only for a rival: this filters without a branch.
                rivals[np.uint64(n_rivals)] = k
                rounded_scores[np.uint64(n_rivals)] = -behind[k]
                n_rivals += highs[k] - behind[k] >= bar
            _find_tops(tops, table, rivals, rounded_scores, n_rivals)
            lowest = np.int16(_MOST_STEPS)
            for lane in range(LANES):
                tops[lane] = tops[lane] - slack
                n_near[lane] = -1
                lowest = min(lowest, tops[lane])
            for slot in range(n_rivals):
                k = rivals[slot]
                rounded_score = rounded_scores[slot]
                if highs[k] + rounded_score < lowest:
                    continue
                is_used[k] = True
                for lane in range(LANES):
                    is_near = np.int16(np.int16(table[k, lane] + rounded_score) >= tops[lane])
                    tally[k, lane] += is_near
                    n_near[lane] += is_near
            # `n_near` began at -1, so it is nonzero where float64 must decide.
            is_doubtful = np.int16(0)
            for lane in range(LANES):
                is_doubtful = np.int16(is_doubtful | n_near[lane])
            for lane in range(n_points if is_doubtful else 0):
                if n_near[lane]:
                    winner = -1
                    best = 0.0
                    patience = patience - 1
                    for slot in range(n_rivals):
                        k = rivals[slot]
                        if table[k, lane] + rounded_scores[slot] >= tops[lane]:
                            tally[k, lane] -= 1
                            score = values[k, row]
                            point = points[lane, k]
                            value = score * point if multiply else score + point
                            if winner < 0 or value > best:
                                winner = int(k)
                                best = value
                    tally[winner, lane] += 1
            patience += _MOST_DOUBTS
            if patience < 0:
                return False
            # Empty the 16-bit tallies at the end of a class, and before they can overflow.
            if row + 1 == starts[true + 1] or row % _RUN_ROWS == _RUN_ROWS - 1:
                for k in range(n_actions):
                    for lane in range(n_points if is_used[k] else 0):
                        counts[true, k, np.uint64(first + lane)] += tally[k, lane]
                        tally[k, lane] = 0
                    is_used[k] = False
    return True
