"""How far two measures of some points spread over a dimension, such as the fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from distroc.errors import InputError
from distroc.goals.confusion import table_of
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.storage.tiling import size_of
from distroc.surface.sources.base import Source
from distroc.surface.sources.subset import PointMask, SubsetSource
from distroc.surface.surface import Surface, source_of

MOST_CROSSES = 7


@dataclass(frozen=True)
class Spread:
    """The least and the greatest value of two measures at some points, over some slices."""

    low: Floats  # (2, point), and NaN where no slice has a value
    high: Floats
    n_lacking: Ints  # (2, point): the slices in which the measure is undefined

    @classmethod
    def of(cls, source: Source, numbers: Ints, axes: list[Goal], dimension: str) -> "Spread":
        """Measure the points of these `numbers` at each coordinate of one dimension.

        Points are numbered block by block. Only these are read, and other dimensions are pooled.
        """
        surface = Surface(_subset(source, numbers))
        for name in source.dimensions.names:
            if name != dimension:
                surface = surface.sum(name)
        subset = source_of(surface)
        supports = subset.slice_summary().support
        by_block = []
        for block in subset.tiling.blocks():
            parts = [
                lazy.call("spread", _measure, axes, supports[run], subset.slice_counts(run, block))
                for run in subset.slice_batches()
            ]
            by_block.append(lazy.merged("spread", cls.merge, parts))
        spreads = lazy.compute(by_block)
        order = np.sort(numbers).searchsorted(numbers)  # the subset is in the order of the numbers
        return cls(
            np.hstack([spread.low for spread in spreads])[:, order],
            np.hstack([spread.high for spread in spreads])[:, order],
            np.hstack([spread.n_lacking for spread in spreads])[:, order],
        )

    @classmethod
    def merge(cls, *parts: "Spread") -> "Spread":
        """Join the spreads of the same points over different slices."""
        return cls(
            np.fmin.reduce([part.low for part in parts]),
            np.fmax.reduce([part.high for part in parts]),
            np.sum([part.n_lacking for part in parts], axis=0),
        )


def _subset(source: Source, numbers: Ints) -> Source:
    """Select points by their numbers, which count through one block after another."""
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
    return SubsetSource(source, masks)


def _measure(axes: list[Goal], supports: Array, counts: Array) -> Spread:
    """Find the spread over a run of slices, from counts of shape (slice, C, C, point)."""
    values = np.full((len(counts), len(axes), counts.shape[-1]), np.nan)
    for number, support in enumerate(supports):
        for axis, goal in enumerate(axes):
            if _can_judge(goal, support):
                confusions = goal.confusions(table_of(counts[number]), support)
                values[number, axis] = goal.objective(confusions)
    return Spread(np.fmin.reduce(values), np.fmax.reduce(values), np.isnan(values).sum(axis=0))


def _can_judge(goal: Goal, support: Array) -> bool:
    """Tell whether a slice has rows of each class that the goal's measure or priors need."""
    try:
        goal.check(support)
    except InputError:
        return False
    return bool(support.any())


def draw_band(ax: Axes, front: Floats, spread: Spread, colour: str) -> Artist:
    """Shade each point's box of ranges, and draw the ranges of a few points as crosses."""
    is_known = np.isfinite(spread.low + spread.high).all(axis=0)
    x, y = front[:, is_known]
    left, bottom = spread.low[:, is_known]
    right, top = spread.high[:, is_known]
    boxes = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
    # One path, so that the shade is no darker where boxes overlap.
    outline = Path.make_compound_path_from_polys(boxes.transpose(2, 0, 1))
    band = ax.add_artist(PathPatch(outline, facecolor=colour, alpha=0.22, linewidth=0))
    ax.update_datalim(outline.vertices)  # `add_patch` would do this one segment at a time

    crossed = _evenly_spaced(np.array([x, y]))
    look: dict[str, Any] = {"colors": colour, "linewidth": 0.8}
    ax.hlines(y[crossed], left[crossed], right[crossed], **look)
    ax.vlines(x[crossed], bottom[crossed], top[crossed], **look)
    return band


def _evenly_spaced(path: Floats) -> Ints:
    """Choose a few points of a monotone path of shape (2, n), about equally far apart."""
    if path.shape[1] <= MOST_CROSSES:
        return np.arange(path.shape[1])
    distances = (abs(path - path[:, :1]) / np.ptp(path, axis=1, keepdims=True)).mean(axis=0)
    return np.unique(distances.searchsorted((np.arange(MOST_CROSSES) + 0.5) / MOST_CROSSES))
