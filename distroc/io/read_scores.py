"""`read_scores`: a file of true classes and scores, or of scores alone for decisions."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.columns import match_columns
from distroc.data.containers import ScoreColumns
from distroc.data.kinds import ScoreKind, as_kind
from distroc.data.labels import Label, Labels, as_labels, spelling_key
from distroc.data.scores import Scores, arrange_columns, rows_of
from distroc.data.shards import rows_per_task
from distroc.errors import Arg, InputError, RowError, check_choice, collecting, listing, warn
from distroc.io import select_columns
from distroc.io.delegated import read_on_worker
from distroc.io.formats.npy import (
    NpyFile,
    open_all_beside,
    open_beside,
    open_scores,
    read_arrays,
    read_beside,
)
from distroc.io.formats.parquet import ParquetTable
from distroc.io.formats.tables import Cells, ColumnSelection, FileTable, header_with, open_table
from distroc.io.formats.text import (
    TextTable,
    looks_numeric,
    placing_errors,
    sorted_labels,
    to_target,
    with_header,
)
from distroc.io.heuristics import ignored_classes, warn_of_confidence
from distroc.io.paths import PLAIN, Dialect, InputFile, locate
from distroc.io.select_columns import IfPresent, choose_score_columns, find_columns, named_columns
from distroc.io.truth import Truth
from distroc.parallel.cluster import active_client
from distroc.storage.location import PathOrUrl, StorageOptions


@dataclass(frozen=True)
class ScoreTable:
    _file: FileTable | NpyFile
    _scores: Sequence[str] = ()
    _keep: Sequence[str] = ()
    _header: Sequence[Label] | None = None  # without it, the scores are in the classes' order
    chosen_column: str | None = None  # the lone score column, if the user did not name it
    _beside: Mapping[str, Any] = field(default_factory=dict)  # columns, or .npy files
    arrange: Callable[[Any], Any] = lambda scores: scores  # puts the columns in a rule's order

    @property
    def n_rows(self) -> int:
        return self._file.n_rows

    def load(self) -> dict[str, Any]:
        """The arguments of `predict` for all rows, which are lazy if they are many."""
        if isinstance(self._file, NpyFile):
            row_cells = self._file.n_columns + len(self._beside)
            beside = read_beside(dict(self._beside), row_cells)
            return {"y_score": self.arrange(self._file.numbers(row_cells)), **beside}
        chosen = ColumnSelection(None, list(self._scores), (), self._beside, self._header)
        loaded = self._file.load(chosen)
        return loaded | {"y_score": self.arrange(loaded["y_score"])}

    def batches(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        """The arguments of `predict`, and the kept columns, for runs of rows in order.

        The scores are a frame if their names matter, and else an array.
        """
        if isinstance(self._file, NpyFile):
            whole, start = {name: file.values() for name, file in self._beside.items()}, 0
            for numbers in self._file.batches():
                span, start = slice(start, start + len(numbers)), start + len(numbers)
                beside = {name: values[span] for name, values in whole.items()}
                yield (
                    {"y_score": self.arrange(numbers), **beside},
                    pd.DataFrame(index=range(len(numbers))),
                )
            return
        amount, segment = self._beside.get("amount"), self._beside.get("segment")
        numeric, others = (
            [*self._scores, *filter(None, [amount])],
            [*self._keep, *filter(None, [segment])],
        )
        for numbers, kept in self._file.batches(numeric, others):
            scores = numbers[:, :-1] if amount else numbers
            inputs = {
                "y_score": self.arrange(with_header(scores, self._header)),
                "amount": numbers[:, -1] if amount else None,
                "segment": kept[segment] if segment else None,
            }
            yield inputs, kept[list(dict.fromkeys(self._keep))]

    def placing_errors(self, n_before: int = 0) -> AbstractContextManager[None]:
        return placing_errors(self._file.where, n_before)


def in_order(scores: Any, order: list[int], kind: ScoreKind) -> Any:
    """`order` gives the place of each of a rule's classes among unnamed columns."""
    if order == sorted(order):
        return scores
    if scores.shape[1:] == (len(order),):
        return scores[:, order] if not hasattr(scores, "loc") else scores
    first = np.asarray(scores).reshape(-1)  # one column, which scores the rule's first class
    return np.column_stack([first, kind.other_column(first)])


