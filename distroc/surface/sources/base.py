"""Where a surface's counts come from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from distroc.data.dimensions import Dimensions
from distroc.data.labels import Labels
from distroc.kernels.arrays import Array, Ints, flat_points
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.tiling import (
    BLOCK_CELLS,
    CHUNK_CELLS,
    Region,
    Shape,
    Tiling,
    count_tiles,
    on_last_axes,
    overlap,
    shape_of,
    size_of,
    tile_at,
    tiles,
    tiles_within,
)
from distroc.surface.points import Points


@dataclass(frozen=True)
class SurfaceMetadata:
    """What is known of the rows behind a surface."""

    n_rows: int
    support: Array
    argmax_counts: Array | None
    fingerprint: str  # of the rows and the points
    has_sampling_weights: bool  # whether each row is one draw, whatever its weight
    spans_scores: bool = False  # whether a grid's axes were chosen to span these rows' scores

    @property
    def weight_type(self) -> str:
        return "sampling" if self.has_sampling_weights else "frequency"


@dataclass(frozen=True)
class SliceSummary:
    """What is known of the rows of each of S slices. Every field adds up over rows."""

    n_rows: Ints  # (S,)
    support: Array  # (S, C)
    argmax_counts: Array | None  # (S, C, C); a marker has none
    digests: Array  # (S, 2), as in `RowSummary`

    def summed(self, members: Ints, groups: Ints, n_groups: int) -> "SliceSummary":
        """Add up the slices `members`, each into its entry of `groups`."""
        fields = (self.n_rows, self.support, self.argmax_counts, self.digests)
        sums: list[Any] = [
            None if values is None else sum_by_group(values[members], groups, n_groups)
            for values in fields
        ]
        return SliceSummary(*sums)

    def pooled(self) -> "SliceSummary":
        """Add up all slices into one."""
        members = np.arange(len(self.n_rows))
        return self.summed(members, np.zeros_like(members), 1)


def sum_by_group(values: Array, groups: Ints, n_groups: int, dtype: Any = None) -> Array:
    """Add each `values[k]` to the entry `groups[k]` of a result of shape (n_groups, ...)."""
    sums = np.zeros((n_groups, *values.shape[1:]), dtype or values.dtype)
    if len(np.unique(groups)) == len(groups):
        sums[groups] = values
        return sums
    for members in members_by_group(groups):
        sums[groups[members[0]]] = values[members].sum(axis=0, dtype=sums.dtype)
    return sums


def members_by_group(groups: Ints) -> list[Ints]:
    """List the positions of each group that occurs, in the groups' order."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def batches(counts: Array) -> Iterator[tuple[slice, Array]]:
    """Cut a block's counts into batches of points, so that measures need little memory.

    Yield each batch's flat slice of the points, and its counts of shape (C, C, n_points).
    """
    cells = flat_points(counts)
    step = max(CHUNK_CELLS // len(cells) ** 2, 1)
    for start in range(0, cells.shape[2], step):
        yield slice(start, start + step), cells[..., start : start + step]


class Source(ABC):
    """Gives a surface's counts, of shape (C, C, *points.shape), one region at a time.

    On a surface with dimensions, `counts` and `metadata` pool the slices. So an analysis that knows
    nothing of dimensions gives the pooled answer, and the others ask for `slice_counts`.
    """

    labels: Labels
    has_stated_order: bool  # whether the user listed the labels
    dimensions: Dimensions = Dimensions()
    points: Points
    tiling: Tiling
    dtype: np.dtype[Any]  # it holds every count, and is the smallest once `metadata` was called
    state: str  # for people: lazy, in memory, or where it is stored
    rounds: Sequence[int] = ()  # of a skeleton that was stored as it grew: the points after each
    _metadata: SurfaceMetadata

    @abstractmethod
    def counts(self, region: Region) -> Lazy:
        """Describe the counts of a region that is no larger than a block."""

    def slice_counts(self, slices: Ints, region: Region) -> Lazy:
        """Describe the counts of some distinct slices, of shape (slices, C, C, *region).

        A source with dimensions overrides this. Ask for at most `slices_per_task` at once.
        """
        return lazy.call("slice", np.expand_dims, self.counts(region), 0)

    def slice_summary(self) -> SliceSummary:
        """Return what is known of each slice's rows. A source with dimensions overrides this."""
        metadata = self.metadata()
        counts = None if metadata.argmax_counts is None else metadata.argmax_counts[None]
        digests = np.zeros((1, 2), np.uint64)  # only slices that may be appended need theirs
        return SliceSummary(np.array([metadata.n_rows]), metadata.support[None], counts, digests)

    def slices_per_task(self, n_points: int) -> int:
        """Return how many slices one task may hold, with so many points of each."""
        return max(BLOCK_CELLS // max(n_points * len(self.labels) ** 2, 1), 1)

    def slice_edges(self) -> Shape:
        """Return the shape of a batch of slices: a box whose slices have consecutive numbers."""
        room = self.slices_per_task(math.prod(map(min, self.tiling.block, self.tiling.shape)))
        edges: list[int] = []
        for size in reversed(self.dimensions.shape):
            edges.insert(0, min(size, max(room, 1)))
            room //= size
        return tuple(edges)

    def slice_batches(self) -> list[Ints]:
        """Cut the slices into runs, each of which fits a task with a block of points."""
        shape = self.dimensions.shape
        numbers = np.arange(self.dimensions.n_slices).reshape(shape)
        return [np.ravel(numbers[box]) for box in tiles(shape, self.slice_edges())]

    def summed_counts(self, members: Ints, groups: Ints, n_groups: int, region: Region) -> Lazy:
        """Describe sums of the slices `members`, each added to its entry of `groups`.

        The result has shape (n_groups, C, C, *region).
        """
        step = self.slices_per_task(size_of(region))
        parts = []
        for start in range(0, len(members), step):
            run = slice(start, start + step)
            counts = self.slice_counts(members[run], region)
            parts.append(lazy.call("sum", sum_by_group, counts, groups[run], n_groups, self.dtype))
        return lazy.merged("add", _add, parts)

    def pooled_counts(self, members: Ints, region: Region) -> Lazy:
        """Describe the sum of the slices `members`, of shape (C, C, *region)."""
        sums = self.summed_counts(members, np.zeros_like(members), 1, region)
        return lazy.call("pooled", np.squeeze, sums, 0)

    def metadata(self) -> SurfaceMetadata:
        """Return what is known of the rows. This may take one pass over lazy rows."""
        return self._metadata

    def known_support(self) -> Array | None:
        """Return the size of each class, or `None` if that would need computing."""
        return self.metadata().support

    @property
    def has_sampling_weights(self) -> bool:
        """Whether each row is one draw, whatever its weight. This computes nothing."""
        return self.metadata().has_sampling_weights

    @property
    def stores(self) -> frozenset[str]:
        """The URLs of the stores that are read."""
        return self.points.stores

    @property
    def tasks_per_block(self) -> int:
        return 1

    def counts_and_points(self, region: Region) -> tuple[Lazy, Points]:
        return self.counts(region), self.points.within(region)

    def read(self, region: Region) -> Array:
        counts: Array = lazy.compute([self.counts(region)])[0]
        return counts


def _add(*parts: Array) -> Array:
    return reduce(np.add, parts)


class PersistedSource(Source):
    """Blocks that are held in memory: the workers', if there are any."""

    state = "in memory"

    def __init__(self, source: Source) -> None:
        self.labels = source.labels
        self.has_stated_order = source.has_stated_order
        self.points = source.points
        self.tiling = source.tiling
        self.rounds = source.rounds
        self._metadata = source.metadata()
        self.dtype = source.dtype  # after `metadata`, which may narrow it
        self.dimensions = source.dimensions
        self._slice_summary = source.slice_summary()
        batches = source.slice_batches()
        self._batch_starts = np.array([batch[0] for batch in batches])
        self._blocks = lazy.persist(
            source.slice_counts(batch, block) for batch in batches for block in self.tiling.blocks()
        )

    def slice_summary(self) -> SliceSummary:
        return self._slice_summary

    def counts(self, region: Region) -> Lazy:
        if self.dimensions:
            return self.pooled_counts(np.arange(self.dimensions.n_slices), region)
        return lazy.call("pooled", np.squeeze, self._batch_counts(0, region), 0)

    def slice_counts(self, slices: Ints, region: Region) -> Lazy:
        batches = self._batch_starts.searchsorted(slices, side="right") - 1
        parts = []
        for batch in np.unique(batches):
            within_batch = slices[batches == batch] - self._batch_starts[batch]
            counts = self._batch_counts(batch, region)
            parts.append(lazy.call("take", np.take, counts, within_batch, 0))
        positions = np.argsort(batches, kind="stable")
        return lazy.call("slices", _interleave, positions, *parts)

    def _batch_counts(self, batch: int, region: Region) -> Lazy:
        shape = self.tiling.shape
        edges = self.tiling.block
        n_blocks = (len(self._batch_starts), *count_tiles(shape, edges))
        indices = tiles_within(region, edges)
        blocks = [tile_at(index, shape, edges) for index in indices]
        numbers = [np.ravel_multi_index((batch, *index), n_blocks) for index in indices]
        return lazy.call("gather", _gather, region, blocks, *(self._blocks[k] for k in numbers))


def _interleave(positions: Ints, *parts: Array) -> Array:
    """Join parts along their first axis, and put the k-th entry at `positions[k]`."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(positions)]


def _gather(region: Region, blocks: Sequence[Region], *block_counts: Array) -> Array:
    """Assemble a region's counts from those of the blocks that it touches."""
    first = block_counts[0]
    if blocks == [region]:
        return first
    leading_shape = first.shape[: -len(region)]
    counts = np.empty((*leading_shape, *shape_of(region)), first.dtype)
    for block, values in zip(blocks, block_counts, strict=True):
        counts[on_last_axes(overlap(block, region))] = values[on_last_axes(overlap(region, block))]
    return counts
