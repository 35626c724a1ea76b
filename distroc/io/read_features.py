"""Reads a table of features and classes, in memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from distroc.data.classes import find_classes
from distroc.data.columns import is_unnamed
from distroc.data.labels import Label, Labels, as_labels
from distroc.data.readers import MISSING, first_fault
from distroc.data.rows import encode, raise_first
from distroc.errors import InputError, LimitError, listing, warn
from distroc.io.classes import refuse_similar_labels
from distroc.io.find_columns import find_columns, refuse_vectors
from distroc.io.formats.text import looks_missing, sorted_labels, typed_labels
from distroc.io.identifiers import are_row_numbers, may_identify_rows
from distroc.io.open_table import OpenedTable, open_table
from distroc.io.paths import PLAIN, Dialect, locate
from distroc.io.select_columns import identifies, offered_columns
from distroc.io.table import NotNumbersError, Table, placing_errors
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.limits import MAX_DATA_SET_CELLS
from distroc.storage.location import PathOrUrl, StorageOptions
from distroc.storage.store import fingerprint


@dataclass(frozen=True)
class FeatureTable:
    features: Floats  # (rows, features)
    codes: Ints  # (rows,): each row's class, as an index into the labels
    labels: Labels
    names: Sequence[str] = ()  # of the features

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.labels))

    def fingerprint(self) -> str:
        return fingerprint({"labels": self.labels}, self.features, self.codes)

    def __sizeof__(self) -> int:
        return self.features.nbytes


def read_features(
    source: PathOrUrl,
    target: str,
    columns: Sequence[str] | None = None,
    labels: Sequence[Label] | None = None,
    storage_options: StorageOptions = None,
    *,
    others: Sequence[str] = (),
    may_lack: bool = False,
    dialect: Dialect = PLAIN,
) -> FeatureTable:
    """Read the features in `columns`: by default, all but the target, `others` and identifiers.

    With `may_lack`, a missing value is NaN, and no error.
    """

    def find_non_features(opened: OpenedTable) -> list[str]:
        return [opened.columns["target"], *find_columns(opened.cells, others, "a key")]

    def select(opened: OpenedTable) -> list[str]:
        if columns is not None:
            return find_columns(opened.cells, columns, "columns")
        offered = offered_columns(opened.cells, find_non_features(opened))
        return [name for name in offered if not identifies(opened.cells, name)]

    file = locate(source, storage_options, dialect=dialect)
    opened = open_table(file, {"target": target}, check=select, needs_names=True)
    table = opened.cells
    target = opened.columns["target"]
    names = select(opened)
    _check_names(table, target, names)

    classes = None if labels is None else as_labels(labels)
    try:
        refuse_vectors(table, names)
        batches = [values for values, _ in table.batches(names, (), opened.columns, classes)]
    except NotNumbersError as error:
        if columns is None:
            raise InputError(error, " If it is no feature, list the others in columns.") from None
        raise
    features = np.concatenate([batch["y_score"] for batch in batches])
    y = np.concatenate([batch["target"] for batch in batches])

    if columns is None:
        features, names = _without_row_numbers(table, features, names)
        _warn_of_identifiers(table, [*find_non_features(opened), *names])
        _check_names(table, target, names)
    classes = classes or _find_classes(table, target, y)
    codes, unknown_label = encode(y, classes)
    is_wrong = np.isinf(features) if may_lack else ~np.isfinite(features)
    _, first_column = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
    no_label = "has no label. Give it one, or remove the row."
    no_value = f"has no finite value in column {names[first_column]!r}. Impute it."
    with placing_errors(table.where):
        raise_first(
            [
                unknown_label,
                first_fault(codes == MISSING, "y", no_label),
                first_fault(is_wrong.any(axis=1), "X", no_value),
            ]
        )
    return FeatureTable(np.ascontiguousarray(features), codes, classes, names)


def _check_names(table: Table, target: str, names: list[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"{table.name} has the feature {listing(repeated)} twice. Rename one.")
    if not names or target in names:
        raise InputError(
            f"{table.name} needs features other than identifiers and the target {target!r}. List "
            "them in columns."
        )
    if table.n_rows * len(names) > MAX_DATA_SET_CELLS:
        raise LimitError(
            f"{table.name} has {table.n_rows * len(names):,} values, and a study holds at most "
            f"{MAX_DATA_SET_CELLS:,} of one data set. Take a sample of its rows."
        )


def _without_row_numbers(
    table: Table, features: Floats, names: list[str]
) -> tuple[Floats, list[str]]:
    """Leave out row numbers: files are often sorted by class, so they would give it away."""
    is_kept = [not are_row_numbers(column) for column in features.T]
    features = features.compress(is_kept, axis=1)
    names = list(compress(names, is_kept))
    doubtful = list(compress(names, map(may_identify_rows, features.T)))
    if doubtful:
        raise InputError(
            f"{table.name}: {listing(doubtful)} may be a feature, but like an identifier it has "
            "another whole number in each row. List the features in columns, with it or without."
        )
    return features, names


def _warn_of_identifiers(table: Table, used: list[str]) -> None:
    used_names = set(used)
    identifiers = [name for name in table.names if name not in used_names and not is_unnamed(name)]
    if identifiers:
        warn(
            f"{table.name}: {listing(identifiers)} is taken for an identifier, and is no feature. "
            "To include it, list the features in columns."
        )


def _find_classes(table: Table, target: str, y: Array) -> Labels:
    found = find_classes(y)
    doubtful = list(filter(looks_missing, found))
    if doubtful:
        raise InputError(
            f"{table.name} holds the label {listing(doubtful)}, which may be a class or a missing "
            "value. List the classes in labels, or remove those rows."
        )
    refuse_similar_labels(found, table.name)
    return sorted_labels(typed_labels(found) if target in table.untyped_names else found)
