"""Write a threshold for each label as a Python module, a SQL query or an ONNX model."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from distroc.data.kinds import as_kind
from distroc.data.labels import Label
from distroc.errors import InputError, LimitError
from distroc.export import checked_export, names
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_SQL_LABELS


class Thresholds(Protocol):
    """What the exports need of `LabelThresholds`."""

    @property
    def labels(self) -> list[Label]: ...

    @property
    def kind(self) -> str: ...

    @property
    def thresholds(self) -> Floats: ...

    @property
    def score_columns(self) -> list[str]: ...


def export_thresholds(rule: Thresholds, format: str, **options: Any) -> str | bytes:
    """Return the rule in this format. `options` are those that the user gave."""
    with checked_export(format, options):
        if format == "python":
            return _write_module(rule, **options)
        if format == "sql":
            return _write_query(rule, **options)
        from distroc.export.onnx import write_label_model

        return write_label_model(rule.thresholds, as_kind(rule.kind))


def _score_columns(rule: Thresholds, columns: Sequence[str] | None) -> list[str]:
    """Return the columns that the user named, or else those that tuned the rule, if any."""
    if columns is None:
        return rule.score_columns
    return names.in_label_order(tuple(rule.labels), rule.score_columns, columns)


def _write_module(rule: Thresholds, columns: Sequence[str] | None = None) -> str:
    from distroc.export.python import write_label_module

    return write_label_module(
        tuple(rule.labels), rule.thresholds, as_kind(rule.kind), _score_columns(rule, columns)
    )


def _write_query(
    rule: Thresholds,
    *,
    dialect: str | None = None,
    table: str | Sequence[str] = "scores",
    columns: Sequence[str] | None = None,
    output: str = "decision",
) -> str:
    """Return a query for the table's columns and, for each label, a column of 1, 0 or NULL."""
    from distroc.export import sql
    from distroc.export.sql_layers import case_lines, fill, number, select_beside

    database = sql.find_dialect(dialect)
    if len(rule.labels) > MAX_SQL_LABELS:
        raise LimitError(
            f"a query is limited to {MAX_SQL_LABELS} labels. Export this rule to Python or ONNX."
        )
    inputs = _score_columns(rule, columns) or [str(label) for label in rule.labels]
    sql.check_output(output)
    outputs = [f"{output}_{label}" for label in rule.labels]
    sql.check_names(database, inputs, outputs)
    first_outputs: dict[bytes, str] = {}
    for name in outputs:
        first = first_outputs.setdefault(database.column_key(name), name)
        if first != name:
            raise InputError(
                f"{database.name} takes {first!r} and {name!r} for the same column. Rename one "
                "of the labels, or export the rule to Python or ONNX."
            )

    kind = as_kind(rule.kind)
    decisions = {}
    for column, threshold, name in zip(inputs, rule.thresholds, outputs, strict=True):
        score, is_invalid = sql.read_in_place(database, column, kind)
        branches = [(is_invalid, "NULL")]
        if np.isfinite(threshold):
            branches.append((fill("{} >= {}", score, number(threshold)), "1"))
            branches.append((fill("{} < {}", score, number(threshold)), "0"))
        else:
            branches.append((fill("{} IS NOT NULL", score), "0"))
        decisions[database.quote(name)] = case_lines(branches)
    query = select_beside(decisions, sql.source_of(database, table, outputs))
    return sql.with_heading(query, kind)
