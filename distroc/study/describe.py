"""A study's data, results and failures in words and tables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from distroc.display import Block, Table
from distroc.storage.location import without_credentials
from distroc.study.statistics import defaults_of, direction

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


def describe_means(cube: xr.Dataset, means: pd.DataFrame, ranks: pd.DataFrame) -> list[Block]:
    variable, over = defaults_of(cube)
    others = [str(dim) for dim in cube[variable].dims if dim not in ("dataset", over)]
    rows = [[name, *(decimals(x, 4) for x in row)] for name, row in means.iterrows()]
    last = ["mean rank", *(decimals(x, 2) for x in ranks["mean_rank"][means.columns])]
    merits = means * direction(cube[variable])
    best = 0.4 * merits.eq(merits.max(axis=1), axis=0).to_numpy()
    caption = f"Mean {variable}" + (f", over {', '.join(others)}" if others else "")
    return [Table([["data set", *means.columns], *rows, last], caption, [*best.tolist(), []])]


def describe_failures(failures: Sequence[Mapping[str, Any]], most: int) -> list[Block]:
    lines: list[Block] = [
        f"{failure['n_cells']:,} cell(s) of {failure['dataset']} failed: "
        + without_credentials(failure["error"], failure["error"])
        for failure in failures[:most]
    ]
    return lines + [f"There are {len(failures) - most:,} more reasons."] * (len(failures) > most)
