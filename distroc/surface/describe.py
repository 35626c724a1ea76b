"""A surface in words and tables, for notebooks, the command line and reports."""

from collections.abc import Iterable

from distroc.display import CLASSES_SHOWN, Block, Table, by_class, cut_short, number
from distroc.surface.points import Grid
from distroc.surface.sources.base import Source


def size_in_words(source: Source) -> str:
    """Describe the number of points and their layout, such as "9 (a grid of 3 × 3)"."""
    layout = "scattered"
    if isinstance(source.points, Grid):
        layout = f"a grid of {' × '.join(map(str, source.points.shape))}"
    return f"{source.tiling.n_points:,} ({layout})"


def describe_classes(source: Source, most: int | None = None) -> Table:
    """Tabulate each class's support and axis, as far as they are known without computing."""
    columns: dict[str, Iterable[str]] = {}
    support = source.known_support()
    if support is not None:
        columns["support"] = map(number, support)
    points = source.points
    if isinstance(points, Grid) and points.has_axes:
        first, *axes = points.parameter_axes()
        spans = [f"{axis[0]:.4g} to {axis[-1]:.4g}" for axis in axes]
        columns[points.kind.parameter_name] = [f"{first[0]:g}", *spans]
    return by_class(source.labels[:most], columns)


def describe_surface(source: Source) -> list[Block]:
    facts = {
        "points": size_in_words(source),
        "counts": source.state,
        "kind": source.points.kind.name,
    }
    if source.dimensions:
        facts["dimensions"] = source.dimensions.describe()
        facts["support"] = "of all slices pooled"
    return [facts, describe_classes(source, CLASSES_SHOWN), *cut_short(len(source.labels))]
