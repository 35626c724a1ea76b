import gc
import os
from functools import cache
from pathlib import Path

import dask
import pytest
import typer.testing
from hypothesis import HealthCheck, settings

from distroc.kernels import first_run
from tests.minio import Minio

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# Test processes share the cores, so idle threads must not spin. Their children inherit this.
os.environ.update(
    OPENBLAS_THREAD_TIMEOUT="4",
    OMP_WAIT_POLICY="passive",
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
)
gc.set_threshold(50_000, 20, 100)  # a full collection walks every object of the libraries

# The oracles judge the compiled kernels. kernels/test_first_run.py holds Python equal to them.
first_run.is_allowed = False

# A process builds the program once, but Typer's runner would build it for every line.
typer.testing._get_command = cache(typer.main.get_command)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="Fail the tests that would be skipped."
    )


def pytest_ignore_collect(collection_path):
    """The search for doctests would import helpers that are meant for other processes."""
    return (
        collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
    ) or None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which is not part of the repository."""
    if not DATA.is_dir():
        if os.environ.get("DISTROC_NEEDS_DATA"):
            pytest.fail("the public data sets are not in ../shared/data")
        pytest.skip("the public data sets are not in ../shared/data")
    return DATA


@pytest.fixture
def no_compute():
    """A context in which any Dask computation fails the test."""

    def refuse(*args, **kwargs):
        pytest.fail("a lazy call computed something")

    return lambda: dask.config.set(scheduler=refuse)


@pytest.fixture(scope="session")
def _cluster():
    from distributed import LocalCluster

    # It idles for most of the run, and watching itself would take 6% of a core.
    seldom = {
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "5s",
        "distributed.worker.memory.monitor-interval": "2s",
    }
    with dask.config.set(seldom):
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
    with cluster:
        yield cluster


@pytest.fixture
def client(_cluster):
    """An active client of two real worker processes."""
    from distributed import Client

    with Client(_cluster) as client:
        yield client


@pytest.fixture
def minio(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def small_tiles(monkeypatch):
    """Many shards, blocks, chunks and boxes, even for small input."""
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 300)
    monkeypatch.setattr("distroc.storage.tiling.BOX_POINTS", 6)
    monkeypatch.setattr("distroc.storage.tiling.CHUNK_CELLS", 400)
    monkeypatch.setattr("distroc.storage.tiling.BLOCK_CELLS", 1500)
