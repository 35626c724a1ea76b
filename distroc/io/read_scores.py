"""`read_scores`: a file of true classes and scores, or of scores alone for decisions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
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
from distroc.errors import Arg, InputError, RowError, check_choice, listing, warn
from distroc.io import select_columns
from distroc.io.delegated import read_on_worker
from distroc.io.formats.npy import NpyFile, open_beside, open_scores, read_arrays
from distroc.io.formats.parquet import ParquetTable
from distroc.io.formats.tables import Cells, ColumnSelection, FileTable, header_with, open_table
from distroc.io.formats.text import TextTable, looks_numeric, to_target
from distroc.io.heuristics import ignored_classes, warn_of_confidence
from distroc.io.paths import InputFile, locate
from distroc.io.select_columns import choose_score_columns, find_columns, find_score_columns
from distroc.parallel.cluster import active_client
from distroc.storage.location import PathOrUrl, StorageOptions


@dataclass(frozen=True)
class ScoreTable:
    _file: FileTable | NpyFile
    _scores: Sequence[str] = ()
    _keep: Sequence[str] = ()
    _by_position: bool = True
    chosen_column: str | None = None  # the lone score column, if the user did not name it

    @property
    def n_rows(self) -> int:
        return self._file.n_rows

    def batches(self) -> Iterator[tuple[Any, pd.DataFrame]]:
        """`(scores, kept columns)` for runs of rows, in order. Each run's index starts at 0.

        The scores are a frame if their names matter, and else an array.
        """
        if isinstance(self._file, NpyFile):
            for numbers in self._file.batches():
                yield numbers, pd.DataFrame(index=range(len(numbers)))
            return
        for numbers, others in self._file.batches(self._scores, self._keep):
            named = pd.DataFrame(numbers, columns=self._scores, copy=False)
            yield numbers if self._by_position else named, others

    def restate(self, error: RowError) -> InputError:
        """The error with its place in the file. Its row counts from the start of the data."""
        return InputError(f"{self._file.where(error.row)} ", error.problem)


def in_order(scores: Any, order: list[int], kind: ScoreKind) -> Any:
    """`order` gives the place of each of a rule's classes among unnamed columns."""
    if order == sorted(order):
        return scores
    if scores.shape[1:] == (len(order),):
        return scores[:, order] if isinstance(scores, np.ndarray) else scores
    first = np.asarray(scores).reshape(-1)  # one column, which scores the rule's first class
    return np.column_stack([first, kind.other_column(first)])


def read_score_table(
    source: PathOrUrl, labels: Labels, kind: ScoreKind, names: list[str] | None, keep: list[str]
) -> ScoreTable:
    """Open the scores of `labels` in a file, and the columns to `keep` beside them."""
    file = locate(source, None)
    if file.format == "npy":
        array = open_scores(file, names or keep)
        arrange_columns(
            ScoreColumns(np.empty((0, array.n_columns)), None), labels, kind, by_position=True
        )
        return ScoreTable(array)

    def names_classes(cells: Cells, _: object) -> bool:
        return match_columns(cells, labels).complete

    def select(table: FileTable) -> tuple[list[str], list[str]]:
        others = find_columns(table, keep, "keep")
        if names is not None:
            return find_score_columns(table, names, []), others
        return choose_score_columns(table, labels, kind, [], aside=others), others

    table = open_table(file, header_with(names) if names else names_classes, select)
    scores, others = select(table)
    if isinstance(table, TextTable):
        if not table.recognised and any(map(looks_numeric, scores)):
            raise InputError(f"{table.name} starts with numbers. Add a header that names them.")
        if table.n_skipped and not others:
            warn(
                f"skipped {table.n_skipped:,} empty row(s) in {table.name}, so the results do not "
                "line up with its rows. Keep an id column to match them."
            )
    arrange_columns(
        ScoreColumns(np.empty((0, len(scores))), scores), labels, kind, by_position=True
    )
    if names is None and (ignored := ignored_classes(table, scores, labels, kind, others)):
        warn(
            f"{table.name}: {listing(ignored)} was left out, but looks like the score of a class "
            "that the point never predicts. Tune a point for all classes, or name the score "
            "columns in ",
            Arg("columns"),
            " to confirm that.",
        )
    warn_of_confidence(table, scores, labels, kind, [])
    by_position = len(scores) == 1 or not match_columns(scores, labels).complete
    chosen = scores[0] if names is None and len(scores) == 1 else None
    return ScoreTable(table, scores, others, by_position, chosen)


