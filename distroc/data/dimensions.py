"""`Dimensions`: the user's own dimensions of a result, such as day and site."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.segments import segment_name
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Ints

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Dimensions:
    """Named dimensions with their coordinates.

    A *slice* is one combination of coordinates, and slices are numbered in C order. Without
    dimensions there is one slice, which holds all rows.
    """

    coordinates: Mapping[str, Any] = field(default_factory=dict)  # a pandas index for each
    # Further xarray coordinates, such as a station's latitude, or the day that was selected.
    attached: Mapping[str, xr.Variable] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.coordinates)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.coordinates)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(index) for index in self.coordinates.values())

    @property
    def n_slices(self) -> int:
        return math.prod(self.shape)

    def describe(self) -> str:
        """Name the dimensions with their sizes, as in "day (365) × site (3)"."""
        return " × ".join(f"{name} ({len(index):,})" for name, index in self.coordinates.items())

    def keys_of(self, slices: Ints) -> dict[str, Any]:
        """Return the coordinates of some slices, as a pandas index for each dimension."""
        positions = np.unravel_index(slices, self.shape) if self else ()
        pairs = zip(self.coordinates.items(), positions, strict=True)
        return {name: index[position] for (name, index), position in pairs}

    def name_of(self, number: int) -> str:
        """Name one slice, as in "day='2024-01-31', site='north'"."""
        keys = self.keys_of(np.array([number]))
        parts = [f"{name}={segment_name(key.tolist()[0])!r}" for name, key in keys.items()]
        return ", ".join(parts)

    def require(self, name: Any, argument: str) -> None:
        """Refuse a name that is none of the dimensions. `argument` is where the user gave it."""
        if isinstance(name, str) and name in self.coordinates:
            return
        problem = f" names the dimension {name!r}, "
        if self:
            raise InputError(Arg(argument), problem, f"but there is only {listing(self.names)}.")
        raise InputError(
            Arg(argument), problem, "but there is none. Give the scores ", Arg("by"), " first."
        )

    def check_free(self, taken: Iterable[str]) -> None:
        """Refuse a dimension whose name the result needs for something else."""
        clashes = [name for name in taken if name in self.coordinates]
        if clashes:
            raise InputError(
                f"the dimension {clashes[0]!r} has a name that the result uses itself. Rename it."
            )

    def coords_beside(self, taken: Iterable[str]) -> dict[str, Any]:
        """Return xarray's `coords` for a result whose own dimensions and variables are `taken`."""
        import xarray as xr

        taken = set(taken)
        self.check_free(taken)
        coords: dict[Any, Any] = {
            name: value for name, value in self.attached.items() if name not in taken
        }
        for name, index in self.coordinates.items():
            if index.nlevels > 1:
                coords |= xr.Coordinates.from_pandas_multiindex(index, name).variables
            else:
                coords[name] = xr.Variable(name, index)
        return coords

    def label(self, values: Any, name: str, /, **other_coords: Any) -> xr.DataArray:
        """Label NumPy or Dask values of shape (n_slices, *other) or (*shape, *other)."""
        import xarray as xr

        other_shape = values.shape[values.ndim - len(other_coords) :]
        coords = self.coords_beside(other_coords) | other_coords
        dims = (*self.names, *other_coords)
        return xr.DataArray(values.reshape(self.shape + other_shape), coords, dims, name)

    def select(self, indexers: Mapping[str, Any], **options: Any) -> tuple[Dimensions, Ints]:
        """Select as xarray's `sel` does. Also return the old number of each new slice."""
        numbers = self.label(np.arange(self.n_slices), "slice")
        for name in indexers:
            if name not in numbers.xindexes:
                self.require(name, "sel")
        try:
            chosen = numbers.sel(indexers, **options)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{dict(indexers)} cannot be selected from {self.describe()}: {error}"
            ) from None
        if not chosen.size:
            raise InputError(f"{dict(indexers)} selects nothing from {self.describe()}.")
        return Dimensions.of_array(chosen, chosen.dims), chosen.values.ravel()

    def without(self, names: Iterable[str]) -> tuple[Dimensions, Ints]:
        """Remove dimensions, as a sum over them does. Also return each old slice's new number."""
        removed = set(names)
        remaining = Dimensions(
            {name: index for name, index in self.coordinates.items() if name not in removed},
            {name: value for name, value in self.attached.items() if not removed & {*value.dims}},
        )
        shape = [1 if name in removed else len(index) for name, index in self.coordinates.items()]
        numbers = np.arange(remaining.n_slices).reshape(shape)
        return remaining, np.broadcast_to(numbers, self.shape).ravel()

    @classmethod
    def of_array(cls, array: Any, dims: Iterable[Any]) -> Dimensions:
        """Take some dimensions of an xarray object, with the coordinates that lie along them."""
        coordinates = {dim: array.get_index(dim) for dim in dims}
        attached = {}
        for name, coordinate in array.coords.items():
            if name not in array.xindexes and set(coordinate.dims) <= set(coordinates):
                attached[name] = coordinate.variable
        return cls(coordinates, attached)
