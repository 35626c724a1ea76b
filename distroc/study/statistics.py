"""Compares a study's results: across data sets by rank, and within each by a test."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from distroc.errors import InputError, listing, suggestion, warn
from distroc.estimate import check_confidence
from distroc.study.selection import RULED_OUT, SPLITS, direction, select

if TYPE_CHECKING:
    import xarray as xr

TIE = 1e-6  # closer means differ by rounding, or by a ridge too small to matter


def means_of(values: xr.DataArray, over: str) -> pd.DataFrame:
    """Average what `select` gave over the splits, to a frame of data sets by `over`."""
    others = [dim for dim in values.dims if dim not in ("dataset", over)]
    return values.mean(others, skipna=False).transpose("dataset", over).to_pandas()


def utilities_of(values: xr.DataArray, over: str) -> pd.DataFrame:
    """Return the means by data set, signed so that higher is better.

    A rule that ignored and missed the constraints comes after all others, whatever its loss.
    """
    utilities = means_of(values, over) * direction(values)
    if RULED_OUT not in values.coords:
        return utilities
    is_ruled_out = values[RULED_OUT].transpose("dataset", over).to_numpy()
    penalties = utilities.max(axis=1) - utilities.min(axis=1) + 1
    return utilities - is_ruled_out * penalties.to_numpy()[:, None]


def failures_of(cube: xr.Dataset) -> list[dict[str, Any]]:
    """Count the failed cells of each data set by reason, and give the place of the first."""
    failures = []
    for name in cube["dataset"].values:  # joined cubes have only the first one's `n_failed`
        stored = cube["error"].sel(dataset=name)
        errors = pd.Series(stored.values.ravel())
        firsts = {reason: position for position, reason in errors.drop_duplicates().items()}
        for reason, n_cells in errors.value_counts().items():
            if not reason:
                continue
            index = zip(stored.dims, np.unravel_index(firsts[reason], stored.shape), strict=True)
            cell = {dim: stored[dim].values.tolist()[position] for dim, position in index}
            failures.append(
                {"dataset": name, "error": reason, "n_cells": int(n_cells), "first_cell": cell}
            )
    return failures


def mean_ranks(
    cube: xr.Dataset,
    variable: str | None = None,
    *,
    over: str | None = None,
    lower_is_better: bool | None = None,
    choose: bool | None = None,
) -> pd.DataFrame:
    """Return each criterion's mean value and mean rank across the data sets. Rank 1 is the best.

    Parameters
    ----------
    cube : Dataset
        What `run_study` or `open_study` gave.
    variable : str, optional
        By default `auc`, `volume` or `loss`, by the study's kind.
    over : str, optional
        The dimension to compare along: by default `criterion`, `method` or `model`.
    lower_is_better : bool, optional
        By default, the variable's attribute of this name. A study's own variables need neither,
        and any other needs one of the two.
    choose : bool, optional
        Give each fold the other settings that are best on the other folds, and keep goals and
        numbers of points apart. That is the default for a study of decisions. The other kinds
        average over their settings by default. To compare at one setting, select it first.

    Returns
    -------
    pandas.DataFrame
        The columns `mean` and `mean_rank`, best first. With three or more of them,
        `attrs["friedman_pvalue"]` tests whether any differ. `attrs["notes"]` says what became of
        the other settings. An untuned rule that missed the constraints ranks last by `loss`.

    See Also
    --------
    paired_test : Test two on each data set.
    plot.critical_difference : Draw the ranks.

    References
    ----------
    Demšar, "Statistical comparisons of classifiers over multiple data sets", JMLR 7, 2006.

    Examples
    --------
    >>> import xarray as xr
    >>> import distroc as dr
    >>> coords = {"dataset": ["pima", "sonar"], "criterion": ["lse", "auc"]}
    >>> cube = xr.DataArray([[0.81, 0.83], [0.88, 0.9]], coords).to_dataset(name="auc")
    >>> dr.mean_ranks(cube)["mean_rank"].to_dict()
    {'auc': 1.0, 'lse': 2.0}
    """
    values, over = select(cube, variable, over, choose, lower_is_better)
    return ranks_of(values, over)


def ranks_of(values: xr.DataArray, over: str) -> pd.DataFrame:
    """Compute `mean_ranks` from what `select` gave."""
    from scipy.stats import friedmanchisquare

    means = means_of(values, over)
    failed = means.isna().any(axis=1)
    if failed.any():
        warn(
            f"the ranks leave out {listing(means.index[failed])}, where cells failed or are empty."
        )
    means = means[~failed]
    utilities = utilities_of(values, over)[~failed].to_numpy()
    # These are average ranks. SciPy's `rankdata` has no tolerance for ties.
    gaps = utilities[:, None, :] - utilities[:, :, None]
    n_better = (gaps > TIE).sum(axis=2)
    n_tied = (abs(gaps) <= TIE).sum(axis=2)  # each is tied with itself
    ranks = pd.DataFrame(n_better + (n_tied + 1) / 2, columns=means.columns)

    result = pd.DataFrame({"mean": means.mean(), "mean_rank": ranks.mean()})
    result.attrs["notes"] = values.attrs["notes"]
    n_datasets, n_compared = ranks.shape
    can_test = n_datasets > 1 and n_compared > 2 and not values.attrs["apart"]
    if can_test and np.ptp(ranks.to_numpy(), axis=1).any():
        result.attrs["friedman_pvalue"] = float(friedmanchisquare(*ranks.to_numpy().T).pvalue)
    return result.sort_values("mean_rank", kind="stable")


def holm(pvalues: pd.Series) -> pd.Series:
    """Adjust p-values for their number, by Holm's step-down method. NaN stays NaN."""
    ascending = pvalues.dropna().sort_values()
    adjusted = ascending * np.arange(len(ascending), 0, -1)
    return adjusted.cummax().clip(upper=1).reindex(pvalues.index)


