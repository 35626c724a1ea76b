"""Platt scaling of all labels at once, so that rare labels borrow from the others.

Each label has a bias and a slope, drawn from a normal distribution that all labels share. Its
mean and variances are fitted too (empirical Bayes, with Laplace's approximation).
"""

import numpy as np
from scipy.special import expit, logit

from distroc.kernels.arrays import Floats
from distroc.multilabel.candidates import Candidates
from distroc.multilabel.counts import Counts

_MOST_STEPS = 40
_CONVERGED = 1e-3
_LONGEST_STEP = 1.0  # Newton's method overshoots where the classes are nearly separable
_VAGUE_PRECISION = 0.01  # of the shared mean, which keeps it finite for separable classes
_FENCE = 3.0  # in widths of the central range of the logits, beyond which they are clipped
_N_GROUPS = 10  # in the test of fit


def expected_counts(candidates: Candidates, kind: str) -> Counts:
    """Return the counts that the calibrated probabilities expect of each candidate."""
    counts = candidates.counts
    sizes = np.diff(counts.predicted, prepend=0).astype(np.float64)
    hits = np.diff(counts.hits, prepend=0).astype(np.float64)
    proba = _fit_platt(_centred_logits(candidates, kind), hits, sizes)
    trust = _lack_of_fit(proba, hits, sizes)[:, None]
    expected_hits = (trust * hits + (1 - trust) * sizes * proba).cumsum(axis=1)
    return Counts(expected_hits, counts.predicted, expected_hits[:, -1:], counts.n_rows)


def _centred_logits(candidates: Candidates, kind: str) -> Floats:
    """Return logits that are 0 where a label predicts as many rows as it has positives.

    They are scaled alike for all labels, so that the unit of the scores does not matter.
    """
    logits = candidates.typical_scores
    if kind == "probability":
        # Probabilities of exactly 0 or 1 count as a little beyond the most extreme of the others.
        logits = logit(logits)
        finite = logits[np.isfinite(logits)]
        logits = logits.clip(finite.min(initial=0) - 1, finite.max(initial=0) + 1)
    low, high = np.quantile(logits, [0.05, 0.95], axis=1, keepdims=True)
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    logits = logits.clip(low - reach, high + reach)

    counts = candidates.counts
    centres = (counts.predicted >= counts.positives.clip(min=1)).argmax(axis=1, keepdims=True)
    centred = logits - np.take_along_axis(logits, centres, axis=1)
    return np.asarray(centred / (np.abs(centred).mean() or 1))


def _fit_platt(logits: Floats, hits: Floats, sizes: Floats) -> Floats:
    """Return the probability in each bin of rows. All arrays have shape (labels, bins)."""
    n_labels = len(logits)
    mean = np.array([-1.0, 1.0])  # of the bias and the slope
    variances = np.ones(2)
    parameters = np.tile(mean, (n_labels, 1))
    for _ in range(_MOST_STEPS):
        gradients, information = _derivatives(parameters, logits, hits, sizes)
        prior = np.diag(1 / variances)
        covariances = np.linalg.inv(information + prior)

        # Take one Newton step in the shared mean and all labels' parameters together.
        pulls = gradients + np.einsum("lij,lj->li", information, parameters)
        shrinkage = prior @ covariances
        mean_precision = (shrinkage @ information).sum(axis=0) + _VAGUE_PRECISION * np.eye(2)
        mean = np.linalg.solve(mean_precision, np.einsum("lij,lj->i", shrinkage, pulls))
        targets = np.einsum("lij,lj->li", covariances, pulls + prior @ mean)
        steps = targets - parameters
        lengths = np.abs(steps).max(axis=1, keepdims=True)
        parameters += steps / (lengths / _LONGEST_STEP).clip(min=1)

        # One imagined label with a departure of 1 keeps the variances of few labels above 0.
        squares = (targets - mean) ** 2 + np.einsum("lii->li", covariances)
        variances = (squares.sum(axis=0) + 1) / (n_labels + 1)
        if lengths.max() < _CONVERGED:
            break
    return _proba(parameters, logits)


def _proba(parameters: Floats, logits: Floats) -> Floats:
    return np.asarray(expit(parameters[:, :1] + parameters[:, 1:] * logits))


def _derivatives(
    parameters: Floats, logits: Floats, hits: Floats, sizes: Floats
) -> tuple[Floats, Floats]:
    """Return the log likelihood's gradients (labels, 2) and information (labels, 2, 2)."""
    proba = _proba(parameters, logits)
    residuals = hits - sizes * proba
    gradients = np.column_stack([residuals.sum(axis=1), (residuals * logits).sum(axis=1)])
    weights = sizes * proba * (1 - proba)
    weighted = weights * logits
    cross = weighted.sum(axis=1)
    entries = [weights.sum(axis=1), cross, cross, (weighted * logits).sum(axis=1)]
    return gradients, np.column_stack(entries).reshape(-1, 2, 2)


def _lack_of_fit(proba: Floats, hits: Floats, sizes: Floats) -> Floats:
    """Return how far to trust each label's own counts over the model, from 0 to 1.

    This is James and Stein's factor, from Hosmer and Lemeshow's statistic over groups that expect
    equally many positives. With many rows and a wrong model it tends to 1.
    """
    expected = sizes * proba
    totals = expected.sum(axis=1, keepdims=True).clip(min=1e-300)
    shares = (expected.cumsum(axis=1) - expected / 2) / totals
    groups = (shares * _N_GROUPS).astype(np.intp).clip(0, _N_GROUPS - 1)
    cells = (groups + _N_GROUPS * np.arange(len(proba))[:, None]).ravel()

    def by_group(values: Floats) -> Floats:
        sums = np.bincount(cells, values.ravel(), _N_GROUPS * len(proba))
        return np.asarray(sums.reshape(-1, _N_GROUPS), dtype=np.float64)

    # The added 1 keeps a single surprising row from counting as a lack of fit.
    variances = by_group(expected * (1 - proba)) + 1
    statistic = (by_group(hits - expected) ** 2 / variances).sum(axis=1)
    return np.asarray(1 - _N_GROUPS / statistic.clip(min=_N_GROUPS))
