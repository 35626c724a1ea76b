"""The confusion matrix at each of some scattered points."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.counting.order import order_by
from distroc.kernels.counting.ranked import MOST_POINTS, count_ranked
from distroc.kernels.counting.rounded import LANES, count_rounded
from distroc.kernels.counting.scratch import aligned_zeros
from distroc.kernels.first_run import stands_in_for, starts_in_python

_TILE_CELLS = 2048  # 16 KiB of scores, which leaves room in the first cache
_LEAST_TILE_ROWS = 64
# With fewer actions or points than these, float64 is as fast as rounding.
_ROUNDED_ACTIONS = 5
_ROUNDED_POINTS = 48
# Ranking a row takes as long for any batch of points, and pays only for so many of them.
_RANKED_POINTS_PER_ACTION = 128
_RANKED_ROWS = 2**17  # fewer would not repay its compilation


@dataclass(frozen=True)
class Counter:
    """Rows laid out for counting: grouped by class, with each column contiguous."""

    columns: Floats  # a marker has one, which rises within each class
    starts: Ints  # of each class, and the end of the last
    weights: Floats | None
    multiply: bool  # whether the parameters are weights, and not offsets

    @classmethod
    def of(
        cls, codes: Ints, values: Floats, weights: Floats | None, n_classes: int, multiply: bool
    ) -> "Counter":
        """Lay out `values`, of shape (row, action), or (row,) for a marker.

        Several slices are counted at once if each has its own true classes among the `codes`.
        """
        order = np.argsort(values) if values.ndim == 1 else np.arange(len(codes))
        order = order[order_by(codes[order], n_classes)]
        columns = np.ascontiguousarray(np.atleast_2d(values.take(order, axis=0).T))
        starts = np.append(0, np.bincount(codes, minlength=n_classes).cumsum())
        return cls(columns, starts, None if weights is None else weights[order], multiply)

    def __len__(self) -> int:
        return len(self.columns[0])

    def __sizeof__(self) -> int:
        return 2 * self.columns.nbytes  # with the logs

    def class_spans(self, n_spans: int) -> list[slice]:
        """Split the true classes into at most `n_spans` runs that have about as many rows."""
        n_classes = len(self.starts) - 1
        middles = (self.starts[:-1] + self.starts[1:]) / 2
        inner_edges = middles.searchsorted(len(self) * np.arange(1, n_spans) / n_spans)
        edges = sorted({0, *inner_edges.tolist(), n_classes})
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def count(self, parameters: Floats, classes: slice | None = None) -> Array:
        """Return counts of shape (class, action, point) for parameters (point, action or cut).

        With one of `class_spans` as `classes`, it counts only the rows of those true classes.
        """
        starts = self.starts if classes is None else self.starts[classes.start : classes.stop + 1]
        is_marker = len(self.columns) == 1
        n_actions = parameters.shape[1] + is_marker
        dtype = np.uint32 if self.weights is None else np.float64
        counts = np.zeros((len(starts) - 1, n_actions, len(parameters)), dtype)
        if is_marker:
            weights = np.empty(0) if self.weights is None else self.weights
            table = np.array(parameters, order="C")
            totals = np.zeros(len(weights) + 1)
            _count_intervals(counts, self.columns[0], starts, weights, table, totals)
            return counts
        n_batches = max(math.ceil(len(parameters) / MOST_POINTS), 1)
        batch_size = math.ceil(len(parameters) / n_batches)
        is_large = len(self) >= _RANKED_ROWS and batch_size >= _RANKED_POINTS_PER_ACTION * n_actions
        if self.weights is None and is_large:
            for start in range(0, len(parameters), batch_size):
                span = slice(start, start + batch_size)
                counts[..., span] = self._count_by_ranks(starts, parameters[span])
        else:
            self._count_by_scores(counts, starts, parameters)
        return counts

    def _count_by_ranks(self, starts: Ints, parameters: Floats) -> Array:
        """Count one batch of points by `count_ranked`, and the rows near a tie by their scores."""
        ranked, left_out = count_ranked(self.columns, starts, parameters, self.multiply)
        rows = np.flatnonzero(left_out)
        if len(rows) == 0:
            return ranked
        rest = replace(
            self, columns=self.columns.take(rows, axis=1), starts=rows.searchsorted(starts)
        )
        counts = np.zeros_like(ranked)
        rest._count_by_scores(counts, rest.starts, parameters)
        return ranked + counts

    def _count_by_scores(self, counts: Array, starts: Ints, parameters: Floats) -> None:
        """Fill counts that are 0 so far, by weighing each row's scores at each point."""
        n_actions = parameters.shape[1]
        # Of many actions, rounding also passes over most, so it pays for fewer points.
        least = np.clip(10 * _ROUNDED_POINTS // n_actions, 4, _ROUNDED_POINTS)
        is_small = n_actions < _ROUNDED_ACTIONS or len(parameters) < least
        if self.weights is not None or is_small:
            self._count_exactly(counts, starts, parameters)
            return
        rows = (self.columns, *self._logs_and_leaders, starts)
        for start in range(0, len(parameters), LANES):
            span = slice(start, start + LANES)
            points = parameters[span]
            if len(points) < least or not count_rounded(counts, start, rows, points, self.multiply):
                batch = np.ascontiguousarray(counts[..., span])
                self._count_exactly(batch, starts, points)
                counts[..., span] = batch

    @cached_property
    def _logs_and_leaders(self) -> tuple[Floats, Ints]:
        """Return the log scores, of shape (row, action), and each row's argmax."""
        with np.errstate(divide="ignore"):
            logs = (np.log if self.multiply else np.positive)(self.columns.T, order="C")
        return logs, logs.argmax(axis=1)

    def _count_exactly(self, counts: Array, starts: Ints, parameters: Floats) -> None:
        weights = np.empty(0, counts.dtype) if self.weights is None else self.weights
        n_actions = parameters.shape[1]
        tile_rows = max(_TILE_CELLS // n_actions // 32 * 32, _LEAST_TILE_ROWS)
        table = np.array(parameters, order="C")
        tile = aligned_zeros(n_actions, tile_rows)
        best = aligned_zeros(tile_rows)
        winners = aligned_zeros(tile_rows, dtype=np.int64)
        sums = np.zeros(table.shape, counts.dtype)
        scratch = (tile, best, winners, sums)
        _count(counts, self.columns, starts, weights, table, self.multiply, *scratch)


@starts_in_python(lambda counts, weights: 6 * counts.size + len(weights))
@kernel
def _count_intervals(
    counts: Array, values: Floats, starts: Ints, weights: Floats, thresholds: Floats, totals: Floats
) -> None:
    """Count a marker's rows between thresholds, of shape (point, boundary).

    `totals` is room for the sums of one class's first 0, 1, 2, … weights, and starts with 0.
    """
    n_points, n_boundaries = thresholds.shape
    for true in range(len(counts)):
        start = starts[true]
        rising = values[start : starts[true + 1]]
        for row in range(len(rising) if len(weights) else 0):
            totals[row + 1] = totals[row] + weights[start + row]
        for point in range(n_points):
            low = 0
            for pred in range(n_boundaries + 1):
                is_last = pred == n_boundaries
                high = len(rising) if is_last else _n_up_to(rising, thresholds[point, pred])
                counts[true, pred, point] = (
                    totals[high] - totals[low] if len(weights) else high - low
                )
                low = high


@helper
def _n_up_to(rising: Floats, threshold: float) -> int:
    """Count the values that do not exceed the threshold, by bisection."""
    low = 0
    high = len(rising)
    while low < high:
        middle = (low + high) // 2
        if rising[middle] <= threshold:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _find_winners(
    winners: Array, best: Floats, tile: Floats, n_rows: int, point: Floats, multiply: bool
) -> None:
    """Find each row's argmax at one point, for a tile of shape (action, row).

    The rows' loop has no branches, so it vectorises. Three classes a pass save stores.
    """
    # If one class would be left for a pass of its own, class 0 is only weighed beforehand.
    first = 1 if len(point) % 3 == 1 else 0
    parameter_0 = point[0]
    for row in range(n_rows if first else 0):
        winners[row] = 0
        best[row] = tile[0, row] * parameter_0 if multiply else tile[0, row] + parameter_0
    for i in range(first, len(point), 3):
        j = min(i + 1, len(point) - 1)
        k = min(i + 2, len(point) - 1)
        parameter_i = point[i]
        parameter_j = point[j]
        parameter_k = point[k]
        for row in range(n_rows):
            top = tile[i, row] * parameter_i if multiply else tile[i, row] + parameter_i
            second = tile[j, row] * parameter_j if multiply else tile[j, row] + parameter_j
            third = tile[k, row] * parameter_k if multiply else tile[k, row] + parameter_k
            winner = j if second > top else i
            top = second if second > top else top
            winner = k if third > top else winner
            top = third if third > top else top
            if i:
                earlier = winners[row]
                earlier_top = best[row]
                winner = winner if top > earlier_top else earlier
                top = top if top > earlier_top else earlier_top
            winners[row] = winner
            best[row] = top


@starts_in_python(lambda columns, points: len(points) * (30 + columns.size / 50))
@kernel
def _count(
    counts: Array,
    columns: Floats,
    starts: Ints,
    weights: Array,
    points: Floats,
    multiply: bool,
    tile: Floats,
    best: Floats,
    winners: Ints,
    sums: Array,
) -> None:
    """Fill counts of shape (class, action, point), one cache-sized tile of rows at a time.

    The last four arrays are room to work in. `sums`, of shape (point, action), starts at 0.
    """
    n_actions, tile_rows = tile.shape
    for true in range(len(counts)):
        for start in range(starts[true], starts[true + 1], tile_rows):
            n_rows = min(tile_rows, starts[true + 1] - start)
            for j in range(n_actions):
                for row in range(n_rows):
                    tile[j, row] = columns[j, start + row]
            for point in range(len(points)):
                _find_winners(winners, best, tile, n_rows, points[point], multiply)
                if len(weights):
                    for row in range(n_rows):
                        sums[point, np.uint64(winners[row])] += weights[start + row]
                elif n_actions <= 8:
                    _tally_few(sums[point], winners, n_rows)
                else:
                    for row in range(n_rows):
                        sums[point, np.uint64(winners[row])] += 1
        for pred in range(n_actions):
            for point in range(len(points)):
                counts[true, pred, point] = sums[point, pred]
                sums[point, pred] = 0


@stands_in_for(_count)
def _count_in_numpy(
    counts: Array,
    columns: Floats,
    starts: Ints,
    weights: Array,
    points: Floats,
    multiply: bool,
    *_: Array,
) -> None:
    n_classes, n_actions = counts.shape[:2]
    rows = slice(starts[0], starts[-1])
    scores = columns[:, rows].T
    first_cells = np.arange(n_classes).repeat(np.diff(starts)) * n_actions
    for number, point in enumerate(points):
        values = scores * point if multiply else scores + point
        cells = first_cells + values.argmax(axis=1)
        sums = np.bincount(cells, weights[rows] if len(weights) else None, n_classes * n_actions)
        counts[:, :, number] = sums.reshape(n_classes, n_actions)


@helper
def _tally_few(sums: Array, winners: Array, n_rows: int) -> None:
    """Count up to 8 classes in the bytes of one word, which vectorises as a table cannot."""
    # A run of 224 rows cannot overflow a byte, and is a whole number of vectors.
    for start in range(0, n_rows, 224):
        run = winners[start : min(start + 224, n_rows)]
        packed = np.uint64(0)
        for row in range(len(run)):
            packed += np.uint64(1) << np.uint64(8 * run[row])
        for pred in range(len(sums)):
            sums[pred] += (packed >> np.uint64(8 * pred)) & np.uint64(255)
