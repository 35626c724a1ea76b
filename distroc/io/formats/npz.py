"""NumPy's .npz files. Arrays of one length are a table's columns, and a matrix is one of lists."""

import io
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from distroc.errors import Arg, InputError, listing
from distroc.io.formats.arrow import ArrowTable, TableTest, check_unpacked, choose_table
from distroc.io.formats.npy import to_arrow
from distroc.io.paths import Format, InputFile
from distroc.kernels.arrays import Array
from distroc.limits import MAX_ARROW_BYTES


def read_archive(file: InputFile, _: object, fits: TableTest) -> ArrowTable:
    """Make a table of the arrays of each length, and return the one that `fits`."""
    arrays, pickled = _load(file)
    classes = _find_column_classes(arrays)
    columns_by_length: dict[int, dict[str, Any]] = {}
    for name, array in arrays.items():
        columns = columns_by_length.setdefault(len(array), {})
        columns[name] = _to_column(array, classes, file.name)

    tables = {}
    for length, columns in columns_by_length.items():
        part = f"arrays of {length:,} rows"
        name = f"{file.name} ({part})" if len(columns_by_length) > 1 else file.name
        tables[part] = ArrowTable.of(name, pa.table(columns))
    if pickled and not any(map(fits, tables.values())):
        raise InputError(
            f"{file.name} holds pickled objects in {listing(pickled)}, which are not read. Save "
            "text with .astype(str)."
        )
    if not tables:
        raise InputError(f"{file.name} has no array with a value or a row for each sample.")
    return choose_table(file, tables, fits, "Name the scores' array in ", Arg("columns"), ".")


def _load(file: InputFile) -> tuple[dict[str, Array], list[str]]:
    """Return the arrays that can be columns, and the names of the pickled ones."""
    (content,) = file.contents(MAX_ARROW_BYTES)
    arrays = {}
    pickled = []
    with file.reading():
        members = ZipFile(io.BytesIO(content)).infolist()
        check_unpacked(sum(member.file_size for member in members), file)
        archive = np.load(io.BytesIO(content), allow_pickle=False)
        for name in archive.files:
            try:
                array = archive[name]
            except ValueError:
                pickled.append(name)
                continue
            kinds = "biufUSM" if array.ndim == 1 else "biufUS"
            if array.ndim in (1, 2) and array.size and array.dtype.kind in kinds:
                arrays[name] = array
    return arrays, pickled


def _find_column_classes(arrays: dict[str, Array]) -> list[str]:
    """Return the names that the array `classes` gives to the matrices' columns, if it does."""
    columns = {name: array for name, array in arrays.items() if array.ndim == 1}
    classes = columns.pop("classes", np.empty(0))
    if len(np.unique(classes)) < max(len(classes), 2):  # it is absent, or holds each row's class
        return []
    names = [str(name) for name in classes.tolist()]
    if classes.dtype.kind == "U":
        texts = [array for array in columns.values() if array.dtype.kind == "U"]
        numbers = [array for array in columns.values() if array.dtype.kind in "biuf"]
        if any(np.isin(array, classes).all() for array in texts):
            return names
        if any(np.isin(array, range(len(names))).all() for array in numbers):
            return []  # the target holds positions among the classes, and not their names
    is_sorted = np.array_equal(classes, np.sort(classes))  # as unnamed columns are taken to be
    return [] if is_sorted else names


def _to_column(array: Array, classes: list[str], file_name: str) -> Any:
    if array.shape[1:] != (len(classes),):
        return to_arrow(array, file_name)
    return pa.StructArray.from_arrays([to_arrow(column, file_name) for column in array.T], classes)


FORMAT = Format("npz", (".npz",), read_archive)
