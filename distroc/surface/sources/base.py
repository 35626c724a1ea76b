"""Where a surface's counts come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.labels import Labels
from distroc.kernels.arrays import Array, flat_points
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.tiling import (
    CHUNK_CELLS,
    Region,
    Tiling,
    count_tiles,
    on_last_axes,
    overlap,
    shape_of,
    tile_at,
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


def batches(counts: Array) -> Iterator[tuple[slice, Array]]:
    """Cut a block's counts into batches of points, so that measures need little memory.

    Yield each batch's flat slice of the points, and its counts of shape (C, C, n_points).
    """
    cells = flat_points(counts)
    step = max(CHUNK_CELLS // len(cells) ** 2, 1)
    for start in range(0, cells.shape[2], step):
        yield slice(start, start + step), cells[..., start : start + step]


class Source(ABC):
    """Gives a surface's counts, of shape (C, C, *points.shape), one region at a time."""

    labels: Labels
    points: Points
    tiling: Tiling
    dtype: np.dtype[Any]  # it holds every count, and is the smallest once `metadata` was called
    state: str  # for people: lazy, in memory, or where it is stored
    rounds: Sequence[int] = ()  # of a skeleton that was stored as it grew: the points after each
    _metadata: SurfaceMetadata

    @abstractmethod
    def counts(self, region: Region) -> Lazy:
        """Describe the counts of a region that is no larger than a block."""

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


class PersistedSource(Source):
    """Blocks that are held in memory: the workers', if there are any."""

    state = "in memory"

    def __init__(self, source: Source) -> None:
        self.labels = source.labels
        self.points = source.points
        self.tiling = source.tiling
        self.rounds = source.rounds
        self._metadata = source.metadata()
        self.dtype = source.dtype  # after `metadata`, which may narrow it
        self._blocks = lazy.persist(map(source.counts, self.tiling.blocks()))

    def counts(self, region: Region) -> Lazy:
        shape = self.tiling.shape
        edges = self.tiling.block
        n_blocks = count_tiles(shape, edges)
        indices = tiles_within(region, edges)
        blocks = [tile_at(index, shape, edges) for index in indices]
        counts = [self._blocks[np.ravel_multi_index(index, n_blocks)] for index in indices]
        return lazy.call("gather", _gather, region, blocks, *counts)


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
