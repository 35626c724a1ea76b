"""The names of segments: text, numbers, bands, periods or dates, as values that JSON holds."""

import datetime
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from distroc.data.labels import Label, LabelIndex, Labels, as_labels, visible
from distroc.errors import Arg, InputError

_MIDNIGHT = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?$")
_BAND = re.compile(r"[(\[].+,.+[)\]]")


def segment_name(value: Any) -> Any:
    """Return the name of the segment that a cell holds. A band, period or date becomes text."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, str):
        return visible(value)
    if isinstance(value, datetime.date):
        return _MIDNIGHT.sub("", str(value))
    is_pandas_scalar = type(value).__name__ in ("Interval", "Period")
    if is_pandas_scalar or isinstance(value, datetime.time | datetime.timedelta):
        return str(value)
    return value


def segment_names(values: Iterable[Any]) -> Labels:
    """Return the distinct names of these values, in the values' own order: bands by their ends."""
    try:
        ordered = sorted(values)
    except TypeError:
        ordered = sorted(values, key=str)
    names = dict.fromkeys(map(segment_name, ordered))
    for name in names:
        if not isinstance(name, str | int | float | np.generic) and not hasattr(name, "as_tuple"):
            raise InputError(
                Arg("segment"), f" holds {name!r}. Give text, numbers, bands, periods or dates."
            )
    return as_labels(names, "segment")


class SegmentIndex:
    """Finds a segment by a cell's value, or by the text that a file makes of that value."""

    def __init__(self, segments: Labels) -> None:
        self._exact = LabelIndex(segments)
        self._by_text = {_plain_text(name): place for place, name in enumerate(segments)}

    def of_value(self, value: Any) -> int | None:
        """Return the place of the value's segment, or `None` if it is unknown."""
        name = segment_name(value)
        place = self._exact.of_value(value if isinstance(value, str) else name)
        return self._by_text.get(_plain_text(name)) if place is None else place


def _plain_text(name: Label) -> str:
    """Remove what depends on a column's type: `(0.0, 40.0]` is `(0, 40]`, and midnight is a day."""
    text = _MIDNIGHT.sub("", visible(name))
    if _BAND.fullmatch(text):
        return re.sub(r"\.0+\b", "", text).replace(" ", "")
    return text
