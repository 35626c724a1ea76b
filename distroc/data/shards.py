"""Rows split into shards, and statistics over them as a summary per shard and a merge."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, compress
from operator import getitem
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import TaskRef

from distroc.data.pairing import check_row_count
from distroc.data.rows import Rows, check_lengths
from distroc.data.shard_result import ShardResult, fold, merge_results, summarise_each
from distroc.data.shard_sources import (
    ArraySource,
    FileSource,
    ReusedSource,
    ShardSource,
    TaskSource,
    check_arrays_share_order,
    is_shuffled,
    paired_partitions,
    parts_touched,
    spans_of,
)
from distroc.data.streams import Stream
from distroc.errors import InputError, RowError
from distroc.kernels.arrays import Array, Bools
from distroc.parallel import is_lazy, lazy
from distroc.parallel.graph import FAN_IN, Graph, LazyValues
from distroc.parallel.lazy import Lazy
from distroc.parallel.lazy_array import array_of, maker_of

SHARD_CELLS = 2**21  # 16 MiB of scores


@dataclass(frozen=True)
class _Table:
    """Named Dask columns of unknown length or order, and the function that makes rows of them."""

    convert: Callable[..., Any]
    columns: dict[str, Any]

    @property
    def n_partitions(self) -> int:
        first = next(iter(self.columns.values()))
        return int(first.numblocks[0] if hasattr(first, "numblocks") else first.npartitions)


class Shards:
    """Consecutive stretches of converted rows, each computed lazily as a `ShardResult`."""

    def __init__(self, source: ShardSource, table: _Table | None = None) -> None:
        self._source = source
        self._table = table  # kept so that a further column can be read together with these
        self.sizes = source.sizes
        self.reread = source.reread

    @staticmethod
    def of_one(rows: Rows, n_read: int) -> "Shards":
        """Make one shard of the rows that were kept of `n_read`."""
        results = LazyValues.of_values("rows", [ShardResult(rows, n_read, len(rows))])
        return Shards(TaskSource(results, [n_read], held=True))

    @staticmethod
    def of_memory(rows: Any, n_columns: int) -> "Shards":
        """Slice rows that are converted already into shards."""
        sizes = shard_sizes(len(rows), n_columns)
        spans = zip(spans_of(sizes), sizes, strict=True)
        results = [ShardResult(rows[span], size, size) for span, size in spans]
        return Shards(TaskSource(LazyValues.of_values("rows", results), sizes, held=True))

    @staticmethod
    def of_held(results: Iterable[Lazy], sizes: Sequence[int]) -> "Shards":
        """Make shards of values that are cheap to take from what the workers hold."""
        graph = Graph()
        refs = list(map(graph.add, results))
        return Shards(TaskSource(LazyValues(graph.tasks, refs), sizes, held=True))

    @staticmethod
    def of_dask(convert: Callable[..., Any], n_columns: int, **columns: Any) -> "Shards":
        """Make shards of `convert(**columns)`. A column may be in memory, or `None` for absent."""
        given = {name: column for name, column in columns.items() if column is not None}
        absent = dict.fromkeys(columns.keys() - given.keys())
        table = _Table(partial(convert, **absent), given)
        convert_in_order = partial(_call_by_name, table.convert, list(given))
        is_reordered = check_arrays_share_order(given)

        # Frames do not tell their lengths, so each partition becomes a shard.
        if not all(map(_has_known_length, given.values())):
            graph = Graph()
            parts = paired_partitions(graph, given)
            refs = [
                graph.call("rows", ShardResult.of_columns, convert_in_order, *parts_of_shard)
                for parts_of_shard in zip(*(parts[name] for name in given), strict=True)
            ]
            return Shards(TaskSource(LazyValues(graph.tasks, refs), None), table)
        check_lengths(**given)

        # Columns of files that are cut alike are read by the task that needs them.
        streams = [maker for maker in map(maker_of, given.values()) if isinstance(maker, Stream)]
        if len(streams) == len(given) and all(stream.cuts == streams[0].cuts for stream in streams):
            return Shards(FileSource(convert_in_order, streams, streams[0].sizes))

        # Other arrays are cut along the chunks of the largest.
        widest = max(filter(is_lazy, given.values()), key=lambda column: column.size)
        sizes = _sizes_along(widest.chunks[0], n_columns)
        # Copies, since the user may change an array after this.
        copies = [column.copy() for column in given.values()]
        return Shards(ArraySource(convert_in_order, copies, sizes), table if is_reordered else None)

    def __len__(self) -> int:
        return len(self._source)

    @property
    def batch_lengths(self) -> list[int]:
        """The number of shards that each task of a pass over the rows takes."""
        return self._source.batch_lengths

    @property
    def n_reduce_tasks(self) -> int:
        n_batches = len(self.batch_lengths)
        return n_batches + math.ceil((n_batches - 1) / (FAN_IN - 1))

    def map(self, name: str, summarise: Callable[..., Any], *arguments: Any) -> list[Lazy]:
        """Return a lazy `ShardResult` of `summarise(rows, *arguments)` for each shard."""
        return [
            lazy.call(name, ShardResult.summarised, shard, summarise, *arguments)
            for shard in self._each()
        ]

    def _each(self) -> list[Lazy]:
        return [Lazy(partial(_add_shard, self._source.results, k)) for k in range(len(self))]

    def collect(
        self, name: str, summarise: Callable[..., Any], arguments: Sequence[Any]
    ) -> list[ShardResult]:
        """Compute `summarise(rows, argument)` for each shard and its entry of `arguments`."""
        graph = Graph()
        pairs = zip(self._source.batches(graph), spans_of(self.batch_lengths), strict=True)
        refs = [
            graph.call(name, summarise_each, batch, summarise, arguments[span])
            for batch, span in pairs
        ]
        return [result for results in graph.compute(refs) for result in results]

    def reduce(
        self,
        name: str,
        summarise: Callable[..., Any],
        merge: Callable[..., Any],
        *arguments: Any,
        needed: Bools | None = None,
    ) -> Lazy:
        """Return a lazy `ShardResult` of all shards' summaries, merged in the rows' order.

        `needed` may mark the shards that matter. A batch without any is then not read.
        """
        merger = partial(merge_results, merge)

        def add(graph: Graph) -> TaskRef:
            batches = self._source.batches(graph)
            if needed is not None:
                is_read = [needed[span].any() for span in spans_of(self.batch_lengths)]
                batches = list(compress(batches, is_read)) or batches[:1]
            parts = [graph.call(name, fold, one, merger, summarise, *arguments) for one in batches]
            return graph.merge_tree(f"merge-{name}", merger, parts)

        return Lazy(add)

    def aggregate(
        self, name: str, summarise: Callable[..., Any], merge: Callable[..., Any], *arguments: Any
    ) -> ShardResult:
        """Compute what `reduce` describes."""
        result: ShardResult = lazy.compute([self.reduce(name, summarise, merge, *arguments)])[0]
        return result

    def head(self, n_rows: int) -> Any:
        """Return the first rows of the first shard."""
        return lazy.compute(self.map("head", getitem, slice(n_rows))[:1])[0].unwrap()

    def probe(self, summarise: Callable[[Any], Any], n_shards: int) -> list[Any]:
        """Return the summaries of a few evenly spaced shards, but for those with a bad row."""
        shards = self._each()
        picks = np.unique(np.linspace(0, len(shards) - 1, n_shards).round().astype(int))
        calls = [lazy.call("probe", ShardResult.summarised, shards[k], summarise) for k in picks]
        return [result.value for result in lazy.compute(calls) if result.fault is None]

    def transformed(self, name: str, transform: Callable[..., Any], *arguments: Any) -> "Shards":
        """Return the shards of `transform(rows, *arguments)`."""
        table = self._table
        if table is not None:
            table = replace(table, convert=partial(_then, table.convert, transform, arguments))
        return Shards(self._source.transformed(name, transform, *arguments), table)

    def joined(self, other: "Shards", combine: Callable[[Rows, Rows], Rows], name: str) -> "Shards":
        """Make shards of `combine(rows, other_rows)`, both read from the same stretch of input.

        Dask frames are read as one table, since a shuffle's order differs in each computation.
        All else is paired by position, if its order is fixed. `name` is the other's, for messages.
        """
        first = self._table
        second = other._table
        if first and second and first.n_partitions == second.n_partitions:
            renamed = {key: f"{key} of {name}" for key in second.columns}
            convert = partial(_convert_both, first.convert, second.convert, renamed, combine)
            columns = {renamed[key]: column for key, column in second.columns.items()}
            return Shards.of_dask(convert, 1, **first.columns, **columns)

        sizes = self._fixed_sizes(name)
        edges = [0, *accumulate(other._fixed_sizes(name))]
        check_row_count(name, edges[-1], sum(sizes))
        graph = Graph()
        shards = graph.include(self._source.results)
        others = graph.include(other._source.results)
        refs = []
        for shard, span in zip(shards, spans_of(sizes), strict=True):
            touched = parts_touched(span, edges)
            join = partial(_join, combine, span, edges[touched])
            refs.append(graph.call("join", join, shard, *others[touched]))
        return Shards(TaskSource(LazyValues(graph.tasks, refs), sizes))

    def require_fixed_order(self, name: str) -> None:
        """Refuse rows that cannot be paired by position."""
        if self.is_shuffled():
            raise InputError(
                f"the scores and {name} cannot be paired: one is from a Dask frame that was "
                "shuffled, sorted or merged, so its rows come in no fixed order. Take both from "
                "that one frame."
            )

    def is_shuffled(self) -> bool:
        """Tell whether the rows may come in another order each time that they are read."""
        return self._table is not None and any(map(is_shuffled, self._table.columns.values()))

    def _fixed_sizes(self, name: str) -> Sequence[int]:
        """Return the number of rows read into each shard. Dask frames take a pass to tell."""
        self.require_fixed_order(name)
        if self.sizes is not None:
            return self.sizes
        results = self.collect("lengths", _nothing, [None] * len(self))
        merge_results(list, *results).unwrap()  # raises at the first bad row
        return [result.n_read for result in results]

    def gather(self) -> tuple[Rows, int]:
        """Return all rows in memory, with their origins, and the number that were read."""
        results = self.collect("gather", _itself, [None] * len(self))
        merged = merge_results(list, *results)
        starts = accumulate((result.n_read for result in results), initial=0)
        parts = map(Rows.with_origins, merged.unwrap(), starts)
        return Rows.concatenate(list(parts)), merged.n_read

    def to_array(
        self, function: Callable[[Any], Any], dtype: Any, shape: Sequence[int] = ()
    ) -> Any:
        """Return a Dask array of `function(rows)`, which has the shape (rows, *shape)."""
        if self.is_shuffled():
            raise InputError(
                "the input is from a Dask frame that was shuffled, sorted or merged, so its rows "
                "come in no fixed order, and the results could not be paired with them. Call "
                ".persist() on that frame first, or predict inside its .map_partitions()."
            )
        sizes: Any = self.sizes or [math.nan] * len(self)
        blocks = []
        start = 0
        for number, shard in enumerate(self._each()):
            blocks.append(lazy.call("predict", _apply, function, shard, number, start))
            start += sizes[number]
        chunks = [sizes, *([size] for size in shape)]
        return lazy.to_array("predict", blocks, chunks, dtype)

    def reused(self) -> "Shards":
        """Return shards that each computation reads once, and holds in memory until it ends."""
        return self if self._source.held else Shards(ReusedSource(self._source), self._table)

    def persist(self) -> "Shards":
        graph = Graph()
        kept = graph.persist(graph.include(self._source.results))
        return Shards(TaskSource(kept, self.sizes, held=True), self._table)


def _add_shard(results: LazyValues, index: int, graph: Graph) -> TaskRef:
    return graph.include(results)[index]


def _call_by_name(convert: Callable[..., Any], names: list[str], *columns: Any) -> Any:
    return convert(**dict(zip(names, columns, strict=True)))


def _then(
    convert: Callable[..., Any], transform: Callable[..., Any], arguments: Any, /, **columns: Any
) -> Any:
    return transform(convert(**columns), *arguments)


def _convert_both(
    first: Callable[..., Rows],
    second: Callable[..., Rows],
    renamed: dict[str, str],
    combine: Callable[[Rows, Rows], Rows],
    /,
    **columns: Any,
) -> Rows:
    check_lengths(**columns)
    other_columns = {key: columns.pop(name) for key, name in renamed.items()}
    return combine(first(**columns), second(**other_columns))


def _join(
    combine: Callable[[Rows, Rows], Rows],
    span: slice,
    starts: list[int],
    shard: ShardResult,
    *others: ShardResult,
) -> ShardResult:
    """Combine a shard, read from the rows `span`, with the others, which begin at `starts`."""
    parts = []
    for start, other in zip(starts, others, strict=True):
        if isinstance(other.fault, RowError):
            return ShardResult(None, fault=other.fault.after(start - span.start))
        if other.fault:
            return other
        first = max(span.start - start, 0)
        part = other.value.read_between(first, span.stop - start)
        parts.append(part.with_origins(start + first - span.start))
    try:
        return shard.summarised(combine, Rows.concatenate(parts))
    except InputError as fault:
        return ShardResult(None, fault=fault.with_traceback(None))


def _nothing(*_: Any) -> None:
    return None


def _itself(rows: Rows, _: None) -> Rows:
    return rows


def _apply(function: Callable[[Any], Any], shard: ShardResult, number: int, start: float) -> Any:
    """Apply `function` to a shard that begins at row `start`, which is NaN if it is unknown."""
    if isinstance(shard.fault, RowError):
        if math.isnan(start):
            raise InputError(f"in partition {number}, ", shard.fault)
        raise shard.fault.after(int(start))
    return function(shard.unwrap())


def shard_sizes(n_rows: int, n_columns: int) -> list[int]:
    """Split rows evenly into shards of at most `SHARD_CELLS` cells."""
    n_shards = max(1, min(n_rows, math.ceil(n_rows * n_columns / SHARD_CELLS)))
    return [n_rows * (i + 1) // n_shards - n_rows * i // n_shards for i in range(n_shards)]


def _sizes_along(chunks: Sequence[int], n_columns: int) -> list[int]:
    """Gather small chunks and cut large ones, so that no shard takes parts of two chunks."""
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
    """Join the batches that `read` gives: in a NumPy array, or if they are many in a Dask array.

    `row_cells` counts all columns in use, so that the target and the scores are lazy together.
    """
    if sum(sizes) <= rows_per_task(row_cells):
        return np.concatenate([batch for run in runs for batch in read(run)])
    cuts = {size: shard_sizes(size, row_cells) for size in set(sizes)}
    stream = Stream(read, runs, [cuts[size] for size in sizes], dtype)
    chunks = [stream.sizes] if n_columns is None else [stream.sizes, [n_columns]]
    return array_of("file", stream, chunks, dtype)
