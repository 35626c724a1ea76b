"""The table of rows, `Rows`, and `RowFormat`, which makes one of the user's columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.containers import to_floats
from distroc.data.kinds import ScoreKind
from distroc.data.labels import POWERS, DecisionSpace, LabelIndex, Labels
from distroc.data.readers import MISSING, READERS, factorize, first_fault
from distroc.errors import Arg, InputError, Message, RowError, Term, listing
from distroc.kernels.arrays import Array, Bools, Floats, Ints

if TYPE_CHECKING:
    from distroc.data.slices import Slicer
    from distroc.kernels.counting.points import Counter

_FILL_HINT = Message("Fill it in, or leave the row out.")
_DROP_HINT = Message("Fill it in, or leave such rows out with ", Arg("missing", "drop"), ".")


@dataclass(frozen=True)
class Rows:
    """Checked rows as NumPy arrays. Indexing and joining them keeps all columns together."""

    codes: Ints  # (rows,): the true class, as an index into the labels
    values: Array  # (rows, classes), or (rows,) for a marker
    weights: Floats | None  # (rows,)
    columns: Mapping[str, Array] = field(default_factory=dict)  # such as "segment" or "group"

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        weights = [part.weights for part in parts if part.weights is not None]
        columns = {}
        for name in parts[0].columns:
            columns[name] = np.concatenate([part.columns[name] for part in parts])
        return cls(
            np.concatenate([part.codes for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate(weights) if weights else None,
            columns,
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
        """Return the rows with the column "origin", counted from `start`."""
        return self.with_columns(origin=self.origins + start)

    def read_between(self, start: int, stop: int) -> "Rows":
        """Return the rows whose origins are from `start` to `stop`, as if they were read alone."""
        if "origin" not in self.columns:
            return self[start:stop]
        first, last = self.origins.searchsorted([start, stop])
        return self[first:last].with_origins(-start)

    @property
    def groups(self) -> Ints | None:
        """Each row's group, numbered from 0 among these rows; `None` if there are no groups."""
        if "group" not in self.columns:
            return None
        return np.unique(self.columns["group"], return_inverse=True)[1]

    @property
    def frequencies(self) -> Floats:
        """The weights, or ones if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def segments(self) -> Ints:
        """Each row's segment as an index, or zeros if there are none."""
        return self.columns["segment"] if "segment" in self.columns else np.zeros(len(self), int)

    @property
    def slices(self) -> Ints:
        """Each row's slice, as `Dimensions` numbers them, or zeros if there are no dimensions."""
        return self.columns["slice"] if "slice" in self.columns else np.zeros(len(self), np.int32)

    def with_segments(self, new_codes: Ints | None) -> "Rows":
        """Renumber segment s as `new_codes[s]`. `None` removes the segments."""
        columns = {name: column for name, column in self.columns.items() if name != "segment"}
        if new_codes is not None:
            columns["segment"] = new_codes[self.segments]
        return replace(self, columns=columns)

    def cells(self, space: DecisionSpace, decisions: Ints | int) -> Ints:
        """Return each row's flat index into an array of shape (segments, classes, actions)."""
        _, _, n_classes, n_actions = space.shape
        strata = self.codes.astype(np.intp)
        if space.segments:
            strata += n_classes * self.segments
        return np.asarray(strata * n_actions + decisions)

    def layers(self, space: DecisionSpace) -> list[Floats | None]:
        """Return each row's weight times each power of its amount. `None` stands for ones."""
        layers = [self.weights]
        for power in POWERS[1 : space.shape[0]]:
            layers.append(self.frequencies * self.columns["amount"] ** power)
        return layers

    def tally(self, space: DecisionSpace, decisions: Ints | int) -> Array:
        """Sum the rows into a table of shape (powers, segments, classes, actions)."""
        cells = self.cells(space, decisions)
        n_cells = math.prod(space.shape[1:])
        sums = np.array([np.bincount(cells, weights, n_cells) for weights in self.layers(space)])
        if self.weights is not None:
            sums = sums.astype(np.float64)  # `bincount` gives integers for no rows
        return sums.reshape(space.shape)

    def reordered(self, order: list[int]) -> "Rows":
        """Return the same rows, with the class at `order[k]` as class k."""
        codes = np.argsort(order).astype(self.codes.dtype)[self.codes]
        return replace(self, codes=codes, values=self.values.take(order, axis=1))

    def counter(self, kind: ScoreKind, n_classes: int) -> "Counter":
        """Return the kernel that counts these rows' confusion matrices at many points."""
        from distroc.kernels.counting.points import Counter

        values = kind.signed(self.values)
        return Counter.of(self.codes, values, self.weights, n_classes, kind.multiplies)

    def __sizeof__(self) -> int:
        """Return the bytes held, by which Dask's workers manage their memory."""
        arrays = (self.codes, self.values, self.weights, *self.columns.values())
        return sum(array.nbytes for array in arrays if array is not None)


