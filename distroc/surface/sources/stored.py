"""A surface that is read from its Zarr store."""

from dataclasses import dataclass, replace

import numpy as np

from distroc.data.kinds import ScoreKind, as_kind
from distroc.errors import StoreError
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.array import REPAIR
from distroc.storage.block_writer import recorded_blocks
from distroc.storage.location import Location
from distroc.storage.store import Store, fingerprint, read_attributes
from distroc.storage.tiling import Region, Shape, Tiling, shape_of
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source, SurfaceMetadata
from distroc.surface.sources.layout import BOUNDS, CELL_DIMS, COUNTS


@dataclass(frozen=True)
class StoredPoints(Points):
    """A span of a store's scattered points, which are read when they are needed."""

    store: Store
    span: slice

    @property
    def shape(self) -> Shape:
        return shape_of([self.span])

    @property
    def stores(self) -> frozenset[str]:
        return frozenset([self.store.location.url])

    def within(self, region: Region) -> "StoredPoints":
        start = self.span.start
        return replace(self, span=slice(start + region[0].start, start + region[0].stop))

    def take(self, points: Ints) -> Floats:
        first = self.span.start + int(points[0])
        last = self.span.start + int(points[-1])
        table = self.store.open(self.kind.parameter_name).read((slice(first, last + 1),))
        return np.asarray(table.T[points - points[0]])

    def identity(self) -> str:
        return fingerprint(
            {"of": self.store.fingerprint, "span": [self.span.start, self.span.stop]}
        )


def read_grid(store: Store, kind: ScoreKind, n_classes: int) -> Grid:
    weights = tuple(store.open(f"weight_{k}").read() for k in range(1, n_classes))
    offsets = tuple(store.open(f"offset_{k}").read() for k in range(1, n_classes))
    return Grid(kind, weights, offsets)


class StoredSource(Source):
    def __init__(self, place: Location | Store, *, growing: bool = False) -> None:
        """Open the surface at a location, or in a `Store`, which must still hold its job.

        `growing=True` accepts an unfinished skeleton. The caller then reads only finished rounds.
        """
        location = place.location if isinstance(place, Store) else place
        attributes = place.attributes() if isinstance(place, Store) else read_attributes(place)
        if attributes is None or attributes["content"] != "surface":
            raise StoreError(
                f"there is no distroc surface at {location}. Check the path, or make one with "
                "`distroc grid`, `distroc skeleton` or Surface.save."
            )
        store = place if isinstance(place, Store) else Store(place, attributes["fingerprint"])
        self.store = store
        self.state = f"stored at {location}"
        self.labels = tuple(attributes["labels"])
        self.tiling = Tiling.from_json(attributes["tiling"])
        if not attributes["complete"] and not growing:
            so_far = " so far" if attributes["layout"] == "points" else ""
            raise StoreError(
                f"the surface at {location} is unfinished: {len(recorded_blocks(store)):,} of "
                f"{self.tiling.n_blocks:,} blocks{so_far} are written. {REPAIR}"
            )
        self.rounds = attributes.get("rounds", ())
        store.check_unchanged(dict.fromkeys(CELL_DIMS, self.labels), BOUNDS)
        self.dtype = store.open(COUNTS).array.dtype
        self.points = self._open_points(attributes["layout"], as_kind(attributes["kind"]))
        argmax_counts = store.open("argmax_counts").read() if self.points.kind.has_columns else None
        support = store.open("support").read()
        self._metadata = SurfaceMetadata(
            attributes["n_rows"],
            support,
            argmax_counts,
            store.fingerprint,
            has_sampling_weights=attributes.get("weight_type") == "sampling",
            spans_scores=attributes.get("spans_scores", False),
        )

    def _open_points(self, layout: str, kind: ScoreKind) -> Points:
        if layout == "points":
            return StoredPoints(kind, self.store, slice(0, self.tiling.shape[0]))
        if layout != "grid":
            raise StoreError(f"{self.store.location} has the layout {layout!r}. Upgrade distroc.")
        return read_grid(self.store, kind, len(self.labels))

    @property
    def stores(self) -> frozenset[str]:
        return frozenset([self.store.location.url])

    def counts(self, region: Region) -> Lazy:
        return lazy.call("read", _read_counts, self.store, region)


def open_source(location: Location) -> Source:
    """Open the surface that is stored at a location."""
    return StoredSource(location)


def _read_counts(store: Store, region: Region) -> Array:
    return store.open(COUNTS).read(region)
