"""Adds to checked rows what is given later: their groups, or another model's scores.

`join` brings together two `Rows` that were read from the same stretch of the input, and a function
such as `add_groups` combines them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distroc.data.alignment import RowLayout
from distroc.data.containers import as_column
from distroc.data.deferred import shards_class
from distroc.data.groups import NO_GROUP, group_keys
from distroc.data.readers import READERS
from distroc.data.rows import Rows
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Ints
from distroc.parallel import is_lazy

if TYPE_CHECKING:
    from distroc.data.shards import Shards


class InMemory(NamedTuple):
    """Rows in memory, and the number that were read."""

    rows: Rows
    n_read: int  # with those that were dropped


def join(
    first: "InMemory | Shards",
    other: "InMemory | Shards",
    combine: Callable[[Rows, Rows], Rows],
    name: str,
) -> "InMemory | Shards":
    """Return `combine(rows, other_rows)`, which is in memory if `first` is."""
    if not isinstance(first, InMemory):
        shards = first.of_one(*other) if isinstance(other, InMemory) else other
        return first.joined(shards, combine, name)
    if not isinstance(other, InMemory):
        other.require_fixed_order(name)
        other = InMemory(*other.gather())
    check_row_count(name, other.n_read, first.n_read)
    return InMemory(combine(first.rows, other.rows), first.n_read)


def read_groups(groups: Any, layout: RowLayout) -> "InMemory | Shards":
    """Read the user's groups, with their rows in the order of `layout`."""
    column = as_column(layout.arrange(groups, "groups"), "groups")
    if not is_lazy(column):
        return InMemory(_group_rows(column), len(column))
    return shards_class().of_dask(_group_rows, 1, groups=column)


def _group_rows(groups: Any) -> Rows:
    """Return rows whose values are the keys of their groups."""
    return Rows(np.zeros(len(groups), np.int8), group_keys(groups), None)


def add_groups(rows: Rows, groups: Rows) -> Rows:
    """Return `rows` with the column "group", and refuse a row that has none.

    Groups are given after the scores, so `missing="drop"` does not cover them: results with and
    without `groups=` must be about the same rows.
    """
    keys = groups.values[rows.origins]
    if (keys == NO_GROUP).any():
        raise InputError(
            Arg("groups"),
            " has missing values. Give each such row a group of its own, or remove those rows "
            "from both the scores and the groups; ",
            Arg("missing", "drop"),
            " in the scores does not remove them.",
        )
    return rows.with_columns(group=keys)


@dataclass(frozen=True)
class AddScores:
    """Adds another model's scores as the column `name`, once the rest of each row is the same."""

    name: str
    classes: Ints  # the place of each of the other model's classes among the first one's
    segments: Ints  # likewise; -1 for one that the first lacks

    def __call__(self, rows: Rows, other: Rows) -> Rows:
        self._require_equal("rows", rows.origins, other.origins)
        self._require_equal("true classes", rows.codes, self.classes[other.codes])
        self._require_equal("weights", rows.frequencies, other.frequencies)
        if "segment" in other.columns:
            other = other.with_segments(self.segments)
        for name in (*READERS, "group"):
            if name in rows.columns and name in other.columns:
                self._require_equal(f"{name}s", rows.columns[name], other.columns[name])
        return rows.with_columns(**{self.name: other.values})

    def _require_equal(self, what: str, first: Any, second: Any) -> None:
        if not np.array_equal(first, second):
            raise different_rows(self.name, what)


def check_row_count(name: str, n_rows: int, n_scored: int) -> None:
    if n_rows != n_scored:
        raise InputError(
            f"{name} has {n_rows:,} rows, and the scores {n_scored:,}. Give the same rows in the "
            "same order."
        )


def different_rows(name: str, what: str) -> InputError:
    return InputError(
        f"the scores and {name} differ in their {what}. Give the same rows in the same order, and "
        "drop a row that lacks a score from both."
    )
