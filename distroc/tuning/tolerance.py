"""Offsets that guarantee several recall floors, from order statistics. No row is spent on tuning.

Of a class's n rows, cut off the m that are most in danger, against one rival after another. What is
cut off then has at most a Beta(m, n + 1 - m) share of the class (Tukey 1947, statistically
equivalent blocks). So offsets under which no rival wins inside the cuts keep the floor.
"""

from collections.abc import Mapping

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred

_SHARE_OF_REST = 0.1  # of the cuts, against all classes without a floor. They only save cost
_FARTHEST = 1e6


def n_cuts(n_rows: float, floor: float, level: float) -> int:
    from scipy.stats import binom

    return int(binom.ppf(level, int(n_rows), 1 - floor))


def safe_offsets(
    kind: ScoreKind, rows: Rows, floors: Mapping[int, float], level: float
) -> Floats | None:
    """The least that keep each floor but for the chance `level`, if there are any.

    The rows' weights are whole numbers.
    """
    logs, floored = kind.finite_logs(rows.values), list(floors)
    fixed, logs = np.flatnonzero(np.isinf(logs.max(axis=1))), centred(logs)
    logs[fixed] = 0  # no offset can overturn such a row, so it counts as lost
    logs[fixed, rows.codes[fixed]] = -np.inf
    rest = np.delete(logs, floored, axis=1).max(axis=1, initial=-np.inf)
    rivals = np.column_stack([logs[:, floored], rest]).clip(min=-_FARTHEST)
    leads = np.full((len(floored), len(floored) + 1), -np.inf)  # each class needs over each rival
    for at, (true, floor) in enumerate(floors.items()):
        own, weights = rivals[rows.codes == true], rows.frequencies[rows.codes == true]
        n = n_cuts(weights.sum(), floor, level)
        n_rest = max(int(_SHARE_OF_REST * n), 1) * (len(floored) < logs.shape[1])
        cuts = np.insert(np.diff(np.linspace(0, n - n_rest, len(floored)).astype(int)), at, 0)
        for rival, size in enumerate([*cuts, n_rest]):
            if rival == at or (rival == len(floored) and not n_rest):
                continue
            if size < 1:
                return None
            dangers = own[:, rival] - own[:, at]
            order = np.argsort(-dangers, kind="stable")
            reached = weights[order].cumsum()
            leads[at, rival] = dangers[order[reached.searchsorted(size)]]
            weights[order] = np.minimum(weights[order], (reached - size).clip(min=0))
    leads += 1e-9 * (1 + np.abs(leads).clip(max=_FARTHEST))  # so that ties go to the class
    least = leads[:, -1].clip(min=0)
    for _ in floors:  # the longest paths; in a circle they would keep growing
        least, before = np.maximum(least, (leads[:, :-1] + least).max(axis=1)), least
    if (least > before).any() or least.max() >= _FARTHEST / 2:
        return None
    return np.bincount(floored, least, logs.shape[1]).astype(np.float64)
