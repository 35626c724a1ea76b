"""One column of scores in memory, and what can be counted from its order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distroc.errors import InputError
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.parallel.threads import map_in_turn

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]

_SEARCHED_ROWS = 1024  # a class this small is searched; sorting the others would take longer
_SLICE_ROWS = 2**18
_WEIGHT_RANGE = (1e-150, 1e150)  # where the product of two totals fits in float64
_NONE = np.empty(0)


@dataclass(frozen=True)
class Column:
    """Scores to rank. Each row is in a group: its class, or 0 for negative and 1 for positive."""

    values: Floats  # (rows,)
    codes: Array  # (rows,): each row's group
    weights: Array | None  # (rows,)
    n_groups: int = 2
    focus: int = 1  # the group that should score highest
    tied: bool = False  # all one value, held as a row for each group with its total as the weight
    squared_weights: Array | None = None  # kept only for the variance under sampling weights

    @classmethod
    def concatenate(cls, parts: Sequence["Column"]) -> "Column":
        first = parts[0]
        if first.tied:
            weights = np.sum([part.totals() for part in parts], axis=0)
            squares = [part.squared_weights for part in parts if part.squared_weights is not None]
            squared_weights = np.sum(squares, axis=0) if squares else None
            return replace(first, weights=weights, squared_weights=squared_weights)
        joined = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("values", "codes", "weights", "squared_weights")
            if getattr(first, name) is not None
        }
        return replace(first, **joined)  # type: ignore[arg-type]

    def __getitem__(self, rows: slice | Ints) -> "Column":
        weights = None if self.weights is None else self.weights[rows]
        squares = None if self.squared_weights is None else self.squared_weights[rows]
        return replace(
            self,
            values=self.values[rows],
            codes=self.codes[rows],
            weights=weights,
            squared_weights=squares,
        )

    def as_tie(self, value: float) -> "Column":
        """Return these rows, which all have this value, as one row for each group."""
        squares = self.squared_weights
        if squares is not None:
            squares = np.bincount(self.codes, squares, self.n_groups)
        values = np.full(self.n_groups, value)
        codes = np.arange(self.n_groups)
        return Column(values, codes, self.totals(), self.n_groups, self.focus, True, squares)

    def totals(self) -> Array:
        """Return the number of rows in each group, or their weight."""
        if self.tied and self.weights is not None:
            return self.weights
        totals = np.bincount(self.codes, self.weights, minlength=self.n_groups)
        return totals if self.weights is None else totals.astype(np.float64)


def grouped(array: Array, codes: Array, starts: Ints) -> Array:
    """Sort an array by its codes, stably and in linear time. Code k begins at `starts[k]`."""
    from distroc.kernels.ranking.ranks import place_in_groups

    result = np.empty(len(array), array.dtype)
    place_in_groups(np.ascontiguousarray(array), codes, starts, result)
    return result


@dataclass(frozen=True)
class SlicedColumn:
    """A column that holds whole slices, one after another."""

    column: Column
    starts: Ints  # (slices + 1,): where each slice begins, and where the last one ends

    def __getitem__(self, number: int) -> Column:
        return self.column[self.starts[number] : self.starts[number + 1]]

    def _slices(self) -> Ints:
        """Return each row's slice, counted from 0."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def totals(self) -> Floats:
        """Return the weight of each group in each slice, with shape (slices, groups)."""
        column = self.column
        shape = (len(self.starts) - 1, column.n_groups)
        cells = self._slices() * column.n_groups + column.codes
        totals = np.bincount(cells, column.weights, shape[0] * shape[1]).astype(np.float64)
        check_range(totals)
        return totals.reshape(shape)

    def rising(self) -> Column:
        """Return the column with each slice's rows sorted by value."""
        by_value = self.column.values.argsort()
        return self.column[grouped(by_value, self._slices()[by_value], self.starts)]

    def areas_up_to(self, n_negatives: Floats) -> Floats:
        """Return what `Steps.area_up_to` does, for each slice and its number of negatives."""
        from distroc.kernels.ranking.sliced import partial_areas

        rising = self.rising()
        weights = np.ones(len(rising.values)) if rising.weights is None else rising.weights
        return partial_areas(rising.values, rising.codes, weights, self.starts, n_negatives)


