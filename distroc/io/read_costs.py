"""Reads costs from a CSV or xlsx file, which holds a matrix or a row for each pair."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from distroc.data.columns import is_unnamed
from distroc.data.labels import (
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
from distroc.data.readers import MISSING, factorize
from distroc.errors import Arg, InputError, LimitError, Message, listing
from distroc.io.cost_axes import Axis, axis_named, is_transposed, names_in_corner
from distroc.io.find_columns import refuse_vectors
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.text import Cells, holds_words, looks_numeric, typed_labels
from distroc.io.identifiers import is_identifier
from distroc.io.open_table import read_table
from distroc.io.paths import Dialect, locate
from distroc.io.row_columns import to_labels
from distroc.io.table import Table
from distroc.kernels.arrays import Bools, Floats, Ints
from distroc.limits import MAX_CLASSES
from distroc.storage.location import PathOrUrl, StorageOptions

_HOW_TO_DECLARE = Message(" An action that is no class must be among ", Arg("actions"), ".")
_FORMS = """\
Write a row for each true class and a column for each predicted class, or a row for each pair:
    true,cat,dog        true,pred,cost
    cat,0,1             cat,dog,1
    dog,5,0             dog,cat,5"""


class _Costs(NamedTuple):
    classes: list[str]
    actions: list[Label]
    values: Floats  # (classes, actions)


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
    table = read_table(file, partial(_is_header, declared), _has_costs)
    assert isinstance(table, ArrowTable)
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows of costs. {_FORMS}")

    if _lists_pairs(table.names):
        costs = _read_pairs(table, declared)
    else:
        costs = _read_matrix(table, declared)
    if len(costs.classes) < 2:
        raise InputError(f"{table.name} has only the class {listing(costs.classes)}. {_FORMS}")
    rows = pd.Index(typed_labels(costs.classes), name="true")
    columns = pd.Index(_typed_actions(costs.classes, costs.actions), name="pred")
    return pd.DataFrame(costs.values, rows, columns)


def _has_costs(sheet: Table) -> bool:
    return isinstance(sheet, ArrowTable) and sheet.has_wanted_header


def _is_header(declared: list[Label], cells: Cells, below: Sequence[Cells]) -> bool:
    """Tell whether a row heads pairs, or names the classes that start or end the rows below it."""
    if _lists_pairs(cells):
        return True
    last_cell = next(filter(None, reversed(cells)), "")
    last_may_name_rows = axis_named(last_cell) is not Axis.UNKNOWN
    names = list(declared)
    for row in below:
        filled = [cell for cell in row if cell]
        names += filled[:2]  # the first may be an index
        if last_may_name_rows:
            names += filled[-1:]
    return len(_keys(names) & _keys(cells)) > 1


def _keys(names: Iterable[Label]) -> set[str]:
    return set(map(spelling_key, names))


def _typed_actions(classes: list[str], actions: list[Label]) -> list[Label]:
    """Give the actions that are classes the type of the classes, such as `int`."""
    typed: dict[Label, Label] = dict(zip(classes, typed_labels(classes), strict=True))
    return [typed.get(action, action) for action in actions]


def _priced_actions(
    classes: list[str], written: Sequence[str], declared: list[Label]
) -> list[Label]:
    """List the actions that a file must price, given the names that it has `written` for them."""
    class_index = LabelIndex(classes)
    declared_index = LabelIndex(declared)
    in_file = {declared_index.of_name(name) for name in written}
    declared_classes = set()
    others = []
    for position, action in enumerate(declared):
        class_position = class_index.of_name(action)
        if class_position is not None:
            declared_classes.add(classes[class_position])
        elif position in in_file:
            others.append(action)

    if declared_classes:
        return [*(name for name in classes if name in declared_classes), *others]
    prices_a_class = any(class_index.of_name(name) is not None for name in written)
    if others and not prices_a_class:
        return others
    return [*classes, *others]


def _correct_decisions(classes: list[str], actions: list[Label]) -> Bools:
    """Mark the cells, of shape (classes, actions), in which the action is the true class."""
    return DecisionSpace(tuple(classes), tuple(actions)).is_hit


def _read_texts(table: ArrowTable, position: int) -> list[str]:
    return [tidy(cell) for cell in table.cells.column(position).to_pylist()]


def _read_labels(table: ArrowTable, position: int) -> tuple[Ints, list[str]]:
    """Return each row's index into the distinct labels of a column, and those labels."""
    codes, names = factorize(to_labels(table.cells.column(position)))
    if (codes == MISSING).any():
        raise InputError(
            f"{table.where(int(codes.argmin()))} has no class in column "
            f"{table.names[position] or position + 1!r}. Fill it in, or remove the row."
        )
    check_class_count(len(names))
    return codes, names


