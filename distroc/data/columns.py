"""Matches the names of score columns to classes.

Two rules are tried in turn. `match_columns` looks for one pattern around every class's name, as in
`p_cat` and `p_dog`. Failing that, `hinted_class` looks for a class among each name's words, as in
`cat_score` and `prob_of_dog`.
"""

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
    """Drop a final number's leading zeros, as a spreadsheet does to `01` but not to `p_01`."""
    return re.sub(r"(?<!\d)(?<!\d[.,])0+(?=\d+$)", "", folded(name))


_NORMALISERS: tuple[Callable[[object], str], ...] = (tidy, folded, _unpadded)


@dataclass(frozen=True)
class ColumnMatch:
    """The columns whose names are one pattern around a class's name, as in `P (y=cat)`."""

    prefix: str
    suffix: str
    positions: tuple[int | None, ...]  # each class's column, if it has one

    def inside(self, name: object) -> str | None:
        """Return what a name holds between the prefix and the suffix, if it has both."""
        prefix = re.escape(self.prefix).replace(r"\ ", r"\s+")
        suffix = re.escape(self.suffix).replace(r"\ ", r"\s+")
        found = re.fullmatch(f"{prefix}(.+){suffix}", tidy(name), re.IGNORECASE)
        return None if found is None else found[1]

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
    """Return the pattern that finds a column for the most classes.

    A class's name at the end of a column's is preferred, and so is its exact spelling.
    """
    best = ColumnMatch("", "", (None,) * len(labels))
    looseness = [False] if only_at_end else [False, True]
    for loosely, normalise in product(looseness, _NORMALISERS):
        matches = _matches(names, labels, normalise, loosely)
        _refuse_several_sets(names, matches)
        best = max([best, *matches], key=lambda match: match.n_found)
        if best.complete:
            break
    times = Counter(tidy(name) for name in names)
    repeated = [names[column] for column in best.found if times[tidy(names[column])] > 1]
    if repeated:
        raise InputError(f"more than one column is named {listing(repeated)}. Keep one of them.")
    return best


def _refuse_several_sets(names: Sequence[object], matches: list[ColumnMatch]) -> None:
    """Refuse names among which two patterns each find a column for every class."""
    column_sets = dict.fromkeys(tuple(match.found) for match in matches if match.complete)
    if len(column_sets) < 2:
        return
    shown = []
    for columns in column_sets:
        shown.append(f"[{listing([names[column] for column in columns], 3)}]")
    raise InputError(
        f"more than one set of columns is named after the classes: {' and '.join(shown)}. "
        "Select the score columns (",
        Arg("columns"),
        ").",
    )


def _spellings(label: Label, loosely: bool = False) -> list[str]:
    """Return the ways in which a column's name may spell a label, the most exact first.

    A whole number may have a decimal point. `loosely` adds the names that programs make of text:
    R makes `very.low` of `very low`, and `X1st` of `1st`.
    """
    text = str(label)
    if re.fullmatch(r"-?[\d.,e+]+", text):
        if text.lstrip("-").isdigit() and not text.startswith("--"):
            return [text, f"{text}.0"]
        number = spelling_key(text)
        if re.fullmatch(r"-?\d+", number):
            return [text, number, f"{number}.0"]
    if not loosely:
        return [text]
    with_dots = re.sub(r"\W", ".", text)
    with_underscores = re.sub(r"\W", "_", text)
    with_x = re.sub(r"^(?=[\d._])", "X", with_dots)
    return [text, with_dots, with_underscores, with_x]


def _matches(
    names: Sequence[object],
    labels: Sequence[Label],
    normalise: Callable[[object], str],
    loosely: bool,
) -> list[ColumnMatch]:
    """Return the patterns that tie for the most classes. Only `loosely` may they have a suffix."""
    class_of = _classes_by_spelling(labels, normalise, loosely)
    lengths = set(map(len, class_of)) - {0}

    # For each (prefix, suffix), the column of each class that stands between the two.
    patterns: dict[tuple[str, str], dict[int, int]] = {}
    for column, name in enumerate(map(normalise, names)):
        ends = [found.start() for found in _WORD_END.finditer(name)] if loosely else [len(name)]
        for end, length in product(ends, lengths):
            start = end - length
            if start < 0 or name[start:end] not in class_of:
                continue
            cuts_a_number = start > 0 and name[start - 1].isdigit() and name[start].isdigit()
            if not cuts_a_number:
                columns = patterns.setdefault((name[:start], name[end:]), {})
                columns.setdefault(class_of[name[start:end]], column)

    # One column alone is no evidence of a suffix.
    patterns = {
        (prefix, suffix): columns
        for (prefix, suffix), columns in patterns.items()
        if len(columns) > 1 or not suffix
    }
    most = max(map(len, patterns.values()), default=0)
    matches = []
    for (prefix, suffix), columns in sorted(patterns.items()):
        if len(columns) == most:
            positions = tuple(columns.get(code) for code in range(len(labels)))
            matches.append(ColumnMatch(prefix, suffix, positions))
    return matches


def _classes_by_spelling(
    labels: Sequence[Label], normalise: Callable[[object], str], loosely: bool
) -> dict[str, int]:
    """Map each spelling to its class. Where two classes share one, the more exact one gets it."""
    class_of: dict[str, int] = {}
    for equally_exact in zip_longest(*(_spellings(label, loosely) for label in labels)):
        for code, spelling in enumerate(equally_exact):
            if spelling:
                class_of.setdefault(normalise(spelling), code)
    return class_of


