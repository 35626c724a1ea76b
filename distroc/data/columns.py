"""What the names of columns and axes tell of their classes."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from distroc.data.labels import Label, Labels, as_labels, folded, spelling_key, tidy
from distroc.errors import Arg, InputError, listing, warn

_UNNAMED = re.compile(
    r"""
    | Unnamed:\ \d+(\.\d+)? | __index_level_\d+__  # pandas
    | __null_dask_index__
    | \.\.\.\d+                                   # readr
    """,
    re.VERBOSE,
)
_TRUE = re.compile(r"(y_)?(true|truth|actual|observed|reference)([ _](class|label))?")
_PREDICTED = re.compile(r"(y_|\.)?pred(icted|iction)?(\b|_)")


def _unpadded(name: object) -> str:
    """A spreadsheet turns the label `01` into 1, and leaves the column `p_01` as it is."""
    return re.sub(r"(?<!\d)(?<!\d[.,])0+(?=\d+$)", "", folded(name))


_NORMALISERS: tuple[Callable[[object], str], ...] = (tidy, folded, _unpadded)


@dataclass(frozen=True)
class ColumnMatch:
    """The columns that are named after classes, behind one common prefix."""

    prefix: str
    positions: tuple[int | None, ...]  # per class

    @property
    def n_found(self) -> int:
        return sum(position is not None for position in self.positions)

    @property
    def complete(self) -> bool:
        return None not in self.positions

    @property
    def found(self) -> list[int]:
        return [position for position in self.positions if position is not None]


def match_columns(names: Sequence[object], labels: Sequence[Label]) -> ColumnMatch:
    """The prefix that finds a column for the most classes. Exact spelling is preferred."""
    best = ColumnMatch("", (None,) * len(labels))
    for normalise in _NORMALISERS:
        matches = _matches(names, labels, normalise)
        complete = [match for match in matches if match.complete]
        if len(complete) > 1:
            sets = " and ".join(
                f"[{listing((names[at] for at in match.found), 3)}]" for match in complete
            )
            raise InputError(
                f"more than one set of columns is named after the classes: {sets}. "
                "Select the score columns (",
                Arg("columns"),
                ").",
            )
        best = max([best, *matches], key=lambda match: match.n_found)
        if best.complete:
            break
    times = Counter(tidy(name) for name in names)
    if repeated := [names[at] for at in best.found if times[tidy(names[at])] > 1]:
        raise InputError(f"more than one column is named {listing(repeated)}. Keep one of them.")
    return best if best.complete else _match_before_suffix(names, labels) or best


def _match_before_suffix(names: Sequence[object], labels: Sequence[Label]) -> ColumnMatch | None:
    """As in `P (y=a)`. Not among further columns, where `x1_mean` and `x2_mean` may be anything."""
    if len(names) != len(labels) or len(names) < 2:
        return None
    texts = [folded(name) for name in names]
    for length in range(1, len(texts[0])):
        if not all(text.endswith(texts[0][-length:]) for text in texts):
            break
        if not texts[0][-length].isdigit():
            for match in _matches([text[:-length] for text in texts], labels, folded):
                if match.complete:
                    return match
    return None


def _spellings(label: Label) -> list[str]:
    """A label's text, and for a whole number also its other spelling, with or without `.0`."""
    whole = re.fullmatch(r"(-?\d+)([.,]0)?", str(label))
    return [str(label)] if not whole else [str(label), whole[1] if whole[2] else f"{label}.0"]


def _matches(
    names: Sequence[object], labels: Sequence[Label], normalise: Callable[[object], str]
) -> list[ColumnMatch]:
    classes: dict[str, int] = {}
    for rank in (0, 1):
        for position, label in enumerate(labels):
            for spelling in _spellings(label)[rank : rank + 1]:
                classes.setdefault(normalise(spelling), position)
    longest = max(map(len, classes), default=0)
    by_prefix: dict[str, dict[int, int]] = {}
    for column, name in enumerate(map(normalise, names)):
        for cut in range(max(len(name) - longest, 0), len(name)):
            prefix, ending = name[:cut], name[cut:]
            splits_a_number = prefix[-1:].isdigit() and ending[0].isdigit()
            if ending in classes and not splits_a_number:
                by_prefix.setdefault(prefix, {}).setdefault(classes[ending], column)
    most = max(map(len, by_prefix.values()), default=0)
    return [
        ColumnMatch(prefix, tuple(found.get(position) for position in range(len(labels))))
        for prefix, found in sorted(by_prefix.items())
        if len(found) == most
    ]


def names_class(name: object, label: Label, normalise: Callable[[object], str] = folded) -> bool:
    """Whether a lone column is named after a class: bare, or after a separator."""
    endings = "|".join(re.escape(normalise(spelling)) for spelling in _spellings(label))
    not_decimals = r"(?!(?<=\d\.)\d)"  # `model_v2.0` is not named after the class 0
    named = re.fullmatch(rf"(.*[_.:= ])?{not_decimals}({endings})", normalise(name))
    return isinstance(name, str) and named is not None


def labels_for_lone_column(name: object, labels: Labels) -> Labels:
    """A lone column scores the second label, so the class that it is named after comes last.

    `p_not_spam` ends in the names of both `spam` and `not_spam`, and means the longer.
    """
    for normalise in _NORMALISERS:
        if named := [label for label in labels if names_class(name, label, normalise)]:
            meant = max(reversed(named), key=lambda label: len(str(label)))
            return (*(label for label in labels if label != meant), meant)
    return labels


