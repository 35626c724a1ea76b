"""Measures, limits and rules in words that need no statistics."""

import math

import numpy as np

from distroc.decision import describe
from distroc.display import number, percent
from distroc.goals.constraints import Constraint
from distroc.goals.measures import Measure, Proportion
from distroc.goals.objectives import Cost, Objective
from distroc.goals.segments import Gap, InSegment
from distroc.rules.rule import Rule
from distroc.rules.stages import ExpectedCost

# The fields stand for the labels in a measure's brackets.
_MEASURES = {
    "accuracy": "the share of cases that get the right class",
    "balanced_accuracy": "the share of each class that is found, averaged over the classes",
    "coverage": "the share of cases that the rule settles itself",
    "error_rate": "the share of all cases that get a wrong class",
    "f1": "the F1 score of {0} (which falls with both misses and false alarms)",
    "f1_macro": "the classes' average F1 score (which falls with both misses and false alarms)",
    "gmean": "the geometric mean of the share of each class that is found",
    "kappa": "the agreement with the truth beyond chance (kappa; 1 is perfect)",
    "linear_kappa": "the agreement with the true grade (linear kappa; 1 is perfect)",
    "mcc": "the correlation with the truth (MCC; 1 is perfect)",
    "min_precision": "the share of predictions that are right, for the least reliable class",
    "min_recall": "the share of the hardest class that is found",
    "precision": "the share of predictions of {0} that are right",
    "quadratic_kappa": "the agreement with the true grade (quadratic kappa; 1 is perfect)",
    "rate": "the share of {0} cases that get {1}",
    "recall": "the share of {0} cases that are found",
    "selective_accuracy": "the share of right answers among the cases that the rule settles itself",
    "share": "the share of cases that get {0}",
    "specificity": "the share of other cases that are not mistaken for {0}",
    "youden": "the advantage over guessing (Youden's index; 1 is perfect)",
}
_OTHER_SHARES = ("balanced_accuracy", "gmean", "min_precision", "min_recall")
_OPERATORS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}
_MOST_CUTS = 6  # of a marker, that are spelled out
_MOST_DIGITS = 12


def measure_in_words(measure: Objective) -> str:
    """Name a measure, as the subject of a sentence."""
    if isinstance(measure, Gap):
        return f"the widest gap between segments in {measure_in_words(measure.measure)}"
    if isinstance(measure, InSegment):
        segment = measure.segments[measure.segment]
        return f"in the segment {segment!r}, {measure_in_words(measure.measure)}"
    if isinstance(measure, Cost):
        worst = " in the worst scenario" if len(measure.listed) > 1 else ""
        return f"the average cost of a case{worst}"
    if not isinstance(measure, Measure) or measure.name not in _MEASURES:
        return f"the measure {measure.text!r}"
    choices = measure.choices(measure.space)
    labels = []
    for noun, names, place in zip(measure.takes, choices, measure.places, strict=False):
        label = names[place]
        # A bare number would read as a count, as in "the share of 2 cases".
        labels.append(repr(label) if isinstance(label, str) else f"{noun} {label}")
    return _MEASURES[measure.name].format(*labels)


def is_share(measure: Objective) -> bool:
    """Tell whether a measure reads best as a percentage."""
    pooled = measure.pooled
    if isinstance(pooled, Proportion):
        return True
    return isinstance(pooled, Measure) and pooled.name in _OTHER_SHARES


def figure(measure: Objective, value: float) -> str:
    """Format a value of the measure."""
    if not is_share(measure):
        return number(value)
    return difference(measure, value) if isinstance(measure, Gap) else percent(value)


def difference(measure: Objective, value: float) -> str:
    """Format a difference between two values of the measure."""
    return f"{100 * value:.3g} percentage points" if is_share(measure) else number(value)


