"""The rounds of a skeleton so far, counted on all rows into a store."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from distroc.data.scores import ScoredRows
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
from distroc.surface.sources.stored import StoredPoints, StoredSource
from distroc.surface.sources.subset import join_points
from distroc.surface.store import write_points


class StoredRounds:
    """Rounds gather until they fill a block, since each pass over the rows has its cost.

    Their points are then written, listed in `rounds`, and counted.
    """

    def __init__(
        self,
        rows: ScoredRows,
        most_points: int,
        location: Location,
        facts: SurfaceMetadata,
        overwrite: bool,
    ) -> None:
        self._rows, self._facts, self._pending = rows, facts, list[Floats]()
        self._tiling = scattered_tiling(most_points, len(rows.labels))
        attributes = attributes_of(CountedSource(rows, self._no_points()), facts)
        attributes |= {"tiling": vars(replace(self._tiling, shape=(0,))), "rounds": []}
        self._store = claim(location, facts, attributes, overwrite=overwrite)
        earlier = self._store.attributes()
        self._tiling, self._rounds = Tiling.from_json(earlier["tiling"]), earlier["rounds"]
        self._lay_out()
        try:
            self.done()
        except StoreError:  # only the sampler can draw lost points again
            self._store.check_owner()
            self._store.reset(attributes)
            self._tiling, self._rounds = Tiling.from_json(attributes["tiling"]), []
            self._lay_out()
        writer = block_writer(self._store, self._tiling)
        writer.fill(writer.unfinished(), self._counted().counts, "Counting")

    def _no_points(self) -> Listed:
        return Listed(self._rows.kind, np.empty((0, 0)))

    def _counted(self) -> CountedSource:
        span = slice(0, self._tiling.shape[0])
        return CountedSource(self._rows, StoredPoints(self._rows.kind, self._store, span))

    def _lay_out(self) -> None:
        lay_out(self._store, self._counted(), self._facts, self._tiling)

    def done(self) -> list[Floats]:
        """The points of each round that is written."""
        if not self._rounds:
            return []
        return np.split(self._counted().points.table(), self._rounds[:-1])

    def append(self, points: Floats) -> None:
        self._pending.append(points)
        if sum(map(len, self._pending)) >= self._tiling.block[0]:
            self._write()

    def _write(self) -> None:
        self._store.shut_out_earlier_tasks()
        (start,), points = self._tiling.shape, np.concatenate(self._pending)
        ends = [start + end for end in accumulate(map(len, self._pending))]
        stop, listed, self._pending = ends[-1], Listed(self._rows.kind, points), []
        self._tiling, self._rounds = replace(self._tiling, shape=(stop,)), self._rounds + ends
        self._lay_out()
        if len(points):
            write_points(self._store, (slice(start, stop),), listed)
        self._store.update(tiling=vars(self._tiling), rounds=self._rounds, complete=False)
        stored, new = StoredSource(self._store, growing=True), CountedSource(self._rows, listed)

        def count(block: Region) -> Lazy:
            (span,) = block
            added = new.counts((slice(max(span.start - start, 0), span.stop - start),))
            if span.start >= start:
                return added
            earlier = stored.counts((slice(span.start, start),))
            return lazy.call("join", join_points, earlier, added)

        blocks = [block for block in self._tiling.blocks() if block[0].stop > start]
        block_writer(self._store, self._tiling).fill(blocks, count, "Counting")

    def finish(self) -> Source:
        if self._pending:
            self._write()
        return StoredSource(self._store.finish())
