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
TELLING_ROWS = 10  # fewer whole numbers often differ by chance


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def may_identify_rows(values: Floats) -> bool:
    """Whether each row has another whole number."""
    return len(values) >= TELLING_ROWS and all(
        np.isfinite(part).all() and (part == part.round()).all() and _are_distinct(part)
        for part in (values[:TELLING_ROWS], values)  # the first few settle most columns
    )


def may_be_decisions(values: Floats) -> bool:
    """Whether they are only 0 and 1, as a model's predicted classes are."""
    return len(values) >= TELLING_ROWS and bool(np.isin(values, (0, 1)).all())


def numbers_rows(values: Floats) -> bool:
    """Tell whether they are consecutive whole numbers, in any order."""
    return may_identify_rows(values) and bool(np.ptp(values) == len(values) - 1)


def _are_distinct(values: Floats) -> bool:
    return len(np.unique(values)) == len(values)
