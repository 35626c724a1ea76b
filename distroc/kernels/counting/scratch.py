"""Arrays for kernels to work in. To allocate them inside a kernel would be slow to compile."""

import math

import numpy as np
from numpy.typing import DTypeLike

from distroc.kernels.arrays import Array

_CACHE_LINE = 64  # bytes


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float64) -> Array:
    """Return zeros that start on a cache line, so that no vector straddles two lines."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)
