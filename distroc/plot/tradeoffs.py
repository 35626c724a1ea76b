"""Two measures against each other, over the points of a surface."""

from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from distroc.decision.point import OperatingPoint
from distroc.errors import InputError
from distroc.goals.confusion import Population, table_of
from distroc.goals.constraints import parse_measure
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats
from distroc.plot import arguments, bands, style
from distroc.plot.downsample import bins_of, front_of, reduce_blocks
from distroc.surface.keywords import SurfaceGoal, takes_surface_goal
from distroc.surface.points import Points
from distroc.surface.sources.base import batches
from distroc.surface.surface import Surface

CELLS = 256  # along each measure's whole range; a cell shows one of its points


@dataclass(frozen=True)
class _Summary:
    """What the figure shows of some consecutive blocks."""

    cloud: Floats  # (2, cell): a point for each cell, or NaN
    front: Floats  # (2, n), turned to gains. For a band, each point's spread and number follow.
    n_points: int


@takes_surface_goal
def tradeoff(
    surface: Surface,
    x: str,
    y: str,
    *,
    band: str | None = None,
    point: OperatingPoint | None = None,
    ax: Axes | None = None,
    **goal: Unpack[SurfaceGoal],
) -> Axes:
    """Draw two measures against each other: the surface's points, and their Pareto front.

    Lower is better for `cost`, `share` and an error's `rate`, and higher for the rest; but also for
    a share or rate that has a floor, or that `point` was chosen to raise. A constraint on `x` or
    `y` is drawn as a line. Points that miss any other constraint are left out. The points are
    placed by their counts over all slices.

    Parameters
    ----------
    surface : Surface
        The points to draw.
    x, y : str
        Measures, such as `"recall[a]"` and `"precision[a]"`, or `"cost"`.
    band : str, optional
        A dimension of the surface, such as `"fold"`. Each point of the front is then shaded from
        the lowest to the highest value that `x` and `y` take there over that dimension. Other
        dimensions are pooled. This is a range, and not a confidence interval.
    point : OperatingPoint, optional
        Marked, as is plain argmax. Its goal gives the costs, priors and constraints.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    **goal
        `costs`, `priors`, `scenarios` or `constraints`, as for `Surface.best`, in place of the
        point's.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    tradeoff_curve : The same for tuned rules, with no surface.

    Examples
    --------
    >>> import distroc as dr
    >>> surface = dr.roc_grid(dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9]))
    >>> dr.plot.tradeoff(surface, "recall[b]", "precision[b]").lines[0].get_xydata().round(2)
    array([[1.  , 0.67],
           [0.5 , 1.  ]])
    """
    source = arguments.checked_source(surface, point)
    if band is not None:
        source.dimensions.require(band, "band")
    parsed = arguments.goal_for(source, point, goal)
    support = source.metadata().support
    axes = [_as_goal(parsed, name, support) for name in (x, y)]
    for axis_goal in axes:
        axis_goal.check_order(is_stated=source.has_stated_order)
    drawn = [c for c in parsed.constraints if c.measure in (axes[0].objective, axes[1].objective)]
    others = tuple(c for c in parsed.constraints if c not in drawn)
    signs = np.array([[1.0 if arguments.is_gain(axis, point) else -1.0] for axis in axes])
    plane = _Plane(axes, signs, replace(parsed, constraints=others), support, band is not None)
    ax = style.axes_for(ax)
    summary = reduce_blocks(source, plane.summarise, _merge)
    front = summary.front[:2] * signs
    if not front.size:
        raise InputError(
            f"no point meets the constraints and has a value for both {x} and {y}. Choose other "
            "measures, or give constraints=[]."
        )

    cloud = summary.cloud[:, ~np.isnan(summary.cloud[0])]
    size = float(np.clip(20_000 / cloud.shape[1], 5, 20))
    colour = next(style.free_colours(ax))
    pale = style.paler(colour, 0.33) if band is None else style.paler(style.GREY, 0.2)
    dots = ax.scatter(cloud[0], cloud[1], size, color=pale, linewidths=0, rasterized=True)
    # Steps, since no point lies on the slope between two others.
    (line,) = ax.plot(*front, color=colour, linewidth=2, drawstyle="steps-post")
    line.set(marker="o" if front.shape[1] <= 60 else "", markersize=3.5)
    marks = arguments.marks_on(source, point)
    entries: dict[str, Artist] = arguments.draw_marks(
        ax, marks, lambda mark: plane.place(mark.counts[..., None], mark.counts.sum(axis=1)), colour
    )
    entries |= {"front": line, "other points": dots}
    notes = arguments.pooling_note(source.dimensions, kept=band)
    if band is not None:
        on_front = bands.points_along(source, summary.front[-1].astype(np.int64), band)
        spreads = [bands.spread_of(on_front, axis) for axis in axes]
        n_slices = on_front.dimensions.n_slices
        name = f"lowest to highest over {style.shortened(band)} ({n_slices:,}), at the same points"
        entries[name] = bands.draw_band(ax, spreads[0], spreads[1], colour)
        notes.append(f"The dots and the front are pooled over {style.shortened(band)}.")
        n_undefined = max(int(spread.n_undefined.max()) for spread in spreads)
        if n_undefined:
            notes.append(f"The band skips undefined values: up to {n_undefined:,} for a point.")
    for constraint in drawn:
        rule = ax.axvline if constraint.measure == axes[0].objective else ax.axhline
        entries["constraint"] = rule(constraint.limit, color=style.GREY, linewidth=1, ls="--")
    names = [
        f"{style.shortened(axis.name, 36)} ({'higher' if sign > 0 else 'lower'} is better)"
        for axis, sign in zip(axes, signs.flat, strict=True)
    ]
    if others:
        notes.append(f"Only points that meet the {len(others)} other constraint(s).")
    style.label_axes(ax, names[0], names[1], "Trade-off", notes)
    style.add_grid(ax)
    style.add_legend(ax, entries)
    return ax


