"""Write a rule as one SQL query: read and check a row's inputs, decide, and name the decision."""

from collections.abc import Sequence

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels
from distroc.errors import Arg, InputError, LimitError, listing
from distroc.export import SIGNATURE
from distroc.export.dialects import DIALECTS, Dialect
from distroc.export.names import SegmentCodes, arrange, class_of_column, default_columns
from distroc.export.sql_layers import (
    TABLE,
    Expression,
    Layers,
    Vector,
    case,
    case_lines,
    fill,
    join,
    number,
)
from distroc.limits import MAX_AMOUNT, MAX_SQL_CLASSES, MAX_SQL_NUMBERS
from distroc.rules.cut_points import CutPoints, find_cut_points
from distroc.rules.rule import Rule

_ONE_COLUMN_HINT = (
    "-- If one column scores both classes, export with that column alone, for a short CASE."
)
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
    database = find_dialect(dialect)
    _check_size(rule)
    names = default_columns(rule, tuned) if columns is None else arrange(rule, tuned, columns)
    extra_columns = {"segment": segment, "amount": amount}
    check_output(output)
    check_names(database, [*names, *(extra_columns[need] for need in rule.needs)], [output])

    layers = Layers(database)
    cut_points = None
    if len(names) == 1:
        scored_class = class_of_column(rule, tuned, names[0]) if rule.kind.has_columns else 0
        cut_points = find_cut_points(rule, scored_class)
    if cut_points:
        decision = _decide_by_cut_points(layers, rule, cut_points, names[0], segment)
    else:
        decision = _decide_by_stages(layers, rule, tuned, names, segment, amount)
    query = layers.select(decision, database.quote(output), source_of(database, table, [output]))
    if len(names) == 2 and not rule.kind.negated and "amount" not in rule.needs:
        query = f"{_ONE_COLUMN_HINT}\n{query}"
    return with_heading(query, rule.kind)


def with_heading(query: str, kind: ScoreKind) -> str:
    return f"-- A decision rule for scores of the kind {kind!r}, {SIGNATURE}.\n{query}\n"


def source_of(dialect: Dialect, table: str | Sequence[str], outputs: Sequence[str]) -> str:
    """Return what follows FROM: the table, and a guard against columns named like the outputs."""
    names = [dialect.quote(output) for output in outputs]
    ones = ", ".join(f"1 AS {name}" for name in names)
    test = f"{names[0]} = 1" if len(names) == 1 else f"1 IN ({', '.join(names)})"
    return (
        f"{_table_name(dialect, table)} AS {TABLE}\n"
        "-- If the table already has the output column, its name is ambiguous here and the query\n"
        "-- fails. Export the rule with another name for the output.\n"
        f"CROSS JOIN (SELECT {ones}) AS distroc_output WHERE {test}"
    )


def read_in_place(dialect: Dialect, name: str, kind: ScoreKind) -> tuple[Expression, Expression]:
    """Return a lone score as a number, and a test that holds if it is invalid but not NULL."""
    column = f"{TABLE}.{dialect.quote(name)}"
    score = fill(dialect.cast, column)
    is_invalid = fill("NOT " + _validity_test(kind, n_columns=1), score)
    if dialect.may_cast:
        is_invalid = fill("NOT ({}) OR {}", fill(dialect.may_cast, column), is_invalid)
    return score, is_invalid


def _decide_by_cut_points(
    layers: Layers, rule: Rule, cut_points: Sequence[CutPoints], name: str, segment: str
) -> Expression:
    """Return one CASE that compares the score with thresholds. A NULL score meets no branch."""
    dialect = layers.dialect
    if "segment" in rule.needs:
        score = _read_number(layers, name)
        is_invalid = fill("NOT " + _validity_test(rule.kind, n_columns=1), score)
        conditions = [[test] for test in _segment_tests(layers, rule.space.segments, segment)]
    else:
        score, is_invalid = read_in_place(dialect, name, rule.kind)
        conditions = [[]]

    actions = _action_literals(dialect, rule.space.actions)
    branches = [(is_invalid, "NULL")]
    for condition, cuts in zip(conditions, cut_points, strict=True):
        tests = [fill("{} <= {}", score, number(threshold)) for threshold in cuts.thresholds]
        if tests:
            tests.append(fill("{} > {}", score, number(cuts.thresholds[-1])))
        else:
            tests.append(fill("{} IS NOT NULL", score))
        for test, action in zip(tests, cuts.actions, strict=True):
            branches.append((join(" AND ", [*condition, test]), actions[action]))
    return case_lines(branches)


