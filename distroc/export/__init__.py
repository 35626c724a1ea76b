"""A rule in other languages, each of which has the `Operations` that its stages need."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from distroc.errors import Arg, InputError, check_choice
from distroc.rules.rule import Rule

FORMATS = {"python": ".py", "sql": ".sql", "onnx": ".onnx"}
SIGNATURE = "exported by distroc"  # near the start of each


def export(
    rule: Rule,
    format: str,
    options: Mapping[str, Any],
    columns: Mapping[str, str],
    score_columns: Sequence[str] = (),
) -> Any:
    """`columns` held the segments and amounts that tuned the rule."""
    check_choice("format", format, FORMATS)
    if options and format != "sql":
        raise InputError(Arg(next(iter(options))), " is for a query in SQL only. Leave it out.")
    try:
        language = import_module(f"distroc.export.{format}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"the export to {format} needs {error.name}. Install distroc with its extra `export`."
        ) from None
    return language.write(rule, **({**columns, **options} if format == "sql" else {}))
