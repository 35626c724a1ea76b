"""Summarises columns of scores in rising ranges, so that no task holds all of a lazy column.

This is a sample sort. A sample of each column gives splitters, and rows are sent to the range
between two of them. A common value is almost surely a splitter, and its rows travel as totals.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from distroc.data.rows import Rows
from distroc.data.shard_result import ShardResult
from distroc.data.shards import Shards
from distroc.kernels.arrays import Floats
from distroc.parallel import lazy
from distroc.parallel.threads import map_in_threads, map_in_turn
from distroc.ranking.sorting import Column, Mapper, grouped

Summary = TypeVar("Summary")
Extract: TypeAlias = Callable[[Rows], Sequence[Column]]
Cell: TypeAlias = tuple[int, int]  # a column, and its part: even for a range, odd for a splitter

RANGE_ROWS = 2**22
_SAMPLED_ROWS = 512  # of each shard's column
_THREADED_ROWS = 2**17


@dataclass(frozen=True)
class Ranking:
    """Columns to rank, taken from rows that are in memory or lazy."""

    rows: Rows | Shards
    extract: Extract

    def summarise(
        self,
        summarise: Callable[[Column, Mapper], Summary],
        only: Collection[Cell] | None = None,
    ) -> list[list[Summary]]:
        """Return the summaries of each column's ranges, rising: of all, or those in `only`.

        A column in memory is a single range.
        """
        if isinstance(self.rows, Rows):
            columns = self.extract(self.rows)
            large = len(columns) * len(columns[0].values) > _THREADED_ROWS
            run = map_in_threads if large else map_in_turn
            if len(columns) == 1:
                return [[summarise(columns[0], run)]]
            return run(lambda column: [summarise(column, map_in_turn)], columns)

        from distroc.parallel.shuffle import exchange

        plan = self._plan
        sent = self.rows.map("ranges", _send, self.extract, lazy.given("plan", plan), only)
        outboxes = [lazy.call("outbox", ShardResult.unwrap, result) for result in sent]
        receive = partial(_receive, summarise)
        summaries: list[list[Summary]] = [[] for _ in plan.splitters]
        for received in exchange(outboxes, plan.n_addresses, receive):
            for (column, _), summary in received:
                summaries[column].append(summary)
        return summaries

    @cached_property
    def _plan(self) -> "_Plan":
        """The splitters. They take one pass, which also raises any fault in the rows."""
        assert isinstance(self.rows, Shards)
        return _Plan.of(self.rows.aggregate("splitters", _sample, _chain, self.extract).unwrap())


def _sample(rows: Rows, extract: Extract) -> list[tuple[int, Floats]]:
    """Return the number of rows, and a sample of their values with shape (columns, rows)."""
    columns = extract(rows)
    n_rows = len(columns[0].values)
    # Many columns mean few rows in a shard, and many shards in a range.
    n_sampled = min(n_rows, max(_SAMPLED_ROWS // len(columns), 1))
    picks = np.random.default_rng(0).choice(n_rows, n_sampled, replace=False)
    return [(n_rows, np.array([column.values[picks] for column in columns]))]


def _chain(parts: list[list[Any]]) -> list[Any]:
    return [item for part in parts for item in part]


@dataclass(frozen=True)
class _Plan:
    """Where each column is split, and which task, or address, receives each range."""

    splitters: list[Floats]  # for each column
    n_ranges: int  # the most that a column has
    ranges_per_address: int

    @classmethod
    def of(cls, samples: list[tuple[int, Floats]]) -> "_Plan":
        n_rows = sum(n for n, _ in samples)
        n_ranges = max(math.ceil(n_rows / RANGE_ROWS), 1)
        values = np.hstack([sample for _, sample in samples])
        if n_ranges == 1:
            return cls(list(values[:, :0]), 1, RANGE_ROWS // max(n_rows, 1))
        # Each sampled value stands for its share of its shard's rows.
        n_sampled = np.array([sample.shape[1] for _, sample in samples])
        shard_sizes = np.array([size for size, _ in samples])
        stands_for = np.repeat(shard_sizes / np.maximum(n_sampled, 1), n_sampled)
        levels = np.arange(1, n_ranges) / n_ranges
        splitters = [
            np.unique(np.quantile(column, levels, weights=stands_for, method="inverted_cdf"))
            for column in values
        ]
        return cls(splitters, n_ranges, 1)

    @property
    def n_addresses(self) -> int:
        return math.ceil(len(self.splitters) * self.n_ranges / self.ranges_per_address)

    def address(self, cell: Cell) -> int:
        column, part = cell
        return (column * self.n_ranges + part // 2) // self.ranges_per_address


def _send(
    rows: Rows, extract: Extract, plan: _Plan, only: Collection[Cell] | None
) -> dict[int, list[tuple[Cell, Column]]]:
    """Split a shard's columns, and return their parts by the address that receives them."""
    outbox = defaultdict(list)
    for number, column in enumerate(extract(rows)):
        for place, part in enumerate(_split(column, plan.splitters[number])):
            if only is None or (number, place) in only:
                outbox[plan.address((number, place))].append(((number, place), part))
    return outbox


def _split(column: Column, splitters: Floats) -> list[Column]:
    """Return the rows below the first splitter, those on it, those up to the next, and so on."""
    from distroc.kernels.ranking.ranks import group_starts, range_cells

    if not len(splitters):
        return [column]
    cells = range_cells(np.ascontiguousarray(column.values), splitters)
    starts = group_starts(cells, 2 * len(splitters) + 1)
    codes = column.codes.astype(np.uint8 if column.n_groups <= 256 else np.int32, copy=False)
    squares = column.squared_weights
    column = replace(
        column,
        values=grouped(column.values, cells, starts),
        codes=grouped(codes, cells, starts),
        weights=None if column.weights is None else grouped(column.weights, cells, starts),
        squared_weights=None if squares is None else grouped(squares, cells, starts),
    )
    parts = [column[span] for span in map(slice, starts[:-1], starts[1:])]
    parts[1::2] = map(Column.as_tie, parts[1::2], splitters)
    return parts


def _receive(
    summarise: Callable[[Column, Mapper], Summary], parcels: list[list[tuple[Cell, Column]]]
) -> list[tuple[Cell, Summary]]:
    """Join the parts that all shards sent of each range, and summarise it."""
    parts = defaultdict(list)
    while parcels:  # emptied as it goes, so that the parts are freed once they are joined
        for cell, part in parcels.pop():
            parts[cell].append(part)
    return [
        (cell, summarise(Column.concatenate(parts.pop(cell)), map_in_turn))
        for cell in sorted(parts)
    ]
