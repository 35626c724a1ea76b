"""`estimate_priors`: the classes' shares among rows that have no labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.kinds import ScoreKind
from distroc.data.rows import RowFormat, Rows
from distroc.data.sampling import take_sample
from distroc.data.scores import Scores, rows_of, sharded, unlabelled
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays, count_support, report_size
from distroc.decision.doubts import ROWS_CHECKED, warn_of_probabilities
from distroc.errors import InputError, LimitError, listing, warn
from distroc.estimate import check_confidence
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred, softmax
from distroc.parallel.threads import blas_on_one_thread, map_in_threads
from distroc.rules.stages import Calibrator
from distroc.tuning.calibration import calibrate, fold_shares
from distroc.tuning.search.problem import merged

_MOST_PASSES = 30
_PRECISION = 1e-4
_LEAST_SHARE = 1e-9
_MOST_ERROR = 0.15  # of a share that is worth stating
_LEAST_SEEN = 1e-3  # a class of a smaller share would leave no trace in the features
MAX_CLASSES = 200
_MISFIT_ERRORS, _LEAST_MISFIT = 3.5, 0.02  # in standard errors, and in mean squared probability


def estimate_priors(scores: Scores, y_score: Any, *, confidence: float = 0.95) -> pd.DataFrame:
    """The classes' shares among unlabelled rows, such as those of a new site.

    It assumes that only the shares have changed, and warns if the scores show otherwise.

    Parameters
    ----------
    scores : Scores
        Labelled rows that the model has not seen.
    y_score : array-like
        The same model's scores of the new rows, as for `OperatingPoint.predict`.
    confidence : float
        The level of the intervals, which allow for the calibration's error too.

    Returns
    -------
    pandas.DataFrame
        The columns `value`, `low` and `high`, by label. Its `value` suits `priors=`.

    See Also
    --------
    optimize : Takes the shares as its priors.
    OperatingPoint.monitor : Tells whether they have changed.

    References
    ----------
    Saerens, Latinne and Decaestecker, "Adjusting the outputs of a classifier to new a priori
    probabilities", Neural Computation 14, 2002.

    Lipton, Wang and Smola, "Detecting and correcting for label shift with black box predictors",
    ICML, 2018.

    Examples
    --------
    >>> import numpy as np
    >>> import distroc as dr
    >>> random, truth = np.random.default_rng(0), np.arange(4000) % 2
    >>> scores = dr.Scores(truth, random.normal(3 * truth), kind="logit")
    >>> new = random.normal(3 * (np.arange(4000) < 400))
    >>> dr.estimate_priors(scores, new)["value"].round(1).tolist()
    [0.9, 0.1]
    """
    from scipy.special import stdtrit

    check_confidence(confidence)
    scored = rows_of(scores)
    labels, kind = scored.labels, scored.kind
    if not kind.has_columns:
        raise InputError("estimate_priors needs scores for each class, not a marker.")
    if len(labels) > MAX_CLASSES:
        raise LimitError(
            f"estimate_priors is limited to {MAX_CLASSES} classes, not {len(labels):,}."
        )
    shards = sharded(unlabelled(RowFormat(labels, kind, None), y_score, None, None), len(labels))
    warn_of_probabilities(shards.head(ROWS_CHECKED).values, kind, None)
    sample = take_sample(scored, 0, "the scores are calibrated")
    if (rare := np.flatnonzero(sample.full_sizes.reshape(len(labels), -1).sum(axis=1) < 2)).size:
        raise InputError(
            f"the labelled scores have fewer than two rows of {listing(labels[k] for k in rare)}, "
            "so nothing tells how that class is scored. Add such rows."
        )
    rows = merged(replace(sample.scaled(sample.rows), columns={}))
    support, sizes = count_support(rows, len(labels)), _effective_sizes(sample.rows, len(labels))
    (calibrator, *of_folds), held_out = _cross_fitted(kind, rows)
    before = support / support.sum()
    shares = _most_likely(shards, kind, calibrator, before)

    seen, weights = shares.clip(min=_LEAST_SEEN), held_out.frequencies
    features = _features(held_out.values, before, seen)
    # The new rows must be seen through the same calibrators as the held-out ones.
    sums = _pass(shards, kind, of_folds or [calibrator], before, seen)
    moments = (
        _moments(features[held_out.codes == k], weights[held_out.codes == k])
        for k in range(len(labels))
    )
    unbiased, errors, misfit, misfit_error = _solve(sums, list(moments), sizes, shares)
    if (unknown := errors > _MOST_ERROR).any():
        warn(
            f"the scores hardly tell {listing(labels[k] for k in np.flatnonzero(unknown))} from "
            "other classes, so their shares cannot be estimated. Label some of the new rows."
        )
        unbiased, errors = shares, np.where(unknown, 1, errors + np.abs(unbiased - shares))
    elif abs(misfit) > max(_MISFIT_ERRORS * misfit_error, _LEAST_MISFIT):
        warn(
            f"the new scores are {'sharper' if misfit > 0 else 'flatter'} than any mix of the "
            "labelled classes would be. So more than the shares has changed, and the estimate may "
            "be wrong. Label some of the new rows."
        )
    reach = -stdtrit(max(sizes.min() - 1, 2), (1 - confidence) / 2) * errors
    reach += (shares / sizes).max() + 1 / sums[-1, -1]  # one more row each, scored as another class
    value = (shares + unbiased).clip(min=_LEAST_SHARE)
    value /= value.sum()
    low, high = np.minimum(unbiased - reach, value), np.maximum(unbiased + reach, value)
    columns = {"value": value, "low": low.clip(0, 1), "high": high.clip(0, 1)}
    return pd.DataFrame(columns, pd.Index(labels, name="label"))


def _effective_sizes(rows: Rows, n_classes: int) -> Floats:
    """Whole weights are frequencies. Others tell less than as many equal rows would."""
    sums, squares = (np.bincount(rows.codes, rows.frequencies**p, n_classes) for p in (1, 2))
    return np.asarray(sums if (rows.frequencies % 1 == 0).all() else sums**2 / squares, np.float64)


def _cross_fitted(kind: ScoreKind, rows: Rows) -> tuple[Sequence[Calibrator], Rows]:
    """The calibrators of all rows and of each fold; and the rows, with held-out logits."""

    def fitted(held: Floats) -> tuple[Calibrator, Rows]:
        known, new = (replace(rows, weights=rows.frequencies * s)[s > 0] for s in (1 - held, held))
        calibrator = calibrate("auto", kind, known)
        new = new if folds else rows
        return calibrator, replace(new, values=calibrator(kind.logs(new.values)))

    folds = fold_shares(rows, every=True)
    with blas_on_one_thread():
        calibrators, parts = zip(
            *map_in_threads(fitted, [np.zeros(len(rows)), *folds]), strict=True
        )
    return calibrators, Rows.concatenate(parts)


def _features(logits: Floats, before: Floats, shares: Floats) -> Floats:
    """Of each row: its classes' probabilities at these shares, the sum of their squares, and 1."""
    chances = softmax(centred(logits + np.log(shares / before)))
    return np.column_stack([chances, (chances**2).sum(axis=1), np.ones(len(chances))])


