"""The logistic function, in a form that vectorises. A call to `exp` would not."""

from distroc.kernels.arrays import Floats
from distroc.kernels.compile import fusing_kernel


@fusing_kernel
def sigmoid_in_place(values: Floats, bias: Floats, origin: Floats) -> None:
    """Replace values, of shape (row, unit), by sigmoid(values + bias) − origin, to 10⁻¹⁴.

    exp(z) is the 8th power of exp(z/8), which is a ratio of two polynomials (Padé's [6/6]).
    That ratio errs more as |z| grows, but the sigmoid flattens faster.
    """
    for row in range(len(values)):
        for unit in range(len(bias)):
            z = values[row, unit] + bias[unit]
            if z > 40:
                z = 40.0
            elif z < -40:
                z = -40.0
            r = z * (1 / 8)
            square = r * r
            even = 1 + square * (5 / 44 + square * (1 / 792 + square * (1 / 665280)))
            odd = r * (1 / 2 + square * (1 / 66 + square * (1 / 15840)))
            up = even + odd
            down = even - odd
            for _ in range(3):
                up = up * up
                down = down * down
            values[row, unit] = up / (up + down) - origin[unit]
