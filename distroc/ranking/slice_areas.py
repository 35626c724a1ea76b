"""The AUCs of each slice, as statistics for `SlicedRanking`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from distroc.kernels.arrays import Floats
from distroc.ranking.areas import PartialAreas, mean_of_known, mean_over_labels, standardised
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.routes import Route
from distroc.ranking.sorting import SlicedColumn, Steps, Wins


class _FromWins(ABC):
    """A statistic whose summary of a column follows from the column's `Wins`."""

    @abstractmethod
    def of_wins(self, wins: Wins) -> Floats:
        """Return K numbers about each slice that `wins` has, along a last axis."""

    def of_slices(self, column: SlicedColumn) -> Floats:
        return self.of_wins(Wins.of_slices(column))

    def of_ranking(self, ranking: Ranking) -> Route:
        return ranking.route(Wins.of, self._of_ranges)

    def _of_ranges(self, ranges_by_column: list[list[Wins]]) -> Floats:
        return np.array([self.of_wins(reduce(Wins.then, ranges)) for ranges in ranges_by_column])


@dataclass(frozen=True)
class MeanOverColumns:
    """A value for each column, or the mean of those.

    A column's summary is its value, and the weight of its positive rows.
    """

    average: str | None = "macro"
    n_columns: int = 1
    skips_absent: bool = False  # whether a mean leaves out the columns that have no value

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_columns,) if self.average is None else ()

    def combine(self, summaries: Floats) -> Floats:
        values = summaries[..., 0]
        sizes = summaries[..., 1]
        if self.average is None:
            return values
        if values.shape[1] == 1:
            return values[:, 0]
        weights = sizes if self.average == "weighted" else np.ones_like(sizes)
        mean = mean_of_known if self.skips_absent else mean_over_labels
        return mean(values, weights)


@dataclass(frozen=True)
class AgainstRest(MeanOverColumns, _FromWins):
    """Each column's AUC against all other rows, or the mean of those."""

    max_fpr: float | None = None

    def of_wins(self, wins: Wins) -> Floats:
        """Return the AUC, and the weight of the positive rows."""
        n_positives = np.asarray(wins.totals[..., wins.focus], np.float64)
        return np.stack([wins.against_rest(), n_positives], axis=-1)

    def of_slices(self, column: SlicedColumn) -> Floats:
        if self.max_fpr is None:
            return super().of_slices(column)
        negatives, positives = column.totals().T
        pairs = np.where((negatives > 0) & (positives > 0), negatives * positives, np.nan)
        aucs = standardised(column.areas_up_to(self.max_fpr * negatives) / pairs, self.max_fpr)
        return np.column_stack([aucs, positives])

    def of_ranking(self, ranking: Ranking) -> Route:
        if self.max_fpr is None:
            return super().of_ranking(ranking)
        # This pass cannot wait, since it finds the ranges that the next one sends.
        areas = PartialAreas(ranking.summarise(Wins.of), self.max_fpr)
        return ranking.route(Steps.of, partial(_finish_areas, areas), areas.cuts())


def _finish_areas(areas: PartialAreas, cut_steps: list[list[Steps]]) -> Floats:
    return np.column_stack(areas.finish(cut_steps))


@dataclass(frozen=True)
class MeanOverPairs(_FromWins):
    """Hand and Till's M, or with `weighted` the mean by the rows of each pair of classes."""

    weighted: bool
    shape: tuple[int, ...] = ()

    def of_wins(self, wins: Wins) -> Floats:
        """Return the mean of one class's AUCs against each other class, and its total weight."""
        aucs = wins.against_each()
        sizes = wins.totals.astype(np.float64)
        weights = sizes + sizes[..., [wins.focus]] if self.weighted else np.ones_like(sizes)
        total = weights.sum(axis=-1, where=~np.isnan(aucs))
        return np.stack([mean_of_known(aucs, weights), total], axis=-1)

    def combine(self, summaries: Floats) -> Floats:
        return mean_of_known(summaries[..., 0], summaries[..., 1])


@dataclass(frozen=True)
class EachPair(_FromWins):
    """The AUC of each class against each other one."""

    n_classes: int
    is_marker: bool  # if so, both entries of a pair are the later class's AUC

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_classes, self.n_classes

    def of_wins(self, wins: Wins) -> Floats:
        return wins.against_each()

    def combine(self, summaries: Floats) -> Floats:
        if not self.is_marker:
            return summaries
        return np.where(np.tri(self.n_classes, dtype=bool), summaries, summaries.swapaxes(-1, -2))
