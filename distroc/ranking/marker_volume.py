"""The ordered volume of a marker, exact by sorting."""

from functools import partial, reduce

import numpy as np

from distroc.inputs.rows import Rows
from distroc.inputs.sample import Sample
from distroc.inputs.scores import ScoredRows
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.ranking.column import Column, Mapper
from distroc.ranking.ranges import Ranking
from distroc.ranking.tuples import Credit


def marker_volume(rows: ScoredRows, sample: Sample) -> Credit:
    """The mean is of all rows. The variances, which only the interval needs, are the sample's."""
    from distroc.kernels.ordered import advance, entry_credits

    n_classes = len(rows.labels)
    (column,) = _column(n_classes, sample.rows)
    values, codes, shares = _entries(column, column.totals())
    forward, backward = np.eye(1, n_classes + 1)[0], np.eye(1, n_classes + 1)[0]
    before = advance(values, codes, shares, forward)
    mirrored = (values[::-1].copy(), n_classes - 1 - codes[::-1], shares[::-1].copy())
    after = advance(*mirrored, backward)[::-1].copy()
    mean = forward[-1]
    deviations = entry_credits(values, codes, shares, before, after) - mean
    rises = np.diff(codes)
    if (rises >= 0).all() and (values[1:] > values[:-1])[rises > 0].all():
        mean, deviations = 1.0, np.zeros(len(values))  # the shares add up to 1 only roughly
    if not sample.is_whole:
        ranking = Ranking(rows.data, partial(_column, n_classes))
        (ranges,) = ranking.summarise(partial(_transfer, rows.class_sizes()))
        mean = reduce(np.matmul, ranges)[0, -1]
    return Credit(min(float(mean), 1.0), np.bincount(codes, shares * deviations**2).astype(float))


def _column(n_classes: int, rows: Rows) -> list[Column]:
    return [Column(rows.values, rows.codes, rows.weights, n_classes)]


def _entries(column: Column, support: Array) -> tuple[Floats, Ints, Floats]:
    """Each class's share at each value, by value and then by class."""
    distinct, places = np.unique(column.values, return_inverse=True)
    pairs, entries = np.unique(places * column.n_groups + column.codes, return_inverse=True)
    places, codes = np.divmod(pairs, column.n_groups)
    return distinct[places], codes, np.bincount(entries, column.weights) / support[codes]


def _transfer(support: Array, column: Column, run: Mapper) -> Floats:
    """Row j: what one range of values makes of the ways to have placed j classes below it."""
    from distroc.kernels.ordered import advance

    entries, matrix = _entries(column, support), np.eye(column.n_groups + 1)
    run(lambda placed: advance(*entries, placed)[:0].copy(), matrix)
    return matrix
