"""What tasks make of shards: a value with its count of rows, or the first fault in those rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from dask.sizeof import sizeof

from distroc.errors import InputError, RowError


@dataclass(frozen=True)
class ShardResult:
    """A value made from a run of rows, or the first fault in them.

    Faults travel as values. If tasks raised them, the error would name whichever bad row was
    reached first, by its place in a shard.
    """

    value: Any
    n_read: int = 0
    n_kept: int = 0
    fault: InputError | None = None

    @classmethod
    def of_columns(cls, convert: Callable[..., Any], *columns: Any) -> "ShardResult":
        try:
            rows = convert(*columns)
        except InputError as fault:
            return cls(None, fault=fault.with_traceback(None))
        return cls(rows, len(columns[0]), len(rows))

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))

    def summarised(self, summarise: Callable[..., Any], *arguments: Any) -> "ShardResult":
        return self if self.fault else replace(self, value=summarise(self.value, *arguments))

    def unwrap(self) -> Any:
        if self.fault is not None:
            raise self.fault
        return self.value


ShardBatch: TypeAlias = ShardResult | Iterable[ShardResult]  # the neighbours that one task takes


def merge_results(merge: Callable[[list[Any]], Any], *results: ShardResult) -> ShardResult:
    """Merge the values of neighbouring results, or pass on their first fault."""
    n_read = 0
    for result in results:
        if isinstance(result.fault, RowError):
            return ShardResult(None, fault=result.fault.after(n_read))
        if result.fault:
            return result
        n_read += result.n_read
    merged = merge([result.value for result in results])
    return ShardResult(merged, n_read, sum(result.n_kept for result in results))


def fold(
    batch: ShardBatch, merge: Callable[..., Any], summarise: Callable[..., Any], *arguments: Any
) -> ShardResult:
    """Summarise a batch's shards and merge them one by one, so that only one is in memory."""
    summaries = (shard.summarised(summarise, *arguments) for shard in _each(batch))
    total = next(summaries)
    while total.fault is None:
        summary = next(summaries, None)
        if summary is None:
            break
        total = merge(total, summary)
    return total


def summarise_each(
    batch: ShardBatch, summarise: Callable[..., Any], arguments: Sequence[Any]
) -> list[ShardResult]:
    pairs = zip(_each(batch), arguments, strict=True)
    return [shard.summarised(summarise, argument) for shard, argument in pairs]


def _each(batch: ShardBatch) -> Iterable[ShardResult]:
    return [batch] if isinstance(batch, ShardResult) else batch
