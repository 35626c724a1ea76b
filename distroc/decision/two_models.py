"""Pairs the decisions of two rules, each on its own model's scores of the same rows."""

from dataclasses import replace

import numpy as np

from distroc.decision.paired import Joint, merge_joints
from distroc.decision.rule import Rule
from distroc.errors import InputError, LimitError
from distroc.inputs.census import report_size
from distroc.inputs.labels import LabelIndex
from distroc.inputs.rows import Rows
from distroc.inputs.scores import ScoredRows

MAX_ROWS = 10**8


def count_across(rule: Rule, rows: ScoredRows, baseline: Rule, other_rows: ScoredRows) -> Joint:
    """The two may be sharded differently, so the decisions are paired in memory."""
    order = LabelIndex(rule.labels).order_of(baseline.labels, "the baseline's list of classes")
    if (n_rows := sum(rows.shards.sizes or [0])) > MAX_ROWS:
        raise LimitError(f"baseline_scores is limited to {MAX_ROWS:,} rows, not {n_rows:,}.")
    own, other = _decisions(rule, rows), _decisions(baseline, other_rows)
    places = np.argsort(order)
    other = replace(other, codes=places[other.codes], values=places[other.values])
    for name, what in (("origins", "rows"), ("codes", "true classes"), ("weights", "weights")):
        if not np.array_equal(getattr(own, name), getattr(other, name)):
            raise InputError(
                f"scores and baseline_scores differ in their {what}. Give the same rows in the "
                "same order, and drop a row that lacks a score from both."
            )
    cells = np.ravel_multi_index((own.codes, own.values, other.values), (len(order),) * 3)
    return merge_joints([(cells, np.ones(len(cells)) if own.weights is None else own.weights)])


def _decisions(rule: Rule, rows: ScoredRows) -> Rows:
    """Rows whose values are the rule's decisions."""
    tallies = rows.shards.collect("decide", _decide, [rule] * len(rows.shards))
    parts = [tally.unwrap() for tally in tallies]
    # Rows in memory were dropped before they were cut into shards, and know their places.
    starts = np.cumsum([0, *(tally.n_read for tally in tallies)])
    decided = Rows.concatenate(parts)
    if rows.memory is not None:
        return replace(decided, origins=rows.memory.with_origins().origins)
    report_size(starts[-1], len(decided), 1 if decided.weights is None else decided.weights.sum())
    origins = [part.with_origins().origins + at for part, at in zip(parts, starts, strict=False)]
    return replace(decided, origins=np.concatenate(origins))


def _decide(rows: Rows, rule: Rule) -> Rows:
    return replace(rows, values=rule.decide(rows.values).astype(np.int16))
