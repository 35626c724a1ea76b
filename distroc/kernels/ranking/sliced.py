"""Counts within many slices at once. Slice s has the rows `starts[s]` to `starts[s + 1]`."""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel

# Comparing all pairs is faster than sorting, up to so many pairs for a slice and for each row.
_PAIRS_PER_SLICE = 2**17
_PAIRS_PER_ROW = 64
_MOST_ROWS = 2**12


@kernel
def count_keys(keys: Array, n_keys: int) -> tuple[Ints, bool]:
    """Count the rows of each key, and tell whether the rows are sorted by key."""
    sizes = np.zeros(n_keys, np.int64)
    n_falls = 0
    for row in range(1, len(keys)):
        n_falls += keys[row] < keys[row - 1]
    if n_falls:
        for key in keys:
            sizes[np.uint64(key)] += 1
        return sizes, False
    start = 0
    while start < len(keys):
        stop = start + 1
        while stop < len(keys) and keys[np.uint64(stop)] == keys[start]:
            stop += 1
        sizes[keys[start]] = stop - start
        start = stop
    return sizes, True


@kernel
def place_by_key(array: Array, keys: Array, starts: Ints, placed: Array) -> None:
    """Write the rows of a 2-D array to `placed`, by a stable counting sort."""
    places = starts.copy()
    for row in range(len(keys)):
        key = np.uint64(keys[row])
        place = np.uint64(places[key])
        places[key] += 1
        if array.shape[1] == 1:
            placed[place, 0] = array[row, 0]
        else:
            for column in range(array.shape[1]):
                placed[place, column] = array[row, column]


@inlined_kernel
def _credit(keys: Floats, n_keys: int, focus: Floats, weights: Floats, credits: Floats) -> None:
    """Add to each key's credit twice the weight of four focus rows above it, plus those on it."""
    a, b, c, d = focus[0], focus[1], focus[2], focus[3]
    weight_a, weight_b, weight_c, weight_d = weights[0], weights[1], weights[2], weights[3]
    for k in range(n_keys):
        key = keys[k]
        credit_a = (weight_a if a > key else 0.0) + (weight_a if a >= key else 0.0)
        credit_b = (weight_b if b > key else 0.0) + (weight_b if b >= key else 0.0)
        credit_c = (weight_c if c > key else 0.0) + (weight_c if c >= key else 0.0)
        credit_d = (weight_d if d > key else 0.0) + (weight_d if d >= key else 0.0)
        credits[k] += (credit_a + credit_b) + (credit_c + credit_d)


@kernel
def wins_of_small_slices(
    values: Floats, codes: Array, weights: Floats, starts: Ints, n_groups: int, focus: int
) -> tuple[Floats, Floats, Array]:
    """Count each slice's wins by comparing all its pairs, which needs no sort and no branch.

    Returns the `totals` and `doubled` of `Wins`, with shape (slices, groups), and which slices
    were left out for having too many pairs. `weights` may be empty.
    """
    n_slices = len(starts) - 1
    totals = np.zeros((n_slices, n_groups))
    doubled = np.zeros((n_slices, n_groups))
    is_left = np.zeros(n_slices, np.bool_)
    room = _MOST_ROWS + 8
    focus_values = np.zeros(room)
    focus_weights = np.zeros(room)
    keys = np.zeros(room)
    key_rows = np.zeros(room, np.uint64)
    credits = np.zeros(room)
    for number in range(n_slices):
        if starts[number + 1] - starts[number] > _MOST_ROWS:
            is_left[number] = True
            continue
        n_focus = 0
        n_keys = 0
        for row in range(np.uint64(starts[number]), np.uint64(starts[number + 1])):
            focus_values[np.uint64(n_focus)] = values[row]
            focus_weights[np.uint64(n_focus)] = weights[row] if len(weights) else 1.0
            keys[np.uint64(n_keys)] = values[row]
            key_rows[np.uint64(n_keys)] = row
            is_focus = codes[row] == focus
            n_focus += is_focus
            n_keys += 1 - is_focus
        if n_focus * n_keys > _PAIRS_PER_SLICE + _PAIRS_PER_ROW * (n_focus + n_keys):
            is_left[number] = True
            continue

        n_padded = (n_keys + 7) // 8 * 8  # whole vectors
        credits[:n_padded] = 0
        focus_weights[n_focus : n_focus + 3] = 0
        for first in range(0, n_focus, 4):
            _credit(keys, n_padded, focus_values[first:], focus_weights[first:], credits)
        totals[number, focus] = focus_weights[:n_focus].sum()
        for k in range(n_keys):
            row = key_rows[k]
            weight = weights[row] if len(weights) else 1.0
            totals[number, np.uint64(codes[row])] += weight
            doubled[number, np.uint64(codes[row])] += weight * credits[k]
    return totals, doubled, is_left


@kernel
def partial_areas(
    values: Floats, codes: Array, weights: Floats, starts: Ints, limits: Floats
) -> Floats:
    """Return the area under each slice's curve of counts, up to its limit of negatives.

    The values rise within each slice.
    """
    areas = np.zeros(len(limits))
    for number in range(len(limits)):
        room = limits[number]
        positives_above = 0.0
        row = starts[number + 1] - 1
        while row >= starts[number] and room > 0:
            value = values[row]
            negatives = 0.0
            positives = 0.0
            while row >= starts[number] and values[row] == value:
                positives += weights[row] * codes[row]
                negatives += weights[row] * (1 - np.int64(codes[row]))
                row -= 1
            if negatives > 0:
                width = min(negatives, room)
                areas[number] += width * (positives_above + positives * width / negatives / 2)
                room -= width
            positives_above += positives
    return areas
