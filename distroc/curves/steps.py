"""Visits a curve's distinct scores where their rows lie, so that they are never all listed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from distroc.curves.sorting import SortedRows
from distroc.curves.trace import Trace
from distroc.kernels.arrays import Floats, Ints

# It takes the fp and tp of a segment's steps, and the sizes of the classes, and gives an index.
Picker: TypeAlias = Callable[[Floats, Floats, Floats], int]


@dataclass(frozen=True)
class Steps:
    """The steps of the observed curves, numbered by slice and then by falling score.

    A step is a distinct score, with the false and true positives down to it.
    """

    trace: Trace

    @cached_property
    def _firsts(self) -> Ints:
        """The number of each segment's first step, and then the number of all steps."""
        return np.append(0, self.trace.segments.count_steps().cumsum())

    def numbers(self, slice_number: int) -> range:
        """Return the numbers of a slice's steps."""
        return range(*self._firsts[self.trace.segments.firsts[slice_number : slice_number + 2]])

    def pick(self, picker: Picker, totals: Floats) -> tuple[Ints, Ints, Floats]:
        """Pick a step in each segment of the slices whose `totals`, as (S, 2), have both classes.

        Returns their slices, their numbers, and their (score, fp, tp) with shape (picks, 3).
        """
        slices = self.trace.segments.table["slice"]
        segments = np.flatnonzero(totals[slices].all(axis=1))
        slices = slices[segments]
        picks = np.empty((len(segments), 4))
        work = partial(_pick, picker)
        self.trace.segments.update(work, segments, self._above(segments), totals[slices], picks)
        return slices, self._firsts[segments] + picks[:, 0].astype(np.int64), picks[:, 1:]

    def at(self, numbers: Ints) -> Floats:
        """Return the (score, fp, tp) of some steps, with shape (steps, 3)."""
        segments = self._firsts.searchsorted(numbers, "right") - 1
        places = numbers - self._firsts[segments]
        steps = np.empty((len(numbers), 3))
        self.trace.segments.update(_look_up, segments, self._above(segments), places, steps)
        return steps

    def _above(self, segments: Ints) -> Floats:
        return self.trace.starts(segments)[:, :2, 0]


def _steps_between(rows: SortedRows, begin: int, end: int, above: Floats) -> Floats:
    """Return the score, fp and tp of one segment's steps, with shape (3, steps)."""
    from distroc.kernels.ranking.resampled import list_steps

    scores = rows.scores[begin:end]
    steps = np.zeros((3, 1 + np.count_nonzero(scores[1:] != scores[:-1])))
    list_steps(rows.for_kernels(0), np.array([begin]), np.array([end]), steps)
    steps[1:] = above[:, None] + steps[1:].cumsum(axis=1)
    return steps


def _pick(
    picker: Picker,
    rows: SortedRows,
    _: int,
    begins: Ints,
    ends: Ints,
    above: Floats,
    totals: Floats,
    picks: Floats,
) -> None:
    for k in range(len(begins)):
        scores, fp, tp = _steps_between(rows, begins[k], ends[k], above[k])
        place = picker(fp, tp, totals[k])
        picks[k] = place, scores[place], fp[place], tp[place]


def _look_up(
    rows: SortedRows, _: int, begins: Ints, ends: Ints, above: Floats, places: Ints, found: Floats
) -> None:
    """List a segment's steps once for each run of places that lie in it."""
    for run in np.split(np.arange(len(begins)), np.flatnonzero(np.diff(begins)) + 1):
        if len(run):  # a thread may get none
            steps = _steps_between(rows, begins[run[0]], ends[run[0]], above[run[0]])
            found[run] = steps[:, places[run]].T
