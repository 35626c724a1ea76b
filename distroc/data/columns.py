"""What the names of columns and axes tell of their classes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product, zip_longest

from distroc.data.labels import Label, Labels, as_labels, folded, spelling_key, tidy
from distroc.errors import Arg, InputError, listing

EVERY_CLASS = "Keep every class's score, not the top few: in a pipeline, with top_k=None."
NAME_LISTS = ("labels", "classes")  # columns whose lists may name the scores beside them
_UNNAMED = re.compile(
    r"""
    | Unnamed:\ \d+(\.\d+)? | __index_level_\d+__  # pandas
    | __null_dask_index__
    | \.\.\.\d+                                   # readr
    """,
    re.VERBOSE,
)
_WORD_END = re.compile(r"(?=[\W_])(?![.,]\d)|(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[^\W\d])|$")
_MOST_HINTED = 200  # classes, since each name is searched for each of them
_NEGATIONS = ("no", "non", "not")
_SCORE_WORDS = {
    *("p", "pr", "prob", "probs", "proba", "probability", "score", "scores", "log", "logit"),
    *("pred", "predicted", "prediction", "conf", "confidence", "class", "label", "y", "is", "of"),
}


def _unpadded(name: object) -> str:
    """A spreadsheet turns the label `01` into 1, and leaves the column `p_01` as it is."""
    return re.sub(r"(?<!\d)(?<!\d[.,])0+(?=\d+$)", "", folded(name))


_NORMALISERS: tuple[Callable[[object], str], ...] = (tidy, folded, _unpadded)


@dataclass(frozen=True)
class ColumnMatch:
    """The columns whose names are one pattern around a class's name, as in `P (y=cat)`."""

    prefix: str
    suffix: str
    positions: tuple[int | None, ...]  # per class

    def inside(self, name: object) -> str | None:
        """What a column's name holds in the place of a class's, if it has this pattern."""
        start, end = (re.escape(own).replace(r"\ ", r"\s+") for own in (self.prefix, self.suffix))
        found = re.fullmatch(f"{start}(.+){end}", tidy(name), re.IGNORECASE)
        return found and found[1]

    @property
    def n_found(self) -> int:
        return sum(position is not None for position in self.positions)

    @property
    def complete(self) -> bool:
        return None not in self.positions

    @property
    def found(self) -> list[int]:
        return [position for position in self.positions if position is not None]


def match_columns(
    names: Sequence[object], labels: Sequence[Label], *, only_at_end: bool = False
) -> ColumnMatch:
    """The pattern that finds a column for the most classes.

    A class's name at the end of a column's is preferred, and so is its exact spelling.
    """
    best = ColumnMatch("", "", (None,) * len(labels))
    for loosely, normalise in product((False,) if only_at_end else (False, True), _NORMALISERS):
        matches = _matches(names, labels, normalise, loosely)
        complete = {match.positions: match for match in matches if match.complete}.values()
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
    return best


def _spellings(label: Label, loosely: bool = False) -> list[str]:
    """A label's text, then a whole number's other forms, then the names that programs make of it.

    R makes `very.low` of `very low`, and `X1st` of `1st`.
    """
    text = str(label)
    if re.fullmatch(r"-?[\d.,e+]+", text) and re.fullmatch(r"-?\d+", key := spelling_key(text)):
        return [text, *([f"{text}.0"] if text.lstrip("-").isdigit() else [key, f"{key}.0"])]
    valid = re.sub(r"\W", ".", text)
    return [text, *[valid, re.sub(r"\W", "_", text), re.sub(r"^(?=[\d._])", "X", valid)] * loosely]


