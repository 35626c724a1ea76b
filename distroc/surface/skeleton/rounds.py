"""The rounds of a skeleton so far, counted on all rows: in memory, or in a store."""

from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import pairwise

import numpy as np

from distroc.data.scores import ScoredRows
from distroc.errors import StoreError
from distroc.kernels.arrays import Floats
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.storage.location import Location
from distroc.storage.store import Store
from distroc.storage.tiling import Region, Tiling, tiles
from distroc.surface.points import Listed
from distroc.surface.sources.base import PersistedSource, Source, SurfaceMetadata
from distroc.surface.sources.counted import CountedSource, scattered_tiling
from distroc.surface.sources.layout import attributes_of, block_writer, lay_out
from distroc.surface.sources.stored import StoredPoints, StoredSource
from distroc.surface.sources.subset import PointMask, PointRange, SubsetSource, join_points
from distroc.surface.store import write_points


class History(ABC):
    """Both kinds give the same runs, so that the sampler draws the same points from them."""

    def __init__(self, rows: ScoredRows, most_points: int) -> None:
        self._rows, self._tiling = rows, scattered_tiling(most_points, len(rows.labels))
        self._rounds: list[int] = []  # the number of points after each

    @property
    def n_rounds(self) -> int:
        return len(self._rounds)

    def _runs(self, source: Source, start: int, stop: int) -> list[PointRange]:
        spans = (span for (span,) in tiles((stop - start,), self._tiling.block))
        regions = ((slice(start + span.start, start + span.stop),) for span in spans)
        return [PointRange(source, PointMask.whole(region)) for region in regions]

    @abstractmethod
    def runs(self) -> list[PointRange]: ...

    @abstractmethod
    def append(self, points: Floats) -> None: ...

    @abstractmethod
    def finish(self) -> Source: ...


class MemoryHistory(History):
    def __init__(self, rows: ScoredRows, most_points: int) -> None:
        super().__init__(rows, most_points)
        self._kept: list[PointRange] = []

    def runs(self) -> list[PointRange]:
        return self._kept

    def append(self, points: Floats) -> None:
        source = PersistedSource(CountedSource(self._rows, Listed(self._rows.kind, points)))
        self._kept += self._runs(source, 0, len(points))
        self._rounds.append(sum(run.selection.size for run in self._kept))

    def finish(self) -> Source:
        return SubsetSource(self._kept[0].source, self._kept)


class StoredHistory(History):
    """A round's points are written, then listed in `rounds`, then counted."""

    def __init__(
        self,
        rows: ScoredRows,
        most_points: int,
        location: Location,
        facts: SurfaceMetadata,
        overwrite: bool,
    ) -> None:
        super().__init__(rows, most_points)
        self._facts = facts
        attributes = attributes_of(CountedSource(rows, self._no_points()), facts)
        attributes |= {"tiling": vars(replace(self._tiling, shape=(0,))), "rounds": []}
        self._store = Store.claim(location, facts.fingerprint, attributes, overwrite=overwrite)
        earlier = self._store.attributes()
        self._tiling, self._rounds = Tiling.from_json(earlier["tiling"]), earlier["rounds"]
        self._lay_out()
        try:
            for block in self._tiling.blocks():
                self._counted().points.within(block).table()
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

    def runs(self) -> list[PointRange]:
        source = StoredSource(self._store, growing=True)
        spans = pairwise([0, *self._rounds])
        return [run for start, stop in spans for run in self._runs(source, start, stop)]

    def append(self, points: Floats) -> None:
        self._store.shut_out_earlier_tasks()
        (start,) = self._tiling.shape
        stop, listed = start + len(points), Listed(self._rows.kind, points)
        self._tiling, self._rounds = replace(self._tiling, shape=(stop,)), [*self._rounds, stop]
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
        return StoredSource(self._store.finish())
