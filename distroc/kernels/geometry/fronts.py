"""The Pareto front of points in memory. Keys have the shape (dimension, point); more is better.

A point beats another if it dominates it. Of equal points, the one with the lower penalty beats the
other, and then the earlier one.
"""

import math
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from distroc.kernels.arrays import Array, Bools, Ints

FEW_POINTS = 2**11  # all their pairs are compared in far less time than a kernel takes to compile
INDEX_BITS = 40  # of a rank; enough for the largest surface
_ROWS_AT_ONCE = 2**8
_SPAN = 2**17  # points whose comparisons stay in the processor's cache


def front_indices(keys: Array, shape: Sequence[int] = (), penalties: Array | None = None) -> Ints:
    """Find the points that no other beats. `shape` is that of their grid, if they fill one.

    Penalties are unsigned integers below 2²⁴. Unless the points are few, they come in an order
    that suits `Tree.of_ordered`.
    """
    if penalties is None:
        penalties = np.zeros(keys.shape[1], np.uint8)
    indices = unbeaten_by_neighbours(keys, shape, penalties)
    if len(indices) <= FEW_POINTS:
        ranks = ranks_of(indices, penalties[indices])
        return indices[~_beaten_among_few(keys.take(indices, axis=1), ranks)]

    from distroc.kernels.geometry.dominance import Tree, kd_order

    indices = indices[kd_order(keys.take(indices, axis=1))]
    tree = Tree.of_ordered(keys.take(indices, axis=1), ranks_of(indices, penalties[indices]))
    is_beaten = tree.beaten_by(tree, np.zeros(len(indices), bool))
    return np.asarray(indices[~is_beaten])


def ranks_of(indices: Ints, penalties: Array) -> Array:
    """Combine each point's penalty and index into one number. Of equal points, the lowest wins."""
    return np.asarray((penalties.astype(np.uint64) << INDEX_BITS) | indices.astype(np.uint64))


def unbeaten_by_neighbours(
    keys: Array, shape: Sequence[int] = (), penalties: Array | None = None
) -> Ints:
    """Find the points that no neighbour beats, in a grid of `shape` or else in their order.

    In a grid of weights, that leaves little more than the front. Neighbours are found by their
    distance in C order. At an edge this pairs points that are far apart, which does no harm.
    """
    n_points = keys.shape[1]
    is_beaten = np.zeros(n_points, bool)
    for start, step in product(range(0, n_points, _SPAN), _neighbour_steps(shape)):
        stop = max(min(start + _SPAN, n_points - step), start)
        earlier = slice(start, stop)
        later = slice(start + step, stop + step)
        no_lower, no_higher = _compare(keys[:, earlier], keys[:, later])
        earlier_wins = no_lower
        if penalties is not None:
            earlier_wins = no_lower & (~no_higher | (penalties[earlier] <= penalties[later]))
        is_beaten[later] |= earlier_wins
        is_beaten[earlier] |= no_higher & ~earlier_wins
    return np.flatnonzero(~is_beaten)


def _neighbour_steps(shape: Sequence[int]) -> set[int]:
    """List the distances in C order at which the weights of one or two classes move a step.

    The first class has no axis, so moving it means moving all the others.
    """
    strides = [math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape) if size > 1]
    moves = [*strides, -sum(strides)]
    steps = [1, *moves, *map(sum, combinations(moves, 2))]
    return {abs(step) for step in steps if step}


def _compare(first: Array, second: Array) -> tuple[Bools, Bools]:
    """Tell where `first` is no lower than `second` in every dimension, and where no higher."""
    no_lower = first[0] >= second[0]
    no_higher = first[0] <= second[0]
    for dimension in range(1, len(first)):
        no_lower &= first[dimension] >= second[dimension]
        no_higher &= first[dimension] <= second[dimension]
    return no_lower, no_higher


def _beaten_among_few(keys: Array, ranks: Array) -> Bools:
    """Mark the points that another beats, by comparing all pairs."""
    is_beaten = np.zeros(len(ranks), bool)
    for start in range(0, len(ranks), _ROWS_AT_ONCE):
        rivals = slice(start, start + _ROWS_AT_ONCE)
        no_lower, no_higher = _compare(keys[:, rivals, None], keys[:, None])
        outranks = ranks[rivals, None] < ranks
        is_beaten |= (no_lower & (outranks | ~no_higher)).any(axis=0)
    return is_beaten
