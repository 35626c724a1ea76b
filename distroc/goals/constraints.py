"""Measures and constraints as users write them. The text is parsed, never evaluated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distroc.data.labels import DecisionSpace, LabelIndex, folded
from distroc.errors import Arg, InputError, Term, listing, suggestion
from distroc.goals.confusion import Confusions, Population
from distroc.goals.measures import MEASURES, Measure, quote
from distroc.goals.objectives import TOLERANCE, Cost, Objective, Ratio
from distroc.goals.segments import Gap, InSegment
from distroc.kernels.arrays import Floats

_UNDEFINED_MISS = 3.0  # more than any defined value can miss by

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LABEL = rf'\s*+({_QUOTED}|[^"\[\],]++)\s*+'
_MEASURE = rf"\s*+(\w++)\s*+(?:\[{_LABEL}(?:,{_LABEL})?\])?\s*+"
_NUMBER = r"([-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++))(?:[eE]([-+]?[0-9]{1,3}))?"
_SUBJECT = rf"(\s*+(?i:gap)\s*+\()?{_MEASURE}(?(1)\)\s*+)"
_WHERE = rf'(?:(?i:in)\s++({_QUOTED}|[^"]++)\s*+)?'
_CONSTRAINT = rf"{_SUBJECT}(>=|<=|>|<|≥|≤)\s*+{_NUMBER}\s*+(%?)\s*+{_WHERE}"
_EACH = "each segment"
_QUOTING = "A label with a comma, a bracket or a quote goes in double quotes."


@dataclass(frozen=True)
class Constraint:
    measure: Objective
    operator: str
    limit: float
    in_each: bool = False  # whether it was written once, for all segments

    def __str__(self) -> str:
        return self._text(self.measure.suffix if isinstance(self.measure, InSegment) else "")

    @property
    def written(self) -> str:
        return self._text(f" in {_EACH}") if self.in_each else str(self)

    @property
    def without_limit(self) -> str:
        return self.written.replace(f"{self.operator} {self.limit!r}", f"{self.operator[0]}=")

    def _text(self, suffix: str) -> str:
        subject = self.measure.pooled if suffix else self.measure
        return f"{subject.text} {self.operator} {self.limit!r}{suffix}"

    @property
    def is_floor(self) -> bool:
        return self.operator.startswith(">")

    @property
    def binds_each_part(self) -> bool:
        """Of a measure that is the worst of several. A ceiling on the least binds no single one."""
        return self.is_floor == (self.measure.sign < 0)

    def shortfall(self, at: Confusions) -> Floats:
        """Below 0 where the constraint holds with room to spare."""
        return (self.limit - self.measure(at)) * (1 if self.is_floor else -1)

    def ratios(self, population: Population) -> list[Ratio]:
        """Those that must each meet the limit; none if it has no such form."""
        ratios = self.measure.ratios(population)
        return ratios if self.binds_each_part or len(ratios) == 1 else []

    def forms(self, population: Population) -> list[Floats]:
        """Those that are at most 0 where it holds."""
        sign = 1 if self.is_floor else -1
        return [sign * ratio.shortfall(self.limit) for ratio in self.ratios(population)]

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


def is_cost(name: object) -> bool:
    return isinstance(name, str) and name.strip().lower() == "cost"


def parse_measure(text: str, space: DecisionSpace) -> Measure:
    if is_cost(text):
        raise InputError("the measure 'cost' needs ", Arg("costs"), ".")
    parts = re.fullmatch(_MEASURE, text, re.DOTALL)
    if parts is None:
        raise InputError(
            f"the measure {text!r} cannot be read. Write it like 'accuracy' or "
            f"'recall[{quote(space.classes[0])}]'. {_QUOTING}"
        )
    return _measure(text, space, *parts.groups())


def parse_constraints(text: object, space: DecisionSpace, cost: Cost | None) -> list[Constraint]:
    """One, or one for each segment."""
    parts = re.fullmatch(_CONSTRAINT, text, re.DOTALL) if isinstance(text, str) else None
    if parts is None:
        raise InputError(
            f"the constraint {text!r} cannot be read. Write one measure, >= or <=, and a number, "
            f"like 'recall[{quote(space.classes[0])}] >= 0.95'. {_QUOTING}"
        )
    gap, name, first, second, operator, digits, exponent, percent, where = parts.groups()
    operator = {"≥": ">=", "≤": "<="}.get(operator, operator)
    measure: Objective | None = cost
    if not is_cost(name) or first is not None:
        measure = _measure(parts.string, space, name, first, second)
    if measure is None:
        raise InputError(f"the constraint {text!r} needs ", Arg("costs"), ".")
    if (gap or where) and not space.segments:
        raise InputError(
            f"the constraint {text!r} needs each row's segment. Give the scores ",
            Arg("segment"),
            ", and use ",
            Term("optimize", "distroc tune"),
            ": a surface counts all rows together.",
        )
    if gap:
        if where or operator.startswith(">"):
            raise InputError(f"a gap takes only a ceiling, like 'gap({measure.text}) <= 0.05'.")
        measure = Gap(measure, space.segments)
    limit = float(f"{digits}e{int(exponent or 0) - 2 * len(percent)}")  # rounded only once
    if not (measure.lowest <= limit <= measure.highest and np.isfinite(limit)):
        raise InputError(
            f"the constraint {text!r} has the limit {limit:g}, but {name.lower()} lies between "
            f"{measure.lowest:g} and {measure.highest:g}. Write 95% as 0.95, or with its % sign."
        )
    if not where:
        return [Constraint(measure, operator, limit)]
    places: Sequence[int] = range(len(space.segments))
    if not (in_each := folded(where) == _EACH):
        places = [LabelIndex(space.segments, "segment").require(_unquote(where), repr(text))]
    within = (InSegment(measure, space.segments, at) for at in places)
    return [Constraint(own, operator, limit, in_each) for own in within]


def _measure(text: str, space: DecisionSpace, name: str, *arguments: str | None) -> Measure:
    if (measure := MEASURES.get(name := name.lower())) is None:
        raise InputError(f"{text!r} names no known measure. {suggestion(name, MEASURES)}")
    names = [_unquote(argument) for argument in arguments if argument is not None]
    if len(names) != (needed := len(measure.takes)):
        raise InputError(
            f"{text!r} names {len(names)} class(es), but {name} takes {needed}, as in "
            f"{measure(space, tuple(range(needed))).text!r}. {_QUOTING}"
        )
    nouns = ["class"] * needed if space.is_square else measure.takes
    indices = map(LabelIndex, measure.choices(space), nouns)
    places = (index.require(label, repr(text)) for index, label in zip(indices, names, strict=True))
    if absent := (found := measure(space, tuple(places))).unpredicted:
        raise InputError(
            f"{found.text} is undefined, because {listing(absent)} is not among the actions "
            f"{listing(space.actions)}. Use a measure that names an action, like "
            f"'rate[{quote(absent[0])}, {quote(space.actions[-1])}]'."
        )
    return found


def _unquote(argument: str) -> str:
    if not argument.startswith('"'):
        return argument.strip()
    return re.sub(r'\\(["\\])', r"\1", argument[1:-1])
