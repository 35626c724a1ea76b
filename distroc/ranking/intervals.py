"""`auc_interval` and `compare_auc`, for any number of classes, and for rows that come in groups.

Two classes of independent rows go to `delong`, and all else to `influences`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distroc.data.alignment import RowLayout, align
from distroc.data.containers import as_column, as_table
from distroc.data.groups import NO_GROUP
from distroc.data.labels import Label, Labels
from distroc.data.pairing import InMemory, join, read_groups
from distroc.data.rows import Rows
from distroc.data.scores import WEIGHT_TYPES
from distroc.data.shards import Shards
from distroc.errors import Arg, InputError, LimitError, check_choice, warn
from distroc.estimate import (
    Estimate,
    check_confidence,
    difference,
    share_interval,
    student_quantile,
    undefined,
)
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_PAIRED_AUC_ROWS
from distroc.ranking.auc import ONE_CLASS
from distroc.ranking.delong import (
    delong_estimate,
    paired_difference,
    sampled_estimate,
    uneven_interval,
)
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.influences import (
    StandardError,
    auc_with_influences,
    standard_error,
    unpaired_standard_error,
)
from distroc.ranking.pairwise import warn_of_left_out
from distroc.ranking.validation import (
    RankingInput,
    label_columns,
    multiclass_rows,
    named_class,
    positive_class_rows,
    sorted_classes,
)

_FEW_UNITS = 10  # if a class has fewer groups or rows, their variance is not to be trusted
_UNEVEN_STEP = 1 / 20  # of a row. In simulations, skewed weights covered too rarely without it.


def auc_interval(
    y_true: Any,
    y_score: Any,
    *,
    confidence: float = 0.95,
    pos_label: Label | None = None,
    sample_weight: Any = None,
    weight_type: str = "sampling",
    missing: str = "raise",
    groups: Any = None,
    multi_class: str = "raise",
    labels: Iterable[Label] | None = None,
) -> Estimate:
    """Compute the exact AUC with its interval.

    Two classes of independent rows get DeLong's interval, at any size. With under 30 rows of a
    class, or an AUC so near 0 or 1 that errors are few, a wider one takes its place. With `groups`
    or `multi_class`, the rows are held in memory, up to 10⁸.

    Parameters
    ----------
    y_true, y_score : array-like of shape (N,), and (N,) or (N, C)
        As in `roc_auc_score`.
    confidence : float
        The level of the interval.
    pos_label : label, optional
        The class that is scored, against all others. By default, the greater of two.
    sample_weight : array-like of shape (N,), optional
        How much each row counts.
    weight_type : {"sampling", "frequency"}
        With "sampling", each row is one observation, and the scale of the weights means nothing.
        With "frequency", a row of weight 3 stands for three equal rows.
    missing : {"raise", "drop"}
        What to do with rows that lack a label, a score, their weight or their group. They are
        dropped without a warning.
    groups : array-like of shape (N,), optional
        Rows of one group, such as a patient's images, may depend on each other.
    multi_class : {"raise", "ovr", "ovo"}
        With a column for each class: the mean over the classes, or over their pairs.
    labels : sequence, optional
        The classes of the columns.

    Returns
    -------
    Estimate
        The AUC, with its interval and standard error.

    See Also
    --------
    compare_auc : Test the difference of two.
    roc_auc_score : The AUC alone.

    References
    ----------
    DeLong, DeLong and Clarke-Pearson, "Comparing the areas under two or more correlated receiver
    operating characteristic curves", Biometrics 44, 1988.

    Obuchowski, "Nonparametric analysis of clustered ROC curve data", Biometrics 53, 1997.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.auc_interval([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6])
    <Estimate: 0.8889; 95% interval 0.211 to 1>
    """
    check_confidence(confidence)
    layout, (y_true, y_score, weights) = align(
        y_true=y_true, y_score=y_score, sample_weight=sample_weight
    )
    reader = _Reader(pos_label, weight_type, missing, multi_class, labels)
    classes, data = reader.rows(y_true, y_score, weights)
    if classes is None and groups is None:
        if weights is not None and weight_type == "sampling":
            return sampled_estimate(data, confidence)
        return delong_estimate(Ranking(data, label_columns), confidence)

    rows = reader.complete(_as_read(data), groups, layout)
    if _lacks_classes(classes, rows):
        return undefined(confidence)
    auc, influences = auc_with_influences(rows, multi_class)
    error = standard_error(rows, influences)
    low, high = _interval(auc, error, len(np.unique(rows.codes)), confidence)
    return Estimate(value=auc, low=low, high=high, confidence=confidence, stderr=error.value)


def _interval(
    auc: float, error: StandardError, n_classes: int, confidence: float
) -> tuple[float, float]:
    """Return a t interval on the logit scale, where the error is nearly symmetric."""
    if math.isnan(error.value):
        return math.nan, math.nan
    if error.n_units < _FEW_UNITS or error.value == 0 or not 0 < auc < 1:
        return share_interval(auc, error.value, min(error.n_units, error.n_effective), confidence)
    if error.n_effective < math.inf:
        # A row takes part in only 2 / n_classes of a mean over the classes.
        return uneven_interval(auc, error.value, error.n_effective * n_classes / 2, confidence)
    reach = student_quantile(confidence, error.freedom) * error.value / (auc * (1 - auc))
    logits = math.log(auc / (1 - auc)) + np.array([-reach, reach])
    low, high = np.exp(-np.logaddexp(0, -logits)).tolist()
    return low, high


def compare_auc(
    y_true: Any,
    score_a: Any,
    score_b: Any,
    *,
    confidence: float = 0.95,
    pos_label: Label | None = None,
    sample_weight: Any = None,
    weight_type: str = "sampling",
    missing: str = "raise",
    groups: Any = None,
    multi_class: str = "raise",
    labels: Iterable[Label] | None = None,
    y_true_b: Any = None,
) -> Estimate:
    """Compute the AUC of `score_a` less that of `score_b`, with DeLong's test.

    Where rows or errors are few, the interval and the test are more cautious than DeLong's. The
    rows are held in memory, up to 10⁸.

    Parameters
    ----------
    y_true, score_a, score_b : array-like
        The true classes, and two scores of those rows, as in `roc_auc_score`.
    confidence, pos_label, sample_weight, weight_type, missing, groups, multi_class, labels
        As in `auc_interval`. A row that lacks one score is dropped for both.
    y_true_b : array-like, optional
        The true classes of other rows, which `score_b` scores. The test is then unpaired, and any
        `groups` or `sample_weight` are a pair: those of each set of rows. A group may have rows in
        both.

    Returns
    -------
    Estimate
        With the test's `statistic` and two-sided `pvalue`.

    See Also
    --------
    auc_interval : The interval of one AUC.
    compare_models : Compare decisions instead of rankings.

    References
    ----------
    DeLong, DeLong and Clarke-Pearson, "Comparing the areas under two or more correlated receiver
    operating characteristic curves", Biometrics 44, 1988.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.compare_auc([0, 0, 0, 1, 1, 1], [1, 2, 4, 3, 5, 6], [1, 5, 4, 3, 2, 6])
    <Estimate: 0.3333; 95% interval -0.4588 to 1; p = 0.602>
    """
    check_confidence(confidence)
    labels = None if labels is None else list(labels)
    reader = _Reader(pos_label, weight_type, missing, multi_class, labels)
    if y_true_b is None:
        found = _compare_paired(reader, y_true, score_a, score_b, sample_weight, groups, confidence)
    else:
        found = _compare_unpaired(
            reader, y_true, score_a, y_true_b, score_b, sample_weight, groups, confidence
        )
    low, high = np.clip([found.low, found.high], -1, 1).tolist()
    return replace(found, low=low, high=high)


def _compare_paired(
    reader: "_Reader",
    y_true: Any,
    score_a: Any,
    score_b: Any,
    weights: Any,
    groups: Any,
    confidence: float,
) -> Estimate:
    """Compare two scores of the same rows, which are read as one table."""
    layout, (y_true, score_a, score_b, weights) = align(
        y_true=y_true, score_a=score_a, score_b=score_b, sample_weight=weights
    )
    reader = reader.with_named_class(y_true, score_a, score_b)
    classes_a, data_a = reader.rows(y_true, score_a, weights, "score_a")
    classes_b, data_b = reader.rows(y_true, score_b, None, "score_b")
    _check_same_classes(classes_a, classes_b)
    both = join(_as_read(data_a), _as_read(data_b), _add_scores, "score_b")
    rows_a = reader.complete(both, groups, layout)
    rows_b = replace(rows_a, codes=rows_a.columns["codes_b"], values=rows_a.columns["score_b"])
    if _lacks_classes(classes_a, rows_a):
        return _undefined_test(confidence)
    is_sampled = rows_a.weights is not None and reader.weight_type == "sampling"
    if classes_a is None and groups is None and not is_sampled:
        return paired_difference(label_columns(rows_a)[0], label_columns(rows_b)[0], confidence)

    auc_a, influences_a = auc_with_influences(rows_a, reader.multi_class)
    auc_b, influences_b = auc_with_influences(rows_b, reader.multi_class)
    error = standard_error(rows_a, influences_a - influences_b)
    return _t_test(auc_a - auc_b, error, influences_a, influences_b, confidence)


def _compare_unpaired(
    reader: "_Reader",
    y_true: Any,
    score_a: Any,
    y_true_b: Any,
    score_b: Any,
    weights: Any,
    groups: Any,
    confidence: float,
) -> Estimate:
    """Compare the scores of two different sets of rows."""
    weights_a, weights_b = _pair(weights, "sample_weight")
    layout_a, (y_true, score_a, weights_a) = align(
        y_true=y_true, score_a=score_a, sample_weight=weights_a
    )
    layout_b, (y_true_b, score_b, weights_b) = align(
        y_true_b=y_true_b, score_b=score_b, sample_weight=weights_b
    )
    reader = reader.with_named_class(y_true, score_a, score_b)
    classes_a, data_a = reader.rows(y_true, score_a, weights_a, "score_a")
    classes_b, data_b = reader.rows(y_true_b, score_b, weights_b, "score_b")
    _check_same_classes(classes_a, classes_b)
    groups_a, groups_b = _pair(groups, "groups")
    rows_a = reader.complete(_as_read(data_a), groups_a, layout_a)
    rows_b = reader.complete(_as_read(data_b), groups_b, layout_b)
    if _lacks_classes(classes_a, rows_a) or _lacks_classes(classes_b, rows_b):
        return _undefined_test(confidence)

    auc_a, influences_a = auc_with_influences(rows_a, reader.multi_class)
    auc_b, influences_b = auc_with_influences(rows_b, reader.multi_class)
    error = unpaired_standard_error(rows_a, rows_b, influences_a, influences_b)
    return _t_test(auc_a - auc_b, error, influences_a, influences_b, confidence)


def _t_test(
    gain: float, error: StandardError, influences_a: Floats, influences_b: Floats, confidence: float
) -> Estimate:
    """Test a difference, with a continuity correction where its variance may be too small."""
    has_variance = error.value != 0 and influences_a.any() and influences_b.any()
    if has_variance and error.n_units >= _FEW_UNITS:
        step = _UNEVEN_STEP / error.n_effective  # which is 0 without uneven weights
    else:
        step = 0.5 / min(error.n_units, error.n_effective)
    return difference(gain, error.value, confidence, step, error.freedom)


def _undefined_test(confidence: float) -> Estimate:
    return replace(undefined(confidence), statistic=math.nan, pvalue=math.nan)


def _check_same_classes(classes_a: Labels | None, classes_b: Labels | None) -> None:
    if set(classes_a or ()) != set(classes_b or ()):
        raise InputError("score_a and score_b must score the same classes.")


@dataclass(frozen=True)
class _Reader:
    """The user's arguments that say how to read the truth and a score."""

    pos_label: Label | None
    weight_type: str
    missing: str
    multi_class: str
    labels: Iterable[Label] | None

    def rows(
        self, y_true: Any, y_score: Any, weights: Any, argument: str = "y_score"
    ) -> tuple[Labels | None, Rows | Shards]:
        """Return the columns' classes and the rows. One positive class gives `None` for those."""
        check_choice("weight_type", self.weight_type, WEIGHT_TYPES)
        check_choice("missing", self.missing, ("raise", "drop"))
        check_choice("multi_class", self.multi_class, ("raise", "ovr", "ovo"))
        target = as_column(y_true, "y_true")
        table = as_table(y_score, argument, rows_like=y_true)
        missing = "weigh_out" if self.missing == "drop" else "raise"
        given = RankingInput(target, table, weights, argument, missing)
        if self.multi_class != "raise" and self.pos_label is not None:
            raise InputError("pos_label= is for one class, and multi_class= for all. Give one.")
        if self.multi_class != "raise" and table.n_columns > 1:
            return multiclass_rows(given, self.labels)
        if table.n_columns > 2 and self.pos_label is None:
            raise InputError(
                f"{argument} has {table.n_columns} columns. Choose multi_class='ovr' for each "
                "class against the rest, or 'ovo' for the mean over pairs; or use vus."
            )
        return None, positive_class_rows(given, self.labels, self.pos_label)

    def with_named_class(self, y_true: Any, *scores: Any) -> "_Reader":
        """Make both scores score the class that either is named after."""
        if self.pos_label is not None or self.multi_class != "raise":
            return self
        tables = [as_table(y_score, rows_like=y_true) for y_score in scores]
        if not any(table.names and table.n_columns == 1 for table in tables):
            return self
        classes, _ = sorted_classes(as_column(y_true, "y_true"))
        return replace(self, pos_label=named_class(tables, classes))

    def complete(self, data: InMemory | Shards, groups: Any, layout: RowLayout) -> Rows:
        """Return the rows that lack nothing, in memory, read in one computation with any groups."""
        if groups is not None:
            data = join(data, read_groups(groups, layout), _add_groups, "groups")
        rows = data.rows if isinstance(data, InMemory) else _gathered(data)
        kept = rows.frequencies > 0
        if groups is not None and self.missing == "drop":
            kept &= rows.columns["group"] != NO_GROUP
        elif groups is not None and (rows.columns["group"] == NO_GROUP).any():
            raise InputError(
                Arg("groups"),
                " has missing values. Give each such row a group of its own, or leave those rows "
                "out with ",
                Arg("missing", "drop"),
                ".",
            )
        rows = rows if kept.all() else rows[kept]
        weights = rows.frequencies
        is_frequency = self.weight_type == "frequency"
        if (weights == (1 if is_frequency else weights[:1])).all():  # they change nothing
            return replace(rows, weights=None)
        return rows.with_columns(copies=weights) if is_frequency else rows


