"""Reads the cost of each kind of error from a CSV or xlsx file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from distroc.engine.location import PathOrUrl, StorageOptions
from distroc.errors import InputError, listing
from distroc.inputs.cells import looks_numeric, typed_labels
from distroc.inputs.csv_files import read_csv
from distroc.inputs.files import locate
from distroc.inputs.labels import LabelIndex, check_class_count, folded, tidy
from distroc.inputs.score_columns import is_unnamed
from distroc.inputs.text_tables import Cells, TextTable
from distroc.inputs.workbooks import read_workbook
from distroc.kernels.arrays import Floats

_LONG_NAMES = ("true", "pred", "cost")
_FORMS = """\
Write a row for each true class and a column for each predicted class, or a row for each pair:
    true,cat,dog        true,pred,cost
    cat,0,1             cat,dog,1
    dog,5,0             dog,cat,5"""


def read_costs(path: PathOrUrl, *, storage_options: StorageOptions = None) -> pd.DataFrame:
    """Read a cost matrix from a CSV, TSV or xlsx file.

    The file holds a labelled matrix with a row for each true class and a column for each
    predicted class, or the columns `true`, `pred` and `cost`. A correct decision costs 0 unless
    the file says otherwise; every error needs a cost. Negative costs are gains.

    Parameters
    ----------
    path : str or path
        A path or fsspec URL.
    storage_options : dict, optional
        Passed to the fsspec file system of a URL.

    Returns
    -------
    pandas.DataFrame
        The costs, over `true` and `pred`. Both axes have the classes in the order of the rows.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "costs.csv")
    ...     _ = path.write_text("true,pred,cost\\nill,well,20\\nwell,ill,1\\n")
    ...     read_costs(path)  # doctest: +NORMALIZE_WHITESPACE
    pred  ill  well
    true
    ill   0.0  20.0
    well  1.0   0.0
    """
    file = locate(path, storage_options, "path")
    if file.format not in ("text", "xlsx"):
        raise InputError(f"{file.name} is not a CSV, TSV or xlsx file. Save the costs as one.")
    if file.format == "xlsx":
        table = read_workbook(file, _is_header, fits=lambda sheet: sheet.recognised)
    else:
        table = read_csv(file, _is_header)
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows of costs. {_FORMS}")
    names, costs = _read_pairs(table) if _is_long(table.names) else _read_matrix(table)
    if len(names) < 2:
        raise InputError(f"{table.name} has only the class {listing(names)}. {_FORMS}")
    labels = list(typed_labels(names))
    return pd.DataFrame(costs, pd.Index(labels, name="true"), pd.Index(labels, name="pred"))


def _is_long(names: Cells) -> bool:
    return set(_LONG_NAMES) <= set(map(folded, names))


def _is_header(cells: Cells, below: Sequence[Cells]) -> bool:
    """A matrix's header names the classes that start the rows below it."""
    starts = {folded(cell) for row in below for cell in [*filter(None, row)][:2]}
    return _is_long(cells) or len(starts.intersection(map(folded, cells))) > 1


def _texts(table: TextTable, column: int) -> list[str]:
    return [tidy(cell) for cell in table.cells.column(column).to_pylist()]


def _labels(table: TextTable, column: int) -> list[str]:
    texts = _texts(table, column)
    if "" in texts:
        raise InputError(
            f"{table.where(texts.index(''))} has no class in column "
            f"{table.names[column] or column + 1!r}. Fill it in, or remove the row."
        )
    return texts


def _costs(table: TextTable, names: list[str], on_diagonal: Sequence[Sequence[bool]]) -> Floats:
    """The columns as finite numbers, with 0 for an empty cell on the diagonal."""
    costs = table.numbers(names)
    for row, column in np.argwhere(~np.isfinite(costs)).tolist():
        text = table.column(names[column])[row].as_py().strip()
        if text or not on_diagonal[row][column]:
            raise InputError(
                f"{table.where(row)} has {repr(text) if text else 'no cost'} in column "
                f"{names[column]!r}. Write a finite number: 0 if it costs nothing."
            )
        costs[row, column] = 0
    return costs


def _read_pairs(table: TextTable) -> tuple[list[str], Floats]:
    header = [folded(name) for name in table.names]
    if repeated := [name for name in _LONG_NAMES if header.count(name) > 1]:
        raise InputError(f"{table.name} has more than one column {listing(repeated)}. Keep one.")
    true, pred, cost = map(header.index, _LONG_NAMES)
    trues, preds = _labels(table, true), _labels(table, pred)
    pairs = list(zip(trues, preds, strict=True))
    values = _costs(table, [table.names[cost]], [[a == b] for a, b in pairs])[:, 0]
    rows: dict[tuple[str, str], int] = {}
    for row, pair in enumerate(pairs):
        if rows.setdefault(pair, row) != row:
            raise InputError(
                f"{table.where(row)} repeats the cost of true {pair[0]!r}, predicted {pair[1]!r} "
                f"from {table.place_of(rows[pair])}. Keep one of them."
            )
    names = list(dict.fromkeys(trues + preds))
    check_class_count(len(names))
    costs = np.zeros((len(names), len(names)))
    for at in np.ndindex(costs.shape):
        pair = names[at[0]], names[at[1]]
        if pair in rows:
            costs[at] = values[rows[pair]]
        elif at[0] != at[1]:
            raise InputError(
                f"{table.name} has no cost for true {pair[0]!r}, predicted {pair[1]!r}; its "
                f"classes are {listing(names)}. Add a row for it: 0 if it costs nothing."
            )
    return names, costs


def _read_matrix(table: TextTable) -> tuple[list[str], Floats]:
    used = [at for at, name in enumerate(table.names) if name or any(_texts(table, at))]
    if len(used) == table.n_rows + 2 and _is_index(table, used[0]):
        used = used[1:]
    corner, *columns = (table.names[at] for at in used)
    labelled = set(map(folded, columns)) & set(map(folded, _texts(table, used[0])))
    # With a number in the corner, `0,1,2 / 1,0,1 / 2,1,0` would pass for the classes 1 and 2.
    if looks_numeric(corner) or not labelled:
        raise InputError(
            f"{table.name} does not name the classes of its rows and columns. {_FORMS}"
        )
    names = _labels(table, used[0])
    for row, name in enumerate(names):
        if names.index(name) != row:
            raise InputError(f"{table.where(row)} repeats the true class {name!r}. Keep one row.")
    index = LabelIndex(typed_labels(names))
    notes = [n for n in columns if index.of_name(n) is None and not table.may_hold_numbers(n)]
    columns = [name for name in columns if name not in notes]
    scored = {index.of_name(column) for column in columns}
    for row, name in enumerate(names):
        if row not in scored:
            raise InputError(
                f"{table.where(row)} is for the class {name!r}, which is none of the columns "
                f"{listing(columns)}. Give each class a row and a column of the same name."
            )
    order = index.order_of(columns, f"the header of {table.name}")
    diagonal = np.eye(len(names), dtype=bool).tolist()
    return names, _costs(table, [columns[at] for at in order], diagonal)


def _is_index(table: TextTable, column: int) -> bool:
    """Whether a column only numbers the rows, as pandas and R do unless told not to."""
    numbers = [str(number) for number in range(table.n_rows + 1)]
    return is_unnamed(table.names[column]) and _texts(table, column) in (numbers[:-1], numbers[1:])
