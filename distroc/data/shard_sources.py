"""Where shards come from: a file, an array's chunks, a frame's partitions, or tasks."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import accumulate, islice, pairwise
from operator import getitem
from typing import Any
from uuid import uuid4

import pandas as pd
from dask.task_spec import TaskRef

from distroc.data.containers import by_position
from distroc.data.shard_result import ShardResult
from distroc.data.streams import Stream
from distroc.errors import InputError
from distroc.parallel import _compat, is_lazy
from distroc.parallel.graph import Graph, LazyValues

BATCH_SHARDS = 8  # of a file, which one task reads in turn
HELD_SHARDS = 16  # of a large row group, which one task may read and hand out
_SHUFFLE_TASK = re.compile(r"(diskshuffle|shuffle-transfer|hash-join-transfer)-\w+")
_ONE_FRAME = "Take them from one Dask frame"


class ShardSource:
    """The tasks that give shards. A pass over the rows takes them in batches of neighbours."""

    sizes: Sequence[int] | None  # rows read into each shard; a Dask frame does not tell
    held = False  # whether the shards stay in memory anyway
    reread = False  # whether every task that takes a shard must read it
    results: LazyValues  # a `ShardResult` of each shard

    def __len__(self) -> int:
        return len(self.sizes or self.results.refs)

    @property
    def batch_lengths(self) -> list[int]:
        return [1] * len(self)

    def batches(self, graph: Graph) -> Sequence[Any]:
        """Add the shards to `graph`, and return the batch that each task of a pass takes."""
        graph.n_shared = max(graph.n_shared, 0 if self.held else len(self))
        return graph.include(self.results)

    def transformed(
        self, name: str, transform: Callable[..., Any], *arguments: Any
    ) -> "ShardSource":
        graph = Graph()
        refs = [
            graph.call(name, ShardResult.summarised, shard, transform, *arguments)
            for shard in graph.include(self.results)
        ]
        return TaskSource(LazyValues(graph.tasks, refs), self.sizes)


@dataclass
class TaskSource(ShardSource):
    """Shards whose tasks exist already."""

    results: LazyValues
    sizes: Sequence[int] | None
    held: bool = False


@dataclass
class ReusedSource(ShardSource):
    """Another source's shards, which are read once for all the values of a computation."""

    source: ShardSource

    def __post_init__(self) -> None:
        self.sizes = self.source.sizes

    @property
    def results(self) -> LazyValues:  # type: ignore[override]
        return self.source.results

    def batches(self, graph: Graph) -> Sequence[Any]:
        refs = graph.include(self.results)
        graph.reusable.update(ref.key for ref in refs)
        return refs


