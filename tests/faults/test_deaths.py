"""A client, a worker or the scheduler dies."""

import random
import shutil
import time

import pytest
from pyarrow import csv, parquet

from tests.faults.jobs import every_job
from tests.faults.processes import Halt, client_of_many_tasks
from tests.servers import wait_until

pytestmark = pytest.mark.faults


@every_job
def test_the_client_is_killed_at_20_random_moments(machine, job, expected):
    moments, n_kills, n_kept = random.Random(0), 0, 0
    while n_kills < 20:
        finished = job.finished_files()
        halt = Halt(moments.randint(1, 70), "", ("write", "move", "delete", "make_parent"))
        client = machine.run(job, halt=halt)
        wait_until(lambda own=client: own.is_halted or own.has_ended, "the moment")
        is_struck = client.is_halted
        client.kill()
        stamps = job.stamps()
        assert {name: stamps[name] for name in finished} == finished
        n_kills, n_kept = n_kills + is_struck, n_kept + len(finished)
        if job.attributes().get("complete"):
            job.assert_gives(expected)
            shutil.rmtree(job.store)
        else:
            assert is_struck, client.output
    assert n_kept
    machine.run(job).succeeds()
    job.assert_gives(expected)


def test_the_client_is_killed_while_its_worker_writes(machine, job, expected):
    on = "--scheduler", machine.scheduler()[1]
    worker = machine.worker(on[1], halt=Halt(5))
    client = machine.run(job, on=on)
    worker.halted()
    client.kill()
    worker.resume()
    machine.finish(job, expected, on=on)


@every_job
def test_a_worker_is_killed_mid_write(machine, job, expected):
    """It is the only one, so all that the cluster held dies with it."""
    on = "--scheduler", machine.scheduler()[1]
    worker = machine.worker(on[1], halt=Halt(8))
    client = machine.run(job, on=on)
    worker.halted()
    finished = job.finished_files()
    time.sleep(1)  # for the news of the finished blocks to reach the client
    worker.kill()
    machine.worker(on[1])
    client.succeeds()
    job.assert_gives(expected)
    stamps = job.stamps()
    redone = [name for name in finished if "records" in name and stamps[name] != finished[name]]
    # The worker may not have told anyone of its last block.
    assert len(redone) <= 1 < sum("records" in name for name in finished)


@pytest.mark.parametrize("reference", ["grid", "skeleton"], indirect=True)
def test_a_worker_is_killed_between_waves_of_a_parquet_job(machine, job, expected, tmp_path):
    rows = tmp_path / "scores.parquet"
    parquet.write_table(csv.read_csv(job.data / "scores.csv"), rows, row_group_size=70)
    on = "--scheduler", machine.scheduler()[1]
    worker = machine.worker(on[1], halt=Halt(5))
    client = machine.start(client_of_many_tasks, [job.kind, rows, *job.arguments[2:], *on])
    worker.halted().kill()
    machine.worker(on[1])
    client.succeeds()
    job.assert_gives(expected)


def test_workers_keep_dying(machine, job, expected):
    on = "--scheduler", machine.scheduler()[1]
    client, halt = machine.run(job, on=on), Halt(5)
    while not client.has_ended:
        worker = machine.worker(on[1], halt=halt)
        wait_until(lambda own=worker: own.is_halted or client.has_ended, "a write")
        worker.kill()
        halt = Halt(1)
    client.fails("workers died repeatedly")
    machine.finish(job, expected)


def test_the_scheduler_is_lost(machine, job, expected):
    scheduler, address = machine.scheduler()
    worker = machine.worker(address, halt=Halt(5))
    client = machine.run(job, on=("--scheduler", address))
    worker.halted()
    scheduler.kill()
    worker.resume()
    client.fails("the connection to the scheduler was lost")
    machine.finish(job, expected)


def test_ctrl_c_on_threads(machine, job, expected):
    client = machine.run(job, halt=Halt(5)).halted()
    client.press_ctrl_c().resume().fails("interrupted")
    machine.finish(job, expected)
