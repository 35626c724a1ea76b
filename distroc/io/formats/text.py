"""Tables whose cells are text, and how a cell becomes a label or a number."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distroc.data.labels import (
    MAX_CLASSES,
    Label,
    LabelIndex,
    Labels,
    as_label,
    check_class_count,
    folded,
    tidy,
    without_exponent,
)
from distroc.data.rows import one_hot_codes
from distroc.data.scores import find_classes
from distroc.data.vectors import DECIMAL, NUMBER, Vector
from distroc.errors import Arg, InputError, LimitError, RowError
from distroc.io.formats.tables import Cells, ColumnSelection, HeaderTest
from distroc.io.formats.thousands import without_thousands_marks
from distroc.kernels.arrays import Array, Floats
from distroc.parallel import is_lazy

# How R, pandas, databases and spreadsheets write a missing value.
_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
_BOOLEANS = ("false", "true")
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}[\s\pZ]*%?$"
_NUMBER_START = re.compile(r"(?i)\W*(\d|inf\b)")
_DATE = re.compile(r"\s*\d{1,4}([-/.:])\d\d?\1\d")  # or a time of day
_MOST_SPELLINGS = 10 * MAX_CLASSES  # more are refused before each is looked at


class NotNumbersError(InputError):
    """A column that is read as numbers holds something else."""


def looks_missing(label: object) -> bool:
    return isinstance(label, str) and folded(label) in _MISSING


def looks_numeric(text: str) -> bool:
    return re.fullmatch(DECIMAL, text.replace(",", ".")) is not None


def typed_labels(texts: Iterable[Label]) -> Labels:
    """Labels read as text: integers if each is spelled as Python spells one."""
    labels = tuple(texts)
    plain = [without_exponent(str(label)) for label in labels]
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in plain):
        return tuple(map(int, plain)) if len(set(plain)) == len(set(labels)) else labels
    return labels


def sorted_labels(labels: Sequence[Label]) -> Labels:
    """In rising order, which for text that is all numbers is the order of the numbers."""
    if all(isinstance(label, str) and looks_numeric(label) for label in labels):
        return tuple(sorted(labels, key=lambda text: (float(str(text).replace(",", ".")), text)))
    return tuple(sorted(labels))


def to_target(column: Any, labels: Labels | None) -> Array:
    """An Arrow column as `y_true`, spelled as `labels` are. `NA` is missing unless it is one."""
    if pa.types.is_nested(column.type):
        if (vector := Vector.of(column)) is None:
            raise RowError(0, f"has {column.type} as a label. Give one label, or a one-hot list.")
        return from_one_hot(vector.numbers(column, "the truth"), vector.labels or labels)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        if not column.null_count:
            return np.asarray(column)
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.decimal256(76, column.type.scale))  # not all widths can be hashed
    elif not pa.types.is_boolean(column.type):
        column = column.cast(pa.large_string())
    distinct = pc.unique(column)
    return np.take(_cleaned(distinct, labels), np.asarray(pc.index_in(column, distinct)))


def from_one_hot(marks: Floats, labels: Sequence[Label] | None) -> Array:
    """Each row's label. The columns stand for `labels`, or else for 0, 1, and so on."""
    codes, fault = one_hot_codes(marks)
    if fault:
        raise fault
    names = range(marks.shape[1]) if labels is None else labels
    if len(names) != marks.shape[1]:
        problem = f"has {marks.shape[1]} one-hot values, and there are {len(names)} classes."
        raise RowError(0, problem, " List every class in ", Arg("labels"), ".")
    return np.array([*names, None], dtype=object)[codes]


def to_coded_target(column: Any, labels: Labels | None) -> Any:
    """Like `to_target`, but coded text stays coded, which spares an object for each row."""
    if not (pa.types.is_dictionary(column.type) and pa.types.is_string(column.type.value_type)):
        return to_target(column, labels)
    used = column.indices.dictionary_encode(null_encoding="encode")
    codes, names = pd.factorize(_cleaned(column.dictionary.take(used.dictionary), labels))
    return pd.Categorical.from_codes(codes[np.asarray(used.indices)], pd.Index(names, object))


