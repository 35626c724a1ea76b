"""`TunedWeightsClassifierCV`: a scikit-learn classifier whose decisions are tuned for a goal."""

from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import _safe_indexing, assert_all_finite, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from distroc.data.containers import as_column
from distroc.data.labels import label_array
from distroc.data.rows import RowFormat, Rows, check_lengths
from distroc.data.scores import Scores
from distroc.decision.point import record_of
from distroc.errors import InputError, warn
from distroc.kernels.arrays import Array, Floats
from distroc.kernels.softmax import log_softmax
from distroc.rules.rule import Rule
from distroc.rules.stages import Calibrator
from distroc.tuning.model_scores import ModelScores
from distroc.tuning.optimize import optimize


def _logits(rule: Rule, rows: Rows) -> Floats:
    if calibrator := rule.stage(Calibrator):
        return rule.merits(rows, until=calibrator)
    return rule.kind.finite_logs(rows.values) + rule.kind.offsets(rule.choice.parameters)


class TunedWeightsClassifierCV(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """The multiclass sibling of scikit-learn's `TunedThresholdClassifierCV`.

    It tunes a rule on the estimator's out-of-fold scores, and then fits the estimator on all rows.

    Parameters
    ----------
    estimator : classifier
        With `predict_proba`, or else `decision_function`.
    cv : int, splitter, iterable or "prefit"
        With `"prefit"` the estimator is used as it is, so give `fit` rows that it has not seen.
    rule, confidence, random_state, costs, priors, metric, constraints, scenarios, effort
        As in `optimize`. Unlabelled costs and priors follow `classes_`.
    abstain, actions, amount_costs, calibration, use_segment
        Likewise. Give each row's `segment` and `amount` to `fit`, and to `predict` if needed.

    Attributes
    ----------
    estimator_ : classifier
        The fitted estimator.
    operating_point_ : OperatingPoint
        The tuned rule.
    classes_ : ndarray
        The classes, sorted.

    See Also
    --------
    optimize : Tune a rule on finished scores.
    make_scorer : Judge any estimator by a goal.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> import distroc as dr
    >>> X, y = load_iris(return_X_y=True)
    >>> model = dr.TunedWeightsClassifierCV(GaussianNB(), constraints=["recall[2] >= 1"])
    >>> model.fit(X, y).operating_point_.counts[2].tolist()
    [0, 0, 50]
    """

    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        rule: str = "auto",
        confidence: float | None = None,
        random_state: Any = 0,
        costs: Any = None,
        priors: Any = None,
        metric: Any = None,
        constraints: Any = None,
        scenarios: Any = None,
        effort: float = 1.0,
        abstain: Any = None,
        actions: Any = None,
        amount_costs: Any = None,
        calibration: str = "auto",
        use_segment: bool = False,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.rule = rule
        self.confidence = confidence
        self.random_state = random_state
        self.costs = costs
        self.priors = priors
        self.metric = metric
        self.constraints = constraints
        self.scenarios = scenarios
        self.effort = effort
        self.abstain = abstain
        self.actions = actions
        self.amount_costs = amount_costs
        self.calibration = calibration
        self.use_segment = use_segment

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that its release lacked has its default."""
        super().__setstate__(vars(TunedWeightsClassifierCV(None)) | state)
        self.calibration = self.calibration or "auto"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        segment: Any = None,
        amount: Any = None,
        **params: Any,
    ) -> Self:
        """Tune the rule on out-of-fold scores, and then fit the estimator on all rows.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        y : array-like of shape (N,)
            The true classes.
        sample_weight : array-like of shape (N,), optional
            They count in the tuning, and go to the estimator.
        segment, amount : array-like of shape (N,), optional
            Each row's segment and amount, for a goal that has them.
        **params
            With metadata routing, they and the weights go where they are requested. Without it,
            `groups` goes to the splitter, and the rest to the estimator. Where `cv` is a number,
            each group stays in one fold.

        Returns
        -------
        self
            The fitted tuner.

        See Also
        --------
        predict : Its decisions.
        """
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        X, y = indexable(X, y)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            if sample_weight.ndim == 0:
                sample_weight = np.full(len(y), sample_weight)
        fit_params, split_params = self._route(sample_weight, params)
        groups = split_params.get("groups")
        check_lengths(
            y=y, sample_weight=sample_weight, groups=groups, segment=segment, amount=amount
        )
        if self._is_prefit:
            check_is_fitted(self.estimator)
        self.estimator_ = (
            self.estimator if self._is_prefit else clone(self.estimator).fit(X, y, **fit_params)
        )
        self.classes_ = self.estimator_.classes_
        scoring = ModelScores.of(self.estimator_, self.classes_)
        scoring.check(self.estimator_, X, len(y))
        if self._is_prefit:
            rows, values = np.arange(len(y)), scoring(self.estimator, X)
        else:
            splits = self._splitter(y, "groups" in split_params).split(X, y, **split_params)
            rows, values = scoring.out_of_fold(self.estimator, X, y, splits, fit_params)
        given = {"sample_weight": sample_weight, "segment": segment, "amount": amount}
        beside = {key: _safe_indexing(own, rows) for key, own in given.items() if own is not None}
        if self.confidence is not None and len(np.unique(rows)) < len(rows):
            raise InputError("confidence= needs independent rows, so cv= must test each row once.")
        options = self.get_params(deep=False)
        del options["estimator"], options["cv"]
        self.operating_point_ = optimize(
            Scores(y[rows], values, labels=self.classes_, kind=scoring.kind.name, **beside),
            groups=None if groups is None else np.asarray(groups)[rows],
            **options,
        )
        return self

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _route(self, sample_weight: Any, params: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if params.get("groups") is None:
            params.pop("groups", None)
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params, **weights)
            return {} if self._is_prefit else routed.estimator.fit, routed.splitter.split
        groups = {"groups": params.pop("groups")} if "groups" in params else {}
        if (
            weights
            and not self._is_prefit
            and not has_fit_parameter(self.estimator, "sample_weight")
        ):
            warn(
                f"{type(self.estimator).__name__}.fit does not name sample_weight, so it counts in "
                "the tuning only. For a pipeline, enable metadata routing."
            )
            weights = {}
        return params | weights, groups

    def _splitter(self, y: Any, grouped: bool) -> Any:
        if grouped and isinstance(self.cv, Integral | None):
            return StratifiedGroupKFold(5 if self.cv is None else self.cv)
        return check_cv(self.cv, y, classifier=True)

    def _rule_and_rows(self, X: Any, **beside: Any) -> tuple[Rule, Rows]:
        """`beside` has the rows' segment and amount, where a decision is wanted."""
        check_is_fitted(self, "operating_point_")
        rule = record_of(self.operating_point_).rule
        scores = ModelScores.of(self.estimator_, self.classes_)(self.estimator_, X)
        row_format = RowFormat(rule.space.classes, rule.kind, None, segments=rule.space.segments)
        needed = rule.needed(**beside) if beside else {}
        columns = {name: as_column(own, name) for name, own in needed.items() if own is not None}
        return rule, row_format.convert_scores(scores, **columns)

    def predict(self, X: Any, *, segment: Any = None, amount: Any = None) -> Array:
        """The tuned rule's decisions, which are its actions.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        segment, amount : array-like of shape (N,), optional
            Each row's segment and amount, for a goal that has them.

        Returns
        -------
        array of shape (N,)
            Each row's action.

        See Also
        --------
        OperatingPoint.predict : The same from scores.
        """
        rule, rows = self._rule_and_rows(X, segment=segment, amount=amount)
        actions = self.classes_ if rule.space.is_square else label_array(rule.space.actions)
        return np.asarray(actions[rule.decide(rows)])

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, segment: Any = None, amount: Any = None
    ) -> float:
        """The accuracy, in which an action that is no class counts as not found.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        y : array-like of shape (N,)
            The true classes.
        sample_weight : array-like of shape (N,), optional
            How many times each row counts.
        segment, amount : array-like of shape (N,), optional
            Each row's segment and amount, for a goal that has them.

        Returns
        -------
        float
            The share of rows that are predicted rightly.

        See Also
        --------
        make_scorer : Judge by a goal instead.
        """
        found = self.predict(X, segment=segment, amount=amount) == column_or_1d(y).astype(object)
        return float(np.average(found, weights=sample_weight))

    @available_if(
        lambda self: hasattr(getattr(self, "estimator_", self.estimator), "predict_proba")
    )  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The weighted probabilities, normalised; or those that a risk rule weighs the costs by.

        A risk rule often chooses another class than the likeliest, so do not take the argmax of
        these: use `predict`. The estimator's own are `estimator_.predict_proba(X)`.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.

        Returns
        -------
        array of shape (N, C)
            A probability for each class. The likeliest is not always the decision.

        See Also
        --------
        predict : The decisions.
        """
        rule, rows = self._rule_and_rows(X)
        return np.exp(log_softmax(_logits(rule, rows)))

    def decision_function(self, X: Any, *, segment: Any = None, amount: Any = None) -> Floats:
        """Values whose largest is the rule's choice among the classes.

        For two classes, the second's less the first's.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        segment, amount : array-like of shape (N,), optional
            Each row's segment and amount, for a goal that has them.

        Returns
        -------
        array of shape (N, C) or (N,)
            The values.

        See Also
        --------
        predict : The decisions, among all actions.
        """
        rule, rows = self._rule_and_rows(X, segment=segment, amount=amount)
        if (rule.space.own_actions < 0).any():
            raise InputError("decision_function needs every class as an action. Use predict.")
        kind, merits = rule.choice.kind, rule.merits(rows)
        merits = kind.finite_logs(merits) + kind.offsets(rule.choice.parameters)
        merits = merits[:, rule.space.own_actions]
        merits = np.nan_to_num(merits, neginf=-1e300, posinf=1e300)
        return np.asarray(merits[:, 1] - merits[:, 0]) if merits.shape[1] == 2 else merits

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        return np.asarray(self.estimator_.feature_names_in_)

    def get_metadata_routing(self) -> Any:
        router = MetadataRouter(owner=self).add_self_request(self)
        if not self._is_prefit:
            fitting = MethodMapping().add(caller="fit", callee="fit")
            router.add(estimator=self.estimator, method_mapping=fitting)
        # Folds of its own making take groups.
        splitter = StratifiedGroupKFold() if isinstance(self.cv, Integral | str | None) else self.cv
        splitting = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=splitter, method_mapping=splitting)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = copy(inner.input_tags)
        tags.non_deterministic = inner.non_deterministic
        return tags
