"""A study's goals, as they apply to one data set."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.errors import InputError, listing, warn
from distroc.goals.goal import Goal
from distroc.goals.keywords import KEYWORDS
from distroc.io.read_costs import read_costs
from distroc.storage.location import StorageOptions
from distroc.study.spec import DataSpec, GoalSpec, Spec
from distroc.tuning.families import families_for, family_for, fixed_rules
from distroc.tuning.recipe import Recipe


def read_goals(
    spec: Spec, data: DataSpec, example: Scores, options: StorageOptions
) -> dict[str, dict[str, Any]]:
    """Return each goal's keywords for `optimize`, with the costs read from their files."""
    rows = replace(rows_of(example), has_stated_order=data.labels is not None)
    goals = {}
    for goal in spec.goals():
        try:
            parsed = Goal.of(rows, _keywords(goal, data, options))
            parsed.check(rows.class_sizes())
            tuning = goal.model_dump(exclude={"name", *KEYWORDS}, exclude_defaults=True)
            goals[goal.name] = parsed.keywords() | tuning
            suited = suited_rules(rows, goals[goal.name])
        except InputError as error:
            raise type(error)(f"the goal {goal.name!r}: ", error) from None
        others = [rule for rule in spec.axes().get("rule", ()) if rule not in suited]
        if others:
            warn(f"the rule {listing(others)} does not suit the goal {goal.name!r}, so it is NaN.")
    return goals


def goal_of(rows: ScoredRows, keywords: Mapping[str, Any]) -> Goal:
    return Goal.of(rows, {key: value for key, value in keywords.items() if key in KEYWORDS})


def suited_families(rows: ScoredRows, keywords: Mapping[str, Any]) -> list[str]:
    """Return the families of rules that can be tuned for the goal, or refuse if there is none."""
    calibration = keywords.get("calibration", "auto")
    use_segment = keywords.get("use_segment", False)
    recipe = Recipe.of(rows.kind, goal_of(rows, keywords), calibration, use_segment, 0)
    family_for("auto", recipe)
    return families_for(recipe)


def suited_rules(rows: ScoredRows, keywords: Mapping[str, Any]) -> list[str]:
    """Return the values of a spec's `rule` that give a result for the goal."""
    fixed = fixed_rules(rows.kind, goal_of(rows, keywords), rows.class_sizes())
    return [*fixed, *suited_families(rows, keywords), "auto"]


def _keywords(goal: GoalSpec, data: DataSpec, options: StorageOptions) -> dict[str, Any]:
    """Return the keywords that define the goal on this data set."""
    goal = as_for_data_set(goal, data)
    actions = list(goal.actions) if isinstance(goal.actions, list) else []
    if goal.abstain is not None:
        actions.append(goal.abstain)

    def resolve(given: Mapping[str, Any]) -> dict[str, Any]:
        resolved = dict(given)
        for key in ("costs", "amount_costs"):
            if isinstance(resolved.get(key), str):
                resolved[key] = read_costs(
                    resolved[key], actions, encoding=data.encoding, storage_options=options
                )
        return resolved

    keywords = resolve(goal.model_dump(include=set(KEYWORDS)))
    keywords["scenarios"] = goal.scenarios
    if goal.scenarios:
        keywords["scenarios"] = [resolve(scenario) for scenario in goal.scenarios]
    return keywords


def as_for_data_set(goal: GoalSpec, data: DataSpec) -> GoalSpec:
    """Return the goal with this data set's entries in place of its tables by data set."""

    def picked(given: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _for_data_set(key, value, data) for key, value in given.items()}

    scenarios = goal.scenarios and [picked(scenario) for scenario in goal.scenarios]
    return goal.model_copy(update=picked(dict(goal)) | {"scenarios": scenarios})


def _for_data_set(key: str, value: Any, data: DataSpec) -> Any:
    """Pick this data set's entry, if the value is a table by data set."""
    if not isinstance(value, dict):
        return value
    is_flat = not any(isinstance(entry, list | dict) for entry in value.values())
    if key == "priors" and is_flat:  # this table is by class
        return value
    if data.name not in value:
        raise InputError(f"its table of {key} has {listing(value)}, but not this data set.")
    return value[data.name]
