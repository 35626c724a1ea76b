"""Compares a study's criteria or methods: across data sets by rank, and within each by a test."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from distroc.errors import Arg, InputError, check_choice, listing, suggestion, warn
from distroc.estimate import check_confidence
from distroc.study.spec import KINDS

if TYPE_CHECKING:
    import xarray as xr

TIE = 1e-6  # closer means differ by rounding, or by a ridge too small to matter
_SPLITS = ("repeat", "fold")


def defaults_of(cube: xr.Dataset) -> tuple[str, str]:
    """The variable and the dimension that a study of this kind is mainly about."""
    return (
        ("volume", "method") if "volume" in cube or "method" in cube.dims else ("auc", "criterion")
    )


def select(cube: xr.Dataset, variable: str | None, over: str | None) -> tuple[xr.DataArray, str]:
    if not hasattr(cube, "data_vars"):
        raise InputError("cube must be the Dataset that run_study or open_study gives.")
    variable, over = variable or defaults_of(cube)[0], over or defaults_of(cube)[1]
    check_choice("variable", variable, [str(name) for name in cube if name != "error"])
    values = cube[variable] if "dataset" in cube.dims else cube[variable].expand_dims("dataset")
    check_choice(
        "over", over, [str(dim) for dim in values.dims if dim not in ("dataset", *_SPLITS)]
    )
    for dim in ("dataset", over):
        if (index := values.get_index(dim)).has_duplicates:
            raise InputError(
                f"the cube's {dim} repeats {listing(index[index.duplicated()].unique())}. Rename "
                "them, or join the cubes along another dimension."
            )
    return values, over


def direction(values: xr.DataArray, lower_is_better: bool | None = None) -> int:
    """1 if higher values are better, and -1 if lower ones are.

    A study's own variables go by name: xarray would copy an attribute to `1 - cube.auc`.
    """
    if lower_is_better is None:
        directions = {
            name: lower for spec in KINDS.values() for name, lower in spec.variables.items()
        }
        lower_is_better = values.attrs.get("lower_is_better", directions.get(str(values.name)))
    if lower_is_better is None:
        warn(
            f"nothing says which way {values.name!r} is better, so higher is taken as better. "
            "Give ",
            Arg("lower_is_better", True),
            " or False, or set the variable's attribute of that name.",
        )
    elif lower_is_better not in (True, False):
        raise InputError(Arg("lower_is_better", lower_is_better), " must be True or False.")
    return -1 if lower_is_better else 1


def _table(values: xr.DataArray, over: str) -> pd.DataFrame:
    others = [dim for dim in values.dims if dim not in ("dataset", over)]
    return values.mean(others, skipna=False).transpose("dataset", over).to_pandas()


def means_by_dataset(
    cube: xr.Dataset, variable: str | None = None, over: str | None = None
) -> pd.DataFrame:
    return _table(*select(cube, variable, over))


def failures_of(cube: xr.Dataset) -> list[dict[str, Any]]:
    """How many cells of each data set failed, for each reason."""
    found = []
    for name in cube["dataset"].values:  # joined cubes have only the first one's `n_failed`
        counts = pd.Series(cube["error"].sel(dataset=name).values.ravel()).value_counts()
        found += [
            {"dataset": name, "error": text, "n_cells": int(n)}
            for text, n in counts.items()
            if text
        ]
    return found


def mean_ranks(
    cube: xr.Dataset,
    variable: str | None = None,
    *,
    over: str | None = None,
    lower_is_better: bool | None = None,
) -> pd.DataFrame:
    """Each criterion's mean value and mean rank across the data sets. Rank 1 is the best.

    Other dimensions are averaged, so `.sel` a setting first to compare at that one.

    Parameters
    ----------
    cube : Dataset
    variable : str, optional
        By default `auc`, or `volume` for a study of surfaces.
    over : str, optional
        The dimension to compare along: by default `criterion`, or `method`.
    lower_is_better : bool, optional
        By default, the variable's attribute of this name. A study's own variables need neither.
        For any other, a warning says that higher was taken as better.

    Returns
    -------
    DataFrame with the columns `mean` and `mean_rank`, best first
        With three or more of them, `attrs["friedman_pvalue"]` tests whether any differ.

    Examples
    --------
    >>> import xarray as xr
    >>> import distroc as dr
    >>> coords = {"dataset": ["pima", "sonar"], "criterion": ["lse", "auc"]}
    >>> cube = xr.DataArray([[0.81, 0.83], [0.88, 0.9]], coords).to_dataset(name="auc")
    >>> dr.mean_ranks(cube)["mean_rank"].to_dict()
    {'auc': 1.0, 'lse': 2.0}
    """
    from scipy.stats import friedmanchisquare

    values, over = select(cube, variable, over)
    table = _table(values, over)
    if (failed := table.isna().any(axis=1)).any():
        warn(f"the ranks leave out {listing(table.index[failed])}, where cells failed.")
    table = table[~failed]
    merits = table.to_numpy() * direction(values, lower_is_better)
    gaps = merits[:, None] - merits[..., None]
    ranks = pd.DataFrame(
        0.5 + (gaps > TIE).sum(axis=2) + (abs(gaps) <= TIE).sum(axis=2) / 2, columns=table.columns
    )
    result = pd.DataFrame({"mean": table.mean(), "mean_rank": ranks.mean()})
    if ranks.shape[0] > 1 and ranks.shape[1] > 2 and np.ptp(ranks.to_numpy(), axis=1).any():
        result.attrs["friedman_pvalue"] = float(friedmanchisquare(*ranks.to_numpy().T).pvalue)
    return result.sort_values("mean_rank", kind="stable")


def paired_test(
    cube: xr.Dataset,
    a: Any,
    b: Any,
    variable: str | None = None,
    *,
    over: str | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """`a` less `b` on each data set, by Nadeau and Bengio's corrected resampled t-test.

    Splits share rows, so a plain t-test would find differences that are not there. `variable` and
    `over` are as in `mean_ranks`.

    Returns
    -------
    DataFrame with a row per data set
        The columns are `difference`, `low`, `high`, `pvalue`, and `holm`: the p-value, adjusted for
        the number of data sets.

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

    check_confidence(confidence)
    values, over = select(cube, variable, over)
    for name in (a, b):
        if name not in (choices := values[over].values.tolist()):
            raise InputError(f"{over} has no {name!r}. {suggestion(name, choices)}")
    spec = cube.attrs.get("spec", {})
    needed = {
        "fold": "criterion" in cube.coords or "folds" in spec,
        "repeat": spec.get("repeats", 1) > 1,
    }
    for dim in _SPLITS:
        if needed[dim] and dim not in (*values.dims, *values.coords):
            raise InputError(
                f"the cube has lost its dimension {dim!r}. Means vary less than single splits do, "
                "so the p-values would be too small. Give the cube without averaging it."
            )
    gaps = values.sel({over: a}, drop=True) - values.sel({over: b}, drop=True)
    gaps = gaps.mean([dim for dim in gaps.dims if dim not in ("dataset", *_SPLITS)], skipna=False)
    splits = gaps.transpose("dataset", ...).values.reshape(gaps.sizes["dataset"], -1)
    if (n := splits.shape[1]) < 2:
        raise InputError("a paired test needs two splits or more. Raise the study's repeats.")
    # Rows tested on, for each row trained on. A study of surfaces splits into equal parts.
    folds = spec.get("folds", gaps.sizes.get("fold", 2))
    mean = splits.mean(axis=1)
    stderr = np.sqrt(splits.var(axis=1, ddof=1) * (1 / n + 1 / max(folds - 1, 1)))
    statistic = np.where(abs(mean) <= TIE, 0, mean / np.maximum(stderr, 1e-300))
    reach = t.ppf((1 + confidence) / 2, n - 1) * stderr
    table = pd.DataFrame(
        {
            "difference": mean,
            "low": mean - reach,
            "high": mean + reach,
            "pvalue": 2 * t.sf(abs(statistic), n - 1),
        },
        index=gaps.get_index("dataset"),
    )
    rising = table["pvalue"].dropna().sort_values()
    return table.assign(holm=(rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1))
