"""Checks that two rankings are of the same rows, and lets them share their random weights."""

from dataclasses import replace
from itertools import accumulate

import numpy as np
import pandas as pd

from distroc.curves.reading import CurveRows
from distroc.data.rows import Rows
from distroc.data.shard_result import ShardResult
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays
from distroc.errors import InputError
from distroc.kernels.arrays import Array, Ints
from distroc.parallel import lazy
from distroc.ranking.routes import each_rows, map_rows


def numbered(rows: CurveRows) -> CurveRows:
    """Return the rows with the column "origin": each one's place in the input.

    Where the slices repeat the same rows, that is its place in its slice.
    """
    n_series = rows.dimensions.n_slices if rows.repeats_rows else 1
    zeros = np.zeros(n_series, np.int64)
    if isinstance(rows.table, Rows):
        return replace(rows, table=_with_places(rows.table, zeros))
    if rows.table.is_shuffled():
        raise InputError(
            "the rows are from a Dask frame that was shuffled, sorted or merged, so they come in "
            "no fixed order, and cannot be paired. Call .persist() on that frame first."
        )
    if n_series > 1:
        counts = lazy.compute(map_rows(rows.table, "lengths", _slice_lengths, n_series))
    else:
        counts = list(rows.table.sizes or lazy.compute(map_rows(rows.table, "length", len)))
    starts = accumulate(counts, initial=zeros)
    parts = zip(each_rows(rows.table), starts, strict=False)
    shards = [lazy.call("numbered", _numbered_shard, *part) for part in parts]
    return replace(rows, table=Shards.of_held(shards, [int(np.sum(count)) for count in counts]))


def _slice_lengths(rows: Rows, n_slices: int) -> Ints:
    return np.bincount(rows.slices, minlength=n_slices)


def _with_places(rows: Rows, starts: Ints) -> Rows:
    """Number the rows from one start, or those of each slice from a start of its own."""
    if len(starts) == 1:
        return rows.with_origins(int(starts[0]))
    places = pd.Series(rows.slices).groupby(rows.slices).cumcount().to_numpy()
    return rows.with_columns(origin=starts[rows.slices] + places)


def _numbered_shard(rows: Rows, starts: Ints) -> ShardResult:
    return ShardResult(_with_places(rows, starts), len(rows), len(rows))


def as_own_subjects(rows: CurveRows) -> CurveRows:
    """Make each numbered row its own subject, so that its weight does not depend on its rank."""
    if isinstance(rows.table, Rows):
        return replace(rows, table=_own_subjects(rows.table))
    return replace(rows, table=rows.table.transformed("subjects", _own_subjects))


def _own_subjects(rows: Rows) -> Rows:
    columns = dict(rows.columns)
    columns["subjects"] = columns.pop("origin")[:, None]
    return replace(rows, columns=columns)


def fingerprints(rows: CurveRows) -> Array:
    """Hash all but the scores of each slice's numbered rows, to the shape (slices,)."""
    n_slices = rows.dimensions.n_slices
    if isinstance(rows.table, Rows):
        return _fingerprints(rows.table, n_slices)
    return np.asarray(rows.table.aggregate("hash", _fingerprints, add_arrays, n_slices).unwrap())


def _fingerprints(rows: Rows, n_slices: int) -> Array:
    rows = rows[rows.frequencies > 0]
    columns = [rows.origins.astype(np.int64), rows.codes.astype(np.int64), rows.frequencies]
    if "subjects" in rows.columns:
        columns += list(rows.columns["subjects"].T)
    hashes = np.ones(len(rows), np.uint64)
    for column in columns:
        hashes = pd.util.hash_array(hashes + column.view(np.uint64))
    sums = np.zeros(n_slices, np.uint64)
    np.add.at(sums, rows.slices, hashes)
    return sums
