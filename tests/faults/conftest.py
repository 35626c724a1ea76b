from contextlib import ExitStack
from itertools import count

import pytest

from tests.faults import jobs, processes
from tests.servers import free_port, is_listening, wait_until


class Machine:
    """Starts processes, and ends them all with its context."""

    def __init__(self, folder, stack):
        self._logs, self._stack = (folder / f"{number}.log" for number in count()), stack

    def start(self, main, *arguments, **options):
        process = processes.Process(next(self._logs), main, *arguments, **options)
        self._stack.callback(process.kill)
        return process

    def run(self, job, *flags, on=("--workers", 0), retry_seconds=60, **options):
        return self.start(processes.client, [*job.arguments, *on, *flags], retry_seconds, **options)

    def scheduler(self):
        port = free_port()
        process = self.start(processes.scheduler, port)
        wait_until(lambda: is_listening(port), "the scheduler")
        return process, f"tcp://127.0.0.1:{port}"

    def worker(self, address, **options):
        return self.start(processes.worker, address, **options)

    def finish(self, job, expected, **options):
        """The fault struck mid-run, and the same command does the rest and no more."""
        finished = job.finished_files()
        assert finished
        assert not job.attributes()["complete"]
        self.run(job, **options).succeeds()
        job.assert_gives(expected)
        stamps = job.stamps()
        assert {name: stamps[name] for name in finished} == finished
        assert not [name for name in stamps if name.startswith(".run")]


@pytest.fixture
def machine(tmp_path_factory):
    with ExitStack() as stack:
        yield Machine(tmp_path_factory.mktemp("logs"), stack)


@pytest.fixture(scope="session")
def reference(request, tmp_path_factory):
    """The job, run with no fault: a grid, unless the test is on code that differs between jobs."""
    folder = jobs.write_inputs(tmp_path_factory.mktemp("reference"))
    job = jobs.Job(getattr(request, "param", "grid"), folder, folder / "s.zarr")
    with ExitStack() as stack:
        Machine(folder, stack).run(job).succeeds()
    return job


@pytest.fixture(scope="session")
def expected(reference):
    return reference.result()


@pytest.fixture
def job(reference, tmp_path):
    return reference.at(tmp_path / "s.zarr")