def figure_beside_limit(constraint: Constraint, value: float) -> str:
    """Format a value with enough digits to show on which side of the limit it lies."""
    scale = 100 if is_share(constraint.measure) else 1
    if abs(value * scale) >= 1000 and abs(value - constraint.limit) >= 1:
        return number(value)
    side = np.sign(value - constraint.limit)
    for digits in range(3, _MOST_DIGITS):
        shown = float(f"{value * scale:.{digits}g}")
        if np.sign(round(shown - constraint.limit * scale, _MOST_DIGITS)) == side:
            break
    return _with_unit(constraint.measure, shown)


def _with_unit(measure: Objective, scaled: float) -> str:
    text = f"{scaled:,.{_MOST_DIGITS}g}"
    if not is_share(measure):
        return text
    return f"{text} percentage points" if isinstance(measure, Gap) else f"{text}%"


def limit_in_words(constraint: Constraint) -> str:
    """Give a constraint's limit, such as "at least 90%"."""
    scale = 100 if is_share(constraint.measure) else 1
    limit = _with_unit(constraint.measure, constraint.limit * scale)
    return f"{_OPERATORS[constraint.operator]} {limit}"


def bound_in_words(metric: Objective, bound: float) -> str:
    """State a guaranteed bound on a proportion, rounded so that it promises no more."""
    if metric.sign > 0:
        return f"{measure_in_words(metric)} is at most {math.ceil(bound * 1e4) / 100:g}%"
    return f"{measure_in_words(metric)} is at least {math.floor(bound * 1e4) / 100:g}%"


def subject_in_words(constraint: Constraint) -> str:
    """Name what a constraint limits. One for each segment is named once for all of them."""
    if constraint.in_each:
        return f"in each segment, {measure_in_words(constraint.measure.pooled)}"
    return measure_in_words(constraint.measure)


def rule_in_words(rule: Rule) -> str:
    """Say in a sentence what the rule does with a case."""
    threshold = describe.threshold_in_words(rule)
    if threshold is not None:
        return f"The rule is to {threshold}."
    if not rule.kind.has_columns:
        return _cuts_in_words(rule)
    if describe.takes_least_cost(rule):
        return _calibrated_in_words(rule)
    if rule.stage(ExpectedCost):
        return (
            "The rule works out from the model's scores what each action is likely to cost, "
            "adjusts that by a fixed amount for each action, and takes the cheapest."
        )
    if rule.kind.multiplies:
        return (
            "The rule multiplies the model's probability of each class by a fixed weight, and "
            "predicts the class that then comes first."
        )
    return (
        "The rule shifts the model's score of each class by a fixed amount, and predicts the "
        "class that then comes first."
    )


def _cuts_in_words(rule: Rule) -> str:
    cuts = rule.choice.parameters
    if len(cuts) > _MOST_CUTS:
        return f"The rule cuts the measured value at {len(cuts)} thresholds, into the classes."
    first, *others = rule.space.actions
    steps = [f"{label!r} above {cut:.7g}" for label, cut in zip(others, cuts, strict=True)]
    return (
        f"The rule goes by one measured value. It predicts {', else '.join(reversed(steps))}, "
        f"and else {first!r}."
    )


def _calibrated_in_words(rule: Rule) -> str:
    if describe.is_plain_argmax(rule):
        abstention = describe.abstention_in_words(rule)
        return f"The rule is to predict the class that the model finds likeliest{abstention}."
    start = "corrects the model's scores so that they match how often each class really occurs"
    if describe.is_uncalibrated(rule):
        start = "trusts the model's scores as they are"
    choice = "takes the action that is best on average"
    if rule.needs:
        choice += f" for the case's {' and '.join(rule.needs)}"
    if rule.prices and any(rule.prices.values()):
        choice += ", with allowance for the limits below"
    return f"The rule {start}, and {choice}."


def as_sentence(words: str) -> str:
    """Start with a capital and end with a full stop. Users' labels keep their case."""
    return f"{words[:1].upper()}{words[1:]}."
