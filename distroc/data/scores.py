"""`Scores`: true labels and a classifier's outputs, checked once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data import summary
from distroc.data.columns import (
    check_lone_column,
    labels_for_lone_column,
    labels_in_column_order,
    match_columns,
    one_hot_labels,
    select_columns,
)
from distroc.data.containers import ScoreColumns, as_column, as_table, cells_of
from distroc.data.kinds import ScoreKind, as_kind
from distroc.data.labels import (
    MAX_CLASSES,
    MAX_SEGMENTS,
    Label,
    LabelIndex,
    Labels,
    as_labels,
    grouped,
    spelling_key,
)
from distroc.data.pairing import AddScores, add_groups, check_row_count, different_rows, read_groups
from distroc.data.readers import factorize
from distroc.data.rows import RowFormat, Rows
from distroc.data.segments import SegmentIndex, segment_names
from distroc.data.summary import RowSummary
from distroc.display import CLASSES_SHOWN, as_html, by_class, cut_short, number
from distroc.errors import Arg, InputError, LimitError, check_choice, listing, warn
from distroc.kernels.arrays import Array, count_dtype
from distroc.parallel import is_lazy

if TYPE_CHECKING:
    from distroc.data.shards import Shards

WEIGHT_TYPES = ("sampling", "frequency")
_ORDER_CHECK_ROWS = 50_000


def _shards() -> type[Shards]:
    """It needs Dask, which a process that only applies a rule does without."""
    from distroc.data.shards import Shards

    return Shards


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
    further: dict[str, str] = field(default_factory=dict)  # "segment" and "amount": their columns
    has_sampling_weights: bool = False  # whether each row is one draw, whatever its weight
    source_files: tuple[Any, ...] = ()  # the `Location` of each file that was read
    _summary: RowSummary | None = field(default=None, repr=False)

    @property
    def data(self) -> Rows | Shards:
        return self.shards if self.memory is None else self.memory

    def class_sizes(self) -> Array:
        """`support`, for which lazy rows are read once."""
        return self.summary().support if self.support is None else self.support

    def summary(self) -> RowSummary:
        """One pass over the rows, made once. For Dask input it raises what is wrong in them."""
        if self._summary is None:
            result = self.shards.aggregate(
                "summary", RowSummary.of_rows, RowSummary.merge, self.kind, len(self.labels)
            )
            found: RowSummary = result.unwrap()
            if self.memory is None:
                summary.report_size(result.n_read, result.n_kept, found.support.sum())
                if found.argmax_counts is not None:
                    summary.warn_if_columns_misordered(
                        found.argmax_counts, found.n_rows, self.labels
                    )
            self._summary, self.support = found, found.support
        return self._summary

    def matched(self, labels: Labels, kind: ScoreKind) -> ScoredRows:
        """The same rows, with their classes in the order of a rule's."""
        order = class_order(labels, kind, self.labels, self.kind)
        if order == sorted(order):
            return replace(self, labels=labels)
        memory = self.memory and self.memory.reordered(order)
        shards = self.shards.transformed("reorder", Rows.reordered, order)
        support = None if self.support is None else self.support[order]
        rows = replace(self, labels=labels, shards=shards, memory=memory, support=support)
        return replace(rows, one_column=False, score_columns=(), _summary=None)

    def with_segments(self, segments: Labels) -> ScoredRows:
        """The same rows, with their segments numbered as in a list that has them all."""
        if segments == self.segments:
            return self
        index = SegmentIndex(segments)
        places = np.array([index.of_value(name) for name in self.segments]) if segments else None
        memory = self.memory and self.memory.with_segments(places)
        shards = self.shards.transformed("segments", Rows.with_segments, places)
        return replace(self, segments=segments, shards=shards, memory=memory)

    def with_groups(self, groups: Any) -> ScoredRows:
        """Return the same rows with the column "group", unless `groups` is `None`."""
        if groups is None:
            return self
        column = as_column(groups, "groups")
        if is_lazy(column):
            return self._joined(
                _shards().of_dask(read_groups, 1, groups=column), add_groups, "groups"
            )
        return self._joined((read_groups(column), len(column)), add_groups, "groups")

    def with_scores_of(self, other: ScoredRows, name: str) -> ScoredRows:
        """Return the same rows with another model's values, in its labels' order, as a column."""
        classes = [LabelIndex(self.labels).of_name(label) for label in other.labels]
        if None in classes:
            raise different_rows(name, "classes")
        places = map(SegmentIndex(self.segments).of_value, other.segments)
        segments = [-1 if place is None else place for place in places]
        combine = AddScores(name, np.array(classes), np.array(segments))
        return self._joined(other._as_read(), combine, name)

    def _as_read(self) -> Shards | tuple[Rows, int]:
        """Return the lazy shards; or the rows in memory, and the number that were read."""
        return self.shards if self.memory is None else (self.memory, self.n_read)

    def _joined(
        self, other: Shards | tuple[Rows, int], combine: Callable[[Rows, Rows], Rows], name: str
    ) -> ScoredRows:
        if self.memory is None:
            other = _shards().of_one(*other) if isinstance(other, tuple) else other
            return replace(self, shards=self.shards.joined(other, combine, name))
        if not isinstance(other, tuple):
            other.require_fixed_order(name)
            other = other.gather()
        check_row_count(name, other[1], self.n_read)
        memory = combine(self.memory, other[0])
        return replace(self, memory=memory, shards=_shards().of_memory(memory, len(self.labels)))

    def count_dtype(self) -> np.dtype[Any]:
        """A type that holds every count: the smallest, once the classes' sizes are known."""
        support, sizes = self.support, self.shards.sizes
        largest = support.max() if support is not None else sum(sizes or [2**62])
        return count_dtype(largest, weighted=self.weighted)


