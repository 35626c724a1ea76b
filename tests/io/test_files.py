import bz2
import errno
import gzip
import lzma
import tarfile
import traceback
import zipfile
from unittest.mock import Mock, patch

import fsspec
import pytest

from distroc import InputError, read_scores
from distroc.errors import StorageError
from distroc.io.paths import locate
from tests.io.samples import CLEAN, assert_clean


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(write, suffix, codec):
    assert_clean(read_scores(write(codec.compress(CLEAN.encode()), f"s.csv.{suffix}"), target="y"))


def test_a_zip_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "s.zip", "w") as archive:
        archive.writestr("__MACOSX/._s.csv", "")
        archive.writestr("s.csv", CLEAN)
    assert_clean(read_scores(tmp_path / "s.zip", target="y"))
    with zipfile.ZipFile(tmp_path / "s.zip", "a") as archive:
        archive.writestr("t.csv", CLEAN)
    with pytest.raises(InputError, match="holds 2 files"):
        read_scores(tmp_path / "s.zip", target="y")


def test_a_real_name_is_not_a_pattern(write):
    write("y,other\n", "s1.CSV")
    assert_clean(read_scores(write(CLEAN, "s[1].CSV"), target="y"))


@pytest.mark.parametrize(
    "name", ["s.csv.gz", "s.xlsx", "s.parquet", "s.npy", "s.npz", "s.ipc", "s.xml"]
)
@pytest.mark.parametrize("content", [b"", CLEAN])
def test_corrupt_and_unknown_files(write, name, content):
    with pytest.raises(InputError, match=f"{name} (cannot be read|is empty|has no known ext)"):
        read_scores(write(content, name), target="y")


def test_absent_files_and_folders(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_scores(tmp_path / "*.csv", target="y")
    with pytest.raises(InputError, match="folder or pattern with no Parquet files"):
        read_scores(tmp_path, target="y")


def test_urls_are_read_and_shown_without_credentials():
    url = "memory://ann:hunter2@bucket/s.csv"
    fsspec.filesystem("memory").pipe(url, CLEAN.encode())
    assert_clean(read_scores(url, target="y"))
    fsspec.filesystem("memory").rm(url)
    for absent in (url, "memory://bucket/s.csv?signature=hunter2"):
        with pytest.raises(InputError, match=r"^memory://bucket/s\.csv does not exist") as caught:
            read_scores(absent, target="y")
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("suffix", "pack"), [("csv", bytes), ("csv.gz", gzip.compress)])
def test_a_folder_of_text_parts_is_one_table(tmp_path, write, suffix, pack):
    header, first, *others = CLEAN.splitlines(keepends=True)
    for number, text in {1: "", 2: header + first, 3: header, 10: header + "".join(others)}.items():
        write(pack(text.encode()), f"part-{number}.{suffix}")
    write("", "_SUCCESS")
    assert_clean(read_scores(tmp_path, target="y"))
    assert_clean(read_scores(tmp_path / f"*.{suffix}", target="y"))
    write(pack(f"{header}{first}cat,x,1\n".encode()), f"part-3.{suffix}")
    with pytest.raises(InputError, match=rf"line 3 \(file part-3.{suffix}\) has 'x'"):
        read_scores(tmp_path, target="y")
    write(pack(first.encode()), f"part-3.{suffix}")
    with pytest.raises(InputError, match="header=True"):
        read_scores(tmp_path, target="y")


def test_the_target_of_text_parts_may_be_a_partition_key(tmp_path, write):
    for label, rows in {"cat": "0.75,0.25\n", "dog": "0.5,0.5\n0.125,0.875\n"}.items():
        (tmp_path / f"y={label}").mkdir()
        write(f"Run 1\ncat,dog\n{rows}", f"y={label}/part-0.csv")
    assert_clean(read_scores(tmp_path, target="y"))


def test_other_text_files_in_a_folder_are_not_joined(tmp_path, write):
    write(CLEAN, "train.csv")
    write(CLEAN, "test.csv")
    with pytest.raises(InputError, match="Name one file"):
        read_scores(tmp_path, target="y")


@pytest.fixture
def in_archive(tmp_path, write):
    write(b"0123456789", "s.npy")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "s.npy", "s.npy")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "s.npy", "s.npy")
    return lambda kind: locate(f"{kind}://s.npy::{tmp_path}/a.{kind}", None).pinned()


def test_readers_of_a_file_in_memory_have_their_own_positions(tmp_path):
    fsspec.filesystem("memory").pipe(f"{tmp_path}/s.npy", b"0123456789")
    source = locate(f"memory://{tmp_path}/s.npy", None).pinned()
    with source.open() as first, source.open() as second:
        first.seek(2)
        second.seek(6)
        assert (first.read(2), second.read(2)) == (b"23", b"67")


def test_readers_of_a_tar_do_not_share_its_stream(in_archive):
    source = in_archive("tar")
    with source.open() as first, source.open() as second:
        assert first.raw.fileobj is not second.raw.fileobj
        assert first.read() == second.read() == b"0123456789"


@pytest.mark.parametrize(
    ("failure", "size", "message"),
    [
        (ValueError("no range requests"), 10, "cannot be read: no range requests"),
        (OSError(errno.EBUSY, "another ETag"), 11, "has changed since it was opened"),
    ],
)
def test_a_refused_reading_is_not_awaited(in_archive, failure, size, message):
    source = in_archive("zip")

    def read(*_):
        source.filesystem.dir_cache["s.npy"]["size"] = size
        raise failure

    with (
        patch.object(zipfile.ZipExtFile, "read", read),
        patch("time.sleep", Mock(side_effect=SystemExit)),
        pytest.raises(InputError, match=message),
        source.open() as file,
    ):
        file.read(2)


def test_a_web_server_that_is_down_has_not_lost_the_file():
    missing = FileNotFoundError("s.csv")
    missing.__cause__ = ConnectionError("no answer")  # as fsspec's HTTP file system reports it
    with (
        patch.object(fsspec.get_filesystem_class("memory"), "info", side_effect=missing),
        pytest.raises(StorageError, match=r"no answer\. Check that the storage is up"),
    ):
        read_scores("memory://s.csv", target="y")
