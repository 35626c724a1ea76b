"""Exact multiclass ROC analysis on Dask, xarray and Zarr.

`__init__.pyi` lists the public API. Every submodule but `plot` is private.
"""

from typing import Any

import lazy_loader

# Names are loaded on first use, so that `distroc --help` waits for no numerical library.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version  # which is slow to import

        return version("distroc")
    return _load(name)
