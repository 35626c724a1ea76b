"""Rows that depend on each other, such as one patient's, and the error of a sum over them."""

import math
from typing import Any

import numpy as np

from distroc.data.deferred import pd
from distroc.data.readers import factorize
from distroc.kernels.arrays import Floats, Ints

NO_GROUP = np.iinfo(np.int64).min


def group_keys(column: Any) -> Ints:
    """Return an int64 for each row that depends on its value alone, so that shards agree.

    A whole number is its own key, whatever its type. Any other value's is a hash of its text.
    """
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
        return np.asarray(column).astype(np.int64)
    indices, distinct = factorize(column, "groups")
    distinct = [value.item() if isinstance(value, np.number) else value for value in distinct]
    texts = np.array([str(value) for value in distinct], dtype=object)
    keys = pd.util.hash_array(texts, categorize=False).view(np.int64)
    for place, value in enumerate(distinct):
        if isinstance(value, int | float) and abs(value) < 2**63 and value % 1 == 0:
            keys[place] = int(value)
    return np.append(keys, NO_GROUP)[indices]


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
