import os
from unittest.mock import patch
from uuid import uuid4

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import distroc as dr
from distroc.storage.lease import Folder
from distroc.storage.location import Location
from tests.storage import places


@pytest.fixture
def memory():
    url = f"memory://{uuid4().hex}"
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture(params=["store", "file"])
def write(request):
    """Both ways in which a draft gets its place."""

    def in_store(url, content):
        parent, _, name = url.rpartition("/")
        folder = Folder(Location.of(parent))
        folder.write("draft", content)
        folder.move("draft", name)
        assert folder.read(name) == content

    return in_store if request.param == "store" else places.write_file


@pytest.mark.parametrize("name", places.PATTERNS)
def test_a_path_is_never_a_pattern(name, memory, tmp_path):
    places.check_literal(memory, name)
    places.check_literal(str(tmp_path), name)


def test_a_file_url_is_decoded(tmp_path):
    path = tmp_path / "my scores ≥65 100%.csv"
    assert Location.of(path.as_uri()).url == str(path)
    assert Location.of(path.as_uri().replace("://", "://localhost")).url == str(path)
    assert Location.of(tmp_path / "a%20b").url == str(tmp_path / "a%20b")


def test_a_file_url_still_finds_a_name_with_percent_signs(tmp_path):
    (tmp_path / "t=10%3A00").mkdir()
    path = tmp_path / "t=10%3A00" / "new.zarr"
    assert Location.of(f"file://{path}").url == Location.of(path.as_uri()).url == str(path)


@pytest.mark.parametrize("marker", ["", "counts_$folder$"])
def test_a_folders_marker_is_no_content(marker, memory):
    folder, (filesystem, root) = Folder(Location.of(memory)), Location.of(memory).filesystem()
    folder.write("own", b"")
    keys = [f"{root}/{marker}", f"{root}/own"]
    with patch.multiple(filesystem, ls=lambda *_, **__: keys, find=lambda _: keys):
        assert folder.names() == folder.files("") == ["own"]


def in_use():
    error = PermissionError(13, "Access is denied")
    error.winerror = 5
    return error


def test_a_rename_that_windows_refuses_is_repeated(write, tmp_path):
    refusals, replace = [in_use(), in_use()], os.replace

    def refuse_at_first(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    with patch("os.replace", refuse_at_first):
        write(f"{tmp_path}/a", b"new")
    assert not refusals


@pytest.mark.parametrize(("error", "n_tries"), [(in_use(), 9), (PermissionError(13, "No"), 1)])
def test_a_lasting_refusal_is_reported(error, n_tries, write, tmp_path):
    with (
        patch("os.replace", side_effect=error) as replace,
        patch("time.sleep"),
        pytest.raises(dr.StorageError, match="permissions"),
    ):
        write(f"{tmp_path}/a", b"new")
    assert replace.call_count == n_tries


@pytest.fixture
def azure(monkeypatch):
    """A copy is empty until time passes, and fails if its source is gone by then."""
    filesystem, copy, pending = fsspec.filesystem("memory"), MemoryFileSystem.cp_file, []

    def start(self, source, target):
        self.pipe_file(target, b"")
        pending.append((source, target))

    monkeypatch.setattr(MemoryFileSystem, "protocol", ("memory", "abfs"))
    monkeypatch.setattr(MemoryFileSystem, "cp_file", start)
    monkeypatch.setattr("time.sleep", lambda _: copy(filesystem, *pending.pop()))


def test_a_copy_in_azure_is_awaited(write, memory, azure):
    for content in (b"old", b"new"):
        write(f"{memory}/a", content)
    assert Folder(Location.of(memory)).names() == ["a"]


def test_a_copy_that_never_ends_is_reported(write, memory, azure, monkeypatch):
    monkeypatch.setattr("distroc.storage.location.RETRY_SECONDS", 0)
    with pytest.raises(dr.StorageError, match="did not finish"):
        write(f"{memory}/a", b"new")
