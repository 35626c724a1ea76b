"""The one place that sets numba's options and its cache."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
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


def is_cached(compiled: Any) -> bool:
    """Tell whether an earlier process has left a kernel's machine code on disk."""
    return isinstance(compiled._cache, _Cache) and compiled._cache.is_filled


class _Files:
    """Stores a file for each signature, with a checksum. It needs no index, lock or rename.

    In numba's own layout, two first runs can give one numbered file to two signatures.
    It reads from all its `folders`, and writes to the first.
    """

    def __init__(self, folders: list[Path], name: str, source_stamp: object) -> None:
        self._folders = folders
        self._name = name
        self._stamp = repr((numba.__version__, source_stamp)).encode()

    def load(self, key: object) -> Any:
        for content in self.contents(self._file_name(key)):
            stored_key, compiled = pickle.loads(content)
            if stored_key == key:
                return compiled
        return None

    def save(self, key: object, compiled: object) -> None:
        content = dumps((key, compiled))
        path = self._folders[0] / self._file_name(key)
        path.write_bytes(self._checksum(content) + b"\n" + content)

    def contents(self, file_name: str | None = None) -> Iterator[bytes]:
        """Yield the sound files of that name, or of any signature."""
        for folder in self._folders:
            for path in folder.glob(file_name or f"{self._name}.*.nbc"):
                checksum, _, content = path.read_bytes().partition(b"\n")
                if checksum == self._checksum(content):  # damaged code would crash the process
                    yield content

    def _file_name(self, key: object) -> str:
        return f"{self._name}.{sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

    def _checksum(self, content: bytes) -> bytes:
        return sha256(self._stamp + content).hexdigest().encode()


class _Cache(FunctionCache):  # type: ignore[misc]
    """Treats any failure to load or save as a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        folders = [Path(self.cache_path)]
        if not numba.config.CACHE_DIR:
            # numba passes over this folder where it is read-only, as in an image.
            folders.append(Path(function.__code__.co_filename).with_name("__pycache__"))
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(folders, self._impl.filename_base, stamp)

    @cached_property
    def is_filled(self) -> bool:
        with suppress(OSError):
            return any(self._cache_file.contents())
        return False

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
