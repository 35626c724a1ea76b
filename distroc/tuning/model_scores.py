"""A scikit-learn classifier's scores, with a column for each class."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags

from distroc.data.kinds import LOGIT, PROBABILITY, ScoreKind
from distroc.errors import InputError, listing
from distroc.kernels.arrays import Array, Floats

_ROWS_CHECKED = 1000


@dataclass(frozen=True)
class ModelScores:
    kind: ScoreKind
    classes: Array

    @classmethod
    def of(cls, fitted: Any, classes: Array) -> "ModelScores":
        return cls(PROBABILITY if hasattr(fitted, "predict_proba") else LOGIT, classes)

    def check(self, fitted: Any, X: Any, n_rows: int) -> None:
        if self.kind.multiplies:
            return
        if not hasattr(fitted, "decision_function"):
            raise InputError(f"{type(fitted).__name__} needs predict_proba or decision_function.")
        if _scores_pairs(
            fitted, _safe_indexing(X, np.arange(0, n_rows, n_rows // _ROWS_CHECKED + 1))
        ):
            raise InputError(
                "the estimator scores pairs of classes, and must give one score for each of "
                f"{listing(fitted.classes_)}. Set decision_function_shape='ovr'."
            )

    def __call__(self, fitted: Any, X: Any) -> Floats:
        """A class that the model never saw has no chance."""
        probable = self.kind.multiplies
        given = np.asarray(fitted.predict_proba(X) if probable else fitted.decision_function(X))
        if given.ndim == 1:
            given = np.column_stack([np.zeros(len(given)), given])
        if given.shape[1] != len(fitted.classes_):
            raise InputError(
                f"the estimator must give one score for each of {listing(fitted.classes_)}."
            )
        values = np.full((len(given), len(self.classes)), 0.0 if probable else -np.inf)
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
        """The tested rows, and their scores from a model that was not fitted to them."""
        rows, values = [], []
        square = get_tags(estimator).input_tags.pairwise
        for train, test in splits:
            fold_params = {
                name: _safe_indexing(value, train) if _is_by_row(value, len(y)) else value
                for name, value in fit_params.items()
            }
            known, new = (_safe_indexing(X, part) for part in (train, test))
            if square:
                known, new = (_safe_indexing(part, train, axis=1) for part in (known, new))
            values.append(self(clone(estimator).fit(known, y[train], **fold_params), new))
            rows.append(test)
        return np.concatenate(rows), np.concatenate(values)


def _scores_pairs(model: Any, X: Any) -> bool:
    """Three classes make three pairs, so the shape cannot tell. The model's own predictions do."""
    values, chosen = np.asarray(model.decision_function(X)), model.predict(X)
    if len(model.classes_) < 3 or values.shape[1:] != (math.comb(len(model.classes_), 2),):
        return False
    if len(model.classes_) > 3:
        return True
    winners = np.where(values > 0, [0, 0, 1], [1, 2, 2])
    votes = (winners[..., None] == np.arange(3)).sum(axis=1)
    as_pairs, as_classes = (
        np.mean(np.take(model.classes_, merits.argmax(axis=1)) == chosen)
        for merits in (votes, values)
    )
    return bool(as_pairs > max(as_classes, 0.9))


def _is_by_row(value: Any, n_rows: int) -> bool:
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return shape[:1] == (n_rows,)