def names_class(name: object, label: Label, normalise: Callable[[object], str] = folded) -> bool:
    """Tell whether a column's name is a class's: bare, or after a separator."""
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
    label = _mentioned_class(words, labels)
    if label is None:
        return None
    before, _, after = words.partition(_words(label))
    other_words = {*before.split(), *after.split()}
    if is_generic(label) and not other_words <= {*_SCORE_WORDS, *_NEGATIONS}:
        return None
    is_negated = before.endswith(tuple(f" {negation}" for negation in _NEGATIONS))
    if not is_negated:
        return label
    return next(other for other in labels if other != label) if len(labels) == 2 else None


def _mentioned_class(words: str, labels: Sequence[Label]) -> Label | None:
    """Return the class whose words stand among these, if there is clearly one."""
    mentions = {}
    for label in labels:
        text = _words(label)
        if text.strip() and text in words:
            mentions[label] = text
    if len(mentions) > 1:  # `not_spam` mentions `spam` too
        subject = re.split(r"(?<= )(?:vs|versus) ", words)[0]
        longest = max((text for text in mentions.values() if text in subject), key=len, default="")
        rest = subject.replace(longest, " ", 1)
        if any(text in rest for text in mentions.values()):
            return None
        mentions = {label: text for label, text in mentions.items() if text == longest}
    return next(iter(mentions)) if len(mentions) == 1 else None


def class_of_lone_column(name: object, labels: Labels) -> Label | None:
    """Return the class that a lone column is named after, if any.

    `p_not_spam` ends in the names of both `spam` and `not_spam`, and means the longer.
    """
    hinted = hinted_class(name, labels)
    if hinted is not None and not is_generic(hinted):
        return hinted
    for normalise in _NORMALISERS:
        named = [label for label in labels if names_class(name, label, normalise)]
        if len(named) == 1 and hinted is not None:
            return hinted  # which, unlike the ending, heeds a negation
        if named:
            return max(reversed(named), key=lambda label: len(str(label)))
    return hinted


def labels_for_lone_column(name: object, labels: Labels) -> Labels:
    """Move the class that a lone column names to the end, since it scores the second label."""
    meant = class_of_lone_column(name, labels)
    return labels if meant is None else (*(label for label in labels if label != meant), meant)


def check_lone_column(name: object, labels: Labels) -> None:
    """Refuse a lone column that is named after the first class, since it scores the second."""
    if labels_for_lone_column(name, labels) != labels:
        raise InputError(
            f"the column {name!r} is named after the class {labels[0]!r}, but a single column "
            f"scores the second label, {labels[1]!r}. Give that class's column or both columns, "
            f"rename it, or list {labels[0]!r} second in ",
            Arg("labels"),
            ".",
        )


def _words(name: object) -> str:
    """Return a name's words and numbers, each between spaces: `" p cat "` for `pCat`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    words = re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", folded(parted))
    return f" {' '.join(map(spelling_key, words))} "


def select_columns(
    names: Sequence[object], labels: Labels, *, by_position: bool
) -> list[int] | None:
    """Return each class's column, or `None` if no name is a class's and `by_position` is set."""
    match = match_columns(names, labels)
    if match.complete:
        return match.found
    hinted = hinted_columns(names, labels)
    if hinted is not None:
        return hinted
    if by_position and not is_partly_named(names, labels) and len(names) == len(labels):
        return None
    absent = [label for code, label in enumerate(labels) if match.positions[code] is None]
    all_are_classes = match.n_found == len(names)
    raise InputError(
        f"no column is named after {listing(absent)}; the columns are {listing(names)}. Name "
        "them after the classes, or give unnamed columns in the order of the labels (",
        Arg("labels"),
        ").",
        f" {EVERY_CLASS}" if all_are_classes else "",
    )


def is_partly_named(names: Sequence[object], labels: Labels) -> bool:
    """Tell whether some columns plainly end in the names of classes."""
    matches = []
    for normalise in _NORMALISERS:
        matches += _matches(names, labels, normalise, loosely=False)
    if not matches:
        return False
    best = max(matches, key=lambda match: match.n_found)
    if best.n_found > 1:
        return True
    (column,) = best.found
    return names_class(names[column], labels[best.positions.index(column)])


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
        text = match.inside(name)
        label = None if text is None else label_like(found[0], text)
        if label is None:
            raise InputError(
                f"the column {name!r} is not named after a class; the classes are "
                f"{listing(found)}. Leave it out, or list every class in ",
                Arg("labels"),
                ".",
            )
        labels[column] = label
    return as_labels([labels[column] for column in range(len(names))], "the columns")


def one_hot_labels(names: Sequence[Label], score_names: Sequence[object] | None) -> Labels:
    """Return the classes of one-hot columns: their names, less a prefix that the scores lack."""
    if score_names and not match_columns(score_names, names).complete:
        cuts = [found.end() for found in re.finditer(r"[\W_]", str(names[0]))]
        shared = [cut for cut in cuts if len({str(name)[:cut] for name in names}) == 1]
        if shared:
            names = [str(name)[max(shared) :] for name in names]
    return as_labels(names, "the one-hot columns")


def label_like(example: Label, text: str) -> Label | None:
    """Convert text to a label of the type of `example`, or return `None` if it is none."""
    if isinstance(example, bool):
        return {"true": True, "false": False}.get(text.casefold())
    try:
        return type(example)(text)
    except ValueError:
        return None


def is_unnamed(name: str) -> bool:
    """Tell whether a column has no name, or one that a library made up for an index."""
    return _UNNAMED.fullmatch(name) is not None
