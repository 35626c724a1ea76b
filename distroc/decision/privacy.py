"""The names that stand in for small segments in a stored point."""

import re

from distroc.data.labels import Label


def hidden_name(position: int) -> str:
    """Return the name that is stored for the small segment at this position."""
    return f"(small segment {position})"


def is_hidden(segment: Label) -> bool:
    """Tell whether a stored point has left out this segment's real name."""
    return re.fullmatch(r"\(small segment \d+\)", str(segment)) is not None
