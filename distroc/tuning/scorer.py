"""`make_scorer`: a goal as a scikit-learn scorer of decisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from distroc.data.containers import as_column, to_floats
from distroc.data.labels import LabelIndex, as_labels
from distroc.data.rows import Rows, check_lengths, factorize, raise_first, weight_fault
from distroc.errors import Arg, InputError
from distroc.goals.goal import Goal
from distroc.goals.keywords import KEYWORDS, GoalKeywords, takes_goal
from distroc.ranking.validation import class_codes

MISSED = -1e12


@takes_goal
def make_scorer(**goal: Unpack[GoalKeywords]) -> "Scorer":
    """A scorer of an estimator's `predict`, for `GridSearchCV` and `cross_val_score`.

    Greater is better, so a cost is negated. Decisions that miss a constraint score below -10¹²,
    and the lower the further they miss. Unlabelled costs and priors follow `classes_`.

    Parameters
    ----------
    **goal

    Returns
    -------
    callable
        A scorer for `scoring=`. Higher is better.

    See Also
    --------
    TunedWeightsClassifierCV : Tune an estimator for the same goal.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> import distroc as dr
    >>> X, y = [[0]] * 4, ["ill", "well", "well", "well"]
    >>> dr.make_scorer(costs=[[0, 8], [1, 0]])(DummyClassifier().fit(X, y), X, y)
    -2.0
    """
    if unknown := set(goal) - set(KEYWORDS):
        Goal.parse((), dict.fromkeys(unknown))  # names it now: a search would make errors NaN
    if goal.get("amount_costs") is not None:
        raise InputError("a scorer sees no amounts, so it cannot take ", Arg("amount_costs"), ".")
    return Scorer(goal)


@dataclass(frozen=True)
class Scorer:
    goal: Mapping[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        goal = Goal.parse(as_labels(estimator.classes_), self.goal, ())
        truth, decided = as_column(y, "y"), as_column(estimator.predict(X), "predict(X)")
        check_lengths(y=truth, X=decided, sample_weight=sample_weight)
        weights = None if sample_weight is None else to_floats(sample_weight, "sample_weight")
        raise_first([weight_fault(weights)])
        places, distinct = factorize(decided)
        index = LabelIndex(goal.space.actions, "action")
        # The place -1 stands for no decision, which is then refused by name.
        distinct += [None] * bool((places < 0).any())
        actions = np.array([index.require(own, "the estimator's predict") for own in distinct])
        codes = class_codes(goal.labels, truth)
        counts = Rows(codes, codes, weights).tally(goal.space, actions[places])
        goal.check(counts.sum(axis=1))
        if miss := float(goal.misses(goal.confusion(counts))[0]):
            return MISSED * (1 + miss)
        return -goal.objective.sign * goal.value(counts) + 0.0
