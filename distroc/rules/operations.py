"""What a language must be able to say, so that any rule can be exported to it."""

from typing import Any, Protocol

from distroc.kernels.arrays import Floats


class Operations(Protocol):
    """Each operation takes and returns the language's handle on one row's vector of values."""

    def plus(self, values: Any, numbers: Floats | float) -> Any:
        """Add one constant to all values, or one to each."""

    def times(self, values: Any, numbers: Floats | float) -> Any:
        """Multiply all values by one constant, or each by its own."""

    def add(self, values: Any, others: Any) -> Any:
        """Add two vectors of the same length."""

    def times_amount(self, values: Any) -> Any:
        """Multiply all values by the row's amount."""

    def product(self, values: Any, matrix: Floats) -> Any:
        """Compute `values @ matrix`. A matrix of shape (segments, m, n) is indexed by segment."""

    def log(self, values: Any) -> Any:
        """Take natural logarithms. The logarithm of 0 lies below all others."""

    def centred(self, values: Any) -> Any:
        """Subtract the highest value, without overflow. Equal infinite maxima all become 0."""

    def softmax(self, values: Any) -> Any:
        """Compute the softmax of values whose highest is 0."""

    def argmax(self, values: Any) -> Any:
        """Return the index of the highest value. The first wins a tie."""

    def bucketize(self, values: Any, thresholds: Floats) -> Any:
        """Count the thresholds that lie below the row's single value."""
