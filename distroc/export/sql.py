"""Write a rule as one SQL query: read and check a row's inputs, decide, and name the decision."""

from collections.abc import Sequence

import numpy as np

from distroc.data.labels import Labels
from distroc.errors import Arg, InputError, LimitError, listing
from distroc.export import SIGNATURE
from distroc.export.dialects import DIALECTS, Dialect
from distroc.export.names import SegmentCodes, arrange, class_of_column, default_columns
from distroc.export.sql_layers import TABLE, Expression, Layers, Vector, case, fill, join, number
from distroc.limits import MAX_AMOUNT, MAX_SQL_CLASSES, MAX_SQL_NUMBERS
from distroc.rules.rule import Rule

_SPACES = "\t\n\r\u00a0"
_ZERO_WIDTH = "\u200b\ufeff"


def write_query(
    rule: Rule,
    tuned: Sequence[str],
    *,
    dialect: str | None = None,
    table: str | Sequence[str] = "scores",
    columns: Sequence[str] | None = None,
    segment: str = "segment",
    amount: str = "amount",
    output: str = "decision",
) -> str:
    """Return a query for all of the table's columns and each row's decision, or NULL."""
    database = _find_dialect(dialect)
    _check_size(rule)
    names = default_columns(rule, tuned) if columns is None else arrange(rule, tuned, columns)
    extra_columns = {"segment": segment, "amount": amount}
    _check_names(database, [*names, *(extra_columns[need] for need in rule.needs)], output)

    layers = Layers(database)
    scores, tests = _read_scores(layers, rule, tuned, names)
    if "amount" in rule.needs:
        value = _read_number(layers, amount)
        is_valid = fill("{} BETWEEN 0 AND {}", value, number(MAX_AMOUNT))
        layers.amount = layers.column(_zero_unless(is_valid, value))
        tests.append(is_valid)
    if "segment" in rule.needs:
        layers.segment = _read_segment(layers, rule.space.segments, segment)
        tests.append(fill("{} IS NOT NULL", layers.segment))

    action = case(rule.export(layers, scores), _action_literals(database, rule.space.actions))
    decision = fill("CASE WHEN {} THEN {} END", join(" AND ", tests), action)
    name = database.quote(output)
    source = (
        f"{_table_name(database, table)} AS {TABLE}\n"
        "-- If the table already has the output column, its name is ambiguous here and the query\n"
        "-- fails. Export the rule with another name for the output.\n"
        f"CROSS JOIN (SELECT 1 AS {name}) AS distroc_output WHERE {name} = 1"
    )
    query = layers.select(decision, name, source)
    return f"-- A decision rule for scores of the kind {rule.kind!r}, {SIGNATURE}.\n{query}\n"


def _find_dialect(name: str | None) -> Dialect:
    if name is None:
        raise InputError(
            "SQL differs between databases. Give ", Arg("dialect"), f": one of {listing(DIALECTS)}."
        )
    if name not in DIALECTS:
        raise InputError(
            Arg("dialect", name),
            f" is not supported. Choose one of {listing(DIALECTS)}, or export to Python or ONNX.",
        )
    return DIALECTS[name]


def _check_size(rule: Rule) -> None:
    n_numbers = sum(np.size(numbers) for stage in rule.stages for numbers in vars(stage).values())
    if (
        len(rule.space.classes) > MAX_SQL_CLASSES
        or len(rule.space.actions) > MAX_SQL_CLASSES + 1
        or n_numbers > MAX_SQL_NUMBERS
    ):
        raise LimitError(
            f"a query is limited to {MAX_SQL_CLASSES} classes, and to {MAX_SQL_NUMBERS:,} numbers "
            "in the rule. Export this one to Python or ONNX."
        )


def _check_names(dialect: Dialect, inputs: Sequence[str], output: str) -> None:
    """Refuse different names that the database would take for the same column."""
    seen: dict[bytes, str] = {}
    for name in inputs:
        earlier = seen.setdefault(dialect.column_key(name), name)
        if earlier != name:
            raise InputError(
                f"{dialect.name} takes {earlier!r} and {name!r} for the same column. Rename the "
                "table's score columns, and give their names in ",
                Arg("columns"),
                ".",
            )
    if not isinstance(output, str) or not output:
        raise InputError(
            Arg("output", output, flag="--output-column"), " must be the name of a column."
        )
    if dialect.column_key(output) in seen:
        raise InputError(
            f"the rule reads a column {output!r}, so its decisions need another name. Give ",
            Arg("output", flag="--output-column"),
            ".",
        )


