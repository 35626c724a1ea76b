"""Adds up the precision at the score of each positive row, times that row's weight.

Divided by the weight of the positives, that sum is the average precision.
"""

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel
from distroc.kernels.first_run import starts_in_python

_TILE = 1024  # positives whose counts stay in the cache
_MOST_PAIRS = 2**17  # of a slice. Up to here, comparing all pairs is faster than sorting.


@inlined_kernel
def _count_below(keys: Floats, rising: Floats, below: Ints) -> None:
    """Count the values of `rising` below each sorted key, by a merge without branches.

    Each step of a merge waits for the one before it. So two merges run side by side: one up from
    the lowest key, and one down from the highest, until they meet.
    """
    low_key = 0
    high_key = len(keys) - 1
    low = np.searchsorted(rising, keys[low_key])
    high = np.searchsorted(rising, keys[high_key])
    while low_key < high_key and low < high:
        below[np.uint64(low_key)] = low
        below[np.uint64(high_key)] = high
        moves_up = rising[np.uint64(low)] < keys[np.uint64(low_key)]
        moves_down = rising[np.uint64(high - 1)] >= keys[np.uint64(high_key)]
        low += moves_up
        low_key += 1 - moves_up
        high -= moves_down
        high_key -= 1 - moves_down
    for key in range(low_key, high_key + 1):  # one key is left, or else no value
        below[key] = low + np.searchsorted(rising[low:high], keys[key])


@starts_in_python(lambda values: 5 * len(values))
@kernel
def precision_sum(
    values: Floats,
    weights: Floats | None,
    weights_from: Floats | None,
    positives: tuple[int, int],
    negative_starts: Ints,
    above: tuple[float, float],
) -> float:
    """Return the sum over the rows from `positives[0]` to `positives[1]`.

    `values` holds runs of negatives that begin at `negative_starts`, and all positives from the
    last of those on. Each run rises. `weights_from` is the weight from a row to the end of its run.
    `above` is the weight of the negatives and of the positives that outrank all of these rows.
    """
    begin, end = positives
    first_positive = negative_starts[-1]
    tie_start = first_positive + np.searchsorted(values[first_positive:], values[begin])
    below = np.zeros(_TILE, np.int64)
    false_positives = np.zeros(_TILE)
    total = 0.0
    for start in range(begin, end, _TILE):
        tile = values[start : min(start + _TILE, end)]
        false_positives[:] = above[0]
        for run in range(len(negative_starts) - 1):
            first = negative_starts[run]
            size = negative_starts[run + 1] - first
            _count_below(tile, values[first : first + size], below)
            for k in range(len(tile)):
                if weights_from is None:
                    false_positives[k] += size - below[k]
                elif below[k] < size:
                    false_positives[k] += weights_from[first + below[k]]

        tile_total = 0.0
        for k in range(len(tile)):
            row = start + k
            if row > begin and tile[k] != values[np.uint64(row - 1)]:
                tie_start = row
            if weights_from is None:
                true_positives = above[1] + (len(values) - tie_start)
            else:
                true_positives = above[1] + weights_from[tie_start]
            precision = true_positives / (true_positives + false_positives[k])
            if weights is None:
                tile_total += precision
            elif weights[row] > 0:
                tile_total += weights[row] * precision
        total += tile_total
    return total


@starts_in_python(lambda starts: 5 * starts[-1] + (np.diff(starts) ** 2).sum() / 2)
@kernel
def precision_sums_of_small_slices(
    values: Floats, is_positive: Array, weights: Floats | None, starts: Ints
) -> tuple[Floats, Bools]:
    """Compute each slice's sum by comparing its positives with all its rows, which needs no sort.

    Returns the weights of the negatives and of the positives, and the sum, with shape (slices, 3);
    and which slices were left out for having too many pairs.
    """
    n_slices = len(starts) - 1
    sums = np.zeros((n_slices, 3))
    is_left = np.zeros(n_slices, np.bool_)
    room = int(_MOST_PAIRS**0.5) + 1
    keys = np.zeros(room)
    key_weights = np.zeros(room)
    counts = np.zeros((2, room))  # the false and the true positives at each key
    for number in range(n_slices):
        start = starts[number]
        stop = starts[number + 1]
        n_positives = 0
        for row in range(start, stop):
            n_positives += is_positive[row] != 0
        if n_positives * (stop - start) > _MOST_PAIRS:
            is_left[number] = True
            continue
        # Each row is written, and only a positive one stays.
        n_keys = 0
        for row in range(start, stop):
            keys[n_keys] = values[row]
            key_weights[n_keys] = 1.0 if weights is None else weights[row]
            n_keys += is_positive[row] != 0

        counts[:, :n_keys] = 0
        for row in range(start, stop):
            value = values[row]
            code = is_positive[row]
            weight = 1.0 if weights is None else weights[row]
            sums[number, code] += weight
            for k in range(n_keys):
                counts[code, k] += weight if value >= keys[k] else 0.0
        for k in range(n_keys):
            if key_weights[k] > 0:
                sums[number, 2] += key_weights[k] * (counts[1, k] / (counts[0, k] + counts[1, k]))
    return sums, is_left
