"""Judging a point's rule on other labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distroc.data.labels import LabelIndex
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.data.segments import SegmentIndex
from distroc.data.summary import report_size
from distroc.decision import doubts
from distroc.decision.across import Across
from distroc.decision.cells import Decider
from distroc.decision.dependence import Dependence
from distroc.decision.record import Certificate, Record
from distroc.errors import InputError, LimitError, check_choice, collecting, listing
from distroc.goals.conditions import as_priors
from distroc.goals.goal import Goal
from distroc.limits import MAX_GROUPED_ROWS
from distroc.rules.rule import Rule, count_beside_argmax

BASELINE_SCORES = "baseline_scores"  # the column of another model's scores, where rows have one
_ROWS_CHECKED = 100_000  # of rows that are not in memory


def match(record: Record, scores: Scores) -> tuple[Rule, Goal, ScoredRows]:
    """Return the rule, the goal and the rows, which all know the same classes and segments."""
    rule = record.rule
    goal = record.goal
    rows = rows_of(scores).matched(goal.labels, rule.kind)
    rule.require(rows.further)

    known = goal.space.segments
    index = SegmentIndex(known)
    unseen = tuple(name for name in rows.segments if index.of_value(name) is None)
    if unseen and "segment" in rule.needs:
        raise InputError(
            f"the rule has not seen the segment {listing(unseen)}. It knows {listing(known)}."
        )
    rows = rows.with_segments(known + unseen if rows.segments else ())
    if rows.segments != known or goal.space.has_amounts:
        # The rows now have the point's order of the labels.
        goal = Goal.of(replace(rows, has_stated_order=True), goal.keywords())

    check = doubts.ScoreCheck.of(record)
    if check.can_refuse:
        check(rows.memory or rows.shards.head(_ROWS_CHECKED))
    return replace(rule, space=goal.space), goal, rows


def evaluate(record: Record, scores: Scores, priors: Any = None) -> Record:
    """Count the rule's decisions on these rows, as `OperatingPoint.evaluate` describes."""
    rule, goal, rows = match(record, scores)
    if isinstance(priors, str):
        check_choice("priors", priors, ["observed"])
        goal = goal.with_priors(None)
    elif priors is not None:
        goal = goal.with_priors(as_priors(priors, LabelIndex(goal.labels)))

    tables, argmax_table = count_beside_argmax(rows, [rule], report=True)
    judged = Record.judge(rule, goal, tables[..., 0], argmax_table).with_weights_of(rows)
    if priors is None and not math.isnan(judged.outcome.value):
        doubts.warn_of_other_shares(goal, judged.outcome)
    goal.check_segments(judged.outcome.n_draws, may_be_empty=True)

    # A proof is about the rows that chose the point. A guarantee is about new ones, and stays.
    certificate = replace(record.certificate, bound=None, proven=False)
    if priors is not None and goal.priors is not None:
        certificate = _at_other_shares(certificate, goal)
    return replace(
        record,
        rule=rule,
        goal=goal,
        outcome=judged.outcome,
        argmax=judged.argmax,
        certificate=certificate,
        across=Across("pooled", rows.dimensions.describe()) if rows.dimensions else None,
    )


def _at_other_shares(certificate: Certificate, goal: Goal) -> Certificate:
    """Keep only what a guarantee says within each class, which no change of the shares affects."""
    if certificate.guaranteed is None:
        return certificate  # there is no guarantee, or an older one that covers only such measures
    support = np.ones(len(goal.labels))
    parts = [part for constraint in goal.constraints for part in constraint.measure.parts(support)]
    if not all(part.is_within_class for part in parts):
        return Certificate()
    if goal.objective.is_within_class:
        return certificate
    return replace(certificate, guaranteed_value=None) if parts else Certificate()


def evaluate_for_intervals(
    record: Record, scores: Scores | None, groups: Any
) -> tuple[Record, Dependence | None]:
    """Return the record on these rows, if any are given, and how they depend on each other."""
    if scores is None:
        if groups is not None:
            raise InputError("groups= needs the rows that it belongs to. Give them as scores=.")
        return record, None
    judged = evaluate(record, scores)
    if groups is None:
        return judged, None
    rule, goal, rows = match(record, scores)
    with collecting():  # `evaluate` has told of dropped rows
        return judged, dependence_of(goal, rows, rule, groups)


def dependence_of(goal: Goal, rows: ScoredRows, decider: Decider, groups: Any) -> Dependence:
    """Measure how a rule's results depend on each other within the groups."""
    decided = decide_in_memory(rows.with_groups(groups), [decider])
    assert decided.groups is not None
    decisions = [decided.values[:, 0]]
    return Dependence(goal, decided, decided.groups, decisions, rows.has_sampling_weights)


def decide_in_memory(rows: ScoredRows, deciders: Sequence[Decider]) -> Rows:
    """Return all rows, with the rules' decisions as their values, of shape (n_rows, n_rules)."""
    n_rows = sum(rows.shards.sizes or [0])
    if n_rows > MAX_GROUPED_ROWS:
        raise LimitError(f"groups are limited to {MAX_GROUPED_ROWS:,} rows, not {n_rows:,}.")
    result = rows.shards.aggregate("decide", _decide, Rows.concatenate, deciders)
    decided: Rows = result.unwrap()
    report_size(result.n_read, result.n_kept, decided.frequencies.sum())
    return decided


def _decide(rows: Rows, deciders: Sequence[Decider]) -> Rows:
    decisions = np.column_stack([decider.decide(rows) for decider in deciders]).astype(np.int16)
    columns = {name: column for name, column in rows.columns.items() if name != BASELINE_SCORES}
    return replace(rows, values=decisions, columns=columns)
