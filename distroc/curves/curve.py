"""`Curve`: the ROC, precision-recall, DET and decision curves of two classes, with intervals."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from distroc.curves.bands import X_AXES, band
from distroc.curves.intervals import Bootstrap
from distroc.curves.net_benefit import DEFAULT_RISKS, decision_curve
from distroc.curves.ranked import RankedRows
from distroc.curves.reading import read_rows
from distroc.curves.results import as_estimate, as_frame, as_frame_by_slice
from distroc.curves.summaries import difference, named_statistic, summarize
from distroc.curves.thresholds import best_threshold, measure_table, parse_goal
from distroc.data.labels import Label, Labels
from distroc.data.sampling import as_seed
from distroc.display import as_html, number
from distroc.errors import Arg, InputError
from distroc.estimate import check_confidence
from distroc.kernels.arrays import Floats


class Curve:
    """The curves of one score for two classes, with their areas, bands and best thresholds.

    The rows are sorted once, and every value is exact. Intervals come from a Bayesian bootstrap,
    which runs when a method first needs it. A row is called positive if its score is at least the
    threshold.

    Parameters
    ----------
    y_true : array-like of shape (N,)
        The true classes, of which there are two.
    y_score : array-like of shape (N,)
        Scores that are higher for the positive class. Dask and xarray input is welcome.
    pos_label : label, optional
        The positive class. It is needed unless the classes are 0 and 1, or -1 and 1, or the
        scores are named after one of them.
    sample_weight : array-like of shape (N,), optional
        Each row's weight.
    weight_type : {"sampling", "frequency"}
        Whether a weight makes up for a row's chance of being sampled, or counts equal rows.
    groups : array-like of shape (N,), or a pair of them, optional
        Rows of one group, such as a patient's images, may depend on each other. A pair of arrays
        names the two subjects that each row compares.
    by : array-like, mapping or DataFrame, optional
        Keys that split the rows into slices, each with its own curve. A slice that lacks a class
        gives NaN, and one with too few groups gives no interval.
    dim : str or list of str, optional
        For xarray input, the dimensions that hold the rows. The others are kept.
    missing : {"raise", "drop"}
        What to do with rows that lack a value. They are dropped without a warning.
    confidence : float
        The level of every interval.
    n_resamples : int
        The number of resamples. With 0, `low` and `high` are NaN.
    random_state : int
        The seed of the resamples.

    See Also
    --------
    auc_interval : An interval for the AUC of any number of classes, without resampling.
    plot.roc_curve : Draw one curve or several.

    Examples
    --------
    >>> import distroc as dr
    >>> curve = dr.Curve([0, 0, 0, 1, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.8, 0.9])
    >>> curve
    <Curve: 3 positives (1) and 3 negatives (0); 95% intervals from 2,000 resamples of rows>
    >>> f"{curve.auc():.2f}"
    '0.89'
    """

    _bootstrap: Bootstrap

    def __init__(
        self,
        y_true: Any,
        y_score: Any,
        *,
        pos_label: Label | None = None,
        sample_weight: Any = None,
        weight_type: str = "sampling",
        groups: Any = None,
        by: Any = None,
        dim: Any = None,
        missing: str = "raise",
        confidence: float = 0.95,
        n_resamples: int = 2000,
        random_state: Any = 0,
    ) -> None:
        check_confidence(confidence)
        if not isinstance(n_resamples, Integral) or int(n_resamples) < 0:
            raise InputError(
                Arg("n_resamples", n_resamples), " must be a whole number, like 2000, or 0."
            )
        seed = as_seed(random_state)
        rows = read_rows(
            y_true,
            y_score,
            pos_label=pos_label,
            sample_weight=sample_weight,
            weight_type=weight_type,
            groups=groups,
            by=by,
            dim=dim,
            missing=missing,
        )
        self._bootstrap = Bootstrap(RankedRows(rows), float(confidence), int(n_resamples), seed)
        self._check()

    def _check(self) -> None:
        ranked = ranked_of(self)
        negatives, positives = ranked.observed.totals
        if not ranked.dimensions and not (negatives.all() and positives.all()):
            raise InputError(
                "a curve needs rows of two classes, but all rows that count have the class "
                f"{self.labels[int(positives.all())]!r}. Add rows of the other class."
            )
        self._bootstrap.check()

    @property
    def labels(self) -> Labels:
        """The negative class and the positive one."""
        return tuple(ranked_of(self).rows.labels)

    @property
    def pos_label(self) -> Label:
        """The positive class."""
        return self.labels[1]

    @property
    def confidence(self) -> float:
        """The level of every interval."""
        return self._bootstrap.confidence

    @property
    def n_resamples(self) -> int:
        """The number of resamples behind every interval."""
        return self._bootstrap.n_resamples

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each dimension that `by` or `dim` gave."""
        dimensions = ranked_of(self).dimensions
        return dict(zip(dimensions.names, dimensions.shape, strict=True))

    def sel(
        self,
        indexers: Mapping[str, Any] | None = None,
        *,
        method: str | None = None,
        tolerance: Any = None,
        **named_indexers: Any,
    ) -> Curve:
        """Select slices by their coordinates.

        Parameters
        ----------
        indexers : mapping, optional
            For each dimension a value, a list or a slice, as in xarray. A lone value removes its
            dimension.
        method, tolerance : optional
            For inexact matches, as in xarray.
        **named_indexers
            The same as `indexers`, as keywords.

        Returns
        -------
        Curve
            The curves of those slices.

        See Also
        --------
        Surface.sel : The same for a surface.

        Examples
        --------
        >>> import distroc as dr
        >>> curve = dr.Curve([0, 1, 0, 1], [0.2, 0.7, 0.6, 0.4], by={"day": [1, 1, 2, 2]})
        >>> curve.sel(day=1).auc().value
        1.0
        """
        ranked = ranked_of(self)
        indexers = {**(indexers or {}), **named_indexers}
        dimensions, numbers = ranked.dimensions.select(indexers, method=method, tolerance=tolerance)
        selected = copy.copy(self)
        selected._bootstrap = replace(self._bootstrap, ranked=ranked.select(dimensions, numbers))
        selected._check()
        return selected

    def auc(self, max_fpr: float | None = None, standardize: bool = True) -> Any:
        """Compute the area under the ROC curve, or under its left part.

        Parameters
        ----------
        max_fpr : float, optional
            The false positive rate at which a partial area ends.
        standardize : bool
            Whether to scale a partial area so that guessing gives 0.5 and a perfect score 1, as
            scikit-learn does (McClish, 1989). Otherwise it is at most `max_fpr`.

        Returns
        -------
        Estimate or xarray.Dataset
            With dimensions, a Dataset of `value`, `low` and `high`.

        See Also
        --------
        compare : The difference between two areas.

        Examples
        --------
        >>> import distroc as dr
        >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8])
        >>> curve.auc().value, curve.auc(max_fpr=0.5, standardize=False).value
        (0.75, 0.25)
        """
        return self._summary("auc", max_fpr=max_fpr, standardize=standardize)

    def average_precision(self) -> Any:
        """Compute the mean precision at the positive rows' scores, as scikit-learn does.

        Returns
        -------
        Estimate or xarray.Dataset
            With dimensions, a Dataset of `value`, `low` and `high`.

        See Also
        --------
        band : The precision at each recall.

        Examples
        --------
        >>> import distroc as dr
        >>> f"{dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8]).average_precision():.2f}"
        '0.83'
        """
        return self._summary("average_precision")

    def eer(self) -> Any:
        """Compute the equal error rate, at which the false positive rate equals the miss rate.

        It is read off the ROC curve whose points are joined by straight lines. Tools that take the
        nearest point, or the convex hull, may differ by about a row's share of its class.

        Returns
        -------
        Estimate or xarray.Dataset
            With dimensions, a Dataset of `value`, `low` and `high`.

        See Also
        --------
        band : The miss rate at each false positive rate.

        Examples
        --------
        >>> import distroc as dr
        >>> dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8]).eer().value
        0.5
        """
        return self._summary("eer")

    def _summary(self, name: str, **options: Any) -> Any:
        summary = summarize(self._bootstrap, named_statistic(name, **options))
        return as_estimate(summary, ranked_of(self).dimensions, self.confidence)

    def compare(self, other: Curve, statistic: str = "auc", **options: Any) -> Any:
        """Compute this curve's statistic less that of another curve of the same rows.

        Both are resampled together, with this curve's `confidence`, `n_resamples` and seed.

        Parameters
        ----------
        other : Curve
            Another score's curve, with the same classes, weights and groups in the same order.
            Two slices that `dim` alone gave have the same rows, if those agree.
        statistic : {"auc", "average_precision", "eer"}
            What to compare.
        **options
            The arguments of that method, such as `max_fpr`.

        Returns
        -------
        Estimate or xarray.Dataset
            The difference. Its two-sided `pvalue` is at most `1 - confidence` just when the
            interval leaves out 0, and is never below `2 / (n_resamples + 1)`.

        See Also
        --------
        compare_auc : Compares AUCs of several classes, or of different rows.

        Examples
        --------
        >>> import distroc as dr
        >>> new = dr.Curve([0, 0, 1, 1], [0.1, 0.3, 0.5, 0.8])
        >>> old = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8])
        >>> gain = new.compare(old)
        >>> gain.value, gain.pvalue < 0.05
        (0.25, False)
        """
        if not isinstance(other, Curve):
            raise InputError(
                Arg("other"), f" must be a Curve of the same rows, not {type(other).__name__}."
            )
        function = named_statistic(statistic, **options)
        summary = difference(self._bootstrap, ranked_of(other), function)
        return as_estimate(summary, ranked_of(self).dimensions, self.confidence)

    def table(self, thresholds: Any = None) -> pd.DataFrame:
        """Tabulate the counts and the usual measures at each threshold.

        Parameters
        ----------
        thresholds : float or array-like of shape (K,), optional
            By default every distinct score, from the highest down.

        Returns
        -------
        pandas.DataFrame
            By any dimensions and `threshold`: `tp`, `fp`, `fn`, `tn`, `recall`, `specificity`,
            `fpr`, `precision`, `npv`, `f1`, `accuracy`, `youden` and `mcc`. A ratio of 0/0 is NaN.

        See Also
        --------
        best : Choose one threshold.

        Examples
        --------
        >>> import distroc as dr
        >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8])
        >>> curve.table([0.5, 0.7])["recall"].tolist()
        [1.0, 0.5]
        """
        ranked = ranked_of(self)
        if thresholds is not None:
            thresholds = _as_thresholds(thresholds)
        slices, thresholds, columns = measure_table(ranked, self.labels, thresholds)
        return as_frame(columns, ranked.dimensions, slices, "threshold", thresholds)

    def best(self, metric: str, constraints: Any = ()) -> pd.DataFrame:
        """Find the threshold with the best metric, and choose it again in each resample.

        Of equally good thresholds, the highest wins. It is infinite if no row should be positive.
        The constraints hold on these rows; `optimize` can guarantee them for new ones.

        Parameters
        ----------
        metric : str
            A column of `table`, "sensitivity", "ppv", "fnr", "share", or any measure of a goal.
            The error rates and "share" are sought low, and all others high.
        constraints : str or list of str
            Limits on such measures, like "specificity >= 0.9" or "fpr <= 1e-4".

        Returns
        -------
        pandas.DataFrame
            The rows `threshold` and the metric. `low` and `high` bound the population's best
            threshold and its metric. `corrected` is the metric's `value` less the optimism of
            choosing on these rows. With dimensions, a slice that misses the constraints is NaN.

        Raises
        ------
        InfeasibleError
            If there are no dimensions, and no threshold meets the constraints.

        See Also
        --------
        table : All thresholds.

        Examples
        --------
        >>> import distroc as dr
        >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8])
        >>> curve.best("recall", "specificity >= 0.9")["value"].to_dict()
        {'threshold': 0.8, 'recall': 0.5}
        """
        goal = parse_goal(self.labels, metric, constraints)
        rows = np.array(["threshold", metric.strip() if isinstance(metric, str) else goal.name])
        columns = best_threshold(self._bootstrap, goal)
        return as_frame_by_slice(columns, ranked_of(self).dimensions, "quantity", rows)

    def band(self, kind: str = "roc", simultaneous: bool = False) -> pd.DataFrame:
        """Compute a curve with its band, at every percent of the x axis and at rare false alarms.

        Parameters
        ----------
        kind : {"roc", "pr", "det"}
            The true positive rate by `fpr`, the precision by `recall`, or the miss rate by `fpr`.
        simultaneous : bool
            Whether the band must hold the true curve at all of its points together. Otherwise
            `confidence` applies to each point alone.

        Returns
        -------
        pandas.DataFrame
            `value`, `low` and `high`, by any dimensions and the x axis.

        See Also
        --------
        plot.roc_curve : Draw it.

        Examples
        --------
        >>> import distroc as dr
        >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8])
        >>> float(curve.band().loc[0.1, "value"])
        0.5
        """
        rates, interval = band(self._bootstrap, kind, simultaneous)
        dimensions = ranked_of(self).dimensions
        return as_frame_by_slice(interval._asdict(), dimensions, X_AXES[kind], rates)

    def net_benefit(self, thresholds: Any = None) -> pd.DataFrame:
        """Compute the decision curve: (tp - fp × t / (1 - t)) / N at each threshold t.

        The scores must be probabilities. The band is pointwise.

        Parameters
        ----------
        thresholds : float or array-like of shape (K,), optional
            The risks from which one would treat. By default 0.01, 0.02, …, 0.99.

        Returns
        -------
        pandas.DataFrame
            `value`, `low`, `high`, `treat_all` and `treat_none`, by any dimensions and `threshold`.

        See Also
        --------
        table : The counts behind it.

        Examples
        --------
        >>> import distroc as dr
        >>> curve = dr.Curve([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.8])
        >>> curve.net_benefit().loc[0.5, ["value", "treat_all"]].tolist()
        [0.25, 0.0]
        """
        risks = DEFAULT_RISKS if thresholds is None else _as_thresholds(thresholds)
        columns = decision_curve(self._bootstrap, risks)
        return as_frame_by_slice(columns, ranked_of(self).dimensions, "threshold", risks)

    def _facts(self) -> dict[str, str]:
        """Describe the rows and the settings, without resampling."""
        ranked = ranked_of(self)
        negatives, positives = map(number, ranked.sizes.totals.sum(axis=0))
        negative, positive = self.labels
        facts = {
            "rows": f"{positives} positives ({positive!r}) and {negatives} negatives ({negative!r})"
        }
        if ranked.dimensions:
            facts["slices"] = f"by {ranked.dimensions.describe()}"
        facts["intervals"] = "no intervals"
        if self.n_resamples:
            units = ("rows", "groups", "subjects")[ranked.rows.n_subjects]
            facts["intervals"] = (
                f"{100 * self.confidence:g}% intervals from {self.n_resamples:,} resamples of "
                f"{units}"
            )
        return facts

    def __repr__(self) -> str:
        return f"<Curve: {'; '.join(self._facts().values())}>"

    def _repr_html_(self) -> str:
        facts = self._facts()
        ranked = ranked_of(self)
        if not ranked.dimensions:
            observed = ranked.observed
            facts["AUC"] = number(observed.auc().item())
            facts["average precision"] = number(observed.average_precision().item())
            facts["equal error rate"] = number(observed.eer().item())
        return str(as_html([facts], "Curve"))


def ranked_of(curve: Curve) -> RankedRows:
    """Return the sorted rows behind a curve, for the rest of the package."""
    return curve._bootstrap.ranked


def _as_thresholds(thresholds: Any) -> Floats:
    advice = " must be one or more numbers, like [0.2, 0.5]."
    try:
        values = np.atleast_1d(np.asarray(thresholds, dtype=np.float64))
    except (TypeError, ValueError):
        raise InputError(Arg("thresholds"), advice) from None
    if values.ndim != 1 or not values.size or np.isnan(values).any():
        raise InputError(Arg("thresholds"), advice)
    return values
