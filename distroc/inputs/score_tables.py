"""Scores to decide on, in a file that need not have a target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distroc.errors import Arg, InputError, RowError, listing, warn
from distroc.inputs.cells import looks_numeric
from distroc.inputs.columns import match_columns
from distroc.inputs.confidences import warn_of_confidence
from distroc.inputs.containers import Table
from distroc.inputs.files import InputFile
from distroc.inputs.ignored_classes import ignored_classes
from distroc.inputs.labels import Labels
from distroc.inputs.npy_files import NpyFile
from distroc.inputs.npy_scores import open_scores
from distroc.inputs.score_columns import (
    NamedColumns,
    choose_score_columns,
    find_columns,
    find_score_columns,
)
from distroc.inputs.scores import arrange_columns
from distroc.inputs.tables import FileTable, header_with, open_table
from distroc.inputs.text_tables import Cells, TextTable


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


def open_score_table(
    file: InputFile, labels: Labels, kind: str, names: list[str] | None, keep: list[str]
) -> ScoreTable:
    if file.format == "npy":
        array = open_scores(file, names or keep)
        arrange_columns(Table(np.empty((0, array.n_columns)), None), labels, kind, by_position=True)
        return ScoreTable(array)

    def names_classes(cells: Cells, _: object) -> bool:
        return match_columns(cells, labels).complete

    def select(table: NamedColumns) -> tuple[list[str], list[str]]:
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
    arrange_columns(Table(np.empty((0, len(scores))), scores), labels, kind, by_position=True)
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
