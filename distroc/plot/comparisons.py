"""Which of several models is the cheapest, as the priors move."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Polygon
from matplotlib.ticker import MaxNLocator
from matplotlib.tri import Triangulation

from distroc.data.labels import LabelIndex, Labels
from distroc.display import number
from distroc.errors import InputError, LimitError, listing
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Floats, Ints
from distroc.plot import arguments, style
from distroc.plot.envelopes import TIE, Envelope, leads_of, winners_of, winning_ranges
from distroc.surface.sources.base import Source
from distroc.surface.surface import Surface

STEPS = 300  # along each side of the triangle
CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])

_COLOURS = [colour for colour in style.PALETTE if colour != style.BLACK]  # grey means a tie
_STRIP = 0.05  # of the axes' height
_MOST_RANGES = 2  # that a legend spells out
_OBSERVED = "observed priors"


@dataclass(frozen=True)
class _Model:
    name: str
    source: Source
    order: list[int]  # the place of each of the first model's classes among this one's

    @property
    def priors(self) -> Floats:
        """The observed shares of the classes, in the first model's order."""
        support = self.source.metadata().support[self.order]
        return np.asarray(support / support.sum())

    def envelope(self, costs: Floats, corners: Floats) -> Envelope:
        """Read the surface, with costs and priors that are in the first model's order."""
        back = np.argsort(self.order)
        return Envelope.of(self.source, costs[np.ix_(back, back)], corners[:, back])