def _segment_tests(layers: Layers, segments: Labels, name: str) -> Vector:
    """Return a test for each segment, which shows its name to the reader."""
    dialect = layers.dialect
    literals = [dialect.literal(str(segment)) for segment in segments]
    spelled = _by_index(_read_segment(layers, segments, name), literals)
    column = layers.column(fill(dialect.to_text, spelled))
    return [fill("{} = {}", column, literal) for literal in literals]


def _decide_by_stages(
    layers: Layers,
    rule: Rule,
    tuned: Sequence[str],
    names: Sequence[str],
    segment: str,
    amount: str,
) -> Expression:
    """Return the decision that the rule's own arithmetic gives, or NULL for an invalid input."""
    scores, tests = _read_scores(layers, rule, tuned, names)
    if "amount" in rule.needs:
        value = _read_number(layers, amount)
        is_valid = fill("{} BETWEEN 0 AND {}", value, number(MAX_AMOUNT))
        layers.amount = layers.column(_zero_unless(is_valid, value))
        tests.append(is_valid)
    if "segment" in rule.needs:
        layers.segment = _read_segment(layers, rule.space.segments, segment)
        tests.append(fill("{} IS NOT NULL", layers.segment))

    actions = _action_literals(layers.dialect, rule.space.actions)
    action = _by_index(rule.export(layers, scores), actions)
    return fill("CASE WHEN {} THEN {} END", join(" AND ", tests), action)


def _by_index(index: Expression, literals: Sequence[str]) -> Expression:
    return case(index, [(str(place), literal) for place, literal in enumerate(literals)])


def find_dialect(name: str | None) -> Dialect:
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


def check_output(output: object) -> None:
    if not isinstance(output, str) or not output:
        raise InputError(
            Arg("output", output, flag="--output-column"), " must be the name of a column."
        )


def check_names(dialect: Dialect, inputs: Sequence[str], outputs: Sequence[str]) -> None:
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
    for output in outputs:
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


def _action_literals(dialect: Dialect, actions: Labels) -> list[str]:
    """Return each action's literal. Actions of mixed types all become text."""
    if len({type(action) for action in actions}) > 1:
        actions = tuple(str(action) for action in actions)
    return [
        number(action) if isinstance(action, float) else dialect.literal(action)
        for action in actions
    ]


def _read(layers: Layers, template: str, name: str) -> Expression:
    return layers.column(fill(template, f"{TABLE}.{layers.dialect.quote(name)}"))


def _read_number(layers: Layers, name: str) -> Expression:
    return _read(layers, layers.dialect.to_number, name)


def _zero_unless(is_valid: Expression, value: Expression) -> Expression:
    """Keep an invalid input out of the arithmetic, where it could fail the whole query."""
    return fill("CASE WHEN {} THEN {} ELSE 0 END", is_valid, value)


def _validity_test(kind: ScoreKind, n_columns: int) -> str:
    if not kind.multiplies:
        return "({0} <= 0 OR -{0} < 0)"  # NaN fails, also where it sorts above all numbers
    return "({} BETWEEN 0 AND 1)" if n_columns == 1 else "({} BETWEEN 0 AND 1e300)"


def _read_scores(
    layers: Layers, rule: Rule, tuned: Sequence[str], names: Sequence[str]
) -> tuple[Vector, Vector]:
    """Return the scores that the rule takes, and the tests that their columns must pass."""
    test = _validity_test(rule.kind, len(names))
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
