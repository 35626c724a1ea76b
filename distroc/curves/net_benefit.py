"""The decision curve of Vickers and Elkin (2006)."""

import numpy as np

from distroc.curves.intervals import AT_A_POINT, Bootstrap
from distroc.curves.ranked import RankedRows
from distroc.curves.weighted import WeightedCurves
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Floats

DEFAULT_RISKS = np.arange(1, 100) / 100


def decision_curve(bootstrap: Bootstrap, risks: Floats) -> dict[str, Floats]:
    """Return the net benefit with its band, and that of treating all and none: each (S, K)."""
    if ((risks < 0) | (risks >= 1)).any():
        raise InputError(
            Arg("thresholds"), " must be risks from 0 to below 1. Write 20% as 0.2."
        )
    _check_probabilities(bootstrap.ranked)
    odds = (risks / (1 - risks))[:, None]

    def net_benefit(curves: WeightedCurves) -> Floats:
        fp, tp = curves.counts(risks)
        negatives, positives = curves.totals
        return (tp - odds * fp) / (negatives + positives)[:, None]

    interval = bootstrap.interval(net_benefit, AT_A_POINT)
    negatives, positives = bootstrap.ranked.observed.totals
    is_defined = ~np.isnan(interval.value)
    with np.errstate(invalid="ignore"):  # a slice may have no rows
        treat_all = (positives - odds.T * negatives) / (negatives + positives)
    return interval._asdict() | {
        "treat_all": np.where(is_defined, treat_all, np.nan),
        "treat_none": np.zeros_like(treat_all),
    }


def _check_probabilities(ranked: RankedRows) -> None:
    fp, tp = ranked.observed.counts(np.array([-np.inf, 0, np.nextafter(1, 2)]))
    in_all, from_zero, above_one = np.nan_to_num(fp + tp)[..., 0].T
    if (from_zero < in_all).any() or above_one.any():
        raise InputError(
            "net benefit needs probabilities, but ",
            Arg("y_score"),
            " has values outside 0 to 1. Give each row's predicted risk.",
        )
