"""Labels a curve's numbers for its user: as an `Estimate`, a Dataset or a DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from distroc.curves.summaries import Summary
from distroc.data.dimensions import Dimensions
from distroc.estimate import Estimate, z_score
from distroc.kernels.arrays import Array, Ints


def as_estimate(summary: Summary, dimensions: Dimensions, confidence: float) -> Any:
    """Return an `Estimate`, or with dimensions a Dataset."""
    if dimensions:
        variables = summary.interval._asdict()
        if summary.pvalue is not None:
            variables["pvalue"] = summary.pvalue
        dimensions.check_free(variables)
        arrays = {name: dimensions.label(values, name) for name, values in variables.items()}
        return xr.Dataset(arrays, attrs={"confidence": confidence})

    value, low, high = (float(values[0]) for values in summary.interval)
    known: dict[str, Any] = {}
    if summary.stderr is not None:
        known["stderr"] = float(summary.stderr[0])
        if summary.pvalue is not None:
            known["pvalue"] = float(summary.pvalue[0])
            known["statistic"] = z_score(value, known["stderr"])
    return Estimate(value=value, low=low, high=high, confidence=confidence, **known)


def as_frame(
    columns: Mapping[str, Array], dimensions: Dimensions, slices: Ints, name: str, keys: Array
) -> pd.DataFrame:
    """Index flat columns by each row's slice, and then by its key in the level `name`."""
    dimensions.check_free([name, *columns])
    index = pd.Index(keys, name=name)
    if dimensions:
        levels = dimensions.keys_of(slices) | {name: index}
        index = pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
    return pd.DataFrame(dict(columns), index)


def as_frame_by_slice(
    columns: Mapping[str, Array], dimensions: Dimensions, name: str, keys: Array
) -> pd.DataFrame:
    """Make a frame of columns of shape (S, K), where all slices have the same K keys."""
    slices = np.arange(dimensions.n_slices).repeat(len(keys))
    flat = {column: values.ravel() for column, values in columns.items()}
    return as_frame(flat, dimensions, slices, name, np.tile(keys, dimensions.n_slices))
