"""The active Dask cluster, if any: its threads, its workers' versions, and its failures."""

import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from distroc.errors import DistrocError
from distroc.parallel._compat import get_scheduler, is_instance
from distroc.parallel.threads import is_inline, n_local_threads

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
    _refuse_others(answers | {f"the worker {name}": answer for name, answer in workers.items()})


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
        f"{peer} runs distroc {answer}" if isinstance(answer, str) else f"{peer} lacks distroc"
        for peer, answer in answers.items()
        # Any other answer is from a worker that is leaving.
        if isinstance(answer, str | PackageNotFoundError) and answer != expected
    ]
    if faults:
        more = f" ({len(faults) - 1:,} more are wrong too)" if faults[1:] else ""
        raise DistrocError(
            f"{faults[0]}{more}, and this client runs {expected}. Install distroc {expected} on "
            "the scheduler and every worker, and restart them."
        )


def n_threads() -> int:
    """How many tasks can run at once."""
    if client := active_client():
        with explained():
            return max(sum(client.nthreads().values()), 1)
    return n_local_threads()


def active_client() -> Any:
    """The distributed client that Dask would use now, if any."""
    owner = None if is_inline() else getattr(get_scheduler(), "__self__", None)
    if owner in _inherited_clients:
        raise DistrocError(
            "this process was forked from one with a Dask client, which cannot work here. Start "
            "the processes with multiprocessing.get_context('spawn'), or close the client first."
        )
    return owner if hasattr(owner, "gather") else None


def _note_inherited_client() -> None:
    """Its thread does not survive a fork, so every request would wait for ever."""
    if default_client := getattr(sys.modules.get("distributed"), "default_client", None):
        with suppress(ValueError):
            _inherited_clients.append(default_client())


_inherited_clients: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited_client)
