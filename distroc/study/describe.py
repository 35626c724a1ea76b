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
from distroc.study.selection import defaults_of, is_of_decisions, select
from distroc.study.spec import FIXED_RULES
from distroc.study.statistics import TIE, means_of, merits_of, ranks_of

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

    @classmethod
    def of(
        cls,
        cube: xr.Dataset,
        variable: str | None,
        over: str | None,
        scope: str = "",
        lower_is_better: bool | None = None,
    ) -> Summary:
        """By default, of a held-out variable."""
        variable = variable or ("held_out_volume" if "held_out_volume" in cube.data_vars else None)
        return cls(cube, *select(cube, variable, over, True, lower_is_better), scope)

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
    def merits(self) -> pd.DataFrame:
        return merits_of(self.values, self.over)

    @property
    def is_best(self) -> pd.DataFrame:
        return self.merits.ge(self.merits.max(axis=1) - TIE, axis=0)

    def blocks(self) -> list[Block]:
        means = self.means
        rows = [[name, *(decimals(x, 4) for x in row)] for name, row in means.iterrows()]
        rows.append(
            ["mean rank", *(decimals(x, 2) for x in self.ranks["mean_rank"][means.columns])]
        )
        shades: list[list[float]] = [*(0.4 * self.is_best.to_numpy()).tolist(), []]
        caption = f"Mean {self.variable} of each {self.over}{self.scope}"
        return [Table([["data set", *means.columns], *rows], caption, shades), *self.notes]


def summaries(cube: xr.Dataset) -> list[Summary]:
    """The main one first. Goals, and numbers of points, are shown apart."""
    if is_of_decisions(cube):
        return [own for part in _parts(cube, "goal") for own in _of_goal(*part)]
    if defaults_of(cube)[1] != "method":
        return [Summary.of(cube, None, None)]
    names = [name for name in ("held_out_volume", "held_out_cost_regret") if name in cube]
    parts = _parts(cube.sortby("n_points", False) if "n_points" in cube.dims else cube, "n_points")
    return [
        Summary.of(part, name, None, scope) for name in names or ["volume"] for part, scope in parts
    ]


def _parts(cube: xr.Dataset, dim: str) -> list[tuple[xr.Dataset, str]]:
    if dim not in cube.dims:
        return [(cube, "")]
    return [(cube.sel({dim: own}), f", for {dim} {own}") for own in cube[dim].values]


def _of_goal(cube: xr.Dataset, scope: str) -> list[Summary]:
    cube, dims = cube[["loss", "constraints_met"]].compute(), ("model", "rule")
    varied = [dim for dim in dims if cube.sizes.get(dim, 1) > 1] or [defaults_of(cube)[1]]
    found = [Summary.of(cube, "loss", dim, scope) for dim in varied]
    if not (missed := cube["constraints_met"] == 0).any() or "rule" not in cube.dims:
        return found
    # A rule that ignores the constraints must not seem to win.
    is_fair = ~(missed & cube["rule"].isin(FIXED_RULES)).any(set(cube.dims) - {"rule"})
    if "rule" in varied and is_fair.any():
        found[-1] = Summary.of(cube.sel(rule=is_fair), "loss", "rule", scope)
    shares = select(cube, "constraints_met", "rule", choose=False)
    return [*found, Summary(cube, *shares, scope)]


def describe_failures(failures: Sequence[Mapping[str, Any]], most: int) -> list[Block]:
    lines: list[Block] = [
        f"{failure['n_cells']:,} cell(s) of {failure['dataset']} failed: "
        + without_credentials(failure["error"], failure["error"])
        for failure in failures[:most]
    ]
    return lines + [f"There are {len(failures) - most:,} more reasons."] * (len(failures) > most)
