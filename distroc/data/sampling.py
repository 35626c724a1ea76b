"""A stratified sample of rows that a seed fixes, however the rows are sharded."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.data.scores import ScoredRows
from distroc.data.summary import count_support
from distroc.errors import Arg, InputError, LimitError, warn
from distroc.kernels.arrays import Array, Floats, Ints

MAX_CLASSES = 1000
SAMPLE_ROWS = 2**18
SAMPLE_CELLS = 2**23


@dataclass(frozen=True)
class Sample:
    rows: Rows  # grouped by class, and none of weight 0; with their origins
    sizes: Ints  # of each class in the sample
    full_sizes: Ints  # and in all rows
    n_read: int

    @property
    def is_whole(self) -> bool:
        return bool((self.sizes == self.full_sizes).all())

    def shares(self) -> Floats:
        """Each row's share of its class."""
        codes, weights = self.rows.codes, self.rows.frequencies
        return np.asarray(weights / np.bincount(codes, weights)[codes])

    @property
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


def stratified_sample(scored: ScoredRows, most_rows: int, seed: int) -> Sample:
    """Up to `most_rows` rows, shared evenly among the classes as far as their rows go."""
    n_classes, shards = len(scored.labels), scored.shards
    if scored.memory is not None:
        by_shard = _class_sizes(scored.memory, n_classes)[None]
    else:
        by_shard = shards.aggregate("sizes", _class_sizes, np.vstack, n_classes).unwrap()
        by_shard = by_shard.reshape(-1, n_classes)
    full_sizes = by_shard.sum(axis=0)
    sizes = np.minimum(full_sizes, _quota(full_sizes, most_rows))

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

    if scored.memory is not None:
        return Sample(_pick(scored.memory, picks[0]), sizes, full_sizes, scored.n_read)
    results = shards.collect("sample", _pick, picks)
    starts = np.cumsum([0, *(result.n_read for result in results)])
    pairs = zip(results, starts, strict=False)
    rows = Rows.concatenate([result.unwrap().with_origins(start) for result, start in pairs])
    return Sample(rows[np.argsort(rows.codes, kind="stable")], sizes, full_sizes, int(starts[-1]))


def _quota(sizes: Ints, most_rows: int) -> int:
    """The most rows of one class. What small classes leave unused goes to the others."""
    rising = np.sort(sizes)
    quotas = (most_rows - (rising.cumsum() - rising)) // np.arange(len(sizes), 0, -1)
    return max(int(quotas.max()), 1)


def _counted(rows: Rows) -> Ints:
    return np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)


def _class_sizes(rows: Rows, n_classes: int) -> Ints:
    return np.bincount(rows.codes[_counted(rows)], minlength=n_classes)


def _pick(rows: Rows, places: Ints) -> Rows:
    """`places` counts through the rows once they are grouped by class."""
    counted = _counted(rows)
    by_class = np.argsort(rows.codes[counted].astype(np.uint16), kind="stable")
    return rows.with_origins()[counted[by_class[places]]]


def take_sample(rows: ScoredRows, seed: int, purpose: str) -> Sample:
    """All rows, unless they are too many."""
    if len(rows.labels) > MAX_CLASSES:
        raise LimitError(f"tuning is limited to {MAX_CLASSES:,} classes, not {len(rows.labels):,}.")
    sample = stratified_sample(rows, min(SAMPLE_ROWS, SAMPLE_CELLS // len(rows.labels)), seed)
    if not sample.is_whole:
        warn(
            f"{purpose} on a sample of {sample.sizes.sum():,} of {sample.full_sizes.sum():,} rows."
        )
    return sample


def scaled_to(rows: Rows, support: Array) -> Rows:
    """The rows, weighted so that their classes have these sizes."""
    present = count_support(rows, len(support))
    factors = (support / np.where(present > 0, present, 1))[rows.codes]
    return replace(rows, weights=factors * rows.frequencies)
