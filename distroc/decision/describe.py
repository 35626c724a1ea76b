"""A goal, a rule and its results in words and tables."""

from __future__ import annotations

import math

import numpy as np

from distroc.data.deferred import pd
from distroc.data.labels import DecisionSpace, Label
from distroc.decision.outcome import Outcome
from distroc.decision.record import Record
from distroc.display import CLASSES_PRINTED, Block, Table, number, percent
from distroc.errors import InputError, listing
from distroc.estimate import OPTIMISTIC, Estimate
from distroc.goals.confusion import Population, rates_of, ratio
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array
from distroc.rules.rule import Rule
from distroc.rules.stages import MatrixScaling

_PRIORS_SHOWN = 12
_PRICES_SHOWN = 6
_WORST_SHOWN = 6


def describe_goal(goal: Goal) -> list[Block]:
    """State the goal, its dearest errors and its priors."""
    aim = f"the {'lowest' if goal.objective.sign > 0 else 'highest'} {goal.name}"
    limits = " and ".join(dict.fromkeys(constraint.written for constraint in goal.constraints))
    first = f"Goal: {aim}, with {limits}." if limits else f"Goal: {aim}."
    return [first, *describe_costs(goal), *describe_priors(goal)]


def describe_costs(goal: Goal) -> list[Block]:
    """Put the costs in words, so that a transposed cost file shows."""
    sentences = []
    for scenario in goal.cost.scenarios if goal.cost else ():
        if scenario.costs.any() or scenario.amount_costs is None:
            sentences.append(_dearest(scenario.costs, goal.space, ""))
        if scenario.amount_costs is not None:
            unit = " for each unit of the amount"
            sentences.append(_dearest(scenario.amount_costs, goal.space, unit))
    return [*dict.fromkeys(sentences)]


def describe_priors(goal: Goal) -> list[Block]:
    if goal.priors is None:
        return []
    pairs = zip(goal.labels[:_PRIORS_SHOWN], goal.priors, strict=False)
    shares = ", ".join(f"{label} {percent(share)}" for label, share in pairs)
    ending = ", …" if len(goal.labels) > _PRIORS_SHOWN else "."
    return [f"Priors: {shares}{ending}"]


def _dearest(costs: Array, space: DecisionSpace, unit: str) -> str:
    errors = np.where(space.is_hit, -np.inf, costs)
    true, action = np.unravel_index(errors.argmax(), errors.shape)
    if (errors[np.isfinite(errors)] == costs[true, action]).all():
        return f"Every error costs {number(costs[true, action])}{unit}."
    verb = "predict" if space.is_hit[:, action].any() else "choose"
    return (
        f"The dearest error is to {verb} {space.actions[action]!r} when the truth is "
        f"{space.classes[true]!r}: it costs {number(costs[true, action])}{unit}."
    )


def describe_rule(rule: Rule, most: int = CLASSES_PRINTED) -> list[Block]:
    """Describe a rule. Of more than `most` classes only the notable ones are shown."""
    threshold = threshold_in_words(rule)
    if threshold is not None:
        return [f"Rule: {threshold}."]
    if takes_least_cost(rule):
        how = "a matrix" if rule.stage(MatrixScaling) else "a temperature"
        text = f"Rule: calibrate the scores by {how}, and take the action of least expected cost"
        if rule.needs:
            text += f" for the row's {' and '.join(rule.needs)}"
        if rule.prices and any(rule.prices.values()):
            text += ", with the constraints' prices included"
        return [f"{text}."]
    summary = next(s.summary for s in (*rule.front[::-1], rule.choice) if s.summary)
    shown = parameters(rule)
    noun = "class" if rule.space.is_square else "action"
    caption = ""
    if len(shown) > most:
        labels = list(shown)
        rising = rule.choice.parameters.argsort(kind="stable")
        caption = f"The lowest and the highest of {len(shown):,}"
        shown = {labels[at]: shown[labels[at]] for at in (*rising[:3], *rising[-3:])}
    table = Table([[noun, *shown], [rule.choice.kind.parameter, *shown.values()]], caption)
    return [
        f"Rule: predict {summary}."
        if rule.space.is_square
        else f"Rule: take {summary.replace('class', noun)}.",
        table,
    ]


def takes_least_cost(rule: Rule) -> bool:
    """Tell whether a rule is calibrated, and has no offsets to show."""
    return rule.prices is not None and not rule.choice.parameters.any()


