"""ROC curves: of a `Curve`, of scores, or of the points of a surface."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from distroc.curves.curve import Curve
from distroc.data.kinds import ScoreKind, as_kind
from distroc.data.labels import Labels
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.decision.point import OperatingPoint
from distroc.errors import InputError, LimitError, listing
from distroc.goals.confusion import ratio
from distroc.kernels.arrays import Array, Bools, Floats
from distroc.limits import MAX_DRAWN_CURVES
from distroc.plot import arguments, style
from distroc.plot.binary_curves import draw_roc
from distroc.plot.downsample import front_of, reduce_blocks, thinned
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.pairwise import probability_columns
from distroc.ranking.sorting import Column, Mapper, Steps
from distroc.surface.points import Points
from distroc.surface.sources.base import Source, batches
from distroc.surface.surface import Surface


@dataclass(frozen=True)
class _Split:
    """Some classes against the rest."""

    focus: int
    name: str
    positive: Bools

    def rates(self, counts: Array) -> Floats:
        """Return the false and true positive rates, from counts of shape (true, pred, point)."""
        called_positive = counts[:, np.flatnonzero(self.positive)].sum(axis=1, dtype=float)
        sizes = counts[..., 0].sum(axis=1, dtype=float)
        sides = (~self.positive, self.positive)
        return np.array([ratio(called_positive[s].sum(axis=0), sizes[s].sum()) for s in sides])


def roc_curve(
    result: Curve | Mapping[Any, Curve] | Scores | Surface,
    *,
    band: bool | str = False,
    classes: Any = None,
    point: OperatingPoint | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the ROC curves of some models, or those of each class against the rest.

    Each `Curve` gets its own colour, and the legend gives its AUC with the interval.

    Scores and surfaces give a curve for each class; of two classes, only the second's.
    Scores are ranked by the class's probability, and the legend gives the exact AUC. A surface
    gives the best recall that its points reach. A marker is cut below each class but the first.

    Parameters
    ----------
    result : Curve, mapping of names to Curve, Scores or Surface
        A `Curve` with dimensions gives a line for each slice. A figure takes up to 26 such lines.
    band : bool or "simultaneous"
        Whether to shade the confidence band of each `Curve`. With `True` it is pointwise.
    classes : list of labels, optional
        Of scores or a surface, those to draw: up to 100. The six weakest get a colour and a name.
    point : OperatingPoint, optional
        For scores or a surface: it is marked for each named class, as is plain argmax.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.roc_curve : The numbers.

    Examples
    --------
    >>> import distroc as dr
    >>> ax = dr.plot.roc_curve(dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9]))
    >>> ax.get_legend().get_texts()[0].get_text()
    'b (AUC 0.750)'
    """
    if isinstance(result, Curve | Mapping):
        if classes is not None or point is not None:
            raise InputError("classes= and point= are for Scores or a Surface. Leave them out.")
        return draw_roc(result, band, ax)
    if band:
        raise InputError("band= needs a Curve. Make one with Curve(y_true, y_score).")
    return _draw_classes(result, classes, point, ax)


def _draw_classes(
    result: Scores | Surface, classes: Any, point: OperatingPoint | None, ax: Axes | None
) -> Axes:
    """Draw the ROC curve of each class against the rest."""
    if isinstance(result, Scores):
        rows = rows_of(result)
        if isinstance(point, OperatingPoint):
            rows = rows.matched(tuple(point.labels), as_kind(point.kind))
        arguments.check_point(point, rows.labels, rows.kind)
        labels = rows.labels
        summary = rows.summary()
        splits, notes = _splits(labels, rows.kind, summary.support, classes)
        point = point and point.evaluate(result)
        marks = arguments.marks_of(labels, rows.kind, summary.support, summary.argmax_counts, point)
        curves, areas = _curves_of_scores(rows, splits)
        names = [f"{s.name} (AUC {area:.3f})" for s, area in zip(splits, areas, strict=True)]
        notes += arguments.pooling_note(rows.dimensions)
    else:
        source = arguments.checked_source(result, point)
        labels = source.labels
        marks = arguments.marks_on(source, point)
        splits, notes = _splits(labels, source.points.kind, source.metadata().support, classes)
        curves, areas = _curves_of_surface(source, splits)
        names = [split.name for split in splits]
        notes.insert(0, "The best that the surface's points reach.")
        notes += arguments.pooling_note(source.dimensions)

    ax = style.axes_for(ax, (style.SIZE[0], 5.6))
    ax.plot([0, 1], [0, 1], color=style.FAINT, linewidth=1, linestyle=":")
    named = sorted(np.argsort(areas, kind="stable")[: len(style.COLOURS)])
    entries: dict[str, Artist] = {}
    colours = style.free_colours(ax)
    for index, curve in enumerate(curves):
        if index in named:
            colour = next(colours)
            (line,) = ax.plot(*curve, color=colour, linewidth=1.8, zorder=3)
            line.set_label(style.literal(names[index], 80))
            entries[names[index]] = line
            for mark in marks:
                place = splits[index].rates(mark.counts[..., None])
                ax.plot(*place, label=mark.name, **style.tinted(mark.style, colour))
        else:
            others = f"{len(curves) - len(named)} stronger class(es)"
            (entries[others],) = ax.plot(*curve, color=style.FAINT, linewidth=0.8)
    for mark in marks:
        (entries[mark.name],) = ax.plot([], [], **style.tinted(mark.style, style.GREY))
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    title = "ROC curve" if len(labels) == 2 else "ROC curves, against the other classes"
    style.label_axes(ax, "false positive rate", "recall (true positive rate)", title, notes)
    style.add_grid(ax)
    named_curves = {name: line for name, line in entries.items() if name in names}
    style.add_legend(ax, named_curves | entries)  # the named curves come first
    return ax


