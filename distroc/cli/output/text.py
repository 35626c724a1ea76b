"""Prints text and tables in which users' labels stay plain text."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import rich.table
from rich.console import Console
from rich.text import Text

from distroc.display import Block, Table, printable

_UNLIMITED_WIDTH = 10**7  # so that rich never wraps a cell or cuts it short


def say(line: str = "") -> None:
    print(printable(line))


def note_column(chosen: str | None) -> None:
    """Name a score column that distroc chose. It goes to stderr, so that JSON stays valid."""
    if chosen is not None:
        print(printable(f"note: the scores are read from the column {chosen!r}."), file=sys.stderr)


def strict(value: Any) -> Any:
    """Replace NaN and infinities, which JSON lacks, by `None`."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def say_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))


def say_table(rows: Iterable[Sequence[object]]) -> None:
    """Print an indented table, with the first column aligned left and the others right."""
    table = rich.table.Table(box=None, show_header=False, padding=(0, 3, 0, 0))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))  # `Text` is not read as markup
    for column in table.columns[1:]:
        column.justify = "right"
    # Only the text of the lines is printed, so a terminal and a pipe get the same bytes.
    console = Console()
    for segments in console.render_lines(
        table, console.options.update(width=_UNLIMITED_WIDTH), pad=False
    ):
        line = "".join(segment.text for segment in segments)
        print(f"  {line}".rstrip())


def say_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:<{width}}  {value}")


def say_paragraphs(*paragraphs: Sequence[Block]) -> None:
    """Print paragraphs, with an empty line between them and after each table."""
    needs_gap = False
    for paragraph in filter(None, paragraphs):
        for block in paragraph:
            if needs_gap:
                say()
            _say_block(block)
            needs_gap = isinstance(block, Table)
        needs_gap = True


def _say_block(block: Block) -> None:
    if isinstance(block, str):
        say(block)
    elif isinstance(block, Table):
        if block.caption:
            say(f"{block.caption}:")
        say_table(block.rows)
    else:
        say_facts(block)
