"""A goal, a rule and its results in words and tables."""

from typing import Literal

import numpy as np
import pandas as pd

from distroc.data.labels import Labels
from distroc.decision.outcome import Certificate, Outcome
from distroc.display import Block, Table, number, percent
from distroc.estimate import Estimate, in_words
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.goals.measures import rates_of
from distroc.kernels.arrays import Array
from distroc.kernels.rules import PARAMETER_NAMES
from distroc.rules.base import Rule

_RULES = {
    "probability": "Rule: predict the class with the largest probability × weight.",
    "logit": "Rule: predict the class with the largest score + offset.",
    "distance": "Rule: predict the class with the largest offset - distance.",
    "marker": "Rule: predict the last class whose threshold lies below the value, else the first.",
    "risk": "Rule: predict the class whose expected cost, less its offset, is lowest.",
}
_PRIORS_SHOWN = 12


def describe_goal(goal: Goal) -> list[Block]:
    subject = " and ".join(map(str, goal.constraints))
    aim = f"the {'lowest' if goal.scenarios else 'highest'} {goal.name}"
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
    name = PARAMETER_NAMES[rule.deciding_kind].removesuffix("s")
    labels, values = rule.labels[-len(rule.parameters) :][:most], rule.parameters[:most]
    table = Table([["class", *labels], [name, *(parameter(rule, value) for value in values)]])
    return [_RULES["risk" if rule.risk else rule.kind], table]


def parameter(rule: Rule, value: float) -> str:
    # A marker's scale need not start near its values.
    return f"{value:.7g}" if rule.kind == "marker" else f"{value:.4g}"


def describe_results(
    goal: Goal, outcome: Outcome, argmax: Outcome | None, most: int | None = None
) -> list[Block]:
    """Each confusion matrix, and last the goal's values side by side."""
    outcomes = {"this point": outcome} | ({"plain argmax": argmax} if argmax else {})
    rows = [["", *outcomes], [goal.name, *(number(own.value) for own in outcomes.values())]]
    for own in goal.constraints:
        rows.append([str(own), *(_standing(goal, own, o.counts) for o in outcomes.values())])
    matrices = (
        _confusion(name.capitalize(), own.counts, goal.labels, most)
        for name, own in outcomes.items()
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
    if measure.definition.needs_rows and absent[measure.classes[0]]:
        return "no rows"
    if (
        measure.name not in ("recall", "rate")
        and goal.priors is not None
        and goal.priors[absent].any()
    ):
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


def describe_certificate(
    certificate: Certificate, kind: str, rows: str = "these rows"
) -> list[Block]:
    """`rows` names those that chose the point."""
    what = "thresholds" if kind == "marker" else "weights"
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
