"""One shard of rows, checked and converted to the arrays that the kernels take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.containers import to_floats
from distroc.data.deferred import pd
from distroc.data.kinds import ScoreKind
from distroc.data.labels import POWERS, DecisionSpace, LabelIndex, Labels
from distroc.errors import Arg, InputError, Message, RowError, listing
from distroc.kernels.arrays import Array, Bools, Floats, Ints

if TYPE_CHECKING:
    from distroc.kernels.counting.points import Counter

MISSING = -1
MAX_AMOUNT = 1e50  # whose fourth power is summed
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
        _, _, n_classes, n_actions = space.layered_shape
        strata = self.codes.astype(np.intp)
        if space.segments:
            strata += n_classes * self.segments
        return np.asarray(strata * n_actions + decisions)

    def layers(self, space: DecisionSpace) -> list[Floats | None]:
        """What each row adds to each layer of a table; `None` for 1."""
        powers = POWERS[1 : space.layered_shape[0]]
        return [self.weights, *(self.frequencies * self.columns["amount"] ** p for p in powers)]

    def tally(self, space: DecisionSpace, decisions: Ints | int) -> Array:
        cells, size = self.cells(space, decisions), math.prod(space.layered_shape[1:])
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

    def convert(
        self, y_true: Any, y_score: Any, sample_weight: Any, segment: Any = None, amount: Any = None
    ) -> Rows:
        """Checked rows that share no memory with the input. An error names the first bad row."""
        check_lengths(y_true=y_true, y_score=y_score, sample_weight=sample_weight)
        codes, unknown = encode(y_true, self.labels)
        raw = to_floats(y_score, "y_score")
        weights = None if sample_weight is None else to_floats(sample_weight, "sample_weight")
        missing = codes == MISSING
        columns, faults = self._further(raw, segment, amount)
        faults += [unknown, self._value_fault(raw), weight_fault(weights)]
        if not self.drop_missing:
            faults += [first_fault(missing, "y_true", "has no label. ", _DROP_HINT)]
            faults += [self._missing_fault(raw, _DROP_HINT)]
        raise_first(faults)
        rows = Rows(codes, self._widen(raw), None if weights is None else weights.copy(), columns)
        if self.drop_missing:
            return rows.with_origins()[~(missing | np.isnan(_as_columns(raw)).any(axis=1))]
        return rows

    def convert_scores(self, y_score: Any, segment: Any = None, amount: Any = None) -> Rows:
        """Checked rows without labels, for a decision."""
        raw = to_floats(y_score, "y_score")
        hint = "Fill it in, or leave the row out."
        columns, faults = self._further(raw, segment, amount)
        raise_first([self._value_fault(raw), self._missing_fault(raw, hint), *faults])
        return Rows(np.full(len(raw), MISSING, np.int8), self._widen(raw), None, columns)

    def _further(
        self, raw: Floats, segment: Any, amount: Any
    ) -> tuple[dict[str, Array], list[RowError | None]]:
        check_lengths(y_score=raw, segment=segment, amount=amount)
        columns: dict[str, Array] = {}
        faults = []
        if segment is not None:
            indices, distinct = factorize(segment)
            places = map(LabelIndex(self.segments).of_value, distinct)
            other = len(self.segments)
            codes = np.array([*(other if at is None else at for at in places), MISSING])[indices]
            faults.append(first_fault(codes == MISSING, "segment", "has no segment. Fill it in."))
            if (unseen := codes == other).any() and not self.lenient:
                problem = (
                    f"has the segment {distinct[indices[unseen.argmax()]]!r}, which the rule has "
                    f"not seen. It knows {listing(self.segments)}."
                )
                faults.append(first_fault(unseen, "segment", problem))
            columns["segment"] = codes.astype(np.int32)
        if amount is not None:
            amounts = columns["amount"] = to_floats(amount, "amount").copy()
            if (wrong := ~((amounts >= 0) & (amounts <= MAX_AMOUNT))).any():
                value = amounts[wrong.argmax()]
                what = "no amount" if np.isnan(value) else f"the amount {value}"
                problem = f"has {what}. Give a number from 0 to {MAX_AMOUNT:g}."
                faults.append(first_fault(wrong, "amount", problem))
        return columns, faults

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


def factorize(y_true: Any) -> tuple[Ints, list[Any]]:
    """Each row's index into the distinct values, or `MISSING`; and those values."""
    try:
        indices, distinct = pd.factorize(y_true)
    except TypeError:
        raise InputError("y_true holds lists or other containers. Give one label a row.") from None
    return indices, distinct.tolist()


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
