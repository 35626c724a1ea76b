"""Decides which of the distinct labels in a file's target are classes."""

import unicodedata
from collections.abc import Callable, Collection, Sequence

from distroc.data.columns import match_columns
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Label, Labels, folded, grouped, spelling_key
from distroc.errors import Arg, InputError, listing
from distroc.io.formats.text import looks_missing

_TOTALS = ("total", "totals", "grand total", "sum")


def classes_among(
    found: Labels, score_names: Sequence[Label], n_scores: int, kind: ScoreKind, place: str
) -> Labels:
    """Drop the labels that are no classes.

    A label such as `NA`, or `Cat` beside `cat`, is a class if it has a score column. If the columns
    have no names, their number may tell. `place` names the target, for messages.
    """
    doubtful = [label for label in found if looks_missing(label)]
    classes = [label for label in found if label not in doubtful]
    scored: set[Label] = set()
    if kind.has_columns and n_scores > 1 and score_names:
        if doubtful or _spelled_alike(classes, spelling_key):
            positions = dict(zip(found, match_columns(score_names, found).positions, strict=True))
            scored = {label for label in found if positions[label] is not None}
        classes = [label for label in found if label in scored or label not in doubtful]
    elif doubtful and (not kind.has_columns or len(classes) != max(n_scores, 2)):
        raise InputError(
            f"{place} holds {listing(doubtful)}, which may be a class or a missing label. List "
            "the classes in ",
            Arg("labels"),
            ", and if it is not one, leave its rows out with ",
            Arg("missing", "drop"),
            ".",
        )
    elif kind.has_columns and len(classes) == n_scores:
        scored = set(classes)
    if not classes:
        raise InputError(f"{place} holds no labels. Give the true class of each row.")
    if not kind.has_columns:
        refuse_similar_labels(classes, place)
        _refuse_totals(classes, place)
    return _without_respellings(classes, scored, place)


def refuse_similar_labels(labels: Sequence[Label], place: str) -> None:
    """Refuse labels such as `slow`, `Slow` and `slow.`, where no score column tells them apart."""
    for similar in _spelled_alike(labels, _loose_key):
        raise _one_or_several_error(similar, place)


def _loose_key(label: Label) -> str:
    """Ignore full-width letters, quotation marks and a closing mark too, but not the + of `A+`."""
    text = unicodedata.normalize("NFKC", str(label))
    return spelling_key(text.strip("'\" ").rstrip(".,;: ") or text)


def _without_respellings(labels: Sequence[Label], scored: Collection[Label], place: str) -> Labels:
    """Drop the other spellings of each label that has a score column."""
    respelled = set()
    for alike in _spelled_alike(labels, spelling_key):
        n_scored = sum(label in scored for label in alike)
        if n_scored == 0:
            raise _one_or_several_error(alike, place)
        if n_scored == 1:
            respelled |= {label for label in alike if label not in scored}
    return tuple(label for label in labels if label not in respelled)


def _spelled_alike(labels: Sequence[Label], key: Callable[[Label], str]) -> list[list[Label]]:
    return [alike for alike in grouped(labels, key).values() if len(alike) > 1]


def _one_or_several_error(labels: Sequence[Label], place: str) -> InputError:
    return InputError(
        f"{place} holds {listing(labels)}, which may be one class or several. List the classes in ",
        Arg("labels"),
        ": with only one of these spellings, if they are one class.",
    )


def _refuse_totals(labels: Sequence[Label], place: str) -> None:
    for label in labels:
        if folded(label) in _TOTALS:
            raise InputError(
                f"{place} holds {label!r}, which may be a class or a row of totals. Remove such a "
                "row, or list the classes in ",
                Arg("labels"),
                ".",
            )
