"""A study's results: by data set, as paired differences, as ranks, or along a setting."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from distroc.errors import InputError, listing
from distroc.estimate import check_confidence
from distroc.plot import style
from distroc.study.describe import Summary
from distroc.study.selection import direction, select
from distroc.study.statistics import means_of, paired_test, signed_rank_tests


def study(
    cube: xr.Dataset,
    variable: str | None = None,
    *,
    over: str | None = None,
    compare: Any = None,
    along: str | None = None,
    lower_is_better: bool | None = None,
    choose: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean of each criterion, method or model, on each data set.

    A mean that would include a failed cell is left out.

    Parameters
    ----------
    cube : Dataset
        From `run_study` or `open_study`.
    variable, over : str, optional
        As in `mean_ranks`.
    compare : optional
        One criterion or method. Draw its difference from each other one instead, with the 95%
        intervals of `paired_test`.
    along : str, optional
        A dimension, such as `"n_points"`. Draw the means over all data sets along it instead.
    lower_is_better, choose : bool, optional
        As in `mean_ranks`.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.study_table : The numbers.

    Examples
    --------
    >>> import distroc as dr
    >>> coords = {"dataset": ["pima", "sonar"], "criterion": ["lse", "auc"]}
    >>> cube = xr.DataArray([[0.81, 0.83], [0.9, 0.88]], coords).to_dataset(name="auc")
    >>> dr.plot.study(cube).get_xlabel()
    'mean auc (higher is better)'
    """
    values, over = select(cube, variable, over, choose, lower_is_better, along=along)
    if compare is not None and along is not None:
        raise InputError("compare= and along= are two different figures. Give one of them.")
    if along is not None:
        return _draw_along(ax, values, over, along)
    if compare is not None:
        return _draw_differences(ax, values, over, compare, cube.attrs)
    return _draw_means(ax, values, over)


def _draw_means(ax: Axes | None, values: xr.DataArray, over: str) -> Axes:
    means = means_of(values, over)
    looks = _looks(values, over)
    ax, heights = _rows(ax, means.index, len(looks))
    lines = {}
    for (name, look), y in zip(looks.items(), heights, strict=True):
        (lines[name],) = ax.plot(means[name], y, linestyle="", **look)
    notes = [*values.attrs["notes"], *_note_on_failures(means)]
    style.label_axes(ax, _measure_name(values), "data set", f"Each {over}, by data set", notes)
    _add_legend(ax, lines)
    return ax


def _draw_along(ax: Axes | None, values: xr.DataArray, over: str, along: str) -> Axes:
    notes = list(values.attrs["notes"])
    splits = [dim for dim in values.dims if dim not in ("dataset", along, over)]
    averaged = values.mean(splits, skipna=False).compute()
    if along != "dataset":
        failed = averaged.isnull().all([along, over]).to_series()
        if failed.any() and not failed.all():  # it would leave no mean at all
            notes.append(f"Without {listing(failed.index[failed], 3)}, where cells failed.")
            averaged = averaged.isel(dataset=~failed.to_numpy())
        averaged = averaged.mean("dataset", skipna=False)
    means = averaged.transpose(along, over).to_pandas()

    ax = style.axes_for(ax, exclusive=True)
    lines = {}
    for name, look in _looks(values, over).items():
        (lines[name],) = ax.plot(range(len(means)), means[name], **look)
    ax.set_xticks(range(len(means)), _names(means.index))
    style.add_grid(ax)
    style.label_axes(
        ax, along, _measure_name(values), f"By {along}", notes + _note_on_failures(means)
    )
    _add_legend(ax, lines)
    return ax


def _draw_differences(
    ax: Axes | None, values: xr.DataArray, over: str, compare: Any, attrs: dict[Any, Any]
) -> Axes:
    looks = _looks(values, over)
    rivals = [name for name in looks if name != compare]
    if not rivals:
        raise InputError(f"{over} has only {compare!r}, so there is nothing to compare.")
    variable = str(values.name)
    cube = values.to_dataset().assign_attrs(attrs)
    tests = {rival: paired_test(cube, compare, rival, variable, over=over) for rival in rivals}
    differences = pd.DataFrame({rival: test["difference"] for rival, test in tests.items()})

    ax, heights = _rows(ax, differences.index, len(rivals))
    lines = {}
    for (rival, test), y in zip(tests.items(), heights, strict=True):
        ax.hlines(y, test["low"], test["high"], colors=looks[rival]["color"], linewidth=1.3)
        (lines[rival],) = ax.plot(test["difference"], y, linestyle="", **looks[rival])
    ax.axvline(0, color=style.BLACK, linewidth=0.8, zorder=1)
    side = "Left" if direction(values) < 0 else "Right"
    notes = [
        *values.attrs["notes"],
        f"{side} of the line, {compare} is better.",
        *_note_on_failures(differences),
    ]
    x_name = f"{variable} of {compare}, less the other's (95% interval)"
    style.label_axes(ax, x_name, "data set", f"{compare} against each other {over}", notes)
    _add_legend(ax, lines)
    return ax


def _looks(values: xr.DataArray, over: str) -> dict[Any, dict[str, Any]]:
    """Give each series along `over` a colour and a marker."""
    series = zip(values[over].values.tolist(), cycle(style.COLOURS), cycle(style.SHAPES))
    return {
        name: {"color": colour, "marker": marker, "markersize": 5.5}
        for name, colour, marker in series
    }