def dominance(
    surfaces: Mapping[Any, Surface],
    costs: Any = None,
    classes: Any = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw whose best point is the cheapest, as the priors move.

    Two classes give each model's cost curve, above a strip in the colour of the cheapest. Three
    give a triangle of priors in that colour, which is darker where the lead is larger. Ties are
    grey. At each prior, each model uses the best point of its surface, with any dimensions pooled.

    Parameters
    ----------
    surfaces : mapping of names to Surface
        From 2 to 12 models. They have the same classes, in any order.
    costs : array-like of shape (C, C), optional
        A row per true class and a column per predicted one, in the order of the first surface. By
        default every error costs 1.
    classes : two or three labels, optional
        Those whose priors move. They are needed if more than three have rows. Each other class
        keeps the share that it has in the first surface, and these divide the rest.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.Surface.best : One model's best point, at given priors.

    References
    ----------
    Drummond and Holte, "Cost curves: an improved method for visualizing classifier performance",
    Machine Learning 65, 2006.

    Examples
    --------
    >>> import distroc as dr
    >>> truth = ["a", "a", "b", "b"]
    >>> strict = dr.roc_grid(dr.Scores(truth, [0.3, 0.4, 0.2, 0.9]))
    >>> lenient = dr.roc_grid(dr.Scores(truth, [0.1, 0.8, 0.6, 0.7]))
    >>> ax = dr.plot.dominance({"strict": strict, "lenient": lenient})
    >>> [text.get_text() for text in ax.get_legend().get_texts()[:2]]
    ['strict: cheapest from 0 to 0.5', 'lenient: cheapest from 0.5 to 1']
    """
    models = _as_models(surfaces)
    labels = models[0].source.labels
    observed = models[0].priors
    moving = _moving_classes(classes, labels, observed)
    _check_rows(models, labels, moving)
    corners = _corner_priors(observed, moving)
    if costs is None:
        matrix = 1 - np.eye(len(labels))
    else:
        matrix = Goal.parse(labels, {"costs": costs}).scenarios[0].costs
    ax = style.axes_for(ax, (style.SIZE[0], 5.2), exclusive=True)
    envelopes = {model.name: model.envelope(matrix, corners) for model in models}

    class_names = [style.short_names(labels, 20)[k] for k in moving]
    measure = "error rate" if costs is None else "cost per row"
    mixture = observed[moving] / observed[moving].sum()
    n_fixed = int(np.count_nonzero(np.delete(observed, moving)))
    notes = _notes(models, n_fixed)
    if len(moving) == 2:
        entries = _draw_cost_curves(ax, envelopes, mixture)
        first, second = class_names
        x = f"share of {second} among {first} and {second}" if n_fixed else f"prior of {second}"
        style.label_axes(ax, x, f"{measure} at the best point", "Cheapest model by prior", notes)
        style.add_legend(ax, entries)
    else:
        entries = _draw_triangle(ax, envelopes, mixture, measure)
        _draw_triangle_axes(ax, class_names, "share" if n_fixed else "prior")
        style.label_axes(ax, "", "", "Cheapest model by priors", notes)
        style.add_legend(ax, entries, gap=0.3)
    return ax


def _as_models(surfaces: Mapping[Any, Surface]) -> list[_Model]:
    if not isinstance(surfaces, Mapping) or len(surfaces) < 2:
        raise InputError(
            "surfaces must map two or more names to surfaces, as in {'old': first, 'new': second}."
        )
    if len(surfaces) > len(_COLOURS):
        raise LimitError(
            f"{len(surfaces):,} surfaces are past the limit of {len(_COLOURS)}, which can be told "
            "apart by colour. Compare fewer."
        )
    sources = [arguments.checked_source(surface, None) for surface in surfaces.values()]
    labels = sources[0].labels
    models = []
    for name, source in zip(style.short_names(surfaces), sources, strict=True):
        index = LabelIndex(source.labels)
        places = [index.of_name(label) for label in labels]
        order = [place for place in places if place is not None]
        if len(order) < len(labels) or sorted(order) != list(range(len(source.labels))):
            raise InputError(
                f"the surface {name!r} has the classes {listing(source.labels)}, and the first has "
                f"{listing(labels)}. Compare surfaces of the same classes."
            )
        models.append(_Model(name, source, order))
    return models


def _moving_classes(classes: Any, labels: Labels, observed: Floats) -> list[int]:
    if classes is not None:
        moving = arguments.positions_of(classes, labels)
        if len(moving) not in (2, 3):
            raise InputError(f"classes={classes!r} must name two or three classes.")
        return moving
    if np.count_nonzero(observed) < 2:
        return list(range(len(labels)))  # `_check_rows` names those that lack rows
    moving = np.flatnonzero(observed).tolist()
    if len(moving) > 3:
        raise InputError(
            "this plot moves the priors of two or three classes, and those with rows are "
            f"{listing(labels[k] for k in moving)}. Name two or three of them as classes=."
        )
    return moving


def _corner_priors(observed: Floats, moving: list[int]) -> Floats:
    """Return the priors at which each moving class takes all that they share, as (corner, C)."""
    corners = np.tile(observed, (len(moving), 1))
    corners[:, moving] = observed[moving].sum() * np.eye(len(moving))
    return corners


def _check_rows(models: list[_Model], labels: Labels, moving: list[int]) -> None:
    """Refuse a model that has no rows of a class that gets a share."""
    needed = np.union1d(moving, np.flatnonzero(models[0].priors))
    for model in models:
        lacking = [labels[k] for k in needed[model.priors[needed] == 0]]
        if lacking:
            raise InputError(
                f"the surface {model.name!r} has no rows of {listing(lacking)}, so its cost at "
                "these priors is unknown. Count it on rows of every class."
            )


def _notes(models: list[_Model], n_fixed: int) -> list[str]:
    notes = arguments.pooling_note(*(model.source.dimensions for model in models))
    if n_fixed == 1:
        notes.append("The other class keeps its observed share.")
    elif n_fixed:
        notes.append(f"The other {n_fixed:,} classes keep their observed shares.")
    if not all(np.allclose(model.priors, models[0].priors, rtol=1e-9, atol=0) for model in models):
        notes.append(f"The models' rows differ. The observed priors are those of {models[0].name}.")
    return notes


def _draw_cost_curves(
    ax: Axes, envelopes: Mapping[str, Envelope], observed: Floats
) -> dict[str, Artist]:
    """Draw each model's least cost, and under the curves a strip of the ranges that each wins."""
    curves = [envelope.cost_curve() for envelope in envelopes.values()]
    edges, winners = winning_ranges(curves)
    ranges = np.column_stack([edges[:-1], edges[1:]])

    def draw_strip(winner: int, colour: str, label: str) -> Artist:
        spans = [(start, stop - start) for start, stop in ranges[winners == winner]]
        look: dict[str, Any] = {"facecolor": colour, "linewidth": 0, "label": style.literal(label)}
        return ax.broken_barh(spans, (0, _STRIP), transform=ax.get_xaxis_transform(), **look)

    entries: dict[str, Artist] = {}
    for index, (name, curve) in enumerate(zip(envelopes, curves, strict=True)):
        colour = _COLOURS[index]
        (line,) = ax.plot(*curve, color=colour, linewidth=1.6, label=style.literal(name))
        draw_strip(index, colour, name)
        entries[f"{name}: {_ranges_in_words(ranges[winners == index])}"] = line
    if TIE in winners:
        entries["tie"] = draw_strip(TIE, style.FAINT, "tie")
    entries[_OBSERVED] = ax.axvline(
        observed[1], _STRIP, color=style.GREY, linewidth=1, linestyle=":", label=_OBSERVED
    )

    costs = np.hstack(curves)[1]
    height = np.ptp(costs) or 1
    ax.set(xlim=(0, 1), ylim=(costs.min() - 1.7 * _STRIP * height, costs.max() + 0.05 * height))
    style.add_grid(ax)
    return entries


def _ranges_in_words(ranges: Floats) -> str:
    """Say where a model wins, from the starts and stops of its ranges, of shape (n, 2)."""
    if not len(ranges):
        return "never the cheapest alone"
    if len(ranges) > _MOST_RANGES:
        return f"cheapest on {_share_in_words(np.diff(ranges).sum())} of the axis"
    spans = [f"from {start:.3g} to {stop:.3g}" for start, stop in ranges]
    return f"cheapest {' and '.join(spans)}"


def _share_in_words(share: float) -> str:
    """Write a share in whole percents, but round none to nothing or to all."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _draw_triangle(
    ax: Axes, envelopes: Mapping[str, Envelope], observed: Floats, measure: str
) -> dict[str, Artist]:
    """Fill each model's region of the triangle, in bands that darken as its lead grows."""
    mixtures, triangles = _lattice(STEPS)
    x, y = (mixtures @ CORNERS).T
    mesh = Triangulation(x, y, triangles)
    leads = leads_of(np.array([envelope.at(mixtures) for envelope in envelopes.values()]))
    # The sides have no area, and would overstate the ties that are common there.
    winners = winners_of(leads)[mixtures.all(axis=1)]
    levels = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, leads.max() or 1))
    strengths = np.linspace(0.3, 1, len(levels) - 1)

    background = ax.add_patch(Polygon(CORNERS, facecolor=style.FAINT, linewidth=0, zorder=0))
    entries: dict[str, Artist] = {}
    key = []
    for index, name in enumerate(envelopes):
        colour = _COLOURS[index]
        if leads[index].max() > 0:
            shades = [style.paler(colour, strength) for strength in strengths]
            bands = ax.tricontourf(mesh, leads[index], levels, colors=shades)
            bands.set_label(style.literal(name))
            key.append(shades)
            words = f"cheapest on {_share_in_words(np.mean(winners == index))} of the triangle"
        else:
            words = "never the cheapest alone"
        entries[f"{name}: {words}"] = Patch(facecolor=colour)
    if TIE in winners:
        entries[f"tie: {_share_in_words(np.mean(winners == TIE))}"] = background
    if key:
        _draw_key(ax, np.array(key), levels, f"lead in {measure}")
    (entries[_OBSERVED],) = ax.plot(*observed @ CORNERS, label=_OBSERVED, **style.OBSERVED)
    return entries


