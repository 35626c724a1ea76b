"""Runs kernels as plain Python while their work is small, so that a first run compiles little.

Compiling a kernel takes from half a second to five, and a few hundred rows need far less than that
even in Python. So a kernel that `starts_in_python` is compiled only once Python would take longer
than its *patience*. Both ways must give the same bits, and a test holds them to that.
"""

import sys
from collections.abc import Callable
from functools import cache
from inspect import signature
from time import thread_time
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from distroc.kernels.compile import Function, is_cached

is_allowed = True  # `distroc compile` turns this off
_STAND_INS: dict[object, Any] = {}


def starts_in_python(
    microseconds: Callable[..., float], patience: float = 0.25
) -> Callable[[Function], Function]:
    """Let a kernel spend `patience` seconds in Python, over all its calls, before it is compiled.

    `microseconds` estimates how long Python would take for one call. It gets those of the kernel's
    arguments that it names.
    """

    def decorate(kernel: Function) -> Function:
        # numba calls this when it has no machine code for some arguments, and runs what it returns.
        setattr(kernel, "_compile_for_args", _Start(kernel, microseconds, patience))  # noqa: B010
        return kernel

    return decorate


def stands_in_for(compiled: object) -> Callable[[Function], Function]:
    """Use NumPy calls in place of a kernel or helper whose loops are too slow in Python."""

    def decorate(function: Function) -> Function:
        _STAND_INS[compiled] = function
        return function

    return decorate


class _Start:
    """Chooses between Python and machine code for one kernel."""

    def __init__(self, kernel: Any, microseconds: Callable[..., float], patience: float) -> None:
        self._kernel = kernel
        self._microseconds = microseconds
        self._seconds_left = patience

    def __call__(self, *arguments: Any) -> Any:
        may_start = is_allowed and not is_cached(self._kernel)
        if may_start and self.seconds(*arguments) <= self._seconds_left:
            return self.run_in_python
        return type(self._kernel)._compile_for_args(self._kernel, *arguments)

    def seconds(self, *arguments: Any) -> float:
        given = signature(self._kernel.py_func).bind(*arguments).arguments
        named = [given[name] for name in signature(self._microseconds).parameters]
        return self._microseconds(*named) / 1e6

    def run_in_python(self, *arguments: Any) -> Any:
        function = _in_python(self._kernel.__module__)[self._kernel.__name__]
        start = thread_time()
        with np.errstate(all="ignore"):  # machine code does not warn either
            result = function(*arguments)
        self._seconds_left -= thread_time() - start
        return result


@cache
def _in_python(module: str) -> dict[str, Any]:
    """Copy a module's names, with each kernel as a function that calls the others in Python."""
    names = dict(vars(sys.modules[module]))
    for name, value in names.items():
        if isinstance(value, Dispatcher):
            function: Any = _STAND_INS.get(value, value.py_func)
            names[name] = FunctionType(function.__code__, names)
    return names
