"""A row's scores in one cell: a list, Spark's vector, or records of a label and its score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distroc.data.columns import EVERY_CLASS, NAME_LISTS
from distroc.data.labels import Label, check_class_count
from distroc.errors import RowError, listing
from distroc.kernels.arrays import Floats, Ints

DECIMAL = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
NUMBER = rf"(?i)^({DECIMAL}|[+-]?(inf|infinity|nan))$"
_LIST_IN_TEXT = r"^\s*[\[{]\s*(np\.float|[-+.]?\d|-?inf|nan)[^:]*[\]}]\s*$"


@dataclass(frozen=True)
class Vector:
    """What the cells of such a column hold."""

    width: int
    labels: list[Label] | None = None  # of records

    @classmethod
    def of(cls, column: Any) -> "Vector | None":
        """Describe a column by its first filled cell, or return `None` if it holds no vectors."""
        if is_text(column.type):
            column = column.filter(pc.match_substring_regex(column, r"[\d(\[]"))  # not `NA`
            if not pc.all(pc.match_substring_regex(column, _LIST_IN_TEXT)).as_py():
                return None  # such as the bands `[0,40)` and `[40,99]`
        first = column.drop_null()[:1]
        cells = _cells(first) if len(first) else None
        if cells is None:
            return None
        if is_text(cells.values.type) and _first_word(cells.values) >= 0:
            return None
        if cells.labels is None:
            return cls(int(cells.lengths[0])) if cells.lengths[0] > 1 else None
        labels = sorted(pc.unique(cells.labels.drop_null()).to_pylist())
        return cls(len(labels), labels)

    def numbers(self, column: Any, place: str) -> Floats:
        """Return scores of shape (rows, width), NaN for an empty cell. `place` is for messages."""
        check_class_count(self.width)
        cells = _cells(column)
        if cells is None:
            raise RowError(0, f"has {column.type} in {place}, unlike the rows before it.")
        if self.width < 2:
            raise RowError(0, f"has the score of only one class in {place}. {EVERY_CLASS}")
        is_filled = cells.lengths >= 0
        has_other_length = is_filled & (cells.lengths != self.width)
        if has_other_length.any():
            row = int(has_other_length.argmax())
            problem = f"has {cells.lengths[row]} scores in {place}, and the first has {self.width}."
            raise RowError(row, f"{problem} {EVERY_CLASS}")

        columns = cells.places if self.labels is None else self._columns_by_label(cells, place)
        is_outside = (columns < 0) | (columns >= self.width)
        if is_outside.any():
            row = int(cells.rows[is_outside.argmax()])
            raise RowError(row, f"has an index past its size in {place}.")
        word = _first_word(cells.values) if is_text(cells.values.type) else -1
        if word >= 0:
            problem = f"has {cells.values[word].as_py()!r} in {place}, which is not a number."
            raise RowError(int(cells.rows[word]), f"{problem} Write a whole list of numbers.")

        numbers = np.full((len(column), self.width), np.nan)
        numbers[is_filled] = 0  # a sparse vector leaves its zeros out
        numbers[cells.rows, columns] = as_floats(cells.values)
        return numbers

    def _columns_by_label(self, cells: "_Cells", place: str) -> Ints:
        """Return each record's column, and refuse a row that lacks one of the labels."""
        known = pa.array(self.labels).cast(cells.labels.type)
        places = np.asarray(pc.index_in(cells.labels, known).fill_null(-1))
        complete = np.sort(places.reshape(-1, self.width)) == np.arange(self.width)
        if not complete.all():
            start = int(complete.all(axis=1).argmin()) * self.width
            found = cells.labels[start : start + self.width].to_pylist()
            raise RowError(
                int(cells.rows[start]),
                f"has scores for {listing(found)} in {place}, and the first has them for "
                f"{listing(self.labels or ())}. {EVERY_CLASS}",
            )
        return places


@dataclass(frozen=True)
class _Cells:
    """The values of all of a column's cells, one after another."""

    lengths: Ints  # (rows,): the size of each vector, or -1 for an empty cell
    rows: Ints  # (values,): the row of each value
    places: Ints  # (values,): its position within that row's vector
    values: Any  # an Arrow array
    labels: Any = None  # an Arrow array of each value's class, if the cells hold records

    @classmethod
    def of(cls, lists: Any) -> "_Cells":
        lengths = np.asarray(pc.list_value_length(lists).fill_null(-1), np.intp)
        sizes = lengths.clip(min=0)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        places = np.arange(len(rows)) - (sizes.cumsum() - sizes)[rows]
        return cls(lengths, rows, places, lists.flatten())


def _first_word(texts: Any) -> int:
    """Return the position of the first text that is no number, or -1."""
    return int(pc.index(pc.match_substring_regex(texts, NUMBER), False).as_py())


