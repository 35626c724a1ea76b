"""Reads the cost of each kind of error from a CSV or xlsx file."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from distroc.data.columns import is_unnamed
from distroc.data.labels import (
    MAX_CLASSES,
    DecisionSpace,
    Label,
    LabelIndex,
    as_label,
    check_class_count,
    folded,
    grouped,
    spelling_key,
    tidy,
)
from distroc.data.rows import MISSING, factorize
from distroc.errors import Arg, InputError, LimitError, listing
from distroc.io.cost_axes import Axis, axis_named, is_transposed, names_in_corner
from distroc.io.formats.tables import Cells
from distroc.io.formats.text import TextTable, holds_words, looks_numeric, to_target, typed_labels
from distroc.io.identifiers import is_identifier
from distroc.io.paths import Dialect, formats, locate
from distroc.io.select_columns import refuse_vectors
from distroc.kernels.arrays import Bools, Floats, Ints
from distroc.storage.location import PathOrUrl, StorageOptions

_Table = tuple[list[str], list[Label], Floats]  # the classes, the actions and the costs

_DECLARING = (" An action that is no class must be among ", Arg("actions"), ".")
_FORMS = """\
Write a row for each true class and a column for each predicted class, or a row for each pair:
    true,cat,dog        true,pred,cost
    cat,0,1             cat,dog,1
    dog,5,0             dog,cat,5"""


def read_costs(
    path: PathOrUrl,
    actions: Iterable[Label] | None = None,
    *,
    encoding: str = "utf-8",
    sep: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    storage_options: StorageOptions = None,
) -> pd.DataFrame:
    """Read a cost matrix from a CSV, TSV or xlsx file.

    The file holds a labelled matrix with a row for each true class and a column for each
    predicted class, or the columns `true`, `pred` and `cost` (or the like, such as `outcome` and
    `decision`). A matrix whose captions say that it is the other way round is read so.
    A correct decision costs 0 unless the file says otherwise; every error needs a cost. Negative
    costs are gains.

    Parameters
    ----------
    path : str or path
        A path or fsspec URL.
    actions : sequence, optional
        Those that the file may price, beside the classes or in their place. Without them, a
        column that is no class is an error.
    encoding, sep, decimal, sheet
        How the file was saved, as in `read_scores`.
    storage_options : dict, optional
        Passed to the fsspec file system of a URL.

    Returns
    -------
    pandas.DataFrame
        The costs, over `true` and `pred`. The classes come in the order of the rows.

    See Also
    --------
    optimize : Takes the result as its costs.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import distroc as dr
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "costs.csv")
    ...     _ = path.write_text("true,pred,cost\\nill,well,20\\nwell,ill,1\\n")
    ...     dr.read_costs(path)  # doctest: +NORMALIZE_WHITESPACE
    pred  ill  well
    true
    ill   0.0  20.0
    well  1.0   0.0
    """
    file = locate(path, storage_options, "path", Dialect(encoding, sep, decimal, sheet))
    if file.format not in ("text", "xlsx"):
        raise InputError(f"{file.name} is not a CSV, TSV or xlsx file. Save the costs as one.")
    if isinstance(actions, str):
        actions = [actions]
    declared = [as_label(action) for action in actions or ()]
    is_header = partial(_is_header, declared)
    table = formats()[file.format].open(file, is_header, lambda sheet: sheet.recognised)
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows of costs. {_FORMS}")
    names, columns, costs = (_read_pairs if _is_long(table.names) else _read_matrix)(
        table, declared
    )
    if len(names) < 2:
        raise InputError(f"{table.name} has only the class {listing(names)}. {_FORMS}")
    labels = dict(zip(names, typed_labels(names), strict=True))
    preds = [labels.get(name, name) if isinstance(name, str) else name for name in columns]
    return pd.DataFrame(costs, pd.Index(labels.values(), name="true"), pd.Index(preds, name="pred"))


def _actions(classes: list[str], written: Sequence[str], declared: list[Label]) -> list[Label]:
    """Those that a file must price, given the names that it has written for them."""
    index, others = LabelIndex(classes), LabelIndex(declared)
    present = {others.of_name(name) for name in written}
    own = {index.of_name(action) for action in declared} - {None}
    extra = [a for at, a in enumerate(declared) if at in present and index.of_name(a) is None]
    if not own and (not extra or any(index.of_name(name) is not None for name in written)):
        return [*classes, *extra]
    return [*(name for at, name in enumerate(classes) if at in own), *extra]


def _own_cells(classes: list[str], actions: list[Label]) -> Bools:
    return DecisionSpace(tuple(classes), tuple(actions)).is_hit


def _pair_columns(names: Cells) -> list[list[int]]:
    """Find the columns that may hold a pair's true class, its decision and its cost."""
    axes = [axis_named(name) for name in names]
    plain = [folded(name) for name in names]

    def places(axis: Axis, usual_name: str) -> list[int]:
        usual = [at for at, name in enumerate(plain) if name == usual_name]
        return usual or [at for at, found in enumerate(axes) if found is axis]

    truths = places(Axis.TRUTH, "true") or places(Axis.OUTCOME, "y")
    costs = [at for at, name in enumerate(plain) if name == "cost"]
    return [truths, places(Axis.DECISION, "pred"), costs]


