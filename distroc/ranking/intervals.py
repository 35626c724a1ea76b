"""`auc_interval` and `compare_auc`, for any number of classes, and for rows that come in groups.

Every AUC here is a mean of placements, so its error is a sum of one influence from each row. Those
add up across classes, across two scores, and within a group (Obuchowski 1997).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distroc.data.alignment import RowLayout, align
from distroc.data.containers import as_column, as_table
from distroc.data.groups import NO_GROUP, spread_over_groups
from distroc.data.labels import Label, Labels
from distroc.data.pairing import InMemory, join, read_groups
from distroc.data.rows import Rows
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
from distroc.kernels.arrays import Floats, Ints
from distroc.limits import MAX_PAIRED_AUC_ROWS
from distroc.ranking.auc import ONE_CLASS
from distroc.ranking.delong import delong_estimate, paired_difference, placements
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.pairwise import warn_of_left_out
from distroc.ranking.sorting import Column
from distroc.ranking.validation import (
    greater_label_rows,
    label_columns,
    multiclass_rows,
    named_class,
    two_classes,
)

_FEW_GROUPS = 10  # with a class. Then one more group could change much that the variance hides
_TOO_FEW = "the interval is NaN, because it needs each class in more than one row, and group."


def auc_interval(
    y_true: Any,
    y_score: Any,
    *,
    confidence: float = 0.95,
    pos_label: Label | None = None,
    missing: str = "raise",
    groups: Any = None,
    multi_class: str = "raise",
    labels: Iterable[Label] | None = None,
) -> Estimate:
    """The exact AUC with its interval.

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
    missing : {"raise", "drop"}
        What to do with rows that lack a label, a score or their group.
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
    layout, (y_true, y_score) = align(y_true=y_true, y_score=y_score)
    reading = _Reading(pos_label, missing, multi_class, labels)
    classes, data = reading.rows(y_true, y_score)
    if classes is None and groups is None:
        return delong_estimate(Ranking(data, label_columns), confidence)
    rows = reading.complete(_as_read(data), groups, layout)
    if _lacks_classes(classes, rows):
        return undefined(confidence)
    auc = _Auc.of(rows, multi_class)
    units = _units(rows)
    value, fewest = auc.value, _fewest(rows, units)
    stderr, freedom = _stderr(auc.influences, units, fewest)
    if math.isnan(stderr):
        low = high = math.nan
    elif fewest < _FEW_GROUPS or not (stderr and 0 < value < 1):
        low, high = share_interval(value, stderr, fewest, confidence)
    else:  # on the scale of log odds, where the error is nearly symmetric
        reach = student_quantile(confidence, freedom) * stderr / (value * (1 - value))
        ends = math.log(value / (1 - value)) + np.array([-reach, reach])
        low, high = np.exp(-np.logaddexp(0, -ends)).tolist()
    return Estimate(value=value, low=low, high=high, confidence=confidence, stderr=stderr)


