"""Reads a table of features and classes, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distroc.engine.fingerprint import fingerprint
from distroc.engine.location import PathOrUrl, StorageOptions
from distroc.errors import InputError, LimitError, RowError, listing, warn
from distroc.inputs.cells import looks_missing, sorted_labels, to_target, typed_labels
from distroc.inputs.files import locate
from distroc.inputs.labels import Label, Labels, as_labels
from distroc.inputs.rows import MISSING, encode, first_fault, raise_first
from distroc.inputs.score_columns import NamedColumns, find_column, is_identifier, is_unnamed
from distroc.inputs.score_files import holds_names, open_table
from distroc.inputs.scores import find_classes
from distroc.kernels.arrays import Array, Floats, Ints

MAX_CELLS = 2**27


@dataclass(frozen=True)
class FeatureTable:
    features: Floats
    codes: Ints
    labels: Labels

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
) -> FeatureTable:
    """Without `columns`, every column is a feature but the target, an index and identifiers."""
    file = locate(source, storage_options)
    if file.format == "npy":
        raise InputError(f"{file.name} has no named columns. Give a CSV, xlsx or Parquet table.")

    def select(table: NamedColumns) -> tuple[str, list[str]]:
        truth = find_column(table, target, "target")
        if columns is not None:
            return truth, [find_column(table, name, "columns") for name in columns]
        return truth, [name for name in table.names if name != truth and not is_unnamed(name)]

    table = open_table(file, lambda cells, _: holds_names(cells, [target]), select)
    truth, names = select(table)
    if columns is None and (identifiers := list(filter(is_identifier, names))):
        warn(f"{table.name}: {listing(identifiers)} is taken for an identifier, and is no feature.")
        names = [name for name in names if name not in identifiers]
    if not names or truth in names or len(set(names)) < len(names):
        raise InputError(f"{table.name} needs features with distinct names, other than {truth!r}.")
    if table.n_rows * len(names) > MAX_CELLS:
        raise LimitError(
            f"{table.name} has {table.n_rows * len(names):,} values, and a study holds at most "
            f"{MAX_CELLS:,} of one data set. Take a sample of its rows."
        )
    try:
        parts = list(table.batches(names, [truth]))
    except InputError as error:
        if columns is None and "not a number" in str(error):
            raise InputError(f"{error} If it is no feature, list the others in columns.") from None
        raise
    features = np.ascontiguousarray(np.concatenate([numbers for numbers, _ in parts]))
    column = np.concatenate([to_target(pa.array(kept[truth]), None) for _, kept in parts])
    classes = (
        _classes(column, table.is_text_label(truth), table.name)
        if labels is None
        else as_labels(labels)
    )
    codes, stranger = encode(column, classes)
    holes = ~np.isfinite(features)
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
        raise InputError(f"{table.where(error.row)} {error.problem}") from None
    return FeatureTable(features, codes, classes)


def _classes(column: Array, is_text: bool, name: str) -> Labels:
    found = find_classes(column)
    if doubtful := list(filter(looks_missing, found)):
        raise InputError(
            f"{name} holds the label {listing(doubtful)}, which may be a class or a missing value. "
            "List the classes in labels, or remove those rows."
        )
    return sorted_labels(typed_labels(found) if is_text else found)
