"""Platt scaling of all labels at once, so that rare labels borrow from the others.

Each label's coefficients are drawn from a normal distribution that all labels share. Its mean and
variances are fitted too (empirical Bayes, with Laplace's approximation).
"""

import numpy as np
from scipy.special import expit, logit

from distroc.kernels.arrays import Floats
from distroc.multilabel.candidates import Candidates
from distroc.multilabel.counts import Counts

_START = (-1.0, 1.0, 0.0, 0.0)  # the coefficients of the bias, the logit, its bend and its rank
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
    logits = _centred_logits(candidates, kind)
    bend = np.hypot(logits, 1) - 1  # lets the slope differ between low and high scores
    features = [np.ones_like(logits), logits, bend, _centred_ranks(counts, sizes)]
    proba = _fit_logistic(np.stack(features, axis=-1), hits, sizes)
    trust = _lack_of_fit(proba, hits, sizes)[:, None]
    expected_hits = (trust * hits + (1 - trust) * sizes * proba).cumsum(axis=1)
    return Counts(expected_hits, counts.predicted, expected_hits[:, -1:], counts.n_rows)


def _centred_logits(candidates: Candidates, kind: str) -> Floats:
    """Return logits that are 0 where a label predicts as many rows as it has positives."""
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
    return _scaled(logits - np.take_along_axis(logits, centres, axis=1))


def _centred_ranks(counts: Counts, sizes: Floats) -> Floats:
    """Return the logit of each bin's rank, centred and scaled as the logits of the scores are."""
    middle_ranks = (counts.predicted - sizes / 2).clip(0.5, counts.n_rows - 0.5)
    prevalence = (counts.positives + 0.5) / (counts.n_rows + 1)
    return _scaled(logit(prevalence) - logit(middle_ranks / counts.n_rows))


def _scaled(values: Floats) -> Floats:
    """Scale all labels alike, so that the unit of the scores does not matter."""
    return np.asarray(values / (np.abs(values).mean() or 1))


def _fit_logistic(features: Floats, hits: Floats, sizes: Floats) -> Floats:
    """Return the probability in each bin of rows, from features of shape (labels, bins, 4)."""
    n_labels, _, n_features = features.shape
    variances = np.ones(n_features)
    coefficients = np.tile(_START, (n_labels, 1))
    for _ in range(_MOST_STEPS):
        proba = expit(_times(features, coefficients))
        gradients = np.einsum("lbi,lb->li", features, hits - sizes * proba)
        weighted = features * (sizes * proba * (1 - proba))[..., None]
        information = weighted.transpose(0, 2, 1) @ features
        prior = np.diag(1 / variances)
        covariances = np.linalg.inv(information + prior)

        # Take one Newton step in the shared mean and all labels' coefficients together.
        evidence = gradients + _times(information, coefficients)
        shrinkage = prior @ covariances
        precision = (shrinkage @ information).sum(axis=0) + _VAGUE_PRECISION * np.eye(n_features)
        mean = np.linalg.solve(precision, _times(shrinkage, evidence).sum(axis=0))
        targets = _times(covariances, evidence + prior @ mean)
        steps = targets - coefficients
        lengths = np.abs(steps).max(axis=1, keepdims=True)
        coefficients += steps / (lengths / _LONGEST_STEP).clip(min=1)

        # One imagined label with a departure of 1 keeps the variances of few labels above 0.
        squares = (targets - mean) ** 2 + np.einsum("lii->li", covariances)
        variances = (squares.sum(axis=0) + 1) / (n_labels + 1)
        if lengths.max() < _CONVERGED:
            break
    return np.asarray(expit(_times(features, coefficients)))


def _times(matrices: Floats, vectors: Floats) -> Floats:
    """Multiply each label's matrix by its vector."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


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
