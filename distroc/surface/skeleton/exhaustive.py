"""Every distinct point of a surface, where they are few enough to list.

The offsets that give the same decisions form a *cell*, where offset j − offset i < limit[i, j].
The numbers of rows that each class is given tell the cells apart. Crossing a wall moves the rows
that tie there, and such steps lead to every cell.

`kernels/branching.py` has such limits too, but it halves regions to find one cell, and lists none.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.kernels.arrays import Bools, Floats, Ints
from distroc.surface.skeleton.proposals import cuts_between

_MOST_WORK = 2**27  # cells × the numbers that describe one
_BATCH_NUMBERS = 2**20
_ROUNDING = 1e-13  # equal ratios can have unequal logs
_MOST_SPREAD = 1e7  # of scales, beyond which rounding would swallow real cells
_MOST_LOG_RATIO = 600  # of weights


def cells_fit(n_rows: int, n_classes: int, most_points: int) -> bool:
    """Tell whether all cells are sure to fit `most_points`, and can be listed in seconds."""
    most = min(most_points, _MOST_WORK // (n_classes * (n_rows + n_classes**2)))
    return n_rows < most and math.comb(n_rows + n_classes - 1, n_classes - 1) <= most


def cell_points(kind: ScoreKind, values: Floats) -> Floats | None:
    """List equal weights, and a point in each other cell, for scores of shape (n_rows, C).

    Return `None` if the scores are too extreme to tell the cells apart.
    """
    n_classes = values.shape[1]
    logs = kind.logs(values)
    can_move = np.isfinite(logs.max(axis=1))
    values = values[can_move]
    logs = logs[can_move]
    is_finite = np.isfinite(logs)
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = logs.max(axis=1, keepdims=True) - logs
        gaps = gaps[is_finite & (gaps > 0)]
        if len(gaps) == 0:
            return None
        # Every cell has a part within this reach. Zeros can chain one class behind another.
        reach = gaps.max() * (2 if is_finite.all() else n_classes)
        least_scale = 1.0 if kind.multiplies else 0.0
        scale = max(reach, np.abs(logs[is_finite]).max(), least_scale)
        gaps_are_distinct = np.quantile(gaps, 0.1) > scale / _MOST_SPREAD
    if not gaps_are_distinct or scale > 1e290:
        return None
    if kind.multiplies and reach > _MOST_LOG_RATIO:
        return None

    centres = _find_cells(logs, reach, _ROUNDING * scale)
    centres.pop(_cell_key(kind.argmax(values), n_classes), None)  # equal weights stand for it
    offsets = np.reshape(list(centres.values()), (-1, n_classes))
    return np.concatenate([kind.plain(n_classes)[None], kind.from_offsets(offsets)])


def _cell_key(decisions: Ints, n_classes: int) -> bytes:
    return np.bincount(decisions, minlength=n_classes).tobytes()


def _find_cells(logs: Floats, reach: float, rounding: float) -> dict[bytes, Floats]:
    """Map each cell's key to offsets inside it, by a breadth-first search across the walls."""
    n_rows, n_classes = logs.shape
    batch_size = max(_BATCH_NUMBERS // (n_classes * (n_rows + n_classes**2)), 1)
    untied_offsets = np.random.default_rng(0).random(n_classes) * reach / 4
    first_decisions = (logs + untied_offsets).argmax(axis=1).astype(np.uint16)
    queue = [first_decisions]
    seen = {_cell_key(first_decisions, n_classes)}
    centres = {}
    while queue:
        batch = np.array(queue[:batch_size])  # the decisions, of shape (n_cells, n_rows)
        queue = queue[batch_size:]
        # The lead of each row's decision over each class, of shape (n_cells, n_rows, C).
        margins = logs[np.arange(n_rows), batch][..., None] - logs
        limits = np.empty((len(batch), n_classes, n_classes))
        for k in range(n_classes):
            limits[:, k] = margins.min(axis=1, where=(batch == k)[..., None], initial=reach)
        tightest, is_wall = _tighten(limits, rounding)

        for cell, decisions in enumerate(batch):
            # The rows of the tightest limits are corners of the cell, and their mean is inside.
            centres[_cell_key(decisions, n_classes)] = tightest[cell].mean(axis=0)
            for old, new in np.argwhere(is_wall[cell] & (limits[cell] < reach)):
                is_tied = margins[cell, :, new] <= limits[cell, old, new] + rounding
                neighbour = decisions.copy()
                neighbour[is_tied & (decisions == old)] = new
                key = _cell_key(neighbour, n_classes)
                if key not in seen:
                    seen.add(key)
                    queue.append(neighbour)
    return centres


def _tighten(limits: Floats, rounding: float) -> tuple[Floats, Bools]:
    """Tighten limits of shape (n_cells, C, C) to their shortest paths, by Floyd and Warshall.

    Also mark each cell's walls: the limits that no path through a third class implies.
    """
    diagonal = np.eye(limits.shape[1], dtype=bool)
    tightest = np.where(diagonal, np.inf, limits)
    for k in range(len(diagonal)):
        tightest = np.minimum(tightest, tightest[:, :, k, None] + tightest[:, None, k])
        tightest[:, diagonal] = np.inf
    by_chain = (tightest[..., None] + tightest[:, None]).min(axis=2)
    return np.where(diagonal, 0, tightest), ~diagonal & (limits < by_chain - rounding)


def complete_points(rows: ScoredRows, most_points: int) -> Floats | None:
    """List every distinct point of two classes or of a marker.

    Return `None` for other scores, or if there are more than `most_points`.
    """
    width = len(rows.labels) - 1
    if rows.kind.has_columns and width > 1:
        return None
    merge = partial(_distinct, most_points + 2)
    ties = rows.shards.aggregate("ties", _ties, merge, rows.kind, merge).unwrap()
    cuts = cuts_between(ties)
    if math.comb(len(cuts) + width - 1, width) > most_points:
        return None
    if not rows.kind.has_columns:
        return np.array(list(combinations_with_replacement(cuts, width)))
    # Equal weights come first, in place of their gap's own cut.
    cuts = np.append(0, np.delete(cuts, ties.searchsorted(0, side="right")))
    return rows.kind.from_offsets(np.column_stack([cuts, np.zeros_like(cuts)]))


def _ties(rows: Rows, kind: ScoreKind, distinct: Callable[[list[Floats]], Floats]) -> Floats:
    """Find the distinct values at which a threshold changes the decision of some row."""
    values = rows.values if rows.weights is None else rows.values[rows.weights > 0]
    if kind.has_columns:
        logs = kind.logs(values)
        with np.errstate(invalid="ignore", over="ignore"):
            values = logs[:, 1] - logs[:, 0]
    return distinct([values[np.isfinite(values)]])


def _distinct(most: int, parts: list[Floats]) -> Floats:
    return np.unique(np.concatenate(parts))[:most]
