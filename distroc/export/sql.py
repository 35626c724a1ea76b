"""A rule as one query. Each step adds columns to the one before."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from sqlglot import Dialect, exp

from distroc.data.labels import Label
from distroc.data.rows import MAX_AMOUNT
from distroc.errors import Arg, InputError, LimitError, listing
from distroc.export import SIGNATURE
from distroc.kernels.arrays import Floats
from distroc.rules.rule import Rule

MAX_CLASSES = 100  # for which the steps' columns stay within the limits of databases
MAX_TERMS = 100_000
_HUGE = 1e200  # it stands for infinity, which SQL lacks, and leaves room for products
_LEAST_EXPONENT = -500  # PostgreSQL raises an error where a result would round to 0
_TINY = 1e-300
# These can leave columns out of a star. The others get a subquery for each row.
_WITH_EXCEPT = {"bigquery", "clickhouse", "databricks", "duckdb", "redshift", "snowflake"}

Node: TypeAlias = Any  # of sqlglot's tree, whose base class has changed its name
Values = list[exp.Column]


def _number(value: float) -> Node:
    """With an exponent, without which some databases take it for a decimal."""
    return exp.Literal.number(np.format_float_scientific(value, unique=True, trim="0"))


def _sum(terms: Iterable[Node]) -> Node:
    terms = list(terms)
    return reduce(lambda a, b: exp.Add(this=a, expression=b), terms) if terms else _number(0)


def _case(cases: Iterable[tuple[Node, Node]], otherwise: Node | None = None) -> Node:
    return exp.Case(ifs=[exp.If(this=test, true=then) for test, then in cases], default=otherwise)


def _literal(label: Label, as_text: bool = False) -> Node:
    return exp.Literal.string(str(label)) if as_text else exp.convert(label)


class _Query:
    def __init__(self, dialect: str) -> None:
        self.is_sqlite = dialect == "sqlite"
        self.steps: list[list[exp.Alias]] = []
        self.segment = self.amount = exp.column("unused")

    def step(self, nodes: Iterable[Node]) -> Values:
        name = f"distroc_{len(self.steps) + 1}"
        named = [
            exp.Alias(this=n, alias=exp.to_identifier(f"{name}_{at}")) for at, n in enumerate(nodes)
        ]
        self.steps.append(named)
        return [exp.column(own.alias) for own in named]

    def plus(self, values: Values, numbers: Floats | float) -> Values:
        pairs = zip(values, np.broadcast_to(numbers, len(values)), strict=True)
        return self.step(value + _number(number) for value, number in pairs)

    def times(self, values: Values, numbers: Floats | float) -> Values:
        def scaled(value: exp.Column, number: float) -> Node:
            if not 0 < abs(number) < 1:
                return value * _number(number)
            is_tiny = exp.Abs(this=value.copy()) < _number(max(1e-320 / abs(number), _TINY))
            return _case([(is_tiny, _number(0))], value * _number(number))

        return self.step(map(scaled, values, np.broadcast_to(numbers, len(values))))

    def add(self, values: Values, others: Values) -> Values:
        return self.step(value + other for value, other in zip(values, others, strict=True))

    def times_amount(self, values: Values) -> Values:
        return self.step(value * self.amount for value in values)

    def product(self, values: Values, matrix: Floats) -> Values:
        def dot(numbers: Floats) -> Node:
            return _sum(own * _number(n) for own, n in zip(values, numbers, strict=True) if n)

        if matrix.ndim == 2:
            return self.step(map(dot, matrix.T))
        return self.step(
            _case((self.segment.eq(at), dot(own)) for at, own in enumerate(by_segment))
            for by_segment in matrix.transpose(2, 0, 1)
        )

    def log(self, values: Values) -> Values:
        return self.step(
            _case([(own > 0, exp.Ln(this=own.copy()))], _number(-_HUGE)) for own in values
        )

    def _highest(self, values: Values) -> exp.Column:
        first, *others = (value.copy() for value in values)
        if self.is_sqlite:
            return self.step([exp.Max(this=first, expressions=others)])[0]
        return self.step([exp.Greatest(this=first, expressions=others, ignore_nulls=False)])[0]

    def centred(self, values: Values) -> Values:
        high, low = _number(_HUGE), _number(-_HUGE)
        values = self.step(
            _case([(own > high, high.copy()), (own < low, low.copy())], own.copy())
            for own in values
        )
        highest = self._highest(values)
        return self.step(value - highest for value in values)

    def softmax(self, values: Values) -> Values:
        powers = self.step(
            _case([(own > _LEAST_EXPONENT, exp.Exp(this=own.copy()))], _number(0)) for own in values
        )
        (total,) = self.step([_sum(power.copy() for power in powers)])
        return self.step(
            exp.Div(this=own.copy(), expression=total.copy(), typed=True) for own in powers
        )

    def argmax(self, values: Values) -> Values:
        highest = self._highest(values)
        return self.step(
            [_case((own >= highest, exp.convert(at)) for at, own in enumerate(values))]
        )

    def bucketize(self, values: Values, thresholds: Floats) -> Values:
        cases = ((values[0] <= _number(own), exp.convert(at)) for at, own in enumerate(thresholds))
        return self.step([_case(cases, exp.convert(len(thresholds)))])


def write(
    rule: Rule,
    dialect: str | None = None,
    table: str | Sequence[str] = "scores",
    columns: Sequence[str] | None = None,
    segment: str = "segment",
    amount: str = "amount",
) -> str:
    try:
        language = Dialect.get_or_raise(dialect)
    except ValueError as error:
        raise InputError(Arg("dialect", dialect), f" is not known to sqlglot. {error}") from None
    n_terms = sum(np.size(numbers) for stage in rule.stages for numbers in vars(stage).values())
    if (
        len(rule.space.actions) > MAX_CLASSES + 1
        or len(rule.space.classes) > MAX_CLASSES
        or n_terms > MAX_TERMS
    ):
        raise LimitError(
            f"a query is limited to {MAX_CLASSES} classes, and to {MAX_TERMS:,} numbers in the "
            "rule. Export this one to Python or ONNX."
        )
    query = _Query(name := type(language).__name__.lower())
    values, is_valid = _read(query, rule, _score_columns(rule, columns), segment, amount)
    (index,) = rule.export(query, values)
    actions = rule.space.actions
    as_text = len(set(map(type, actions))) > 1
    choice = _case((index.eq(at), _literal(own, as_text)) for at, own in enumerate(actions))
    decision = _case([(is_valid.eq(1), choice)])
    nest = _in_layers if name in _WITH_EXCEPT else _for_each_row
    text = nest(query.steps, decision, _table(table)).sql(language, pretty=True)
    return f"-- A decision rule for scores of the kind {rule.kind!r}, {SIGNATURE}.\n{text}\n"


def _table(name: str | Sequence[str]) -> exp.Table:
    parts = name.split(".") if isinstance(name, str) else list(name)
    if not 0 < len(parts) <= 3 or not all(parts):
        raise InputError(Arg("table", name), " must be a name, like 'scores' or 'schema.scores'.")
    catalog, schema, own = [None, None, *parts][-3:]
    return exp.table_(str(own), schema, catalog, quoted=True, alias=exp.to_identifier("distroc_0"))


def _score_columns(rule: Rule, columns: Sequence[str] | None) -> list[str]:
    labels, kind = rule.space.classes, rule.kind
    if columns is None:
        return list(map(str, labels)) if kind.has_columns else ["score"]
    names = [columns] if isinstance(columns, str) else list(map(str, columns))
    allowed = [len(labels)] * kind.has_columns
    allowed += [1] * (not kind.has_columns or (len(labels) == 2 and not kind.negated))
    if len(names) not in allowed or len(set(names)) < len(names):
        what = f"a column for each of {listing(labels)}" if kind.has_columns else "one column"
        raise InputError(Arg("columns", names), f" must name {what}.")
    return names


def _read(
    query: _Query, rule: Rule, names: list[str], segment: str, amount: str
) -> tuple[Values, exp.Column]:
    """The scores, with 0 for any that is not valid; and whether the row's inputs all are."""

    def column(name: str) -> exp.Column:
        return exp.column(exp.to_identifier(name, quoted=True), "distroc_0")

    def number(name: str) -> Node:
        """SQLite would read empty text, or any other, as 0."""
        cast = exp.cast(column(name), "double")
        return _case([(cast.eq(column(name)), cast.copy())]) if query.is_sqlite else cast

    inputs = [*map(number, names), *[number(amount)] * ("amount" in rule.needs)]
    if "segment" in rule.needs:
        known = enumerate(rule.space.segments)
        inputs.append(
            _case((column(segment).eq(_literal(own)), exp.convert(at)) for at, own in known)
        )
    read = query.step(inputs)
    query.amount, query.segment = read[min(len(names), len(read) - 1)], read[-1]

    def is_number(value: exp.Column) -> Node:
        if rule.kind.multiplies:
            return value.between(0, 1 if len(names) == 1 else _number(1e300))
        return exp.paren(
            exp.or_(value <= 0, -value < 0)
        )  # NaN fails this, also where it is the greatest

    tests = list(map(is_number, read[: len(names)]))
    tests += [query.amount.between(0, _number(MAX_AMOUNT))] * ("amount" in rule.needs)
    tests += [query.segment >= 0] * ("segment" in rule.needs)
    (is_valid,) = query.step(
        [_case([(exp.and_(*tests, wrap=False), exp.convert(1))], exp.convert(0))]
    )
    scores: list[Node] = [own.copy() for own in read[: len(names)]]
    if len(names) == 1 and rule.kind.has_columns:
        scores.insert(0, _number(1) - scores[0] if rule.kind.multiplies else _number(0))
    return query.step(_case([(is_valid.eq(1), own)], _number(0)) for own in scores), is_valid


