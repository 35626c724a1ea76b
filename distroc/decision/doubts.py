"""Checks that a rule is used on the scores, and judged at the priors, that were meant."""

from dataclasses import dataclass, replace

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.decision.record import Record
from distroc.decision.results import Outcome
from distroc.display import number, percent
from distroc.errors import Arg, InputError, Term, warn
from distroc.goals.conditions import filled_priors
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats
from distroc.rules.rule import Rule

_ENOUGH_ROWS = 20  # so many logits do not all lie between 0 and 1 by chance
_ROUNDED_ROWS_CHECKED = 10_000  # of each batch
_COARSER = 5  # a least probability this many times that of the tuning rows shows rounding
_COARSEST_UNIT = 0.01  # a batch of few distinct values may not show its unit of rounding
_FEW_CHANGES = 5
_CHANGED_SHARE = 0.02
_FAR_ODDS = 2.0
_FAR_FIGURE = 1.25


@dataclass(frozen=True)
class ScoreCheck:
    """Refuses rows on which a rule would decide wrongly. It is small enough to send to workers."""

    rule: Rule
    checks_kind: bool
    checks_one_column: bool
    can_confirm: bool  # whether the caller takes `kind=`, by which users skip the check of the kind
    small_proba: float | None  # see `Profile`

    @classmethod
    def of(
        cls, record: Record, *, can_confirm: bool = False, is_confirmed: bool = False
    ) -> "ScoreCheck":
        """Gather what a point knows of the scores that tuned it."""
        return cls(
            rule=record.rule,
            checks_kind=not is_confirmed and can_tell_probabilities(record),
            checks_one_column=can_tell_one_column(record),
            can_confirm=can_confirm,
            small_proba=_small_proba(record),
        )

    @property
    def can_refuse(self) -> bool:
        return self.checks_kind or self.small_proba is not None

    def __call__(self, rows: Rows) -> None:
        if self.checks_kind:
            kind = self.rule.kind
            refuse_probabilities(rows.values, kind, self.checks_one_column, self.can_confirm)
        if self.small_proba is not None:
            _refuse_rounding(rows, self.rule, self.small_proba)


def _small_proba(record: Record) -> float | None:
    """Return a probability so small that only some tuning rows had a smaller one above 0."""
    profile = record.profile
    if profile is None or not record.rule.kind.multiplies:
        return None
    if profile.small_proba is not None:
        return profile.small_proba
    # A stored profile may lack it. The longest leads then tell of the runner-up's probability.
    return float(np.exp(-profile.edges["lead"].max(initial=0)))


def _refuse_rounding(rows: Rows, rule: Rule, small_proba: float) -> None:
    """Refuse probabilities that are coarser than the tuning ones, if the lost digits decide.

    A rule may rightly tell 1e-8 from 1e-12, and rounding turns both into 0.
    """
    rows = rows[:: len(rows) // _ROUNDED_ROWS_CHECKED + 1]
    is_zero = rows.values == 0
    has_zero = is_zero.any(axis=1)
    if has_zero.sum() < _FEW_CHANGES:
        return
    unit = rows.values.min(where=~is_zero, initial=1.0)
    if unit <= _COARSER * small_proba:
        return  # these scores go about as low as the tuning ones did, so their zeros are real

    rounded = rows[has_zero]
    hidden = min(unit, _COARSEST_UNIT) / 2
    restored = replace(rounded, values=np.where(rounded.values == 0, hidden, rounded.values))
    n_changed = np.count_nonzero(rule.decide(rounded) != rule.decide(restored))
    if n_changed >= _FEW_CHANGES and n_changed > _CHANGED_SHARE * len(rows):
        raise InputError(
            f"the probabilities look rounded: they are 0 or at least {unit:.2g}, while those that "
            f"tuned the rule went below {small_proba:.2g}. The lost digits would decide about "
            f"{percent(n_changed / len(rows), 0)} of the rows. Give the scores at full precision, "
            "or tune again on scores that are rounded alike, or with ",
            Arg("calibration", "temperature"),
            ".",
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
    given = [scenario.priors for scenario in goal.scenarios] or [goal.priors]
    assumed = [shares if priors is None else filled_priors(priors, support) for priors in given]
    if not all(_are_far(shares, priors, n_draws) for priors in assumed):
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
