"""Each label's candidate thresholds, with their counts, from one sort of its scores."""

from dataclasses import dataclass

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.multilabel.counts import Counts
from distroc.multilabel.goal import Floor, LabelGoal
from distroc.multilabel.inputs import LabelledRows
from distroc.parallel.threads import map_in_threads

_GROWTH = 1.02  # of the number of predicted rows, from one candidate to the next
_LABELS_AT_ONCE = 16  # whose scores lie side by side in a line of the processor's cache
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Candidates:
    """Falling thresholds of shape (labels, candidates). The first switches its label off.

    The last predicts every row. A candidate may repeat the one before it.
    """

    thresholds: Floats
    counts: Counts
    typical_scores: Floats  # the median of the rows that each candidate adds to the one before

    def of_label(self, at: int) -> Counts:
        counts = self.counts
        return Counts(counts.hits[at], counts.predicted[at], counts.positives[at], counts.n_rows)


def find_candidates(rows: LabelledRows, goal: LabelGoal) -> Candidates:
    """Sort each label's scores, and count the rows at or above each of its candidates."""
    n_rows, n_labels = rows.scores.shape
    grid = _grid(n_rows)

    def of_block(start: int) -> list[tuple[Array, ...]]:
        block = slice(start, start + _LABELS_AT_ONCE)
        found = []
        for scores, truth, floors in zip(
            _transposed(rows.scores[:, block]),
            _transposed(rows.truth[:, block]),
            goal.floors[block],
            strict=True,
        ):
            positive_scores = np.sort(scores[truth])
            scores.sort()
            sizes = grid
            # A guarantee's candidates must not depend on the truth.
            if goal.confidence is None:
                sizes = np.sort(np.append(grid, _exact_sizes(scores, positive_scores, floors)))
            found.append(_cut(scores, positive_scores, sizes))
        return found

    blocks = map_in_threads(of_block, range(0, n_labels, _LABELS_AT_ONCE))
    by_label = [found for block in blocks for found in block]
    thresholds, hits, predicted, typical_scores = map(np.stack, zip(*by_label, strict=True))
    return Candidates(thresholds, Counts(hits, predicted, hits[:, -1:], n_rows), typical_scores)


def _grid(n_rows: int) -> Ints:
    """Return rising numbers of rows to predict, from 1 to all. They are densest at both ends."""
    n_steps = int(np.log(n_rows) / np.log(_GROWTH)) + 2
    sizes = np.geomspace(1, n_rows, n_steps).round().astype(np.int64)
    left_out = sizes[sizes < n_rows / 2][::4]
    return np.union1d(sizes, n_rows - left_out)


def _transposed(table: Array) -> Array:
    """Copy columns into rows, in tiles that fit the processor's cache."""
    result = np.empty(table.shape[::-1], table.dtype)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        result[:, start : start + _ROWS_AT_ONCE] = table[start : start + _ROWS_AT_ONCE].T
    return result


def _n_at_least(sorted_scores: Array, values: Array) -> Ints:
    return len(sorted_scores) - sorted_scores.searchsorted(values)


def _exact_sizes(scores: Array, positive_scores: Array, floors: tuple[Floor, ...]) -> Ints:
    """Return three numbers of predicted rows that a grid may miss.

    They are the fewest and the most that keep the floors, and the number of positives, which is
    best where the scores separate them. For the floors, only the positives' scores need a trial,
    because a further negative row improves no measure.
    """
    n_positives = max(len(positive_scores), 1)
    hits = _n_at_least(positive_scores, positive_scores)
    predicted = _n_at_least(scores, positive_scores)
    counts = Counts(hits, predicted, np.array(len(positive_scores)), len(scores))
    is_feasible = np.ones(len(predicted), dtype=bool)
    for floor in floors:
        is_feasible &= floor.holds(counts)
    if not floors or not is_feasible.any():
        return np.full(3, n_positives)
    feasible = predicted[is_feasible]
    return np.array([feasible[-1], feasible[0], n_positives])


def _cut(scores: Array, positive_scores: Array, sizes: Ints) -> tuple[Array, ...]:
    """Return the thresholds, hits, predicted rows and typical scores of one label.

    Both arrays of scores are sorted. Each cut takes the top `sizes` rows, and any tied with them.
    """
    n_rows = len(scores)
    lowest_taken = scores[n_rows - sizes]
    predicted = np.append(0, _n_at_least(scores, lowest_taken))
    hits = np.append(0, _n_at_least(positive_scores, lowest_taken))

    above = lowest_taken.astype(np.float64)
    below = scores[(n_rows - predicted[1:] - 1).clip(min=0)].astype(np.float64)
    halfway = above / 2 + below / 2
    thresholds = np.where(halfway > below, halfway, above)  # adjacent floats have no halfway

    middle_ranks = (predicted[:-1] + predicted[1:] + 1) // 2
    typical_scores = scores[n_rows - np.append(1, middle_ranks)].astype(np.float64)
    return np.append(np.inf, thresholds), hits, predicted, typical_scores