def _as_goal(goal: Goal, name: str, support: Array) -> Goal:
    """Return the goal whose value is the measure of this name."""
    if name in arguments.COST_NAMES:
        return arguments.with_costs(goal)
    measured = replace(goal, objective=parse_measure(str(name), goal.space))
    measured.check(support)
    return measured


@dataclass(frozen=True)
class _Plane:
    axes: list[Goal]
    signs: Floats  # a column, which turns the axes' values into gains
    demands: Goal  # whose constraints a point must meet
    support: Array
    numbers_points: bool  # whether the front says which points it holds

    def place(self, counts: Array, support: Array) -> Floats:
        """Return the points' coordinates, of shape (2, point), from their counts."""
        confusions = self.demands.confusions(table_of(counts), support)
        return np.array([axis.objective(confusions) for axis in self.axes])

    def summarise(self, counts: Array, points: Points) -> _Summary:
        """Reduce one block to a point for each cell of the plane, and its Pareto front."""
        cloud = np.full((2, CELLS**2), np.nan)
        fronts = []
        ranges = list(map(self._range, self.axes))
        for span, batch in batches(counts):
            places = self.place(batch, self.support)
            misses = self.demands.misses(self.demands.confusions(table_of(batch), self.support))
            is_shown = (misses == 0) & np.isfinite(places).all(axis=0)
            places = places.compress(is_shown, axis=1)
            x = bins_of(places[0], *ranges[0], CELLS)
            y = bins_of(places[1], *ranges[1], CELLS)
            cloud[:, x * CELLS + y] = places
            gains = places * self.signs
            if self.numbers_points:
                # Equal points may differ in a slice. As in `best`, the shortest offsets win.
                numbers = span.start + np.flatnonzero(is_shown)
                gains = np.vstack([gains, points.spreads(numbers), numbers])
            fronts.append(front_of(gains))
        return _Summary(cloud, front_of(*fronts), counts[0, 0].size)

    def _range(self, goal: Goal) -> tuple[float, float]:
        if not goal.scenarios:
            return goal.objective.lowest, goal.objective.highest
        ends = [
            Population.of(self.support, scenario.priors).priors
            @ np.sort(scenario.costs)[:, [0, -1]]
            for scenario in goal.scenarios
        ]
        low, high = np.max(ends, axis=0)
        return low, high


def _merge(first: _Summary, second: _Summary) -> _Summary:
    cloud = np.where(np.isnan(first.cloud), second.cloud, first.cloud)
    renumbered = second.front.copy()
    renumbered[3:] += first.n_points
    return _Summary(cloud, front_of(first.front, renumbered), first.n_points + second.n_points)
