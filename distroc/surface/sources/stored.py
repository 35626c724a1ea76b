"""A surface that is read from its Zarr store."""

from distroc.errors import StoreError
from distroc.kernels.arrays import Array
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.array import REPAIR
from distroc.storage.block_writer import recorded_blocks
from distroc.storage.location import Location
from distroc.storage.store import SLICED_FORMAT, Store, read_attributes
from distroc.storage.tiling import Region, Tiling
from distroc.surface.sources.base import Source, SurfaceMetadata
from distroc.surface.sources.layout import BOUNDS, CELL_DIMS, COUNTS
from distroc.surface.sources.stored_points import read_points
from distroc.surface.sources.stored_slices import StoredSlices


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
        self.has_stated_order = attributes.get("stated_order") is True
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
        self.points = read_points(store, attributes, self.tiling.shape)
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

    @property
    def stores(self) -> frozenset[str]:
        return frozenset([self.store.location.url])

    def counts(self, region: Region) -> Lazy:
        return lazy.call("read", _read_counts, self.store, region)


def open_source(location: Location) -> Source:
    """Open the surface that is stored at a location."""
    attributes = read_attributes(location)
    if attributes and attributes["distroc_format"] == SLICED_FORMAT:
        return StoredSlices(Store(location, attributes["fingerprint"]), attributes)
    return StoredSource(location)


def _read_counts(store: Store, region: Region) -> Array:
    return store.open(COUNTS).read(region)
