"""Branch and bound over class offsets.

A *region* is a matrix of bounds, offset i − offset j < region[i, j], closed under shortest paths.
A *form* gives each cell of the confusion matrix a cost. A region is dropped once the lower bound
of any form reaches that form's limit.
"""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import helper, inlined_kernel, kernel
from distroc.kernels.first_run import starts_in_python

_MOST_DEPTH = 200
_POSSIBLE = _MOST_DEPTH + 1
_MANY_CLASSES = 1.5  # how much more a row with three possible classes calls for a split


@kernel
def tighten(region: Floats, i: int, j: int, bound: float) -> None:
    """Add the bound offset i − offset j < `bound` to a region, and keep it closed."""
    for a in range(len(region)):
        through = region[a, i] + bound
        for b in range(len(region)):
            region[a, b] = min(region[a, b], through + region[j, b])
    region[i, j] = min(region[i, j], bound)


@starts_in_python(lambda region: 2 * len(region) ** 3)
@kernel
def middle(region: Floats, near: Floats, reach: float) -> Floats:
    """Find a point well inside a region. Where the region has no end, put one `reach` beyond."""
    n = len(region)
    inside = np.empty(n)
    bounded = region.copy()
    for i in range(n):
        low = np.inf
        high = -np.inf
        for k in range(n):
            low = min(low, near[k] + region[i, k])
            high = max(high, near[k] - region[k, i])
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


@starts_in_python(lambda logs: 2 * logs.size)
@kernel
def cell_of(logs: Floats, offsets: Floats) -> Floats:
    """Find bounds (class, class), not yet closed, within which every row keeps its class."""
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
    """Sum, over pairs of classes, a lower bound on the changes below the best threshold.

    Ties go into even buckets, which spares a sort. Within a bucket, all falls come first.
    """
    ends = np.zeros(n_pairs + 1, np.int64)
    lows = np.full(n_pairs, np.inf)
    steps = np.full(n_pairs, -np.inf)
    for index in range(len(pairs)):
        pair = pairs[index]
        ends[pair + 1] += 2
        lows[pair] = min(lows[pair], ties[index])
        steps[pair] = max(steps[pair], ties[index])
    for pair in range(n_pairs):
        width = steps[pair] - lows[pair]
        steps[pair] = (ends[pair + 1] - 1) / width if width > 1e-290 else 0.0
        ends[pair + 1] += ends[pair]
    sums = np.zeros(ends[-1])
    falls = np.zeros(ends[-1])
    firsts = np.full(ends[-1], np.nan)  # a bucket's one tie, or inf once it has several
    for index in range(len(pairs)):
        pair = pairs[index]
        bucket = ends[pair] + int((ties[index] - lows[pair]) * steps[pair])
        sums[bucket] += changes[index]
        falls[bucket] += min(changes[index], 0.0)
        firsts[bucket] = np.inf if abs(firsts[bucket] - ties[index]) > 0 else ties[index]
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
    """Return the median of an even sample of one pair's ties. This overwrites `ties`."""
    n_ties = 0
    for index in range(n_rows):
        ties[n_ties] = ties[index]
        n_ties = n_ties + (pairs[index] == pair)
    step = n_ties // 24 + 1
    best = ties[0]
    imbalance = n_ties + 1
    for index in range(0, n_ties, step):
        balance = 0
        for other in range(0, n_ties, step):
            balance += int(ties[other] > ties[index]) - int(ties[other] < ties[index])
        if abs(balance) < imbalance:
            best = ties[index]
            imbalance = abs(balance)
    return float(best)


@inlined_kernel
def _strongest(
    logs: Floats,
    offsets: Floats,
    row: int,
    possible: Ints,
    n: int,
    marks: Ints,
    mark_row: int,
    barred: int,
) -> int:
    """Find the row's best possible class k with `marks[mark_row, k] != barred`, or else -1."""
    best = -1
    top = -np.inf
    for index in range(n):
        k = possible[index]
        value = logs[row, k] + offsets[k] if marks[mark_row, k] != barred else -np.inf
        best = k if value > top else best
        top = max(top, value)
    return best


