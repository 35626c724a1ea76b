"""One block of a study's cube, in which a cell may fail without harm to the others."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.errors import DistrocError
from distroc.kernels.arrays import Array, Floats
from distroc.study.spec import Spec

NOT_RUN = "not run"
_MOST_ERROR_LENGTH = 400


@dataclass
class Cells:
    """Over the dimensions that are not the blocks'. A cell is done when its error is empty."""

    values: dict[str, Floats]
    errors: Array

    @classmethod
    def blank(cls, spec: Spec) -> "Cells":
        shape = [len(own) for dim, own in spec.axes().items() if dim not in spec.block_dims]
        values = {name: np.full(shape, np.nan) for name in spec.variables}
        return cls(values, np.full(shape, NOT_RUN, dtype=object))

    def is_done(self, index: Any = ...) -> bool:
        return not np.any(self.errors[index] != "")

    def put(self, index: Any, values: Mapping[str, Any]) -> None:
        for name, own in self.values.items():
            own[index] = values[name]
        self.errors[index] = ""

    @contextmanager
    def attempt(self, index: Any = ...) -> Iterator[None]:
        """An error inside is recorded in those of these cells that are not done."""
        try:
            yield
        except Exception as error:
            kind = "" if isinstance(error, DistrocError) else f"{type(error).__name__}: "
            message = f"{kind}{error}"[:_MOST_ERROR_LENGTH]
            self.errors[index] = np.where(self.errors[index] == "", "", message).tolist()