class Scores:
    """True labels and a classifier's outputs for them: the input of every analysis.

    Input in memory is checked and copied now. Dask input stays lazy, but for one pass to find
    labels that were not given, and is checked when a result is computed.

    Parameters
    ----------
    y_true : array-like of shape (N,) or (N, C)
        The true class of each row, or one-hot columns: a list, or a NumPy, pandas, polars, xarray
        or Dask object.
    y_score : array-like of shape (N, C) or (N,)
        A column per class, or for each row a list of ``{"label": …, "score": …}`` records. Names
        are matched to classes, bare or inside one shared pattern such as `p_cat`. Unnamed columns
        stand for `labels`. N values are a marker, or score the second of two labels.
    labels : sequence, optional
        The classes, in order. By default they are those in `y_true`: in the order of the named
        columns, else sorted.
    kind : {"probability", "logit", "distance", "marker"}
        What the scores are. It is never guessed.
    sample_weight : array-like of shape (N,), optional
        How much each row counts.
    weight_type : {"sampling", "frequency"}
        What the weights mean for intervals, tests and guarantees. With `"sampling"`, each row is
        one draw, whatever its weight. With `"frequency"`, a row of weight 3 is three draws.
    missing : {"raise", "drop"}
        What to do with rows that lack a label, a score, or their weight, segment or amount.
    segment : array-like of shape (N,), optional
        Each row's part of the population, such as a site, for constraints and results in each.
    amount : array-like of shape (N,), optional
        What is at stake in each row, for a goal with `amount_costs`.

    See Also
    --------
    read_scores : The same from a file.
    optimize : Find the rule to ship.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.Scores(["cat", "dog", "dog"], [[0.8, 0.2], [0.3, 0.7], [0.4, 0.6]])
    <Scores: 3 rows of kind 'probability'; classes 'cat', 'dog'>
    """

    def __init__(
        self,
        y_true: Any,
        y_score: Any,
        *,
        labels: Iterable[Label] | None = None,
        kind: str = "probability",
        sample_weight: Any = None,
        weight_type: str = "sampling",
        missing: str = "raise",
        segment: Any = None,
        amount: Any = None,
    ) -> None:
        score_kind = as_kind(kind)
        check_choice("weight_type", weight_type, WEIGHT_TYPES)
        check_choice("missing", missing, ("raise", "drop"))
        table = as_table(y_score, rows_like=y_true)
        truth = as_table(y_true, "y_true")
        beside = _as_columns(sample_weight=sample_weight, segment=segment, amount=amount)
        segments = () if segment is None else _find_segments(beside["segment"])
        if truth.n_columns == 1:
            target = truth.column()
            classes = as_labels(
                _default_labels(target, table, score_kind) if labels is None else labels
            )
        else:
            classes, target = _one_hot(truth, table, labels, score_kind)
        table = arrange_columns(table, classes, score_kind, by_position=True)
        row_format = RowFormat(classes, score_kind, table.names, missing == "drop", segments)

        rows = support = None
        if any(map(is_lazy, (target, table.data, *beside.values()))):
            columns = {"y_true": target, "y_score": table.data, **beside}
            shards = _shards().of_dask(row_format.convert, len(classes), **columns)
        else:
            rows = row_format.convert(target, table.data, **beside)
            _report(rows, len(target), classes, score_kind)
            support = summary.count_support(rows, len(classes))
            shards = _shards().of_memory(rows, len(classes))
        weighted, lone = sample_weight is not None, table.n_columns == 1
        n_read = 0 if rows is None else len(target)
        self._rows = ScoredRows(classes, score_kind, weighted, lone, shards, rows, support, n_read)
        self._rows.segments = segments
        self._rows.has_sampling_weights = weighted and weight_type == "sampling"
        if not lone and all(isinstance(name, str) for name in table.names or ()):
            self._rows.score_columns = tuple(table.names or ())
        self._rows.further = {n: n for n in ("segment", "amount") if beside[n] is not None}

    @property
    def labels(self) -> list[Label]:
        """The classes, in column order."""
        return list(self._rows.labels)

    @property
    def kind(self) -> str:
        """What the scores are: `probability`, `logit`, `distance` or `marker`."""
        return self._rows.kind.name

    def persist(self) -> Scores:
        """The same scores, read and checked once and kept in memory: the workers', if any.

        Returns
        -------
        Scores
            Scores whose later passes read no file.

        See Also
        --------
        Surface.persist : The same for counts.
        """
        persisted = copy.copy(self)
        persisted._rows = replace(self._rows, shards=self._rows.shards.persist())
        if self._rows.memory is None:
            persisted._rows.summary()
        return persisted

    def __repr__(self) -> str:
        rows = self._rows
        size = "lazy rows" if rows.memory is None else f"{len(rows.memory):,} rows"
        weighted = ", weighted" if rows.weighted else ""
        column = f" from column {rows.chosen_column!r}" if rows.chosen_column else ""
        further = " and ".join(f"{name}s" for name in rows.further)
        kind = f"{rows.kind!r}{column}{weighted}{further and ', with '}{further}"
        return f"<Scores: {size} of kind {kind}; classes {listing(rows.labels)}>"

    def _repr_html_(self) -> str:
        rows = self._rows
        size = "lazy" if rows.memory is None else f"{len(rows.memory):,}"
        facts = {"rows": size + (", weighted" if rows.weighted else ""), "kind": rows.kind.name}
        if rows.chosen_column:
            facts["score column"] = rows.chosen_column
        columns = {} if rows.support is None else {"support": map(number, rows.support)}
        table = by_class(rows.labels[:CLASSES_SHOWN], columns)
        return str(as_html([facts, table, *cut_short(len(rows.labels))], "Scores"))


