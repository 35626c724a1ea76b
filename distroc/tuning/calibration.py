"""Calibrators, which turn scores into probabilities that fit the rows."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred, log_softmax, softmax
from distroc.rules.stages import Calibrator, Temperature

CALIBRATIONS = ("temperature", "matrix", "auto")
_N_FOLDS = 5
_FEW_CLASSES = 128
_ENOUGH_HELD_OUT = 3000  # rows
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
    logs, barred = np.asfortranarray(logs), np.asfortranarray(barred)  # to sum over classes quickly
    truth, shares = (np.arange(len(logs)), rows.codes), weights / weights.sum()
    ridge = _PRIOR_ROWS / len(logs)

    # With many classes the loss hardly curves along one shift, so shifts take longer steps.
    steps = np.append(1, np.full(n_classes, 1 if n_classes <= _FEW_CLASSES else n_classes**0.5))
    is_barred, logits = not possible.all(), np.empty_like(logs)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        x = scaled * steps
        sharpness = np.exp(x[0])
        table = np.multiply(sharpness, logs, out=logits)
        table += x[1:] + barred if is_barred else x[1:]
        table -= table.max(axis=1, keepdims=True)
        own, chances = table[truth], np.exp(table, out=table)
        totals = chances.sum(axis=1)
        chances *= (shares / totals)[:, None]
        chances[truth] -= shares
        slope = np.append(sharpness * np.einsum("ij,ij->", chances, logs), chances.sum(axis=0))
        value = (shares * (np.log(totals) - own)).sum() + ridge * (x @ x) / 2
        return float(value), (slope + ridge * x) * steps

    start, bounds = np.zeros(n_classes + 1), np.outer(1 / steps, [-20, 20])
    options = {"maxiter": 100} if n_classes <= _FEW_CLASSES else {"maxiter": 30, "ftol": 1e-4}
    x = steps * minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return Temperature(float(np.exp(x[0]) / unit), x[1:] - x[1])


def calibrate(name: str, kind: ScoreKind, rows: Rows) -> Calibrator:
    """Of rows that are merged."""
    from distroc.tuning.matrix_scaling import fit_matrix

    temperature = fit_temperature(kind, rows)
    if name == "temperature":
        return temperature
    logs, weights, folds = (
        centred(kind.finite_logs(rows.values)),
        rows.frequencies,
        fold_shares(rows),
    )
    with np.errstate(over="ignore"):
        matrix, loss = fit_matrix(logs, temperature.sharpness, rows.codes, weights, folds)
    if name == "matrix":
        return matrix
    rival = 0.0
    for fold in folds:
        fitted = fit_temperature(kind, replace(rows, weights=weights * (1 - fold))[fold < 1])
        held = np.flatnonzero(fold)
        own = log_softmax(fitted(logs[held]))[np.arange(len(held)), rows.codes[held]]
        rival -= float((weights * fold)[held] @ own)
    return matrix if folds and loss < rival / (sum(folds) @ weights) else temperature


def fold_shares(rows: Rows, *, every: bool = False) -> list[Floats]:
    """How much of each row each fold holds out. Many rows need only some of the folds."""
    if len(rows) < 2 * _N_FOLDS:
        return []
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), rows.codes))
    places, weights = np.argsort(order) % _N_FOLDS, rows.frequencies
    # Such a row stands for many equal ones, of which each fold would have had its share.
    heavy = weights > 10 * pd.Series(weights).groupby(rows.codes).transform("median").to_numpy()
    n_used = (
        _N_FOLDS if every else min(math.ceil(_N_FOLDS * _ENOUGH_HELD_OUT / len(rows)), _N_FOLDS)
    )
    return [np.where(heavy, 1 / _N_FOLDS, places == fold) for fold in range(n_used)]


def fit_segment_shifts(logits: Floats, rows: Rows, n_segments: int) -> Floats:
    """Over (segment, class): what calibrated logits lack, shrunk as far as segments seem alike."""
    shifts, weights = np.zeros((n_segments, logits.shape[1])), rows.frequencies[:, None]
    truth, spread = rows.codes[:, None] == np.arange(logits.shape[1]), None

    def by_segment(values: Floats) -> Floats:
        return np.array([np.bincount(rows.segments, own, n_segments) for own in values.T], float).T

    for _ in range(8):
        chances = softmax(centred(logits + shifts[rows.segments]))
        surplus = by_segment(weights * (truth - chances))
        information = by_segment(weights * chances * (1 - chances))
        if spread is None:  # the variance of the true shifts, by the method of moments
            spread = max((surplus**2 - information).sum(), 0) / max((information**2).sum(), 1e-12)
        shifts += ((spread * surplus - shifts) / (1 + spread * information)).clip(-2, 2) / 2
    return shifts
