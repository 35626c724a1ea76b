"""The ROC surface of three classes, in three dimensions."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LightSource

from distroc.decision.point import OperatingPoint
from distroc.errors import InputError, listing
from distroc.goals.confusion import ratio
from distroc.kernels.arrays import Array, Floats
from distroc.plot import arguments, style
from distroc.plot.downsample import reduce_blocks
from distroc.surface.points import Points
from distroc.surface.sources.base import batches
from distroc.surface.surface import Surface

STEPS = 60  # along each recall


def surface(
    surface: Surface,
    *,
    classes: Any = None,
    point: OperatingPoint | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the recalls of three classes that some point matches or beats, in three dimensions.

    Parameters
    ----------
    surface : Surface
        The points to draw.
    classes : three labels, optional
        Along x, y and z. They are needed if more have rows, and the others' recalls are then free.
    point : OperatingPoint, optional
        Marked, as is plain argmax.
    ax : Axes, optional
        Made with `projection="3d"`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.Surface.volume : The volume under it.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "b", "c"], [[5, 3, 2], [4, 4, 2], [1, 5, 4]])
    >>> dr.plot.surface(dr.roc_grid(scores, resolution=21)).get_zlabel()
    'recall of c'
    """
    source = arguments.checked_source(surface, point)
    labels = source.labels
    support = source.metadata().support
    present = np.flatnonzero(support).tolist()
    shown = present if classes is None else arguments.positions_of(classes, labels, 3)
    if len(shown) != 3 or not support[shown].all():
        remedy = "Name three of them as classes=." if len(present) > 2 else "Use plot.roc_curve."
        raise InputError(
            "this plot shows three classes that have rows, and those with rows are "
            f"{listing(labels[k] for k in present)}. {remedy}"
        )
    solid: Any = style.axes_for(ax, (5.6, 5.2), solid=True, exclusive=True)
    tops = reduce_blocks(source, partial(_tops, shown, support), lambda a, b: np.maximum(a, b))
    # The height at (x, y) is the best third recall of any point with at least those two.
    heights = np.maximum.accumulate(np.maximum.accumulate(tops[::-1, ::-1]), axis=1)[::-1, ::-1]

    levels = np.linspace(0, 1, STEPS + 1)
    x, y = np.meshgrid(levels, levels, indexing="ij")
    # A face takes the colour of its highest corner, and is lit from above and one side.
    colours = style.RAMP(0.15 + 0.5 * heights)
    light = LightSource(azdeg=120, altdeg=60).hillshade(heights, dx=1 / STEPS, dy=1 / STEPS)
    colours[..., :3] *= 0.8 + 0.2 * light[..., None]
    colours[heights == 0, 3] = 0
    solid.computed_zorder = False  # the marks lie on or under the surface, and must show
    faces = {"rstride": 1, "cstride": 1, "linewidth": 0, "antialiased": False, "shade": False}
    solid.plot_surface(x, y, heights, facecolors=colours, rasterized=True, **faces)

    def recalls(mark: arguments.Mark) -> Floats:
        return ratio(mark.counts.diagonal(), mark.counts.sum(axis=1))[shown, None]

    entries = arguments.draw_marks(solid, arguments.marks_on(source, point), recalls)
    names = [f"recall of {style.short_names(labels, 20)[k]}" for k in shown]
    notes = arguments.pooling_note(source.dimensions)
    if len(present) > 3:
        notes.append(f"The other {len(present) - 3} class(es) may have any recall.")
    style.label_axes(solid, names[0], names[1], "ROC surface", notes)
    solid.set(xlim=(0, 1), ylim=(0, 1), zlim=(0, 1))
    for axis, name in zip((solid.xaxis, solid.yaxis, solid.zaxis), names, strict=True):
        axis.set_label_text(style.literal(name, 21), fontsize=style.SMALL)
        axis.labelpad = 6
        axis.line.set_color(style.FAINT)
        axis.set_pane_color("#F8FAFB")
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
    solid.view_init(elev=24, azim=42)
    solid.set_box_aspect((1, 1, 0.9), zoom=0.9)
    style.add_legend(solid, entries, gap=0.5)
    return solid  # type: ignore[no-any-return]


def _tops(shown: list[int], support: Array, counts: Array, _: Points) -> Floats:
    """Return the highest third recall for each pair of the first two, which are rounded down."""
    tops = np.zeros((STEPS + 1) ** 2)
    for _span, cells in batches(counts):
        recalls = cells[shown, shown] / support[shown, None]
        x, y = (recalls[:2] * STEPS + 1e-9).astype(np.intp)
        np.maximum.at(tops, x * (STEPS + 1) + y, recalls[2])
    return tops.reshape(STEPS + 1, -1)
