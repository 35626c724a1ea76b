"""Branch and bound over class offsets.

A *region* is a matrix of bounds, offset i − offset j < region[i, j], closed under shortest paths.
A *form* gives each cell of the confusion matrix a cost. A region is dropped once the lower bound
of any form reaches that form's limit.
"""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import helper, inlined_kernel, kernel

_MOST_DEPTH = 200
_POSSIBLE = _MOST_DEPTH + 1
_MANY_CLASSES = 1.5  # how much more a row with three possible classes calls for a split


@kernel
def tighten(region: Floats, i: int, j: int, bound: float) -> None:
    for a in range(len(region)):
        through = region[a, i] + bound
        for b in range(len(region)):
            region[a, b] = min(region[a, b], through + region[j, b])
    region[i, j] = min(region[i, j], bound)


@kernel
def middle(region: Floats, near: Floats, reach: float) -> Floats:
    """A point well inside a region. Where the region has no end, one is put `reach` beyond."""
    n = len(region)
    inside, bounded = np.empty(n), region.copy()
    for i in range(n):
        low, high = np.inf, -np.inf
        for k in range(n):
            low, high = min(low, near[k] + region[i, k]), max(high, near[k] - region[k, i])
        inside[i] = low / 2 + high / 2
    for i in range(n):
        for j in range(n):
            if bounded[i, j] == np.inf:
                bounded[i, j] = inside[i] - inside[j] + 2 * reach
    for k in range(n):
        for i in range(n):
            for j in range(n):
                bounded[i, j] = min(bounded[i, j], bounded[i, k] + bounded[k, j])
    for i in range(n):  # the mean of the region's highest and lowest corners
        inside[i] = 0
        for k in range(n):
            inside[i] += (bounded[i, k] - bounded[k, i]) / (2 * n)
    return inside


@kernel
def cell_of(logs: Floats, offsets: Floats) -> Floats:
    """Bounds, not yet closed, within which every row keeps its class."""
    n = logs.shape[1]
    region = np.full((n, n), np.inf)
    for row in range(len(logs)):
        winner = 0
        for k in range(n):
            winner = (
                k if logs[row, k] + offsets[k] > logs[row, winner] + offsets[winner] else winner
            )
        for k in range(n):
            region[k, winner] = min(region[k, winner], logs[row, winner] - logs[row, k])
    for k in range(n):
        region[k, k] = 0
    return region


@helper
def _least_over_pairs(pairs: Ints, ties: Floats, changes: Floats, n_pairs: int) -> float:
    """The sum, over pairs of classes, of a lower bound on the changes below the best threshold.

    Ties go into even buckets, which spares a sort. Within a bucket, all falls come first.
    """
    ends = np.zeros(n_pairs + 1, np.int64)
    lows, steps = np.full(n_pairs, np.inf), np.full(n_pairs, -np.inf)
    for at in range(len(pairs)):
        pair = pairs[at]
        ends[pair + 1] += 2
        lows[pair], steps[pair] = min(lows[pair], ties[at]), max(steps[pair], ties[at])
    for pair in range(n_pairs):
        width = steps[pair] - lows[pair]
        steps[pair] = (ends[pair + 1] - 1) / width if width > 1e-290 else 0.0
        ends[pair + 1] += ends[pair]
    sums, falls = np.zeros(ends[-1]), np.zeros(ends[-1])
    firsts = np.full(ends[-1], np.nan)  # a bucket's one tie, or inf once it has several
    for at in range(len(pairs)):
        pair = pairs[at]
        bucket = ends[pair] + int((ties[at] - lows[pair]) * steps[pair])
        sums[bucket] += changes[at]
        falls[bucket] += min(changes[at], 0.0)
        firsts[bucket] = np.inf if abs(firsts[bucket] - ties[at]) > 0 else ties[at]
    bound = 0.0
    for pair in range(n_pairs):
        total = least = 0.0
        for bucket in range(ends[pair], ends[pair + 1]):
            least = min(
                least, total + (falls[bucket] if firsts[bucket] == np.inf else sums[bucket])
            )
            total += sums[bucket]
        bound += least
    return bound