def _moments(features: Floats, weights: Floats) -> Floats:
    """The sums of all products. The last row has the plain sums, and its last cell their weight."""
    return np.asarray(features.T @ (features * weights[:, None]))


def _summarise(
    rows: Rows, kind: ScoreKind, calibrators: list[Calibrator], before: Floats, shares: Floats
) -> Floats:
    logs = kind.logs(rows.values)
    features = sum(_features(own(logs), before, shares) for own in calibrators)
    return _moments(np.divide(features, len(calibrators)), rows.frequencies)


def _pass(shards: Shards, *arguments: Any) -> Floats:
    result = shards.aggregate("priors", _summarise, add_arrays, *arguments)
    sums: Floats = result.unwrap()
    report_size(result.n_read, result.n_kept, result.n_kept)
    return sums


def _most_likely(shards: Shards, kind: ScoreKind, calibrator: Calibrator, before: Floats) -> Floats:
    """The shares of highest likelihood.

    EM (Saerens et al. 2002) would take hundreds of passes. The same sums give Newton's step.
    """
    from scipy.optimize import nnls

    n = len(before)
    step = np.full(n, 1 / n)
    for _ in range(_MOST_PASSES):
        shares = step
        sums = _pass(shards, kind, [calibrator], before, shares)
        # For factors f on the shares, the loss is near fᵀHf / 2 - (2 mean - shares)ᵀf.
        hessian, means = sums[:n, :n] / sums[-1, -1], sums[-1, :n] / sums[-1, -1]
        damping = 1e-6 * shares
        root = np.linalg.cholesky(hessian + np.diag(damping))
        target = np.linalg.solve(root, 2 * means - shares + damping)
        step = (shares * nnls(root.T, target, maxiter=100 * n)[0].clip(0.1, 10)).clip(
            min=_LEAST_SHARE
        )
        step /= step.sum()
        if np.abs(step - shares).sum() < _PRECISION:
            break
    return step


def _solve(
    new: Floats, by_class: list[Floats], sizes: Floats, shares: Floats
) -> tuple[Floats, Floats, float, float]:
    """The mix of the classes' mean features that gives the new rows' mean, which is right even
    where the calibration is not; its standard errors; and the same of the feature left over.
    """
    n = len(shares)
    means = np.array([own[-1] / own[-1, -1] for own in (*by_class, new)])
    # Turns a row's features into the shares that it speaks for, and a rest that averages 0.
    mixing = np.linalg.pinv(means[:n, :n], 1e-6)
    unseen = np.abs(means[:n, :n] @ mixing - np.eye(n)).max(axis=0) > 1e-3
    reading = np.zeros((n + 2, n + 1))
    reading[:n, :n], reading[:n, n], reading[n, n] = mixing, -mixing @ means[:n, n], 1
    variances = np.zeros(n + 1)
    factors = [*(shares**2 / (sizes - 1).clip(min=1)), 1 / new[-1, -1]]
    for own, mean, factor in zip((*by_class, new), means, factors, strict=True):
        variances += factor * (
            (own / own[-1, -1] @ reading * reading).sum(axis=0) - (mean @ reading) ** 2
        )
    found, errors = means[n] @ reading, np.sqrt(variances.clip(min=0))
    return found[:n], np.where(unseen, 1, errors[:n]), float(found[n]), float(errors[n])
