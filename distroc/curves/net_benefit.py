"""The decision curve of Vickers and Elkin (2006)."""

import numpy as np

from distroc.curves.intervals import AT_A_POINT, Bootstrap
from distroc.curves.ranked import RankedRows
from distroc.curves.weighted import WeightedCurves
from distroc.errors import Arg, InputError
from distroc.goals.confusion import ratio
from distroc.kernels.arrays import Floats

DEFAULT_RISKS = np.arange(1, 100) / 100


def decision_curve(bootstrap: Bootstrap, risks: Floats) -> dict[str, Floats]:
    """Return the net benefit with its band, and that of treating all and none: each (S, K)."""
    if ((risks < 0) | (risks >= 1)).any():
        raise InputError(Arg("thresholds"), " must be risks from 0 to below 1. Write 20% as 0.2.")
    _check_probabilities(bootstrap.ranked)
    odds = (risks / (1 - risks))[:, None]

    def net_benefit(curves: WeightedCurves) -> Floats:
        fp, tp = curves.counts(risks)
        negatives, positives = curves.totals
        return ratio(tp - odds * fp, (negatives + positives)[:, None])

    interval = bootstrap.interval(net_benefit, AT_A_POINT)
    negatives, positives = bootstrap.ranked.observed.totals
    treat_all = ratio(positives - odds.T * negatives, negatives + positives)
    columns = interval._asdict() | {"treat_all": treat_all, "treat_none": np.zeros_like(treat_all)}
    has_both = (negatives > 0) & (positives > 0)
    return {name: np.where(has_both, values, np.nan) for name, values in columns.items()}


def _check_probabilities(ranked: RankedRows) -> None:
    least, greatest = ranked.score_range
    if least < 0 or greatest > 1:
        raise InputError(
            f"net benefit needs probabilities, but the scores run from {least:.6g} to "
            f"{greatest:.6g}. Give each row's predicted risk."
        )