def _table_name(dialect: Dialect, table: str | Sequence[str]) -> str:
    parts = table.split(".") if isinstance(table, str) else list(table)
    if not 0 < len(parts) <= 3 or not all(parts):
        raise InputError(Arg("table", table), " must be a name, like 'scores' or 'schema.scores'.")
    return ".".join(dialect.quote(part) for part in parts)


def _action_literals(dialect: Dialect, actions: Labels) -> list[tuple[str, str]]:
    """Pair each action's index with its literal. Actions of mixed types all become text."""
    if len({type(action) for action in actions}) > 1:
        actions = tuple(str(action) for action in actions)
    return [
        (str(index), number(action) if isinstance(action, float) else dialect.literal(action))
        for index, action in enumerate(actions)
    ]


def _read(layers: Layers, template: str, name: str) -> Expression:
    return layers.column(fill(template, f"{TABLE}.{layers.dialect.quote(name)}"))


def _read_number(layers: Layers, name: str) -> Expression:
    return _read(layers, layers.dialect.to_number, name)


def _zero_unless(is_valid: Expression, value: Expression) -> Expression:
    """Keep an invalid input out of the arithmetic, where it could fail the whole query."""
    return fill("CASE WHEN {} THEN {} ELSE 0 END", is_valid, value)


def _read_scores(
    layers: Layers, rule: Rule, tuned: Sequence[str], names: Sequence[str]
) -> tuple[Vector, Vector]:
    """Return the scores that the rule takes, and the tests that their columns must pass."""
    if not rule.kind.multiplies:
        test = "({0} <= 0 OR -{0} < 0)"  # NaN fails, also where it sorts above all numbers
    elif len(names) == 1:
        test = "{} BETWEEN 0 AND 1"
    else:
        test = "{} BETWEEN 0 AND 1e300"
    values = [_read_number(layers, name) for name in names]
    tests = [fill(test, value) for value in values]
    scores = [_zero_unless(*pair) for pair in zip(tests, values, strict=True)]
    if len(names) == 1 and rule.kind.has_columns:
        other = fill("(1 - {})", scores[0]) if rule.kind.multiplies else Expression(number(0))
        scores.insert(1 - class_of_column(rule, tuned, names[0]), other)
    return scores, tests


def _replace(dialect: Dialect, text: Expression, characters: str, new: str) -> Expression:
    for old in characters:
        text = fill("REPLACE({}, {}, {})", text, dialect.invisible(old), dialect.literal(new))
    return text


def _read_segment(layers: Layers, segments: Labels, name: str) -> Expression:
    """Return the row's index into the segments, or NULL, whatever the type of the column."""
    dialect = layers.dialect
    codes = SegmentCodes.of(segments)

    def look_up(subject: Expression, table: dict[str, int]) -> Expression:
        subject = fill(dialect.to_text, subject)
        return case(subject, [(dialect.literal(key), code) for key, code in table.items()])

    text = _read(layers, dialect.to_text, name)
    spaced = layers.column(_replace(dialect, text, _SPACES, " "))
    visible = _replace(dialect, spaced, _ZERO_WIDTH, "")
    trimmed = layers.column(fill("TRIM(REPLACE({}, '  ', ' '))", visible))
    attempts = [look_up(text, codes.exact)]
    if codes.trimmed:
        attempts.append(look_up(trimmed, codes.trimmed))
    if codes.numbers:
        value = fill(dialect.parse_number, trimmed)
        by_number = case(value, [(number(key), code) for key, code in codes.numbers.items()])
        if not codes.reads_text_as_number:
            is_numeric = _read(layers, dialect.is_numeric, name)
            by_number = fill("CASE WHEN {} THEN {} END", is_numeric, by_number)
        attempts.append(by_number)
    return layers.column(fill("COALESCE({}, NULL)", join(", ", attempts)))
