"""A subset of a surface's points, as `where` and `pareto` select it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.store import fingerprint
from distroc.storage.tiling import Region, Shape, Tiling, shape_of, size_of
from distroc.surface.points import Points
from distroc.surface.sources.base import SliceSummary, Source, SurfaceMetadata


@dataclass(frozen=True)
class PointMask:
    """Some of the points of a region that is no larger than a block, at a bit for each."""

    region: Region
    size: int  # how many are selected
    bits: Array

    @classmethod
    def of(cls, region: Region, chosen: Bools) -> "PointMask":
        """Pack a flat mask. The region is trimmed to the chosen points, so less of it is read."""
        if not chosen.any():
            return cls(region, 0, np.empty(0, np.uint8))
        chosen = chosen.reshape(shape_of(region))
        inner = []  # the bounding box, counted from the start of the region
        trimmed = []  # the same, counted from the start of the surface
        for axis, span in enumerate(region):
            by_position = np.moveaxis(chosen, axis, 0).reshape(chosen.shape[axis], -1)
            used = np.flatnonzero(by_position.any(axis=1))
            start = int(used[0])
            stop = int(used[-1]) + 1
            inner.append(slice(start, stop))
            trimmed.append(slice(span.start + start, span.start + stop))
        return cls(tuple(trimmed), int(chosen.sum()), np.packbits(chosen[tuple(inner)]))

    def indices(self) -> Ints:
        """Return the flat indices of the selected points within the region."""
        return np.flatnonzero(np.unpackbits(self.bits))


def _overlaps(sizes: Sequence[int], span: slice) -> Iterator[tuple[int, slice]]:
    """Lay parts of these sizes end to end. Yield each that a span touches, and its share of it."""
    part_start = 0
    for number, size in enumerate(sizes):
        start = max(span.start - part_start, 0)
        stop = min(span.stop - part_start, size)
        if start < stop:
            yield number, slice(start, stop)
        part_start += size


@dataclass(frozen=True)
class _Part:
    """A span of the points that a mask selects."""

    points: Points  # all those of the mask's region
    mask: PointMask
    span: slice

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


@dataclass(frozen=True)
class _SubsetPoints(Points):
    parts: Sequence[_Part]
    n_parameters: int

    @property
    def _sizes(self) -> list[int]:
        return [part.size for part in self.parts]

    @property
    def shape(self) -> Shape:
        return (sum(self._sizes),)

    @property
    def stores(self) -> frozenset[str]:
        return frozenset().union(*(part.points.stores for part in self.parts))

    def within(self, region: Region) -> Points:
        parts = []
        for number, span in _overlaps(self._sizes, region[0]):
            part = self.parts[number]
            start = part.span.start
            parts.append(replace(part, span=slice(start + span.start, start + span.stop)))
        return replace(self, parts=parts)

    def take(self, points: Ints) -> Floats:
        starts = np.cumsum([0, *self._sizes])
        points_by_part = np.split(points, points.searchsorted(starts[1:-1]))
        tables = [np.empty((0, self.n_parameters))]
        for part, start, wanted in zip(self.parts, starts, points_by_part, strict=False):
            if len(wanted):
                indices = part.mask.indices()[part.span]
                tables.append(part.points.take(indices[wanted - start]))
        return np.concatenate(tables)

    def identity(self) -> str:
        spans = [[part.points.identity(), part.span.start, part.span.stop] for part in self.parts]
        bits = [part.mask.bits for part in self.parts]
        return fingerprint({"runs": spans}, *bits)


class SubsetSource(Source):
    """The points of a parent surface that some masks select, in the order of the masks."""

    def __init__(self, parent: Source, masks: Sequence[PointMask]) -> None:
        self._parent = parent
        self.masks = [mask for mask in masks if mask.size]
        self.labels = parent.labels
        self.has_stated_order = parent.has_stated_order
        self.dimensions = parent.dimensions
        self.state = parent.state.replace("stored at", "read from")
        kind = parent.points.kind
        parts = [
            _Part(parent.points.within(mask.region), mask, slice(0, mask.size))
            for mask in self.masks
        ]
        self.points = _SubsetPoints(kind, parts, kind.n_parameters(len(self.labels)))
        self.tiling = Tiling.plan(self.points.shape, len(self.labels) ** 2)

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._parent.dtype

    @property
    def stores(self) -> frozenset[str]:
        return self._parent.stores

    @property
    def has_sampling_weights(self) -> bool:
        return self._parent.has_sampling_weights

    def metadata(self) -> SurfaceMetadata:
        metadata = self._parent.metadata()
        digest = fingerprint({"of": metadata.fingerprint, "points": self.points.identity()})
        return replace(metadata, fingerprint=digest)

    def known_support(self) -> Array | None:
        return self._parent.known_support()

    def slice_summary(self) -> SliceSummary:
        return self._parent.slice_summary()

    def counts(self, region: Region) -> Lazy:
        parts = []
        for mask, span in self._masks_within(region):
            parts.append(lazy.call("pick", _pick, self._parent.counts(mask.region), mask, span))
        return lazy.call("join", join_points, *parts)

    def slice_counts(self, slices: Ints, region: Region) -> Lazy:
        parts = []
        for mask, span in self._masks_within(region):
            # The parent's region may have many more points, and so room for fewer slices.
            step = self._parent.slices_per_task(size_of(mask.region))
            runs = np.split(slices, range(step, len(slices), step))
            counts = [self._parent.slice_counts(run, mask.region) for run in runs]
            picked = [lazy.call("pick", _pick, run, mask, span) for run in counts]
            parts.append(lazy.call("join", _join_slices, *picked))
        return lazy.call("join", join_points, *parts)

    def _masks_within(self, region: Region) -> Iterator[tuple[PointMask, slice]]:
        for number, span in _overlaps([mask.size for mask in self.masks], region[0]):
            yield self.masks[number], span


def _pick(counts: Array, mask: PointMask, span: slice) -> Array:
    flat = counts.reshape(*counts.shape[: -len(mask.region)], -1)
    return flat.take(mask.indices()[span], axis=-1)


def _join_slices(*parts: Array) -> Array:
    return np.concatenate(parts)


def join_points(*parts: Array) -> Array:
    """Concatenate counts of shape (..., C, C, n_points) along their points."""
    return np.concatenate(parts, axis=-1)
