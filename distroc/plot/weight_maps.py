"""A goal's value over one or two of a rule's parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from distroc.data.kinds import ScoreKind
from distroc.decision.point import OperatingPoint
from distroc.errors import InputError
from distroc.goals.confusion import table_of
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.parallel import lazy
from distroc.plot import arguments, style
from distroc.plot.downsample import reduce_blocks
from distroc.rules.rule import Rule
from distroc.surface.keywords import takes_surface_goal
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source, batches
from distroc.surface.surface import Surface

GRID_CELLS = 512  # the most along an axis
SCATTERED_CELLS = 100
LINE_CELLS = 2000
_MOST_OFFSET = 200.0  # of weights, whose logarithmic axis would overflow
_FLAT = 0.02  # of the values' range; less of a change is not worth the room
_MARGIN = 0.2
_MISSED = "misses a constraint"


def coordinates(kind: ScoreKind, parameters: Floats, shown: list[int]) -> Floats:
    """Return each shown class's threshold, or its offset from the first, as (class, point)."""
    if not kind.has_columns:
        return parameters[:, np.subtract(shown, 1)].T
    offsets = kind.offsets(parameters[:, [0, *shown]]).T
    most = _MOST_OFFSET if kind.multiplies else np.inf
    return np.asarray((offsets[1:] - offsets[0]).clip(-most, most))


@dataclass(frozen=True)
class Lattice:
    """The cells of the figure, in offsets or thresholds. Several points may fall into one."""

    kind: ScoreKind
    shown: list[int]  # the classes along its axes
    edges: list[Floats]
    is_clipped: bool = False  # whether points lie beyond the outer edges

    @classmethod
    def over(cls, source: Source, shown: list[int]) -> "Lattice":
        """Lay cells over a surface's points, along the parameters of the `shown` classes."""
        points = source.points
        is_line = len(shown) == 1
        if isinstance(points, Grid):
            axes = [points.offsets[k - 1] for k in shown]
            clipped = [_without_far_ends(axis, points.kind) for axis in axes]
            edges = [_edges_around(axis, LINE_CELLS if is_line else GRID_CELLS) for axis in clipped]
            return cls(points.kind, shown, edges, not all(map(np.array_equal, axes, clipped)))

        blocks = map(points.within, source.tiling.blocks())
        spans = np.array(lazy.compute(lazy.call("span", _span, block, shown) for block in blocks))
        least, low = spans[:, :2].min(axis=0)
        high, most = spans[:, 2:].max(axis=0)
        # A skeleton has a few far points that shut a class out. They must not squeeze the rest.
        reach = np.where(high > low, high - low, np.inf)
        low = np.where(least < low - reach, low - reach / 4, least)
        high = np.where(most > high + reach, high + reach / 4, most)
        n_cells = LINE_CELLS if is_line else SCATTERED_CELLS
        edges = [
            _edges_around(np.unique(np.linspace(start, stop, n_cells)), n_cells)
            for start, stop in zip(low, high, strict=True)
        ]
        return cls(points.kind, shown, edges, bool((least < low).any() or (most > high).any()))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(edges) - 1 for edges in self.edges)

    @cached_property
    def centres(self) -> list[Floats]:
        return [edges[:-1] / 2 + edges[1:] / 2 for edges in self.edges]

    def scaled(self, places: Floats) -> Floats:
        """Convert coordinates to the rule's own parameters, such as weights."""
        return np.exp(places) if self.kind.multiplies else places

    def cells_of(self, points: Points) -> Ints:
        """Return each point's cell, as a flat index."""
        if isinstance(points, Grid):
            axes = np.meshgrid(*points.offsets, indexing="ij", sparse=True)
            places = [axes[k - 1] for k in self.shown]
        else:
            places = list(coordinates(points.kind, points.table(), self.shown))
        index = [
            e[1:-1].searchsorted(coordinate)
            for e, coordinate in zip(self.edges, places, strict=True)
        ]
        return np.broadcast_to(np.ravel_multi_index(index, self.shape), points.shape).ravel()


def _span(points: Points, shown: list[int]) -> Floats:
    """Return the least, the 10% and 90% quantiles, and the greatest of each coordinate."""
    places = coordinates(points.kind, points.table(), shown)
    return np.quantile(places, [0, 0.1, 0.9, 1], axis=1, method="nearest")


