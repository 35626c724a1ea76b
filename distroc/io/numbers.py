"""Parses Arrow columns of text as numbers, with decimal commas, thousands marks or percentages."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distroc.data.vectors import NUMBER
from distroc.errors import Arg, RowError
from distroc.io.formats.text import MISSING_TEXTS
from distroc.kernels.arrays import Floats

Columns: TypeAlias = Mapping[str, Any]  # Arrow columns of one length, by name

_OTHER_MARK = {".": ",", ",": "."}
_SPACE = r"['\x{2019}\pZ]"  # an apostrophe or a space, which never marks decimals
_DECIMAL_OR_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}[\s\pZ]*%?$"  # such as 1,655
_BOTH_MARKS = r"^[+-]?\d[\d.,]*(\.\d{3},|,\d{3}\.)\d+$"  # such as 1.655,44
_MIXED_MARKS = "but other numbers have another decimal mark. Use one, and no thousands marks."


@dataclass(frozen=True)
class NumberFormat:
    """What is known about the way in which a file writes its numbers."""

    decimal: str | None = None  # the decimal mark, if the user gave it
    expects_commas: bool = False  # whether `1.000` may be a thousand, as in a file of semicolons


def parse_numbers(
    columns: Columns, number_format: NumberFormat, amount_names: Collection[str] = ()
) -> Floats:
    """Parse text as an array of shape (rows, columns), with NaN where a value is missing.

    All columns share one decimal mark. In the columns `amount_names`, thousands marks are usual.
    """
    decimal = number_format.decimal
    if decimal == "." or (decimal is None and not number_format.expects_commas):
        try:
            return _cast(columns.values())
        except pa.ArrowInvalid:
            pass  # not all are plain numbers, so take the slow way

    texts: Columns = {name: _tidy(column) for name, column in columns.items()}
    texts = _without_thousands_marks(texts, decimal, amount_names)
    plain = {name: _in_plain_notation(text) for name, text in texts.items()}
    try:
        numbers = _cast(plain.values())
    except pa.ArrowInvalid:
        is_word = {name: pc.invert(_matches(text, NUMBER)) for name, text in plain.items()}
        has_both_marks = {name: _matches(text, _BOTH_MARKS) for name, text in texts.items()}
        _refuse_first(texts, has_both_marks, _MIXED_MARKS)
        remedy = "Write it without units, and % in all its column or in none."
        _refuse_first(texts, is_word, f"which is not a number. {remedy}")
        raise

    if decimal is None:
        _check_one_decimal_mark(texts, number_format.expects_commas)
    else:
        problem = f"but the decimal mark is {decimal!r}. Remove thousands marks."
        _refuse_first(texts, _cells_with(texts, _OTHER_MARK[decimal]), problem)
    return numbers


def _cast(columns: Iterable[Any]) -> Floats:
    return np.column_stack([column.cast(pa.float64()).to_numpy() for column in columns])


def _tidy(column: Any) -> Any:
    """Trim the cells, make missing values null, and turn a column of booleans into 0 and 1."""
    text = pc.replace_substring(pc.utf8_trim_whitespace(column), "−", "-")
    lower = pc.ascii_lower(text)
    is_missing = pc.is_in(lower, pa.array(MISSING_TEXTS))
    booleans = pc.index_in(lower, pa.array(["false", "true"]))
    if pc.all(pc.or_(is_missing, pc.is_valid(booleans))).as_py():  # among numbers, TRUE is a slip
        return booleans.cast(pa.string())
    return pc.if_else(is_missing, None, text)


def _in_plain_notation(text: Any) -> Any:
    """Rewrite `0,5` as `0.5`, and in a column of percentages `81%` as `81e-2`."""
    text = pc.replace_substring(text, ",", ".")
    if pc.all(pc.ends_with(text, "%")).as_py():  # among plain numbers, a percentage is a slip
        return pc.replace_substring_regex(text, r"[\s\pZ]*%$", "e-2")
    return text


def _without_thousands_marks(
    texts: Columns, decimal: str | None, amount_names: Collection[str]
) -> Columns:
    """Rewrite `1,655.44` as `1655.44`, and `1.655,44` as `1655,44`.

    A bare `1,655` may be a decimal. It is rewritten if `decimal` is given, or if its column has a
    number such as those above. In the columns `amount_names`, it is enough that some number in
    any column shows the decimal mark.
    """
    plain = {name: _ungroup(text, _SPACE, "[.,]") for name, text in texts.items()}
    shown = [mark for mark in ".," if any(_shows_decimal(text, mark) for text in plain.values())]
    if decimal is None and len(shown) != 1:
        return plain
    mark = decimal or shown[0]
    for name, text in plain.items():
        if decimal or name in amount_names or _shows_thousands(text, mark):
            plain[name] = _ungroup(text, f"[{_OTHER_MARK[mark]}]", f"[{mark}]")
    return plain


def _grouped_digits(thousands: str) -> str:
    """Make the pattern of a whole number in groups. In India all but the last have two digits."""
    western = rf"\d{{0,2}}({thousands}\d{{3}})*"
    indian = rf"\d?({thousands}\d\d)+"
    return rf"^[+-]?[1-9]({western}|{indian}){thousands}\d{{3}}"


def _ungroup(text: Any, thousands: str, decimal: str) -> Any:
    is_grouped = _matches(text, rf"{_grouped_digits(thousands)}({decimal}\d*)?$")
    if not pc.any(is_grouped).as_py():
        return text
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, thousands, ""), text)


def _shows_thousands(text: Any, decimal: str) -> bool:
    """Tell whether some number has a thousands mark, and then a second one or decimals."""
    thousands = f"[{_OTHER_MARK[decimal]}]"
    return _any_match(text, rf"{_grouped_digits(thousands)}([{decimal}]\d+|{thousands}\d{{3}})$")


def _shows_decimal(text: Any, mark: str) -> bool:
    """Tell whether some number, such as `0,25` or `1.655,44`, needs `mark` to be the decimal."""
    unlike_thousands = rf"(0?|\d{{4,}})[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}})"
    pattern = rf"^[+-]?({unlike_thousands})([^\d.,].*)?$"
    return _any_match(text, pattern) or _shows_thousands(text, mark)


def _check_one_decimal_mark(texts: Columns, expects_commas: bool) -> None:
    """Refuse numbers with two decimal marks, or with one that may always mark thousands."""
    has_mark = {mark: _cells_with(texts, mark) for mark in ".,"}
    used = [mark for mark in ".," if any(pc.any(has).as_py() for has in has_mark[mark].values())]
    if not used or (used == ["."] and not expects_commas):
        return

    def count_decimals(mark: str, name: str) -> int:
        marked = texts[name].filter(has_mark[mark][name])
        is_decimal = pc.invert(_matches(marked, _DECIMAL_OR_THOUSANDS))
        return int(pc.sum(is_decimal, min_count=0).as_py())

    if len(used) == 1 and any(count_decimals(used[0], name) for name in texts):
        return
    n_decimals = {mark: sum(count_decimals(mark, name) for name in texts) for mark in used}
    rarer = min(used, key=lambda mark: n_decimals[mark])
    if any(n_decimals.values()):
        _refuse_first(texts, has_mark[rarer], _MIXED_MARKS)
    problem = f"where {rarer!r} may mark decimals or thousands. Remove it if it marks thousands; "
    _refuse_first(texts, has_mark[rarer], problem, "else give ", Arg("decimal", rarer), ".")


def _matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def _any_match(text: Any, pattern: str) -> bool:
    # Large files usually settle the question in their first rows.
    return any(pc.any(_matches(part, pattern)).as_py() for part in (text[:1000], text[1000:]))


def _cells_with(texts: Columns, mark: str) -> Columns:
    return {name: pc.match_substring(text, mark) for name, text in texts.items()}


def _refuse_first(texts: Columns, is_wrong: Columns, *problem: object) -> None:
    """Raise an error for the first cell that is wrong, if any is."""
    first_rows = {name: pc.index(flags, True).as_py() for name, flags in is_wrong.items()}
    faulty = [name for name, row in first_rows.items() if row >= 0]
    if faulty:
        name = min(faulty, key=lambda name: first_rows[name])
        row = first_rows[name]
        raise RowError(row, f"has {texts[name][row].as_py()!r} in column {name!r}, ", *problem)
