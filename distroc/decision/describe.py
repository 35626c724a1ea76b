"""A goal, a rule and its results in words and tables."""

from __future__ import annotations

import math

import numpy as np

from distroc.data.deferred import pd
from distroc.data.labels import DecisionSpace, Label
from distroc.decision.across import Across
from distroc.decision.record import Record
from distroc.decision.results import Outcome
from distroc.display import CLASSES_PRINTED, Block, Table, number, percent
from distroc.errors import InputError, listing
from distroc.estimate import OPTIMISTIC, Estimate
from distroc.goals.confusion import Population, rates_of, ratio
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array
from distroc.rules.rule import Rule, has_argmax
from distroc.rules.stages import ExpectedCost, MatrixScaling, Temperature

_PARAMETERS_SHOWN = 12
_PRIORS_SHOWN = 12
_PRICES_SHOWN = 6
_WORST_SHOWN = 6


def describe_goal(goal: Goal, across: Across | None = None) -> list[Block]:
    """State the goal, its dearest errors and its priors."""
    aim = f"the {'lowest' if goal.objective.sign > 0 else 'highest'} {goal.name}"
    limits = " and ".join(goal.written_constraints)
    if across is not None and across.method != "pooled":
        is_minimised = goal.objective.sign > 0 or across.method == "regret"
        aim = f"the {'lowest' if is_minimised else 'highest'} {across.name(goal)}"
        if across.dimensions:
            aim += f" over {across.dimensions}"
            limits = limits and f"{limits} in each slice"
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
    """State the goal's priors, and the range of each share that the scenarios set."""
    return [*_fixed_priors(goal), *_prior_ranges(goal)]


def _prior_ranges(goal: Goal) -> list[Block]:
    given = [scenario.priors for scenario in goal.cost.scenarios] if goal.cost else []
    priors = [shares for shares in given if shares is not None]
    if not priors or len(priors) < len(given):
        return []
    if goal.priors is not None and (np.array(priors) == goal.priors).all():
        return []
    lows = np.min(priors, axis=0)
    highs = np.max(priors, axis=0)
    ranges = []
    for true in np.flatnonzero(~np.isnan(lows)):
        ends = dict.fromkeys([percent(lows[true]), percent(highs[true])])
        ranges.append(f"{goal.labels[true]} {' to '.join(ends)}")
    ending = ", …" if len(ranges) > _PRIORS_SHOWN else "."
    shown = ", ".join(ranges[:_PRIORS_SHOWN])
    return [f"Priors in the scenarios: {shown}{ending}"] if ranges else []


def _fixed_priors(goal: Goal) -> list[Block]:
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
    if threshold is not None and rule.name == "weights":
        weights = _parameter_table(rule, most)
        return [f"Rule: {threshold}. That is {_choice_in_words(rule)}.", weights]
    if threshold is not None:
        return [f"Rule: {threshold}."]
    if takes_least_cost(rule):
        return [f"Rule: {_calibrated_in_words(rule)}."]
    verb = "predict" if rule.space.is_square else "take"
    return [f"Rule: {verb} {_choice_in_words(rule)}.", _parameter_table(rule, most)]


def rule_in_brief(rule: Rule) -> str:
    """Describe a rule in a part of one line."""
    threshold = threshold_in_words(rule)
    if threshold is not None:
        return threshold
    if takes_least_cost(rule):
        if is_plain_argmax(rule):
            return "plain argmax" + abstention_in_words(rule)
        return f"least risk among {listing(rule.space.actions)}"
    parameters = _formatted_parameters(rule)
    shown = [f"{label!r}: {value}" for label, value in parameters.items()]
    if len(shown) > _PARAMETERS_SHOWN:
        shown = [*shown[:_PARAMETERS_SHOWN], "…"]
    text = f"{rule.choice.kind.parameter_name} {', '.join(shown)}"
    return f"least risk, with {text}" if rule.stage(ExpectedCost) else text


def takes_least_cost(rule: Rule) -> bool:
    """Tell whether a rule is a calibrated one, which words describe without a table of offsets."""
    if rule.name != "calibrated":
        return False
    (shifted,) = rule.choice.parameters.nonzero()
    if len(shifted) == 0:
        return True
    # Chow's rule is argmax with one offset: that of the action by which it abstains.
    return len(shifted) == 1 and not rule.space.is_class[shifted[0]] and is_plain_argmax(rule)


