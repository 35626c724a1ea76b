"""Bands along ROC, DET and precision-recall curves: pointwise, or for the whole curve at once."""

import numpy as np

from distroc.curves.intervals import AT_A_POINT, Bootstrap, Interval, Statistic
from distroc.curves.weighted import WeightedCurves
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Floats

X_AXES = {"roc": "fpr", "pr": "recall", "det": "fpr"}
_PERCENTS = np.arange(101) / 100
_STEPS_IN_A_DECADE = (1, 1.5, 2, 3, 5, 7)
_LEAST_SPREAD = 1e-6


def band(bootstrap: Bootstrap, kind: str, simultaneous: bool) -> tuple[Floats, Interval]:
    """Return the rates along the x axis, of shape (K,), and the band there, of shape (S, K)."""
    if not isinstance(kind, str) or kind not in X_AXES:
        raise InputError(Arg("kind", kind), f" must be one of {listing(X_AXES)}.")
    rates = _rates(kind, float(np.nanmax(bootstrap.ranked.sizes.effective_rows[:, 0])))

    def heights(curves: WeightedCurves) -> Floats:
        if kind == "pr":
            return curves.precision_at(rates)
        return curves.tpr_at(rates) if kind == "roc" else 1 - curves.tpr_at(rates)

    if simultaneous and bootstrap.n_resamples:
        return rates, _simultaneous(bootstrap, heights)
    return rates, bootstrap.interval(heights, AT_A_POINT)


def _rates(kind: str, n_negatives: float) -> Floats:
    """List every percent; and rare false positive rates, down to the decade of a single row."""
    if kind == "pr":
        return _PERCENTS[1:]
    n_decades = int(np.ceil(np.log10(max(n_negatives, 1))))
    rare = [
        float(f"{step}e-{decade}")
        for decade in range(2, n_decades + 1)
        for step in _STEPS_IN_A_DECADE
    ]
    rates = np.union1d(_PERCENTS, rare)
    return rates if kind == "roc" else rates[1:-1]  # a probit axis has no 0 and no 1


def _simultaneous(bootstrap: Bootstrap, heights: Statistic) -> Interval:
    """Stretch the pointwise band by the least factor at which it holds enough whole resamples.

    It is stretched on the arcsine scale, where a proportion's variance does not depend on its size.
    """
    value = heights(bootstrap.ranked.observed)[..., 0]
    draws = np.arcsin(np.sqrt(heights(bootstrap.curves(AT_A_POINT)).clip(0, 1)))
    low, high = bootstrap.ends(draws)
    middle = np.median(draws, axis=-1)
    below = np.maximum(middle - low, _LEAST_SPREAD)
    above = np.maximum(high - middle, _LEAST_SPREAD)

    deviations = draws - middle[..., None]
    needed = np.maximum(deviations / above[..., None], -deviations / below[..., None]).max(axis=1)
    # Few groups move the percentile outwards, as they do those of the pointwise band.
    levels = 1 - 2 * bootstrap.tail
    factors = np.array([[np.quantile(*pair)] for pair in zip(needed, levels, strict=True)])
    factors = np.maximum(factors, 1)
    ends = np.array([middle - factors * below, middle + factors * above])
    low, high = np.sin(ends.clip(0, np.pi / 2)) ** 2
    return Interval.around(value, low, high)
