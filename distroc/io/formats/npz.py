"""NumPy's .npz files. Arrays of one length are a table's columns, and a matrix is one of lists."""

import io
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from distroc.errors import Arg, InputError, listing
from distroc.io.formats.arrow import MAX_BYTES, ArrowTable, check_unpacked
from distroc.io.formats.tables import TableTest, fitting_table
from distroc.io.paths import Format, InputFile
from distroc.kernels.arrays import Array


def read_arrays(file: InputFile, _: object, fits: TableTest) -> ArrowTable:
    (content,) = file.contents(MAX_BYTES)
    found: dict[str, Array] = {}
    pickled = []
    with file.reading():
        check_unpacked(sum(own.file_size for own in ZipFile(io.BytesIO(content)).infolist()), file)
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        for name in arrays.files:
            try:
                array = arrays[name]
            except ValueError:
                pickled.append(name)
                continue
            if array.ndim in (1, 2) and array.size and array.dtype.kind in "biufUS":
                found[name] = array
    by_length: dict[int, dict[str, Any]] = {}
    classes = _classes(found)
    for name, array in found.items():
        by_length.setdefault(len(array), {})[name] = _as_column(array, classes)
    tables = {}
    for length, columns in by_length.items():
        part = f"arrays of {length:,} rows"
        name = f"{file.name} ({part})" if len(by_length) > 1 else file.name
        tables[part] = ArrowTable.of(name, pa.table(columns))
    if pickled and not any(map(fits, tables.values())):
        raise InputError(
            f"{file.name} holds pickled objects in {listing(pickled)}, which are not read. Save "
            "text with .astype(str)."
        )
    if not tables:
        raise InputError(f"{file.name} has no array with a value or a row for each sample.")
    return fitting_table(file, tables, fits, "Name the scores' array in ", Arg("columns"), ".")


def _classes(arrays: dict[str, Array]) -> list[str]:
    """Find the names of the matrices' columns in the array `classes`, unless rows hold codes."""
    columns = {name: array for name, array in arrays.items() if array.ndim == 1}
    classes = columns.pop("classes", np.empty(0))
    if len(np.unique(classes)) < max(len(classes), 2):  # it is each row's class
        return []
    names = [str(name) for name in classes.tolist()]
    is_text = classes.dtype.kind == "U"
    texts = [array for array in columns.values() if array.dtype.kind == "U"]
    if is_text and any(np.isin(array, classes).all() for array in texts):
        return names
    numbers = [array for array in columns.values() if array.dtype.kind != "U"]
    has_codes = is_text and any(np.isin(array, range(len(names))).all() for array in numbers)
    is_sorted = np.array_equal(classes, np.sort(classes))  # as unnamed columns are taken to be
    return [] if has_codes or is_sorted else names


def _as_column(array: Array, classes: list[str]) -> Any:
    if array.shape[1:] == (len(classes),):
        return pa.StructArray.from_arrays([_as_column(own, []) for own in array.T], classes)
    flat = array.astype(array.dtype.newbyteorder("="), copy=False).ravel()
    values = pa.array(flat.astype(np.float32) if flat.dtype == np.float16 else flat)
    width = array.size // len(array)
    return pa.FixedSizeListArray.from_arrays(values, width) if width > 1 else values


FORMAT = Format("npz", (".npz",), read_arrays)