def _read_values(table: ArrowTable, names: list[str], is_correct: Bools) -> Floats:
    """Read finite costs of shape (rows, columns). An empty cell is 0 where `is_correct`."""
    refuse_vectors(table, names)
    costs: Floats = table.load(names, {})["y_score"]
    for row, column in np.argwhere(~np.isfinite(costs)).tolist():
        text = table.column(names[column])[row].as_py().strip()
        if text or not is_correct[row, column]:
            raise InputError(
                f"{table.where(row)} has {repr(text) if text else 'no cost'} in column "
                f"{names[column]!r}. Write a finite number: 0 if it costs nothing."
            )
        costs[row, column] = 0
    return costs


def _first_repeat(codes: Ints) -> int | None:
    is_repeat = pd.Index(codes).duplicated()
    return int(is_repeat.argmax()) if is_repeat.any() else None


# A row for each pair


def _lists_pairs(names: Cells) -> bool:
    return all(_find_pair_columns(names))


def _find_pair_columns(names: Cells) -> list[list[int]]:
    """Find the positions of the columns that may hold the true class, the decision and the cost."""

    def called(wanted: str) -> list[int]:
        return [position for position, name in enumerate(names) if folded(name) == wanted]

    def meaning(axis: Axis) -> list[int]:
        return [position for position, name in enumerate(names) if axis_named(name) is axis]

    truths = called("true") or meaning(Axis.TRUTH) or called("y") or meaning(Axis.OUTCOME)
    decisions = called("pred") or meaning(Axis.DECISION)
    return [truths, decisions, called("cost")]


def _read_pairs(table: ArrowTable, declared: list[Label]) -> _Costs:
    candidates = _find_pair_columns(table.names)
    for positions in candidates:
        if len(positions) > 1:
            alike = dict.fromkeys(folded(table.names[position]) for position in positions)
            raise InputError(f"{table.name} has more than one column {listing(alike)}. Keep one.")
    true_column, pred_column, cost_column = (positions[0] for positions in candidates)
    true_codes, true_names = _read_labels(table, true_column)
    pred_codes, pred_names = _read_labels(table, pred_column)

    declared_index = LabelIndex(declared)
    pred_classes = [name for name in pred_names if declared_index.of_name(name) is None]
    classes = _merge_classes(true_names, pred_classes)
    actions = _priced_actions(classes, pred_names, declared)
    class_index = LabelIndex(classes)
    action_index = LabelIndex(actions, "action")
    rows = np.take([class_index.require(name, table.name) for name in true_names], true_codes)
    columns = np.take([action_index.require(name, table.name) for name in pred_names], pred_codes)

    pairs = rows * len(actions) + columns
    repeat = _first_repeat(pairs)
    if repeat is not None:
        first = int(np.argmax(pairs == pairs[repeat]))
        raise InputError(
            f"{table.where(repeat)} repeats the cost of true {classes[rows[repeat]]!r}, predicted "
            f"{actions[columns[repeat]]!r} from {table.place_of(first)}. Keep one of them."
        )
    is_correct = _correct_decisions(classes, actions)
    listed = _read_values(table, [table.names[cost_column]], is_correct[rows, columns, np.newaxis])
    costs = np.where(is_correct, 0, np.nan)
    costs[rows, columns] = listed[:, 0]
    if np.isnan(costs).any():
        row, column = np.argwhere(np.isnan(costs))[0]
        raise InputError(
            f"{table.name} has no cost for true {classes[row]!r}, predicted {actions[column]!r}; "
            f"its classes are {listing(classes)}. Add a row for it: 0 if it costs nothing.",
            "" if set(pred_names) <= set(true_names) else _HOW_TO_DECLARE,
        )
    return _Costs(classes, actions, costs)


