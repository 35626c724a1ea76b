"""The one solver, as docs/methods/classifiers.md derives it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distroc.classifiers.criteria import ScaledAUC
from distroc.classifiers.moments import Moments, all_but_each, check_finite
from distroc.kernels.arrays import Array, Floats

ETA = 0.5  # the margin by which a positive row should outscore a negative one
_EPSILON = np.finfo(np.float64).eps
_MOST_RATIO = 1e6  # of two features' variances, for one decomposition to serve every ridge


class _Decomposition(NamedTuple):
    """The criterion's covariance matrix along axes that make it diagonal, for R ridges."""

    variances: Floats  # (D,)
    axes: Floats  # (D, D), one in each column
    ridges: Floats  # (R,)
    added_variances: Floats  # (R,): each ridge, or 0 if the variances hold it already


class Solver:
    """Fits criteria to one pair of classes.

    Criteria that mix the two covariances in the same proportion share one decomposition.
    """

    def __init__(self, negatives: Moments, positives: Moments) -> None:
        check_finite(negatives.scatter, positives.scatter)
        self._negatives = negatives
        self._positives = positives
        self._decompositions: dict[float, tuple[Floats, Floats]] = {}

    def solve(self, criterion: ScaledAUC, ridges: Floats) -> tuple[Floats, Floats]:
        """Return coefficients of shape (R, D), and R intercepts that include the threshold."""
        negatives = self._negatives
        positives = self._positives
        beta, gamma, u, v, weights = criterion.copies(negatives.size, positives.size)
        midpoint = negatives.mean / 2 + positives.mean / 2

        def copy_means(origin: Floats | float) -> Floats:
            """Return each copy's mean, with the constant feature last, in the shape (K, D + 1)."""
            positive_mean = np.append(positives.mean - origin, 1)
            negative_mean = np.append(negatives.mean - origin, 1)
            from_positives: Floats = np.outer(gamma - u, positive_mean)
            from_negatives: Floats = np.outer(beta + v, negative_mean)
            return from_positives - from_negatives

        means = np.array([copy_means(0), copy_means(midpoint)])
        solutions = [
            _solve(means, weights, decomposition)
            for decomposition in self._decompose(weights @ beta**2, weights @ gamma**2, ridges)
        ]
        coefficients = np.concatenate([coefficients for coefficients, _ in solutions])
        if criterion.threshold == "midpoint":
            return coefficients, -coefficients @ midpoint
        constants = np.concatenate([constants for _, constants in solutions])
        is_from_midpoint = _is_negligible(ridges, weights)
        return coefficients, constants - np.where(is_from_midpoint, coefficients @ midpoint, 0)

    def _decompose(
        self, negative_weight: float, positive_weight: float, ridges: Floats
    ) -> Iterator[_Decomposition]:
        """Decompose the weighted sum of the covariances: once for all ridges, or once for each."""
        weight = negative_weight + positive_weight
        share = positive_weight / weight if weight else 0
        if share not in self._decompositions:
            mixed = (1 - share) * self._negatives.covariance + share * self._positives.covariance
            if _is_badly_scaled(mixed):
                for ridge in ridges:
                    yield _balanced_decomposition(weight * mixed, ridge)
                return
            self._decompositions[share] = np.linalg.eigh(mixed)
        variances, axes = self._decompositions[share]
        yield _Decomposition(weight * variances, axes, ridges, ridges)


def _is_badly_scaled(covariance: Floats) -> bool:
    """Tell whether a plain decomposition would lose the features with the smallest variances."""
    variances = covariance.diagonal()
    least = variances.min(where=variances > 0, initial=np.inf)
    return bool(variances.max() > _MOST_RATIO * least)


def _balanced_decomposition(covariance: Floats, ridge: float) -> _Decomposition:
    """Add the ridge, and scale the matrix to a diagonal of ones before it is decomposed."""
    matrix = covariance + ridge * np.eye(len(covariance))
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    variances, axes = np.linalg.eigh(matrix / np.outer(scales, scales))
    return _Decomposition(variances, axes / scales[:, None], np.array([ridge]), np.zeros(1))


def _is_negligible(ridges: Floats, weights: Floats) -> Array:
    """Mark the ridges that are lost in rounding. The constant then absorbs any shift."""
    return ridges <= float(_EPSILON * weights.sum())


def _solve(means: Floats, weights: Floats, decomposition: _Decomposition) -> tuple[Floats, Floats]:
    """Return the coefficients, of shape (R, D), and the R constants.

    `means` has the shape (2, K, D + 1): the copies' means counted from 0, and from the midpoint.
    """
    variances, axes, ridges, added_variances = decomposition
    means = np.concatenate([means[..., :-1] @ axes, means[..., -1:]], axis=-1)
    means *= np.sqrt(weights)[:, None]
    # Counted from 0, huge means need a huge constant, which even the least ridge below would
    # restrain. So without a ridge they are counted from the midpoint.
    means = means[_is_negligible(ridges, weights).astype(int)]

    # With no ridge, an axis that holds only rounding is left out, as by a pseudo-inverse.
    rounding = _EPSILON * len(variances) * (variances.max() or weights.sum())
    is_used = (variances > rounding) | (np.abs(means[..., :-1]).max(axis=1) > np.sqrt(rounding))
    deviations = np.sqrt(variances.clip(min=0) + added_variances.clip(min=rounding)[:, None])
    constant_deviations = np.sqrt(ridges.clip(min=_EPSILON * weights.sum()))
    whitening = np.column_stack([is_used / deviations, 1 / constant_deviations])

    # What is left is a ridge regression on the K whitened means. An SVD solves it, since huge means
    # would swamp the rest in the normal equations.
    left, singular, right = np.linalg.svd(means * whitening[:, None], full_matrices=False)
    components = ETA * np.sqrt(weights) @ left * singular / (1 + singular**2)
    solution = np.einsum("rk,rkj->rj", components, right) * whitening
    return solution[:, :-1] @ axes.T, solution[:, -1]


def solvers_of(classes: Sequence[Moments]) -> list[Solver]:
    """Return one solver for two classes, and else one for each class against the rest."""
    if len(classes) == 2:
        return [Solver(*classes)]
    rests = all_but_each(classes)
    return [Solver(rest, moments) for rest, moments in zip(rests, classes, strict=True)]
