"""A decision rule: applying it to scores, and counting what it gives."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from distroc.data.kinds import LOGIT, ScoreKind
from distroc.data.labels import DecisionSpace, label_array
from distroc.data.rows import RowFormat, Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.summary import add_arrays, report_size
from distroc.data.unlabelled import unlabelled
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Array, Floats, Ints, widen
from distroc.kernels.softmax import centred, softmax
from distroc.rules.operations import Operations
from distroc.rules.stages import (
    CHOICES,
    Calibrator,
    Choice,
    ExpectedCost,
    Log,
    Negate,
    OffsetArgmax,
    RowCost,
    Stage,
    Temperature,
)

S = TypeVar("S", bound=Stage)
_MANY_CLASSES = 200
_TIE_BREAK = 1e-30  # a cost that ranks the other classes, and is too small to move a threshold
_FEW_RULES = 2  # more rules that differ only in their last stage are counted by one kernel
# A rule's threshold is sought among log odds within ±sinh(70), or about ±10³⁰.
_WIDEST_ASINH = 70
_N_PROBES = 8001
_N_REFINED = 256
_N_REFINEMENTS = 12


@dataclass(frozen=True, eq=False)
class Rule:
    """The stages in `front` turn scores into utilities, of which `choice` makes an action."""

    space: DecisionSpace
    kind: ScoreKind
    front: tuple[Stage, ...]
    choice: Choice
    prices: Mapping[str, float] | None = None  # by constraint; only a calibrated rule has them

    @classmethod
    def weighted(cls, space: DecisionSpace, kind: ScoreKind, parameters: Floats) -> "Rule":
        """Build the rule with the weights, offsets or thresholds that this kind of scores takes."""
        front = (Negate(),) if kind.negated else ()
        return cls(space, kind, front, CHOICES[kind.parameter_name](parameters))

    @classmethod
    def argmax(cls, space: DecisionSpace, kind: ScoreKind) -> "Rule":
        """Build the rule that predicts the class with the best score."""
        if not space.is_square:
            return cls.least_cost(space, kind, -space.is_hit.astype(float))
        return cls.weighted(space, kind, kind.plain(len(space.classes)))

    @classmethod
    def least_cost(
        cls,
        space: DecisionSpace,
        kind: ScoreKind,
        costs: Floats,
        calibrator: Calibrator | None = None,
    ) -> "Rule":
        """Build the Bayes rule for costs of shape (C, A), or (P, S, C, A) as `RowCost` takes them.

        Without a calibrator, it trusts the scores as they are.
        """
        if not kind.has_columns:
            raise InputError(f"a risk rule does not suit {kind} scores.")
        front: list[Stage] = []
        if kind.multiplies:
            front.append(Log())
        if kind.negated:
            front.append(Negate())
        front.append(calibrator or Temperature.plain(len(space.classes)))

        costs = np.array(costs, ndmin=4, copy=None)
        depends_on_row = costs.shape[:2] != (1, 1)
        front.append(RowCost(costs) if depends_on_row else ExpectedCost(costs[0, 0]))
        return cls(space, kind, tuple(front), OffsetArgmax(LOGIT.plain(len(space.actions))))

    @classmethod
    def by_class_score(
        cls, space: DecisionSpace, kind: ScoreKind, true: int, action: int
    ) -> "Rule":
        """Build the rule that takes an action where one class's probability is above a threshold.

        The threshold is minus that action's offset. Other rows get the likeliest other class.
        """
        costs = -_TIE_BREAK * space.is_hit.astype(np.float64)
        costs[:, action] = 0
        costs[true, action] = -1
        return cls.least_cost(space, kind, costs)

    def __post_init__(self) -> None:
        width = len(self.space.classes)
        for stage in self.stages:
            width = stage.width(width)
        if width != len(self.space.actions):
            raise InputError(f"the rule does not choose among {listing(self.space.actions)}.")
        row_cost = self.stage(RowCost)
        if row_cost is not None and row_cost.costs.shape[1] not in (1, len(self.space.segments)):
            raise InputError("the rule needs costs for each of its segments.")

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.front, self.choice)

    def stage(self, wanted: type[S] | Any) -> S | None:
        """Return the first stage of this type, if there is one."""
        return next((stage for stage in self.stages if isinstance(stage, wanted)), None)

    @property
    def name(self) -> str:
        """The form of the rule, as `OperatingPoint.rule` gives it."""
        if self.prices is not None:
            return "calibrated"
        if self.stage(ExpectedCost):
            return "risk"
        return "weights" if self.kind.has_columns else "thresholds"

    @property
    def needs(self) -> list[str]:
        """What it must know of a row beside its scores: its "amount" or its "segment"."""
        row_cost = self.stage(RowCost)
        return [] if row_cost is None else row_cost.needs

    @property
    def is_screened(self) -> bool:
        """Whether it has so many classes that `decide` saves time by `ExpectedCost.screened`."""
        has_fixed_costs = len(self.front) > 1 and type(self.front[-1]) is ExpectedCost
        return has_fixed_costs and len(self.space.classes) > _MANY_CLASSES

    def with_parameters(self, parameters: Floats) -> "Rule":
        """Return the same rule with other weights, offsets or thresholds in its last stage."""
        return replace(self, choice=replace(self.choice, parameters=parameters))

    def parameters_as(self, name: str) -> Floats:
        """Return the rule's `thresholds`, `weights` or `offsets`, or refuse if it has none."""
        if self.name == "calibrated" or (self.name == "risk" and name != "offsets"):
            return self.equivalent_parameters(name)
        convert = getattr(self.choice.kind, name)
        return np.array(convert(self.choice.parameters))

    def equivalent_parameters(self, name: str) -> Floats:
        """Return the `thresholds`, `weights` or `offsets` that take the same decisions.

        Only a plain rule for two classes has them, since it is one threshold on the score.
        """
        log_odds = self._critical_log_odds()
        if log_odds is None or (name != "thresholds" and not np.isfinite(log_odds)):
            raise InputError(
                f"this {self.name} rule has no {name}. Apply it with .predict, or tune with ",
                Arg("rule", "weights"),
                ".",
            )
        if not np.isfinite(log_odds):
            return np.array([log_odds])
        parameters = self.kind.from_offsets(np.array([0.0, -log_odds]))
        convert = getattr(self.kind, name)
        return np.asarray(convert(parameters))

    def _critical_log_odds(self) -> float | None:
        """Return the log odds of the scores above which the second of two classes is chosen.

        It is infinite if the rule always takes one class, and `None` if it is no such threshold.
        """
        if not self.space.is_square or len(self.space.classes) != 2 or self.needs:
            return None
        log_odds = np.sinh(np.linspace(-_WIDEST_ASINH, _WIDEST_ASINH, _N_PROBES))
        decisions = self._decide_log_odds(log_odds)
        if (np.diff(decisions) < 0).any():
            return None
        if decisions[0] == decisions[-1]:
            return -np.inf if decisions[0] else np.inf
        for _ in range(_N_REFINEMENTS):
            first_above = int(decisions.argmax())
            log_odds = np.linspace(log_odds[first_above - 1], log_odds[first_above], _N_REFINED)
            decisions = self._decide_log_odds(log_odds)
        return float(log_odds[decisions.argmax() - 1])

    def _decide_log_odds(self, log_odds: Floats) -> Ints:
        logs = np.column_stack([np.zeros_like(log_odds), log_odds])
        values = softmax(centred(logs)) if self.kind.multiplies else self.kind.signed(logs)
        return self.decide(Rows(np.zeros(len(values), int), values, None))

    def is_like(self, other: "Rule") -> bool:
        """Tell whether two rules have the same numbers in their stages."""
        numbers = [stage.to_json() for stage in self.stages]
        return numbers == [stage.to_json() for stage in other.stages]

    def utilities(self, rows: Rows, until: Stage | None = None) -> Floats:
        """Return the utilities that the choice takes, or else what the stage `until` gives."""
        for stage in self.front:
            rows = replace(rows, values=stage.apply(rows))
            if stage is until:
                break
        return rows.values

    def decide(self, rows: Rows) -> Ints:
        """Return the index of each row's action, in the shape (N,)."""
        if not self.is_screened:
            return self.choice(self.utilities(rows))
        *_, calibrator, expected_cost = self.front
        assert isinstance(expected_cost, ExpectedCost)
        logits = self.utilities(rows, until=calibrator)
        return self.choice(expected_cost.screened(logits, self.choice.parameters))

    def export(self, ops: Operations, values: Any) -> Any:
        """Write the rule in another language."""
        for stage in self.stages:
            values = stage.export(ops, values)
        return values

    def require(self, given: Collection[str]) -> None:
        """Refuse rows with these further columns, if they lack one that the rule needs."""
        for name in self.needs:
            if name not in given:
                raise InputError(f"the rule needs each row's {name}. Give ", Arg(name), ".")

    def needed(self, **columns: Any) -> dict[str, Any]:
        """Check the rows' segment and amount, and set to `None` what the rule does not look at."""
        self.require([name for name, column in columns.items() if column is not None])
        return {name: column if name in self.needs else None for name, column in columns.items()}

    def predict(
        self,
        y_score: Any,
        score_columns: Sequence[str],
        check: Callable[[Rows], None],
        **columns: Any,
    ) -> Any:
        """Return the label of each row's action, lazily for Dask input.

        `score_columns` names those that tuned the rule. `check` may refuse each batch of rows.
        """
        space = self.space
        row_format = RowFormat(space.classes, self.kind, score_columns, segments=space.segments)
        rows = unlabelled(row_format, y_score, **self.needed(**columns))
        if isinstance(rows, Rows):
            return self._predict_batch(check, rows)
        return rows.to_array(partial(self._predict_batch, check), label_array(space.actions).dtype)

    def _predict_batch(self, check: Callable[[Rows], None], rows: Rows) -> Array:
        check(rows)
        return label_array(self.space.actions)[self.decide(rows)]


