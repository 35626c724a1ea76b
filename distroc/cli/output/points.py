"""Prints an operating point beside plain argmax, and what rows that did not choose it tell."""

import math
from typing import Any

from distroc.cli.output.ranking import estimate_json
from distroc.cli.output.text import say, say_json, say_paragraphs, say_table, strict
from distroc.data.scores import Scores
from distroc.decision import describe
from distroc.decision.point import OperatingPoint, held_out_evidence, record_of
from distroc.decision.record import HeldOut, Record
from distroc.display import Block, number
from distroc.estimate import check_confidence
from distroc.tuning.families import title_of


def show_point(point: OperatingPoint, *more: list[Block]) -> None:
    record = record_of(point)
    goal, rule = describe.describe_goal(record.goal), describe.describe_rule(record.rule)
    say_paragraphs(goal, rule, describe.describe_results(record), *more)


def show_evaluation(
    rule: OperatingPoint, scores: Scores, priors: Any, confidence: float, as_json: bool
) -> None:
    check_confidence(confidence)
    point = rule.evaluate(scores, priors=priors)
    table, gain = held_out_evidence(point, scores, confidence)
    goal, observed = record_of(point).goal, point.value
    if not math.isnan(observed):
        observed = goal.with_priors(None).value(point.counts)
    if as_json:
        intervals = None if table is None else table.to_dict("index")
        more = {"intervals": intervals, "gain": gain and estimate_json(gain)}
        say_json(record_of(point).to_json() | strict(more | {"observed_value": observed}))
        return
    unweighted = f"At these rows' own shares of the classes, the {goal.name} is {number(observed)}."
    show_point(
        point,
        [unweighted] * (number(observed) != number(point.value)),
        [] if table is None else [describe.describe_intervals(table, confidence)],
        [] if gain is None else describe.describe_gain(gain, goal),
    )


def show_tuned(point: OperatingPoint, as_json: bool) -> None:
    record, held_out = record_of(point), point.held_out
    if as_json:
        say_json(record.to_json() | {"held_out": held_out and _held_out_json(held_out)})
        return
    show_point(point)
    say()
    say_paragraphs(describe.describe_certificate(record))
    if held_out is None:
        say("These rows chose the point, so check it on others with `distroc evaluate`.")
    else:
        say("These rows chose the point, so that is optimistic.")
        say()
        show_held_out(record, held_out)


def _held_out_json(held_out: HeldOut) -> Any:
    gains = {name: estimate_json(gain) for name, gain in held_out.gains.items()}
    return strict(vars(held_out) | {"gains": gains})


def show_held_out(record: Record, held_out: HeldOut) -> None:
    goal, n_folds, gains = record.goal, held_out.folds, held_out.gains
    titles = {name: title_of(name, record.rule.kind) for name in held_out.values}
    rows = [["", *titles.values()], [goal.name, *map(number, held_out.values.values())]]
    if goal.constraints:
        met = held_out.constraints_met.values()
        rows.append(["constraints met", *(f"{n} of {n_folds}" for n in met)])
    say(f"On held-out rows, in {n_folds} folds:")
    say_table(rows)
    say()
    say(f"Chosen: {titles[held_out.chosen]}.")
    clear = [name for name, gain in gains.items() if gain.low > 0]
    if goal.constraints:
        say("A constraint that was tuned to just hold often fails on new rows. For recalls and")
        say("rates, --confidence 0.95 guards against that; the folds above are tuned without it.")
        if held_out.constraints_met.get("argmax") == n_folds and "argmax" not in clear:
            say("Tuning does not clearly help here: plain argmax meets the constraints too.")
        return
    for name, gain in gains.items():
        span = f"{number(gain.low)} to {number(gain.high)}"
        verdict = describe.verdict(gain, titles[name]).removesuffix(".")
        say(f"{verdict}: the gain is {number(gain.value)} ({span}).")
    if doubted := [name for name in gains if name not in clear]:
        simplest = min(doubted, key=lambda name: gains[name].value)
        say(f"Tuning does not clearly help here, compared with {titles[simplest]}.")
