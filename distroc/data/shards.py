"""Rows split into shards, and statistics over them as a summary per shard and a merge."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, repeat
from operator import getitem
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import TaskRef

from distroc.data.rows import check_lengths
from distroc.data.shard_result import ShardResult, fold, merge_results, summarise_each
from distroc.data.shard_sources import (
    ArraySource,
    FileSource,
    ShardSource,
    TaskSource,
    paired_partitions,
    spans_of,
)
from distroc.data.streams import Stream
from distroc.errors import InputError, RowError
from distroc.kernels.arrays import Array
from distroc.parallel import is_lazy, lazy
from distroc.parallel.graph import FAN_IN, Graph, LazyValues
from distroc.parallel.lazy import Lazy
from distroc.parallel.lazy_array import array_of, maker_of

SHARD_CELLS = 2**21  # 16 MiB of scores


class Shards:
    """Lazy runs of converted rows, each wrapped in a `ShardResult`."""

    def __init__(self, source: ShardSource) -> None:
        self._source, self.sizes, self.reread = source, source.sizes, source.reread

    @staticmethod
    def of_memory(rows: Any, n_columns: int) -> "Shards":
        """`rows` is converted already, and can be sliced."""
        sizes = shard_sizes(len(rows), n_columns)
        spans = zip(spans_of(sizes), sizes, strict=True)
        results = [ShardResult(rows[span], size, size) for span, size in spans]
        return Shards(TaskSource(LazyValues.of_values("rows", results), sizes, held=True))

    @staticmethod
    def of_held(results: Iterable[Lazy], sizes: Sequence[int]) -> "Shards":
        """Cheap parts of what the workers hold."""
        graph = Graph()
        refs = list(map(graph.add, results))
        return Shards(TaskSource(LazyValues(graph.tasks, refs), sizes, held=True))

    @staticmethod
    def of_dask(convert: Callable[..., Any], n_columns: int, **columns: Any) -> "Shards":
        """Shards of `convert(*columns)`. Some of the columns may be in memory, or `None`."""
        given = {name: column for name, column in columns.items() if column is not None}
        if not all(map(_has_known_length, given.values())):
            graph = Graph()
            parts = paired_partitions(graph, given)
            rows = zip(*(parts.get(name, repeat(None)) for name in columns), strict=False)
            refs = [
                graph.call("rows", ShardResult.of_columns, convert, *parts_of_shard)
                for parts_of_shard in rows
            ]
            return Shards(TaskSource(LazyValues(graph.tasks, refs), None))
        check_lengths(**given)
        streams = {
            name: maker for name in given if isinstance(maker := maker_of(given[name]), Stream)
        }
        cuts = [stream.cuts for stream in streams.values()]
        if cuts and cuts == cuts[:1] * len(given):
            sizes = next(iter(streams.values())).sizes
            return Shards(FileSource(convert, [streams.get(name) for name in columns], sizes))
        widest = max(filter(is_lazy, given.values()), key=lambda column: column.size)
        sizes = _sizes_along(widest.chunks[0], n_columns)
        # Copies, since the user may change an array after this.
        copies = [column if column is None else column.copy() for column in columns.values()]
        return Shards(ArraySource(convert, copies, sizes))

    def __len__(self) -> int:
        return len(self._source)

    @property
    def batch_lengths(self) -> list[int]:
        """For each task of a pass over the rows, the number of shards that it takes."""
        return self._source.batch_lengths

    @property
    def n_reduce_tasks(self) -> int:
        n_batches = len(self.batch_lengths)
        return n_batches + math.ceil((n_batches - 1) / (FAN_IN - 1))

    def map(self, name: str, summarise: Callable[..., Any], *arguments: Any) -> list[Lazy]:
        """A `ShardResult` of `summarise(rows, *arguments)` for each shard."""
        return [
            lazy.call(name, ShardResult.summarised, shard, summarise, *arguments)
            for shard in self._each()
        ]

    def _each(self) -> list[Lazy]:
        results = self._source.results
        return [Lazy(lambda graph, at=at: graph.include(results)[at]) for at in range(len(self))]  # type: ignore[misc]

    def collect(
        self, name: str, summarise: Callable[..., Any], arguments: Sequence[Any]
    ) -> list[ShardResult]:
        """Like `map`, but computed now, and with an argument of its own for each shard."""
        graph = Graph()
        pairs = zip(self._source.batches(graph), spans_of(self.batch_lengths), strict=True)
        refs = [
            graph.call(name, summarise_each, batch, summarise, arguments[span])
            for batch, span in pairs
        ]
        return [result for results in graph.compute(refs) for result in results]

    def reduce(
        self, name: str, summarise: Callable[..., Any], merge: Callable[..., Any], *arguments: Any
    ) -> Lazy:
        """The `ShardResult` of all shards' summaries, merged in the order of the rows."""
        merger = partial(merge_results, merge)

        def add(graph: Graph) -> TaskRef:
            batches = self._source.batches(graph)
            parts = [graph.call(name, fold, one, merger, summarise, *arguments) for one in batches]
            return graph.merge_tree(f"merge-{name}", merger, parts)

        return Lazy(add)

    def aggregate(
        self, name: str, summarise: Callable[..., Any], merge: Callable[..., Any], *arguments: Any
    ) -> ShardResult:
        """Like `reduce`, but computed now."""
        result: ShardResult = lazy.compute([self.reduce(name, summarise, merge, *arguments)])[0]
        return result

    def head(self, n_rows: int) -> Any:
        """The first rows of the first shard."""
        return lazy.compute(self.map("head", getitem, slice(n_rows))[:1])[0].unwrap()

    def transformed(self, name: str, transform: Callable[..., Any], *arguments: Any) -> "Shards":
        return Shards(self._source.transformed(name, transform, *arguments))

    def to_array(
        self, function: Callable[[Any], Any], dtype: Any, shape: Sequence[int] = ()
    ) -> Any:
        """A Dask array of `function(rows)`, which gives values of this shape for each row."""
        sizes: Any = self.sizes or [math.nan] * len(self)
        places = zip(self._each(), enumerate(accumulate([0, *sizes])), strict=False)
        blocks = (lazy.call("predict", _apply, function, shard, *place) for shard, place in places)
        return lazy.to_array("predict", blocks, [sizes, *([size] for size in shape)], dtype)

    def persist(self) -> "Shards":
        graph = Graph()
        kept = graph.persist(graph.include(self._source.results))
        return Shards(TaskSource(kept, self.sizes, held=True))


