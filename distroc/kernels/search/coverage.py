"""Greedy choices of the points that add most to a surface.

A point's gain can only fall as others are chosen, so a stale gain is a bound, and only the
highest is ever brought up to date.
"""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import kernel
from distroc.kernels.geometry.dominance import Tree

_MOST_POWER = 8  # beyond it, a few rays would outweigh all others
_ROUNDING = 1e-12


def pick_by_rays(recalls: Floats, factors: Floats, reaches: Floats, n_points: int) -> Ints:
    """Those that add most volume, given how far each ray reaches so far."""
    # Rays that end near each other form a group, which most points cannot reach at all.
    ends = Tree.of(-reaches[:, None] / factors, np.arange(len(factors)))
    floors, power = -ends.tops[len(ends.tops) // 2 :], min(recalls.shape[1], _MOST_POWER)
    return _pick(recalls, factors[ends.ranks], floors, reaches[ends.ranks], power, n_points)


def pick_by_costs(costs: Array, cheapest: Array, n_points: int) -> Ints:
    """Those that lower the costs most, each relative to its lowest so far."""
    scale, none = np.maximum(cheapest, 1e-9).astype(np.float64), np.empty((0, 0))
    return _pick(-costs / scale, none, none, -cheapest / scale, 0, n_points)


@kernel
def _cost_gain(merits: Floats, best: Floats, commit: bool) -> float:
    gain = 0.0
    for probe in range(len(best)):
        if merits[probe] > best[probe] + _ROUNDING:
            gain += merits[probe] - best[probe]
            best[probe] = merits[probe] if commit else best[probe]
    return gain


@kernel
def _volume_gain(
    recalls: Floats, factors: Floats, floors: Floats, reaches: Floats, power: int, commit: bool
) -> float:
    gain, n_rays, n_groups = 0.0, len(factors), len(floors)
    for group in range(n_groups):
        reached = True
        for k in range(len(recalls)):
            reached &= recalls[k] > floors[group, k]
        if not reached:
            continue
        for ray in range(group * n_rays // n_groups, (group + 1) * n_rays // n_groups):
            reach = np.inf
            for k in range(len(recalls)):
                reach = min(reach, recalls[k] * factors[ray, k])
            if reach > reaches[ray] + _ROUNDING:
                gain += reach**power - reaches[ray] ** power
                reaches[ray] = reach if commit else reaches[ray]
    return gain


@kernel
def _pick(
    values: Floats, factors: Floats, floors: Floats, best: Floats, power: int, n_points: int
) -> Ints:
    def gain_of(point: int, commit: bool) -> float:
        if power:
            return _volume_gain(values[point], factors, floors, best, power, commit)
        return _cost_gain(values[point], best, commit)

    gains = np.array([gain_of(point, False) for point in range(len(values))])
    hopeful = np.flatnonzero(gains > 0)
    gains = gains[hopeful]
    chosen, n_chosen = np.empty(n_points, np.int64), 0
    while n_chosen < n_points and len(gains):
        top = gains.argmax()
        if gains[top] <= 0:
            break
        gain = gain_of(hopeful[top], False)
        if gain == gains[top]:
            gain_of(hopeful[top], True)
            chosen[n_chosen], gain, n_chosen = hopeful[top], 0.0, n_chosen + 1
        gains[top] = gain
    return chosen[:n_chosen]
