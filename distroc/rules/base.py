"""A decision rule, and applying it to scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from distroc.data.columns import match_columns
from distroc.data.containers import ScoreColumns, as_table
from distroc.data.labels import Label, LabelIndex, Labels, label_array
from distroc.data.rows import RowFormat, Rows
from distroc.data.scores import ScoredRows, arrange_columns
from distroc.data.shard_result import ShardResult
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays, report_size
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Array, Floats, Ints, widen
from distroc.kernels.rules import PARAMETER_NAMES, decide, n_parameters, plain_parameters
from distroc.parallel.graph import is_lazy
from distroc.rules.expected_cost import Risk


def check_parameters(kind: str, parameters: Floats, argument: str) -> None:
    """Refuse parameters, along the last axis, that the kind's rule cannot take."""
    wrong = ~np.isfinite(parameters)
    demand = "finite"
    if kind == "probability":
        wrong, demand = wrong | (parameters <= 0), "positive and finite"
    elif kind == "marker":
        wrong[..., 1:] |= parameters[..., 1:] < parameters[..., :-1]
        demand = "finite, and must not fall"
    if wrong.any():
        place = np.argwhere(wrong)[0].tolist()
        raise InputError(
            f"{argument}{place} is {parameters[tuple(place)]}. "
            f"{PARAMETER_NAMES[kind].capitalize()} must be {demand}."
        )


@dataclass(frozen=True)
class Rule:
    labels: Labels
    kind: str
    parameters: Floats  # weights, offsets or thresholds: whichever the kind's rule takes
    risk: Risk | None = None  # if given, the parameters are offsets on its merits

    @classmethod
    def argmax(cls, labels: Labels, kind: str) -> "Rule":
        return cls(labels, kind, plain_parameters(kind, len(labels)))

    @classmethod
    def of_risk(cls, labels: Labels, kind: str, risk: Risk) -> "Rule":
        return cls(labels, kind, np.zeros(len(labels)), risk)

    @property
    def name(self) -> str:
        return "risk" if self.risk else "thresholds" if self.kind == "marker" else "weights"

    @property
    def deciding_kind(self) -> str:
        """The kind of what the parameters apply to."""
        return "logit" if self.risk else self.kind

    def __post_init__(self) -> None:
        if self.risk and (self.kind == "marker" or len(self.risk.shifts) != len(self.labels)):
            raise InputError(
                f"the risk rule does not suit {self.kind} scores of {listing(self.labels)}."
            )
        name = PARAMETER_NAMES[self.deciding_kind]
        needed = n_parameters(self.kind, len(self.labels))
        if self.parameters.shape != (needed,):
            raise InputError(f"{name} must list {needed} numbers for {listing(self.labels)}.")
        check_parameters(self.deciding_kind, self.parameters, name)

    def merits(self, values: Floats) -> Floats:
        return self.risk.merits(self.kind, values) if self.risk else values

    def decide(self, values: Floats) -> Ints:
        return decide(self.deciding_kind, self.merits(values), self.parameters)

    def predict(self, y_score: Any, check: Callable[[Floats], None]) -> Any:
        """`check` sees the scores before they are decided."""
        table = arrange_columns(self._as_rows(y_score), self.labels, self.kind, by_position=False)
        convert = RowFormat(self.labels, self.kind, table.names).convert_scores
        if not is_lazy(table.data):
            return self._label(check, convert(table.data))

        shards = Shards.of_dask(convert, len(self.labels), y_score=table.data)
        return shards.to_array(partial(self._label, check), label_array(self.labels).dtype)

    def _as_rows(self, y_score: Any) -> ScoreColumns:
        table = as_table(y_score)
        if (
            self.kind != "marker"
            and not is_lazy(table.data)
            and table.data.shape == (len(self.labels),)
        ):
            # With two classes, plain numbers are two rows. Those indexed by class are not.
            index = getattr(y_score, "indexes", {None: getattr(table.data, "index", ())})
            names = [name for names in index.values() for name in names if isinstance(name, str)]
            if len(self.labels) > 2 or match_columns(names, self.labels).complete:
                raise InputError(
                    "y_score looks like one row, with a score for each class. Give a table of "
                    "rows, such as [row] or row.to_frame().T."
                )
        return table

    def _label(self, check: Callable[[Floats], None], values: Floats) -> Array:
        check(values)
        return label_array(self.labels)[self.decide(values)]

    def count(self, rows: ScoredRows) -> tuple[Array, Array | None]:
        """The confusion matrices of this rule and of plain argmax, in one pass."""
        counts, argmax_counts, tally = count_beside_argmax(rows, [self])
        report_size(tally.n_read, tally.n_kept, counts.sum())
        return counts[..., 0], argmax_counts


def count_beside_argmax(
    rows: ScoredRows, rules: Sequence[Rule]
) -> tuple[Array, Array | None, ShardResult]:
    """One pass over all rows: the rules' counts, plain argmax's, and what was read."""
    plain = [] if rows.kind == "marker" else [Rule.argmax(rows.labels, rows.kind)]
    tally = rows.shards.tally("count", count_rules, add_arrays, [*rules, *plain])
    counts = widen(tally.unwrap())
    return counts[..., : len(rules)], counts[..., -1] if plain else None, tally


def count_rules(rows: Rows, rules: Sequence[Rule]) -> Array:
    """Counts over (true, pred, rule). Neighbours with one `Risk` share its merits."""
    parts = []
    for _, alike in groupby(rules, key=lambda rule: id(rule.risk)):
        first, *others = alike
        parameters = np.array([rule.parameters for rule in (first, *others)])
        merits = replace(rows, values=first.merits(rows.values))
        parts.append(count_points(merits, first.deciding_kind, parameters))
    return np.concatenate(parts, axis=2)


def count_points(rows: Rows, kind: str, parameters: Floats) -> Array:
    """Counts over (true, pred, point)."""
    from distroc.kernels.counting.points import Counter

    n_classes = parameters.shape[1] + (kind == "marker")
    return Counter.of(kind, rows.codes, rows.values, rows.weights, n_classes).count(parameters)


def matched_rows(rows: ScoredRows, labels: Labels, kind: str) -> ScoredRows:
    """The rows with their classes in the order of a rule's."""
    return rows.reordered(labels, class_order(labels, kind, rows.labels, rows.kind))


def class_order(
    labels: Labels, kind: str, scores_labels: Sequence[Label], scores_kind: str
) -> list[int]:
    """Where each of a rule's classes stands in some scores."""
    if scores_kind != kind:
        raise InputError(
            f"the scores are of kind {scores_kind!r}, but the rule was made for {kind!r}. Give "
            "it scores of that kind."
        )
    order = LabelIndex(labels).order_of(scores_labels, "the scores' list of classes")
    if kind == "marker" and order != sorted(order):
        raise InputError(
            f"the marker rises along {listing(scores_labels)}, but the rule was made for the order "
            f"{listing(labels)}. Give the scores those ",
            Arg("labels"),
            ".",
        )
    return order
