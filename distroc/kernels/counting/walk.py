"""The walk: the corners of the regions in which each class wins a row, for any rising axes.

A *corner table* has a plane for each true and predicted class. An entry in plane j stands for
every point with the same index on j's axis and a lower or equal index on all the others.
"""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import helper, kernel


@helper
def _weigh(score: float, parameter: float, multiply: bool) -> float:
    return score * parameter if multiply else score + parameter


@helper
def _winner(weighted: Floats) -> int:
    """Return the argmax. The first class wins a tie."""
    winner = 0
    highest = weighted[0]
    for k in range(1, len(weighted)):
        if weighted[k] > highest:
            winner = k
            highest = weighted[k]
    return winner


def steady_winners(values: Floats, lowest: Floats, highest: Floats, multiply: bool) -> Ints:
    """Find each row's class that wins all over the box, or -1. `values` is (row, class)."""
    winners = np.empty(len(values), np.int32)
    _find_steady(winners, values, lowest, highest, multiply, np.empty(len(lowest)))
    return winners


@kernel
def _find_steady(
    winners: Ints, values: Floats, lowest: Floats, highest: Floats, multiply: bool, weighted: Floats
) -> None:
    for row in range(len(values)):
        for k in range(len(weighted)):
            weighted[k] = _weigh(values[row, k], highest[k], multiply)
        winner = _winner(weighted)
        weighted[winner] = _weigh(values[row, winner], lowest[winner], multiply)
        winners[row] = winner if _winner(weighted) == winner else -1


@kernel
def walk(
    corners: Array,
    codes: Ints,
    values: Floats,
    weights: Array,
    axes: Floats,
    lengths: Ints,
    strides: Ints,
    multiply: bool,
    index: Ints,
    weighted: Floats,
) -> None:
    """Record the winner and lower its index, from the top corner until an axis runs out.

    `index` and `weighted` are room to work in, with an entry for each class.
    """
    for row in range(len(codes)):
        for k in range(len(lengths)):
            index[k] = lengths[k] - 1
            weighted[k] = _weigh(values[row, k], axes[k, index[k]], multiply)
        point = corners.shape[2] - 1
        while True:
            winner = _winner(weighted)
            corners[codes[row], winner, point] += weights[row]
            if index[winner] == 0:
                break
            index[winner] -= 1
            point -= strides[winner]
            weighted[winner] = _weigh(values[row, winner], axes[winner, index[winner]], multiply)


@kernel
def bisect(
    corners: Array,
    codes: Ints,
    values: Floats,
    weights: Array,
    first_parameter: float,
    axis: Floats,
    multiply: bool,
) -> None:
    """Fill an empty corner table of two classes, from rows whose winner changes along the axis."""
    for row in range(len(codes)):
        first = _weigh(values[row, 0], first_parameter, multiply)
        loses = 0  # an index at which the second class loses
        wins = len(axis) - 1
        while wins - loses > 1:
            middle = (loses + wins) // 2
            if _weigh(values[row, 1], axis[middle], multiply) > first:
                wins = middle
            else:
                loses = middle
        corners[codes[row], 0, loses] += weights[row]
        corners[codes[row], 1, wins] += weights[row]
    for true in range(len(corners)):
        for index in range(1, len(axis)):
            corners[true, 1, index] += corners[true, 1, index - 1]
