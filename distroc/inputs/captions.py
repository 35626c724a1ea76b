"""What the captions of a table of costs tell of its rows: true classes, or predicted ones."""

import re
from collections.abc import Iterable

from distroc.errors import warn
from distroc.inputs.identifiers import is_unnamed
from distroc.inputs.labels import folded

_TRUE = re.compile(r"(y_)?(true|truth|actual|observed|reference)([ _](class|label))?")
_PREDICTED = re.compile(r"(y_|\.)?pred(icted|iction)?(\b|_)")


def transposed_captions(of_rows: object, of_columns: Iterable[object]) -> list[object]:
    found = [caption for caption in of_columns if _TRUE.fullmatch(folded(caption))]
    return [*found, of_rows] if _PREDICTED.match(folded(of_rows)) else found


def warn_of_unknown_caption(place: str, of_rows: object, of_columns: Iterable[object]) -> None:
    """No list holds every word for a prediction, so only a word for the truth passes unsaid."""
    if of_rows is None or is_unnamed(str(of_rows)):
        return
    first = re.split(r"\s*[^\w ]| vs?\b", folded(of_rows))[0]  # of `true \\ predicted`
    if _TRUE.fullmatch(first) or any(_PREDICTED.match(folded(own)) for own in of_columns):
        return
    warn(
        f"{place} has rows named {of_rows!r}, which are taken for the true classes, and its "
        "columns for the predicted ones. Name the rows 'true' to confirm that, or else transpose "
        "the table."
    )
