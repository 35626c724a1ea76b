from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distroc.data.kinds import KINDS
from distroc.kernels.counting import grid
from distroc.kernels.counting.boxes import box_bounds
from distroc.kernels.counting.shift import Lattice
from tests import oracles

PROBABILITIES = [0.0, 0.1, 0.2, 0.25, 0.5, 1.0, 0.01, 1 / 3, 1e-300, 5e-324, 1e-320, 1e308]
LOGITS = [0.0, 1.0, -1.0, np.log(2), np.log(10), np.inf, -np.inf, 800.0, -800.0, 1e17, -1e308]


@st.composite
def boxes(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_classes = draw(st.integers(2, 6))
    kind = draw(st.sampled_from(["probability", "logit", "distance"]))
    longest = {2: 40, 3: 16, 4: 7, 5: 4, 6: 3}[n_classes]
    lengths = random.integers(1, longest + 1, n_classes - 1)
    if base := draw(st.sampled_from([None, 2.0, 10**0.5, 1.1])):
        axes = [base ** (np.arange(n) - random.integers(n + 1)) for n in lengths]
    else:
        axes = [np.unique(random.choice([0.1, 0.5, 1, 2, 3, 4, 10, 1e3], n)) for n in lengths]

    shape = (draw(st.sampled_from([0, 1, 30, 300])), n_classes)
    awkward = random.choice(PROBABILITIES if kind == "probability" else LOGITS, shape)
    on_lattice = (base or 2.0) ** random.integers(-3, 4, shape)
    nudged = np.nextafter(on_lattice, random.choice([0, np.inf], shape))
    smooth = random.lognormal(size=shape)
    ordinary = np.choose(random.integers(3, size=(shape[0], 1)), [on_lattice, nudged, smooth])
    ordinary = ordinary if kind == "probability" else np.log(ordinary)
    scores = np.where(random.random(shape) < draw(st.sampled_from([0, 0.3, 1])), awkward, ordinary)
    weights = random.choice([0, 0.5, 1, 7.25], shape[0]) if draw(st.booleans()) else None
    return kind, random.integers(n_classes, size=shape[0], dtype=np.int32), scores, weights, axes


def count(kind, truth, scores, weights, axes):
    parameters = [np.ones(1), *(np.asarray(axis, float) for axis in axes)]
    if kind != "probability":
        parameters = [np.log(axis) for axis in parameters]
    return grid.count_box(
        truth, KINDS[kind].signed(scores), weights, parameters, KINDS[kind].multiplies
    )


@pytest.mark.parametrize("prefer_shift", [False, True])
@settings(max_examples=400)
@given(box=boxes())
def test_every_count_is_that_of_argmax(prefer_shift, box):
    kind, truth, scores, weights, axes = box
    with patch.object(grid, "_shift_pays", return_value=prefer_shift):
        counts = count(*box)
    np.testing.assert_array_equal(counts, oracles.grid_counts(kind, truth, scores, axes, weights))


def test_rows_off_the_ties_need_no_walk():
    truth, scores = oracles.noisy_scores(2000, 3)
    axes = [np.logspace(-2, 2, 41)] * 2
    with patch.object(grid, "walk", side_effect=AssertionError):
        counts = count("probability", truth.astype(np.int32), scores, None, axes)
    np.testing.assert_array_equal(counts, oracles.grid_counts("probability", truth, scores, axes))


def test_uneven_axes_are_no_lattice():
    assert Lattice.fit([np.ones(1), np.array([1.0, 2, 4]), np.array([3.0, 6])], True)
    assert not Lattice.fit([np.ones(1), np.array([1.0, 2, 4]), np.array([3.0, 9])], True)


@pytest.mark.parametrize("n_rows", [65_534, 65_535, 65_536, 70_000])
def test_counts_do_not_wrap(n_rows):
    scores = np.tile([0.6, 0.4], (n_rows, 1))
    counts = count("probability", np.zeros(n_rows, np.int32), scores, None, [[1, 2]])
    assert counts[0].tolist() == [[n_rows, 0], [0, n_rows]]


def test_box_bounds_cover_short_boxes_too():
    counts = np.random.default_rng(0).integers(100, size=(2, 2, 7, 5))
    low, high = box_bounds(counts, (3, 2))
    for i, j in np.ndindex(3, 3):
        box = counts[:, :, 3 * i : 3 * i + 3, 2 * j : 2 * j + 2]
        np.testing.assert_array_equal(low[..., i, j], box.min(axis=(2, 3)))
        np.testing.assert_array_equal(high[..., i, j], box.max(axis=(2, 3)))
