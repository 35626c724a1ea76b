import json
import shutil
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import distroc as dr
from distroc.storage.array import StoredArray
from distroc.storage.block_writer import BlockWriter
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(200, 3)
AXES = [np.geomspace(0.01, 100, 25), np.geomspace(0.1, 10, 19)]
EXPECTED = oracles.grid_counts("probability", TRUTH, SCORES, AXES)

pytestmark = pytest.mark.usefixtures("small_tiles")


def grid(truth=TRUTH, scores=SCORES, **options):
    return dr.roc_grid(dr.Scores(truth, scores, **options), axes=AXES)


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def spy_on_writes():
    return patch.object(BlockWriter, "write", autospec=True, side_effect=BlockWriter.write)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "labels", [["a/b", "é", "NA"], ["01", "1", "1.0"], [7, -1, 300], [0.5, 1.0, 2.0]]
)
def test_plain_xarray_reads_the_store(store, labels):
    surface = grid(np.take(labels, TRUTH), labels=labels).save(store)
    assert repr(dr.open_surface(store).labels) == repr(labels)
    np.testing.assert_array_equal(surface.counts, EXPECTED)
    data = xr.open_zarr(store, consolidated=False)
    assert (data.counts.dtype, data.attrs["distroc_format"]) == (np.uint8, 1)
    np.testing.assert_array_equal(data.counts.sel(true=labels, pred=labels), EXPECTED)
    np.testing.assert_array_equal(data.support, np.bincount(TRUTH))
    np.testing.assert_array_equal(data.weight_2, AXES[1])


@pytest.mark.parametrize(
    ("largest", "dtype"), [(254, np.uint8), (255, np.uint16), (65_535, np.uint32)]
)
def test_counts_take_the_smallest_type_whose_maximum_is_impossible(store, largest, dtype):
    truth = np.append(np.zeros(largest, bool), True)
    with patch("distroc.data.shards.SHARD_CELLS", 50_000):
        scores = dr.Scores(da.from_array(truth), da.from_array(truth.astype(float)))
    assert dr.roc_grid(scores, resolution=3).save(store).counts.max() == largest
    counts = zarr.open_array(store / "counts")
    assert (counts.dtype, counts.fill_value) == (dtype, np.iinfo(dtype).max)
    assert dr.open_surface(store).labels == [False, True]


def test_weighted_counts_are_stored_whole(store):
    surface = grid(sample_weight=np.full(200, 1 / 3))
    np.testing.assert_array_equal(surface.save(store).counts, surface.counts)


def test_a_url_is_a_store_and_keeps_no_credentials(tmp_path):
    url, options = f"memory://{tmp_path.name}/s.zarr", {"token": "secret"}
    grid(scores=SCORES**2).save(url, storage_options=options)
    grid().save(url, overwrite=True, storage_options=options)
    np.testing.assert_array_equal(dr.open_surface(url).counts, EXPECTED)
    assert "secret" not in json.dumps(dict(zarr.open_group(url, mode="r").attrs))


@pytest.mark.parametrize("n_writes", [0, 3, 8, 9, 10, 11, 14, 19])
@pytest.mark.parametrize("replacing", [False, True])
def test_a_run_that_dies_at_any_write_is_finished_by_the_next(store, n_writes, replacing):
    if replacing:
        grid(scores=SCORES**2).save(store)
    write, done = StoredArray.write, []

    def dying(self, region, values):
        if len(done) == n_writes:
            raise OSError("no space left")
        write(self, region, values)
        done.append(self.array.path)

    with (
        dask.config.set(scheduler="sync"),
        patch.object(StoredArray, "write", dying),
        pytest.raises(OSError, match="no space"),
    ):
        grid().save(store, overwrite=replacing)
    n_blocks, n_done = 6, done.count("records/points")
    with pytest.raises(dr.StoreError, match=f"unfinished: {n_done} of {n_blocks} blocks"):
        dr.open_surface(store)
    with spy_on_writes() as spy:
        np.testing.assert_array_equal(grid().save(store, overwrite=replacing).counts, EXPECTED)
    assert spy.call_count == n_blocks - n_done


def test_the_same_rows_in_any_order_and_chunking_are_the_same_job(store):
    grid().save(store)
    before = snapshot(store)
    grid(da.from_array(TRUTH[::-1], 7), da.from_array(SCORES[::-1], 31)).save(store)
    dr.open_surface(store).save(store, overwrite=True)
    assert snapshot(store) == before


