"""Prints text and tables in which users' labels stay plain text."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len


def printable(value: object) -> str:
    """Text in which control characters show as escapes, so that they cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def say(line: str = "") -> None:
    print(printable(line))


def strict(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def say_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))


def number(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 or value == round(value) else f"{value:.4g}"


def say_table(rows: Iterable[Sequence[object]]) -> None:
    """The first column is aligned left and the others right. No cell is ever cut short."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        line = first + " " * (widths[0] - cell_len(first))
        for cell, width in zip(rest, widths[1:], strict=True):
            line += " " * (width - cell_len(cell) + 3) + cell
        print(f"  {line}".rstrip())


def say_facts(facts: dict[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:<{width}}  {value}")