def read_score_table(
    source: PathOrUrl,
    labels: Labels,
    kind: ScoreKind,
    names: list[str] | None,
    keep: list[str],
    dialect: Dialect = PLAIN,
    **beside: str,
) -> ScoreTable:
    """Open the scores of `labels` in a file, and the columns to `keep` beside them."""
    file = locate(source, None, dialect=dialect)
    if file.format == "npy":
        array = open_scores(file, _insisted(names) or keep)
        arrange_columns(
            ScoreColumns(np.empty((0, array.n_columns)), None), labels, kind, by_position=True
        )
        files = open_all_beside(array, beside, None)
        return ScoreTable(array, _beside=files)

    def is_header(cells: Cells, below: Sequence[Cells]) -> bool:
        is_named = bool(names) and header_with(names or ())(cells, below)
        try:
            return is_named or (not _insisted(names) and match_columns(cells, labels).complete)
        except InputError:  # several sets of columns, among which `select` chooses
            return True

    def select(table: FileTable) -> tuple[list[str], list[str], dict[str, str], bool]:
        others = find_columns(table, keep, "keep")
        found = select_columns.find_beside(table, beside)
        named = named_columns(table, names, [*found.values()])
        scores = named or choose_score_columns(table, labels, kind, [*found.values()], others)
        return scores, others, found, bool(named)

    table = open_table(file, is_header, select)
    scores, others, found, is_named = select(table)
    if isinstance(table, TextTable):
        if not table.recognised and any(map(looks_numeric, scores)):
            raise InputError(f"{table.name} starts with numbers. Add a header that names them.")
        if table.n_skipped and not others:
            warn(
                f"skipped {table.n_skipped:,} empty row(s) in {table.name}, so the results do not "
                "line up with its rows. Keep an id column to match them."
            )
    header = select_columns.header_of(table, scores, labels)
    empty = np.empty((0, len(header or labels)))
    arrange_columns(
        ScoreColumns(empty, list(header) if header else None), labels, kind, by_position=True
    )
    if not _insisted(names) and (
        ignored := ignored_classes(table, scores, labels, kind, [*others, *found.values()])
    ):
        warn(
            f"{table.name}: {listing(ignored)} was left out, but looks like the score of a class "
            "that the point never predicts. Tune a point for all classes, or name the score "
            "columns in ",
            Arg("columns"),
            " to confirm that.",
        )
    warn_of_confidence(table, scores, labels, kind, [*found.values()])
    if header is None and not is_named and labels != sorted_labels(labels):
        warn(
            f"{table.name}: the lists in {scores[0]!r} are taken to follow the point's classes, "
            f"{listing(labels)}. Name the column in ",
            Arg("columns"),
            " to confirm that, and give any other order in ",
            Arg("labels"),
            ".",
        )
    if header and (len(header) == 1 or not match_columns(header, labels).complete):
        header = None
    chosen = scores[0] if not is_named and len(scores) == 1 else None
    return ScoreTable(table, scores, others, header, chosen, found)


def _insisted(names: list[str] | None) -> list[str] | None:
    """The names that a user gave, as against those that a point remembers."""
    return None if names and isinstance(names[0], IfPresent) else names


