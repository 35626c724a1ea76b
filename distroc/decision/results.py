"""How a rule did on some rows, and the part of that which a point stores.

A sum over a few rows gives those rows away. So no sum of amounts is stored, and sampling weights
leave only whole numbers of effective rows and a rounded weight.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from distroc.data.labels import DecisionSpace
from distroc.decision.cells import Cells
from distroc.errors import Arg, InputError, Term
from distroc.goals.confusion import Population, pooled, support_of
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.objectives import Cost, Objective
from distroc.goals.segments import members_of
from distroc.kernels.arrays import Array, Bools, Floats, widen

# An outcome gives the first three. The others are for results that are shown with their evidence.
Status = Literal["met", "missed", "no rows", "not shown", "within limit", "beyond limit"]
_SCORES = Term("scores=", "a file of labelled scores")


class Standing(NamedTuple):
    """How a rule stands against one constraint."""

    status: Status
    value: float


@dataclass(frozen=True)
class Outcome:
    """How a rule did on some rows."""

    table: Array  # the sums of amounts are NaN where they were not stored
    value: float
    has_sampling_weights: bool = False
    sampled_cells: Cells | None = None  # what intervals need of sampling weights, if it is known
    stored_standings: Mapping[str, Standing] = field(default_factory=dict)  # that need the amounts

    @classmethod
    def of(cls, table: Array, value: float) -> Outcome:
        return cls(widen(table), value)

    @property
    def counts(self) -> Array:
        """The confusion matrix of all segments together."""
        counts = pooled(self.table)
        has_amounts = len(self.table) > 1
        if has_amounts and (counts == counts.round()).all():
            return counts.astype(np.int64)  # only the amounts made them floats
        return counts

    @property
    def n_draws(self) -> Floats:
        """The number of draws over (segment, class), which sampling weights do not change."""
        if self.sampled_cells is not None:
            return self.sampled_cells.n_draws
        return np.asarray(support_of(self.table), np.float64)

    @property
    def is_absent(self) -> Bools:
        """Whether each class has no rows."""
        return np.asarray(self.counts.sum(axis=1) == 0)

    @property
    def _lacks_amounts(self) -> bool:
        return bool(np.isnan(self.table).any())

    @property
    def has_intervals(self) -> bool:
        """Whether intervals can be computed without the rows."""
        lacks_weights = self.has_sampling_weights and self.sampled_cells is None
        return not (self._lacks_amounts or lacks_weights)

    def cells(self) -> Cells:
        """Return the sums from which intervals are computed, or refuse if they are not known."""
        if self._lacks_amounts:
            raise InputError(
                "a stored point keeps no sums of amounts, which could give rows away, and its "
                "intervals need them. Give the rows to judge it on as ",
                _SCORES,
                ".",
            )
        if not self.has_sampling_weights:
            return Cells.of_frequencies(self.table)
        if self.sampled_cells is None:
            raise InputError(
                "intervals with sampling weights need the rows, and a surface keeps only their "
                "counts. Give the rows to judge the point on as ",
                _SCORES,
                ". If a weight of 3 means three rows, give the surface's scores ",
                Arg("weight_type", "frequency"),
                ".",
            )
        return self.sampled_cells

    def with_sampled_cells(self, cells: Cells, space: DecisionSpace) -> Outcome:
        """Add the sums of sampling weights, rounded as they will be stored."""
        if not space.has_amounts:
            effective_rows = self._whole_effective_rows(cells)
            cells = Cells.of_effective_rows(
                self.table[0], effective_rows, cells.n_draws, cells.extra_weights
            )
        return replace(self, has_sampling_weights=True, sampled_cells=cells)

    def _whole_effective_rows(self, cells: Cells) -> Array:
        """Round down, which can only widen an interval."""
        effective_rows = np.zeros(self.table[0].shape, np.int64)
        effective_rows[tuple(cells.places)] = np.floor(cells.effective_rows * (1 + 1e-9))
        return effective_rows

    def standing(self, goal: Goal, constraint: Constraint) -> Standing:
        """Tell whether the rule meets a constraint, misses it, or lacks the rows to judge it."""
        if str(constraint) in self.stored_standings:
            return self.stored_standings[str(constraint)]
        confusion = goal.confusion(self.table)
        if self._lacks_rows(goal, constraint.measure, confusion.population):
            return Standing("no rows", math.nan)
        values = constraint.measure(confusion)
        return Standing("missed" if constraint.miss(values)[0] else "met", float(values[0]))

    def _lacks_rows(self, goal: Goal, measure: Objective, population: Population) -> bool:
        is_absent = population.support == 0
        if measure.class_needed is not None and is_absent[measure.class_needed]:
            return True
        if not measure.is_within_class and goal.priors is not None and goal.priors[is_absent].any():
            return True
        return any(member.n_rows(population) == 0 for member in members_of(measure))

    def status_of(self, goal: Goal, constraint: Constraint) -> Status:
        return self.standing(goal, constraint).status

    def to_json(self, goal: Goal) -> dict[str, Any]:
        document: dict[str, Any] = {"value": _finite(self.value), "counts": self.counts.tolist()}
        if goal.space.segments:
            document["segment_counts"] = self.table[0].tolist()
        standings = {}
        for constraint in goal.constraints:
            if goal.space.has_amounts and isinstance(constraint.measure.pooled, Cost):
                status, value = self.standing(goal, constraint)
                # The cost in a small segment would tell its rows' amounts.
                shown = None if members_of(constraint.measure) else _finite(value)
                standings[str(constraint)] = {"status": status, "value": shown}
        if standings:
            document["cost_constraints"] = standings
        if self.has_sampling_weights:
            document["weight_type"] = "sampling"
        if self.sampled_cells is not None:
            document["draws"] = {
                "rows": self.sampled_cells.n_draws.astype(np.int64).tolist(),
                "effective_rows": self._whole_effective_rows(self.sampled_cells).tolist(),
                "extra_weights": self.sampled_cells.extra_weights.tolist(),
            }
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any], space: DecisionSpace) -> Outcome:
        outcome = cls.of(_read_table(document, space), _number(document["value"]))
        standings = {
            text: Standing(stored["status"], _number(stored["value"]))
            for text, stored in document.get("cost_constraints", {}).items()
        }
        cells = None
        if "draws" in document:
            shape = space.shape[1:]
            cells = Cells.of_effective_rows(
                outcome.table[0],
                _read_array(document["draws"], "effective_rows", shape),
                _read_array(document["draws"], "rows", shape[:2]),
                _read_array(document["draws"], "extra_weights", shape[:2]),
            )
        return replace(
            outcome,
            has_sampling_weights=document.get("weight_type") == "sampling",
            sampled_cells=cells,
            stored_standings=standings,
        )


def _read_table(document: Mapping[str, Any], space: DecisionSpace) -> Array:
    if "layers" in document:  # formats 1 and 2
        return _read_array(document, "layers", space.shape)
    if space.segments:
        counts = _read_array(document, "segment_counts", space.shape[1:])
    else:
        counts = _read_array(document, "counts", space.shape[2:])[None]
    if not space.has_amounts:
        return counts[None]
    table = np.full(space.shape, np.nan)
    table[0] = counts
    return table


def _read_array(document: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    array = np.array(document[name])
    if array.shape != shape or array.dtype.kind not in "if":
        raise InputError(f"{name} must be a table of {' × '.join(map(str, shape))} numbers.")
    return array


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _number(stored: float | None) -> float:
    return math.nan if stored is None else float(stored)