@dataclass(frozen=True)
class RowFormat:
    """How to read raw rows."""

    labels: Labels
    kind: ScoreKind
    names: Sequence[object] | None  # of the score columns, for messages
    drop_missing: bool | None = None  # None if the user's call has no `missing=` to suggest
    segments: Labels = ()
    lenient: bool = False  # whether strange scores and segments pass, so as to be reported
    scores_first: bool = False  # whether a lone column scores the first class, not the second
    slicer: "Slicer | None" = None  # it reads the columns of `by` and `dim`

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
        self, codes: Ints | None, unknown: RowError | None, y_score: Any, columns: dict[str, Any]
    ) -> Rows:
        """Read all columns, raise the first row's fault, and drop incomplete rows if asked to."""
        raw = to_floats(y_score, "y_score")
        readings = {} if self.slicer is None else {"slice": self.slicer.read(columns)}
        for name, column in columns.items():
            if column is not None:
                readings[name] = READERS[name](column, self)
        faults = [unknown, self._value_fault(raw), *(read.fault for read in readings.values())]
        missing = {read.lacks or name: read.missing for name, read in readings.items()}
        if codes is None:
            codes = np.full(len(raw), MISSING, np.int8)
        else:
            missing = {"y_true": codes == MISSING, **missing}
        if not self.drop_missing:
            remedy = _FILL_HINT if self.drop_missing is None else _DROP_HINT
            for name, is_missing in missing.items():
                noun = "label" if name == "y_true" else name
                faults.append(first_fault(is_missing, name, f"has no {noun}. ", remedy))
            faults.append(self._cell_fault(raw, np.isnan(raw), "a missing score", remedy))
        raise_first(faults)

        values = {name: read.values for name, read in readings.items()}
        weights = values.pop("sample_weight", None)
        rows = Rows(codes, self._widen(raw), weights, values)
        if not self.drop_missing:
            return rows
        lacks_score = np.isnan(_as_columns(raw)).any(axis=1)
        is_incomplete = np.any([lacks_score, *missing.values()], axis=0)
        return rows.with_origins()[~is_incomplete]

    def _widen(self, raw: Floats) -> Floats:
        """Copy the scores into a column for each class, also if only one column was given."""
        if not self.kind.has_columns:
            return raw.reshape(-1).copy()
        if _as_columns(raw).shape[1] > 1:
            return np.array(raw, order="C")
        lone = raw.reshape(-1)
        other = self.kind.other_column(lone)
        return np.column_stack([lone, other] if self.scores_first else [other, lone])

    def _cell_fault(self, raw: Floats, wrong: Bools, what: str, *remedy: object) -> RowError | None:
        """Return an error about the first score that is `wrong`, if there is one."""
        if not wrong.any():
            return None
        row, column = np.argwhere(_as_columns(wrong))[0].tolist()
        place = ""
        if self.names:
            place = f" in column {self.names[column]!r}"
        elif raw.ndim == 2:
            place = f" in column {column}"
        value = _as_columns(raw)[row, column]
        shown = "NaN" if np.isnan(value) else value
        return RowError(row, f"has {what} ({shown}){place}. ", *remedy)

    def _value_fault(self, raw: Floats) -> RowError | None:
        if not self.kind.multiplies or self.lenient:
            return None
        # Several columns need not be normalised, but a lone one is subtracted from 1.
        is_lone = _as_columns(raw).shape[1] == 1
        is_too_large = raw > 1 if is_lone else raw == np.inf
        return self._cell_fault(
            raw,
            (raw < 0) | is_too_large,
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
    """Return each row's class, and an error about the first label that is none of `labels`."""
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
    codes = [0 if position is None else position for position in positions]
    codes.append(MISSING)  # which the index -1 of an empty cell selects
    return np.array(codes, dtype=np.int32)[indices], fault


def one_hot_codes(marks: Floats) -> tuple[Ints, RowError | None]:
    """Return the column of each row's 1, and an error about the first row that is not one-hot.

    `marks` has shape (rows, classes). A row without a 1 has a missing label.
    """
    is_one = marks == 1
    wrong = (is_one.sum(axis=1) > 1) | ~(is_one | (marks == 0) | np.isnan(marks)).all(axis=1)
    problem = f"has the one-hot truth {marks[wrong.argmax()].tolist()}." if wrong.any() else ""
    # Multilabel truth also has rows with no 1. An error about those would hide the better remedy.
    is_missing = ~is_one.any(axis=1) & ~wrong.any()
    codes = np.where(is_missing, MISSING, is_one.argmax(axis=1)).astype(np.int32)
    remedy = (
        " Give one class a 1, and the others 0. If a row can have several labels, use ",
        Term("optimize_thresholds", "distroc tune --multilabel"),
        ".",
    )
    return codes, first_fault(wrong, "y_true", problem, *remedy)


def raise_first(faults: Sequence[RowError | None]) -> None:
    """Raise the error about the earliest row, if there is any."""
    found = [fault for fault in faults if fault is not None]
    if found:
        raise min(found, key=lambda fault: fault.row)
