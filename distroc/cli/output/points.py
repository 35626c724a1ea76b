"""Prints an operating point beside plain argmax, and what rows that did not choose it tell."""

import math
from typing import Any

import numpy as np
import pandas as pd

from distroc.cli.output.ranking import estimate_json
from distroc.cli.output.text import say, say_json, say_paragraphs, say_table, strict
from distroc.data.scores import Scores
from distroc.decision import describe
from distroc.decision.monitoring import Monitoring, describe_expected, describe_monitoring
from distroc.decision.point import OperatingPoint, record_of
from distroc.decision.record import HeldOut, Record
from distroc.display import CLASSES_PRINTED, Block, Table, number, percent
from distroc.errors import InputError, warn
from distroc.estimate import check_confidence
from distroc.goals.goal import Goal
from distroc.report.baselines import ARGMAX, default_baseline
from distroc.report.evidence import Evidence, describe_segment_values
from distroc.tuning.families import title_of

_SAME_ROWS: list[Block] = [
    "These rows give the very counts of those that chose the point, so they seem to be the same.",
    "The results are then optimistic, and no interval would hold. Evaluate it on other rows.",
]


def show_point(point: OperatingPoint, *more: list[Block], evidence: Evidence | None = None) -> None:
    record = record_of(point)
    if evidence is None:
        results = describe.describe_results(record)
    else:
        judged = evidence.judged(record)
        results = describe.describe_results(judged, baseline=evidence.baseline.title)
    say_paragraphs(
        describe.describe_goal(record.goal, record.across),
        describe.describe_rule(record.rule),
        results,
        describe.describe_prices(record),
        *more,
    )


def show_evaluation(
    rule: OperatingPoint, scores: Scores, priors: Any, groups: Any, confidence: float, as_json: bool
) -> OperatingPoint:
    """Print how the rule does on `scores`, and return it as evaluated on them."""
    check_confidence(confidence)
    point = rule.evaluate(scores, priors=priors)
    record = record_of(point)
    goal = record.goal
    baseline = ARGMAX if record.argmax else default_baseline(record)
    evidence = Evidence.of(point, scores, baseline, confidence, groups)
    observed = point.value
    if not math.isnan(observed):
        observed = goal.with_priors(None).value(record.outcome.table)
    if as_json:
        more = {
            "observed_value": observed,
            "constraints_met": point.constraints_met,
            "constraint_status": None if point.optimistic else _statuses(evidence.judged(record)),
            "optimistic": point.optimistic,
        }
        say_json(record.to_json() | strict(_evidence_json(evidence) | more))
        return point

    paragraphs: list[list[Block]] = []
    if number(observed) != number(point.value):
        paragraphs.append(
            [f"At these rows' own shares of the classes, the {goal.name} is {number(observed)}."]
        )
    if point.optimistic:
        show_point(point, *paragraphs, describe_segment_values(point), _SAME_ROWS)
        return point
    if evidence.intervals is not None:
        paragraphs.append([describe.describe_intervals(evidence.intervals, confidence, goal)])
    paragraphs.append(evidence.describe_segments(confidence))
    if "not shown" in _statuses(evidence.judged(record)).values():
        paragraphs.append(["A constraint is not shown where its interval includes its limit."])
    paragraphs.append(evidence.describe_gain(has_constraints=bool(goal.constraints)))
    show_point(point, *paragraphs, evidence=evidence)
    return point


def _statuses(record: Record) -> dict[str, str]:
    goal = record.goal
    return {str(c): record.outcome.status_of(goal, c) for c in goal.constraints}


def _evidence_json(evidence: Evidence) -> dict[str, Any]:
    intervals = evidence.intervals
    segments = evidence.segments
    return {
        "intervals": None if intervals is None else intervals.to_dict("index"),
        "by_segment": None if segments is None else segments.reset_index().to_dict("records"),
        "baseline": evidence.gain and evidence.baseline.name,
        "gain": evidence.gain and estimate_json(evidence.gain),
    }


def show_monitoring(result: Monitoring, as_json: bool) -> None:
    try:
        expected = result.expected
    except InputError as reason:
        explanation = f"No measures can be expected: {reason.for_command_line()}"
        about_expected = {"expected": None, "assumption": None, "explanation": explanation}
        blocks: list[Block] = [explanation]
    else:
        records = strict(expected.reset_index().to_dict("records"))
        about_expected = {"expected": records, **expected.attrs}
        blocks = describe_expected(expected)
    if as_json:
        actions = result.actions.reset_index().to_dict("records")
        found = {"n_rows": result.n_rows, "findings": result.findings, "actions": actions}
        say_json(found | {"drifted": result.drifted} | about_expected)
    else:
        say_paragraphs([*describe_monitoring(result), *blocks])


def show_tuned(point: OperatingPoint, priors: pd.DataFrame | None, as_json: bool) -> None:
    record = record_of(point)
    held_out = point.held_out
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
    n_missed = held_out.folds - held_out.constraints_met[held_out.chosen]
    if not n_missed:
        return
    misses = []
    for constraint in goal.constraints:
        value = held_out.measures.get(str(constraint), math.nan)
        if not math.isnan(value) and constraint.miss(np.array(value)):
            misses.append(f"{constraint.measure.text} is {number(value)}")
    pooled = f" In all folds together, {' and '.join(misses[:3])}." if misses else ""
    warn(
        f"on held-out rows, the rule missed the constraints in {n_missed} of {held_out.folds} "
        f"folds.{pooled} Expect the same on new rows. --confidence 0.95 guarantees limits on "
        "proportions."
    )


def _held_out_json(held_out: HeldOut) -> Any:
    gains = {name: estimate_json(gain) for name, gain in held_out.gains.items()}
    return strict(vars(held_out) | {"gains": gains})


def show_held_out(record: Record, held_out: HeldOut) -> None:
    goal = record.goal
    n_folds = held_out.folds
    gains = held_out.gains
    titles = {name: title_of(name, record.rule.kind) for name in held_out.values}
    rows = [["", *titles.values()], [goal.name, *map(number, held_out.values.values())]]
    if goal.constraints:
        met = held_out.constraints_met.values()
        rows.append(["constraints met", *(f"{n} of {n_folds}" for n in met)])
    say(f"On held-out rows, in {n_folds} folds:")
    say_table(rows)
    say()
    say(f"The point uses {titles[held_out.chosen]}.")
    clear = [name for name, gain in gains.items() if gain.low > 0]
    if goal.constraints:
        if math.isnan(held_out.values[held_out.chosen]):
            verb = "meet" if record.certificate.confidence is None else "guarantee"
            say(f"It has no held-out value, since a fold's rows could not {verb} the constraints.")
            return
        if held_out.constraints_met.get("argmax") == n_folds and "argmax" not in clear:
            say("Tuning does not clearly help here: plain argmax meets the constraints too.")
        return
    for name, gain in gains.items():
        span = f"{number(gain.low)} to {number(gain.high)}"
        verdict = describe.verdict(gain, titles[name]).removesuffix(".")
        say(f"{verdict}: the gain is {number(gain.value)} ({span}).")
    doubted = [name for name in gains if name not in clear]
    if doubted:
        simplest = min(doubted, key=lambda name: gains[name].value)
        say(f"Tuning does not clearly help here, compared with {titles[simplest]}.")
