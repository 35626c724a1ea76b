"""The columns that a file may have beside its scores, and how their cells become values.

To read a further column, list the argument that names it in `ROW_COLUMNS`. It is then found by
its name in any format, also in a file of truth or as a `.npy` file, and is read with its rows.
An argument that names several columns has a key for each, such as "by[day]".
"""

import re
from collections.abc import Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distroc.data.labels import (
    Label,
    LabelIndex,
    Labels,
    as_label,
    check_class_count,
    spelling_key,
    tidy,
)
from distroc.data.rows import one_hot_codes
from distroc.errors import Arg, InputError, RowError
from distroc.io.formats.text import looks_missing
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_CLASSES


class Content(Enum):
    """What a column holds."""

    CLASSES = auto()  # a label or a one-hot list
    NUMBERS = auto()
    CATEGORIES = auto()  # a few names, dates or bands
    NAMES = auto()  # any number of them, whose spellings are compared over the whole column
    IDS = auto()  # compared as text
    COORDINATES = auto()  # any number of values of one type; see `slice_keys`


ROW_COLUMNS = {
    "target": Content.CLASSES,
    "sample_weight": Content.NUMBERS,
    "amount": Content.NUMBERS,
    "segment": Content.CATEGORIES,
    "group": Content.NAMES,
    "model_column": Content.NAMES,
    "on": Content.IDS,
    "by": Content.COORDINATES,
}

_MAX_SPELLINGS = 10 * MAX_CLASSES  # more are refused before each is looked at
_NEVER_NAMES = ("#N/A", "<NA>", "NaN", "\\N")  # unlike `NA`, which is also Namibia
_NUMBER_DATE_OR_BAND = re.compile(r"(?i)([\W\d_]|inf|(?<=\d)[TQZ])+")


def argument_of(key: str) -> str:
    """Return the argument that names a column: "by" for the key "by[day]"."""
    return key.partition("[")[0]


def content_of(key: str) -> Content | None:
    return ROW_COLUMNS.get(argument_of(key))


def to_labels(column: Any, labels: Labels | None = None) -> Any:
    """Convert an Arrow column to labels of shape (rows,), with `None` for an empty cell.

    Text is spelled as `labels` are, and `NA` or the like is missing unless it is one of them.
    """
    if pa.types.is_nested(column.type):
        raise RowError(0, f"has {column.type} as a label. Give one label, or a one-hot list.")
    if isinstance(column, pa.DictionaryArray) and pa.types.is_string(column.type.value_type):
        return _to_categorical(column, labels)

    column = decoded(column)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        if not column.null_count:
            return np.asarray(column)
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.decimal256(76, column.type.scale))  # not all widths can be hashed
    elif not pa.types.is_boolean(column.type):
        column = column.cast(pa.large_string())
    distinct = pc.unique(column)
    return np.take(_respell(distinct, labels), np.asarray(pc.index_in(column, distinct)))


def _to_categorical(column: Any, labels: Labels | None) -> Any:
    """Keep dictionary-encoded text as codes, which spares an object for each row."""
    used = column.indices.dictionary_encode(null_encoding="encode")
    codes, names = pd.factorize(_respell(column.dictionary.take(used.dictionary), labels))
    return pd.Categorical.from_codes(codes[np.asarray(used.indices)], pd.Index(names, object))


def _respell(distinct: Any, labels: Labels | None) -> Array:
    if len(distinct) > _MAX_SPELLINGS:
        check_class_count(len(distinct))
    index = LabelIndex(labels) if labels else None
    return np.array([_to_label(value, index) for value in distinct.to_pylist()], dtype=object)


def _to_label(value: Any, index: LabelIndex | None) -> Any:
    if isinstance(value, Decimal):
        return as_label(value)
    if not isinstance(value, str):
        return value
    if index is None:
        return tidy(value) or None
    if looks_missing(value) and index.of_value(value) is None:  # R's `NA` is not the class `Na`
        return None
    position = index.of_name(value)
    return tidy(value if position is None else index.labels[position])


def from_one_hot(one_hot: Floats, labels: Sequence[Label] | None) -> Array:
    """Convert shape (rows, classes) to each row's label. By default the labels are 0, 1, …"""
    codes, fault = one_hot_codes(one_hot)
    if fault:
        raise fault
    width = one_hot.shape[1]
    classes = range(width) if labels is None else labels
    if len(classes) != width:
        problem = f"has {width} one-hot values, and there are {len(classes)} classes."
        raise RowError(0, problem, " List every class in ", Arg("labels"), ".")
    return np.array([*classes, None], dtype=object)[codes]


def to_categories(column: Any, *, is_untyped: bool) -> Any:
    """Convert an Arrow column to categories of shape (rows,), with `None` for a missing one."""
    value_type = getattr(column.type, "value_type", column.type)
    if pa.types.is_temporal(value_type) or isinstance(value_type, pa.ExtensionType):
        # Arrow would spell dates, periods and bands in its own way.
        codes, distinct = pd.factorize(decoded(column).to_pandas())
        return np.take(np.array([*distinct, None], dtype=object), np.asarray(codes))
    categories = to_labels(column)
    if is_untyped:
        missing = find_missing_texts(pd.Series(categories).dropna().unique())
        categories[pd.Index(categories).isin(missing)] = None
    return categories


def find_missing_texts(texts: Sequence[str]) -> list[str]:
    """Find the texts that can only mean a missing value: `NA` does among numbers, not words."""
    others = [text for text in texts if not looks_missing(text)]
    if others and all(map(_NUMBER_DATE_OR_BAND.fullmatch, others)):
        return [text for text in texts if looks_missing(text)]
    return [text for text in texts if text in _NEVER_NAMES]


def merge_spellings(names: Any) -> pd.Series:
    """Replace all spellings of one name by the first, and an empty cell by `None`."""
    codes, distinct = pd.factorize(names)
    first_spellings: dict[str, Any] = {"": None}
    merged = [first_spellings.setdefault(spelling_key(name), name) for name in distinct]
    return pd.Series(np.array([*merged, None], dtype=object)[codes], dtype=object)


def to_ids(column: Any, name: str) -> pd.Series:
    """Convert an Arrow column to text, so that a number in one file meets its digits in another."""
    try:
        ids = pc.utf8_trim_whitespace(decoded(column).cast(pa.large_string()))
    except pa.ArrowException:
        raise RowError(0, f"has bytes as its id in column {name!r}. Save ids as text.") from None
    ids = pc.replace_substring_regex(ids, r"^(\d+)\.0$", r"\1")  # pandas, beside a missing value
    first_empty = pc.index(pc.equal(ids.fill_null(""), ""), True).as_py()
    if first_empty >= 0:
        raise RowError(first_empty, f"has no id in column {name!r}. Fill it in.")
    return pd.Series(pd.arrays.ArrowExtensionArray(ids))


def as_stored(column: Any, name: str, file_name: str) -> pd.Series:
    """Wrap an Arrow column for pandas. NumPy's types would round large ids beside a null."""
    if pa.types.is_nested(column.type):
        raise InputError(
            f"{file_name} holds {column.type} in column {name!r}. Name a column with one value in "
            "each row."
        )
    return pd.Series(pd.arrays.ArrowExtensionArray(decoded(column)))


def decoded(column: Any) -> Any:
    """Return the values of an Arrow column, also if it is dictionary-encoded."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
