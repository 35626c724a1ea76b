"""Work within this process: threads for arrays that are here already, and reports of progress."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import count
from typing import Any, TypeAlias, TypeVar

import dask.config

from distroc.parallel._compat import CPU_COUNT
from distroc.parallel.progress import ProgressLine, is_watched

Result = TypeVar("Result")


_inline_threads = ContextVar("inline_threads", default=0)


@contextmanager
def inline(n_threads: int = 1) -> Iterator[None]:
    """Run graphs in the calling thread, for a task that itself calls distroc.

    On the cluster they could deadlock, by waiting for the workers that are waiting for them.
    """
    token = _inline_threads.set(n_threads)
    try:
        yield
    finally:
        _inline_threads.reset(token)


def is_inline() -> bool:
    return _inline_threads.get() > 0


def n_local_threads() -> int:
    return _inline_threads.get() or int(dask.config.get("num_workers", None) or CPU_COUNT)


def map_in_threads(function: Callable[[Any], Result], jobs: Iterable[Any]) -> list[Result]:
    """Apply a function to each job, in threads that inherit the caller's context variables."""
    jobs = list(jobs)
    if len(jobs) < 2 or n_local_threads() == 1:
        return map_in_turn(function, jobs)
    context = copy_context()
    with ThreadPoolExecutor(n_local_threads()) as pool:
        return list(pool.map(lambda job: context.copy().run(function, job), jobs))


def blas_on_one_thread() -> AbstractContextManager[Any]:
    """Limit NumPy's and SciPy's BLAS, for work that is spread over threads already."""
    if is_inline():
        return nullcontext()
    return _thread_pools().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@cache
def _thread_pools() -> Any:
    # A controller knows only the libraries that are loaded, and SciPy brings a BLAS of its own.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def map_in_turn(function: Callable[[Any], Result], jobs: Iterable[Any]) -> list[Result]:
    return list(map(function, jobs))


Listener: TypeAlias = Callable[[str, int, int], None]  # stage, steps done, steps in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def stage(name: str, total: int, done: int = 0) -> Callable[[], None] | None:
    """Announce a stage. Return the function to call after each step, if anybody listens.

    Where nothing else listens, a person at a terminal or a notebook does.
    """
    listener = _listener.get()
    if listener is None and not is_inline() and is_watched():
        listener = ProgressLine()
    if listener is None or total == done:
        return None
    listener(name, done, total)
    steps = count(done + 1)
    return lambda: listener(name, next(steps), total)
