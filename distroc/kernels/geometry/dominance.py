"""A k-d tree whose nodes know their highest corner, for questions in which more is better.

Node 1 is the root, and node n has the children 2n and 2n + 1. The leaves share the points evenly.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel

_LEAF_POINTS = 32
_OPEN, _BEATEN, _STANDS = 0, 1, 2


@dataclass(frozen=True)
class Tree:
    keys: Array  # over (point, dimension), leaf after leaf
    ranks: Array  # of each point. Of points with equal keys, the lowest rank stands
    tops: Array  # over (node, dimension)

    @classmethod
    def of(cls, keys: Array, ranks: Array, shape: tuple[int, ...] = ()) -> "Tree":
        """There must be at least one point.

        If the points fill a grid of `shape`, neighbours there have like keys, which saves a sort.
        """
        order = _grid_order(shape) if len(shape) > 1 else _order_of(keys.T)
        keys, ranks = keys.take(order, axis=0), ranks[order]
        levels = [_leaf_tops(keys, _n_leaves(len(keys)))]
        while len(levels[-1]) > 1:
            levels.append(np.maximum(levels[-1][::2], levels[-1][1::2]))
        return cls(keys, ranks, np.concatenate([levels[-1], *levels[::-1]]))

    def __sizeof__(self) -> int:
        return self.keys.nbytes + self.ranks.nbytes + self.tops.nbytes

    def front(self) -> "Tree":
        """The distinct points that no other dominates."""
        states = np.zeros(len(self.keys), np.uint8)
        _strike(states, self.keys, self.ranks, self.keys, self.ranks, self.tops, True)
        return Tree.of(self.keys[states != _BEATEN], self.ranks[states != _BEATEN])

    def beaten_by(self, rival: "Tree", beaten: Bools) -> Bools:
        """`beaten`, with the points added that one of `rival` dominates, or equals and outranks."""
        states = beaten.astype(np.uint8)
        _strike(states, self.keys, self.ranks, rival.keys, rival.ranks, rival.tops, False)
        return np.asarray(states == _BEATEN)

    def best(self, factors: Floats, floors: Floats, *, linear: bool) -> tuple[Floats, Ints]:
        """For each row of factors, the highest sum, or minimum, of keys × factors; and where.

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
    tops = np.empty((n_leaves, keys.shape[1]), keys.dtype)
    for leaf in range(n_leaves):
        start, stop = leaf * len(keys) // n_leaves, (leaf + 1) * len(keys) // n_leaves
        for dimension in range(keys.shape[1]):
            top = keys[start, dimension]
            for point in range(start + 1, stop):
                top = max(top, keys[point, dimension])
            tops[leaf, dimension] = top
    return tops


@kernel
def _kd_order(columns: Floats, n_leaves: int) -> Ints:
    n_points = columns.shape[1]
    order, values = np.arange(n_points), np.empty(n_points)
    n_nodes = 1
    while n_nodes < n_leaves:
        for node in range(n_nodes):
            start, stop = node * n_points // n_nodes, (node + 1) * n_points // n_nodes
            widest, width = 0, -1.0
            for dimension in range(len(columns)):
                low, high = np.inf, -np.inf
                for at in range(start, stop, (stop - start) // 32 + 1):
                    low = min(low, columns[dimension, order[at]])
                    high = max(high, columns[dimension, order[at]])
                if high - low > width:
                    widest, width = dimension, high - low
            for at in range(start, stop):
                values[at] = columns[widest, order[at]]
            _select(values, order, start, stop - 1, (2 * node + 1) * n_points // (2 * n_nodes))
        n_nodes *= 2
    return order


@helper
def _select(values: Floats, order: Ints, low: int, high: int, middle: int) -> None:
    """Hoare's selection, which moves `order` along with `values`."""
    while low < high:
        pivot, left, right = values[middle], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        if right < middle:
            low = left
        if middle < left:
            high = right


@helper
def _excess(upper: Array, row: int, keys: Array, point: int) -> int:
    """1 if `upper[row]` dominates `keys[point]`, 0 if it equals it, and else -1."""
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
    n_leaves, stack, last_victor = len(tops) // 2, np.empty(64, np.int64), 0
    for first in range(len(keys)):
        if states[first] != _OPEN:
            continue
        # Neighbours often fall to the same point.
        point, beaten = first, _excess(rivals, last_victor, keys, first) > 0
        stack[0], depth = 1, 1
        while depth and not beaten:
            depth -= 1
            node = stack[depth]
            if _excess(tops, node, keys, point) < 0:
                continue
            if node < n_leaves:
                stack[depth], stack[depth + 1], depth = 2 * node, 2 * node + 1, depth + 2
                continue
            leaf = node - n_leaves
            for rival in range(
                leaf * len(rivals) // n_leaves, (leaf + 1) * len(rivals) // n_leaves
            ):
                excess = _excess(rivals, rival, keys, point)
                outranked = excess == 0 and rival_ranks[rival] < ranks[point]
                if excess > 0 or (outranked and not same):
                    last_victor, beaten = rival, True
                    break
                # One search settles all equal points, or plateaus would take quadratic time.
                if same and excess == 0 and rival != point:
                    states[point if outranked else rival] = _BEATEN
                    point = rival if outranked else point
        states[point] = _BEATEN if beaten else _STANDS


@helper
def _merit(keys: Floats, row: int, factors: Floats, probe: int, linear: bool, bar: float) -> float:
    """The sum or the minimum of keys × factors. A minimum stops once it is down to `bar`."""
    merit = 0.0 if linear else np.inf
    for dimension in range(keys.shape[1]):
        term = keys[row, dimension] * factors[probe, dimension]
        merit = merit + term if linear else min(merit, term)
        if not linear and merit <= bar:
            break
    return merit


@kernel
def _best(
    keys: Floats, tops: Floats, factors: Floats, floors: Floats, linear: bool
) -> tuple[Floats, Ints]:
    merits, places = np.empty(len(factors)), np.zeros(len(factors), np.int64)
    n_leaves, stack, bounds = len(tops) // 2, np.empty(64, np.int64), np.empty(64)
    for probe in range(len(factors)):
        best, depth = floors[probe], 1
        stack[0], bounds[0] = 1, np.inf
        while depth:
            depth -= 1
            node = stack[depth]
            if bounds[depth] <= best:
                continue
            if node < n_leaves:
                low = _merit(tops, 2 * node, factors, probe, linear, best)
                high = _merit(tops, 2 * node + 1, factors, probe, linear, best)
                better = int(high >= low)  # it goes on top, to be searched first
                stack[depth], bounds[depth] = 2 * node + 1 - better, min(low, high)
                stack[depth + 1], bounds[depth + 1] = 2 * node + better, max(low, high)
                depth += 2
                continue
            leaf = node - n_leaves
            for point in range(leaf * len(keys) // n_leaves, (leaf + 1) * len(keys) // n_leaves):
                merit = _merit(keys, point, factors, probe, linear, best)
                if merit > best:
                    best, places[probe] = merit, point
        merits[probe] = best
    return merits, places


@kernel
def count_covering(keys: Floats, places: Floats) -> Ints:
    """How many points dominate or equal each place."""
    counts = np.zeros(len(places), np.int64)
    for place in range(len(places)):
        for point in range(len(keys)):
            counts[place] += _excess(keys, point, places, place) >= 0
    return counts