def threshold_in_words(rule: Rule) -> str | None:
    """State a calibrated or risk rule as its threshold, if it is a plain one for two classes."""
    if rule.name not in ("calibrated", "risk"):
        return None
    try:
        threshold = float(rule.equivalent_parameters("thresholds")[0])
    except InputError:
        return None
    first, second = rule.space.classes
    if math.isinf(threshold):
        return f"always predict {first if threshold > 0 else second!r}"
    digits = 4
    if rule.kind.multiplies:
        score = "its probability"
        digits += int(-math.log10(max(1 - threshold, 1e-13)))  # beyond the nines
    elif rule.kind.negated:
        score = f"the distance to {first!r} minus its own"
    else:
        score = f"its logit minus that of {first!r}"
    return f"predict {second!r} where {score} is above {threshold:.{digits}g}"


def describe_prices(record: Record) -> list[Block]:
    """Say what each constraint costs, the dearest first."""
    goal = record.goal
    prices = record.rule.prices or {}
    priced = [constraint for constraint in goal.constraints if prices.get(str(constraint))]
    priced.sort(key=lambda constraint: -prices[str(constraint)])
    verb, preposition = ("adds", "to") if goal.objective.sign > 0 else ("takes", "from")
    sentences: list[Block] = []
    for constraint in priced[:_PRICES_SHOWN]:
        room = abs(constraint.limit)
        if constraint.measure.highest <= 2:  # a share, or a gap between shares
            room = min(room, abs(1 - constraint.limit))
        step = 10.0 ** math.floor(math.log10(room / 5)) if room else 0.001
        sentences.append(
            f"To tighten {constraint} by {step:g} {verb} about "
            f"{prices[str(constraint)] * step:.2g} {preposition} the {goal.name}."
        )
    if len(priced) > _PRICES_SHOWN:
        sentences.append(f"{len(priced) - _PRICES_SHOWN:,} more constraints have lower prices.")
    free = [text for text, price in prices.items() if not price]
    if free:
        named = f"{len(free):,} constraints" if len(free) > 3 else " and ".join(free)
        sentences.append(f"The rule would meet {named} anyway, at no cost.")
    return sentences


def parameters(rule: Rule, most: int | None = None) -> dict[Label, str]:
    """Format the rule's parameters by action. A threshold goes by the class above it."""
    values = rule.choice.parameters
    digits = 4 if rule.kind.has_columns else 7  # a marker's scale may start anywhere
    labels = rule.space.actions[-len(values) :][:most]
    return {label: f"{value:.{digits}g}" for label, value in zip(labels, values, strict=False)}


def describe_results(record: Record, most: int = CLASSES_PRINTED) -> list[Block]:
    """Show each confusion matrix, and last the goal's values side by side."""
    goal = record.goal
    outcomes = {"this point": record.outcome}
    if record.argmax:
        outcomes["plain argmax"] = record.argmax
    rows = [["", *outcomes], [goal.name, *(number(outcome.value) for outcome in outcomes.values())]]
    for constraint in goal.constraints:
        standings = [_standing(goal, constraint, outcome) for outcome in outcomes.values()]
        rows.append([str(constraint), *standings])
    counts = {name: outcome.counts for name, outcome in outcomes.items()}
    if len(goal.labels) > most:
        return [*_worst_classes(goal.space, counts), _worst_confusions(record), Table(rows)]
    matrices = [
        _confusion(name.capitalize(), matrix, goal.space, most) for name, matrix in counts.items()
    ]
    return [*matrices, Table(rows)]


def _worst_classes(space: DecisionSpace, counts: dict[str, Array]) -> list[Block]:
    support = counts["this point"].sum(axis=1)
    recalls = [ratio((matrix * space.is_hit).sum(axis=1), support) for matrix in counts.values()]
    judged = np.flatnonzero((support > 0) & (space.own_actions >= 0))
    rows = [
        [space.classes[at], number(support[at]), *(percent(recall[at]) for recall in recalls)]
        for at in judged[recalls[0][judged].argsort(kind="stable")[:_WORST_SHOWN]]
    ]
    caption = f"The lowest recalls, of {len(space.classes):,} classes"
    return [Table([["class", "rows", *counts], *rows], caption)] if rows else []


def _worst_confusions(record: Record) -> Table:
    goal = record.goal
    counts = record.outcome.counts
    stakes = counts * ~goal.space.is_hit
    caption = "The commonest confusions"
    if goal.cost and not goal.space.has_amounts:
        population = Population.of(counts.sum(axis=1), None)
        stakes = stakes * np.max([form.numerator for form in goal.cost.ratios(population)], axis=0)
        caption = "The costliest confusions"
    cells = np.flatnonzero(stakes > 0)
    cells = cells[(-stakes.flat[cells]).argsort(kind="stable")[:_WORST_SHOWN]]
    rows = [
        [goal.labels[true], goal.space.actions[action], number(counts[true, action])]
        for true, action in zip(*np.unravel_index(cells, counts.shape), strict=True)
    ]
    return Table([["true", "action", "rows"], *rows], caption)