def _merge_classes(true_names: list[str], pred_names: list[str]) -> list[str]:
    """Merge the spellings of a class, unless each is both a true and a predicted one."""
    in_both = set(true_names) & set(pred_names)
    classes = []
    for alike in grouped(dict.fromkeys(true_names + pred_names), spelling_key).values():
        distinct = [name for name in alike if name in in_both]
        classes += distinct or [alike[0]]
    check_class_count(len(classes))
    return classes


# A matrix


def _read_matrix(table: ArrowTable, declared: list[Label]) -> _Costs:
    if table.n_rows > MAX_CLASSES:
        raise LimitError(
            f"{table.name} has {table.n_rows:,} rows, and the limit is {MAX_CLASSES:,} classes. "
            + _FORMS
        )
    label_column, *cost_columns = _find_matrix_columns(table, declared)
    corner = table.names[label_column]
    columns = [table.names[position] for position in cost_columns]
    is_labelled = _keys([*_read_texts(table, label_column), *declared]) & _keys(columns)
    # With a number in the corner, `0,1,2 / 1,0,1 / 2,1,0` would pass for the classes 1 and 2.
    if looks_numeric(corner) or not is_labelled:
        raise InputError(
            f"{table.name} does not name the classes of its rows and columns.",
            _HOW_TO_DECLARE,
            f" {_FORMS}",
        )
    codes, rows = _read_labels(table, label_column)
    repeat = _first_repeat(codes)
    if repeat is not None:
        name = rows[codes[repeat]]
        raise InputError(f"{table.where(repeat)} repeats the true class {name!r}. Keep one row.")

    transposed = _rows_are_decisions(table, label_column, rows, columns, declared)
    if transposed:
        return _read_rows_of_decisions(table, rows, columns, declared)
    costs = _read_rows_of_classes(table, rows, columns, declared)
    if transposed is None and costs.actions == rows and (costs.values != costs.values.T).any():
        captions = listing(filter(None, [corner, _find_caption_above(table, label_column)]))
        raise InputError(
            f"{table.name} has the caption {captions}, which does not say whether the rows are the "
            "true or the predicted classes. Write 'true' in the corner if they are the true ones, "
            "and else 'pred/true'."
        )
    return costs


def _read_rows_of_classes(
    table: ArrowTable, classes: list[str], columns: list[str], declared: list[Label]
) -> _Costs:
    """Read a matrix with a row for each true class, and a column for each decision."""
    actions = _priced_actions(classes, columns, declared)
    index = LabelIndex(_typed_actions(classes, actions), "action" if declared else "class")
    columns = [  # the others hold notes
        name for name in columns if index.of_name(name) is not None or table.may_hold_numbers(name)
    ]
    priced = {index.of_name(name) for name in columns}
    for position, action in enumerate(actions):
        if position not in priced:
            raise InputError(
                f"{table.where(classes.index(str(action)))} is for the class {action!r}, which is "
                f"none of the columns {listing(columns)}. Give each class a row and a column of "
                "the same name."
            )
    try:
        order = index.order_of(columns, f"the header of {table.name}")
    except InputError as error:
        raise InputError(error, _HOW_TO_DECLARE if None in priced else "") from None
    names = [columns[position] for position in order]
    costs = _read_values(table, names, _correct_decisions(classes, actions))
    return _Costs(classes, actions, costs)