def _cleaned(distinct: Any, labels: Labels | None) -> Array:
    if len(distinct) > _MOST_SPELLINGS:
        check_class_count(len(distinct))
    index = LabelIndex(labels) if labels else None

    def cleaned(value: Any) -> Any:
        if not isinstance(value, str):
            return as_label(value) if isinstance(value, Decimal) else value
        if index is None:
            return tidy(value) or None
        if looks_missing(value):  # R's `NA` is not the class `Na`
            return None if index.of_value(value) is None else tidy(value)
        position = index.of_name(value)
        return tidy(value if position is None else index.labels[position])

    return np.array([cleaned(value) for value in distinct.to_pylist()], dtype=object)


def to_segments(column: Any) -> Array:
    """Convert an Arrow column to the names of segments, with `None` for an empty cell."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not is_date_or_band(column.type):
        return to_target(column, None)
    codes, distinct = pd.factorize(column.to_pandas())
    return np.take(np.array([*distinct, None], dtype=object), np.asarray(codes))


def is_date_or_band(held: Any) -> bool:
    """Tell whether an Arrow type holds dates, periods or bands, which Arrow spells its own way."""
    return bool(pa.types.is_temporal(held)) or isinstance(held, pa.ExtensionType)


def is_zero_or_one(values: Floats) -> bool:
    """Tell whether every value that is not missing is 0 or 1."""
    return bool((np.isin(values, (0, 1)) | np.isnan(values)).all())


def holds_words(column: Any) -> bool:
    """Tell whether a text column has values, and each is a date or starts unlike a number."""
    texts = [text for text in column.to_pylist() if not looks_missing(text)]
    return bool(texts) and not any(_NUMBER_START.match(t) and not _DATE.match(t) for t in texts)


def to_numbers(
    columns: Mapping[str, Any],
    *,
    expect_commas: bool,
    decimal: str | None = None,
    amount_names: Sequence[str] = (),
) -> Floats:
    """Text columns as a matrix, each number correctly rounded, and NaN where one is missing.

    All columns share one `decimal` mark. Where it is not given, `expect_commas` says that the
    file's dialect is one in which `1.000` may be a thousand.
    """
    if decimal == "." or not (expect_commas or decimal):
        try:
            return _parse(columns.values())
        except pa.ArrowInvalid:
            pass  # not plain numbers throughout, so look closer
    texts = {name: _tidy_numbers(column) for name, column in columns.items()}
    texts = without_thousands_marks(texts, decimal, amount_names)
    pointed = {name: pc.replace_substring(text, ",", ".") for name, text in texts.items()}
    for name, text in texts.items():
        if pc.all(pc.ends_with(text, "%")).as_py():  # among plain numbers, a percentage is a slip
            pointed[name] = pc.replace_substring_regex(pointed[name], r"[\s\pZ]*%$", "e-2")
    try:
        numbers = _parse(pointed.values())
    except pa.ArrowInvalid:
        wrong = {name: pc.invert(_matches(text, NUMBER)) for name, text in pointed.items()}
        remedy = "Write it without units, and % in all its column or in none."
        _refuse(texts, wrong, f"which is not a number. {remedy}")
        raise
    if decimal:
        other = {name: pc.match_substring(t, ",."[decimal == ","]) for name, t in texts.items()}
        _refuse(texts, other, f"but the decimal mark is {decimal!r}. Remove thousands marks.")
    else:
        _check_decimal_mark(texts, expect_commas)
    return numbers


def _parse(columns: Iterable[Any]) -> Floats:
    return np.column_stack([column.cast(pa.float64()).to_numpy() for column in columns])


def _tidy_numbers(column: Any) -> Any:
    text = pc.replace_substring(pc.utf8_trim_whitespace(column), "−", "-")
    lower = pc.ascii_lower(text)
    missing, flags = pc.is_in(lower, pa.array(_MISSING)), pc.index_in(lower, pa.array(_BOOLEANS))
    if pc.all(pc.or_(missing, pc.is_valid(flags))).as_py():  # among numbers, `TRUE` is a slip
        return flags.cast(pa.string())
    return pc.if_else(missing, None, text)


def _matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, pattern)


def _check_decimal_mark(texts: Mapping[str, Any], expect_commas: bool) -> None:
    """A mark is decimal once some number, such as `0,25`, can mean nothing else by it."""
    marked = {
        mark: {name: pc.match_substring(text, mark) for name, text in texts.items()}
        for mark in ".,"
    }
    used = [mark for mark in ".," if any(pc.any(has).as_py() for has in marked[mark].values())]
    if not used or (used == ["."] and not expect_commas):
        return

    def n_clear(mark: str, name: str) -> int:
        unclear = _matches(texts[name].filter(marked[mark][name]), _MAYBE_THOUSANDS)
        return int(pc.sum(pc.invert(unclear), min_count=0).as_py())

    if len(used) == 1 and any(n_clear(used[0], name) for name in texts):
        return
    evidence = {mark: sum(n_clear(mark, name) for name in texts) for mark in used}
    rarer = min(used, key=evidence.__getitem__)
    if any(evidence.values()):
        problem = "but other numbers have another decimal mark. Use one, and no thousands marks."
        _refuse(texts, marked[rarer], problem)
    problem = f"where {rarer!r} may mark decimals or thousands. Remove it if it marks thousands; "
    _refuse(texts, marked[rarer], problem, "else give ", Arg("decimal", rarer), ".")


def _refuse(texts: Mapping[str, Any], wrong: Mapping[str, Any], *problem: object) -> None:
    """Raise for the first cell that is `wrong`, if any is."""
    rows = {name: pc.index(cells, True).as_py() for name, cells in wrong.items()}
    if faulty := [name for name, row in rows.items() if row >= 0]:
        name = min(faulty, key=rows.__getitem__)
        value = texts[name][rows[name]].as_py()
        raise RowError(rows[name], f"has {value!r} in column {name!r}, ", *problem)


HEAD_ROWS = 100  # the header is among this many rows that are not empty
SAMPLE_ROWS = 1_000
MAX_COLUMNS = 2**16


@dataclass(frozen=True)
class TextTable:
    """The rows below the header, without the empty ones."""

    name: str
    names: list[str]
    cells: Any  # an Arrow table of strings, with a column for each name
    place_of: Callable[[int], str]  # a row as its user sees it, such as "line 7"
    # For each empty row that was skipped, how many of these rows came before it.
    find_empty_rows: Callable[[], list[int]] = list
    recognised: bool = True  # whether the header passed the caller's test
    above: Cells = field(default_factory=list)  # the row above the header, if any
    expect_commas: bool = False
    decimal: str | None = None
    index_names: list[str] = field(default_factory=list)  # partition keys
    amount_names: Sequence[str] = ()  # columns in which thousands marks are usual

    @property
    def n_rows(self) -> int:
        return int(self.cells.num_rows)

    def where(self, row: int) -> str:
        return f"{self.name}, {self.place_of(row)}"

    def with_empty_rows(self) -> "TextTable":
        """Put back the empty rows that lay above others. Those below the last one shift nothing."""
        gaps = [n_before for n_before in self.find_empty_rows() if n_before < self.n_rows]
        if not gaps:
            return self
        rows = np.insert(np.arange(self.n_rows), gaps, gaps)
        is_empty = np.insert(np.zeros(self.n_rows, dtype=bool), gaps, True)

        def place_of(row: int) -> str:
            place = self.place_of(int(rows[row]))
            return f"the empty row above {place}" if is_empty[row] else place

        cells = self.cells.take(pa.array(rows, mask=is_empty))
        return replace(self, cells=cells, place_of=place_of, find_empty_rows=list)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: at for at, name in reversed(list(enumerate(self.names)))}

    def column(self, name: str) -> Any:
        return self.cells.column(self._places[name])

    @cached_property
    def vectors(self) -> Mapping[str, Vector]:
        found = {name: Vector.of(self.column(name)[:HEAD_ROWS]) for name in self.names}
        return {name: vector for name, vector in found.items() if vector}

    def is_text_label(self, name: str) -> bool:
        """Whether the column's labels were stored with no type of their own."""
        return True

    def may_hold_numbers(self, name: str) -> bool:
        return name not in self.vectors and not holds_words(self.column(name)[:SAMPLE_ROWS])

    def target(self, name: str, labels: Labels | None) -> Array:
        with placing_errors(self.where):
            if name in self.vectors and is_zero_or_one(self.sample([name])):
                return from_one_hot(self.numbers([name]), self.vectors[name].labels or labels)
            return to_target(self.column(name), labels)

    def classes(self, target: str) -> Labels:
        return find_classes(self.target(target, None))

    def numbers(self, names: Sequence[str], n_rows: int | None = None) -> Floats:
        """Only the first may be a vector, which gives several columns."""
        columns = {name: self.column(name)[:n_rows] for name in names}
        parts = []
        with placing_errors(self.where, kind=NotNumbersError):
            if names and (vector := self.vectors.get(names[0])):
                parts.append(vector.numbers(columns.pop(names[0]), f"column {names[0]!r}"))
            if columns:
                parts.append(self._plain_numbers(columns))
        empty = np.empty((self.n_rows, 0))[:n_rows]
        return parts[0] if len(parts) == 1 else np.hstack([empty, *parts])

    def _plain_numbers(self, columns: Mapping[str, Any]) -> Floats:
        return to_numbers(
            columns,
            expect_commas=self.expect_commas,
            decimal=self.decimal,
            amount_names=self.amount_names,
        )

    def sample(self, names: Sequence[str]) -> Floats:
        return self.numbers(names, SAMPLE_ROWS)

    def first_cells(self, name: str) -> list[Any]:
        return list(self.column(name)[:HEAD_ROWS].to_pylist())

    def load(self, chosen: ColumnSelection) -> dict[str, Any]:
        """The arguments of `Scores`."""
        names = list(dict.fromkeys(chosen.numeric))
        numbers = replace(self, amount_names=list(chosen.measured.values())).numbers(names)
        scores = numbers[:, : numbers.shape[1] - len(names) + len(chosen.scores)]
        loaded = {"y_score": with_header(scores, chosen.header)}
        if chosen.target:
            loaded["y_true"] = self.target(chosen.target, chosen.labels)
        if "segment" in chosen.beside:
            with placing_errors(self.where):
                loaded["segment"] = to_segments(self.column(chosen.beside["segment"]))
        for key, name in chosen.measured.items():
            loaded[key] = numbers[:, names.index(name) - len(names)]
        return loaded

    def batches(self, scores: Sequence[str], keep: Sequence[str]) -> Iterator[tuple[Floats, Any]]:
        others = {name: self._kept(name) for name in keep}
        yield self.numbers(scores), pd.DataFrame(others, index=range(self.n_rows))

    def _kept(self, name: str) -> Any:
        return self.column(name).to_pandas()


