"""`ClosedFormClassifier`: a scikit-learn classifier that is fitted from its classes' moments."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from distroc.classifiers.criteria import ScaledAUC, as_criterion
from distroc.classifiers.features import (
    ByClass,
    Features,
    check_size,
    checked_features,
    merge_classes,
)
from distroc.classifiers.projection import Projection
from distroc.classifiers.solver import solvers_of
from distroc.classifiers.validation import validated_features, validated_target
from distroc.data.alignment import align
from distroc.data.labels import as_labels
from distroc.data.sampling import as_seed
from distroc.data.shards import Shards
from distroc.errors import InputError, listing
from distroc.kernels.arrays import Array, Floats
from distroc.parallel import is_lazy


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
        The classes, sorted.
    coef_ : ndarray of shape (1 or C, n_hidden)
        The weight of each unit.
    intercept_ : ndarray of shape (1 or C,)
        `decision_function(X)` is `project(X) @ coef_.T + intercept_`.

    See Also
    --------
    ScaledAUC : A criterion of your own.
    binary_measures : The measures of its paper.

    References
    ----------
    Toh and Tan, "Exploiting the relationships among several binary classifiers via data
    transformation", Pattern Recognition 47, 2014.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> import distroc as dr
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> dr.ClosedFormClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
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
        """Fit the model, in one pass over the rows and one more to scale them.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        y : array-like of shape (N,)
            The true classes.
        sample_weight : array-like of shape (N,), optional
            How many times each row counts.

        Returns
        -------
        self
            The fitted classifier.

        See Also
        --------
        partial_fit : Add rows in batches.
        """
        with self._all_or_nothing():
            projection, moments = self._summarise(X, y, sample_weight, None)
            if len(moments) < 2:
                raise InputError(
                    f"y has only one class, {listing(moments)}. A fit needs two or more."
                )
            return self._solve(projection, moments, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows to the fit.

        `criterion` and `ridge` may change between calls. A refused batch changes nothing.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        y : array-like of shape (N,)
            The true classes.
        classes : sequence, optional
            All classes. One with no rows yet is never predicted.
        sample_weight : array-like of shape (N,), optional
            How many times each row counts.

        Returns
        -------
        self
            The classifier, fitted to all rows so far.

        See Also
        --------
        fit : Start afresh.
        """
        is_continued = hasattr(self, "_moments")
        listed = None
        if is_continued:
            self._check_same_projection()
            listed = self._listed
        if classes is not None:
            given = sorted(as_labels(classes.compute() if is_lazy(classes) else classes, "classes"))
            if listed is not None and given != listed:
                raise InputError(
                    f"classes={given} differs from that of the earlier call, {listed}."
                )
            listed = given

        with self._all_or_nothing():
            projection = self._projection if is_continued else None
            projection, moments = self._summarise(X, y, sample_weight, projection)
            if is_continued:
                moments = merge_classes([self._moments, moments])
            if listed is not None:
                unlisted = [label for label in moments if label not in listed]
                if unlisted:
                    raise InputError(f"y holds {listing(unlisted)}, which classes= does not list.")
            return self._solve(projection, moments, listed)

    def _check_same_projection(self) -> None:
        for name, value in self._projected_with.items():
            if getattr(self, name) != value:
                raise InputError(
                    f"the earlier rows were projected with {name}={value!r}. Set it back, or "
                    "start again with fit."
                )

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Restore all attributes if the fit fails. scikit-learn's checks set some early on."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_settings(self) -> None:
        as_criterion(self.criterion)
        if self.n_hidden is not None:
            is_whole = isinstance(self.n_hidden, Integral) and not isinstance(self.n_hidden, bool)
            if not is_whole or self.n_hidden < 1:
                raise InputError(
                    f"n_hidden={self.n_hidden!r} must be a whole number, 1 or more, or None."
                )
            check_size(2, int(self.n_hidden))
        if not isinstance(self.ridge, Real) or not 0 <= self.ridge < math.inf:
            raise InputError(f"ridge={self.ridge!r} must be a finite number, 0 or more.")
        if self.scale not in (True, False):
            raise InputError(f"scale={self.scale!r} must be True or False.")

    def _summarise(
        self, X: Any, y: Any, sample_weight: Any, projection: Projection | None
    ) -> tuple[Projection, ByClass]:
        """Return the projection, which is fitted unless it is given, and each class's moments."""
        self._check_settings()
        _, (X, y, sample_weight) = align(X=X, y=y, sample_weight=sample_weight)
        y = validated_target(y)
        X = validated_features(self, X, reset=projection is None)
        features = Features(X, y, sample_weight)
        if projection is None:
            if self.scale:
                scaling = features.standardising()
            else:
                scaling = Projection.identity(features.n_features)
            projection = scaling.with_units(self.n_hidden, as_seed(self.random_state))
        return projection, features.moments(projection)

    def _solve(self, projection: Projection, moments: ByClass, listed: list[Any] | None) -> Self:
        """Set the fitted attributes. `listed` holds all classes, if the user has named them."""
        seen = sorted(as_labels(moments, "y"))
        classes = listed or seen
        indices = [classes.index(label) for label in seen]
        coefficients = np.zeros((len(classes), projection.width))
        intercepts = np.full(len(classes), -np.inf)  # so that a class without rows never wins
        intercepts[indices] = 0
        if len(seen) > 1:
            criterion = as_criterion(self.criterion)
            ridges = np.array([self.ridge], float)
            solvers = solvers_of([moments[label] for label in seen])
            # Two classes have one solver, which is the last class's. `pop` frees each in turn.
            while solvers:
                index = indices.pop()
                class_coefficients, class_intercepts = solvers.pop().solve(criterion, ridges)
                coefficients[index] = class_coefficients[0]
                intercepts[index] = class_intercepts[0]
        if len(classes) == 2:  # as in scikit-learn, only the second class has a score
            coefficients = coefficients[1:]
            intercepts = np.diff(intercepts)

        self.classes_ = np.array(classes)
        self.coef_ = coefficients
        self.intercept_ = intercepts
        self._projection = projection
        self._moments = moments
        self._listed = listed
        self._projected_with: dict[str, Any] = {
            name: getattr(self, name) for name in ("n_hidden", "scale", "random_state")
        }
        return self

    def project(self, X: Any) -> Any:
        """Return the hidden units' outputs; with `n_hidden=None`, the scaled features.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.

        Returns
        -------
        array of shape (N, units)
            It is lazy for Dask input.

        See Also
        --------
        decision_function : A linear function of these.
        """
        check_is_fitted(self, "coef_")
        return self._map(X, self._projection, np.float64, (self._projection.width,))

    def decision_function(self, X: Any) -> Any:
        """Score each class, or the second of two. The scores suit `Scores(kind="logit")`.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.

        Returns
        -------
        array of shape (N, C) or (N,)
            It is lazy for Dask input.

        See Also
        --------
        predict : The classes that they give.
        """
        decide = self._decider()
        n_classes = len(self.classes_)
        row_shape = (n_classes,) if n_classes > 2 else ()
        return self._map(X, decide, np.float64, row_shape)

    def predict(self, X: Any) -> Any:
        """Predict the class with the highest score.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.

        Returns
        -------
        array of shape (N,)
            The predicted classes. It is lazy for Dask input.

        See Also
        --------
        decision_function : The scores.
        """
        decide = self._decider()
        return self._map(X, partial(_labels, decide, self.classes_), self.classes_.dtype, ())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. Dask input is counted shard by shard.

        Parameters
        ----------
        X : array-like of shape (N, D)
            The features.
        y : array-like of shape (N,)
            The true classes.
        sample_weight : array-like of shape (N,), optional
            How many times each row counts.

        Returns
        -------
        float
            The share of rows that are predicted rightly.

        See Also
        --------
        binary_measures : Further measures.
        """
        decide = self._decider()
        predict = partial(_labels, decide, np.arange(len(self.classes_)))
        _, (X, y, sample_weight) = align(X=X, y=y, sample_weight=sample_weight)
        features = Features(self._validated_to_predict(X), y, sample_weight)
        return features.accuracy(predict, self.classes_.tolist())

    def _decider(self) -> Callable[[Array], Floats]:
        """Return `decision_function` for checked features, small enough to send to workers."""
        check_is_fitted(self, "coef_")
        return partial(_decision_values, self._projection, self.coef_, self.intercept_)

    def _validated_to_predict(self, X: Any) -> Any:
        if len(self._moments) < 2:
            raise InputError(
                f"the fit has seen only one class, {listing(self._moments)}. Add rows."
            )
        return validated_features(self, X, reset=False)

    def _map(
        self, X: Any, function: Callable[[Array], Array], dtype: Any, row_shape: tuple[int, ...]
    ) -> Any:
        """Apply a function to the checked features: at once in memory, and lazily for Dask."""
        X = self._validated_to_predict(X)
        if not is_lazy(X):
            return function(checked_features(X))
        shards = Shards.of_dask(checked_features, self.n_features_in_, X=X)
        return shards.to_array(function, dtype, row_shape)


def _decision_values(
    projection: Projection, coefficients: Floats, intercepts: Floats, X: Array
) -> Floats:
    scores = projection.scores(X, coefficients, intercepts)
    return scores[:, 0] if len(intercepts) == 1 else scores


def _labels(decide: Callable[[Array], Floats], classes: Array, X: Array) -> Array:
    scores = decide(X)
    indices = scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)
    return classes.take(indices)
