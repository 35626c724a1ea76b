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
    """Spans of a block's points with their counts, so that measures need little memory."""
    cells = flat_points(counts)
    step = max(CHUNK_CELLS // len(cells) ** 2, 1)
    for start in range(0, cells.shape[2], step):
        yield slice(start, start + step), cells[..., start : start + step]


class Source(ABC):
    """Counts over (true, pred, point dimensions…), a region at a time."""

    labels: Labels
    points: Points
    tiling: Tiling
    dtype: np.dtype[Any]  # it holds every count, and is the smallest once `metadata` was called
    state: str  # for people: lazy, in memory, or where it is stored
    rounds: Sequence[int] = ()  # of a skeleton that was stored as it grew: the points after each
    _metadata: SurfaceMetadata

    @abstractmethod
    def counts(self, region: Region) -> Lazy:
        """The counts of a region that is no larger than a block."""

    def metadata(self) -> SurfaceMetadata:
        """This may take one pass over lazy rows."""
        return self._metadata

    def known_support(self) -> Array | None:
        """The size of each class, if that is known without computing."""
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
        self.labels, self.points, self.tiling = source.labels, source.points, source.tiling
        self._metadata = source.metadata()
        self.dtype, self.rounds = source.dtype, source.rounds
        self._blocks = lazy.persist(map(source.counts, self.tiling.blocks()))

    def counts(self, region: Region) -> Lazy:
        shape, edges = self.tiling.shape, self.tiling.block
        indices = tiles_within(region, edges)
        numbers = (np.ravel_multi_index(index, count_tiles(shape, edges)) for index in indices)
        blocks = [self._blocks[number] for number in numbers]
        places = [tile_at(index, shape, edges) for index in indices]
        return lazy.call("gather", _gather, region, places, *blocks)


def _gather(region: Region, places: Sequence[Region], *blocks: Array) -> Array:
    if places == [region]:
        return blocks[0]
    counts = np.empty((*blocks[0].shape[:2], *shape_of(region)), blocks[0].dtype)
    for place, block in zip(places, blocks, strict=True):
        counts[on_last_axes(overlap(place, region))] = block[on_last_axes(overlap(region, place))]
    return counts
