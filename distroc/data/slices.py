"""Reads `by=` and `dim=`: finds the result's dimensions, and tells each row's slice."""

import datetime
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.alignment import RowLayout
from distroc.data.containers import as_column, library_of
from distroc.data.deferred import pd, shards_class
from distroc.data.dimensions import Dimensions
from distroc.data.readers import MISSING, Reading
from distroc.errors import Arg, InputError, LimitError
from distroc.kernels.arrays import Ints
from distroc.limits import MAX_SLICES
from distroc.parallel import is_lazy

UNNAMED_KEY = "group"  # as xarray names it
_TABLE_CELLS_PER_ROW = 4
# An index builds its hash table at the first lookup. In pandas 2, another thread that looks a value
# up meanwhile sees a half-built table, and takes the index for one with duplicates.
_LOOKUP_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Key:
    """A column that gives each row's position along a dimension."""

    name: str
    size: int
    coordinates: Any = None  # to look a lazy column's values up in; any other holds positions

    @property
    def column(self) -> str:
        """Its name among the columns of the rows, and in messages."""
        return f"by[{self.name}]"

    def positions(self, column: Any) -> Ints:
        if self.coordinates is None:
            return np.asarray(column)
        indices, distinct = _factorize(column, self.name)
        values = _plain(distinct)
        with _LOOKUP_LOCK:
            positions = self.coordinates.get_indexer(values)
        if (positions == MISSING).any():
            raise InputError(
                Arg("by"),
                f" has values of {self.name!r} that it did not have when it was first read. "
                "Read the input again.",
            )
        return np.append(positions, MISSING)[indices]


