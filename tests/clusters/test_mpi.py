import os

import pytest

from tests.clusters import jobs
from tests.clusters.slurm import DEPLOY, User
from tests.servers import program, wait_until

pytestmark = pytest.mark.cluster
SCRIPT = DEPLOY / "mpi.sbatch"


@pytest.fixture
def visitor(tmp_path):
    """A user with no batch system."""
    for name in ("dask-mpi", "mpirun", "openssl"):
        program(name)
    # The transports are those within one machine, which open no port.
    transports = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
    return User(tmp_path, {"DISTROC_INTERFACE": "lo"} | transports)


@pytest.fixture
def user(visitor, slurm):
    visitor.env |= slurm.env | {"SLURM_MPI_TYPE": "pmix"}
    yield visitor
    slurm.clear()


def submit(user, slurm, *arguments):
    earlier = slurm.jobs("all")
    assert user.run("sbatch", "--ntasks=3", "--mem-per-cpu=2G", SCRIPT, *arguments) == 0
    (allocation,) = slurm.jobs("all") - earlier
    return allocation


def finish(user, slurm, allocation):
    """The job's exit status. `sbatch --wait` would look only every 32 s."""
    user.watch(lambda: allocation not in slurm.jobs())
    (status,) = slurm.ask("squeue", "-h", "-t", "all", "-j", allocation, "--Format=exit_code")
    return os.waitstatus_to_exitcode(int(status))


@pytest.mark.parametrize("job", ["grid", "study"])
def test_ranks_give_the_local_result(job, user, slurm, inputs, local_result):
    allocation = submit(user, slurm, *jobs.arguments(job, inputs, "."))
    assert finish(user, slurm, allocation) == 0
    stdout = (user.folder / f"distroc-{allocation}.out").read_text()
    jobs.assert_same(job, jobs.result(job, user.folder, stdout), local_result(job))

    assert user.tasks()
    for task in user.tasks():
        assert (task["job"], task["rank"]) in {(allocation, "1"), (allocation, "2")}
        assert task["address"].startswith("tls://")
        assert task["threads"] == [1, "1"]
        assert task["memory"] == 2 * 2**30
    assert user.addresses == {"127.0.0.1"}
    user.assert_nothing_is_left()


def test_a_failing_command_gives_its_status(user, slurm, inputs):
    allocation = submit(user, slurm, "auc", inputs / "scores.parquet", "--target", "no such")
    assert finish(user, slurm, allocation) == 2
    assert "'no such'" in user.output()
    user.assert_nothing_is_left()


def test_a_cancelled_job_leaves_nothing(user, slurm, inputs):
    user.hold.touch()
    submit(user, slurm, *jobs.arguments("study", inputs, "."))
    wait_until(user.tasks, "a task")
    slurm.clear()
    user.assert_nothing_is_left()


def test_ranks_that_cannot_start_end_the_job(user, slurm, inputs):
    user.env["DISTROC_INTERFACE"] = "absent0"
    assert finish(user, slurm, submit(user, slurm, *jobs.arguments("auc", inputs, "."))) == 1
    assert "MPI ended before the scheduler started" in user.output()
    user.assert_nothing_is_left()


def test_mpirun_starts_the_ranks_without_slurm(visitor, inputs, local_result):
    visitor.env["DISTROC_MPIRUN"] = "mpirun --allow-run-as-root --oversubscribe -np 3"
    # mpirun listens on every interface, whatever it is told, so it gets a network with only one.
    alone = [program("unshare"), "--map-root-user", "--net", "sh", "-c"]
    alone += [f'{program("ip")} link set lo up && exec "$@"', "sh"]
    if visitor.run(*alone, "true"):
        pytest.skip("this user cannot make a network namespace")
    assert visitor.run(*alone, "bash", SCRIPT, *jobs.arguments("grid", inputs, ".")) == 0
    jobs.assert_same("grid", jobs.result("grid", visitor.folder), local_result("grid"))
    assert {task["rank"] for task in visitor.tasks()} in ({"1"}, {"2"}, {"1", "2"})
    visitor.assert_nothing_is_left()
