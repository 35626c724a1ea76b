"""What a language must be able to say, so that any rule can be exported to it."""

from typing import Any, Protocol

from distroc.kernels.arrays import Floats


class Operations(Protocol):
    """Each takes and gives the language's name for a row's values. Numbers broadcast over those."""

    def plus(self, values: Any, numbers: Floats | float) -> Any: ...

    def times(self, values: Any, numbers: Floats | float) -> Any: ...

    def add(self, values: Any, others: Any) -> Any: ...

    def times_amount(self, values: Any) -> Any: ...

    def product(self, values: Any, matrix: Floats) -> Any:
        """values @ matrix. Of several matrices, that of the row's segment."""

    def log(self, values: Any) -> Any:
        """That of 0 lies below all others."""

    def centred(self, values: Any) -> Any:
        """Less the highest, without overflow. Infinities that are highest together tie at 0."""

    def softmax(self, values: Any) -> Any:
        """Of values whose highest is 0."""

    def argmax(self, values: Any) -> Any:
        """The first of the highest."""

    def bucketize(self, values: Any, thresholds: Floats) -> Any:
        """The number of thresholds below the one value."""
