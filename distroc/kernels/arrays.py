"""The array types that the package passes around, and tables of counts."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def count_dtype(largest: float, *, weighted: bool) -> np.dtype[Any]:
    """Return the smallest type for counts up to `largest` whose maximum no count can reach."""
    return np.dtype(np.float64) if weighted else np.min_scalar_type(int(largest) + 1)


def widen(counts: Array) -> Array:
    """Return counts in a type that is safe for a user's arithmetic: small unsigned types wrap."""
    return counts if counts.dtype.kind == "f" else counts.astype(np.int64)


def flat_points(counts: Array) -> Array:
    """Reshape counts to (true, pred, point), however many dimensions the points had."""
    return counts.reshape(*counts.shape[:2], -1)


def confusion(codes: Ints, decisions: Ints, weights: Floats | None, n_classes: int) -> Array:
    """Count the confusion matrix, of shape (true, pred)."""
    cells = codes.astype(np.intp) * n_classes + decisions
    counts = np.bincount(cells, weights, minlength=n_classes**2).reshape(n_classes, n_classes)
    return counts if weights is None else counts.astype(np.float64)  # no rows give integers
