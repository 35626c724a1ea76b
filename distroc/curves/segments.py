"""Cuts sorted rows into segments, and runs work on those, in threads or where Dask keeps them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from distroc.curves.sorting import SortedRows
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.threads import map_in_threads, n_local_threads

_MOST_SEGMENTS = 512  # about, beside one for each slice: each holds sums for every resample
_THREADED_WORK = 2**19  # in rows that are walked one by one

_SEGMENT = np.dtype(
    [
        ("slice", np.int64),
        ("range", np.int64),
        ("begin", np.int64),  # within the range
        ("end", np.int64),
        ("highest", np.float64),
        ("lowest", np.float64),
        # Its observed (fp, tp, area). Found with the cut, they spare reading ranges from disk.
        ("sums", np.float64, (3, 1)),
    ]
)


@dataclass(frozen=True)
class Segments:
    """Short runs of sorted rows. None splits a tie, or spans two slices or two ranges."""

    ranges: list[Any]  # one `SortedRows`, or several that are lazy
    first_ranks: Ints  # of each range
    table: Array  # of `_SEGMENT`, by slice and by falling score
    firsts: Ints  # (slices + 1,): each slice's first segment

    @classmethod
    def of(cls, ranges: list[Any], n_rows: int, n_slices: int) -> "Segments":
        length = max(math.isqrt(n_rows), n_rows // _MOST_SEGMENTS, 1)
        if isinstance(ranges[0], SortedRows):
            tables = [_cut(ranges[0], 0, length)]
        else:
            calls = [lazy.call("segments", _cut, rows, k, length) for k, rows in enumerate(ranges)]
            tables = lazy.compute(calls)
        sizes = [table["end"].max(initial=0) for table in tables]
        table = np.concatenate(tables)
        firsts = np.append(0, np.bincount(table["slice"], minlength=n_slices).cumsum())
        return cls(ranges, np.cumsum([0, *sizes[:-1]]), table, firsts)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def n_slices(self) -> int:
        return len(self.firsts) - 1

    def select(self, slices: Ints) -> "Segments":
        """Keep some slices, and number them in the given order."""
        counts = np.diff(self.firsts)[slices]
        firsts = np.append(0, counts.cumsum())
        table = self.table[
            (self.firsts[slices] - firsts[:-1]).repeat(counts) + np.arange(firsts[-1])
        ]
        table["slice"] = np.arange(len(slices)).repeat(counts)
        return replace(self, table=table, firsts=firsts)

    def sum_by_slice(self, values: Floats) -> Floats:
        """Add up values of shape (segments, resamples), to the shape (slices, resamples)."""
        sums = np.zeros((self.n_slices, values.shape[1]))
        is_filled = np.diff(self.firsts) > 0
        sums[is_filled] = np.add.reduceat(values, self.firsts[:-1][is_filled], axis=0)
        return sums

    def update(
        self, work: Callable[..., None], segments: Ints, *arrays: Array, cost: float = 1
    ) -> None:
        """Call `work(rows, first_rank, begins, ends, *arrays)`, which writes to the last array.

        Each array has an entry for each of `segments`, and a call gets those of one range. `cost`
        is the time that the work takes for a row, where that of a plain walk is 1.
        """
        if not len(segments):
            return
        begins = self.table["begin"][segments]
        ends = self.table["end"][segments]
        arrays = (begins, ends, *arrays)
        if isinstance(self.ranges[0], SortedRows):
            _update_in_threads(work, self.ranges[0], arrays, cost)
            return
        numbers = self.table["range"][segments]
        order = numbers.argsort(kind="stable")
        batches = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        calls = []
        for batch in batches:
            number = numbers[batch[0]]
            parts = lazy.given("spans", [array[batch] for array in arrays])
            first_rank = int(self.first_ranks[number])
            calls.append(lazy.call("walk", _updated, work, self.ranges[number], first_rank, parts))
        for batch, result in zip(batches, lazy.compute(calls), strict=True):
            arrays[-1][batch] = result

    def count_steps(self) -> Ints:
        """Return the number of distinct scores in each segment."""
        counts = np.zeros(len(self), np.int64)
        self.update(_count_steps, np.arange(len(self)), counts)
        return counts

    def list_steps(self, counts: Ints) -> Floats:
        """Return each step's score, negatives and positives, with shape (3, steps)."""
        if isinstance(self.ranges[0], SortedRows):
            return _list_steps(self.ranges[0], self.table, counts)
        numbers = self.table["range"]
        calls = []
        for number in np.unique(numbers):
            spans = lazy.given("spans", self.table[numbers == number])
            arguments = (self.ranges[number], spans, counts[numbers == number])
            calls.append(lazy.call("steps", _list_steps, *arguments))
        steps = np.empty((3, counts.sum()))
        if calls:
            steps[:, numbers.repeat(counts).argsort(kind="stable")] = np.hstack(lazy.compute(calls))
        return steps


def _count_steps(rows: SortedRows, _: int, begins: Ints, ends: Ints, counts: Ints) -> None:
    from distroc.kernels.ranking.resampled import count_steps

    count_steps(rows.scores, begins, ends, counts)


def _list_steps(rows: SortedRows, table: Array, counts: Ints) -> Floats:
    from distroc.kernels.ranking.resampled import list_steps

    steps = np.zeros((3, counts.sum()))
    list_steps(rows.for_kernels(0), table["begin"].copy(), table["end"].copy(), steps)
    return steps


def _cut(rows: SortedRows, number: int, length: int) -> Array:
    from distroc.kernels.ranking.resampled import segment_starts, sum_observed

    starts = segment_starts(rows.scores, rows.starts, length)
    table = np.empty(len(starts) - 1, _SEGMENT)
    table["slice"] = rows.slices.repeat(np.diff(starts.searchsorted(rows.starts)))
    table["range"] = number
    table["begin"] = starts[:-1]
    table["end"] = starts[1:]
    table["highest"] = rows.scores[starts[:-1]]
    table["lowest"] = rows.scores[starts[1:] - 1]
    sums = np.zeros((len(table), 3, 1))
    sum_observed(rows.for_kernels(0), starts[:-1], starts[1:], False, sums)
    table["sums"] = sums
    return table


def _update_in_threads(
    work: Callable[..., None], rows: SortedRows, arrays: tuple[Array, ...], cost: float
) -> None:
    begins, ends = arrays[:2]
    n_walked = (ends - begins).cumsum()
    if n_walked[-1] * cost < _THREADED_WORK:
        work(rows, 0, *arrays)
        return
    n_threads = n_local_threads()
    cuts = n_walked.searchsorted(np.arange(1, n_threads) / n_threads * n_walked[-1])
    batches = [slice(*span) for span in pairwise([0, *cuts, len(begins)])]
    map_in_threads(lambda batch: work(rows, 0, *(array[batch] for array in arrays)), batches)


def _updated(
    work: Callable[..., None], rows: SortedRows, first_rank: int, arrays: list[Array]
) -> Array:
    """Do the work on a copy, since Dask may run a task again."""
    result = arrays[-1].copy()
    work(rows, first_rank, *arrays[:-1], result)
    return result
