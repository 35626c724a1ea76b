"""`Scores`: true labels and a classifier's outputs, checked once."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data import plausibility, summary
from distroc.data.alignment import RowLayout, align
from distroc.data.columns import (
    are_named,
    check_lone_column,
    class_of_lone_column,
    label_like,
    labels_for_lone_column,
    labels_in_column_order,
    match_columns,
    one_hot_labels,
    select_columns,
)
from distroc.data.containers import (
    ScoreColumns,
    as_column,
    as_table,
    cells_of,
    library_of,
    to_floats,
)
from distroc.data.kinds import ScoreKind, as_kind
from distroc.data.labels import (
    Label,
    LabelIndex,
    Labels,
    as_labels,
    grouped,
    spelling_key,
)
from distroc.data.pairing import AddScores, InMemory, add_groups, different_rows, join, read_groups
from distroc.data.readers import factorize
from distroc.data.rows import RowFormat, Rows
from distroc.data.segments import SegmentIndex, segment_names
from distroc.data.summary import RowSummary
from distroc.display import CLASSES_SHOWN, as_html, by_class, cut_short, number
from distroc.errors import Arg, InputError, LimitError, check_choice, listing, warn
from distroc.kernels.arrays import Array, count_dtype
from distroc.limits import MAX_CLASSES, MAX_SEGMENTS
from distroc.parallel import is_lazy

if TYPE_CHECKING:
    from distroc.data.shards import Shards

WEIGHT_TYPES = ("sampling", "frequency")
_PROBED_SHARDS = 6  # of lazy rows, to check what the columns stand for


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
    layout: RowLayout = field(default_factory=RowLayout, repr=False)  # how the rows were labelled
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
        shards = _shards().of_memory(joined.rows, len(self.labels))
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
        """A type that holds every count: the smallest, once the classes' sizes are known."""
        support, sizes = self.support, self.shards.sizes
        largest = support.max() if support is not None else sum(sizes or [2**62])
        return count_dtype(largest, weighted=self.weighted)


