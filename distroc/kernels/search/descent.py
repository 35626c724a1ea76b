"""Exact line searches over class offsets, and a descent with restarts for linear goals.

A line raises the offsets of a *group* of classes together. Each row then passes, at its *tie*, from
its best class outside the group to its best class inside. `logs` is over (row, class).
"""

# ruff: noqa: NPY002 (in a kernel, np.random is numba's own, and private to the thread)

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel

_HALF = 256  # buckets on each side of 0: eight to an octave, up to 2¹² times the scale
_ROUNDING = 1e-13


@kernel
def line_events(logs: Floats, offsets: Floats, group: Bools) -> tuple[Floats, Ints, Ints]:
    """Find each row's tie, and its class below and above the tie. Each has shape (row,)."""
    ties = np.empty(len(logs))
    below = np.zeros(len(logs), np.int64)
    above = np.zeros(len(logs), np.int64)
    for row in range(len(logs)):
        outside = inside = -np.inf
        for k in range(logs.shape[1]):
            value = logs[row, k] + offsets[k]
            if group[k] and value > inside:
                inside = value
                above[row] = k
            elif not group[k] and value > outside:
                outside = value
                below[row] = k
        ties[row] = outside - inside
    return ties, below, above


@helper
def _rank(logs: Floats, offsets: Floats, row: int, leaders: Ints, values: Floats) -> None:
    """Find a row's two highest classes."""
    first = 0
    second = 1
    top = -np.inf
    runner_up = -np.inf
    for k in range(logs.shape[1]):
        value = logs[row, k] + offsets[k]
        # These selects compile without branches, which would be mispredicted.
        second = k if value > runner_up else second
        second = first if value > top else second
        runner_up = max(runner_up, min(value, top))
        first = k if value > top else first
        top = max(top, value)
    leaders[row, 0] = first
    leaders[row, 1] = second
    values[row, 0] = top
    values[row, 1] = runner_up


@helper
def _sort_by(order: Ints, keys: Floats) -> None:
    """Sort `order` by Shellsort. numba's sort would add seconds to the compilation."""
    gap = len(order)
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for index in range(gap, len(order)):
            moved = order[index]
            position = index
            while position >= gap and keys[order[position - gap]] > keys[moved]:
                order[position] = order[position - gap]
                position = position - gap
            order[position] = moved


@kernel
def _best_shift(ties: Floats, changes: Floats, scale: float, tolerance: float) -> float:
    """Find the middle of the gap with the least sum of changes below it; 0 if none is better.

    Ties go into buckets by the leading bits of their size. Only a bucket that could hold a better
    gap than those between buckets is sorted.
    """
    sums = np.zeros(2 * _HALF)
    falls = np.zeros(2 * _HALF)
    lows = np.full(2 * _HALF, np.inf)
    highs = np.full(2 * _HALF, -np.inf)
    buckets = np.empty(len(ties), np.uint16)
    bits = ties.view(np.int64)
    # Shifted by 49, a float64 leaves its exponent (biased by 1023) and three bits of mantissa.
    smallest = int(8 * (np.log2(scale) + 1023 - 20))
    for index in range(len(ties)):
        size = min(max(((bits[index] & 0x7FFFFFFFFFFFFFFF) >> 49) - smallest, 0), _HALF - 1)
        buckets[index] = _HALF + size if ties[index] >= 0 else _HALF - 1 - size
        bucket = buckets[index]
        sums[bucket] += changes[index]
        falls[bucket] += min(changes[index], 0.0)
        lows[bucket] = min(lows[bucket], ties[index])
        highs[bucket] = max(highs[bucket], ties[index])

    # Find the least sum at the gaps between buckets, which a bucket's inside must beat.
    total = 0.0
    bar = np.inf
    last = -np.inf
    present = 0.0
    slack = 0.0
    for bucket in range(2 * _HALF):
        present = total if bucket == _HALF else present
        if lows[bucket] <= highs[bucket]:
            bar = min(bar, total) if lows[bucket] - last > tolerance else bar
            slack += _ROUNDING * (sums[bucket] - 2 * falls[bucket])
            falls[bucket] += total  # now the least that the bucket may reach
            total = total + sums[bucket]
            last = highs[bucket]
    bar = min(bar, total, present)
    hot = np.empty(len(ties), np.int64)
    n_hot = 0
    for index in range(len(ties)):
        # Always write, but advance only to keep: this filters without a branch.
        hot[n_hot] = index
        n_hot = n_hot + (falls[buckets[index]] < bar - slack)
    hot = hot[:n_hot]
    _sort_by(hot, ties)

    # Sweep again: tie by tie through the sorted (hot) buckets, and over the others whole.
    total = 0.0
    best = present - slack
    shift = 0.0
    last = -np.inf
    index = 0
    for bucket in range(2 * _HALF):
        whole = lows[bucket] <= highs[bucket] and (
            index == len(hot) or buckets[hot[index]] != bucket
        )
        while whole or (index < len(hot) and buckets[hot[index]] == bucket):
            low = lows[bucket] if whole else ties[hot[index]]
            if total < best and low - last > tolerance:
                best = total
                shift = (low + last) / 2 if last > -np.inf else low - scale
            total += sums[bucket] if whole else changes[hot[index]]
            last = highs[bucket] if whole else low
            index = index + (not whole)
            whole = False
    return float(last + scale if total < best else shift)


