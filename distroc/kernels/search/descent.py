"""Exact line searches over class offsets, and a descent with restarts for linear goals.

A line raises the offsets of a *group* of classes together. Each row then passes, at its *tie*, from
its best class outside the group to its best class inside. `logs` is over (row, class).

The descent rounds each row's costs to integers. Their sums are then exact in any order, so equal
costs tie exactly, and no rounding error can pass for a gain.
"""

from typing import NamedTuple

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import stands_in_for, starts_in_python

_HALF = 256  # buckets on each side of 0: eight to an octave, up to 2¹² times the scale
_MOST_COST = 2.0**61  # of all rows together, which leaves room in an int64
_NEVER = 2**62  # more than any sum of changes
_LEAST_TIE = 1e-300  # keeps a row's tie on its own side of 0


class _Rows(NamedTuple):
    logs: Floats
    columns: Floats  # the transpose of the logs
    codes: Array
    weights: Floats
    costs: Floats  # (true class, class), scaled so that rounding to integers loses next to nothing
    leaders: Ints  # (row, 2): the two highest classes at the present offsets
    values: Floats  # (row, 2): their logs plus offsets


class _Line(NamedTuple):
    """Room for one line search. It is allocated outside, since that is slow to compile."""

    rivals: Ints  # (row,)
    ties: Floats
    bits: Ints  # the same memory as the ties
    changes: Ints
    buckets: Array
    hot: Ints
    sums: Ints  # (2, bucket): of all changes, and of those below 0
    ends: Floats  # (2, bucket): the lowest and the highest tie

    @classmethod
    def of(cls, n_rows: int) -> "_Line":
        ties = np.empty(n_rows)
        return cls(
            rivals=np.empty(n_rows, np.int32),
            ties=ties,
            bits=ties.view(np.int64),
            changes=np.empty(n_rows, np.int64),
            buckets=np.empty(n_rows, np.uint16),
            hot=np.empty(n_rows, np.int64),
            sums=np.empty((2, 2 * _HALF), np.int64),
            ends=np.empty((2, 2 * _HALF)),
        )


@starts_in_python(lambda logs: 1.2 * logs.size, patience=0.5)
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


@stands_in_for(line_events)
def _line_events_in_numpy(logs: Floats, offsets: Floats, group: Bools) -> tuple[Floats, Ints, Ints]:
    inside = np.where(group, logs + offsets, -np.inf)
    outside = np.where(group, -np.inf, logs + offsets)
    return outside.max(axis=1) - inside.max(axis=1), outside.argmax(axis=1), inside.argmax(axis=1)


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
    n_rows, n_classes = logs.shape
    costs = costs - costs.min(axis=1, keepdims=True)
    most_cost = np.bincount(codes, weights, len(costs)) @ costs.max(axis=1)
    costs = np.ascontiguousarray(costs / (most_cost or 1) * _MOST_COST)
    leaders = np.empty((n_rows, 2), np.int32)
    rows = _Rows(logs, columns, codes, weights, costs, leaders, np.empty((n_rows, 2)))
    # Off any ties, on the side where the first class wins them.
    classes = np.arange(n_classes)
    best: Floats = start - 8 * tolerance * classes * np.sqrt(classes + 2)
    group = np.empty(n_classes, bool)
    random = np.random.default_rng(seed)
    line = _Line.of(n_rows)
    _descend(rows, line, best, best.copy(), group, scale, tolerance, work, most_kicks, random)
    return best


def _descending_time(rows: _Rows, work: int, most_kicks: int) -> float:
    n_rows, n_classes = rows.logs.shape
    n_lines = min(work / (2000 + 8 * n_rows), 5 * n_classes * (most_kicks + 1))
    return float(n_lines * (80 + rows.logs.size / 20))


@starts_in_python(_descending_time, patience=2)
@kernel
def _descend(
    rows: _Rows,
    line: _Line,
    best: Floats,
    offsets: Floats,
    group: Bools,
    scale: float,
    tolerance: float,
    work: int,
    most_kicks: int,
    random: np.random.Generator,
) -> None:
    """Descend from `offsets`, and leave the best point in `best`."""
    n_rows, n_classes = rows.logs.shape
    n_lines = n_classes + (min(n_classes, 6) if n_classes > 3 else 0)
    least = _NEVER
    n_kicks = 0
    while True:
        _rank(rows, offsets, n_classes)
        work -= n_rows * n_classes
        # Line k moves class k, and a line beyond the classes moves a random group.
        k = int(random.random() * n_lines)
        n_idle = 0
        while n_idle < n_lines and work > 0:
            k = (k + 1) % n_lines
            for member in range(n_classes):
                group[member] = member == k
            if k >= n_classes:
                _draw_group(group, rows, random)
            work -= 2000 + n_rows * (8 if k < n_classes else 8 + n_classes)
            n_events = _list_events(rows, line, offsets, group, k)
            shift = _best_shift(line, n_events, scale, tolerance)
            n_idle = 1 if shift else n_idle + 1
            if shift:
                for member in range(n_classes):
                    offsets[member] += shift * group[member]
                _rank(rows, offsets, k)
                work -= n_rows * (2 if k < n_classes else n_classes)

        cost = _total_cost(rows)
        n_kicks = 0 if cost < least - least // 10**13 else n_kicks + 1
        for member in range(n_classes):
            best[member] = offsets[member] if cost <= least else best[member]
            offsets[member] = best[member]
        least = min(least, cost)
        if n_kicks >= most_kicks or work <= 0:
            return
        _kick(offsets, rows.values, scale, random)


