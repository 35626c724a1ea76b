"""Joins the true classes in a second file to the rows of scores, by their ids."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distroc.data.columns import one_hot_labels
from distroc.data.labels import folded
from distroc.errors import Arg, InputError, LimitError, Message, listing, warn
from distroc.io.find_columns import find_columns, find_row_columns
from distroc.io.formats.npy import to_arrow
from distroc.io.formats.text import header_with, typed_labels
from distroc.io.numbers import Columns
from distroc.io.open_table import OpenedTable, open_table
from distroc.io.paths import InputFile
from distroc.io.row_columns import Content, content_of, from_one_hot
from distroc.io.select_columns import offered_columns
from distroc.io.table import Block, Table, placing_errors
from distroc.kernels.arrays import Ints
from distroc.limits import MAX_JOINED_ROWS

_ONE_HOT = "one-hot columns"  # the name of the target that they make
NO_ROW = -1


@dataclass(frozen=True)
class Truth:
    """A second file that holds the true classes."""

    file: InputFile
    on: str
    targets: Sequence[str] | None  # one column or several one-hot ones; by default, all there are
    may_lack: bool = False  # whether rows of scores may have no truth
    may_repeat: bool = False  # whether they may repeat an id, as several models' rows do


def join_truth(scores: OpenedTable, truth: Truth, wanted: Mapping[str, object]) -> OpenedTable:
    """Add the target to the scores, and those `wanted` columns that only the truth has.

    The truth is held in memory. Scores that are streamed stay so.
    """
    opened = open_truth(scores, truth)
    table = opened.cells
    only_in_truth = set(map(folded, table.names)) - set(map(folded, scores.cells.names))
    beside = find_row_columns(
        table, {key: name for key, name in wanted.items() if folded(name) in only_in_truth}
    )
    target, target_cells = _read_target(opened, truth.targets, beside, scores.cells)
    added = pa.table({target: target_cells, **_read_beside(table, beside)})

    rows = match_rows(scores, opened, truth)
    joined = _with_columns(scores.cells, table, added, rows, scores.columns["on"])
    columns = {"target": target, **find_row_columns(joined, wanted)}
    return OpenedTable(joined, columns, [*scores.files, *opened.files], unjoined=scores.cells)


def open_truth(scores: OpenedTable, truth: Truth) -> OpenedTable:
    """Open the file of truth, unless it or the scores are too large to be joined."""
    opened = open_table(
        truth.file,
        {"on": truth.on},
        is_header=header_with([truth.on, *(truth.targets or ())]),
        check=lambda sheet: find_columns(sheet.cells, truth.targets or (), "target"),
        needs_names=True,
    )
    _check_size(scores.cells)
    _check_size(opened.cells)
    return opened


def _check_size(table: Table) -> None:
    if table.n_rows > MAX_JOINED_ROWS:
        raise LimitError(
            f"{table.name} has {table.n_rows:,} rows, and the limit of a join is "
            f"{MAX_JOINED_ROWS:,}. Save the classes in the scores' own Parquet files."
        )


def _read_target(
    truth: OpenedTable, targets: Sequence[str] | None, beside: Mapping[str, str], scores: Table
) -> tuple[str, Any]:
    """Return the name of the target, and its cells as an Arrow column."""
    table = truth.cells
    on = truth.columns["on"]
    if targets is None:
        names = offered_columns(table, [on, *beside.values()])
    else:
        names = find_columns(table, targets, "target")
    if not names:
        raise InputError(f"{table.name} has only the column {on!r}. It needs the classes too.")
    if len(names) > 1:
        return _ONE_HOT, _read_one_hot_columns(table, names, scores)
    name = names[0]
    if name in table.untyped_names and table.is_one_hot(name):
        return name, to_arrow(table.load(names, {})["y_score"], table.name)
    return name, table.read_cells(names)[name]


def _read_one_hot_columns(table: Table, names: list[str], scores: Table) -> Any:
    labels = typed_labels(one_hot_labels(names, None if scores.vectors else scores.names))
    try:
        one_hot = np.concatenate([values["y_score"] for values, _ in table.batches(names)])
        with placing_errors(table.where):
            return pa.array(from_one_hot(one_hot, labels))
    except InputError as error:
        raise InputError(
            error,
            f" The columns {listing(names)} were taken for one-hot truth. Name the target in ",
            Arg("target"),
            ".",
        ) from None


def _read_beside(table: Table, columns: Mapping[str, str]) -> dict[str, Any]:
    """Read further columns by name. Numbers in text are parsed now, in this file's own format."""
    cells = {name: table.read_cells([name])[name] for name in columns.values()}
    numeric = {key: name for key, name in columns.items() if content_of(key) is Content.NUMBERS}
    if table.number_format and numeric:
        for key, values in table.load([], numeric).items():
            cells[numeric[key]] = pa.array(values)
    return cells