def _is_long(names: Cells) -> bool:
    return all(_pair_columns(names))


def _is_header(declared: list[Label], cells: Cells, below: Sequence[Cells]) -> bool:
    """A matrix's header names the classes that start or end the rows below it."""
    starts = {spelling_key(cell) for row in below for cell in islice(filter(None, row), 2)}
    if axis_named(next(filter(None, reversed(cells)), "")) is not Axis.UNKNOWN:
        starts |= {spelling_key(next(filter(None, reversed(row)), "")) for row in below}
    starts |= set(map(spelling_key, declared))
    return _is_long(cells) or len(starts.intersection(map(spelling_key, cells))) > 1


def _texts(table: TextTable, column: int) -> list[str]:
    return [tidy(cell) for cell in table.cells.column(column).to_pylist()]


def _labels(table: TextTable, column: int) -> tuple[Ints, list[str]]:
    """Each row's index into the column's classes, and those classes."""
    codes, names = factorize(to_target(table.cells.column(column), None))
    if (codes == MISSING).any():
        raise InputError(
            f"{table.where(int(codes.argmin()))} has no class in column "
            f"{table.names[column] or column + 1!r}. Fill it in, or remove the row."
        )
    check_class_count(len(names))
    return codes, names


def _first_repeat(codes: Ints) -> int | None:
    repeats = pd.Index(codes).duplicated()
    return int(repeats.argmax()) if repeats.any() else None


def _costs(table: TextTable, names: list[str], on_diagonal: Bools) -> Floats:
    """The columns as finite numbers, with 0 for an empty cell on the diagonal."""
    refuse_vectors(table, names)
    costs = table.numbers(names)
    for row, column in np.argwhere(~np.isfinite(costs)).tolist():
        text = table.column(names[column])[row].as_py().strip()
        if text or not on_diagonal[row, column]:
            raise InputError(
                f"{table.where(row)} has {repr(text) if text else 'no cost'} in column "
                f"{names[column]!r}. Write a finite number: 0 if it costs nothing."
            )
        costs[row, column] = 0
    return costs


