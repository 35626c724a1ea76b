"""A study's results in a Zarr store: format 1, which docs/reference/formats.md describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.labels import label_array
from distroc.errors import InputError, StoreError, warn
from distroc.kernels.arrays import Array
from distroc.parallel import lazy
from distroc.storage.array import REPAIR
from distroc.storage.block_writer import (
    RECORDS,
    RECORDS_ARRAY,
    BlockWriter,
    Parts,
    recorded_blocks,
    require_records,
)
from distroc.storage.location import Location, PathOrUrl, StorageOptions, without_credentials
from distroc.storage.store import Store, read_attributes
from distroc.storage.tiling import Region, Shape, Tiling, shape_of, tile_sizes
from distroc.study.cells import NOT_RUN, Cells
from distroc.study.read_spec import migrated, parse_spec
from distroc.study.selection import FUNCTION
from distroc.study.spec import SCALINGS, ClassifiersSpec, DecisionsSpec, Spec

if TYPE_CHECKING:
    import xarray as xr

ERROR = "error"


@dataclass(frozen=True)
class Cube:
    """A block is one place along each of the spec's `block_dims`, and one chunk of each array."""

    store: Store
    spec: Spec
    variables: tuple[str, ...]  # which an earlier release may have had fewer of

    @classmethod
    def of(cls, store: Store, spec: Spec | None = None) -> Cube:
        attributes = store.attributes()
        spec = spec or _stored_spec(store.location, attributes)
        variables = tuple(name for name in spec.variables if name in attributes["members"])
        return cls(store, spec, variables)

    @staticmethod
    def members(spec: Spec) -> list[str]:
        return [*spec.axes(), *spec.variables, ERROR, RECORDS]

    @property
    def tiling(self) -> Tiling:
        one = (1,) * len(self.spec.block_dims)
        return Tiling(self.spec.block_shape, one, one, one)

    @property
    def writer(self) -> BlockWriter:
        return BlockWriter(self.store, self.tiling, self._parts, self._values)

    @property
    def _chunk(self) -> Shape:
        return shape_of(self._region(self.tiling.block_at(0)))

    def _region(self, block: Region) -> Region:
        spans = dict(zip(self.spec.block_dims, block, strict=True))
        return tuple(spans.get(dim, slice(0, len(axis))) for dim, axis in self.spec.axes().items())

    def _parts(self, _: Tiling, block: Region) -> Parts:
        region = self._region(block)
        return [(name, region) for name in (*self.variables, ERROR)]

    def _values(self, _: Tiling, cells: Cells) -> Sequence[Array]:
        arrays = [*(cells.values[name] for name in self.variables), cells.stored_errors()]
        return [array.reshape(self._chunk) for array in arrays]

    def lay_out(self) -> None:
        """Create whichever of the cube's arrays the store lacks."""
        axes = self.spec.axes()
        for dim, axis in axes.items():
            self.store.require_values(dim, [dim], label_array(axis))
        shape = [len(axis) for axis in axes.values()]
        chunks = self._chunk
        for name in self.variables:  # NaN is a failed cell's value, so it cannot be the fill
            attributes = self._attributes_of(name)
            options = {"chunks": chunks, "fill_value": -np.inf, "attributes": attributes}
            array = self.store.require(name, list(axes), shape, np.float64, **options).array
            if FUNCTION in attributes and dict(array.attrs) != attributes:  # a new direction
                self.store.hold()
                array.attrs.put(attributes)
        self.store.require(ERROR, list(axes), shape, str, chunks=chunks, fill_value=NOT_RUN)
        require_records(self.store, self.tiling)

    def _attributes_of(self, name: str) -> dict[str, Any]:
        """Return a variable's attributes. They are numbers, since netCDF has no booleans."""
        for measure in self.spec.own_measures:
            if measure.name == name:
                attributes = {"long_name": name, FUNCTION: measure.fingerprint}
                if measure.lower_is_better is None:
                    return attributes
                return attributes | {"lower_is_better": int(measure.lower_is_better)}
        if not isinstance(self.spec, DecisionsSpec) or name == ERROR:
            return {}
        return {"long_name": name, "lower_is_better": int(self.spec.measures[name])}

    def read(self, name: str, block: Region) -> Array:
        return self.store.open(name).read(self._region(block))

    def data_set(self, block: Region) -> str:
        return self.spec.dataset[block[0].start].name

    def check_data(self, name: str, data: str) -> None:
        """Refuse a store that now holds other data. Its fingerprint covers only the spec."""
        if self.store.attributes()["data"][name]["fingerprint"] != data:
            raise StoreError(
                f"{self.store.location} was replaced by another run while in use, with other data "
                f"for {name!r}. Open it again, or give each run its own path."
            )

    def _read_of_data(self, name: str, block: Region, data: str) -> Array:
        values = self.read(name, block)
        self.check_data(self.data_set(block), data)
        return values

    def n_failed(self, block: Region) -> int:
        return int((self.read(ERROR, block) != "").sum())

    def first_failure(self, block: Region) -> str:
        """Name a block's first failed cell, and its error."""
        errors = self.read(ERROR, block)
        index = tuple(np.argwhere(errors != "")[0])
        places = zip(self.spec.axes().items(), self._region(block), index, strict=True)
        cell = ", ".join(f"{dim}={axis[span][at]!r}" for (dim, axis), span, at in places)
        return f"({cell}): {without_credentials(errors[index], errors[index])}"

    def earlier_cells(self, block: Region) -> Cells:
        """Read the cells that an earlier run left, so that only its failures are tried again."""
        cells = Cells.blank(self.spec)
        if self.writer.is_whole(block):
            shape = cells.errors.shape
            values = {name: self.read(name, block).reshape(shape) for name in self.variables}
            cells.restore(values, self.read(ERROR, block).reshape(shape))
        return cells

    def to_xarray(self) -> xr.Dataset:
        """Return the cube as a lazy Dataset, with a chunk for each block."""
        from distroc.study.netcdf import Dataset

        axes = self.spec.axes()
        blocks = self.tiling.blocks()
        chunks = tile_sizes(tuple(map(len, axes.values())), self._chunk)
        stored = self.store.attributes()
        stored["spec"] = migrated(stored["spec"])
        fingerprints = [stored["data"][data.name]["fingerprint"] for data in self.spec.dataset]

        variables = {}
        for name in (*self.variables, ERROR):
            read = partial(lazy.call, name, self._read_of_data, name)
            parts = (read(block, fingerprints[block[0].start]) for block in blocks)
            values = lazy.to_array(name, parts, chunks, object if name == ERROR else float)
            variables[name] = (list(axes), values, self._attributes_of(name))

        coords: dict[str, Any] = {dim: label_array(axis) for dim, axis in axes.items()}
        if isinstance(self.spec, ClassifiersSpec):
            coords |= _scaling_coords(self.spec)
        names = ("distroc_format", "kind", "spec", "data", "versions", "n_failed")
        return Dataset(variables, coords, {name: stored[name] for name in names})