def is_uncalibrated(rule: Rule) -> bool:
    """Tell whether the rule takes the scores as they are."""
    temperature: Temperature | None = rule.stage(Temperature)
    return temperature is not None and temperature.is_plain


def is_plain_argmax(rule: Rule) -> bool:
    """Tell whether the rule's utilities are just the scores' probabilities."""
    expected_cost: ExpectedCost | None = rule.stage(ExpectedCost)
    if expected_cost is None or not is_uncalibrated(rule):
        return False
    return has_argmax(rule.space, rule.kind) and np.array_equal(
        -expected_cost.costs, rule.space.is_hit
    )


def _calibrated_in_words(rule: Rule) -> str:
    """Describe a calibrated rule, or the untuned one that tuning has kept in its place."""
    if is_plain_argmax(rule):
        best = "lowest distance" if rule.kind.negated else "highest score"
        return f"predict the class with the {best} (plain argmax){abstention_in_words(rule)}"
    choice = "take the action of least expected cost"
    if rule.needs:
        choice += f" for the row's {' and '.join(rule.needs)}"
    if is_uncalibrated(rule):  # the prices are the tuned rule's, and not in these costs
        return f"trust the scores as they are, and {choice}"
    if rule.prices and any(rule.prices.values()):
        choice += ", with the constraints' prices included"
    calibrator = "a matrix" if rule.stage(MatrixScaling) else "a temperature"
    return f"calibrate the scores by {calibrator}, and {choice}"


def abstention_in_words(rule: Rule) -> str:
    """Return the clause that says where argmax gives way to another action, if it ever does."""
    offsets = rule.choice.parameters
    if not offsets.any():
        return ""
    action = rule.space.actions[offsets.nonzero()[0][0]]
    cut = float(offsets.sum())
    proba = "probability" if rule.kind.multiplies else "softmax probability"
    return f", but choose {action!r} where the top {proba} is below {_probability(cut)}"


def _choice_in_words(rule: Rule) -> str:
    """Name what a rule chooses, in terms of its weights, offsets or thresholds."""
    if rule.stage(ExpectedCost):
        noun = "class" if rule.space.is_square else "action"
        return f"the {noun} whose expected cost, less its offset, is lowest"
    if not rule.kind.has_columns:
        return "the last class whose threshold lies below the value, else the first"
    if rule.kind.multiplies:
        return "the class with the largest probability × weight"
    if rule.kind.negated:
        return "the class with the largest offset - distance"
    return "the class with the largest score + offset"


def _parameter_table(rule: Rule, most: int) -> Table:
    parameters = _formatted_parameters(rule)
    labels = list(parameters)
    caption = ""
    if len(labels) > most:
        caption = f"The lowest and the highest of {len(labels):,}"
        rising = rule.choice.parameters.argsort(kind="stable")
        labels = [labels[index] for index in (*rising[:3], *rising[-3:])]
    header = ["class" if rule.space.is_square else "action", *labels]
    values = [rule.choice.kind.parameter, *(parameters[label] for label in labels)]
    return Table([header, values], caption)


def _formatted_parameters(rule: Rule) -> dict[Label, str]:
    """Format the rule's parameters by action. A threshold goes by the class above it."""
    values = rule.choice.parameters
    digits = 4 if rule.kind.has_columns else 7  # a marker's scale may start anywhere
    labels = rule.space.actions[-len(values) :]
    return {label: f"{value:.{digits}g}" for label, value in zip(labels, values, strict=True)}


def threshold_in_words(rule: Rule) -> str | None:
    """State a rule for the scores of two classes as its threshold, if it has one."""
    if not rule.kind.has_columns:  # a marker's thresholds are its parameters
        return None
    try:
        threshold = float(rule.parameters_as("thresholds")[0])
    except InputError:
        return _class_threshold_in_words(rule)
    first, second = rule.space.classes
    if math.isinf(threshold):
        return f"always predict {first if threshold > 0 else second!r}"
    if rule.kind.multiplies:
        return f"predict {second!r} where its probability is above {_probability(threshold)}"
    score = f"its logit minus that of {first!r}"
    if rule.kind.negated:
        score = f"the distance to {first!r} minus its own"
    return f"predict {second!r} where {score} is above {threshold:.4g}"