@pytest.mark.parametrize("persist", [False, True])
def test_an_unfinished_store_keeps_its_own_tiling(store, persist):
    grid().save(store)
    shutil.rmtree(store / "counts/c/0/0/0")
    with patch.multiple("distroc.storage.tiling", CHUNK_CELLS=200, BLOCK_CELLS=700):
        surface = grid().persist() if persist else grid()
    np.testing.assert_array_equal(surface.save(store).counts, EXPECTED)


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
@pytest.mark.parametrize(
    "chunk", ["counts/c/0/0/1/1", "boxes/bounds/c/0/0/0/0/1", "support/c/0", "weight_1/c/0"]
)
def test_a_damaged_chunk_is_named_and_then_mended(store, chunk, damage):
    grid().save(store)
    damage(store / chunk)
    with pytest.raises(dr.StoreError, match=f"{chunk} is missing or damaged"):
        dr.open_surface(store).best(metric=lambda counts: counts[:, 0, 0])
    with spy_on_writes() as spy:
        np.testing.assert_array_equal(grid().save(store).counts, EXPECTED)
    assert spy.call_count == chunk.startswith(("counts", "boxes"))


@pytest.mark.parametrize(
    "other",
    [
        lambda: grid(scores=np.where(SCORES[9, 1] == SCORES, np.nextafter(SCORES, 1), SCORES)),
        lambda: grid(truth=np.append(TRUTH[[1, 0]], TRUTH[2:])),
        lambda: grid(truth=TRUTH.astype(str)),
        lambda: grid(kind="logit"),
        lambda: grid(sample_weight=np.ones(200)),
        lambda: dr.roc_grid(dr.Scores(TRUTH, SCORES), axes=AXES[::-1]),
    ],
)
def test_other_inputs_need_overwrite(store, other):
    old = grid().save(store)
    (store / "notes.txt").write_text("mine")
    before = snapshot(store)
    with pytest.raises(dr.StoreError, match="overwrite=True"):
        other().save(store)
    assert snapshot(store) == before
    np.testing.assert_array_equal(other().save(store, overwrite=True).counts, other().counts)
    assert (store / "notes.txt").read_text() == "mine"
    with pytest.raises(dr.StoreError, match="replaced by another run"):
        old.counts.compute()


def test_nothing_but_a_distroc_store_is_replaced(tmp_path):
    (tmp_path / "file").write_text("mine")
    zarr.create_group(tmp_path / "other.zarr")
    before = snapshot(tmp_path)
    for path in (tmp_path, tmp_path / "file", tmp_path / "other.zarr"):
        with pytest.raises(dr.StoreError, match="not a distroc store"):
            grid().save(path, overwrite=True)
        with pytest.raises(dr.StoreError, match="no distroc surface"):
            dr.open_surface(path)
    assert snapshot(tmp_path) == before


def test_refused_input_leaves_the_old_store_whole(store):
    grid().save(store)
    before = snapshot(store)
    with pytest.raises(dr.InputError, match="row 0 "):
        grid(scores=da.from_array(-SCORES)).save(store, overwrite=True)
    with patch("shutil.disk_usage") as usage:
        usage.return_value.free = 1000
        with pytest.raises(dr.LimitError, match=r"25,000,000 points need about .* is free"):
            dr.roc_grid(dr.Scores(TRUTH, SCORES), resolution=5000).save(store, overwrite=True)
    assert snapshot(store) == before


def test_a_newer_format_is_refused_by_name(store):
    grid().save(store)
    zarr.open_group(store).attrs["distroc_format"] = 2
    for action in (dr.open_surface, lambda path: grid().save(path, overwrite=True)):
        with pytest.raises(dr.StoreError, match="format 2"):
            action(store)


def test_a_relative_path_means_the_drivers_folder(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    surface = grid().save("s.zarr")
    monkeypatch.chdir("/")
    np.testing.assert_array_equal(surface.counts, EXPECTED)
    assert (tmp_path / "s.zarr/counts/c").is_dir()


def test_a_worker_that_cannot_see_the_store_writes_nothing(store):
    write = BlockWriter.write

    def elsewhere(*arguments):
        shutil.rmtree(store)
        write(*arguments)

    with (
        dask.config.set(scheduler="sync"),
        patch.object(BlockWriter, "write", elsewhere),
        pytest.raises(dr.DistrocError, match="cannot see it"),
    ):
        grid().save(store)
    assert not store.exists()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_overwriting_leaves_no_stale_consolidated_metadata(store):
    grid().save(store)
    zarr.consolidate_metadata(store)
    dr.roc_grid(dr.Scores(TRUTH, SCORES), resolution=3).save(store, overwrite=True)
    assert zarr.open_group(store, mode="r")["counts"].shape == (3, 3, 3, 3)


def test_a_grid_resumes_where_a_processor_rounds_its_axes_otherwise(tmp_path):
    scores, axis = dr.Scores([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]), np.array([0.3, 1, 3])
    dr.roc_grid(scores, axes=[axis]).save(tmp_path / "s")
    again = dr.roc_grid(scores, axes=[np.nextafter(axis, 9)]).save(tmp_path / "s")
    assert again.counts.weight_1.values.tolist() == axis.tolist()
    with pytest.raises(dr.StoreError, match="other inputs"):
        dr.roc_grid(scores, axes=[axis * (1 + 1e-12)]).save(tmp_path / "s")
