"""New rows as a mixture of the labelled classes, which is what label shift assumes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distroc.kernels.arrays import Floats

LEAST_SHARE = 1e-9
_MAX_STEPS = 30
_TOLERANCE = 1e-4
_DAMPING = 1e-6


def most_likely_shares(
    second_moments: Callable[[Floats], Floats], n_classes: int, start: Floats | None = None
) -> Floats:
    """Find the class shares of highest likelihood, of shape (n_classes,).

    `second_moments(shares)` returns the mean of p pᵀ over the new rows, where p holds a row's
    class probabilities at those shares. The maximum is the one that EM finds (Saerens et al.
    2002). EM takes hundreds of passes over the rows, and Newton's method takes a few, or fewer
    from a good `start`.
    """
    from scipy.optimize import nnls

    shares = np.full(n_classes, 1 / n_classes) if start is None else start
    for _ in range(_MAX_STEPS):
        hessian = second_moments(shares)
        mean_proba = hessian.sum(axis=1)
        # For factors f ≥ 0 on the shares, the loss is near fᵀHf / 2 - (2 mean - shares)ᵀf.
        damping = _DAMPING * shares
        root = np.linalg.cholesky(hessian + np.diag(damping))
        target = np.linalg.solve(root, 2 * mean_proba - shares + damping)
        factors, _ = nnls(root.T, target, maxiter=100 * n_classes)

        previous = shares
        shares = (shares * factors.clip(0.1, 10)).clip(min=LEAST_SHARE)
        shares /= shares.sum()
        if np.abs(shares - previous).sum() < _TOLERANCE:
            break
    return shares


def fit_mixture(by_class: Floats, counts: Floats) -> Floats:
    """Find the class shares under which a histogram of new rows is likeliest.

    `by_class` has the shape (n_classes, n_bins), and holds each class's share in each bin.
    `counts` has the shape (n_bins,).
    """
    likelihoods = by_class.T + LEAST_SHARE  # A bin that no class reaches favours none.
    weights = counts / counts.sum()

    def second_moments(shares: Floats) -> Floats:
        proba = likelihoods * shares
        proba /= proba.sum(axis=1, keepdims=True)
        return np.asarray(proba.T @ (proba * weights[:, None]))

    return most_likely_shares(second_moments, len(by_class))


@dataclass(frozen=True)
class Misfit:
    """How far a histogram of new rows is from a mixture of the classes."""

    statistic: float
    p_value: float
    distance: float  # The chi-square distance, less what chance alone would give.


def measure_misfit(by_class: Floats, variances: Floats, shares: Floats, counts: Floats) -> Misfit:
    """Compare a histogram with a mixture of the classes, by a two-sample G-test.

    `by_class` and `variances` have the shape (n_classes, n_bins). They hold the sums of the
    labelled rows' weights and of their squares, where each class's weights sum to 1.
    """
    from scipy.special import chdtrc, rel_entr

    is_used = (shares @ by_class > 0) | (counts > 0)
    expected = (shares @ by_class)[is_used]
    n_new = counts.sum()
    observed = counts[is_used] / n_new

    # A bin is known less well if it is filled by a class that had few labelled rows. Any bin may
    # lack such a row by chance, so each one's effective sample size allows for one more.
    heaviest_row = (shares * variances.sum(axis=1)).max()
    variance = (shares**2 @ variances)[is_used]
    n_known = (expected + heaviest_row) / (variance + heaviest_row**2)

    pooled = (n_known * expected + n_new * observed) / (n_known + n_new)
    terms = 2 * (n_known * rel_entr(expected, pooled) + n_new * rel_entr(observed, pooled))
    # The fitted shares are not subtracted from the degrees of freedom. That leaves room for sparse
    # bins, in which G runs a little high.
    degrees = max(len(terms) - 1, 1)
    distance = (terms - 1) @ (1 / n_known + 1 / n_new)
    statistic = max(float(terms.sum()), 0)
    return Misfit(statistic, float(chdtrc(degrees, statistic)), float(distance))