def _class_threshold_in_words(rule: Rule) -> str | None:
    """State a rule as its threshold on one class's score, if `Rule.by_class_score` made it."""
    expected_cost: ExpectedCost | None = rule.stage(ExpectedCost)
    if expected_cost is None or rule.needs or not is_uncalibrated(rule):
        return None
    space = rule.space
    true, action = divmod(int(expected_cost.costs.argmin()), len(space.actions))
    offsets = rule.choice.parameters
    twin = Rule.by_class_score(space, rule.kind, true, action).with_parameters(offsets)
    if np.delete(offsets, action).any() or not rule.is_like(twin):
        return None
    proba = "probability" if rule.kind.multiplies else "softmax probability"
    others = [other for other in space.actions if other != space.actions[action]]
    is_choice = len(others) > 1 and np.delete(space.is_class, action).any()
    otherwise = "the likeliest other class" if is_choice else repr(others[0])
    return (
        f"choose {space.actions[action]!r} where the {proba} of {space.classes[true]!r} is above "
        f"{_probability(-offsets[action])}, and else {otherwise}"
    )


def _probability(proba: float) -> str:
    """Format a probability to four digits, beyond any leading nines."""
    n_nines = int(-math.log10(np.clip(1 - proba, 1e-13, 1)))
    return f"{proba:.{4 + n_nines}g}"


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


def value_in_brief(record: Record) -> str:
    """Give the point's value, and say what it is, in a part of one line."""
    across = record.across
    if across is None:
        return f"{record.goal.name} {record.value:.4g}"
    result = f"{across.name(record.goal)} {record.value:.4g}"
    return f"{result}, {across.place}" if across.place else result


def _across_in_words(record: Record) -> str:
    """Say how the slices and scenarios were judged, and which of them is the worst."""
    across = record.across
    if across is None:
        return ""
    if across.method == "pooled":
        return f"The slices of {across.dimensions} are pooled."
    place = f", {across.place}" if across.place else ""
    sentences = [f"The {across.name(record.goal)} is {number(record.value)}{place}."]
    if across.method == "regret":
        sentences.append("Regret is how much worse it does than the best point for that case.")
    if across.dimensions:
        if record.goal.constraints:
            sentences.append("It meets the constraints in each slice.")
        if across.n_empty:
            sentences.append(f"Slices without rows are left out: {across.n_empty:,}.")
        sentences.append(f"The counts are pooled over {across.dimensions}.")
    return " ".join(sentences)


def describe_results(
    record: Record, most: int = CLASSES_PRINTED, baseline: str = "plain argmax"
) -> list[Block]:
    """Show each confusion matrix, and last the goal's values side by side.

    `baseline` names the outcome that stands in the place of the record's `argmax`.
    """
    goal = record.goal
    outcomes = {"this point": record.outcome}
    if record.argmax:
        outcomes[baseline] = record.argmax
    table = _standings(record, outcomes)
    counts = {name: outcome.counts for name, outcome in outcomes.items()}
    if len(goal.labels) > most:
        return [*_worst_classes(goal.space, counts), _worst_confusions(record), table]
    matrices = [
        _confusion(name[0].upper() + name[1:], matrix, goal.space, most)
        for name, matrix in counts.items()
    ]
    return [*matrices, table]


def _standings(record: Record, outcomes: dict[str, Outcome]) -> Table:
    """Tabulate the goal's value and the constraints' measures, with a column per outcome."""
    goal = record.goal
    across = record.across
    rows = [["", *outcomes]]
    suffix = ""
    if across is not None and (across.method == "regret" or across.worst_slice is not None):
        values = [value for value in (across.value, across.argmax_value) if value is not None]
        rows.append([across.name(goal), *map(number, values)])
        suffix = ", pooled" if across.dimensions else ""
    rows.append([goal.name + suffix, *(number(outcome.value) for outcome in outcomes.values())])
    for constraint in goal.constraints:
        standings = [_standing(goal, constraint, outcome) for outcome in outcomes.values()]
        rows.append([f"{constraint}{suffix}", *standings])
    return Table(rows, _across_in_words(record).removesuffix("."))


def _worst_classes(space: DecisionSpace, counts: dict[str, Array]) -> list[Block]:
    support = counts["this point"].sum(axis=1)
    recalls = [ratio((matrix * space.is_hit).sum(axis=1), support) for matrix in counts.values()]
    judged = np.flatnonzero((support > 0) & (space.own_actions >= 0))
    lowest_first = judged[recalls[0][judged].argsort(kind="stable")]
    rows = []
    for true in lowest_first[:_WORST_SHOWN]:
        shown = [percent(recall[true]) for recall in recalls]
        rows.append([space.classes[true], number(support[true]), *shown])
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
    """Return the top left cell of a confusion matrix, which names its axes."""
    return "true \\ " + ("predicted" if space.is_square else "action")


