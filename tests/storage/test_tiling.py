import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from distroc.storage import tiling
from distroc.storage.location import Location
from distroc.storage.store import fingerprint


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=6))
def test_tiles_nest_and_keep_to_their_budgets(shape):
    cells = (len(shape) + 1) ** 2
    plan = tiling.Tiling.plan(tuple(shape), cells)
    assert not np.any(np.mod(plan.chunk, plan.box))
    assert not np.any(np.mod(plan.block, plan.chunk))
    assert math.prod(map(min, plan.chunk, shape)) * cells <= tiling.CHUNK_CELLS
    assert math.prod(map(min, plan.block, shape)) * cells <= tiling.BLOCK_CELLS


def test_fingerprints_tell_lookalikes_apart():
    square = np.arange(4.0).reshape(2, 2)
    arrays = [square, square.T, square.ravel(), square.view(np.int64)]
    prints = [fingerprint({}, array) for array in arrays]
    prints += [fingerprint({"labels": labels}) for labels in ([1], ["1"], [1.0], [True])]
    assert len(set(prints)) == len(prints)


def test_a_location_shows_no_credentials():
    location = Location.of("s3://key:secret@bucket/a.zarr?signature=secret", {"token": "secret"})
    assert str(location) == "s3://bucket/a.zarr"
    assert "secret" not in repr(location)
