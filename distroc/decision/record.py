"""What an operating point consists of, and its JSON document, which docs/formats.md describes."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from distroc.data.kinds import as_kind
from distroc.data.labels import DecisionSpace, as_labels
from distroc.errors import InputError, warn
from distroc.estimate import Estimate
from distroc.goals.goal import Goal
from distroc.goals.objectives import UserFunction
from distroc.kernels.arrays import Array, Floats, widen
from distroc.rules.rule import Rule
from distroc.rules.stages import Temperature

FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    """How a rule did on some rows."""

    counts: Array
    value: float

    @classmethod
    def from_json(cls, document: Mapping[str, Any], space: DecisionSpace) -> "Outcome":
        counts, shape = np.array(document["counts"]), space.is_hit.shape
        if counts.shape != shape or counts.dtype.kind not in "if":
            raise InputError(f"counts must be a table of {shape[0]} × {shape[1]} numbers.")
        return cls(counts, math.nan if document["value"] is None else float(document["value"]))

    def to_json(self) -> dict[str, Any]:
        value = self.value if math.isfinite(self.value) else None
        return {"value": value, "counts": self.counts.tolist()}


@dataclass(frozen=True)
class Certificate:
    """What `optimize` has shown of a point, on the rows that chose it."""

    bound: float | None = None
    proven: bool = False
    confidence: float | None = None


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
    """

    folds: int
    chosen: str
    values: dict[str, float]
    constraints_met: dict[str, int]
    gains: dict[str, Estimate]


@dataclass(frozen=True)
class Record:
    """The inside of `OperatingPoint`, for the rest of the package."""

    rule: Rule
    goal: Goal
    outcome: Outcome
    argmax: Outcome | None  # on the same rows; a marker has none
    certificate: Certificate

    @classmethod
    def judge(
        cls,
        rule: Rule,
        goal: Goal,
        counts: Array,
        argmax_counts: Array | None,
        certificate: Certificate | None = None,
    ) -> "Record":
        """Where the rows cannot give the goal's value, it is NaN."""
        matrices = [counts] if argmax_counts is None else [counts, argmax_counts]
        try:
            goal.check_priors(counts.sum(axis=1))
            values = list(map(goal.value, matrices))
        except InputError as reason:
            warn("the value is NaN: ", reason)
            values = [math.nan] * len(matrices)
        goal.warn_of_absent_classes(counts.sum(axis=1))
        outcome, *argmax = map(Outcome, map(widen, matrices), values)
        return cls(rule, goal, outcome, next(iter(argmax), None), certificate or Certificate())

    def to_json(self) -> dict[str, Any]:
        rule, keywords = self.rule, self.goal.keywords()
        if callable(keywords.get("metric")):
            keywords["metric"] = {"function": self.goal.name}
        risk = {key: value for stage in rule.front[::-1] for key, value in stage.to_json().items()}
        return {
            "distroc_format": FORMAT,
            "content": "operating_point",
            "labels": list(self.goal.labels),
            "kind": rule.kind.name,
            "rule": rule.name,
            rule.choice.kind.parameter_name: rule.choice.parameters.tolist(),
            **({"risk": risk} if risk else {}),
            "goal": keywords,
            **self.outcome.to_json(),
            "argmax": self.argmax and self.argmax.to_json(),
            **asdict(self.certificate),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any], function: Any = None) -> "Record":
        """`function` is the goal's metric, where the document has only its name."""
        if document["distroc_format"] != FORMAT:
            raise InputError(
                f"the file has format {document['distroc_format']!r}, and this distroc knows "
                f"format {FORMAT}. Upgrade distroc."
            )
        if document["content"] != "operating_point":
            raise InputError(f"the file holds a {document['content']}, and no operating point.")
        keywords = dict(document["goal"])
        if isinstance(keywords.get("metric"), Mapping):
            keywords["metric"] = UserFunction(keywords["metric"]["function"], function)
        goal = Goal.parse(as_labels(document["labels"]), keywords)
        return cls(
            _rule_of(document, goal.space),
            goal,
            Outcome.from_json(document, goal.space),
            document["argmax"] and Outcome.from_json(document["argmax"], goal.space),
            Certificate(
                *(document.get(member.name, member.default) for member in fields(Certificate))
            ),
        )


def _floats(numbers: Any) -> Floats:
    return np.array(numbers, dtype=np.float64)


def _rule_of(document: Mapping[str, Any], space: DecisionSpace) -> Rule:
    name, kind = document["rule"], as_kind(document["kind"])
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
