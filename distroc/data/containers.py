"""Takes lists, NumPy, pandas, polars, xarray and Dask objects apart into data and names."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.columns import NAME_LISTS
from distroc.data.deferred import pd
from distroc.errors import InputError, RowError
from distroc.kernels.arrays import Array, Floats
from distroc.parallel import is_lazy


@dataclass(frozen=True)
class ScoreColumns:
    """Rows of scores: a NumPy array, a pandas frame, or a Dask array or frame."""

    data: Any
    names: list[Any] | None  # None for unnamed columns
    numbered: bool = False  # whether the columns were given the names 0, 1, … on purpose
    is_ordered: bool = True  # records are not, so only their names can tell their classes

    @property
    def n_columns(self) -> int:
        if self.data.ndim == 1:
            return 1
        return len(self.data.columns) if _is_frame(self.data) else int(self.data.shape[1])

    def column(self) -> Any:
        """The data of a table with one column, in one dimension."""
        if self.data.ndim == 1:
            return self.data
        return (self.data.iloc if _is_frame(self.data) else self.data)[:, [0]].squeeze(axis=1)

    def take(self, columns: list[int]) -> "ScoreColumns":
        names = self.names and [self.names[column] for column in columns]
        if columns == list(range(self.n_columns)):
            return self
        picker = self.data.iloc if _is_frame(self.data) else self.data
        return ScoreColumns(picker[:, columns], names)


def _is_frame(data: Any) -> bool:
    return hasattr(data, "iloc")


def library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def as_table(y_score: Any, argument: str = "y_score", *, rows_like: Any = None) -> ScoreColumns:
    """`rows_like` is the target, whose dimension tells the rows of an xarray object."""
    names, given = None, type(y_score).__name__
    if argument != "X" and (cells := _unpacked(y_score, argument)):
        return cells
    if library_of(y_score) == "xarray":
        y_score, names = _from_xarray(y_score, getattr(rows_like, "dims", ()))
    elif library_of(y_score) in ("polars", "pyarrow"):
        y_score = (y_score.collect() if hasattr(y_score, "collect") else y_score).to_pandas()
        if y_score.ndim == 2 and list(y_score) == [f"column_{k}" for k in range(y_score.shape[1])]:
            y_score.columns = pd.RangeIndex(y_score.shape[1])  # polars' own numbering
    elif isinstance(y_score, dict):
        y_score = pd.DataFrame(y_score, index=None if any(map(np.ndim, y_score.values())) else [0])

    if _is_frame(y_score):
        names = list(y_score.columns) if y_score.ndim == 2 else [y_score.name]
    elif not is_lazy(y_score):
        y_score = _to_numpy(y_score, argument)
    if y_score.ndim not in (1, 2):
        found = f"has {y_score.ndim} dimensions" if y_score.ndim else f"is one {given}"
        raise InputError(
            f"{argument} {found}. Give one value, or a row of values, for each sample."
        )
    if names is not None and (names == [None] or names == list(range(len(names)))):
        # What pandas calls columns that nobody named, unless it is not its own numbering.
        default = isinstance(getattr(y_score, "columns", None), pd.RangeIndex)
        return ScoreColumns(y_score, None, numbered=len(names) > 1 and not default)
    return ScoreColumns(y_score, names)


def cells_of(frame: Any, name: str) -> Any:
    """A frame's column of this name, if it has one; with the names beside lists of scores."""
    names = list(getattr(frame, "column_names", getattr(frame, "columns", ())))
    if name not in names:
        return frame
    for other in set(NAME_LISTS).intersection(names) if not is_lazy(frame) else ():
        import pyarrow as pa

        from distroc.data.vectors import as_records, ranked_lists

        table = pa.table({own: _to_arrow(frame[own]) for own in (other, name)})
        if ranked_lists(table.schema):
            return as_records(*table.columns)
    return frame[name]


def _to_arrow(column: Any) -> Any:
    import pyarrow as pa

    column = column.to_arrow() if library_of(column) == "polars" else column
    return column if library_of(column) == "pyarrow" else pa.array(column)