@helper
def _rank(rows: _Rows, offsets: Floats, moved: int) -> None:
    """Find the rows' two highest classes after one class has moved, or with a higher number any."""
    logs, columns, _, _, _, leaders, values = rows
    for row in range(len(logs)):
        if (
            moved < len(offsets)
            and leaders[row, 0] != moved
            and leaders[row, 1] != moved
            and columns[moved, row] + offsets[moved] < values[row, 1]
        ):
            continue
        first = 0
        second = 0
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


@stands_in_for(_rank)
def _rank_in_numpy(rows: _Rows, offsets: Floats, _: int) -> None:
    values = rows.logs + offsets
    every_row = np.arange(len(values))
    for place in range(2):
        leaders = values.argmax(axis=1)
        rows.leaders[:, place] = leaders
        rows.values[:, place] = values[every_row, leaders]
        values[every_row, leaders] = -np.inf


@helper
def _total_cost(rows: _Rows) -> int:
    _, _, codes, weights, costs, leaders, _ = rows
    cost = 0
    for row in range(len(codes)):
        cost += int(weights[row] * costs[codes[row], leaders[row, 0]])
    return cost


@stands_in_for(_total_cost)
def _total_cost_in_numpy(rows: _Rows) -> int:
    return int(_costs_of(rows, rows.leaders[:, 0]).sum())


def _costs_of(rows: _Rows, decisions: Ints) -> Ints:
    return (rows.weights * rows.costs[rows.codes, decisions]).astype(np.int64)


@helper
def _list_events(rows: _Rows, line: _Line, offsets: Floats, group: Bools, k: int) -> int:
    """Write the ties of line k at which the cost changes, and those changes. Return their number.

    A row's *rival* is its best class on the other side from its leader.
    """
    logs, columns, codes, weights, costs, leaders, values = rows
    rivals, ties, _, changes, _, _, _, _ = line
    if k < len(offsets):
        for row in range(len(logs)):
            leads = leaders[row, 0] == k
            rivals[row] = leaders[row, 1] if leads else k
            ties[row] = values[row, 0] - (values[row, 1] if leads else columns[k, row] + offsets[k])
    else:
        for row in range(len(logs)):
            side = group[leaders[row, 0]]
            rival = leaders[row, 1]
            value = values[row, 1]
            if group[rival] == side:
                value = -np.inf
                for j in range(len(offsets)):
                    other = logs[row, j] + offsets[j] if group[j] != side else -np.inf
                    rival = j if other > value else rival
                    value = max(value, other)
            rivals[row] = rival
            ties[row] = values[row, 0] - value
    n_events = 0
    for row in range(len(logs)):
        leader = leaders[row, 0]
        sign = -1 if group[leader] else 1
        change = int(weights[row] * costs[codes[row], rivals[row]])
        change -= int(weights[row] * costs[codes[row], leader])
        matters = change != 0 and ties[row] < np.inf
        # Always write, but advance only to keep: this filters without a branch.
        ties[n_events] = sign * max(ties[row], _LEAST_TIE)
        changes[n_events] = sign * change
        n_events += matters
    return n_events


@stands_in_for(_list_events)
def _list_events_in_numpy(rows: _Rows, line: _Line, offsets: Floats, group: Bools, _: int) -> int:
    leaders = rows.leaders[:, 0]
    sides = group[leaders]
    others = np.where(group[:, None] != sides, rows.columns + offsets[:, None], -np.inf)
    ties = np.maximum(rows.values[:, 0] - others.max(axis=0), _LEAST_TIE)
    changes = _costs_of(rows, others.argmax(axis=0)) - _costs_of(rows, leaders)
    (events,) = np.nonzero((changes != 0) & (ties < np.inf))
    signs = np.where(sides[events], -1, 1)
    line.ties[: len(events)] = signs * ties[events]
    line.changes[: len(events)] = signs * changes[events]
    return len(events)