def check_lone_column(name: object, labels: Labels) -> None:
    """One column of values is the second class's, so it must not carry the first one's name."""
    if labels_for_lone_column(name, labels) != labels:
        raise InputError(
            f"the column {name!r} is named after the class {labels[0]!r}, but a single column "
            f"scores the second label, {labels[1]!r}. Give that class's column or both columns, "
            f"or list {labels[0]!r} second in ",
            Arg("labels"),
            ".",
        )
    if isinstance(name, str) and _hints_at_first(name, labels):
        warn(
            f"the column {name!r} is taken to score the class {labels[1]!r}, but its name suggests "
            f"{labels[0]!r}. Rename it after the class that it scores, as 'p_{labels[0]}' or "
            f"'p_{labels[1]}'."
        )


def _hints_at_first(name: str, labels: Labels) -> bool:
    """As `P(cat)`, `cat_prob` and `p_not_dog` do for cat and dog: too faintly to act on."""
    words, first, second = map(_words, (name, *labels))
    if any(f" {negation}{second}" in words for negation in ("no", "non", "not")):
        return True
    return first in words and (second not in words or len(first) > len(second))


def _words(name: object) -> str:
    """Its words and numbers, each between spaces."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    words = re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", folded(parted))
    return f" {' '.join(map(spelling_key, words))} "


def select_columns(
    names: Sequence[object], labels: Labels, *, by_position: bool
) -> list[int] | None:
    """Each class's column. `None` if no name is a class's and `by_position` allows that."""
    match = match_columns(names, labels)
    if match.complete:
        return match.found
    by_name = match.n_found > 1 or any(
        names_class(names[at], label)
        for label, at in zip(labels, match.positions, strict=True)
        if at is not None
    )
    if by_position and not by_name and len(names) == len(labels):
        _warn_of_hinted_order(names, labels)
        return None
    absent = [label for label, at in zip(labels, match.positions, strict=True) if at is None]
    raise InputError(
        f"no column is named after {listing(absent)}; the columns are {listing(names)}. Name "
        "them after the classes, or give unnamed columns in the order of the labels (",
        Arg("labels"),
        ").",
    )


def _warn_of_hinted_order(names: Sequence[object], labels: Labels) -> None:
    """As `dog_score` and `prob_of_cat` hint at their classes: too faintly to act on."""
    classes = {_words(label): label for label in labels}
    hinted = []
    for words in map(_words, names):
        if not (mentioned := [label for label in classes if label in words]):
            return
        hinted.append(classes[max(mentioned, key=len)])
    if len(set(hinted)) == len(labels) and hinted != list(labels):
        warn(
            f"the columns {listing(names)} are taken to score {listing(labels)}, in this order, "
            f"but their names suggest {listing(hinted)}. Reorder them, or name them as classes."
        )


def labels_in_column_order(names: Sequence[object], found: Labels) -> Labels:
    """The classes of named score columns, given those found in the target."""
    select_columns(names, found, by_position=False)
    match = match_columns(names, found)
    labels = dict(zip(match.found, found, strict=True))
    for column, name in enumerate(names):
        if column in labels:
            continue
        label = label_like(found[0], tidy(name)[len(match.prefix) :])
        if label is None or not folded(name).startswith(match.prefix.casefold()):
            raise InputError(
                f"the column {name!r} is not named after a class; the classes are "
                f"{listing(found)}. Leave it out, or list every class in ",
                Arg("labels"),
                ".",
            )
        warn(
            f"no row has the class of the column {name!r}, which is taken as a class with no "
            "rows. List the classes in ",
            Arg("labels"),
            " to confirm that, or to leave the column out.",
        )
        labels[column] = label
    return as_labels([labels[column] for column in range(len(names))], "the columns")


def label_like(example: Label, text: str) -> Label | None:
    if isinstance(example, bool):
        return {"true": True, "false": False}.get(text.casefold())
    try:
        return type(example)(text)
    except ValueError:
        return None


def is_unnamed(name: str) -> bool:
    """Whether a column has no name, or one that a library made up for an index."""
    return _UNNAMED.fullmatch(name) is not None


def transposed_captions(of_rows: object, of_columns: Iterable[object]) -> list[object]:
    found = [caption for caption in of_columns if _TRUE.fullmatch(folded(caption))]
    return [*found, of_rows] if _PREDICTED.match(folded(of_rows)) else found


def means_truth(caption: object) -> bool:
    first = re.split(r"\s*[^\w ]| vs?\b", folded(caption))[0]  # of `true \\ predicted`
    return bool(_TRUE.fullmatch(first))


def warn_of_unknown_caption(place: str, of_rows: object, of_columns: Iterable[object]) -> None:
    """No list holds every word for a prediction, so only a word for the truth passes unsaid."""
    if of_rows is None or is_unnamed(str(of_rows)):
        return
    if means_truth(of_rows) or any(_PREDICTED.match(folded(label)) for label in of_columns):
        return
    warn(
        f"{place} has rows named {of_rows!r}, which are taken for the true classes, and its "
        "columns for the predicted ones. Name the rows 'true' to confirm that, or else transpose "
        "the table."
    )
