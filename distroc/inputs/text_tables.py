"""A table of text cells, as a CSV file or a worksheet holds one, and how its header is found."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from distroc.errors import LimitError, RowError
from distroc.inputs.cells import NotNumbersError, holds_words, looks_numeric, to_numbers, to_target
from distroc.inputs.labels import Labels, tidy
from distroc.inputs.score_columns import Selection
from distroc.inputs.scores import find_classes
from distroc.kernels.arrays import Floats

Cells: TypeAlias = list[str]
HeaderTest: TypeAlias = Callable[[Cells, Sequence[Cells]], bool]  # a row, and the rows below it

HEAD_ROWS = 100  # the header is among this many rows that are not empty
SAMPLE_ROWS = 1_000
MAX_COLUMNS = 2**16


@dataclass(frozen=True)
class TextTable:
    """The rows below the header, without the empty ones."""

    name: str
    names: list[str]
    cells: Any  # an Arrow table of strings, with a column for each name
    place_of: Callable[[int], str]  # a row as its user sees it, such as "line 7"
    n_skipped: int  # rows of empty cells that lay between the others
    recognised: bool  # whether the header passed the caller's test
    above: Cells  # the row above the header, if any
    expect_commas: bool = False
    index_names: list[str] = field(default_factory=list)  # partition keys
    vector_names: Sequence[str] = ()  # text has none

    @property
    def n_rows(self) -> int:
        return int(self.cells.num_rows)

    def where(self, row: int) -> str:
        return f"{self.name}, {self.place_of(row)}"

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: at for at, name in reversed(list(enumerate(self.names)))}

    def column(self, name: str) -> Any:
        return self.cells.column(self._places[name])

    def is_text_label(self, name: str) -> bool:
        """Whether the column's labels were stored with no type of their own."""
        return True

    def may_hold_numbers(self, name: str) -> bool:
        return not holds_words(self.column(name)[:SAMPLE_ROWS])

    def classes(self, target: str) -> Labels:
        return find_classes(to_target(self.column(target), None))

    def numbers(self, names: Sequence[str], n_rows: int | None = None) -> Floats:
        columns = {name: self.column(name)[:n_rows] for name in names}
        try:
            return to_numbers(columns, expect_commas=self.expect_commas)
        except RowError as error:
            raise NotNumbersError(f"{self.where(error.row)} ", error.problem) from None

    def sample(self, names: Sequence[str]) -> Floats:
        return self.numbers(names, SAMPLE_ROWS)

    def load(self, chosen: Selection) -> tuple[Any, Any, Any]:
        """`y_true`, `y_score` and `sample_weight`."""
        numbers = self.numbers(chosen.numeric)
        return (
            to_target(self.column(chosen.target), chosen.labels),
            pd.DataFrame(numbers[:, : len(chosen.scores)], columns=chosen.scores, copy=False),
            None if chosen.weight is None else numbers[:, -1],
        )

    def batches(self, scores: Sequence[str], keep: Sequence[str]) -> Iterator[tuple[Floats, Any]]:
        others = {name: self.column(name).to_pandas() for name in keep}
        numbers = self.numbers(scores) if scores else np.empty((self.n_rows, 0))
        yield numbers, pd.DataFrame(others, index=range(self.n_rows))


def check_width(n_columns: int, name: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise LimitError(
            f"{name} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Check that it "
            "has a row for each sample, and leave out the columns that are not needed."
        )


def n_filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(head: Sequence[Cells], is_header: HeaderTest) -> tuple[int, bool]:
    """The first row that passes the test; failing that, the first that is too wide for a title."""
    rows = [[tidy(cell) for cell in cells] for cells in head]
    filled = [n_filled(cells) for cells in rows]
    least = min(2, max(filled))
    for at, cells in enumerate(rows):
        # Data can pass for a header, as `7,0,1` does for the classes 0 and 1.
        below_table = max(filled[:at], default=0) >= max(least, filled[at] - 1)
        if below_table and any(map(looks_numeric, cells)):
            break
        if filled[at] >= least and is_header(cells, rows[at + 1 :]):
            return at, True
    return next(at for at, n in enumerate(filled) if n >= max(least, max(filled) - 1)), False
