"""`read_scores`: a file of true classes and scores."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import Any

import pandas as pd

from distroc.data.columns import are_named, is_generic
from distroc.data.kinds import ScoreKind, as_kind
from distroc.data.labels import Label, Labels, as_labels
from distroc.data.scores import WEIGHT_TYPES, Scores, rows_of
from distroc.data.shards import rows_per_task
from distroc.errors import Arg, InputError, RowError, check_choice
from distroc.io import checks
from distroc.io.delegated import read_on_worker
from distroc.io.find_columns import IfPresent, find_columns
from distroc.io.formats.text import header_with
from distroc.io.open_table import OpenedTable, open_table
from distroc.io.paths import PLAIN, Dialect, InputFile, formats, locate
from distroc.io.row_columns import argument_of
from distroc.io.select_columns import Selection, are_given, select_for_labels, select_for_target
from distroc.io.table import with_header
from distroc.io.truth import Truth, join_truth
from distroc.kernels.arrays import Ints
from distroc.parallel.cluster import active_client
from distroc.storage.location import Location, PathOrUrl, StorageOptions


def read_scores(
    source: PathOrUrl,
    *,
    target: PathOrUrl | Sequence[str] | None = None,
    columns: Iterable[str] | None = None,
    labels: Iterable[Label] | None = None,
    kind: str = "probability",
    sample_weight: PathOrUrl | None = None,
    weight_type: str = "sampling",
    missing: str = "raise",
    segment: PathOrUrl | None = None,
    amount: PathOrUrl | None = None,
    by: PathOrUrl | Sequence[PathOrUrl] | None = None,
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
    the target if `labels` is not given, and one over the keys of `by`. Other formats are read into
    memory. On a cluster, the rows behind a URL are read by the workers, whatever their format.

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
        The column, or `.npy` file, that says how much each row counts.
    weight_type : {"sampling", "frequency"}
        What the weights mean for intervals, tests and guarantees, as in `Scores`.
    missing : {"raise", "drop"}
        What to do with rows that lack a label, a score, a weight, a segment, an amount or a key.
    segment, amount : str or path, optional
        The columns, or `.npy` files, of each row's segment and amount, as in `Scores`.
    by : str or sequence of str, optional
        The columns, or `.npy` files, whose values become dimensions, as in `Scores`. In text and
        in partition keys, a column of plain integers or of ISO dates is read as such.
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
    scores, _ = read_labelled(
        source,
        target=target,
        columns=columns,
        labels=labels,
        kind=kind,
        sample_weight=sample_weight,
        weight_type=weight_type,
        missing=missing,
        segment=segment,
        amount=amount,
        by=by,
        encoding=encoding,
        sep=sep,
        decimal=decimal,
        sheet=sheet,
        truth=truth,
        on=on,
        storage_options=storage_options,
    )
    return scores


def read_labelled(
    source: PathOrUrl, *, group: str | None = None, **keywords: Any
) -> tuple[Scores, pd.Series | None]:
    """Read scores as `read_scores` does, and with them each row's group, of shape (rows,).

    The `keywords` are those of `ScoreRequest.parse`.
    """
    request = ScoreRequest.parse(source, **keywords)
    if group is None and request.is_remote and active_client():
        return _read_on_cluster(request), None
    keys = {} if group is None else {"group": group}
    return request.read(request.open(request.file, keys))


def _read_on_cluster(request: "ScoreRequest") -> Scores:
    """Leave the rows to the workers: one reads a small table whole, and all stream a large one."""
    opened = None
    if formats()[request.file.format].is_streamed:
        opened = request.open(request.file, {})
        if opened.cells.n_rows > rows_per_task(row_cells=2):
            return _read_scores(request, opened)
    return read_on_worker(partial(_read_scores, request, opened))


def _read_scores(request: "ScoreRequest", opened: OpenedTable | None) -> Scores:
    scores, _ = request.read(opened or request.open(request.file, {}))
    return scores


@dataclass(frozen=True)
class ScoreRequest:
    """The checked arguments of `read_scores`, and its steps: open, select, load and build."""

    file: InputFile
    target: str | None  # unless there is a file of truth
    truth: Truth | None
    columns: list[str] | None
    labels: Labels | None
    is_for_rule: bool  # whether `labels` are a saved rule's, and not the user's
    kind: ScoreKind
    beside: Mapping[str, PathOrUrl]  # the further columns that `Scores` takes, by argument
    dimensions: Mapping[str, str]  # the name of each one of `by`, by its key in `beside`
    weight_type: str
    missing: str
    storage_options: StorageOptions

    @classmethod
    def parse(
        cls,
        source: PathOrUrl,
        *,
        target: PathOrUrl | Sequence[str] | None = None,
        columns: Iterable[str] | None = None,
        labels: Iterable[Label] | None = None,
        rule_labels: Iterable[Label] | None = None,
        kind: str = "probability",
        weight_type: str = "sampling",
        missing: str = "raise",
        encoding: str = "utf-8",
        sep: str | None = None,
        decimal: str | None = None,
        sheet: str | int | None = None,
        truth: PathOrUrl | None = None,
        on: str | None = None,
        storage_options: StorageOptions = None,
        by: PathOrUrl | Sequence[PathOrUrl] | None = None,
        **beside: PathOrUrl | None,
    ) -> "ScoreRequest":
        """Check the arguments and find the files. `rule_labels` stand in for absent `labels`."""
        score_kind = as_kind(kind)
        check_choice("missing", missing, ("raise", "drop"))
        check_choice("weight_type", weight_type, WEIGHT_TYPES)
        file = locate(source, storage_options, dialect=Dialect(encoding, sep, decimal, sheet))
        if (truth is None) != (on is None):
            raise InputError(Arg("truth"), " and ", Arg("on"), " go together: a file, and its ids.")

        second_file = None
        if truth is not None:
            second_file = Truth(
                file=locate(truth, storage_options, "truth", Dialect(encoding)),
                on=str(on),
                targets=None if target is None else _as_names(target),
                may_lack=missing == "drop",
            )
        elif not isinstance(target, str | int | os.PathLike):
            raise InputError(
                Arg("target"),
                " must name the column of true classes, unless ",
                Arg("truth"),
                " does.",
            )
        classes = rule_labels if labels is None else labels
        dimensions = {}
        for name, column in _name_dimensions(by, file).items():
            dimensions[f"by[{name}]"] = name
            beside[f"by[{name}]"] = column
        return cls(
            file=file,
            target=None if second_file else str(target),
            truth=second_file,
            columns=None if columns is None else _as_names(columns),
            labels=None if classes is None else as_labels(classes),
            is_for_rule=labels is None and rule_labels is not None,
            kind=score_kind,
            beside={argument: name for argument, name in beside.items() if name is not None},
            dimensions=dimensions,
            weight_type=weight_type,
            missing=missing,
            storage_options=storage_options,
        )

    @property
    def is_remote(self) -> bool:
        return self.file.is_remote and (self.truth is None or self.truth.file.is_remote)

    def read(self, opened: OpenedTable) -> tuple[Scores, pd.Series | None]:
        """Read the scores of an opened table, and the groups if it has them."""
        selection = self.select(opened)
        loaded = self.load(opened, selection)
        return self.build(opened, selection, loaded), loaded.get("group")

    def open(self, file: InputFile, keys: Mapping[str, str]) -> OpenedTable:
        """Open the table, and join it with its truth. `keys` name columns such as the group."""
        wanted = {**self.beside, **keys}
        if self.truth is None:
            return open_table(
                file,
                {"target": self.target, **wanted},
                check=self.select,
                needs_names=are_given(self.columns),
                storage_options=self.storage_options,
            )
        named = self.columns if self.columns and are_given(self.columns) else []
        scores = open_table(
            file,
            {"on": self.truth.on},
            is_header=header_with([self.truth.on, *named]),
            check=lambda sheet: find_columns(sheet.cells, named, "columns"),
            needs_names=True,
        )
        return join_truth(scores, self.truth, wanted)

    def select(self, opened: OpenedTable) -> Selection:
        """Choose the classes and the score columns."""
        target = opened.columns["target"]
        taken = [target]
        aside = []
        for argument, name in opened.columns.items():
            if argument in self.beside:
                _check_is_not_target(argument_of(argument), name, target)
                taken.append(name)
            elif argument != "target":
                aside.append(name)
        if self.labels is None:
            return select_for_target(opened.cells, self.columns, target, self.kind, taken, aside)
        return select_for_labels(opened.cells, self.columns, self.labels, self.kind, taken, aside)

    def load(self, opened: OpenedTable, selection: Selection) -> dict[str, Any]:
        """Check the selected scores, and read them with the other columns, as `Table.load` does."""
        self._check_scores(opened, selection)
        loaded = opened.cells.load(selection.scores, opened.columns, selection.labels)
        return loaded | {"y_score": with_header(loaded["y_score"], selection.header)}

    def build(
        self,
        opened: OpenedTable,
        selection: Selection,
        loaded: Mapping[str, Any],
        rows: Ints | None = None,
    ) -> Scores:
        """Make `Scores` of the `loaded` values. If they are only some rows, `rows` says which."""
        further = {key: loaded[key] for key in self.beside if key in loaded}
        by = {name: further.pop(key) for key, name in self.dimensions.items()}
        try:
            scores = Scores(
                loaded["target"],
                loaded["y_score"],
                labels=selection.labels,
                kind=self.kind.name,
                weight_type=self.weight_type,
                missing=self.missing,
                by=by or None,
                **further,
            )
        except RowError as error:
            row = error.row if rows is None else int(rows[error.row])
            raise InputError(f"{place_of(opened, row, error.argument)} ", error.problem) from None
        self._check_order(scores, selection, opened.cells.name)
        self._note_origin(scores, opened, selection)
        return scores

    def _check_scores(self, opened: OpenedTable, selection: Selection) -> None:
        """Refuse columns that hold something other than a score for each class."""
        table = opened.cells
        target = opened.columns["target"]
        taken = list(opened.columns.values())
        is_named = are_given(self.columns)
        if self.is_for_rule:
            checks.refuse_surplus_scores(table, selection)
        if not is_named and (self.labels is None or self.is_for_rule):
            checks.refuse_left_out_class(
                table, selection, self.kind, taken, is_for_rule=self.is_for_rule
            )
        if self.labels is None or self.columns != selection.scores:
            checks.refuse_sorted_lists(table, selection)
        if not is_named:
            checks.refuse_one_hot_truth(table, selection, target)
        checks.refuse_two_probabilities(table, selection, self.kind)
        if not (is_named and are_named(selection.scores, selection.labels)):
            checks.refuse_two_models(table, selection, self.kind, target)
        if opened.unjoined is None:
            checks.refuse_top_label_score(table, selection, self.kind, taken)
        else:  # the truth's columns hide those of the same name, such as a predicted `label`
            checks.refuse_top_label_score(opened.unjoined, selection, self.kind, [])

    def _check_order(self, scores: Scores, selection: Selection, file_name: str) -> None:
        """Refuse scores that fit another order of the classes, unless the order was stated."""
        if self.labels is not None and not (self.is_for_rule and self.kind.has_columns):
            return
        header = selection.header or ()
        # A lone `model_0` may be named after the class 0 by chance.
        may_be_chance = len(header) == 1 and is_generic(selection.labels[-1])
        if self.kind.has_columns and are_named(header, selection.labels) and not may_be_chance:
            return
        try:
            rows_of(scores).doubt_order()
        except InputError as error:
            raise InputError(f"{file_name}: ", error) from None

    def _note_origin(self, scores: Scores, opened: OpenedTable, selection: Selection) -> None:
        """Note the files, so that no output replaces one, and the columns, for a point to keep."""
        rows = rows_of(scores)
        urls = []
        for file in opened.files:
            urls += [file.filesystem.unstrip_protocol(path) for path in file.paths]
        rows.source_files = tuple(Location.of(url, self.storage_options) for url in urls)
        rows.has_stated_order = self.labels is not None and not self.is_for_rule
        rows.further = {argument: opened.columns[argument] for argument in rows.further}
        if opened.cells.unnamed_scores:
            return
        is_named = are_given(self.columns)
        # A lone number that distroc chose should not outrank the classes' own columns elsewhere.
        if is_named or selection.header != selection.scores:
            rows.score_columns = tuple(selection.scores)
        if len(selection.scores) == 1 and not is_named and self.columns != selection.scores:
            rows.chosen_column = selection.scores[0]


def read_column(
    source: PathOrUrl,
    name: str,
    argument: str,
    storage_options: StorageOptions = None,
    dialect: Dialect = PLAIN,
) -> pd.Series:
    """Read one column of names, as groups are read. `argument` is the one that names it."""
    file = locate(source, storage_options, dialect=dialect)
    opened = open_table(file, {argument: name}, storage_options=storage_options)
    names: pd.Series = opened.cells.load([], {"group": opened.columns[argument]})["group"]
    return names


def _name_dimensions(by: object, file: InputFile) -> dict[str, str]:
    """Return the columns of `by`, by the names of their dimensions: `day.npy` gives "day"."""
    if by is None:
        return {}
    given = list(by) if isinstance(by, list | tuple) else [by]
    if all(isinstance(column, str | int | os.PathLike) for column in given):
        columns = _as_names(given)
        names = [PurePath(path).stem for path in columns] if file.format == "npy" else columns
        if names and len(set(names)) == len(names):
            return dict(zip(names, columns, strict=True))
    raise InputError(Arg("by"), f" must name one or more columns of {file.name}, each once.")


def _check_is_not_target(argument: str, name: str, target: str) -> None:
    if name == target:
        raise InputError(
            Arg("target"), " and ", Arg(argument), f" both name {target!r}. Name two columns."
        )


def place_of(opened: OpenedTable, row: int, argument: str) -> str:
    """Name the cell behind a wrong value of an argument of `Scores`."""
    column = opened.columns.get("target" if argument == "y_true" else argument)
    place = opened.cells.where(row, column)
    if column is None or opened.cells.unnamed_scores:
        return place
    return f"{place}, column {column!r}"


def _as_names(names: object) -> list[str]:
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    listed: Any = [names] if is_one else names
    return [name if isinstance(name, IfPresent) else str(name) for name in listed]