def corner(space: DecisionSpace) -> str:
    return "true \\ " + ("predicted" if space.is_square else "action")


def shown_actions(space: DecisionSpace, most: int | None) -> list[int]:
    """Return the actions of the first classes, and the first actions that are no class."""
    others = np.flatnonzero(~space.is_class)[:most]
    return sorted({*space.own_actions[:most].tolist(), *others.tolist()} - {-1})


def _confusion(caption: str, counts: Array, space: DecisionSpace, most: int | None) -> Table:
    shown = shown_actions(space, most)
    rates = rates_of(counts[:most])
    hits = space.own_actions
    rows: list[list[object]] = [
        [label, *map(number, counts[at, shown])] for at, label in enumerate(space.classes[:most])
    ]
    header = [
        corner(space),
        *(space.actions[at] for at in shown),
    ]
    if (hits >= 0).any():
        header.append("recall")
        for at, row in enumerate(rows):
            row.append(percent(rates[at, hits[at]] if hits[at] >= 0 else np.nan))
    return Table([header, *rows], caption, rates[:, shown].tolist())


def _standing(goal: Goal, constraint: Constraint, outcome: Outcome) -> str:
    status, value = outcome.standing(goal, constraint)
    text = number(value)
    digits = 4
    # Rounding must not carry the value across its limit.
    while not np.isnan(value) and np.ptp(np.sign(constraint.miss(np.array([value, float(text)])))):
        digits += 1
        text = f"{value:.{digits}g}"
    return f"{text} ({status})"


def describe_certificate(record: Record, rows: str = "these rows") -> list[Block]:
    """Say what `optimize` has shown. `rows` names those that chose the point."""
    certificate = record.certificate
    what = record.rule.name
    confidence = certificate.confidence
    if confidence is not None:
        covered = " and ".join(certificate.guaranteed or ["the recalls and rates"])
        return [f"Guaranteed on new data, with confidence {confidence:g}: {covered}."]
    if certificate.proven:
        return [f"Proven: no {what} do better on {rows}."]
    if certificate.bound is not None:
        return [f"Not proven best, but no {what} beat {number(certificate.bound)} on {rows}."]
    return []


def describe_intervals(
    table: pd.DataFrame, confidence: float, goal: Goal, most: int = CLASSES_PRINTED
) -> Table:
    if len(goal.labels) > most:
        asked = table.index.isin([goal.name, *(measure.text for measure in goal.measures)])
        worst = table["value"].where(~asked).rank(method="first") <= _WORST_SHOWN
        table = table[asked | worst]
    rows = ([name, *map(number, row)] for name, row in zip(table.index, table.values, strict=True))
    caption = f"With {100 * confidence:g}% intervals, which hold if other rows chose the point"
    if table.attrs.get("optimistic"):
        caption = f"With {100 * confidence:g}% intervals, which are {OPTIMISTIC}"
    return Table([["", "value", "low", "high"], *rows], caption)


def describe_segments(frame: pd.DataFrame, confidence: float) -> list[Block]:
    """Show the table that `by_segment` gives."""
    names = [name.removesuffix(" low") for name in frame if name.endswith(" low")]
    rows = [
        [
            segment,
            number(row["rows"]),
            *(_with_interval(*(row[n + end] for end in ("", " low", " high"))) for n in names),
        ]
        for segment, row in frame.iterrows()
    ]
    caption = f"In each segment, with {100 * confidence:g}% intervals"
    if frame.attrs.get("optimistic"):
        caption += f", which are {OPTIMISTIC}"
    small = frame.index[frame["too_few_rows"]] if "too_few_rows" in frame else ()
    told = [f"Too few rows to judge: {listing(small)}."] if len(small) else []
    if "constraints_met" in frame and not frame["constraints_met"].all():
        missed = frame.index[~frame["constraints_met"]]
        told.append(f"A constraint is not met in {listing(missed)}.")
    return [Table([["segment", "rows", *names], *rows], caption), *told]


def _with_interval(value: float, low: float, high: float) -> str:
    return "n/a" if np.isnan(value) else f"{number(value)} ({number(low)} to {number(high)})"


def verdict(gain: Estimate, baseline: str) -> str:
    if gain.low > 0:
        return f"It is better than {baseline}."
    if gain.high < 0:
        return f"It is worse than {baseline}."
    return f"These rows cannot tell it from {baseline}."
