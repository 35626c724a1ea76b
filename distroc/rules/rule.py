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
from distroc.data.scores import ScoredRows, unlabelled
from distroc.data.summary import add_arrays, report_size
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
# A rule's threshold is sought among log odds within ±sinh(70), or about ±10³⁰.
_WIDEST_ASINH = 70
_N_PROBES = 8001
_N_REFINED = 256
_N_REFINEMENTS = 12


@dataclass(frozen=True, eq=False)
class Rule:
    """Scores pass through `front` to become merits, of which `choice` makes an action."""

    space: DecisionSpace
    kind: ScoreKind
    front: tuple[Stage, ...]
    choice: Choice
    prices: Mapping[str, float] | None = None  # by constraint, of those that its costs hold

    @classmethod
    def weighted(cls, space: DecisionSpace, kind: ScoreKind, parameters: Floats) -> "Rule":
        """With the weights, offsets or thresholds that the kind takes."""
        front = (Negate(),) * kind.negated
        return cls(space, kind, front, CHOICES[kind.parameter_name](parameters))

    @classmethod
    def argmax(cls, space: DecisionSpace, kind: ScoreKind) -> "Rule":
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
        """The Bayes rule; without a calibrator, for the scores as they are."""
        if not kind.has_columns:
            raise InputError(f"a risk rule does not suit {kind} scores.")
        logs = (Log(),) * kind.multiplies + (Negate(),) * kind.negated
        costs = costs[0, 0] if costs.ndim == 4 and costs.shape[:2] == (1, 1) else costs
        risk = (RowCost if costs.ndim == 4 else ExpectedCost)(costs)
        front = (*logs, calibrator or Temperature.plain(len(space.classes)), risk)
        return cls(space, kind, front, OffsetArgmax(LOGIT.plain(len(space.actions))))

    def __post_init__(self) -> None:
        width = len(self.space.classes)
        for stage in self.stages:
            width = stage.width(width)
        if width != len(self.space.actions):
            raise InputError(f"the rule does not choose among {listing(self.space.actions)}.")
        if (risk := self.stage(RowCost)) and risk.costs.shape[1] not in (
            1,
            len(self.space.segments),
        ):
            raise InputError("the rule needs costs for each of its segments.")

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.front, self.choice)

    def stage(self, wanted: type[S] | Any) -> S | None:
        return next((stage for stage in self.stages if isinstance(stage, wanted)), None)

    @property
    def name(self) -> str:
        if self.prices is not None:
            return "calibrated"
        if self.stage(ExpectedCost):
            return "risk"
        return "weights" if self.kind.has_columns else "thresholds"

    @property
    def needs(self) -> list[str]:
        """What it must know of a row beside its scores: its "amount" or its "segment"."""
        return risk.needs if (risk := self.stage(RowCost)) else []

    @property
    def is_screened(self) -> bool:
        """Whether it has so many classes that `decide` is much faster than `merits`."""
        is_risk = len(self.front) > 1 and type(self.front[-1]) is ExpectedCost
        return is_risk and len(self.space.classes) > _MANY_CLASSES

    def with_parameters(self, parameters: Floats) -> "Rule":
        return replace(self, choice=replace(self.choice, parameters=parameters))

    def equivalent_parameters(self, name: str) -> Floats:
        """Return the `thresholds`, `weights` or `offsets` that take the same decisions.

        Only a plain rule for two classes has them, since it is one threshold on the score.
        """
        log_odds = self.critical_log_odds()
        if log_odds is None or (name != "thresholds" and not np.isfinite(log_odds)):
            raise InputError(
                f"this {self.name} rule has no {name}. Apply it with .predict, or tune with ",
                Arg("rule", "weights"),
                ".",
            )
        if not np.isfinite(log_odds):
            return np.array([log_odds])
        parameters = self.kind.from_offsets(np.array([0.0, -log_odds]))
        return np.asarray(getattr(self.kind, name)(parameters))

    def critical_log_odds(self) -> float | None:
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
        return [s.to_json() for s in self.stages] == [s.to_json() for s in other.stages]

    def merits(self, rows: Rows, until: Stage | None = None) -> Floats:
        """What the choice takes, or what the stage `until` gives."""
        for stage in self.front:
            rows = replace(rows, values=stage.apply(rows))
            if stage is until:
                break
        return rows.values

    def decide(self, rows: Rows) -> Ints:
        if self.is_screened:
            *before, risk = self.front
            assert isinstance(risk, ExpectedCost)
            logits = self.merits(rows, before[-1])
            return self.choice(risk.screened(logits, self.choice.parameters))
        return self.choice(self.merits(rows))

    def export(self, ops: Operations, values: Any) -> Any:
        for stage in self.stages:
            values = stage.export(ops, values)
        return values

    def require(self, given: Collection[str]) -> None:
        if absent := [name for name in self.needs if name not in given]:
            raise InputError(f"the rule needs each row's {absent[0]}. Give ", Arg(absent[0]), ".")

    def needed(self, **beside: Any) -> dict[str, Any]:
        """The rows' segment and amount, with `None` for one on which it does not depend."""
        self.require([name for name, column in beside.items() if column is not None])
        return {name: column if name in self.needs else None for name, column in beside.items()}

    def predict(
        self, y_score: Any, names: Sequence[str], check: Callable[[Floats], None], **beside: Any
    ) -> Any:
        """`names` are the columns that tuned it. `check` sees the scores that it decides."""
        beside = self.needed(**beside)
        row_format = RowFormat(self.space.classes, self.kind, names, segments=self.space.segments)
        if isinstance(rows := unlabelled(row_format, y_score, **beside), Rows):
            return self._label(check, rows)
        return rows.to_array(partial(self._label, check), label_array(self.space.actions).dtype)

    def _label(self, check: Callable[[Floats], None], rows: Rows) -> Array:
        check(rows.values)
        return label_array(self.space.actions)[self.decide(rows)]


