"""Calibrators, which turn scores into probabilities that fit the rows."""

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred
from distroc.rules.stages import Temperature

_LEAST_MASK = 500.0  # a probability of 1e-300 is 691 behind
_JUMP = 100.0
_FEWEST_GAPS = 5  # below a jump. Among fewer, it may be chance
_SURE_JUMP = 1e7
_PRIOR_ROWS = 0.1  # holds the fit finite where the classes can be told apart without error


def least_mask(gaps: Floats) -> float:
    """Of gaps between log scores, the least that dwarfs all smaller ones; infinity if none does."""
    if not ((gaps > _LEAST_MASK) & (gaps < np.inf)).any():
        return np.inf
    sizes = np.unique(gaps[(gaps > 0) & (gaps < np.inf)])
    jumps = np.where(np.arange(1, len(sizes)) < _FEWEST_GAPS, _SURE_JUMP, _JUMP)
    masks = sizes[1:][(sizes[1:] > _LEAST_MASK) & (sizes[1:] / jumps > sizes[:-1])]
    return float(masks.min(initial=np.inf))


def fit_temperature(kind: ScoreKind, rows: Rows) -> Temperature:
    """The fit of highest likelihood. A row whose true class is ruled out cannot inform it."""
    from scipy.optimize import minimize

    logs = centred(kind.finite_logs(rows.values))
    logs[logs <= -least_mask(-logs)] = -np.inf
    usable = np.isfinite(logs[np.arange(len(logs)), rows.codes])
    logs, rows = logs[usable], rows[usable]
    weights, n_classes = rows.frequencies, logs.shape[1]
    possible = np.isfinite(logs)
    if not (logs[possible] < 0).any():
        return Temperature.plain(n_classes)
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

    start, bounds = np.zeros(n_classes + 1), [(-20, 20)] * (n_classes + 1)
    x = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 100}
    ).x
    return Temperature(float(np.exp(x[0]) / unit), x[1:] - x[1])
