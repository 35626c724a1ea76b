"""`optimize_thresholds`, which reads from top to bottom as docs/methods/multilabel.md does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distroc.errors import InputError, check_choice
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.multilabel.calibration import expected_counts
from distroc.multilabel.candidates import find_candidates
from distroc.multilabel.counts import Counts
from distroc.multilabel.feasible import find_feasible
from distroc.multilabel.goal import LabelGoal
from distroc.multilabel.inputs import read_rows, refuse_first
from distroc.multilabel.thresholds import KINDS, LabelThresholds

_LARGEST_LOGIT = 1e30


def optimize_thresholds(
    y_true: Any,
    y_score: Any,
    *,
    labels: Sequence[Any] | None = None,
    kind: str = "probability",
    metric: str = "f1_macro",
    costs: Any = None,
    constraints: str | Sequence[str] = (),
    confidence: float | None = None,
) -> LabelThresholds:
    """Tune a threshold for each label, where a row may have any number of labels.

    All labels are calibrated together, so that those with few positive rows borrow from the others.

    Parameters
    ----------
    y_true : array-like or sparse matrix of shape (N, L)
        1 where a row has a label, and 0 elsewhere. Use rows that did not train the model.
    y_score : array-like of shape (N, L)
        The scores. Frames and DataArrays are aligned with `y_true` by their index, and named
        columns are matched by name. Dask input is brought into memory.
    labels : sequence, optional
        The labels, in order. By default they are the names of the columns, or else 0, 1, 2, ….
    kind : {"probability", "logit"}
        Use `logit` for any real score that is higher where the label is likelier.
    metric : str
        `f1_macro` or `f1_micro`; or with constraints `precision_macro`, `precision_micro`,
        `recall_macro` or `recall_micro`.
    costs : pair, mapping of pairs, or array-like of shape (L, 2), optional
        The costs of (a false alarm, a miss), for all labels or for each. They replace `metric`.
    constraints : str or sequence of str
        Floors on `precision`, `recall`, `specificity` or `f1`. `"precision >= 0.9"` holds for each
        label, and `"precision[spam] >= 0.9"` for one. A label that cannot reach its precision or
        specificity is switched off, unless it must also keep a recall or an F1.
    confidence : float, optional
        The probability with which all labels' constraints hold together on new data, if the rows
        are independent draws from the same source. Without it, they hold on these rows.

    Returns
    -------
    LabelThresholds
        The rule. Its `switched_off` names the labels that it never predicts.

    Raises
    ------
    InfeasibleError
        If a label cannot keep its constraints, or if they would switch off every label.

    See Also
    --------
    optimize : Tune a rule where each row has exactly one class.

    Examples
    --------
    >>> import distroc as dr
    >>> truth = [[1, 0], [1, 1], [0, 1], [0, 0]] * 50
    >>> scores = [[0.75, 0.5], [0.75, 0.5], [0.25, 0.5], [0.25, 0.5]] * 50
    >>> rule = dr.optimize_thresholds(
    ...     truth, scores, labels=["news", "sport"], constraints="precision >= 0.9", confidence=0.95
    ... )
    >>> rule.thresholds.tolist(), rule.switched_off
    ([0.5, inf], ['sport'])
    """
    check_choice("kind", kind, KINDS)
    rows = read_rows(y_true, y_score, labels, kind)
    goal = LabelGoal.parse(rows.labels, metric, costs, constraints, confidence)
    if not rows.truth.any():
        raise InputError("y_true has no 1, so there is nothing to tune. Give rows with labels.")
    if kind == "logit" and max(rows.scores.max(), -rows.scores.min()) > _LARGEST_LOGIT:
        remedy = f"Clip the logits, to {_LARGEST_LOGIT:g} at most."
        is_huge = np.abs(rows.scores) > _LARGEST_LOGIT
        refuse_first(is_huge, rows.scores, rows.labels, "y_score", remedy)

    candidates = find_candidates(rows, goal)
    is_feasible = find_feasible(candidates, goal)
    chosen = _choose(expected_counts(candidates, kind), is_feasible, goal)

    observed = candidates.counts
    counts = Counts(
        hits=_at(observed.hits, chosen),
        predicted=_at(observed.predicted, chosen),
        positives=observed.positives[:, 0],
        n_rows=observed.n_rows,
    )
    thresholds = _at(candidates.thresholds, chosen)
    return LabelThresholds(goal, kind, thresholds, counts, rows.score_columns)


def _choose(expected: Counts, is_feasible: Bools, goal: LabelGoal) -> Ints:
    """Return each label's feasible candidate, so that the expected counts are best for the goal."""
    if goal.costs is not None:
        costs = goal.costs[:, :1] * expected.false_alarms + goal.costs[:, 1:] * expected.misses
        return _best(-costs, is_feasible)
    if goal.metric == "f1_macro":
        # This is the mean F1 on a new sample of the same size. Wherever a hit is counted, that row
        # is also one more predicted and one more positive, which matters only for rare labels.
        f1 = 2 * expected.hits / (expected.predicted + expected.positives + 2)
        return _best(f1, is_feasible)
    measure, average = goal.name.split("_")
    if average == "macro":
        return _best(np.nan_to_num(expected.measure(measure)), is_feasible)

    # A micro average is a ratio of sums. Dinkelbach's method raises it until no choice gains.
    numerators, denominators = np.broadcast_arrays(*expected.fraction(measure))
    chosen = _best(numerators, is_feasible)
    ratio = 0.0
    trial = chosen
    while True:
        numerator = _at(numerators, trial).sum()
        denominator = _at(denominators, trial).sum()
        if denominator == 0 or not numerator / denominator > ratio:
            return chosen
        chosen = trial
        ratio = numerator / denominator
        trial = _best(numerators - ratio * denominators, is_feasible)


def _best(utilities: Floats, is_feasible: Bools) -> Ints:
    return np.asarray(np.where(is_feasible, utilities, -np.inf).argmax(axis=1))


def _at(values: Array, chosen: Ints) -> Array:
    return np.asarray(values[np.arange(len(chosen)), chosen])
