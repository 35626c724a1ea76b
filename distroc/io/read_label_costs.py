"""Reads a file with each label's cost of a false alarm, and of a miss."""

from collections.abc import Sequence

import pandas as pd

from distroc.data.labels import folded
from distroc.errors import InputError
from distroc.io.find_columns import find_columns
from distroc.io.formats.text import Cells
from distroc.io.label_truth import read_numbers
from distroc.io.open_table import open_table
from distroc.io.paths import Dialect, locate

_COLUMNS = ["false_alarm", "miss"]


def read_label_costs(path: str, dialect: Dialect) -> pd.DataFrame:
    """Return a frame with the columns `false_alarm` and `miss`, and the labels as its index."""

    def is_header(cells: Cells, _: Sequence[Cells]) -> bool:
        return "miss" in map(folded, cells)

    table = open_table(locate(path, None, "costs", dialect), {}, is_header=is_header).cells
    try:
        names = find_columns(table, _COLUMNS, "costs")
        (label_column,) = [name for name in table.names if name not in names]
    except ValueError:
        raise InputError(
            f"{table.name} needs a row for each label, and three columns: the label, "
            "`false_alarm` and `miss`."
        ) from None
    labels = table.read_cells([label_column])[label_column].to_pylist()
    return pd.DataFrame(read_numbers(table, names), index=labels, columns=_COLUMNS)
