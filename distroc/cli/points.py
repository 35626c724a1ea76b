"""Prints an operating point beside plain argmax."""

import numpy as np

from distroc.cli.ranking import estimate_json, interval
from distroc.cli.text import number, say, say_json, say_table, strict
from distroc.decision.goal import Goal
from distroc.decision.intervals import MAX_CLASSES
from distroc.decision.measures import ratio
from distroc.decision.point import OperatingPoint, parts_of, to_json
from distroc.estimate import Estimate, normal_quantile
from distroc.inputs.labels import Labels
from distroc.inputs.scores import Scores
from distroc.kernels.arrays import Array
from distroc.kernels.rules import PARAMETER_NAMES


def show_point(point: OperatingPoint) -> None:
    show_goal(point)
    say()
    show_rule(point)
    say()
    show_results(point)


def show_evaluation(rule: OperatingPoint, scores: Scores, confidence: float, as_json: bool) -> None:
    normal_quantile(confidence)
    point = rule.evaluate(scores)
    table = point.intervals(confidence) if len(point.labels) <= MAX_CLASSES else None
    comparable = table is not None and point.kind != "marker" and np.isfinite(point.value)
    gain = point.compare(scores, confidence=confidence) if comparable else None
    if as_json:
        intervals = None if table is None else table.to_dict("index")
        more = {"intervals": intervals, "gain": gain and estimate_json(gain)}
        say_json(to_json(point) | strict(more))
        return
    show_point(point)
    if table is not None:
        say()
        rows = (
            [name, *map(number, row)] for name, row in zip(table.index, table.values, strict=True)
        )
        say(f"With {100 * confidence:g}% intervals, which hold if other rows chose the point:")
        say_table([["", "value", "low", "high"], *rows])
    if gain is not None:
        say()
        say(f"Gain over plain argmax: {interval(gain)}.")
        say(verdict(gain, "plain argmax"))


def verdict(gain: Estimate, baseline: str) -> str:
    if gain.low > 0:
        return f"It is better than {baseline}."
    if gain.high < 0:
        return f"It is worse than {baseline}."
    return f"These rows cannot tell it from {baseline}."


def show_goal(point: OperatingPoint) -> None:
    _, goal, _, _ = parts_of(point)
    subject = " and ".join(map(str, goal.constraints))
    aim = f"the {'lowest' if goal.scenarios else 'highest'} {goal.name}"
    say(f"Goal: {aim}" + (f", with {subject}." if subject else "."))
    # In words, so that a transposed cost file shows.
    for sentence in dict.fromkeys(_dearest_error(s.costs, goal.labels) for s in goal.scenarios):
        say(sentence)


def _dearest_error(costs: Array, labels: Labels) -> str:
    errors = np.where(np.eye(len(labels), dtype=bool), -np.inf, costs)
    true, pred = np.unravel_index(errors.argmax(), errors.shape)
    return (
        f"The dearest error is to predict {labels[pred]!r} when the truth is {labels[true]!r}: "
        f"it costs {number(costs[true, pred])}."
    )


def show_rule(point: OperatingPoint) -> None:
    rule, *_ = parts_of(point)
    say(
        {
            "probability": "Rule: predict the class with the largest probability × weight.",
            "logit": "Rule: predict the class with the largest score + offset.",
            "distance": "Rule: predict the class with the largest offset - distance.",
            "marker": "Rule: predict the last class whose threshold lies below the value.",
            "risk": "Rule: predict the class whose expected cost, less its offset, is lowest.",
        }["risk" if rule.risk else rule.kind]
    )
    name = PARAMETER_NAMES[rule.deciding_kind].removesuffix("s")
    labels = rule.labels[-len(rule.parameters) :]
    say_table([["class", *labels], [name, *(f"{value:.4g}" for value in rule.parameters)]])


def show_results(point: OperatingPoint) -> None:
    _, goal, outcome, argmax = parts_of(point)
    outcomes = {"this point": outcome} | ({"plain argmax": argmax} if argmax else {})
    for name, result in outcomes.items():
        say(f"{name.capitalize()}:")
        _show_confusion(result.counts, goal.labels)
        say()
    rows = [["", *outcomes], [goal.name, *(number(result.value) for result in outcomes.values())]]
    for at, constraint in enumerate(goal.constraints):
        rows.append([str(constraint), *(_verdict(goal, at, r.counts) for r in outcomes.values())])
    say_table(rows)


def _show_confusion(counts: Array, labels: Labels) -> None:
    recalls = ratio(counts.diagonal(), counts.sum(axis=1))
    rows = [
        [label, *map(number, row), "n/a" if np.isnan(recall) else f"{recall:.1%}"]
        for label, row, recall in zip(labels, counts, recalls, strict=True)
    ]
    say_table([["true \\ predicted", *labels, "recall"], *rows])


def _verdict(goal: Goal, at: int, counts: Array) -> str:
    constraint = goal.constraints[at]
    value = constraint.measure(goal.confusion(counts))
    return f"{number(value[0])} ({'missed' if constraint.miss(value)[0] else 'met'})"