def read_scores(
    source: PathOrUrl,
    *,
    target: PathOrUrl | Sequence[str] | None = None,
    columns: Iterable[str] | None = None,
    labels: Iterable[Label] | None = None,
    kind: str = "probability",
    sample_weight: PathOrUrl | None = None,
    missing: str = "raise",
    segment: PathOrUrl | None = None,
    amount: PathOrUrl | None = None,
    encoding: str = "utf-8",
    sep: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    truth: PathOrUrl | None = None,
    on: str | None = None,
    storage_options: StorageOptions = None,
) -> Scores:
    """Read true labels and a classifier's outputs from a file.

    Parquet and `.npy` files of more than about two million cells stay lazy, but for one pass over
    the target if `labels` is not given. Other formats are read into memory. On a cluster, the rows
    behind a URL are read by the workers, whatever their format.

    Parameters
    ----------
    source : str or path
        A path or fsspec URL: CSV, TSV or JSON Lines (also compressed), xlsx, Parquet, Feather,
        `.npy` or `.npz`. CSV and Parquet may also be a folder of parts, or a glob.
    target : str or path
        The column of true classes. For `.npz`, their array; for `.npy`, their own file. With
        `truth` it may also be a list of one-hot columns, and by default it is all but `on`.
    columns : sequence of str, optional
        The score columns, or one column with a list in each cell. By default, those named after
        the classes, bare or inside one shared pattern; or the only one that fits. Columns that are
        not all named after classes stand for `labels`, in order.
    labels : sequence, optional
        The classes, in order. By default they are those in the target: in the order of their
        columns, else sorted.
    kind : {"probability", "logit", "distance", "marker"}
        What the scores are. It is never guessed.
    sample_weight : str or path, optional
        The column, or `.npy` file, that says how many times each row counts.
    missing : {"raise", "drop"}
        What to do with rows that lack a label or a score.
    segment, amount : str or path, optional
        The columns, or `.npy` files, of each row's segment and amount, as in `Scores`.
    encoding : str
        Of a text file, such as `cp1252` or `utf-16`. It is never guessed.
    sep, decimal : str, optional
        A text file's delimiter and decimal mark. By default its content tells them.
    sheet : str or int, optional
        A worksheet's name, or its place counting from 0. By default, the one that fits.
    truth : str or path, optional
        A second file, in the same encoding, that holds the target.
    on : str, optional
        The column of ids that both files have. Repeated ids are an error, and so are scores with
        no truth, unless `missing` is `drop`.
    storage_options : dict, optional
        Passed to the fsspec file system of a URL.

    Returns
    -------
    Scores
        The checked rows.

    See Also
    --------
    Scores : The same from arrays and frames.
    read_costs : Read the costs of errors.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import distroc as dr
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "scores.csv")
    ...     _ = path.write_text("id,animal,p_dog,p_cat\\n1,cat,0.2,0.8\\n2,dog,0.7,0.3\\n")
    ...     dr.read_scores(path, target="animal")
    <Scores: 2 rows of kind 'probability'; classes 'dog', 'cat'>
    """
    score_kind = as_kind(kind)
    check_choice("missing", missing, ("raise", "drop"))
    classes = None if labels is None else as_labels(labels)
    names = None if columns is None else _as_names(columns)
    build = partial(Scores, kind=kind, missing=missing)
    dialect = Dialect(encoding, sep, decimal, sheet)
    file = locate(source, storage_options, dialect=dialect)
    second = locate_truth(truth, on, dialect, storage_options, missing == "drop")
    if second is None and not isinstance(target, str | int | os.PathLike):
        raise InputError(
            Arg("target"), " must name the column of true classes, unless ", Arg("truth"), " does."
        )
    given = {"sample_weight": sample_weight, "segment": segment, "amount": amount}
    beside = {name: column for name, column in given.items() if column is not None}
    opened: InputFile | NpyFile | ParquetTable
    if file.format == "npy":
        if second:
            raise InputError(f"{file.name} has no ids. Give a .npy file as ", Arg("target"), ".")
        opened = open_scores(file, _insisted(names))
        labelled = open_beside(opened, str(target), "target", storage_options)
        files = open_all_beside(opened, beside, storage_options)
        read = partial(read_arrays, opened, labelled, files, classes, score_kind, build)
    else:
        opened = ParquetTable.open(file) if file.format == "parquet" else file
        targets = None if target is None else _as_names(target)
        wanted = (targets, names, classes, score_kind, beside, build)
        read = partial(_read_table, opened, second, *wanted)
    is_lazy = not isinstance(opened, InputFile) and opened.n_rows > rows_per_task(row_cells=2)
    is_remote = file.is_remote and (second is None or second.file.is_remote)
    return read_on_worker(read) if is_remote and not is_lazy and active_client() else read()


def locate_truth(
    truth: PathOrUrl | None,
    on: str | None,
    dialect: Dialect,
    storage_options: StorageOptions = None,
    may_lack: bool = False,
) -> Truth | None:
    if (truth is None) != (on is None):
        raise InputError(Arg("truth"), " and ", Arg("on"), " go together: a file, and its ids.")
    if truth is None:
        return None
    file = locate(truth, storage_options, "truth", Dialect(dialect.encoding))
    return Truth(file, str(on), may_lack)


