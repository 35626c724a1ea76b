"""A reader for each named column that a row may have beside its label and its scores.

To add a column, write its reader and list it in `READERS`. It then arrives in `Rows.columns`, and
is aligned, sharded, dropped, sampled and split together with the rest of its row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.containers import to_floats
from distroc.data.deferred import pd
from distroc.data.segments import SegmentIndex, segment_name
from distroc.errors import InputError, RowError, listing
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.limits import MAX_AMOUNT

if TYPE_CHECKING:
    from distroc.data.rows import RowFormat

MISSING = -1


@dataclass(frozen=True)
class Reading:
    """One column as numbers that share no memory with the input."""

    values: Array  # (rows,)
    missing: Bools  # (rows,): the empty cells, which are dropped or refused
    fault: RowError | None = None  # the first cell that is filled but wrong
    lacks: str = ""  # of a reading of several columns: the one whose cell is the first empty one


def read_weights(column: Any, _: "RowFormat") -> Reading:
    weights = to_floats(column, "sample_weight").copy()
    missing = np.isnan(weights)
    return Reading(weights, missing, weight_fault(np.where(missing, 0, weights)))


def read_amounts(column: Any, _: "RowFormat") -> Reading:
    amounts = to_floats(column, "amount").copy()
    wrong = (amounts < 0) | (amounts > MAX_AMOUNT)
    fault = None
    if wrong.any():
        problem = f"has the amount {amounts[wrong.argmax()]}."
        fault = first_fault(wrong, "amount", f"{problem} Give a number from 0 to {MAX_AMOUNT:g}.")
    return Reading(amounts, np.isnan(amounts), fault)


def read_segments(column: Any, row_format: "RowFormat") -> Reading:
    """Number the segments as the format does. An unknown one gets the next number."""
    indices, distinct = factorize(column, "segment")
    index = SegmentIndex(row_format.segments)
    unknown = len(row_format.segments)
    known = [unknown if code is None else code for code in map(index.of_value, distinct)]
    codes = np.array([*known, MISSING], np.int32)[indices]
    unseen = codes == unknown
    fault = None
    if unseen.any() and not row_format.lenient:
        name = segment_name(distinct[indices[unseen.argmax()]])
        problem = f"has the segment {name!r}, which the rule has not seen."
        fault = first_fault(
            unseen, "segment", f"{problem} It knows {listing(row_format.segments)}."
        )
    return Reading(codes, codes == MISSING, fault)


READERS: dict[str, Callable[[Any, "RowFormat"], Reading]] = {
    "sample_weight": read_weights,
    "segment": read_segments,
    "amount": read_amounts,
}


def factorize(column: Any, argument: str = "y_true") -> tuple[Ints, list[Any]]:
    """Return each row's index into the distinct values, or `MISSING`; and those values."""
    try:
        indices, distinct = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"{argument} holds lists or other containers. Give one label a row."
        ) from None
    if distinct.dtype.kind in "mM":  # NumPy would give nanoseconds as integers
        distinct = pd.Index(distinct)
    return indices, distinct.tolist()


def weight_fault(weights: Floats | None) -> RowError | None:
    """Return an error about the first weight that is negative or not finite, if any."""
    if weights is None:
        return None
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if not wrong.any():
        return None
    problem = f"has the sample_weight {weights[wrong.argmax()]}."
    return first_fault(wrong, "sample_weight", f"{problem} Make it finite and not negative.")


def first_fault(wrong: Any, argument: str, *problem: object) -> RowError | None:
    """Return an error about the first row that is `wrong`, if there is one."""
    return RowError(int(wrong.argmax()), *problem, argument=argument) if wrong.any() else None
