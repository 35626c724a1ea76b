"""Counts the pairs of rows that are ranked rightly, without ranking all rows together."""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import starts_in_python

_TILE = 1024
_SEARCH_STEPS = 16  # what a binary search costs, in steps of a merge


def group_starts(codes: Array, n_groups: int) -> Ints:
    """Find where each group begins once the rows are grouped, and where the last one ends."""
    counts = np.zeros((4, n_groups), np.int64)
    _count_groups(codes, counts)
    return np.append(0, counts.sum(axis=0).cumsum())


@starts_in_python(lambda codes: len(codes))
@kernel
def _count_groups(codes: Array, counts: Ints) -> None:
    """Fill four sets of counters, so that neighbours of one group do not wait for each other."""
    for row in range(len(codes)):
        counts[row & 3, np.uint64(codes[row])] += 1


@starts_in_python(lambda values: 2 * len(values))
@kernel
def place_in_groups(values: Array, codes: Array, starts: Ints, grouped: Array) -> None:
    """Write `values` to `grouped` by a stable counting sort."""
    if len(starts) == 3:  # two groups: their places fit in registers
        first = starts[0]
        second = starts[1]
        for row in range(len(values)):
            code = np.int64(codes[row])
            grouped[np.uint64(second if code else first)] = values[row]
            first = first + 1 - code
            second = second + code
        return
    places = starts.copy()
    for row in range(len(values)):
        grouped[places[codes[row]]] = values[row]
        places[codes[row]] += 1


@helper
def _search(keys: Floats, rising: Floats, below: Ints) -> None:
    """Count the values of `rising` below each key, by branchless binary searches in step."""
    below[: len(keys)] = 0
    size = len(rising)
    while size > 0:
        half = (size + 1) // 2
        for k in range(len(keys)):
            below[k] += half * (rising[np.uint64(below[k] + half - 1)] < keys[k])
        size -= half


@helper
def _merge(keys: Floats, rising: Floats, position: int, below: Ints) -> None:
    """Count the values below each sorted key by merging, from `rising[position]` on."""
    k = 0
    while k < len(keys) and position < len(rising):
        below[np.uint64(k)] = position
        passed = rising[np.uint64(position)] < keys[np.uint64(k)]
        position += passed
        k += 1 - passed
    below[k : len(keys)] = position


@starts_in_python(lambda keys: 10 * len(keys))
@kernel
def doubled_wins(
    rising: Floats, above: Floats, keys: Floats, weights: Floats, keys_rise: bool
) -> tuple[int, float]:
    """Compute twice the Mann-Whitney U of the sorted values `rising` against `keys`.

    A pair counts 2 if the key is lower, and 1 if it ties.
    Returns the count, and the weighted sum if there are `weights`. Then `above[i]` is the
    weight of `rising[i:]`.
    """
    merging = keys_rise and len(keys) * _SEARCH_STEPS > len(rising)
    below = np.zeros(_TILE, np.int64)
    count = 0
    total = 0.0
    last_tie = -1
    last_tie_end = 0
    position = 0
    for start in range(0, len(keys), _TILE):
        tile = keys[start : start + _TILE]
        if merging:
            _merge(tile, rising, position, below)
            position = below[len(tile) - 1]
        else:
            _search(tile, rising, below)
        tile_total = 0.0
        for k in range(len(tile)):
            first = end = below[k]
            if first < len(rising) and rising[np.uint64(first)] == tile[k]:
                if first != last_tie:
                    last_tie = first
                    last_tie_end = _end_of_tie(rising, first)
                end = last_tie_end
            count += 2 * len(rising) - first - end
            if len(weights):
                tile_total += weights[start + k] * (above[first] + above[end])
        total += tile_total
    return count, total


@helper
def _end_of_tie(rising: Floats, first: int) -> int:
    """Find the end of a run of ties by galloping search, which suits short and long runs."""
    last = first
    step = 1
    while last + step < len(rising) and rising[last + step] == rising[first]:
        last = last + step
        step = 2 * step
    while step > 1:
        step //= 2
        if last + step < len(rising) and rising[last + step] == rising[first]:
            last += step
    return last + 1


@starts_in_python(lambda keys: 10 * len(keys))
@kernel
def doubled_wins_by_group(
    rising: Floats, above: Floats, keys: Floats, weights: Floats, starts: Ints
) -> tuple[Ints, Floats]:
    """Compute `doubled_wins` for each group of unsorted keys."""
    counts = np.zeros(len(starts) - 1, np.int64)
    totals = np.zeros(len(starts) - 1)
    for group in range(len(counts)):
        start = starts[group]
        stop = starts[group + 1]
        counts[group], totals[group] = doubled_wins(
            rising, above, keys[start:stop], weights[start:stop], False
        )
    return counts, totals


@kernel
def range_cells(values: Floats, splitters: Floats) -> Ints:
    """Return 2r for a value between splitters r - 1 and r, and 2r + 1 for splitter r itself."""
    cells = np.empty(len(values), np.int32)
    below = np.zeros(_TILE, np.int64)
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        _search(tile, splitters, below)
        for k in range(len(tile)):
            on_splitter = below[k] < len(splitters) and splitters[below[k]] == tile[k]
            cells[start + k] = 2 * below[k] + on_splitter
    return cells
