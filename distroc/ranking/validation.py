"""scikit-learn's `y_true` and `y_score`, as rows to rank."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.classes import arrange_columns, find_classes
from distroc.data.columns import hinted_class, is_generic, labels_in_column_order, match_columns
from distroc.data.containers import ScoreColumns, as_column, by_position, to_floats
from distroc.data.groups import NO_GROUP, group_keys
from distroc.data.kinds import LOGIT
from distroc.data.labels import Label, LabelIndex, Labels, as_labels
from distroc.data.readers import MISSING, Reading, first_fault, weight_fault
from distroc.data.rows import Rows, check_lengths, encode, raise_first
from distroc.data.shards import Shards
from distroc.data.slices import Slicer
from distroc.errors import Arg, InputError, Message, listing
from distroc.kernels.arrays import Array, Bools
from distroc.parallel import is_lazy
from distroc.ranking.sorting import Column

Encoder = Callable[[Any], Array]  # turns a stretch of the truth into the codes of its rows

NO_WEIGHT = "no row is left that has a weight above 0. Give rows, and check sample_weight."

# Key columns of these names become the rows' column "subjects", of shape (rows, 1 or 2).
GROUP_COLUMNS = ("groups", "groups[0]", "groups[1]")

_FILL_HINT = Message("Fill it in, or leave the row out.")
_DROP_HINT = Message("Fill it in, or leave such rows out with ", Arg("missing", "drop"), ".")


@dataclass(frozen=True)
class RankingInput:
    """Aligned truth, scores and weights, whose values are not yet checked."""

    target: Any
    table: ScoreColumns
    sample_weight: Any = None
    argument: str = "y_score"  # the name of the scores in messages
    # What becomes of an incomplete row: "raise" or "drop". With "weigh_out" it stays, with the
    # weight 0, so that two scores' rows still pair up.
    missing: str | None = None  # None refuses it too, in a call that has no `missing=` to suggest
    slicer: Slicer = Slicer()  # noqa: RUF009 (it is immutable)
    key_columns: dict[str, Any] = field(default_factory=dict)  # the slicer's, and any groups

    def to_rows(self, encoder: Encoder) -> Rows | Shards:
        """Return checked rows. Those in memory are not copied; lazy ones are checked in tasks."""
        columns = {"y_true": self.target, self.argument: self.table.data, **self.key_columns}
        if self.sample_weight is not None:
            columns["sample_weight"] = as_column(self.sample_weight, "sample_weight")
        convert = _Converter(encoder, self.argument, self.missing, self.slicer)
        if any(map(is_lazy, columns.values())):
            return Shards.of_dask(convert, self.table.n_columns, **columns)
        return convert(**columns)


@dataclass(frozen=True)
class _Converter:
    """Makes checked rows of any stretch of the columns of a `RankingInput`."""

    encoder: Encoder
    argument: str
    missing: str | None
    slicer: Slicer

    def __call__(self, /, **columns: Any) -> Rows:
        check_lengths(**columns)
        y_true = columns["y_true"]
        if isinstance(y_true, np.ndarray) and hasattr(y_true, "mask"):  # a Dask array's chunk
            y_true = np.where(y_true.mask, np.array(None), np.asarray(y_true))
        values = to_floats(columns[self.argument], self.argument)
        if values.ndim == 1:
            values = values[:, None]
        weights = None
        if "sample_weight" in columns:
            weights = to_floats(columns["sample_weight"], "sample_weight")
        keys = self.slicer.read(columns) if self.slicer.keys else None
        further = {} if keys is None else {"slice": keys.values}
        subjects = [group_keys(columns[name]) for name in GROUP_COLUMNS if name in columns]
        if subjects:
            further["subjects"] = np.column_stack(subjects)
            keys = _with_gaps(keys, np.any([column == NO_GROUP for column in subjects], axis=0))

        if self.missing in (None, "raise"):
            self._refuse_missing(y_true, values, weights, keys)
            return Rows(self.encoder(y_true), values, weights, further)

        is_missing = _any_in_row(np.asarray(pd.isna(y_true))) | _any_in_row(np.isnan(values))
        if keys is not None:
            is_missing |= keys.missing
        if weights is not None:
            is_missing |= np.isnan(weights)
            raise_first([weight_fault(np.where(np.isnan(weights), 0, weights))])
        rows = Rows(self._encode_complete(y_true, ~is_missing), values, weights, further)
        if self.missing == "drop":
            return rows[~is_missing] if is_missing.any() else rows
        weights = np.where(is_missing, 0, rows.frequencies)
        return replace(rows, values=np.where(is_missing[:, None], 0, values), weights=weights)

    def _refuse_missing(
        self, y_true: Any, values: Array, weights: Array | None, keys: Reading | None
    ) -> None:
        remedy = _FILL_HINT if self.missing is None else _DROP_HINT
        faults = [weight_fault(weights)]
        if values.size and np.isnan(values.min()):
            problem = f"has a missing score (NaN) in {self.argument}. "
            faults.append(first_fault(np.isnan(values).any(axis=1), self.argument, problem, remedy))
        if y_true.ndim == 1 and y_true.dtype.kind == "f":  # the encoder finds other types' gaps
            faults.append(
                first_fault(np.asarray(pd.isna(y_true)), "y_true", "has no label. ", remedy)
            )
        if keys is not None:
            faults.append(first_fault(keys.missing, keys.lacks, f"has no {keys.lacks}. ", remedy))
        raise_first(faults)

    def _encode_complete(self, y_true: Any, is_complete: Bools) -> Array:
        """Return the codes of the complete rows, and any code for the others."""
        if is_complete.all():
            return self.encoder(y_true)
        if not is_complete.any():
            no_codes = self.encoder(by_position(y_true)[:0])
            return np.zeros(y_true.shape, no_codes.dtype)
        # The encoder refuses a missing label, so such rows borrow the first complete row's.
        sources = np.where(is_complete, np.arange(len(is_complete)), is_complete.argmax())
        return self.encoder(y_true.take(sources, axis=0))


def _with_gaps(keys: Reading | None, lacks_group: Bools) -> Reading:
    """Mark the rows without a group as missing too, and name what the first such row lacks."""
    if keys is None:
        return Reading(np.empty(0), lacks_group, lacks="groups")
    missing = keys.missing | lacks_group
    is_key_first = missing.any() and keys.missing[missing.argmax()]
    return replace(keys, missing=missing, lacks=keys.lacks if is_key_first else "groups")


def _any_in_row(flags: Bools) -> Bools:
    return flags if flags.ndim == 1 else np.asarray(flags.any(axis=1))


def class_codes(labels: Labels, y_true: Any) -> Array:
    """Return each row's index into `labels`, and refuse a label that is missing or unknown."""
    codes, stranger = encode(y_true, labels)
    unlabelled = first_fault(
        codes == MISSING, "y_true", "has no label. Give it one, or leave it out."
    )
    raise_first([stranger, unlabelled])
    return codes


