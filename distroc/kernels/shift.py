"""The shift table: on evenly spaced log axes, a row is one corner per class.

Class j at index a beats class k at index b exactly when b - a <= lead[j, k], an integer that
depends on the row alone. So as j's index rises, its corner moves along the diagonal. A row is
entered where j first wins, and one pass slides all rows' corners together.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import kernel

_ROUNDING = 16 * float(np.finfo(np.float64).eps)  # covers a log, a product and a few sums
_MOST_SLACK = 1e-3  # of a step; beyond it, too many rows would be near a tie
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
        """`None` unless all axes are evenly spaced by one step."""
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
    left_out = _enter(corners, codes, log_scores, weights, lengths, strides, *fit)
    last = len(lengths) - 1
    lines = np.indices(lengths[:last].tolist()).reshape(last, -1)
    tops = lengths[:last, None] - 1
    successors = (np.minimum(lines + 1, tops) * strides[:last, None]).sum(axis=0)
    for j in np.flatnonzero(lengths > 1):
        targets = successors if j == last else np.where(lines[j] == tops[j], -1, successors)
        for plane in corners[:, j]:
            _slide(plane, targets, lengths[last], j != last)
    return left_out


@kernel
def _enter(
    corners: Array,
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
) -> Bools:
    n_classes = len(lengths)
    per_step = 1 / step
    left_out = np.zeros(len(codes), np.bool_)
    lead = np.zeros((n_classes, n_classes), np.int64)
    doubt = np.empty(n_classes)
    for row in range(len(codes)):
        highest = -np.inf
        for k in range(n_classes):
            score = log_scores[row, k]
            highest = max(highest, score)
            doubt[k] = abs(score) * _ROUNDING * per_step if score > -np.inf else 0.0
        doubtful = not lowest_safe <= highest <= highest_safe
        for j in range(n_classes):
            for k in range(j + 1, n_classes):
                gap = (log_scores[row, j] - log_scores[row, k] + origins[j] - origins[k]) * per_step
                if np.isnan(gap):  # both scores are -inf, so a third class beats them
                    gap = 0.5
                margin = slack + doubt[j] + doubt[k]
                below = int(np.floor(min(max(gap - margin, -lengths[j]), lengths[k])))
                above = int(np.floor(min(max(gap + margin, -lengths[j]), lengths[k])))
                doubtful |= below != above
                lead[j, k] = below
                lead[k, j] = -1 - below
        if doubtful:
            left_out[row] = True
            continue
        for j in range(n_classes):
            first = 0
            for k in range(n_classes):
                first = max(first, -lead[j, k])
            if first < lengths[j]:
                point = 0
                for k in range(n_classes):
                    point += min(first + lead[j, k], lengths[k] - 1) * strides[k]
                corners[codes[row], j, point] += weights[row]
    return left_out


@kernel
def _slide(plane: Array, targets: Ints, length: int, keep_last: bool) -> None:
    """Add each line, moved up by one, to the line that starts at its target.

    A corner at the top of another class's axis stays there. At the top of its own, it ends.
    """
    for line in range(len(targets)):
        if targets[line] < 0:
            continue
        # Unsigned indices spare the check for negative ones, so that the loop vectorises.
        source, target = np.uint64(line * length), np.uint64(targets[line] + 1)
        for i in range(np.uint64(length - 1)):
            plane[target + i] += plane[source + i]
        if keep_last:
            plane[targets[line] + length - 1] += plane[(line + 1) * length - 1]
