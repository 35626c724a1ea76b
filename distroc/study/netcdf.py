"""A cube's attributes are nested, and netCDF's are flat. In a file they are JSON text."""

import json
from typing import Any

import xarray as xr

_NESTED = ("spec", "data", "versions")


class Dataset(xr.Dataset):  # type: ignore[no-untyped-call]
    __slots__ = ()

    def to_netcdf(self, *arguments: Any, **options: Any) -> Any:
        texts = {key: json.dumps(attribute(self, key)) for key in _NESTED if key in self.attrs}
        loaded = {name: own.compute() for name, own in self.items() if own.dtype == object}
        return xr.Dataset.to_netcdf(self.assign(loaded).assign_attrs(texts), *arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a pickle names no private class."""
        return xr.Dataset.copy, (xr.Dataset(self.data_vars, self.coords, self.attrs),)


def attribute(cube: xr.Dataset, key: str) -> Any:
    """Also of a cube that was read from netCDF."""
    value = cube.attrs.get(key, {})
    return json.loads(value) if isinstance(value, str) else value
