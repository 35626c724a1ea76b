"""`estimate_priors`: the classes' shares among rows that have no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels
from distroc.data.rows import RowFormat, Rows
from distroc.data.sampling import merged, take_sample
from distroc.data.scored_rows import ScoredRows, sharded
from distroc.data.scores import Scores, rows_of
from distroc.data.summary import add_arrays, count_support
from distroc.data.unlabelled import unlabelled
from distroc.decision.histograms import as_shares
from distroc.decision.mixture import LEAST_SHARE, most_likely_shares
from distroc.errors import InputError, LimitError, check_choice, listing
from distroc.estimate import check_confidence
from distroc.kernels.arrays import Bools, Floats
from distroc.kernels.softmax import centred, softmax
from distroc.limits import MAX_PRIOR_CLASSES
from distroc.parallel.threads import blas_on_one_thread, map_in_threads
from distroc.rules.stages import Calibrator
from distroc.tuning.calibration import calibrate, fold_shares
from distroc.tuning.label_shift import REMEDY, check_label_shift, squared_weights

_LEAST_VISIBLE_SHARE = 1e-3  # A class of a smaller share would leave no trace in the probabilities.
_MAX_ERROR = 0.15  # A share with a larger standard error is not worth stating.
_MAX_BLUR = 0.25  # See `_MatchedShares.is_blurred`.
_MAX_BLURRED_SHARE = 0.1
_MAX_DISAGREEMENT = 0.2  # See `_refuse_distant_rival`.


def estimate_priors(
    scores: Scores, y_score: Any, *, confidence: float = 0.95, missing: str = "raise"
) -> pd.DataFrame:
    """Estimate the classes' shares among unlabelled rows, such as those of a new site.

    It assumes that only the shares have changed, and refuses scores that show otherwise.

    Parameters
    ----------
    scores : Scores
        Labelled rows that the model has not seen.
    y_score : array-like
        The same model's scores of the new rows, as for `OperatingPoint.predict`.
    confidence : float
        The level of the intervals, which allow for the calibration's error too.
    missing : {"raise", "drop"}
        What to do with new rows that lack a score.

    Returns
    -------
    pandas.DataFrame
        The columns `value`, `low` and `high`, by label. Its `value` suits `priors=`.

    Raises
    ------
    InputError
        If no mix of the classes fits the new scores, or if they do not determine the shares.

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
    check_confidence(confidence)
    check_choice("missing", missing, ("raise", "drop"))
    scored = rows_of(scores)
    labels = scored.labels
    kind = scored.kind
    if not kind.has_columns:
        raise InputError("estimate_priors needs scores for each class, not a marker.")
    if len(labels) > MAX_PRIOR_CLASSES:
        raise LimitError(
            f"estimate_priors is limited to {MAX_PRIOR_CLASSES} classes, not {len(labels):,}."
        )
    row_format = RowFormat(labels, kind, scored.score_columns, drop_missing=missing == "drop")
    new = sharded(unlabelled(row_format, y_score, None, None), len(labels))
    known = _labelled_rows(scored)
    check = check_label_shift(known, new, kind, len(labels))
    n_new = check.n_rows

    # The first estimate has the highest likelihood under calibrated probabilities.
    known_shares = as_shares(count_support(known, len(labels)))
    calibrator, fold_calibrators, held_out = _cross_fit(kind, known)

    def second_moments(calibrators: Sequence[Calibrator], shares: Floats) -> Floats:
        arguments = (kind, calibrators, shares / known_shares)
        sums: Floats = new.aggregate("priors", _sum_products, add_arrays, *arguments).unwrap()
        return sums / n_new

    likeliest = most_likely_shares(lambda shares: second_moments([calibrator], shares), len(labels))

    # The second matches mean probabilities, and is right even where the calibration is not. The
    # new rows must pass through the same calibrators as the held-out ones.
    visible = likeliest.clip(min=_LEAST_VISIBLE_SHARE)
    held_out = replace(held_out, values=_proba(held_out.values, visible / known_shares))
    matched = _match_means(held_out, second_moments(fold_calibrators, visible), n_new, likeliest)
    _refuse_unknown_shares(matched, likeliest, labels)

    value = as_shares((likeliest + matched.shares).clip(min=LEAST_SHARE))
    margin = _margin(matched.errors, likeliest, _effective_sizes(known), n_new, confidence)
    low = np.minimum(matched.shares - margin, value)
    high = np.maximum(matched.shares + margin, value)
    blurred = matched.is_blurred
    if blurred.sum() > 1:  # Any one of these classes may hold the rows of them all.
        low[blurred] = 0
        high[blurred] = high[blurred].clip(min=value[blurred].sum())

    if check.rival_shares is not None:  # The scores cannot rule these out.
        _refuse_distant_rival(value, check.rival_shares, labels)
        low = np.minimum(low, check.rival_shares - margin)
        high = np.maximum(high, check.rival_shares + margin)
    columns = {"value": value, "low": low.clip(0, 1), "high": high.clip(0, 1)}
    return pd.DataFrame(columns, pd.Index(labels, name="label"))


