"""Sorts rows by slice and by falling score: all at once, or on Dask in ranges that stay there."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from distroc.curves.draws import split_into_powers
from distroc.curves.reading import Design
from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import map_in_threads, map_in_turn
from distroc.ranking import distributed_sort
from distroc.ranking.routes import map_rows
from distroc.ranking.sorting import Mapper, grouped

_SAMPLED_ROWS = 512  # of each shard
_THREADED_ROWS = 2**17


@dataclass(frozen=True)
class SortedRows:
    """Rows in the order of their slices, and within each by falling score."""

    scores: Floats
    codes: Array  # 1 for a positive
    weights: Floats  # empty if all are 1
    subjects: Ints  # (rows, 0 to 2): the keys of their random weights. With none, a row's rank is.
    shapes: Array  # each row's pool of variates; empty if all have the exponential one
    slices: Ints  # the numbers of those that have rows
    starts: Ints  # (slices + 1,)

    def __len__(self) -> int:
        return len(self.scores)

    def __sizeof__(self) -> int:
        """Tell a Dask worker the size, so that it can move these rows to disk."""
        return sum(array.nbytes for array in vars(self).values())

    def for_kernels(self, first_rank: int) -> tuple[Any, ...]:
        return self.scores, self.codes, self.weights, self.subjects, self.shapes, first_rank

    def rows_between(self, begin: int, end: int) -> Rows:
        """Return some of these rows as a plain table."""
        columns = {}
        if self.slices.any():
            columns["slice"] = self.slices.repeat(np.diff(self.starts.clip(begin, end)))
        if self.subjects.shape[1]:
            columns["subjects"] = self.subjects[begin:end]
        if len(self.shapes):
            columns["shape"] = self.shapes[begin:end]
        weights = self.weights[begin:end] if len(self.weights) else None
        return Rows(self.codes[begin:end], self.scores[begin:end, None], weights, columns)


def sort_in_memory(rows: Rows, design: Design) -> SortedRows:
    run = map_in_threads if len(rows) > _THREADED_ROWS else map_in_turn
    return _sort(_prepared(rows, design), run)


def _prepared(rows: Rows, design: Design) -> Rows:
    rows = design.counted(rows)
    if design.has_frequencies and not design.n_subjects:
        return split_into_powers(rows, rows.frequencies)
    return rows


def _sort(rows: Rows, run: Mapper = map_in_turn) -> SortedRows:
    from distroc.kernels.ranking.resampled import merge_classes
    from distroc.kernels.ranking.sliced import key_starts

    values = rows.values[:, 0]
    codes = np.ascontiguousarray(rows.codes, np.uint8)
    is_sliced = "slice" in rows.columns and len(rows) > 0
    first = int(rows.slices.min()) if is_sliced else 0
    cells = 2 * (rows.slices - first).astype(np.int32) + codes if is_sliced else codes
    cell_starts = key_starts(cells, (int(cells.max()) | 1) + 1) if is_sliced else _two_starts(codes)
    starts = cell_starts[::2].copy()
    weights = np.empty(0)
    subjects = np.empty((len(rows), 0), np.int64)
    shapes = np.empty(0, np.uint8)

    if rows.weights is None and "subjects" not in rows.columns:
        # Scores alone sort several times faster than their order is found.
        if is_sliced:
            order = values.argsort()
            rising = grouped(values[order], cells[order], cell_starts)
        else:
            rising = grouped(values, cells, cell_starts)
            run(np.ndarray.sort, np.split(rising, cell_starts[1:2]))
        scores = np.empty(len(rows))
        codes = np.empty(len(rows), np.uint8)
        merge_classes(rising, cell_starts, scores, codes)
    else:
        order = values.argsort()[::-1]
        if "subjects" not in rows.columns:
            order = _with_stable_ties(order, values[order])
        if is_sliced:
            order = grouped(order, cells[order] // 2, starts)
        scores = values[order]
        codes = codes[order]
        if rows.weights is not None:
            weights = rows.weights[order]
        if "subjects" in rows.columns:
            subjects = rows.columns["subjects"].take(order, axis=0)
        if "shape" in rows.columns:
            shapes = rows.columns["shape"][order]
    filled = np.flatnonzero(np.diff(starts))
    starts = np.append(starts[filled], len(rows))
    return SortedRows(scores, codes, weights, subjects, shapes, first + filled, starts)


def _with_stable_ties(order: Ints, scores: Floats) -> Ints:
    """Put tied rows in the order of the input, so that their ranks do not depend on the chunks.

    This is several times faster than a stable sort.
    """
    is_new = scores[1:] != scores[:-1]
    if is_new.all():
        return order
    offsets = np.append(0, is_new.cumsum()) * len(order)
    return np.asarray(np.sort(offsets + order) - offsets)


def _two_starts(codes: Array) -> Ints:
    return np.array([0, len(codes) - np.count_nonzero(codes), len(codes)])


def sort_lazily(shards: Shards, design: Design) -> tuple[list[SortedRows] | list[Lazy], int]:
    """Return consecutive ranges of sorted rows, and about how many rows there are.

    This is a sample sort by slice and score. Workers keep the ranges, and move them to disk when
    memory is short. Rows that fit one range are fetched instead.
    """
    from distroc.parallel.shuffle import exchange

    samples = shards.aggregate("splitters", _sample, np.concatenate, design).unwrap()
    n_rows = round(samples["rows"].sum())
    n_ranges = math.ceil(n_rows / distributed_sort.RANGE_ROWS)
    if n_ranges <= 1:
        parts = shards.collect("gather", _counted, [design] * len(shards))
        return [sort_in_memory(Rows.concatenate([part.unwrap() for part in parts]), design)], n_rows
    splitters = _splitters(samples, n_ranges)
    outboxes = map_rows(shards, "outbox", _send, design, lazy.given("splitters", splitters))
    return lazy.persist(exchange(outboxes, len(splitters) + 1, _receive)), n_rows


def _counted(rows: Rows, design: Design) -> Rows:
    return design.counted(rows)


# A sampled row, and the number of rows that it stands for. Records sort as the rows do.
_PICK = np.dtype([("slice", np.int64), ("negated_score", np.float64), ("rows", np.float64)])


def _sample(rows: Rows, design: Design) -> Array:
    rows = design.counted(rows)
    picks = np.empty(min(len(rows), _SAMPLED_ROWS), _PICK)
    picked = rows[np.random.default_rng(0).choice(len(rows), len(picks), replace=False)]
    picks["slice"] = picked.slices
    picks["negated_score"] = -picked.values[:, 0]
    picks["rows"] = len(rows) / max(len(picks), 1)
    return picks


def _splitters(samples: Array, n_ranges: int) -> Array:
    """Return the (slice, score) that ends each range, and about how many rows are tied there."""
    keys, places = np.unique(samples[["slice", "negated_score"]], return_inverse=True)
    n_tied = np.bincount(places, samples["rows"])
    levels = np.arange(1, n_ranges) / n_ranges * n_tied.sum()
    chosen = np.unique(n_tied.cumsum().searchsorted(levels))
    splitters = np.empty(len(chosen), _PICK)
    splitters[["slice", "negated_score"]] = keys[chosen]
    splitters["rows"] = np.where(np.bincount(places)[chosen] > 1, n_tied[chosen], 1)
    return splitters


def _send(rows: Rows, design: Design, splitters: Array) -> dict[int, list[Rows]]:
    """Sort a shard, and cut it at the splitters."""
    from distroc.kernels.ranking.resampled import ends_at

    shard = _sort(_prepared(rows, design))
    slices = splitters["slice"]
    scores = -splitters["negated_score"]
    begins = shard.starts[shard.slices.searchsorted(slices)]
    ends = shard.starts[shard.slices.searchsorted(slices, "right")]
    cuts = [0, *ends_at(shard.scores, begins, ends, scores), len(shard)]
    outbox = {}
    for address, (begin, end) in enumerate(pairwise(cuts)):
        if begin == end:
            continue
        part = shard.rows_between(begin, end)
        outbox[address] = [part]
        is_last = address == len(splitters)
        if not is_last and splitters["rows"][address] > distributed_sort.RANGE_ROWS:
            is_tied = (part.slices == slices[address]) & (part.values[:, 0] == scores[address])
            outbox[address] = [part[~is_tied], _merged(part[is_tied], design)]
    return outbox


def _merged(tie: Rows, design: Design) -> Rows:
    """Merge rows of one score and slice, of which there are too many for a task.

    Those of one class and the same subjects share a random weight anyway. Independent rows become
    as many draws as give their total weight its variance.
    """
    has_subjects = "subjects" in tie.columns
    if has_subjects and not design.n_subjects:  # in a comparison, each row keeps its own weight
        return tie
    if has_subjects:
        keys = np.column_stack([tie.codes, tie.columns["subjects"]])
        _, firsts, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    else:
        _, firsts, places = np.unique(tie.codes, return_index=True, return_inverse=True)
    totals = np.bincount(places, tie.frequencies).astype(np.float64)
    merged = replace(tie[firsts], weights=totals)
    if has_subjects:
        return merged
    if design.has_frequencies or not design.is_weighted:
        return split_into_powers(merged, totals)
    return split_into_powers(
        merged, 1 / np.bincount(places, (tie.frequencies / totals[places]) ** 2)
    )


def _receive(_: int, parcels: list[list[Rows]]) -> SortedRows:
    parts = [part for parcel in parcels for part in parcel if len(part)]
    if not parts:
        return _sort(Rows(np.empty(0, np.uint8), np.empty((0, 1)), None))
    # Only some parts may have come from a merged tie, or from a slice beyond the first.
    if any(part.weights is not None for part in parts):
        parts = [replace(part, weights=part.frequencies) for part in parts]
    for name, dtype in (("slice", np.int64), ("shape", np.uint8)):
        if any(name in part.columns for part in parts):
            parts = list(map(partial(_with_zeros_for, name, dtype), parts))
    return _sort(Rows.concatenate(parts))


def _with_zeros_for(name: str, dtype: Any, rows: Rows) -> Rows:
    if name in rows.columns:
        return rows
    return rows.with_columns(**{name: np.zeros(len(rows), dtype)})
