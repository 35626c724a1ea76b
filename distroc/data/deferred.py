"""pandas and Dask, imported on first use: a process that only applies a rule needs neither."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from distroc.data.shards import Shards
else:

    class _Deferred:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):  # as inspection tools ask
                raise AttributeError(name)
            return getattr(import_module("pandas"), name)

    pd = _Deferred()

__all__ = ["pd", "shards_class"]


def shards_class() -> "type[Shards]":
    """Return the class `Shards`, whose module imports Dask."""
    from distroc.data.shards import Shards

    return Shards
