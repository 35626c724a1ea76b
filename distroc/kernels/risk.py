"""Products that give each action's expected cost, and the prices at which the cheapest changes."""

import numpy as np

from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.compile import kernel

_BLOCK_ROWS = 32  # which share four rows of the matrix while those are in the cache


@kernel
def add_product(result: Floats, values: Floats, matrix: Floats) -> None:
    """Adds values @ matrix, term by term in order."""
    n_fours = len(matrix) // 4 * 4
    for start in range(0, len(values), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(values))
        for i in range(0, n_fours, 4):
            for row in range(start, stop):
                a, b, c, d = (
                    values[row, i],
                    values[row, i + 1],
                    values[row, i + 2],
                    values[row, i + 3],
                )
                for k in range(matrix.shape[1]):
                    total = result[row, k] + a * matrix[i, k] + b * matrix[i + 1, k]
                    result[row, k] = total + c * matrix[i + 2, k] + d * matrix[i + 3, k]
        for i in range(n_fours, len(matrix)):
            for row in range(start, stop):
                for k in range(matrix.shape[1]):
                    result[row, k] += values[row, i] * matrix[i, k]


@kernel
def switches(risks: Floats, slopes: Floats) -> tuple[Ints, Floats, Ints, Ints]:
    """As a price rises from 0, where the least of risks + price × slopes changes its action.

    Returns each change's row, its price, and the actions before and after it.
    """
    most = len(risks) * (risks.shape[1] - 1)
    rows, prices = np.empty(most, np.int64), np.empty(most)
    before, after, n = np.empty(most, np.int64), np.empty(most, np.int64), 0
    for row in range(len(risks)):
        risk, slope, action, price = risks[row], slopes[row], risks[row].argmin(), 0.0
        while True:
            rival, soonest = -1, np.inf
            for other in range(len(risk)):
                if slope[other] < slope[action]:
                    meeting = (risk[other] - risk[action]) / (slope[action] - slope[other])
                    if meeting < soonest:
                        rival, soonest = other, meeting
            if rival < 0:
                break
            price = max(price, soonest)
            rows[n], prices[n], before[n], after[n] = row, price, action, rival
            action, n = rival, n + 1
    return rows[:n], prices[:n], before[:n], after[:n]
