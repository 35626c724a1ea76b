"""A study's data, results and failures in words and tables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from distroc.display import Block, Table
from distroc.storage.location import without_credentials
from distroc.study.selection import defaults_of, is_of_decisions, own_measures_of, select
from distroc.study.spec import FIXED_RULES
from distroc.study.statistics import TIE, means_of, ranks_of, utilities_of

if TYPE_CHECKING:
    import xarray as xr


def decimals(value: float, places: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{places}f}"


def describe_data(data: Mapping[str, Any]) -> Table:
    rows = (
        [
            name,
            f"{sum(facts['support']):,}",
            facts["n_features"],
            len(facts["labels"]),
            f"{min(facts['support']):,}",
        ]
        for name, facts in data.items()
    )
    return Table([["data set", "rows", "features", "classes", "smallest class"], *rows])


@dataclass(frozen=True)
class Summary:
    """One comparison, in which each fold has the settings that are best on the others."""

    cube: xr.Dataset
    values: xr.DataArray
    over: str
    scope: str = ""  # such as " for the goal screening"
    is_ranked: bool = True

    @classmethod
    def of(
        cls,
        cube: xr.Dataset,
        variable: str | None,
        over: str | None,
        scope: str = "",
        lower_is_better: bool | None = None,
    ) -> Summary:
        """Compare along `over`. The default variable is a held-out one."""
        if not variable and "held_out_volume" in cube.data_vars:
            variable = "held_out_volume"
        values, over = select(cube, variable, over, choose=True, lower_is_better=lower_is_better)
        return cls(cube, values, over, scope)

    @classmethod
    def of_measure(cls, cube: xr.Dataset, name: str, over: str | None, scope: str) -> Summary:
        """Compare by a user's measure. Without a direction, nothing is chosen or ranked."""
        if "lower_is_better" in cube[name].attrs:
            return cls.of(cube, name, over, scope)
        values, over = select(cube, name, over, choose=False, needs_direction=False)
        values.attrs["notes"].append(
            f"Nothing says which way {name} is better, so it is not ranked."
        )
        return cls(cube, values, over, scope, is_ranked=False)

    @property
    def variable(self) -> str:
        return str(self.values.name)

    @property
    def notes(self) -> list[str]:
        return list(self.values.attrs["notes"])

    @cached_property
    def means(self) -> pd.DataFrame:
        return means_of(self.values, self.over)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        return ranks_of(self.values, self.over)

    @cached_property
    def utilities(self) -> pd.DataFrame:
        return utilities_of(self.values, self.over)

    @property
    def is_best(self) -> pd.DataFrame:
        return self.utilities.ge(self.utilities.max(axis=1) - TIE, axis=0)

    def rank_row(self) -> list[str]:
        """Return the last row of a table of the means."""
        ranks = self.ranks["mean_rank"][self.means.columns]
        return ["mean rank", *(decimals(rank, 2) for rank in ranks)]

    def blocks(self) -> list[Block]:
        """Return the table of means, in which each row's best is shaded, and the notes."""
        rows = [["data set", *self.means.columns]]
        for name, means in self.means.iterrows():
            rows.append([name, *(decimals(mean, 4) for mean in means)])
        caption = f"Mean {self.variable} of each {self.over}{self.scope}"
        if not self.is_ranked:
            return [Table(rows, caption), *self.notes]
        rows.append(self.rank_row())
        shades: list[list[float]] = (0.4 * self.is_best.to_numpy()).tolist()
        shades.append([])  # the ranks are not shaded
        return [Table(rows, caption, shades), *self.notes]


def summaries(cube: xr.Dataset) -> list[Summary]:
    """Return a study's comparisons, the main one first. Goals and numbers of points stay apart."""
    comparisons = _built_in_summaries(cube)
    apart = "goal" if is_of_decisions(cube) else "n_points"
    for name in own_measures_of(cube):
        for part, scope in _parts(cube, apart):
            comparisons += [Summary.of_measure(part, name, dim, scope) for dim in _compared(part)]
    return comparisons


def _compared(cube: xr.Dataset) -> list[str]:
    """Name the dimensions along which a summary compares."""
    varied = [dim for dim in ("model", "rule") if cube.sizes.get(dim, 1) > 1]
    return varied or [defaults_of(cube)[1]]


def _built_in_summaries(cube: xr.Dataset) -> list[Summary]:
    comparisons = []
    if is_of_decisions(cube):
        for part, scope in _parts(cube, "goal"):
            comparisons += _summaries_of_goal(part, scope)
        return comparisons
    if defaults_of(cube)[1] != "method":
        return [Summary.of(cube, None, None)]

    if "n_points" in cube.dims:
        cube = cube.sortby("n_points", ascending=False)
    variables = [name for name in ("held_out_volume", "held_out_cost_regret") if name in cube]
    for variable in variables or ["volume"]:
        for part, scope in _parts(cube, "n_points"):
            comparisons.append(Summary.of(part, variable, None, scope))
    return comparisons


def _parts(cube: xr.Dataset, dim: str) -> list[tuple[xr.Dataset, str]]:
    """Split the cube along a dimension. Each part comes with words that name it in a caption."""
    if dim not in cube.dims:
        return [(cube, "")]
    return [(cube.sel({dim: value}), f", for {dim} {value}") for value in cube[dim].values]


def _summaries_of_goal(cube: xr.Dataset, scope: str) -> list[Summary]:
    """Compare the models and the rules by loss, and the rules by the constraints that they meet."""
    cube = cube[["loss", "constraints_met"]].compute()
    varied = _compared(cube)
    by_loss = {dim: Summary.of(cube, "loss", dim, scope) for dim in varied}
    missed = cube["constraints_met"] == 0
    if not missed.any() or "rule" not in cube.dims:
        return list(by_loss.values())

    # A rule that ignores the constraints must not seem to win.
    is_ruled_out = (missed & cube["rule"].isin(FIXED_RULES)).any(set(cube.dims) - {"rule"})
    if "rule" in varied and not is_ruled_out.all():
        by_loss["rule"] = Summary.of(cube.sel(rule=~is_ruled_out), "loss", "rule", scope)
    shares_met, _ = select(cube, "constraints_met", "rule", choose=False)
    return [*by_loss.values(), Summary(cube, shares_met, "rule", scope)]


def describe_failures(failures: Sequence[Mapping[str, Any]], most: int) -> list[Block]:
    lines: list[Block] = []
    for failure in failures[:most]:
        reason = without_credentials(failure["error"], failure["error"]).replace("\n", " ")
        cell = ", ".join(f"{dim} {value}" for dim, value in failure["first_cell"].items())
        lines.append(
            f"{failure['n_cells']:,} cell(s) of {failure['dataset']} failed: {reason}"
            + (f" (first at {cell})" if cell else "")
        )
    if len(failures) > most:
        lines.append(f"There are {len(failures) - most:,} more reasons.")
    return lines
