"""Prints an operating point beside plain argmax."""

import math
from typing import Any

from distroc.cli.ranking import estimate_json
from distroc.cli.text import say_json, say_paragraphs, strict
from distroc.decision import wording
from distroc.decision.held_out import held_out_evidence
from distroc.decision.outcome import Outcome
from distroc.decision.point import OperatingPoint, parts_of, to_json
from distroc.display.blocks import Block
from distroc.display.text import number
from distroc.estimate import check_confidence
from distroc.inputs.scores import Scores


def show_point(point: OperatingPoint, *more: list[Block]) -> None:
    rule, goal, outcome, argmax = parts_of(point)
    results = wording.describe_results(goal, outcome, argmax)
    say_paragraphs(wording.describe_goal(goal), wording.describe_rule(rule), results, *more)


def show_evaluation(
    rule: OperatingPoint, scores: Scores, priors: Any, confidence: float, as_json: bool
) -> None:
    check_confidence(confidence)
    point = rule.evaluate(scores, priors=priors)
    table, gain = held_out_evidence(point, scores, confidence)
    goal, observed = parts_of(point)[1], point.value
    if not math.isnan(observed):
        observed = Outcome.of(goal.with_priors(None), point.counts).value
    if as_json:
        intervals = None if table is None else table.to_dict("index")
        more = {"intervals": intervals, "gain": gain and estimate_json(gain)}
        say_json(to_json(point) | strict(more | {"observed_value": observed}))
        return
    unweighted = f"At these rows' own shares of the classes, the {goal.name} is {number(observed)}."
    show_point(
        point,
        [unweighted] * (number(observed) != number(point.value)),
        [] if table is None else [wording.describe_intervals(table, confidence)],
        [] if gain is None else wording.describe_gain(gain, goal),
    )
