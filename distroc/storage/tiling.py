"""How an array of points is cut: boxes within chunks within blocks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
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
    """Edge lengths. Each is a multiple of the one before."""

    shape: Shape
    box: Shape  # what one summary describes
    chunk: Shape  # one stored file
    block: Shape  # one task, and one completion record

    @classmethod
    def plan(cls, shape: Shape, cells_per_point: int, most_points: int = BLOCK_CELLS) -> "Tiling":
        """`most_points` limits a block further."""
        block_points = min(BLOCK_CELLS // cells_per_point, most_points)
        # A box's summary is as large as two points, so a chunk is never just one or two.
        chunk_points = min(max(CHUNK_CELLS // cells_per_point, 8), block_points)
        cut = tuple(max(size, 1) for size in shape)
        box = split(cut, (1,) * len(cut), min(BOX_POINTS, chunk_points))
        chunk = split(cut, box, chunk_points)
        return cls(shape, box, chunk, split(cut, chunk, block_points))

    @classmethod
    def from_json(cls, edges: Mapping[str, Sequence[int]]) -> "Tiling":
        return cls(*(tuple(edges[field.name]) for field in fields(cls)))

    def blocks(self) -> list[Region]:
        return tiles(self.shape, self.block)

    def block_at(self, number: int) -> Region:
        """`blocks()[number]`, without listing the others."""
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


def split(shape: Shape, unit: Shape, most_points: int) -> Shape:
    """Near-cubic edges, in whole units, that cut `shape` evenly into tiles of `most_points`."""
    n_units = count_tiles(shape, unit)
    edges = list(n_units)  # in units

    def extent(axis: int) -> int:
        return min(edges[axis] * unit[axis], shape[axis])

    axes = range(len(shape))
    while math.prod(map(extent, axes)) > most_points and max(edges) > 1:
        axis = max((axis for axis in axes if edges[axis] > 1), key=extent)
        n_tiles = math.ceil(n_units[axis] / (edges[axis] - 1))
        edges[axis] = math.ceil(n_units[axis] / n_tiles)
    return tuple(edge * size for edge, size in zip(edges, unit, strict=True))


def count_tiles(shape: Sequence[int], edges: Sequence[int]) -> Shape:
    return tuple(-(-size // edge) for size, edge in zip(shape, edges, strict=True))


def tile_at(index: Sequence[int], shape: Shape, edges: Shape) -> Region:
    return tuple(
        slice(int(at) * edge, min((int(at) + 1) * edge, size))
        for at, size, edge in zip(index, shape, edges, strict=True)
    )


def _cuts(size: int, edge: int) -> list[slice]:
    return [slice(start, min(start + edge, size)) for start in range(0, size, edge)]


def tiles(shape: Shape, edges: Shape) -> list[Region]:
    """Every tile, in C order."""
    return list(product(*map(_cuts, shape, edges)))


def tile_sizes(shape: Shape, edges: Shape) -> list[Shape]:
    """The tiles' lengths along each axis, as Dask's `chunks`."""
    return [shape_of(cuts) for cuts in map(_cuts, shape, edges)]


def shape_of(region: Sequence[slice]) -> Shape:
    return tuple(span.stop - span.start for span in region)


def size_of(region: Region) -> int:
    return math.prod(shape_of(region))


def corner_of(region: Region) -> Shape:
    return tuple(span.start for span in region)


def coarsen(region: Region, edges: Shape) -> Region:
    """The indices of the tiles that a region touches."""
    return tuple(
        slice(span.start // edge, -(-span.stop // edge))
        for span, edge in zip(region, edges, strict=True)
    )


def tiles_within(region: Region, edges: Shape) -> list[Shape]:
    """The index of each tile that a region touches."""
    return list(product(*(range(span.start, span.stop) for span in coarsen(region, edges))))


def overlap(region: Region, frame: Region) -> Region:
    """The part of `region` that lies in `frame`, counted from the start of `frame`."""
    return tuple(
        slice(max(span.start, edge.start) - edge.start, min(span.stop, edge.stop) - edge.start)
        for span, edge in zip(region, frame, strict=True)
    )


def on_last_axes(region: Region) -> Any:
    """An index that applies a region to the last axes of an array."""
    return (..., *region)