def _as_read(data: Rows | Shards) -> InMemory | Shards:
    return InMemory(data, len(data)) if isinstance(data, Rows) else data


def _add_scores(rows: Rows, other: Rows) -> Rows:
    """Add the second score as columns. A row weighs 0 if it lacks either score."""
    weights = None if rows.weights is None else rows.weights * other.frequencies
    return replace(rows, weights=weights).with_columns(codes_b=other.codes, score_b=other.values)


def _add_groups(rows: Rows, groups: Rows) -> Rows:
    return rows.with_columns(group=groups.values)


def _pair(given: Any, argument: str) -> tuple[Any, Any]:
    if given is None:
        return None, None
    if (
        not isinstance(given, list | tuple)
        or len(given) != 2
        or any(side is None for side in given)
    ):
        raise InputError("with y_true_b=, ", Arg(argument), " must be a pair: one for each set.")
    return given[0], given[1]


def _gathered(rows: Shards) -> Rows:
    n_rows = sum(rows.sizes) if rows.sizes else rows.aggregate("length", len, sum).unwrap()
    if n_rows > MAX_PAIRED_AUC_ROWS:
        raise LimitError(
            f"this holds its rows in memory, and {n_rows:,} are more than the limit of "
            f"{MAX_PAIRED_AUC_ROWS:,}. Take a sample, "
            "or use auc_interval on two classes without groups."
        )
    return rows.gather()[0]


def _lacks_classes(classes: Labels | None, rows: Rows) -> bool:
    """Tell whether fewer than two classes have rows, and warn of any class that has none."""
    sizes = np.bincount(rows.codes, minlength=len(classes or ()))
    if np.count_nonzero(sizes) < 2:
        warn(ONE_CLASS)
        return True
    if classes:
        warn_of_left_out(classes, sizes)
    return False
