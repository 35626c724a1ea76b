"""Products that give each action's expected cost, and the prices at which the cheapest changes."""

import numpy as np

from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.compile import kernel
from distroc.kernels.first_run import starts_in_python

_BLOCK_ROWS = 32  # which share four rows of the matrix while those are in the cache


@starts_in_python(lambda result, matrix: len(matrix) * result.size)
@kernel
def add_product(result: Floats, values: Floats, matrix: Floats) -> None:
    """Add `values @ matrix` to `result`, of shape (row, action), term by term in order."""
    # The sum is unrolled by four, which saves loads and stores of `result`.
    n_fours = len(matrix) // 4 * 4
    for start in range(0, len(values), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(values))
        for i in range(0, n_fours, 4):
            for row in range(start, stop):
                a = values[row, i]
                b = values[row, i + 1]
                c = values[row, i + 2]
                d = values[row, i + 3]
                for k in range(matrix.shape[1]):
                    total = result[row, k] + a * matrix[i, k] + b * matrix[i + 1, k]
                    result[row, k] = total + c * matrix[i + 2, k] + d * matrix[i + 3, k]
        for i in range(n_fours, len(matrix)):
            for row in range(start, stop):
                for k in range(matrix.shape[1]):
                    result[row, k] += values[row, i] * matrix[i, k]


@starts_in_python(lambda risks: 3 * risks.size)
@kernel
def switches(risks: Floats, slopes: Floats) -> tuple[Ints, Floats, Ints, Ints]:
    """Find where the least of risks + price × slopes changes action as the price rises from 0.

    Both arrays have shape (row, action). This traces each row's lower envelope of lines.

    Returns each change's row, its price, and the actions before and after it.
    """
    capacity = len(risks) * (risks.shape[1] - 1)
    rows = np.empty(capacity, np.int64)
    prices = np.empty(capacity)
    before = np.empty(capacity, np.int64)
    after = np.empty(capacity, np.int64)
    n_switches = 0
    for row in range(len(risks)):
        risk = risks[row]
        slope = slopes[row]
        action = risks[row].argmin()
        price = 0.0
        while True:
            rival = -1
            soonest = np.inf
            for other in range(len(risk)):
                if slope[other] < slope[action]:
                    meeting = (risk[other] - risk[action]) / (slope[action] - slope[other])
                    if meeting < soonest:
                        rival = other
                        soonest = meeting
            if rival < 0:
                break
            price = max(price, soonest)
            rows[n_switches] = row
            prices[n_switches] = price
            before[n_switches] = action
            after[n_switches] = rival
            action = rival
            n_switches = n_switches + 1
    return rows[:n_switches], prices[:n_switches], before[:n_switches], after[:n_switches]
