"""Real processes that append to one store, and that halt or die with a write under way."""

import pytest

from tests.faults.appends import append, assert_holds
from tests.faults.processes import Halt
from tests.minio import BUCKET

pytestmark = [pytest.mark.faults, pytest.mark.filterwarnings("ignore:Object at .run")]

MOMENTS = {
    "intent": Halt(1, "zarr.json"),
    "chunk": Halt(2, "counts/c"),
    "record": Halt(2),
    "coordinate": Halt(1, "day/c"),
    "shapes": Halt(1, "counts/zarr.json"),
    "commit": Halt(9, "zarr.json"),
}


@pytest.fixture
def store(tmp_path):
    append(tmp_path / "s.zarr", [2])
    return tmp_path / "s.zarr"


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_append_adds_nothing_and_is_finished_later(machine, store, moment):
    machine.start(append, store, [0, 1], halt=MOMENTS[moment]).halted().kill()
    assert_holds(store, [2], in_xarray=moment not in ("shapes", "commit"))
    append(store, [0, 1])
    assert_holds(store, [0, 1, 2])


@pytest.mark.parametrize("moment", MOMENTS)
def test_an_overtaken_append_lands_no_write(machine, store, moment):
    first = machine.start(append, store, [0, 1], halt=MOMENTS[moment]).halted()
    append(store, [3])
    first.resume().fails("another run")
    assert_holds(store, [2, 3])
    append(store, [0, 1])
    assert_holds(store, [0, 1, 2, 3])


@pytest.mark.parametrize("earlier", [[], [2]])
def test_appends_at_once_lose_no_day_that_they_report(machine, tmp_path, earlier):
    store = tmp_path / "s.zarr"
    if earlier:
        append(store, earlier)
    halt = Halt(1, "", ("make_parent",))
    runs = {day: machine.start(append, store, [day], halt=halt).halted() for day in (0, 1, 3)}
    for run in runs.values():
        run.resume()
    refused = [day for day, run in runs.items() if run.status()]
    for day in refused:
        runs[day].fails("another run")
        append(store, [day])
    assert_holds(store, sorted([*earlier, *runs]))


@pytest.mark.cluster
@pytest.mark.parametrize("moment", ["record", "commit"])
def test_on_s3_an_append_is_killed_and_another_overtaken(machine, minio, moment):
    store = f"{BUCKET}/{moment}.zarr"
    options = minio.storage_options
    halting = {"halt": MOMENTS[moment], "env": minio.environment}
    append(store, [2], options)
    stalled = machine.start(append, store, [0, 1], **halting).halted()
    append(store, [3], options)
    stalled.resume().fails("another run")
    assert_holds(store, [2, 3], options)
    machine.start(append, store, [0, 1], **halting).halted().kill()
    assert_holds(store, [2, 3], options, in_xarray=False)
    append(store, [0, 1], options)
    assert_holds(store, [0, 1, 2, 3], options)
