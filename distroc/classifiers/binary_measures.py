"""The measures of Toh and Tan's Table 1, from the vocabulary of goals."""

import math
from numbers import Real
from typing import Any

import numpy as np

from distroc.data.alignment import align
from distroc.data.classes import find_classes
from distroc.data.containers import as_column, as_table
from distroc.data.kinds import MARKER
from distroc.data.labels import DecisionSpace
from distroc.data.scores import Scores, rows_of
from distroc.errors import InputError, listing
from distroc.goals.confusion import Confusions, Population, pooled, table_of
from distroc.goals.measures import F1, Accuracy, Measure, Precision, Recall, Specificity
from distroc.kernels.arrays import Array, Floats
from distroc.ranking.pairwise import pairwise_matrix
from distroc.rules.rule import Rule, count_beside_argmax


def table_measures(counts: Array, skew: float | None = None) -> dict[str, Floats]:
    """Compute the measures of M confusion matrices, of shape (C, C, M).

    With two classes they are the second one's, and with more they are the means over the classes.
    """
    classes = tuple(range(len(counts)))
    space = DecisionSpace(classes, classes)
    priors = None if skew is None else np.array([skew, 1]) / (1 + skew)
    population = Population.of(counts[..., 0].sum(axis=1), priors)
    confusions = Confusions(space, table_of(counts), population)
    positives = [1] if len(classes) == 2 else classes

    def macro_mean(measure: type[Measure]) -> Floats:
        values = [measure(space, (positive,))(confusions) for positive in positives]
        # Precision is 0 where a class is never predicted, as in scikit-learn.
        return np.asarray(np.nan_to_num(values).mean(axis=0))

    recall = macro_mean(Recall)
    specificity = macro_mean(Specificity)
    return {
        "accuracy": Accuracy(space)(confusions),
        "precision": macro_mean(Precision),
        "recall": recall,
        "specificity": specificity,
        "f_measure": macro_mean(F1),
        "total_error_rate": 2 - recall - specificity,
    }


def binary_measures(
    y_true: Any,
    y_score: Any,
    *,
    threshold: float = 0.0,
    skew: float | None = None,
    sample_weight: Any = None,
) -> dict[str, float]:
    """Compute AUC, accuracy, precision, recall, specificity, F-measure and total error rate.

    Parameters
    ----------
    y_true : array-like of shape (N,)
        Two classes, of which the greater is the positive one.
    y_score : array-like of shape (N,)
        A row is predicted positive where this is above `threshold`.
    threshold : float
        A row with a higher score is predicted positive.
    skew : float, optional
        The ratio s of negatives to positives, by which accuracy, precision and the F-measure are
        reweighted. By default, that observed.
    sample_weight : array-like of shape (N,), optional
        How many times each row counts.

    Returns
    -------
    dict
        With the keys `auc`, `accuracy`, `precision`, `recall`, `specificity`, `f_measure` and
        `total_error_rate`.

    See Also
    --------
    ClosedFormClassifier : The models of the same paper.

    References
    ----------
    Toh and Tan, "Exploiting the relationships among several binary classifiers via data
    transformation", Pattern Recognition 47, 2014.

    Examples
    --------
    >>> import distroc as dr
    >>> measures = dr.binary_measures([0, 0, 0, 0, 1], [-3, -2, -1, 1, 2], skew=1)
    >>> measures["accuracy"], measures["precision"]
    (0.875, 0.8)
    """
    if skew is not None and not (isinstance(skew, Real) and 0 < skew < math.inf):
        raise InputError(f"skew={skew!r} must be a number above 0: negatives for each positive.")
    if not isinstance(threshold, Real) or not math.isfinite(threshold):
        raise InputError(f"threshold={threshold!r} must be a finite number.")
    _, (y_true, y_score, sample_weight) = align(
        y_true=y_true, y_score=y_score, sample_weight=sample_weight
    )
    # The greater label is the positive one, also for scores that rank it last.
    truth = as_column(y_true, "y_true")
    values = as_table(y_score, rows_like=y_true).data
    labels = find_classes(truth)
    rows = rows_of(Scores(truth, values, labels=labels, kind="marker", sample_weight=sample_weight))
    if len(rows.labels) != 2 or not rows.class_sizes().all():
        raise InputError(
            f"these measures need rows of two classes, and y_true has {listing(rows.labels)}."
        )
    space = DecisionSpace(rows.labels, rows.labels)
    rule = Rule.weighted(space, MARKER, np.array([threshold], float))
    tables, _ = count_beside_argmax(rows, [rule], report=True)
    measures = {"auc": float(pairwise_matrix(rows)[1, 0])}
    for name, values in table_measures(pooled(tables), skew).items():
        measures[name] = float(values[0])
    return measures
