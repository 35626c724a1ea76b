"""Build a rule's arithmetic as nested SELECTs, each of which adds columns to the one inside."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from distroc.export.dialects import Dialect
from distroc.kernels.arrays import Floats

TABLE = "distroc_0"  # the alias of the user's table
_HUGE = 1e200  # stands for infinity, which some databases lack, and leaves room for products
_LEAST_EXPONENT = -500  # PostgreSQL raises an error where a result would round to 0
_TINY = 1e-300


@dataclass(frozen=True)
class Expression:
    text: str
    uses: frozenset[str] = frozenset()  # the added columns that it reads


Vector = list[Expression]


def fill(template: str, *parts: Expression | str) -> Expression:
    """Return the expression that has the parts in the template's braces."""
    texts = [part if isinstance(part, str) else part.text for part in parts]
    uses = [part.uses for part in parts if isinstance(part, Expression)]
    return Expression(template.format(*texts), frozenset().union(*uses))


def join(separator: str, parts: Iterable[Expression]) -> Expression:
    listed = list(parts)
    return fill(separator.join(["{}"] * len(listed)), *listed)


def case(subject: Expression, results: Iterable[tuple[Expression | str, object]]) -> Expression:
    """Return the result beside the first value that equals the subject, or else NULL."""
    branches = [
        fill("WHEN {} THEN {}", value, result if isinstance(result, Expression) else str(result))
        for value, result in results
    ]
    return fill("CASE {} {} END", subject, join(" ", branches))


def case_lines(branches: Iterable[tuple[Expression, str]]) -> Expression:
    """Return the result beside the first test that holds, or else NULL, with a line for each."""
    lines = [fill("    WHEN {} THEN {}", test, result) for test, result in branches]
    return fill("CASE\n{}\n  END", join("\n", lines))


def number(value: float) -> str:
    """Write a number with an exponent, without which some databases take it for a decimal."""
    return np.format_float_scientific(float(value), unique=True, trim="0")


