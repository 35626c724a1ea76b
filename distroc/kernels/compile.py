"""The one place that sets numba's options and its cache."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, serially and without the GIL: Dask supplies the threads.

    There is no fastmath, because ties and infinities decide results. A kernel calls only kernels
    of its own file, since numba's cache misses changes in others.
    """
    return _compile(function)


def fusing_kernel(function: Function) -> Function:
    """Compile smooth arithmetic, in which a product and a sum may be rounded as one."""
    return _compile(function, fastmath={"contract"})


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. A call from Python would crash."""
    return _compile(function, no_cpython_wrapper=True)


def inlined_kernel(function: Function) -> Function:
    """Compile a helper into its hot loop, where passing arrays would cost more than its work."""
    return _compile(function, forceinline=True)


class _Files:
    """Stores a file for each signature, with a checksum. It needs no index, lock or rename.

    In numba's own layout, two first runs can give one numbered file to two signatures.
    """

    def __init__(self, stem: Path, source_stamp: object) -> None:
        self._stem = stem
        self._stamp = repr((numba.__version__, source_stamp)).encode()

    def load(self, key: object) -> Any:
        checksum, _, content = self._path(key).read_bytes().partition(b"\n")
        if checksum != self._checksum(content):  # damaged machine code would crash the process
            return None
        stored_key, compiled = pickle.loads(content)
        return compiled if stored_key == key else None

    def save(self, key: object, compiled: object) -> None:
        content = dumps((key, compiled))
        self._path(key).write_bytes(self._checksum(content) + b"\n" + content)

    def _path(self, key: object) -> Path:
        return Path(f"{self._stem}.{sha256(repr(key).encode()).hexdigest()[:16]}.nbc")

    def _checksum(self, content: bytes) -> bytes:
        return sha256(self._stamp + content).hexdigest().encode()


class _Cache(FunctionCache):  # type: ignore[misc]
    """Treats any failure to load or save as a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = Path(self.cache_path, self._impl.filename_base)
        self._cache_file = _Files(stem, self._impl.locator.get_source_stamp())

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(
        function
    )
    with suppress(Exception):  # no folder is writable, as in a read-only container
        compiled._cache = _Cache(function)
    return cast(Function, compiled)
