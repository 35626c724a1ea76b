"""Grouping rows by a small whole number, such as their class."""

import numpy as np

from distroc.kernels.arrays import Ints


def order_by(codes: Ints, n_codes: int) -> Ints:
    """Return the stable order of codes below `n_codes`. Up to 16 bits sort in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(n_codes - 1)), kind="stable")
