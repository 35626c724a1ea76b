from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import distroc as dr
from distroc.storage.lease import Folder, Lease
from distroc.storage.location import Location
from distroc.storage.store import Store

ATTRIBUTES = {"content": "surface", "members": ["x"]}


@pytest.fixture(params=["", "memory://"], ids=["disk", "objects"])
def folder(request, tmp_path):
    folder = Folder(Location.of(f"{request.param}{tmp_path}/s.zarr"))
    yield folder
    folder.delete_tree("")


def claim(folder, job, overwrite=False):
    return Store.claim(folder.location, job, ATTRIBUTES, overwrite=overwrite)


@pytest.mark.parametrize("step", ["write", "is_held", "move"])
def test_a_write_that_is_overtaken_at_any_step_never_lands(folder, step):
    earlier, later = Lease.take(folder), []
    owner = Lease if step == "is_held" else Folder
    original = getattr(owner, step)

    def overtaken(*arguments):
        with patch.object(owner, step, original):
            later.append(Lease.take(folder))
            later[0].write(folder, "x", b"later")
        return original(*arguments)

    with patch.object(owner, step, overtaken), pytest.raises(dr.StoreError, match="another run"):
        earlier.write(folder, "x", b"earlier")
    assert folder.read("x") == b"later"
    later[0].revoke(folder)
    assert folder.files("") == ["x"]


@pytest.mark.parametrize("step", ["move", "delete_tree"])
def test_a_deletion_from_a_disk_that_is_overtaken_spares_the_later_run(tmp_path, step):
    folder = Folder(Location.of(tmp_path))
    earlier, original = Lease.take(folder), getattr(Folder, step)
    earlier.write(folder, "x/0", b"earlier")

    def overtaken(*arguments):
        with patch.object(Folder, step, original):
            Lease.take(folder).write(folder, "x/0", b"later")
        return original(*arguments)

    with patch.object(Folder, step, overtaken), pytest.raises(dr.StoreError, match="another run"):
        earlier.delete(folder, "x")
    assert folder.read("x/0") == b"later"


def test_a_tree_that_a_killed_run_was_deleting_stops_no_later_run(tmp_path):
    folder = Folder(Location.of(tmp_path))
    killed = Lease.take(folder)
    killed.write(folder, "x/0", b"earlier")
    with patch.object(Folder, "delete_tree"):
        killed.delete(folder, "x")
    # What macOS and Windows answer when a folder is removed as a file.
    with patch("fsspec.implementations.local.os.remove", remove_files_only):
        later = Lease.take(folder)
    assert Lease.all_in(folder) == [later]


def remove_files_only(path):
    if Path(path).is_dir():
        raise PermissionError(path)
    Path(path).unlink()


def test_a_renewal_shuts_out_earlier_tasks_and_wins_nothing_back(folder):
    first = Lease.take(folder)
    renewed = first.renewed(folder)
    assert (first.is_held(folder), renewed.is_held(folder)) == (False, True)
    other = Lease.take(folder)
    with pytest.raises(dr.StoreError, match="another run"):
        renewed.renewed(folder)
    assert Lease.all_in(folder) == [other]


def test_a_refused_job_stops_no_run_and_the_same_job_does(folder):
    running = claim(folder, "a")
    with pytest.raises(dr.StoreError, match="overwrite=True"):
        claim(folder, "b")
    running.require_values("x", ["x"], np.arange(3))
    assert claim(folder, "a").open("x").read().tolist() == [0, 1, 2]
    with pytest.raises(dr.StoreError, match="another run"):
        running.finish()


def test_a_finished_store_has_no_lease_and_needs_none(folder):
    claim(folder, "a").finish()
    assert folder.files("") == ["zarr.json"]
    with patch.object(Folder, "write", side_effect=AssertionError):
        assert claim(folder, "a").finish().attributes()["complete"]


def test_a_reader_notices_that_its_store_was_replaced(folder):
    store = claim(folder, "a")
    store.require_values("x", ["x"], np.arange(3))
    array = store.finish().open("x")
    claim(folder, "b", overwrite=True).require_values("x", ["x"], np.arange(3) + 1)
    with pytest.raises(dr.StoreError, match="replaced by another run"):
        array.read()


def test_storage_that_is_down_is_awaited_and_never_passes_for_a_missing_file(monkeypatch):
    monkeypatch.setattr("distroc.storage.location._PAUSE", 0)
    location, answers = Location.of("memory://s.zarr"), [ConnectionError("down"), b"back"]
    filesystem = type(location.filesystem()[0])
    with patch.object(filesystem, "cat_file", side_effect=answers):
        assert Folder(location, retry_seconds=60).read("x") == b"back"
    with (
        patch.object(filesystem, "cat_file", side_effect=answers),
        pytest.raises(dr.StorageError, match=r"down\. Check that the storage is up"),
    ):
        Folder(location).read("x")
