"""The exact line search: the best rule along a line on which rows change their actions one by one.

The tables here have the shape (P, S, C, A, M): the counts and perhaps the sums of the amounts,
by segment, class and action, for M rules.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from distroc.data.labels import DecisionSpace
from distroc.data.rows import Rows
from distroc.goals.goal import Goal, Rank, first_best
from distroc.kernels.arrays import Floats, Ints

_MAX_CELLS = 2**18  # in the tables that are judged at once
_FEWEST_POINTS = 12
_ROUNDING = 1e-12  # of a class's weight


class Switches(NamedTuple):
    """Where on a line some rows change their action. A row may change it several times."""

    rows: Ints | slice
    positions: Floats
    before: Ints
    after: Ints


@dataclass(frozen=True)
class Tally:
    """Counts the tables of some rows' actions.

    Without `proba`, a row counts for its true class. With it, a row is spread over all classes,
    which gives the table that the probabilities expect.
    """

    shape: tuple[int, ...]  # (P, S, C, A)
    codes: Ints
    segments: Ints
    layers: Floats  # of shape (P, N): what each row adds to a table
    proba: Floats | None = None

    @classmethod
    def of(cls, rows: Rows, space: DecisionSpace) -> "Tally":
        layers = [rows.frequencies]
        if space.has_amounts:
            layers.append(rows.frequencies * rows.columns["amount"])
        shape = (len(layers), *space.shape[1:])
        segments = rows.segments if space.segments else np.zeros(len(rows), int)
        return cls(shape, rows.codes.astype(np.intp), segments.astype(np.intp), np.array(layers))

    def expecting(self, proba: Floats) -> "Tally":
        """Return the tally of expected tables, in which each class keeps its true size."""
        unscaled = Tally(self.shape, self.codes, self.segments, self.layers, proba)
        first_action = np.zeros(len(proba), int)
        true_sizes = self.table(first_action)[0, :, :, 0, 0]
        expected_sizes = unscaled.table(first_action)[0, :, :, 0, 0]
        scaled = proba * (true_sizes / expected_sizes.clip(min=1e-300))[self.segments]
        return Tally(self.shape, self.codes, self.segments, self.layers, scaled)

    def table(self, actions: Ints) -> Floats:
        """Return the one table of all rows' actions."""
        return self._binned(slice(None), actions, 0, 1)

    def tables_along(self, actions: Ints, switches: Switches, points: Floats) -> Floats:
        """Return the table at each of some rising points. `actions` are those before any switch."""
        bins = points.searchsorted(switches.positions)
        arriving = self._binned(switches.rows, switches.after, bins, len(points) + 1)
        leaving = self._binned(switches.rows, switches.before, bins, len(points) + 1)
        start = self.table(actions)
        tables = start + (arriving - leaving)[..., :-1].cumsum(axis=-1)
        # A cell that all rows have left must be exactly 0, since 0 may be a limit.
        tables[tables < _ROUNDING * start.sum(axis=-2, keepdims=True)] = 0
        return np.asarray(tables)

    def _binned(self, rows: Ints | slice, actions: Ints, bins: Ints | int, n_bins: int) -> Floats:
        _, n_segments, n_classes, n_actions = self.shape
        layers = self.layers[:, rows]
        if self.proba is None:
            strata = self.segments[rows] * n_classes + self.codes[rows]
            cells = (strata * n_actions + actions) * n_bins + bins
            size = n_segments * n_classes * n_actions * n_bins
            counts = [np.bincount(cells, layer, size) for layer in layers]
            return np.array(counts, np.float64).reshape(*self.shape, n_bins)
        # A sparse matrix with one entry for each row adds the rows' probabilities up by cell.
        targets = (self.segments[rows] * n_actions + actions) * n_bins + bins
        shape = (n_segments * n_actions * n_bins, len(targets))
        starts = np.arange(len(targets) + 1)
        members = (csc_array((layer, targets, starts), shape) for layer in layers)
        sums = np.array([one_hot @ self.proba[rows] for one_hot in members])
        return np.moveaxis(sums.reshape(-1, n_segments, n_actions, n_bins, n_classes), 4, 2)


def best_point(
    goal: Goal,
    counted: Tally,
    judged: Tally,
    actions: Ints,
    switches: Switches,
    points: Floats,
    n_at_once: int | None = None,
) -> tuple[float, Rank]:
    """Return the first of the best among some rising points on a line, and its rank.

    The constraints are checked on the `counted` tables, and the objective on the `judged` ones.
    Where the points are too many to try at once, the search goes from coarse to fine.
    """
    most_points = n_at_once or max(_MAX_CELLS // math.prod(counted.shape), _FEWEST_POINTS)
    while True:
        tried = np.linspace(0, len(points) - 1, min(len(points), most_points)).round().astype(int)
        confusions = goal.confusions(counted.tables_along(actions, switches, points[tried]))
        misses = goal.misses(confusions)
        if judged is not counted:
            confusions = goal.confusions(judged.tables_along(actions, switches, points[tried]))
        best, rank = first_best(misses, goal.losses(confusions))
        if len(tried) == len(points):
            return float(points[best]), rank
        neighbours = tried[max(best - 1, 0) : best + 2]
        points = points[neighbours[0] : neighbours[-1] + 1]
