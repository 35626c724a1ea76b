"""A scikit-learn classifier's scores, with a column for each class."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from distroc.data.kinds import LOGIT, PROBABILITY, ScoreKind
from distroc.errors import InputError, listing
from distroc.kernels.arrays import Array, Floats

_ROWS_CHECKED = 1000


@dataclass(frozen=True)
class ModelScores:
    """Asks fitted models for scores of one kind, with their columns in the order of `classes`."""

    kind: ScoreKind
    classes: Array

    @classmethod
    def of(cls, fitted: Any, classes: Array) -> "ModelScores":
        return cls(PROBABILITY if hasattr(fitted, "predict_proba") else LOGIT, classes)

    def check(self, fitted: Any, X: Any, n_rows: int) -> None:
        """Refuse a model that gives no score for each class."""
        if self.kind.multiplies:
            return
        if not hasattr(fitted, "decision_function"):
            raise InputError(f"{type(fitted).__name__} needs predict_proba or decision_function.")
        sample = _safe_indexing(X, np.arange(0, n_rows, n_rows // _ROWS_CHECKED + 1))
        if _scores_pairs(fitted, sample):
            raise InputError(
                "the estimator scores pairs of classes, and must give one score for each of "
                f"{listing(fitted.classes_)}. Set decision_function_shape='ovr'."
            )

    def __call__(self, fitted: Any, X: Any) -> Floats:
        """Return scores of shape (N, C). A class that the model never saw is impossible."""
        is_proba = self.kind.multiplies
        given = np.asarray(fitted.predict_proba(X) if is_proba else fitted.decision_function(X))
        if given.ndim == 1:
            given = np.column_stack([np.zeros(len(given)), given])
        if given.shape[1] != len(fitted.classes_):
            raise InputError(
                f"the estimator must give one score for each of {listing(fitted.classes_)}."
            )
        values = np.full((len(given), len(self.classes)), 0.0 if is_proba else -np.inf)
        values[:, pd.Index(self.classes).get_indexer(fitted.classes_)] = given
        return values

    def out_of_fold(
        self,
        estimator: Any,
        X: Any,
        y: Array,
        splits: Iterable[tuple[Array, Array]],
        fit_params: Mapping[str, Any],
    ) -> tuple[Array, Floats]:
        """Return the tested rows, and their scores from models that were not fitted to them."""
        rows = []
        values = []
        for train, test in splits:
            fitted = fit_on_rows(estimator, X, y, train, fit_params)
            values.append(self(fitted, _features(estimator, X, test, train)))
            rows.append(test)
        return np.concatenate(rows), np.concatenate(values)


def fit_on_rows(estimator: Any, X: Any, y: Array, train: Array, params: Mapping[str, Any]) -> Any:
    """Fit a clone to some rows. Parameters that have a value for each row are cut likewise."""
    train_params = {
        name: _safe_indexing(value, train) if _is_by_row(value, len(y)) else value
        for name, value in params.items()
    }
    return clone(estimator).fit(_features(estimator, X, train, train), y[train], **train_params)


def weight_parameter(estimator: Any) -> str:
    """Return the name under which `fit` takes sample weights, without metadata routing."""
    if isinstance(estimator, Pipeline):
        name, last_step = estimator.steps[-1]
        return f"{name}__{weight_parameter(last_step)}"
    parameters = inspect.signature(estimator.fit).parameters
    # A meta-estimator passes its keyword arguments on, and fails if they are not taken.
    takes_keywords = any(value.kind is value.VAR_KEYWORD for value in parameters.values())
    wrapped = getattr(estimator, "estimator", None)
    if _has_pipeline(estimator):
        # A search passes any name on. Other wrappers would fail, or drop the weights.
        if hasattr(estimator, "refit") and takes_keywords:
            return weight_parameter(wrapped)
        raise InputError(
            f"{type(estimator).__name__} cannot pass sample_weight to the pipeline in it. Make it "
            "the pipeline's last step, or fit it on other rows and use cv='prefit'."
        )
    if "sample_weight" not in parameters and not takes_keywords:
        raise InputError(
            f"{type(estimator).__name__}.fit takes no sample_weight. To weight only the tuning, "
            "fit the estimator on other rows and use cv='prefit'."
        )
    return "sample_weight"


def _has_pipeline(estimator: Any) -> bool:
    """Tell whether an estimator is a pipeline, or wraps one that is still to be fitted."""
    if estimator is None or isinstance(estimator, FrozenEstimator):
        return False
    return isinstance(estimator, Pipeline) or _has_pipeline(getattr(estimator, "estimator", None))


def _features(estimator: Any, X: Any, rows: Array, train: Array) -> Any:
    """Select rows of X. A precomputed kernel also keeps only the training rows' columns."""
    selected = _safe_indexing(X, rows)
    if get_tags(estimator).input_tags.pairwise:
        return _safe_indexing(selected, train, axis=1)
    return selected


def _scores_pairs(model: Any, X: Any) -> bool:
    """Tell whether `decision_function` has a column for each pair of classes."""
    values = np.asarray(model.decision_function(X))
    n_classes = len(model.classes_)
    if n_classes < 3 or values.shape[1:] != (math.comb(n_classes, 2),):
        return False
    if n_classes > 3:
        return True
    # Three classes make three pairs, so see which reading explains the model's own predictions.
    predicted = model.predict(X)
    winners = np.where(values > 0, [0, 0, 1], [1, 2, 2])
    votes = (winners[..., None] == np.arange(3)).sum(axis=1)
    as_pairs = np.mean(np.take(model.classes_, votes.argmax(axis=1)) == predicted)
    as_classes = np.mean(np.take(model.classes_, values.argmax(axis=1)) == predicted)
    return bool(as_pairs > max(as_classes, 0.9))


def _is_by_row(value: Any, n_rows: int) -> bool:
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return shape[:1] == (n_rows,)
