"""Warnings that a rule may be used on other scores, or judged on other rows, than was meant."""

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.decision.record import Outcome, Record
from distroc.display import number, percent
from distroc.errors import Arg, warn
from distroc.goals.confusion import pooled, rates_of
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats

ROWS_CHECKED = 1000
_ENOUGH_ROWS = 20  # so many logits do not all lie between 0 and 1 by chance
_FAR_ODDS = 2.0
_FAR_FIGURE = 1.25


def warn_of_probabilities(values: Floats, kind: ScoreKind, argmax: Outcome | None) -> None:
    """`argmax` is from the rows that chose the rule."""
    values = values[:ROWS_CHECKED]
    if kind.multiplies or not kind.has_columns or not ((values >= 0) & (values <= 1)).all():
        return
    sums = values.sum(axis=1)[values.any(axis=1)]
    many = len(sums) >= _ENOUGH_ROWS
    if values.shape[1] == 2 and not values[:, 0].any():
        # One column was given. The rule's own scores were unlike it if some were not positive.
        alike = many and argmax is not None and argmax.counts[:, 0].any()
    else:
        rounding = 0.005 * values.shape[1] if many else 1e-6
        alike = len(sums) > 0 and (abs(sums - 1) <= rounding).all()
    if alike:
        warn(
            f"the scores look like probabilities, but the rule was made for {kind}s, so its "
            f"decisions may be wrong. Give it {kind}s, or tune it again with ",
            Arg("kind", "probability"),
            ".",
        )


def warn_of_other_shares(goal: Goal, counts: Array) -> None:
    """Where the priors make a figure differ much from what these very rows give."""
    support = pooled(counts).sum(axis=1)
    assumed = [scenario.priors for scenario in goal.scenarios] or [goal.priors]
    if not all(priors is not None and _are_far(support, priors) for priors in assumed):
        return
    stated, observed = (_figures(version, counts) for version in (goal, goal.with_priors(None)))
    for name, value in stated.items():
        pairs = [(value, observed[name])]
        if "cost" not in name.partition("[")[0]:  # 0.99 against 0.9 is ten times the errors
            pairs.append((1 - value, 1 - observed[name]))
        if any(abs(a - b) > (_FAR_FIGURE - 1) * min(abs(a), abs(b)) + 1e-9 for a, b in pairs):
            shares = support / support.sum()
            at = int(abs(shares - assumed[0]).argmax())
            warn(
                f"the {name} is {number(value)} at the point's priors, but "
                f"{number(observed[name])} on these rows as they are: {goal.labels[at]!r} is "
                f"{percent(shares[at])} of them, far from its prior. For the rows' own figures, "
                "evaluate with ",
                Arg("priors", "observed"),
                ".",
            )
            return


def _are_far(support: Array, priors: Floats) -> bool:
    """Whether some class's odds are far from its prior's, and not by chance."""
    shares = support / support.sum()
    surely = abs(shares - priors) > 3 * np.sqrt(priors * (1 - priors) / support.sum())
    seen, assumed = shares * (1 - priors), priors * (1 - shares)
    return bool(
        (surely & (np.maximum(seen, assumed) > _FAR_ODDS * np.minimum(seen, assumed))).any()
    )


def _figures(goal: Goal, counts: Array) -> dict[str, float]:
    at = goal.confusion(counts)
    return {measure.text: float(measure(at)[0]) for measure in goal.measures}


def _argmax_rates(record: Record) -> Floats | None:
    """Over (class, likeliest class), on the rows that chose the point. A marker has none."""
    if record.argmax:
        return rates_of(record.argmax.counts[:, record.goal.space.own_actions])
    by_class = record.profile.by_class if record.profile and record.rule.kind.has_columns else {}
    return by_class.get("likeliest")


def warn_of_other_model(record: Record, baseline: Record) -> None:
    """Two points from the same scores agree on what argmax does."""
    own, other = map(_argmax_rates, (record, baseline))
    if own is None or other is None or (np.abs(own - other) > 1e-7).any():
        warn(
            "the baseline's rule is applied to this point's scores, but may have been tuned on "
            "another model's. Give that model's scores of the same rows as ",
            Arg("baseline_scores"),
            ". If the model is the same, give the same scores there.",
        )
