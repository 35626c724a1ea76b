"""The shift table: on evenly spaced log axes, a row is one corner per class.

Class j at index a beats class k at index b exactly when b - a <= lead[j, k], an integer that
depends on the row alone. So as j's index rises, its corner moves along the diagonal. A row is
entered where j first wins, and one pass slides all rows' corners together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.counting.scratch import aligned_zeros

_ROUNDING = 16 * float(np.finfo(np.float64).eps)  # covers a log, a product and a few sums
_MOST_SLACK = 1e-3  # of a step; beyond it, too many rows would be near a tie
_TILE = 256
_SAFE_LOG = 700.0  # products within e^±700 neither overflow nor lose precision


@dataclass(frozen=True)
class Lattice:
    """Log axes as `origins[k] + step * index`, true to within `slack` steps."""

    origins: Floats
    step: float
    slack: float
    safe_scores: tuple[float, float]  # where a row's highest log score must lie

    @classmethod
    def fit(cls, axes: Sequence[Floats], multiply: bool) -> "Lattice | None":
        """Fit a lattice, or return `None` unless all axes are evenly spaced by one step."""
        logs = [np.log(axis) if multiply else axis for axis in axes]
        longest = max(logs, key=len)
        step = float(longest[-1] - longest[0]) / max(len(longest) - 1, 1)
        drift = max(np.abs(log - log[0] - step * np.arange(len(log))).max() for log in logs)
        reach = max(np.abs(log).max() for log in logs)
        error = 2 * drift + 2 * _ROUNDING * (1 + reach)
        if error >= _MOST_SLACK * step:
            return None
        safe = (reach - _SAFE_LOG, _SAFE_LOG - reach) if multiply else (-np.inf, np.inf)
        return cls(np.array([log[0] for log in logs]), step, error / step, safe)


def shift(
    corners: Array,
    codes: Ints,
    log_scores: Floats,
    weights: Array,
    lattice: Lattice,
    lengths: Ints,
    strides: Ints,
) -> Bools:
    """Fill an empty corner table. Returns the rows left out, as within rounding of a tie.

    Every row must have a finite highest score.
    """
    fit = (lattice.origins, lattice.step, lattice.slack, *lattice.safe_scores)
    left_out = np.empty(len(codes), np.bool_)
    scores = aligned_zeros(len(lengths), _TILE)
    leads = aligned_zeros(len(lengths), len(lengths), _TILE)
    scratch = (scores, leads, *aligned_zeros(3, _TILE))
    _enter(corners, left_out, codes, log_scores, weights, lengths, strides, *fit, *scratch)
    last = len(lengths) - 1
    lines = np.indices(lengths[:last].tolist()).reshape(last, -1)
    tops = lengths[:last, None] - 1
    successors = (np.minimum(lines + 1, tops) * strides[:last, None]).sum(axis=0)
    for j in np.flatnonzero(lengths > 1).tolist():
        targets = successors if j == last else np.where(lines[j] == tops[j], -1, successors)
        _slide(corners, j, targets, lengths[last], j != last)
    return left_out


@kernel
def _enter(
    corners: Array,
    left_out: Bools,
    codes: Ints,
    log_scores: Floats,
    weights: Array,
    lengths: Ints,
    strides: Ints,
    origins: Floats,
    step: float,
    slack: float,
    lowest_safe: float,
    highest_safe: float,
    scores: Floats,
    leads: Floats,
    doubts: Floats,
    firsts: Floats,
    points: Floats,
) -> None:
    """Enter each row where each class first wins it, and flag the rows too near a tie.

    Rows go through in tiles, laid out by class, so that each helper's loop vectorises. The last
    five arrays are room for one tile.
    """
    n_classes = len(lengths)
    for start in range(0, len(codes), _TILE):
        size = min(_TILE, len(codes) - start)
        for r in range(size):
            highest = -np.inf
            for k in range(n_classes):
                scores[k, r] = log_scores[start + r, k]
                highest = max(highest, scores[k, r])
            doubts[r] = (highest < lowest_safe) | (highest > highest_safe)
        for j in range(n_classes):
            for k in range(j + 1, n_classes):
                pair = (origins[j] - origins[k], float(-lengths[j]), float(lengths[k]))
                _find_leads(scores[j], scores[k], leads[j, k], doubts, step, slack, *pair)
                for r in range(_TILE):
                    leads[k, j, r] = -1 - leads[j, k, r]
        for j in range(n_classes):
            _find_entries(leads[j], lengths, strides, firsts, points)
            for r in range(size):
                if doubts[r] == 0 and firsts[r] < lengths[j]:
                    corners[codes[start + r], j, int(points[r])] += weights[start + r]
        for r in range(size):
            left_out[start + r] = doubts[r] > 0


@helper
def _find_leads(
    scores: Floats,
    other_scores: Floats,
    leads: Floats,
    doubts: Floats,
    step: float,
    slack: float,
    head_start: float,
    least: float,
    most: float,
) -> None:
    """Find one class's lead over another by row. Add a doubt where rounding could alter it."""
    per_step = 1 / step
    for r in range(_TILE):
        gap = (scores[r] - other_scores[r] + head_start) * per_step
        gap = gap if gap == gap else 0.5  # both scores are -inf, so a third class beats them
        size = max(abs(scores[r]), abs(other_scores[r]))
        margin = slack + (2 * _ROUNDING * per_step * size if size < np.inf else 0.0)
        leads[r] = np.floor(min(max(gap - margin, least), most))
        doubts[r] += np.floor(min(max(gap + margin, least), most)) - leads[r]


@helper
def _find_entries(
    leads: Floats, lengths: Ints, strides: Ints, firsts: Floats, points: Floats
) -> None:
    """Find, for each row, the first index at which a class wins, and its corner there."""
    for r in range(_TILE):
        firsts[r] = points[r] = 0.0
    for k in range(len(lengths)):
        for r in range(_TILE):
            firsts[r] = max(firsts[r], -leads[k, r])
    for k in range(len(lengths)):
        top = float(lengths[k] - 1)
        stride = float(strides[k])
        for r in range(_TILE):
            points[r] += min(firsts[r] + leads[k, r], top) * stride


@kernel
def _slide(corners: Array, pred: int, targets: Ints, length: int, keep_last: bool) -> None:
    """Add each line of a predicted class, moved up by one, to the line that starts at its target.

    A corner at the top of another class's axis stays there. At the top of its own, it ends.
    """
    for true in range(len(corners)):
        plane = corners[true, pred]
        for line in range(len(targets)):
            if targets[line] < 0:
                continue
            # Unsigned indices spare the check for negative ones, so that the loop vectorises.
            source = np.uint64(line * length)
            target = np.uint64(targets[line] + 1)
            for i in range(np.uint64(length - 1)):
                plane[target + i] += plane[source + i]
            if keep_last:
                plane[targets[line] + length - 1] += plane[(line + 1) * length - 1]
