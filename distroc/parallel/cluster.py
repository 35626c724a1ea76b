"""Checks a Dask cluster's workers, and explains its failures."""

import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from distroc.errors import DistrocError
from distroc.parallel._compat import is_instance

_AGAIN = "run the same call or command again. What a store holds already is kept."
_LOST = f"the connection to the scheduler was lost. Check that it runs, and {_AGAIN}"
_CONNECTING = ("Timed out trying to connect", "Timed out during handshake")
_PACKAGE = "distroc"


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


@cache
def own_version() -> str:
    return version(_PACKAGE)


def check_peers(client: Any) -> None:
    """The question is the standard library's, so that a peer without distroc can answer it."""
    try:
        answers = {"the scheduler": client.run_on_scheduler(version, _PACKAGE)}
    except PackageNotFoundError as absent:
        answers = {"the scheduler": absent}
    workers = client.run(version, _PACKAGE, on_error="return")
    _refuse_others(answers | {f"the worker {name}": own for name, own in workers.items()})


def await_worker(client: Any) -> None:
    """By a task, since an adaptive cluster starts no worker until it has one."""
    client.submit(version, _PACKAGE, pure=False).exception()
    check_peers(client)


def require_version(expected: str) -> None:
    """For a task: a worker may join after the others were checked."""
    _refuse_others({"a worker": own_version()}, expected)


def _refuse_others(answers: Mapping[str, object], expected: str | None = None) -> None:
    expected = expected or own_version()
    faults = [
        f"{peer} runs distroc {own}" if isinstance(own, str) else f"{peer} lacks distroc"
        for peer, own in answers.items()
        # Any other answer is from a worker that is leaving.
        if isinstance(own, str | PackageNotFoundError) and own != expected
    ]
    if faults:
        more = f" ({len(faults) - 1:,} more are wrong too)" if faults[1:] else ""
        raise DistrocError(
            f"{faults[0]}{more}, and this client runs {expected}. Install distroc {expected} on "
            "the scheduler and every worker, and restart them."
        )