def _read_rows_of_decisions(
    table: ArrowTable, rows: list[str], columns: list[str], declared: list[Label]
) -> _Costs:
    """Read a matrix with a row for each decision, and a column for each true class."""
    classes = [name for name in columns if table.may_hold_numbers(name)]
    if len(set(classes)) < len(classes):
        raise InputError(f"{table.name} repeats a true class among {listing(classes)}. Keep one.")
    actions = _priced_actions(classes, rows, declared)
    index = LabelIndex(actions, "action" if declared else "class")
    order = index.order_of(rows, f"the first column of {table.name}")
    is_correct = _correct_decisions(classes, actions).T[np.argsort(order)]
    return _Costs(classes, actions, _read_values(table, classes, is_correct)[order].T)


def _find_matrix_columns(table: ArrowTable, declared: list[Label]) -> list[int]:
    """Find the positions of the columns in use, less an index. The first one names the rows."""
    stored = [name for name in table.names if name not in table.index_names]
    used = [index for index, name in enumerate(stored) if name or any(_read_texts(table, index))]
    if len(used) < 2:
        return used
    has_index = _is_index(table, used[0])
    if _last_names_the_rows(table, used[-1], used[0]):
        others = used[1:-1] if has_index else used[:-1]
        return [used[-1], *others]

    # A first column that counts the rows is an index only if the second can name them.
    second_name = table.names[used[1]]
    if declared:
        is_truth = axis_named(second_name) is Axis.TRUTH
        second_names_rows = is_truth or holds_words(table.cells.column(used[1]))
    else:
        second_names_rows = len(used) == table.n_rows + 2
    if has_index and second_names_rows and not looks_numeric(second_name):
        return used[1:]
    return used


def _is_index(table: ArrowTable, position: int) -> bool:
    """Tell whether a column only numbers the rows, as pandas and R do unless told not to."""
    name = table.names[position]
    numbers = [str(number) for number in range(table.n_rows + 1)]
    counts_rows = _read_texts(table, position) in (numbers[:-1], numbers[1:])
    return counts_rows and (is_unnamed(name) or is_identifier(name))


def _last_names_the_rows(table: ArrowTable, last: int, first: int) -> bool:
    """Tell whether the last column holds the classes, which are usually in the first."""
    name = table.names[last]
    if holds_words(table.cells.column(first)) or axis_named(table.names[first]) is Axis.TRUTH:
        return False
    if looks_numeric(name) or folded(name) in map(folded, _read_texts(table, first)):
        return False
    if axis_named(name) is Axis.TRUTH:
        return True
    header = {folded(other) for position, other in enumerate(table.names) if position != last}
    may_name_rows = axis_named(name) is not Axis.UNKNOWN or holds_words(table.cells.column(last))
    return may_name_rows and set(map(folded, _read_texts(table, last))) <= header


def _find_caption_above(table: ArrowTable, label_column: int) -> str | None:
    """Find a caption above the columns that says what they are. Any other text is a title."""
    is_last = label_column == len(table.names) - 1
    cells = table.above_header if is_last else table.above_header[label_column + 1 :]
    for cell in cells:
        if axis_named(cell) in (Axis.TRUTH, Axis.OUTCOME, Axis.DECISION):
            return cell
    return None


def _rows_are_decisions(
    table: ArrowTable, label_column: int, rows: list[str], columns: list[str], declared: list[Label]
) -> bool | None:
    """Tell whether the matrix is transposed. Return `None` if that is in doubt."""
    rows_name, columns_name = names_in_corner(table.names[label_column])
    columns_name = columns_name or _find_caption_above(table, label_column)
    transposed = is_transposed(rows_name or None, columns_name)
    if not transposed or columns_name:
        return transposed
    # A lone `pred` in the corner may head the first column or, as pandas prints it, the first row.
    actions = LabelIndex(declared)
    classes = LabelIndex(columns)
    if any(actions.of_name(row) is not None and classes.of_name(row) is None for row in rows):
        return True
    return None
