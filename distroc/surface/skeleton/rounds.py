"""The rounds of a skeleton so far, counted on all rows into a store."""

from dataclasses import replace

import numpy as np

from distroc.data.scored_rows import ScoredRows
from distroc.errors import StoreError
from distroc.kernels.arrays import Floats
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.location import Location
from distroc.storage.tiling import Region, Tiling
from distroc.surface.points import Listed
from distroc.surface.sources.base import Source, SurfaceMetadata
from distroc.surface.sources.counted import CountedSource, scattered_tiling
from distroc.surface.sources.layout import attributes_of, block_writer, claim, lay_out
from distroc.surface.sources.stored import StoredSource
from distroc.surface.sources.stored_points import StoredPoints, write_points
from distroc.surface.sources.subset import join_points


class StoredRounds:
    """Appends a skeleton's rounds to its store.

    Rounds wait until they fill a block, since counting them takes a pass over all rows. Then
    their points are written, listed in the attribute `rounds`, and counted.
    """

    def __init__(
        self,
        rows: ScoredRows,
        most_points: int,
        location: Location,
        metadata: SurfaceMetadata,
        overwrite: bool,
    ) -> None:
        """Claim the store, and finish counting the rounds that an earlier run listed there."""
        self._rows = rows
        self._metadata = metadata
        self._pending: list[Floats] = []

        no_points = Listed(rows.kind, np.empty((0, 0)))
        empty_tiling = replace(scattered_tiling(most_points, len(rows.labels)), shape=(0,))
        attributes = attributes_of(CountedSource(rows, no_points), metadata)
        attributes |= {"tiling": vars(empty_tiling), "rounds": []}
        self._store = claim(location, metadata, attributes, overwrite=overwrite)

        stored_attributes = self._store.attributes()
        self._tiling = Tiling.from_json(stored_attributes["tiling"])
        self._round_ends: list[int] = stored_attributes["rounds"]
        self._lay_out()
        try:
            self.done()
        except StoreError:  # points are lost, and only drawing all rounds again restores them
            self._store.check_owner()
            self._store.reset(attributes)
            self._tiling = empty_tiling
            self._round_ends = []
            self._lay_out()
        writer = block_writer(self._store, self._tiling)
        writer.fill(writer.unfinished(), self._counted().counts, "Counting")

    def _counted(self) -> CountedSource:
        span = slice(0, self._tiling.shape[0])
        return CountedSource(self._rows, StoredPoints(self._rows.kind, self._store, span))

    def _lay_out(self) -> None:
        lay_out(self._store, self._counted(), self._metadata, self._tiling)

    def done(self) -> list[Floats]:
        """Read the points of each round that is written."""
        if not self._round_ends:
            return []
        return np.split(self._counted().points.table(), self._round_ends[:-1])

    def append(self, points: Floats) -> None:
        self._pending.append(points)
        if sum(map(len, self._pending)) >= self._tiling.block[0]:
            self._write()

    def _write(self) -> None:
        self._store.shut_out_earlier_tasks()
        start = self._tiling.n_points
        stop = start
        for points in self._pending:
            stop += len(points)
            self._round_ends.append(stop)
        new_points = Listed(self._rows.kind, np.concatenate(self._pending))
        self._pending = []

        self._tiling = replace(self._tiling, shape=(stop,))
        self._lay_out()
        if stop > start:
            write_points(self._store, (slice(start, stop),), new_points)
        self._store.update(tiling=vars(self._tiling), rounds=self._round_ends, complete=False)

        stored = StoredSource(self._store, growing=True)
        new = CountedSource(self._rows, new_points)

        def count(block: Region) -> Lazy:
            (span,) = block
            new_counts = new.counts((slice(max(span.start - start, 0), span.stop - start),))
            if span.start >= start:
                return new_counts
            # The first block begins with points whose counts are stored already.
            stored_counts = stored.counts((slice(span.start, start),))
            return lazy.call("join", join_points, stored_counts, new_counts)

        blocks = [block for block in self._tiling.blocks() if block[0].stop > start]
        block_writer(self._store, self._tiling).fill(blocks, count, "Counting")

    def finish(self) -> Source:
        if self._pending:
            self._write()
        return StoredSource(self._store.finish())
