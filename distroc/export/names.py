"""Resolve the names of columns and segments when a rule is exported.

An export cannot call distroc's matching of names. So this module asks that matching about each
name now, and the export holds the answers.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from distroc.data.columns import select_columns
from distroc.data.deferred import pd
from distroc.data.labels import Label, Labels, spelling_key, visible
from distroc.data.rows import RowFormat, Rows
from distroc.data.segments import SegmentIndex
from distroc.data.unlabelled import unlabelled
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Floats
from distroc.rules.rule import Rule

_SCORE_WORDS = ("p", "prob", "proba", "probability", "score", "logit", "pred", "distance")
_USUAL_PATTERNS = (
    "{}",
    "P({})",
    *(word + "_{}" for word in _SCORE_WORDS),
    *("{}_" + word for word in _SCORE_WORDS),
)


def takes_one_column(rule: Rule) -> bool:
    """Tell whether one value a row is enough: a marker, or the score of one of two classes."""
    return not rule.kind.has_columns or (len(rule.space.classes) == 2 and not rule.kind.negated)


def default_columns(rule: Rule, tuned: Sequence[str]) -> list[str]:
    """Return the score columns that tuned the rule, or else columns named after the classes."""
    if len(tuned) > 1 or (tuned and takes_one_column(rule)):
        return list(tuned)
    if rule.kind.has_columns:
        return [str(label) for label in rule.space.classes]
    return ["score"]


def arrange(rule: Rule, tuned: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Check the columns that the user named, and put them in the order of the classes."""
    names = _as_names(columns)
    if len(names) == 1 and takes_one_column(rule):
        return names
    if not rule.kind.has_columns:
        raise InputError(Arg("columns", names), " must name one column.")
    return in_label_order(rule.space.classes, tuned, names)


def _as_names(columns: Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else [str(name) for name in columns]


def in_label_order(labels: Labels, tuned: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Order a column for each label. Names that mention no label are taken to be in order."""
    names = _as_names(columns)
    if len(names) != len(labels) or len(set(names)) != len(labels):
        raise InputError(
            Arg("columns", names), f" must name a column for each of {listing(labels)}."
        )
    if set(names) == set(tuned):
        return list(tuned)
    order = select_columns(names, labels, by_position=True)
    if order is not None:
        return [names[position] for position in order]
    return _arrange_by_mention(names, labels)


def _arrange_by_mention(names: list[str], labels: Labels) -> list[str]:
    """Order names of one pattern, such as `catprob`. Refuse others that contradict their place."""
    words = [str(label).casefold() for label in labels]
    by_text = {name.casefold(): name for name in names}
    for text in by_text:
        for match in re.finditer(f"(?={re.escape(words[0])})", text):
            prefix = text[: match.start()]
            suffix = text[match.start() + len(words[0]) :]
            wanted = [prefix + word + suffix for word in words]
            if len(by_text) == len(names) and set(wanted) == set(by_text):
                return [by_text[name] for name in wanted]
    for name, expected in zip(names, words, strict=True):
        if not _mentions(name, expected) and any(_mentions(name, word) for word in words):
            raise InputError(
                Arg("columns", names),
                f" seems to name the classes in another order than {listing(labels)}. "
                "Give the columns in that order, or rename them.",
            )
    return names


def _mentions(name: str, word: str) -> bool:
    """Tell whether a name holds a class's word. A short word must stand apart, as in `CScore`."""
    if word.isdigit():  # digits may only count the columns, as in s1, s2, s3
        return False
    if len(word) >= 3:
        return word in name.casefold()
    parts = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", name)
    return word in [part.casefold() for part in parts]


def accepted_patterns(rule: Rule) -> list[str]:
    """Return the usual patterns, such as `p_{}`, that `predict` reads as the classes' columns."""
    return [
        pattern
        for pattern in _USUAL_PATTERNS
        if _is_read_in_order(rule, [pattern.format(label) for label in rule.space.classes])
    ]


def accepted_label_patterns(labels: Labels) -> list[str]:
    """Return the usual patterns that name a column for each of several labels beyond doubt."""
    patterns = []
    for pattern in _USUAL_PATTERNS:
        names = [pattern.format(label) for label in labels]
        with suppress(InputError):
            if select_columns(names, labels, by_position=False) == list(range(len(labels))):
                patterns.append(pattern)
    return patterns


def accepted_single_columns(rule: Rule) -> dict[str, int]:
    """Return usual names of a single column, each with the class that `predict` takes it for."""
    labels = rule.space.classes
    names = [pattern.format(label) for label in labels for pattern in _USUAL_PATTERNS]
    classes = {}
    for name in (*names, *_SCORE_WORDS):
        with suppress(InputError):
            classes[name] = class_of_column(rule, (), name)
    return classes


def class_of_column(rule: Rule, tuned: Sequence[str], name: str) -> int:
    """Return 0 if `predict` takes a single column to score the first of two classes, and else 1."""
    scores = _read(rule, tuned, [name], np.array([0.25]))
    return int(scores[1] == 0.25)


def _is_read_in_order(rule: Rule, names: Sequence[str]) -> bool:
    """Tell whether `predict` takes these columns for those of the classes, in this order."""
    row = np.arange(1.0, len(names) + 1)
    if rule.kind.multiplies:
        row /= row.sum()
    try:
        return np.array_equal(_read(rule, (), names, row), row)
    except InputError:
        return False


def _read(rule: Rule, tuned: Sequence[str], names: Sequence[str], row: Floats) -> Floats:
    """Return the scores, of shape (C,), that `predict` makes of a frame with one row."""
    frame = pd.DataFrame([row], columns=names)
    rows = unlabelled(RowFormat(rule.space.classes, rule.kind, tuned), frame, None, None)
    assert isinstance(rows, Rows)
    return np.asarray(rows.values[0])


@dataclass(frozen=True)
class SegmentCodes:
    """The values that `predict` takes for each segment, in the order in which it tries them."""

    exact: dict[str, int]  # text as it is
    trimmed: dict[str, int]  # text without invisible marks, and with single spaces between words
    numbers: dict[float, int]
    reads_text_as_number: bool  # whether "01" can be the segment 1

    @classmethod
    def of(cls, segments: Labels) -> "SegmentCodes":
        index = SegmentIndex(segments)
        exact = {str(segment): code for code, segment in enumerate(segments)}
        trimmed = {}
        numbers = {}
        for segment in segments:
            for spelling in _spellings(segment):
                # The space keeps an exact match from hiding that the trimmed text is ambiguous.
                code = index.of_value(f"\t{spelling} ")
                if code is not None:
                    trimmed[spelling] = code
            with suppress(ValueError):
                number = float(spelling_key(segment))
                code = index.of_value(number)
                if code is not None and np.isfinite(number):
                    numbers[number] = code
        has_numbers = not all(isinstance(segment, str) for segment in segments)
        return cls(exact, trimmed, numbers, has_numbers)


def _spellings(segment: Label) -> list[str]:
    """Return texts that other programs might make of a segment, for `predict` to judge."""
    text = visible(segment)
    dates = [
        f"{text}{separator}00:00:00{fraction}"
        for separator in " T"
        for fraction in ("", ".000", ".000000", ".000000000")
    ]
    whole_numbers = re.sub(r"\.0+\b", "", text)
    bands = [whole_numbers, re.sub(r"(?<![.\d])(\d+)(?=[,)\]])", r"\1.0", whole_numbers)]
    bands += [band.replace(" ", "") for band in bands]
    booleans = ["true", "false", "True", "False", "TRUE", "FALSE"]
    return [text, unicodedata.normalize("NFD", text), *dates, *bands, *booleans]
