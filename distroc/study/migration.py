"""What the rules and calibrations of a stored study mean under `defaults_version = 1`.

A spec's `defaults_version` says what the keys that it leaves out stand for. All runs on one store
use the same version, so a cube never holds cells of two meanings. docs/reference/formats.md
describes the versions.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.scores import Scores, rows_of
from distroc.errors import Arg, InputError
from distroc.goals.goal import Goal
from distroc.goals.objectives import Cost
from distroc.kernels.arrays import Ints
from distroc.study.goals import goal_of, suited_families
from distroc.tuning.cross_validation import cross_validate

_N_FOLDS = 5
_LATER_MEASURES = ("coverage", "selective_accuracy", "min_precision")


def keywords_of_version_1(
    scores: Scores, keywords: Mapping[str, Any], rule: str, groups: Ints | None, seed: int
) -> dict[str, Any]:
    """Return a goal's keywords, with the `rule` and `calibration` that version 1 means for it."""
    rows = rows_of(scores)
    goal = goal_of(rows, keywords)
    families = suited_families(rows, keywords)
    explicit = dict(keywords)
    if "calibration" not in keywords and _defaults_to_temperature(goal, rule, keywords):
        if rows.kind.has_columns:
            explicit["calibration"] = "temperature"
        if not goal.scenarios:
            families = ["weights"]
    if rule == "auto" and len(families) == 1:
        rule = families[0]
    elif rule == "auto":
        family = _family_by_cross_validation(scores, explicit, families, groups, seed)
        if family != "calibrated":  # `auto` is that rule, with weights to fall back on
            rule = family
    return explicit | {"rule": rule}


def _defaults_to_temperature(goal: Goal, rule: str, keywords: Mapping[str, Any]) -> bool:
    """Tell whether the goal and the rule are among those that the first release could tune."""
    space = goal.space
    if space.segments or space.has_amounts or not space.is_square:
        return False
    if any(measure.text in _LATER_MEASURES for measure in goal.measures):
        return False
    limited = [constraint.measure for constraint in goal.constraints]
    if any(isinstance(measure, Cost) for measure in limited):
        return False
    if rule == "calibrated" and (goal.constraints or not goal.scenarios):
        return False
    if keywords.get("confidence") is None:
        return True
    support = np.ones(len(goal.labels))
    return any(measure.parts(support)[0].is_within_class for measure in limited)


def _family_by_cross_validation(
    scores: Scores, keywords: Mapping[str, Any], families: list[str], groups: Ints | None, seed: int
) -> str:
    """Choose a family of rules by its held-out loss."""
    if keywords.get("confidence") is not None:
        # `cross_validate` would see the rows that test the guarantee, which must stay unseen.
        raise InputError(
            "under defaults_version = 1 the rule 'auto' is chosen by cross-validation, which "
            "cannot be done with a confidence. Name another rule, or put defaults_version = 2 in "
            "the spec, and run it with ",
            Arg("extend", True),
            ".",
        )
    rows = rows_of(scores)
    sizes = rows.class_sizes()
    n_folds = min(_N_FOLDS, int(sizes[sizes > 0].min()))
    if groups is not None:
        n_folds = min(n_folds, len(np.unique(groups)))
    options = {key: value for key, value in keywords.items() if key != "effort"}
    try:
        values = cross_validate(scores, cv=n_folds, groups=groups, random_state=seed, **options)
    except InputError:  # a class has too few rows or groups to hold any out
        return "weights"
    losses = goal_of(rows, keywords).objective.sign * values[families]
    n_met = pd.DataFrame(values.attrs["constraints_met"]).sum()
    return _best_family(losses.dropna(axis="columns"), n_met)


def _best_family(losses: pd.DataFrame, n_met: pd.Series) -> str:
    """Prefer `calibrated`, unless another family beats it by a standard error.

    `losses` has a row for each fold and a column for each family. `n_met` counts, by family, the
    folds in which the constraints held.
    """
    if losses.empty:
        return "weights"
    if "calibrated" not in losses:
        return str(losses.mean().idxmin())
    eligible = [family for family in losses if n_met[family] >= n_met["calibrated"]]
    best = str(losses[eligible].mean().idxmin())
    gains = losses["calibrated"] - losses[best]
    return best if gains.mean() > gains.sem() else "calibrated"
