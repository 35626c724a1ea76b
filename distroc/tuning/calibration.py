"""Turns scores into probabilities that fit the rows: one sharpness, and a shift for each class."""

import numpy as np

from distroc.decision.risk import Risk
from distroc.inputs.rows import Rows
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred, finite_logs
from distroc.tuning.masks import least_mask

_PRIOR_ROWS = 0.1  # holds the fit finite where the classes can be told apart without error


def calibrated_risk(kind: str, rows: Rows, costs: Floats) -> Risk:
    """The fit of highest likelihood. A row whose true class is ruled out cannot inform it."""
    from scipy.optimize import minimize

    logs = centred(finite_logs(kind, rows.values))
    logs[logs <= -least_mask(-logs)] = -np.inf
    usable = np.isfinite(logs[np.arange(len(logs)), rows.codes])
    logs, rows = logs[usable], rows[usable]
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    possible = np.isfinite(logs)
    if not (logs[possible] < 0).any():
        return Risk.plain(costs)
    # In this unit a row's second score is about 1 behind its first, whatever the scores' scale.
    behind = np.where(possible & (logs < 0), -logs, np.inf).min(axis=1)
    unit = float(np.median(behind[behind < np.inf]))
    logs, barred = np.where(possible, logs / unit, 0).clip(min=-1e6), np.where(possible, 0, -np.inf)
    truth, shares = (np.arange(len(logs)), rows.codes), weights / weights.sum()
    ridge = _PRIOR_ROWS / len(logs)

    def loss(x: Floats) -> tuple[float, Floats]:
        sharpness = np.exp(x[0])
        logits = sharpness * logs + x[1:] + barred
        logits -= logits.max(axis=1, keepdims=True)
        chances = np.exp(logits)
        totals = chances.sum(axis=1)
        chances *= (shares / totals)[:, None]
        chances[truth] -= shares
        slope = np.append(sharpness * np.einsum("ij,ij->", chances, logs), chances.sum(axis=0))
        value = (shares * (np.log(totals) - logits[truth])).sum() + ridge * (x @ x) / 2
        return float(value), slope + ridge * x

    start, bounds = np.zeros(len(costs) + 1), [(-20, 20)] * (len(costs) + 1)
    x = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 100}
    ).x
    return Risk(costs, float(np.exp(x[0]) / unit), x[1:] - x[1])
