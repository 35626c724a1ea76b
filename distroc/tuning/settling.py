"""Settles a rule on more rows than fit in memory.

Each pass counts the rule exactly, and draws a sample that is dense where a small change of the rule
would change a decision. The sample is weighted to give the exact counts, and the rule is tuned on
it again. After a few passes it holds every row that matters.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from distroc.data.rows import Rows
from distroc.data.sampling import quota, sample_size
from distroc.data.scores import ScoredRows
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats, Ints, widen
from distroc.rules.rule import Rule, count_rules, has_argmax
from distroc.tuning.families import Family
from distroc.tuning.search.problem import Budget

_MOST_PASSES = 6
_WORTH_A_PASS = 1e-4  # a gain, as a share of the loss


@dataclass(frozen=True)
class _Focus:
    """A priority sample (Duffield et al. 2007): of each cell, the rows with the lowest keys.

    A key is the row's margin times a hash of its content, so no sharding alters the sample.
    """

    tables: Array  # the rule's, and plain argmax's if it is wanted
    sizes: Ints  # the rows in each cell
    rows: Rows  # with the columns "cell", "margin" and "key"


def _focus(rows: Rows, rules: list[Rule], widest: float, most_rows: int) -> _Focus:
    rows, rule = rows[rows.frequencies > 0] if rows.weights is not None else rows, rules[0]
    merits = rule.merits(rows)
    decisions = rule.choice(merits)
    tables = [rows.tally(rule.space, decisions)[..., None]]
    tables += [count_rules(rows, [other]) for other in rules[1:]]
    cells = rows.cells(rule.space, decisions)
    margins = rule.choice.margins(merits).clip(widest * 1e-12, widest)
    further = [column for name, column in rows.columns.items() if name != "origin"]
    bits = np.column_stack([rows.values, *further]).view(np.uint64)
    factors = pd.util.hash_array(np.arange(bits.shape[1])) | np.uint64(1)
    hashes = pd.util.hash_array(((bits ^ (bits >> np.uint64(31))) * factors).sum(axis=1))
    keyed = rows.with_columns(cell=cells, margin=margins, key=margins * (hashes / 2.0**64))
    sizes = np.bincount(cells, minlength=np.prod(rule.space.layered_shape[1:]))
    return _cut(_Focus(np.concatenate(tables, axis=-1), sizes, keyed), most_rows)


def _merge(most_rows: int, parts: list[_Focus]) -> _Focus:
    tables, sizes = (np.sum([getattr(p, n) for p in parts], axis=0) for n in ("tables", "sizes"))
    return _cut(_Focus(tables, sizes, Rows.concatenate([part.rows for part in parts])), most_rows)


def _cut(focus: _Focus, most_rows: int) -> _Focus:
    """Equal rows become one, and each cell keeps its quota."""
    rows = focus.rows
    order = np.argsort(rows.columns["key"])
    small = rows.columns["cell"].astype(np.min_scalar_type(len(focus.sizes)))  # sorts by radix
    order = order[np.argsort(small[order], kind="stable")]
    cells, keys = rows.columns["cell"][order], rows.columns["key"][order]
    firsts = np.flatnonzero(np.diff(cells, prepend=-1) | (np.diff(keys, prepend=-1) != 0))
    weights = np.add.reduceat(rows.frequencies[order], firsts) if len(firsts) else keys
    cells = cells[firsts]
    kept = np.arange(len(cells)) - cells.searchsorted(cells) < quota(focus.sizes, most_rows)
    return replace(focus, rows=replace(rows[order[firsts[kept]]], weights=weights[kept]))


def _weighted(focus: _Focus, rule: Rule) -> Rows:
    """A row that was sure to be drawn stands for itself. The others share what is left."""
    rows, n = focus.rows, len(focus.sizes)
    cells, margins, keys = (rows.columns[name] for name in ("cell", "margin", "key"))
    reach = np.full(n, 1e-300)
    np.maximum.at(reach, cells, keys)
    others = rows.frequencies * ((margins / reach[cells] - 1).clip(0, 1e18) + 1e-12)
    totals = focus.tables[..., 0].reshape(rule.space.layered_shape)[0].ravel()
    left = (totals - np.bincount(cells, rows.weights, n)).clip(min=0)
    weights = rows.frequencies + others * left[cells] / np.bincount(cells, others, n)[cells]
    columns = {name: own for name, own in rows.columns.items() if name in ("segment", "amount")}
    return Rows(rows.codes, rows.values, weights, columns)


def settle(
    scored: ScoredRows, tuner: Family, goal: Goal, budget: Budget
) -> tuple[list[Rule], Array, Array | None]:
    """The rules of all passes, their exact tables, and plain argmax's."""
    plain = [Rule.argmax(goal.space, scored.kind)] if has_argmax(goal.space, scored.kind) else []
    most_rows, rules, tables = sample_size(len(goal.labels)), list[Rule](), list[Array]()
    tuner.improve(goal, budget.share(0.3))
    rule, sample, argmax = tuner.winner(goal)[0], tuner.setup.rows, None
    tighter = np.zeros(len(goal.constraints))
    for number in range(_MOST_PASSES):
        margins = rule.choice.margins(rule.merits(sample))
        usual = margins[(margins > 0) & (margins < np.inf)]
        widest = float(np.median(usual)) if usual.size else 1.0
        counted, merge = [rule, *plain * (not rules)], partial(_merge, most_rows)
        focus = scored.shards.aggregate(
            "settle", _focus, merge, counted, widest, most_rows
        ).unwrap()
        rules.append(rule)
        tables.append(widen(focus.tables[..., 0]))
        argmax = widen(focus.tables[..., 1]) if counted[1:] else argmax
        best = goal.best_of(np.stack(tables, axis=-1))[1]
        if number == _MOST_PASSES - 1 or (budget.is_late and not best.miss):
            break

        rows = _weighted(focus, rule)
        sampled = count_rules(rows, [rule])
        exact, seen = _shortfalls(goal, tables[-1]), _shortfalls(goal, sampled[..., 0])
        tighter += 2 * exact.clip(min=0) * (number > 1)
        # Only sums of amounts differ between the sample and all rows, beyond rounding.
        aim = _stricter(goal, tighter + (exact - seen) * goal.space.has_amounts)
        tuner = type(tuner)(tuner.setup.but(rows=rows), rule)
        tuner.improve(aim, budget.share(0.15))
        before = aim.best_of(sampled)[1]
        rule, rank = tuner.winner(aim)
        gain = before.loss - rank.loss + best.loss - goal.best_of(tables[-1][..., None])[1].loss
        if best.miss and not rank.beats(before):
            break
        if not best.miss and (rank.miss or not gain > _WORTH_A_PASS * abs(best.loss)):
            break
    return rules, np.stack(tables, axis=-1), argmax


def _shortfalls(goal: Goal, table: Array) -> Floats:
    at = goal.confusion(table)
    return np.nan_to_num([own.shortfall(at)[0] for own in goal.constraints])


def _stricter(goal: Goal, steps: Floats) -> Goal:
    moved = [
        replace(own, limit=own.limit + step * (1 if own.is_floor else -1))
        for own, step in zip(goal.constraints, np.where(abs(steps) > 1e-12, steps, 0), strict=True)
    ]
    return replace(goal, constraints=tuple(moved))