def _labelled_rows(scored: ScoredRows) -> Rows:
    """Sample the labelled rows, and merge their duplicates.

    The column "draw_weight" holds the weight of one draw. So a row adds its weight times that to
    a sum of squared weights.
    """
    sample = take_sample(scored, 0, "the scores are calibrated")
    rows = replace(sample.scaled(sample.rows), columns={})
    if scored.has_sampling_weights:  # Their scale means nothing.
        rows = replace(rows, weights=rows.frequencies / rows.frequencies.mean())
    weights_are_counts = sample.is_whole and not scored.has_sampling_weights

    n_draws = np.bincount(
        rows.codes, rows.weights if weights_are_counts else None, len(scored.labels)
    )
    if (n_draws < 2).any():
        rare = listing(scored.labels[k] for k in np.flatnonzero(n_draws < 2))
        raise InputError(
            f"the labelled scores have fewer than two rows of {rare}, so nothing tells how that "
            "class is scored. Add such rows."
        )
    distinct = merged(rows)
    if weights_are_counts:
        return distinct.with_columns(draw_weight=np.ones(len(distinct)))
    squares = merged(replace(rows, weights=rows.frequencies**2)).frequencies
    return distinct.with_columns(draw_weight=squares / distinct.frequencies)


def _effective_sizes(rows: Rows) -> Floats:
    """Compute Kish's effective sample size of each labelled class."""
    totals = np.bincount(rows.codes, rows.frequencies)
    return np.asarray(totals**2 / np.bincount(rows.codes, squared_weights(rows)))


def _cross_fit(kind: ScoreKind, rows: Rows) -> tuple[Calibrator, Sequence[Calibrator], Rows]:
    """Fit a calibrator to all rows and one without each fold, and give held-out logits."""

    def part(fractions: Floats) -> Rows:
        return replace(rows, weights=rows.frequencies * fractions)[fractions > 0]

    def fit_without(fold: Floats) -> Calibrator:
        return calibrate("auto", kind, replace(part(1 - fold), columns={}))

    def calibrated(calibrator: Calibrator, held_out: Rows) -> Rows:
        return replace(held_out, values=calibrator(kind.logs(held_out.values)))

    folds = fold_shares(rows, every=True)
    with blas_on_one_thread():
        calibrator, *fold_calibrators = map_in_threads(fit_without, [np.zeros(len(rows)), *folds])
    if not folds:
        return calibrator, [calibrator], calibrated(calibrator, rows)
    parts = list(map(calibrated, fold_calibrators, map(part, folds)))
    return calibrator, fold_calibrators, Rows.concatenate(parts)


def _proba(logits: Floats, growth: Floats) -> Floats:
    """Apply Bayes' rule to calibrated logits, for priors that have grown by these factors."""
    return softmax(centred(logits + np.log(growth)))


def _sum_products(
    rows: Rows, kind: ScoreKind, calibrators: Sequence[Calibrator], growth: Floats
) -> Floats:
    """Sum p pᵀ over a shard, where p is a row's mean probabilities under the calibrators."""
    logs = kind.logs(rows.values)
    total = sum(_proba(calibrator(logs), growth) for calibrator in calibrators)
    proba = np.divide(total, len(calibrators))
    return np.asarray(proba.T @ proba)


