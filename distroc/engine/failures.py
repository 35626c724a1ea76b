"""Restates the failures of a Dask cluster, with their remedies."""

import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from distroc.engine._compat import is_instance
from distroc.errors import DistrocError

_AGAIN = "run the same call or command again. What a store holds already is kept."
_LOST = f"the connection to the scheduler was lost. Check that it runs, and {_AGAIN}"
_CONNECTING = ("Timed out trying to connect", "Timed out during handshake")


@contextmanager
def explained() -> Iterator[None]:
    """Turns a cluster's own failure into a `DistrocError`. A task's error passes as it is."""
    try:
        yield
    except Exception as error:
        if "distributed" in sys.modules and (message := _explanation(error)):
            raise DistrocError(message) from error
        raise


def _explanation(error: Exception) -> str | None:
    from distributed import KilledWorker

    match error:
        case KilledWorker():
            return (
                "workers died repeatedly on one task, most likely for lack of memory. Give each "
                f"more (on one machine, by fewer --workers), and {_AGAIN}"
            )
        case _ if is_instance(error, "NoWorkerError", "NoValidWorkerError"):
            return f"the scheduler has no worker for the job. Start some, and {_AGAIN}"
        case _ if is_instance(error, "P2POutOfDiskError"):
            return f"a worker's temporary folder is full. Free some space there, and {_AGAIN}"
        case CancelledError() if "scheduler-connection-lost" not in str(error):
            return (
                "the cluster dropped the job: it was restarted or closed, or lost data with a "
                f"worker. Check that it runs, and {_AGAIN}"
            )
        case _ if is_instance(error, "ClosedClientError", "CommClosedError", "RPCClosed"):
            return _LOST
        case CancelledError():
            return _LOST
        case OSError() if str(error).startswith(_CONNECTING):
            return _LOST
    return None
