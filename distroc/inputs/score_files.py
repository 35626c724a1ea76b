"""Reads scores from CSV, xlsx, Parquet and `.npy` files."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from distroc.engine.graph import active_client
from distroc.engine.location import PathOrUrl, StorageOptions
from distroc.errors import Arg, InputError, RowError, check_choice, listing, warn
from distroc.inputs import score_columns
from distroc.inputs.cells import to_target
from distroc.inputs.confidences import warn_of_confidence
from distroc.inputs.delegated import read_on_worker
from distroc.inputs.files import InputFile, locate
from distroc.inputs.ignored_classes import ignored_classes
from distroc.inputs.labels import Label, Labels, as_labels, spelling_key
from distroc.inputs.npy_files import NpyFile
from distroc.inputs.npy_scores import open_beside, open_scores, read_arrays
from distroc.inputs.parquet_files import ParquetTable
from distroc.inputs.runs import rows_per_task
from distroc.inputs.score_tables import ScoreTable, open_score_table
from distroc.inputs.scores import Scores, rows_of
from distroc.inputs.tables import FileTable, header_with, open_table
from distroc.inputs.text_tables import TextTable
from distroc.kernels.rules import KINDS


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
    check_choice("kind", kind, KINDS)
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
        read = partial(read_arrays, opened, truth, weights, classes, kind, build)
    else:
        opened = ParquetTable.open(file) if file.format == "parquet" else file
        weight = None if sample_weight is None else str(sample_weight)
        read = partial(_read_table, opened, str(target), names, classes, kind, weight, build)
    is_lazy = not isinstance(opened, InputFile) and opened.n_rows > rows_per_task(row_cells=2)
    return read_on_worker(read) if file.is_remote and not is_lazy and active_client() else read()


def _read_table(
    file: InputFile | ParquetTable,
    target: str,
    names: list[str] | None,
    classes: Labels | None,
    kind: str,
    weight: str | None,
    build: Callable[..., Scores],
) -> Scores:
    def select(table: score_columns.NamedColumns) -> score_columns.Selection:
        return score_columns.select(table, target, names, classes, kind, weight)

    table = open_table(file, header_with([target]), select)
    try:
        chosen = select(table)
    except score_columns.UnscoredClassError as error:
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
    error: score_columns.UnscoredClassError, table: FileTable, target: str
) -> InputError:
    """The error, with the place of the label that has no column where that is cheap to find."""
    if isinstance(table, TextTable):
        column = table.column(score_columns.find_column(table, target, "target"))
        if (rows := np.flatnonzero(to_target(column, None) == str(error.label))).size:
            place = table.place_of(int(rows[0]))
            return InputError(error, f" If {error.label!r} is a slip, correct it on {place}.")
    return InputError(error)


def read_score_table(
    source: PathOrUrl,
    *,
    labels: Iterable[Label],
    kind: str,
    columns: Iterable[str] | None = None,
    keep: Sequence[str] = (),
    storage_options: StorageOptions = None,
) -> ScoreTable:
    """Open the scores of `labels` in a file, and the columns to `keep` beside them."""
    check_choice("kind", kind, KINDS)
    names = None if columns is None else _as_names(columns)
    file = locate(source, storage_options)
    return open_score_table(file, as_labels(labels), kind, names, _as_names(keep))


def read_column(source: PathOrUrl, name: str, argument: str) -> pd.Series:
    """The group of each row in a file of scores. Spellings of one name are one group."""
    file = locate(source, None)
    if file.format == "npy":
        values = open_beside(NpyFile.open(file), name, argument, None).values()
    else:
        select = partial(score_columns.find_column, wanted=name, argument=argument)
        table = open_table(file, header_with([name]), select)
        column = select(table)
        values = pd.concat(kept[column] for _, kept in table.batches([], [column]))
    codes, distinct = pd.factorize(values)
    keys = [spelling_key(value) or None for value in distinct]
    return pd.Series(np.array([*keys, None], dtype=object)[codes], dtype=object)


def _as_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]
