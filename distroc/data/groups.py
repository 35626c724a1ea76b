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
    """Return the cluster-robust variance of a sum of influences, and its degrees of freedom.

    Both arguments have shape (rows,). The degrees of freedom are Satterthwaite's, so they are few
    where a few groups make most of the variance.
    """
    has_influence = np.bincount(groups, influences != 0) > 0
    squares = np.bincount(groups, influences)[has_influence].astype(np.float64) ** 2
    return spread_of_squares(squares, np.ones(len(squares)))


def spread_of_squares(squares: Floats, copies: Floats) -> tuple[float, float]:
    """Return that spread from the groups' squared influences, each of which occurs so often."""
    n_groups = float(copies.sum())
    if n_groups <= 1:
        return (math.nan if n_groups else 0.0), 1.0
    total = float((copies * squares).sum())
    if total == 0:
        return 0.0, n_groups - 1.0
    variance = total * n_groups / (n_groups - 1)
    unevenness = float((copies * (squares / total) ** 2).sum()) - 1 / n_groups
    return variance, 2 / max(unevenness, 2 / (n_groups - 1))
