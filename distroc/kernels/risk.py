"""The expected cost of each action, and the prices at which the cheapest changes."""

import numpy as np

from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.compile import kernel


@kernel
def expected_costs(logits: Floats, costs: Floats) -> Floats:
    """softmax(logits) @ costs, where each row's highest logit is 0.

    BLAS would round a row differently depending on its neighbours, and so could change a decision.
    """
    risks = np.zeros((len(logits), costs.shape[1]))
    for row in range(len(logits)):
        total = 0.0
        for true in range(logits.shape[1]):
            share = np.exp(logits[row, true])
            total += share
            for pred in range(costs.shape[1]):
                risks[row, pred] += share * costs[true, pred]
        for pred in range(costs.shape[1]):
            risks[row, pred] /= total
    return risks


@kernel
def product(values: Floats, matrix: Floats) -> Floats:
    """values @ matrix, likewise rounded the same whatever a row's neighbours."""
    result = np.zeros((len(values), matrix.shape[1]))
    for row in range(len(values)):
        for inner in range(len(matrix)):
            value = values[row, inner]
            for column in range(matrix.shape[1]):
                result[row, column] += value * matrix[inner, column]
    return result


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
