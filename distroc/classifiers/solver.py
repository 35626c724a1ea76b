"""The one solver, as docs/methods/classifiers.md derives it."""

from collections.abc import Iterator, Sequence

import numpy as np

from distroc.classifiers.criteria import ScaledAUC
from distroc.classifiers.moments import Moments, all_but_each, check_finite
from distroc.kernels.arrays import Array, Floats

ETA = 0.5
_EPSILON = np.finfo(np.float64).eps
_MOST_RATIO = 1e6  # of two features' variances, for one decomposition to serve every ridge


class Solver:
    """For one pair of classes. Criteria that mix the covariances alike share a decomposition."""

    def __init__(self, negatives: Moments, positives: Moments) -> None:
        self._negatives, self._positives = negatives, positives
        self._decompositions: dict[float, tuple[Floats, Floats]] = {}
        check_finite(negatives.scatter, positives.scatter)

    def solve(self, criterion: ScaledAUC, ridges: Floats) -> tuple[Floats, Floats]:
        """Coefficients over (ridge, feature), and intercepts that include the threshold."""
        negatives, positives = self._negatives, self._positives
        beta, gamma, u, v, weights = criterion.copies(negatives.size, positives.size)
        midpoint = negatives.mean / 2 + positives.mean / 2
        means = np.array([np.append(side.mean, 1) for side in (negatives, positives)])
        # The copies' means, counted from 0 and from the midpoint.
        e = np.array(
            [
                np.outer(gamma - u, centres[1]) - np.outer(beta + v, centres[0])
                for centres in (means, means - np.append(midpoint, 0))
            ]
        )
        of_negatives, of_positives = weights @ beta**2, weights @ gamma**2
        both = of_negatives + of_positives
        parts = [
            _solve(e, weights, spread, axes, own, added)
            for spread, axes, own, added in self._decompose(
                of_positives / both if both else 0, both, ridges
            )
        ]
        coefficients, constants = map(np.concatenate, zip(*parts, strict=True))
        if criterion.threshold == "zero":
            return coefficients, constants - _is_free(ridges, weights) * (coefficients @ midpoint)
        return coefficients, -coefficients @ midpoint

    def _decompose(
        self, share: float, factor: float, ridges: Floats
    ) -> Iterator[tuple[Floats, ...]]:
        """The covariances' mix as a spread along axes; with ridges, and what each adds to it."""
        if share not in self._decompositions:
            mixed = (1 - share) * self._negatives.covariance + share * self._positives.covariance
            variances = mixed.diagonal()
            if variances.max() > _MOST_RATIO * variances.min(where=variances > 0, initial=np.inf):
                # A decomposition would lose the small features, so each ridge gets a balanced one.
                for ridge in ridges:
                    matrix = factor * mixed + ridge * np.eye(len(mixed))
                    sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
                    spread, axes = np.linalg.eigh(matrix / np.outer(sizes, sizes))
                    yield spread, axes / sizes[:, None], np.array([ridge]), np.zeros(1)
                return
            self._decompositions[share] = np.linalg.eigh(mixed)
        spread, axes = self._decompositions[share]
        yield factor * spread, axes, ridges, ridges


def _is_free(ridges: Floats, weights: Floats) -> Array:
    """Where the ridge is lost in rounding. The constant then absorbs any shift of the features."""
    return ridges <= float(_EPSILON * weights.sum())


def _solve(
    e: Floats, weights: Floats, spread: Floats, axes: Floats, ridges: Floats, added: Floats
) -> tuple[Floats, Floats]:
    e = np.concatenate([e[..., :-1] @ axes, e[..., -1:]], axis=-1) * np.sqrt(weights)[:, None]
    # From 0, huge means need a huge constant, which even the least ridge below would restrain.
    e = e[_is_free(ridges, weights).astype(int)]
    # With no ridge, an axis that holds only rounding is left out, as by a pseudo-inverse.
    rounding = _EPSILON * len(spread) * (spread.max() or weights.sum())
    real = (spread > rounding) | (np.abs(e[..., :-1]).max(axis=1) > np.sqrt(rounding))
    whitening = np.column_stack(
        [
            real / np.sqrt(spread.clip(min=0) + added.clip(min=rounding)[:, None]),
            1 / np.sqrt(ridges.clip(min=_EPSILON * weights.sum())),
        ]
    )
    # The copies' means stay out of the normal equations, where huge ones would swamp the rest.
    left, sizes, right = np.linalg.svd(e * whitening[:, None], full_matrices=False)
    pulls = ETA * np.sqrt(weights) @ left * sizes / (1 + sizes**2)
    turned = np.einsum("rk,rkj->rj", pulls, right) * whitening
    return turned[:, :-1] @ axes.T, turned[:, -1]


def solvers_of(classes: Sequence[Moments]) -> list[Solver]:
    """One for two classes; else one for each class against the rest."""
    if len(classes) == 2:
        return [Solver(*classes)]
    return list(map(Solver, all_but_each(classes), classes))
