"""Walks down sorted scores, with the rows' own weights or with those of many resamples.

`rows` is the tuple (scores, codes, weights, subjects, shapes, first_rank) of `SortedRows`, in which
an array that does not apply is empty. A *step* is a run of equal scores.

No random numbers are generated here. A row's factors in a *tile* of consecutive resamples are a
window of a pool of variates, at an offset that is a hash of the row's key, the tile and the seed.
"""

from typing import Any

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import inlined_kernel, kernel
from distroc.kernels.first_run import stands_in_for, starts_in_python

TILE = 256
POOL_SIZE = 4096  # in float32, it stays in the fastest cache
POOL_STRIDE = POOL_SIZE + TILE  # each pool is followed by its own start, so that windows wrap

# Where each running sum of a tile begins in one buffer. Fixed offsets let the loops vectorise.
_FP, _TP, _AREA, _STEP_FP, _STEP_TP = (np.uint64(k * TILE) for k in range(5))
_LANES = np.uint64(TILE)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_TINY = 5e-324  # keeps 0 / 0 from being NaN


def _n_rows(begins: Ints, ends: Ints) -> int:
    return int((ends - begins).sum())


@inlined_kernel
def _mix(state: Any, value: Any) -> Any:
    """Hash a value into a state, with the finaliser of SplitMix64."""
    bits = state + np.uint64(value) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined_kernel
def _windows(key: int, other_key: int, shape: int, salt: Any) -> Any:
    """Return the offsets of the windows of a row's two keys, and whether the keys differ.

    It takes no arrays, since counting their references would take longer than the rest of a walk.
    """
    pool = np.uint64(shape)
    last = np.uint64(POOL_SIZE - 1)
    first = pool * np.uint64(POOL_STRIDE) + (_mix(salt + pool, key) & last)
    if other_key == key:
        return first, first, False
    return first, _mix(salt, other_key) & last, True


@inlined_kernel
def _factor(pools: Array, windows: Any, lane: Any) -> Any:
    first, second, is_pair = windows
    factor = pools[first + lane]
    return np.float64(factor * pools[second + lane] if is_pair else factor)


@starts_in_python(lambda rising: 6 * len(rising))
@kernel
def merge_classes(rising: Floats, starts: Ints, scores: Floats, codes: Array) -> None:
    """Merge each slice's rising negatives and positives into falling `scores` and their `codes`.

    Class c of slice s begins at `starts[2 * s + c]`.
    """
    for cell in range(0, len(starts) - 1, 2):
        first_negative = starts[cell]
        first_positive = starts[cell + 1]
        negative = first_positive - 1
        positive = starts[cell + 2] - 1
        place = first_negative
        while negative >= first_negative and positive >= first_positive:
            negative_score = rising[np.uint64(negative)]
            positive_score = rising[np.uint64(positive)]
            is_positive = positive_score >= negative_score
            scores[np.uint64(place)] = max(negative_score, positive_score)
            codes[np.uint64(place)] = is_positive
            positive -= is_positive
            negative -= 1 - is_positive
            place += 1
        is_positive = positive >= first_positive
        source = positive if is_positive else negative
        for rest in range(place, starts[cell + 2]):
            scores[rest] = rising[source - (rest - place)]
            codes[rest] = is_positive


@inlined_kernel
def _count_at_least(scores: Floats, begin: int, end: int, threshold: float, or_equal: bool) -> int:
    """Return the end of the falling scores that exceed the threshold, or that reach it."""
    while begin < end:
        middle = (begin + end) // 2
        if scores[middle] > threshold or (or_equal and scores[middle] == threshold):
            begin = middle + 1
        else:
            end = middle
    return begin


@starts_in_python(lambda begins: 10 * len(begins))
@kernel
def ends_at(scores: Floats, begins: Ints, ends: Ints, thresholds: Floats) -> Ints:
    """Return where the scores that reach its threshold end, in each span of falling scores."""
    result = np.empty(len(begins), np.int64)
    for k in range(len(begins)):
        result[k] = _count_at_least(scores, begins[k], ends[k], thresholds[k], True)
    return result


