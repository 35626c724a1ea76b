"""`make_scorer`: a goal as a scikit-learn scorer of decisions."""

from collections.abc import Mapping
from typing import Any, Self, Unpack

import numpy as np
import sklearn
from sklearn.utils.metadata_routing import MetadataRequest

from distroc.data.containers import as_column, to_floats
from distroc.data.labels import LabelIndex, Labels, as_labels
from distroc.data.readers import factorize, weight_fault
from distroc.data.rows import Rows, check_lengths, raise_first
from distroc.errors import Arg, InputError
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.goals.keywords import KEYWORDS, GoalKeywords, takes_goal
from distroc.kernels.arrays import Ints
from distroc.ranking.validation import class_codes

MISSED = -1e12


@takes_goal
def make_scorer(**goal: Unpack[GoalKeywords]) -> "Scorer":
    """Make a scorer of an estimator's `predict`, for `GridSearchCV` and `cross_val_score`.

    Greater is better, so a cost is negated. Decisions that miss a constraint score below -10¹²,
    and the lower the further they miss. Unlabelled costs and priors follow `classes_`.
    Under metadata routing, ask for weights with `.set_score_request(sample_weight=True)`.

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
    unknown = set(goal) - set(KEYWORDS)
    if unknown:
        # This raises the error now. Inside a search, it would only turn the scores into NaN.
        Goal.parse((), dict.fromkeys(unknown))
    if goal.get("amount_costs") is not None:
        raise InputError("a scorer sees no amounts, so it cannot take ", Arg("amount_costs"), ".")
    return Scorer(goal)


class Scorer:
    """Scores decisions by a goal, and takes part in metadata routing as scikit-learn's own do."""

    _weight_request: bool | str | None = None  # None makes routing refuse weights, not drop them

    def __init__(self, goal: Mapping[str, Any]) -> None:
        self.goal = goal

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.goal.items())
        return f"make_scorer({arguments})"

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        goal = Goal.parse(as_labels(estimator.classes_), self.goal, ())
        goal.check_order(is_stated=False)
        truth = as_column(y, "y")
        predicted = as_column(estimator.predict(X), "predict(X)")
        check_lengths(y=truth, X=predicted, sample_weight=sample_weight)
        weights = None if sample_weight is None else to_floats(sample_weight, "sample_weight")
        raise_first([weight_fault(weights)])

        codes = class_codes(goal.labels, truth)
        decisions = _action_codes(goal.space.actions, predicted)
        table = Rows(codes, codes, weights).tally(goal.space, decisions)
        goal.check(pooled(table).sum(axis=1))
        miss = float(goal.misses(goal.confusion(table))[0])
        if miss:
            return MISSED * (1 + miss)
        return -goal.objective.sign * goal.value(table) + 0.0  # adding 0.0 turns -0.0 into 0.0

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether routing passes the weights to this scorer, or under which other name."""
        if not sklearn.get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "This method is only available when metadata routing is enabled. You can enable "
                "it using sklearn.set_config(enable_metadata_routing=True)."
            )
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="make_scorer")
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Answer a search with several scorers, which asks each one this if routing is off."""
        return True


def _action_codes(actions: Labels, predicted: Any) -> Ints:
    """Return each prediction's index into the actions, of shape (N,)."""
    positions, distinct = factorize(predicted)
    if (positions < 0).any():
        distinct.append(None)  # a missing prediction, which is then refused by name
    index = LabelIndex(actions, "action")
    codes = np.array([index.require(value, "the estimator's predict") for value in distinct])
    return np.asarray(codes[positions])
