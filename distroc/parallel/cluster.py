"""The active Dask cluster, if any: its threads, its workers' versions, and its failures."""

import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import dask.config

from distroc.errors import DistrocError
from distroc.parallel._compat import get_scheduler, is_instance
from distroc.parallel.threads import is_inline, n_local_threads

_AGAIN = "run the same call or command again. What a store holds already is kept."
_LOST = f"the connection to the scheduler was lost. Check that it runs, and {_AGAIN}"
_CONNECTING = ("Timed out trying to connect", "Timed out during handshake")
_PACKAGE = "distroc"


@contextmanager
def explained() -> Iterator[None]:
    """Turn a cluster's own failure into a `DistrocError`. A task's error passes as it is."""
    try:
        yield
    except Exception as error:
        message = _explanation(error) if "distributed" in sys.modules else None
        if message is None:
            raise
        raise DistrocError(message) from error


def _explanation(error: Exception) -> str | None:
    """Describe a failure of the cluster and its remedy. Return `None` for any other error."""
    from distributed import KilledWorker

    if isinstance(error, KilledWorker):
        return (
            "workers died repeatedly on one task, most likely for lack of memory. Give each "
            f"more (on one machine, by fewer --workers), and {_AGAIN}"
        )
    if is_instance(error, "NoWorkerError", "NoValidWorkerError"):
        return f"the scheduler has no worker for the job. Start some, and {_AGAIN}"
    if is_instance(error, "P2POutOfDiskError"):
        return f"a worker's temporary folder is full. Free some space there, and {_AGAIN}"
    if isinstance(error, CancelledError):
        if "scheduler-connection-lost" in str(error):
            return _LOST
        return (
            "the cluster dropped the job: it was restarted or closed, or lost data with a "
            f"worker. Check that it runs, and {_AGAIN}"
        )
    if is_instance(error, "ClosedClientError", "CommClosedError", "RPCClosed"):
        return _LOST
    if isinstance(error, OSError) and str(error).startswith(_CONNECTING):
        return _LOST
    return None


@cache
def own_version() -> str:
    return version(_PACKAGE)


def check_peers(client: Any) -> None:
    """Refuse a cluster whose scheduler or workers lack this version of distroc.

    They run only a function of the standard library, so one without distroc can answer too.
    """
    try:
        answers = {"the scheduler": client.run_on_scheduler(version, _PACKAGE)}
    except PackageNotFoundError as absent:
        answers = {"the scheduler": absent}
    workers = client.run(version, _PACKAGE, on_error="return")
    for name, answer in workers.items():
        answers[f"the worker {name}"] = answer
    _check_versions(answers, own_version())


def await_worker(client: Any) -> None:
    """Wait for a worker by submitting a task, since an adaptive cluster starts none before."""
    client.submit(version, _PACKAGE, pure=False).exception()
    check_peers(client)


def require_version(expected: str) -> None:
    """Check the version within a task, since a worker may join after `check_peers`."""
    _check_versions({"a worker": own_version()}, expected)


def _check_versions(answers: Mapping[str, object], expected: str) -> None:
    faults = []
    for peer, answer in answers.items():
        # Any other exception comes from a worker that is leaving.
        if isinstance(answer, PackageNotFoundError):
            faults.append(f"{peer} lacks distroc")
        elif isinstance(answer, str) and answer != expected:
            faults.append(f"{peer} runs distroc {answer}")
    if faults:
        more = f" ({len(faults) - 1:,} more are wrong too)" if len(faults) > 1 else ""
        raise DistrocError(
            f"{faults[0]}{more}, and this client runs {expected}. Install distroc {expected} on "
            "the scheduler and every worker, and restart them."
        )


def n_threads() -> int:
    """Count the tasks that can run at once."""
    client = active_client()
    if client is None:
        return n_local_threads()
    with explained():
        return max(sum(client.nthreads().values()), 1)


def chosen_scheduler() -> Any:
    """Return the `get` function that the user has chosen, or `None` for Dask's default."""
    # Dask would import `distributed` to look for a client, which takes a third of a second.
    if "distributed" not in sys.modules and not dask.config.get("scheduler", None):
        return None
    return get_scheduler()


def active_client() -> Any:
    """Return the distributed client that Dask would use now, or `None`."""
    if is_inline():
        return None
    # A client's scheduler is its method `get`.
    owner = getattr(chosen_scheduler(), "__self__", None)
    if owner in _inherited_clients:
        raise DistrocError(
            "this process was forked from one with a Dask client, which cannot work here. Start "
            "the processes with multiprocessing.get_context('spawn'), or close the client first."
        )
    return owner if hasattr(owner, "gather") else None


def _note_inherited_client() -> None:
    """Remember a client that came through a fork: it lacks its thread, and would never answer."""
    default_client = getattr(sys.modules.get("distributed"), "default_client", None)
    if default_client is not None:
        with suppress(ValueError):
            _inherited_clients.append(default_client())


_inherited_clients: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited_client)