def _matches(
    names: Sequence[object],
    labels: Sequence[Label],
    normalise: Callable[[object], str],
    loosely: bool,
) -> list[ColumnMatch]:
    classes: dict[str, int] = {}
    for spellings in zip_longest(*(_spellings(label, loosely) for label in labels)):
        for position, spelling in enumerate(spellings):
            if spelling:
                classes.setdefault(normalise(spelling), position)
    lengths = set(map(len, classes)) - {0}
    patterns: dict[tuple[str, str], dict[int, int]] = {}
    for column, name in enumerate(map(normalise, names)):
        ends = [found.start() for found in _WORD_END.finditer(name)] if loosely else [len(name)]
        for end, length in product(ends, lengths):
            if length > end or name[(start := end - length) : end] not in classes:
                continue
            if not (name[start - 1 : start].isdigit() and name[start].isdigit()):  # one number
                found = patterns.setdefault((name[:start], name[end:]), {})
                found.setdefault(classes[name[start:end]], column)
    # One column alone shows no pattern.
    patterns = {own: found for own, found in patterns.items() if len(found) > 1 or not own[1]}
    most = max(map(len, patterns.values()), default=0)
    return [
        ColumnMatch(*pattern, tuple(found.get(position) for position in range(len(labels))))
        for pattern, found in sorted(patterns.items())
        if len(found) == most
    ]


def names_class(name: object, label: Label, normalise: Callable[[object], str] = folded) -> bool:
    """Whether a lone column is named after a class: bare, or after a separator."""
    endings = "|".join(re.escape(normalise(spelling)) for spelling in _spellings(label, True))
    not_decimals = r"(?!(?<=\d\.)\d)"  # `model_v2.0` is not named after the class 0
    named = re.fullmatch(rf"(.*[_.:= ])?{not_decimals}({endings})", normalise(name))
    return isinstance(name, str) and named is not None


def is_generic(label: Label) -> bool:
    """Tell whether a name may hold this label by chance, as `model_0` and `no_show` do."""
    key = spelling_key(label)
    return len(key) < 2 or key in ("yes", "no") or not any(map(str.isalpha, key))


def hinted_class(name: object, labels: Sequence[Label]) -> Label | None:
    """Return the one class that a column's name mentions, as `cat_prob` and `P(cat)` do.

    Of two classes, `p_not_cat` means the other one, and `cat_vs_dog` means `cat`.
    """
    if not isinstance(name, str):
        return None
    words = _words(name)
    mentions = {label: _words(label) for label in labels if _words(label).strip()}
    mentions = {label: text for label, text in mentions.items() if text in words}
    if len(mentions) > 1:  # `not_spam` mentions `spam` too
        subject = re.split(r"(?<= )(?:vs|versus) ", words)[0]
        longest = max((text for text in mentions.values() if text in subject), key=len, default="")
        rest = subject.replace(longest, " ", 1)
        if any(text in rest for text in mentions.values()):
            return None
        mentions = {label: text for label, text in mentions.items() if text == longest}
    if len(mentions) != 1:
        return None
    ((label, text),) = mentions.items()
    before, _, after = words.partition(text)
    if is_generic(label) and not set(f"{before} {after}".split()) <= {*_SCORE_WORDS, *_NEGATIONS}:
        return None
    if not before.endswith(tuple(f" {negation}" for negation in _NEGATIONS)):
        return label
    return next(other for other in labels if other != label) if len(labels) == 2 else None


def class_of_lone_column(name: object, labels: Labels) -> Label | None:
    """Return the class that a lone column is named after, if any.

    `p_not_spam` ends in the names of both `spam` and `not_spam`, and means the longer.
    """
    hinted = hinted_class(name, labels)
    if hinted is not None and not is_generic(hinted):
        return hinted
    for normalise in _NORMALISERS:
        named = [label for label in labels if names_class(name, label, normalise)]
        if named:
            is_negated = len(named) == 1 and hinted is not None
            return hinted if is_negated else max(reversed(named), key=lambda label: len(str(label)))
    return hinted


def labels_for_lone_column(name: object, labels: Labels) -> Labels:
    """A lone column scores the second label, so the class that it is named after comes last."""
    meant = class_of_lone_column(name, labels)
    return labels if meant is None else (*(label for label in labels if label != meant), meant)


