"""A surface whose slices are selected from another's, or summed, as `sel` and `sum` give it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distroc.data.dimensions import Dimensions
from distroc.errors import InputError
from distroc.kernels.arrays import Array, Ints
from distroc.parallel.lazy import Lazy
from distroc.storage.store import fingerprint
from distroc.storage.tiling import Region
from distroc.surface.sources.base import SliceSummary, Source, SurfaceMetadata

LEFT_OUT = -1


class RegroupedSource(Source):
    """Adds the parent's slice k to the slice `targets[k]`, unless that is `LEFT_OUT`."""

    def __init__(self, parent: Source, dimensions: Dimensions, targets: Ints) -> None:
        self._parent = parent
        self._targets = targets
        self.dimensions = dimensions
        self.labels = parent.labels
        self.has_stated_order = parent.has_stated_order
        self.points = parent.points
        self.tiling = parent.tiling
        self.rounds = parent.rounds
        self.state = parent.state.replace("stored at", "read from")

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self._parent.dtype

    @property
    def stores(self) -> frozenset[str]:
        return self._parent.stores

    @property
    def has_sampling_weights(self) -> bool:
        return self._parent.has_sampling_weights

    @property
    def tasks_per_block(self) -> int:
        return self._parent.tasks_per_block + 1

    def known_support(self) -> Array | None:
        return None if self._parent.known_support() is None else self.metadata().support

    def slice_summary(self) -> SliceSummary:
        members = np.flatnonzero(self._targets != LEFT_OUT)
        summary = self._parent.slice_summary()
        return summary.summed(members, self._targets[members], self.dimensions.n_slices)

    def metadata(self) -> SurfaceMetadata:
        metadata = self._parent.metadata()
        pooled = self.slice_summary().pooled()
        identity = {"of": metadata.fingerprint, "dimensions": self.dimensions.names}
        return replace(
            metadata,
            n_rows=int(pooled.n_rows[0]),
            support=pooled.support[0],
            argmax_counts=None if pooled.argmax_counts is None else pooled.argmax_counts[0],
            fingerprint=fingerprint(identity, self._targets.astype(np.int64)),
        )

    def counts(self, region: Region) -> Lazy:
        members = np.flatnonzero(self._targets != LEFT_OUT)
        if len(members) == len(self._targets):
            return self._parent.counts(region)
        return self._parent.pooled_counts(members, region)

    def slice_counts(self, slices: Ints, region: Region) -> Lazy:
        if not self.dimensions:
            return super().slice_counts(slices, region)
        # The extra entry is the one that LEFT_OUT selects.
        places = np.full(self.dimensions.n_slices + 1, LEFT_OUT)
        places[slices] = np.arange(len(slices))
        groups = places[self._targets]
        members = np.flatnonzero(groups != LEFT_OUT)
        return self._parent.summed_counts(members, groups[members], len(slices), region)


def selected(source: Source, indexers: Mapping[str, Any], **options: Any) -> Source:
    """Select slices by their coordinates, as xarray's `sel` does."""
    dimensions, members = source.dimensions.select(indexers, **options)
    if len(np.unique(members)) < len(members):
        raise InputError(
            f"{dict(indexers)} selects a slice twice, which would double its rows. Name each once."
        )
    targets = np.full(source.dimensions.n_slices, LEFT_OUT)
    targets[members] = np.arange(len(members))
    return RegroupedSource(source, dimensions, targets)


def summed(source: Source, dims: str | Iterable[str] | None) -> Source:
    """Add up the slices along some dimensions, or by default along all."""
    if dims is None:
        dims = source.dimensions.names
    names = list(dims) if np.iterable(dims) and not isinstance(dims, str) else [dims]
    for name in names:
        source.dimensions.require(name, "dim")
    return RegroupedSource(source, *source.dimensions.without(names)) if names else source
