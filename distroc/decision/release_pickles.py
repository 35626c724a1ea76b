"""Opens the points that release 0.1.0 pickled, which held objects of its private classes.

Pickle imports a point's class before its contents, so the old modules' names are here in time. They
are stand-ins in `sys.modules`, so no real module of this package may bear one of those names.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from distroc.data.kinds import as_kind
from distroc.decision.origin import Origin
from distroc.decision.record import Certificate, Record
from distroc.decision.results import Outcome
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
    _module = ModuleType(f"distroc.decision.{_name}")
    vars(_module).update(dict.fromkeys(_classes, SimpleNamespace))
    sys.modules[_module.__name__] = _module


def released_record(state: dict[str, Any]) -> Record:
    """Build a record from the attributes of an unpickled point."""
    goal = _goal(state["_goal"])
    rule = _rule(state["_rule"], goal)
    outcome = _outcome(state["_outcome"])
    argmax = None if state["_argmax"] is None else _outcome(state["_argmax"])
    certificate = Certificate(**vars(state["_assurance"]))
    origin = Origin.of(goal.space, outcome, argmax)
    return Record(rule, goal, outcome, argmax, certificate, origin=origin)


def _goal(old: SimpleNamespace) -> Goal:
    metric = old.metric
    if isinstance(metric, SimpleNamespace):
        metric = getattr(metric, "text", None) or UserFunction(metric.__name__, None)
    keywords = {
        "scenarios": [vars(scenario) for scenario in old.scenarios] or None,
        "priors": old.priors,
        "metric": metric,
        "constraints": [f"{c.measure.text} {c.operator} {c.limit!r}" for c in old.constraints],
    }
    return Goal.parse(old.labels, keywords)


def _rule(old: SimpleNamespace, goal: Goal) -> Rule:
    kind = as_kind(old.kind)
    if old.risk is None:
        return Rule.weighted(goal.space, kind, old.parameters)
    calibrator = Temperature(old.risk.sharpness, old.risk.shifts)
    rule = Rule.least_cost(goal.space, kind, old.risk.costs, calibrator)
    return rule.with_parameters(old.parameters)


def _outcome(old: SimpleNamespace) -> Outcome:
    return Outcome(table_of(old.counts), old.value)
