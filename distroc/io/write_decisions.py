"""Writes a rule's decision for each row of a table, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.labels import Label, Labels
from distroc.errors import Arg, InputError, RowError, warn
from distroc.io.read_unlabelled import ScoreTable
from distroc.io.write_table import writer_for
from distroc.kernels.arrays import Array, Bools
from distroc.storage.location import Location
from distroc.storage.outputs import OutputKind
from distroc.storage.receipts import has_receipt, write_receipt

COLUMN = "decision"
# The content cannot tell: a user's own file may have the columns `id` and `decision` too.
DECISIONS = OutputKind("unchanged output of `distroc apply`", partial(has_receipt, command="apply"))


def write_decisions(
    predict: Callable[..., Array],
    actions: Labels,
    table: ScoreTable,
    out: Location,
    *,
    needs: Collection[str] = (),
    allow_missing: bool = False,
    formulas: str = "raise",
) -> Counter[Label | None]:
    """Write one row for each of the table's, and count how often each action was chosen.

    `needs` names what the rule reads beside the scores: the segment or the amount. With
    `allow_missing`, a row that lacks a score or one of those gets an empty decision.
    """
    write = writer_for(out, table.n_rows, formulas, "decisions")
    has_mixed_types = len(set(map(type, actions))) > 1
    dtype = "string" if has_mixed_types else pd.array(list(actions)).dtype
    totals: Counter[Label | None] = Counter()

    def batches() -> Iterator[pd.DataFrame]:
        for inputs, kept in table.batches():
            if COLUMN in kept:
                raise InputError(f"the kept column {COLUMN!r} has the output's name. Rename it.")
            needed = {name: inputs.get(name) for name in ("y_score", *needs)}
            with table.placing_errors(totals.total()):
                decisions = _decide(predict, needed, allow_missing)
            totals.update(decisions.tolist())
            yield kept.assign(**{COLUMN: pd.array(decisions, dtype=dtype)})

    with out.replacing() as file:
        write(batches(), file)
    write_receipt(out, "apply")
    if totals[None]:
        warn(f"{totals[None]:,} of {totals.total():,} rows lack a value, and have no decision.")
    return totals


def write_label_decisions(
    predict: Callable[..., Array],
    labels: Sequence[Label],
    table: ScoreTable,
    out: Location,
    *,
    allow_missing: bool = False,
    formulas: str = "raise",
) -> list[int]:
    """Write a column of 1 and 0 for each label, and count the rows that were given each.

    With `allow_missing`, a row that lacks a score gets empty decisions.
    """
    write = writer_for(out, table.n_rows, formulas, "decisions")
    names = [f"{COLUMN}_{label}" for label in labels]
    for name in set(names).intersection(table.keep):
        raise InputError(f"the kept column {name!r} has an output's name. Rename it.")
    totals = np.zeros(len(labels), dtype=np.int64)
    rows: Counter[str] = Counter()

    def batches() -> Iterator[pd.DataFrame]:
        for inputs, kept in table.batches():
            scores = inputs["y_score"]
            with table.placing_errors(rows["read"]):
                is_undecided = ~_find_complete({"y_score": scores}, allow_missing)
                decisions = predict(np.where(is_undecided[:, None], 0, scores))
            totals[:] += decisions[~is_undecided].sum(axis=0)
            rows.update(read=len(scores), undecided=int(is_undecided.sum()))
            columns = {
                name: pd.arrays.IntegerArray(marks.astype(np.int8), is_undecided)
                for name, marks in zip(names, decisions.T, strict=True)
            }
            yield pd.concat([kept, pd.DataFrame(columns)], axis=1)

    with out.replacing() as file:
        write(batches(), file)
    write_receipt(out, "apply")
    if rows["undecided"]:
        warn(f"{rows['undecided']:,} of {rows['read']:,} rows lack a score, and have no decisions.")
    return [int(total) for total in totals]


def _decide(predict: Callable[..., Array], inputs: dict[str, Any], allow_missing: bool) -> Array:
    """Decide the rows that have every value, and give `None` for the others."""
    columns = {name: values for name, values in inputs.items() if values is not None}
    n_rows = len(inputs["y_score"])
    is_complete = _find_complete(columns, allow_missing)
    if is_complete.all():
        return predict(**columns)
    decisions = np.full(n_rows, None, dtype=object)
    if not is_complete.any():
        return decisions
    try:
        complete = {name: values[is_complete] for name, values in columns.items()}
        decisions[is_complete] = predict(**complete)
    except RowError as error:
        n_skipped = int(np.flatnonzero(is_complete)[error.row]) - error.row
        raise error.after(n_skipped) from None
    return decisions


def _find_complete(columns: dict[str, Any], allow_missing: bool) -> Bools:
    """Tell which rows have every value. Refuse others, unless they are allowed."""
    is_complete = np.ones(len(columns["y_score"]), dtype=bool)
    for name, values in columns.items():
        is_missing = pd.isna(pd.DataFrame(values)).to_numpy().any(axis=1)
        if is_missing.any() and not allow_missing:
            value = "a score" if name == "y_score" else f"its {name}"
            raise RowError(
                int(is_missing.argmax()),
                f"lacks {value}. Fill it in, or give such rows an empty decision with ",
                Arg("missing", "drop"),
                ".",
            )
        is_complete &= ~is_missing
    return is_complete
