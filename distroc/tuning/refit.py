"""Refits a rule to more rows than fit in memory, so that its constraints hold on all of them.

Each pass counts the rule exactly, and draws a sample that is dense where a small change of the rule
would change a decision. The sample is weighted to give the exact counts, and the rule is tuned on
it again. After a few passes the sample holds every row that matters.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.sampling import quota, sample_size
from distroc.data.scored_rows import ScoredRows
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats, Ints, widen
from distroc.rules.rule import Rule, count_rules, has_argmax
from distroc.tuning.budget import Budget
from distroc.tuning.families import Family
from distroc.tuning.recipe import Recipe

_MAX_PASSES = 6
_GAIN_WORTH_A_PASS = 1e-4  # as a share of the loss


def refit_on_all_rows(
    rows: ScoredRows, tuner: Family, budget: Budget
) -> tuple[Rule, Array, Array | None]:
    """Return the best rule of all passes, its exact table, and plain argmax's."""
    recipe = tuner.recipe
    goal = recipe.goal
    rule, _ = tuner.tune(goal, budget.share(0.3))
    sampled_rows = tuner.rows
    argmax = Rule.argmax(goal.space, rows.kind) if has_argmax(goal.space, rows.kind) else None
    argmax_table = None
    rules = []
    tables = []
    safety_margins = np.zeros(len(goal.constraints))
    for number in range(_MAX_PASSES):
        counted_rules = [rule, argmax] if argmax and number == 0 else [rule]
        sample = _draw(rows, recipe, counted_rules, _median_margin(rule, sampled_rows))
        table = widen(sample.tables[..., 0])
        if len(counted_rules) > 1:
            argmax_table = widen(sample.tables[..., 1])
        rules.append(rule)
        tables.append(table)
        best, best_rank = goal.best_of(np.stack(tables, axis=-1))
        if number == _MAX_PASSES - 1 or (budget.is_late and not best_rank.miss):
            break

        # Tune again on the new sample. A limit that is still missed after two passes is tightened.
        reweighted = _weighted_to_match(sample, rule)
        sample_table = count_rules(reweighted, [rule])
        shortfalls = _shortfalls(goal, table)
        if number > 1:
            safety_margins += 2 * shortfalls.clip(min=0)
        corrections = safety_margins
        if goal.space.has_amounts:  # the sample matches the counts, but not the sums of amounts
            corrections = corrections + shortfalls - _shortfalls(goal, sample_table[..., 0])
        aim = _tightened(goal, corrections)
        tuner = type(tuner)(recipe, recipe.tuning_rows(reweighted), tuner.calibration, rule)
        _, old_rank = aim.best_of(sample_table)
        rule, new_rank = tuner.tune(aim, budget.share(0.15))

        # Go on only if the new rule promises to beat the best so far.
        if best_rank.miss:
            is_promising = new_rank.beats(old_rank)
        else:
            _, exact_rank = goal.best_of(table[..., None])
            gain = best_rank.loss - (exact_rank.loss + new_rank.loss - old_rank.loss)
            is_promising = not new_rank.miss and gain > _GAIN_WORTH_A_PASS * abs(best_rank.loss)
        if not is_promising:
            break
    return rules[best], tables[best], argmax_table


def _median_margin(rule: Rule, rows: Rows) -> float:
    margins = rule.choice.margins(rule.utilities(rows))
    margins = margins[(margins > 0) & (margins < np.inf)]
    return float(np.median(margins)) if margins.size else 1.0


def _shortfalls(goal: Goal, table: Array) -> Floats:
    confusions = goal.confusion(table)
    return np.nan_to_num([constraint.shortfall(confusions)[0] for constraint in goal.constraints])


def _tightened(goal: Goal, steps: Floats) -> Goal:
    steps = np.where(abs(steps) > 1e-12, steps, 0)
    constraints = [
        replace(constraint, limit=constraint.limit + (step if constraint.is_floor else -step))
        for constraint, step in zip(goal.constraints, steps, strict=True)
    ]
    return replace(goal, constraints=tuple(constraints))


@dataclass(frozen=True)
class _PrioritySample:
    """The rows with the lowest keys in each cell of a rule's table (Duffield et al. 2007).

    A key is the row's margin times a hash of its content, so no sharding alters the sample.
    """

    tables: Array  # the exact ones, of each rule that was counted
    n_rows: Ints  # in each cell of the first rule's table
    rows: Rows  # with the columns "cell", "margin" and "key"


