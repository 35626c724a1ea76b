"""`ScoredRows`: the table of rows inside `Scores`, in memory or in shards, and what it means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data import plausibility
from distroc.data.alignment import RowLayout
from distroc.data.deferred import shards_class
from distroc.data.dimensions import Dimensions
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Label, LabelIndex, Labels
from distroc.data.pairing import AddScores, InMemory, add_groups, different_rows, join, read_groups
from distroc.data.rows import Rows
from distroc.data.segments import SegmentIndex
from distroc.data.summary import RowSummary, report_size
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Array, count_dtype

if TYPE_CHECKING:
    from distroc.data.shards import Shards

_PROBED_SHARDS = 6  # of lazy rows, to check what the columns stand for


@dataclass
class ScoredRows:
    """The inside of `Scores`, for the rest of the package."""

    labels: Labels
    kind: ScoreKind
    weighted: bool
    one_column: bool  # whether the scores were given as N values
    shards: Shards
    memory: Rows | None  # all rows, where they were given in memory
    support: Array | None  # the size of each class, once it is known
    n_read: int = 0  # of rows in memory, with those that were dropped
    chosen_column: str | None = None  # a file's lone score column, if the user did not name it
    segments: Labels = ()
    score_columns: tuple[str, ...] = ()  # their names, if worth keeping, in the order of the labels
    further: dict[str, str] = field(
        default_factory=dict
    )  # extra columns, and their names in a file
    has_sampling_weights: bool = False  # whether each row is one draw, whatever its weight
    has_stated_order: bool = False  # whether the user listed the labels
    source_files: tuple[Any, ...] = ()  # the `Location` of each file that was read
    layout: RowLayout = field(default_factory=RowLayout, repr=False)  # how the rows were labelled
    dimensions: Dimensions = field(default_factory=Dimensions)  # of the column "slice"
    _summary: RowSummary | None = field(default=None, repr=False)

    @property
    def data(self) -> Rows | Shards:
        return self.shards if self.memory is None else self.memory

    def class_sizes(self) -> Array:
        """Return the weight of each class, of shape (classes,). Lazy rows are read once for it."""
        return self.summary().support if self.support is None else self.support

    def summary(self) -> RowSummary:
        """Summarise the rows in one pass, which is made once and raises any fault in lazy rows."""
        if self._summary is None:
            result = self.shards.aggregate(
                "summary", RowSummary.of_rows, RowSummary.merge, self.kind, len(self.labels)
            )
            found: RowSummary = result.unwrap()
            if self.memory is None:
                report_size(result.n_read, result.n_kept, found.support.sum())
            self._summary = found
            self.support = found.support
        return self._summary

    def matched(self, labels: Labels, kind: ScoreKind) -> ScoredRows:
        """Return the same rows, with their classes in the order of a rule's `labels`."""
        order = class_order(labels, kind, self.labels, self.kind)
        if order == sorted(order):
            return replace(self, labels=labels)
        return replace(
            self._transformed("reorder", Rows.reordered, order),
            labels=labels,
            support=None if self.support is None else self.support[order],
            one_column=False,
            has_stated_order=False,
            score_columns=(),
            _summary=None,
        )

    def with_segments(self, segments: Labels) -> ScoredRows:
        """Return the same rows, with their segments numbered as in a list that has them all."""
        if segments == self.segments:
            return self
        new_codes = None
        if segments:
            index = SegmentIndex(segments)
            new_codes = np.array([index.of_value(name) for name in self.segments])
        renumbered = self._transformed("segments", Rows.with_segments, new_codes)
        return replace(renumbered, segments=segments)

    def _transformed(self, name: str, transform: Callable[..., Rows], argument: Any) -> ScoredRows:
        """Apply `transform(rows, argument)` to the rows in memory and to each shard."""
        memory = None if self.memory is None else transform(self.memory, argument)
        shards = self.shards.transformed(name, transform, argument)
        return replace(self, memory=memory, shards=shards)

    def with_groups(self, groups: Any) -> ScoredRows:
        """Return the same rows with the column "group", unless `groups` is `None`."""
        if groups is None:
            return self
        return self._joined(read_groups(groups, self.layout), add_groups, "groups")

    def with_scores_of(self, other: ScoredRows, name: str) -> ScoredRows:
        """Return the same rows with another model's values, in its labels' order, as a column."""
        classes = [LabelIndex(self.labels).of_name(label) for label in other.labels]
        if None in classes:
            raise different_rows(name, "classes")
        places = map(SegmentIndex(self.segments).of_value, other.segments)
        segments = [-1 if place is None else place for place in places]
        combine = AddScores(name, np.array(classes), np.array(segments))
        rows = other._as_read()
        order = self.layout.order_of(other.layout.index, name)
        if order is not None and isinstance(rows, InMemory):
            origins = np.argsort(order)[rows.rows.origins]
            moved = rows.rows.with_columns(origin=origins)[np.argsort(origins)]
            rows = InMemory(moved, rows.n_read)
        return self._joined(rows, combine, name)

    def _as_read(self) -> InMemory | Shards:
        return self.shards if self.memory is None else InMemory(self.memory, self.n_read)

    def _joined(
        self, other: InMemory | Shards, combine: Callable[[Rows, Rows], Rows], name: str
    ) -> ScoredRows:
        joined = join(self._as_read(), other, combine, name)
        if not isinstance(joined, InMemory):
            return replace(self, shards=joined)
        shards = shards_class().of_memory(joined.rows, len(self.labels))
        return replace(self, memory=joined.rows, shards=shards)

    def probe(self) -> Rows | None:
        """Return some rows from all over the input, or `None` if those that were read are bad."""
        if self.memory is not None:
            return plausibility.thinned(self.memory)
        parts = self.shards.probe(plausibility.thinned, _PROBED_SHARDS)
        return plausibility.thinned(Rows.concatenate(parts)) if parts else None

    def doubt_order(self, *, is_named: bool = False) -> None:
        """Refuse the rows if another order of the labels clearly fits them better.

        Call it unless the user gave the order. Of lazy rows, it reads a few shards. Named columns
        fail it too if they are of another kind, such as distances that are taken for logits.
        """
        rows = self.probe()
        if rows is None:
            return
        if not is_named:
            plausibility.check_unnamed(rows, self.labels, self.kind, one_column=self.one_column)
        plausibility.check_order(rows, self.labels, self.kind)

    def count_dtype(self) -> np.dtype[Any]:
        """Return a type that holds every count: the smallest, if the classes' sizes are known."""
        if self.support is not None:
            largest = self.support.max()
        elif self.shards.sizes:
            largest = sum(self.shards.sizes)
        else:
            largest = 2**62
        return count_dtype(largest, weighted=self.weighted)


def class_order(
    labels: Labels, kind: ScoreKind, scores_labels: Sequence[Label], scores_kind: ScoreKind
) -> list[int]:
    """Return the position of each of a rule's `labels` among those of some scores."""
    if scores_kind != kind:
        raise InputError(
            f"the scores are of kind {scores_kind!r}, but the rule was made for {kind!r}. Give "
            "it scores of that kind."
        )
    order = LabelIndex(labels).order_of(scores_labels, "the scores' list of classes")
    if not kind.has_columns and order != sorted(order):
        raise InputError(
            f"the marker rises along {listing(scores_labels)}, but the rule was made for the order "
            f"{listing(labels)}. Give the scores those ",
            Arg("labels"),
            ".",
        )
    return order


def sharded(rows: Rows | Shards, n_classes: int) -> Shards:
    """Return rows as shards, whether or not they are in memory."""
    return shards_class().of_memory(rows, n_classes) if isinstance(rows, Rows) else rows
