"""A packed R-tree whose nodes know their highest corner, for questions in which more is better.

A node holds the corners of up to `_WIDTH` children side by side, so that vector instructions
compare them all at once. The children of the leaves are the points themselves.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import kernel

_WIDTH = 32  # the bits of a uint32, which marks children
_ALL_LANES = np.uint32(2**_WIDTH - 1)
_SAMPLE = 16  # points that tell a node's widest dimension


@dataclass(frozen=True)
class Tree:
    nodes: Array  # over (node, dimension, child), level after level from the leaves to the root
    starts: Ints  # the first node of each level
    sizes: Ints  # the number of children in each level
    ranks: Array  # of each point. Of points with equal keys, the lowest rank stands

    @classmethod
    def of(cls, keys: Array, ranks: Array) -> "Tree":
        """Build a tree from keys of shape (dimension, point). There must be at least one point."""
        order = kd_order(keys)
        return cls.of_ordered(keys.take(order, axis=1), ranks[order])

    @classmethod
    def of_ordered(cls, keys: Array, ranks: Array) -> "Tree":
        """Build a tree from points in an order that keeps similar keys together."""
        levels = [_side_by_side(keys)]
        sizes = [len(ranks)]
        while len(levels) == 1 or len(levels[-1]) > 1:
            sizes.append(len(levels[-1]))
            levels.append(_side_by_side(levels[-1].max(axis=2).T))
        starts = np.cumsum([0, *sizes[1:]])
        nodes = np.ascontiguousarray(np.concatenate(levels))
        return cls(nodes, starts, np.array(sizes), ranks)

    def __sizeof__(self) -> int:
        return self.nodes.nbytes + self.ranks.nbytes

    def corners(self) -> Array:
        """Return the lowest and the highest value of each key, with shape (2, dimension)."""
        return np.stack([self.nodes.min(axis=0).min(axis=1), self.nodes[-1].max(axis=1)])

    def beaten_by(self, rival: "Tree", beaten: Bools) -> Bools:
        """Add to `beaten` the points that one of `rival` dominates, or equals and outranks."""
        standing = _masks_of(~beaten)
        # What a beaten point would beat, its victor beats too. So a tree's own need not compete.
        competing = standing if rival is self else _masks_of(np.ones(len(rival.ranks), bool))
        rivals = (rival.nodes, rival.ranks, competing, rival.starts, rival.sizes)
        lowest = np.empty_like(self.nodes[0, :, 0])
        waiting = np.empty(len(rival.sizes), np.uint32)
        _strike(self.nodes, self.ranks, standing, *rivals, lowest, waiting)
        bits = np.unpackbits(standing.astype("<u4").view(np.uint8), bitorder="little")
        return np.asarray(bits[: len(beaten)] == 0)

    def best(self, factors: Floats, floors: Floats, *, linear: bool) -> tuple[Floats, Ints]:
        """Find the highest sum, or minimum, of keys × factors, and its point, by row of factors.

        Where no point rises above the row's floor, that is the floor, at place 0.
        """
        factors = np.array(factors, order="C")
        scores = np.array(floors)
        places = np.zeros(len(factors), np.int64)
        bounds = np.empty((len(self.sizes), _WIDTH))
        _best(self.nodes, self.starts, self.sizes, factors, linear, bounds, scores, places)
        return scores, places


def _side_by_side(corners: Array) -> Array:
    """Group corners of shape (dimension, child) into nodes of shape (node, dimension, child)."""
    padded = np.pad(corners, [(0, 0), (0, -corners.shape[1] % _WIDTH)], mode="edge")
    return padded.reshape(len(corners), -1, _WIDTH).transpose(1, 0, 2)


def _masks_of(marked: Bools) -> Array:
    """Pack a mark for each point into a uint32 for each leaf."""
    masks = np.zeros(math.ceil(len(marked) / _WIDTH), "<u4")
    packed = np.packbits(marked, bitorder="little")
    masks.view(np.uint8)[: len(packed)] = packed
    return masks.astype(np.uint32)


def kd_order(keys: Array) -> Ints:
    """Order points as a k-d tree does: halve them again and again, along the widest dimension."""
    # Rounding can only cost speed, but it would make keys equal that share a large offset.
    columns = np.ascontiguousarray(keys - keys.min(axis=1, keepdims=True), np.float32)
    n_points = keys.shape[1]
    order = np.arange(n_points)
    size = 1 << (n_points - 1).bit_length()
    while size > _WIDTH:
        n_whole = n_points - n_points % size
        half = size // 2
        if n_whole:
            _partition(columns, order[:n_whole].reshape(-1, size), half)
        if n_points - n_whole > half:
            _partition(columns, order[None, n_whole:], half)
        size = half
    return order


def _partition(columns: Array, groups: Ints, n_lower: int) -> None:
    """Reorder each row of points in place, so that the lowest in its widest dimension are first."""
    n_groups, size = groups.shape
    sample = columns.take(groups[:, :: size // _SAMPLE].T, axis=1)
    widest = np.ptp(sample, axis=1).argmax(axis=0)
    values = columns.take(groups + widest[:, None] * columns.shape[1])
    positions = np.argpartition(values, n_lower, axis=1)
    positions += np.arange(n_groups)[:, None] * size
    groups[:] = groups.take(positions)


def _comparison(operator: str) -> Any:
    """Make `compare(values, row, key)`, which sets bit k if `values[row, k] <operator> key`.

    `values` are unsigned or real, in C order, and count as rows of `_WIDTH`. This is one vector
    comparison, where LLVM makes several times slower code of a loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_type, _, key_type = signature.args
        array, row, key = arguments
        vector = ir.VectorType(key.type, _WIDTH)
        data = context.make_array(array_type)(context, builder, array).data
        address = builder.gep(data, [builder.mul(row, row.type(_WIDTH))])
        values = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), _WIDTH), None)
        first = builder.insert_element(ir.Constant(vector, None), key, ir.IntType(32)(0))
        keys = builder.shuffle_vector(first, first, zeros)
        is_real = isinstance(key_type, types.Float)
        compare = builder.fcmp_ordered if is_real else builder.icmp_unsigned
        return builder.bitcast(compare(operator, values, keys), ir.IntType(_WIDTH))

    def compare(_: Any, values: Any, row: Any, key: Any) -> Any:
        return types.uint32(values, types.int64, values.dtype), generate

    return intrinsic(compare)


