"""A cube's attributes are nested, and netCDF's are flat. In a file they are JSON text."""

import json
from typing import Any

import xarray as xr

_NESTED = ("spec", "data", "versions")


class Dataset(xr.Dataset):  # type: ignore[no-untyped-call]
    __slots__ = ()

    def to_netcdf(self, *arguments: Any, **options: Any) -> Any:
        texts = {key: json.dumps(attribute(self, key)) for key in _NESTED if key in self.attrs}
        loaded = {name: array.compute() for name, array in self.items() if array.dtype == object}
        return xr.Dataset.to_netcdf(self.assign(loaded).assign_attrs(texts), *arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as xarray's Dataset, so that the pickle names no private class."""
        return xr.Dataset.copy, (xr.Dataset(self.data_vars, self.coords, self.attrs),)


def attribute(cube: xr.Dataset, key: str) -> Any:
    """Return a nested attribute of a cube, even of one that was read from netCDF."""
    value = cube.attrs.get(key, {})
    return json.loads(value) if isinstance(value, str) else value
