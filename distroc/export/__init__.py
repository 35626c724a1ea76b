"""Write a rule in another language. Each language has the `Operations` that the stages need."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from distroc.errors import Arg, InputError, check_choice
from distroc.rules.rule import Rule

FORMATS = {"python": ".py", "sql": ".sql", "onnx": ".onnx"}
SIGNATURE = "exported by distroc"  # stands near the start of every export


def export(
    rule: Rule,
    format: str,
    options: Mapping[str, Any],
    columns: Mapping[str, str],
    score_columns: Sequence[str] = (),
    *,
    checks_probabilities: bool = True,
    checks_one_column: bool = False,
) -> str | bytes:
    """Return the rule as a Python module, a SQL query or an ONNX model.

    `options` are those that the user gave. `columns` names the columns of segments and amounts
    that tuned the rule, and `score_columns` those of its scores. The two `checks` say whether a
    Python module for logits or distances refuses probabilities: as a table, and as one column.
    """
    with checked_export(format, options):
        if format == "python":
            from distroc.export.python import write_module

            return write_module(
                rule,
                score_columns,
                **options,
                checks_probabilities=checks_probabilities,
                checks_one_column=checks_one_column,
            )
        if format == "sql":
            from distroc.export.sql import write_query

            return write_query(rule, score_columns, **{**columns, **options})
        from distroc.export.onnx import write_model

        return write_model(rule)


@contextmanager
def checked_export(format: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Refuse options that the format does not take, and name the extra if a library is missing."""
    check_choice("format", format, FORMATS)
    for name in options:
        if format != "sql" and (format, name) != ("python", "columns"):
            raise InputError(Arg(name), f" does not apply to the export to {format}. Leave it out.")
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"the export to {format} needs {error.name}. Install distroc with its extra `export`."
        ) from None
