"""Finds a lone score that is the predicted class's probability, and so no one class's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from distroc.errors import InputError, warn
from distroc.inputs.columns import names_class
from distroc.inputs.labels import LabelIndex, Labels
from distroc.inputs.score_columns import first_numbers, offered_columns
from distroc.inputs.tables import FileTable
from distroc.kernels.arrays import Floats

_TELLING_ROWS = 10  # fewer often hold two words by chance


def warn_of_confidence(
    table: FileTable, scores: Sequence[str], labels: Labels, kind: str, taken: Sequence[str]
) -> None:
    """Of two classes, the predicted one never has less than a half."""
    if kind != "probability" or len(scores) > 1 or names_class(scores[0], labels[1]):
        return
    if (first := first_numbers(table, scores[0])) is None or (first < 0.5).any():
        return
    for name in offered_columns(table, [*scores, *taken]):
        try:
            values, others = next(table.batches(scores, [name]))
        except InputError:
            continue
        if (values < 0.5).any():
            return
        if _are_confidences(values[:, 0], others[name], labels):
            warn(
                f"{table.name}: {scores[0]!r} is taken for the probability of {labels[1]!r}, but "
                f"it is never below 0.5, like that of the predicted class in {name!r}. If so, "
                f"replace it by 1 minus itself where {labels[0]!r} is predicted. If not, rename "
                f"it 'p_{labels[1]}'."
            )
            return


def _are_confidences(values: Floats, predicted: pd.Series, labels: Labels) -> bool:
    """Whether the column may hold predictions that no threshold on the values explains."""
    filled = (predicted.notna() & (predicted.astype(str) != "")).to_numpy(bool) & ~np.isnan(values)
    codes, distinct = pd.factorize(predicted[filled], sort=True)
    if not 1 <= len(distinct) <= 2:
        return False
    classes = list(map(LabelIndex(labels).of_name, distinct))
    if None in classes:  # a model may have its own names, such as `LABEL_0`
        if len(distinct) < 2 or len(codes) < _TELLING_ROWS:
            return False
        classes = [0, 1]
    second, values = np.array(classes)[codes] == 1, values[filled]
    return bool(values[~second].max(initial=0) > (values[second].min() if second.any() else 0.5))