def compare_auc(
    y_true: Any,
    score_a: Any,
    score_b: Any,
    *,
    confidence: float = 0.95,
    pos_label: Label | None = None,
    missing: str = "raise",
    groups: Any = None,
    multi_class: str = "raise",
    labels: Iterable[Label] | None = None,
    y_true_b: Any = None,
) -> Estimate:
    """The AUC of `score_a` less that of `score_b`, with DeLong's test.

    Where rows or errors are few, the interval and the test are more cautious than DeLong's. The
    rows are held in memory, up to 10⁸.

    Parameters
    ----------
    y_true, score_a, score_b : array-like
        The true classes, and two scores of those rows, as in `roc_auc_score`.
    confidence, pos_label, missing, groups, multi_class, labels
        As in `auc_interval`. A row that lacks one score is dropped for both.
    y_true_b : array-like, optional
        The true classes of other rows, which `score_b` scores. The test is then unpaired, and any
        `groups` are a pair: those of each set of rows. A group may have rows in both.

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
    reading = _Reading(pos_label, missing, multi_class, None if labels is None else list(labels))
    is_paired = y_true_b is None
    if is_paired:
        layout, (y_true, score_a, score_b) = align(y_true=y_true, score_a=score_a, score_b=score_b)
        y_true_b = y_true
    else:
        layout, (y_true, score_a) = align(y_true=y_true, score_a=score_a)
        layout_b, (y_true_b, score_b) = align(y_true_b=y_true_b, score_b=score_b)
    reading = reading.with_named_class(y_true, score_a, score_b)
    classes, data = reading.rows(y_true, score_a, "score_a")
    other_classes, other = reading.rows(y_true_b, score_b, "score_b")
    if set(classes or ()) != set(other_classes or ()):
        raise InputError("score_a and score_b must score the same classes.")
    if is_paired:
        both = join(_as_read(data), _as_read(other), _add_scores, "score_b")
        a = reading.complete(both, groups, layout)
        b = Rows(a.columns["codes_b"], a.columns["score_b"], None)
    else:
        groups_a, groups_b = _pair_of_groups(groups)
        a = reading.complete(_as_read(data), groups_a, layout)
        b = reading.complete(_as_read(other), groups_b, layout_b)
    if _lacks_classes(classes, a) or (not is_paired and _lacks_classes(other_classes, b)):
        return replace(undefined(confidence), statistic=math.nan, pvalue=math.nan)
    if is_paired and classes is None and groups is None:
        found = paired_difference(label_columns(a)[0], label_columns(b)[0], confidence)
    else:
        first, second = _Auc.of(a, multi_class), _Auc.of(b, multi_class)
        if is_paired:
            units = _units(a)
            fewest = _fewest(a, units)
            stderr, freedom = _stderr(first.influences - second.influences, units, fewest)
        else:
            stderr, freedom, fewest = _unpaired(a, b, first, second)
        is_steady = fewest >= _FEW_GROUPS and first.influences.any() and second.influences.any()
        step = 0.0 if is_steady and stderr else 0.5 / fewest
        found = difference(first.value - second.value, stderr, confidence, step, freedom)
    low, high = np.clip([found.low, found.high], -1, 1).tolist()
    return replace(found, low=low, high=high)


@dataclass(frozen=True)
class _Reading:
    pos_label: Label | None
    missing: str
    multi_class: str
    labels: Iterable[Label] | None

    def rows(
        self, y_true: Any, y_score: Any, argument: str = "y_score"
    ) -> tuple[Labels | None, Rows | Shards]:
        """The classes of the columns, unless one column scores the rows whose code is 1."""
        check_choice("missing", self.missing, ("raise", "drop"))
        check_choice("multi_class", self.multi_class, ("raise", "ovr", "ovo"))
        target, table = as_column(y_true, "y_true"), as_table(y_score, argument, rows_like=y_true)
        given = (target, table, None, self.labels, argument, self.missing == "drop")
        if self.multi_class != "raise" and self.pos_label is not None:
            raise InputError("pos_label= is for one class, and multi_class= for all. Give one.")
        if self.multi_class != "raise" and table.n_columns > 1:
            return multiclass_rows(*given)
        if table.n_columns > 2 and self.pos_label is None:
            raise InputError(
                f"{argument} has {table.n_columns} columns. Choose multi_class='ovr' for each "
                "class against the rest, or 'ovo' for the mean over pairs; or use vus."
            )
        return None, greater_label_rows(*given, self.pos_label)

    def with_named_class(self, y_true: Any, *scores: Any) -> "_Reading":
        """Make both scores score the class that either is named after."""
        if self.pos_label is not None or self.multi_class != "raise":
            return self
        tables = [as_table(y_score, rows_like=y_true) for y_score in scores]
        if not any(table.names and table.n_columns == 1 for table in tables):
            return self
        classes, _ = two_classes(as_column(y_true, "y_true"))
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
        rows = replace(rows, weights=None)
        return rows if kept.all() else rows[kept]


def _as_read(data: Rows | Shards) -> InMemory | Shards:
    return InMemory(data, len(data)) if isinstance(data, Rows) else data


def _add_scores(rows: Rows, other: Rows) -> Rows:
    """A row weighs 0 if it lacks either score."""
    weights = None if rows.weights is None else rows.weights * other.frequencies
    return replace(rows, weights=weights).with_columns(codes_b=other.codes, score_b=other.values)


def _add_groups(rows: Rows, groups: Rows) -> Rows:
    return rows.with_columns(group=groups.values)


def _pair_of_groups(groups: Any) -> tuple[Any, Any]:
    if groups is None:
        return None, None
    if (
        not isinstance(groups, list | tuple)
        or len(groups) != 2
        or any(side is None for side in groups)
    ):
        raise InputError("with y_true_b=, ", Arg("groups"), " must be a pair: one for each set.")
    return groups[0], groups[1]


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
    sizes = np.bincount(rows.codes, minlength=len(classes or ()))
    if np.count_nonzero(sizes) < 2:
        warn(ONE_CLASS)
        return True
    if classes:
        warn_of_left_out(classes, sizes)
    return False


def _units(rows: Rows) -> Ints:
    """Return what is drawn independently: groups, or else rows."""
    groups = rows.groups
    return np.arange(len(rows)) if groups is None else groups


def _fewest(rows: Rows, units: Ints) -> int:
    """The least number of units that have rows of one class."""
    n_codes = int(rows.codes.max()) + 1
    counts = np.bincount(np.unique(units * n_codes + rows.codes) % n_codes)
    return int(counts[counts > 0].min())


def _stderr(influences: Floats, units: Ints, fewest: int) -> tuple[float, float]:
    if fewest < 2:
        warn(_TOO_FEW)
        return math.nan, math.inf
    variance, freedom = spread_over_groups(influences, units)
    return math.sqrt(variance), freedom


@dataclass(frozen=True)
class _Auc:
    value: float
    influences: Floats

    @classmethod
    def of(cls, rows: Rows, multi_class: str) -> "_Auc":
        codes, sizes = rows.codes.astype(np.intp), np.bincount(rows.codes)
        is_binary, value, influences = rows.values.shape[1] == 1, 0.0, np.zeros(len(rows))
        scored = [1] if is_binary else np.flatnonzero(sizes).tolist()
        for k in scored:
            # A stratum has a fixed weight: each side, or with "ovo" each class.
            is_own = codes == k
            strata = codes if multi_class == "ovo" else is_own.astype(np.intp)
            n = np.bincount(strata)
            n_rows, n_others = n[strata], np.where(is_own, 1, np.count_nonzero(n) - 1)
            weights = 1 / (n_rows * n_others)
            column = Column(rows.values[:, 0 if is_binary else k], is_own.view(np.uint8), weights)
            shares = placements(column)
            deviations = shares - np.bincount(strata, shares)[strata] / n_rows
            deviations[np.abs(deviations) < 1e-11] = 0  # rounding
            value += float(shares[is_own].mean())
            influences += deviations * weights * np.sqrt(n_rows / np.maximum(n_rows - 1, 1))
        return cls(min(value / len(scored), 1.0), influences / len(scored))


def _unpaired(a: Rows, b: Rows, first: _Auc, second: _Auc) -> tuple[float, float, int]:
    """The standard error, its degrees of freedom, and the fewest units with a class."""
    if "group" not in a.columns or "group" not in b.columns:
        fewest = min(_fewest(rows, np.arange(len(rows))) for rows in (a, b))
        variances = [float(own.influences @ own.influences) for own in (first, second)]
        # Welch's degrees of freedom, as in pROC.
        shares = variances[0] ** 2 / (len(a) - 1) + variances[1] ** 2 / (len(b) - 1)
        if fewest < 2:
            warn(_TOO_FEW)
        total = sum(variances) if fewest > 1 else math.nan
        return math.sqrt(total), sum(variances) ** 2 / shares if shares else math.inf, fewest
    keys = np.append(a.columns["group"], b.columns["group"])
    units = np.unique(keys, return_inverse=True)[1]
    fewest = min(_fewest(a, units[: len(a)]), _fewest(b, units[len(a) :]))
    return *_stderr(np.append(first.influences, -second.influences), units, fewest), fewest
