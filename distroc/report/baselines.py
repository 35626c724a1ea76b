"""The rule with which a report compares its own, and the words for it."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distroc.data.labels import LabelIndex
from distroc.data.scores import Scores
from distroc.decision.comparison import Always, check_named_rule
from distroc.decision.point import OperatingPoint, record_of
from distroc.decision.record import Record
from distroc.errors import Arg, InputError, listing
from distroc.storage.location import Location

_IN_USE = "the rule in use today"


@dataclass(frozen=True)
class NamedBaseline:
    """A baseline as `compare` takes it, with its names for people."""

    rule: str | Record | Always
    name: str  # in JSON, and among the gains of a cross-validation
    title: str  # in tables
    plain_title: str  # after "Compared with"
    explanation: str  # after "The baseline is"
    scores: Scores | None = None  # if it does not decide on the point's own
    file: Location | None = None  # from which it was read


ARGMAX = NamedBaseline(
    rule="argmax",
    name="argmax",
    title="plain argmax",
    plain_title="taking the likeliest class",
    explanation="plain argmax, which always takes the class that the model finds likeliest",
)
BAYES = NamedBaseline(
    rule="bayes",
    name="bayes",
    title="the Bayes rule",
    plain_title="trusting the model as it is",
    explanation=(
        "the Bayes rule, which trusts the model's raw scores and takes the action that they say "
        "is best on average"
    ),
)
_UNTUNED = {"argmax": ARGMAX, "bayes": BAYES}


def default_baseline(record: Record) -> NamedBaseline:
    """Choose the rule that one would use without tuning."""
    goal = record.goal
    # Argmax never takes a further action, so it is too easy to beat where those have costs.
    has_priced_actions = bool(goal.scenarios) and not goal.space.is_square
    if record.argmax is not None and not has_priced_actions:
        return ARGMAX
    if record.rule.kind.has_columns and goal.bayes_costs(record.outcome.counts.sum(1)) is not None:
        is_constant = not goal.scenarios and not goal.space.is_class.any()
        if not is_constant:
            return BAYES
    best = _always(record, _best_single_action(record))
    return replace(
        best, explanation=f"{best.explanation}, which suits the goal best of all single actions"
    )


def _best_single_action(record: Record) -> int:
    """Find the action that serves the goal best, if every row gets it."""
    table = np.nan_to_num(record.outcome.table)  # a stored point lacks its amounts
    n_actions = table.shape[-1]
    tables = table.sum(axis=-1)[..., None, None] * np.eye(n_actions)
    return record.goal.best_of(tables)[0]


def _always(record: Record, action: int) -> NamedBaseline:
    label = record.goal.space.actions[action]
    return NamedBaseline(
        rule=Always(action),
        name=f"always {label}",
        title=f"always {label!r}",
        plain_title=f"always choosing {label!r}",
        explanation=f"to choose {label!r} in every case",
    )


def _in_use(point: OperatingPoint) -> NamedBaseline:
    return NamedBaseline(record_of(point), "point", _IN_USE, _IN_USE, _IN_USE)


def as_baseline(
    given: Any, scores: Scores | None, record: Record, storage_options: Any = None
) -> NamedBaseline | None:
    """Read what a user gave as `baseline`. Return `None` where the default is wanted."""
    baseline = _read(given, record, storage_options)
    if scores is None:
        if baseline is not None:
            _check(baseline, record)
        return baseline
    if baseline is None or isinstance(baseline.rule, Always):
        raise InputError(
            Arg("baseline_scores"),
            " needs the rule that decides on them. Give 'argmax', 'bayes' or a point as ",
            Arg("baseline"),
            ".",
        )
    baseline = replace(
        baseline,
        title=_IN_USE,
        plain_title=_IN_USE,
        explanation=f"{baseline.explanation}, on the scores that were given for it",
        scores=scores,
    )
    _check(baseline, record)
    return baseline


def _read(given: Any, record: Record, storage_options: Any) -> NamedBaseline | None:
    if given is None:
        return None
    if isinstance(given, OperatingPoint):
        return _in_use(given)

    actions = record.goal.space.actions
    # The user's own words come first, for an action may well be called "auto".
    action = LabelIndex(actions).of_name(given) if np.isscalar(given) else None
    if action is not None:
        return _always(record, action)
    if isinstance(given, str) and given in ("auto", *_UNTUNED):
        return _UNTUNED.get(given)

    shown = repr(given) if np.isscalar(given) else f"a {type(given).__name__}"
    if isinstance(given, str | os.PathLike) and given != "":
        location = Location.of(given, storage_options)
        if location.read_bytes(1) is not None:
            point = OperatingPoint.load(given, storage_options=storage_options)
            return replace(_in_use(point), file=location)
        shown = repr(str(location)) if "/" in str(given) else repr(str(given))
    raise InputError(
        Arg("baseline"),
        f" must be an operating point or its file, 'argmax', 'bayes', or one of the actions "
        f"{listing(actions)}, but {shown} is none of these.",
    )


def _check(baseline: NamedBaseline, record: Record) -> None:
    """Refuse a baseline that cannot be set beside the point, even if there are no rows yet."""
    other = baseline.rule
    if isinstance(other, str) and baseline.scores is None:
        check_named_rule(other, record)
    if not isinstance(other, Record):
        return

    space = record.goal.space
    classes = LabelIndex(space.classes)
    if {classes.of_name(label) for label in other.goal.labels} != set(range(len(space.classes))):
        raise InputError(
            Arg("baseline"),
            f" is a rule for the classes {listing(other.goal.labels)}, but the report is on "
            f"{listing(space.classes)}. Give a rule for the same classes.",
        )
    actions = LabelIndex(space.actions)
    unknown = [action for action in other.goal.space.actions if actions.of_name(action) is None]
    if unknown:
        raise InputError(
            Arg("baseline"),
            f" can choose {listing(unknown)}, which this goal cannot judge. Give a rule that "
            f"chooses among {listing(space.actions)}.",
        )
    if baseline.scores is None and other.rule.kind != record.rule.kind:
        raise InputError(
            Arg("baseline"),
            f" is a rule for {other.rule.kind} scores, but the report is on {record.rule.kind} "
            "scores. Give its own scores of the held-out rows as ",
            Arg("baseline_scores"),
            ".",
        )
