import socket
import socketserver
import traceback
import warnings
from contextlib import contextmanager, suppress
from threading import Thread

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from tests import oracles
from tests.clusters import jobs
from tests.dask_processes import DaskProcesses, distroc
from tests.faults import appends
from tests.minio import BUCKET, KEY, SECRET, Minio
from tests.storage import places

pytestmark = pytest.mark.cluster

DATA = f"{BUCKET}/inputs"


@pytest.fixture(scope="module")
def s3(inputs, tmp_path_factory):
    """MinIO, with the jobs' inputs."""
    with pytest.MonkeyPatch.context() as patch, Minio(tmp_path_factory.mktemp("minio")) as server:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.filesystem().put(str(inputs), DATA, recursive=True)
        yield server


@pytest.fixture(scope="module")
def dask(s3, tmp_path_factory):
    with DaskProcesses(tmp_path_factory.mktemp("dask")) as processes:
        processes.scheduler()
        processes.worker(env=s3.environment)
        processes.worker(env=s3.environment)
        yield processes


@pytest.fixture
def client(dask):
    from distributed import Client

    with Client(dask.address) as client:
        yield client


@contextmanager
def metered(address):
    """Another loopback address for the same server, and the sizes of what passes through it."""
    host, port = address.rpartition("/")[2].split(":")
    sizes = []

    def forward(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sizes.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((host, int(port))) as server:
                Thread(target=forward, args=(self.request, server), daemon=True).start()
                forward(server, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        Thread(target=relay.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{relay.server_address[1]}", sizes
        relay.shutdown()


def assert_no_keys(*texts):
    for text in texts:
        assert KEY not in text
        assert SECRET not in text


@pytest.mark.parametrize("job", jobs.JOBS)
def test_inputs_and_stores_on_s3(job, s3, dask, local_result):
    out = f"{BUCKET}/{job}"
    run = distroc(*jobs.arguments(job, DATA, out), "--scheduler", dask.file, env=s3.environment)
    jobs.assert_same(job, jobs.result(job, out, run.stdout, s3.storage_options), local_result(job))
    assert_no_keys(run.stdout, run.stderr, dask.log.read_text())


def test_from_a_store_to_decisions_on_the_default_cluster(s3, inputs):
    out, scores = f"{BUCKET}/shipped", f"{DATA}/scores.parquet"
    distroc(*jobs.arguments("grid", DATA, out), env=s3.environment)
    distroc("best", f"{out}/grid.zarr", "--out", f"{out}/point.json", env=s3.environment)
    distroc("apply", f"{out}/point.json", scores, "--out", f"{out}/d.parquet", env=s3.environment)
    point = dr.OperatingPoint.load(f"{out}/point.json", storage_options=s3.storage_options)
    weights = np.asarray(point.weights)
    expected = (pd.read_parquet(inputs / "scores.parquet").iloc[:, :3].values * weights).argmax(1)
    found = pd.read_parquet(f"{out}/d.parquet", storage_options=s3.storage_options)["decision"]
    np.testing.assert_array_equal(found, np.take(list("abc"), expected))


@pytest.mark.parametrize(
    ("name", "n_rows"),
    [("s.csv", 500_000), ("s.parquet", 500_000), ("s.npy", 500_000), ("l.parquet", 1_500_000)],
)
def test_the_client_neither_loads_nor_ships_rows(name, n_rows, s3, dask):
    truth, scores = oracles.noisy_scores(n_rows, 3)
    frame, filesystem = pd.DataFrame(scores).add_prefix("p_").assign(y=truth), s3.filesystem()
    source, target = f"{BUCKET}/{name}", "y"
    with filesystem.open(source, "wb") as file:
        if name.endswith(".npy"):
            np.save(file, scores)
            with filesystem.open(target := f"{BUCKET}/y.npy", "wb") as labels:
                np.save(labels, truth)
        else:
            frame.to_csv(file) if name.endswith(".csv") else frame.to_parquet(file)

    out = f"{BUCKET}/{name}.zarr"
    with metered(s3.address) as (storage, loaded), metered(dask.address) as (scheduler, shipped):
        command = ["grid", source, "--target", target, "--resolution", 3, "--out", out]
        environment = s3.environment | {"AWS_ENDPOINT_URL": f"http://{storage}"}
        distroc(*command, "--scheduler", scheduler, env=environment)
    assert 0 < sum(loaded) < scores.nbytes / 8
    assert 0 < sum(shipped) < scores.nbytes / 8
    expected = oracles.grid_counts("probability", truth, scores, [[1e-3, 1, 1e3]] * 2)
    counts = dr.open_surface(out, storage_options=s3.storage_options).counts
    np.testing.assert_array_equal(counts, expected)


def test_a_worker_reads_a_file_as_the_client_would(s3, client, tmp_path):
    truth, scores = oracles.noisy_scores(300, 3)
    frame = pd.DataFrame(scores).add_prefix("p_").assign(y=truth)
    frame.loc[[5, 70, 299], "p_1"] = np.nan
    frame.to_csv(tmp_path / "gaps.csv", index=False)
    s3.filesystem().put(str(tmp_path / "gaps.csv"), url := f"{BUCKET}/gaps.csv")
    options = {"target": "y", "storage_options": s3.storage_options}

    with pytest.raises(dr.InputError, match=r"gaps\.csv, line 7 has a missing score"):
        dr.read_scores(url, **options)
    tables = []
    for source in (url, tmp_path / "gaps.csv"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            rows = dr.read_scores(source, missing="drop", **options)
            tables.append(dr.cross_validate(rows, cv=3, groups=np.arange(300) // 10))
        assert ["dropped 3 of 300" in str(own.message) for own in caught] == [True]
    pd.testing.assert_frame_equal(*tables)


def test_keys_given_as_options_reach_no_store_and_no_log(s3, dask, client):
    options, out = {"storage_options": s3.storage_options}, f"{BUCKET}/options"
    scores = dr.read_scores(f"{DATA}/scores.parquet", target="y", **options)
    results = [
        dr.roc_grid(scores, resolution=5).save(f"{out}/grid.zarr", **options),
        dr.roc_skeleton(
            dr.Scores(*oracles.noisy_scores(99, 3)), n_points=50, store=f"{out}/s.zarr", **options
        ),
        dr.run_study(f"{DATA}/study.toml", f"{out}/study.zarr", **options),
    ]
    results[0].best().save(f"{out}/point.json", **options)
    files = s3.filesystem().cat(s3.filesystem().find(out))
    assert len(files) > 30
    assert_no_keys(*(content.decode("latin-1") for content in files.values()))

    # A task that fails is logged by its worker, with its arguments.
    spec = {"kind": "classifiers", "dataset": [{"name": "a", "path": "no.csv", "target": "y"}]}
    with pytest.raises(dr.InputError, match="does not exist") as missing:
        dr.run_study(spec, f"{out}/failed.zarr", data=DATA, **options)
    s3.filesystem().rm(f"{out}/grid.zarr/counts/c", recursive=True)
    with pytest.raises(dr.StoreError, match="missing or damaged") as damaged:
        results[0].counts.compute()
    assert "Compute Failed" in dask.log.read_text()
    errors = ("".join(traceback.format_exception(own.value)) for own in (missing, damaged))
    assert_no_keys(dask.log.read_text(), *errors, *map(repr, results))


@pytest.mark.parametrize(
    "wrong",
    [{"secret": f"{SECRET}x"}, {"key": f"{KEY}\n"}],
    ids=["a wrong secret", "a key with its line break"],
)
def test_refused_keys_are_not_quoted(wrong, s3):
    options = {"storage_options": s3.storage_options | wrong}
    surface = dr.roc_grid(dr.Scores([0, 1], [0.2, 0.7]))
    for call in (
        lambda: dr.read_scores(f"{DATA}/scores.parquet", target="y", **options),
        lambda: dr.open_surface(f"{BUCKET}/s.zarr", **options),
        lambda: dr.OperatingPoint.load(f"{BUCKET}/point.json", **options),
        lambda: dr.run_study(f"{DATA}/study.toml", f"{BUCKET}/s.zarr", **options),
        lambda: surface.save(f"{BUCKET}/s.zarr", **options),
        lambda: surface.best().save(f"{BUCKET}/point.json", **options),
    ):
        with pytest.raises(dr.StorageError, match="endpoint and keys") as caught:
            call()
        assert_no_keys("".join(traceback.format_exception(caught.value)))


def test_a_worker_with_other_keys_fails_clearly(s3, tmp_path):
    with DaskProcesses(tmp_path) as dask:
        dask.scheduler()
        dask.worker(env=s3.environment | {"AWS_ACCESS_KEY_ID": f"{KEY}\n"})
        command = [*jobs.arguments("grid", DATA, f"{BUCKET}/denied"), "--scheduler", dask.file]
        message = distroc(*command, status=1, env=s3.environment).stderr
    assert "keys here and on the workers" in message
    assert_no_keys(message, dask.log.read_text())


def test_a_bucket_that_does_not_exist_is_named(s3):
    for out in ("grid", "skeleton"):
        command = jobs.arguments(out, DATA, "s3://no-such-bucket")
        message = distroc(*command, "--workers", 0, status=2, env=s3.environment).stderr
        assert "s3://no-such-bucket" in message


@pytest.mark.parametrize("name", places.PATTERNS)
def test_a_path_is_never_a_pattern(name, s3):
    places.check_literal(f"{BUCKET}/literal", name, s3.storage_options)


@pytest.mark.parametrize("marker", ["/", "_$folder$", "/counts_$folder$"])
def test_a_folders_marker_is_no_foreign_content(marker, s3):
    key = f"marked/{len(marker)}.zarr"
    s3.filesystem().call_s3("put_object", Bucket="bucket", Key=key + marker, Body=b"")
    for resolution in (3, 4):
        places.save_grid(f"{BUCKET}/{key}", resolution, s3.storage_options)


@pytest.mark.usefixtures("client")
def test_workers_append_days_on_s3(s3):
    store = f"{BUCKET}/days.zarr"
    for days in ([2], [0, 3], [1], [2, 3]):
        appends.append(store, days, s3.storage_options)
    appends.assert_holds(store, [0, 1, 2, 3], s3.storage_options)
    files = s3.filesystem().cat(s3.filesystem().find(store))
    assert not [name for name in files if ".run-" in name]
    assert_no_keys(*(content.decode("latin-1") for content in files.values()))


def test_a_study_keeps_its_scores_and_grows_in_a_bucket(s3, client):
    first, second = (
        {"name": name, "path": "features.csv", "target": "label", "columns": columns}
        for name, columns in [("first", ["x0"]), ("second", ["x1"])]
    )
    spec = {"kind": "classifiers", "criterion": "lse", "n_hidden": 3, "folds": 2}
    options = {"data": DATA, "storage_options": s3.storage_options, "extend": True}
    store = f"{BUCKET}/grown.zarr"
    dr.run_study(spec | {"dataset": [first]}, store, keep_scores=True, **options)
    spec["dataset"] = [first, second]
    dr.run_study(spec, store, keep_scores=True, **options)
    assert len(s3.filesystem().glob(f"{store}/kept_scores/*.npz")) == 2
    measures = {"hits": lambda y_true, decisions, _: np.mean(y_true == decisions)}
    cube = dr.run_study(spec, store, measures=measures, **options).load()
    np.testing.assert_allclose(cube.hits, cube.accuracy, equal_nan=False)
