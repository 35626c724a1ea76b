"""One shard of rows, checked and converted to the arrays that the kernels take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from distroc.data.containers import to_floats
from distroc.data.kinds import ScoreKind
from distroc.data.labels import LabelIndex, Labels
from distroc.errors import Arg, InputError, Message, RowError, listing
from distroc.kernels.arrays import Array, Bools, Floats, Ints

if TYPE_CHECKING:
    from distroc.kernels.counting.points import Counter

MISSING = -1
_DROP_HINT = Message("Fill it in, or leave such rows out with ", Arg("missing", "drop"), ".")


@dataclass(frozen=True)
class Rows:
    codes: Ints  # each row's true class, as an index into the labels
    values: Array  # (rows, classes), or (rows,) for a marker
    weights: Floats | None
    columns: Mapping[str, Array] = field(default_factory=dict)  # further values of each row

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        weights = [part.weights for part in parts if part.weights is not None]
        return cls(
            np.concatenate([part.codes for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate(weights) if weights else None,
            {name: np.concatenate([p.columns[name] for p in parts]) for name in parts[0].columns},
        )

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Bools | Ints) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Rows(self.codes[rows], self.values[rows], weights, columns)

    def with_columns(self, **columns: Array) -> "Rows":
        return replace(self, columns={**self.columns, **columns})

    @property
    def origins(self) -> Ints:
        """Each row's place among those that were read, of which some may have been left out."""
        return self.columns["origin"] if "origin" in self.columns else np.arange(len(self))

    def with_origins(self, start: int = 0) -> "Rows":
        return self.with_columns(origin=self.origins + start)

    @property
    def frequencies(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def reordered(self, order: list[int]) -> "Rows":
        """The same rows, with the class at `order[k]` as class k."""
        codes = np.argsort(order).astype(self.codes.dtype)[self.codes]
        return replace(self, codes=codes, values=self.values.take(order, axis=1))

    def counter(self, kind: ScoreKind, n_classes: int) -> "Counter":
        from distroc.kernels.counting.points import Counter

        values = kind.signed(self.values)
        return Counter.of(self.codes, values, self.weights, n_classes, kind.multiplies)

    def __sizeof__(self) -> int:
        """Dask's workers manage their memory by this."""
        arrays = (self.codes, self.values, self.weights, *self.columns.values())
        return sum(array.nbytes for array in arrays if array is not None)


@dataclass(frozen=True)
class RowFormat:
    """How to read raw rows."""

    labels: Labels
    kind: ScoreKind
    names: Sequence[object] | None  # of the score columns, for messages
    drop_missing: bool = False

    def convert(self, y_true: Any, y_score: Any, sample_weight: Any) -> Rows:
        """Checked rows that share no memory with the input. An error names the first bad row."""
        check_lengths(y_true=y_true, y_score=y_score, sample_weight=sample_weight)
        codes, unknown = encode(y_true, self.labels)
        raw = to_floats(y_score, "y_score")
        weights = None if sample_weight is None else to_floats(sample_weight, "sample_weight")
        missing = codes == MISSING
        faults = [unknown, self._value_fault(raw), weight_fault(weights)]
        if not self.drop_missing:
            faults += [first_fault(missing, "y_true", "has no label. ", _DROP_HINT)]
            faults += [self._missing_fault(raw, _DROP_HINT)]
        raise_first(faults)
        rows = Rows(codes, self._widen(raw), None if weights is None else weights.copy())
        if self.drop_missing:
            return rows.with_origins()[~(missing | np.isnan(_as_columns(raw)).any(axis=1))]
        return rows

    def convert_scores(self, y_score: Any) -> Rows:
        """Checked rows without labels, for a decision."""
        raw = to_floats(y_score, "y_score")
        hint = "Fill it in, or leave the row out."
        raise_first([self._value_fault(raw), self._missing_fault(raw, hint)])
        return Rows(np.full(len(raw), MISSING, np.int8), self._widen(raw), None)

    def _widen(self, raw: Floats) -> Floats:
        """A column per class, also where one column scored the second class."""
        if not self.kind.has_columns:
            return raw.reshape(-1).copy()
        if _as_columns(raw).shape[1] > 1:
            return np.array(raw, order="C")
        second = raw.reshape(-1)
        return np.column_stack([self.kind.other_column(second), second])

    def _cell_fault(self, raw: Floats, wrong: Bools, what: str, *remedy: object) -> RowError | None:
        if not wrong.any():
            return None
        row, column = np.argwhere(_as_columns(wrong))[0].tolist()
        place = f" in column {self.names[column]!r}" if self.names else ""
        place = place or (f" in column {column}" if raw.ndim == 2 else "")
        value = _as_columns(raw)[row, column]
        return RowError(
            row, f"has {what} ({'NaN' if np.isnan(value) else value}){place}. ", *remedy
        )

    def _missing_fault(self, raw: Floats, remedy: object) -> RowError | None:
        return self._cell_fault(raw, np.isnan(raw), "a missing score", remedy)

    def _value_fault(self, raw: Floats) -> RowError | None:
        if not self.kind.multiplies:
            return None
        lone = _as_columns(raw).shape[1] == 1
        return self._cell_fault(
            raw,
            (raw < 0) | (raw > 1 if lone else raw == np.inf),
            "a score that is not a probability",
            "For logits, log-probabilities or decision values, use ",
            Arg("kind", "logit"),
            ".",
        )


def _as_columns(array: Any) -> Any:
    return array[:, None] if array.ndim == 1 else array


def check_lengths(**arguments: Any) -> None:
    lengths = {name: len(value) for name, value in arguments.items() if value is not None}
    if len(set(lengths.values())) > 1:
        described = ", ".join(f"{name} has {length:,} rows" for name, length in lengths.items())
        raise InputError(
            f"the lengths differ: {described}. Give one row for each sample in all of them, and "
            "give Dask frames the same partitions."
        )


def factorize(y_true: Any) -> tuple[Ints, list[Any]]:
    """Each row's index into the distinct values, or `MISSING`; and those values."""
    try:
        indices, distinct = pd.factorize(y_true)
    except TypeError:
        raise InputError("y_true holds lists or other containers. Give one label a row.") from None
    return indices, distinct.tolist()


def encode(y_true: Any, labels: Labels) -> tuple[Ints, RowError | None]:
    """Each row's class, and the first row, if any, whose label is none of `labels`."""
    indices, distinct = factorize(y_true)
    positions = list(map(LabelIndex(labels).of_value, distinct))
    fault = None
    if None in positions:
        stranger = positions.index(None)
        fault = first_fault(
            indices == stranger,
            "y_true",
            f"has the label {distinct[stranger]!r}, which is not among the classes "
            f"{listing(labels)}. Correct it, or add it to ",
            Arg("labels"),
            ".",
        )
    return np.array([*(at or 0 for at in positions), MISSING], dtype=np.int32)[indices], fault


def weight_fault(weights: Floats | None) -> RowError | None:
    if weights is None or not (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        return None
    return first_fault(
        wrong,
        "sample_weight",
        f"has the sample_weight {weights[wrong.argmax()]}. Sample weights count as frequencies: "
        "make them finite and not negative.",
    )


def first_fault(wrong: Any, argument: str, *problem: object) -> RowError | None:
    return RowError(int(wrong.argmax()), *problem, argument=argument) if wrong.any() else None


def raise_first(faults: Sequence[RowError | None]) -> None:
    if found := [fault for fault in faults if fault is not None]:
        raise min(found, key=lambda fault: fault.row)
