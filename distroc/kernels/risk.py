"""The expected cost of each decision, for the `risk` rule."""

import numpy as np

from distroc.kernels.arrays import Floats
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
