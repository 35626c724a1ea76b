"""How every figure looks. It is set on the figure's own artists, and never in `rcParams`."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import ScalarFormatter

from distroc.display import printable
from distroc.errors import InputError

# Okabe and Ito's colours, and a ramp whose lightness only falls: both suit all colour vision.
COLOURS = BLUE, ORANGE, GREEN, PURPLE, SKY, BLACK = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#222222",
)  # fmt: skip
# Paul Tol's muted colours, for the curves of further calls on the same axes.
_FURTHER_COLOURS = ("#882255", "#999933", "#332288", "#44AA99", "#CC6677", "#117733", "#AA4499")
PALETTE = COLOURS + _FURTHER_COLOURS
RAMP = LinearSegmentedColormap.from_list("distroc", ["#F7FBFD", "#A9D3EC", BLUE, "#08294A"])
GREY = "#5F6B76"
FAINT = "#C9D0D6"
SHAPES = "osD^vPX"
SIZE = (5.6, 4.8)  # inches
SMALL = 9  # points

_TITLE = "distroc-title"
_NOTES = "distroc-notes"

_MARK = {"linestyle": "", "clip_on": False, "in_layout": False, "mew": 1.0}
CHOSEN: dict[str, Any] = _MARK | {
    "marker": "*",
    "ms": 17,
    "mfc": "#D55E00",
    "mec": "white",
    "zorder": 6,
}
# The ring is wide enough to show between the arms of a star that lies on it.
ARGMAX = _MARK | {"marker": "o", "ms": 11, "mfc": "white", "mec": BLACK, "mew": 1.4, "zorder": 5}
OBSERVED: dict[str, Any] = _MARK | {
    "marker": "D",
    "ms": 7,
    "mfc": BLACK,
    "mec": "white",
    "zorder": 5,
}


def literal(text: object, width: int = 56) -> str:
    """Wrap a text, and escape it so that matplotlib does not draw it as mathematics."""
    return textwrap.fill(printable(text), width, break_on_hyphens=False).replace("$", r"\$")


def shortened(text: object, most: int = 28) -> str:
    """Cut out the middle of a long text, since long names tend to differ at an end."""
    whole = printable(text)
    return whole if len(whole) <= most else f"{whole[: most // 2]}…{whole[1 - most // 2 :]}"


def short_names(labels: Iterable[object], most: int = 28) -> list[str]:
    """Shorten the labels, and number those that would then read alike."""
    names = [shortened(label, most) for label in labels]
    times = Counter(names)
    return [name if times[name] == 1 else f"{name} #{index}" for index, name in enumerate(names, 1)]


def axes_for(
    ax: Axes | None,
    size: tuple[float, float] = SIZE,
    *,
    solid: bool = False,
    exclusive: bool = False,
) -> Axes:
    """Return the axes to draw on, which have three dimensions if `solid`.

    An `exclusive` figure, such as a matrix, cannot be read on top of another. It replaces it.
    """
    if ax is None:
        from matplotlib import pyplot  # which picks a backend, so only when a window may be meant

        figure = pyplot.figure(figsize=size, layout="constrained")
        return figure.add_subplot(projection="3d" if solid else None)
    if not isinstance(ax, Axes) or (ax.name == "3d") != solid:
        example = "figure.add_subplot(projection='3d')" if solid else "figure.add_subplot()"
        raise InputError(f"ax={ax!r} does not suit this plot. Give one Axes, from {example}.")
    if exclusive and has_figure(ax):
        ax.clear()
        ax.set_aspect("auto")  # which a triangle had fixed
    return ax


def has_figure(ax: Axes) -> bool:
    """Tell whether one of these figures is on the axes already."""
    return any(artist.get_gid() == _TITLE for artist in ax.get_children())


def free_colours(ax: Axes, *preferred: str) -> Iterator[str]:
    """Yield colours without end, and first those that no line on the axes has."""
    palette = dict.fromkeys([*preferred, *PALETTE])
    used = Counter(to_hex(line.get_color()) for line in ax.lines if line.get_linestyle() != "None")
    return cycle(sorted(palette, key=lambda colour: used[to_hex(colour)]))


def paler(colour: str, strength: float) -> tuple[float, float, float]:
    """Mix a colour with white. A `strength` of 1 keeps it as it is."""
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return red, green, blue


def tinted(marker: dict[str, Any], colour: str) -> dict[str, Any]:
    """Return `CHOSEN` or `ARGMAX` in the colour of the curve that it belongs to."""
    return {**marker, "mfc" if marker is CHOSEN else "mec": colour}


def label_axes(ax: Axes, x: str, y: str, title: str, notes: Sequence[str] = ()) -> None:
    """Name the axes. Notes stand under the title, after those of an earlier call."""
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y, 44))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(FAINT)
    ax.tick_params(color=FAINT, labelsize=SMALL, which="both")
    _tick_in_full(ax)
    earlier = _take_notes(ax)
    note = literal(
        " ".join([earlier, *(text for text in notes if text not in earlier)]).strip(), 60
    )
    pad = 8 + 1.3 * SMALL * len(note.splitlines())
    font: dict[str, Any] = {"fontsize": 11, "fontweight": "bold"}
    ax.set_title(literal(title, 44), loc="left", pad=pad, gid=_TITLE, **font)
    if note:
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        ax.annotate(
            note, (0, 1), (0, 6), va="bottom", fontsize=SMALL, color=GREY, gid=_NOTES, **place
        )


def _take_notes(ax: Axes) -> str:
    """Remove the notes from the axes, and return them as plain text."""
    for text in ax.texts:
        if text.get_gid() == _NOTES:
            text.remove()
            return text.get_text().replace("\n", " ").replace(r"\$", "$")
    return ""


def _tick_in_full(ax: Axes) -> None:
    """Write the ticks in full. An offset in the corner is easily missed, and hits the notes."""
    for axis in (ax.xaxis, ax.yaxis):
        formatter = axis.get_major_formatter()
        if isinstance(formatter, ScalarFormatter):
            formatter.set_useOffset(False)
            formatter.set_powerlimits((-9, 10))


def add_grid(ax: Axes, axis: Any = "both") -> None:
    ax.grid(True, axis=axis, color="#E9EDF0")
    ax.set_axisbelow(True)


def add_legend(ax: Axes, entries: Mapping[str, Artist], gap: float = 4.4) -> None:
    """Extend the legend below the axes, where it hides nothing. `gap` is in font sizes."""
    shown = _legend_entries(ax)
    for name, artist in entries.items():
        text = literal(name, 80)
        number = 1
        while text in shown and not _look_alike(shown[text], artist):
            number += 1
            text = literal(f"{name} ({number})", 80)
        shown[text] = artist
    if entries:
        ax.legend(
            list(shown.values()),
            list(shown),
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=gap + 1.2 * ax.get_xlabel().count("\n"),
            ncols=max(min(66 // (max(map(len, shown)) + 6), 5), 1),
            fontsize=SMALL,
            frameon=False,
            columnspacing=1.2,
            handlelength=1.6,
        )


def _legend_entries(ax: Axes) -> dict[str, Artist]:
    legend = ax.get_legend()
    if legend is None:
        return {}
    pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): handle for text, handle in pairs if handle is not None}


def _look_alike(first: Artist, second: Artist) -> bool:
    """Tell whether one entry of a legend can stand for both."""
    if not (isinstance(first, Line2D) and isinstance(second, Line2D)):
        return False
    return _colours_of(first) == _colours_of(second)


def _colours_of(line: Line2D) -> list[str]:
    if line.get_linestyle() == "None":
        return [to_hex(line.get_markerfacecolor()), to_hex(line.get_markeredgecolor())]
    return [to_hex(line.get_color())]


def add_colour_bar(ax: Axes, colours: ScalarMappable, label: str, **options: Any) -> Colorbar:
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0, 0.035, 1)), **options)
    bar.set_label(literal(label, 48), fontsize=SMALL)
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(color=FAINT, labelsize=SMALL)
    _tick_in_full(bar.ax)
    return bar
