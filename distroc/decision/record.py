"""An operating point's parts, and its JSON document, which docs/reference/formats.md describes."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from distroc.data.kinds import as_kind
from distroc.data.labels import DecisionSpace, as_labels
from distroc.data.scores import ScoredRows
from distroc.decision.monitoring import Profile
from distroc.errors import InputError, warn
from distroc.estimate import Estimate
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.goals.objectives import UserFunction
from distroc.kernels.arrays import Array, Floats, widen
from distroc.rules.rule import Rule
from distroc.rules.stages import STAGES, Choice, Temperature

FORMATS = (1, 2)


@dataclass(frozen=True)
class Outcome:
    """How a rule did on some rows."""

    counts: Array
    value: float
    layers: Array | None = None  # of the table, where it has them

    @classmethod
    def of(cls, table: Array, value: float) -> "Outcome":
        counts = widen(pooled(table))
        if len(table) > 1 and table.ndim == 4 and (counts == counts.round()).all():
            counts = counts.astype(np.int64)  # only the amounts made them floats
        return cls(counts, value, None if table.ndim == 2 else widen(table))

    @property
    def has_intervals(self) -> bool:
        return True

    def status_of(self, goal: Goal, constraint: Any) -> str:
        from distroc.decision.describe import status_of

        return status_of(goal, constraint, self.table)

    @property
    def table(self) -> Array:
        return self.counts if self.layers is None else self.layers

    @classmethod
    def from_json(cls, document: Mapping[str, Any], space: DecisionSpace) -> "Outcome":
        name = "counts" if len(space.shape) == 2 else "layers"
        table = np.array(document[name])
        if table.shape != space.shape or table.dtype.kind not in "if":
            raise InputError(
                f"{name} must be a table of {' × '.join(map(str, space.shape))} numbers."
            )
        return cls.of(table, math.nan if document["value"] is None else float(document["value"]))

    def to_json(self) -> dict[str, Any]:
        value = self.value if math.isfinite(self.value) else None
        layers = {} if self.layers is None else {"layers": self.layers.tolist()}
        return {"value": value, "counts": self.counts.tolist(), **layers}


@dataclass(frozen=True)
class Certificate:
    """What `optimize` has shown of a point, on the rows that chose it."""

    bound: float | None = None
    proven: bool = False
    confidence: float | None = None
    guaranteed: list[str] | None = None  # the constraints that it covers; unknown in older files


@dataclass(frozen=True)
class HeldOut:
    """What each rule gave in cross-validation, on the rows of all folds together.

    Attributes
    ----------
    folds : int
    chosen : str
        The rule that `optimize` went on to tune.
    values : dict of float
        The goal's value, by rule.
    constraints_met : dict of int
        The number of folds in which the constraints held, by rule.
    gains : dict of Estimate
        The paired gain of the chosen rule over `argmax` and `bayes`.
    measures : dict of float
        By constraint, its measure under the chosen rule.
    """

    folds: int
    chosen: str
    values: dict[str, float]
    constraints_met: dict[str, int]
    gains: dict[str, Estimate]
    measures: dict[str, float]


@dataclass(frozen=True)
class Record:
    """The inside of `OperatingPoint`, for the rest of the package."""

    rule: Rule
    goal: Goal
    outcome: Outcome
    argmax: Outcome | None  # on the same rows; a marker has none
    certificate: Certificate
    profile: Profile | None = None  # of the scores that tuned it
    columns: Mapping[str, str] = field(default_factory=dict)  # which held its segments and amounts
    score_columns: tuple[str, ...] = ()  # likewise its scores, in the order of the classes

    @classmethod
    def judge(
        cls,
        rule: Rule,
        goal: Goal,
        counts: Array,
        argmax_counts: Array | None,
        certificate: Certificate | None = None,
        *,
        has_sampling_weights: bool = False,
        chosen: bool = True,
    ) -> "Record":
        """Where the rows cannot give the goal's value, it is NaN."""
        support = pooled(counts).sum(axis=1)
        matrices = [counts] if argmax_counts is None else [counts, argmax_counts]
        try:
            goal.check_priors(support)
            values = list(map(goal.value, matrices))
        except InputError as reason:
            warn("the value is NaN: ", reason)
            values = [math.nan] * len(matrices)
        goal.warn_of_absent_classes(support)
        outcome, *argmax = map(Outcome.of, matrices, values)
        return cls(rule, goal, outcome, next(iter(argmax), None), certificate or Certificate())

    def with_weights_of(self, rows: ScoredRows) -> "Record":
        """Add what the intervals need to know about these rows' sampling weights."""
        return self

    def to_json(self) -> dict[str, Any]:
        rule, keywords = self.rule, self.goal.keywords()
        if callable(keywords.get("metric")):
            keywords["metric"] = {"function": self.goal.name}
        stages = [{"stage": stage.name, **stage.to_json()} for stage in rule.stages]
        further = {
            "guaranteed": self.certificate.guaranteed,
            "prices": rule.prices,
            "segments": list(rule.space.segments) or None,
            "columns": dict(self.columns) or None,
            "score_columns": list(self.score_columns) or None,
            "profile": self.profile and self.profile.to_json(),
        }
        return {
            "distroc_format": FORMATS[-1],
            "content": "operating_point",
            "labels": list(self.goal.labels),
            "kind": rule.kind.name,
            "rule": "stages",
            "actions": list(rule.space.actions),
            "stages": stages,
            "goal": keywords,
            **self.outcome.to_json(),
            "argmax": self.argmax and self.argmax.to_json(),
            **{key: own for key, own in asdict(self.certificate).items() if key not in further},
            **{key: own for key, own in further.items() if own is not None},
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any], function: Any = None) -> "Record":
        """`function` is the goal's metric, where the document has only its name."""
        if document["distroc_format"] not in FORMATS:
            raise InputError(
                f"the file has format {document['distroc_format']!r}, and this distroc knows "
                f"formats up to {FORMATS[-1]}. Upgrade distroc."
            )
        if document["content"] != "operating_point":
            raise InputError(f"the file holds a {document['content']}, and no operating point.")
        keywords = dict(document["goal"])
        if isinstance(keywords.get("metric"), Mapping):
            keywords["metric"] = UserFunction(keywords["metric"]["function"], function)
        segments = as_labels(document.get("segments", ()), "segments")
        goal = Goal.parse(as_labels(document["labels"]), keywords, segments)
        if tuple(document.get("actions", goal.labels)) != goal.space.actions:
            raise InputError("the actions differ from those of the goal.")
        return cls(
            replace(_rule_of(document, goal.space), prices=document.get("prices")),
            goal,
            Outcome.from_json(document, goal.space),
            document["argmax"] and Outcome.from_json(document["argmax"], goal.space),
            Certificate(
                *(document.get(member.name, member.default) for member in fields(Certificate))
            ),
            Profile.from_json(document["profile"]) if "profile" in document else None,
            document.get("columns", {}),
            tuple(document.get("score_columns", ())),
        )