def _apply(function: Callable[[Any], Any], shard: ShardResult, number: int, start: float) -> Any:
    if isinstance(shard.fault, RowError):
        if math.isnan(start):
            raise InputError(f"in partition {number}, ", shard.fault)
        raise shard.fault.after(int(start))
    return function(shard.unwrap())


def shard_sizes(n_rows: int, n_columns: int) -> list[int]:
    n_shards = max(1, min(n_rows, math.ceil(n_rows * n_columns / SHARD_CELLS)))
    return [n_rows * (i + 1) // n_shards - n_rows * i // n_shards for i in range(n_shards)]


def _sizes_along(chunks: Sequence[int], n_columns: int) -> list[int]:
    """Small chunks gathered and large ones cut, since a shard astride two would move one."""
    runs = [0]
    for n_rows in chunks:
        if n_rows and runs[-1] and (runs[-1] + n_rows) * n_columns > SHARD_CELLS:
            runs.append(0)
        runs[-1] += n_rows
    return [size for n_rows in runs for size in shard_sizes(n_rows, n_columns)]


def _has_known_length(column: Any) -> bool:
    return not is_lazy(column) or (hasattr(column, "chunks") and not math.isnan(column.shape[0]))


Run = TypeVar("Run")


def rows_per_task(row_cells: int) -> int:
    return max(1, SHARD_CELLS // row_cells)


def read_runs(
    read: Callable[[Run], Iterable[Array]],
    runs: Sequence[Run],
    sizes: Sequence[int],
    row_cells: int,
    n_columns: int | None = None,
    dtype: Any = np.float64,
) -> Any:
    """The batches that `read` gives, joined: a NumPy array, or a Dask array of shards.

    `row_cells` counts all columns in use, so that the target and the scores are lazy together.
    """
    if sum(sizes) <= rows_per_task(row_cells):
        return np.concatenate([batch for run in runs for batch in read(run)])
    cuts = {size: shard_sizes(size, row_cells) for size in set(sizes)}
    stream = Stream(read, runs, [cuts[size] for size in sizes], dtype)
    chunks = [stream.sizes] if n_columns is None else [stream.sizes, [n_columns]]
    return array_of("file", stream, chunks, dtype)
