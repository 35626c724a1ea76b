"""A stratified sample of rows that a seed fixes, however the rows are sharded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from distroc.data.plausibility import check_marker_can_be_tuned
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.errors import Arg, InputError, LimitError, warn
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.limits import MAX_TUNED_CLASSES

SAMPLE_ROWS = 2**18
SAMPLE_CELLS = 2**23


@dataclass(frozen=True)
class Sample:
    """Rows in memory that stand for all. A stratum is a class, or a class within a segment."""

    rows: Rows  # sorted by stratum, with their origins; none has weight 0
    sizes: Ints  # (strata,): the number of sampled rows
    full_sizes: Ints  # (strata,): the number of all rows
    support: Floats  # (strata,): the weight of all rows
    n_read: int
    n_segments: int

    @property
    def is_whole(self) -> bool:
        return bool((self.sizes == self.full_sizes).all())

    @property
    def by_segment(self) -> Floats:
        """The weight of all rows, of shape (segments, classes)."""
        return self.support.reshape(-1, self.n_segments).T

    def strata(self, rows: Rows) -> Ints:
        return _strata(rows, self.n_segments)

    def scaled(self, rows: Rows) -> Rows:
        """Reweight some of the sampled rows, so that each stratum has its weight in all rows."""
        if rows is self.rows and self.is_whole:
            return rows
        strata = self.strata(rows)
        present = np.bincount(strata, rows.weights, len(self.support))
        return replace(rows, weights=rows.frequencies * self.support[strata] / present[strata])

    def shares(self) -> Floats:
        """Return each sampled row's share of its class's weight."""
        weights = self.rows.frequencies
        class_weights = np.bincount(self.rows.codes, weights)
        return np.asarray(weights / class_weights[self.rows.codes])

    @cached_property
    def spans(self) -> list[slice]:
        """The slice of `rows` that each stratum takes."""
        ends = self.sizes.cumsum()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]


def as_seed(random_state: Any) -> int:
    """Return a seed for anything that scikit-learn takes as a `random_state`."""
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        return int(np.random.default_rng(random_state).integers(2**63))
    if not isinstance(random_state, Integral) or random_state < 0:
        raise InputError(Arg("random_state", random_state), " must be a whole number, 0 or more.")
    return int(random_state)


def stratified_sample(scored: ScoredRows, most_rows: int, seed: int, n_segments: int = 1) -> Sample:
    """Draw up to `most_rows` rows, shared evenly among the strata as far as their rows go."""
    shape = (len(scored.labels), n_segments)
    if scored.memory is not None:
        totals = _count_strata(scored.memory, shape)
    else:
        totals = scored.shards.aggregate("sizes", _count_strata, np.vstack, shape).unwrap()
    sizes_by_shard = totals[:, 0].astype(np.int64)
    support = totals[:, 1].sum(axis=0)
    full_sizes = sizes_by_shard.sum(axis=0)
    sizes = np.minimum(full_sizes, quota(full_sizes, most_rows))
    picks = _draw(sizes_by_shard, sizes, seed)

    if scored.memory is not None:
        rows = _pick(n_segments, scored.memory, picks[0])
        return Sample(rows, sizes, full_sizes, support, scored.n_read, n_segments)

    parts = []
    n_read = 0
    for result in scored.shards.collect("sample", partial(_pick, n_segments), picks):
        parts.append(result.unwrap().with_origins(n_read))
        n_read += result.n_read
    rows = Rows.concatenate(parts)
    rows = rows[np.argsort(_strata(rows, n_segments), kind="stable")]
    return Sample(rows, sizes, full_sizes, support, n_read, n_segments)


def _draw(sizes_by_shard: Ints, sizes: Ints, seed: int) -> list[Ints]:
    """Draw `sizes` rows of each stratum, and return their positions in each shard for `_pick`.

    `sizes_by_shard` has shape (shards, strata). A row is drawn by its rank within its stratum,
    which no sharding alters.
    """
    random = np.random.default_rng(seed)
    drawn_ranks = []
    for full_size, size in zip(sizes_by_shard.sum(axis=0), sizes, strict=True):
        if size < full_size:
            drawn_ranks.append(np.sort(random.choice(full_size, size, replace=False)))
        else:
            drawn_ranks.append(np.arange(full_size))

    picks = []
    first_ranks = sizes_by_shard.cumsum(axis=0) - sizes_by_shard
    for shard_sizes, shard_first_ranks in zip(sizes_by_shard, first_ranks, strict=True):
        positions = []
        offset = 0  # of the stratum within the shard
        for ranks, first, size in zip(drawn_ranks, shard_first_ranks, shard_sizes, strict=True):
            start, stop = ranks.searchsorted([first, first + size])
            positions.append(ranks[start:stop] - first + offset)
            offset += size
        picks.append(np.concatenate(positions))
    return picks


def quota(sizes: Ints, most_rows: int) -> int:
    """Return the most rows to take of one stratum. What small ones leave goes to the others."""
    rising = np.sort(sizes)
    quotas = (most_rows - (rising.cumsum() - rising)) // np.arange(len(sizes), 0, -1)
    return max(int(quotas.max()), 1)


def _weighing_rows(rows: Rows) -> Ints:
    """Return the positions of the rows whose weight is above 0."""
    return np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)


def _strata(rows: Rows, n_segments: int) -> Ints:
    return rows.codes * n_segments + rows.segments if n_segments > 1 else rows.codes


def _count_strata(rows: Rows, shape: tuple[int, int]) -> Floats:
    """Return the number of rows and the weight of each stratum, with shape (1, 2, strata)."""
    strata = _strata(rows, shape[1])
    n_strata = math.prod(shape)
    sizes = np.bincount(strata[_weighing_rows(rows)], minlength=n_strata)
    weights = np.bincount(strata, rows.weights, n_strata)
    return np.array([[sizes, weights]], np.float64)


def _pick(n_segments: int, rows: Rows, positions: Ints) -> Rows:
    """Return the rows that have these positions once all are sorted by stratum."""
    candidates = _weighing_rows(rows)
    strata = _strata(rows, n_segments)[candidates]
    strata = strata.astype(np.min_scalar_type(strata.max(initial=0)))  # small types sort by radix
    order = np.argsort(strata, kind="stable")
    return rows.with_origins()[candidates[order[positions]]]


def thinned(rows: Rows, most_rows: int, keys: Sequence[Array], n_segments: int = 1) -> Rows:
    """Keep about `most_rows` rows, shared evenly among the strata, and weigh them to stand for all.

    A large stratum is sorted by `keys`, the last one first, and its rows are taken at even steps of
    their total weight (systematic sampling). So each range of the keys keeps its weight.
    """
    strata = _strata(rows, n_segments)
    sizes = np.bincount(strata)
    n_steps = quota(sizes, most_rows)
    weights = rows.frequencies.astype(np.float64)
    for members in np.split(np.lexsort((*keys, strata)), sizes.cumsum()[:-1]):
        if len(members) > n_steps:
            totals = weights[members].cumsum()
            step = totals[-1] / n_steps
            taken = totals.searchsorted(step * (np.arange(n_steps) + 0.5))
            weights[members] = step * np.bincount(taken, minlength=len(members))
    return replace(rows, weights=weights)[weights > 0]


def merged(rows: Rows) -> Rows:
    """Merge equal rows into one of their total weight, and sort them by their content.

    So neither the rows' order nor repeats can steer a fit. Each segment's rows stand together.
    """
    columns = {name: column for name, column in rows.columns.items() if name != "origin"}
    table = np.column_stack([rows.values, *columns.values()])
    # One irrational mix of the columns sorts much faster than all of them in turn. Confident rows
    # differ by less than it can hold, so a hash breaks its ties.
    mix = (table.clip(-1e290, 1e290) * np.sqrt(np.arange(table.shape[1]) + 2.0)).sum(axis=1)
    order = np.lexsort((_hash_rows(table), mix, rows.codes, rows.segments))
    rows = replace(rows, columns=columns)[order]
    table = table[order]
    differs = (rows.codes[1:] != rows.codes[:-1]) | (table[1:] != table[:-1]).any(axis=1)
    return merged_runs(rows, is_first=np.append(True, differs))


def merged_runs(rows: Rows, is_first: Bools) -> Rows:
    """Keep the first row of each run of rows, with the run's total weight."""
    weights = np.bincount(is_first.cumsum() - 1, rows.weights).astype(np.float64)
    return replace(rows[is_first], weights=weights)