def _read_pairs(table: TextTable, declared: list[Label]) -> _Table:
    candidates = _pair_columns(table.names)
    for places in candidates:
        if len(places) > 1:
            alike = listing(dict.fromkeys(folded(table.names[at]) for at in places))
            raise InputError(f"{table.name} has more than one column {alike}. Keep one.")
    (true,), (pred,), (cost,) = candidates
    (trues, true_names), (preds, pred_names) = _labels(table, true), _labels(table, pred)
    is_declared = LabelIndex(declared).of_name
    names = _shared_classes(true_names, [n for n in pred_names if is_declared(n) is None])
    actions = _actions(names, pred_names, declared)
    classes, index = LabelIndex(names), LabelIndex(actions, "action")
    trues = np.take([classes.require(name, table.name) for name in true_names], trues)
    preds = np.take([index.require(name, table.name) for name in pred_names], preds)
    pairs = trues * len(actions) + preds
    if (row := _first_repeat(pairs)) is not None:
        raise InputError(
            f"{table.where(row)} repeats the cost of true {names[trues[row]]!r}, predicted "
            f"{actions[preds[row]]!r} from {table.place_of(int(np.argmax(pairs == pairs[row])))}. "
            "Keep one of them."
        )
    own = _own_cells(names, actions)
    costs = np.where(own, 0, np.nan)
    costs[trues, preds] = _costs(table, [table.names[cost]], own[trues, preds, None])[:, 0]
    if np.isnan(costs).any():
        true, pred = divmod(int(np.isnan(costs).argmax()), len(actions))
        raise InputError(
            f"{table.name} has no cost for true {names[true]!r}, predicted {actions[pred]!r}; its "
            f"classes are {listing(names)}. Add a row for it: 0 if it costs nothing.",
            *_DECLARING * (not set(pred_names) <= set(true_names)),
        )
    return names, actions, costs


def _shared_classes(true_names: list[str], pred_names: list[str]) -> list[str]:
    """Spellings of one name are one class, unless each is both a true and a predicted one."""
    both = set(true_names) & set(pred_names)
    spellings = grouped(dict.fromkeys(true_names + pred_names), spelling_key).values()
    names = [name for alike in spellings for name in [n for n in alike if n in both] or alike[:1]]
    check_class_count(len(names))
    return names


def _read_matrix(table: TextTable, declared: list[Label]) -> _Table:
    if table.n_rows > MAX_CLASSES:
        raise LimitError(
            f"{table.name} has {table.n_rows:,} rows, and the limit is {MAX_CLASSES:,} classes. "
            + _FORMS
        )
    used = _matrix_columns(table, declared)
    corner, *columns = (table.names[at] for at in used)
    known = set(map(spelling_key, [*_texts(table, used[0]), *declared]))
    labelled = known & set(map(spelling_key, columns))
    # With a number in the corner, `0,1,2 / 1,0,1 / 2,1,0` would pass for the classes 1 and 2.
    if looks_numeric(corner) or not labelled:
        raise InputError(
            f"{table.name} does not name the classes of its rows and columns.",
            *_DECLARING,
            f" {_FORMS}",
        )
    codes, names = _labels(table, used[0])
    if (row := _first_repeat(codes)) is not None:
        name = names[codes[row]]
        raise InputError(f"{table.where(row)} repeats the true class {name!r}. Keep one row.")
    transposed = _rows_are_decisions(table, used[0], names, columns, declared)
    if transposed:
        return _read_transposed(table, names, columns, declared)
    actions = _actions(names, columns, declared)
    typed = dict[Label, Label](zip(names, typed_labels(names), strict=True))
    index = LabelIndex([typed.get(a, a) for a in actions], "action" if declared else "class")
    # The others are notes.
    columns = [n for n in columns if index.of_name(n) is not None or table.may_hold_numbers(n)]
    scored = {index.of_name(column) for column in columns}
    for at, name in enumerate(actions):
        if at not in scored:
            raise InputError(
                f"{table.where(names.index(str(name)))} is for the class {name!r}, which is none "
                f"of the columns {listing(columns)}. Give each class a row and a column of the "
                "same name."
            )
    try:
        order = index.order_of(columns, f"the header of {table.name}")
    except InputError as error:
        raise InputError(error, *_DECLARING * (None in scored)) from None
    costs = _costs(table, [columns[at] for at in order], _own_cells(names, actions))
    if transposed is None and actions == names and (costs != costs.T).any():
        captions = listing(filter(None, [corner, _caption_above(table, used[0])]))
        raise InputError(
            f"{table.name} has the caption {captions}, which does not say whether the rows are the "
            "true or the predicted classes. Write 'true' in the corner if they are the true ones, "
            "and else 'pred/true'."
        )
    return names, actions, costs


