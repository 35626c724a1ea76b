"""Which of the labels in a file are classes, and which are missing values or other spellings."""

from collections.abc import Sequence

from distroc.errors import Arg, InputError, listing, warn
from distroc.inputs.cells import looks_missing
from distroc.inputs.columns import match_columns
from distroc.inputs.labels import Label, Labels, grouped, spelling_key


def classes_among(
    found: Labels, names: Sequence[str], n_scores: int, kind: str, place: str
) -> Labels:
    """A label such as `NA`, or `Cat` beside `cat`, is a class if it has a score column.

    Without the columns' `names`, their number may tell.
    """
    doubtful = [label for label in found if looks_missing(label)]
    classes = [label for label in found if label not in doubtful]
    scored: set[Label] = set()
    if kind != "marker" and n_scores > 1 and names:
        if doubtful or _spelled_alike(classes):
            positions = match_columns(names, found).positions
            scored = {label for label, at in zip(found, positions, strict=True) if at is not None}
        classes = [label for label in found if label in scored or label not in doubtful]
    elif doubtful and (kind == "marker" or len(classes) != max(n_scores, 2)):
        raise InputError(
            f"{place} holds {listing(doubtful)}, which may be a class or a missing label. List "
            "the classes in ",
            Arg("labels"),
            ", and if it is not one, leave its rows out with ",
            Arg("missing", "drop"),
            ".",
        )
    elif kind != "marker" and len(classes) == n_scores:
        scored = set(classes)
    if not classes:
        raise InputError(f"{place} holds no labels. Give the true class of each row.")
    return without_respellings(classes, scored, place)


def without_respellings(found: Sequence[Label], scored: set[Label], place: str) -> Labels:
    respelled = set()
    for alike in _spelled_alike(found):
        meant = [label for label in alike if label in scored]
        if len(meant) == 1:
            respelled |= set(alike) - scored
            warn(
                f"{place} holds {listing(alike)}, which are all taken for {meant[0]!r}. List the "
                "classes in ",
                Arg("labels"),
                " to confirm that.",
            )
        elif not meant:
            warn(
                f"{place} holds {listing(alike)}, which are taken for different classes. List the "
                "classes in ",
                Arg("labels"),
                " to confirm that, or only one of these to merge them.",
            )
    return tuple(label for label in found if label not in respelled)


def _spelled_alike(labels: Sequence[Label]) -> list[list[Label]]:
    return [alike for alike in grouped(labels, spelling_key).values() if len(alike) > 1]
