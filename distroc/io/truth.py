"""Joins the true classes in a second file to the rows of scores, by their ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distroc.data.columns import one_hot_labels
from distroc.data.labels import Labels, folded
from distroc.data.vectors import Vector
from distroc.errors import Arg, InputError, LimitError, listing, warn
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.tables import ColumnSelection, FileTable, header_with, open_table
from distroc.io.formats.text import TextTable, from_one_hot, placing_errors, typed_labels
from distroc.io.paths import InputFile
from distroc.io.select_columns import find_column, find_columns, offered_columns
from distroc.kernels.arrays import Floats

MAX_ROWS = 50_000_000  # whose ids and classes are held in memory
ONE_HOT = "one-hot columns"  # the name of the target that they make


@dataclass(frozen=True)
class Truth:
    file: InputFile
    on: str
    may_lack: bool = False  # whether rows of scores may have no truth
    may_repeat: bool = False  # whether they may repeat an id, as several models' rows do

    def _open(
        self, scores: FileTable, target: Sequence[str] | None, others: Sequence[str]
    ) -> tuple[TextTable, str, list[str], list[str]]:
        """The table in memory; and the names of its id, its target, and those `others` it adds."""
        if self.file.format == "npy":
            raise InputError(f"{self.file.name} has no ids. Give a table as ", Arg("truth"), ".")
        table = open_table(
            self.file,
            header_with([self.on, *(target or ())]),
            lambda sheet: find_columns(sheet, [self.on, *(target or ())], "on"),
        )
        for own in (scores, table):
            if own.n_rows > MAX_ROWS:
                raise LimitError(
                    f"{own.name} has {own.n_rows:,} rows, and the limit of a join is "
                    f"{MAX_ROWS:,}. Save the classes in the scores' own Parquet files."
                )
        on = find_column(table, self.on, "on")
        lacking = {folded(name) for name in others} - set(map(folded, scores.names))
        beside = [name for name in table.names if folded(name) in lacking]
        targets = (
            offered_columns(table, [on, *beside])
            if target is None
            else find_columns(table, target, "target")
        )
        if not isinstance(table, TextTable):
            batches = table.batches([], list(dict.fromkeys([on, *targets, *beside])))
            cells = pa.Table.from_pandas(pd.concat(kept for _, kept in batches), None, False)
            table = ArrowTable.of(table.name, cells)
        return table, on, targets, beside

    def join(
        self, scores: FileTable, target: Sequence[str] | None, others: Sequence[str] = ()
    ) -> "JoinedTable":
        """`target` is one column, several one-hot ones, or `None` for all that there are."""
        table, on, targets, beside = self._open(scores, target, others)
        if target is None and not targets:
            raise InputError(f"{table.name} has only the column {on!r}. It needs the classes too.")
        columns = {name: table.column(name) for name in targets}
        if targets[1:]:
            columns = {ONE_HOT: _of_one_hot(table, targets, scores)}
        columns |= {name: table.column(name) for name in beside}
        own_on = find_column(scores, self.on, "on")
        rows = self._rows(scores, own_on, table, on)
        # A row with no truth is dropped for its label, so any row's weight will do for it.
        places = {name: rows.fill_null(0) if name in beside else rows for name in columns}
        cells = pa.table({name: column.take(places[name]) for name, column in columns.items()})

        def place_of(row: int) -> str:
            return table.place_of(rows[row].as_py() or 0)

        truth = replace(table, names=list(columns), cells=cells, place_of=place_of)
        return JoinedTable(scores, truth, own_on)

    def _rows(self, scores: FileTable, own_on: str, truth: FileTable, on: str) -> Any:
        """For each row of the scores, its row of the truth."""
        ids = read_ids(scores, own_on, may_repeat=self.may_repeat)
        known = read_ids(truth, on)
        rows = pc.index_in(ids, known)
        if rows.null_count and (not self.may_lack or rows.null_count == len(rows)):
            lacking = ids.filter(rows.is_null())
            first = scores.where(pc.index(rows.is_null(), True).as_py())
            raise InputError(
                f"{truth.name} lacks {len(lacking):,} of the {len(ids):,} ids of the scores, such "
                f"as {_some(lacking)} ({first}). Its own look like {_some(known)}. "
                "Spell them alike",
                *(", or leave such rows out with ", Arg("missing", "drop"))
                * (len(lacking) < len(ids)),
                ".",
            )
        if len(spare := known.filter(pc.invert(pc.is_in(known, ids)))):
            warn(
                f"{len(spare):,} of the {len(known):,} ids in {truth.name} have no scores in "
                f"{scores.name}, and are left out: {_some(spare)}."
            )
        return rows


def _some(ids: Any) -> str:
    return listing(ids[:3].to_pylist())


def read_ids(table: FileTable, name: str, *, may_repeat: bool = False) -> Any:
    """Read ids as text, so that a number in one file meets its digits in the other."""
    parts = (pa.table(kept)[name].cast(pa.large_string()) for _, kept in table.batches([], [name]))
    try:
        ids = pc.utf8_trim_whitespace(pa.concat_arrays([part.combine_chunks() for part in parts]))
    except pa.ArrowException:
        raise InputError(f"{table.name} has bytes as ids in {name!r}. Save them as text.") from None
    ids = pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1")  # pandas, beside a missing value
    if (row := pc.index(pc.equal(ids.fill_null(""), ""), True).as_py()) >= 0:
        raise InputError(f"{table.where(row)} has no id in column {name!r}. Fill it in.")
    if may_repeat:
        return ids
    firsts = np.asarray(pc.index_in(ids, ids))
    if (repeats := np.flatnonzero(firsts != np.arange(len(ids)))).size:
        row = int(repeats[0])
        raise InputError(
            f"{table.where(row)} repeats the id {ids[row].as_py()!r} of "
            f"{table.where(int(firsts[row]))}; {len(repeats):,} row(s) repeat one. Keep one row "
            "for each id."
        )
    return ids


def _of_one_hot(table: TextTable, names: list[str], scores: FileTable) -> Any:
    labels = typed_labels(one_hot_labels(names, scores.names if not scores.vectors else None))
    try:
        with placing_errors(table.where):
            return pa.array(from_one_hot(table.numbers(names), labels))
    except InputError as error:
        raise InputError(
            error,
            f" The columns {listing(names)} were taken for one-hot truth. Name the target in ",
            Arg("target"),
            ".",
        ) from None


@dataclass(frozen=True)
class JoinedTable:
    """A table of scores, which stays lazy if it is, with the truth's columns in its rows' order."""

    scores: FileTable
    truth: TextTable
    on: str

    def _with(self, name: str) -> FileTable:
        return self.truth if name in self.truth.names else self.scores

    @property
    def name(self) -> str:
        return f"{self.scores.name} with {self.truth.name}"

    @property
    def names(self) -> list[str]:
        return [
            name for name in self.scores.names if name not in self.truth.names
        ] + self.truth.names

    @property
    def index_names(self) -> list[str]:
        return [*self.scores.index_names, self.on, *self.truth.names]

    @property
    def vectors(self) -> Mapping[str, Vector]:
        return self.scores.vectors

    @property
    def n_rows(self) -> int:
        return self.scores.n_rows

    def where(self, row: int) -> str:
        return f"{self.scores.where(row)} (with {self.truth.where(row)})"

    def is_text_label(self, name: str) -> bool:
        return self._with(name).is_text_label(name)

    def may_hold_numbers(self, name: str) -> bool:
        return self._with(name).may_hold_numbers(name)

    def classes(self, target: str) -> Labels:
        return self.truth.classes(target)

    def sample(self, names: Sequence[str]) -> Floats:
        return self._with(names[0]).sample(names)

    def first_cells(self, name: str) -> list[Any]:
        return self._with(name).first_cells(name)

    def load(self, chosen: ColumnSelection) -> dict[str, Any]:
        theirs = {key: name for key, name in chosen.beside.items() if name in self.truth.names}
        own = {key: name for key, name in chosen.beside.items() if key not in theirs}
        truth = self.truth.load(ColumnSelection(chosen.target, [], chosen.labels, theirs))
        return truth | self.scores.load(replace(chosen, target=None, beside=own))

    def batches(self, scores: Sequence[str], keep: Sequence[str]) -> Iterator[tuple[Floats, Any]]:
        return self._with([*scores, *keep][0]).batches(scores, keep)
