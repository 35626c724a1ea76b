"""Removes the thousands marks from numbers in text, where they can be nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.compute as pc

_SPACE = r"['\x{2019}\pZ]"  # an apostrophe or a space, which never marks decimals
_OTHER_MARK = {".": ",", ",": "."}


def without_thousands_marks(
    texts: Mapping[str, Any], decimal: str | None, amount_names: Sequence[str]
) -> dict[str, Any]:
    """Rewrite `1,655.44` as `1655.44`, and `1.655,44` as `1655,44`, in Arrow columns of text.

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


def _whole_part(thousands: str) -> str:
    """Make the pattern of a whole number in groups. In India all but the last have two digits."""
    return rf"^[+-]?[1-9](\d{{0,2}}({thousands}\d{{3}})*|\d?({thousands}\d\d)+){thousands}\d{{3}}"


def _ungroup(text: Any, thousands: str, decimal: str) -> Any:
    is_grouped = pc.match_substring_regex(text, rf"{_whole_part(thousands)}({decimal}\d*)?$")
    if not pc.any(is_grouped).as_py():
        return text
    return pc.if_else(is_grouped, pc.replace_substring_regex(text, thousands, ""), text)


def _shows_thousands(text: Any, decimal: str) -> bool:
    """Tell whether some number has a thousands mark, and then a second one or decimals."""
    thousands = f"[{_OTHER_MARK[decimal]}]"
    return _has(text, rf"{_whole_part(thousands)}([{decimal}]\d+|{thousands}\d{{3}})$")


def _shows_decimal(text: Any, mark: str) -> bool:
    """Tell whether some number, such as `0,25` or `1.655,44`, needs `mark` to be the decimal."""
    unlike_thousands = rf"(0?|\d{{4,}})[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}})"
    return _has(text, rf"^[+-]?({unlike_thousands})([^\d.,].*)?$") or _shows_thousands(text, mark)


def _has(text: Any, pattern: str) -> bool:
    # Large files usually settle the question in their first rows.
    parts = (text[:1000], text[1000:])
    return any(pc.any(pc.match_substring_regex(part, pattern)).as_py() for part in parts)
