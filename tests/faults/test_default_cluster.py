"""The workers that a command starts by itself: who can reach them, and how they end."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.faults import processes
from tests.servers import wait_until

pytestmark = pytest.mark.faults


@pytest.fixture
def gate(tmp_path):
    """It holds a file for each stalled worker, named by its process id."""
    (tmp_path / "gate").mkdir()
    return tmp_path / "gate"


@pytest.fixture
def starting(machine, job, gate):
    env = {
        "DASK_DISTRIBUTED__WORKER__PRELOAD": '["tests.faults.stalling"]',
        "DASK_TEMPORARY_DIRECTORY": str(gate.with_name("scratch")),
        "GATE": str(gate),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    return machine.start(processes.fresh_client, [*job.arguments, "--workers", 2], env=env)


@pytest.fixture
def client(starting, gate):
    """Mid-run, with a worker in a task that does not end."""
    wait_until(lambda: any(gate.iterdir()) or starting.has_ended, "a stalled worker")
    assert len(starting.family()) >= 3, starting.output
    return starting


def assert_leaves_no_process(client):
    """By its session, which also holds a worker that was restarted at the last moment."""

    def is_left(process):
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            return os.getsid(process.pid) == client.pid and processes.is_alive(process)

    wait_until(lambda: client.has_ended, "the command's end")
    wait_until(lambda: not any(map(is_left, psutil.process_iter())), "the workers' end", 20)


def test_it_listens_on_loopback_and_ends_with_the_job(client, gate, job, expected):
    sockets = [socket for member in client.family() for socket in member.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    shutil.rmtree(gate)
    client.succeeds()
    assert_leaves_no_process(client)
    job.assert_gives(expected)


def test_it_ends_with_an_error(machine, client, gate, job):
    machine.run(job).succeeds()
    shutil.rmtree(gate)
    client.fails("another run")
    assert_leaves_no_process(client)


def test_it_ends_with_ctrl_c(machine, client, job, expected):
    client.press_ctrl_c().fails("interrupted")
    assert_leaves_no_process(client)
    machine.finish(job, expected)


def test_it_ends_with_ctrl_c_while_it_starts(starting):
    def is_loading(member):
        with suppress(psutil.NoSuchProcess):
            return member.pid != starting.pid and member.memory_info().rss > 2**25

    wait_until(lambda: any(map(is_loading, starting.family())), "a worker")
    starting.press_ctrl_c().fails("interrupted")
    assert_leaves_no_process(starting)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_it_ends_with_a_signal_to_the_client_alone(machine, client, job, expected, ending):
    assert client.send(ending).status() == -ending
    assert_leaves_no_process(client)
    machine.finish(job, expected)


def test_it_replaces_a_killed_worker(client, gate, job, expected):
    next(member for member in client.family() if (gate / str(member.pid)).exists()).kill()
    shutil.rmtree(gate)
    client.succeeds()
    assert_leaves_no_process(client)
    job.assert_gives(expected)
