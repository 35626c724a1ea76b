"""How an array of points is cut: boxes within chunks within blocks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Region: TypeAlias = tuple[slice, ...]

BOX_POINTS = 512
CHUNK_CELLS = 2**19
BLOCK_CELLS = 2**24


@dataclass(frozen=True)
class Tiling:
    """The edge lengths of boxes, chunks and blocks. Each is a multiple of the one before."""

    shape: Shape
    box: Shape  # what one summary describes
    chunk: Shape  # one stored file
    block: Shape  # one task, and one completion record

    @classmethod
    def plan(cls, shape: Shape, cells_per_point: int, most_points: int = BLOCK_CELLS) -> "Tiling":
        """Choose the edges for an array of points. A block has at most `most_points`."""
        block_points = min(BLOCK_CELLS // cells_per_point, most_points)
        # A box's summary is as large as two points, so a chunk is never just one or two.
        chunk_points = min(max(CHUNK_CELLS // cells_per_point, 8), block_points)
        box_points = min(BOX_POINTS, chunk_points)

        nonempty_shape = tuple(max(size, 1) for size in shape)
        box = split(nonempty_shape, (1,) * len(shape), box_points)
        chunk = split(nonempty_shape, box, chunk_points)
        block = split(nonempty_shape, chunk, block_points)
        return cls(shape, box, chunk, block)

    @classmethod
    def from_json(cls, edges: Mapping[str, Sequence[int]]) -> "Tiling":
        return cls(*(tuple(edges[field.name]) for field in fields(cls)))

    def blocks(self) -> list[Region]:
        return tiles(self.shape, self.block)

    def block_at(self, number: int) -> Region:
        """Return `blocks()[number]`, without listing the others."""
        index = np.unravel_index(number, count_tiles(self.shape, self.block))
        return tile_at(list(map(int, index)), self.shape, self.block)

    @property
    def n_points(self) -> int:
        return math.prod(self.shape)

    @property
    def n_blocks(self) -> int:
        return math.prod(count_tiles(self.shape, self.block))

    @property
    def n_chunks(self) -> int:
        return math.prod(count_tiles(self.shape, self.chunk))


@lru_cache(maxsize=64)  # a long axis takes thousands of steps, and a front asks each time
def split(shape: Shape, unit: Shape, most_points: int) -> Shape:
    """Find near-cubic edges, in whole units, for even tiles of at most `most_points`."""
    n_units = count_tiles(shape, unit)
    edges = list(n_units)  # in units

    def extent(axis: int) -> int:
        return min(edges[axis] * unit[axis], shape[axis])

    axes = range(len(shape))
    while math.prod(map(extent, axes)) > most_points and max(edges) > 1:
        # Shorten the longest edge that can be shortened, and even out the tiles along it.
        divisible = [axis for axis in axes if edges[axis] > 1]
        axis = max(divisible, key=extent)
        n_tiles = math.ceil(n_units[axis] / (edges[axis] - 1))
        edges[axis] = math.ceil(n_units[axis] / n_tiles)
    return tuple(edge * size for edge, size in zip(edges, unit, strict=True))


def count_tiles(shape: Sequence[int], edges: Sequence[int]) -> Shape:
    """Count the tiles along each axis. The last one may be short."""
    return tuple(math.ceil(size / edge) for size, edge in zip(shape, edges, strict=True))


def tile_at(index: Sequence[int], shape: Shape, edges: Shape) -> Region:
    """Return the region of the tile with this index."""
    spans = []
    for position, size, edge in zip(index, shape, edges, strict=True):
        start = int(position) * edge
        spans.append(slice(start, min(start + edge, size)))
    return tuple(spans)


def region_at(index: Sequence[int]) -> Region:
    """Return the region that holds just this element."""
    return tuple(slice(position, position + 1) for position in index)


def _cuts(size: int, edge: int) -> list[slice]:
    return [slice(start, min(start + edge, size)) for start in range(0, size, edge)]


def tiles(shape: Shape, edges: Shape) -> list[Region]:
    """List every tile, in C order."""
    return list(product(*map(_cuts, shape, edges)))


def tile_sizes(shape: Shape, edges: Shape) -> list[Shape]:
    """List the tiles' lengths along each axis, like Dask's `chunks`."""
    return [shape_of(cuts) for cuts in map(_cuts, shape, edges)]


def shape_of(region: Sequence[slice]) -> Shape:
    return tuple(span.stop - span.start for span in region)


def size_of(region: Region) -> int:
    return math.prod(shape_of(region))


def corner_of(region: Region) -> Shape:
    return tuple(span.start for span in region)


def coarsen(region: Region, edges: Shape) -> Region:
    """Return the tiles that a region touches, as slices of tile indices."""
    return tuple(
        slice(span.start // edge, math.ceil(span.stop / edge))
        for span, edge in zip(region, edges, strict=True)
    )


def tiles_within(region: Region, edges: Shape) -> list[Shape]:
    """List the index of each tile that a region touches."""
    ranges = [range(span.start, span.stop) for span in coarsen(region, edges)]
    return list(product(*ranges))


def overlap(region: Region, frame: Region) -> Region:
    """Return the part of `region` that lies in `frame`, counted from the start of `frame`."""
    spans = []
    for span, outer in zip(region, frame, strict=True):
        start = max(span.start, outer.start)
        stop = min(span.stop, outer.stop)
        spans.append(slice(start - outer.start, stop - outer.start))
    return tuple(spans)


def on_last_axes(region: Region) -> Any:
    """Build an index that applies a region to the last axes of an array."""
    return (..., *region)
