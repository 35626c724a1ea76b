"""The decisions of one or two rules on labelled rows: summed up by cell, or kept row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distroc.data.labels import DecisionSpace, LabelIndex
from distroc.data.rows import Rows
from distroc.data.scores import ScoredRows
from distroc.data.segments import SegmentIndex
from distroc.data.summary import report_size
from distroc.decision.cells import Cells, Tally
from distroc.errors import InputError, LimitError, listing
from distroc.kernels.arrays import Ints
from distroc.limits import MAX_GROUPED_ROWS
from distroc.rules.rule import Rule

BASELINE_SCORES = "baseline_scores"  # the column of another model's scores, where rows have one


@dataclass(frozen=True)
class Baseline:
    """Another rule, which decides rows that are numbered for a point, among the point's actions."""

    rule: Rule
    actions: Ints  # the place of each of its actions among the point's
    segments: Ints | None  # the place of each of the point's segments among its own

    @classmethod
    def of(cls, rule: Rule, space: DecisionSpace) -> "Baseline":
        index = LabelIndex(space.actions, "action")
        unpriced = [action for action in rule.space.actions if index.of_name(action) is None]
        if unpriced:
            raise InputError(
                f"this point's goal cannot judge the baseline's action {listing(unpriced)}. "
                "Compare the baseline with this point instead."
            )
        actions = np.array([index.of_name(action) for action in rule.space.actions])
        if "segment" not in rule.needs:
            return cls(rule, actions, None)
        # A segment that the baseline does not know has no rows here, or they were refused.
        places = map(SegmentIndex(rule.space.segments).of_value, space.segments)
        return cls(rule, actions, np.array([place or 0 for place in places]))

    def decide(self, rows: Rows) -> Ints:
        rows = replace(rows, values=rows.columns.get(BASELINE_SCORES, rows.values))
        return self.actions[self.rule.decide(rows.with_segments(self.segments))]


def count_cells(rows: ScoredRows, space: DecisionSpace, rules: Sequence[Rule | Baseline]) -> Cells:
    """Sum up the rows by the rules' decisions, in one pass."""
    result = rows.shards.aggregate(
        "cells", _tally, Tally.merge, space, rules, rows.has_sampling_weights
    )
    tally: Tally = result.unwrap()
    report_size(result.n_read, result.n_kept, tally.n_draws.sum())
    return tally.cells()


def _tally(
    rows: Rows, space: DecisionSpace, rules: Sequence[Rule | Baseline], has_sampling_weights: bool
) -> Tally:
    return Tally.of(space, rows, [rule.decide(rows) for rule in rules], has_sampling_weights)


def decide_in_memory(rows: ScoredRows, rules: Sequence[Rule | Baseline]) -> Rows:
    """Return all rows, with the rules' decisions as their values, of shape (n_rows, n_rules)."""
    n_rows = sum(rows.shards.sizes or [0])
    if n_rows > MAX_GROUPED_ROWS:
        raise LimitError(f"groups are limited to {MAX_GROUPED_ROWS:,} rows, not {n_rows:,}.")
    result = rows.shards.aggregate("decide", _decide, Rows.concatenate, rules)
    decided: Rows = result.unwrap()
    report_size(result.n_read, result.n_kept, decided.frequencies.sum())
    return decided


def _decide(rows: Rows, rules: Sequence[Rule | Baseline]) -> Rows:
    decisions = np.column_stack([rule.decide(rows) for rule in rules]).astype(np.int16)
    columns = {name: column for name, column in rows.columns.items() if name != BASELINE_SCORES}
    return replace(rows, values=decisions, columns=columns)