_at_least = _comparison(">=")
_above = _comparison(">")


@kernel
def _strike(
    keys: Array,
    ranks: Array,
    standing: Array,
    rivals: Array,
    rival_ranks: Array,
    competing: Array,
    starts: Ints,
    sizes: Ints,
    lowest: Array,
    waiting: Array,
) -> None:
    """Clear the bit in `standing` of each point that a competing rival beats.

    Each leaf searches depth first for the rival leaves that reach its `lowest` corner. For each
    level, `waiting` has a bit for each child that is still to visit.
    """
    root = len(sizes) - 1
    n_keys = len(lowest)
    for leaf in range(len(standing)):
        for dimension in range(n_keys):
            low = keys[leaf, dimension, 0]
            for lane in range(_WIDTH):
                low = keys[leaf, dimension, lane] if keys[leaf, dimension, lane] < low else low
            lowest[dimension] = low
        level = root
        node = 0
        is_new = True
        while level <= root and standing[leaf]:
            row = starts[level] + node
            if is_new:
                reaching = _ALL_LANES
                for dimension in range(n_keys):
                    reaching &= _at_least(rivals, row * n_keys + dimension, lowest[dimension])
                waiting[level] = reaching
                is_new = False
            lane = trailing_zeros(np.int64(waiting[level]))
            child = node * _WIDTH + lane
            if lane >= _WIDTH or child >= sizes[level]:
                level += 1
                node //= _WIDTH
                continue
            waiting[level] &= waiting[level] - 1
            if level > 1:
                level -= 1
                node = child
                is_new = True
                continue

            # The child is a leaf. Only the points under its highest corner are at risk.
            at_risk = np.int64(standing[leaf] if competing[child] else 0)
            for dimension in range(n_keys):
                at_risk &= ~_above(keys, leaf * n_keys + dimension, rivals[row, dimension, lane])
            while at_risk:
                place = trailing_zeros(at_risk)
                at_risk &= at_risk - 1
                no_lower = np.int64(competing[child])
                for dimension in range(n_keys):
                    key = keys[leaf, dimension, place]
                    no_lower &= _at_least(rivals, child * n_keys + dimension, key)
                while no_lower:
                    rival = trailing_zeros(no_lower)
                    no_lower &= no_lower - 1
                    wins = rival_ranks[child * _WIDTH + rival] < ranks[leaf * _WIDTH + place]
                    for dimension in range(n_keys):
                        wins |= rivals[child, dimension, rival] > keys[leaf, dimension, place]
                    if wins:
                        standing[leaf] &= ~(1 << place)
                        break


@kernel
def _best(
    nodes: Floats,
    starts: Ints,
    sizes: Ints,
    factors: Floats,
    linear: bool,
    bounds: Floats,
    scores: Floats,
    places: Ints,
) -> None:
    """Raise each of `scores` by branch and bound, with the most promising child first.

    For each level, `bounds` has the score of each child that is still to visit.
    """
    root = len(sizes) - 1
    for probe in range(len(factors)):
        level = root
        node = 0
        is_new = True
        while level <= root:
            if is_new:
                row = starts[level] + node
                for lane in range(_WIDTH):
                    bounds[level, lane] = 0.0 if linear else np.inf
                for dimension in range(nodes.shape[1]):
                    factor = factors[probe, dimension]
                    for lane in range(_WIDTH):
                        term = nodes[row, dimension, lane] * factor
                        bound = bounds[level, lane]
                        lower = term if term < bound else bound
                        bounds[level, lane] = bound + term if linear else lower
                is_new = False
            highest = scores[probe]
            chosen = -1
            promising = np.int64(_above(bounds, level, highest))
            while promising:
                lane = trailing_zeros(promising)
                promising &= promising - 1
                if bounds[level, lane] > highest and node * _WIDTH + lane < sizes[level]:
                    highest = bounds[level, lane]
                    chosen = lane
            child = node * _WIDTH + chosen
            if chosen >= 0 and level > 0:
                bounds[level, chosen] = -np.inf
                level -= 1
                node = child
                is_new = True
                continue
            if chosen >= 0:
                scores[probe] = highest
                places[probe] = child
            level += 1
            node //= _WIDTH


@kernel
def count_covering(keys: Floats, places: Floats, counts: Ints) -> None:
    """Count the points that dominate or equal each place. Both arrays have a row for each."""
    for place in range(len(places)):
        for point in range(len(keys)):
            covers = True
            for dimension in range(keys.shape[1]):
                if keys[point, dimension] < places[place, dimension]:
                    covers = False
                    break
            counts[place] += covers
