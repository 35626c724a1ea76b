"""Prints what a study will take, and a summary of its results."""

import math
from typing import Any

import xarray as xr
from dask.utils import format_bytes

from distroc.cli.output.text import say, say_facts, say_json, say_paragraphs, say_table, strict
from distroc.study import describe
from distroc.study.datasets import DataSets
from distroc.study.selection import APART, select
from distroc.study.spec import Spec
from distroc.study.statistics import failures_of, means_of, ranks_of

_ERRORS_SHOWN = 5


def show_plan(spec: Spec, as_json: bool) -> None:
    data = DataSets(spec).facts
    sizes = {dim: len(axis) for dim, axis in spec.axes().items()}
    n_blocks = math.prod(spec.block_shape)
    n_bytes = 8 * spec.n_cells * len(spec.variables)
    if as_json:
        plan = {"kind": spec.kind, "sizes": sizes, "n_cells": spec.n_cells, "n_blocks": n_blocks}
        say_json(plan | {"disk_bytes": n_bytes, "data": data})
        return
    shape = " × ".join(f"{size} {dim}" for dim, size in sizes.items())
    *dims, last = spec.block_dims
    say_facts(
        {
            "cells": f"{spec.n_cells:,} ({shape})",
            "tasks": f"{n_blocks:,}, one for each {', '.join(dims)} and {last}",
            "disk": f"about {format_bytes(n_bytes)}",
        }
    )
    say()
    say_table(describe.describe_data(data).rows)


def show_summary(cube: xr.Dataset, as_json: bool) -> None:
    summaries = describe.summaries(cube)
    failures = failures_of(cube)
    if not as_json:
        tables = [summary.blocks() for summary in summaries]
        say_paragraphs(*tables, describe.describe_failures(failures, _ERRORS_SHOWN))
        return
    document = {"kind": cube.attrs["kind"], "n_cells": cube["error"].size}
    document |= _as_json(*select(cube, None, None))
    document["summaries"] = []
    for summary in summaries:
        scope = {dim: summary.cube[dim].item() for dim in APART if dim in summary.cube.coords}
        document["summaries"].append(
            _as_json(summary.values, summary.over, summary.is_ranked) | scope
        )
    say_json(strict(document | {"n_failed": cube.attrs["n_failed"], "failures": failures}))


def _as_json(values: xr.DataArray, over: str, is_ranked: bool = True) -> dict[str, Any]:
    return {
        "variable": values.name,
        "over": over,
        "means": means_of(values, over).to_dict("index"),
        "mean_ranks": ranks_of(values, over)["mean_rank"].to_dict() if is_ranked else None,
        "notes": values.attrs["notes"],
    }
