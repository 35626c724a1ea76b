"""The cells of one block of a study, while a task fills them in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.errors import DistrocError
from distroc.kernels.arrays import Array, Bools, Floats
from distroc.study.spec import Spec

NOT_RUN = "not run"
_MOST_ERROR_LENGTH = 400
_OF_A_MEASURE = "measures["  # starts the stored error of a cell in which only measures failed


def reason_of(error: BaseException) -> str:
    kind = "" if isinstance(error, DistrocError) else f"{type(error).__name__}: "
    return f"{kind}{error}"[:_MOST_ERROR_LENGTH]


@dataclass
class Cells:
    """The results within one block, over its other dimensions. What is done has an empty error.

    The study's own variables succeed or fail together, and each of the user's measures alone.
    """

    values: dict[str, Floats]
    errors: Array
    measure_errors: dict[str, Array]

    @classmethod
    def blank(cls, spec: Spec) -> Cells:
        shape = [len(axis) for dim, axis in spec.axes().items() if dim not in spec.block_dims]
        values = {name: np.full(shape, np.nan) for name in spec.variables}
        errors = np.full(shape, NOT_RUN, dtype=object)
        return cls(values, errors, {measure.name: errors.copy() for measure in spec.own_measures})

    def errors_of(self, name: str) -> Array:
        return self.measure_errors.get(name, self.errors)

    def done(self, index: Any = ...) -> Bools:
        """Mark the cells that have every variable."""
        every_error = (self.errors, *self.measure_errors.values())
        return np.asarray(np.all([errors[index] == "" for errors in every_error], axis=0))

    def is_done(self, index: Any = ...) -> bool:
        return bool(self.done(index).all())

    def put(self, index: Any, values: Mapping[str, Any]) -> None:
        """Record all of the study's own variables, and any measures. What is done already stays."""
        for name, array in self.values.items():
            if name in values or name not in self.measure_errors:
                is_done = self.errors_of(name)[index] == ""
                array[index] = np.where(is_done, array[index], values[name])
        self.errors[index] = ""
        for name in self.measure_errors.keys() & values.keys():
            self.measure_errors[name][index] = ""

    @contextmanager
    def attempt(self, index: Any = ...) -> Iterator[None]:
        """Catch any error, and record it for whatever these cells still lack."""
        try:
            yield
        except Exception as error:
            for errors in (self.errors, *self.measure_errors.values()):
                errors[index] = np.where(errors[index] == "", "", reason_of(error)).tolist()

    def stored_errors(self) -> Array:
        """Return one text for each cell: its error, or else a line for each measure that failed."""
        texts = self.errors.copy()
        for name, errors in self.measure_errors.items():
            has_failed = (self.errors == "") & (errors != "")
            texts[has_failed & (texts != "")] += "\n"
            texts[has_failed] += f"{_OF_A_MEASURE}{name!r}]: " + errors[has_failed]
        return texts

    def restore(self, values: Mapping[str, Floats], stored_errors: Array) -> None:
        """Take the values and the `stored_errors` that an earlier run wrote."""
        starts = stored_errors.astype(f"U{len(_OF_A_MEASURE)}")
        lacks_measures = starts == _OF_A_MEASURE
        self.errors[...] = np.where(lacks_measures, "", stored_errors)
        for name, stored in values.items():
            # A killed retry may have written only its values.
            self.values[name][...] = np.where(self.errors == "", stored, np.nan)
        for name, errors in self.measure_errors.items():
            has_value = ~np.isnan(self.values[name])
            errors[...] = np.where(has_value, "", stored_errors)
