"""numba and NumPy on plain arrays."""
