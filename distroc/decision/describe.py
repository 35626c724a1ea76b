"""A goal, a rule and its results in words and tables."""

from typing import Literal

import numpy as np
import pandas as pd

from distroc.data.labels import Label, Labels
from distroc.decision.record import Record
from distroc.display import Block, Table, number, percent
from distroc.estimate import Estimate, in_words
from distroc.goals.confusion import rates_of
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array
from distroc.rules.rule import Rule

_PRIORS_SHOWN = 12


def describe_goal(goal: Goal) -> list[Block]:
    subject = " and ".join(map(str, goal.constraints))
    aim = f"the {'lowest' if goal.objective.sign > 0 else 'highest'} {goal.name}"
    first = f"Goal: {aim}" + (f", with {subject}." if subject else ".")
    return [first, *describe_costs(goal), *describe_priors(goal)]


def describe_costs(goal: Goal) -> list[Block]:
    """In words, so that a transposed cost file shows."""
    return [*dict.fromkeys(_dearest_error(s.costs, goal.labels) for s in goal.scenarios)]


def describe_priors(goal: Goal) -> list[Block]:
    if goal.priors is None:
        return []
    pairs = zip(goal.labels[:_PRIORS_SHOWN], goal.priors, strict=False)
    shares = [f"{label} {percent(share)}" for label, share in pairs]
    return [f"Priors: {', '.join(shares)}{', …' if goal.labels[_PRIORS_SHOWN:] else '.'}"]


def _dearest_error(costs: Array, labels: Labels) -> str:
    errors = np.where(np.eye(len(labels), dtype=bool), -np.inf, costs)
    true, pred = np.unravel_index(errors.argmax(), errors.shape)
    if (errors[np.isfinite(errors)] == costs[true, pred]).all():
        return f"Every error costs {number(costs[true, pred])}."
    return (
        f"The dearest error is to predict {labels[pred]!r} when the truth is {labels[true]!r}: "
        f"it costs {number(costs[true, pred])}."
    )


def describe_rule(rule: Rule, most: int | None = None) -> list[Block]:
    """`most` limits the classes that are shown, here and below."""
    summary = next(s.summary for s in (*rule.front[::-1], rule.choice) if s.summary)
    shown = parameters(rule, most)
    table = Table([["class", *shown], [rule.choice.kind.parameter, *shown.values()]])
    return [f"Rule: predict {summary}.", table]


def parameters(rule: Rule, most: int | None) -> dict[Label, str]:
    """A threshold goes by the class above it, and has more digits: its scale may start anywhere."""
    values, digits = rule.choice.parameters, 4 if rule.kind.has_columns else 7
    labels = rule.space.actions[-len(values) :][:most]
    return {label: f"{value:.{digits}g}" for label, value in zip(labels, values, strict=False)}


def describe_results(record: Record, most: int | None = None) -> list[Block]:
    """Each confusion matrix, and last the goal's values side by side."""
    goal, argmax = record.goal, record.argmax
    outcomes = {"this point": record.outcome} | ({"plain argmax": argmax} if argmax else {})
    rows = [["", *outcomes], [goal.name, *(number(outcome.value) for outcome in outcomes.values())]]
    for constraint in goal.constraints:
        rows.append(
            [str(constraint), *(_standing(goal, constraint, o.counts) for o in outcomes.values())]
        )
    matrices = (
        _confusion(name.capitalize(), outcome.counts, goal.labels, most)
        for name, outcome in outcomes.items()
    )
    return [*matrices, Table(rows)]


def _confusion(caption: str, counts: Array, labels: Labels, most: int | None) -> Table:
    rates = rates_of(counts[:most])[:, :most]
    rows = [
        [label, *map(number, counts[at, :most]), percent(rates[at, at])]
        for at, label in enumerate(labels[:most])
    ]
    return Table([["true \\ predicted", *labels[:most], "recall"], *rows], caption, rates.tolist())


def status_of(
    goal: Goal, constraint: Constraint, counts: Array
) -> Literal["met", "missed", "no rows"]:
    measure, absent = constraint.measure, counts.sum(axis=1) == 0
    if measure.class_needed is not None and absent[measure.class_needed]:
        return "no rows"
    if not measure.is_within_class and goal.priors is not None and goal.priors[absent].any():
        return "no rows"
    return "missed" if constraint.miss(measure(goal.confusion(counts)))[0] else "met"


def _standing(goal: Goal, constraint: Constraint, counts: Array) -> str:
    status = status_of(goal, constraint, counts)
    value = np.nan if status == "no rows" else constraint.measure(goal.confusion(counts))[0]
    text, digits = number(value), 4
    # Rounding must not carry the value across its limit.
    while not np.isnan(value) and np.ptp(np.sign(constraint.miss(np.array([value, float(text)])))):
        digits += 1
        text = f"{value:.{digits}g}"
    return f"{text} ({status})"


def describe_certificate(record: Record, rows: str = "these rows") -> list[Block]:
    """`rows` names those that chose the point."""
    certificate, what = record.certificate, record.rule.name
    if (confidence := certificate.confidence) is not None:
        return [f"Recalls and rates are guaranteed on new data, with confidence {confidence:g}."]
    if certificate.proven:
        return [f"Proven: no {what} do better on {rows}."]
    if certificate.bound is not None:
        return [f"Not proven best, but no {what} beat {number(certificate.bound)} on {rows}."]
    return []


def describe_intervals(table: pd.DataFrame, confidence: float) -> Table:
    rows = ([name, *map(number, row)] for name, row in zip(table.index, table.values, strict=True))
    caption = f"With {100 * confidence:g}% intervals, which hold if other rows chose the point"
    return Table([["", "value", "low", "high"], *rows], caption)


def describe_gain(gain: Estimate, goal: Goal) -> list[Block]:
    aside = ["That leaves the constraints aside."] if goal.constraints else []
    return [f"Gain over plain argmax: {in_words(gain)}.", verdict(gain, "plain argmax"), *aside]


def verdict(gain: Estimate, baseline: str) -> str:
    if gain.low > 0:
        return f"It is better than {baseline}."
    if gain.high < 0:
        return f"It is worse than {baseline}."
    return f"These rows cannot tell it from {baseline}."
