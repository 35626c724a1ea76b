"""Prints what a study will take, and a summary of its results."""

import math
from typing import Any

import pandas as pd
import xarray as xr
from dask.utils import format_bytes

from distroc.cli.text import say, say_facts, say_json, say_table, strict
from distroc.study.comparison import defaults_of, mean_ranks, means_by_dataset
from distroc.study.datasets import DataSets
from distroc.study.spec import Spec

_ERRORS_SHOWN = 5


def show_plan(spec: Spec, as_json: bool) -> None:
    data, sizes = DataSets(spec).facts, {dim: len(axis) for dim, axis in spec.axes().items()}
    n_blocks, n_bytes = math.prod(spec.block_shape), 8 * spec.n_cells * len(spec.variables)
    if as_json:
        plan = {"kind": spec.kind, "sizes": sizes, "n_cells": spec.n_cells, "n_blocks": n_blocks}
        say_json(plan | {"disk_bytes": n_bytes, "data": data})
        return
    shape = " × ".join(f"{size} {dim}" for dim, size in sizes.items())
    say_facts(
        {
            "cells": f"{spec.n_cells:,} ({shape})",
            "tasks": f"{n_blocks:,}, one for each {' and '.join(spec.block_dims)}",
            "disk": f"about {format_bytes(n_bytes)}",
        }
    )
    say()
    rows = (
        [
            name,
            f"{sum(own['support']):,}",
            own["n_features"],
            len(own["labels"]),
            f"{min(own['support']):,}",
        ]
        for name, own in data.items()
    )
    say_table([["data set", "rows", "features", "classes", "smallest class"], *rows])


def show_summary(cube: xr.Dataset, as_json: bool) -> None:
    variable, over = defaults_of(cube)
    means, ranks, failures = means_by_dataset(cube), mean_ranks(cube), _failures(cube)
    if as_json:
        summary = {"kind": cube.attrs["kind"], "n_cells": cube[variable].size, "variable": variable}
        summary |= {"means": means.to_dict("index"), "mean_ranks": ranks["mean_rank"].to_dict()}
        say_json(strict(summary | {"n_failed": cube.attrs["n_failed"], "failures": failures}))
        return
    others = [str(dim) for dim in cube[variable].dims if dim not in ("dataset", over)]
    say(f"Mean {variable}, over {', '.join(others)}:")
    rows = [[name, *(_decimals(x, 4) for x in row)] for name, row in means.iterrows()]
    last = ["mean rank", *(_decimals(x, 2) for x in ranks["mean_rank"][means.columns])]
    say_table([["data set", *means.columns], *rows, last])
    if failures:
        say()
    for own in failures[:_ERRORS_SHOWN]:
        say(f"{own['n_cells']:,} cell(s) of {own['dataset']} failed: {own['error']}")


def _decimals(value: float, places: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{places}f}"


def _failures(cube: xr.Dataset) -> list[dict[str, Any]]:
    found = []
    for name in cube["dataset"].values if cube.attrs["n_failed"] else ():
        counts = pd.Series(cube["error"].sel(dataset=name).values.ravel()).value_counts()
        found += [
            {"dataset": name, "error": text, "n_cells": int(n)}
            for text, n in counts.items()
            if text
        ]
    return found
