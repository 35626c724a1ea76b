"""A decision rule: applying it to scores, and counting what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from distroc.data.columns import match_columns
from distroc.data.containers import ScoreColumns, as_table
from distroc.data.kinds import LOGIT, ScoreKind
from distroc.data.labels import DecisionSpace, label_array
from distroc.data.rows import RowFormat, Rows
from distroc.data.scores import ScoredRows, arrange_columns
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays, report_size
from distroc.errors import InputError, listing
from distroc.kernels.arrays import Array, Floats, Ints, widen
from distroc.parallel.lazy import is_lazy
from distroc.rules.stages import (
    CHOICES,
    Calibrator,
    Choice,
    ExpectedCost,
    Log,
    Negate,
    OffsetArgmax,
    Stage,
    Temperature,
)

S = TypeVar("S", bound=Stage)


@dataclass(frozen=True, eq=False)
class Rule:
    """Scores pass through `front` to become merits, of which `choice` makes an action."""

    space: DecisionSpace
    kind: ScoreKind
    front: tuple[Stage, ...]
    choice: Choice

    @classmethod
    def weighted(cls, space: DecisionSpace, kind: ScoreKind, parameters: Floats) -> "Rule":
        """With the weights, offsets or thresholds that the kind takes."""
        front = (Negate(),) * kind.negated
        return cls(space, kind, front, CHOICES[kind.parameter_name](parameters))

    @classmethod
    def argmax(cls, space: DecisionSpace, kind: ScoreKind) -> "Rule":
        return cls.weighted(space, kind, kind.plain(len(space.classes)))

    @classmethod
    def least_cost(
        cls,
        space: DecisionSpace,
        kind: ScoreKind,
        costs: Floats,
        calibrator: Calibrator | None = None,
    ) -> "Rule":
        """The Bayes rule; without a calibrator, for the scores as they are."""
        if not kind.has_columns:
            raise InputError(f"a risk rule does not suit {kind} scores.")
        logs = (Log(),) * kind.multiplies + (Negate(),) * kind.negated
        front = (*logs, calibrator or Temperature.plain(len(costs)), ExpectedCost(costs))
        return cls(space, kind, front, OffsetArgmax(LOGIT.plain(len(space.actions))))

    def __post_init__(self) -> None:
        width = len(self.space.classes)
        for stage in self.stages:
            width = stage.width(width)
        if width != len(self.space.actions):
            raise InputError(f"the rule does not choose among {listing(self.space.actions)}.")

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.front, self.choice)

    def stage(self, wanted: type[S] | Any) -> S | None:
        return next((stage for stage in self.stages if isinstance(stage, wanted)), None)

    @property
    def name(self) -> str:
        if self.stage(ExpectedCost):
            return "risk"
        return "weights" if self.kind.has_columns else "thresholds"

    def with_parameters(self, parameters: Floats) -> "Rule":
        return replace(self, choice=replace(self.choice, parameters=parameters))

    def is_like(self, other: "Rule") -> bool:
        return [s.to_json() for s in self.stages] == [s.to_json() for s in other.stages]

    def merits(self, values: Floats, until: Stage | None = None) -> Floats:
        """What the choice takes, or what the stage `until` gives."""
        for stage in self.front:
            values = stage(values)
            if stage is until:
                break
        return values

    def decide(self, rows: Rows) -> Ints:
        return self.choice(self.merits(rows.values))

    def predict(self, y_score: Any, check: Callable[[Floats], None]) -> Any:
        """`check` sees the scores before they are decided."""
        labels = self.space.classes
        table = arrange_columns(self._as_rows(y_score), labels, self.kind, by_position=False)
        convert = RowFormat(labels, self.kind, table.names).convert_scores
        if not is_lazy(table.data):
            return self._label(check, convert(table.data))
        shards = Shards.of_dask(convert, len(labels), y_score=table.data)
        return shards.to_array(partial(self._label, check), label_array(self.space.actions).dtype)

    def _as_rows(self, y_score: Any) -> ScoreColumns:
        table, labels = as_table(y_score), self.space.classes
        if self.kind.has_columns and not is_lazy(table.data) and table.data.shape == (len(labels),):
            # With two classes, plain numbers are two rows. Those indexed by class are not.
            index = getattr(y_score, "indexes", {None: getattr(table.data, "index", ())})
            names = [name for names in index.values() for name in names if isinstance(name, str)]
            if len(labels) > 2 or match_columns(names, labels).complete:
                raise InputError(
                    "y_score looks like one row, with a score for each class. Give a table of "
                    "rows, such as [row] or row.to_frame().T."
                )
        return table

    def _label(self, check: Callable[[Floats], None], rows: Rows) -> Array:
        check(rows.values)
        return label_array(self.space.actions)[self.decide(rows)]


def count_beside_argmax(
    rows: ScoredRows, rules: Sequence[Rule], *, report: bool = False
) -> tuple[Array, Array | None]:
    """One pass over all rows: the rules' counts, and plain argmax's. `report` tells of drops."""
    plain = [Rule.argmax(rules[0].space, rows.kind)] if rows.kind.has_columns else []
    result = rows.shards.aggregate("count", count_rules, add_arrays, [*rules, *plain])
    counts = widen(result.unwrap())
    if report:
        report_size(result.n_read, result.n_kept, counts[..., 0].sum())
    return counts[..., : len(rules)], counts[..., -1] if plain else None


def count_rules(rows: Rows, rules: Sequence[Rule]) -> Array:
    """Counts over (class, action, rule). Neighbours with one front share its merits."""
    parts = []
    for _, alike in groupby(rules, key=lambda rule: (rule.front, rule.choice.kind)):
        first, *others = alike
        merits = replace(rows, values=first.merits(rows.values))
        parameters = np.array([rule.choice.parameters for rule in (first, *others)])
        parts.append(merits.counter(first.choice.kind, len(first.space.classes)).count(parameters))
    return np.concatenate(parts, axis=2)
