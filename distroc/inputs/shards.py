"""Rows split into shards, and statistics over them as a summary per shard and a merge."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from dask.sizeof import sizeof
from dask.task_spec import TaskRef

from distroc.engine.graph import FAN_IN, Graph, Pieces, is_lazy
from distroc.errors import InputError, RowError
from distroc.inputs.partitions import paired_partitions
from distroc.inputs.rows import check_lengths

SHARD_CELLS = 2**21  # 16 MiB of scores


@dataclass(frozen=True)
class Tally:
    """A value made from a run of rows, or the first fault in them.

    Faults travel as values. If tasks raised them, the error would name whichever bad row was
    reached first, by its place in a shard.
    """

    value: Any
    n_read: int = 0
    n_kept: int = 0
    fault: InputError | None = None

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))

    def unwrap(self) -> Any:
        if self.fault is not None:
            raise self.fault
        return self.value


def _read(convert: Callable[..., Any], *columns: Any) -> Tally:
    try:
        rows = convert(*columns)
    except InputError as fault:
        return Tally(None, fault=fault.with_traceback(None))
    return Tally(rows, len(columns[0]), len(rows))


def _summarise(shard: Tally, summarise: Callable[..., Any], *arguments: Any) -> Tally:
    return shard if shard.fault else replace(shard, value=summarise(shard.value, *arguments))


def _apply(function: Callable[[Any], Any], shard: Tally, number: int, start: float) -> Any:
    if isinstance(shard.fault, RowError):
        if math.isnan(start):
            raise InputError(f"in partition {number}, {shard.fault}")
        raise shard.fault.after(int(start))
    return function(shard.unwrap())


@dataclass(frozen=True)
class _Merge:
    merge: Callable[[list[Any]], Any]

    def __call__(self, *tallies: Tally) -> Tally:
        n_read = 0
        for tally in tallies:
            if isinstance(tally.fault, RowError):
                return Tally(None, fault=tally.fault.after(n_read))
            if tally.fault:
                return tally
            n_read += tally.n_read
        merged = self.merge([tally.value for tally in tallies])
        return Tally(merged, n_read, sum(tally.n_kept for tally in tallies))


@dataclass(frozen=True)
class Shards:
    """Lazy runs of converted rows, each wrapped in a `Tally`."""

    pieces: Pieces
    sizes: Sequence[int] | None  # rows read into each; a Dask frame does not tell

    @classmethod
    def of_memory(cls, rows: Any, n_columns: int) -> "Shards":
        """`rows` is converted already, and can be sliced."""
        spans = _spans(len(rows), n_columns)
        sizes = [span.stop - span.start for span in spans]
        tallies = [Tally(rows[span], size, size) for span, size in zip(spans, sizes, strict=True)]
        return cls(Pieces.of_values("rows", tallies), sizes)

    @classmethod
    def of_dask(cls, convert: Callable[..., Any], n_columns: int, **columns: Any) -> "Shards":
        """Shards of `convert(*columns)`. Some of the columns may be in memory, or `None`."""
        graph = Graph()
        given = {name: column for name, column in columns.items() if column is not None}
        sizes = None
        if all(map(_has_known_length, given.values())):
            check_lengths(**given)
            spans = _spans(len(next(iter(given.values()))), n_columns)
            sizes = [span.stop - span.start for span in spans]
            parts = {name: _cut(graph, column, spans) for name, column in given.items()}
        else:
            parts = paired_partitions(graph, given)
        refs = [
            graph.call(
                "rows", _read, convert, *(parts[n][i] if n in parts else None for n in columns)
            )
            for i in range(len(next(iter(parts.values()))))
        ]
        return cls(Pieces(graph.tasks, refs), sizes)

    def __len__(self) -> int:
        return len(self.pieces.refs)

    @property
    def n_reduce_tasks(self) -> int:
        return len(self) + math.ceil((len(self) - 1) / (FAN_IN - 1))

    def map(
        self, graph: Graph, name: str, summarise: Callable[..., Any], *arguments: Any
    ) -> list[TaskRef]:
        """A `Tally` of `summarise(rows, *arguments)` for each shard."""
        shards = graph.include(self.pieces)
        return [graph.call(name, _summarise, shard, summarise, *arguments) for shard in shards]

    def map_each(
        self, graph: Graph, name: str, summarise: Callable[..., Any], arguments: Sequence[Any]
    ) -> list[TaskRef]:
        """Like `map`, with an argument of its own for each shard."""
        pairs = zip(graph.include(self.pieces), arguments, strict=True)
        return [graph.call(name, _summarise, shard, summarise, own) for shard, own in pairs]

    def reduce(
        self,
        graph: Graph,
        name: str,
        summarise: Callable[..., Any],
        merge: Callable[[list[Any]], Any],
        *arguments: Any,
    ) -> TaskRef:
        """The `Tally` of all shards' summaries, merged in the order of the rows."""
        summaries = self.map(graph, name, summarise, *arguments)
        return graph.merge_tree(f"merge-{name}", _Merge(merge), summaries)

    def tally(
        self,
        name: str,
        summarise: Callable[..., Any],
        merge: Callable[[list[Any]], Any],
        *arguments: Any,
    ) -> Tally:
        """Like `reduce`, but computed now."""
        graph = Graph()
        result: Tally = graph.compute([self.reduce(graph, name, summarise, merge, *arguments)])[0]
        return result

    def transformed(self, name: str, transform: Callable[..., Any], *arguments: Any) -> "Shards":
        graph = Graph()
        refs = self.map(graph, name, transform, *arguments)
        return Shards(Pieces(graph.tasks, refs), self.sizes)

    def to_array(
        self, function: Callable[[Any], Any], dtype: Any, shape: Sequence[int] = ()
    ) -> Any:
        """A Dask array of `function(rows)`, which gives values of this shape for each row."""
        sizes: Any = self.sizes or [math.nan] * len(self)
        graph = Graph()
        places = enumerate(accumulate([0, *sizes]))
        refs = [
            graph.call("predict", _apply, function, shard, *place)
            for shard, place in zip(graph.include(self.pieces), places, strict=False)
        ]
        return graph.to_array("predict", refs, [sizes, *([size] for size in shape)], dtype)

    def persist(self) -> "Shards":
        graph = Graph()
        return Shards(graph.persist(graph.include(self.pieces)), self.sizes)


def _spans(n_rows: int, n_columns: int) -> list[slice]:
    n_shards = max(1, min(n_rows, math.ceil(n_rows * n_columns / SHARD_CELLS)))
    return [slice(n_rows * i // n_shards, n_rows * (i + 1) // n_shards) for i in range(n_shards)]


def _has_known_length(column: Any) -> bool:
    return not is_lazy(column) or (hasattr(column, "chunks") and not math.isnan(column.shape[0]))


def _cut(graph: Graph, column: Any, spans: Sequence[slice]) -> list[TaskRef]:
    if is_lazy(column):
        sizes = tuple(span.stop - span.start for span in spans)
        return graph.include_partitions(column.rechunk((sizes, *[-1] * (column.ndim - 1))))
    picker = getattr(column, "iloc", column)
    return [graph.data("column", picker[span].copy()) for span in spans]