def indicators(y_true: Any) -> Array:
    """Return multilabel truth as 0 and 1, with shape (rows, labels)."""
    values = to_floats(y_true, "y_true")
    problem = "of y_true is not all 0 and 1. Give a label for each row, or a 0/1 column per label."
    raise_first([first_fault(((values != 0) & (values != 1)).any(axis=1), "y_true", problem)])
    return values.astype(np.uint8)


def sorted_classes(target: Any) -> tuple[Labels, Array | None]:
    """Return the sorted classes; and for plain numbers of two classes, the 0/1 code of each row.

    That commonest case needs no hashing, and its codes come for free.
    """
    if is_lazy(target) and target.dtype == np.dtype(bool):
        return (False, True), None  # this spares a pass over the rows
    is_numpy = not is_lazy(target) and isinstance(target.dtype, np.dtype)
    if is_numpy and target.dtype.kind in "biuf" and len(target):
        values = np.asarray(target)
        low = values.min()
        high = values.max()
        if -np.inf < low < high < np.inf:
            is_high = values == high
            if np.count_nonzero(is_high) + np.count_nonzero(values == low) == len(values):
                return (low.item(), high.item()), is_high.view(np.uint8)
    classes = find_classes(target)
    if not classes:
        raise InputError("y_true holds no labels. Give the true class of each row.")
    return classes, None


