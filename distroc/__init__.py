"""Exact multiclass ROC analysis on Dask, xarray and Zarr.

The names below are the public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distroc.errors import (
    DistrocError,
    DistrocWarning,
    InfeasibleError,
    InputError,
    LimitError,
    StoreError,
)

if TYPE_CHECKING:
    from distroc.decision.point import OperatingPoint
    from distroc.inputs.cost_files import read_costs
    from distroc.inputs.score_files import read_scores
    from distroc.inputs.scores import Scores
    from distroc.surface.grid import roc_grid
    from distroc.surface.surface import Surface, open_surface

__all__ = [
    "DistrocError",
    "DistrocWarning",
    "InfeasibleError",
    "InputError",
    "LimitError",
    "OperatingPoint",
    "Scores",
    "StoreError",
    "Surface",
    "open_surface",
    "read_costs",
    "read_scores",
    "roc_grid",
]

# Loaded on first use, so that `distroc --help` waits for none of the numerical libraries.
_HOMES = {
    "OperatingPoint": "decision.point",
    "Scores": "inputs.scores",
    "Surface": "surface.surface",
    "open_surface": "surface.surface",
    "read_costs": "inputs.cost_files",
    "read_scores": "inputs.score_files",
    "roc_grid": "surface.grid",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("distroc")
    if name not in _HOMES:
        raise AttributeError(f"module 'distroc' has no attribute {name!r}")
    return getattr(import_module(f"distroc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
