import multiprocessing

import dask
import numpy as np
import pytest
from distributed import Client

import distroc as dr
from tests import oracles

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def count(store):
    scores = dr.Scores(*oracles.noisy_scores(200, 3))
    return np.asarray(dr.roc_grid(scores, resolution=5).save(store).counts)


def count_in_fork(store):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(count, [store]).get(timeout=60)


@pytest.mark.parametrize("n_threads", [None, 2])  # Dask keeps a pool for each
def test_a_forked_child_counts_after_its_parent(n_threads, tmp_path):
    with dask.config.set(scheduler="threads", num_workers=n_threads):
        expected = count(tmp_path / "parent")
        np.testing.assert_array_equal(count_in_fork(tmp_path / "child"), expected)


def test_a_forked_child_refuses_its_parents_client(tmp_path):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback),
        pytest.raises(dr.DistrocError, match=r"forked.*spawn"),
    ):
        count_in_fork(tmp_path / "child")
