"""One column of scores in memory, and what can be counted from its order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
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
    values: Floats
    codes: Array  # each row's group
    weights: Array | None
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

    def __getitem__(self, rows: slice) -> "Column":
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
        if self.tied and self.weights is not None:
            return self.weights
        totals = np.bincount(self.codes, self.weights, minlength=self.n_groups)
        return totals if self.weights is None else totals.astype(np.float64)


def grouped(array: Array, codes: Array, starts: Ints) -> Array:
    from distroc.kernels.ranking.ranks import place_in_groups

    result = np.empty(len(array), array.dtype)
    place_in_groups(np.ascontiguousarray(array), codes, starts, result)
    return result


@dataclass(frozen=True)
class Wins:
    """For each group: its size, and twice the pairs in which the focus outranks it, plus ties.

    Counts are Python integers, because pairs outgrow 64 bits past a few billion rows.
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

    def then(self, higher: "Wins") -> "Wins":
        """With those of a range of scores that lies wholly above."""
        across = 2 * higher.totals[self.focus] * self.totals
        return Wins(self.totals + higher.totals, self.doubled + higher.doubled + across, self.focus)

    def against_each(self) -> Floats:
        """The AUC against each group; NaN against itself, and where either has no rows."""
        self._check_range()
        pairs = 2 * self.totals * self.totals[self.focus]
        pairs[self.focus] = 0
        aucs = (self.doubled / np.where(pairs, pairs, np.nan)).astype(np.float64)
        return np.minimum(aucs, 1)

    def against_rest(self) -> float:
        self._check_range()
        others = np.arange(len(self.totals)) != self.focus
        pairs = 2 * self.totals[others].sum() * self.totals[self.focus]
        return min(float(self.doubled[others].sum() / pairs), 1.0) if pairs else np.nan

    def _check_range(self) -> None:
        totals, (least, most) = self.totals.astype(np.float64), _WEIGHT_RANGE
        if len(extreme := totals[(totals > 0) & ((totals < least) | (totals > most))]):
            raise InputError(
                f"the sample weights of a class add up to {extreme[0]:.3g}, and pairs of them do "
                f"not fit in float64. Rescale them, to between {least:g} and {most:g} in total."
            )


def _count_wins(column: Column, run: Mapper) -> tuple[Array, Array]:
    from distroc.kernels.ranking import ranks

    codes, weighted = np.ascontiguousarray(column.codes), column.weights is not None
    starts = ranks.group_starts(codes, column.n_groups)
    values = grouped(column.values, codes, starts)
    weights = _NONE if column.weights is None else grouped(column.weights, codes, starts)
    totals = column.totals() if weighted else starts[1:] - starts[:-1]

    def sort(span: slice) -> None:
        if weighted:
            order = values[span].argsort()
            values[span], weights[span] = values[span][order], weights[span][order]
        else:
            values[span].sort()

    focus = slice(starts[column.focus], starts[column.focus + 1])
    n_focus = focus.stop - focus.start
    # Other groups are sorted in slices: these fit the cache, and spread evenly over threads.
    step = max(n_focus + n_focus // 2, _SLICE_ROWS)
    slices = [
        (group, slice(start, min(start + step, starts[group + 1])))
        for group in range(column.n_groups if n_focus > _SEARCHED_ROWS else 0)
        if group != column.focus
        for start in range(starts[group], starts[group + 1], step)
    ]
    run(sort, [focus, *(span for _, span in slices)])
    above = np.append(weights[focus][::-1].cumsum()[::-1], 0) if weighted else _NONE
    if not slices:
        sums = ranks.doubled_wins_by_group(values[focus], above, values, weights, starts)
        return totals, sums[weighted]

    def count(span: slice) -> float:
        return ranks.doubled_wins(values[focus], above, values[span], weights[span], True)[weighted]

    doubled = np.zeros_like(totals)
    np.add.at(doubled, [group for group, _ in slices], run(count, [span for _, span in slices]))
    return totals, doubled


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
        """Also the step of each row."""
        values, places = np.unique(column.values, return_inverse=True)
        sums = np.bincount(2 * places + column.codes, column.weights, minlength=2 * len(values))
        negatives, positives = sums.reshape(-1, 2).T.astype(np.float64)
        return cls(values, negatives, positives), places

    def negatives_beaten(self) -> Floats:
        """By a positive at each step, with ties as halves."""
        return np.asarray(self.negatives.cumsum() - self.negatives / 2)

    def positives_above(self) -> Floats:
        return np.asarray(self.positives[::-1].cumsum()[::-1] - self.positives / 2)

    def area_up_to(self, n_negatives: float) -> float:
        """The area under the curve of counts, from the top until so many negatives are passed."""
        negatives, positives = self.negatives[::-1], self.positives[::-1]
        widths = np.clip(n_negatives - (negatives.cumsum() - negatives), 0, negatives)
        climbed = positives * widths / np.where(negatives > 0, negatives, 1)
        return float((widths * (positives.cumsum() - positives + climbed / 2)).sum())