def _measure_name(values: xr.DataArray) -> str:
    better = "lower" if direction(values) < 0 else "higher"
    return f"mean {values.name} ({better} is better)"


def _note_on_failures(means: pd.DataFrame) -> list[str]:
    if means.isna().any(axis=None):
        return ["Means that would include a failed cell are left out."]
    return []


def _add_legend(ax: Axes, lines: Mapping[Any, Artist]) -> None:
    style.add_legend(ax, dict(zip(style.short_names(lines), lines.values(), strict=True)))


def critical_difference(
    cube: xr.Dataset,
    variable: str | None = None,
    *,
    over: str | None = None,
    lower_is_better: bool | None = None,
    confidence: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean ranks across the data sets, with a bar under those that no test tells apart.

    The test is Wilcoxon's signed ranks for each pair, with Holm's correction. Each fold has the
    other settings that are best on the other folds.

    Parameters
    ----------
    cube : Dataset
        With one goal, or one number of points.
    variable, over, lower_is_better
        As in `study_table`.
    confidence : float
        The chance that no two that are alike are told apart.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    distroc.mean_ranks : The numbers.

    References
    ----------
    Demšar, "Statistical comparisons of classifiers over multiple data sets", JMLR 7, 2006.

    Examples
    --------
    >>> import distroc as dr
    >>> coords = {"dataset": ["pima", "sonar"], "criterion": ["lse", "auc"]}
    >>> cube = xr.DataArray([[0.81, 0.83], [0.88, 0.9]], coords).to_dataset(name="auc")
    >>> [name.get_text() for name in dr.plot.critical_difference(cube).get_yticklabels()]
    ['auc (1.00)', 'lse (2.00)']
    """
    check_confidence(confidence)
    summary = Summary.of(cube, variable, over, lower_is_better=lower_is_better)
    apart = summary.values.attrs["apart"]
    if apart:
        raise InputError(
            f"the test needs one result for each data set. Select one {apart[0]}, like "
            f"cube.sel({apart[0]}={cube[apart[0]].values.tolist()[0]!r})."
        )
    ranks = summary.ranks["mean_rank"]
    utilities = summary.utilities.dropna()[ranks.index]
    n = len(ranks)
    if min(utilities.shape) < 2:
        raise InputError(f"it takes two data sets with results for every {summary.over}, of two.")
    clear = signed_rank_tests(utilities) < 1 - confidence
    bars = _cliques(clear, n)

    ax = style.axes_for(ax, ranks_size(n), exclusive=True)
    bottom = n - 0.2 + 0.4 * len(bars)
    ax.hlines(range(n), 0.8, ranks, colors=style.FAINT, linewidth=0.8)
    ax.vlines(ranks, range(n), bottom, colors=style.FAINT, linewidth=0.8)
    ax.plot(ranks, range(n), "o", color=style.BLUE)
    for number, (a, b) in enumerate(bars):
        span = ranks.iloc[[a, b]] + [-0.02, 0.02]
        ax.plot(span, [n - 0.2 + 0.4 * number] * 2, color=style.BLACK, linewidth=3.5, gid="alike")
    names = (f"{name} ({rank:.2f})" for name, rank in zip(_names(ranks.index), ranks, strict=True))
    ax.set_yticks(range(n), list(names))
    ax.set_xticks(range(1, n + 1, n // 15 + 1))
    ax.set(xlim=(0.8, n + 0.2), ylim=(bottom, -0.6))
    ax.tick_params(axis="y", length=0)
    notes = [
        f"A bar joins those that Wilcoxon's test, with Holm's correction, does not tell apart at "
        f"{100 * confidence:g}%.",
        *summary.notes,
    ]
    if 2.0 ** (1 - len(utilities)) * len(clear) >= 1 - confidence:
        notes.append("So few data sets cannot show any difference.")
    title = f"Ranks by {summary.variable}, on {len(utilities)} data sets"
    style.label_axes(ax, "mean rank (1 is best)", "", title, notes)
    return ax


def _cliques(is_clear: pd.Series, n: int) -> list[tuple[int, int]]:
    """Return the first and last position of each longest run in which no pair clearly differs."""
    cliques = []
    covered = 0
    for first in range(n):
        last = first
        while last + 1 < n and not any(is_clear[i, last + 1] for i in range(first, last + 1)):
            last += 1
        if last > max(first, covered):
            cliques.append((first, last))
            covered = last
    return cliques


def ranks_size(n_series: int) -> tuple[float, float]:
    """Return the width and height of a diagram of ranks, in inches."""
    return 7.5, min(2.2 + 0.32 * n_series, 40)


def study_size(n_datasets: int, n_series: int) -> tuple[float, float]:
    """Return the width and height of a figure by data set, in inches."""
    return 7.2, min(1.9 + n_datasets * (0.16 + 0.07 * n_series), 40)


def _names(index: pd.Index) -> list[str]:
    return [style.literal(name) for name in style.short_names(index)]


def _rows(ax: Axes | None, datasets: pd.Index, n_series: int) -> tuple[Axes, Any]:
    """Draw a band for each data set. Return the axes, and heights of shape (series, data set)."""
    ax = style.axes_for(ax, study_size(len(datasets), n_series), exclusive=True)
    places = np.arange(len(datasets))
    for place in places[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color="#F4F6F8", linewidth=0, zorder=0)
    ax.set_yticks(places, _names(datasets))
    ax.set_ylim(len(datasets) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    style.add_grid(ax, "x")
    return ax, places + np.linspace(-0.45, 0.45, n_series + 2)[1:-1, None]
