"""Turns a user's coordinates into arrays that Zarr holds and xarray decodes, and back again."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from distroc.errors import InputError
from distroc.kernels.arrays import Array
from distroc.storage.location import is_marker
from distroc.storage.store import EARLIER, ROOT

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# What would leave the folder, pass for a lease or for Zarr's own file, or fail on some disk.
_UNSAFE_NAME = re.compile(
    rf'^(\.|__|$|{EARLIER}\d+$|{re.escape(ROOT)}$)|[/\\:*?"<>|\x00-\x1f\ud800-\udfff]|[. ]$',
    re.IGNORECASE,
)
_MAX_NAME_BYTES = 200


def check_names(names: Iterable[Any], taken: Iterable[str]) -> None:
    """Refuse a coordinate whose name cannot be a folder of its own, beside those in `taken`."""
    used = {name.casefold() for name in taken}  # some disks ignore the case of letters
    for name in names:
        is_safe = isinstance(name, str) and not _UNSAFE_NAME.search(name) and not is_marker(name)
        if not is_safe or len(name.encode()) > _MAX_NAME_BYTES:
            raise InputError(
                f"the coordinate {name!r} cannot be stored, since it would be a folder of that "
                "name. Rename it, with letters, digits and underscores."
            )
        if name.casefold() in used:
            raise InputError(
                f"the coordinate {name!r} has a name that the store uses already. Rename it."
            )
        used.add(name.casefold())


@dataclass(frozen=True)
class Encoded:
    """A coordinate as a store holds it."""

    dtype: str  # as pandas names it, or "text"
    values: Array  # numbers, text, or times in the units that `attributes` names
    attributes: dict[str, str]  # those of the CF conventions, for times
    right_edges: Array | None = None  # of intervals, whose left edges are the values


def encode(name: str, index: pd.Index) -> Encoded:
    """Encode a coordinate's values, or refuse them if they would not come back as they are."""
    index = plain_index(index)
    if index.inferred_type == "string" and not index.hasnans:
        return Encoded("text", index.to_numpy(object), {})
    try:
        encoded = _encode(index)
        if decode(encoded.dtype, encoded.values, encoded.right_edges).equals(index):
            return encoded
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"the coordinate {name!r} cannot be stored, since it holds values such as {index[0]!r} "
        f"({index.dtype}). Convert them all to numbers, to text or to pandas' dates."
    )


def plain_index(index: pd.Index) -> pd.Index:
    """Give values the type in which they are stored. Integers get room for later, larger ones."""
    if isinstance(index, pd.MultiIndex):
        return index.to_flat_index()  # tuples, which are refused
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(list(index))
    index = index.infer_objects()
    if index.inferred_type == "date":
        return pd.DatetimeIndex(index)
    if index.inferred_type == "string":
        return pd.Index(index, dtype=object)
    if index.dtype.kind in "iu" and not index.hasnans and index.max() < 2**63:
        return index.astype(np.int64)
    return index


def _encode(index: pd.Index) -> Encoded:
    dtype = str(index.dtype)
    if isinstance(index, pd.IntervalIndex):
        left = _encode(index.left)
        return Encoded(dtype, left.values, left.attributes, _encode(index.right).values)
    if isinstance(index, pd.PeriodIndex):
        starts = _encode(index.to_timestamp().as_unit("us"))
        return Encoded(dtype, starts.values, starts.attributes)
    if isinstance(index, pd.DatetimeIndex):
        units = f"{_UNITS[index.unit]} since 1970-01-01"
        in_utc = index if index.tz is None else index.tz_convert(None)
        ticks = in_utc.to_numpy().view(np.int64)
        return Encoded(dtype, ticks, {"units": units, "calendar": "proleptic_gregorian"})
    if isinstance(index, pd.TimedeltaIndex):
        attributes = {"units": _UNITS[index.unit], "dtype": dtype}
        return Encoded(dtype, index.to_numpy().view(np.int64), attributes)
    values = index.to_numpy()
    if values.dtype.kind not in "biuf":
        raise TypeError(dtype)
    return Encoded(str(values.dtype), values, {})


def decode(dtype: str, values: Array, right_edges: Array | None = None) -> pd.Index:
    """Rebuild a coordinate from the flat arrays that `encode` gave."""
    if dtype == "text":
        return pd.Index(values, dtype=object)
    return _decode(pd.api.types.pandas_dtype(dtype), values, right_edges)


def _decode(dtype: Any, values: Any, right_edges: Array | None = None) -> pd.Index:
    if isinstance(dtype, pd.IntervalDtype):
        left = _decode(dtype.subtype, values)
        right = _decode(dtype.subtype, right_edges)
        return pd.IntervalIndex.from_arrays(left, right, closed=dtype.closed)
    if isinstance(dtype, pd.PeriodDtype):
        return pd.PeriodIndex(values.view("datetime64[us]"), dtype=dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        times = pd.DatetimeIndex(values.view(f"datetime64[{dtype.unit}]"))
        return times.tz_localize("UTC").tz_convert(dtype.tz)
    return pd.Index(values.view(dtype))


def converted(name: str, index: pd.Index, stored: pd.Index) -> pd.Index:
    """Convert new values to the type of a stored coordinate, or refuse if that changes them."""
    index = plain_index(index)
    if _family(index) == _family(stored):
        try:
            result = index.astype(stored.dtype)
            if result.astype(index.dtype).equals(index):
                return result
        except (TypeError, ValueError):
            pass
    raise InputError(
        f"the coordinate {name!r} has values such as {index[0]!r} ({index.dtype}), but the store "
        f"has {stored[0]!r} ({stored.dtype}). Convert them to the store's type."
    )


def _family(index: pd.Index) -> str:
    """Name the types that stand for the same values, if less or more precisely."""
    if isinstance(index, pd.IntervalIndex):
        return f"intervals of {_family(index.left)}, closed {index.closed}"
    if isinstance(index, pd.DatetimeIndex):
        return "times" if index.tz is None else "times with a zone"
    if index.dtype.kind in "iuf":
        return "numbers"
    return str(index.dtype) if isinstance(index, pd.PeriodIndex) else index.inferred_type
