"""A study's results: by data set, as paired differences, as ranks, or along a setting."""

from itertools import combinations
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
    """The mean of each criterion, method or model, on each data set.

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
    name = str(values.name)
    if compare is not None and along is not None:
        raise InputError("compare= and along= are two different figures. Give one of them.")
    is_loss = direction(values) < 0
    measure = f"mean {name} ({'lower' if is_loss else 'higher'} is better)"
    series = values[over].values.tolist()
    looks: dict[Any, dict[str, Any]] = {
        name: {"color": style.COLOURS[at % 6], "marker": style.SHAPES[at % 7], "markersize": 5.5}
        for at, name in enumerate(series)
    }
    drawn: dict[Any, Artist] = {}
    notes = list(values.attrs["notes"])
    if along is not None:
        others = [dim for dim in values.dims if dim not in ("dataset", along, over)]
        each = values.mean(others, skipna=False).compute()
        if along != "dataset":
            failed = each.isnull().all([along, over]).to_series()
            if failed.any() and not failed.all():  # it would leave no mean at all
                notes.append(f"Without {listing(failed.index[failed], 3)}, where cells failed.")
                each = each.isel(dataset=~failed.to_numpy())
            each = each.mean("dataset", skipna=False)
        means = each.transpose(along, over).to_pandas()
        ax = style.axes_for(ax, exclusive=True)
        for member in series:
            (drawn[member],) = ax.plot(range(len(means)), means[member], **looks[member])
        ax.set_xticks(range(len(means)), _names(means.index))
        words, title = (along, measure), f"By {along}"
        style.add_grid(ax)
    elif compare is None:
        means = means_of(values, over)
        ax, rows = _rows(ax, means.index, len(series))
        for member, places in zip(series, rows, strict=True):
            (drawn[member],) = ax.plot(means[member], places, linestyle="", **looks[member])
        words, title = (measure, "data set"), f"Each {over}, by data set"
    else:
        if not (rivals := [name for name in series if name != compare]):
            raise InputError(f"{over} has only {compare!r}, so there is nothing to compare.")
        chosen = values.to_dataset().assign_attrs(cube.attrs)
        tests = {rival: paired_test(chosen, compare, rival, name, over=over) for rival in rivals}
        means = pd.DataFrame({rival: test["difference"] for rival, test in tests.items()})
        ax, rows = _rows(ax, means.index, len(rivals))
        for (member, test), places in zip(tests.items(), rows, strict=True):
            ax.hlines(
                places, test["low"], test["high"], colors=looks[member]["color"], linewidth=1.3
            )
            (drawn[member],) = ax.plot(test["difference"], places, linestyle="", **looks[member])
        ax.axvline(0, color=style.BLACK, linewidth=0.8, zorder=1)
        words = (f"{name} of {compare}, less the other's (95% interval)", "data set")
        title = f"{compare} against each other {over}"
        side = "Left" if is_loss else "Right"
        notes.append(f"{side} of the line, {compare} is better.")
    if means.isna().any(axis=None):
        notes.append("Means that would include a failed cell are left out.")
    style.dress(ax, *words, title, notes)
    style.add_legend(ax, dict(zip(style.short_names(drawn), drawn.values(), strict=True)))
    return ax


def critical_difference(
    cube: xr.Dataset,
    variable: str | None = None,
    *,
    over: str | None = None,
    lower_is_better: bool | None = None,
    confidence: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Mean ranks across the data sets, with a bar under those that no test tells apart.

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
    if apart := summary.values.attrs["apart"]:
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
    ends = [
        max(
            b
            for b in range(a, n)
            if not any(clear[pair] for pair in combinations(range(a, b + 1), 2))
        )
        for a in range(n)
    ]
    bars = [(a, b) for a, b in enumerate(ends) if b > max([a, *ends[:a]])]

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
    style.dress(ax, "mean rank (1 is best)", "", title, notes)
    return ax


def ranks_size(n_series: int) -> tuple[float, float]:
    """In inches."""
    return 7.5, min(2.2 + 0.32 * n_series, 40)


def study_size(n_datasets: int, n_series: int) -> tuple[float, float]:
    """In inches."""
    return 7.2, min(1.9 + n_datasets * (0.16 + 0.07 * n_series), 40)


def _names(index: pd.Index) -> list[str]:
    return [style.literal(name) for name in style.short_names(index)]


def _rows(ax: Axes | None, datasets: pd.Index, n_series: int) -> tuple[Axes, Any]:
    """A band for each data set, and each series' places in the bands."""
    ax = style.axes_for(ax, study_size(len(datasets), n_series), exclusive=True)
    places = np.arange(len(datasets))
    for place in places[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color="#F4F6F8", linewidth=0, zorder=0)
    ax.set_yticks(places, _names(datasets))
    ax.set_ylim(len(datasets) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    style.add_grid(ax, "x")
    return ax, places + np.linspace(-0.45, 0.45, n_series + 2)[1:-1, None]
