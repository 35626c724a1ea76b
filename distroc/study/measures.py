"""The user's own measures: checking them, and applying them to one held-out fold."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from distroc.errors import Arg, InputError, suggestion
from distroc.kernels.arrays import Array, Floats
from distroc.storage.block_writer import RECORDS
from distroc.storage.store import EARLIER, KEPT_SCORES, ROOT
from distroc.study.cells import Cells, reason_of
from distroc.study.cube import ERROR
from distroc.study.functions import fingerprint_and_pickle, unpickle
from distroc.study.selection import RESERVED_NAMES
from distroc.study.spec import KINDS, SCALINGS, MeasureRecord, Spec

Measure: TypeAlias = Callable[[Any, Any, Any], Any]

# A name is also that of a folder in the store, on any system.
_NAME = re.compile(r"[^\W_][\w .@+-]{0,63}(?<![ .])")
_IN_A_STORE = (ERROR, RECORDS, KEPT_SCORES, ROOT)


def with_measures(
    spec: Spec, measures: Mapping[str, Measure] | None, lower_is_better: Mapping[str, bool] | None
) -> tuple[Spec, dict[str, bytes]]:
    """Return the spec with a record of each measure, and the measures pickled, by name."""
    if not isinstance(measures, Mapping | None):
        raise InputError(Arg("measures"), " must map names to functions, like {'f2': f2}.")
    measures = measures or {}
    _check_names(spec, list(measures))
    directions = _checked_directions(lower_is_better, list(measures))
    records = []
    packed = {}
    for name, function in measures.items():
        if not callable(function):
            raise InputError(
                Arg("measures"),
                f" must map names to functions of (y_true, decisions, scores), and {name!r} "
                "does not.",
            )
        try:
            fingerprint, packed[name] = fingerprint_and_pickle(function)
        except Exception as error:  # whatever the user's objects raise as they are pickled
            raise InputError(
                f"the measure {name!r} cannot be sent to the workers: {reason_of(error)}. Make "
                "such an object inside the function."
            ) from None
        direction = directions.get(name)
        records.append(MeasureRecord(name=name, fingerprint=fingerprint, lower_is_better=direction))
    return spec.model_copy(update={"own_measures": records}), packed


def _check_names(spec: Spec, names: list[Any]) -> None:
    block_dims = [dim for kind in KINDS.values() for dim in kind.block_dims]
    taken = {*spec.measures, *spec.axes(), *block_dims, *SCALINGS, *RESERVED_NAMES, *_IN_A_STORE}
    for name in names:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InputError(
                Arg("measures"),
                f" has the name {name!r}. Use up to 64 letters, digits, spaces and the signs "
                "_ . @ + -, and start with a letter or digit.",
            )
        if name.casefold() in taken or name.casefold().startswith(EARLIER):
            raise InputError(
                Arg("measures"), f" has the name {name!r}, which the study uses already. Rename it."
            )
        taken.add(name.casefold())


def _checked_directions(lower_is_better: Any, names: list[str]) -> dict[str, bool]:
    if lower_is_better is None:
        return {}
    is_mapping = isinstance(lower_is_better, Mapping)
    if not is_mapping or not all(isinstance(v, bool | np.bool_) for v in lower_is_better.values()):
        raise InputError(
            Arg("lower_is_better"),
            " must map the names of measures to True or False, like {'f2': False}.",
        )
    for name in lower_is_better:
        if name not in names:
            raise InputError(
                f"a direction is given for {name!r}, which is not among the ",
                Arg("measures"),
                f". {suggestion(name, names) if names else 'Give its function too.'}",
            )
    return {name: bool(is_lower) for name, is_lower in lower_is_better.items()}


class OwnMeasures:
    """The functions, as one task holds them. Each fails alone."""

    def __init__(self, packed: Mapping[str, bytes]) -> None:
        self._packed = packed
        self._functions: dict[str, Measure] = {}

    def __bool__(self) -> bool:
        return bool(self._packed)

    def fill(
        self,
        cells: Cells,
        index: tuple[int, ...],
        y_true: Array,
        decisions: Sequence[Array],
        scores: Floats,
    ) -> None:
        """Compute the measures that one cell lacks, as their means over some rules' decisions.

        `y_true` and each of `decisions` have the shape (N,), and hold the user's labels.
        """
        for name, errors in cells.measure_errors.items():
            if errors[index] == "":
                continue
            try:
                function = self._function(name)
                values = [_evaluate(function, y_true, decided, scores) for decided in decisions]
            except (Exception, SystemExit) as error:
                # scikit-learn and NumPy print the offending rows below the first line.
                errors[index] = reason_of(error).partition("\n")[0]
            else:
                cells.values[name][index] = math.fsum(values) / len(values)
                errors[index] = ""

    def _function(self, name: str) -> Measure:
        if name not in self._functions:
            try:
                self._functions[name] = unpickle(self._packed[name])
            except ModuleNotFoundError as error:
                raise InputError(
                    f"a worker lacks the package {error.name!r}, which this measure needs. Install "
                    "it on the workers, and run the study again."
                ) from None
        return self._functions[name]


def with_class_columns(scores: Floats) -> Floats:
    """Return scores of shape (N, C). One score for two classes is the second's, against 0."""
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] > 1:
        return scores
    return np.column_stack([np.zeros(len(scores)), scores])


def _evaluate(function: Measure, y_true: Array, decisions: Array, scores: Floats) -> float:
    """Call a measure on copies of its arguments, and check what it did."""
    originals = {"y_true": y_true, "decisions": decisions, "scores": scores}
    copies = [array.copy() for array in originals.values()]
    value = function(*copies)
    for (name, original), copy in zip(originals.items(), copies, strict=True):
        if not np.array_equal(original, copy):
            raise InputError(f"it changed its argument {name}. Let it work on a copy.")

    if getattr(value, "shape", None) == ():
        value = value.item()
    if not isinstance(value, Real | Decimal):
        # The value itself is not shown, since it may hold rows.
        raise InputError(f"it returned a {type(value).__name__}, and must return one number.")
    if not math.isfinite(value):
        raise InputError(f"it returned {float(value)}, and must return a finite number.")
    return float(value)