@dataclass(frozen=True)
class _MatchedShares:
    """The estimate of black box shift estimation. Each array has the shape (n_classes,)."""

    shares: Floats  # They sum to 1, but may be negative.
    errors: Floats
    # Whether the labelled rows leave a standard error above `_MAX_BLUR` even in a batch of only
    # that class. Its difference from some other class may then be noise.
    is_blurred: Bools


def _match_means(
    held_out: Rows, new_moments: Floats, n_new: int, likeliest: Floats
) -> _MatchedShares:
    """Solve for the mix of the classes' mean probabilities that gives the new rows' mean.

    `held_out.values` holds probabilities, and `new_moments` the new rows' mean of p pᵀ.
    """
    n_classes = len(likeliest)
    identity = np.eye(n_classes)
    classes = [held_out[held_out.codes == k] for k in range(n_classes)]
    means = np.array([np.average(rows.values, 0, rows.frequencies) for rows in classes])
    # This turns a row's probabilities into votes, whose mean in class k is the k-th unit vector.
    unmixing = np.linalg.pinv(means, 1e-6)
    is_singular = np.abs(means @ unmixing - identity).max(axis=0) > 1e-3

    shares = new_moments.sum(axis=1) @ unmixing
    new_variances = (np.diag(unmixing.T @ new_moments @ unmixing) - shares**2) / n_new
    class_variances = np.empty((n_classes, n_classes))  # Row k is for class k's mean votes.
    for k, rows in enumerate(classes):
        deviations = (rows.values - means[k]) @ unmixing
        class_variances[k] = squared_weights(rows) @ deviations**2 / rows.frequencies.sum() ** 2
    sizes = _effective_sizes(held_out)
    class_variances *= (sizes / (sizes - 1).clip(min=1))[:, None]  # Bessel's correction.

    errors = np.sqrt((new_variances + likeliest**2 @ class_variances).clip(min=0))
    is_blurred = (class_variances.diagonal() > _MAX_BLUR**2) | (unmixing.diagonal() <= 0)
    return _MatchedShares(shares, np.where(is_singular, np.inf, errors), is_blurred)


def _margin(errors: Floats, shares: Floats, sizes: Floats, n_new: int, confidence: float) -> Floats:
    """Compute the half-widths of the intervals, from Student's t."""
    from scipy.special import stdtrit

    quantile = stdtrit(max(sizes.min() - 1, 2), (1 + confidence) / 2)
    # A sample with no confusion of two classes has no variance to show for it. So allow for one
    # more labelled row and one more new row, each scored as another class.
    one_more_row = (shares / sizes).max() + 1 / n_new
    return np.asarray(quantile * errors + one_more_row)


def _refuse_unknown_shares(matched: _MatchedShares, likeliest: Floats, labels: Labels) -> None:
    """Refuse shares that the scores do not determine."""
    is_unknown = matched.errors > _MAX_ERROR
    if matched.is_blurred.sum() > 1 and likeliest[matched.is_blurred].sum() > _MAX_BLURRED_SHARE:
        is_unknown |= matched.is_blurred
    if is_unknown.any():
        unknown = listing(labels[k] for k in np.flatnonzero(is_unknown))
        raise InputError(
            f"the shares of {unknown} cannot be estimated: the scores hardly tell those classes "
            "from others, or the rows are too few. ",
            REMEDY,
        )


def _refuse_distant_rival(shares: Floats, rival_shares: Floats, labels: Labels) -> None:
    """Refuse an estimate that is far from the shares which another explanation would give.

    For example, rows that are kept with a chance equal to their calibrated probability of a class
    are distributed exactly as that class is, though many belong to others.
    """
    k = int((shares - rival_shares).argmax())
    if shares[k] - rival_shares[k] > _MAX_DISAGREEMENT:
        raise InputError(
            "no mix of the labelled classes fits the new scores clearly better than rows that "
            f"were chosen by their score would. {labels[k]!r} would be {shares[k]:.0%} of the "
            f"mix, but {rival_shares[k]:.0%} of such rows. ",
            REMEDY,
        )
