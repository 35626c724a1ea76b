"""Prints an operating point beside plain argmax, and what rows that did not choose it tell."""

import math
from typing import Any

import numpy as np
import pandas as pd

from distroc.cli.output.ranking import estimate_json
from distroc.cli.output.text import say, say_json, say_paragraphs, say_table, strict
from distroc.data.scores import Scores
from distroc.decision import describe
from distroc.decision.monitoring import Monitoring, describe_monitoring
from distroc.decision.point import OperatingPoint, held_out_evidence, record_of
from distroc.decision.record import HeldOut, Record
from distroc.display import CLASSES_PRINTED, Block, Table, number, percent
from distroc.errors import warn
from distroc.estimate import check_confidence
from distroc.goals.goal import Goal
from distroc.tuning.families import title_of


def show_point(point: OperatingPoint, *more: list[Block]) -> None:
    record = record_of(point)
    goal, rule = describe.describe_goal(record.goal), describe.describe_rule(record.rule)
    say_paragraphs(
        goal, rule, describe.describe_results(record), describe.describe_prices(record), *more
    )


def show_evaluation(
    rule: OperatingPoint, scores: Scores, priors: Any, groups: Any, confidence: float, as_json: bool
) -> OperatingPoint:
    check_confidence(confidence)
    point = rule.evaluate(scores, priors=priors)
    table, gain = held_out_evidence(point, scores, confidence, groups)
    goal, observed = record_of(point).goal, point.value
    if not math.isnan(observed):
        observed = goal.with_priors(None).value(record_of(point).outcome.table)
    segments = point.by_segment(confidence) if goal.space.segments else None
    if segments is not None and groups is not None:
        warn("the intervals by segment take the rows as independent, so they may be too narrow.")
    if as_json:
        intervals = None if table is None else table.to_dict("index")
        more = {"intervals": intervals, "gain": gain and estimate_json(gain)}
        more |= {"observed_value": observed, "constraints_met": point.constraints_met}
        more |= {
            "by_segment": None if segments is None else segments.reset_index().to_dict("records")
        }
        say_json(record_of(point).to_json() | strict(more))
        return point
    unweighted = f"At these rows' own shares of the classes, the {goal.name} is {number(observed)}."
    show_point(
        point,
        [unweighted] * (number(observed) != number(point.value)),
        [] if table is None else [describe.describe_intervals(table, confidence, goal)],
        [] if segments is None else describe.describe_segments(segments, confidence),
        [] if gain is None else describe.describe_gain(gain, goal),
    )
    return point


def show_monitoring(result: Monitoring, as_json: bool) -> None:
    if as_json:
        actions = result.actions.reset_index().to_dict("records")
        say_json(vars(result) | {"drifted": result.drifted, "actions": actions})
    else:
        say_paragraphs(describe_monitoring(result))


def show_tuned(point: OperatingPoint, priors: pd.DataFrame | None, as_json: bool) -> None:
    record, held_out = record_of(point), point.held_out
    if held_out and point.confidence is None:
        _warn_of_missed_folds(record.goal, held_out)
    if as_json:
        more = {
            "held_out": held_out and _held_out_json(held_out),
            "constraints_met": point.constraints_met,
        }
        estimated = (
            {} if priors is None else {"estimated_priors": priors.reset_index().to_dict("records")}
        )
        say_json(record.to_json() | more | estimated)
        return
    if priors is not None:
        largest = priors[priors["value"].rank(method="first", ascending=False) <= CLASSES_PRINTED]
        rows = ([label, *map(percent, shares)] for label, *shares in largest.itertuples())
        say_paragraphs([Table([["class", *priors], *rows], "Estimated priors, with 95% intervals")])
        say()
    show_point(point)
    say()
    say_paragraphs(describe.describe_certificate(record))
    if held_out is None:
        say("These rows chose the point, so check it on others with `distroc evaluate`.")
    else:
        say("These rows chose the point, so that is optimistic.")
        say()
        show_held_out(record, held_out)


def _warn_of_missed_folds(goal: Goal, held_out: HeldOut) -> None:
    if not (n_missed := held_out.folds - held_out.constraints_met[held_out.chosen]):
        return
    values = ((own, held_out.measures.get(str(own), math.nan)) for own in goal.constraints)
    missed = [
        f"{own.measure.text} is {number(x)}"
        for own, x in values
        if x == x and own.miss(np.array(x))
    ]
    pooled = f" In all folds together, {' and '.join(missed[:3])}." * bool(missed)
    warn(
        f"on held-out rows, the rule missed the constraints in {n_missed} of {held_out.folds} "
        f"folds.{pooled} Expect the same on new rows. --confidence 0.95 guards against that."
    )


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
        if record.certificate.confidence is not None:
            say("The folds are tuned without the guarantee, so their constraints only just hold.")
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
