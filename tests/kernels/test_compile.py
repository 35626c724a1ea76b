import errno
import runpy
from pathlib import Path
from unittest.mock import patch

import numba
import pytest

from distroc.kernels import compile as compiling

SOURCE = "def double(x):\n    return 2 * x\n"


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes the same kernel anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "doubling.py"
    source.write_text(SOURCE)
    return lambda: compiling.inlined_kernel(runpy.run_path(source, run_name=__name__)["double"])


def is_loaded(kernel, x):
    assert repr(kernel(x)) == repr(2 * x)
    return not kernel.stats.cache_misses


def test_a_second_run_loads_what_the_first_compiled(fresh):
    assert [is_loaded(fresh(), x) for x in (1, 1.5, 1, 1.5)] == [False, False, True, True]


def test_a_changed_source_is_a_miss(fresh, tmp_path):
    fresh()(1)
    (tmp_path / "doubling.py").write_text(SOURCE.replace("2", "30"))
    assert fresh()(1) == 30


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda own: own[: len(own) // 2],
        lambda own: own[:500] + bytes(99) + own[599:],
    ],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_file_is_a_miss_and_is_mended(damage, fresh, tmp_path):
    fresh()(1)
    (file,) = tmp_path.rglob("*.nb?")
    file.write_bytes(damage(file.read_bytes()))
    assert [is_loaded(fresh(), 1), is_loaded(fresh(), 1)] == [False, True]


def test_a_full_disk_is_a_miss(fresh):
    with patch.object(Path, "write_bytes", side_effect=OSError(errno.ENOSPC, "full")) as write:
        assert not is_loaded(fresh(), 1)
    assert write.called


def test_two_first_runs_never_mix_their_signatures(fresh, tmp_path):
    files = []
    for x in (1, 1.5):  # each finds the cache empty
        fresh()(x)
        (file,) = tmp_path.rglob("*.nb?")
        files.append((file, file.read_bytes()))
        file.unlink()
    (first, _), (second, content) = files
    assert first != second
    first.write_bytes(content)
    assert not is_loaded(fresh(), 1)
