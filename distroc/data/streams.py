"""Reads a file's column as shards, so that a large row group is never held whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from distroc.kernels.arrays import Array
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy


@dataclass(frozen=True)
class Stream:
    """A file's column, as runs of rows that are cut into shards.

    A run, such as a Parquet row group, can be read only from its start.
    """

    read: Callable[[Any], Iterable[Array]]  # a run's rows, in batches of any size
    runs: Sequence[Any]
    cuts: Sequence[Sequence[int]]  # for each run, the sizes of its shards
    dtype: Any

    @property
    def sizes(self) -> list[int]:
        return list(chain.from_iterable(self.cuts))

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        """Each shard's run, and its position within that run."""
        places: list[tuple[int, int]] = []
        for run, sizes in enumerate(self.cuts):
            places += [(run, position) for position in range(len(sizes))]
        return places

    def within(self, runs: slice) -> "Stream":
        return replace(self, runs=self.runs[runs], cuts=self.cuts[runs])

    def __iter__(self) -> Iterator[Array]:
        for run, sizes in zip(self.runs, self.cuts, strict=True):
            yield from _recut(iter(self.read(run)), sizes)

    def __call__(self, number: int) -> Lazy:
        """Return the task that reads one shard."""
        run, position = self._places[number]
        return lazy.call("read", _read_shard, self.within(slice(run, run + 1)), position)


def _read_shard(stream: Stream, number: int) -> Array:
    # Dask joins blocks in the first one's type, which may have no room for a missing label.
    return np.asarray(next(islice(stream, number, None)), stream.dtype)


def _recut(batches: Iterator[Array], sizes: Sequence[int]) -> Iterator[Array]:
    """Yield the rows of batches of any size as shards of the given sizes."""
    parts: list[Array] = []
    n_rows = 0
    for number, size in enumerate(sizes, start=1):
        while n_rows < size:
            parts.append(next(batches))
            n_rows += len(parts[-1])
        if number == len(sizes):
            next(batches, None)  # a reader checks at its end that the file stayed the same
        n_rows -= size
        last = parts.pop()
        end = len(last) - n_rows
        shard = _join([*parts, last[:end]])
        parts = [last[end:]] if n_rows else []
        yield shard


def _join(parts: list[Any]) -> Any:
    if all(isinstance(part, pd.Categorical) for part in parts):
        return union_categoricals(parts)
    if isinstance(parts[0], pd.Series):  # NumPy would lose their Arrow type
        return pd.concat(parts, ignore_index=True)
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