def _cells(column: Any) -> _Cells | None:
    """Flatten a column of lists, structs or lists in text. Return `None` for any other."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if is_text(column.type):
        bare = pc.replace_substring_regex(column, r"np\.float\d+\(|\)", "")
        bare = pc.utf8_trim(bare, "[]{} \t\r\n")
        bare = pc.if_else(pc.is_in(bare, pa.array(["", "NA"], bare.type)), None, bare)
        return _Cells.of(pc.split_pattern_regex(bare, r"\s*,\s*|\s+"))
    if pa.types.is_struct(column.type):
        return _of_struct(dict(zip(column.type.names, column.flatten(), strict=True)))
    if not is_list(column.type):
        return None
    cells = _Cells.of(column)
    arrow_type = cells.values.type
    if is_numeric(arrow_type):
        return cells
    fields = _record_fields(arrow_type) if pa.types.is_struct(arrow_type) else None
    if fields is None:
        return None
    labels, scores = (pc.struct_field(cells.values, [name]) for name in fields)
    return _Cells(cells.lengths, cells.rows, cells.places, scores, labels)


def _record_fields(record: Any) -> tuple[str, str] | None:
    """Return the names of the fields that hold a record's class and its score, if that is clear."""
    if {"label", "score"} <= set(record.names):
        return "label", "score"
    texts = [field.name for field in record if is_text(field.type)]
    wholes = [field.name for field in record if pa.types.is_integer(field.type)]
    flags = [field.name for field in record if pa.types.is_boolean(field.type)]
    numbers = [field.name for field in record if is_numeric(field.type)]
    fractions = [name for name in numbers if name not in wholes + flags]
    scores = fractions or wholes
    classes = texts or [name for name in wholes + flags if name not in scores]
    return (classes[0], scores[0]) if len(classes) == len(scores) == 1 else None


def _of_struct(fields: dict[str, Any]) -> _Cells | None:
    """Flatten a column of structs, if their fields are of a known form."""
    if {"type", "size", "indices", "values"} == set(fields):  # Spark's, dense or sparse
        cells = _Cells.of(fields["values"])
        is_sparse = np.asarray(fields["type"].fill_null(1)) == 0
        if is_sparse.any():
            indices = fields["indices"].filter(is_sparse).flatten()
            cells.places[is_sparse[cells.rows]] = np.asarray(indices)
            cells.lengths[is_sparse] = np.asarray(fields["size"].filter(is_sparse))
        return cells
    if {"labels", "scores"} <= set(fields):  # a zero-shot pipeline's
        if not all(is_list(fields[name].type) for name in ("labels", "scores")):
            return None
        cells = _Cells.of(fields["scores"])
        labels = _Cells.of(fields["labels"])
        lengths = np.where(cells.lengths == labels.lengths, cells.lengths, 0)
        return _Cells(lengths, cells.rows, cells.places, cells.values, labels.values)
    if {"label", "score"} <= set(fields):  # only the top class, which `numbers` refuses
        rows = np.arange(len(fields["label"]))
        return _Cells(np.ones_like(rows), rows, 0 * rows, fields["score"], fields["label"])
    if len(fields) < 2 or not all(is_numeric(field.type) for field in fields.values()):
        return None
    values = np.column_stack(list(map(as_floats, fields.values())))  # a field for each class
    rows, places = np.indices(values.shape).reshape(2, -1)
    lengths = np.full(len(values), len(fields))
    labels = pa.array(list(fields)).take(places)
    return _Cells(lengths, rows, places, pa.array(values.ravel()), labels)


def ranked_lists(schema: Any) -> list[str]:
    """Name the columns of labels and of scores that a zero-shot pipeline writes, if any."""
    lists = {field.name: field.type.value_type for field in schema if is_list(field.type)}
    names = [name for name in NAME_LISTS if name in lists and is_text(lists[name])]
    scores = [name for name in ("scores", "probabilities") if name in lists]
    return [names[0], scores[0]] if names and scores else []


def as_records(labels: Any, scores: Any) -> Any:
    """Join a column of lists of labels and one of lists of scores into a column of structs."""
    return pa.table({"labels": labels, "scores": scores}).to_struct_array().combine_chunks()


def is_text(arrow_type: Any) -> bool:
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def is_list(arrow_type: Any) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(arrow_type) for test in tests)


def is_numeric(arrow_type: Any) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return pa.types.is_null(arrow_type) or any(test(arrow_type) for test in tests)


def as_floats(column: Any) -> Floats:
    if pa.types.is_decimal(column.type):  # Arrow rounds text to the nearest float, but not these
        column = column.cast(pa.string())
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
