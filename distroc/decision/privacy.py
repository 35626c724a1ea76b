"""Keeps the names of small segments out of a stored point, since one may be a person's."""

import re
from collections.abc import Sequence

from distroc.data.labels import Label, Labels, as_labels
from distroc.goals.goal import FEW_ROWS, Goal
from distroc.kernels.arrays import Floats
from distroc.rules.rule import Rule


def segments_to_store(rule: Rule, goal: Goal, n_draws: Floats) -> list[Label | None]:
    """List the segments, with `None` for a small one whose name neither rule nor goal needs."""
    needed = {member.segment for member in goal.members}
    stored: list[Label | None] = []
    for position, name in enumerate(rule.space.segments):
        is_needed = position in needed or "segment" in rule.needs
        is_small = n_draws[position].sum() < FEW_ROWS
        stored.append(None if is_hidden(name) or (is_small and not is_needed) else name)
    return stored


def stored_segments(stored: Sequence[Label | None]) -> Labels:
    """Read that list, in which each hidden segment keeps its position."""
    names = iter(as_labels([name for name in stored if name is not None], "segments"))
    return tuple(
        hidden_name(position) if name is None else next(names)
        for position, name in enumerate(stored)
    )


def hidden_name(position: int) -> str:
    """Return the name that stands in for the small segment at this position."""
    return f"(small segment {position})"


def is_hidden(segment: Label) -> bool:
    """Tell whether a stored point has left out this segment's real name."""
    return re.fullmatch(r"\(small segment \d+\)", str(segment)) is not None
