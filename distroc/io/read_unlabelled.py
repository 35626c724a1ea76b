"""Opens a file of scores without their true classes, for a rule to decide or to monitor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.classes import arrange_columns
from distroc.data.columns import are_named, match_columns
from distroc.data.containers import ScoreColumns
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Label, Labels
from distroc.errors import Arg, InputError, listing
from distroc.io import checks
from distroc.io.find_columns import find_columns
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.text import Cells, HeaderTest, header_with, looks_numeric, sorted_labels
from distroc.io.open_table import OpenedTable, open_table
from distroc.io.paths import PLAIN, Dialect, locate
from distroc.io.select_columns import Selection, are_given, named_columns, select_for_labels
from distroc.io.table import Table, placing_errors, with_header
from distroc.storage.location import PathOrUrl


@dataclass(frozen=True)
class ScoreTable:
    """An opened file, whose rows are read as the arguments of `predict`."""

    table: Table
    scores: Sequence[str]
    header: Sequence[Label] | None  # without it, the scores are in the order of the classes
    columns: Mapping[str, str]  # those beside the scores, by argument
    keep: Sequence[str]
    chosen_column: str | None  # the lone score column, if the user did not name it
    arrange: Callable[[Any], Any] = lambda scores: scores  # puts the columns in a rule's order

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    def load(self) -> dict[str, Any]:
        """Read all rows, which are lazy if they are many."""
        return self._as_arguments(self.table.load(self.scores, self.columns))

    def batches(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        """Yield one batch of rows after another, with their kept columns."""
        for values, kept in self.table.batches(self.scores, self.keep, self.columns):
            yield self._as_arguments(values), kept

    def placing_errors(self, n_before: int = 0) -> AbstractContextManager[None]:
        return placing_errors(self.table.where, n_before)

    def _as_arguments(self, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"y_score": self.arrange(with_header(values["y_score"], self.header))}


def in_order(scores: Any, order: list[int], kind: ScoreKind) -> Any:
    """Reorder unnamed scores of shape (rows, columns). `order` has the column of each class."""
    if order == sorted(order):
        return scores
    if scores.shape[1:] == (len(order),):
        has_names = hasattr(scores, "loc")
        return scores if has_names else scores[:, order]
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
    """Open the scores of `labels`, which `names` may name, and the columns to `keep`.

    `beside` names further columns by their arguments, such as `segment`. With `keep_empty_rows`,
    an empty row above others is a row whose scores are missing, so that results line up with the
    file's rows.
    """

    def select(opened: OpenedTable) -> Selection:
        aside = find_columns(opened.cells, keep, "keep")
        taken = list(opened.columns.values())
        return select_for_labels(opened.cells, names, labels, kind, taken, aside)

    file = locate(source, None, dialect=dialect)
    needs_names = are_given(names) or bool(keep)
    is_header = header_of_scores(labels, names)
    opened = open_table(file, beside, is_header=is_header, check=select, needs_names=needs_names)
    table = opened.cells
    selection = select(opened)
    kept = list(dict.fromkeys(find_columns(table, keep, "keep")))
    taken = list(opened.columns.values())
    is_named = bool(named_columns(table, names, taken))

    _check_shape(table, selection, kind)
    if not are_given(names):
        checks.refuse_left_out_class(table, selection, kind, [*kept, *taken], is_for_rule=True)
    checks.refuse_two_probabilities(table, selection, kind)
    checks.refuse_top_label_score(table, selection, kind, taken)
    if selection.header is None and not is_named:
        checks.refuse_sorted_lists(table, selection)
        _refuse_doubtful_order(table, selection)

    if keep_empty_rows and isinstance(table, ArrowTable):
        table = table.with_empty_rows()
    header = selection.header
    if header and (len(header) == 1 or not are_named(header, labels)):
        header = None
    scores = selection.scores
    chosen_column = scores[0] if len(scores) == 1 and not is_named else None
    return ScoreTable(table, scores, header, opened.columns, kept, chosen_column)


def header_of_scores(labels: Labels, names: list[str] | None) -> HeaderTest:
    """Make the test that a row holds these names, or else names a column after each label."""

    def is_header(cells: Cells, below: Sequence[Cells]) -> bool:
        if names and header_with(names)(cells, below):
            return True
        try:
            return not are_given(names) and match_columns(cells, labels).complete
        except InputError:  # several sets of columns are named after the classes
            return True

    return is_header


def _check_shape(table: Table, selection: Selection, kind: ScoreKind) -> None:
    """Refuse, before any row is decided, columns that cannot be the scores of the classes."""
    lacks_header = isinstance(table, ArrowTable) and not table.has_wanted_header
    if lacks_header and any(map(looks_numeric, selection.scores)):
        raise InputError(f"{table.name} starts with numbers. Add a header that names them.")
    checks.refuse_surplus_scores(table, selection)
    no_rows = np.empty((0, table.width(selection.scores)))
    names = list(selection.header) if selection.header else None
    arrange_columns(ScoreColumns(no_rows, names), selection.labels, kind, by_position=True)


def _refuse_doubtful_order(table: Table, selection: Selection) -> None:
    """Refuse lists without names, unless the rule's classes are in the usual, sorted order."""
    if selection.labels != sorted_labels(selection.labels):
        raise InputError(
            f"{table.name}: the lists in {selection.scores[0]!r} may follow the point's classes, "
            f"{listing(selection.labels)}, or the sorted ones. Name the column in ",
            Arg("columns"),
            " if they follow the point's, and give any other order in ",
            Arg("labels"),
            " too.",
        )
