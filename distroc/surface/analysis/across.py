"""The best point across a surface's slices and a goal's scenarios, and the best of each."""

from typing import Any

from distroc.decision.point import OperatingPoint
from distroc.errors import check_choice
from distroc.goals.goal import Goal
from distroc.surface.analysis.best import best_point
from distroc.surface.sources.base import Source


def best_across(source: Source, goal: Goal, across: str) -> OperatingPoint:
    check_choice("across", across, ("pooled",))
    return best_point(source, goal)


def best_of_each(source: Source, goal: Goal) -> Any:
    raise NotImplementedError
