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
from distroc.data.scores import ScoredRows
from distroc.kernels.arrays import Bools, Floats, Ints
from distroc.surface.skeleton.proposals import cuts_between

_MOST_WORK = 2**27  # cells × the numbers that describe one
_BATCH_NUMBERS = 2**20
_ROUNDING = 1e-13  # equal ratios can have unequal logs
_MOST_SPREAD = 1e7  # of scales, beyond which rounding would swallow real cells
_MOST_LOG_RATIO = 600  # of weights


def cells_fit(n_rows: int, n_classes: int, most_points: int) -> bool:
    most = min(most_points, _MOST_WORK // (n_classes * (n_rows + n_classes**2)))
    return n_rows < most and math.comb(n_rows + n_classes - 1, n_classes - 1) <= most


def cell_points(kind: ScoreKind, values: Floats) -> Floats | None:
    """Equal weights, and a point in each other cell; or `None` if the scores are too extreme."""
    logs, n_classes = kind.logs(values), values.shape[1]
    movable = np.isfinite(logs.max(axis=1))
    values, logs = values[movable], logs[movable]
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = logs.max(axis=1, keepdims=True) - logs
        steps = gaps[np.isfinite(logs) & (gaps > 0)]
        if not len(steps):
            return None
        # Every cell has a part within this reach. Zeros can chain one class behind another.
        reach = steps.max() * (2 if np.isfinite(logs).all() else n_classes)
        size = max(reach, np.abs(logs[np.isfinite(logs)]).max(), float(kind.multiplies))
        if not size / _MOST_SPREAD < np.quantile(steps, 0.1) or size > 1e290:
            return None
    if kind.multiplies and reach > _MOST_LOG_RATIO:
        return None

    cells, plain = _walk(logs, reach, _ROUNDING * size), kind.plain(n_classes)
    cells.pop(_name(kind.argmax(values), n_classes), None)
    offsets = np.reshape(list(cells.values()), (-1, n_classes))
    return np.concatenate([plain[None], kind.from_offsets(offsets)])


def _name(decisions: Ints, n_classes: int) -> bytes:
    return np.bincount(decisions, minlength=n_classes).tobytes()


def _walk(logs: Floats, reach: float, rounding: float) -> dict[bytes, Floats]:
    """The middle of each cell, by name."""
    n_rows, n_classes = logs.shape
    off_ties = np.random.default_rng(0).random(n_classes) * reach / 4
    waiting = [(logs + off_ties).argmax(axis=1).astype(np.uint16)]
    seen, middles = {_name(waiting[0], n_classes)}, {}
    size = max(_BATCH_NUMBERS // (n_classes * (n_rows + n_classes**2)), 1)
    while waiting:
        batch, waiting = np.array(waiting[:size]), waiting[size:]
        margins = logs[np.arange(n_rows), batch][..., None] - logs  # over (cell, row, class)
        limits = np.stack(
            [
                margins.min(axis=1, where=(batch == k)[..., None], initial=reach)
                for k in range(n_classes)
            ],
            axis=1,
        )
        tightest, walls = _tighten(limits, rounding)
        for cell, decisions in enumerate(batch):
            # The rows of the tightest limits are corners of the cell, and their mean is inside.
            middles[_name(decisions, n_classes)] = tightest[cell].mean(axis=0)
            for old, new in np.argwhere(walls[cell] & (limits[cell] < reach)):
                tied = margins[cell, :, new] <= limits[cell, old, new] + rounding
                moved = decisions.copy()
                moved[tied & (decisions == old)] = new
                if (name := _name(moved, n_classes)) not in seen:
                    seen.add(name)
                    waiting.append(moved)
    return middles


def _tighten(limits: Floats, rounding: float) -> tuple[Floats, Bools]:
    """The limits as chains of them imply, and those that no chain implies: the cell's walls."""
    diagonal = np.eye(limits.shape[1], dtype=bool)
    tightest = np.where(diagonal, np.inf, limits)
    for k in range(len(diagonal)):
        tightest = np.minimum(tightest, tightest[:, :, k, None] + tightest[:, None, k])
        tightest[:, diagonal] = np.inf
    by_chain = (tightest[..., None] + tightest[:, None]).min(axis=2)
    return np.where(diagonal, 0, tightest), ~diagonal & (limits < by_chain - rounding)


def complete_points(rows: ScoredRows, most_points: int) -> Floats | None:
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
    values = rows.values if rows.weights is None else rows.values[rows.weights > 0]
    if kind.has_columns:
        logs = kind.logs(values)
        with np.errstate(invalid="ignore", over="ignore"):
            values = logs[:, 1] - logs[:, 0]
    return distinct([values[np.isfinite(values)]])


def _distinct(most: int, parts: list[Floats]) -> Floats:
    return np.unique(np.concatenate(parts))[:most]
