"""The ties of each pair of classes, and offsets that lie in the gaps between them.

For classes i < j, a row of either ties the two where offset j − offset i = log fᵢ − log fⱼ. The
pair's *edges* are its distinct ties, and one more beyond each end. They stand in one array for all
pairs, from `spans[i, j, 0]` to `spans[i, j, 1]`. A gap has the index of its lower edge.
"""

import numpy as np

from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.compile import helper, kernel

_TOLERANCE = 1e-13  # equal ratios can have unequal logs
_MARGIN = 0.05  # of a gap, at each end, that stays free


@kernel
def find_ties(
    logs: Floats, starts: Ints, shares: Floats, scale: float
) -> tuple[Floats, Floats, Ints, Floats]:
    """The edges; each gap's chance, cumulated within its pair; the spans; and the overlaps.

    `shares` is each row's share of its class. A row lends the gap on its right side a chance in
    proportion to the share of the other class that outranks it.
    """
    n_rows, n_classes = logs.shape
    edges = np.empty((n_rows + n_classes) * (n_classes - 1))
    chances = np.zeros(len(edges))
    spans = np.zeros((n_classes, n_classes, 2), np.int64)
    overlaps = np.zeros((n_classes, n_classes))
    ties, signed, end = np.empty(n_rows), np.empty(n_rows), 0
    for i in range(n_classes):
        for j in range(i + 1, n_classes):
            n_ties, later_above = 0, 0.0
            for k in (i, j):
                for row in range(starts[k], starts[k + 1]):
                    tie = logs[row, i] - logs[row, j]
                    if np.isfinite(tie):
                        ties[n_ties], signed[n_ties] = tie, shares[row] if k == j else -shares[row]
                        later_above += shares[row] if k == j else 0.0
                        n_ties += 1
            order = np.argsort(ties[:n_ties])
            low, high = (ties[order[0]], ties[order[-1]]) if n_ties else (0.0, 0.0)
            start, at, earlier_below, clean_gap = end, 0, 0.0, end
            edges[end] = low - max(high - low, scale, abs(low) / 8)
            while at < n_ties:
                tie, earlier, later = ties[order[at]], 0.0, 0.0
                while at < n_ties and ties[order[at]] - tie <= _TOLERANCE * (abs(tie) + scale):
                    earlier -= min(signed[order[at]], 0.0)
                    later += max(signed[order[at]], 0.0)
                    at += 1
                earlier_below += earlier
                chances[end] += earlier * max(later_above, 0.0)
                end += 1
                edges[end], chances[end] = tie, later * earlier_below
                later_above -= later
                clean_gap = end if later else clean_gap
            edges[end + 1] = high + max(high - low, scale, abs(high) / 8)
            chances[clean_gap] += 1e-9  # where the pair does not overlap, this gap parts it
            for gap in range(start + 1, end + 1):
                chances[gap] += chances[gap - 1]
            overlaps[i, j] = overlaps[j, i] = chances[end]
            end += 2
            spans[i, j, 0], spans[i, j, 1] = start, end
    return edges[:end], chances[:end], spans, overlaps


@helper
def _draw(weights: Floats, uniform: float) -> int:
    left, chosen = uniform * weights.sum(), 0
    for at in range(len(weights)):
        if weights[at] > 0:
            chosen, left = at, left - weights[at]
            if left < 0:
                break
    return chosen


@helper
def _within(edges: Floats, gap: int, uniform: float) -> float:
    return float(
        edges[gap] + (edges[gap + 1] - edges[gap]) * (_MARGIN + (1 - 2 * _MARGIN) * uniform)
    )


@kernel
def grow_trees(
    edges: Floats, chances: Floats, spans: Ints, overlaps: Floats, uniforms: Floats
) -> Floats:
    """Offsets from random spanning trees. `uniforms` is over (point, class, 4)."""
    n_points, n_classes, _ = uniforms.shape
    offsets = np.zeros((n_points, n_classes))
    pull, links, inside = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    for point in range(n_points):
        pull[:], inside[:] = 0.0, 0.0
        new = int(uniforms[point, 0, 0] * n_classes)
        for step in range(1, n_classes):
            inside[new], draws = 1.0, uniforms[point, step]
            for k in range(n_classes):
                pull[k] = (pull[k] + overlaps[new, k]) * (1 - inside[k])
            new = _draw(pull, draws[0])
            for k in range(n_classes):
                links[k] = overlaps[new, k] * inside[k]
            old = _draw(links, draws[1])
            start, stop = spans[min(old, new), max(old, new)]
            gap = start + np.searchsorted(chances[start : stop - 2], draws[2] * links[old], "right")
            difference = _within(edges, gap, draws[3])
            offsets[point, new] = offsets[point, old] + (difference if old < new else -difference)
    return offsets


@kernel
def hop(offsets: Floats, edges: Floats, spans: Ints, overlaps: Floats, uniforms: Floats) -> Floats:
    """For each point, how far one class must move to pass a heavy-tailed number of its ties.

    The result is over (point, class). `uniforms` is over (point, 5).
    """
    moves = np.zeros(offsets.shape)
    for point in range(len(offsets)):
        draws = uniforms[point]
        mover = int(draws[0] * offsets.shape[1])
        other = _draw(overlaps[mover], draws[1])
        i, j = min(mover, other), max(mover, other)
        start, stop = spans[i, j]
        difference = offsets[point, j] - offsets[point, i]
        gap = np.searchsorted(edges[start + 1 : stop - 1], difference)
        n_gaps = stop - start - 1
        step = int(np.exp(draws[2] * np.log(n_gaps / 2 + 1)))
        gap = min(max(gap + (step if draws[3] < 0.5 else -step), 0), n_gaps - 1)
        move = _within(edges, start + gap, draws[4]) - difference
        moves[point, mover] = move if mover == j else -move
    return moves
