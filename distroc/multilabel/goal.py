"""What thresholds for several labels are tuned for: a metric or costs, and floors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.containers import library_of
from distroc.data.labels import LabelIndex, Labels
from distroc.errors import Arg, InputError, check_choice, suggestion
from distroc.estimate import check_confidence
from distroc.goals.constraints import split_constraint
from distroc.goals.measures import quote
from distroc.goals.objectives import TOLERANCE
from distroc.kernels.arrays import Bools, Floats
from distroc.multilabel.counts import Counts

AVERAGED = ("f1", "precision", "recall")
AVERAGES = ("macro", "micro")
METRICS = [f"{measure}_{average}" for measure in AVERAGED for average in AVERAGES]
_CONSTRAINED = ("precision", "recall", "specificity", "f1")


@dataclass(frozen=True)
class Floor:
    """The least value that one measure may have for one label."""

    measure: str
    limit: float

    def holds(self, counts: Counts) -> Bools:
        """Tell where the counts keep the floor. With no row to count, they do not break it."""
        return ~(counts.measure(self.measure) < self.limit * (1 - TOLERANCE))


@dataclass(frozen=True)
class LabelGoal:
    """The checked arguments of `optimize_thresholds`."""

    labels: Labels
    metric: str | None  # None where there are costs
    costs: Floats | None  # of a false alarm and of a miss, with shape (labels, 2)
    constraints: tuple[str, ...]
    floors: tuple[tuple[Floor, ...], ...]  # for each label
    confidence: float | None

    @classmethod
    def parse(
        cls,
        labels: Labels,
        metric: str = "f1_macro",
        costs: Any = None,
        constraints: Any = (),
        confidence: float | None = None,
    ) -> "LabelGoal":
        check_choice("metric", metric, METRICS)
        if costs is not None and metric != "f1_macro":
            raise InputError("give ", Arg("metric"), " or ", Arg("costs"), ", not both.")
        is_one = isinstance(constraints, str) or not isinstance(constraints, Iterable | None)
        texts = (constraints,) if is_one else tuple(() if constraints is None else constraints)
        floors = _parse_floors(texts, labels)
        if not metric.startswith("f1") and not texts:
            other = "recall" if metric.startswith("precision") else "precision"
            raise InputError(
                Arg("metric", metric),
                " alone is highest for a rule that is of no use. Add ",
                Arg("constraints", [f"{other} >= 0.5"]),
                ", with your own limit.",
            )
        if confidence is not None:
            _check_guarantee(confidence, floors)
        return cls(
            labels=labels,
            metric=metric if costs is None else None,
            costs=None if costs is None else _parse_costs(costs, labels),
            constraints=texts,
            floors=floors,
            confidence=None if confidence is None else float(confidence),
        )

    @property
    def name(self) -> str:
        return self.metric or "cost"

    def keywords(self) -> dict[str, Any]:
        """Return the arguments of `parse`, in plain types."""
        objective = (
            {"metric": self.metric} if self.costs is None else {"costs": self.costs.tolist()}
        )
        return {**objective, "constraints": list(self.constraints), "confidence": self.confidence}

    def value(self, counts: Counts) -> float:
        """Return the metric, or the cost of a row, from counts of shape (labels,)."""
        if self.costs is None:
            return counts.average(*self.name.split("_"))
        total = self.costs[:, 0] @ counts.false_alarms + self.costs[:, 1] @ counts.misses
        return float(total / counts.n_rows)

    def floors_met(self, counts: Counts) -> Bools:
        """Tell whether each label keeps all its floors, from counts of shape (labels,)."""
        distinct = {floor for floors in self.floors for floor in floors}
        holds = {floor: floor.holds(counts) for floor in distinct}
        met = [all(holds[floor][at] for floor in floors) for at, floors in enumerate(self.floors)]
        return np.array(met)


def _parse_floors(texts: tuple[Any, ...], labels: Labels) -> tuple[tuple[Floor, ...], ...]:
    """Return each label's floors. Of several on one measure, only the highest matters."""
    index = LabelIndex(labels, "label")
    limits: list[dict[str, float]] = [{} for _ in labels]
    for text in texts:
        parts = split_constraint(text)
        if parts is None or parts.operator != ">=":
            raise InputError(
                f"the constraint {text!r} cannot be read. Write a floor, like 'precision >= 0.9' "
                f"for each label, or 'precision[{quote(labels[0])}] >= 0.9' for one."
            )
        if parts.measure not in _CONSTRAINED:
            raise InputError(
                f"{text!r} names no measure of one label. {suggestion(parts.measure, _CONSTRAINED)}"
            )
        if not 0 <= parts.limit <= 1:
            raise InputError(
                f"the constraint {text!r} needs a limit between 0 and 1. Write 95% as 0.95, or "
                "with its % sign."
            )
        if parts.label is None:
            affected = limits
        else:
            affected = [limits[index.require(parts.label, repr(text))]]
        for by_measure in affected:
            by_measure[parts.measure] = max(parts.limit, by_measure.get(parts.measure, 0))
    return tuple(
        tuple(Floor(measure, limit) for measure, limit in by_measure.items() if limit > 0)
        for by_measure in limits
    )


def _check_guarantee(confidence: float, floors: tuple[tuple[Floor, ...], ...]) -> None:
    check_confidence(confidence)
    distinct = {floor for of_label in floors for floor in of_label}
    if not distinct:
        raise InputError(
            Arg("confidence"), " guarantees constraints. Give some in ", Arg("constraints"), "."
        )
    if any(floor.measure == "f1" for floor in distinct):
        raise InputError(
            Arg("confidence"), " cannot guarantee F1. Put floors on precision and recall instead."
        )
    if any(floor.limit == 1 for floor in distinct):
        raise InputError("no number of rows can guarantee a floor of 1. Lower it, as to 0.99.")


def _parse_costs(costs: Any, labels: Labels) -> Floats:
    """Return the costs of a false alarm and of a miss, with shape (labels, 2)."""
    if library_of(costs) in ("xarray", "polars", "pyarrow"):
        raise InputError(Arg("costs"), " must be a list, a dict, or a NumPy or pandas object.")
    if hasattr(costs, "iloc"):
        costs = costs.to_dict("index") if costs.ndim == 2 else costs.to_dict()
    costs = _in_order(costs)
    if isinstance(costs, Mapping):
        pairs = [_in_order(pair) for pair in costs.values()]
        costs = [pairs[place] for place in LabelIndex(labels, "label").order_of(costs, "costs")]
        costs = [pair if np.ndim(pair) == 1 else () for pair in costs]  # two numbers are no pair
    try:
        table = np.array(costs, dtype=np.float64)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.shape not in ((2,), (len(labels), 2)):
        raise InputError(
            Arg("costs"),
            " must be one pair (false alarm, miss), like (1, 5), or a pair for each of the "
            f"{len(labels):,} labels. A named pair has the keys 'false_alarm' and 'miss'.",
        )
    if not (np.isfinite(table).all() and (table >= 0).all() and table.any()):
        raise InputError(Arg("costs"), " must be finite, not negative, and not all 0.")
    return np.broadcast_to(table, (len(labels), 2)).copy()


def _in_order(pair: Any) -> Any:
    """Return a pair of named costs as (false alarm, miss), and anything else as it is."""
    if isinstance(pair, Mapping) and set(pair) == {"false_alarm", "miss"}:
        return pair["false_alarm"], pair["miss"]
    return pair