@helper
def _group_events(
    logs: Floats,
    offsets: Floats,
    group: Bools,
    leaders: Ints,
    values: Floats,
    rivals: Ints,
    ties: Floats,
) -> None:
    """Find each row's best class on the other side from its leader, and how far behind it is."""
    for row in range(len(logs)):
        side = group[leaders[row, 0]]
        rival = leaders[row, 1]
        value = values[row, 1]
        if group[rival] == side:
            value = -np.inf
            for k in range(logs.shape[1]):
                other = logs[row, k] + offsets[k] if group[k] != side else -np.inf
                rival = k if other > value else rival
                value = max(value, other)
        rivals[row] = rival
        ties[row] = values[row, 0] - value


@helper
def _class_events(
    column: Floats, offset: float, k: int, leaders: Ints, values: Floats, rivals: Ints, ties: Floats
) -> None:
    """Do the work of `_group_events` for a group that holds only class k."""
    for row in range(len(column)):
        leads = leaders[row, 0] == k
        rivals[row] = leaders[row, 1] if leads else k
        ties[row] = values[row, 0] - (values[row, 1] if leads else column[row] + offset)


@kernel
def descend(
    logs: Floats,
    columns: Floats,
    codes: Array,
    weights: Floats,
    costs: Floats,
    start: Floats,
    scale: float,
    tolerance: float,
    work: int,
    most_kicks: int,
    seed: int,
) -> Floats:
    """Find offsets of low cost by iterated local search, which restarts near the best point.

    It ends when the work is spent, or after `most_kicks` in a row have found nothing better.
    """
    np.random.seed(seed)
    n_rows, n_classes = logs.shape
    leaders = np.empty((n_rows, 2), np.int32)
    values = np.empty((n_rows, 2))
    rivals = np.empty(n_rows, np.int32)
    ties = np.empty(n_rows)
    changes = np.empty(n_rows)
    group = np.zeros(n_classes, np.bool_)
    n_groups = min(n_classes, 6) if n_classes > 3 else 0
    # Off any ties, on the side where the first class wins them.
    offsets = start.copy()
    n_lines = n_classes + n_groups
    for k in range(n_classes):
        offsets[k] -= 8 * tolerance * k * np.sqrt(k + 2.0)
    best: Floats = offsets.copy()
    least = np.inf
    n_kicks = 0
    while True:
        for row in range(n_rows):
            _rank(logs, offsets, row, leaders, values)
        work -= n_rows * n_classes
        k = np.random.randint(n_lines)
        n_idle = 0
        while n_idle < n_lines and work > 0:
            k = (k + 1) % n_lines
            group[:] = False
            if k < n_classes:
                group[k] = True
                _class_events(columns[k], offsets[k], k, leaders, values, rivals, ties)
            else:
                _draw_group(group, leaders, codes)
                _group_events(logs, offsets, group, leaders, values, rivals, ties)
            work -= 2000 + n_rows * (8 if k < n_classes else 8 + n_classes)
            n_events = 0
            for row in range(n_rows):
                leader = leaders[row, 0]
                sign = -1.0 if group[leaders[row, 0]] else 1.0
                change = weights[row] * (costs[codes[row], rivals[row]] - costs[codes[row], leader])
                matters = change != 0 and ties[row] < np.inf
                ties[n_events] = sign * max(ties[row], 1e-300)
                changes[n_events] = sign * change
                n_events += matters
            shift = _best_shift(ties[:n_events], changes[:n_events], scale, tolerance)
            n_idle = 1 if shift else n_idle + 1
            if not shift:
                continue
            for member in range(n_classes):
                offsets[member] += shift * group[member]
            for row in range(n_rows):
                if k >= n_classes or (
                    leaders[row, 0] == k
                    or leaders[row, 1] == k
                    or columns[k, row] + offsets[k] > values[row, 1]
                ):
                    _rank(logs, offsets, row, leaders, values)
                    work -= n_classes

        cost = 0.0
        for row in range(n_rows):
            cost += weights[row] * costs[codes[row], leaders[row, 0]]
        n_kicks = 0 if cost + _ROUNDING * abs(cost) < least else n_kicks + 1
        if cost <= least:
            best = offsets.copy()
            least = cost
        if n_kicks >= most_kicks or work <= 0:
            return best
        offsets = _kick(best, values, scale)


@helper
def _draw_group(group: Bools, leaders: Ints, codes: Array) -> None:
    """Draw classes that are confused with each other, since one can hardly move alone."""
    member = np.random.randint(len(group))
    group[member] = True
    size = np.random.randint(2, min(len(group) // 2, 8) + 1)
    found = 1
    for _ in range(50 * len(group)):
        row = np.random.randint(len(codes))
        first = leaders[row, 0]
        second = leaders[row, 1]
        if group[first] != group[second] and (first != codes[row] or np.random.random() < 0.1):
            group[first] = group[second] = True
            found += 1
            if found == size:
                return


@helper
def _kick(offsets: Floats, values: Floats, scale: float) -> Floats:
    """Perturb a few offsets at random, by up to about a random row's margin."""
    row = np.random.randint(len(values))
    margin = values[row, 0] - values[row, 1]
    size = (margin if 0 < margin < np.inf else scale) * 30 ** -np.random.random()
    kicked: Floats = offsets.copy()
    for _ in range(np.random.randint(1, min(len(offsets), 8) + 1)):
        kicked[np.random.randint(len(offsets))] += size * np.random.standard_normal()
    return kicked
