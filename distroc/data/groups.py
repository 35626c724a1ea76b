"""Rows that depend on each other, such as one patient's, and the error of a sum over them."""

import math
from typing import Any

import numpy as np

from distroc.data.containers import as_column
from distroc.data.rows import factorize
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Floats, Ints
from distroc.parallel import is_lazy


def group_codes(groups: Any, n_read: int, used: Ints) -> Ints:
    """Of the rows at the places `used`, among the `n_read` that the user gave."""
    column = as_column(groups, "groups")
    codes = factorize(column.compute() if is_lazy(column) else column)[0]
    if len(codes) != n_read:
        raise InputError(
            f"groups has {len(codes):,} rows, and the scores {n_read:,}. Give one for each."
        )
    if (codes := codes[used]).min(initial=0) < 0:
        raise InputError(Arg("groups"), " has missing values. Give such a row a group of its own.")
    return codes


def spread_over_groups(influences: Floats, groups: Ints) -> tuple[float, float]:
    """The variance of an estimate to which each row adds its influence; and degrees of freedom.

    Those are Satterthwaite's, so they are few where a few groups make most of the variance.
    """
    sums = np.bincount(groups, influences)[np.bincount(groups, influences != 0) > 0]
    if (n := len(sums)) < 2:
        return (math.nan if n else 0.0), 1.0
    squares = sums**2
    if not (total := float(squares.sum())):
        return 0.0, n - 1.0
    unevenness = float(((squares / total) ** 2).sum()) - 1 / n
    return total * n / (n - 1), 2 / max(unevenness, 2 / (n - 1))
