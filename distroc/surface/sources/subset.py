"""Surfaces made of runs of other surfaces' points: subsets, and rounds joined end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints, flat_points
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.store import fingerprint
from distroc.storage.tiling import Region, Shape, Tiling, shape_of, size_of
from distroc.surface.points import Points
from distroc.surface.sources.base import Source, SurfaceMetadata


@dataclass(frozen=True)
class PointMask:
    """Some of the points of a region that is no larger than a block, at a bit for each."""

    region: Region
    size: int
    bits: Array | None = None  # None for all of them

    @classmethod
    def whole(cls, region: Region) -> "PointMask":
        return cls(region, size_of(region))

    @classmethod
    def of(cls, region: Region, chosen: Bools) -> "PointMask":
        """The region is trimmed to the chosen points, so that less of it is read."""
        if not chosen.any():
            return cls(region, 0)
        chosen, inner = chosen.reshape(shape_of(region)), []
        for axis in range(chosen.ndim):
            used = np.flatnonzero(
                np.moveaxis(chosen, axis, 0).reshape(chosen.shape[axis], -1).any(1)
            )
            inner.append(slice(int(used[0]), int(used[-1]) + 1))
        trimmed = tuple(
            slice(outer.start + span.start, outer.start + span.stop)
            for outer, span in zip(region, inner, strict=True)
        )
        return cls(trimmed, int(chosen.sum()), np.packbits(chosen[tuple(inner)]))

    def places(self) -> Ints:
        """The flat indices within the region."""
        return np.arange(self.size) if self.bits is None else np.unpackbits(self.bits).nonzero()[0]


@dataclass(frozen=True)
class PointRange:
    source: Source
    selection: PointMask


def whole_ranges(source: Source) -> list[PointRange]:
    return [PointRange(source, PointMask.whole(block)) for block in source.tiling.blocks()]


def _overlaps(sizes: Sequence[int], span: slice) -> Iterator[tuple[int, slice]]:
    """Each run that a span touches, and the part of it."""
    for number, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        start, stop = max(span.start - (end - size), 0), min(span.stop - (end - size), size)
        if start < stop:
            yield number, slice(start, stop)


@dataclass(frozen=True)
class _RunPoints(Points):
    parts: Sequence[tuple[Points, PointMask, slice]]  # a region's points, and which are meant
    width: int

    @property
    def _sizes(self) -> list[int]:
        return [span.stop - span.start for *_, span in self.parts]

    @property
    def shape(self) -> Shape:
        return (sum(self._sizes),)

    @property
    def stores(self) -> frozenset[str]:
        return frozenset().union(*(points.stores for points, *_ in self.parts))

    def within(self, region: Region) -> Points:
        parts = []
        for number, inner in _overlaps(self._sizes, region[0]):
            points, selection, span = self.parts[number]
            parts.append(
                (points, selection, slice(span.start + inner.start, span.start + inner.stop))
            )
        return replace(self, parts=parts)

    def take(self, points: Ints) -> Floats:
        starts, found = np.cumsum([0, *self._sizes]), [np.empty((0, self.width))]
        groups = np.split(points, points.searchsorted(starts[1:-1]))
        for (held, selection, span), start, group in zip(self.parts, starts, groups, strict=False):
            if len(group):
                found.append(held.take(selection.places()[span][group - start]))
        return np.concatenate(found)

    def identity(self) -> str:
        parts = [[points.identity(), span.start, span.stop] for points, _, span in self.parts]
        bits = (chosen.bits for _, chosen, _ in self.parts if chosen.bits is not None)
        return fingerprint({"runs": parts}, *bits)


class SubsetSource(Source):
    """`like` is any surface of the same rows."""

    def __init__(self, like: Source, runs: Sequence[PointRange]) -> None:
        self._like, self._runs = like, [run for run in runs if run.selection.size]
        self.labels, kind = like.labels, like.points.kind
        self.state = like.state.replace("stored at", "read from")
        parts = [
            (run.source.points.within(chosen.region), chosen, slice(0, chosen.size))
            for run in self._runs
            for chosen in [run.selection]
        ]
        self.points = _RunPoints(kind, parts, kind.n_parameters(len(self.labels)))
        self.tiling = Tiling.plan(self.points.shape, len(self.labels) ** 2)

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._like.dtype

    @property
    def stores(self) -> frozenset[str]:
        return self._like.stores

    @property
    def has_sampling_weights(self) -> bool:
        return self._like.has_sampling_weights

    def metadata(self) -> SurfaceMetadata:
        facts = self._like.metadata()
        digest = fingerprint({"of": facts.fingerprint, "points": self.points.identity()})
        return replace(facts, fingerprint=digest)

    def known_support(self) -> Array | None:
        return self._like.known_support()

    def counts(self, region: Region) -> Lazy:
        parts = []
        for number, span in _overlaps([run.selection.size for run in self._runs], region[0]):
            run = self._runs[number]
            counts = run.source.counts(run.selection.region)
            parts.append(lazy.call("pick", _pick, counts, run.selection, span))
        return lazy.call("join", join_points, *parts)


def _pick(counts: Array, selection: PointMask, span: slice) -> Array:
    return flat_points(counts).take(selection.places()[span], axis=2)


def join_points(*parts: Array) -> Array:
    return np.concatenate(parts, axis=2)