def _without_far_ends(axis: Floats, kind: ScoreKind) -> Floats:
    """Clip an uneven axis at Tukey's outer fences, so that its ends do not squeeze the rest."""
    low, high = np.quantile(axis, [0.25, 0.75])
    fence = 3 * (high - low)
    axis = axis.clip(min(low - fence, 0), max(high + fence, 0))  # plain argmax stays
    if kind.multiplies:
        axis = axis.clip(-_MOST_OFFSET, _MOST_OFFSET)
    return np.unique(axis)


def _edges_around(axis: Floats, most: int) -> Floats:
    """Return the edges of up to `most` cells, which hold nearly equal numbers of sorted values."""
    if len(axis) == 1:
        return np.array([axis[0] - 0.5, axis[0] + 0.5])
    padded = np.pad(axis, 1, "reflect", reflect_type="odd")
    between: Floats = padded[:-1] / 2 + padded[1:] / 2
    return between.take(np.linspace(0, len(axis), min(len(axis), most) + 1).round().astype(int))


@dataclass(frozen=True)
class Heights:
    """The goal's best value in each cell of a lattice."""

    lattice: Lattice
    values: Floats  # of the points that meet the constraints, if any do; NaN in an empty cell
    missed: Bools  # where none does
    sign: int  # which turns a value into a loss

    @classmethod
    def of(cls, source: Source, goal: Goal, lattice: Lattice, *, is_gain: bool) -> "Heights":
        sign = -1 if is_gain else 1
        least = partial(_least, goal, sign, source.metadata().support, lattice)
        anywhere, allowed = reduce_blocks(source, least, lambda a, b: np.fmin(a, b))
        if np.isnan(anywhere).all():
            raise InputError(f"{goal.name} is undefined (NaN) at every point. Choose another goal.")
        missed = np.isnan(allowed) & ~np.isnan(anywhere)
        return cls(lattice, sign * np.where(missed, anywhere, allowed), missed, sign)

    def windows(self, marked: list[Floats]) -> list[Floats]:
        """Return each axis's limits: around the marks, and where the value changes.

        The changes are those along a line through the best cell.
        """
        losses = self.sign * self.values
        best = np.unravel_index(np.nanargmin(losses), losses.shape)
        windows = []
        for axis, edges in enumerate(self.lattice.edges):
            through_best: Any = (*best[:axis], slice(None), *best[axis + 1 :])
            line = np.nan_to_num(losses[through_best], nan=np.nanmax(losses))
            tolerance = _FLAT * np.ptp(line)
            unlike_first = np.flatnonzero(abs(line - line[0]) > tolerance)
            unlike_last = np.flatnonzero(abs(line - line[-1]) > tolerance)
            if unlike_first.size:
                in_view = [edges[unlike_first[0] - 1], edges[unlike_last[-1] + 2]]
            else:
                in_view = [edges[0], edges[-1]]
            in_view += [place[axis] for place in marked]
            low, high = np.sort(in_view)[[0, -1]]
            margin = _MARGIN * (high - low)
            window = np.array([low - margin, high + margin])
            windows.append(window.clip(min(edges[0], low), max(edges[-1], high)))
        return windows

    def within(self, windows: list[Floats]) -> Floats:
        """Return the values of the cells that are in view. Without windows, all are."""
        is_in_view = [
            (edges[1:] > low) & (edges[:-1] < high)
            for edges, (low, high) in zip(self.lattice.edges, windows, strict=False)
        ]
        return self.values[np.ix_(*is_in_view)]


def _least(
    goal: Goal, sign: int, support: Array, lattice: Lattice, counts: Array, points: Points
) -> Floats:
    """Return each cell's least loss: of all its points, and of those that meet the constraints."""
    cells = lattice.cells_of(points)
    least = np.full((2, np.prod(lattice.shape)), np.inf)
    for span, batch in batches(counts):
        confusions = goal.confusions(table_of(batch), support)
        losses = sign * goal.objective(confusions)
        losses[~np.isfinite(losses)] = np.inf
        np.minimum.at(least[0], cells[span], losses)
        np.minimum.at(least[1], cells[span], np.where(goal.misses(confusions) == 0, losses, np.inf))
    return np.where(np.isfinite(least), least, np.nan).reshape(2, *lattice.shape)