def rows_of(scores: Scores) -> ScoredRows:
    if not isinstance(scores, Scores):
        raise InputError(
            f"scores is a {type(scores).__name__}. Give distroc.Scores(y_true, y_score), or the "
            "result of distroc.read_scores."
        )
    return scores._rows


def class_order(
    labels: Labels, kind: ScoreKind, scores_labels: Sequence[Label], scores_kind: ScoreKind
) -> list[int]:
    """Where each of a rule's classes stands in some scores."""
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


def _as_columns(**given: Any) -> dict[str, Any]:
    return {name: None if own is None else as_column(own, name) for name, own in given.items()}


def unlabelled(
    row_format: RowFormat, y_score: Any, segment: Any = None, amount: Any = None
) -> Rows | Shards:
    """Checked rows to decide: the format's columns if all are there, else those of the classes."""
    labels, kind, known = row_format.labels, row_format.kind, list(row_format.names or ())
    y_score = cells_of(y_score, str(known[0])) if len(known) == 1 else y_score
    table = as_table(y_score)
    names = table.names or []
    if kind.has_columns and not is_lazy(table.data) and table.data.shape == (len(labels),):
        # With two classes, plain numbers are two rows. Those indexed by class are not.
        index = getattr(y_score, "indexes", {None: getattr(table.data, "index", ())})
        indexed = [name for own in index.values() for name in own if isinstance(name, str)]
        if len(labels) > 2 or match_columns(indexed, labels).complete:
            raise InputError(
                "y_score looks like one row, with a score for each class. Give a table of "
                "rows, such as [row] or row.to_frame().T."
            )
    if known[1:] and set(known) <= set(names) and len(set(names)) == len(names):
        table = table.take([names.index(name) for name in known])
    else:
        table = arrange_columns(table, labels, kind, by_position=False)
    convert = replace(row_format, names=table.names).convert_scores
    columns = {"y_score": table.data, **_as_columns(segment=segment, amount=amount)}
    if any(map(is_lazy, columns.values())):
        return _shards().of_dask(convert, len(labels), **columns)
    return convert(**columns)


def sharded(rows: Rows | Shards, n_classes: int) -> Shards:
    return _shards().of_memory(rows, n_classes) if isinstance(rows, Rows) else rows


def find_classes(target: Any) -> Labels:
    """The distinct labels in a column, sorted. A lazy column is read once."""
    return tuple(sorted(as_labels(_find_distinct(target), "y_true")))