@starts_in_python(lambda scores, slice_starts: len(scores) + 2 * len(slice_starts))
@kernel
def segment_starts(scores: Floats, slice_starts: Ints, length: int) -> Ints:
    """Cut each slice between steps, into segments that are one step or at most `length` rows."""
    starts = np.empty(len(slice_starts) + 2 * (len(scores) // length), np.int64)
    n_segments = 0
    for number in range(len(slice_starts) - 1):
        begin = slice_starts[number]
        end = slice_starts[number + 1]
        while begin < end:
            starts[n_segments] = begin
            n_segments += 1
            if end - begin <= length:
                break
            score = scores[begin + length]
            begin = _count_at_least(scores, begin, end, score, score == scores[begin])
    starts[n_segments] = len(scores)
    return starts[: n_segments + 1]


@starts_in_python(lambda rows, begins, ends: 8 * _n_rows(begins, ends))
@kernel
def sum_observed(rows: Any, begins: Ints, ends: Ints, for_precision: bool, sums: Floats) -> None:
    """Advance `sums`, of shape (spans, 3, 1), through each span of rows.

    The three are the false positives, the true positives, and an area: under the curve of those
    counts, or with `for_precision` the sum of each positive's weight times its precision.
    """
    scores, codes, weights = rows[:3]
    for span in range(len(begins)):
        fp = sums[span, 0, 0]
        tp = sums[span, 1, 0]
        area = 0.0
        negatives = 0.0
        positives = 0.0
        end = np.uint64(ends[span])
        for row in range(np.uint64(begins[span]), end):
            weight = weights[row] if len(weights) else 1.0
            positives += weight * codes[row]
            negatives += weight * (1 - codes[row])
            following = row + np.uint64(1)
            if following < end and scores[following] == scores[row]:
                continue
            fp += negatives
            tp += positives
            if for_precision:
                area += positives * (tp / (tp + fp))
            else:
                area += negatives * (tp - positives / 2)
            negatives = 0.0
            positives = 0.0
        sums[span, 0, 0] = fp
        sums[span, 1, 0] = tp
        sums[span, 2, 0] = area


@starts_in_python(
    lambda begins, ends, sums: _n_rows(begins, ends) * (40 + sums.shape[2] / 30), patience=0.5
)
@kernel
def sum_resampled(
    rows: Any, draws: Any, begins: Ints, ends: Ints, for_precision: bool, sums: Floats
) -> None:
    """Do as `sum_observed` does, for `sums` of shape (spans, 3, resamples).

    `draws` is the tuple (pools, seed, number of the first resample).
    """
    scores, codes, weights, subjects, shapes, first_rank = rows
    pools, seed, first = draws
    has_subjects = subjects.shape[1] > 0
    stop = first + sums.shape[2]
    lanes = np.empty(5 * TILE)
    for span in range(len(begins)):
        for tile in range(first // TILE, (stop + TILE - 1) // TILE):
            salt = _mix(seed, tile)
            low = max(first, tile * TILE)
            n_wanted = np.uint64(min(stop, (tile + 1) * TILE) - low)
            in_sums = np.uint64(low - first)
            in_lanes = np.uint64(low - tile * TILE)
            for lane in range(np.uint64(5 * TILE)):
                lanes[lane] = 0.0
            for k in range(n_wanted):
                lanes[_FP + in_lanes + k] = sums[span, 0, in_sums + k]
                lanes[_TP + in_lanes + k] = sums[span, 1, in_sums + k]

            begins_step = True
            end = ends[span]
            for row in range(begins[span], end):
                weight = weights[row] if len(weights) else 1.0
                key = subjects[row, 0] if has_subjects else first_rank + np.int64(row)
                other_key = subjects[row, -1] if has_subjects else key
                windows = _windows(key, other_key, shapes[row] if len(shapes) else 0, salt)
                ends_step = row + 1 == end or scores[row + 1] != scores[row]
                is_tied = not (begins_step and ends_step)
                begins_step = ends_step
                is_positive = codes[row] == 1
                if is_tied or is_positive != for_precision:  # this row alone adds no area
                    total = (_STEP_FP if is_tied else _FP) + np.uint64(is_positive) * _LANES
                    for lane in range(_LANES):
                        lanes[total + lane] += weight * _factor(pools, windows, lane)
                elif for_precision:
                    for lane in range(_LANES):
                        drawn = weight * _factor(pools, windows, lane)
                        tp = lanes[_TP + lane] + drawn
                        lanes[_TP + lane] = tp
                        lanes[_AREA + lane] += drawn * (tp / (tp + lanes[_FP + lane] + _TINY))
                else:
                    for lane in range(_LANES):
                        drawn = weight * _factor(pools, windows, lane)
                        lanes[_FP + lane] += drawn
                        lanes[_AREA + lane] += drawn * lanes[_TP + lane]
                if is_tied and ends_step:
                    _close_step(lanes, for_precision)

            for k in range(n_wanted):
                sums[span, 0, in_sums + k] = lanes[_FP + in_lanes + k]
                sums[span, 1, in_sums + k] = lanes[_TP + in_lanes + k]
                sums[span, 2, in_sums + k] = lanes[_AREA + in_lanes + k]


@stands_in_for(sum_resampled)
def _sum_resampled_in_numpy(
    rows: Any, draws: Any, begins: Ints, ends: Ints, for_precision: bool, sums: Floats
) -> None:
    """Walk as `sum_observed` does, with a vector of all resamples for each of its numbers."""
    scores, codes, weights, subjects, shapes, first_rank = rows
    pools, seed, first = draws
    tiles, lanes = np.divmod(np.arange(first, first + sums.shape[2], dtype=np.uint64), _LANES)
    salts = _mix(np.uint64(seed), tiles)
    for (fp, tp, area), begin, end in zip(sums, begins, ends, strict=True):
        area[:] = 0.0
        negatives, positives = step = np.zeros((2, len(area)))
        for row in range(begin, end):
            keys = subjects[row, [0, -1]] if subjects.shape[1] else [first_rank + row] * 2
            windows = _windows(keys[0], keys[1], shapes[row] if len(shapes) else 0, salts)
            weight = weights[row] if len(weights) else 1.0
            step[codes[row]] += weight * _factor(pools, windows, lanes)
            if row + 1 < end and scores[row + 1] == scores[row]:
                continue
            fp += negatives
            tp += positives
            if for_precision:
                area += positives * (tp / (tp + fp + _TINY))
            else:
                area += negatives * (tp - positives / 2)
            step[:] = 0.0


@inlined_kernel
def _close_step(lanes: Floats, for_precision: bool) -> None:
    """Add the weights that a step of tied rows has gathered to the running sums."""
    for lane in range(_LANES):
        negatives = lanes[_STEP_FP + lane]
        positives = lanes[_STEP_TP + lane]
        fp = lanes[_FP + lane] + negatives
        tp = lanes[_TP + lane] + positives
        if for_precision:
            lanes[_AREA + lane] += positives * (tp / (tp + fp + _TINY))
        else:
            lanes[_AREA + lane] += negatives * (tp - positives / 2)
        lanes[_FP + lane] = fp
        lanes[_TP + lane] = tp
        lanes[_STEP_FP + lane] = 0.0
        lanes[_STEP_TP + lane] = 0.0


@starts_in_python(lambda points: 0.6 * points.size)
@kernel
def accumulate(points: Floats, firsts: Ints) -> None:
    """Turn segments' own sums into points of their curves, in place.

    `points` has shape (slices + segments, 3, resamples), and comes with the sums at its end. Slice
    s has the segments from `firsts[s]`. It begins with a point of zeros, so that its segment g
    runs from the point g + s to the next.
    """
    n_slices = len(firsts) - 1
    for number in range(n_slices):
        for b in range(points.shape[2]):
            for sum_number in range(3):
                points[firsts[number] + number, sum_number, b] = 0.0
        for segment in range(firsts[number], firsts[number + 1]):
            start = segment + number
            own = segment + n_slices
            for b in range(points.shape[2]):
                fp = points[own, 0, b]
                tp = points[start, 1, b]
                points[start + 1, 0, b] = points[start, 0, b] + fp
                points[start + 1, 1, b] = tp + points[own, 1, b]
                points[start + 1, 2, b] = points[start, 2, b] + points[own, 2, b] + fp * tp


@starts_in_python(lambda slices: 12 * len(slices))
@kernel
def crossed_segments(
    points: Floats, firsts: Ints, slices: Ints, resamples: Ints, lines: Floats
) -> Ints:
    """Return the first segment at whose end a * fp + b * tp > c, for each row (a, b, c) of `lines`.

    Each line must be crossed by the curve of its slice and resample.
    """
    segments = np.empty(len(slices), np.int64)
    for k in range(len(slices)):
        low = firsts[slices[k]]
        high = firsts[slices[k] + 1] - 1
        while low < high:
            middle = (low + high) // 2
            end = middle + slices[k] + 1
            fp = points[end, 0, resamples[k]]
            tp = points[end, 1, resamples[k]]
            if lines[k, 0] * fp + lines[k, 1] * tp > lines[k, 2]:
                high = middle
            else:
                low = middle + 1
        segments[k] = low
    return segments


@kernel
def walk_to_lines(
    rows: Any, draws: Any, begins: Ints, ends: Ints, resamples: Ints, lines: Floats, steps: Floats
) -> None:
    """Find the step that crosses each line, within a span of rows and for one resample.

    A row of `steps` comes with the span's first (fp, tp, area). It leaves with those of the step's
    start, and the step's negatives and positives. Without pools, rows have their own weights.
    """
    scores, codes, weights, subjects, shapes, first_rank = rows
    pools, seed, first = draws
    has_subjects = subjects.shape[1] > 0
    for k in range(len(begins)):
        salt = _mix(seed, (first + resamples[k]) // TILE)
        lane = np.uint64((first + resamples[k]) % TILE)
        fp = steps[k, 0]
        tp = steps[k, 1]
        area = steps[k, 2]
        negatives = 0.0
        positives = 0.0
        end = np.uint64(ends[k])
        for row in range(np.uint64(begins[k]), end):
            weight = weights[row] if len(weights) else 1.0
            if len(pools):
                key = subjects[row, 0] if has_subjects else first_rank + np.int64(row)
                other_key = subjects[row, -1] if has_subjects else key
                windows = _windows(key, other_key, shapes[row] if len(shapes) else 0, salt)
                weight *= _factor(pools, windows, lane)
            positives += weight * codes[row]
            negatives += weight * (1 - codes[row])
            following = row + np.uint64(1)
            if following == end:
                break
            if scores[following] == scores[row]:
                continue
            if lines[k, 0] * (fp + negatives) + lines[k, 1] * (tp + positives) > lines[k, 2]:
                break
            area += negatives * (tp + positives / 2)
            fp += negatives
            tp += positives
            negatives = 0.0
            positives = 0.0
        steps[k, 0] = fp
        steps[k, 1] = tp
        steps[k, 2] = area
        steps[k, 3] = negatives
        steps[k, 4] = positives


@starts_in_python(lambda begins, ends: _n_rows(begins, ends))
@kernel
def count_steps(scores: Floats, begins: Ints, ends: Ints, counts: Ints) -> None:
    """Write the number of steps in each span to `counts`."""
    for span in range(len(begins)):
        count = 1
        for row in range(begins[span] + 1, ends[span]):
            count += scores[row] != scores[row - 1]
        counts[span] = count


@starts_in_python(lambda begins, ends: 5 * _n_rows(begins, ends))
@kernel
def list_steps(rows: Any, begins: Ints, ends: Ints, steps: Floats) -> None:
    """Fill zeros of shape (3, steps) with each step's score, negatives and positives."""
    scores, codes, weights = rows[:3]
    step = -1
    for span in range(len(begins)):
        for row in range(begins[span], ends[span]):
            step += row == begins[span] or scores[row] != scores[row - 1]
            steps[0, step] = scores[row]
            steps[1 + codes[row], step] += weights[row] if len(weights) else 1.0


@starts_in_python(lambda values: len(values))
@kernel
def running_totals(values: Floats, slices: Ints) -> Floats:
    """Return cumulative sums that begin again with each slice."""
    totals = values.copy()
    for k in range(1, len(values)):
        if slices[k] == slices[k - 1]:
            totals[k] += totals[k - 1]
    return totals