@dataclass(frozen=True)
class Wins:
    """Mann-Whitney counts of the focus group against each group.

    `totals` has each group's size. `doubled` has twice the number of pairs in which the focus
    scores higher, plus the ties. Both hold Python numbers, because pairs outgrow 64 bits past a few
    billion rows. The counts of many slices are floats, with shape (slices, groups).
    """

    totals: Array
    doubled: Array
    focus: int

    @classmethod
    def of(cls, column: Column, run: Mapper = map_in_turn) -> "Wins":
        if column.tied:
            totals = column.totals().astype(object)
            return cls(totals, totals * totals[column.focus], column.focus)
        totals, doubled = _count_wins(column, run)
        return cls(totals.astype(object), doubled.astype(object), column.focus)

    @classmethod
    def of_slices(cls, sliced: SlicedColumn) -> "Wins":
        from distroc.kernels.ranking.sliced import wins_of_small_slices

        column = sliced.column
        totals, doubled, is_left = wins_of_small_slices(
            np.ascontiguousarray(column.values),
            np.ascontiguousarray(column.codes),
            None if column.weights is None else np.ascontiguousarray(column.weights),
            sliced.starts,
            column.n_groups,
            column.focus,
        )
        for number in np.flatnonzero(is_left).tolist():
            totals[number], doubled[number] = _count_wins(sliced[number], map_in_turn)
        return cls(totals, doubled, column.focus)

    def then(self, higher: "Wins") -> "Wins":
        """Join these counts with those of a range of scores that lies wholly above."""
        across = 2 * higher.totals[self.focus] * self.totals
        return Wins(self.totals + higher.totals, self.doubled + higher.doubled + across, self.focus)

    def against_each(self) -> Floats:
        """Return the AUC against each group: NaN against itself, or if either has no rows."""
        check_range(self.totals)
        pairs = 2 * self.totals * self.totals[..., [self.focus]]
        pairs[..., self.focus] = 0
        return _share(self.doubled, pairs)

    def against_rest(self) -> Any:
        """Return the AUC against all other groups together: a number, or one for each slice."""
        if self.totals.ndim > 1:
            check_range(self.totals)
            rest, wins = np.delete([self.totals, self.doubled], self.focus, axis=2).sum(axis=2)
            return _share(wins, 2 * rest * self.totals[:, self.focus])
        # Lists are several times faster than arrays of Python numbers, which matters for few rows.
        totals = self.totals.tolist()
        doubled = self.doubled.tolist()
        if not _WEIGHT_RANGE[0] <= min(totals) <= max(totals) <= _WEIGHT_RANGE[1]:
            check_range(self.totals)
        del doubled[self.focus]
        pairs = 2 * totals.pop(self.focus) * sum(totals)
        return min(sum(doubled) / pairs, 1.0) if pairs else np.nan


def _share(wins: Array, pairs: Array) -> Floats:
    """Divide wins by pairs: NaN without pairs, and never above 1 through rounded weights."""
    return np.minimum((wins / np.where(pairs, pairs, np.nan)).astype(np.float64), 1)


def check_range(totals: Array) -> None:
    totals = totals.astype(np.float64, copy=False)
    least, most = _WEIGHT_RANGE
    extreme = totals[(totals > 0) & ((totals < least) | (totals > most))]
    if len(extreme):
        raise InputError(
            f"the sample weights of a class add up to {extreme[0]:.3g}, and pairs of them do "
            f"not fit in float64. Rescale them, to between {least:g} and {most:g} in total."
        )


def _count_wins(column: Column, run: Mapper) -> tuple[Array, Array]:
    """Return the `totals` and `doubled` of `Wins`: compare each group with the sorted focus."""
    from distroc.kernels.ranking import ranks

    is_weighted = column.weights is not None
    codes = np.ascontiguousarray(column.codes)
    starts = ranks.group_starts(codes, column.n_groups)
    values = grouped(column.values, codes, starts)
    weights = _NONE if column.weights is None else grouped(column.weights, codes, starts)
    totals = column.totals() if is_weighted else starts[1:] - starts[:-1]

    focus = slice(starts[column.focus], starts[column.focus + 1])
    groups, spans = _slices_to_sort(starts, column.focus)
    run(partial(sort_span, values, weights if is_weighted else None), [focus, *spans])
    weight_above = np.append(weights[focus][::-1].cumsum()[::-1], 0) if is_weighted else _NONE
    focus_values = values[focus]

    # The kernels return a count and a weight, of which one is meant.
    if not spans:
        counts, sums = ranks.doubled_wins_by_group(
            focus_values, weight_above, values, weights, starts
        )
        return totals, sums if is_weighted else counts

    def count(span: slice) -> float:
        n_pairs, weight = ranks.doubled_wins(
            focus_values, weight_above, values[span], weights[span], True
        )
        return weight if is_weighted else n_pairs

    doubled = np.zeros_like(totals)
    np.add.at(doubled, groups, run(count, spans))
    return totals, doubled