@kernel
def _best_shift(line: _Line, n_events: int, scale: float, tolerance: float) -> float:
    """Find the middle of the first gap with the least sum of changes below it; 0 if none gains.

    Ties go into buckets by the leading bits of their size. Only a bucket that could hold as good a
    gap as those between buckets is sorted.
    """
    _, ties, bits, changes, buckets, hot, all_sums, ends = line
    sums = all_sums[0]
    falls = all_sums[1]
    lows = ends[0]
    highs = ends[1]
    for bucket in range(2 * _HALF):
        sums[bucket] = 0
        falls[bucket] = 0
        lows[bucket] = np.inf
        highs[bucket] = -np.inf
    # Shifted by 49, a float64 leaves its exponent (biased by 1023) and three bits of mantissa.
    smallest = int(8 * (np.log2(scale) + 1023 - 20))
    for index in range(n_events):
        size = min(max(((bits[index] & 0x7FFFFFFFFFFFFFFF) >> 49) - smallest, 0), _HALF - 1)
        buckets[index] = _HALF + size if ties[index] >= 0 else _HALF - 1 - size
        own = buckets[index]
        sums[own] += changes[index]
        falls[own] += min(changes[index], 0)
        lows[own] = min(lows[own], ties[index])
        highs[own] = max(highs[own], ties[index])

    # Find the least sum at the gaps between buckets, which a bucket's inside must reach.
    total = 0
    bar = _NEVER
    last = -np.inf
    present = 0
    for bucket in range(2 * _HALF):
        present = total if bucket == _HALF else present
        if lows[bucket] <= highs[bucket]:
            bar = min(bar, total) if lows[bucket] - last > tolerance else bar
            falls[bucket] += total  # now the least that the bucket may reach
            total = total + sums[bucket]
            last = highs[bucket]
    bar = min(min(bar, total), present - 1)
    n_hot = 0
    for index in range(n_events):
        hot[n_hot] = index
        n_hot = n_hot + (falls[buckets[index]] <= bar)
    _sort_by(hot[:n_hot], ties)

    # Sweep again: tie by tie through the sorted (hot) buckets, and over the others whole.
    total = 0
    best = present
    shift = 0.0
    last = -np.inf
    index = 0
    for bucket in range(2 * _HALF):
        whole = lows[bucket] <= highs[bucket] and falls[bucket] > bar
        while whole or (index < n_hot and buckets[hot[index]] == bucket):
            low = lows[bucket] if whole else ties[hot[index]]
            if total < best and low - last > tolerance:
                best = total
                shift = (low + last) / 2 if last > -np.inf else low - scale
            total += sums[bucket] if whole else changes[hot[index]]
            last = highs[bucket] if whole else low
            index = index + (not whole)
            whole = False
    return float(last + scale if total < best else shift)


@stands_in_for(_best_shift)
def _best_shift_in_numpy(line: _Line, n_events: int, scale: float, tolerance: float) -> float:
    order = line.ties[:n_events].argsort()
    edges = np.concatenate([[-np.inf], line.ties[order], [np.inf]])
    sums = np.concatenate([[0], line.changes[order].cumsum()])  # one for each gap
    present = sums[edges.searchsorted(0.0) - 1]
    sums[edges[1:] - edges[:-1] <= tolerance] = _NEVER
    gap = sums.argmin()
    if sums[gap] >= present:
        return 0.0
    if 0 < gap < n_events:
        return float(edges[gap + 1] + edges[gap]) / 2
    return float(edges[gap] + scale if gap else edges[1] - scale)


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


@helper
def _draw_group(group: Bools, rows: _Rows, random: np.random.Generator) -> None:
    """Draw classes that are confused with each other, since one can hardly move alone."""
    group[int(random.random() * len(group))] = True
    size = 2 + int(random.random() * (min(len(group) // 2, 8) - 1))
    found = 1
    for _ in range(50 * len(group)):
        row = int(random.random() * len(rows.codes))
        first = rows.leaders[row, 0]
        second = rows.leaders[row, 1]
        if group[first] != group[second] and (first != rows.codes[row] or random.random() < 0.1):
            group[first] = group[second] = True
            found += 1
            if found == size:
                return


@helper
def _kick(offsets: Floats, values: Floats, scale: float, random: np.random.Generator) -> None:
    """Perturb a few offsets at random, by up to about a random row's margin."""
    row = int(random.random() * len(values))
    margin = values[row, 0] - values[row, 1]
    size = (margin if 0 < margin < np.inf else scale) * 30.0 ** -random.random()
    for _ in range(1 + int(random.random() * min(len(offsets), 8))):
        # Nearly a standard normal variate, which numba is slow to compile.
        step = 2 * (random.random() + random.random() + random.random()) - 3
        offsets[int(random.random() * len(offsets))] += size * step
