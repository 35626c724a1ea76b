"""The one place that sets numba's options."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, serially and without the GIL: Dask supplies the threads.

    There is no fastmath, because ties and infinities decide results. A kernel calls only kernels
    of its own file, since numba's cache misses changes in others.
    """
    return _compile(function)


def fusing_kernel(function: Function) -> Function:
    """For smooth arithmetic, in which a product and a sum may be rounded as one."""
    return _compile(function, fastmath={"contract"})


def inlined_kernel(function: Function) -> Function:
    """For a helper in a hot loop, where passing its arrays would cost more than its work."""
    return _compile(function, forceinline=True)


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder is writable, as in a read-only container
        return cast(Function, numba.njit(**options)(function))
