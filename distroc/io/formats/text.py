"""What the text of a cell looks like, and which row of a text table is its header."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from distroc.data.labels import Label, Labels, folded, tidy, without_exponent
from distroc.data.vectors import DECIMAL

Cells: TypeAlias = list[str]  # one row
HeaderTest: TypeAlias = Callable[[Cells, Sequence[Cells]], bool]  # takes a row, and those below

# How R, pandas, databases and spreadsheets write a missing value.
MISSING_TEXTS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
HEAD_ROWS = 100  # the header is among this many rows that are not empty

_NUMBER_START = re.compile(r"(?i)\W*(\d|inf\b)")
_DATE_OR_TIME = re.compile(r"\s*\d{1,4}([-/.:])\d\d?\1\d")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def looks_missing(label: object) -> bool:
    return isinstance(label, str) and folded(label) in MISSING_TEXTS


def looks_numeric(text: str) -> bool:
    return re.fullmatch(DECIMAL, text.replace(",", ".")) is not None


def holds_words(column: Any) -> bool:
    """Tell whether an Arrow column of text has values, and none of them starts like a number."""
    texts = [text for text in column.to_pylist() if not looks_missing(text)]
    return bool(texts) and not any(map(_starts_like_number, texts))


def _starts_like_number(text: str) -> bool:
    return bool(_NUMBER_START.match(text)) and not _DATE_OR_TIME.match(text)


def typed_labels(texts: Iterable[Label]) -> Labels:
    """Convert labels that were read as text to integers, if each is spelled as Python does."""
    labels = tuple(texts)
    plain = [without_exponent(str(label)) for label in labels]
    are_integers = all(map(_PLAIN_INTEGER.fullmatch, plain))
    if are_integers and len(set(plain)) == len(set(labels)):
        return tuple(map(int, plain))
    return labels


def sorted_labels(labels: Sequence[Label]) -> Labels:
    """Sort labels. Text that is all numbers is sorted by value."""
    if all(isinstance(label, str) and looks_numeric(label) for label in labels):
        return tuple(sorted(labels, key=lambda text: (float(str(text).replace(",", ".")), text)))
    return tuple(sorted(labels))


def header_with(names: Iterable[str]) -> HeaderTest:
    """Make the test that a row holds all these names."""
    wanted = set(map(folded, names))
    return lambda cells, _: wanted <= set(map(folded, cells))


def find_header(head: Sequence[Cells], is_header: HeaderTest) -> tuple[int, bool]:
    """Return the position of the header among the first rows, and whether it passed the test.

    If no row passes, the header is the first row that is too wide to be a title.
    """
    rows = [[tidy(cell) for cell in cells] for cells in head]
    widths = [sum(map(bool, cells)) for cells in rows]
    min_width = min(2, max(widths))
    for position, cells in enumerate(rows):
        # Stop at the data, which can pass for a header, as `7,0,1` does for the classes 0 and 1.
        widest_above = max(widths[:position], default=0)
        is_below_header = widest_above >= max(min_width, widths[position] - 1)
        if is_below_header and any(map(looks_numeric, cells)):
            break
        if widths[position] >= min_width and is_header(cells, rows[position + 1 :]):
            return position, True
    header_width = max(min_width, max(widths) - 1)
    is_wide = [width >= header_width for width in widths]
    return is_wide.index(True), False