@dataclass
class _ColumnSource(ShardSource):
    """Shards of `convert(*columns)`. Their tasks are made on first use, and never pickled."""

    convert: Callable[..., Any]
    columns: list[Any]
    sizes: Sequence[int]
    token: str = field(default_factory=lambda: uuid4().hex, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def transformed(self, name: str, transform: Callable[..., Any], *arguments: Any) -> ShardSource:
        return replace(self, convert=partial(_convert_and, self.convert, transform, arguments))


def _convert_and(
    convert: Callable[..., Any], transform: Callable[..., Any], arguments: Any, *columns: Any
) -> Any:
    return transform(convert(*columns), *arguments)


class ArraySource(_ColumnSource):
    """A task takes the chunks that its shard overlaps. `rechunk` would need several tasks."""

    @cached_property
    def results(self) -> LazyValues:  # type: ignore[override]
        graph = Graph(self.token)
        spans = spans_of(self.sizes)
        overlaps_by_column = [_overlaps(graph, column, spans) for column in self.columns]
        refs = []
        for parts in zip(*overlaps_by_column, strict=True):
            cuts = [cut for cut, _ in parts]
            chunks = [chunk for _, group in parts for chunk in group]
            refs.append(graph.call("rows", _read_chunks, self.convert, cuts, *chunks))
        return LazyValues(graph.tasks, refs)


def _overlaps(
    graph: Graph, column: Any, spans: Sequence[slice]
) -> list[tuple[list[slice], Sequence[TaskRef]]]:
    """Return, for each span of rows, the slice that it takes of each chunk, and those chunks."""
    if not is_lazy(column):
        rows = by_position(column)
        return [([slice(None)], [graph.data("column", rows[span])]) for span in spans]
    chunks = _row_chunks(graph, column)
    edges = [0, *accumulate(column.chunks[0])]
    found: list[tuple[list[slice], Sequence[TaskRef]]] = []
    for span in spans:
        touched = parts_touched(span, edges)
        cuts = [slice(max(span.start - edge, 0), span.stop - edge) for edge in edges[touched]]
        found.append((cuts, chunks[touched]))
    return found


def parts_touched(span: slice, edges: Sequence[int]) -> slice:
    """Return which parts, at least one, hold a span of rows. Part k begins at row `edges[k]`."""
    first = min(bisect_right(edges, span.start), len(edges) - 1) - 1
    return slice(first, max(bisect_left(edges, span.stop), first + 1))


def _row_chunks(graph: Graph, array: Any) -> list[TaskRef]:
    """Add a Dask array to `graph`, in chunks of whole rows."""
    return graph.include_partitions(array.rechunk({1: -1}) if array.ndim == 2 else array)


def _read_chunks(convert: Callable[..., Any], cuts: list[list[slice]], *chunks: Any) -> ShardResult:
    """Convert one shard. `cuts` has each column's slices, and `chunks` a chunk for each slice."""
    remaining = iter(chunks)
    columns = []
    for column_cuts in cuts:
        parts = [by_position(next(remaining))[cut] for cut in column_cuts]
        columns.append(parts[0] if len(parts) == 1 else _concatenate(parts))
    return ShardResult.of_columns(convert, *columns)


def _concatenate(parts: list[Any]) -> Any:
    """Join chunks as Dask does, so that masked ones keep their masks."""
    leading = max(parts, key=lambda part: getattr(part, "__array_priority__", 0))
    return _compat.concatenate_lookup.dispatch(type(leading))(parts)


@dataclass(frozen=True)
class _FileBatch:
    """Neighbouring shards of a file, read as they are needed."""

    convert: Callable[..., Any]
    streams: list[Stream]

    def __iter__(self) -> Iterator[ShardResult]:
        return self._shards(0, None)

    def take(self, start: int, stop: int) -> list[ShardResult]:
        return list(self._shards(start, stop))

    def only(self) -> ShardResult:
        return next(iter(self))

    def _shards(self, start: int, stop: int | None) -> Iterator[ShardResult]:
        columns = (islice(stream, start, stop) for stream in self.streams)
        return map(partial(ShardResult.of_columns, self.convert), *columns)


class FileSource(_ColumnSource):
    """A task reads its own rows, so no rows wait in memory or pass between workers."""

    reread = True

    @property
    def _cuts(self) -> Sequence[Sequence[int]]:
        first: Stream = self.columns[0]
        return first.cuts

    def _within(self, runs: slice) -> _FileBatch:
        return _FileBatch(self.convert, [stream.within(runs) for stream in self.columns])

    @cached_property
    def _lengths(self) -> dict[int, int]:
        """The number of shards in each batch, keyed by the run before which the batch ends."""
        # Long batches save merges, and a small file still needs enough of them for all threads.
        wanted = min(math.ceil(math.sqrt(len(self)) / 2), BATCH_SHARDS)
        lengths = {}
        length = 0
        for end, sizes in enumerate(self._cuts, start=1):
            length += len(sizes)
            if length >= wanted or end == len(self._cuts):
                lengths[end] = length
                length = 0
        return lengths

    @property
    def batch_lengths(self) -> list[int]:
        return list(self._lengths.values())

    @cached_property
    def _batches(self) -> list[_FileBatch]:
        return [self._within(slice(*ends)) for ends in pairwise([0, *self._lengths])]

    def batches(self, graph: Graph) -> Sequence[Any]:
        return self._batches

    @cached_property
    def results(self) -> LazyValues:  # type: ignore[override]
        graph = Graph(self.token)
        refs = []
        for number, sizes in enumerate(self._cuts):
            run = self._within(slice(number, number + 1))
            if len(sizes) == 1:
                refs.append(graph.call("rows", run.only))
                continue
            # A task for each shard would decode the run's start again and again.
            for start in range(0, len(sizes), HELD_SHARDS):
                stop = min(start + HELD_SHARDS, len(sizes))
                held = graph.call("read", run.take, start, stop)
                refs += [graph.call("rows", getitem, held, index) for index in range(stop - start)]
        return LazyValues(graph.tasks, refs)


def spans_of(sizes: Iterable[int]) -> list[slice]:
    """Return the consecutive slices that have these sizes."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def paired_partitions(graph: Graph, columns: dict[str, Any]) -> dict[str, list[TaskRef]]:
    """Add Dask columns to `graph`, and return their partitions, of which the k-th all pair up."""
    for name, column in columns.items():
        if not is_lazy(column):
            raise InputError(
                f"{name} is in memory, but the other input is a Dask collection of unknown "
                f"length, so their rows cannot be paired. {_ONE_FRAME}."
            )
    frames = {name: column for name, column in columns.items() if hasattr(column, "expr")}
    arrays = {name: column for name, column in columns.items() if name not in frames}
    _check_counts({name: frame.npartitions for name, frame in frames.items()})
    shuffled = [name for name in frames if arrays and is_shuffled(frames[name])]
    if shuffled:
        raise InputError(
            f"{shuffled[0]} was shuffled, sorted or merged, so its rows come in no fixed order "
            f"and cannot be paired with a Dask array. {_ONE_FRAME}, or persist that frame first."
        )
    parts = _joined(graph, frames) if frames else {}
    for name, array in arrays.items():
        parts[name] = _row_chunks(graph, array)
    _check_counts({name: len(refs) for name, refs in parts.items()})
    return parts


def _check_counts(n_partitions: dict[str, int]) -> None:
    if len(set(n_partitions.values())) > 1:
        described = ", ".join(f"{name} has {number}" for name, number in n_partitions.items())
        raise InputError(f"the numbers of partitions differ: {described}. {_ONE_FRAME}.")


def is_shuffled(column: Any) -> bool:
    """Tell whether a column's rows may come in another order each time it is computed."""
    return bool(_shuffles(column))


def _shuffles(column: Any) -> set[str]:
    """Return the names of the shuffles behind a Dask frame, or an array that was made of one."""
    if not is_lazy(column):
        return set()
    if hasattr(column, "expr"):
        return _shuffle_steps(column.optimize(fuse=False).expr)
    layers = [layer for layer in column.dask.layers.values() if layer.is_materialized()]
    names = {key[0] if isinstance(key, tuple) else key for layer in layers for key in layer}
    return {found[0] for found in map(_SHUFFLE_TASK.search, map(str, names)) if found}


def _shuffle_steps(expression: Any) -> set[str]:
    steps = {step._name: type(step).__name__ for step in expression.walk()}
    return {name for name, kind in steps.items() if "Shuffle" in kind or "P2P" in kind}


def check_arrays_share_order(columns: dict[str, Any]) -> bool:
    """Refuse arrays that were taken apart from a shuffled frame. Tell whether any is shuffled."""
    shuffles = {
        name: set() if hasattr(column, "expr") else _shuffles(column)
        for name, column in columns.items()
    }
    for name, found in shuffles.items():
        if found and any(other != found for other in shuffles.values()):
            raise InputError(
                f"{name} is an array from a Dask frame that was shuffled, sorted or merged, so its "
                "rows come in no fixed order and cannot be paired with the other input. Give the "
                "frame's columns as they are, or persist that frame first."
            )
    return any(shuffles.values())


def _joined(graph: Graph, frames: dict[str, Any]) -> dict[str, list[TaskRef]]:
    """Compute frames in one expression. Apart, each would be shuffled into its own order."""
    import dask.dataframe as dd

    bundle = partial(
        dd.map_partitions,
        _bundle,
        *frames.values(),
        names=list(frames),
        meta=pd.Series(dtype=object),
        enforce_metadata=False,
        clear_divisions=True,
    )
    bundles = bundle()
    shuffles = map(_shuffle_steps, bundles.optimize(fuse=False).expr.dependencies())
    if len(set(map(frozenset, shuffles))) > 1:
        bundles = bundle(shuffled_apart=True)
    refs = graph.include_partitions(bundles)
    return {name: [graph.call("column", _column, ref, name) for ref in refs] for name in frames}


def _bundle(*parts: Any, names: list[str], shuffled_apart: bool = False) -> pd.Series:
    """Wrap one partition of each frame in a single cell, once their rows are seen to pair up."""
    index = parts[0].index
    for name, part in zip(names[1:], parts[1:], strict=True):
        if len(part) == len(index) and not part.index.equals(index):
            raise InputError(
                f"{names[0]} and {name} have different indexes, so their rows may not belong "
                f"together. {_ONE_FRAME}."
            )
    # After separate shuffles, only labels that tell the rows apart show that they are the same.
    is_numbered = index.name is None and index.equals(pd.RangeIndex(len(index)))
    if shuffled_apart and len(index) > 1 and (is_numbered or not index.is_unique):
        raise InputError(
            f"{' and '.join(names)} were shuffled, sorted or merged separately, so their rows come "
            f"in no fixed order. {_ONE_FRAME}, and persist it if they already are."
        )
    return pd.Series([dict(zip(names, parts, strict=True))])


def _column(bundles: pd.Series, name: str) -> Any:
    return pd.concat([bundle[name] for bundle in bundles])