def check_lone_column(name: object, labels: Labels) -> None:
    """One column of values is the second class's, so it must not carry the first one's name."""
    if labels_for_lone_column(name, labels) != labels:
        raise InputError(
            f"the column {name!r} is named after the class {labels[0]!r}, but a single column "
            f"scores the second label, {labels[1]!r}. Give that class's column or both columns, "
            f"rename it, or list {labels[0]!r} second in ",
            Arg("labels"),
            ".",
        )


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
    hinted = hinted_columns(names, labels)
    if hinted is not None:
        return hinted
    if by_position and not is_partly_named(names, labels) and len(names) == len(labels):
        return None
    absent = [label for label, at in zip(labels, match.positions, strict=True) if at is None]
    raise InputError(
        f"no column is named after {listing(absent)}; the columns are {listing(names)}. Name "
        "them after the classes, or give unnamed columns in the order of the labels (",
        Arg("labels"),
        ").",
        f" {EVERY_CLASS}" * (match.n_found == len(names)),
    )


def is_partly_named(names: Sequence[object], labels: Labels) -> bool:
    """Whether some columns plainly end in the names of classes."""
    matches = (
        own for normalise in _NORMALISERS for own in _matches(names, labels, normalise, False)
    )
    match = max(matches, key=lambda match: match.n_found, default=None)
    return match is not None and (
        match.n_found > 1
        or any(
            names_class(names[at], label)
            for label, at in zip(labels, match.positions, strict=True)
            if at is not None
        )
    )


def hinted_columns(names: Sequence[object], labels: Labels) -> list[int] | None:
    """Return each class's column where each mentions one, as `dog_score` and `prob_of_cat` do."""
    if len(names) != len(labels) or len(labels) > _MOST_HINTED:
        return None
    hinted = [hinted_class(name, labels) for name in names]
    unmentioned = [label for label in labels if label not in hinted]
    is_last_one = len(unmentioned) == 1 and None in hinted and len(labels) > 2
    if is_last_one and not is_partly_named(names, labels):
        hinted[hinted.index(None)] = unmentioned.pop()
    return None if unmentioned else [hinted.index(label) for label in labels]


def are_named(names: Sequence[object] | None, labels: Labels) -> bool:
    """Tell whether names, not positions, tie these score columns to the classes."""
    if not names:
        return False
    if len(names) == 1:
        return hinted_class(names[0], labels) is not None  # `model_0` may end in 0 by chance
    return match_columns(names, labels).complete or hinted_columns(names, labels) is not None


def labels_in_column_order(names: Sequence[object], found: Labels) -> Labels:
    """Return the classes of named score columns: those `found` in the target, and any others."""
    columns = select_columns(names, found, by_position=False) or []
    match = match_columns(names, found)
    labels = dict(zip(columns, found, strict=True))
    for column, name in enumerate(names):
        if column in labels:
            continue
        if (text := match.inside(name)) is None or (label := label_like(found[0], text)) is None:
            raise InputError(
                f"the column {name!r} is not named after a class; the classes are "
                f"{listing(found)}. Leave it out, or list every class in ",
                Arg("labels"),
                ".",
            )
        labels[column] = label
    return as_labels([labels[column] for column in range(len(names))], "the columns")


def one_hot_labels(names: Sequence[Label], score_names: Sequence[object] | None) -> Labels:
    """The classes of one-hot columns: their names, less a prefix that the scores' names lack."""
    if score_names and not match_columns(score_names, names).complete:
        cuts = [found.end() for found in re.finditer(r"[\W_]", str(names[0]))]
        shared = [cut for cut in cuts if len({str(name)[:cut] for name in names}) == 1]
        names = [str(name)[max(shared) :] for name in names] if shared else names
    return as_labels(names, "the one-hot columns")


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
