"""Counts within many slices at once. Slice s has the rows `starts[s]` to `starts[s + 1]`."""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel
from distroc.kernels.first_run import starts_in_python

# Comparing all pairs is faster than sorting, up to so many pairs for a slice and for each row.
_PAIRS_PER_SLICE = 2**18
_PAIRS_PER_ROW = 64
_MOST_ROWS = 2**12
_STRIDE = 4  # focus values that one sweep over the keys takes
_VECTOR = 8  # keys are padded to a multiple of this, so that no scalar loop is left over


def key_starts(keys: Array, n_keys: int) -> Ints:
    """Find where each key begins once the rows are sorted by key, and where the last one ends."""
    starts = np.zeros(n_keys + 1, np.int64)
    _count_keys(keys, starts[1:])
    return starts.cumsum(out=starts)


@starts_in_python(lambda keys: len(keys))
@kernel
def _count_keys(keys: Array, counts: Ints) -> None:
    for key in keys:
        counts[np.uint64(key)] += 1


@starts_in_python(lambda array: 3 * array.size)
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
def _count_above(focus: Floats, n_focus: int, keys: Floats, n_keys: int, counts: Ints) -> None:
    """Count for each key twice the focus values above it, plus those on it."""
    counts[:n_keys] = 0
    for first in range(0, n_focus, _STRIDE):
        a, b, c, d = focus[first], focus[first + 1], focus[first + 2], focus[first + 3]
        for k in range(n_keys):
            key = keys[k]
            above = np.int64(a > key) + np.int64(b > key) + np.int64(c > key) + np.int64(d > key)
            counts[k] += above + (a >= key) + (b >= key) + (c >= key) + (d >= key)


@inlined_kernel
def _weigh_above(
    focus: Floats, weights: Floats, n_focus: int, keys: Floats, n_keys: int, sums: Floats
) -> None:
    """Do as `_count_above`, but add up the weights of the focus values."""
    sums[:n_keys] = 0
    for first in range(0, n_focus, 2):
        a, b = focus[first], focus[first + 1]
        weight_a, weight_b = weights[first], weights[first + 1]
        for k in range(n_keys):
            from_a = (weight_a if a > keys[k] else 0.0) + (weight_a if a >= keys[k] else 0.0)
            from_b = (weight_b if b > keys[k] else 0.0) + (weight_b if b >= keys[k] else 0.0)
            sums[k] += from_a + from_b


@starts_in_python(lambda starts: 8 * starts[-1] + (np.diff(starts) ** 2).sum() / 2)
@kernel
def wins_of_small_slices(
    values: Floats, codes: Array, weights: Floats | None, starts: Ints, n_groups: int, focus: int
) -> tuple[Floats, Floats, Array]:
    """Count each slice's wins by comparing all its pairs, which needs no sort and no branch.

    Returns the `totals` and `doubled` of `Wins`, with shape (slices, groups), and which slices
    were left out for having too many pairs.
    """
    n_slices = len(starts) - 1
    totals = np.zeros((n_slices, n_groups))
    doubled = np.zeros((n_slices, n_groups))
    is_left = np.zeros(n_slices, np.bool_)
    room = _MOST_ROWS + _VECTOR
    focus_values = np.zeros(room)
    focus_weights = np.zeros(room)
    keys = np.zeros(room)  # the values of the other groups
    key_rows = np.zeros(room, np.uint64)
    counts = np.zeros(room, np.int64)
    sums = np.zeros(room)
    for number in range(n_slices):
        if starts[number + 1] - starts[number] > _MOST_ROWS:
            is_left[number] = True
            continue
        # Each row is written to both sides, and only its own side moves on.
        n_focus = 0
        n_keys = 0
        for row in range(np.uint64(starts[number]), np.uint64(starts[number + 1])):
            focus_values[np.uint64(n_focus)] = keys[np.uint64(n_keys)] = values[row]
            key_rows[np.uint64(n_keys)] = row
            if weights is not None:
                focus_weights[np.uint64(n_focus)] = weights[row]
            is_focus = codes[row] == focus
            n_focus += is_focus
            n_keys += 1 - is_focus
        if n_focus * n_keys > _PAIRS_PER_SLICE + _PAIRS_PER_ROW * (n_focus + n_keys):
            is_left[number] = True
            continue

        focus_values[n_focus : n_focus + _STRIDE] = np.nan  # which is above no key
        n_padded = (n_keys + _VECTOR - 1) // _VECTOR * _VECTOR
        if weights is not None:
            _weigh_above(focus_values, focus_weights, n_focus, keys, n_padded, sums)
            for k in range(n_focus):
                totals[number, focus] += focus_weights[k]
            for k in range(n_keys):
                row = key_rows[k]
                totals[number, codes[row]] += weights[row]
                doubled[number, codes[row]] += weights[row] * sums[k]
            continue
        _count_above(focus_values, n_focus, keys, n_padded, counts)
        totals[number, focus] = n_focus
        if n_groups == 2:  # the commonest case sums in registers
            totals[number, 1 - focus] = n_keys
            total = 0
            for k in range(n_keys):
                total += counts[k]
            doubled[number, 1 - focus] = total
            continue
        for k in range(n_keys):
            totals[number, codes[key_rows[k]]] += 1
            doubled[number, codes[key_rows[k]]] += counts[k]
    return totals, doubled, is_left


@starts_in_python(lambda values: 10 * len(values))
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