def signed_rank_tests(means: pd.DataFrame) -> pd.Series:
    """Run Wilcoxon's test on each pair of columns, with Holm's correction.

    Unlike a test of mean ranks, a pair's verdict does not depend on which others are in the study
    (Benavoli, Corani and Mangili 2016).
    """
    from scipy.stats import wilcoxon

    pvalues = {}
    for a, b in combinations(range(means.shape[1]), 2):
        gaps = (means.iloc[:, a] - means.iloc[:, b]).to_numpy()
        gaps = gaps[abs(gaps) > TIE]
        pvalues[a, b] = float(wilcoxon(gaps).pvalue) if len(gaps) > 1 else 1.0
    return holm(pd.Series(pvalues, dtype=float))


def paired_test(
    cube: xr.Dataset,
    a: Any,
    b: Any,
    variable: str | None = None,
    *,
    over: str | None = None,
    confidence: float = 0.95,
    choose: bool | None = None,
    lower_is_better: bool | None = None,
) -> pd.DataFrame:
    """Test `a` less `b` on each data set, by Nadeau and Bengio's corrected resampled t-test.

    Splits share rows, so a plain t-test would find differences that are not there.

    Parameters
    ----------
    cube : Dataset
        What `run_study` or `open_study` gave.
    a, b : str
        The two models, rules, criteria or methods.
    variable, over, choose, lower_is_better
        As in `mean_ranks`.
    confidence : float
        The level of the intervals.

    Returns
    -------
    pandas.DataFrame
        A row per data set. The columns are `difference`, `low`, `high`, `pvalue`, and `holm`: the
        p-value, adjusted for the number of data sets.

    See Also
    --------
    mean_ranks : Compare across the data sets.

    References
    ----------
    Nadeau and Bengio, "Inference for the generalization error", Machine Learning 52, 2003.

    Examples
    --------
    >>> import xarray as xr
    >>> import distroc as dr
    >>> coords = {"dataset": ["pima"], "criterion": ["lse", "auc"], "fold": [0, 1, 2]}
    >>> values = [[[0.80, 0.82, 0.81], [0.83, 0.83, 0.83]]]
    >>> cube = xr.DataArray(values, coords).to_dataset(name="auc")
    >>> dr.paired_test(cube, "auc", "lse").loc["pima", ["difference", "pvalue"]].round(2).tolist()
    [0.02, 0.16]
    """
    from scipy.stats import t

    from distroc.study.netcdf import attribute

    check_confidence(confidence)
    values, over = select(cube, variable, over, choose, lower_is_better, needs_direction=False)
    choices = values[over].values.tolist()
    for name in (a, b):
        if name not in choices:
            raise InputError(f"{over} has no {name!r}. {suggestion(name, choices)}")
    spec = attribute(cube, "spec")
    _check_not_averaged(cube, values, spec)

    gaps = values.sel({over: a}, drop=True) - values.sel({over: b}, drop=True)
    differences = gaps.transpose("dataset", ...).values.reshape(gaps.sizes["dataset"], -1)
    n_splits = differences.shape[1]
    if n_splits < 2:
        raise InputError("a paired test needs two splits or more. Raise the study's repeats.")
    n_folds = spec.get("folds", gaps.sizes.get("fold", 2))  # a study of surfaces has equal parts
    _check_joined_folds(cube, n_folds)

    test_to_train_ratio = 1 / max(n_folds - 1, 1)
    mean = differences.mean(axis=1)
    stderr = np.sqrt(differences.var(axis=1, ddof=1) * (1 / n_splits + test_to_train_ratio))
    statistic = np.where(abs(mean) <= TIE, 0, mean / np.maximum(stderr, 1e-300))
    margin = t.ppf((1 + confidence) / 2, n_splits - 1) * stderr
    table = pd.DataFrame(
        {
            "difference": mean,
            "low": mean - margin,
            "high": mean + margin,
            "pvalue": 2 * t.sf(abs(statistic), n_splits - 1),
        },
        index=gaps.get_index("dataset"),
    )
    return table.assign(holm=holm(table["pvalue"]))


def _check_not_averaged(cube: xr.Dataset, values: xr.DataArray, spec: dict[str, Any]) -> None:
    """Refuse a cube that was averaged over the splits that its study had."""
    study_had = {
        "fold": "criterion" in cube.coords or "folds" in spec,
        "repeat": spec.get("repeats", 1) > 1,
    }
    for dim in SPLITS:
        if study_had[dim] and dim not in (*values.dims, *values.coords):
            raise InputError(
                f"the cube has lost its dimension {dim!r}. Means vary less than single splits do, "
                "so the p-values would be too small. Give the cube without averaging it."
            )


def _check_joined_folds(cube: xr.Dataset, n_folds: int) -> None:
    """Refuse joined studies whose folds differ, since the attributes describe only the first."""
    from distroc.study.netcdf import attribute

    described = attribute(cube, "data")
    if not described or "fold" not in cube.dims:
        return
    is_joined = not set(np.atleast_1d(cube["dataset"].values)) <= set(described)
    if cube.sizes["fold"] > n_folds or (is_joined and cube.sizes["fold"] != n_folds):
        raise InputError(
            f"the cube has {cube.sizes['fold']} folds, and its attributes say {n_folds}. The test "
            "depends on that number, so test studies with different folds before joining them."
        )
