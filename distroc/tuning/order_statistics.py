"""Offsets that guarantee several recall floors, from order statistics. No row is spent on tuning.

Take a class's n rows, and cut off the m that are most in danger of going to another class, one
rival class after another. What is cut off then has at most a Beta(m, n + 1 - m) share of the class
(Tukey 1947, statistically equivalent blocks). So offsets under which no rival wins inside the cuts
keep the floor.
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
    """Return how many of a class's rows may be cut off, so that its floor fails at this level."""
    from scipy.stats import binom

    return int(binom.ppf(level, int(n_rows), 1 - floor))


def safe_offsets(
    kind: ScoreKind, rows: Rows, floors: Mapping[int, float], level: float
) -> Floats | None:
    """Return the least offsets that keep each floor but for the chance `level`, if any do.

    The rows' weights are whole numbers.
    """
    logs = kind.finite_logs(rows.values)
    # No offset can overturn a row with an infinite score, so it counts as lost.
    fixed_rows = np.flatnonzero(np.isinf(logs.max(axis=1)))
    logs = centred(logs)
    logs[fixed_rows] = 0
    logs[fixed_rows, rows.codes[fixed_rows]] = -np.inf

    # The rivals are the classes with a floor, and then the best of all other classes.
    floored = list(floors)
    rest = np.delete(logs, floored, axis=1).max(axis=1, initial=-np.inf)
    rivals = np.column_stack([logs[:, floored], rest]).clip(min=-_FARTHEST)
    has_rest = len(floored) < logs.shape[1]
    leads = np.empty((len(floored), len(floored) + 1))
    for index, (true, floor) in enumerate(floors.items()):
        is_member = rows.codes == true
        weights = rows.frequencies[is_member]
        n_cut = n_cuts(weights.sum(), floor, level)
        leads[index] = _needed_leads(rivals[is_member], weights, index, n_cut, has_rest)
    if np.isposinf(leads).any():
        return None
    leads += 1e-9 * (1 + np.abs(leads).clip(max=_FARTHEST))  # so that ties go to the class

    # The least offsets are the longest paths through the leads. In a cycle they keep growing.
    offsets = leads[:, -1].clip(min=0)
    for _ in floors:
        previous = offsets
        offsets = np.maximum(offsets, (leads[:, :-1] + offsets).max(axis=1))
    if (offsets > previous).any() or offsets.max() >= _FARTHEST / 2:
        return None
    return np.bincount(floored, offsets, logs.shape[1]).astype(np.float64)


def _needed_leads(logs: Floats, weights: Floats, true: int, n_cut: int, has_rest: bool) -> Floats:
    """Return by how much one class's offset must exceed each rival's, given that class's rows."""
    n_floored = logs.shape[1] - 1
    n_against_rest = max(int(_SHARE_OF_REST * n_cut), 1) if has_rest else 0
    even_shares = np.diff(np.linspace(0, n_cut - n_against_rest, n_floored).astype(int))
    rivals = [rival for rival in range(n_floored) if rival != true]
    cuts = dict(zip(rivals, even_shares, strict=True))
    if has_rest:
        cuts[n_floored] = n_against_rest

    leads = np.full(logs.shape[1], -np.inf)
    for rival, size in cuts.items():
        if size < 1:
            return np.full(logs.shape[1], np.inf)
        dangers = logs[:, rival] - logs[:, true]
        order = np.argsort(-dangers, kind="stable")
        cumulated = weights[order].cumsum()
        leads[rival] = dangers[order[cumulated.searchsorted(size)]]
        weights[order] = np.minimum(weights[order], (cumulated - size).clip(min=0))
    return leads