def _floats(numbers: Any) -> Floats:
    return np.array(numbers, dtype=np.float64)


def _stage_of(document: Mapping[str, Any]) -> Any:
    numbers = dict(document)
    if (name := numbers.pop("stage")) not in STAGES:
        raise InputError(f"the stage {name!r} is not known. Upgrade distroc.")
    return STAGES[name].from_json(numbers)


def _rule_of(document: Mapping[str, Any], space: DecisionSpace) -> Rule:
    name, kind = document["rule"], as_kind(document["kind"])
    if name == "stages":
        *front, choice = map(_stage_of, document["stages"])
        if not isinstance(choice, Choice):
            raise InputError("the rule's last stage must choose an action.")
        return Rule(space, kind, tuple(front), choice)
    if name == "risk":
        risk = document["risk"]
        calibrator = Temperature(float(risk["sharpness"]), _floats(risk["shifts"]))
        rule = Rule.least_cost(space, kind, _floats(risk["costs"]), calibrator)
        return rule.with_parameters(_floats(document["offsets"]))
    if name not in ("weights", "thresholds"):
        raise InputError(f"the rule {name!r} is not known. Upgrade distroc.")
    rule = Rule.weighted(space, kind, _floats(document[kind.parameter_name]))
    if name != rule.name:
        raise InputError(f"the rule {name!r} does not suit the kind {kind!r}.")
    return rule


def format_json(document: Mapping[str, Any]) -> str:
    """Strict JSON with one key on each line, which keeps a matrix in one piece."""
    lines = (f"  {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
