"""Gives each column of `by` one type for the whole table, and converts its cells to that type."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distroc.errors import Arg, InputError, RowError, listing
from distroc.io.row_columns import decoded, find_missing_texts

_TEXT = pa.large_string()
_ISO_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_MAX_EXACT_FLOAT = 2.0**53


@dataclass(frozen=True)
class KeyType:
    """The Arrow type of a key's values, which is the same in every file and every task."""

    arrow_type: Any
    is_untyped: bool = False  # whether the format can hold the key only as text
    missing_texts: tuple[str, ...] = ("",)

    @classmethod
    def of_texts(cls, texts: Any) -> "KeyType":
        """Take a column of text for integers, dates or times if all of its values are such."""
        distinct = pc.unique(_trimmed(texts)).drop_null()
        missing_texts = ("", *find_missing_texts(distinct.to_pylist()))
        values = _without(distinct, missing_texts).drop_null()
        return cls(_type_of_texts(values), True, missing_texts)

    @classmethod
    def of_stored(cls, types: Iterable[Any], name: str, table_name: str) -> "KeyType":
        """Find the type that holds a column's values, given its type in each file."""
        distinct = list(dict.fromkeys(map(_comparable, types)))
        if any(map(pa.types.is_nested, distinct)):
            raise InputError(
                f"{table_name} holds {distinct[0]} in column {name!r}. ",
                Arg("by"),
                " needs a column with one value in each row.",
            )
        schemas = [pa.schema({name: arrow_type}) for arrow_type in distinct]
        try:
            (common,) = pa.unify_schemas(schemas, promote_options="permissive").types
        except pa.ArrowException:
            raise InputError(
                f"the files of {table_name} hold {listing(map(str, distinct))} in column "
                f"{name!r}. Save it with one type in all of them."
            ) from None
        return cls(_TEXT if pa.types.is_null(common) else common)

    def convert(self, column: Any, name: str) -> pd.Series:
        """Convert an Arrow column to keys of shape (rows,), with no Python object for a row."""
        column = decoded(column)
        if isinstance(self.arrow_type, pa.ExtensionType):  # pandas' periods and bands
            return pd.Series(column.to_pandas())
        try:
            if self.is_untyped:
                column = _without(_trimmed(column), self.missing_texts)
            column = column.cast(self.arrow_type)
        except pa.ArrowException as error:
            raise RowError(
                0,
                f"or a later row has a value in column {name!r} that cannot be a key: {error}. "
                "Save the column as text, whole numbers or dates.",
            ) from None
        if self.arrow_type == _TEXT:
            column = _without(column, self.missing_texts)
        elif pa.types.is_floating(self.arrow_type):
            column = _checked_floats(column, name)
        return pd.Series(pd.arrays.ArrowExtensionArray(column))


def _trimmed(texts: Any) -> Any:
    return pc.utf8_trim_whitespace(texts.cast(_TEXT))


def _without(texts: Any, missing_texts: Iterable[str]) -> Any:
    """Replace the texts that stand for a missing value by nulls."""
    is_missing = pc.is_in(texts, pa.array(missing_texts, _TEXT))
    return pc.if_else(is_missing, None, texts) if pc.any(is_missing).as_py() else texts


def _type_of_texts(texts: Any) -> Any:
    integers = _try_cast(texts, pa.int64())
    # Only integers that are written plainly count, so that `01` and `1` are never merged.
    if integers is not None and integers.cast(_TEXT).equals(texts):
        return pa.int64()
    for arrow_type in _ISO_TYPES:
        if _try_cast(texts, arrow_type) is not None:
            return arrow_type
    return _TEXT


def _try_cast(texts: Any, arrow_type: Any) -> Any:
    try:
        return texts.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def _comparable(arrow_type: Any) -> Any:
    """Return the type in which the values of a stored type are compared and sorted."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if pa.types.is_decimal(arrow_type):  # as databases save their integers
        is_small_integer = arrow_type.scale == 0 and arrow_type.precision <= 18
        return pa.int64() if is_small_integer else _TEXT
    if arrow_type in (pa.string(), pa.string_view(), pa.binary(), pa.large_binary()):
        return _TEXT
    return arrow_type


def _checked_floats(column: Any, name: str) -> Any:
    """Make NaN a missing key, and refuse numbers so large that they may be rounded ids."""
    is_rounded = pc.and_(pc.is_finite(column), pc.greater_equal(pc.abs(column), _MAX_EXACT_FLOAT))
    first_rounded = pc.index(is_rounded, True).as_py()
    if first_rounded >= 0:
        raise RowError(
            first_rounded,
            f"has {column[first_rounded].as_py()} in column {name!r}, a floating-point number so "
            "large that several ids may have been rounded to it. Save ids as text.",
        )
    without_negative_zero = pc.add(column, pa.scalar(0, column.type))
    return pc.if_else(pc.is_nan(column), None, without_negative_zero)