def _matrix_columns(table: TextTable, declared: list[Label]) -> list[int]:
    """Find the columns in use, less an index, with the one that names the rows first."""
    stored = table.names[: len(table.names) - len(table.index_names)]
    used = [at for at, name in enumerate(stored) if name or any(_texts(table, at))]
    if len(used) < 2:
        return used
    if _names_the_rows(table, used[-1], used[0]):
        return [used[-1], *used[1 if _is_index(table, used[0]) else 0 : -1]]
    second_name = table.names[used[1]]
    has_spare = len(used) == table.n_rows + 2  # an index, or else a column of notes
    if declared:  # or else the costs of an action, beside whole numbers as classes
        is_truth = axis_named(second_name) is Axis.TRUTH
        has_spare = is_truth or holds_words(table.cells.column(used[1]))
    if has_spare and _is_index(table, used[0]) and not looks_numeric(second_name):
        return used[1:]
    return used


def _names_the_rows(table: TextTable, last: int, first: int) -> bool:
    """Tell whether the last column holds the classes, which are usually in the first."""
    name = table.names[last]
    if holds_words(table.cells.column(first)) or axis_named(table.names[first]) is Axis.TRUTH:
        return False
    if looks_numeric(name) or folded(name) in map(folded, _texts(table, first)):
        return False
    if axis_named(name) is Axis.TRUTH:
        return True
    header = {folded(other) for at, other in enumerate(table.names) if at != last}
    may_name_rows = axis_named(name) is not Axis.UNKNOWN or holds_words(table.cells.column(last))
    return may_name_rows and set(map(folded, _texts(table, last))) <= header


def _caption_above(table: TextTable, label_column: int) -> str | None:
    """Find a caption above the columns that says what they are. Any other text is a title."""
    start = label_column + 1 if label_column + 1 < len(table.names) else 0
    telling = (Axis.TRUTH, Axis.OUTCOME, Axis.DECISION)
    return next((cell for cell in table.above[start:] if axis_named(cell) in telling), None)


def _rows_are_decisions(
    table: TextTable, label_column: int, rows: list[str], columns: list[str], declared: list[Label]
) -> bool | None:
    """Tell whether the matrix is transposed. Return `None` if that is in doubt."""
    rows_name, columns_name = names_in_corner(table.names[label_column])
    columns_name = columns_name or _caption_above(table, label_column)
    transposed = is_transposed(rows_name or None, columns_name)
    if not transposed or columns_name:
        return transposed
    # A lone `pred` in the corner may head the first column or, as pandas prints it, the first row.
    actions = LabelIndex(declared)
    classes = LabelIndex(columns)
    if any(actions.of_name(row) is not None and classes.of_name(row) is None for row in rows):
        return True
    return None


def _read_transposed(
    table: TextTable, rows: list[str], columns: list[str], declared: list[Label]
) -> _Table:
    """Read a matrix with a row for each decision, and a column for each true class."""
    classes = [name for name in columns if table.may_hold_numbers(name)]
    if len(set(classes)) < len(classes):
        raise InputError(f"{table.name} repeats a true class among {listing(classes)}. Keep one.")
    actions = _actions(classes, rows, declared)
    index = LabelIndex(actions, "action" if declared else "class")
    order = index.order_of(rows, f"the first column of {table.name}")
    on_diagonal = _own_cells(classes, actions).T[np.argsort(order)]
    return classes, actions, _costs(table, classes, on_diagonal)[order].T


def _is_index(table: TextTable, column: int) -> bool:
    """Whether a column only numbers the rows, as pandas and R do unless told not to."""
    numbers = [str(number) for number in range(table.n_rows + 1)]
    name, counts = table.names[column], _texts(table, column) in (numbers[:-1], numbers[1:])
    return counts and (is_unnamed(name) or is_identifier(name))