@dataclass(frozen=True)
class Slicer:
    """Turns the key columns of any stretch of rows into the numbers of their slices."""

    dimensions: Dimensions = Dimensions()  # noqa: RUF009 (it is immutable)
    keys: tuple[_Key, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the dimensions, which tasks do not need, and which may be large."""
        return Slicer, (Dimensions(), self.keys)

    def read(self, columns: dict[str, Any]) -> Reading:
        """Take the key columns out of `columns`, and return each row's slice."""
        positions = [key.positions(columns.pop(key.column)) for key in self.keys]
        numbers = positions[0].astype(np.int32)
        missing = numbers == MISSING
        for key, position in zip(self.keys[1:], positions[1:], strict=True):
            numbers *= key.size
            numbers += position
            missing |= position == MISSING
        if not missing.any():
            return Reading(numbers, missing)
        is_lacking = [position[missing.argmax()] == MISSING for position in positions]
        return Reading(numbers, missing, lacks=self.keys[is_lacking.index(True)].column)


def find_slices(by: Any, layout: RowLayout) -> tuple[Slicer, dict[str, Any]]:
    """Return the slicer of an input, and the key columns that must travel with its rows.

    The dimensions are those that `layout` keeps, and then the keys of `by`. Lazy keys are read
    once, to find their coordinates.
    """
    keys = []
    columns = {}
    kept = layout.kept
    if kept:
        keys.append(_Key(" and ".join(kept.names), kept.n_slices))
        cells = kept.label(np.arange(kept.n_slices, dtype=np.int32), "cell")
        columns[keys[0].column] = layout.arrange(cells, "dim").data

    given = {}
    for name, column in _named_keys(by, layout).items():
        if name in kept.coordinates:
            raise InputError(
                Arg("by"), f" names {name!r}, which is a dimension of the result already."
            )
        argument = f"by[{name}]"
        given[name] = as_column(layout.arrange(column, argument), argument)
    found_lazily = _find_lazy_values({name: given[name] for name in given if is_lazy(given[name])})

    coordinates = dict(kept.coordinates)
    for name, column in given.items():
        if is_lazy(column):
            coordinates[name], _ = _sorted(found_lazily[name], name)
            key = _Key(name, len(coordinates[name]), _compact(coordinates[name]))
        else:
            indices, distinct = _factorize(column, name)
            coordinates[name], ranks = _sorted(distinct, name)
            key = _Key(name, len(distinct))
            column = np.append(ranks, MISSING).astype(np.int32)[indices]
        keys.append(key)
        columns[key.column] = column

    attached = {name: value for name, value in kept.attached.items() if name not in coordinates}
    dimensions = Dimensions(coordinates, attached)
    if dimensions.n_slices > MAX_SLICES:
        raise LimitError(
            f"{dimensions.describe()} makes {dimensions.n_slices:,} slices, and the limit is "
            f"{MAX_SLICES:,}. Use fewer dimensions, or join keys into one, so that only the "
            "combinations that occur are slices."
        )
    return Slicer(dimensions, tuple(keys)), columns


def _named_keys(by: Any, layout: RowLayout) -> dict[str, Any]:
    """Return the columns of `by`, by the names of their dimensions."""
    if by is None:
        return {}
    is_list = isinstance(by, list | tuple)
    if isinstance(by, str):
        if by not in layout.row_coords:
            raise InputError(
                Arg("by", by),
                " names no coordinate of xarray input. Give the column itself, as in "
                f"by=table[{by!r}] or by=y_true[{by!r}].",
            )
        return {by: layout.row_coords[by]}
    if is_list and by and all(isinstance(name, str) and name in layout.row_coords for name in by):
        return {name: layout.row_coords[name] for name in by}

    if isinstance(by, Mapping):
        pairs = list(by.items())
    elif is_list and by and all(getattr(column, "shape", ()) for column in by):
        pairs = [(getattr(column, "name", None), column) for column in by]
    elif isinstance(by, pd.MultiIndex):
        pairs = [(name, by.get_level_values(level)) for level, name in enumerate(by.names)]
    elif hasattr(by, "columns") and getattr(by, "ndim", 2) == 2:
        table = by.collect() if library_of(by) == "polars" and hasattr(by, "collect") else by
        names = table.column_names if library_of(table) == "pyarrow" else table.columns
        pairs = [(name, table[name]) for name in names]
    else:
        is_dask_array = library_of(by) == "dask" and hasattr(by, "chunks")  # its name is a token
        name = None if is_dask_array else getattr(by, "name", None)
        pairs = [(name or UNNAMED_KEY, by)]

    keys = {str(name): column for name, column in pairs}
    if not keys or len(keys) < len(pairs) or any(name is None for name, _ in pairs):
        raise InputError(
            Arg("by"),
            " needs one or more columns, each with a name of its own, as in "
            "{'day': days, 'site': sites}.",
        )
    return keys


def _factorize(column: Any, name: str) -> tuple[Ints, Any]:
    """Return each row's index into the distinct values, or `MISSING`; and those as an index."""
    if np.ma.isMaskedArray(column):
        column = pd.Series(column)
    if column.dtype.kind == "i" and len(column) and not getattr(column, "hasnans", False):
        numbers = np.asarray(column)
        low = int(numbers.min())
        span = int(numbers.max()) - low + 1
        if span <= _TABLE_CELLS_PER_ROW * len(numbers):
            return _factorize_by_table(numbers, low, span)
    try:
        indices, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(
            Arg("by"), f" holds lists or other containers in {name!r}. Give one value a row."
        ) from None
    return indices, pd.Index(distinct)


def _factorize_by_table(numbers: Ints, low: int, span: int) -> tuple[Ints, Any]:
    """Factorize integers that lie close together, several times faster than by hashing."""
    offsets = np.subtract(numbers, low, dtype=np.intp)
    is_present = np.zeros(span, bool)
    is_present[offsets] = True
    indices = (is_present.cumsum(dtype=np.int32) - 1).take(offsets)
    return indices, pd.Index((np.flatnonzero(is_present) + low).astype(numbers.dtype))


def _plain(index: Any) -> Any:
    """Give an index the type that its values have in xarray, whichever container held them."""
    if isinstance(index.dtype, pd.CategoricalDtype):
        index = index.categories.take(index.codes)
    if hasattr(index.dtype, "numpy_dtype"):  # pandas' nullable types, and Arrow's
        index = pd.Index(index.to_numpy())
    index = index.infer_objects()
    if len(index) and index.dtype == object and type(index[0]) is datetime.date:
        return pd.DatetimeIndex(index)
    return index


def _sorted(distinct: Any, name: str) -> tuple[Any, Ints]:
    """Sort a key's distinct values, and return the new position of each.

    The categories of an ordered categorical keep their order.
    """
    if not len(distinct):
        raise InputError(Arg("by"), f" has no values in {name!r}. Give each row one.")
    values = _plain(distinct)
    is_ordered = getattr(distinct.dtype, "ordered", False)
    try:
        order = (distinct if is_ordered else values).argsort()
    except TypeError:
        raise InputError(
            Arg("by"),
            f" mixes values of several types in {name!r}, such as numbers and text, which cannot "
            "be sorted. Convert them to one type.",
        ) from None
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order))
    coordinates = values.take(order)
    if isinstance(coordinates.dtype, pd.StringDtype):
        coordinates = coordinates.astype(object)
    return coordinates.rename(name), ranks


def _compact(coordinates: Any) -> Any:
    """Return consecutive integers as a range, which is small to send and quick to search."""
    if coordinates.dtype.kind != "i" or not coordinates.is_monotonic_increasing:
        return coordinates
    span = range(coordinates[0], int(coordinates[-1]) + 1)
    return pd.RangeIndex(span) if span.stop - span.start == len(coordinates) else coordinates


def _find_lazy_values(columns: dict[str, Any]) -> dict[str, Any]:
    """Return the distinct values of each lazy column. All are read in one pass."""
    if not columns:
        return {}
    shards = shards_class().of_dask(
        _distinct_values, len(columns), **{f"by[{name}]": columns[name] for name in columns}
    )
    found = shards.aggregate("coordinates", list, _unite).unwrap()
    return dict(zip(columns, found, strict=True))


def _distinct_values(**columns: Any) -> list[Any]:
    return [_factorize(column, name)[1] for name, column in columns.items()]


def _unite(parts: list[list[Any]]) -> list[Any]:
    """Merge the distinct values that several shards found in each column."""
    united = []
    for indexes in zip(*parts, strict=True):
        # An empty index may be of another type, which would change that of the values.
        first, *others = [index for index in indexes if len(index)] or indexes
        united.append(_factorize(first.append(others), "by")[1])
    return united