class Layers:
    """Implements `Operations`. An expression becomes a column only if it is used more than once.

    Each column goes into the innermost SELECT that has its inputs. That keeps the nesting shallow.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.layers: list[dict[str, Expression]] = []  # innermost first
        self.segment = Expression("NULL")
        self.amount = Expression("NULL")
        self._depths: dict[str, int] = {}
        self._columns: dict[Expression, Expression] = {}

    def column(self, expression: Expression) -> Expression:
        """Add a column that holds the expression, and return a reference to it."""
        if expression.text in self._depths:
            return expression
        if expression not in self._columns:
            depth = max((self._depths[name] + 1 for name in expression.uses), default=0)
            if depth == len(self.layers):
                self.layers.append({})
            name = f"distroc_{depth + 1}_{len(self.layers[depth])}"
            self.layers[depth][name] = expression
            self._depths[name] = depth
            self._columns[expression] = Expression(name, frozenset([name]))
        return self._columns[expression]

    def _as_columns(self, values: Iterable[Expression]) -> Vector:
        return [self.column(value) for value in values]

    def _shared(self, expression: Expression) -> Expression:
        """Compute once what all of a row's values need, if the database can spare a layer."""
        return expression if self.dialect.limits_nesting else self.column(expression)

    def _highest(self, values: Vector) -> Expression:
        return fill("{}({})", self.dialect.greatest, join(", ", values))

    def plus(self, values: Vector, numbers: Floats | float) -> Vector:
        pairs = zip(values, np.broadcast_to(numbers, len(values)), strict=True)
        return [fill("({} + {})", value, number(term)) for value, term in pairs]

    def times(self, values: Vector, numbers: Floats | float) -> Vector:
        products = []
        for value, factor in zip(values, np.broadcast_to(numbers, len(values)), strict=True):
            if self.dialect.fails_on_underflow and 0 < abs(factor) < 1:
                least = number(max(1e-320 / abs(factor), _TINY))
                template = "CASE WHEN ABS({0}) < {1} THEN 0 ELSE {0} * {2} END"
                products.append(fill(template, self.column(value), least, number(factor)))
            else:
                products.append(fill("{} * {}", value, number(factor)))
        return products

    def add(self, values: Vector, others: Vector) -> Vector:
        return [fill("({} + {})", *pair) for pair in zip(values, others, strict=True)]

    def times_amount(self, values: Vector) -> Vector:
        return [fill("{} * {}", value, self.amount) for value in values]

    def product(self, values: Vector, matrix: Floats) -> Vector:
        columns = self._as_columns(values)
        if matrix.ndim == 2:
            return [_dot(columns, factors) for factors in matrix.T]
        products = []
        for by_segment in matrix.transpose(2, 0, 1):
            sums = [(str(code), _dot(columns, factors)) for code, factors in enumerate(by_segment)]
            products.append(case(self.segment, sums))
        return products

    def log(self, values: Vector) -> Vector:
        return [fill("COALESCE(LN(NULLIF({}, 0)), {})", value, number(-_HUGE)) for value in values]

    def centred(self, values: Vector) -> Vector:
        columns = []
        for value in values:
            floored = fill("{}({}, {})", self.dialect.greatest, value, number(-_HUGE))
            clipped = fill("{}({}, {})", self.dialect.least, floored, number(_HUGE))
            columns.append(self.column(clipped))
        highest = self._shared(self._highest(columns))
        return [fill("({} - {})", column, highest) for column in columns]

    def softmax(self, values: Vector) -> Vector:
        # This is EXP(x) above the least exponent, and else 0, with x written only once.
        template = "COALESCE(EXP(NULLIF({0}({1}, {2}), {2})), 0)"
        least = number(_LEAST_EXPONENT)
        powers = self._as_columns(
            fill(template, self.dialect.greatest, value, least) for value in values
        )
        total = self._shared(fill("({})", join(" + ", powers)))
        return [fill("{} / {}", power, total) for power in powers]

    def argmax(self, values: Vector) -> Expression:
        columns = self._as_columns(values)
        return case(self._highest(columns), [(value, k) for k, value in enumerate(columns)])

    def bucketize(self, values: Vector, thresholds: Floats) -> Expression:
        raise AssertionError("a rule of thresholds is written from its cut points")

    def select(self, result: Expression, name: str, source: str) -> str:
        """Return a query for the columns of `TABLE` and the result. `source` follows FROM."""
        if not self.layers:
            return select_beside({name: result}, source)
        if self.dialect.exclude is None:
            return _select([f"{TABLE}.*", f"({self._for_one_row(result)}) AS {name}"], source)
        star = f"{TABLE}.*"
        for depth, layer in enumerate(self.layers, 1):
            query = _select([star, *_definitions(layer)], source)
            source = f"({query}) AS distroc_{depth}"
            star = "*"
        added = ", ".join(self._depths)
        return _select([f"* {self.dialect.exclude} ({added})", f"{result.text} AS {name}"], source)

    def _for_one_row(self, result: Expression) -> str:
        """Return a scalar subquery, for a database that cannot leave columns out of `*`."""
        # A layer passes on only what later ones use, since the number of columns is limited.
        needed = set(result.uses)
        select_lists: list[list[str]] = []
        for layer in reversed(self.layers):
            needed -= set(layer)
            select_lists.insert(0, [*sorted(needed), *_definitions(layer)])
            needed = needed.union(*(expression.uses for expression in layer.values()))

        source = None
        for depth, columns in enumerate(select_lists, 1):
            # Without a limit, the database would write each layer out within the next.
            source = f"({_select(columns, source)}\nLIMIT 1) AS distroc_{depth}"
        return _select([result.text], source)


def select_beside(results: dict[str, Expression], source: str) -> str:
    """Return a query for the columns of `TABLE` and for results that read only those."""
    return _select([f"{TABLE}.*", *_definitions(results)], source)


def _dot(columns: Vector, factors: Floats) -> Expression:
    pairs = zip(columns, factors, strict=True)
    terms = [fill("{} * {}", column, number(factor)) for column, factor in pairs if factor]
    return fill("({})", join(" + ", terms)) if terms else Expression(number(0))


def _definitions(layer: dict[str, Expression]) -> list[str]:
    return [f"{expression.text} AS {name}" for name, expression in layer.items()]


def _select(columns: Sequence[str], source: str | None) -> str:
    """Write a SELECT. Inner ones are not indented, since a label may hold a line break."""
    query = "SELECT\n  " + ",\n  ".join(columns)
    return query if source is None else f"{query}\nFROM {source}"