def match_rows(scores: OpenedTable, truth: OpenedTable, rules: Truth) -> Ints:
    """Return the row of the truth for each row of the scores, or `NO_ROW`."""
    score_ids = scores.cells.load([], scores.columns)["on"]
    truth_ids = truth.cells.load([], truth.columns)["on"]
    # pandas validates and merges integers much faster than text.
    codes, _ = pd.factorize(pd.concat([truth_ids, score_ids]))
    left = pd.DataFrame({"id": codes[len(truth_ids) :]})
    right = pd.DataFrame({"id": codes[: len(truth_ids)], "row": np.arange(len(truth_ids))})
    try:
        merged = left.merge(right, "left", on="id", validate="m:1" if rules.may_repeat else "1:1")
    except pd.errors.MergeError:
        if truth_ids.is_unique:
            raise _repeated_id_error(scores.cells, score_ids) from None
        raise _repeated_id_error(truth.cells, truth_ids) from None
    rows = merged["row"].fillna(NO_ROW).to_numpy(np.intp)

    unmatched = score_ids[rows == NO_ROW]
    has_matches = len(unmatched) < len(score_ids)
    if len(unmatched) and not (rules.may_lack and has_matches):
        remedy = Message("Spell them alike")
        if has_matches:
            remedy = Message(remedy, ", or leave such rows out with ", Arg("missing", "drop"))
        raise InputError(
            f"{truth.cells.name} lacks {len(unmatched):,} of the {len(score_ids):,} ids of the "
            f"scores, such as {_some(unmatched)} ({scores.cells.where(unmatched.index[0])}). Its "
            f"own look like {_some(truth_ids)}. ",
            remedy,
            ".",
        )
    unused = truth_ids[np.bincount(rows[rows != NO_ROW], minlength=len(truth_ids)) == 0]
    if len(unused):
        warn(
            f"{len(unused):,} of the {len(truth_ids):,} ids in {truth.cells.name} have no scores "
            f"in {scores.cells.name}, and are left out: {_some(unused)}."
        )
    return np.asarray(rows)


def _some(ids: pd.Series) -> str:
    return listing(ids.head(3).tolist())


def _repeated_id_error(table: Table, ids: pd.Series) -> InputError:
    repeats = np.flatnonzero(ids.duplicated())
    row = int(repeats[0])
    first_row = int(np.argmax(ids == ids[row]))
    return InputError(
        f"{table.where(row)} repeats the id {ids[row]!r} of {table.where(first_row)}; "
        f"{len(repeats):,} row(s) repeat one. Keep one row for each id."
    )


def _with_columns(scores: Table, truth: Table, added: Any, rows: Ints, on: str) -> Table:
    """Give the scores the `added` columns of the truth's `rows`. They hide those of their names."""
    blocks = []
    start = 0
    for block in scores.blocks:
        block_rows = rows[start : start + block.n_rows]
        cells = added.take(pa.array(block_rows, mask=block_rows == NO_ROW))
        blocks.append(_JoinedBlock(block, cells, block_rows, truth.where))
        start += block.n_rows

    kept = [name for name in scores.names if name not in added.column_names]
    added_text = [name for name in added.column_names if added[name].type == pa.string()]
    untyped = {name for name in kept if name in scores.untyped_names}
    untyped |= {name for name in added_text if name in truth.untyped_names or name == _ONE_HOT}
    return Table(
        name=f"{scores.name} with {truth.name}",
        names=[*kept, *added.column_names],
        blocks=blocks,
        index_names=[*scores.index_names, on, *added.column_names],
        untyped_names=untyped,
        partitions={name: scores.partitions[name] for name in kept if name in scores.partitions},
        number_format=scores.number_format,
        is_streamed=scores.is_streamed,
        batch_cells=scores.batch_cells,
    )


@dataclass(frozen=True)
class _JoinedBlock:
    """A block of scores, with the truth's cells for its rows."""

    scores: Block
    cells: Any = field(repr=False)  # an Arrow table
    truth_rows: Ints | None = field(default=None, repr=False)  # a task does without these two
    where_in_truth: Callable[[int], str] | None = None

    @property
    def n_rows(self) -> int:
        return self.scores.n_rows

    @property
    def file_name(self) -> str:
        return self.scores.file_name

    @property
    def types(self) -> Mapping[str, Any]:
        added = zip(self.cells.schema.names, self.cells.schema.types, strict=True)
        return {**self.scores.types, **dict(added)}

    def where(self, row: int, column: str | None = None) -> str:
        place = self.scores.where(row)
        if self.truth_rows is None or not self.where_in_truth or self.truth_rows[row] == NO_ROW:
            return place
        return f"{place} (with {self.where_in_truth(int(self.truth_rows[row]))})"

    def split(self, max_rows: int) -> list["_JoinedBlock"]:
        parts = []
        start = 0
        for part in self.scores.split(max_rows):
            # A slice would be pickled with all the other rows.
            cells = self.cells.take(np.arange(start, start + part.n_rows))
            parts.append(_JoinedBlock(part, cells))
            start += part.n_rows
        return parts

    def read(self, names: Sequence[str], batch_rows: int, coded: bool = False) -> Iterator[Columns]:
        added = [name for name in names if name in self.cells.column_names]
        stored = [name for name in names if name not in added]
        if not stored:
            for start in range(0, self.n_rows, batch_rows):
                yield {name: self.cells[name].slice(start, batch_rows) for name in added}
            return
        start = 0
        for batch in self.scores.read(stored, batch_rows, coded):
            n_rows = len(batch[stored[0]])
            yield {**batch, **{name: self.cells[name].slice(start, n_rows) for name in added}}
            start += n_rows