def _find_segments(column: Any) -> Labels:
    if not 0 < len(found := _find_distinct(column)) <= MAX_SEGMENTS:
        raise LimitError(
            Arg("segment"),
            f" has {len(found):,} distinct values{' or more' * (len(found) > MAX_CLASSES)}, and "
            f"there may be 1 to {MAX_SEGMENTS} segments. Merge the small ones, or cut numbers "
            "into bands.",
        )
    segments = segment_names(found)
    for alike in grouped(segments, spelling_key).values():
        if len(alike) > 1:
            warn(f"{listing(alike)} are taken for different segments. If they are one, respell it.")
    return segments


def _find_distinct(column: Any) -> list[Any]:
    if not is_lazy(column):
        return _distinct(column)
    return list(
        _shards().of_dask(_distinct, 1, y_true=column).aggregate("labels", list, _union).unwrap()
    )


def _distinct(y_true: Any) -> list[Any]:
    return factorize(y_true)[1][: MAX_CLASSES + 1]


def _union(parts: list[list[Any]]) -> list[Any]:
    return list(dict.fromkeys(value for part in parts for value in part))[: MAX_CLASSES + 1]


def _default_labels(target: Any, table: ScoreColumns, kind: ScoreKind) -> Labels:
    found = find_classes(target)
    if not found:
        raise InputError("y_true holds no labels. Give the true class of at least one row.")
    if table.names is None or not kind.has_columns:
        return found
    if table.n_columns > 1:
        return labels_in_column_order(table.names, found)
    return labels_for_lone_column(table.names[0], found)


def _one_hot(
    truth: ScoreColumns, table: ScoreColumns, labels: Iterable[Label] | None, kind: ScoreKind
) -> tuple[Labels, Any]:
    """The classes, and the truth's columns in their order."""
    named = table.names if table.n_columns > 1 else None
    if labels is not None:
        classes = as_labels(labels)
    elif truth.names:
        classes = one_hot_labels(truth.names, named)
        if table.n_columns == 1 and table.names and kind.has_columns:
            classes = labels_for_lone_column(table.names[0], classes)
    else:
        classes = tuple(range(truth.n_columns))
        if named and not match_columns(named, classes).complete:
            classes = as_labels(named, "the columns")
    if truth.names:
        columns = select_columns(truth.names, classes, by_position=True)
        truth = truth if columns is None else truth.take(columns)
    elif truth.numbered and set(classes) == set(range(truth.n_columns)):
        truth = truth.take([int(label) for label in classes])
    if truth.n_columns != len(classes):
        raise InputError(
            f"y_true has {truth.n_columns} columns, and there are {len(classes)} classes. Give a "
            "label for each row, or a one-hot column for each class."
        )
    return classes, truth.data


def arrange_columns(
    table: ScoreColumns, labels: Labels, kind: ScoreKind, *, by_position: bool
) -> ScoreColumns:
    """The score columns in the order of `labels`, or the one column that the kind allows."""
    if len(labels) < 2:
        raise InputError(
            f"there is only the class {listing(labels)}, and a decision needs two or more. List "
            "every class in ",
            Arg("labels"),
            ", also those with no rows.",
        )
    if not kind.has_columns:
        if table.n_columns != 1:
            raise InputError(
                Arg("kind", "marker"),
                f" takes one value for each row, but y_score has {table.n_columns} "
                "columns. Select one column, or use another kind.",
            )
        return table
    if table.n_columns == 1 and len(labels) == 2 and not kind.negated:
        check_lone_column(table.names[0] if table.names else None, labels)
        return table
    if table.numbered and set(labels) == set(range(table.n_columns)):
        return table.take([int(label) for label in labels])
    if table.names is not None and table.n_columns > 1:
        columns = select_columns(table.names, labels, by_position=by_position and table.is_ordered)
        return table if columns is None else table.take(columns)
    if table.n_columns != len(labels):
        remedy = "List the class of every column in ", Arg("labels"), ", also those with no rows."
        if table.n_columns == 1:
            other = Arg("kind", "marker")
            remedy = (
                "Give a column per class, or use ",
                other,
                " for a value that rises along them.",
            )
        raise InputError(
            f"y_score has {table.n_columns} column(s), but there are {len(labels)} classes: "
            f"{listing(labels)}. ",
            *remedy,
        )
    return table


def _report(rows: Rows, n_read: int, labels: Labels, kind: ScoreKind) -> None:
    summary.report_size(
        n_read, len(rows), len(rows) if rows.weights is None else rows.weights.sum()
    )
    # An odd stride, so that rows in which two classes alternate still show both.
    sample = rows[:: len(rows) // _ORDER_CHECK_ROWS | 1]
    if not kind.has_columns:
        summary.warn_if_marker_falls(sample, labels)
    else:
        counts = summary.argmax_counts(sample, kind, len(labels))
        summary.warn_if_columns_misordered(counts, len(sample), labels)
