"""What labelled rows tell of a point, for `distroc evaluate` and for the report alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from distroc.data.labels import Label
from distroc.data.scores import Scores
from distroc.decision import describe
from distroc.decision.comparison import compare, evaluate_baseline
from distroc.decision.intervals import intervals as intervals_of
from distroc.decision.point import OperatingPoint, record_of
from distroc.decision.record import Record
from distroc.decision.results import Outcome, Standing, Status
from distroc.display import Block, Table, number
from distroc.errors import collecting
from distroc.estimate import Estimate, in_words
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.limits import MAX_INTERVAL_CLASSES
from distroc.report.baselines import NamedBaseline


@dataclass(frozen=True)
class Evidence:
    """The intervals of a point's results, and its paired gain over a baseline."""

    baseline: NamedBaseline
    baseline_outcome: Outcome  # whose constraints are judged by their intervals
    intervals: pd.DataFrame | None
    segments: pd.DataFrame | None
    gain: Estimate | None

    @classmethod
    def of(
        cls,
        evaluated: OperatingPoint,
        scores: Scores,
        baseline: NamedBaseline,
        confidence: float,
        groups: Any = None,
    ) -> "Evidence":
        """Gather what exists for the point that `evaluate(scores)` gave."""
        record = record_of(evaluated)
        goal = record.goal
        has_intervals = len(goal.labels) <= MAX_INTERVAL_CLASSES
        # Without groups the counts suffice, which saves a pass over the rows.
        rows = {} if groups is None else {"scores": scores, "groups": groups}
        with collecting():  # `evaluate` has given its warnings
            segments = evaluated.by_segment(confidence, **rows) if goal.space.segments else None
            intervals = evaluated.intervals(confidence, **rows) if has_intervals else None
            outcome, dependence = evaluate_baseline(
                record, scores, baseline.rule, baseline.scores, groups if goal.constraints else None
            )
            baseline_intervals = None
            if has_intervals and goal.constraints:
                baseline_intervals = intervals_of(goal, outcome, confidence, dependence)
        gain = None
        if has_intervals and math.isfinite(evaluated.value) and math.isfinite(outcome.value):
            gain = compare(record, scores, baseline.rule, baseline.scores, confidence, groups)
        return cls(baseline, _judged(goal, outcome, baseline_intervals), intervals, segments, gain)

    def judged(self, record: Record) -> Record:
        """Return the record to show: judged by its intervals, and beside the baseline."""
        outcome = _judged(record.goal, record.outcome, self.intervals)
        return replace(record, outcome=outcome, argmax=self.baseline_outcome)

    def describe_segments(self, confidence: float, hidden: Sequence[Label] = ()) -> list[Block]:
        """Tabulate each segment's results, with their intervals."""
        if self.segments is None:
            return []
        # That column ignores the intervals, by which the constraints are judged here.
        frame = self.segments.drop(columns="constraints_met", errors="ignore")
        return describe.describe_segments(frame[~frame.index.isin(hidden)], confidence)

    def describe_gain(self, *, has_constraints: bool) -> list[Block]:
        """Say how large the gain is, and whether it is clear."""
        if self.gain is None:
            return []
        title = self.baseline.title
        sentences: list[Block] = [
            f"Gain over {title}: {in_words(self.gain)}.",
            describe.verdict(self.gain, title),
        ]
        if has_constraints:
            sentences.append("That leaves the constraints aside.")
        return sentences


def status_of(constraint: Constraint, intervals: pd.DataFrame) -> Status:
    """Call a constraint met or missed only if its whole interval lies on that side of the limit."""
    row = intervals.loc[constraint.measure.text]
    if row.isna().any():
        return "not shown"
    misses = constraint.miss(row[["low", "high"]].to_numpy()) > 0
    if misses.all():
        return "missed"
    return "not shown" if misses.any() else "met"


def without_verdicts(record: Record) -> Record:
    """Return the record to show where no interval holds, so that nothing is called met."""
    argmax = record.argmax and _judged(record.goal, record.argmax, None)
    return replace(record, outcome=_judged(record.goal, record.outcome, None), argmax=argmax)


def _judged(goal: Goal, outcome: Outcome, intervals: pd.DataFrame | None) -> Outcome:
    standings = {}
    for constraint in goal.constraints:
        status, value = outcome.standing(goal, constraint)
        if status != "no rows" and intervals is not None:
            status = status_of(constraint, intervals)
        elif status != "no rows":
            status = "within limit" if status == "met" else "beyond limit"
        standings[str(constraint)] = Standing(status, value)
    return replace(outcome, stored_standings=standings)


def describe_segment_values(point: OperatingPoint, hidden: Sequence[Label] = ()) -> list[Block]:
    """Tabulate each segment's results without intervals, for the rows that chose the point."""
    record = record_of(point)
    if not record.goal.space.segments or not record.outcome.has_intervals:
        return []  # a point's file keeps too little of amounts and of sampling weights
    frame = point.by_segment()
    names = [name.removesuffix(" low") for name in frame if name.endswith(" low")]
    values = frame.loc[~frame.index.isin(hidden), ["rows", *names]]
    rows = [[segment, *map(number, row)] for segment, row in values.iterrows()]
    return [Table([["segment", *values], *rows], "In each segment")]