@takes_surface_goal
def weight_map(
    surface: Surface,
    metric: str | Callable[[Array], Any] | None = None,
    *,
    classes: Any = None,
    point: OperatingPoint | None = None,
    ax: Axes | None = None,
    **goal: Any,
) -> Axes:
    """Draw a cost or a measure over two classes' weights. Darker is better.

    Each place shows the best point that falls on it, whatever its other weights. Places where
    every point misses a constraint are veiled. A skeleton is drawn as dots, and one weight as a
    line. Logits and distances are shown by their offsets, and a marker by its thresholds. A grid is
    drawn whole, and the axes' limits zoom in on where the value changes.

    Parameters
    ----------
    surface : Surface
        The points to draw.
    metric : str or callable, optional
        Such as `"mcc"` or `"cost"`. By default, the goal of `point`, or else `"balanced_accuracy"`.
    classes : one or two labels, optional
        Not the first class, whose weight is 1. By default, the two that `point` moves most.
    point : OperatingPoint, optional
        Marked, as is plain argmax.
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
    distroc.Surface.metric : The numbers.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "b", "c"], [[5, 3, 2], [4, 4, 2], [1, 5, 4]])
    >>> surface = dr.roc_grid(scores, resolution=21)
    >>> dr.plot.weight_map(surface, point=surface.best()).get_xlabel()
    'weight of b'
    """
    source = arguments.checked_source(surface, point)
    if metric in arguments.COST_NAMES:
        parsed = arguments.with_costs(arguments.goal_for(source, point, goal))
    else:
        parsed = arguments.goal_for(source, point, goal | {"metric": metric})
    lattice = Lattice.over(source, _shown_classes(source, classes, point))
    is_grid = isinstance(source.points, Grid)
    is_line = len(lattice.shown) == 1
    ax = style.axes_for(ax, exclusive=not is_line)
    colour = next(style.free_colours(ax))
    heights = Heights.of(source, parsed, lattice, is_gain=arguments.is_gain(parsed, point))
    every_mark = arguments.marks_on(source, point)
    parameters = {mark.name: _parameters_of(mark.rule) for mark in every_mark}
    marks = [mark for mark in every_mark if parameters[mark.name] is not None]

    def locate(mark: arguments.Mark) -> Floats:
        return coordinates(lattice.kind, np.array([parameters[mark.name]]), lattice.shown)[:, 0]

    def place(mark: arguments.Mark) -> list[float]:
        position = list(lattice.scaled(locate(mark)))
        return [*position, parsed.value(table_of(mark.counts))] if is_line else position

    log_axes: list[Axis] = []
    if lattice.kind.multiplies:
        ax.set_xscale("log")
        log_axes.append(ax.xaxis)
        if not is_line:
            ax.set_yscale("log")
            log_axes.append(ax.yaxis)
    windows = heights.windows(list(map(locate, marks))) if is_grid else []
    if windows and style.has_figure(ax):  # an earlier line stays in view
        earlier = np.log(ax.get_xlim()) if log_axes else ax.get_xlim()
        windows = [np.sort([*windows[0], *earlier])[[0, -1]]]
    name = style.shortened(parsed.name, 40)
    if is_line:
        entries = _draw_line(ax, heights, name, colour)
    else:
        colours, extend = _colours(heights, windows)
        draw = _draw_cells if is_grid else _draw_dots
        entries = draw(ax, heights, colours)
        bar = ScalarMappable(**colours)
        style.add_colour_bar(ax, bar, f"{name} (darker is better)", extend=extend)
    entries = arguments.draw_marks(ax, marks, place, colour) | entries
    limits = zip(("xlim", "ylim"), map(lattice.scaled, windows), strict=False)
    ax.set(**dict(limits))
    for axis in log_axes:
        _tick_weights(axis)
    if not log_axes and np.abs(ax.get_xlim()).max() > 1e4:  # long numbers need room
        ax.locator_params("x", nbins=3)
    notes = arguments.pooling_note(source.dimensions)
    if len(marks) < len(every_mark):
        notes.append("The chosen rule has no weights to mark.")
    _describe(ax, source, lattice, name, notes)
    style.add_legend(ax, entries)
    return ax


def _parameters_of(rule: Rule) -> Floats | None:
    """Return the weights, offsets or thresholds that decide as the rule does, if there are any."""
    if rule.name in ("weights", "thresholds"):
        return rule.choice.parameters
    try:
        return rule.equivalent_parameters(rule.kind.parameter_name)
    except InputError:
        return None


def _describe(ax: Axes, source: Source, lattice: Lattice, name: str, notes: list[str]) -> None:
    """Label the axes, and add the notes on what the figure leaves out."""
    parameter = lattice.kind.parameter
    is_marker = not lattice.kind.has_columns
    names = style.short_names(source.labels)
    relation = "below" if is_marker else "of"
    axis_names = [f"{parameter} {relation} {names[k]}" for k in lattice.shown]
    if len(axis_names) == 1:
        axis_names.append(name)

    n_others = len(names) - 1 - len(lattice.shown)
    if n_others:
        others = f"{n_others} {parameter}s" if n_others > 1 else parameter
        notes.append(f"The best over the other {others}.")
    if not is_marker and not isinstance(source.points, Grid):
        notes.append(f"{parameter.capitalize()}s are relative to {names[0]}.")
    if lattice.is_clipped:
        notes.append("Far points are drawn at the edge.")
    # A name with brackets holds a user's label, which must stay as it is.
    subject = name if "[" in name else name.replace("_", " ").capitalize()
    style.label_axes(ax, axis_names[0], axis_names[1], f"{subject} by {parameter}", notes)