def _splits(
    labels: Labels, kind: ScoreKind, support: Array, classes: Any
) -> tuple[list[_Split], list[str]]:
    """Return the splits that have rows on both sides, and a note on the others."""
    codes = np.arange(len(labels))
    names = style.short_names(labels)
    if classes is not None:
        wanted = arguments.positions_of(classes, labels)
    elif kind.has_columns and len(labels) > 2:
        wanted = list(range(len(labels)))
    else:  # the first of two classes mirrors the second, and a marker has no cut below its first
        wanted = list(range(1, len(labels)))
    if len(wanted) > MAX_DRAWN_CURVES:
        raise LimitError(
            f"{len(wanted):,} curves are past the limit of {MAX_DRAWN_CURVES}. "
            "Name some as classes=."
        )
    splits = []
    lacking = []
    for code in wanted:
        positive = codes == code if kind.has_columns else codes >= code
        if support[positive].any() and support[~positive].any():
            name = f"{names[code]} or above" if positive.sum() > 1 else names[code]
            splits.append(_Split(code, name, positive))
        else:
            lacking.append(names[code])
    if not splits:
        raise InputError(
            f"there is no curve for {listing(lacking)}: it needs rows of the class and of the "
            "rest, which for a marker are the classes below it. Add rows, or name other classes=."
        )
    notes = [f"No curve for {listing(lacking, 3)}: a side has no rows."] if lacking else []
    return splits, notes


def _curves_of_scores(rows: ScoredRows, splits: list[_Split]) -> tuple[list[Floats], list[float]]:
    """Return each split's curve, of shape (2, n), and its exact AUC."""
    extract = partial(_columns, splits, rows.kind, rows.one_column, len(rows.labels))
    curves = []
    areas = []
    for ranges in Ranking(rows.data, extract).summarise(_curve_of_range):
        # Join the ranges' paths from the highest scores down. Each starts where the last ended.
        paths = [np.zeros((2, 1))]
        area = 0.0
        for path, range_area in reversed(ranges):
            start = paths[-1][:, -1:]
            area += range_area + start[1, 0] * path[0, -1]
            paths.append(start + path)
        totals = paths[-1][:, -1:]
        curves.append(thinned(np.hstack(paths) / totals))
        areas.append(area / totals.prod())
    return curves, areas


def _columns(
    splits: list[_Split], kind: ScoreKind, one_column: bool, n_classes: int, rows: Rows
) -> list[Column]:
    ranked = probability_columns(kind, one_column, n_classes, rows)
    return [
        Column(ranked[split.focus].values, split.positive[rows.codes].view(np.uint8), rows.weights)
        for split in splits
    ]


def _curve_of_range(column: Column, _: Mapper) -> tuple[Floats, float]:
    """Return the curve of counts along one range of scores, and the exact area under it."""
    steps = Steps.of(column)
    path = np.pad([steps.negatives[::-1], steps.positives[::-1]], [(0, 0), (1, 0)]).cumsum(axis=1)
    return thinned(path), float(np.trapezoid(path[1], path[0]))


def _curves_of_surface(source: Source, splits: list[_Split]) -> tuple[list[Floats], list[float]]:
    curves = []
    for front in reduce_blocks(source, partial(_fronts, splits), _merge_fronts):
        # Steps, since no point lies on the slope between two others.
        curves.append(np.array([np.append(-front[0].repeat(2)[1:], 1), front[1].repeat(2)]))
    return curves, [float(np.trapezoid(y, x)) for x, y in curves]


def _fronts(splits: list[_Split], counts: Array, _: Points) -> list[Floats]:
    """Return each split's Pareto front in one block, with the false positive rate negated."""
    fronts = []
    for split in splits:
        parts = [front_of(split.rates(batch) * [[-1], [1]]) for _, batch in batches(counts)]
        fronts.append(front_of(*parts))
    return fronts


def _merge_fronts(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return list(map(front_of, first, second))