@starts_in_python(lambda logs, work: 10 * logs.size + work / 15, patience=1.5)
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
    n_open = np.zeros(_MOST_DEPTH + 1, np.int64)
    settled = np.zeros((_MOST_DEPTH + 1, n_forms))
    n_open[0] = n_rows
    possible = np.empty(n_classes, np.int64)
    floors = np.empty(n_forms)
    n_events = np.zeros(n_forms, np.int64)
    pairs = np.empty((n_forms + 1, n_rows), np.int32)  # the last of these serves the split
    ties = np.empty((n_forms + 1, n_rows))
    changes = np.empty((n_forms, n_rows))
    stakes = np.empty(n_classes * n_classes)
    classes = np.empty((1, n_classes), np.int64)
    for k in range(n_classes):
        classes[0, k] = k

    stack = [(root, root_bound, 0)]
    # Empty lists, whose type numba can tell.
    regions = [root][:0]
    bounds = [0.0][:0]
    points = [near][:0]
    values = [near][:0]
    while stack:
        region, bound, depth = stack.pop()
        if work <= 0 or depth == _MOST_DEPTH or len(points) >= most_leaves:
            regions.append(region)
            bounds.append(bound)
            continue
        centre = middle(region, near, reach)
        for form in range(n_forms):
            settled[depth + 1, form] = settled[depth, form]
            floors[form] = 0.0
            n_events[form] = 0
        stakes[:] = 0.0
        n_kept = 0
        on_ties = False
        work -= 1000 + n_classes**3
        # Rule out the classes that cannot win each open row here, and settle the rows we can.
        for index in range(n_open[depth]):
            row = rows[index]
            true = codes[row]
            n_before = 0
            n_possible = 0
            for k in range(n_classes):
                # Always write, but advance only to keep: this filters without a branch.
                possible[n_before] = k
                n_before += ruled_out[row, k] >= depth and logs[row, k] > -np.inf
            work -= 8 * n_forms + n_classes + n_before * n_before
            for a in range(n_before):
                j = possible[a]
                lead = np.inf
                for b in range(n_before):
                    k = possible[b]
                    gap = logs[row, j] - logs[row, k] + region[j, k]
                    lead = min(lead, gap if a != b else np.inf)
                ruled_out[row, j] = _POSSIBLE if lead > tolerance else depth
            for a in range(n_before):
                j = possible[a]
                possible[n_possible] = j
                n_possible += ruled_out[row, j] == _POSSIBLE
            if n_possible == 0:
                on_ties = True
                break
            leader = possible[0]
            rival = possible[n_possible - 1]
            if n_possible > 2:
                leader = _strongest(logs, centre, row, possible, n_possible, classes, 0, -1)
                same = alike[true, leader]
                rival = _strongest(logs, centre, row, possible, n_possible, alike, true, same)
            if rival < 0 or alike[true, rival] == alike[true, leader]:
                for form in range(n_forms):
                    settled[depth + 1, form] += weights[row] * forms[form, true, leader]
                continue

            rows[index] = rows[n_kept]
            rows[n_kept] = row
            i = min(leader, rival)
            j = max(leader, rival)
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
                cheapest = 0
                least = np.inf
                second = np.inf
                for a in range(n_possible):
                    cost = forms[form, true, possible[a]]
                    second = min(second, max(cost, least))
                    cheapest = possible[a] if cost < least else cheapest
                    least = min(cost, least)
                rival = possible[0] + possible[1] - cheapest
                if n_possible > 2:
                    rival = _strongest(
                        logs, centre, row, possible, n_possible, classes, 0, cheapest
                    )
                i = min(cheapest, rival)
                j = max(cheapest, rival)
                event = n_events[form]
                extra = weights[row] * (second - least)
                floors[form] += weights[row] * (second if cheapest == i else least)
                pairs[form, event] = i * n_classes + j
                ties[form, event] = logs[row, j] - logs[row, i]
                changes[form, event] = -extra if cheapest == i else extra
                n_events[form] += extra > 0
        n_open[depth + 1] = n_kept

        # Bound: drop the region if any form must reach its limit.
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

        # Branch at the median tie of the pair of classes with most at stake.
        pair = 0
        for other in range(len(stakes)):
            pair = other if stakes[other] > stakes[pair] else pair
        i = pair // n_classes
        j = pair % n_classes
        tie = _middle_tie(pairs[n_forms], ties[n_forms], n_kept, pair)
        below = region.copy()
        above = region.copy()
        tighten(below, i, j, tie)
        tighten(above, j, i, -tie)
        near_below = near[i] - near[j] < tie
        stack.append((above if near_below else below, bound, depth + 1))
        stack.append((below if near_below else above, bound, depth + 1))
    return regions, bounds, points, values, work