@helper
def _middle_tie(pairs: Ints, ties: Floats, n_rows: int, pair: int) -> float:
    """The median of an even sample of one pair's ties. It overwrites `ties`."""
    n_own = 0
    for at in range(n_rows):
        ties[n_own], n_own = ties[at], n_own + (pairs[at] == pair)
    step, best, imbalance = n_own // 24 + 1, ties[0], n_own + 1
    for at in range(0, n_own, step):
        balance = 0
        for other in range(0, n_own, step):
            balance += int(ties[other] > ties[at]) - int(ties[other] < ties[at])
        if abs(balance) < imbalance:
            best, imbalance = ties[at], abs(balance)
    return float(best)


@inlined_kernel
def _strongest(
    logs: Floats,
    offsets: Floats,
    row: int,
    possible: Ints,
    n: int,
    marks: Ints,
    of: int,
    barred: int,
) -> int:
    """The row's best possible class k of those whose `marks[of, k]` is not barred, or else -1."""
    best, top = -1, -np.inf
    for at in range(n):
        k = possible[at]
        value = logs[row, k] + offsets[k] if marks[of, k] != barred else -np.inf
        best, top = k if value > top else best, max(top, value)
    return best


@kernel
def explore(
    logs: Floats,
    codes: Array,
    weights: Floats,
    forms: Floats,
    limits: Floats,
    alike: Ints,
    n_losses: int,
    tolerance: float,
    near: Floats,
    reach: float,
    root: Floats,
    root_bound: float,
    work: int,
    most_leaves: int,
) -> tuple[list[Floats], list[float], list[Floats], list[Floats], int]:
    """Search one region depth first, until the work is spent.

    The first `n_losses` forms bound the loss. Cells with one number in `alike` are the same to the
    goal. A *leaf* is a region in which no row's class matters any more. Returns the open regions
    and their bounds, a point in each surviving leaf and its forms' values, and the work left.
    """
    n_rows, n_classes = logs.shape
    n_forms = len(forms)
    # Unsettled rows stand first. A class is possible in all regions above the depth noted for it.
    rows = np.empty(n_rows, np.int32)
    for row in range(n_rows):
        rows[row] = row
    ruled_out = np.full(logs.shape, _POSSIBLE, np.uint8)
    n_open, settled = np.zeros(_MOST_DEPTH + 1, np.int64), np.zeros((_MOST_DEPTH + 1, n_forms))
    n_open[0] = n_rows
    possible = np.empty(n_classes, np.int64)
    floors, n_events = np.empty(n_forms), np.zeros(n_forms, np.int64)
    pairs = np.empty((n_forms + 1, n_rows), np.int32)  # the last of these serves the split
    ties, changes = np.empty((n_forms + 1, n_rows)), np.empty((n_forms, n_rows))
    stakes, classes = np.empty(n_classes * n_classes), np.empty((1, n_classes), np.int64)
    for k in range(n_classes):
        classes[0, k] = k

    stack = [(root, root_bound, 0)]
    # Empty lists, whose type numba can tell.
    regions, bounds, points, values = [root][:0], [0.0][:0], [near][:0], [near][:0]
    while stack:
        region, bound, depth = stack.pop()
        if work <= 0 or depth == _MOST_DEPTH or len(points) >= most_leaves:
            regions.append(region)
            bounds.append(bound)
            continue
        centre = middle(region, near, reach)
        for form in range(n_forms):
            settled[depth + 1, form], floors[form], n_events[form] = settled[depth, form], 0.0, 0
        stakes[:] = 0.0
        n_kept, on_ties = 0, False
        work -= 1000 + n_classes**3
        for at in range(n_open[depth]):
            row = rows[at]
            true, n_before, n_possible = codes[row], 0, 0
            for k in range(n_classes):
                possible[n_before] = k
                n_before += ruled_out[row, k] >= depth and logs[row, k] > -np.inf
            work -= 8 * n_forms + n_classes + n_before * n_before
            for a in range(n_before):
                j, lead = possible[a], np.inf
                for b in range(n_before):
                    k = possible[b]
                    gap = logs[row, j] - logs[row, k] + region[j, k]
                    lead = min(lead, gap if a != b else np.inf)
                ruled_out[row, j] = _POSSIBLE if lead > tolerance else depth
            for a in range(n_before):
                j = possible[n_possible] = possible[a]
                n_possible += ruled_out[row, j] == _POSSIBLE
            if n_possible == 0:
                on_ties = True
                break
            leader, rival = possible[0], possible[n_possible - 1]
            if n_possible > 2:
                leader = _strongest(logs, centre, row, possible, n_possible, classes, 0, -1)
                same = alike[true, leader]
                rival = _strongest(logs, centre, row, possible, n_possible, alike, true, same)
            if rival < 0 or alike[true, rival] == alike[true, leader]:
                for form in range(n_forms):
                    settled[depth + 1, form] += weights[row] * forms[form, true, leader]
                continue

            rows[at], rows[n_kept] = rows[n_kept], row
            i, j = min(leader, rival), max(leader, rival)
            pairs[n_forms, n_kept] = i * n_classes + j
            ties[n_forms, n_kept] = logs[row, j] - logs[row, i]
            stake = abs(forms[0, true, i] - forms[0, true, j]) + 1e-30
            stakes[i * n_classes + j] += (
                weights[row] * stake * (1 if n_possible == 2 else _MANY_CLASSES)
            )
            n_kept += 1
            for form in range(n_forms):
                # The row costs at least its cheapest class; and at least its second cheapest
                # wherever the cheapest loses to one chosen rival.
                cheapest, least, second = 0, np.inf, np.inf
                for a in range(n_possible):
                    cost = forms[form, true, possible[a]]
                    second = min(second, max(cost, least))
                    cheapest, least = possible[a] if cost < least else cheapest, min(cost, least)
                rival = possible[0] + possible[1] - cheapest
                if n_possible > 2:
                    rival = _strongest(
                        logs, centre, row, possible, n_possible, classes, 0, cheapest
                    )
                i, j, event = min(cheapest, rival), max(cheapest, rival), n_events[form]
                extra = weights[row] * (second - least)
                floors[form] += weights[row] * (second if cheapest == i else least)
                pairs[form, event] = i * n_classes + j
                ties[form, event] = logs[row, j] - logs[row, i]
                changes[form, event] = -extra if cheapest == i else extra
                n_events[form] += extra > 0
        n_open[depth + 1] = n_kept

        hopeless = on_ties
        for form in range(n_forms):
            if not hopeless:
                n = n_events[form]
                least = settled[depth + 1, form] + floors[form]
                least += _least_over_pairs(
                    pairs[form, :n], ties[form, :n], changes[form, :n], len(stakes)
                )
                bound = max(bound, least) if form < n_losses else bound
                hopeless = least >= limits[form]
        if hopeless:
            continue
        if n_kept == 0:
            points.append(centre)
            values.append(settled[depth + 1].copy())
            continue

        pair = 0
        for other in range(len(stakes)):
            pair = other if stakes[other] > stakes[pair] else pair
        i, j = pair // n_classes, pair % n_classes
        tie = _middle_tie(pairs[n_forms], ties[n_forms], n_kept, pair)
        below, above = region.copy(), region.copy()
        tighten(below, i, j, tie)
        tighten(above, j, i, -tie)
        near_below = near[i] - near[j] < tie
        stack.append((above if near_below else below, bound, depth + 1))
        stack.append((below if near_below else above, bound, depth + 1))
    return regions, bounds, points, values, work
