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
    """Text in which control characters show as escapes, so that none hides or steers a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def number(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 or value == round(value) else f"{value:.4g}"


def percent(share: float, places: int = 1) -> str:
    """With more places where a few would round to none, or all but a few to all."""
    if math.isnan(share):
        return "n/a"
    if (gap := min(share, 1 - share)) > _ROUNDING:
        while round(100 * gap, places) == 0:
            places += 1
    return f"{share:.{places}%}"


@dataclass(frozen=True)
class Table:
    """The first row names the columns, and the first column the rows."""

    rows: Sequence[Sequence[object]]
    caption: str = ""
    shades: Sequence[Sequence[float]] = ()  # from 0 to 1, for the cells beyond those names


Block: TypeAlias = str | Mapping[str, object] | Table


def by_class(
    labels: Sequence[object], columns: Mapping[str, Iterable[object]], caption: str = ""
) -> Table:
    """A row for each label. The columns may go on beyond the labels that are shown."""
    rows = zip(labels, *columns.values(), strict=False)
    return Table([["class", *columns], *rows], caption)


def cut_short(n_classes: int, most: int = CLASSES_SHOWN) -> list[Block]:
    """What to say below tables that leave classes out."""
    if n_classes <= most:
        return []
    return [f"Only the first {most} of {n_classes:,} classes are shown."]


@cache
def template(name: str) -> "Template":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # which `--help` does without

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
    """A fragment that brings its own style, and takes its colours from the page."""
    runs = [list(run) for _, run in groupby(blocks, _row_of)]
    return Markup(template("view.html").render(title=title, runs=runs))


def _row_of(block: Block) -> object:
    """Neighbouring tables with captions stand side by side, and all else on its own."""
    return True if isinstance(block, Table) and block.caption else object()
