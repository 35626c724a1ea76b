"""What labelled rows tell of a point, for `distroc evaluate` and for the report alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from distroc.data.kinds import as_kind
from distroc.data.labels import Label
from distroc.data.scores import Scores
from distroc.decision import describe
from distroc.decision.point import OperatingPoint, record_of
from distroc.display import Block, Table, number
from distroc.errors import collecting
from distroc.estimate import Estimate, in_words
from distroc.limits import MAX_INTERVAL_CLASSES

BASELINE_TITLES = {"argmax": "plain argmax", "bayes": "the Bayes rule"}


@dataclass(frozen=True)
class Evidence:
    """The intervals of a point's results, and its paired gain over a baseline."""

    intervals: pd.DataFrame | None = None
    segments: pd.DataFrame | None = None
    baseline: str | None = None
    gain: Estimate | None = None

    @classmethod
    def of(
        cls, evaluated: OperatingPoint, scores: Scores, confidence: float, groups: Any = None
    ) -> "Evidence":
        """Gather what exists for the point that `evaluate(scores)` gave."""
        # Without groups the counts suffice, which saves a pass over the rows.
        rows = {} if groups is None else {"scores": scores, "groups": groups}
        with collecting():  # `evaluate` has given its warnings
            segments = None
            if record_of(evaluated).goal.space.segments:
                segments = evaluated.by_segment(confidence, **rows)
            if len(evaluated.labels) > MAX_INTERVAL_CLASSES:
                return cls(segments=segments)
            intervals = evaluated.intervals(confidence, **rows)
        baseline = _baseline_of(evaluated)
        if baseline is None:
            return cls(intervals, segments)
        gain = evaluated.compare(scores, baseline, confidence=confidence, groups=groups)
        return cls(intervals, segments, baseline, gain)

    def describe_gain(self, *, has_constraints: bool) -> list[Block]:
        """Say how large the gain is, and whether it is clear."""
        if self.gain is None or self.baseline is None:
            return []
        title = BASELINE_TITLES[self.baseline]
        sentences: list[Block] = [
            f"Gain over {title}: {in_words(self.gain)}.",
            describe.verdict(self.gain, title),
        ]
        if has_constraints:
            sentences.append("That leaves the constraints aside.")
        return sentences


def _baseline_of(point: OperatingPoint) -> str | None:
    """Name an untuned rule that has the point's actions, if there is one."""
    record = record_of(point)
    if not math.isfinite(point.value) or not as_kind(point.kind).has_columns:
        return None
    if record.argmax is not None:
        return "argmax"
    has_bayes_rule = record.goal.bayes_costs(point.counts.sum(axis=1)) is not None
    return "bayes" if has_bayes_rule else None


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
