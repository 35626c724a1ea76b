"""Tells the columns that only number or label the rows from those that measure something."""

import re

import numpy as np

from distroc.kernels.arrays import Floats

# Not `risk_index`, which is a measurement.
_IDENTIFIER = re.compile(
    r"""
      (?i: (.*[\W_])? (id|idx|uuid) | id[\W_].* )
    | .*[a-z] (Id|ID)
    | (?i: index | \.? row [\W_]? (id|index|names?|no|nr|num|number)? )
    | level_\d+
    """,
    re.VERBOSE,
)
MIN_ROWS_TO_JUDGE = 10  # fewer values often show a pattern by chance


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def may_identify_rows(values: Floats) -> bool:
    """Tell whether each row has another whole number."""
    if len(values) < MIN_ROWS_TO_JUDGE:
        return False
    first_values = values[:MIN_ROWS_TO_JUDGE]  # they settle most columns quickly
    return _are_distinct_integers(first_values) and _are_distinct_integers(values)


def are_row_numbers(values: Floats) -> bool:
    """Tell whether the values are consecutive whole numbers, in any order."""
    return may_identify_rows(values) and bool(np.ptp(values) == len(values) - 1)


def may_be_decisions(values: Floats) -> bool:
    """Tell whether the values are only 0 and 1, as a model's predicted classes are."""
    return len(values) >= MIN_ROWS_TO_JUDGE and bool(np.isin(values, (0, 1)).all())


def _are_distinct_integers(values: Floats) -> bool:
    are_integers = np.isfinite(values).all() and (values == values.round()).all()
    return bool(are_integers) and len(np.unique(values)) == len(values)