def _hash_rows(table: Floats) -> Array:
    """Hash the bits of each row of a table of shape (rows, columns)."""
    bits = (table + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
    odd_factors = np.random.default_rng(0).integers(2**63, size=table.shape[1], dtype=np.uint64)
    odd_factors = 2 * odd_factors + 1
    return np.asarray((bits ^ (bits >> 31)) @ odd_factors)


def sample_size(n_classes: int) -> int:
    return min(SAMPLE_ROWS, SAMPLE_CELLS // n_classes)


def take_sample(rows: ScoredRows, seed: int, purpose: str, n_segments: int = 1) -> Sample:
    """Return the rows to tune on: all of them, or with a warning a sample if they are many."""
    if len(rows.labels) > MAX_TUNED_CLASSES:
        raise LimitError(
            f"tuning is limited to {MAX_TUNED_CLASSES:,} classes, not {len(rows.labels):,}."
        )
    sample = stratified_sample(rows, sample_size(len(rows.labels)), seed, n_segments)
    if not rows.kind.has_columns:
        check_marker_can_be_tuned(sample.rows, rows.labels)
    if not sample.is_whole:
        warn(
            f"{purpose} on a sample of {sample.sizes.sum():,} of {sample.full_sizes.sum():,} rows."
        )
    return sample
