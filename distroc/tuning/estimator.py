"""`TunedWeightsClassifierCV`: a scikit-learn classifier whose decisions are tuned for a goal."""

from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, assert_all_finite, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from distroc.data.containers import as_column
from distroc.data.labels import label_array
from distroc.data.rows import RowFormat, Rows, check_lengths
from distroc.data.sampling import as_seed
from distroc.data.scores import WEIGHT_TYPES, Scores
from distroc.decision.point import OperatingPoint, record_of
from distroc.errors import InfeasibleError, InputError, check_choice
from distroc.kernels.arrays import Array, Floats
from distroc.kernels.softmax import softmax
from distroc.rules.rule import Rule
from distroc.rules.stages import Calibrator, Temperature
from distroc.tuning.model_scores import ModelScores, fit_on_rows, weight_parameter
from distroc.tuning.optimize import optimize

_DEFAULT_FOLDS = 5


def _has_probabilities(tuner: "TunedWeightsClassifierCV") -> bool:
    return hasattr(getattr(tuner, "estimator_", tuner.estimator), "predict_proba")


class TunedWeightsClassifierCV(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """The multiclass sibling of scikit-learn's `TunedThresholdClassifierCV`.

    It tunes a rule on the estimator's out-of-fold scores, and fits the estimator on all rows.
    With `confidence`, it fits the estimator on one part of the rows, tunes and tests the rule on
    the other part, and keeps that very model, since a guarantee does not survive a refit.

    Parameters
    ----------
    estimator : classifier
        With `predict_proba`, or else `decision_function`.
    cv : int, splitter, iterable or "prefit"
        The folds. With `confidence`, a number k holds out a random 1/k of the rows, and only the
        last split of a splitter is used. With `"prefit"` the estimator is used as it is, so give
        `fit` rows that it has not seen.
    rule, confidence, random_state, costs, priors, metric, constraints, scenarios, effort
        As in `optimize`. Unlabelled costs and priors follow `classes_`.
    abstain, actions, amount_costs, calibration, use_segment
        Likewise. Give each row's `segment` and `amount` to `fit`, and to `predict` if needed.
    weight_type : {"sampling", "frequency"}
        What `sample_weight` means for intervals and guarantees, as in `Scores`.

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
        weight_type: str = "sampling",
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
        self.weight_type = weight_type

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Fill in the parameters that an older pickle lacks. Its weights were frequencies."""
        defaults = vars(TunedWeightsClassifierCV(None, weight_type="frequency"))
        super().__setstate__(defaults | state)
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
        """Fit the estimator, and tune the rule on scores of rows that it has not seen.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        y : array-like of shape (N,)
            The true classes.
        sample_weight : array-like of shape (N,), optional
            They count in the tuning, and go to the estimator: of a pipeline, to its last step.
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
        check_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        X, y = indexable(X, y)
        if sample_weight is not None:
            sample_weight = np.asarray(sample_weight)
            if sample_weight.ndim == 0:
                sample_weight = np.full(len(y), sample_weight)
        check_lengths(y=y, sample_weight=sample_weight, segment=segment, amount=amount)

        fit_weights, tuning_weights = self._share_weights(sample_weight)
        fit_params, split_params = self._route(fit_weights, params)
        groups = split_params.get("groups")
        check_lengths(y=y, groups=groups)
        rows, values = self._fit_estimator(X, y, tuning_weights, fit_params, split_params)

        extra_columns = {"sample_weight": tuning_weights, "segment": segment, "amount": amount}
        scores = Scores(
            y[rows],
            values,
            labels=self.classes_,
            kind=self._scoring.kind.name,
            weight_type=self.weight_type,
            **{name: _take(column, rows) for name, column in extra_columns.items()},
        )
        self.operating_point_ = self._tune(scores, _take(groups, rows))
        return self

    @property
    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    @property
    def _holds_out(self) -> bool:
        """Whether the final model must be fitted without the rows that test the guarantee."""
        return self.confidence is not None and not self._is_prefit

    @property
    def _n_folds(self) -> int | None:
        """The number of folds, unless `cv` gives the folds themselves."""
        if self.cv is None:
            return _DEFAULT_FOLDS
        return int(self.cv) if isinstance(self.cv, Integral) else None

    @property
    def _scoring(self) -> ModelScores:
        return ModelScores.of(self.estimator_, self.classes_)

    def _splits_draws(self, weights: Array | None) -> bool:
        return self._holds_out and weights is not None and self.weight_type == "frequency"

    def _share_weights(self, weights: Any) -> tuple[Array | None, Array | None]:
        """Return the rows' weights in fitting the estimator, and in tuning the rule.

        A row of frequency 3 is three draws. A guarantee needs each draw held out on its own, or
        else its test would count a few large clusters as many independent rows.
        """
        if not self._splits_draws(weights):
            return weights, weights
        is_whole = (np.isfinite(weights) & (weights >= 0) & (weights == weights.round())).all()
        if self._n_folds is None or self._n_folds < 2 or not is_whole:
            raise InputError(
                "with confidence= and weight_type='frequency', sample_weight must hold whole "
                "numbers, and cv must be a number of at least 2, or 'prefit'."
            )
        random = np.random.default_rng(as_seed(self.random_state))
        held_out = random.binomial(weights.astype(np.int64), 1 / self._n_folds)
        return weights - held_out, held_out

    def _route(
        self, sample_weight: Array | None, params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments for the estimator's `fit`, and for the splitter's `split`."""
        if params.get("groups") is None:
            params.pop("groups", None)
        if sklearn.get_config()["enable_metadata_routing"]:
            if sample_weight is not None:
                params["sample_weight"] = sample_weight
            routed = process_routing(self, "fit", **params)
            fit_params = {} if self._is_prefit else routed.estimator.fit
            return fit_params, routed.splitter.split
        split_params = {"groups": params.pop("groups")} if "groups" in params else {}
        if sample_weight is not None and not self._is_prefit:
            params.setdefault(weight_parameter(self.estimator), sample_weight)
        return params, split_params

    def _fit_estimator(
        self,
        X: Any,
        y: Array,
        tuning_weights: Any,
        fit_params: dict[str, Any],
        split_params: dict[str, Any],
    ) -> tuple[Array, Floats]:
        """Set `estimator_`. Return the rows to tune on, and their scores, of shape (rows, C)."""
        rows = np.arange(len(y))
        if self._is_prefit:
            check_is_fitted(self.estimator)
            self.estimator_ = self.estimator
        elif self._holds_out and not self._splits_draws(tuning_weights):
            if get_tags(self.estimator).input_tags.pairwise:
                raise InputError("with confidence=, a precomputed kernel needs cv='prefit'.")
            train, rows = self._splits(X, y, split_params)[-1]
            if len(np.unique(rows)) < len(rows) or np.isin(rows, train).any():
                raise InputError(
                    "confidence= needs independent rows that the estimator has not seen, so cv= "
                    "must test each row once, and not train on it."
                )
            self.estimator_ = fit_on_rows(self.estimator, X, y, train, fit_params)
        else:
            self.estimator_ = clone(self.estimator).fit(X, y, **fit_params)
        self.classes_ = self.estimator_.classes_
        self._scoring.check(self.estimator_, X, len(y))

        if self._is_prefit:
            return rows, self._scoring(self.estimator_, X)
        if self._holds_out:
            return rows, self._scoring(self.estimator_, _safe_indexing(X, rows))
        splits = self._splits(X, y, split_params)
        return self._scoring.out_of_fold(self.estimator, X, y, splits, fit_params)

    def _splits(self, X: Any, y: Array, split_params: dict[str, Any]) -> list[tuple[Array, Array]]:
        if self._n_folds is not None and "groups" in split_params:
            splitter = StratifiedGroupKFold(self._n_folds)
        elif self._n_folds is not None and self._holds_out:
            # The tested rows must be a random sample, also if the rows came sorted.
            seed = as_seed(self.random_state) % 2**32
            splitter = StratifiedKFold(self._n_folds, shuffle=True, random_state=seed)
        else:
            splitter = check_cv(self.cv, y, classifier=True)
        return list(splitter.split(X, y, **split_params))

    def _tune(self, scores: Scores, groups: Any) -> OperatingPoint:
        options = self.get_params(deep=False)
        for name in ("estimator", "cv", "weight_type"):
            del options[name]
        try:
            return optimize(scores, groups=groups, **options)
        except (InputError, InfeasibleError) as error:
            if self._holds_out:
                error.add_note(
                    "With confidence=, the rule is tuned and tested only on the rows that cv= "
                    "holds out. cv=2 holds out half of them."
                )
            raise

    def _rule_and_rows(self, X: Any, **extra_columns: Any) -> tuple[Rule, Rows]:
        """Score the rows. `extra_columns` has their segment and amount, to take a decision."""
        check_is_fitted(self, "operating_point_")
        rule = record_of(self.operating_point_).rule
        needed = rule.needed(**extra_columns) if extra_columns else {}
        columns = {
            name: as_column(column, name) for name, column in needed.items() if column is not None
        }
        row_format = RowFormat(rule.space.classes, rule.kind, None, segments=rule.space.segments)
        return rule, row_format.convert_scores(self._scoring(self.estimator_, X), **columns)

    def predict(self, X: Any, *, segment: Any = None, amount: Any = None) -> Array:
        """Return the tuned rule's decisions, which are its actions.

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
        """Return the accuracy, in which an action that is no class counts as wrong.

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

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities of the classes, which the goal does not tilt.

        They are calibrated if the rule has fitted a calibrator, and else the estimator's own. The
        likeliest class is often not the best decision, so use `predict` to decide.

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
        calibrator = _fitted_calibrator(rule)
        if calibrator is None:
            return rows.values
        return softmax(rule.utilities(rows, until=calibrator))

    def decision_function(self, X: Any, *, segment: Any = None, amount: Any = None) -> Floats:
        """Return a value for each class. Wherever `predict` gives a class, it has the largest.

        For two classes, return the second's value minus the first's.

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
        kind = rule.choice.kind
        values = kind.finite_logs(rule.utilities(rows)) + kind.offsets(rule.choice.parameters)
        values = np.nan_to_num(values, neginf=-1e300, posinf=1e300)
        class_values = values[:, rule.space.own_actions]

        # Logarithms can round a near tie the other way, and the actions may be in another order.
        is_decided = rule.decide(rows)[:, None] == rule.space.own_actions
        disagrees = is_decided.any(axis=1) & (
            is_decided.argmax(axis=1) != class_values.argmax(axis=1)
        )
        above_all = np.nextafter(class_values.max(axis=1, keepdims=True), np.inf)
        class_values = np.where(is_decided & disagrees[:, None], above_all, class_values)
        if len(self.classes_) == 2:
            return np.asarray(class_values[:, 1] - class_values[:, 0])
        return class_values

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
        tags = super().__sklearn_tags__()
        inner = get_tags(self.estimator)
        tags.input_tags = copy(inner.input_tags)
        tags.non_deterministic = inner.non_deterministic
        return tags


def _take(column: Any, rows: Array) -> Any:
    return None if column is None else _safe_indexing(column, rows)


def _fitted_calibrator(rule: Rule) -> Calibrator | None:
    """Return the rule's calibrator, if it was fitted to the classes' frequencies."""
    calibrator: Calibrator | None = rule.stage(Calibrator)
    # A temperature of exactly 1 was not fitted. Its shifts are zero, or a guarantee's offsets.
    if isinstance(calibrator, Temperature) and calibrator.sharpness == 1:
        return None
    return calibrator