def _scaling_coords(spec: ClassifiersSpec) -> dict[str, Any]:
    """Return the swept scalings as coordinates along `criterion`. Named criteria have NaN."""
    swept = spec.sweep().values()
    if not swept:
        return {}
    coords = {}
    for key in SCALINGS:
        values = [getattr(criterion, key)[0] for criterion in swept]
        coords[key] = ("criterion", [np.nan] * len(spec.criterion) + values)
    return coords


def _stored_spec(location: Location, attributes: Mapping[str, Any]) -> Spec:
    """Parse a store's spec. A key that is newer than the store takes its default."""
    try:
        spec = parse_spec(migrated(attributes["spec"]))
    except InputError as error:
        raise StoreError(
            f"{location} has a spec that this distroc cannot read. If a newer one wrote it, "
            "upgrade distroc.\n  ",
            error,
        ) from None
    return spec.with_defaults(spec.defaults_version)


def open_study(store: PathOrUrl, *, storage_options: StorageOptions = None) -> xr.Dataset:
    """Open a study's cube lazily. A failed cell is NaN, and the variable `error` tells why.

    Parameters
    ----------
    store : path or fsspec URL
        A study's store, or a copy that the cube's `to_zarr` wrote.
    storage_options : dict, optional
        For fsspec.

    Returns
    -------
    xarray.Dataset
        The cube.

    See Also
    --------
    run_study : Make or finish one.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_iris
    >>> import distroc as dr
    >>> iris = {"name": "iris", "path": "iris.csv", "target": "target"}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     load_iris(as_frame=True).frame.to_csv(f"{folder}/iris.csv")
    ...     spec = {"kind": "classifiers", "n_hidden": 5, "dataset": [iris]}
    ...     _ = dr.run_study(spec, f"{folder}/results.zarr", data=folder)
    ...     print(dr.open_study(f"{folder}/results.zarr").auc.dims)
    ('dataset', 'criterion', 'n_hidden', 'ridge', 'repeat', 'fold')
    """
    location = Location.of(store, storage_options)
    attributes = read_attributes(location)
    if attributes is not None and "content" not in attributes and "spec" in attributes:
        import xarray as xr

        from distroc.study.netcdf import Dataset

        # xarray wrote this copy, which has a cube's attributes but none of a store's records.
        options = None if location.is_local else dict(storage_options or {})
        copy = xr.open_zarr(location.url, storage_options=options, consolidated=False)
        return Dataset(copy.data_vars, copy.coords, copy.attrs)
    if attributes is None or attributes.get("content") != "study":
        raise StoreError(
            f"there is no distroc study at {location}. Check the path, or make one with "
            "`distroc run` or run_study. For a Dataset in another format, use xarray's own readers."
        )
    cube = Cube.of(Store(location, attributes["fingerprint"]))
    if not attributes["complete"]:
        raise StoreError(
            f"the study at {location} is unfinished: {len(recorded_blocks(cube.store)):,} of "
            f"{cube.tiling.n_blocks:,} blocks are written. {REPAIR}"
        )
    cube.store.check_unchanged(
        {dim: tuple(axis) for dim, axis in cube.spec.axes().items()}, RECORDS_ARRAY
    )
    return open_cube(cube)


def open_cube(cube: Cube) -> xr.Dataset:
    """Return a finished cube as a Dataset, and warn of its failures."""
    attributes = cube.store.attributes()
    if not attributes["complete"]:
        raise StoreError(f"another run has begun to write to {cube.store.location}. Open it later.")
    if attributes["n_failed"]:
        outcome = "failed, and are NaN"
        if cube.spec.own_measures:
            outcome = "failed as a whole or in a measure, and what failed is NaN"
        first = attributes.get("first_failure")
        warn(
            f"{attributes['n_failed']:,} of {cube.spec.n_cells:,} cells {outcome}. The variable "
            "'error' tells why, and running the study again retries them."
            + (f" The first is {first}" if first else "")
        )
    return cube.to_xarray()
