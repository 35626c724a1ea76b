"""Where a command computes: on the user's cluster, on local processes, or on threads."""

import json
import logging
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from distroc.cli.options import flag
from distroc.errors import DistrocError, InputError, warn

_PANEL = "Execution"
LOCAL_SETTINGS = {
    # By default, workers give every freed array back to the system, and fault in the next anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # By default, a worker that is idle at the end of a pass waits up to 1 s for another's task.
    "distributed.scheduler.work-stealing-interval": "100ms",
}
_TLS_REMEDY = "Check --tls-ca-file, --tls-cert and --tls-key, or Dask's own TLS settings."

Workers = Annotated[
    int | None, flag(_PANEL, "--workers", "N", "Start N local processes. 0 uses threads.", min=0)
]


def _pem_file(name: str, help: str) -> Any:
    return flag(_PANEL, name, "FILE", help, exists=True, dir_okay=False)


@dataclass(frozen=True)
class Cluster:
    scheduler: Annotated[
        str | None,
        flag(
            _PANEL,
            "--scheduler",
            "ADDRESS",
            "Join this Dask scheduler: its address, or its scheduler file.",
            envvar="DASK_SCHEDULER_ADDRESS",
        ),
    ] = None
    workers: Workers = None
    tls_ca_file: Annotated[
        Path | None, _pem_file("--tls-ca-file", "The authority that signed the scheduler.")
    ] = None
    tls_cert: Annotated[Path | None, _pem_file("--tls-cert", "This client's certificate.")] = None
    tls_key: Annotated[Path | None, _pem_file("--tls-key", "This client's private key.")] = None

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Work on the user's own cluster, if one is named."""
        if not self.scheduler:
            if self._tls():
                raise InputError("the --tls flags are for joining a cluster. Give --scheduler.")
            yield
            return
        from distroc.parallel._compat import silence_logging_cmgr
        from distroc.parallel.cluster import await_worker, check_peers

        if self.workers is not None:
            warn("--workers is ignored, since --scheduler or DASK_SCHEDULER_ADDRESS is set.")
        # The client would log a traceback for a lost scheduler, which the command explains.
        with silence_logging_cmgr(logging.CRITICAL), self._connect(self.scheduler) as client:
            check_peers(client)
            if not client.nthreads():
                print("The scheduler has no workers yet. Waiting for one.", file=sys.stderr)
                await_worker(client)
            yield

    @contextmanager
    def local(self, *, by_default: bool = False) -> Iterator[None]:
        """Start worker processes here, unless a scheduler is named or `workers` is 0."""
        wants_processes = by_default if self.workers is None else self.workers > 0
        if self.scheduler or not wants_processes:
            yield
            return
        import dask.config
        from distributed import Client, LocalCluster

        with ExitStack() as stack:
            with _ctrl_c_deferred(), dask.config.set(LOCAL_SETTINGS):
                cluster = LocalCluster(
                    n_workers=self.workers,
                    threads_per_worker=1 if self.workers else None,
                    # A scheduler runs whatever it is sent, and by default its dashboard is public.
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    worker_dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    silence_logs=logging.CRITICAL,
                )
                stack.enter_context(Client(stack.enter_context(cluster)))
            yield

    def _tls(self) -> dict[str, str]:
        """Return the files that were given, as arguments of Dask's `Security`."""
        files = {
            "tls_ca_file": self.tls_ca_file,
            "tls_client_cert": self.tls_cert,
            "tls_client_key": self.tls_key,
        }
        return {name: str(path) for name, path in files.items() if path}

    def _connect(self, scheduler: str) -> Any:
        from distributed import Client, Security

        address = _address_of(scheduler)
        tls = self._tls()
        security: Any = Security(require_encryption=True, **tls) if tls else Security()
        if "://" not in address:
            address = f"{'tls' if security.require_encryption else 'tcp'}://{address}"
        is_encrypted = address.startswith(("tls://", "wss://"))
        if is_encrypted and not (security.tls_ca_file and security.tls_client_cert):
            raise InputError(f"the scheduler at {address} needs a certificate. {_TLS_REMEDY}")
        if security.require_encryption and not is_encrypted:
            raise InputError(f"the scheduler at {address} does not use TLS. {_TLS_REMEDY}")
        try:
            return Client(address, security=security)
        except (OSError, ValueError) as error:
            raise DistrocError(
                f"the scheduler at {address} cannot be reached: {str(error).rstrip('.')}. Check "
                f"that it runs, and its address. {_TLS_REMEDY if is_encrypted else ''}".rstrip()
            ) from None


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends, since Dask cannot close a half-started cluster.

    Workers that start inside inherit the mask, so Ctrl-C leaves it to the client to end them.
    """
    if sys.platform == "win32":  # which has no masks
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # its start would lift the mask
    presses: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: presses.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if presses:
        signal.raise_signal(signal.SIGINT)


def _address_of(scheduler: str) -> str:
    """Return the address itself, or read it from a scheduler file.

    `Client(scheduler_file=)` cannot do this: it waits for a missing file for ever, whatever its
    timeout, and it connects before the address can be checked against the TLS settings.
    """
    if re.search(r":\d+/?$", scheduler):
        return scheduler
    import dask.config
    from dask.utils import parse_timedelta

    path = Path(scheduler)
    # A batch script starts the scheduler and this command together, so the file may be to come.
    retry_seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + (retry_seconds if path.suffix == ".json" else 0)
    if path.suffix == ".json" and not path.exists():
        print(f"Waiting up to {retry_seconds:g} s for the scheduler file.", file=sys.stderr)
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError):
            if time.monotonic() >= deadline:
                raise InputError(
                    f"--scheduler {scheduler!r} is neither a scheduler file nor an address such "
                    "as tcp://host:8786."
                ) from None
        time.sleep(0.1)