def _unpacked(values: Any, argument: str) -> ScoreColumns | None:
    """The table of a column that has a row's list or records in each cell."""
    is_column = library_of(values) in ("pandas", "polars", "pyarrow", "numpy") and (
        getattr(values, "ndim", 1) == 1 and not hasattr(values, "columns")
    )
    if not (is_column or isinstance(values, list | tuple)) or not hasattr(values, "__len__"):
        return None
    first: Any = next(iter(values), None)
    first = first.as_py() if hasattr(first, "as_py") else first
    is_list = isinstance(first, list | tuple | np.ndarray) or library_of(first) == "polars"
    has_records = (
        is_list and getattr(first, "ndim", 1) > 0 and isinstance(next(iter(first), 0), dict)
    )
    is_list |= argument == "y_score" and isinstance(first, str) and first.startswith("[")
    if not (isinstance(first, dict) or has_records or (is_column and is_list)):
        return None
    import pyarrow as pa

    from distroc.data.vectors import Vector

    try:
        column = _to_arrow(values)
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"the rows of {argument} differ in form: {error}.") from None
    if (vector := Vector.of(column)) is None:
        raise InputError(
            f"{argument} holds {column.type} in each row. Give a list of numbers, or of records "
            "with one class and one number, such as a 'label' and a 'score'."
        )
    return ScoreColumns(
        vector.numbers(column, argument), vector.labels, is_ordered=vector.labels is None
    )


def _from_xarray(array: Any, row_dims: tuple[Any, ...]) -> tuple[Any, list[Any] | None]:
    if hasattr(array, "data_vars"):
        array = array.to_dataarray("label").transpose(..., "label")
    if array.ndim != 2:
        return array.data, [array.name]
    has_rows_last = array.dims[1] in row_dims and array.dims[0] not in row_dims
    if has_rows_last or array.dims[0] == "label":
        array = array.transpose()
    classes = array.dims[1]
    return array.data, array[classes].values.tolist() if classes in array.coords else None


def _from_tensor(tensor: Any) -> Any:
    """PyTorch gives NumPy no tensor with a gradient, on a GPU, or of a type such as bfloat16."""
    tensor = tensor.detach().cpu()
    try:
        return tensor.numpy()
    except TypeError:
        return tensor.float().numpy()


def _to_numpy(values: Any, argument: str) -> Array:
    if hasattr(values, "requires_grad"):
        return np.asarray(_from_tensor(values))
    if isinstance(values, list | tuple) and values and hasattr(values[0], "requires_grad"):
        values = [_to_numpy(row, argument) for row in values]
    if hasattr(values, "mask") and np.ma.isMaskedArray(values):  # numpy.ma loads slowly
        return np.where(np.ma.getmaskarray(values), None, values.data)  # type: ignore[no-any-return,call-overload]
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the rows of {argument} differ in length. Make them equal.") from None
    # NumPy turns a list that mixes text with NaN or numbers into all text.
    mixed = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.asarray(values, dtype=object) if mixed else array


def as_column(values: Any, argument: str) -> Any:
    """One value per row: a NumPy array, a pandas series, or a Dask array or series."""
    table = as_table(values, argument)
    if table.n_columns != 1:
        raise InputError(
            f"{argument} has {table.n_columns} columns. Give one value for each sample."
        )
    return table.column()


def to_floats(values: Any, argument: str) -> Floats:
    """The values in float64, with NaN where one is missing. It may share their memory."""
    if _is_frame(values):
        kinds = {dtype.kind for dtype in np.ravel(values.dtypes)}
        if any(dtype.type is np.longdouble for dtype in np.ravel(values.dtypes)):
            values = values.to_numpy()
        elif kinds <= set("biuf") and not (kinds <= set("iu") and values.notna().all(axis=None)):
            return np.asarray(values.to_numpy(np.float64, na_value=np.nan))
        else:
            values = values.to_numpy(np.int64 if kinds <= set("iu") else object)
    array = _to_numpy(values, argument)
    if array.dtype.kind in "biuf":
        check_fits_float64(array, argument)
        return array.astype(np.float64, copy=False)
    cells = np.where(pd.isna(array), np.nan, array.astype(object))
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        place, value = next(cell for cell in np.ndenumerate(cells) if not _is_number(cell[1]))
        column = f", column {place[1]}" if place[1:] else ""
        raise RowError(
            place[0],
            f"has {value!r} in {argument}{column}. Give real numbers only.",
            argument=argument,
        ) from None


def check_fits_float64(numbers: Array, argument: str) -> None:
    """Refuse numbers that differ but might tie in float64, in which all work is done."""
    kind = numbers.dtype.kind
    if kind in "iu" and numbers.size and max(numbers.max(), -int(numbers.min())) > 2**53:
        raise InputError(
            f"{argument} holds integers beyond 2^53, which float64 would round together. "
            "Subtract a constant from them, or rank them."
        )
    if kind == "f" and numbers.itemsize > 8:
        with np.errstate(over="ignore"):
            rounded = numbers.astype(np.float64)
        if not np.array_equal(rounded, numbers, equal_nan=True):
            raise InputError(
                f"{argument} holds long doubles, which float64 would round, perhaps together. "
                "Round them with .astype(float), or give their logarithms."
            )


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
