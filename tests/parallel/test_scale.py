"""Plans stay small however large the work, and how it is cut does not alter a result."""

import os
import pickle
from types import MethodType

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dask.callbacks import Callback
from dask.utils import key_split

import distroc as dr
from distroc.data.scores import rows_of
from distroc.parallel import lazy
from distroc.parallel.graph import Graph, LazyValues
from distroc.surface.store import Plan
from distroc.surface.surface import source_of
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(2000, 3, 0)
AXES = [np.geomspace(0.1, 10, 21), np.geomspace(0.5, 8, 17)]
EXPECTED = oracles.grid_counts("probability", TRUTH, SCORES, AXES)


def write(path, group_rows, truth=TRUTH, scores=SCORES):
    columns = {"y": truth, **{f"p_{k}": own for k, own in enumerate(scores.T)}}
    pq.write_table(pa.table(columns), path, row_group_size=group_rows)
    return path


def read(path):
    return dr.read_scores(path, target="y", labels=[0, 1, 2])


def chunked(truth_rows=130, score_rows=70):
    arrays = da.from_array(TRUTH, truth_rows), da.from_array(SCORES, (score_rows, 2))
    return dr.Scores(*arrays, labels=[0, 1, 2])


class Trace(Callback):
    """The names of the tasks as they finish, and the most shards that were held at once."""

    def __init__(self):
        super().__init__()
        self.names, self.most_shards = [], 0

    def _posttask(self, key, result, graph, state, worker):
        self.names.append(key_split(key))
        held = sum(key_split(own) == "rows" for own in state["cache"])
        self.most_shards = max(self.most_shards, held)


@pytest.mark.parametrize("group_rows", [31, 75, 333, 2000])
def test_any_row_groups_give_the_same_results(tmp_path, small_tiles, monkeypatch, group_rows):
    monkeypatch.setattr("distroc.io.formats.parquet._BATCH_CELLS", 64)
    scores = read(write(tmp_path / "s.parquet", group_rows))
    assert max(rows_of(scores).shards.sizes) <= 75
    for version in (scores, scores.persist()):
        np.testing.assert_array_equal(dr.roc_grid(version, axes=AXES).counts, EXPECTED)
    in_memory = dr.Scores(TRUTH, SCORES)
    of_file, known = (dr.roc_skeleton(s, n_points=20, method="tree") for s in (scores, in_memory))
    np.testing.assert_array_equal(of_file.weights, known.weights)


def test_a_bad_row_deep_in_a_row_group_is_named(tmp_path, small_tiles):
    wrong = SCORES.copy()
    wrong[[1234, 1900], 1] = -1
    with pytest.raises(dr.InputError, match=r"row 1,?234 "):
        dr.roc_grid(read(write(tmp_path / "s.parquet", 700, scores=wrong)), axes=AXES).best()


def test_a_task_reads_and_counts_several_shards_of_a_file(tmp_path, small_tiles):
    scores = read(write(tmp_path / "s.parquet", 50))
    with Trace() as trace:
        rows_of(scores).summary()
    assert len(rows_of(scores).shards) == 40
    assert sorted(trace.names) == ["merge-summary"] * 4 + ["summary"] * 10


def test_a_large_row_group_is_not_decoded_anew_for_each_shard(tmp_path, small_tiles):
    scores = read(write(tmp_path / "s.parquet", 2000))
    with Trace() as trace:
        scores.persist()
    assert (trace.names.count("rows"), trace.names.count("read")) == (27, 2)


@pytest.mark.parametrize("suffix", ["parquet", "npy"])
def test_a_file_that_is_rewritten_after_it_was_opened_is_refused(tmp_path, small_tiles, suffix):
    path = tmp_path / f"s.{suffix}"
    if suffix == "npy":
        np.save(path, SCORES)
        np.save(tmp_path / "y.npy", TRUTH)
        scores = dr.read_scores(path, target=tmp_path / "y.npy")
        np.save(path, SCORES[::-1])
    else:
        scores = read(write(path, 500))
        write(path, 500, scores=SCORES[::-1])
    with pytest.raises(dr.InputError, match=f"s.{suffix} has changed since it was opened"):
        dr.roc_grid(scores, axes=AXES).best()


def test_a_file_that_changes_during_its_last_reading_is_refused(tmp_path, small_tiles):
    path = write(tmp_path / "s.parquet", 2000)
    shards = rows_of(read(path)).shards
    with pytest.raises(dr.InputError, match="has changed since it was opened"):
        shards.aggregate("touch", lambda rows: os.utime(path, (0, 0)), list)


def test_scattered_points_share_one_reading_of_a_file(tmp_path, small_tiles, monkeypatch):
    monkeypatch.setattr("distroc.surface.sources.counted._TASK_CELLS", 1)
    scores = read(write(tmp_path / "s.parquet", 1000))
    with dask.config.set(num_workers=2):
        surface = dr.roc_skeleton(scores, n_points=20, method="tree")
        with Trace() as trace:
            surface.persist()
    assert trace.names.count("count") == 2


