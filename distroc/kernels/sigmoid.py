"""The logistic function, in a form that vectorises. A call to `exp` would not."""

from distroc.kernels.arrays import Floats
from distroc.kernels.compile import fusing_kernel


@fusing_kernel
def sigmoid_in_place(values: Floats, bias: Floats, origin: Floats) -> None:
    """1 / (1 + exp(−(values + bias))) − origin, to within 10⁻¹⁴, for values over (row, unit).

    exp(z) is the 64th power of exp(z/64), which is a ratio of two polynomials (Padé's [6/6]).
    """
    for row in range(len(values)):
        for unit in range(len(bias)):
            z = values[row, unit] + bias[unit]
            r = (40.0 if z > 40 else -40.0 if z < -40 else z) * (1 / 64)
            square = r * r
            even = 1 + square * (5 / 44 + square * (1 / 792 + square * (1 / 665280)))
            odd = r * (1 / 2 + square * (1 / 66 + square * (1 / 15840)))
            up, down = even + odd, even - odd
            for _ in range(6):
                up, down = up * up, down * down
            values[row, unit] = up / (up + down) - origin[unit]