def has_argmax(space: DecisionSpace, kind: ScoreKind) -> bool:
    return kind.has_columns and bool((space.own_actions >= 0).all())


def count_beside_argmax(
    rows: ScoredRows, rules: Sequence[Rule], *, report: bool = False
) -> tuple[Array, Array | None]:
    """One pass over all rows: the rules' tables, and plain argmax's. `report` tells of drops."""
    space = rules[0].space
    plain = [Rule.argmax(space, rows.kind)] if has_argmax(space, rows.kind) else []
    result = rows.shards.aggregate("count", count_rules, add_arrays, [*rules, *plain])
    counts = widen(result.unwrap())
    if report:
        report_size(result.n_read, result.n_kept, counts[..., 0].sum())
    return counts[..., : len(rules)], counts[..., -1] if plain else None


def count_rules(rows: Rows, rules: Sequence[Rule]) -> Array:
    """Their tables, along a last axis. Neighbours share the work of the stages that they share."""
    parts: list[Array] = []
    done: dict[tuple[Stage, ...], Rows] = {(): rows}
    space = rules[0].space
    for (front, kind), group in groupby(rules, key=lambda rule: (rule.front, rule.choice.kind)):
        alike = list(group)
        if alike[0].is_screened and not alike[2:]:
            parts += [rows.tally(space, rule.decide(rows))[..., None] for rule in alike]
            continue
        done = {stages: own for stages, own in done.items() if stages == front[: len(stages)]}
        for n in range(len(done), len(front) + 1):
            done[front[:n]] = replace(rows, values=front[n - 1].apply(done[front[: n - 1]]))
        choices, merits = [rule.choice for rule in alike], done[front]
        if len(choices) > 2 and not space.segments and not space.has_amounts:
            parameters = np.array([choice.parameters for choice in choices])
            parts.append(merits.counter(kind, len(space.classes)).count(parameters)[None, None])
        else:
            parts += [rows.tally(space, choice(merits.values))[..., None] for choice in choices]
    return np.concatenate(parts, axis=-1)
