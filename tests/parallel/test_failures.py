import pytest
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.core import clean_exception, error_message
from distributed.scheduler import KilledWorker, NoWorkerError
from zarr.errors import ArrayNotFoundError

import distroc as dr
from distroc.parallel.cluster import explained


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (KilledWorker("task", None, 3), "workers died repeatedly"),
        (NoWorkerError("task", 1), "has no worker"),
        (FutureCancelledError("task", "scheduler-connection-lost"), "scheduler was lost"),
        (FutureCancelledError("task", "scheduler-restart"), "dropped the job"),
        (CommClosedError(), "scheduler was lost"),
    ],
)
def test_a_clusters_failure_gets_its_remedy(error, message):
    with pytest.raises(dr.DistrocError, match=f"{message}.*again") as caught, explained():
        raise error
    assert caught.value.__cause__ is error


@pytest.mark.parametrize("error", [ValueError("own"), OSError("own"), dr.StoreError("own")])
def test_a_tasks_own_error_passes_as_it_is(error):
    with pytest.raises(type(error)) as caught, explained():
        raise error
    assert caught.value is error


def test_an_error_leaves_a_worker_without_the_one_that_it_restates():
    try:
        try:
            raise ArrayNotFoundError("foreign")
        except ValueError:
            raise dr.StoreError("restated") from None
    except dr.StoreError as error:
        message = error_message(error)
    _, received, _ = clean_exception(message["exception"].data)
    assert (type(received), received.__context__) == (dr.StoreError, None)
