"""Opens the points that release 0.1.0 pickled, which held objects of its private classes.

Pickle imports a point's class before its contents, so the old modules' names are here in time.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from distroc.data.kinds import as_kind
from distroc.decision.origin import Origin
from distroc.decision.outcome import Outcome
from distroc.decision.record import Certificate, Record
from distroc.goals.confusion import table_of
from distroc.goals.goal import Goal
from distroc.goals.objectives import UserFunction
from distroc.rules.rule import Rule
from distroc.rules.stages import Temperature

_CLASSES = {
    "conditions": ["Scenario"],
    "constraints": ["Constraint"],
    "goal": ["Goal"],
    "measures": ["Measure"],
    "outcome": ["Assurance", "Outcome"],
    "point_file": ["_UnsavedFunction"],
    "risk": ["Risk"],
    "rule": ["Rule"],
}
for _name, _classes in _CLASSES.items():
    _module = sys.modules[f"distroc.decision.{_name}"] = ModuleType(f"distroc.decision.{_name}")
    vars(_module).update(dict.fromkeys(_classes, SimpleNamespace))


def _outcome(old: SimpleNamespace) -> Outcome:
    return Outcome(table_of(old.counts), old.value)


def released_record(state: dict[str, Any]) -> Record:
    old = state["_goal"]
    metric = old.metric
    if isinstance(metric, SimpleNamespace):
        metric = getattr(metric, "text", None) or UserFunction(metric.__name__, None)
    keywords = {
        "scenarios": list(map(vars, old.scenarios)) or None,
        "priors": old.priors,
        "metric": metric,
        "constraints": [f"{c.measure.text} {c.operator} {c.limit!r}" for c in old.constraints],
    }
    goal = Goal.parse(old.labels, keywords)
    old = state["_rule"]
    if old.risk:
        calibrator = Temperature(old.risk.sharpness, old.risk.shifts)
        rule = Rule.least_cost(goal.space, as_kind(old.kind), old.risk.costs, calibrator)
        rule = rule.with_parameters(old.parameters)
    else:
        rule = Rule.weighted(goal.space, as_kind(old.kind), old.parameters)
    argmax = state["_argmax"] and _outcome(state["_argmax"])
    certificate = Certificate(**vars(state["_assurance"]))
    outcome = _outcome(state["_outcome"])
    origin = Origin.of(goal.space, outcome, argmax)
    return Record(rule, goal, outcome, argmax, certificate, origin=origin)