class Scores:
    """True labels and a classifier's outputs for them: the input of every analysis.

    Input in memory is checked and copied now. Dask input stays lazy, and is checked when a result
    is computed. Without `labels`, one pass finds them, and a few shards show the columns' order.

    Rows are paired by position. But pandas indexes that hold the same labels in another order are
    aligned, and xarray objects are aligned by their coordinates and flattened.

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
        columns, else sorted. Unnamed columns or a marker that clearly follow another order are
        refused, unless you give this one.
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
        given = {"sample_weight": sample_weight, "segment": segment, "amount": amount}
        layout, (y_true, y_score, *aligned) = align(y_true=y_true, y_score=y_score, **given)
        columns = _as_columns(**dict(zip(given, aligned, strict=True)))
        table = as_table(y_score, rows_like=y_true)
        truth = as_table(y_true, "y_true")
        segments = () if segment is None else _find_segments(columns["segment"])

        empty_classes = []
        if truth.n_columns > 1:
            classes, target = _one_hot(truth, table, labels, score_kind)
        elif labels is None:
            target = truth.column()
            found = find_classes(target)
            classes = as_labels(_default_labels(found, table, score_kind))
            empty_classes = [place for place, label in enumerate(classes) if label not in found]
        else:
            target = truth.column()
            classes = as_labels(labels)
        is_named = score_kind.has_columns and are_named(table.names, classes)
        table = arrange_columns(table, classes, score_kind, by_position=True)
        one_column = table.n_columns == 1

        row_format = RowFormat(classes, score_kind, table.names, missing == "drop", segments)
        convert = row_format.convert if is_named else partial(_convert_unnamed, row_format)
        rows = None
        support = None
        if any(map(is_lazy, (target, table.data, *columns.values()))):
            shards = _shards().of_dask(
                convert, len(classes), y_true=target, y_score=table.data, **columns
            )
        else:
            rows = convert(target, table.data, **columns)
            support = summary.count_support(rows, len(classes))
            summary.report_size(len(target), len(rows), support.sum())
            shards = _shards().of_memory(rows, len(classes))
        has_names = not one_column and all(isinstance(name, str) for name in table.names or ())
        self._rows = ScoredRows(
            labels=classes,
            kind=score_kind,
            weighted=sample_weight is not None,
            one_column=one_column,
            shards=shards,
            memory=rows,
            support=support,
            n_read=0 if rows is None else len(target),
            segments=segments,
            score_columns=tuple(table.names or ()) if has_names else (),
            further={name: name for name in ("segment", "amount") if given[name] is not None},
            has_sampling_weights=sample_weight is not None and weight_type == "sampling",
            layout=layout,
        )
        if empty_classes:
            _check_empty_classes(self._rows, empty_classes)
        if labels is None:
            self._rows.doubt_order(is_named=is_named)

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


def _convert_unnamed(row_format: RowFormat, y_true: Any, y_score: Any, **columns: Any) -> Rows:
    """Convert rows whose score columns stand for the classes only by their positions."""
    rows = row_format.convert(y_true, y_score, **columns)
    one_column = y_score.ndim == 1 or y_score.shape[1] == 1
    sample = plausibility.thinned(rows)
    plausibility.check_unnamed(sample, row_format.labels, row_format.kind, one_column=one_column)
    return rows


def _check_empty_classes(scored: ScoredRows, empty: list[int]) -> None:
    rows = scored.probe()
    if rows is not None:
        plausibility.check_empty_classes(rows, scored.labels, scored.kind, empty)
    warn(
        f"no row has the class of the column {listing(scored.labels[at] for at in empty)}, which "
        "is taken as a class with no rows. List the classes in ",
        Arg("labels"),
        " to confirm that, or to leave the column out.",
    )


def unlabelled(
    row_format: RowFormat, y_score: Any, segment: Any = None, amount: Any = None
) -> Rows | Shards:
    """Checked rows to decide: the format's columns if all are there, else those of the classes."""
    _, (y_score, segment, amount) = align(y_score=y_score, segment=segment, amount=amount)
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
    is_lone = len(names) == 1 and len(labels) == 2 and kind.has_columns and not kind.negated
    scores_first = is_lone and class_of_lone_column(names[0], labels) == labels[0]
    if len(known) > 1 and set(known) <= set(names) and len(set(names)) == len(names):
        chosen = table.take([names.index(name) for name in known])
    elif scores_first:
        chosen = table
    else:
        chosen = arrange_columns(table, labels, kind, by_position=False)
    row_format = replace(row_format, names=chosen.names, scores_first=scores_first)
    convert = row_format.convert_scores
    columns = {"y_score": chosen.data, **_as_columns(segment=segment, amount=amount)}

    others = _other_numbers(table, chosen)
    if others is not None:
        all_are_classes = not table.is_ordered or library_of(y_score) == "xarray"
        alike = others.names if all_are_classes else _named_alike(others, chosen, labels)
        convert = partial(_convert_all_classes, row_format, others.names, alike)
        columns["others"] = others.data
    if any(map(is_lazy, columns.values())):
        return _shards().of_dask(convert, len(labels), **columns)
    rows = convert(**columns)
    if len(rows) < len(chosen.data):  # the shards that are made of these cannot tell
        summary.report_size(len(chosen.data), len(rows), len(rows))
    return rows


def _other_numbers(table: ScoreColumns, chosen: ScoreColumns) -> ScoreColumns | None:
    """Return the columns of floats that were not chosen, if there are any."""
    if not table.names or not chosen.names or table.n_columns == chosen.n_columns:
        return None
    is_frame = hasattr(table.data, "dtypes")
    dtypes = list(table.data.dtypes) if is_frame else [table.data.dtype] * table.n_columns
    taken = set(chosen.names)
    places = [
        place
        for place, name in enumerate(table.names)
        if name not in taken and dtypes[place].kind == "f"
    ]
    return table.take(places) if places else None


def _named_alike(others: ScoreColumns, chosen: ScoreColumns, labels: Labels) -> list[Any]:
    """Return the other names that have the scores' pattern, as `p_d` has beside `p_a` and `p_b`."""
    match = match_columns(chosen.names or (), labels)
    is_bare = not match.prefix + match.suffix
    if not match.complete or (is_bare and isinstance(labels[0], str)):
        return []
    insides = {name: match.inside(name) for name in others.names or ()}
    return [
        name
        for name, inside in insides.items()
        if inside is not None and label_like(labels[0], inside) is not None
    ]


def _convert_all_classes(
    row_format: RowFormat, names: Any, alike: Any, y_score: Any, others: Any, **columns: Any
) -> Rows:
    """Convert the scores, unless the `others` columns hold those of a further class."""
    rows = row_format.convert_scores(y_score, **columns)
    head = rows[:1000]
    beside = to_floats(getattr(others, "iloc", others)[head.origins], "y_score")
    plausibility.check_no_class_left_out(head.values, beside, names, alike, row_format.kind)
    return rows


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


def _default_labels(found: Labels, table: ScoreColumns, kind: ScoreKind) -> Labels:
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