def _is_class(labels: Labels, position: int | None, y_true: Any) -> Array:
    if isinstance(y_true, np.ndarray) and y_true.dtype.kind in "biu" and position is not None:
        return np.asarray(y_true == labels[position]).view(np.uint8)
    return np.asarray(class_codes(labels, y_true) == position).view(np.uint8)


def binary_rows(
    given: RankingInput, classes: Labels, codes: Array | None, positive: Label
) -> Rows | Shards:
    """Return rows whose code is 1 for `positive`. `sorted_classes` gives `classes` and `codes`."""
    if positive in classes:
        position: int | None = classes.index(positive)
    else:
        position = LabelIndex(classes).of_value(positive)
    names = given.table.names
    if names and len(classes) == 2 and position is not None:
        other = classes[1 - position]
        if hinted_class(names[0], classes) == other:
            raise InputError(
                f"the column {names[0]!r} is named after the class {other!r}, but would be "
                f"taken to score {positive!r}. To score {other!r}, give y_true == {other!r}. To "
                f"score {positive!r}, rename the column."
            )
    columns = [given.table.data, given.sample_weight, *given.key_columns.values()]
    in_memory = not any(map(is_lazy, columns))
    if codes is not None and position == 1 and in_memory:
        return replace(given, target=codes).to_rows(np.asarray)
    return given.to_rows(partial(_is_class, classes, position))


def rows_of_label(
    given: RankingInput, classes: Labels, codes: Array | None, pos_label: Label | None
) -> Rows | Shards:
    """Return `binary_rows` by scikit-learn's rule for `pos_label`, for which `None` means 1."""
    if pos_label is None:
        _check_one_is_positive(classes)
        pos_label = 1
    elif len(classes) > 1:
        pos_label = classes[LabelIndex(classes).require(pos_label, "pos_label")]
    return binary_rows(given, classes, codes, pos_label)


def _check_one_is_positive(classes: Labels) -> None:
    if not (set(classes) <= {0, 1} or set(classes) <= {-1, 1}):
        raise InputError(f"y_true has the classes {listing(classes)}. Name one as pos_label=.")


def positive_class_rows(
    given: RankingInput, labels: Iterable[Label] | None = None, pos_label: Label | None = None
) -> Rows | Shards:
    """Return rows with one score, whose code is 1 for the positive class and 0 for all others.

    The positive class is `pos_label`; or else the one that a lone column is named after; or else
    the greater of two, as in scikit-learn.
    """
    return find_positive_class(given, labels, pos_label)[2]


def find_positive_class(
    given: RankingInput,
    labels: Iterable[Label] | None = None,
    pos_label: Label | None = None,
    *,
    takes_greater: bool = True,
) -> tuple[Labels, Label, Rows | Shards]:
    """Return all the classes, the positive one, and what `positive_class_rows` does.

    Without `takes_greater`, the only class that is positive without being named is 1.
    """
    classes, codes = sorted_classes(given.target)
    if pos_label is None:
        pos_label = named_class([given.table], classes)
    if pos_label is not None:
        positive = classes[LabelIndex(classes).require(pos_label, "pos_label")]
    else:
        if not takes_greater:
            _check_one_is_positive(classes)
        _check_greater_is_positive(classes, given.table, labels)
        positive = classes[-1]
    if given.table.n_columns > 1:
        given = replace(given, table=_column_of(positive, classes, given.table, labels))
    return classes, positive, binary_rows(given, classes, codes, positive)


