"""Checks that a rule is used on the scores, and judged at the priors, that were meant."""

from collections.abc import Callable
from functools import partial

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.decision.record import Record
from distroc.decision.results import Outcome
from distroc.display import number, percent
from distroc.errors import Arg, InputError, Term, warn
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats

_ENOUGH_ROWS = 20  # so many logits do not all lie between 0 and 1 by chance
_FAR_ODDS = 2.0
_FAR_FIGURE = 1.25


def probability_check(record: Record, *, can_confirm: bool) -> Callable[[Floats], None] | None:
    """Return a function that refuses probabilities, or `None` if the rule may be meant for them.

    `can_confirm` tells whether the caller takes `kind=`, by which users skip this check. The
    function is small enough to send to workers.
    """
    if not can_tell_probabilities(record):
        return None
    return partial(
        refuse_probabilities,
        kind=record.rule.kind,
        checks_one_column=can_tell_one_column(record),
        can_confirm=can_confirm,
    )


def refuse_probabilities(
    values: Floats, kind: ScoreKind, checks_one_column: bool, can_confirm: bool
) -> None:
    """Refuse probabilities that are given to a rule for logits or distances."""
    if not _look_like_probabilities(values, checks_one_column):
        return
    confirmation = (f" If they are {kind}s, say so with ", Arg("kind", kind.name), ".")
    raise InputError(
        f"the scores look like probabilities, but the rule was made for {kind}s, so its decisions "
        f"would be wrong. Give it {kind}s, or tune it again with ",
        Arg("kind", "probability"),
        ".",
        *(confirmation if can_confirm else ()),
    )


def _look_like_probabilities(values: Floats, checks_one_column: bool) -> bool:
    if values.size == 0 or values.min() < 0 or values.max() > 1:
        return False
    sums = values.sum(axis=1)[values.any(axis=1)]
    has_many_rows = len(sums) >= _ENOUGH_ROWS
    if values.shape[1] == 2 and not values[:, 0].any():  # as one column is widened
        return checks_one_column and has_many_rows
    if has_many_rows:
        return bool((abs(sums - 1) <= 0.005 * values.shape[1]).all())  # they may be rounded
    # A few rows such as [0, 1, 0] or [0.5, 0.5] may well be logits.
    is_plain = np.isin(values, [0, 0.5, 1]).all()
    return bool(not is_plain and (abs(sums - 1) <= 1e-6).all())


def can_tell_probabilities(record: Record) -> bool:
    """Tell whether the rule is for scores that are unlike probabilities."""
    kind = record.rule.kind
    if kind.multiplies or not kind.has_columns:
        return False
    if record.profile is None or "range" not in record.profile.shares:
        return True
    share_between_0_and_1 = record.profile.shares["range"][1]
    return bool(share_between_0_and_1 < 1)


def can_tell_one_column(record: Record) -> bool:
    """Tell whether a lone column of the rule's own scores would soon leave the range 0 to 1."""
    if record.profile is not None and "range" in record.profile.shares:
        return bool(record.profile.shares["range"][1] <= 0.75)
    if record.argmax is None:
        return False
    return bool(record.argmax.counts[:, record.goal.space.own_actions[0]].any())  # not all positive


def refuse_other_model(record: Record, baseline: Record) -> None:
    """Refuse a baseline that is not known to be a rule for the same model's scores."""
    is_alike = baseline.goal.labels == record.goal.labels and baseline.rule.kind == record.rule.kind
    if is_alike and (record.origin.has_same_model(baseline.origin) or record is baseline):
        return
    raise InputError(
        "the baseline is not known to come from the scores that made this point, so it may be "
        "another model's. Give that model's scores of the same rows as ",
        Arg("baseline_scores"),
        ". If the model is the same, say so with ",
        Term("baseline_scores=scores", "the same scores there"),
        ".",
    )


def warn_of_other_shares(goal: Goal, outcome: Outcome) -> None:
    """Give both figures where the priors make one differ much from what these very rows give."""
    support = outcome.counts.sum(axis=1)
    shares = support / support.sum()
    n_draws = outcome.n_draws.sum()
    assumed = [scenario.priors for scenario in goal.scenarios] or [goal.priors]
    if not all(priors is not None and _are_far(shares, priors, n_draws) for priors in assumed):
        return
    observed = _figures(goal.with_priors(None), outcome.table)
    for name, value in _figures(goal, outcome.table).items():
        is_cost = "cost" in name.partition("[")[0]
        # An accuracy of 0.9 is near to one of 0.99, but it makes ten times the errors.
        errors_differ = not is_cost and _differ_much(1 - value, 1 - observed[name])
        if _differ_much(value, observed[name]) or errors_differ:
            furthest = int(abs(shares - assumed[0]).argmax())
            warn(
                f"the {name} is {number(value)} at the point's priors, but "
                f"{number(observed[name])} on these rows as they are: {goal.labels[furthest]!r} is "
                f"{percent(shares[furthest])} of them, far from its prior. For the rows' own "
                "figures, evaluate with ",
                Arg("priors", "observed"),
                ".",
            )
            return


def _differ_much(first: float, second: float) -> bool:
    return abs(first - second) > (_FAR_FIGURE - 1) * min(abs(first), abs(second)) + 1e-9


def _are_far(shares: Floats, priors: Floats, n_draws: float) -> bool:
    """Tell whether some class's odds are far from its prior's, and not by chance."""
    is_significant = abs(shares - priors) > 3 * np.sqrt(priors * (1 - priors) / n_draws)
    seen = shares * (1 - priors)
    assumed = priors * (1 - shares)
    is_far = np.maximum(seen, assumed) > _FAR_ODDS * np.minimum(seen, assumed)
    return bool((is_significant & is_far).any())


def _figures(goal: Goal, table: Array) -> dict[str, float]:
    confusion = goal.confusion(table)
    return {measure.text: float(measure(confusion)[0]) for measure in goal.measures}
