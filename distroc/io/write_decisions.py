"""Writes a rule's decision for each row of a table, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.labels import Label, Labels
from distroc.errors import Arg, InputError, RowError, warn
from distroc.io.read_unlabelled import ScoreTable
from distroc.io.write_table import writer_for
from distroc.kernels.arrays import Array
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


def _decide(predict: Callable[..., Array], inputs: dict[str, Any], allow_missing: bool) -> Array:
    """Decide the rows that have every value, and give `None` for the others."""
    columns = {name: values for name, values in inputs.items() if values is not None}
    n_rows = len(inputs["y_score"])
    is_complete = np.ones(n_rows, dtype=bool)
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
