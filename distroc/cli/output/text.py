"""Prints text and tables in which users' labels stay plain text."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from distroc.display import Block, Table, printable


def say(line: str = "") -> None:
    print(printable(line))


def note_column(chosen: str | None) -> None:
    """A score column that distroc chose is named, also beside JSON."""
    if chosen is not None:
        print(printable(f"note: the scores are read from the column {chosen!r}."), file=sys.stderr)


def strict(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def say_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))


def say_table(rows: Iterable[Sequence[object]]) -> None:
    """The first column is aligned left and the others right. No cell is ever cut short."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        line = first + " " * (widths[0] - cell_len(first))
        for cell, width in zip(rest, widths[1:], strict=True):
            line += " " * (width - cell_len(cell) + 3) + cell
        print(f"  {line}".rstrip())


def say_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:<{width}}  {value}")


def say_paragraphs(*paragraphs: Sequence[Block]) -> None:
    """With an empty line between paragraphs, and after a table."""
    is_due = False
    for paragraph in filter(None, paragraphs):
        for block in paragraph:
            if is_due:
                say()
            _say_block(block)
            is_due = isinstance(block, Table)
        is_due = True


def _say_block(block: Block) -> None:
    if isinstance(block, str):
        say(block)
    elif isinstance(block, Table):
        if block.caption:
            say(f"{block.caption}:")
        say_table(block.rows)
    else:
        say_facts(block)