def read_scores(
    source: PathOrUrl,
    *,
    target: PathOrUrl,
    columns: Iterable[str] | None = None,
    labels: Iterable[Label] | None = None,
    kind: str = "probability",
    sample_weight: PathOrUrl | None = None,
    missing: str = "raise",
    storage_options: StorageOptions = None,
) -> Scores:
    """Read true labels and a classifier's outputs from a file.

    Text and xlsx files are read into memory. Parquet and `.npy` files of more than about two
    million cells stay lazy, but for one pass over the target if `labels` is not given. On a
    cluster, the rows behind a URL are read by the workers, whatever their format.

    Parameters
    ----------
    source : str or path
        A path or fsspec URL: CSV or TSV (also compressed), xlsx, `.npy` or Parquet. Text and
        Parquet may also be a folder of parts, or a glob.
    target : str or path
        The column of true classes. For `.npy` scores, the `.npy` file of them.
    columns : sequence of str, optional
        The score columns. By default, those named after the classes, bare or behind one common
        prefix; or the only numeric column. Columns that are not named after classes stand for
        `labels`, in order.
    labels : sequence, optional
        The classes, in order. By default they are those in the target: in the order of their
        columns, else sorted.
    kind : {"probability", "logit", "distance", "marker"}
        What the scores are. It is never guessed.
    sample_weight : str or path, optional
        The column, or `.npy` file, that says how many times each row counts.
    missing : {"raise", "drop"}
        What to do with rows that lack a label or a score.
    storage_options : dict, optional
        Passed to the fsspec file system of a URL.

    Returns
    -------
    Scores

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
    file = locate(source, storage_options)
    opened: InputFile | NpyFile | ParquetTable
    if file.format == "npy":
        opened = open_scores(file, names)
        truth = open_beside(opened, target, "target", storage_options)
        weights = None
        if sample_weight is not None:
            weights = open_beside(opened, sample_weight, "sample_weight", storage_options)
        read = partial(read_arrays, opened, truth, weights, classes, score_kind, build)
    else:
        opened = ParquetTable.open(file) if file.format == "parquet" else file
        weight = None if sample_weight is None else str(sample_weight)
        read = partial(_read_table, opened, str(target), names, classes, score_kind, weight, build)
    is_lazy = not isinstance(opened, InputFile) and opened.n_rows > rows_per_task(row_cells=2)
    return read_on_worker(read) if file.is_remote and not is_lazy and active_client() else read()


def _read_table(
    file: InputFile | ParquetTable,
    target: str,
    names: list[str] | None,
    classes: Labels | None,
    kind: ScoreKind,
    weight: str | None,
    build: Callable[..., Scores],
) -> Scores:
    def select(table: FileTable) -> ColumnSelection:
        return select_columns.select(table, target, names, classes, kind, weight)

    table = open_table(file, header_with([target]), select)
    try:
        chosen = select(table)
    except select_columns.UnscoredClassError as error:
        raise _with_first_row(error, table, target) from None
    y_true, y_score, weights = table.load(chosen)
    try:
        scores = build(y_true, y_score, labels=chosen.labels, sample_weight=weights)
    except RowError as error:
        place = table.where(error.row)
        if column := {"y_true": chosen.target, "sample_weight": chosen.weight}.get(error.argument):
            place += f", column {column!r}"
        raise InputError(f"{place} ", error.problem) from None
    taken = [chosen.target, *chosen.numeric]
    warn_of_confidence(table, chosen.scores, chosen.labels, kind, taken)
    if names is None and len(chosen.scores) == 1:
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


def read_column(source: PathOrUrl, name: str, argument: str) -> pd.Series:
    """The group of each row in a file of scores. Spellings of one name are one group."""
    file = locate(source, None)
    if file.format == "npy":
        values = open_beside(NpyFile.open(file), name, argument, None).values()
    else:
        select = partial(select_columns.find_column, wanted=name, argument=argument)
        table = open_table(file, header_with([name]), select)
        column = select(table)
        values = pd.concat(kept[column] for _, kept in table.batches([], [column]))
    codes, distinct = pd.factorize(values)
    keys = [spelling_key(value) or None for value in distinct]
    return pd.Series(np.array([*keys, None], dtype=object)[codes], dtype=object)


def _as_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]
