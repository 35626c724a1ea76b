"""The numbers that sum up a curve, and the paired difference of two curves in one of them."""

from dataclasses import replace
from functools import partial
from inspect import signature
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from distroc.curves.intervals import IN_A_DIFFERENCE, IN_A_SUMMARY, Bootstrap, Interval, Statistic
from distroc.curves.ranked import RankedRows
from distroc.curves.weighted import WeightedCurves
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Floats


class Summary(NamedTuple):
    """One number for each slice, with what the resamples tell about it."""

    interval: Interval
    stderr: Floats | None = None
    pvalue: Floats | None = None


def _auc(curves: WeightedCurves, max_fpr: float | None = None, standardize: bool = True) -> Floats:
    if max_fpr is None:
        return curves.auc()
    if not isinstance(max_fpr, Real) or not 0 < max_fpr <= 1:
        raise InputError(Arg("max_fpr", max_fpr), " must lie above 0 and be at most 1, like 0.1.")
    area = curves.auc(float(max_fpr))
    if not standardize:
        return area
    by_chance = max_fpr**2 / 2
    return (1 + (area - by_chance) / (max_fpr - by_chance)) / 2


def _average_precision(curves: WeightedCurves) -> Floats:
    return curves.average_precision()


def _eer(curves: WeightedCurves) -> Floats:
    return curves.eer()


_STATISTICS: dict[str, Any] = {"auc": _auc, "average_precision": _average_precision, "eer": _eer}


def named_statistic(name: str, **options: Any) -> Statistic:
    """Look up a statistic, and refuse options that it does not take."""
    if not isinstance(name, str) or name not in _STATISTICS:
        raise InputError(Arg("statistic", name), f" must be one of {listing(_STATISTICS)}.")
    _, *known = signature(_STATISTICS[name]).parameters
    for option in options:
        if option not in known:
            raise InputError(
                Arg(option), f" is no option of {name!r}, which takes {listing(known) or 'none'}."
            )
    return partial(_STATISTICS[name], **options)


def summarize(bootstrap: Bootstrap, statistic: Statistic) -> Summary:
    """Compute a statistic of each slice, with its interval."""
    value = statistic(bootstrap.ranked.observed)[:, 0]
    if not bootstrap.n_resamples:
        return Summary(Interval.unknown(value))
    draws = statistic(bootstrap.curves(IN_A_SUMMARY))
    return Summary(Interval.around(value, *bootstrap.ends(draws)), bootstrap.stderr(draws))


def difference(bootstrap: Bootstrap, other: RankedRows, statistic: Statistic) -> Summary:
    """Subtract the statistic of another ranking of the same rows, resampled in the same way."""
    first, second = bootstrap.ranked.paired_with(other)
    value = (statistic(first.observed) - statistic(second.observed))[:, 0]
    if not bootstrap.n_resamples:
        return Summary(Interval.unknown(value), pvalue=np.full_like(value, np.nan))
    # The extra rows are those on which the two rankings disagree most.
    first_curves = replace(bootstrap, ranked=first).curves(IN_A_DIFFERENCE)
    second_curves = replace(bootstrap, ranked=second).curves(IN_A_DIFFERENCE, opposite=True)
    draws = statistic(first_curves) - statistic(second_curves)
    interval = Interval.around(value, *bootstrap.ends(draws))
    return Summary(interval, bootstrap.stderr(draws), bootstrap.pvalue(draws))