def test_masks_survive_shards_that_span_chunks(small_tiles):
    masked = np.ma.masked_array(SCORES, np.arange(SCORES.size).reshape(-1, 3) % 50 == 0)
    scores = dr.Scores(TRUTH, da.from_array(masked, 30), missing="drop")
    with pytest.warns(dr.DistrocWarning, match="dropped 120 of 2,000"):
        rows_of(scores).summary()


@pytest.mark.parametrize("source", ["array", "file"])
def test_blocks_over_many_shards_finish_one_after_another(tmp_path, small_tiles, source):
    scores = chunked() if source == "array" else read(write(tmp_path / "s.parquet", 50))
    surface = dr.roc_grid(scores, axes=AXES)
    with dask.config.set(scheduler="sync", num_workers=1), Trace() as trace:
        stored = surface.save(tmp_path / "s.zarr")
    steps = [name for name in trace.names if name in ("count", "write")]
    n_blocks = source_of(surface).tiling.n_blocks
    assert n_blocks > 2
    assert steps == (["count"] * (len(steps) // n_blocks - 1) + ["write"]) * n_blocks
    assert trace.most_shards <= 8
    np.testing.assert_array_equal(stored.counts, EXPECTED)


@pytest.mark.parametrize("wave", [1, 30, 2000])
def test_any_waves_give_the_same_results(tmp_path, client, monkeypatch, small_tiles, wave):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 1500)
    monkeypatch.setattr(lazy, "WAVE_TASKS", wave)
    monkeypatch.setattr(lazy, "_TASKS_PER_THREAD", 0)
    surface = dr.roc_grid(chunked(1000, 700).persist(), axes=AXES)
    np.testing.assert_array_equal(surface.save(tmp_path / "s.zarr").counts, EXPECTED)


def test_a_cluster_gets_small_waves(client, monkeypatch):
    monkeypatch.setattr(lazy, "WAVE_TASKS", 20)
    sizes, done, get = [], [], client.get

    def spy(_client, tasks, *arguments, **options):
        sizes.append(len(tasks))
        return get(tasks, *arguments, **options)

    monkeypatch.setattr(client, "get", MethodType(spy, client))
    values = (lazy.call("negate", np.negative, number) for number in range(250))
    assert lazy.compute(values, lambda: done.append(1)) == list(range(0, -250, -1))
    assert (len(done), sizes) == (250, [101, 101, 48])


def test_a_failure_on_a_worker_is_raised(client):
    numbers = [lazy.call("parse", int, text) for text in [*"123456789", "ten", *"123456789"]]
    with pytest.raises(ValueError, match="ten"):
        lazy.compute([lazy.merged("max", max, numbers)])


def test_a_slice_of_a_huge_grid_ships_only_what_makes_its_blocks(client):
    surface = dr.roc_grid(dr.Scores(*oracles.noisy_scores(200, 4, 0)), resolution=4643)
    assert surface.n_points > 10**11
    assert len(pickle.dumps(surface.counts.data)) < 400_000
    truth, scores = oracles.noisy_scores(200, 4, 0)
    middle = dict.fromkeys(surface.counts.dims[2:], 1.0)
    expected = oracles.grid_counts("probability", truth, scores, [[1.0]] * 3)
    np.testing.assert_array_equal(surface.counts.sel(middle), expected.reshape(4, 4))


def test_ten_billion_rows_are_planned_without_their_tasks(no_compute):
    arrays = da.zeros(10**10, dtype=int, chunks=10**7), da.ones((10**10, 4), chunks=(10**7, 4))
    with no_compute():
        surface = dr.roc_grid(dr.Scores(*arrays, labels=range(4)), log10_range=(-3, 3))
        assert len(pickle.dumps(surface.counts.data)) < 400_000
    assert Plan.of(source_of(surface)).n_tasks < 27_000


@pytest.mark.parametrize("held", ["rows", "counts"])
def test_a_lazy_array_finds_what_was_persisted_on_the_workers(
    client, small_tiles, monkeypatch, held
):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 3000)
    monkeypatch.setattr("distroc.surface.views._LISTED_TASKS", 1)
    if held == "rows":
        counts = dr.roc_grid(chunked(1000, 700).persist(), axes=AXES).counts
    else:
        counts = dr.roc_grid(chunked(1000, 700), axes=AXES).persist().counts
    np.testing.assert_array_equal(counts, EXPECTED)
    np.testing.assert_array_equal(counts[:, :, 3].sum("pred"), EXPECTED[:, :, 3].sum(axis=1))


def test_a_task_has_one_name_however_the_users_tasks_are_fused():
    def last_key(n_fused):
        graph = Graph("token")
        graph.include(LazyValues.of_values("chunk", range(n_fused)))
        return graph.call("rows", int).key

    assert last_key(2) == last_key(3)


def test_a_worker_refuses_the_task_of_another_version(client, monkeypatch):
    monkeypatch.setattr("distroc.parallel.graph.own_version", lambda: "99.0")
    surface = dr.roc_grid(dr.Scores(TRUTH, SCORES), axes=AXES)
    for compute in (surface.best, surface.counts.compute):
        with pytest.raises(dr.DistrocError, match=r"a worker runs distroc .* client runs 99\.0"):
            compute()
