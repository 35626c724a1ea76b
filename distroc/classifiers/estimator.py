"""`ClosedFormClassifier`: a scikit-learn classifier that is fitted from its classes' moments."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from distroc.classifiers.criteria import ScaledAUC, as_criterion
from distroc.classifiers.features import (
    ByClass,
    Features,
    check_size,
    checked_features,
    feature_table,
    merge_classes,
)
from distroc.classifiers.moments import total
from distroc.classifiers.projection import Projection
from distroc.classifiers.solver import solvers_of
from distroc.engine.graph import is_lazy
from distroc.errors import InputError, listing
from distroc.inputs.labels import as_labels
from distroc.inputs.sample import as_seed
from distroc.inputs.shards import Shards
from distroc.kernels.arrays import Array, Floats


class ClosedFormClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier on random sigmoid units, fitted with no iteration.

    It takes NumPy, pandas and Dask input. Predictions for Dask input are lazy. With more than two
    classes, each is fitted against the rest.

    Parameters
    ----------
    criterion : {"auc", "ter", "lse", "fld"} or ScaledAUC
        What to optimise: the AUC, the total error rate, least squares or Fisher's discriminant.
    n_hidden : int or None
        The number of units. `None` uses the features themselves.
    ridge : float
        The penalty on the squared coefficients, the constant's included.
    scale : bool
        Standardise the features, which takes one more pass. `partial_fit` keeps the scaling of
        its first batch.
    random_state : int
        Fixes the units.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1 or C, n_hidden)
    intercept_ : ndarray of shape (1 or C,)
        `decision_function(X)` is `project(X) @ coef_.T + intercept_`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> ClosedFormClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        criterion: str | ScaledAUC = "auc",
        *,
        n_hidden: int | None = 100,
        ridge: float = 1e-4,
        scale: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.criterion = criterion
        self.n_hidden = n_hidden
        self.ridge = ridge
        self.scale = scale
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Sample weights count as frequencies."""
        for name in ("coef_", "intercept_", "classes_", "_moments"):
            self.__dict__.pop(name, None)
        projection, moments = self._summarise(X, y, sample_weight, None)
        if len(moments) < 2:
            raise InputError(f"y has only one class, {listing(moments)}. A fit needs two or more.")
        return self._solve(projection, moments, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. `classes` may list all classes; one with no rows yet is never predicted."""
        earlier: ByClass = getattr(self, "_moments", {})
        listed = self._listed if earlier else None
        if classes is not None:
            given = sorted(as_labels(classes, "classes"))
            if listed not in (None, given):
                raise InputError(
                    f"classes={given} differs from that of the earlier call, {listed}."
                )
            listed = given
        projection, moments = self._summarise(
            X, y, sample_weight, self._projection if earlier else None
        )
        moments = merge_classes([earlier, moments])
        if listed is not None and (strangers := [own for own in moments if own not in listed]):
            raise InputError(f"y holds {listing(strangers)}, which classes= does not list.")
        return self._solve(projection, moments, listed)

    def _check_settings(self) -> None:
        as_criterion(self.criterion)
        if self.n_hidden is not None:
            if not isinstance(self.n_hidden, Integral) or self.n_hidden < 1:
                raise InputError(f"n_hidden={self.n_hidden!r} must be 1 or more, or None.")
            check_size(2, int(self.n_hidden))
        if not isinstance(self.ridge, Real) or not 0 <= self.ridge < math.inf:
            raise InputError(f"ridge={self.ridge!r} must be a finite number, 0 or more.")

    def _summarise(
        self, X: Any, y: Any, sample_weight: Any, projection: Projection | None
    ) -> tuple[Projection, ByClass]:
        self._check_settings()
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None.")
        if not is_lazy(y):
            y = _as_input_error(column_or_1d, y, warn=True)
            if y.dtype == object and not any(isinstance(label, str) for label in y[:1]):
                _as_input_error(check_classification_targets, y)
        features = Features(self._validated(X, reset=projection is None), y, sample_weight)
        if projection is None:
            projection = Projection.identity(features.n_features)
            if self.scale:
                spread = total(features.moments(projection, diagonal=True).values())
                if not np.isfinite(spread.scatter).all():
                    raise InputError("the features' squares overflow. Divide them by a constant.")
                projection = Projection.standardising(spread)
            projection = projection.with_units(self.n_hidden, as_seed(self.random_state))
        return projection, features.moments(projection)

    def _validated(self, X: Any, *, reset: bool) -> Any:
        """Checks or records the features' number and names. Tasks check lazy rows."""
        if not is_lazy(X):
            options = {"dtype": [np.float64, np.float32], "ensure_all_finite": False}
            return _as_input_error(validate_data, self, X, reset=reset, **options)
        table = feature_table(X)
        blank = table.data._meta if hasattr(table.data, "iloc") else np.empty((0, table.n_columns))
        _as_input_error(validate_data, self, blank, reset=reset, skip_check_array=True)
        return table.data

    def _solve(self, projection: Projection, moments: ByClass, listed: list[Any] | None) -> Self:
        labels = sorted(as_labels(moments, "y"))
        classes = listed or labels
        coefficients, intercepts = (
            np.zeros((len(classes), projection.width)),
            np.full(len(classes), -np.inf),
        )
        places = [classes.index(label) for label in labels]
        intercepts[places] = 0
        if len(labels) > 1:
            solvers, ridges = (
                solvers_of([moments[label] for label in labels]),
                np.array([self.ridge], float),
            )
            for place in places[: -len(solvers) - 1 : -1]:
                solved = solvers.pop().solve(as_criterion(self.criterion), ridges)
                coefficients[place], intercepts[place] = (part[0] for part in solved)
        if len(classes) == 2:
            coefficients, intercepts = coefficients[1:], np.diff(intercepts)
        self._projection, self._moments, self._listed = projection, moments, listed
        self.classes_, self.coef_, self.intercept_ = np.array(classes), coefficients, intercepts
        return self

    def project(self, X: Any) -> Any:
        """The hidden units' outputs; with `n_hidden=None`, the scaled features."""
        check_is_fitted(self, "coef_")
        return self._map(X, self._projection, np.float64, (self._projection.width,))

    def decision_function(self, X: Any) -> Any:
        """A score for each class, or for the second of two. They suit `Scores(kind="logit")`."""
        check_is_fitted(self, "coef_")
        decide = partial(_decision_values, self._projection, self.coef_, self.intercept_)
        return self._map(X, decide, np.float64, self.intercept_.shape[: len(self.classes_) > 2])

    def predict(self, X: Any) -> Any:
        """The class of the highest score."""
        check_is_fitted(self, "coef_")
        decide = partial(_decision_values, self._projection, self.coef_, self.intercept_)
        return self._map(X, partial(_labels, decide, self.classes_), self.classes_.dtype, ())

    def _map(
        self, X: Any, function: Callable[[Array], Array], dtype: Any, shape: tuple[int, ...]
    ) -> Any:
        if len(self._moments) < 2:
            raise InputError(
                f"the fit has seen only one class, {listing(self._moments)}. Add rows."
            )
        X = self._validated(X, reset=False)
        if not is_lazy(X):
            return function(checked_features(X))
        return Shards.of_dask(checked_features, self.n_features_in_, X=X).to_array(
            function, dtype, shape
        )


def _decision_values(
    projection: Projection, coefficients: Floats, intercepts: Floats, X: Array
) -> Floats:
    scores = projection.scores(X, coefficients, intercepts)
    return scores[:, 0] if len(intercepts) == 1 else scores


def _labels(decide: Callable[[Array], Floats], classes: Array, X: Array) -> Array:
    scores = decide(X)
    return classes.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))


def _as_input_error(check: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return check(*arguments, **options)
    except ValueError as error:
        raise InputError(str(error)) from None
