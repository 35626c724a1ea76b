"""The ties of each pair of classes, and offsets that lie in the gaps between them.

For classes i < j, a row of either ties the two where offset j − offset i = log fᵢ − log fⱼ. The
pair's *edges* are its distinct ties, and one more beyond each end. They stand in one array for all
pairs, from `spans[i, j, 0]` to `spans[i, j, 1]`. A gap has the index of its lower edge.
"""

import math

import numpy as np

from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import starts_in_python

_TOLERANCE = 1e-13  # equal ratios can have unequal logs
_MARGIN = 0.05  # of a gap, at each end, that stays free


@starts_in_python(lambda logs: 8 * logs.size, patience=1)
@kernel
def find_ties(
    logs: Floats, starts: Ints, shares: Floats, scale: float
) -> tuple[Floats, Floats, Ints, Floats]:
    """Return the edges, the gaps' masses cumulated by pair, the spans and the overlaps.

    `shares` is each row's share of its class. A gap is drawn in proportion to its *mass*.
    A row adds to the gap on its right side the share of the other class that outranks it,
    times its own share.
    """
    n_rows, n_classes = logs.shape
    edges = np.empty((n_rows + n_classes) * (n_classes - 1))
    masses = np.zeros(len(edges))
    spans = np.zeros((n_classes, n_classes, 2), np.int64)
    overlaps = np.zeros((n_classes, n_classes))
    ties = np.empty(n_rows)
    signed = np.empty(n_rows)
    end = 0
    for i in range(n_classes):
        for j in range(i + 1, n_classes):
            n_ties = 0
            later_above = 0.0
            for k in (i, j):
                for row in range(starts[k], starts[k + 1]):
                    tie = logs[row, i] - logs[row, j]
                    if math.isfinite(tie):
                        ties[n_ties] = tie
                        signed[n_ties] = shares[row] if k == j else -shares[row]
                        later_above += shares[row] if k == j else 0.0
                        n_ties += 1
            order = np.argsort(ties[:n_ties], kind="mergesort")
            low = ties[order[0]] if n_ties else 0.0
            high = ties[order[-1]] if n_ties else 0.0
            start = end
            index = 0
            earlier_below = 0.0
            clean_gap = end
            edges[end] = low - max(high - low, scale, abs(low) / 8)
            while index < n_ties:
                tie = ties[order[index]]
                earlier = 0.0
                later = 0.0
                while index < n_ties and ties[order[index]] - tie <= _TOLERANCE * (
                    abs(tie) + scale
                ):
                    earlier -= min(signed[order[index]], 0.0)
                    later += max(signed[order[index]], 0.0)
                    index += 1
                earlier_below += earlier
                masses[end] += earlier * max(later_above, 0.0)
                end += 1
                edges[end] = tie
                masses[end] = later * earlier_below
                later_above -= later
                clean_gap = end if later else clean_gap
            edges[end + 1] = high + max(high - low, scale, abs(high) / 8)
            masses[clean_gap] += 1e-9  # where the pair does not overlap, this gap parts it
            for gap in range(start + 1, end + 1):
                masses[gap] += masses[gap - 1]
            overlaps[i, j] = overlaps[j, i] = masses[end]
            end += 2
            spans[i, j, 0] = start
            spans[i, j, 1] = end
    return edges[:end], masses[:end], spans, overlaps


@helper
def _draw(weights: Floats, uniform: float) -> int:
    """Draw an index with probability proportional to its weight."""
    total = 0.0
    for index in range(len(weights)):
        total += weights[index]
    left = uniform * total
    chosen = 0
    for index in range(len(weights)):
        if weights[index] > 0:
            chosen = index
            left = left - weights[index]
            if left < 0:
                break
    return chosen


@helper
def _within(edges: Floats, gap: int, uniform: float) -> float:
    """Draw a point inside a gap, clear of both ends."""
    return float(
        edges[gap] + (edges[gap + 1] - edges[gap]) * (_MARGIN + (1 - 2 * _MARGIN) * uniform)
    )


@starts_in_python(lambda uniforms: uniforms.size * (3 + uniforms.shape[1] / 2), patience=1)
@kernel
def grow_trees(
    edges: Floats, masses: Floats, spans: Ints, overlaps: Floats, uniforms: Floats
) -> Floats:
    """Draw offsets (point, class) from random spanning trees. `uniforms` is (point, class, 4)."""
    n_points, n_classes, _ = uniforms.shape
    offsets = np.zeros((n_points, n_classes))
    pull = np.empty(n_classes)
    links = np.empty(n_classes)
    inside = np.empty(n_classes)
    for point in range(n_points):
        pull[:] = 0.0
        inside[:] = 0.0
        new = int(uniforms[point, 0, 0] * n_classes)
        for step in range(1, n_classes):
            inside[new] = 1.0
            draws = uniforms[point, step]
            for k in range(n_classes):
                pull[k] = (pull[k] + overlaps[new, k]) * (1 - inside[k])
            new = _draw(pull, draws[0])
            for k in range(n_classes):
                links[k] = overlaps[new, k] * inside[k]
            old = _draw(links, draws[1])
            start, stop = spans[min(old, new), max(old, new)]
            gap = start + np.searchsorted(masses[start : stop - 2], draws[2] * links[old], "right")
            difference = _within(edges, gap, draws[3])
            offsets[point, new] = offsets[point, old] + (difference if old < new else -difference)
    return offsets


@starts_in_python(lambda offsets: 10 * len(offsets) + offsets.size, patience=1)
@kernel
def hop(offsets: Floats, edges: Floats, spans: Ints, overlaps: Floats, uniforms: Floats) -> Floats:
    """Move one class of each point past a log-uniform random number of its ties.

    The result is over (point, class). `uniforms` is over (point, 5).
    """
    moves = np.zeros(offsets.shape)
    for point in range(len(offsets)):
        draws = uniforms[point]
        mover = int(draws[0] * offsets.shape[1])
        other = _draw(overlaps[mover], draws[1])
        i = min(mover, other)
        j = max(mover, other)
        start, stop = spans[i, j]
        difference = offsets[point, j] - offsets[point, i]
        gap = np.searchsorted(edges[start + 1 : stop - 1], difference)
        n_gaps = stop - start - 1
        step = int(math.exp(draws[2] * math.log(n_gaps / 2 + 1)))
        gap = min(max(gap + (step if draws[3] < 0.5 else -step), 0), n_gaps - 1)
        move = _within(edges, start + gap, draws[4]) - difference
        moves[point, mover] = move if mover == j else -move
    return moves
