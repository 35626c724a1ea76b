"""Counts about a thousand points of few classes at once, with one bit for each point.

Class j beats class k where the row's log score of k, less that of j, is below the point's offset
of j, less that of k. So the row's rank among the points' differences tells at which points j beats
k, and a table holds those as bits. A class wins where it beats all others. Rows that are within
rounding of a tie at any point are left out, for float64 to decide.
"""

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.counting.scratch import aligned_zeros

_BYTES = 128  # of a set of points. Point p is bit p // _BYTES of byte p % _BYTES
_N_RANKS = 8 * _BYTES
MOST_POINTS = _N_RANKS - 1
_TILE_ROWS = 255  # which a tally of one byte can hold
_ROUNDING = 64 * float(np.finfo(np.float64).eps)  # covers the logs, a product and a few sums


def count_ranked(
    columns: Floats, starts: Ints, points: Floats, multiply: bool
) -> tuple[Array, Bools]:
    """Return counts of shape (class, action, point), and flag the rows that they leave out.

    `columns` has shape (action, row), and `points` (point, action).
    """
    n_actions, n_rows = columns.shape
    counts = np.zeros((len(starts) - 1, n_actions, len(points)), np.uint32)
    with np.errstate(divide="ignore"):
        logs = np.log(columns) if multiply else columns
    offsets = np.log(points) if multiply else points
    reach = np.abs(offsets).max()
    # Beyond this top score, a weighted score may overflow or lose precision.
    safe = (700 if multiply else 1e290) - reach
    if safe <= 0:
        return counts, np.ones(n_rows, bool)
    sizes = np.abs(logs.max(axis=0))
    left_out = sizes > safe
    margins = _ROUNDING * (1 + reach + sizes)

    pairs = np.array(np.triu_indices(n_actions, 1)).T.copy()
    edges, beaten = _tabulate(offsets.T[pairs[:, 0]] - offsets.T[pairs[:, 1]])
    gaps = np.empty(_TILE_ROWS)
    ranks = np.empty((len(pairs), _TILE_ROWS), np.uint64)
    wins = aligned_zeros(n_actions, _BYTES, dtype=np.uint8)
    tally = aligned_zeros(n_actions, _N_RANKS, dtype=np.uint8)
    _count(counts, left_out, logs, margins, starts, pairs, edges, beaten, gaps, ranks, wins, tally)
    return counts, left_out


def _tabulate(differences: Floats) -> tuple[Floats, Array]:
    """Sort the points' differences, of shape (pair, point), between two infinities.

    Also return, for each pair and rank, the set of points at which the pair's first class loses.
    """
    n_pairs, n_points = differences.shape
    order = differences.argsort(axis=1)
    edges = np.full((n_pairs, _N_RANKS + 1), np.inf)
    edges[:, 0] = -np.inf
    edges[:, 1 : n_points + 1] = np.take_along_axis(differences, order, axis=1)
    beaten = aligned_zeros(n_pairs, _N_RANKS, _BYTES, dtype=np.uint8)
    bits, places = np.divmod(order, _BYTES)
    beaten[np.arange(n_pairs)[:, None], np.arange(1, n_points + 1), places] = 1 << bits
    words = beaten.view(np.uint64)
    np.bitwise_or.accumulate(words, axis=1, out=words)
    return edges, beaten


@kernel
def _count(
    counts: Array,
    left_out: Bools,
    logs: Floats,
    margins: Floats,
    starts: Ints,
    pairs: Ints,
    edges: Floats,
    beaten: Array,
    gaps: Floats,
    ranks: Array,
    wins: Array,
    tally: Array,
) -> None:
    """Count the rows a tile at a time. The last four arrays are room to work in."""
    for true in range(len(counts)):
        for start in range(starts[true], starts[true + 1], _TILE_ROWS):
            n_rows = min(_TILE_ROWS, starts[true + 1] - start)
            for pair in range(len(pairs)):
                for r in range(n_rows):
                    # It is NaN if both scores are -inf. Then any rank will do, since neither wins.
                    gaps[r] = logs[pairs[pair, 1], start + r] - logs[pairs[pair, 0], start + r]
                _find_ranks(ranks[pair], edges[pair], gaps, n_rows)
                for r in range(n_rows):
                    to_lower = gaps[r] - edges[pair, ranks[pair, r]]
                    to_higher = edges[pair, ranks[pair, r] + np.uint64(1)] - gaps[r]
                    if to_lower <= margins[start + r] or to_higher <= margins[start + r]:
                        left_out[start + r] = True
            for r in range(n_rows):
                if left_out[start + r]:
                    continue
                for action in range(len(wins)):
                    for place in range(_BYTES):
                        wins[action, place] = 255
                for pair in range(len(pairs)):
                    j = np.uint64(pairs[pair, 0])
                    k = np.uint64(pairs[pair, 1])
                    rank = ranks[pair, r]
                    for place in range(_BYTES):
                        wins[j, place] &= ~beaten[pair, rank, place]
                    for place in range(_BYTES):
                        wins[k, place] &= beaten[pair, rank, place]
                for action in range(len(wins)):
                    for place in range(_BYTES):
                        won = wins[action, place]
                        for bit in range(8):
                            tally[action, bit * _BYTES + place] += (won >> bit) & 1
            for action in range(len(tally)):
                for point in range(counts.shape[2]):
                    counts[true, action, point] += tally[action, point]
                for point in range(_N_RANKS):
                    tally[action, point] = 0


@helper
def _find_ranks(ranks: Array, edges: Floats, gaps: Floats, n_rows: int) -> None:
    """Find the last edge below each gap. The rows bisect in step, so that none waits for a load."""
    for r in range(n_rows):
        ranks[r] = 0
    step = np.uint64(_N_RANKS // 2)
    while step:
        for r in range(n_rows):
            ranks[r] += step * np.uint64(edges[ranks[r] + step] < gaps[r])
        step >>= np.uint64(1)