def _in_layers(steps: list[list[exp.Alias]], decision: Node, table: exp.Table) -> exp.Select:
    added = [exp.column(own.alias) for step in steps for own in step]
    query = exp.select(exp.Star(except_=added), decision.as_("decision"), copy=False)
    source: exp.Table | str = table
    for number, step in enumerate(steps, 1):
        layer = exp.select("*", *step, copy=False).from_(source, copy=False)
        query.with_(source := f"distroc_{number}", layer, copy=False)
    return query.from_(source, copy=False)


def _for_each_row(steps: list[list[exp.Alias]], decision: Node, table: exp.Table) -> exp.Select:
    """The limit keeps a database from writing each step out within the next, ever more often."""
    inner, needed, layers = exp.select(decision, copy=False), set[str](), []
    needed |= {own.name for own in decision.find_all(exp.Column)}
    for step in reversed(steps):
        needed -= {own.alias for own in step}
        layers.append(exp.select(*sorted(needed), *step, copy=False))
        needed |= {c.name for own in step for c in own.find_all(exp.Column) if not c.table}
    for number, layer in enumerate(reversed(layers), 1):
        if number > 1:
            layer.from_(f"distroc_{number - 1}", copy=False)
        inner.with_(f"distroc_{number}", layer.limit(1, copy=False), copy=False)
    inner.from_(f"distroc_{len(steps)}", copy=False)
    chosen = exp.Alias(this=exp.Subquery(this=inner), alias=exp.to_identifier("decision"))
    return exp.select("distroc_0.*", chosen, copy=False).from_(table, copy=False)
