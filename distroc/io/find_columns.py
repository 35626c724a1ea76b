"""Finds the columns that a user names, despite spaces and letter case."""

import re
from collections.abc import Callable, Iterable, Mapping

from distroc.data.labels import folded, grouped, tidy
from distroc.errors import Arg, InputError, listing, suggestion
from distroc.io.row_columns import Content, argument_of, content_of
from distroc.io.table import NotNumbersError, Table


class IfPresent(str):
    """The name of a column that a file need not have, such as one that a point remembers."""


def find_column(table: Table, name: object, argument: str) -> str:
    """Return the column's name as the file spells it."""
    return find_columns(table, [name], argument)[0]


def find_columns(table: Table, names: Iterable[object], argument: str) -> list[str]:
    """Return the columns' names as the file spells them. The closest spelling comes first."""
    normalisers: list[Callable[[object], str]] = [str, tidy, folded, _letters_only]
    indexes = {normalise: grouped(table.names, normalise) for normalise in normalisers}

    def find(name: object) -> str:
        for normalise, index in indexes.items():
            found = index.get(normalise(name), [])
            if len(found) == 1:
                return found[0]
            if found:
                raise InputError(
                    f"{table.name} has more than one column that ",
                    Arg(argument, name),
                    f" may mean: {listing(found)}. Rename or remove the others.",
                )
        raise InputError(
            f"{table.name} has no column {name!r}, which ",
            Arg(argument),
            " names. ",
            suggestion(name, [column for column in table.names if column]),
        )

    return [find(name) for name in names]


def _letters_only(name: object) -> str:
    """Remove the marks between words, since R saves the column `true class` as `true.class`."""
    return re.sub(r"^# |[ ._]", "", folded(name))


def find_row_columns(table: Table, wanted: Mapping[str, object]) -> dict[str, str]:
    """Find the column that each argument names, such as "target" or "amount"."""
    columns = {}
    for key, name in wanted.items():
        if isinstance(name, IfPresent) and name not in table.names:
            continue
        columns[key] = find_column(table, str(name), argument_of(key))
        if content_of(key) is Content.NUMBERS:
            refuse_vectors(table, [columns[key]])
    return columns


def refuse_vectors(table: Table, names: Iterable[str]) -> None:
    vectors = [name for name in names if name in table.vectors]
    if vectors:
        raise NotNumbersError(
            f"{table.name} holds lists in {listing(vectors)}, where a row needs one value."
        )
