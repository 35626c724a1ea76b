"""Calibration, which turns scores into probabilities that fit the rows."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.sampling import merged_runs
from distroc.kernels.arrays import Bools, Floats
from distroc.kernels.softmax import centred, log_softmax, softmax
from distroc.parallel.threads import blas_on_one_thread
from distroc.rules.calibration import Calibration
from distroc.rules.stages import Calibrator, Temperature
from distroc.tuning.matrix_scaling import fit_matrix, nearest_monotone

CALIBRATIONS = ("temperature", "matrix", "auto")
_N_FOLDS = 5
_ENOUGH_HELD_OUT_ROWS = 3000
_FEW_CLASSES = 128
_PRIOR_ROWS = 0.1  # holds the fit finite where the classes can be told apart without error
_MANY_DRAWS = 10  # for one merged row
_N_STAND_INS = 20  # rows, for each class that has none
_ROUNDING = 1e-13  # scores that differ by no more than this share are the same

# A mask is a log score such as -1e9, which stands for minus infinity.
_LEAST_MASK = 500.0  # a probability of 1e-300 lies 691 below one of 1
_JUMP = 100.0  # a mask is so many times as far behind as any real score
_FEWEST_GAPS = 5  # below such a jump. Among fewer, it may be chance
_SURE_JUMP = 1e7


def fit_calibration(
    method: str,
    kind: ScoreKind,
    rows: Rows,
    n_segments: int,
    weight_per_draw: float,
    monotone: bool = True,
) -> Calibration:
    """Fit a calibrator, and a shift for each of `n_segments` segments if that is not 0."""
    with blas_on_one_thread():  # so that the number of cores cannot change the rounding
        calibrator = calibrate(method, kind, _with_stand_ins(kind, rows), weight_per_draw, monotone)
    if not n_segments:
        return Calibration(kind, calibrator)
    logits = calibrator(kind.logs(rows.values))
    draws = replace(rows, weights=rows.frequencies / weight_per_draw)
    return Calibration(kind, calibrator, _fit_segment_shifts(logits, draws, n_segments))


def calibrate(
    method: str,
    kind: ScoreKind,
    rows: Rows,
    weight_per_draw: float | None = None,
    monotone: bool = True,
) -> Calibrator:
    """Fit a calibrator to rows whose duplicates were merged.

    `weight_per_draw` tells how many independent draws a merged row stands for. By default, one.
    With `monotone`, the probability of each of two classes rises with its score.
    """
    rows = _merged_despite_rounding(rows)
    draws = np.ones(len(rows)) if weight_per_draw is None else rows.frequencies / weight_per_draw
    # Priors are set in rows. Scores with few distinct values have few rows, but may tell much.
    n_rows = max(len(rows), draws.sum() / _MANY_DRAWS)
    temperature = fit_temperature(kind, rows, n_rows)
    if method == "temperature":
        return temperature
    logs = centred(kind.finite_logs(rows.values))
    folds = fold_shares(rows, draws)
    with np.errstate(over="ignore"):
        matrix, matrix_loss = fit_matrix(logs, temperature.sharpness, rows, n_rows, folds)
        if monotone and logs.shape[1] == 2:
            matrix = nearest_monotone(matrix, logs, rows.frequencies)
    # No temperature can give a chance to a true class whose score is 0.
    rules_out_truth = np.isneginf(logs[np.arange(len(rows)), rows.codes]).any()
    if method == "matrix" or rules_out_truth:
        return matrix
    if folds and matrix_loss < _held_out_temperature_loss(kind, rows, n_rows, logs, folds):
        return matrix
    return temperature


def _merged_despite_rounding(rows: Rows) -> Rows:
    """Merge neighbouring rows of a class whose scores differ only by rounding.

    A model's matrix products can round a repeated row differently at each place in a batch. The
    number of rows sets the penalties and the folds, so such a repeat would steer the fit. Only
    the calibration may merge them, since a threshold can still fall between the two.
    """

    def are_alike(some: Rows, others: Rows) -> Bools:
        are_close = np.isclose(some.values, others.values, rtol=_ROUNDING, atol=0).all(axis=1)
        return np.asarray(are_close & (some.codes == others.codes))

    is_first = np.append(True, ~are_alike(rows[1:], rows[:-1]))
    # Scores that lie densely are each close to the next, but not to the first of their run.
    repeats = np.flatnonzero(~is_first)
    firsts = np.flatnonzero(is_first)[is_first.cumsum()[repeats] - 1]
    is_first[repeats] = ~are_alike(rows[repeats], rows[firsts])
    return merged_runs(rows, is_first)


def _held_out_temperature_loss(
    kind: ScoreKind, rows: Rows, n_rows: float, logs: Floats, folds: list[Floats]
) -> float:
    """Return the mean log loss of temperature scaling on the rows that the folds hold out."""
    weights = rows.frequencies
    total = 0.0
    for fold in folds:
        training = replace(rows, weights=weights * (1 - fold))[fold < 1]
        temperature = fit_temperature(kind, training, n_rows * len(training) / len(rows))
        held_out = np.flatnonzero(fold)
        log_proba = log_softmax(temperature(logs[held_out]))
        log_likelihoods = log_proba[np.arange(len(held_out)), rows.codes[held_out]]
        total -= float((weights * fold)[held_out] @ log_likelihoods)
    return total / float(np.sum(folds, axis=0) @ weights)


def fold_shares(rows: Rows, draws: Floats | None = None, *, every: bool = False) -> list[Floats]:
    """Return for each stratified fold the share of each row that it holds out.

    `draws` are the numbers of draws that the rows stand for. Many rows need only some of the
    folds, unless `every` fold is asked for.
    """
    # A heavy row stands for many equal ones, of which each fold would have had its share.
    usual_weights = pd.Series(rows.frequencies).groupby(rows.codes).transform("median")
    is_heavy = rows.frequencies > _MANY_DRAWS * usual_weights.to_numpy()
    if draws is not None:
        is_heavy |= draws > 2 * _MANY_DRAWS
    if len(rows) < 2 * _N_FOLDS and not is_heavy.any():
        return []
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), rows.codes))
    fold_of_row = np.argsort(order) % _N_FOLDS
    n_needed = math.ceil(_N_FOLDS * _ENOUGH_HELD_OUT_ROWS / len(rows))
    n_folds = _N_FOLDS if every else min(n_needed, _N_FOLDS)
    return [np.where(is_heavy, 1 / _N_FOLDS, fold_of_row == fold) for fold in range(n_folds)]


def _with_stand_ins(kind: ScoreKind, rows: Rows) -> Rows:
    """Add rows for each class that has none, so that its scores keep their say.

    A fit would otherwise rule such a class out, however sure of it the scores are. The stand-ins
    are real rows, with the true class's score moved to the absent class. Together they weigh as
    much as the scores expect of that class, and at least as much as one row.
    """
    n_classes = rows.values.shape[1]
    absent_classes = np.flatnonzero(np.bincount(rows.codes, minlength=n_classes) == 0)
    if not absent_classes.size:
        return rows
    expected = rows.frequencies @ softmax(centred(kind.finite_logs(rows.values)))
    models = rows[np.unique(np.linspace(0, len(rows) - 1, _N_STAND_INS).astype(int))]
    each = np.arange(len(models))
    parts = [rows]
    for absent in absent_classes:
        values = models.values.copy()
        values[each, absent] = models.values[each, models.codes]
        values[each, models.codes] = models.values[each, absent]
        weight = max(expected[absent], rows.frequencies.mean()) / len(models)
        codes = np.full(len(models), absent, rows.codes.dtype)
        parts.append(Rows(codes, values, np.full(len(models), weight), models.columns))
    return Rows.concatenate(parts)


def least_mask(gaps: Floats) -> float:
    """Return the least gap between log scores that dwarfs all smaller ones, or infinity."""
    if not ((gaps > _LEAST_MASK) & (gaps < np.inf)).any():
        return np.inf
    sizes = np.unique(gaps[(gaps > 0) & (gaps < np.inf)])
    jumps = np.where(np.arange(1, len(sizes)) < _FEWEST_GAPS, _SURE_JUMP, _JUMP)
    is_mask = (sizes[1:] > _LEAST_MASK) & (sizes[1:] / jumps > sizes[:-1])
    return float(sizes[1:][is_mask].min(initial=np.inf))


def fit_temperature(kind: ScoreKind, rows: Rows, n_rows: float) -> Temperature:
    """Fit temperature scaling with a bias for each class. The rows tell as much as `n_rows`."""
    logs = centred(kind.finite_logs(rows.values))
    if logs.min(initial=0) < -_LEAST_MASK:  # else there is no mask, and no need to look for one
        logs[logs <= -least_mask(-logs)] = -np.inf
    # A row whose true class is ruled out has the likelihood 0 at any temperature.
    is_usable = np.isfinite(logs[np.arange(len(logs)), rows.codes])
    if not is_usable.all():
        logs = logs[is_usable]
        rows = rows[is_usable]
    n_classes = logs.shape[1]
    is_possible = np.isfinite(logs)
    leads = -np.where(logs < 0, logs, -np.inf).max(axis=1)
    if not (leads < np.inf).any():
        return Temperature.plain(n_classes)

    # In this unit a row's second score is about 1 behind its first, whatever the scores' scale.
    unit = float(np.median(leads[leads < np.inf]))
    # A fit of many classes stops early, so single precision is enough for it.
    has_few_classes = n_classes <= _FEW_CLASSES
    dtype = np.float64 if has_few_classes else np.float32
    logs /= unit
    # Column order makes the sums over the classes quick.
    logs = np.asfortranarray(logs.clip(-1e6, 0, out=logs), dtype)
    mask = None
    if not is_possible.all():
        logs[~is_possible] = 0
        mask = np.asfortranarray(np.where(is_possible, 0, -np.inf), dtype)
    true_cells = np.arange(len(logs)), rows.codes
    shares = rows.frequencies / rows.frequencies.sum()
    ridge = _PRIOR_ROWS / (n_rows * is_usable.mean())
    # With many classes the loss hardly curves along one bias, so the biases take longer steps.
    scales = np.append(1, np.full(n_classes, 1 if has_few_classes else n_classes**0.5))
    buffer = np.empty_like(logs)

    def loss_and_gradient(scaled: Floats) -> tuple[float, Floats]:
        """Take the log of the sharpness, and then the biases."""
        x = scaled * scales
        sharpness = np.exp(x[0])
        biases = x[1:].astype(dtype)
        logits = np.multiply(dtype(sharpness), logs, out=buffer)
        logits += biases if mask is None else biases + mask
        logits -= logits.max(axis=1, keepdims=True)
        true_logits = logits[true_cells]
        if not has_few_classes:
            logits.clip(-40, 0, out=logits)  # far smaller floats are slow
        errors = np.exp(logits, out=buffer)
        totals = errors.sum(axis=1)
        errors *= (shares / totals).astype(dtype)[:, None]
        errors[true_cells] -= shares
        gradient = np.append(sharpness * np.einsum("ij,ij->", errors, logs), errors.sum(axis=0))
        loss = (shares * (np.log(totals) - true_logits)).sum() + ridge * (x @ x) / 2
        return float(loss), (gradient + ridge * x) * scales

    found = minimize(
        loss_and_gradient,
        np.zeros(n_classes + 1),
        jac=True,
        method="L-BFGS-B",
        bounds=np.outer(1 / scales, [-20, 20]),
        options={"maxiter": 100} if has_few_classes else {"maxiter": 30, "ftol": 1e-4},
    )
    x = found.x * scales
    return Temperature(float(np.exp(x[0]) / unit), x[1:] - x[1])


def _fit_segment_shifts(logits: Floats, rows: Rows, n_segments: int) -> Floats:
    """Fit what each segment's logits lack, of shape (S, C), by empirical Bayes.

    The shifts are shrunk towards 0 as far as the segments seem alike.
    """
    weights = rows.frequencies[:, None]
    one_hot = rows.codes[:, None] == np.arange(logits.shape[1])

    def gradient_and_information(shifts: Floats) -> Floats:
        proba = softmax(centred(logits + shifts[rows.segments]))
        sums = np.zeros((2, *shifts.shape))
        np.add.at(sums[0], rows.segments, weights * (one_hot - proba))
        np.add.at(sums[1], rows.segments, weights * proba * (1 - proba))
        return sums

    shifts = np.zeros((n_segments, logits.shape[1]))
    gradient, information = gradient_and_information(shifts)
    # The method of moments gives the variance of the true shifts.
    variance = max((gradient**2 - information).sum(), 0) / max((information**2).sum(), 1e-12)
    for _ in range(8):
        newton_step = (variance * gradient - shifts) / (1 + variance * information)
        shifts += newton_step.clip(-2, 2) / 2
        gradient, information = gradient_and_information(shifts)
    return shifts
