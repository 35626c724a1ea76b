"""A k-d tree whose nodes know their highest corner, for questions in which more is better.

Node 1 is the root, and node n has the children 2n and 2n + 1. The leaves share the points evenly.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel

_LEAF_POINTS = 32
_OPEN = 0
_BEATEN = 1
_STANDS = 2


@dataclass(frozen=True)
class Tree:
    keys: Array  # over (point, dimension), leaf after leaf
    ranks: Array  # of each point. Of points with equal keys, the lowest rank stands
    tops: Array  # over (node, dimension)

    @classmethod
    def of(cls, keys: Array, ranks: Array, shape: tuple[int, ...] = ()) -> "Tree":
        """Build a tree from keys of shape (point, dimension). There must be at least one point.

        If the points fill a grid of `shape`, neighbours there have like keys, which saves a sort.
        """
        order = _grid_order(shape) if len(shape) > 1 else _order_of(keys.T)
        keys = keys.take(order, axis=0)
        ranks = ranks[order]
        levels = [_leaf_tops(keys, _n_leaves(len(keys)))]
        while len(levels[-1]) > 1:
            levels.append(np.maximum(levels[-1][::2], levels[-1][1::2]))
        return cls(keys, ranks, np.concatenate([levels[-1], *levels[::-1]]))

    def __sizeof__(self) -> int:
        return self.keys.nbytes + self.ranks.nbytes + self.tops.nbytes

    def front(self) -> "Tree":
        """Return the Pareto front: the distinct points that no other dominates."""
        states = np.zeros(len(self.keys), np.uint8)
        _strike(states, self.keys, self.ranks, self.keys, self.ranks, self.tops, True)
        return Tree.of(self.keys[states != _BEATEN], self.ranks[states != _BEATEN])

    def beaten_by(self, rival: "Tree", beaten: Bools) -> Bools:
        """Add to `beaten` the points that one of `rival` dominates, or equals and outranks."""
        states = beaten.astype(np.uint8)
        _strike(states, self.keys, self.ranks, rival.keys, rival.ranks, rival.tops, False)
        return np.asarray(states == _BEATEN)

    def best(self, factors: Floats, floors: Floats, *, linear: bool) -> tuple[Floats, Ints]:
        """Find the highest sum, or minimum, of keys × factors, and its point, by row of factors.

        Where no point rises above the row's floor, that is the floor, at place 0.
        """
        return _best(self.keys, self.tops, np.array(factors, order="C"), np.array(floors), linear)


def _n_leaves(n_points: int) -> int:
    return 1 << ((n_points - 1) // _LEAF_POINTS).bit_length()


def _order_of(columns: Array) -> Ints:
    return _kd_order(np.ascontiguousarray(columns, dtype=np.float64), _n_leaves(columns.shape[1]))


@lru_cache(maxsize=16)  # the blocks of a grid have few shapes
def _grid_order(shape: tuple[int, ...]) -> Array:
    return _order_of(np.indices(shape, np.int32).reshape(len(shape), -1)).astype(np.int32)


@kernel
def _leaf_tops(keys: Array, n_leaves: int) -> Array:
    """Find each leaf's highest corner, with shape (leaf, dimension)."""
    tops = np.empty((n_leaves, keys.shape[1]), keys.dtype)
    for leaf in range(n_leaves):
        start = leaf * len(keys) // n_leaves
        stop = (leaf + 1) * len(keys) // n_leaves
        for dimension in range(keys.shape[1]):
            top = keys[start, dimension]
            for point in range(start + 1, stop):
                top = max(top, keys[point, dimension])
            tops[leaf, dimension] = top
    return tops


