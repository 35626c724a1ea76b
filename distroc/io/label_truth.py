"""Reads which labels each row has: from columns of 0 and 1, or from a list in each cell."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distroc.data.columns import one_hot_labels, select_columns
from distroc.data.labels import Label, LabelIndex, Labels, as_labels, tidy
from distroc.errors import Arg, InputError, LimitError, RowError, listing
from distroc.io.find_columns import refuse_vectors
from distroc.io.formats.text import looks_missing, sorted_labels, typed_labels
from distroc.io.table import SAMPLE_ROWS, Table, placing_errors
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_LABEL_CELLS

_SEPARATOR = re.compile("[,;|]")


@dataclass(frozen=True)
class LabelTruth:
    labels: Labels
    marks: Floats  # (rows, labels): 1, 0, or NaN where it is missing


def read_numbers(table: Table, names: Sequence[str]) -> Floats:
    """Read columns into memory, in the shape (rows, width)."""
    return np.concatenate([values["y_score"] for values, _ in table.batches(names)])


def holds_label_lists(table: Table, names: Sequence[str]) -> bool:
    """Tell whether the truth is one column that lists each row's labels, and marks none by 1."""
    if len(names) > 1:
        return False
    name = names[0]
    if name not in table.vectors:
        return True
    if table.vectors[name].labels or pa.types.is_fixed_size_list(table.types[name]):
        return False
    cells = table.head(names, SAMPLE_ROWS)[name].drop_null().to_pylist()
    if table.vectors[name].width == 2 and len({len(_split(cell) or ()) for cell in cells}) > 1:
        return True  # such as [0, 1] and then [1]
    marks = _split(cells[0]) or []
    return not all(re.fullmatch(r"(?i)[01](\.0*)?|true|false", mark) for mark in marks)


def read_marks(
    table: Table,
    names: Sequence[str],
    labels: Labels | None,
    score_names: Sequence[str],
) -> LabelTruth:
    """Read a column of 0 and 1 for each label, or one column with a list of those in each cell."""
    header: Sequence[Label] | None = names
    if len(names) == 1:
        header = table.vectors[names[0]].labels
    else:
        refuse_vectors(table, names)
    _check_size(table, table.width(names))
    marks = read_numbers(table, names)
    is_wrong = ~(np.isin(marks, (0, 1)) | np.isnan(marks))
    if is_wrong.any():
        row, place = np.argwhere(is_wrong)[0]
        name = names[min(place, len(names) - 1)]
        raise InputError(
            f"{table.where(int(row), name)} has {marks[row, place]:g} in {name!r}, which ",
            Arg("target"),
            " names. Give 1 where a row has the label, and 0 where it has not.",
        )

    if labels is None and header is None:
        return LabelTruth(tuple(range(marks.shape[1])), marks)
    if labels is None:
        assert header is not None
        return LabelTruth(typed_labels(one_hot_labels(header, score_names)), marks)
    if marks.shape[1] != len(labels):
        raise InputError(
            Arg("target"),
            f" gives the truth of {marks.shape[1]:,} labels, and there are {len(labels):,}: "
            f"{listing(labels)}.",
        )
    order = select_columns(header, labels, by_position=True) if header else None
    return LabelTruth(labels, marks if order is None else marks[:, order])


def read_label_lists(table: Table, name: str, labels: Labels | None) -> LabelTruth:
    """Read cells such as `a;b` or `["a", "b"]`. An empty text is a row without labels."""
    _check_size(table, len(labels) if labels else 2)
    cells = table.read_cells([name])[name].to_pylist()
    if name in table.untyped_names:
        cells = [cell or "" for cell in cells]
    index = LabelIndex(labels or ())
    lists = []
    for cell in cells:
        is_missing = isinstance(cell, str) and tidy(cell) and looks_missing(cell)
        lists.append(None if is_missing and index.of_value(cell) is None else _split(cell))
    spellings = {label for listed in lists for label in listed or ()}
    if labels is None:
        if len(spellings) < 2:
            raise InputError(f"{table.name} lists fewer than two labels in {name!r}.")
        labels = as_labels(sorted_labels(typed_labels(spellings)))
        index = LabelIndex(labels)
    places = {spelling: index.of_name(spelling) for spelling in spellings}

    _check_size(table, len(labels))
    marks = np.zeros((len(lists), len(labels)))
    with placing_errors(table.where):
        for row, listed in enumerate(lists):
            if listed is None:
                marks[row] = np.nan
            elif len(listed) > len(set(listed)) and set(listed) <= {"0", "1"}:
                problem = f"has a 0 or 1 for each label in {name!r}. Give each label a column."
                raise RowError(row, problem)
            for label in listed or ():
                if places[label] is None:
                    raise RowError(
                        row,
                        f"has the label {label!r} in {name!r}, which is none of {listing(labels)}.",
                    )
                marks[row, places[label]] = 1
    return LabelTruth(labels, marks)


def _check_size(table: Table, n_labels: int) -> None:
    if table.n_rows * n_labels > MAX_LABEL_CELLS:
        raise LimitError(
            f"{table.name} has {table.n_rows * n_labels:,} rows × labels or more, and the limit "
            f"is {MAX_LABEL_CELLS:,}. Give a random sample of the rows."
        )


def _split(cell: Any) -> list[str] | None:
    """Return the labels in a cell as text, or `None` if it is missing."""
    if cell is None:
        return None
    items = cell if isinstance(cell, list) else _split_text(str(cell).strip())
    return [tidy(item) for item in items if item is not None and tidy(item)]


def _split_text(text: str) -> list[Any]:
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return _SEPARATOR.split(text)
    quoted = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", text)
    if quoted and text[1:].lstrip().startswith(quoted[0]):
        try:
            return [ast.literal_eval(item) for item in quoted]
        except (SyntaxError, ValueError):
            return [text]  # it is reported as a label that has no scores
    inside = text[1:-1]
    return _SEPARATOR.split(inside) if _SEPARATOR.search(inside) else inside.split()
