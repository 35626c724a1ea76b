"""A stratified sample of rows that a seed fixes, however the rows are sharded."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.data.scores import ScoredRows
from distroc.errors import Arg, InputError, LimitError, warn
from distroc.kernels.arrays import Floats, Ints
from distroc.limits import MAX_TUNED_CLASSES

SAMPLE_ROWS = 2**18
SAMPLE_CELLS = 2**23


@dataclass(frozen=True)
class Sample:
    rows: Rows  # grouped by stratum, and none of weight 0; with their origins
    sizes: Ints  # of each stratum in the sample: of each class, or of each in each segment
    full_sizes: Ints  # and in all rows
    support: Floats  # the weight of those
    n_read: int
    n_segments: int

    @property
    def is_whole(self) -> bool:
        return bool((self.sizes == self.full_sizes).all())

    @property
    def by_segment(self) -> Floats:
        """The support over (segment, class)."""
        return self.support.reshape(-1, self.n_segments).T

    def strata(self, rows: Rows) -> Ints:
        return _strata(rows, self.n_segments)

    def scaled(self, rows: Rows) -> Rows:
        """Some of its rows, weighted to stand for all."""
        if rows is self.rows and self.is_whole:
            return rows
        strata = self.strata(rows)
        present = np.bincount(strata, rows.weights, len(self.support))
        return replace(rows, weights=rows.frequencies * self.support[strata] / present[strata])

    def shares(self) -> Floats:
        """Each row's share of its class."""
        codes, weights = self.rows.codes, self.rows.frequencies
        return np.asarray(weights / np.bincount(codes, weights)[codes])

    @cached_property
    def spans(self) -> list[slice]:
        ends = self.sizes.cumsum()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]


def as_seed(random_state: Any) -> int:
    """A seed, from what scikit-learn takes as a `random_state`."""
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        return int(np.random.default_rng(random_state).integers(2**63))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise InputError(Arg("random_state", random_state), " must be a whole number, 0 or more.")
    return int(random_state)


def stratified_sample(scored: ScoredRows, most_rows: int, seed: int, n_segments: int = 1) -> Sample:
    """Up to `most_rows` rows, shared evenly among the strata as far as their rows go."""
    shape, shards = (len(scored.labels), n_segments), scored.shards
    if scored.memory is not None:
        counted = _sizes(scored.memory, shape)
    else:
        counted = shards.aggregate("sizes", _sizes, np.vstack, shape).unwrap()
    by_shard, support = counted[:, 0].astype(np.int64), counted[:, 1].sum(axis=0)
    full_sizes = by_shard.sum(axis=0)
    sizes = np.minimum(full_sizes, quota(full_sizes, most_rows))

    # Rows are drawn by their place within their class, which no sharding alters.
    random = np.random.default_rng(seed)
    drawn = [
        np.sort(random.choice(full, size, replace=False)) if size < full else np.arange(full)
        for full, size in zip(full_sizes, sizes, strict=True)
    ]
    picks = []
    for in_shard, before in zip(by_shard, by_shard.cumsum(axis=0) - by_shard, strict=True):
        parts = [
            places[slice(*places.searchsorted([start, start + size]))] - start + offset
            for places, start, size, offset in zip(
                drawn, before, in_shard, in_shard.cumsum() - in_shard, strict=True
            )
        ]
        picks.append(np.concatenate(parts))

    pick = partial(_pick, n_segments)
    if scored.memory is not None:
        rows, n_read = pick(scored.memory, picks[0]), scored.n_read
    else:
        results = shards.collect("sample", pick, picks)
        starts = np.cumsum([0, *(result.n_read for result in results)])
        pairs = zip(results, starts, strict=False)
        rows = Rows.concatenate([result.unwrap().with_origins(start) for result, start in pairs])
        rows, n_read = rows[np.argsort(_strata(rows, n_segments), kind="stable")], int(starts[-1])
    return Sample(rows, sizes, full_sizes, support, n_read, n_segments)


def quota(sizes: Ints, most_rows: int) -> int:
    """The most rows of one stratum. What small ones leave unused goes to the others."""
    rising = np.sort(sizes)
    quotas = (most_rows - (rising.cumsum() - rising)) // np.arange(len(sizes), 0, -1)
    return max(int(quotas.max()), 1)


def _counted(rows: Rows) -> Ints:
    return np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)


def _strata(rows: Rows, n_segments: int) -> Ints:
    return rows.codes * n_segments + rows.segments if n_segments > 1 else rows.codes


def _sizes(rows: Rows, shape: tuple[int, int]) -> Floats:
    """Of each stratum, the rows and their weight."""
    strata, n = _strata(rows, shape[1]), math.prod(shape)
    sizes = np.bincount(strata[_counted(rows)], minlength=n)
    return np.array([[sizes, np.bincount(strata, rows.weights, n)]], np.float64)


def _pick(n_segments: int, rows: Rows, places: Ints) -> Rows:
    """`places` counts through the rows once they are grouped by stratum."""
    counted = _counted(rows)
    strata = _strata(rows, n_segments)[counted]
    small = strata.astype(np.min_scalar_type(strata.max(initial=0)))  # which sort by radix
    return rows.with_origins()[counted[np.argsort(small, kind="stable")[places]]]


def merged(rows: Rows) -> Rows:
    """Merge equal rows into one of their total weight, and sort them by their content.

    So neither the rows' order nor repeats can steer a fit. Each segment's rows stand together.
    """
    columns = {name: column for name, column in rows.columns.items() if name != "origin"}
    table = np.column_stack([rows.values, *columns.values()])
    # One irrational mix of the columns sorts much faster than all of them in turn.
    mix = (table.clip(-1e290, 1e290) * np.sqrt(np.arange(table.shape[1]) + 2.0)).sum(axis=1)
    order = np.lexsort((mix, rows.codes, rows.segments))
    rows = replace(rows, columns=columns)[order]
    table = table[order]
    differs = (rows.codes[1:] != rows.codes[:-1]) | (table[1:] != table[:-1]).any(axis=1)
    is_first = np.append(True, differs)
    weights = np.bincount(is_first.cumsum() - 1, rows.weights).astype(np.float64)
    return replace(rows[is_first], weights=weights)


def sample_size(n_classes: int) -> int:
    return min(SAMPLE_ROWS, SAMPLE_CELLS // n_classes)


def take_sample(rows: ScoredRows, seed: int, purpose: str, n_segments: int = 1) -> Sample:
    """All rows, unless they are too many."""
    if len(rows.labels) > MAX_TUNED_CLASSES:
        raise LimitError(
            f"tuning is limited to {MAX_TUNED_CLASSES:,} classes, not {len(rows.labels):,}."
        )
    sample = stratified_sample(rows, sample_size(len(rows.labels)), seed, n_segments)
    if not sample.is_whole:
        warn(
            f"{purpose} on a sample of {sample.sizes.sum():,} of {sample.full_sizes.sum():,} rows."
        )
    return sample
