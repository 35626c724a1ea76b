"""Fills a store block by block, so that a run that dies at any moment can be finished later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from distroc.errors import StoreError
from distroc.kernels.arrays import Array
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import stage
from distroc.storage.store import Store
from distroc.storage.tiling import (
    Region,
    Tiling,
    coarsen,
    corner_of,
    count_tiles,
    region_at,
    size_of,
)

RECORDS = "records"
RECORDS_ARRAY = f"{RECORDS}/points"

Parts = list[tuple[str, Region]]  # for each array: its name, and the region that a block owns


@dataclass(frozen=True)
class BlockWriter:
    """Writes and checks blocks. A block owns whole chunks, so tasks never share a file.

    Each finished block has a *record*: a chunk of its own that holds its number of points.
    """

    store: Store
    tiling: Tiling
    parts: Callable[[Tiling, Region], Parts]
    derive: Callable[[Tiling, Any], Sequence[Array]]  # a task's result, to each array's values

    def write(self, block: Region, result: Any) -> None:
        """Write a task's result to the block's arrays, and then the block's record."""
        values = self.derive(self.tiling, result)
        for (name, region), part in zip(self.parts(self.tiling, block), values, strict=True):
            self.store.open(name).write(region, part)
        # Last, so that a record vouches for all of the above.
        record = coarsen(block, self.tiling.block)
        self.store.open(RECORDS_ARRAY).write(record, size_of(block))

    def is_whole(self, block: Region) -> bool:
        """Tell whether a block's record and all of its data can be read."""
        try:
            record = self.store.open(RECORDS_ARRAY).read(coarsen(block, self.tiling.block))
            if record.item() != size_of(block):
                return False
            for name, region in self.parts(self.tiling, block):
                self.store.open(name).read(region)
        except StoreError:
            self.store.check_owner()
            return False
        return True

    def unfinished(self, among: Sequence[Region] | None = None) -> list[Region]:
        """List the blocks that have no record, or whose data cannot be read.

        With `among`, only those blocks are looked at, and the store's records are not listed.
        """
        blocks = self.tiling.blocks() if among is None else among
        recorded = blocks
        if among is None:
            numbers = recorded_blocks(self.store)
            recorded = [block for number, block in enumerate(blocks) if number in numbers]
        checks = (lazy.call("check", self.is_whole, block) for block in recorded)
        are_whole = lazy.compute(checks, stage("Checking", len(recorded)))
        finished = {corner_of(block) for block in compress(recorded, are_whole)}
        return [block for block in blocks if corner_of(block) not in finished]

    def forget(self, blocks: Sequence[Region]) -> None:
        """Delete the records, so that no new part of a block can pass with its old ones."""
        records = self.store.open(RECORDS_ARRAY)
        indices = (corner_of(coarsen(block, self.tiling.block)) for block in blocks)
        self.store.delete([records.key_of(index) for index in indices])

    def fill(self, blocks: Sequence[Region], compute: Callable[[Region], Lazy], name: str) -> None:
        """Compute and write these blocks, taking all others as done.

        The store is marked incomplete until `Store.finish`. `name` labels the progress bar.
        """
        if blocks:
            self.store.update(complete=False)
        n_blocks = self.tiling.n_blocks
        writes = (lazy.call("write", self.write, block, compute(block)) for block in blocks)
        lazy.compute(writes, stage(name, n_blocks, n_blocks - len(blocks)), keep=False)


def require_records(store: Store, tiling: Tiling) -> None:
    """Create the array of records, with one chunk for each block, unless it exists."""
    shape = count_tiles(tiling.shape, tiling.block)
    dims = [f"block_{axis}" for axis in range(1, len(shape) + 1)]
    store.require(RECORDS_ARRAY, dims, shape, np.uint32, chunks=(1,) * len(shape))


def recorded_blocks(store: Store) -> dict[int, int]:
    """Map the number of each block with a readable record, in C order, to its size."""
    try:
        records = store.open(RECORDS_ARRAY)
    except StoreError:
        store.check_owner()
        return {}
    recorded = {}
    for index in records.stored_chunks():
        record = records.try_read(region_at(index))
        if record is not None:
            recorded[int(np.ravel_multi_index(index, records.array.shape))] = record.item()
    return recorded
