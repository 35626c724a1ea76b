"""Measures and constraints as users write them. The text is parsed, never evaluated."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distroc.data.labels import DecisionSpace, LabelIndex, folded
from distroc.errors import Arg, InputError, Term, listing, suggestion
from distroc.goals.confusion import Confusions, Population
from distroc.goals.measures import MEASURES, Measure, quote
from distroc.goals.objectives import TOLERANCE, Cost, Objective, Ratio
from distroc.goals.segments import Gap, InSegment, in_each_segment
from distroc.kernels.arrays import Floats

_UNDEFINED_MISS = 3.0  # more than any defined value can miss by

# The quantifiers are possessive (`*+`), so that no text makes the parser backtrack for long.
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LABEL = rf'{_QUOTED}|[^"\[\],]++'
# As in `accuracy`, `recall[a]` or `rate[a, b]`.
_MEASURE = rf"""
    \s*+ (?P<name>\w++) \s*+
    (?: \[ \s*+ (?P<first>{_LABEL}) \s*+ (?: , \s*+ (?P<second>{_LABEL}) \s*+ )? \] )? \s*+
"""
# As in `recall[a] >= 95% in each segment` or `gap(recall[a]) <= 5e-2`.
_CONSTRAINT = rf"""
    (?P<gap> \s*+ (?i:gap) \s*+ \( )?  {_MEASURE}  (?(gap) \) \s*+ )
    (?P<operator> >= | <= | > | < | ≥ | ≤ ) \s*+
    (?P<digits> [-+]? (?: [0-9]++ \.? [0-9]*+ | \. [0-9]++ ) )
    (?: [eE] (?P<exponent> [-+]? [0-9]{{1,3}} ) )? \s*+
    (?P<percent>%)? \s*+
    (?: (?i:in) \s++ (?P<where> {_QUOTED} | [^"]++ ) \s*+ )?
"""
_FLAGS = re.VERBOSE | re.DOTALL
_EACH = "each segment"
_QUOTING = "A label with a comma, a bracket or a quote goes in double quotes."


@dataclass(frozen=True)
class Constraint:
    """A floor or a ceiling on a measure."""

    measure: Objective
    operator: str
    limit: float
    in_each: bool = False  # whether it was written once, for all segments

    def __str__(self) -> str:
        if isinstance(self.measure, InSegment):
            return self._inequality + self.measure.suffix
        return f"{self.measure.text} {self.operator} {self.limit!r}"

    @property
    def _inequality(self) -> str:
        """The text of a constraint within a segment, without that segment."""
        return f"{self.measure.pooled.text} {self.operator} {self.limit!r}"

    @property
    def written(self) -> str:
        """The text as the user wrote it, which may stand for one constraint in each segment."""
        return f"{self._inequality} in {_EACH}" if self.in_each else str(self)

    @property
    def without_limit(self) -> str:
        """The text without its number, such as `recall[a] >=`."""
        return self.written.replace(f"{self.operator} {self.limit!r}", f"{self.operator[0]}=")

    @property
    def is_floor(self) -> bool:
        return self.operator.startswith(">")

    @property
    def binds_each_part(self) -> bool:
        """Whether a limit on the worst of several parts is a limit on each of them.

        A floor on the lowest recall binds every recall. A ceiling on it binds no single one.
        """
        return self.is_floor == (self.measure.sign < 0)

    def shortfall(self, confusions: Confusions) -> Floats:
        """Return how far each rule falls short, which is below 0 where it has room to spare."""
        return self._shortfall_of(self.measure(confusions))

    def _shortfall_of(self, values: Floats) -> Floats:
        return self.limit - values if self.is_floor else values - self.limit

    def ratios(self, population: Population) -> list[Ratio]:
        """List the ratios that must each meet the limit; none if it cannot be put that way."""
        ratios = self.measure.ratios(population)
        return ratios if self.binds_each_part or len(ratios) == 1 else []

    def forms(self, population: Population) -> list[Floats]:
        """List the linear forms that are at most 0 where the constraint holds."""
        sign = 1 if self.is_floor else -1
        return [sign * ratio.shortfall(self.limit) for ratio in self.ratios(population)]

    def miss(self, values: Floats) -> Floats:
        """Return how far each value misses the limit, which is exactly 0 where it does not."""
        shortfall = self._shortfall_of(values)
        rounding = TOLERANCE * abs(self.limit)
        is_strict = not self.operator.endswith("=")
        holds = shortfall < -rounding if is_strict else shortfall <= rounding
        misses = np.nan_to_num(np.maximum(shortfall, TOLERANCE), nan=_UNDEFINED_MISS)
        return np.where(holds, 0.0, misses)

    def least_miss(self, low: Floats, high: Floats) -> Floats:
        """Bound `miss` from below, for values that lie between `low` and `high` up to rounding."""
        if self.is_floor:
            return self.miss(high + TOLERANCE * abs(high))
        return self.miss(low - TOLERANCE * abs(low))


def is_cost(name: object) -> bool:
    return isinstance(name, str) and name.strip().lower() == "cost"


def parse_measure(text: str, space: DecisionSpace) -> Measure:
    """Read a measure such as `recall[a]`."""
    if is_cost(text):
        raise InputError("the measure 'cost' needs ", Arg("costs"), ".")
    match = re.fullmatch(_MEASURE, text, _FLAGS)
    if match is None:
        raise InputError(
            f"the measure {text!r} cannot be read. Write it like 'accuracy' or "
            f"'recall[{quote(space.classes[0])}]'. {_QUOTING}"
        )
    return _named_measure(match, space)


def parse_constraints(text: object, space: DecisionSpace, cost: Cost | None) -> list[Constraint]:
    """Read a constraint. One that is written for each segment gives several."""
    match = re.fullmatch(_CONSTRAINT, text, _FLAGS) if isinstance(text, str) else None
    if match is None:
        raise InputError(
            f"the constraint {text!r} cannot be read. Write one measure, >= or <=, and a number, "
            f"like 'recall[{quote(space.classes[0])}] >= 0.95'. {_QUOTING}"
        )
    operator = _operator(match)
    where = match["where"]

    measure: Objective
    if not is_cost(match["name"]) or match["first"] is not None:
        measure = _named_measure(match, space)
    elif cost is not None:
        measure = cost
    else:
        raise InputError(f"the constraint {text!r} needs ", Arg("costs"), ".")

    if (match["gap"] or where) and not space.segments:
        raise InputError(
            f"the constraint {text!r} needs each row's segment. Give the scores ",
            Arg("segment"),
            ", and use ",
            Term("optimize", "distroc tune"),
            ": a surface counts all rows together.",
        )
    if match["gap"]:
        if where or operator.startswith(">"):
            raise InputError(f"a gap takes only a ceiling, like 'gap({measure.text}) <= 0.05'.")
        measure = Gap(measure, space.segments)

    limit = _limit(match, measure)
    if not where:
        return [Constraint(measure, operator, limit)]
    if folded(where) == _EACH:
        members = in_each_segment(measure, space.segments)
        return [Constraint(member, operator, limit, in_each=True) for member in members]
    segment = LabelIndex(space.segments, "segment").require(_unquote(where), repr(text))
    return [Constraint(InSegment(measure, space.segments, segment), operator, limit)]


class ConstraintParts(NamedTuple):
    """The words of a constraint such as `recall[a] >= 0.9`."""

    measure: str
    label: str | None
    operator: str
    limit: float


def split_constraint(text: object) -> ConstraintParts | None:
    """Take apart a constraint with at most one label and no segment, or return `None`."""
    match = re.fullmatch(_CONSTRAINT, text, _FLAGS) if isinstance(text, str) else None
    if match is None or any(match.group("gap", "second", "where")):
        return None
    label = None if match["first"] is None else _unquote(match["first"])
    return ConstraintParts(match["name"].lower(), label, _operator(match), _number(match))


def _operator(match: re.Match[str]) -> str:
    return match["operator"].replace("≥", ">=").replace("≤", "<=")


def _number(match: re.Match[str]) -> float:
    exponent = int(match["exponent"] or 0)
    if match["percent"]:
        exponent -= 2  # to divide by 100 would round a second time
    return float(f"{match['digits']}e{exponent}")


def _limit(match: re.Match[str], measure: Objective) -> float:
    """Read a constraint's number, and refuse one that the measure cannot reach."""
    limit = _number(match)
    if not (measure.lowest <= limit <= measure.highest and np.isfinite(limit)):
        raise InputError(
            f"the constraint {match.string!r} has the limit {limit:g}, but "
            f"{match['name'].lower()} lies between {measure.lowest:g} and {measure.highest:g}. "
            "Write 95% as 0.95, or with its % sign."
        )
    return limit


def _named_measure(match: re.Match[str], space: DecisionSpace) -> Measure:
    """Look up a measure's name, and the classes or actions in its brackets."""
    text = match.string
    name = match["name"].lower()
    if name not in MEASURES:
        raise InputError(f"{text!r} names no known measure. {suggestion(name, MEASURES)}")
    measure_type = MEASURES[name]

    labels = [_unquote(label) for label in match.group("first", "second") if label is not None]
    n_needed = len(measure_type.takes)
    if len(labels) != n_needed:
        example = measure_type(space, tuple(range(n_needed)))
        raise InputError(
            f"{text!r} names {len(labels)} class(es), but {name} takes {n_needed}, as in "
            f"{example.text!r}. {_QUOTING}"
        )
    places = []
    all_choices = measure_type.choices(space)
    for label, choices, noun in zip(labels, all_choices, measure_type.takes, strict=True):
        index = LabelIndex(choices, "class" if space.is_square else noun)
        places.append(index.require(label, repr(text)))

    measure = measure_type(space, tuple(places))
    missing = measure.missing_actions
    if missing:
        raise InputError(
            f"{measure.text} is undefined, because {listing(missing)} is not among the actions "
            f"{listing(space.actions)}. Use a measure that names an action, like "
            f"'rate[{quote(missing[0])}, {quote(space.actions[-1])}]'."
        )
    return measure


def _unquote(argument: str) -> str:
    if not argument.startswith('"'):
        return argument.strip()
    return re.sub(r'\\(["\\])', r"\1", argument[1:-1])
