"""Reads a table of features and classes, in memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa

from distroc.data.columns import is_unnamed
from distroc.data.labels import Label, Labels, as_labels
from distroc.data.rows import MISSING, encode, first_fault, raise_first
from distroc.data.scores import find_classes
from distroc.errors import InputError, LimitError, RowError, listing, warn
from distroc.io.formats.tables import FileTable, header_with, open_table
from distroc.io.formats.text import (
    NotNumbersError,
    looks_missing,
    sorted_labels,
    to_target,
    typed_labels,
)
from distroc.io.identifiers import may_identify_rows, numbers_rows
from distroc.io.paths import PLAIN, Dialect, locate
from distroc.io.select_columns import (
    find_column,
    find_columns,
    identifies,
    offered_columns,
    refuse_vectors,
    without_respellings,
)
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.storage.location import PathOrUrl, StorageOptions
from distroc.storage.store import fingerprint

MAX_CELLS = 2**27


@dataclass(frozen=True)
class FeatureTable:
    features: Floats
    codes: Ints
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
    """Without `columns`, all are features but the target, `others`, an index and identifiers.

    With `may_lack`, a missing value is NaN.
    """
    file = locate(source, storage_options, dialect=dialect)
    if file.format == "npy":
        raise InputError(f"{file.name} has no named columns. Give a CSV, xlsx or Parquet table.")

    def select(table: FileTable) -> tuple[str, list[str]]:
        truth = find_column(table, target, "target")
        if columns is not None:
            return truth, find_columns(table, columns, "columns")
        offered = offered_columns(table, [truth, *find_columns(table, others, "a key")])
        return truth, [name for name in offered if not identifies(table, name)]

    table = open_table(file, header_with([target]), select)
    truth, names = select(table)
    given = None if labels is None else as_labels(labels)
    _check_size(table, truth, names)
    try:
        refuse_vectors(table, names)
        parts = list(table.batches(names, [truth]))
    except NotNumbersError as error:
        if columns is None:
            raise InputError(error, " If it is no feature, list the others in columns.") from None
        raise
    features = np.concatenate([numbers for numbers, _ in parts])
    if columns is None:
        features, names = _without_identifiers(
            table, [truth, *find_columns(table, others, "a key")], features, names
        )
        _check_size(table, truth, names)
    column = np.concatenate([to_target(pa.array(kept[truth]), given) for _, kept in parts])
    classes = given or _classes(column, table.is_text_label(truth), table.name)
    codes, stranger = encode(column, classes)
    holes = np.isinf(features) if may_lack else ~np.isfinite(features)
    place = names[int(holes[holes.any(axis=1).argmax()].argmax())]
    try:
        raise_first(
            [
                stranger,
                first_fault(codes == MISSING, "y", "has no label. Give it one, or remove the row."),
                first_fault(
                    holes.any(axis=1), "X", f"has no finite value in column {place!r}. Impute it."
                ),
            ]
        )
    except RowError as error:
        raise InputError(f"{table.where(error.row)} ", error.problem) from None
    return FeatureTable(np.ascontiguousarray(features), codes, classes, names)


def _check_size(table: FileTable, truth: str, names: list[str]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{table.name} has the feature {listing(repeated)} twice. Rename one.")
    if not names or truth in names:
        raise InputError(
            f"{table.name} needs features other than identifiers and the target {truth!r}. List "
            "them in columns."
        )
    if table.n_rows * len(names) > MAX_CELLS:
        raise LimitError(
            f"{table.name} has {table.n_rows * len(names):,} values, and a study holds at most "
            f"{MAX_CELLS:,} of one data set. Take a sample of its rows."
        )


def _without_identifiers(
    table: FileTable, known: list[str], features: Floats, names: list[str]
) -> tuple[Floats, list[str]]:
    """Leave out row numbers: files are often sorted by class, so they would give it away."""
    is_kept = [not numbers_rows(column) for column in features.T]
    features = features.compress(is_kept, axis=1)
    names = list(compress(names, is_kept))
    doubtful = list(compress(names, map(may_identify_rows, features.T)))
    if doubtful:
        raise InputError(
            f"{table.name}: {listing(doubtful)} may be a feature, but like an identifier it has "
            "another whole number in each row. List the features in columns, with it or without."
        )
    used = {*known, *names}
    identifiers = [name for name in table.names if name not in used and not is_unnamed(name)]
    if identifiers:
        warn(
            f"{table.name}: {listing(identifiers)} is taken for an identifier, and is no feature. "
            "To include it, list the features in columns."
        )
    return features, names


def _classes(column: Array, is_text: bool, name: str) -> Labels:
    found = find_classes(column)
    if doubtful := list(filter(looks_missing, found)):
        raise InputError(
            f"{name} holds the label {listing(doubtful)}, which may be a class or a missing value. "
            "List the classes in labels, or remove those rows."
        )
    found = without_respellings(found, set(), name)
    return sorted_labels(typed_labels(found) if is_text else found)