@kernel
def _kd_order(columns: Floats, n_leaves: int) -> Ints:
    """Order the points by median splits on the widest dimension of (dimension, point)."""
    n_points = columns.shape[1]
    order = np.arange(n_points)
    values = np.empty(n_points)
    n_nodes = 1
    while n_nodes < n_leaves:
        for node in range(n_nodes):
            start = node * n_points // n_nodes
            stop = (node + 1) * n_points // n_nodes
            widest = 0
            width = -1.0
            for dimension in range(len(columns)):
                low = np.inf
                high = -np.inf
                for position in range(start, stop, (stop - start) // 32 + 1):
                    low = min(low, columns[dimension, order[position]])
                    high = max(high, columns[dimension, order[position]])
                if high - low > width:
                    widest = dimension
                    width = high - low
            for position in range(start, stop):
                values[position] = columns[widest, order[position]]
            _select(values, order, start, stop - 1, (2 * node + 1) * n_points // (2 * n_nodes))
        n_nodes *= 2
    return order


@helper
def _select(values: Floats, order: Ints, low: int, high: int, middle: int) -> None:
    """Partition `values` around `middle` by Hoare's quickselect, and move `order` along."""
    while low < high:
        pivot = values[middle]
        left = low
        right = high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                order[left], order[right] = order[right], order[left]
                left = left + 1
                right = right - 1
        if right < middle:
            low = left
        if middle < left:
            high = right


@helper
def _excess(upper: Array, row: int, keys: Array, point: int) -> int:
    """Return 1 if `upper[row]` dominates `keys[point]`, 0 if it equals it, and else -1."""
    above = 0
    for dimension in range(keys.shape[1]):
        if upper[row, dimension] < keys[point, dimension]:
            return -1
        above |= upper[row, dimension] > keys[point, dimension]
    return above


@kernel
def _strike(
    states: Array,
    keys: Array,
    ranks: Array,
    rivals: Array,
    rival_ranks: Array,
    tops: Array,
    same: bool,
) -> None:
    """Mark each open point as beaten or standing. `same` says that the rivals are the keys."""
    n_leaves = len(tops) // 2
    stack = np.empty(64, np.int64)
    last_victor = 0
    for first in range(len(keys)):
        if states[first] != _OPEN:
            continue
        # Neighbours often fall to the same point.
        point = first
        beaten = _excess(rivals, last_victor, keys, first) > 0
        stack[0] = 1
        depth = 1
        while depth and not beaten:
            depth -= 1
            node = stack[depth]
            if _excess(tops, node, keys, point) < 0:
                continue
            if node < n_leaves:
                stack[depth] = 2 * node
                stack[depth + 1] = 2 * node + 1
                depth = depth + 2
                continue
            leaf = node - n_leaves
            for rival in range(
                leaf * len(rivals) // n_leaves, (leaf + 1) * len(rivals) // n_leaves
            ):
                excess = _excess(rivals, rival, keys, point)
                outranked = excess == 0 and rival_ranks[rival] < ranks[point]
                if excess > 0 or (outranked and not same):
                    last_victor = rival
                    beaten = True
                    break
                # One search settles all equal points, or plateaus would take quadratic time.
                if same and excess == 0 and rival != point:
                    states[point if outranked else rival] = _BEATEN
                    point = rival if outranked else point
        states[point] = _BEATEN if beaten else _STANDS


@helper
def _score(keys: Floats, row: int, factors: Floats, probe: int, linear: bool, bar: float) -> float:
    """Return the sum or minimum of keys × factors. A minimum stops once it is down to `bar`."""
    score = 0.0 if linear else np.inf
    for dimension in range(keys.shape[1]):
        term = keys[row, dimension] * factors[probe, dimension]
        score = score + term if linear else min(score, term)
        if not linear and score <= bar:
            break
    return score


@kernel
def _best(
    keys: Floats, tops: Floats, factors: Floats, floors: Floats, linear: bool
) -> tuple[Floats, Ints]:
    """Search the tree by branch and bound, once for each row of `factors`."""
    scores = np.empty(len(factors))
    places = np.zeros(len(factors), np.int64)
    n_leaves = len(tops) // 2
    stack = np.empty(64, np.int64)
    bounds = np.empty(64)
    for probe in range(len(factors)):
        best = floors[probe]
        depth = 1
        stack[0] = 1
        bounds[0] = np.inf
        while depth:
            depth -= 1
            node = stack[depth]
            if bounds[depth] <= best:
                continue
            if node < n_leaves:
                low = _score(tops, 2 * node, factors, probe, linear, best)
                high = _score(tops, 2 * node + 1, factors, probe, linear, best)
                better = int(high >= low)  # it goes on top, to be searched first
                stack[depth] = 2 * node + 1 - better
                bounds[depth] = min(low, high)
                stack[depth + 1] = 2 * node + better
                bounds[depth + 1] = max(low, high)
                depth += 2
                continue
            leaf = node - n_leaves
            for point in range(leaf * len(keys) // n_leaves, (leaf + 1) * len(keys) // n_leaves):
                score = _score(keys, point, factors, probe, linear, best)
                if score > best:
                    best = score
                    places[probe] = point
        scores[probe] = best
    return scores, places


@kernel
def count_covering(keys: Floats, places: Floats) -> Ints:
    """Count the points that dominate or equal each place. Both arrays have a row for each."""
    counts = np.zeros(len(places), np.int64)
    for place in range(len(places)):
        for point in range(len(keys)):
            counts[place] += _excess(keys, point, places, place) >= 0
    return counts
