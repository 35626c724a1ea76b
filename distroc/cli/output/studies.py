"""Prints what a study will take, and a summary of its results."""

import math

import xarray as xr
from dask.utils import format_bytes

from distroc.cli.output.text import say, say_facts, say_json, say_paragraphs, say_table, strict
from distroc.study import describe
from distroc.study.datasets import DataSets
from distroc.study.spec import Spec
from distroc.study.statistics import defaults_of, failures_of, mean_ranks, means_by_dataset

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
    say_table(describe.describe_data(data).rows)


def show_summary(cube: xr.Dataset, as_json: bool) -> None:
    variable = defaults_of(cube)[0]
    means, ranks, failures = means_by_dataset(cube), mean_ranks(cube), failures_of(cube)
    if as_json:
        summary = {"kind": cube.attrs["kind"], "n_cells": cube[variable].size, "variable": variable}
        summary |= {"means": means.to_dict("index"), "mean_ranks": ranks["mean_rank"].to_dict()}
        say_json(strict(summary | {"n_failed": cube.attrs["n_failed"], "failures": failures}))
        return
    say_paragraphs(
        describe.describe_means(cube, means, ranks),
        describe.describe_failures(failures, _ERRORS_SHOWN),
    )
