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
from distroc.data.shards import Shards
from distroc.kernels.arrays import Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.threads import map_in_threads, map_in_turn
from distroc.ranking.routes import Route, follow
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
        route = self.route(summarise, list, only)
        summaries: list[list[Summary]] = lazy.compute(follow(self.rows, [route]))[0]
        return summaries

    def route(
        self,
        summarise: Callable[[Column, Mapper], Summary],
        join: Callable[[list[list[Summary]]], Any],
        only: Collection[Cell] | None = None,
    ) -> Route:
        """Plan `join` of what `summarise` returns, for lazy rows. Their sample is taken now."""
        plan = self._plan
        return Route(
            partial(_send, extract=self.extract, plan=plan, only=only),
            plan.n_addresses,
            partial(_receive, summarise),
            partial(_gather, join, len(plan.splitters)),
        )

    @cached_property
    def _plan(self) -> "_Plan":
        """The splitters. They take one pass, which also raises any fault in the rows."""
        assert isinstance(self.rows, Shards)
        return _Plan.of(self.rows.aggregate("splitters", _sample, _chain, self.extract).unwrap())


@dataclass(frozen=True)
class _Sample:
    """Some values of each column of one shard. The columns may differ in length."""

    sizes: Ints  # (columns,): the number of rows
    values: Floats  # (columns, picks): zeros for a column without rows


def _sample(rows: Rows, extract: Extract) -> list[_Sample]:
    columns = extract(rows)
    sizes = np.array([len(column.values) for column in columns])
    filled = np.flatnonzero(sizes).tolist()
    # Many columns mean few rows in a shard, and many shards in a range.
    n_picks = max(_SAMPLED_ROWS // max(len(filled), 1), 1)
    places = np.random.default_rng(0).random(n_picks)
    values = np.zeros((len(columns), n_picks))
    for number in filled:
        values[number] = columns[number].values[(places * sizes[number]).astype(np.intp)]
    return [_Sample(sizes, values)]


def _chain(parts: list[list[Any]]) -> list[Any]:
    return [item for part in parts for item in part]


@dataclass(frozen=True)
class _Plan:
    """Where each column is split, and which task, or address, receives each range."""

    splitters: list[Floats]  # for each column
    first_addresses: Ints  # for each column. Its further ranges go to the next addresses.
    n_addresses: int

    @classmethod
    def of(cls, samples: list[_Sample]) -> "_Plan":
        sizes = np.array([sample.sizes for sample in samples]).T  # (columns, shards)
        values = np.hstack([sample.values for sample in samples])
        n_picks = np.array([sample.values.shape[1] for sample in samples])
        splitters = []
        first_addresses = []
        address = -1
        room = -1  # for further rows at that address, which short columns share
        for shard_sizes, picks in zip(sizes, values, strict=True):
            n_rows = int(shard_sizes.sum())
            # Each sampled value stands for its share of its shard's rows.
            stands_for = np.repeat(shard_sizes / n_picks, n_picks)
            splitters.append(_splitters(picks, stands_for, math.ceil(n_rows / RANGE_ROWS)))
            if n_rows > room:
                address += 1
                room = RANGE_ROWS
            first_addresses.append(address)
            address += len(splitters[-1])
            room -= n_rows
        return cls(splitters, np.array(first_addresses), address + 1)

    def address(self, cell: Cell) -> int:
        column, part = cell
        return int(self.first_addresses[column]) + part // 2


def _splitters(picks: Floats, stands_for: Floats, n_ranges: int) -> Floats:
    """Return the distinct values that cut a column into about so many equal ranges."""
    if n_ranges <= 1:
        return np.empty(0)
    levels = np.arange(1, n_ranges) / n_ranges
    return np.unique(np.quantile(picks, levels, weights=stands_for, method="inverted_cdf"))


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


def _gather(
    join: Callable[[list[list[Summary]]], Any],
    n_columns: int,
    *received: list[tuple[Cell, Summary]],
) -> Any:
    """Sort the addresses' summaries into a rising list for each column, and join those."""
    summaries: list[list[Summary]] = [[] for _ in range(n_columns)]
    for cells in received:
        for (column, _), summary in cells:
            summaries[column].append(summary)
    return join(summaries)