def sort_span(values: Floats, weights: Array | None, span: slice) -> None:
    """Sort a span of the values in place, along with their weights."""
    if weights is None:
        values[span].sort()
        return
    order = values[span].argsort()
    values[span] = values[span][order]
    weights[span] = weights[span][order]


def rows_per_sort(n_focus: int) -> int:
    """Return how many other rows to sort at a time, if each run is then merged with the focus."""
    return max(n_focus + n_focus // 2, _SLICE_ROWS)


def _slices_to_sort(starts: Ints, focus: int) -> tuple[list[int], list[slice]]:
    """Cut the other groups into slices, and return the group and the rows of each.

    Slices fit the cache, and spread evenly over threads. A small focus needs none.
    """
    groups: list[int] = []
    spans: list[slice] = []
    n_focus = starts[focus + 1] - starts[focus]
    if n_focus <= _SEARCHED_ROWS:
        return groups, spans
    step = rows_per_sort(n_focus)
    for group in range(len(starts) - 1):
        if group == focus:
            continue
        for start in range(starts[group], starts[group + 1], step):
            groups.append(group)
            spans.append(slice(start, min(start + step, starts[group + 1])))
    return groups, spans


@dataclass(frozen=True)
class Steps:
    """A two-group column's distinct values, rising, with the weight of each group at each."""

    values: Floats
    negatives: Floats
    positives: Floats

    @classmethod
    def of(cls, column: Column, run: Mapper = map_in_turn) -> "Steps":
        return cls.with_places(column)[0]

    @classmethod
    def with_places(cls, column: Column) -> tuple["Steps", Ints]:
        """Return the steps, and the index of each row's step."""
        values, places = np.unique(column.values, return_inverse=True)
        sums = np.bincount(2 * places + column.codes, column.weights, minlength=2 * len(values))
        negatives, positives = sums.reshape(-1, 2).T.astype(np.float64)
        return cls(values, negatives, positives), places

    @classmethod
    def concatenate(cls, ranges: Sequence["Steps"]) -> "Steps":
        """Join the steps of rising ranges."""
        return cls(
            np.concatenate([part.values for part in ranges]),
            np.concatenate([part.negatives for part in ranges]),
            np.concatenate([part.positives for part in ranges]),
        )

    def counts_from_top(self) -> tuple[Floats, Floats, Floats]:
        """Return the false and true positives of `score >= threshold`, and the falling thresholds.

        Any curve of two classes follows from these. Rows of weight 0 give no threshold.
        """
        has_weight = (self.negatives > 0) | (self.positives > 0)
        false_positives = self.negatives[has_weight][::-1].cumsum()
        true_positives = self.positives[has_weight][::-1].cumsum()
        return false_positives, true_positives, self.values[has_weight][::-1]

    def negatives_beaten(self) -> Floats:
        """Return the weight of the negatives below each step, plus half of those on it."""
        return np.asarray(self.negatives.cumsum() - self.negatives / 2)

    def positives_above(self) -> Floats:
        """Return the weight of the positives above each step, plus half of those on it."""
        return np.asarray(self.positives[::-1].cumsum()[::-1] - self.positives / 2)

    def area_up_to(self, n_negatives: float) -> float:
        """Return the area under the curve of counts, from its start to so many negatives."""
        negatives = self.negatives[::-1]
        positives = self.positives[::-1]
        widths = np.clip(n_negatives - (negatives.cumsum() - negatives), 0, negatives)
        climbed = positives * widths / np.where(negatives > 0, negatives, 1)
        return float((widths * (positives.cumsum() - positives + climbed / 2)).sum())
