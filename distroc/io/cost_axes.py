"""Tells from the names of a cost table's axes whether its rows are true classes or decisions."""

import re
from enum import Enum, auto

from distroc.data.columns import is_unnamed
from distroc.data.labels import folded

_TRUTH_WORDS = {"true", "truth", "actual", "observed", "obs", "reference", "real", "gold", "gt"}
_DECISION_WORDS = {
    *("pred", "preds", "predict", "predicted", "prediction", "predictions", "ypred"),
    *("decision", "decisions", "decided", "action", "actions", "assigned", "classified"),
    *("estimate", "estimated", "forecast", "hat", "yhat"),
}
# These stand for the truth only if nothing says otherwise: there is also a `predicted outcome`.
_OUTCOME_WORDS = {"y", "ytrue", "outcome", "outcomes", "target", "state"}
_COST_WORDS = {"cost", "costs", "loss", "matrix"}
_PLAIN_WORDS = {
    *("class", "classes", "label", "labels", "category", "name", "index", "id", "level", "dim"),
    *("row", "rows", "rownames", "col", "column", "columns", *_COST_WORDS),
}


class Axis(Enum):
    """What the name of an axis says that it holds."""

    TRUTH = auto()
    OUTCOME = auto()  # likely the truth
    DECISION = auto()
    PLAIN = auto()  # no name, or one such as `class` that fits both axes
    UNKNOWN = auto()


def axis_named(name: object) -> Axis:
    """Classify an axis by the words in its name."""
    if name is None or is_unnamed(str(name)):
        return Axis.PLAIN
    bare = re.sub(r"\(.*?\)", "", str(name))  # such as a unit
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare)
    words = set(re.findall(r"[^\W\d_]+", folded(parted).replace("ŷ", "yhat")))
    if words <= _PLAIN_WORDS:
        return Axis.PLAIN
    if words & _COST_WORDS or len(words - _PLAIN_WORDS) > 2:  # a title, such as `actual costs`
        return Axis.UNKNOWN
    if words & _TRUTH_WORDS:
        return Axis.UNKNOWN if words & _DECISION_WORDS else Axis.TRUTH
    if words & _DECISION_WORDS:
        return Axis.DECISION
    return Axis.OUTCOME if words <= _OUTCOME_WORDS | _PLAIN_WORDS else Axis.UNKNOWN


def is_transposed(rows_name: object, columns_name: object) -> bool | None:
    """Tell whether the rows are the decisions. Return `None` if the names leave it in doubt."""
    if rows_name == columns_name:  # one index was used for both axes
        return False
    rows = axis_named(rows_name)
    columns = axis_named(columns_name)
    if rows is columns:
        return False if rows is Axis.PLAIN else None
    if rows is Axis.TRUTH or columns is Axis.DECISION:
        return False
    if rows is Axis.DECISION or columns is Axis.TRUTH:
        return True
    return False if (rows, columns) == (Axis.OUTCOME, Axis.PLAIN) else None


def names_in_corner(corner: str) -> tuple[str | None, str | None]:
    """Split a corner cell such as `true \\ predicted` into the names of the rows and columns."""
    if corner.rstrip(" )]").endswith(("↓", "→")):  # as in `pred → true ↓`
        by_arrow = {arrow: name for name, arrow in re.findall(r"([^↓→]*\w[^↓→]*)([↓→])", corner)}
        return by_arrow.get("↓"), by_arrow.get("→")
    names = re.split(r"[\\/|→]|\s(?:vs?\.?|by|-+>?)\s", corner, maxsplit=1)
    return names[0], names[1] if len(names) > 1 else None
