"""Threads in this process, for arrays that are here already and not worth sending anywhere."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import dask.config
from dask.system import CPU_COUNT

Result = TypeVar("Result")


def n_local_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def map_in_threads(function: Callable[[Any], Result], jobs: Iterable[Any]) -> list[Result]:
    with ThreadPoolExecutor(n_local_threads()) as pool:
        return list(pool.map(function, jobs))


def blas_on_one_thread() -> AbstractContextManager[Any]:
    """For work that is spread over threads already."""
    return _thread_pools().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def map_in_turn(function: Callable[[Any], Result], jobs: Iterable[Any]) -> list[Result]:
    return list(map(function, jobs))
