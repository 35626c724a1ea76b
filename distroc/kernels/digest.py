"""A digest of rows that adds over shards, so that it ignores how they were split."""

import numpy as np

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import starts_in_python


def digest_rows(codes: Ints, values: Floats, weights: Floats | None) -> Array:
    """Hash each row twice, and return the two sums over the rows, modulo 2⁶⁴."""
    digest: Array = digest_slices(codes, values, weights, np.zeros(len(codes), np.intp), 1)[0]
    return digest


def digest_slices(
    codes: Ints, values: Floats, weights: Floats | None, slices: Ints, n_slices: int
) -> Array:
    """Return the digest of each slice's rows, of shape (n_slices, 2)."""
    columns = values[:, None] if values.ndim == 1 else values
    weight_bits = (np.empty(0) if weights is None else weights).view(np.uint64)
    value_bits = np.ascontiguousarray(columns).view(np.uint64)
    return _digest(codes, value_bits, weight_bits, slices, n_slices)


@helper
def _mix(state: np.uint64) -> np.uint64:
    """Scramble 64 bits with the output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@starts_in_python(lambda codes, value_bits: 8 * (len(codes) + value_bits.size))
@kernel
def _digest(
    codes: Ints, value_bits: Array, weight_bits: Array, slices: Ints, n_slices: int
) -> Array:
    sums = np.zeros((n_slices, 2), np.uint64)
    for row in range(len(codes)):
        for lane in range(2):
            state = _mix(np.uint64(2 * np.int64(codes[row]) + lane + 1))
            for column in range(value_bits.shape[1]):
                state = _mix(state ^ value_bits[row, column])
            if len(weight_bits):
                state = _mix(state ^ weight_bits[row])
            sums[slices[row], lane] += state
    return sums
