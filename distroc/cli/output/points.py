"""Prints an operating point beside plain argmax, and what rows that did not choose it tell."""

import math
from dataclasses import replace
from typing import Any

from distroc.cli.output.ranking import estimate_json
from distroc.cli.output.text import say, say_json, say_paragraphs, say_table, strict
from distroc.data.scores import Scores, rows_of
from distroc.decision import describe
from distroc.decision.held_out import held_out_evidence
from distroc.decision.outcome import Outcome
from distroc.decision.point import OperatingPoint, certificate_of, parts_of, to_json
from distroc.display import Block, number
from distroc.estimate import check_confidence
from distroc.goals.goal import Goal
from distroc.tuning.cross_validation import Evidence, gather_evidence
from distroc.tuning.families import check_family
from distroc.tuning.optimize import optimize

NAMES = {
    "argmax": "plain argmax",
    "bayes": "the Bayes rule",
    "calibrated": "calibrated Bayes",
    "weights": "tuned weights",
    "risk": "tuned risk",
}


def show_point(point: OperatingPoint, *more: list[Block]) -> None:
    rule, goal, outcome, argmax = parts_of(point)
    results = describe.describe_results(goal, outcome, argmax)
    say_paragraphs(describe.describe_goal(goal), describe.describe_rule(rule), results, *more)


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
        [] if table is None else [describe.describe_intervals(table, confidence)],
        [] if gain is None else describe.describe_gain(gain, goal),
    )


def tune(
    scores: Scores,
    goal: dict[str, Any],
    rule: str,
    cv: int | None,
    groups: Any,
    seed: int,
    search: dict[str, Any],
) -> tuple[OperatingPoint, Evidence | None]:
    rows = rows_of(scores)
    parsed = Goal.parse(rows.labels, goal)
    check_family(rule, rows.kind, parsed)
    evidence = None if cv == 0 else gather_evidence(rows, parsed, rule, cv, groups, seed)
    # A guarantee's test rows must have no say, not even in the choice of a rule.
    if evidence and search["confidence"] is None and not parsed.constraints:
        rule = evidence.chosen
    point = optimize(scores, rule=rule, groups=groups, random_state=seed, **search, **goal)
    if evidence and rule == "auto":
        evidence = replace(evidence, chosen="risk" if point.rule == "risk" else "weights")
    return point, evidence


def show(point: OperatingPoint, evidence: Evidence | None, as_json: bool) -> None:
    if as_json:
        say_json(to_json(point) | {"held_out": evidence and evidence_json(evidence)})
        return
    show_point(point)
    say()
    say_paragraphs(describe.describe_certificate(certificate_of(point), point.kind))
    if evidence is None:
        say("These rows chose the point, so check it on others with `distroc evaluate`.")
    else:
        say("These rows chose the point, so that is optimistic.")
        say()
        show_evidence(evidence)


def evidence_json(evidence: Evidence) -> Any:
    document = {
        "folds": len(evidence.folds),
        "chosen": evidence.chosen,
        "values": evidence.values(),
    }
    gains = {name: estimate_json(gain) for name, gain in evidence.gains().items()}
    return strict(document | {"constraints_met": evidence.folds_met(), "gains": gains})


def _gains_clearly(evidence: Evidence) -> bool:
    return any(name == "argmax" and gain.low > 0 for name, gain in evidence.gains().items())


def show_evidence(evidence: Evidence) -> None:
    values, n_folds = evidence.values(), len(evidence.folds)
    names = NAMES | ({"weights": "tuned thresholds"} if evidence.kind == "marker" else {})
    rows = [
        ["", *(names[name] for name in values)],
        [evidence.goal.name, *map(number, values.values())],
    ]
    if evidence.goal.constraints:
        rows.append(
            ["constraints met", *(f"{n} of {n_folds}" for n in evidence.folds_met().values())]
        )
    say(f"On held-out rows, in {n_folds} folds:")
    say_table(rows)
    say()
    say(f"Chosen: {names[evidence.chosen]}.")
    if evidence.goal.constraints:
        say("A constraint that was tuned to just hold often fails on new rows. For recalls and")
        say("rates, --confidence 0.95 guards against that; the folds above are tuned without it.")
        if evidence.folds_met().get("argmax") == n_folds and not _gains_clearly(evidence):
            say("Tuning does not clearly help here: plain argmax meets the constraints too.")
        return
    gains = evidence.gains()
    for name, gain in gains.items():
        span = f"{number(gain.low)} to {number(gain.high)}"
        verdict = describe.verdict(gain, names[name]).removesuffix(".")
        say(f"{verdict}: the gain is {number(gain.value)} ({span}).")
    if doubted := [name for name, gain in gains.items() if not gain.low > 0]:
        simplest = min(doubted, key=lambda name: gains[name].value)
        say(f"Tuning does not clearly help here, compared with {names[simplest]}.")
