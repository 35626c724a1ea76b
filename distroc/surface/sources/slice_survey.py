"""What one pass over the rows tells of each slice, and of the shards that hold it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distroc.data.dimensions import Dimensions
from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.summary import RowSummary, report_size
from distroc.kernels.arrays import Array, Bools, Ints
from distroc.storage.store import fingerprint
from distroc.surface.sources.base import SliceSummary


@dataclass(frozen=True)
class SliceSurvey:
    """The summary of every slice, and the range of slices in each shard."""

    dimensions: Dimensions
    summary: SliceSummary
    ranges: Ints  # (shards, 2): each shard's first slice, and the one after its last

    @classmethod
    def of(cls, rows: ScoredRows) -> "SliceSurvey":
        """Read the rows once. This raises any fault in lazy rows, and sets `rows.support`."""
        n_classes = len(rows.labels)
        result = rows.shards.aggregate("summary", _Part.of_rows, _Part.merge, rows.kind, n_classes)
        found: _Part = result.unwrap()
        summary = _add_up([found], np.arange(rows.dimensions.n_slices))
        if rows.support is None:
            support = summary.support.sum(axis=0)
            report_size(result.n_read, result.n_kept, support.sum())
            rows.support = support
        ranges = found.ranges
        if rows.shards.is_shuffled():  # the next pass may find a row in another shard
            ranges = np.full_like(ranges, [0, rows.dimensions.n_slices])
        return cls(rows.dimensions, summary, ranges)

    @cached_property
    def pooled(self) -> RowSummary:
        total = self.summary.pooled()
        argmax_counts = None if total.argmax_counts is None else total.argmax_counts[0]
        return RowSummary(int(total.n_rows[0]), total.support[0], argmax_counts, total.digests[0])

    @cached_property
    def identity(self) -> str:
        """A fingerprint of the coordinates, and of the rows in each slice."""
        coordinates = [
            [name, repr(index.tolist())] for name, index in self.dimensions.coordinates.items()
        ]
        attached = {
            str(name): repr((variable.dims, variable.values.tolist()))
            for name, variable in self.dimensions.attached.items()
        }
        return fingerprint({"coordinates": coordinates, "attached": attached}, self.summary.digests)

    def shards_with(self, slices: Ints) -> Bools:
        """Mark the shards that may hold a row of these rising slices."""
        starts, stops = slices.searchsorted(self.ranges.T)
        return np.asarray(starts < stops)


@dataclass(frozen=True)
class _Part:
    """The summary of some shards. It lists only the slices that they hold."""

    slices: Ints  # rising
    summary: SliceSummary
    ranges: Ints

    @classmethod
    def of_rows(cls, rows: Rows, kind: ScoreKind, n_classes: int) -> "_Part":
        from distroc.kernels.digest import digest_slices

        slices, positions = _distinct(rows.slices)
        n_slices = len(slices)

        def tally(cells: Ints, *shape: int) -> Array:
            sums = np.bincount(cells, rows.weights, n_slices * n_classes ** len(shape))
            dtype = np.int64 if rows.weights is None else np.float64  # no rows give integers
            return sums.astype(dtype, copy=False).reshape(n_slices, *shape)

        classes = positions * n_classes + rows.codes
        argmax_counts = None
        if kind.has_columns:
            cells = classes * n_classes + kind.argmax(rows.values)
            argmax_counts = tally(cells, n_classes, n_classes)
        summary = SliceSummary(
            n_rows=np.bincount(positions, minlength=n_slices),
            support=tally(classes, n_classes),
            argmax_counts=argmax_counts,
            digests=digest_slices(rows.codes, rows.values, rows.weights, positions, n_slices),
        )
        slice_range = [slices[0], slices[-1] + 1] if n_slices else [0, 0]
        return cls(slices, summary, np.array([slice_range]))

    @classmethod
    def merge(cls, parts: list["_Part"]) -> "_Part":
        slices, _ = _distinct(np.concatenate([part.slices for part in parts]))
        ranges = np.concatenate([part.ranges for part in parts])
        return cls(slices, _add_up(parts, slices), ranges)


def _distinct(slices: Ints) -> tuple[Ints, Ints]:
    """Return the distinct slices, and each entry's position among them, without sorting."""
    is_present = np.bincount(slices) > 0
    return np.flatnonzero(is_present), (is_present.cumsum() - 1)[slices]


def _add_up(parts: list[_Part], slices: Ints) -> SliceSummary:
    """Add the parts into a summary of these rising slices, which include all of theirs."""
    positions = [slices.searchsorted(part.slices) for part in parts]

    def total(field: str) -> Array:
        terms = [getattr(part.summary, field) for part in parts]
        sums = np.zeros((len(slices), *terms[0].shape[1:]), terms[0].dtype)
        for places, values in zip(positions, terms, strict=True):
            sums[places] += values
        return sums

    argmax_counts = None if parts[0].summary.argmax_counts is None else total("argmax_counts")
    return SliceSummary(total("n_rows"), total("support"), argmax_counts, total("digests"))
