"""Two runs at one path. The first halts with a write under way, and wakes when it harms most."""

from dataclasses import replace

import pytest

from tests.faults.jobs import every_job, write_inputs
from tests.faults.processes import Halt

pytestmark = pytest.mark.faults

STOPPED = "another run"
REFUSED = "--overwrite"
MOMENTS = {
    "first root": Halt(1, "zarr.json"),
    "metadata": Halt(4, "zarr.json"),
    "record": Halt(5),
}


@pytest.fixture
def other(job, tmp_path):
    return replace(job, data=write_inputs(tmp_path, power=3))


def mid_chunk(job):
    return Halt(5, "auc/c" if job.kind == "study" else "counts/c")


def test_the_same_job_twice_at_once(machine, job, expected):
    runs = [machine.run(job, halt=Halt(1, "", ("make_parent",))).halted() for _ in range(2)]
    for run in runs:
        run.resume()
    assert 0 in [run.status() for run in runs], [run.output for run in runs]
    for run in runs:
        if run.status():
            run.fails(STOPPED)
    job.assert_gives(expected)


@every_job
def test_the_later_of_the_same_job_takes_over(machine, job, expected):
    first = machine.run(job, halt=Halt(5)).halted()
    finished = job.finished_files()
    second = machine.run(job, halt=Halt(3)).halted()
    first.resume().fails(STOPPED)
    second.resume().succeeds()
    job.assert_gives(expected)
    assert finished
    assert {name: job.stamps()[name] for name in finished} == finished


def test_another_job_is_refused_and_stops_nothing(machine, job, other, expected):
    first = machine.run(job, halt=Halt(5)).halted()
    machine.run(other).fails(REFUSED)
    first.resume().succeeds()
    job.assert_gives(expected)


def test_a_job_that_found_the_path_vacant_is_refused_later(machine, job, other, expected):
    late = machine.run(other, halt=Halt(1, "", ("make_parent",))).halted()
    machine.run(job).succeeds()
    names = sorted(job.store.iterdir())
    late.resume().fails(REFUSED)
    assert sorted(job.store.iterdir()) == names
    job.assert_gives(expected)


@pytest.mark.parametrize("moment", [*MOMENTS, "chunk"])
def test_a_replaced_run_lands_no_write(machine, job, other, expected, moment):
    first = machine.run(other, halt=MOMENTS.get(moment) or mid_chunk(job)).halted()
    machine.run(job, "--overwrite").succeeds()
    stamps = job.stamps()
    first.resume().fails(STOPPED)
    assert job.stamps() == stamps
    job.assert_gives(expected)


@every_job
def test_a_run_killed_while_it_replaces_leaves_no_mixture(machine, job, other, expected):
    machine.run(other).succeeds()
    machine.run(job, "--overwrite", halt=Halt(3, "", ("delete_tree",))).halted().kill()
    assert job.attributes()["fingerprint"] is None
    machine.run(job, "--overwrite").succeeds()
    job.assert_gives(expected)
