"""What results say to people: text, numbers and tables, for a terminal and a page alike."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, TypeAlias

from markupsafe import Markup

if TYPE_CHECKING:
    from jinja2 import Template

_ROUNDING = 1e-12  # of sums of weights
CLASSES_SHOWN = 30  # in a page
CLASSES_PRINTED = 12  # in a terminal


def printable(value: object) -> str:
    """Show control characters as escapes, so that none hides text or steers a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def number(value: float) -> str:
    """Format a number to four digits, or in full if it is whole or large."""
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 or value == round(value) else f"{value:.4g}"


def percent(share: float, places: int = 1) -> str:
    """Format a share, with more places if it would otherwise round to 0% or 100%."""
    if math.isnan(share):
        return "n/a"
    gap = min(share, 1 - share)
    if gap > _ROUNDING:
        while round(100 * gap, places) == 0:
            places += 1
    return f"{share:.{places}%}"


@dataclass(frozen=True)
class Table:
    """A table whose first row names the columns, and whose first column names the rows."""

    rows: Sequence[Sequence[object]]
    caption: str = ""
    shades: Sequence[Sequence[float]] = ()  # from 0 to 1, for the cells beyond those names


Block: TypeAlias = str | Mapping[str, object] | Table


def by_class(
    labels: Sequence[object], columns: Mapping[str, Iterable[object]], caption: str = ""
) -> Table:
    """Make a row for each label. The columns may go on beyond the labels that are shown."""
    rows = zip(labels, *columns.values(), strict=False)
    return Table([["class", *columns], *rows], caption)


def cut_short(n_classes: int, most: int = CLASSES_SHOWN) -> list[Block]:
    """Return the note for below tables that leave classes out, if they do."""
    if n_classes <= most:
        return []
    return [f"Only the first {most} of {n_classes:,} classes are shown."]


@cache
def template(name: str) -> "Template":
    """Load a template of the package, which escapes whatever is put into it."""
    from jinja2 import Environment, PackageLoader, StrictUndefined  # late, to keep `--help` quick

    environment = Environment(
        loader=PackageLoader("distroc"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    return environment.get_template(name)


def as_html(blocks: Iterable[Block], title: str = "") -> Markup:
    """Render a fragment that brings its own style, and takes its colours from the page."""
    # Neighbouring tables with captions stand side by side, and all else on a line of its own.
    runs: list[list[Block]] = []
    for has_caption, neighbours in groupby(blocks, _has_caption):
        if has_caption:
            runs.append(list(neighbours))
        else:
            runs += [[block] for block in neighbours]
    return Markup(template("view.html").render(title=title, runs=runs))


def _has_caption(block: Block) -> bool:
    return isinstance(block, Table) and bool(block.caption)
