"""Measures and constraints as users write them. The text is parsed, never evaluated."""

import re
from dataclasses import dataclass

import numpy as np

from distroc.data.labels import Label, LabelIndex
from distroc.errors import InputError, suggestion
from distroc.goals.measures import DEFINITIONS, Confusions, Measure
from distroc.kernels.arrays import Floats

# Values this close, relative to their size, are equal: they differ by rounding alone.
TOLERANCE = 1e-12
_UNDEFINED_MISS = 3.0  # more than any defined value can miss by

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LABEL = rf'\s*+({_QUOTED}|[^"\[\],]++)\s*+'
_MEASURE = rf"\s*+(\w++)\s*+(?:\[{_LABEL}(?:,{_LABEL})?\])?\s*+"
_NUMBER = r"([-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++))(?:[eE]([-+]?[0-9]{1,3}))?"
_CONSTRAINT = rf"{_MEASURE}(>=|<=|>|<|≥|≤)\s*+{_NUMBER}\s*+(%?)\s*+"
_QUOTING = "A label with a comma, a bracket or a quote goes in double quotes."


@dataclass(frozen=True)
class Constraint:
    measure: Measure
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


def parse_measure(text: str, classes: LabelIndex) -> Measure:
    parts = re.fullmatch(_MEASURE, text, re.DOTALL)
    if parts is None:
        raise InputError(
            f"the measure {text!r} cannot be read. Write it like 'accuracy' or "
            f"'recall[{quote(classes.labels[0])}]'. {_QUOTING}"
        )
    return _measure(text, classes, *parts.groups())


def parse_constraint(text: object, classes: LabelIndex) -> Constraint:
    parts = re.fullmatch(_CONSTRAINT, text, re.DOTALL) if isinstance(text, str) else None
    if parts is None:
        raise InputError(
            f"the constraint {text!r} cannot be read. Write one measure, >= or <=, and a number, "
            f"like 'recall[{quote(classes.labels[0])}] >= 0.95'. {_QUOTING}"
        )
    name, first, second, operator, digits, exponent, percent = parts.groups()
    measure = _measure(parts.string, classes, name, first, second)
    limit = float(f"{digits}e{int(exponent or 0) - 2 * len(percent)}")  # rounded only once
    if not measure.definition.lowest <= limit <= 1:
        raise InputError(
            f"the constraint {text!r} has the limit {limit:g}, but {measure.name} lies between "
            f"{measure.definition.lowest:g} and 1. Write 95% as 0.95, or with its % sign."
        )
    return Constraint(measure, {"≥": ">=", "≤": "<="}.get(operator, operator), limit)


def _measure(text: str, classes: LabelIndex, name: str, *arguments: str | None) -> Measure:
    name = name.lower()
    if name not in DEFINITIONS:
        raise InputError(f"{text!r} names no known measure. {suggestion(name, DEFINITIONS)}")
    names = [_unquote(argument) for argument in arguments if argument is not None]
    needed = DEFINITIONS[name].n_classes
    if len(names) != needed:
        example = _spell(name, classes.labels[:needed])
        raise InputError(
            f"{text!r} names {len(names)} class(es), but {name} takes {needed}, as in "
            f"{example!r}. {_QUOTING}"
        )
    positions = tuple(classes.require(label, repr(text)) for label in names)
    return Measure(name, positions, _spell(name, tuple(classes.labels[at] for at in positions)))


def _spell(name: str, labels: tuple[Label, ...]) -> str:
    return f"{name}[{', '.join(map(quote, labels))}]" if labels else name


def _unquote(argument: str) -> str:
    if not argument.startswith('"'):
        return argument.strip()
    return re.sub(r'\\(["\\])', r"\1", argument[1:-1])


def quote(label: Label) -> str:
    """A label as it is written in brackets."""
    text = str(label)
    if text and text == text.strip() and not set(text) & set('"[],'):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