def has_argmax(space: DecisionSpace, kind: ScoreKind) -> bool:
    """Tell whether every class has a score, and is an action."""
    return kind.has_columns and bool((space.own_actions >= 0).all())


def count_beside_argmax(
    rows: ScoredRows, rules: Sequence[Rule], *, report: bool = False
) -> tuple[Array, Array | None]:
    """Count in one pass the rules' tables, of shape (P, S, C, A, M), and plain argmax's table.

    The latter is `None` if there is no argmax. With `report`, it warns of dropped rows.
    """
    space = rules[0].space
    counted = list(rules)
    if has_argmax(space, rows.kind):
        counted.append(Rule.argmax(space, rows.kind))
    result = rows.shards.aggregate("count", count_rules, add_arrays, counted)
    tables = widen(result.unwrap())
    if report:
        report_size(result.n_read, result.n_kept, tables[..., 0].sum())
    if len(counted) == len(rules):
        return tables, None
    return tables[..., :-1], tables[..., -1]


def count_rules(rows: Rows, rules: Sequence[Rule]) -> Array:
    """Count the rules' tables, in the shape (P, S, C, A, M).

    Neighbours in the list share the work of the first stages that they have in common.
    """
    space = rules[0].space
    tables: list[Array] = []
    applied: list[Stage] = []
    outputs = [rows]  # the rows before any stage, and then after each applied one
    for (front, kind), group in groupby(rules, key=lambda rule: (rule.front, rule.choice.kind)):
        alike = list(group)
        if alike[0].is_screened and len(alike) <= _FEW_RULES:
            tables += [rows.tally(space, rule.decide(rows))[..., None] for rule in alike]
            continue

        while tuple(applied) != front[: len(applied)]:
            applied.pop()
            outputs.pop()
        for stage in front[len(applied) :]:
            applied.append(stage)
            outputs.append(replace(rows, values=stage.apply(outputs[-1])))
        utilities = outputs[-1]

        if len(alike) > _FEW_RULES and not space.segments and not space.has_amounts:
            parameters = np.array([rule.choice.parameters for rule in alike])
            counts = utilities.counter(kind, len(space.classes)).count(parameters)
            tables.append(counts[None, None])
        else:
            for rule in alike:
                tables.append(rows.tally(space, rule.choice(utilities.values))[..., None])
    return np.concatenate(tables, axis=-1)
