"""An operating point as JSON: format 1, which docs/formats.md describes."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from distroc.data.labels import as_labels
from distroc.decision.outcome import Certificate, Outcome
from distroc.errors import InputError, check_choice
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats
from distroc.kernels.rules import KINDS, PARAMETER_NAMES
from distroc.rules.base import Rule
from distroc.rules.expected_cost import Risk

FORMAT = 1


@dataclass(frozen=True)
class _UnsavedFunction:
    """Stands for a metric that was a Python function, of which a file keeps only the name."""

    __name__: str

    def __call__(self, counts: Array) -> Floats:
        raise InputError(f"the goal was the function {self.__name__}, which a file cannot hold.")


def as_document(
    rule: Rule, goal: Goal, outcome: Outcome, argmax: Outcome | None, certificate: Certificate
) -> dict[str, Any]:
    keywords = goal.keywords()
    if callable(keywords.get("metric")):
        keywords["metric"] = {"function": goal.name}
    return {
        "distroc_format": FORMAT,
        "content": "operating_point",
        "labels": list(rule.labels),
        "kind": rule.kind,
        "rule": rule.name,
        PARAMETER_NAMES[rule.deciding_kind]: rule.parameters.tolist(),
        **({"risk": rule.risk.to_json()} if rule.risk else {}),
        "goal": keywords,
        **outcome.to_json(),
        "argmax": None if argmax is None else argmax.to_json(),
        **asdict(certificate),
    }


def format_json(document: Mapping[str, Any]) -> str:
    """Strict JSON with one key on each line, which keeps a matrix in one piece."""
    lines = (f"  {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def from_document(
    document: Mapping[str, Any],
) -> tuple[Rule, Goal, Outcome, Outcome | None, Certificate]:
    if document["distroc_format"] != FORMAT:
        raise InputError(
            f"the file has format {document['distroc_format']!r}, and this distroc knows format "
            f"{FORMAT}. Upgrade distroc."
        )
    if document["content"] != "operating_point":
        raise InputError(f"the file holds a {document['content']}, and no operating point.")
    if document["rule"] not in ("weights", "thresholds", "risk"):
        raise InputError(f"the rule {document['rule']!r} is not known. Upgrade distroc.")
    labels, kind = as_labels(document["labels"]), document["kind"]
    check_choice("kind", kind, KINDS)
    risk = Risk.from_json(document["risk"]) if document["rule"] == "risk" else None
    parameters = np.array(document["offsets" if risk else PARAMETER_NAMES[kind]], dtype=np.float64)
    rule = Rule(labels, kind, parameters, risk)
    keywords = dict(document["goal"])
    if isinstance(keywords.get("metric"), Mapping):
        keywords["metric"] = _UnsavedFunction(keywords["metric"]["function"])
    if document["rule"] != rule.name:
        raise InputError(f"the rule {document['rule']!r} does not suit the kind {kind!r}.")
    return (
        rule,
        Goal.parse(labels, keywords),
        Outcome.from_json(document, len(labels)),
        document["argmax"] and Outcome.from_json(document["argmax"], len(labels)),
        Certificate(*(document.get(field.name, field.default) for field in fields(Certificate))),
    )
