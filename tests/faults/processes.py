"""Real clients, schedulers and workers, which can be made to halt in the middle of a write."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from unittest.mock import patch

import psutil

from tests.servers import wait_until

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.faults.preloaded"])
_SMALL_TILES = {
    "distroc.storage.tiling.BOX_POINTS": 6,
    "distroc.storage.tiling.CHUNK_CELLS": 800,
    "distroc.storage.tiling.BLOCK_CELLS": 1500,
    "distroc.surface.sources.counted.BLOCK_POINTS": 16,
}


@dataclass(frozen=True)
class Halt:
    """The process stops itself just before the nth such step on a file, as by Ctrl-Z."""

    nth: int
    key: str = "records/points/c"
    steps: tuple = ("move",)  # the lease is checked by then, so this is the worst moment

    def arm(self, halt=lambda: signal.raise_signal(signal.SIGSTOP)):
        from distroc.storage.lease import Folder

        counter = count(1)

        def watched(step):
            def call(*arguments):
                if self.key in str(arguments[-1]) and next(counter) == self.nth:
                    halt()
                return step(*arguments)

            return call

        for name in self.steps:
            setattr(Folder, name, watched(getattr(Folder, name)))


class Process:
    """It leads a process group of its own, and writes to a log."""

    def __init__(self, log, main, *arguments, halt=None, env=None, beside=None):
        """`beside` is a process whose view of the files this one takes."""
        self._log = Path(log)
        self._log.touch()
        self._process = _FORKS.Process(
            target=_start, args=(log, halt, env, beside, main, arguments)
        )
        self._process.start()
        self.pid, self._family = self._process.pid, set()

    @property
    def output(self):
        return self._log.read_text()

    @property
    def is_halted(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED
        return False

    @property
    def has_ended(self):
        return self._process.exitcode is not None

    def halted(self):
        wait_until(lambda: self.is_halted or self.has_ended, "the halt")
        assert self.is_halted, self.output
        return self

    def send(self, *signals):
        """To this process alone."""
        for own in signals:
            assert not self.has_ended, self.output
            os.kill(self.pid, own)
        return self

    def press_ctrl_c(self):
        """A terminal signals the whole group."""
        assert not self.has_ended, self.output
        assert os.getpgid(self.pid) == self.pid
        os.killpg(self.pid, signal.SIGINT)
        return self

    def resume(self):
        return self.send(signal.SIGCONT)

    def family(self):
        """It and all its descendants, as far as they were seen. psutil knows a reused id."""
        if not self.has_ended:
            with suppress(psutil.NoSuchProcess):
                own = psutil.Process(self.pid)
                self._family |= {own, *own.children(recursive=True)}
        return [member for member in self._family if is_alive(member)]

    def status(self):
        wait_until(lambda: self.has_ended, "the command's end")
        assert "Traceback" not in self.output, self.output
        return self._process.exitcode

    def succeeds(self):
        assert self.status() == 0, self.output

    def fails(self, *phrases):
        assert self.status() in (1, 2), self.output
        assert any(phrase in self.output.partition("error:")[2] for phrase in phrases), self.output

    def kill(self):
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self._process.join()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _start(log, halt, env, beside, main, arguments):
    os.setsid()
    if beside:
        _join_mounts(beside)
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(env or {})
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if halt:
        halt.arm()
    main(*arguments)


def _join_mounts(pid):
    libc = ctypes.CDLL(None, use_errno=True)
    for kind in ("user", "mnt"):
        with Path(f"/proc/{pid}/ns/{kind}").open() as namespace:
            if libc.setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"the {kind} namespace cannot be joined")


def client(arguments, retry_seconds):
    import dask

    from distroc.cli import main

    for name, value in (
        _SMALL_TILES | {"distroc.storage.location.RETRY_SECONDS": retry_seconds}
    ).items():
        patch(name, value).start()
    dask.config.set({"distributed.comm.timeouts.connect": "10s"})
    sys.argv = ["distroc", *map(str, arguments)]
    main()


def client_of_many_tasks(arguments):
    """Workers read its rows, and its tasks go out in waves."""
    patch("distroc.data.shards.SHARD_CELLS", 200).start()
    patch("distroc.parallel.lazy.WAVE_TASKS", 5).start()
    patch("distroc.parallel.lazy._TASKS_PER_THREAD", 0).start()
    client(arguments, 60)


def fresh_client(arguments):
    """In an interpreter of its own, which starts and exits as a user's does."""
    script = f"import sys, {__name__} as own; own.client(sys.argv[1:], 60)"
    os.execv(sys.executable, [sys.executable, "-c", script, *map(str, arguments)])


def scheduler(port):
    from distributed import Scheduler

    _serve(Scheduler, port=port, dashboard=False)


def worker(address):
    from distributed import Worker

    _serve(Worker, address, nthreads=1)


def _serve(server, *arguments, **options):
    async def serve():
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with server(*arguments, **loopback, **options) as running:
            await running.finished()

    asyncio.run(serve())
