"""How every figure looks. It is set on the figure's own artists, and never in `rcParams`."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import ScalarFormatter

from distroc.display import printable
from distroc.errors import InputError

# Okabe and Ito's colours, and a ramp whose lightness only falls: both suit all colour vision.
COLOURS = BLUE, ORANGE, GREEN, PURPLE, SKY, BLACK = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#222222",
)  # fmt: skip
RAMP = LinearSegmentedColormap.from_list("distroc", ["#F7FBFD", "#A9D3EC", BLUE, "#08294A"])
GREY, FAINT = "#5F6B76", "#C9D0D6"
SHAPES = "osD^vPX"
SIZE = (5.6, 4.8)  # inches
SMALL = 9  # points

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


def literal(text: object, width: int = 56) -> str:
    """Wrapped text that matplotlib draws as it is, and not as mathematics."""
    return textwrap.fill(printable(text), width, break_on_hyphens=False).replace("$", r"\$")


def shortened(text: object, most: int = 28) -> str:
    """The middle goes, since long names tend to differ at an end."""
    whole = printable(text)
    return whole if len(whole) <= most else f"{whole[: most // 2]}…{whole[1 - most // 2 :]}"


def short_names(labels: Iterable[object], most: int = 28) -> list[str]:
    """Those that would read alike get their place in the list."""
    names = [shortened(label, most) for label in labels]
    times = Counter(names)
    return [name if times[name] == 1 else f"{name} #{at}" for at, name in enumerate(names, 1)]


def axes_for(ax: Axes | None, size: tuple[float, float] = SIZE, *, solid: bool = False) -> Axes:
    """`solid` asks for three dimensions."""
    if ax is None:
        from matplotlib import pyplot  # which picks a backend, so only when a window may be meant

        figure = pyplot.figure(figsize=size, layout="constrained")
        return figure.add_subplot(projection="3d" if solid else None)
    if not isinstance(ax, Axes) or (ax.name == "3d") != solid:
        example = "figure.add_subplot(projection='3d')" if solid else "figure.add_subplot()"
        raise InputError(f"ax={ax!r} does not suit this plot. Give one Axes, from {example}.")
    return ax


def dress(ax: Axes, x: str, y: str, title: str, notes: Sequence[str] = ()) -> None:
    """Name the axes. Notes stand under the title."""
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y, 44))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(FAINT)
    ax.tick_params(color=FAINT, labelsize=SMALL, which="both")
    _tick_in_full(ax)
    note = literal(" ".join(notes), 60)
    pad = 8 + 1.3 * SMALL * len(note.splitlines())
    ax.set_title(literal(title, 44), loc="left", fontsize=11, fontweight="bold", pad=pad)
    if note:
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        ax.annotate(note, (0, 1), (0, 6), va="bottom", fontsize=SMALL, color=GREY, **place)


def _tick_in_full(ax: Axes) -> None:
    """An offset or a factor in the corner is easily missed, and would run into the notes."""
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_useOffset(False)
            formatter.set_powerlimits((-9, 10))


def add_grid(ax: Axes, axis: Any = "both") -> None:
    ax.grid(True, axis=axis, color="#E9EDF0")
    ax.set_axisbelow(True)


def add_legend(ax: Axes, entries: Mapping[str, Artist], gap: float = 4.4) -> None:
    """Below the axes, where it hides nothing. `gap` is in font sizes."""
    if entries:
        ax.legend(
            list(entries.values()),
            [literal(name, 80) for name in entries],
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=gap + 1.2 * ax.get_xlabel().count("\n"),
            ncols=max(min(66 // (max(map(len, entries)) + 6), 5), 1),
            fontsize=SMALL,
            frameon=False,
            columnspacing=1.2,
            handlelength=1.6,
        )


def add_colour_bar(ax: Axes, colours: ScalarMappable, label: str, **options: Any) -> Colorbar:
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0, 0.035, 1)), **options)
    bar.set_label(literal(label, 48), fontsize=SMALL)
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(color=FAINT, labelsize=SMALL)
    _tick_in_full(bar.ax)
    return bar
