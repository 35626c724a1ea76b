"""What a figure is about: its surface, its classes, its goal, and the points that it marks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from distroc.data.dimensions import Dimensions
from distroc.data.kinds import ScoreKind
from distroc.data.labels import DecisionSpace, LabelIndex, Labels
from distroc.decision.point import OperatingPoint, record_of
from distroc.errors import InputError, listing
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array
from distroc.plot.style import ARGMAX, BLUE, CHOSEN, has_figure, shortened, tinted
from distroc.rules.rule import Rule
from distroc.surface.sources.base import Source
from distroc.surface.surface import Surface, source_of

COST_NAMES = ("cost", "worst cost")


@dataclass(frozen=True)
class Mark:
    name: str
    style: dict[str, Any]
    rule: Rule
    counts: Array


def checked_source(surface: Surface, point: OperatingPoint | None) -> Source:
    if not isinstance(surface, Surface):
        raise InputError(
            f"this plot takes a Surface, not a {type(surface).__name__}. Get one from roc_grid, "
            "roc_skeleton or open_surface."
        )
    if not surface.n_points:
        raise InputError("the surface has no points. Relax the constraints that selected them.")
    check_point(point, surface.labels, source_of(surface).points.kind)
    return source_of(surface)


def check_point(point: OperatingPoint | None, labels: Sequence[object], kind: ScoreKind) -> None:
    if point is not None and not (
        isinstance(point, OperatingPoint)
        and (point.labels, point.kind) == (list(labels), kind.name)
    ):
        raise InputError(
            f"point={point!r} does not belong here. Give an OperatingPoint of kind {kind!r}, with "
            f"the classes {listing(labels)} in that order."
        )


def positions_of(classes: Any, labels: Labels, needed: int | None = None) -> list[int]:
    several = isinstance(classes, Iterable) and not isinstance(classes, str)
    index = LabelIndex(labels)
    found = [index.require(name, "classes") for name in (classes if several else [classes])]
    if not found or len(set(found)) < len(found) or len(found) != (needed or len(found)):
        raise InputError(f"classes={classes!r} must name {needed or 'some'} different class(es).")
    return found


def goal_for(source: Source, point: OperatingPoint | None, keywords: Mapping[str, Any]) -> Goal:
    """Return the point's goal, with whatever the keywords replace."""
    given = {name: value for name, value in keywords.items() if value is not None}
    inherited = dict(point.goal) if point else {}
    for scenario in inherited.get("scenarios", ()):
        if scenario["priors"] == inherited.get("priors"):
            scenario["priors"] = None  # so that it follows the goal's, which may be replaced
    objectives = {"costs", "scenarios", "metric"}
    if objectives & set(given):
        inherited = {name: value for name, value in inherited.items() if name not in objectives}
    goal = Goal.parse(source.labels, inherited | given)
    goal.check_order(is_stated=source.has_stated_order)
    goal.check(source.metadata().support)
    return goal


def with_costs(goal: Goal) -> Goal:
    """Return the goal of a figure that was asked for its cost, or refuse if it has no costs."""
    if not goal.scenarios:
        raise InputError("'cost' needs costs. Give costs=, or a point= that costs chose.")
    return goal


def pooling_note(*dimensions: Dimensions, kept: str | None = None) -> list[str]:
    """Return the note that names the dimensions which a figure sums, if there are any."""
    names = dict.fromkeys(name for each in dimensions for name in each.names if name != kept)
    return [f"Pooled over {' and '.join(map(shortened, names))}."] if names else []


def marks_on(source: Source, point: OperatingPoint | None) -> list[Mark]:
    facts = source.metadata()
    return marks_of(source.labels, source.points.kind, facts.support, facts.argmax_counts, point)


def marks_of(
    labels: Labels,
    kind: ScoreKind,
    support: Array,
    argmax_counts: Array | None,
    point: OperatingPoint | None,
) -> list[Mark]:
    """Return the marks of the point and of plain argmax, where they exist."""
    marks = []
    if point is not None:
        is_on_same_rows = _was_counted_on(point, support, argmax_counts)
        name = "chosen point" if is_on_same_rows else "chosen point, on other rows"
        marks.append(Mark(name, CHOSEN, record_of(point).rule, _counts_by_class(point)))
    if argmax_counts is not None:
        argmax = Rule.argmax(DecisionSpace(labels, labels), kind)
        marks.append(Mark("plain argmax", ARGMAX, argmax, argmax_counts))
    return marks


def _was_counted_on(point: OperatingPoint, support: Array, argmax_counts: Array | None) -> bool:
    """Tell whether the point's counts come from the rows that have this summary."""
    record = record_of(point)
    # The halves of a stratified split have equal classes, but differ under plain argmax.
    if record.argmax:
        actual = record.argmax.counts[:, record.goal.space.own_actions]
        expected = argmax_counts
    else:
        actual = point.counts.sum(axis=1)
        expected = support
    if expected is None or actual.shape != expected.shape:
        return False
    return np.allclose(actual, expected, rtol=1e-9, atol=0)


def _counts_by_class(point: OperatingPoint) -> Array:
    """Return the counts with a column for each class, and a last one for any other actions."""
    action_of_class = record_of(point).goal.space.own_actions  # -1 if a class is not an action
    counts = np.where(action_of_class >= 0, point.counts[:, action_of_class], 0)
    if point.actions == point.labels:
        return counts
    return np.column_stack([counts, point.counts.sum(axis=1) - counts.sum(axis=1)])


def draw_marks(
    ax: Axes, marks: Sequence[Mark], place: Callable[[Mark], Iterable[Any]], colour: str = BLUE
) -> dict[str, Artist]:
    """Draw the marks, and return their entries for the legend.

    Beside an earlier figure's marks, they take the `colour` of their own curve.
    """
    entries: dict[str, Artist] = {}
    for mark in marks:
        marker = tinted(mark.style, colour) if has_figure(ax) else mark.style
        (entries[mark.name],) = ax.plot(*place(mark), label=mark.name, **marker)
    return entries


def is_gain(goal: Goal, point: OperatingPoint | None) -> bool:
    """Tell whether more is better.

    A share of predictions or an error's rate is a gain only if the point was chosen to raise it,
    or if it has a floor and no ceiling.
    """
    measure = goal.objective
    if measure.sign > 0:
        return False
    is_points_aim = point is not None and record_of(point).goal.objective == measure
    is_floor = [c.is_floor for c in goal.constraints if c.measure == measure]
    has_only_floors = len(is_floor) > 0 and all(is_floor)
    return measure.more_is_better or is_points_aim or has_only_floors
