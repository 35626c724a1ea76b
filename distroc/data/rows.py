"""One shard of rows, checked and converted to the arrays that the kernels take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.containers import to_floats
from distroc.data.kinds import ScoreKind
from distroc.data.labels import POWERS, DecisionSpace, LabelIndex, Labels
from distroc.data.readers import MISSING as MISSING
from distroc.data.readers import READERS
from distroc.data.readers import factorize as factorize
from distroc.data.readers import first_fault as first_fault
from distroc.data.readers import weight_fault as weight_fault
from distroc.errors import Arg, InputError, Message, RowError, listing
from distroc.kernels.arrays import Array, Bools, Floats, Ints

if TYPE_CHECKING:
    from distroc.kernels.counting.points import Counter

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

    def read_between(self, start: int, stop: int) -> "Rows":
        """Return the rows whose origins are from `start` to `stop`, as if they were read alone."""
        if "origin" not in self.columns:
            return self[start:stop]
        return self[slice(*self.origins.searchsorted([start, stop]))].with_origins(-start)

    @property
    def groups(self) -> Ints | None:
        """Each row's group, numbered from 0 among these rows; `None` if there are no groups."""
        if "group" not in self.columns:
            return None
        return np.unique(self.columns["group"], return_inverse=True)[1]

    @property
    def frequencies(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def segments(self) -> Ints:
        return self.columns["segment"] if "segment" in self.columns else np.zeros(len(self), int)

    def with_segments(self, places: Ints | None) -> "Rows":
        """With segment s at `places[s]`; or with none."""
        others = {name: column for name, column in self.columns.items() if name != "segment"}
        moved = {} if places is None else {"segment": places[self.segments]}
        return replace(self, columns=others | moved)

    def cells(self, space: DecisionSpace, decisions: Ints | int) -> Ints:
        """Each row's place in a flat layer of a table."""
        _, _, n_classes, n_actions = space.shape
        strata = self.codes.astype(np.intp)
        if space.segments:
            strata += n_classes * self.segments
        return np.asarray(strata * n_actions + decisions)

    def layers(self, space: DecisionSpace) -> list[Floats | None]:
        """What each row adds to each layer of a table; `None` for 1."""
        powers = POWERS[1 : space.shape[0]]
        return [self.weights, *(self.frequencies * self.columns["amount"] ** p for p in powers)]

    def tally(self, space: DecisionSpace, decisions: Ints | int) -> Array:
        cells, size = self.cells(space, decisions), math.prod(space.shape[1:])
        sums = np.array([np.bincount(cells, weights, size) for weights in self.layers(space)])
        return sums.astype(sums.dtype if self.weights is None else np.float64).reshape(space.shape)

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
    segments: Labels = ()
    lenient: bool = False  # whether strange scores and segments pass, so as to be reported
    scores_first: bool = False  # whether a lone column scores the first class, not the second

    def convert(self, y_true: Any, y_score: Any, **columns: Any) -> Rows:
        """Return checked rows that share no memory with the input.

        Each of `columns` is read by its entry in `READERS`, unless it is `None`. An error names
        the first bad row.
        """
        check_lengths(y_true=y_true, y_score=y_score, **columns)
        codes, unknown = encode(y_true, self.labels)
        return self._read(codes, unknown, y_score, columns)

    def convert_scores(self, y_score: Any, **columns: Any) -> Rows:
        """Return checked rows without labels, for a decision."""
        check_lengths(y_score=y_score, **columns)
        return self._read(None, None, y_score, columns)

    def _read(
        self, codes: Ints | None, unknown: RowError | None, y_score: Any, columns: Mapping[str, Any]
    ) -> Rows:
        raw = to_floats(y_score, "y_score")
        readings = {
            name: READERS[name](column, self)
            for name, column in columns.items()
            if column is not None
        }
        faults = [unknown, self._value_fault(raw), *(read.fault for read in readings.values())]
        missing = {name: read.missing for name, read in readings.items()}
        if codes is None:
            codes = np.full(len(raw), MISSING, np.int8)
            remedy = Message("Fill it in, or leave the row out.")
        else:
            missing = {"y_true": codes == MISSING, **missing}
            remedy = _DROP_HINT
        if not self.drop_missing:
            for name, is_missing in missing.items():
                noun = "label" if name == "y_true" else name
                faults.append(first_fault(is_missing, name, f"has no {noun}. ", remedy))
            faults.append(self._missing_fault(raw, remedy))
        raise_first(faults)

        values = {name: read.values for name, read in readings.items()}
        weights = values.pop("sample_weight", None)
        rows = Rows(codes, self._widen(raw), weights, values)
        if not self.drop_missing:
            return rows
        lacks_score = np.isnan(_as_columns(raw)).any(axis=1)
        return rows.with_origins()[~np.any([lacks_score, *missing.values()], axis=0)]

    def _widen(self, raw: Floats) -> Floats:
        """A column per class, also where one column scored the second class."""
        if not self.kind.has_columns:
            return raw.reshape(-1).copy()
        if _as_columns(raw).shape[1] > 1:
            return np.array(raw, order="C")
        lone = raw.reshape(-1)
        other = self.kind.other_column(lone)
        return np.column_stack([lone, other] if self.scores_first else [other, lone])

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
        if not self.kind.multiplies or self.lenient:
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


def encode(y_true: Any, labels: Labels) -> tuple[Ints, RowError | None]:
    """Each row's class, and the first row, if any, whose label is none of `labels`."""
    if y_true.ndim == 2:
        return one_hot_codes(to_floats(y_true, "y_true"))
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


def one_hot_codes(marks: Floats) -> tuple[Ints, RowError | None]:
    """The place of each row's 1, and the first row that is not one-hot. No 1 is no label."""
    is_one = marks == 1
    wrong = (is_one.sum(axis=1) > 1) | ~(is_one | (marks == 0) | np.isnan(marks)).all(axis=1)
    problem = f"has the one-hot truth {marks[wrong.argmax()].tolist()}." if wrong.any() else ""
    codes = np.where(is_one.any(axis=1), is_one.argmax(axis=1), MISSING).astype(np.int32)
    return codes, first_fault(wrong, "y_true", problem, " Give one class a 1, and the others 0.")


def raise_first(faults: Sequence[RowError | None]) -> None:
    if found := [fault for fault in faults if fault is not None]:
        raise min(found, key=lambda fault: fault.row)