@contextmanager
def placing_errors(
    where: Callable[[int], str], n_before: int = 0, kind: type[InputError] = InputError
) -> Iterator[None]:
    """Gives a row's error its place in the file, where so many rows came before these."""
    try:
        yield
    except RowError as error:
        raise kind(f"{where(n_before + error.row)} ", error.problem) from None


def with_header(scores: Any, header: Sequence[Label] | None) -> Any:
    if header is None:
        return scores
    if not is_lazy(scores):
        return pd.DataFrame(scores, columns=list(header), copy=False)
    import xarray as xr  # unlike a Dask frame, it keeps the lengths of the blocks

    return xr.DataArray(scores, dims=("row", "label"), coords={"label": list(header)})


def check_width(n_columns: int, name: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise LimitError(
            f"{name} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Check that it "
            "has a row for each sample, and leave out the columns that are not needed."
        )


def n_filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(head: Sequence[Cells], is_header: HeaderTest) -> tuple[int, bool]:
    """The first row that passes the test; failing that, the first that is too wide for a title."""
    rows = [[tidy(cell) for cell in cells] for cells in head]
    filled = [n_filled(cells) for cells in rows]
    least = min(2, max(filled))
    for at, cells in enumerate(rows):
        # Data can pass for a header, as `7,0,1` does for the classes 0 and 1.
        below_table = max(filled[:at], default=0) >= max(least, filled[at] - 1)
        if below_table and any(map(looks_numeric, cells)):
            break
        if filled[at] >= least and is_header(cells, rows[at + 1 :]):
            return at, True
    return next(at for at, n in enumerate(filled) if n >= max(least, max(filled) - 1)), False
