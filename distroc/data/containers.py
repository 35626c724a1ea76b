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
        """Return the data of a table with one column, with shape (rows,)."""
        if self.data.ndim == 1:
            return self.data
        return by_position(self.data)[:, [0]].squeeze(axis=1)

    def take(self, columns: list[int]) -> "ScoreColumns":
        """Return the columns at these positions."""
        if columns == list(range(self.n_columns)):
            return self
        names = [self.names[column] for column in columns] if self.names else None
        return ScoreColumns(by_position(self.data)[:, columns], names)


def _is_frame(data: Any) -> bool:
    return hasattr(data, "iloc")


def by_position(data: Any) -> Any:
    """Return what indexes an array, a frame or a series by position."""
    return data.iloc if _is_frame(data) else data


def library_of(value: object) -> str:
    """Name the package of a value's type, such as "polars", without importing any."""
    return type(value).__module__.partition(".")[0]


def as_table(y_score: Any, argument: str = "y_score", *, rows_like: Any = None) -> ScoreColumns:
    """Take any container of shape (rows,) or (rows, columns) apart into data and column names.

    `argument` names it in messages. `rows_like` is the truth, whose dimension tells which one of
    an xarray object holds the rows.
    """
    if argument != "X" and _has_nested_cells(y_score, argument):
        return _from_nested_cells(y_score, argument)

    data = y_score
    names = None
    if library_of(data) == "xarray":
        data, names = _from_xarray(data, getattr(rows_like, "dims", ()))
    elif library_of(data) in ("polars", "pyarrow"):
        data = _from_arrow(data)
    elif isinstance(data, dict):
        is_one_row = not any(map(np.ndim, data.values()))
        data = pd.DataFrame(data, index=[0] if is_one_row else None)

    if _is_frame(data):
        names = list(data.columns) if data.ndim == 2 else [data.name]
    elif not is_lazy(data):
        data = _to_numpy(data, argument)
    if data.ndim not in (1, 2):
        found = f"has {data.ndim} dimensions" if data.ndim else f"is one {type(y_score).__name__}"
        raise InputError(
            f"{argument} {found}. Give one value, or a row of values, for each sample."
        )
    if names is not None and (names == [None] or names == list(range(len(names)))):
        # pandas numbers the columns that nobody named with a RangeIndex.
        is_default = isinstance(getattr(data, "columns", None), pd.RangeIndex)
        return ScoreColumns(data, None, numbered=len(names) > 1 and not is_default)
    return ScoreColumns(data, names)


def _from_arrow(data: Any) -> Any:
    """Convert a polars or Arrow object to pandas."""
    if hasattr(data, "collect"):
        data = data.collect()
    data = data.to_pandas()
    if data.ndim == 2 and list(data) == [f"column_{k}" for k in range(data.shape[1])]:
        data.columns = pd.RangeIndex(data.shape[1])  # polars numbered them, not the user
    return data


def cells_of(frame: Any, name: str) -> Any:
    """Return a frame's column of this name, or else the frame.

    If the column holds lists of scores, and another the lists of their classes, return records.
    """
    names = list(getattr(frame, "column_names", getattr(frame, "columns", ())))
    if name not in names:
        return frame
    if is_lazy(frame):
        return frame[name]
    for other in set(NAME_LISTS).intersection(names):
        import pyarrow as pa

        from distroc.data.vectors import as_records, ranked_lists

        table = pa.table({other: _to_arrow(frame[other]), name: _to_arrow(frame[name])})
        if ranked_lists(table.schema):
            return as_records(*table.columns)
    return frame[name]


def _to_arrow(column: Any) -> Any:
    import pyarrow as pa

    column = column.to_arrow() if library_of(column) == "polars" else column
    return column if library_of(column) == "pyarrow" else pa.array(column)


def _has_nested_cells(values: Any, argument: str) -> bool:
    """Tell whether each row is a record or a list of records, or is a list in a column's cell."""
    is_column = (
        library_of(values) in ("pandas", "polars", "pyarrow", "numpy")
        and getattr(values, "ndim", 1) == 1
        and not hasattr(values, "columns")
    )
    if not (is_column or isinstance(values, list | tuple)) or not hasattr(values, "__len__"):
        return False
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return False
    first: Any = next(iter(values), None)
    if hasattr(first, "as_py"):
        first = first.as_py()
    if isinstance(first, dict):
        return True
    if isinstance(first, str):
        return is_column and argument == "y_score" and first.startswith("[")
    if not (isinstance(first, list | tuple | np.ndarray) or library_of(first) == "polars"):
        return False
    has_records = getattr(first, "ndim", 1) > 0 and isinstance(next(iter(first), None), dict)
    return is_column or has_records


def _from_nested_cells(values: Any, argument: str) -> ScoreColumns:
    """Spread each row's list or records over a column for each class."""
    import pyarrow as pa

    from distroc.data.vectors import Vector

    try:
        column = _to_arrow(values)
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"the rows of {argument} differ in form: {error}.") from None
    vector = Vector.of(column)
    if vector is None:
        raise InputError(
            f"{argument} holds {column.type} in each row. Give a list of numbers, or of records "
            "with one class and one number, such as a 'label' and a 'score'."
        )
    numbers = vector.numbers(column, argument)
    return ScoreColumns(numbers, vector.labels, is_ordered=vector.labels is None)


def _from_xarray(array: Any, row_dims: tuple[Any, ...]) -> tuple[Any, list[Any] | None]:
    """Return the data of a DataArray or Dataset with its rows first, and its columns' names."""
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
    """Convert a PyTorch tensor, also one with a gradient, on a GPU, or of type bfloat16."""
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
    """Return one value per row, as a NumPy array, a pandas series, or a Dask array or series."""
    table = as_table(values, argument)
    if table.n_columns != 1:
        raise InputError(
            f"{argument} has {table.n_columns} columns. Give one value for each sample."
        )
    return table.column()


def to_floats(values: Any, argument: str) -> Floats:
    """Return the values in float64, with NaN where one is missing. It may share their memory."""
    if _is_frame(values):
        values = _frame_to_numpy(values)
    array = _to_numpy(values, argument)
    if array.dtype.kind in "biuf":
        check_fits_float64(array, argument)
        return array.astype(np.float64, copy=False)
    cells = np.where(pd.isna(array), np.nan, array.astype(object))
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        index, value = next(cell for cell in np.ndenumerate(cells) if not _is_number(cell[1]))
        column = f", column {index[1]}" if cells.ndim > 1 else ""
        raise RowError(
            index[0],
            f"has {value!r} in {argument}{column}. Give real numbers only.",
            argument=argument,
        ) from None


def _frame_to_numpy(frame: Any) -> Any:
    """Convert a frame or series. Numbers that float64 might round keep their type, for a check."""
    dtypes = np.ravel(frame.dtypes)
    kinds = {dtype.kind for dtype in dtypes}
    if any(dtype.type is np.longdouble for dtype in dtypes):
        return frame.to_numpy()
    if kinds <= set("iu") and frame.notna().all(axis=None):
        return frame.to_numpy(np.int64)
    if kinds <= set("biuf"):
        return frame.to_numpy(np.float64, na_value=np.nan)
    return frame.to_numpy(object)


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
