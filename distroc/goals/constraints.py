"""Measures and constraints as users write them. The text is parsed, never evaluated."""

import re
from dataclasses import dataclass

import numpy as np

from distroc.data.labels import DecisionSpace, LabelIndex
from distroc.errors import InputError, suggestion
from distroc.goals.confusion import Confusions, Population
from distroc.goals.measures import MEASURES, Measure, quote
from distroc.goals.objectives import TOLERANCE, Objective
from distroc.kernels.arrays import Floats

_UNDEFINED_MISS = 3.0  # more than any defined value can miss by

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LABEL = rf'\s*+({_QUOTED}|[^"\[\],]++)\s*+'
_MEASURE = rf"\s*+(\w++)\s*+(?:\[{_LABEL}(?:,{_LABEL})?\])?\s*+"
_NUMBER = r"([-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++))(?:[eE]([-+]?[0-9]{1,3}))?"
_CONSTRAINT = rf"{_MEASURE}(>=|<=|>|<|≥|≤)\s*+{_NUMBER}\s*+(%?)\s*+"
_QUOTING = "A label with a comma, a bracket or a quote goes in double quotes."


@dataclass(frozen=True)
class Constraint:
    measure: Objective
    operator: str
    limit: float

    def __str__(self) -> str:
        return f"{self.measure.text} {self.operator} {self.limit!r}"

    @property
    def is_floor(self) -> bool:
        return self.operator.startswith(">")

    def shortfall(self, at: Confusions) -> Floats:
        """Below 0 where the constraint holds with room to spare."""
        return (self.limit - self.measure(at)) * (1 if self.is_floor else -1)

    def forms(self, population: Population) -> list[Floats]:
        """Those that are at most 0 where it holds; none if it has no such form."""
        ratios, sign = self.measure.ratios(population), 1 if self.is_floor else -1
        # A ceiling on the least of several ratios binds no single one.
        binding = ratios if sign != self.measure.sign or len(ratios) == 1 else []
        return [sign * ratio.shortfall(self.limit) for ratio in binding]

    def miss(self, values: Floats) -> Floats:
        """How far each value falls short: exactly 0 where the constraint holds."""
        short = self.limit - values if self.is_floor else values - self.limit
        rounding = TOLERANCE * abs(self.limit)
        holds = short <= rounding if self.operator.endswith("=") else short < -rounding
        missed = np.nan_to_num(np.maximum(short, TOLERANCE), nan=_UNDEFINED_MISS)
        return np.where(holds, 0.0, missed)

    def least_miss(self, low: Floats, high: Floats) -> Floats:
        """A lower bound on `miss`, for values between `low` and `high` but for rounding."""
        nearest = high + TOLERANCE * abs(high) if self.is_floor else low - TOLERANCE * abs(low)
        return self.miss(nearest)


def parse_measure(text: str, space: DecisionSpace) -> Measure:
    parts = re.fullmatch(_MEASURE, text, re.DOTALL)
    if parts is None:
        raise InputError(
            f"the measure {text!r} cannot be read. Write it like 'accuracy' or "
            f"'recall[{quote(space.classes[0])}]'. {_QUOTING}"
        )
    return _measure(text, space, *parts.groups())


def parse_constraint(text: object, space: DecisionSpace) -> Constraint:
    parts = re.fullmatch(_CONSTRAINT, text, re.DOTALL) if isinstance(text, str) else None
    if parts is None:
        raise InputError(
            f"the constraint {text!r} cannot be read. Write one measure, >= or <=, and a number, "
            f"like 'recall[{quote(space.classes[0])}] >= 0.95'. {_QUOTING}"
        )
    name, first, second, operator, digits, exponent, percent = parts.groups()
    measure = _measure(parts.string, space, name, first, second)
    limit = float(f"{digits}e{int(exponent or 0) - 2 * len(percent)}")  # rounded only once
    if not measure.lowest <= limit <= 1:
        raise InputError(
            f"the constraint {text!r} has the limit {limit:g}, but {measure.name} lies between "
            f"{measure.lowest:g} and 1. Write 95% as 0.95, or with its % sign."
        )
    return Constraint(measure, {"≥": ">=", "≤": "<="}.get(operator, operator), limit)


def _measure(text: str, space: DecisionSpace, name: str, *arguments: str | None) -> Measure:
    if (measure := MEASURES.get(name := name.lower())) is None:
        raise InputError(f"{text!r} names no known measure. {suggestion(name, MEASURES)}")
    names = [_unquote(argument) for argument in arguments if argument is not None]
    if len(names) != (needed := len(measure.takes)):
        raise InputError(
            f"{text!r} names {len(names)} class(es), but {name} takes {needed}, as in "
            f"{measure(space, tuple(range(needed))).text!r}. {_QUOTING}"
        )
    pairs = zip(measure.choices(space), names, strict=True)
    return measure(
        space, tuple(LabelIndex(choices).require(label, repr(text)) for choices, label in pairs)
    )


def _unquote(argument: str) -> str:
    if not argument.startswith('"'):
        return argument.strip()
    return re.sub(r'\\(["\\])', r"\1", argument[1:-1])
