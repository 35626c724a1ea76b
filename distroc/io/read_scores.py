"""`read_scores`: a file of true classes and scores, or of scores alone for decisions."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distroc.data.columns import are_named, is_generic, match_columns
from distroc.data.containers import ScoreColumns
from distroc.data.kinds import ScoreKind, as_kind
from distroc.data.labels import Label, Labels, as_labels, spelling_key
from distroc.data.scores import WEIGHT_TYPES, Scores, arrange_columns, rows_of
from distroc.data.shards import rows_per_task
from distroc.errors import Arg, InputError, RowError, check_choice, collecting, listing
from distroc.io import checks, select_columns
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
    to_segments,
    to_target,
    with_header,
)
from distroc.io.paths import PLAIN, Dialect, InputFile, locate
from distroc.io.select_columns import (
    IfPresent,
    choose_score_columns,
    find_column,
    find_columns,
    named_columns,
)
from distroc.io.truth import JoinedTable, Truth
from distroc.kernels.arrays import Ints
from distroc.parallel.cluster import active_client
from distroc.storage.location import Location, PathOrUrl, StorageOptions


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
            segments = to_segments(pa.array(kept[segment])) if segment else None
            scores = numbers[:, :-1] if amount else numbers
            inputs = {
                "y_score": self.arrange(with_header(scores, self._header)),
                "amount": numbers[:, -1] if amount else None,
                "segment": segments,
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
    *,
    keep_empty_rows: bool = True,
    **beside: str,
) -> ScoreTable:
    """Open the scores of `labels` in a file, and the columns to `keep` beside them.

    With `keep_empty_rows`, an empty row between others is a row whose scores are missing, so that
    results line up with the file's rows.
    """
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
    lacks_header = isinstance(table, TextTable) and not table.recognised
    if lacks_header and any(map(looks_numeric, scores)):
        raise InputError(f"{table.name} starts with numbers. Add a header that names them.")
    header = select_columns.header_of(table, scores, labels)
    checks.refuse_surplus_scores(table, header, labels)
    empty = np.empty((0, len(header or labels)))
    arrange_columns(
        ScoreColumns(empty, list(header) if header else None), labels, kind, by_position=True
    )
    if not _insisted(names):
        taken = [*others, *found.values()]
        checks.refuse_left_out_class(table, scores, labels, kind, taken, is_for_rule=True)
    checks.refuse_two_models(table, scores, labels, kind)
    checks.refuse_top_label_score(table, scores, labels, kind, [*found.values()])
    if header is None and not is_named:
        checks.refuse_sorted_lists(table, scores)
        if labels != sorted_labels(labels):
            raise InputError(
                f"{table.name}: the lists in {scores[0]!r} may follow the point's classes, "
                f"{listing(labels)}, or the sorted ones. Name the column in ",
                Arg("columns"),
                " if they follow the point's, and give any other order in ",
                Arg("labels"),
                " too.",
            )
    if isinstance(table, TextTable):
        if keep_empty_rows:
            table = table.with_empty_rows()
        if "amount" in found:
            table = replace(table, amount_names=[found["amount"]])
    if header and (len(header) == 1 or not are_named(header, labels)):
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
    weight_type: str = "sampling",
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
        The column, or `.npy` file, that says how much each row counts.
    weight_type : {"sampling", "frequency"}
        What the weights mean for intervals, tests and guarantees, as in `Scores`.
    missing : {"raise", "drop"}
        What to do with rows that lack a label, a score, a weight, a segment or an amount.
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
    """Read scores as `read_scores` does, and each row's group from the same table.

    The `keywords` are those of `ScoreRequest.parse`.
    """
    request = ScoreRequest.parse(source, **keywords)
    file = request.file
    opened: InputFile | NpyFile | ParquetTable
    groups = None
    if file.format == "npy":
        opened = open_scores(file, _insisted(request.columns))
        read = request.array_reader(opened)
        if group is not None:
            group_file = open_beside(opened, group, "group", request.storage_options)
            groups = _merge_spellings(group_file.values())
    elif group is not None:
        table = request.open(file, {"group": group})
        return request.with_sources(request.read(table)), table.column("group")
    else:
        source_table = ParquetTable.open(file) if file.format == "parquet" else file
        read = partial(request.open_and_read, source_table)
        opened = source_table
    is_lazy = not isinstance(opened, InputFile) and opened.n_rows > rows_per_task(row_cells=2)
    is_remote = file.is_remote and (request.truth is None or request.truth.file.is_remote)
    if is_remote and not is_lazy and active_client():
        return request.with_sources(read_on_worker(read)), groups
    return request.with_sources(read()), groups


@dataclass(frozen=True)
class LabelledTable:
    """An opened file that has, or was joined with, the true classes."""

    cells: FileTable
    target: str
    keys: Mapping[str, str]  # by argument, the columns that tell rows apart, such as "group"

    def column(self, argument: str) -> pd.Series:
        """Read one of the `keys`, with a value for each row of the table."""
        return _read_names(self.cells, self.keys[argument])


@dataclass(frozen=True)
class ScoreRequest:
    """The checked arguments of `read_scores`."""

    file: InputFile
    truth: Truth | None
    targets: list[str] | None
    columns: list[str] | None
    labels: Labels | None
    is_for_rule: bool  # whether `labels` are a saved rule's, and not the user's
    kind: ScoreKind
    beside: Mapping[str, PathOrUrl]  # the columns of "sample_weight", "segment" and "amount"
    drops_missing: bool
    build: Callable[..., Scores]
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
        sample_weight: PathOrUrl | None = None,
        weight_type: str = "sampling",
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
    ) -> "ScoreRequest":
        """Check the arguments and find the files. `rule_labels` stand in for absent `labels`."""
        score_kind = as_kind(kind)
        check_choice("missing", missing, ("raise", "drop"))
        check_choice("weight_type", weight_type, WEIGHT_TYPES)
        classes = rule_labels if labels is None else labels
        dialect = Dialect(encoding, sep, decimal, sheet)
        file = locate(source, storage_options, dialect=dialect)
        second = locate_truth(truth, on, dialect, storage_options, missing == "drop")
        if second is None and not isinstance(target, str | int | os.PathLike):
            raise InputError(
                Arg("target"),
                " must name the column of true classes, unless ",
                Arg("truth"),
                " does.",
            )
        given = {"sample_weight": sample_weight, "segment": segment, "amount": amount}
        return cls(
            file=file,
            truth=second,
            targets=None if target is None else _as_names(target),
            columns=None if columns is None else _as_names(columns),
            labels=None if classes is None else as_labels(classes),
            is_for_rule=labels is None and rule_labels is not None,
            kind=score_kind,
            beside={name: column for name, column in given.items() if column is not None},
            drops_missing=missing == "drop",
            build=partial(Scores, kind=kind, missing=missing, weight_type=weight_type),
            storage_options=storage_options,
        )

    def with_sources(self, scores: Scores) -> Scores:
        """Note the files that were read, so that no output replaces one of them."""
        files = [self.file]
        if self.truth:
            files.append(self.truth.file)
        urls = [file.filesystem.unstrip_protocol(path) for file in files for path in file.paths]
        if self.file.format == "npy":
            arrays = [*(self.targets or ()), *self.beside.values()]
            urls += [path for path in arrays if not isinstance(path, IfPresent)]
        rows_of(scores).source_files = tuple(Location.of(url, self.storage_options) for url in urls)
        return scores

    def array_reader(self, scores: NpyFile) -> Callable[[], Scores]:
        """Open the `.npy` files that go with one of scores, and return the call that reads all."""
        if self.truth or not self.targets:
            raise InputError(f"{scores.name} has no ids. Give a .npy file as ", Arg("target"), ".")
        target = open_beside(scores, self.targets[0], "target", self.storage_options)
        files = open_all_beside(scores, self.beside, self.storage_options)
        return partial(self._read_arrays, scores, target, files)

    def _read_arrays(self, values: NpyFile, target: NpyFile, beside: dict[str, NpyFile]) -> Scores:
        scores = read_arrays(values, target, beside, self.labels, self.kind, self.build)
        self._check_order(scores, None, values.name)
        return scores

    def _check_order(self, scores: Scores, header: Sequence[Label] | None, name: str) -> None:
        """Refuse scores that fit another order of the classes, unless the order was stated."""
        is_given = self.labels is not None and not (self.is_for_rule and self.kind.has_columns)
        labels = rows_of(scores).labels
        # A lone `model_0` may be named after the class 0 by chance.
        may_be_chance = header is not None and len(header) == 1 and is_generic(labels[-1])
        if is_given or (self.kind.has_columns and are_named(header, labels) and not may_be_chance):
            return
        try:
            rows_of(scores).doubt_order()
        except InputError as error:
            raise InputError(f"{name}: ", error) from None

    def open(self, file: InputFile | ParquetTable, keys: Mapping[str, str]) -> LabelledTable:
        """Open the table, join it with its truth, and find the columns that `keys` name."""

        def with_keys(table: FileTable, target: str) -> LabelledTable:
            found = {key: find_column(table, name, key) for key, name in keys.items()}
            return LabelledTable(table, target, found)

        if self.truth:
            needed = [self.truth.on, *(_insisted(self.columns) or ())]
            table = open_table(file, header_with(needed), lambda t: find_columns(t, needed, "on"))
            others = [*map(str, self.beside.values()), *keys.values()]
            joined = self.truth.join(table, self.targets, others)
            return with_keys(joined, joined.truth.names[0])
        assert self.targets
        target = self.targets[0]
        table = open_table(file, header_with([target]), lambda t: self.select(with_keys(t, target)))
        return with_keys(table, target)

    def select(self, table: LabelledTable) -> ColumnSelection:
        """Choose the classes and the score columns."""
        try:
            return select_columns.select(
                table.cells,
                table.target,
                self.columns,
                self.labels,
                self.kind,
                self.beside,
                aside=list(table.keys.values()),
            )
        except select_columns.UnscoredClassError as error:
            raise _with_first_row(error, table.cells, table.target) from None

    def open_and_read(self, file: InputFile | ParquetTable) -> Scores:
        return self.read(self.open(file, {}))

    def read(self, table: LabelledTable) -> Scores:
        chosen = self.select(table)
        return self.to_scores(table.cells, chosen, self.load(table, chosen))

    def load(self, table: LabelledTable, chosen: ColumnSelection) -> dict[str, Any]:
        """Check the chosen columns, and read them as the arguments of `Scores`."""
        self._check(table, chosen)
        return table.cells.load(chosen)

    def _check(self, table: LabelledTable, chosen: ColumnSelection) -> None:
        """Refuse columns that hold something other than a score for each class."""
        cells = table.cells
        taken = [str(chosen.target), *chosen.beside.values(), *table.keys.values()]
        is_named = bool(_insisted(self.columns))
        if self.is_for_rule:
            checks.refuse_surplus_scores(cells, chosen.header, chosen.labels)
        if not is_named and (self.labels is None or self.is_for_rule):
            checks.refuse_left_out_class(
                cells, chosen.scores, chosen.labels, self.kind, taken, is_for_rule=self.is_for_rule
            )
        if chosen.header is None and (self.labels is None or self.columns != chosen.scores):
            checks.refuse_sorted_lists(cells, chosen.scores)
        if self.columns is None:
            checks.refuse_one_hot_truth(cells, chosen)
        checks.refuse_two_models(cells, chosen.scores, chosen.labels, self.kind)
        checks.refuse_columns_that_rise_together(cells, chosen, self.kind, is_named=is_named)
        # The truth's columns hide those of the same name, such as the predicted `label`.
        if isinstance(cells, JoinedTable):
            cells = cells.scores
            taken = []
        checks.refuse_top_label_score(cells, chosen.scores, chosen.labels, self.kind, taken)

    def to_scores(
        self,
        table: FileTable,
        chosen: ColumnSelection,
        loaded: Mapping[str, Any],
        rows: Ints | None = None,
    ) -> Scores:
        """Check the `loaded` values. If they are only some of the table's, `rows` says which."""
        try:
            scores = self.build(**loaded, labels=chosen.labels)
        except RowError as error:
            place = table.where(error.row if rows is None else int(rows[error.row]))
            column = {"y_true": chosen.target, **chosen.beside}.get(error.argument)
            if column:
                place += f", column {column!r}"
            raise InputError(f"{place} ", error.problem) from None
        self._check_order(scores, chosen.header, table.name)
        scored = rows_of(scores)
        scored.further = {key: chosen.beside[key] for key in scored.further}
        is_named = bool(_insisted(self.columns))
        # A lone number that distroc chose should not outrank the classes' own columns elsewhere.
        if is_named or chosen.header != chosen.scores:
            scored.score_columns = tuple(chosen.scores)
        if len(chosen.scores) == 1 and not is_named and self.columns != chosen.scores:
            scored.chosen_column = chosen.scores[0]
        return scores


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
    """Read a column of names, such as each row's group."""
    file = locate(source, storage_options, dialect=dialect)
    if file.format == "npy":
        names = open_beside(NpyFile.open(file), name, argument, storage_options)
        return _merge_spellings(names.values())
    first = truth.on if truth else name
    select = partial(find_column, wanted=first, argument=argument)
    table: FileTable = open_table(file, header_with([first]), select)
    with collecting():  # reading the scores has told of the ids
        table = truth.join(table, [], [name]) if truth else table
    return _read_names(table, find_column(table, name, argument))


def _read_names(table: FileTable, column: str) -> pd.Series:
    return _merge_spellings(pd.concat(kept[column] for _, kept in table.batches([], [column])))


def _merge_spellings(values: Any) -> pd.Series:
    """Replace all spellings of one name by the first, and an empty cell by `None`."""
    codes, distinct = pd.factorize(values)
    firsts: dict[str, Any] = {"": None}
    keys = [firsts.setdefault(spelling_key(value), value) for value in distinct]
    return pd.Series(np.array([*keys, None], dtype=object)[codes], dtype=object)


def _as_names(names: object) -> list[str]:
    listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return [name if isinstance(name, IfPresent) else str(name) for name in listed]
