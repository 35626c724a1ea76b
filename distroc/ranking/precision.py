"""The average precision of a column: in memory, in ranges of lazy rows, or within each slice.

A column's *sums* are three numbers: the weight of its negatives, that of its positives, and the
precision at each positive's score, added up by weight. The sums of a column's ranges add up.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.kernels.arrays import Array, Floats
from distroc.parallel import lazy
from distroc.parallel.threads import map_in_turn
from distroc.ranking.distributed_sort import Cell, Ranking
from distroc.ranking.routes import Route, follow
from distroc.ranking.slice_areas import MeanOverColumns
from distroc.ranking.sorting import (
    Column,
    Mapper,
    SlicedColumn,
    check_range,
    grouped,
    rows_per_sort,
    sort_span,
)

Above: TypeAlias = tuple[float, float]  # the weights of the negatives and positives above a range

_THREAD_ROWS = 2**18  # the positives that a thread takes at a time


def average_precisions(sums: Floats) -> Floats:
    """Turn sums of shape (..., 3) into average precisions, which are 0 without positives."""
    check_range(sums[..., :2])
    positives = sums[..., 1]
    return np.asarray(np.minimum(sums[..., 2] / np.where(positives > 0, positives, 1), 1))


def sums_of_column(column: Column, run: Mapper = map_in_turn, above: Above = (0.0, 0.0)) -> Floats:
    """Return the sums of rows in memory. The classes are sorted apart, and then merged."""
    from distroc.kernels.ranking.precision import precision_sum

    is_positive = _is_positive(column)
    n_rows = len(is_positive)
    n_positives = int(np.count_nonzero(is_positive))
    n_negatives = n_rows - n_positives
    starts = np.array([0, n_negatives, n_rows])
    values = grouped(column.values, is_positive, starts)
    weights = None if column.weights is None else grouped(column.weights, is_positive, starts)

    negative_starts = np.array([*range(0, n_negatives, rows_per_sort(n_positives)), n_negatives])
    spans = [slice(*ends) for ends in pairwise([*negative_starts, n_rows])]
    run(partial(sort_span, values, weights), spans[::-1])
    if weights is None:
        weights_from = None
        totals = [n_negatives, n_positives]
    else:
        weights_from = np.concatenate([weights[span][::-1].cumsum()[::-1] for span in spans])
        totals = [weights[:n_negatives].sum(), weights[n_negatives:].sum()]

    def add_up(positives: tuple[int, int]) -> float:
        return precision_sum(values, weights, weights_from, positives, negative_starts, above)

    parts = run(add_up, pairwise([*range(n_negatives, n_rows, _THREAD_ROWS), n_rows]))
    return np.array([*totals, sum(parts)], np.float64)


def _is_positive(column: Column) -> Array:
    """Return 1 for each row of the focus group, and 0 for all others."""
    return np.asarray(column.codes == column.focus).view(np.uint8)


def sums_of_slices(sliced: SlicedColumn) -> Floats:
    """Return the sums of each slice, with shape (slices, 3)."""
    from distroc.kernels.ranking.precision import precision_sums_of_small_slices

    column = sliced.column
    sums, is_left = precision_sums_of_small_slices(
        np.ascontiguousarray(column.values),
        _is_positive(column),
        None if column.weights is None else np.ascontiguousarray(column.weights),
        sliced.starts,
    )
    for number in np.flatnonzero(is_left).tolist():
        sums[number] = sums_of_column(sliced[number])
    return sums


def sums_of_ranking(ranking: Ranking) -> Floats:
    """Return the sums of each column, with shape (columns, 3)."""
    if isinstance(ranking.rows, Rows):
        return _add_ranges(ranking.summarise(sums_of_column))
    (sums,) = lazy.compute(follow(ranking.rows, [_route(ranking, _add_ranges)]))
    return np.asarray(sums)


def _add_ranges(ranges_by_column: list[list[Floats]]) -> Floats:
    return np.array([np.sum(ranges, axis=0) for ranges in ranges_by_column])


def _route(ranking: Ranking, join: Callable[[list[list[Any]]], Floats]) -> Route:
    """Plan `join` of the sums of each range of lazy rows.

    A precision depends on all higher ranges. So a first pass weighs them now, and moves no rows.
    """
    assert isinstance(ranking.rows, Shards)
    route = ranking.route(_unchanged, join)
    totals = ranking.rows.aggregate("range-totals", _weigh, _add_totals, route.send).unwrap()
    above: dict[Cell, Above] = {}
    passed: dict[int, Floats] = defaultdict(lambda: np.zeros(2))
    for column, part in sorted(totals, reverse=True):
        above[column, part] = tuple(passed[column].tolist())
        passed[column] += totals[column, part]
    return replace(route, receive=partial(_sum_ranges, route.receive, above))


def _unchanged(column: Column, run: Mapper) -> Column:
    return column


def _weigh(rows: Rows, send: Callable[[Rows], Any]) -> dict[Cell, Floats]:
    """Return the weights of a shard's negatives and positives in each range."""
    return {
        cell: np.bincount(_is_positive(part), part.weights, 2).astype(np.float64)
        for parcel in send(rows).values()
        for cell, part in parcel
    }


def _add_totals(parts: list[dict[Cell, Floats]]) -> dict[Cell, Floats]:
    return {cell: np.sum([part[cell] for part in parts], axis=0) for cell in parts[0]}


def _sum_ranges(
    receive: Callable[[list[Any]], list[tuple[Cell, Column]]],
    above: dict[Cell, Above],
    parcels: list[Any],
) -> list[tuple[Cell, Floats]]:
    return [(cell, sums_of_column(column, above=above[cell])) for cell, column in receive(parcels)]


@dataclass(frozen=True)
class AveragePrecision(MeanOverColumns):
    """Each column's average precision, or the mean of those. With one class it is NaN."""

    def of_slices(self, column: SlicedColumn) -> Floats:
        return _summaries(sums_of_slices(column))

    def of_ranking(self, ranking: Ranking) -> Route:
        return _route(ranking, _summaries_of_ranges)


def _summaries(sums: Floats) -> Floats:
    has_both = (sums[:, :2] > 0).all(axis=1)
    return np.column_stack([np.where(has_both, average_precisions(sums), np.nan), sums[:, 1]])


def _summaries_of_ranges(ranges_by_column: list[list[Floats]]) -> Floats:
    return _summaries(_add_ranges(ranges_by_column))