def _check_greater_is_positive(
    classes: Labels, table: ScoreColumns, labels: Iterable[Label] | None
) -> None:
    """Refuse more than two classes, and `labels` that give a lone column to the lesser one."""
    if len(classes) > 2:
        raise InputError(
            f"y_true has {len(classes)} classes ({listing(classes)}), but there is a score for "
            "only one. Give a column for each class to roc_auc_score, or select two classes."
        )
    if table.n_columns > 1 or labels is None or len(classes) < 2:
        return
    if as_labels(labels)[::-1] == classes:
        raise InputError(
            f"one column scores the greater label, {classes[1]!r}, as in scikit-learn, but ",
            Arg("labels"),
            f" lists {classes[0]!r} second. Leave it out, or give y_true == {classes[0]!r}.",
        )


def named_class(tables: Iterable[ScoreColumns], classes: Labels) -> Label | None:
    """Return the class, of two, that the name of a lone column says that it scores."""
    for table in tables:
        if len(classes) == 2 and table.n_columns == 1 and table.names:
            label = hinted_class(table.names[0], classes)
            if label is not None and not is_generic(label):
                return label
    return None


def check_columns_are_classes(target: Any, table: ScoreColumns) -> None:
    """Refuse a further xarray dimension of the scores whose coordinates are not the classes."""
    if table.n_columns < 2 or table.names is None:
        return
    classes = find_classes(target)
    if not match_columns(table.names, classes).complete:
        raise InputError(
            f"y_score has a dimension that y_true lacks, so it should hold the classes "
            f"{listing(classes)}, but it holds {listing(table.names)}. For a result at each of "
            "those, give y_true.broadcast_like(y_score). If they do stand for the classes, list "
            "those in ",
            Arg("labels"),
            ".",
        )


def _column_of(
    positive: Label, found: Labels, table: ScoreColumns, labels: Iterable[Label] | None
) -> ScoreColumns:
    """Select the positive class's column from a table that has one for each class."""
    if labels is None and len(found) == 1:
        return table.take([1])  # the AUC is NaN whichever it is
    order = _column_classes(found, table, labels)
    table = arrange_columns(table, order, LOGIT, by_position=True)
    index = LabelIndex(order)
    columns = {label: index.require(label, "y_true") for label in found}
    return ScoreColumns(table.take([columns[positive]]).data, None)


def _column_classes(found: Labels, table: ScoreColumns, labels: Iterable[Label] | None) -> Labels:
    """Return the class of each column: `labels`, or by the columns' names, or else sorted."""
    if labels is not None:
        return as_labels(labels)
    if table.names is not None and match_columns(table.names, found).complete:
        return labels_in_column_order(table.names, found)
    return found


def multiclass_rows(
    given: RankingInput, labels: Iterable[Label] | None
) -> tuple[Labels, Rows | Shards]:
    """Return the classes, and rows that have a column for each of them."""
    found = find_classes(given.target) if labels is None else ()
    classes = _column_classes(found, given.table, labels)
    table = arrange_columns(given.table, classes, LOGIT, by_position=True)
    return classes, replace(given, table=table).to_rows(partial(class_codes, classes))


def label_columns(rows: Rows) -> list[Column]:
    """Rank each score column against its own 0/1 labels."""
    codes = rows.codes[:, None] if rows.codes.ndim == 1 else rows.codes
    return [Column(*pair, rows.weights) for pair in zip(rows.values.T, codes.T, strict=True)]


def class_columns(rows: Rows) -> list[Column]:
    """Rank each class's column against every other class."""
    n_classes = rows.values.shape[1]
    return [
        Column(values, rows.codes, rows.weights, n_classes, focus)
        for focus, values in enumerate(rows.values.T)
    ]


def pooled_column(rows: Rows) -> list[Column]:
    """Rank all cells as one column, for the micro average."""
    n_columns = rows.values.shape[1]
    codes = rows.codes[:, None] == np.arange(n_columns) if rows.codes.ndim == 1 else rows.codes
    weights = None if rows.weights is None else rows.weights.repeat(n_columns)
    return [Column(rows.values.ravel(), codes.view(np.uint8).ravel(), weights)]