def _read_table(
    file: InputFile | ParquetTable,
    truth: Truth | None,
    targets: list[str] | None,
    names: list[str] | None,
    classes: Labels | None,
    kind: ScoreKind,
    beside: Mapping[str, object],
    build: Callable[..., Scores],
) -> Scores:
    def select(table: FileTable) -> ColumnSelection:
        return select_columns.select(table, target, names, classes, kind, beside)

    table: FileTable
    if truth:
        needed = [truth.on, *(_insisted(names) or ())]
        table = open_table(file, header_with(needed), lambda t: find_columns(t, needed, "on"))
        table = truth.join(table, targets, [*map(str, beside.values())])
        target = table.truth.names[0]
    else:
        target = str(targets and targets[0])
        table = open_table(file, header_with([target]), select)
    try:
        chosen = select(table)
    except select_columns.UnscoredClassError as error:
        raise _with_first_row(error, table, target) from None
    loaded = table.load(chosen)
    try:
        scores = build(**loaded, labels=chosen.labels)
    except RowError as error:
        place = table.where(error.row)
        if column := {"y_true": chosen.target, **chosen.beside}.get(error.argument):
            place += f", column {column!r}"
        raise InputError(f"{place} ", error.problem) from None
    rows_of(scores).further = {key: chosen.beside[key] for key in rows_of(scores).further}
    # A lone number that distroc chose should not outrank the classes' own columns in other files.
    if _insisted(names) or chosen.header != chosen.scores:
        rows_of(scores).score_columns = tuple(chosen.scores)
    taken = [str(chosen.target), *chosen.scores, *chosen.beside.values()]
    warn_of_confidence(table, chosen.scores, chosen.labels, kind, taken)
    if len(chosen.scores) == 1 and not (_insisted(names) or names == chosen.scores):
        rows_of(scores).chosen_column = chosen.scores[0]
    guessed = classes is None and names is None
    if guessed and (ignored := ignored_classes(table, chosen.scores, chosen.labels, kind, taken)):
        warn(
            f"{table.name}: {listing(ignored)} was left out, but looks like the score of a "
            "class with no rows. List the classes in ",
            Arg("labels"),
            " to include it, or to confirm that it is not.",
        )
    return scores


def _with_first_row(
    error: select_columns.UnscoredClassError, table: FileTable, target: str
) -> InputError:
    """The error, with the place of the label that has no column where that is cheap to find."""
    if isinstance(table, TextTable):
        column = table.column(select_columns.find_column(table, target, "target"))
        if (rows := np.flatnonzero(to_target(column, None) == str(error.label))).size:
            place = table.place_of(int(rows[0]))
            return InputError(error, f" If {error.label!r} is a slip, correct it on {place}.")
    return InputError(error)


def read_column(
    source: PathOrUrl,
    name: str,
    argument: str,
    storage_options: StorageOptions = None,
    dialect: Dialect = PLAIN,
    truth: Truth | None = None,
) -> pd.Series:
    """The name of each row's group, or the like. All spellings of one name become the first."""
    file = locate(source, storage_options, dialect=dialect)
    if file.format == "npy":
        values = open_beside(NpyFile.open(file), name, argument, storage_options).values()
    else:
        first = truth.on if truth else name
        select = partial(select_columns.find_column, wanted=first, argument=argument)
        table: FileTable = open_table(file, header_with([first]), select)
        with collecting():  # reading the scores has told of the ids
            table = truth.join(table, [], [name]) if truth else table
        column = select_columns.find_column(table, name, argument)
        values = pd.concat(kept[column] for _, kept in table.batches([], [column]))
    codes, distinct = pd.factorize(values)
    firsts: dict[str, Any] = {"": None}
    keys = [firsts.setdefault(spelling_key(value), value) for value in distinct]
    return pd.Series(np.array([*keys, None], dtype=object)[codes], dtype=object)


def _as_names(names: object) -> list[str]:
    listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return [name if isinstance(name, IfPresent) else str(name) for name in listed]