def shown_actions(space: DecisionSpace, most: int | None) -> list[int]:
    """Return the actions of the first classes, and the first actions that are no class."""
    others = np.flatnonzero(~space.is_class)[:most]
    return sorted({*space.own_actions[:most].tolist(), *others.tolist()} - {-1})


def _confusion(caption: str, counts: Array, space: DecisionSpace, most: int | None) -> Table:
    shown = shown_actions(space, most)
    rates = rates_of(counts[:most])
    has_recalls = space.is_class.any()
    header = [corner(space), *(space.actions[action] for action in shown)]
    if has_recalls:
        header.append("recall")
    rows = []
    for true, label in enumerate(space.classes[:most]):
        row = [label, *map(number, counts[true, shown])]
        if has_recalls:
            hit = space.own_actions[true]
            row.append(percent(rates[true, hit] if hit >= 0 else np.nan))
        rows.append(row)
    return Table([header, *rows], caption, rates[:, shown].tolist())


def _standing(goal: Goal, constraint: Constraint, outcome: Outcome) -> str:
    status, value = outcome.standing(goal, constraint)
    text = number(value)
    if np.isnan(value):
        return f"{text} ({status})"
    # Rounding must not carry the value across its limit.
    digits = 4
    while _holds(constraint, float(text.replace(",", ""))) != _holds(constraint, value):
        digits += 1
        text = f"{value:.{digits}g}"
    return f"{text} ({status})"


def _holds(constraint: Constraint, value: float) -> bool:
    return not constraint.miss(np.array([value]))[0]


def _bound_in_words(goal: Goal, bound: float) -> str:
    """State a bound on the goal's metric, rounded so that it promises no more."""
    if goal.objective.sign > 0:
        return f"{goal.name} <= {math.ceil(bound * 1e4) / 1e4:g}"
    return f"{goal.name} >= {math.floor(bound * 1e4) / 1e4:g}"


def describe_certificate(record: Record, rows: str = "these rows") -> list[Block]:
    """Say what `optimize` has shown. `rows` names those that chose the point."""
    certificate = record.certificate
    what = record.rule.name
    confidence = certificate.confidence
    if confidence is not None:
        promises = certificate.guaranteed
        if promises is None:
            promises = ["the recalls and rates"]
        if certificate.guaranteed_value is not None:
            promises = [*promises, _bound_in_words(record.goal, certificate.guaranteed_value)]
        covered = " and ".join(promises)
        return [f"Guaranteed on new data, with confidence {confidence:g}: {covered}."]
    if certificate.proven:
        return [f"Proven: no {what} do better on {rows}."]
    if certificate.bound is not None:
        return [f"Not proven best, but no {what} beat {number(certificate.bound)} on {rows}."]
    return []


def describe_intervals(
    table: pd.DataFrame, confidence: float, goal: Goal, most: int = CLASSES_PRINTED
) -> Table:
    """Show the table that `intervals` gives. Of many classes, only the lowest measures stay."""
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
    rows = []
    for segment, row in frame.iterrows():
        cells = [_with_interval(row[n], row[f"{n} low"], row[f"{n} high"]) for n in names]
        rows.append([segment, number(row["rows"]), *cells])
    caption = f"In each segment, with {100 * confidence:g}% intervals"
    if frame.attrs.get("optimistic"):
        caption += f", which are {OPTIMISTIC}"
    notes = []
    if "too_few_rows" in frame and frame["too_few_rows"].any():
        small = frame.index[frame["too_few_rows"]]
        notes.append(f"Too few rows to judge: {listing(small)}.")
    if "constraints_met" in frame and not frame["constraints_met"].all():
        missed = frame.index[~frame["constraints_met"]]
        notes.append(f"A constraint is not met in {listing(missed)}.")
    return [Table([["segment", "rows", *names], *rows], caption), *notes]


def _with_interval(value: float, low: float, high: float) -> str:
    return "n/a" if np.isnan(value) else f"{number(value)} ({number(low)} to {number(high)})"


def verdict(gain: Estimate, baseline: str) -> str:
    """Say in a sentence what the interval of a gain shows."""
    if gain.low > 0:
        return f"It is better than {baseline}."
    if gain.high < 0:
        return f"It is worse than {baseline}."
    return f"These rows cannot tell it from {baseline}."
