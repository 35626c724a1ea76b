"""A decision rule, and applying it to scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from distroc.engine.graph import Graph, is_lazy
from distroc.errors import InputError, RowError, listing
from distroc.inputs.census import add_arrays, report_size
from distroc.inputs.columns import match_columns
from distroc.inputs.containers import Table, as_table
from distroc.inputs.labels import Label, LabelIndex, Labels, label_array
from distroc.inputs.rows import RowFormat, Rows
from distroc.inputs.scores import ScoredRows, arrange_columns
from distroc.inputs.shards import Shards, Tally
from distroc.kernels.arrays import Array, Floats, widen
from distroc.kernels.rules import PARAMETER_NAMES, decide, plain_parameters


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

    def __post_init__(self) -> None:
        name, needed = PARAMETER_NAMES[self.kind], len(self.labels) - (self.kind == "marker")
        if self.parameters.shape != (needed,):
            raise InputError(f"{name} must list {needed} numbers for {listing(self.labels)}.")
        check_parameters(self.kind, self.parameters, name)

    def predict(self, y_score: Any) -> Any:
        table = arrange_columns(self._as_rows(y_score), self.labels, self.kind, by_position=False)
        convert = RowFormat(self.labels, self.kind, table.names).convert_scores
        if not is_lazy(table.data):
            return self._label(convert(table.data))

        shards = Shards.of_dask(convert, len(self.labels), y_score=table.data)
        sizes: Any = shards.sizes or [np.nan] * len(shards)
        graph = Graph()
        refs = [
            graph.call("predict", self._label_shard, shard, number, start)
            for number, (shard, start) in enumerate(
                zip(graph.include(shards.pieces), accumulate([0, *sizes]), strict=False)
            )
        ]
        return graph.to_array("predict", refs, [sizes], label_array(self.labels).dtype)

    def _as_rows(self, y_score: Any) -> Table:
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

    def _label(self, values: Floats) -> Array:
        return label_array(self.labels)[decide(self.kind, values, self.parameters)]

    def _label_shard(self, shard: Tally, number: int, start: float) -> Array:
        if isinstance(shard.fault, RowError):
            if np.isnan(start):
                raise InputError(f"in partition {number}, {shard.fault}")
            raise shard.fault.after(int(start))
        return self._label(shard.unwrap())

    def count(self, rows: ScoredRows) -> tuple[Array, Array | None]:
        """The confusion matrices of this rule and of plain argmax, in one pass."""
        rows = matched_rows(rows, self.labels, self.kind)
        plain = [] if self.kind == "marker" else [plain_parameters(self.kind, len(self.labels))]
        points = np.array([self.parameters, *plain])
        tally = rows.shards.tally("evaluate", count_points, add_arrays, self.kind, points)
        counts = widen(tally.unwrap())
        report_size(tally.n_read, tally.n_kept, counts[..., 0].sum())
        return counts[..., 0], counts[..., 1] if plain else None


def count_points(rows: Rows, kind: str, parameters: Floats) -> Array:
    """Counts over (true, pred, point)."""
    from distroc.kernels.points import Counter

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
            f"{listing(labels)}. Give the scores those labels=."
        )
    return order
