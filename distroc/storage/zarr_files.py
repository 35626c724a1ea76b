"""What Zarr reads and writes through: a folder, and a lease on it."""

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import Store

from distroc.errors import DistrocError
from distroc.storage.lease import Folder, Lease

Result = TypeVar("Result")


class ZarrFiles(Store):
    """A Zarr store of whole files, without listings, which is all that unsharded arrays need."""

    supports_writes = True
    supports_deletes = True
    supports_listing = False

    def __init__(self, folder: Folder, lease: Callable[[], Lease]) -> None:
        super().__init__()
        self._folder = folder
        self._lease = lease
        self._failure: DistrocError | None = None

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: object = None
    ) -> Buffer | None:
        if byte_range is not None:
            self._refuse()
        content = await self._in_thread(lambda: self._folder.read(key))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def exists(self, key: str) -> bool:
        return await self._in_thread(lambda: self._folder.read(key)) is not None

    async def set(self, key: str, value: Buffer) -> None:
        lease = self._lease()
        await self._in_thread(lambda: lease.write(self._folder, key, value.as_buffer_like()))

    async def delete(self, key: str) -> None:
        lease = self._lease()
        await self._in_thread(lambda: lease.delete(self._folder, key))

    async def _in_thread(self, request: Callable[[], Result]) -> Result:
        def ask() -> Result:
            # Zarr goes on with the other chunks, and each would wait out an outage anew.
            if self._failure:
                raise self._failure
            try:
                return request()
            except DistrocError as error:
                self._failure = error
                raise

        return await asyncio.to_thread(ask)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError

    get_partial_values = list = list_dir = list_prefix = _refuse