def _draw(
    rows: ScoredRows, recipe: Recipe, rules: list[Rule], widest_margin: float
) -> _PrioritySample:
    """Count some rules in one pass, and sample the rows near the first rule's boundaries."""
    size = sample_size(len(recipe.goal.labels))
    merge = partial(_merge, size)
    result = rows.shards.aggregate("refit", _of_shard, merge, recipe, rules, widest_margin, size)
    sample: _PrioritySample = result.unwrap()
    return sample


def _of_shard(
    rows: Rows, recipe: Recipe, rules: list[Rule], widest_margin: float, size: int
) -> _PrioritySample:
    rows = recipe.needed(rows)
    if rows.weights is not None:
        rows = rows[rows.weights > 0]
    rule, *others = rules
    utilities = rule.utilities(rows)
    decisions = rule.choice(utilities)
    tables = [rows.tally(rule.space, decisions)[..., None]]
    tables += [count_rules(rows, [other]) for other in others]
    cells = rows.cells(rule.space, decisions)
    margins = rule.choice.margins(utilities).clip(widest_margin * 1e-12, widest_margin)
    keyed = rows.with_columns(cell=cells, margin=margins, key=margins * _uniform_hash(rows))
    n_rows = np.bincount(cells, minlength=math.prod(rule.space.shape[1:]))
    return _trimmed(_PrioritySample(np.concatenate(tables, axis=-1), n_rows, keyed), size)


def _uniform_hash(rows: Rows) -> Floats:
    """Return for each row a number from 0 to 1, which depends on the row's content alone."""
    bits = np.column_stack([rows.values, *rows.columns.values()]).view(np.uint64)
    factors = pd.util.hash_array(np.arange(bits.shape[1])) | np.uint64(1)
    mixed = ((bits ^ (bits >> np.uint64(31))) * factors).sum(axis=1)
    return np.asarray(pd.util.hash_array(mixed) / 2.0**64)


def _merge(size: int, parts: list[_PrioritySample]) -> _PrioritySample:
    tables = np.sum([part.tables for part in parts], axis=0)
    n_rows = np.sum([part.n_rows for part in parts], axis=0)
    rows = Rows.concatenate([part.rows for part in parts])
    return _trimmed(_PrioritySample(tables, n_rows, rows), size)


def _trimmed(sample: _PrioritySample, size: int) -> _PrioritySample:
    """Merge equal rows, and keep each cell's quota of a sample of this size."""
    rows = sample.rows
    # Small integers sort by radix, which is faster than one sort by both columns.
    small_cells = rows.columns["cell"].astype(np.min_scalar_type(len(sample.n_rows)))
    order = np.argsort(rows.columns["key"])
    order = order[np.argsort(small_cells[order], kind="stable")]
    cells = rows.columns["cell"][order]
    keys = rows.columns["key"][order]
    firsts = np.flatnonzero((np.diff(cells, prepend=-1) != 0) | (np.diff(keys, prepend=-1) != 0))
    weights = np.add.reduceat(rows.frequencies[order], firsts) if len(firsts) else np.empty(0)
    cells = cells[firsts]
    rank_in_cell = np.arange(len(cells)) - cells.searchsorted(cells)
    is_kept = rank_in_cell < quota(sample.n_rows, size)
    return replace(sample, rows=replace(rows[order[firsts[is_kept]]], weights=weights[is_kept]))


def _weighted_to_match(sample: _PrioritySample, rule: Rule) -> Rows:
    """Weight the sample to give the rule's exact counts.

    A row that was sure to be drawn stands for itself. The others share the rest of their cell,
    each by the odds against its being drawn.
    """
    rows = sample.rows
    cells = rows.columns["cell"]
    n_cells = len(sample.n_rows)
    highest_keys = np.full(n_cells, 1e-300)
    np.maximum.at(highest_keys, cells, rows.columns["key"])
    odds = (rows.columns["margin"] / highest_keys[cells] - 1).clip(0, 1e18) + 1e-12
    shares = rows.frequencies * odds
    shares /= np.bincount(cells, shares, n_cells)[cells]
    exact = sample.tables[0, ..., 0].ravel()
    undrawn = (exact - np.bincount(cells, rows.weights, n_cells)).clip(min=0)
    return replace(rows, weights=rows.frequencies + shares * undrawn[cells])
