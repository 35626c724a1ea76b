"""What saving a surface will take, worked out before any work starts."""

import math
from dataclasses import dataclass

from dask.utils import format_bytes

from distroc.engine.location import Location
from distroc.engine.store import read_attributes
from distroc.errors import LimitError, Term
from distroc.inputs.shards import SHARD_CELLS
from distroc.surface.source import Source

COMPRESSION = 8  # assumed; the real ratio is known only when the counts are

SKELETON = Term("roc_skeleton", "`distroc skeleton`")


@dataclass(frozen=True)
class Plan:
    n_points: int
    n_blocks: int
    n_chunks: int
    n_tasks: int
    memory_per_thread: int
    raw_bytes: int
    disk_bytes: int

    @classmethod
    def of(cls, source: Source) -> "Plan":
        tiling = source.tiling
        itemsize = source.dtype.itemsize
        if source.dtype.kind == "u" and source.known_support() is None:
            itemsize = min(itemsize, 4)  # uncounted rows get a type that is wider than they need
        point_bytes = len(source.labels) ** 2 * itemsize
        raw_bytes = tiling.n_points * point_bytes
        block_bytes = math.prod(map(min, tiling.block, tiling.shape)) * point_bytes
        # A block and its copy on the way to disk, or the shards' tables that are being added;
        # and a shard of rows with the kernel's working copies.
        n_tables = min(source.tasks_per_block, 6) + 1
        return cls(
            n_points=tiling.n_points,
            n_blocks=tiling.n_blocks,
            n_chunks=tiling.n_chunks,
            n_tasks=tiling.n_blocks * (source.tasks_per_block + 1),
            memory_per_thread=n_tables * block_bytes + 4 * 8 * SHARD_CELLS,
            raw_bytes=raw_bytes,
            disk_bytes=raw_bytes // COMPRESSION,
        )


def check_disk(source: Source, location: Location) -> None:
    """Refuse a surface that is not expected to fit."""
    free, plan = location.free_bytes(), Plan.of(source)
    if free is None or plan.disk_bytes <= free:
        return
    filesystem, path = location.filesystem()
    # A store that is there already is either finished or replaced.
    if not read_attributes(location) or plan.disk_bytes > free + filesystem.du(path):
        raise LimitError(
            f"the surface's {plan.n_points:,} points need about {format_bytes(plan.disk_bytes)} "
            f"({format_bytes(plan.raw_bytes)} before compression), but {format_bytes(free)} is "
            f"free at {location}. Use fewer points (",
            SKELETON,
            " needs far fewer than a grid), or choose a larger disk.",
        )