def _shown_classes(source: Source, classes: Any, point: OperatingPoint | None) -> list[int]:
    if classes is not None:
        shown = arguments.positions_of(classes, source.labels)
        if len(shown) > 2 or 0 in shown:
            raise InputError(
                f"classes={classes!r} must name one or two classes other than the first, "
                f"{source.labels[0]!r}, against which the rest are set."
            )
        return shown
    moves = np.zeros(len(source.labels) - 1)
    if point is not None and point.rule == "weights":
        moves = abs(point.offsets - np.median(point.offsets))[1:]
    return sorted((np.argsort(-moves, kind="stable")[:2] + 1).tolist())


def _colours(heights: Heights, windows: list[Floats]) -> tuple[dict[str, Any], str]:
    """Return a colour scale for what is in view, finest near the best, and the bar's `extend`."""
    in_view = heights.within(windows)
    low = np.nanmin(in_view)
    high = np.nanmax(in_view)
    if (heights.values < low).any():
        extend = "min"
    elif (heights.values > high).any():
        extend = "max"
    else:
        extend = "neither"
    norm = PowerNorm(0.6**heights.sign, low, high)
    return {"norm": norm, "cmap": "YlGnBu" if heights.sign < 0 else "YlGnBu_r"}, extend


def _tick_weights(axis: Axis) -> None:
    decades = np.ptp(np.log10(axis.get_view_interval()))
    if decades < 0.4:
        axis.set_major_locator(MaxNLocator(5))
    elif decades < 3:
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if decades > 1.2 else (1, 1.5, 2, 3, 5, 7))
        )
    elif decades > 8:
        axis.set_major_locator(LogLocator(numticks=6))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def _draw_line(ax: Axes, heights: Heights, name: str, colour: str) -> dict[str, Artist]:
    lattice = heights.lattice
    known = ~np.isnan(heights.values)
    x = lattice.scaled(lattice.centres[0])[known]
    y = heights.values[known]
    line: dict[str, Any] = {"marker": ".", "markersize": 3, "linewidth": 1.8}
    (every,) = ax.plot(x, y, color=style.FAINT, **line)
    (met,) = ax.plot(x, np.where(heights.missed[known], np.nan, y), color=colour, **line)
    style.add_grid(ax)
    return {name: met, _MISSED: every} if heights.missed.any() else {name: met}


def _draw_cells(ax: Axes, heights: Heights, colours: dict[str, Any]) -> dict[str, Artist]:
    edges = list(map(heights.lattice.scaled, heights.lattice.edges))
    ax.pcolormesh(*edges, heights.values.T, rasterized=True, **colours)
    if not heights.missed.any():
        return {}
    # Each cell has its own four corners, so that the veil's outline follows the cells' edges.
    corners = [edge.repeat(2)[1:-1] for edge in edges]
    veil = heights.missed.T.repeat(2, axis=0).repeat(2, axis=1).astype(float)
    wash = (1.0, 1.0, 1.0, 0.45)
    drawn = ax.contourf(*corners, veil, levels=[0.5, 1.5], colors=[wash], hatches=["///"])
    drawn.set(edgecolor=style.GREY, linewidth=0, hatch_linewidth=0.4)
    return {_MISSED: Patch(facecolor="white", edgecolor=style.GREY, hatch="////", linewidth=0.4)}


def _draw_dots(ax: Axes, heights: Heights, colours: dict[str, Any]) -> dict[str, Artist]:
    x, y = np.meshgrid(*map(heights.lattice.scaled, heights.lattice.centres), indexing="ij")
    known = ~np.isnan(heights.values)
    missed = heights.missed
    met = known & ~missed
    size = float(np.clip(20_000 / known.sum(), 12, 45))
    crosses = ax.scatter(x[missed], y[missed], size / 2, style.FAINT, marker="x", linewidths=0.8)
    dots = ax.scatter(x[met], y[met], size, heights.values[met], **colours)
    dots.set(edgecolor=style.FAINT, linewidth=0.3, rasterized=True)
    return {_MISSED: crosses} if missed.any() else {}
