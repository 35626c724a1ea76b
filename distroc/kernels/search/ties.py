"""The ties of each pair of classes, and offsets that lie in the gaps between them.

For classes i < j, a row of either ties the two where offset j − offset i = log fᵢ − log fⱼ. The
pair's *edges* are its distinct ties, and one more beyond each end. They stand in one array for all
pairs, from `spans[i, j, 0]` to `spans[i, j, 1]`. A gap has the index of its lower edge.
"""

import math
from itertools import pairwise

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import starts_in_python

_TOLERANCE = 1e-13  # equal ratios can have unequal logs
_MARGIN = 0.05  # of a gap, at each end, that stays free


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
    # orders[other] lists each class's rows by their rising ties with the other class.
    orders = np.empty((n_classes, n_rows), np.int32)
    for own, (start, stop) in enumerate(pairwise(starts)):
        block = logs[start:stop].T
        with np.errstate(invalid="ignore", over="ignore"):
            ties = np.subtract(block[own], block, order="C")
        ties[:own] *= -1
        orders[:, start:stop] = start + ties.argsort(axis=1)
    results = (edges, masses, spans, overlaps)
    end = _weigh_gaps(*results, logs, orders, starts, shares, scale, *np.empty((2, n_rows)))
    return edges[:end], masses[:end], spans, overlaps


@starts_in_python(lambda logs: 10 * logs.size, patience=0.5)
@kernel
def _weigh_gaps(
    edges: Floats,
    masses: Floats,
    spans: Ints,
    overlaps: Floats,
    logs: Floats,
    orders: Array,
    starts: Ints,
    shares: Floats,
    scale: float,
    ties: Floats,
    signed: Floats,
) -> int:
    """Fill the first four arrays, and return the number of edges. The last two are scratch."""
    end = 0
    for i in range(len(spans)):
        for j in range(i + 1, len(spans)):
            # Merge both classes' finite ties. The shares of class i get a minus sign.
            n_ties = 0
            later_above = 0.0
            next_i = starts[i]
            next_j = starts[j]
            while next_i < starts[i + 1] or next_j < starts[j + 1]:
                is_of_j = next_i == starts[i + 1]
                if not is_of_j and next_j < starts[j + 1]:
                    row_i = orders[j, next_i]
                    row_j = orders[i, next_j]
                    is_of_j = logs[row_j, i] - logs[row_j, j] < logs[row_i, i] - logs[row_i, j]
                row = orders[i, next_j] if is_of_j else orders[j, next_i]
                next_j += is_of_j
                next_i += not is_of_j
                tie = logs[row, i] - logs[row, j]
                if abs(tie) < np.inf:
                    ties[n_ties] = tie
                    signed[n_ties] = shares[row] if is_of_j else -shares[row]
                    later_above += shares[row] if is_of_j else 0.0
                    n_ties += 1
            low = ties[0] if n_ties else 0.0
            high = ties[n_ties - 1] if n_ties else 0.0
            start = end
            index = 0
            earlier_below = 0.0
            clean_gap = end
            edges[end] = low - max(high - low, scale, abs(low) / 8)
            while index < n_ties:
                tie = ties[index]
                earlier = 0.0
                later = 0.0
                while index < n_ties and ties[index] - tie <= _TOLERANCE * (abs(tie) + scale):
                    earlier -= min(signed[index], 0.0)
                    later += max(signed[index], 0.0)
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
    return end


@helper
def _draw(weights: Floats, uniform: float) -> int:
    """Draw an index with probability proportional to its weight."""
    total = 0.0
    for weight in weights:
        total += weight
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
def _bisect(rising: Floats, low: int, high: int, value: float) -> int:
    """Return the first index from `low` whose entry exceeds the value, and at most `high`."""
    while low < high:
        middle = (low + high) // 2
        if rising[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _within(edges: Floats, gap: int, uniform: float) -> float:
    """Draw a point inside a gap, clear of both ends."""
    return float(
        edges[gap] + (edges[gap + 1] - edges[gap]) * (_MARGIN + (1 - 2 * _MARGIN) * uniform)
    )


def grow_trees(
    edges: Floats, masses: Floats, spans: Ints, overlaps: Floats, uniforms: Floats
) -> Floats:
    """Draw offsets (point, class) from random spanning trees. `uniforms` is (point, class, 4)."""
    n_points, n_classes, _ = uniforms.shape
    offsets = np.zeros((n_points, n_classes))
    _grow_trees(offsets, edges, masses, spans, overlaps, uniforms, *np.empty((3, n_classes)))
    return offsets


@starts_in_python(lambda offsets: offsets.size * (12 + 2 * offsets.shape[1]), patience=0.5)
@kernel
def _grow_trees(
    offsets: Floats,
    edges: Floats,
    masses: Floats,
    spans: Ints,
    overlaps: Floats,
    uniforms: Floats,
    pull: Floats,
    links: Floats,
    inside: Floats,
) -> None:
    n_points, n_classes = offsets.shape
    for point in range(n_points):
        for k in range(n_classes):
            pull[k] = 0.0
            inside[k] = 0.0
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
            span = spans[min(old, new), max(old, new)]
            gap = _bisect(masses, span[0], span[1] - 2, draws[2] * links[old])
            difference = _within(edges, gap, draws[3])
            offsets[point, new] = offsets[point, old] + (difference if old < new else -difference)


def hop(offsets: Floats, edges: Floats, spans: Ints, overlaps: Floats, uniforms: Floats) -> Floats:
    """Move one class of each point past a log-uniform random number of its ties.

    The result is over (point, class). `uniforms` is over (point, 5).
    """
    moves = np.zeros(offsets.shape)
    _hop(moves, offsets, edges, spans, overlaps, uniforms)
    return moves


@starts_in_python(lambda offsets: 12 * len(offsets) + offsets.size, patience=0.5)
@kernel
def _hop(
    moves: Floats, offsets: Floats, edges: Floats, spans: Ints, overlaps: Floats, uniforms: Floats
) -> None:
    for point in range(len(offsets)):
        draws = uniforms[point]
        mover = int(draws[0] * offsets.shape[1])
        other = _draw(overlaps[mover], draws[1])
        i = min(mover, other)
        j = max(mover, other)
        start = spans[i, j, 0]
        stop = spans[i, j, 1]
        difference = offsets[point, j] - offsets[point, i]
        just_below = np.nextafter(difference, -np.inf)  # a point on an edge is in the lower gap
        gap = _bisect(edges, start + 1, stop - 1, just_below) - start - 1
        n_gaps = stop - start - 1
        step = int(math.exp(draws[2] * math.log(n_gaps / 2 + 1)))
        gap = min(max(gap + (step if draws[3] < 0.5 else -step), 0), n_gaps - 1)
        move = _within(edges, start + gap, draws[4]) - difference
        moves[point, mover] = move if mover == j else -move
