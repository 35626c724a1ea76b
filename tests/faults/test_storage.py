"""The disk is full or out of sight, S3 is down, or a chunk is damaged."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import distroc as dr
from distroc.cli.app import app
from distroc.data.scores import rows_of
from tests.faults.jobs import COMMANDS, write_inputs
from tests.faults.processes import Halt
from tests.minio import BUCKET
from tests.servers import program, running, wait_until

pytestmark = pytest.mark.faults

MOUNT = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && exec "$@"'


def on_own_disk(folder, command, log):
    """A process that sees a small, empty disk at `folder`."""
    unshare = [program("unshare"), "--map-root-user", "--mount"]
    return running([*unshare, "sh", "-c", MOUNT, folder, *command], log)


def await_mount(process, log):
    """The way into the process's own view of the files."""
    wait_until(lambda: "mounted" in log.read_text() or process.poll() is not None, "the mount")
    if process.poll() is not None:
        pytest.skip(f"no private mount is allowed: {log.read_text()}")
    return Path(f"/proc/{process.pid}/root")


def test_the_disk_fills_up(machine, job, expected, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    log = tmp_path / "mount.log"
    with on_own_disk(disk, ["sleep", "600"], log) as holder:
        root = await_mount(holder, log)
        job = job.at(root / disk.relative_to("/") / "s.zarr")
        inside, ballast = job.at(disk / "s.zarr"), job.store.with_name("ballast")
        client = machine.run(inside, halt=Halt(5), beside=holder.pid).halted()
        with suppress(OSError):
            ballast.write_bytes(bytes(2**22))
        client.resume().fails("No space left on device. Free some space")
        ballast.unlink()
        finished = job.finished_files()
        machine.run(inside, beside=holder.pid).succeeds()
        assert finished
        assert {name: job.stamps()[name] for name in finished} == finished
        job.assert_gives(expected)


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_worker_cannot_see_the_store(machine, job, expected, tmp_path, has_copy):
    (disk := tmp_path / "disk").mkdir()
    job, log = job.at(disk / "s.zarr"), tmp_path / "mount.log"
    machine.run(job, halt=Halt(5)).halted().kill()
    on = "--scheduler", machine.scheduler()[1]
    with on_own_disk(disk, ["sleep", "600"], log) as holder:
        own = await_mount(holder, log) / disk.relative_to("/")
        if has_copy:
            shutil.copytree(job.store, own / "s.zarr")
        before = job.at(own).stamps(), sorted(own.rglob("*"))
        machine.worker(on[1], beside=holder.pid)
        machine.run(job, on=on).fails("use a shared file system")
        assert (job.at(own).stamps(), sorted(own.rglob("*"))) == before
    machine.finish(job, expected)


@pytest.mark.cluster
def test_s3_is_down_for_long_and_then_briefly(machine, job, expected, minio):
    job = job.at(f"{BUCKET}/s.zarr", minio.storage_options)
    # Without botocore's own tries, it is distroc that waits.
    env = minio.environment | {"AWS_MAX_ATTEMPTS": "1"}
    on = "--scheduler", machine.scheduler()[1]
    worker = machine.worker(on[1], halt=Halt(5), env=env)
    client = machine.run(job, on=on, env=env, retry_seconds=2)
    worker.halted()
    minio.stop()
    worker.resume()
    client.fails("Check that the storage is up")
    worker.kill()
    machine.run(job, env=env).fails("Check that the storage is up")
    minio.start()
    finished = job.finished_files()
    assert finished

    client = machine.run(job, halt=Halt(2), env=env).halted()
    minio.stop()
    client.resume()
    time.sleep(2)  # the outage itself
    minio.start()
    client.succeeds()
    job.assert_gives(expected)
    stamps = job.stamps()
    assert {name: stamps[name] for name in finished} == finished


@pytest.mark.cluster
@pytest.mark.parametrize("retry_seconds", [0, 60])
def test_s3_goes_down_while_the_rows_are_read(minio, small_tiles, monkeypatch, retry_seconds):
    monkeypatch.setattr("distroc.storage.location.RETRY_SECONDS", retry_seconds)
    monkeypatch.setattr("distroc.io.formats.parquet._BATCH_CELLS", 64)
    path = f"{BUCKET}/scores.parquet"
    options = minio.storage_options | {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    table = pd.DataFrame({"y": [0, 1] * 300, "p_0": 0.5, "p_1": 0.5})
    table.to_parquet(path, row_group_size=100, storage_options=options)
    shards = rows_of(dr.read_scores(path, target="y", storage_options=options)).shards
    is_down = threading.Event()

    def count_rows(rows):
        if not is_down.is_set():
            minio.stop()
            is_down.set()
        return len(rows)

    outcome = (
        nullcontext() if retry_seconds else pytest.raises(dr.StorageError, match="storage is up")
    )
    with dask.config.set(scheduler="sync"), ThreadPoolExecutor() as threads, outcome:
        counting = threads.submit(shards.aggregate, "count", count_rows, sum)
        assert is_down.wait(60)
        time.sleep(2)  # the outage itself
        minio.start()
        assert counting.result().unwrap() == 600


@pytest.mark.cluster
def test_a_replaced_run_lands_no_write_on_s3(machine, job, expected, minio, tmp_path):
    job = job.at(f"{BUCKET}/s.zarr", minio.storage_options)
    other = replace(job, data=write_inputs(tmp_path, power=3))
    first = machine.run(other, halt=Halt(5, "counts/c"), env=minio.environment).halted()
    machine.run(job, "--overwrite", env=minio.environment).succeeds()
    first.resume().fails("another run")
    job.assert_gives(expected)


def answers_of(job):
    """Ways to read a store. The first reads every result."""
    if job.kind == "study":
        return [lambda: dr.open_study(job.store).load().to_dict()["data_vars"]]

    def command(name, *flags):
        result = CliRunner().invoke(app, [name, str(job.store), *flags, "--json"])
        if result.exit_code:
            assert (result.exit_code, result.stdout) == (2, "")
            raise dr.StoreError(result.stderr)
        return json.loads(result.stdout) | {"disk_bytes": None}

    return [
        lambda: dr.open_surface(job.store).to_xarray().load().to_dict(),
        lambda: command("best"),
        lambda: command("info", "--volume"),
    ]


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


@pytest.mark.parametrize(
    ("reference", "damage"),
    # Each kind of array shows a missing chunk in its own way, but all have the same checksum.
    [("grid", halve), ("study", empty), *((name, Path.unlink) for name in COMMANDS)],
    indirect=["reference"],
)
def test_a_damaged_chunk_of_any_array_is_named_and_mended(
    machine, reference, job, expected, damage
):
    shutil.copytree(reference.store, job.store)
    answers = answers_of(job)
    right = [answer() for answer in answers]
    for array in sorted(job.store.rglob("c")):
        chunk, refusals = min(path for path in array.rglob("*") if path.is_file()), []
        damage(chunk)
        for answer, own in zip(answers, right, strict=True):
            try:
                np.testing.assert_equal(answer(), own)
            except dr.StoreError as error:
                refusals.append(str(error))
        assert all(f"{chunk} is missing or damaged" in refusal for refusal in refusals), refusals
        assert refusals or array.parent.name in ("points", "label")  # no reader needs these
        finished = job.stamps()
        machine.run(job).succeeds()
        assert chunk.exists()
        rewritten = [name for name, stamp in job.stamps().items() if finished.get(name) != stamp]
        n_redone = sum(name.startswith("records/points/c/") for name in rewritten)
        assert n_redone <= 1 or array.parent.name == "weights"  # a skeleton's are drawn again
        job.assert_gives(expected)