def _lattice(steps: int) -> tuple[Floats, Ints]:
    """Return evenly spread mixtures of shape (n, 3), and the small triangles that join them."""
    is_inside = np.add.outer(np.arange(steps + 1), np.arange(steps + 1)) <= steps
    second, third = np.nonzero(is_inside)
    mixtures = np.column_stack([steps - second - third, second, third]) / steps
    nodes = np.full(is_inside.shape, -1)
    nodes[is_inside] = np.arange(len(mixtures))
    upward = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[:-1, 1:]], axis=-1)
    downward = np.stack([nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], axis=-1)
    triangles = np.concatenate([upward, downward]).reshape(-1, 3)
    return mixtures, triangles[(triangles >= 0).all(axis=1)]


def _draw_key(ax: Axes, shades: Floats, levels: Floats, label: str) -> None:
    """Draw a colour bar with a column for each model, from shades of shape (model, band, 3)."""
    key = ax.inset_axes((0.98, 0.48, 0.035 * len(shades), 0.48))
    key.pcolormesh(np.arange(len(shades) + 1), levels, shades.swapaxes(0, 1))
    key.set_xticks([])
    key.set_yticks(levels, [number(level) for level in levels])
    key.yaxis.tick_right()
    key.yaxis.set_label_position("right")
    key.set_ylabel(label, fontsize=style.SMALL)
    key.tick_params(color=style.FAINT, labelsize=style.SMALL)
    key.spines[:].set_visible(False)


def _draw_triangle_axes(ax: Axes, class_names: list[str], noun: str) -> None:
    """Draw a scale for each class, along the side that runs anticlockwise up to its corner."""
    text: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
    for k, name in enumerate(class_names):
        corner = CORNERS[k]
        start = CORNERS[k - 1]
        opposite = CORNERS[k - 2]
        along_grid = start - opposite  # a tick continues its grid line
        for share in (0.2, 0.4, 0.6, 0.8):
            tick = start + share * (corner - start)
            far_end = opposite + share * (corner - opposite)
            ax.plot(*np.transpose([tick, far_end]), color="white", linewidth=0.5, alpha=0.6)
            ax.plot(*np.transpose([tick, tick + 0.018 * along_grid]), color=style.GREY, lw=0.6)
            ax.annotate(f"{share:g}", tick, 15 * along_grid, fontsize=style.SMALL, **text)
        middle = (start + corner) / 2
        outward = (middle - opposite) / np.linalg.norm(middle - opposite)
        label = style.literal(f"{noun} of {name}")
        ax.annotate(label, middle, 32 * outward, rotation=(60, 0, -60)[k], **text)
    ax.add_patch(Polygon(CORNERS, fill=False, edgecolor=style.GREY, linewidth=0.8, zorder=3))
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.16, 0.89), aspect="equal")
    ax.set_axis_off()
