"""How far a measure of some points spreads over a dimension, such as the fold."""

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from distroc.goals.goal import Goal
from distroc.kernels.arrays import Ints
from distroc.plot import style
from distroc.storage.tiling import size_of
from distroc.surface import views
from distroc.surface.sources.base import Source
from distroc.surface.sources.regrouped import summed
from distroc.surface.sources.subset import PointMask, SubsetSource


def points_along(source: Source, numbers: Ints, dimension: str) -> Source:
    """Select some points, and pool all dimensions but one.

    The `numbers` count through one block after another.
    """
    masks = []
    start = 0
    for block in source.tiling.blocks():
        stop = start + size_of(block)
        inside = numbers[(numbers >= start) & (numbers < stop)]
        if inside.size:
            chosen = np.zeros(size_of(block), bool)
            chosen[inside - start] = True
            masks.append(PointMask.of(block, chosen))
        start = stop
    others = [name for name in source.dimensions.names if name != dimension]
    return summed(SubsetSource(source, masks), others)


def spread_of(source: Source, goal: Goal) -> xr.Dataset:
    """Find each point's `low` and `high` value over the slices, and `n_undefined` among them.

    The ends are infinite at a point that has a value in no slice.
    """
    values = views.metric(source, goal)
    slices = source.dimensions.names
    spread = {
        "low": values.fillna(np.inf).min(slices),
        "high": values.fillna(-np.inf).max(slices),
        "n_undefined": values.isnull().sum(slices),
    }
    return xr.Dataset(spread).compute()


def draw_band(ax: Axes, x: xr.Dataset, y: xr.Dataset, colour: str) -> Artist:
    """Shade a box for each point, from its spread in `x` and in `y`."""
    corners = np.array([[x.low, y.low], [x.high, y.low], [x.high, y.high], [x.low, y.high]])
    boxes = corners.transpose(2, 0, 1)
    is_known = np.isfinite(boxes).all(axis=(1, 2))
    # The shade is opaque, so that overlaps are no darker. An edge shows a box that has no width.
    shade = style.paler(colour, 0.35)
    band = PolyCollection(list(boxes[is_known]), color=shade, linewidth=1, zorder=1.5)
    ax.add_collection(band)
    ax.autoscale_view()
    return band
