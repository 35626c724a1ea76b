"""Class labels: what may be one, and when two spellings mean the same class."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias, TypeVar

import numpy as np

from distroc.errors import Arg, InputError, LimitError, Term, listing, suggestion
from distroc.kernels.arrays import Array, Bools, Ints
from distroc.limits import MAX_CLASSES

Label: TypeAlias = str | int | float | bool
Labels: TypeAlias = tuple[Label, ...]
Item = TypeVar("Item")

POWERS = (0, 1, 2, 4)  # of the amounts that are summed: for counts, costs and their intervals
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))  # in pasted text


@dataclass(frozen=True)
class DecisionSpace:
    """The true classes, the actions among which a rule chooses, and what else tells rows apart.

    Rows are tallied in a *table*, which always has the shape (P, S, C, A): the powers of the
    amounts, the segments, the classes and the actions. P and S are 1 without amounts and segments.
    The power 0 holds the counts.
    """

    classes: Labels
    actions: Labels  # one with a class's name predicts that class
    segments: Labels = ()
    has_amounts: bool = False

    @property
    def is_square(self) -> bool:
        return self.actions == self.classes

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The shape of a table."""
        n_powers = len(POWERS) if self.has_amounts else 1
        return n_powers, len(self.segments) or 1, len(self.classes), len(self.actions)

    @cached_property
    def own_actions(self) -> Ints:
        """The index of the action that predicts each class, or -1 if there is none."""
        indices = {action: index for index, action in enumerate(self.actions)}
        return np.array([indices.get(label, -1) for label in self.classes])

    @cached_property
    def is_hit(self) -> Bools:
        """Whether an action predicts a class, with shape (classes, actions)."""
        return np.asarray(self.own_actions[:, None] == np.arange(len(self.actions)))

    @cached_property
    def is_class(self) -> Bools:
        """Whether an action predicts some class, with shape (actions,)."""
        return np.asarray(self.is_hit.any(axis=0))

    def __reduce__(self) -> tuple[Any, ...]:
        return DecisionSpace, astuple(self)  # without the large mask


def as_label(value: Any) -> Label:
    """Return a label as a plain Python value, and refuse what cannot be one."""
    label = value.item() if isinstance(value, np.generic) else value
    if isinstance(label, Decimal) and label.is_finite():
        label = int(label) if label == int(label) else float(label)
    if isinstance(label, str | int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    raise InputError(
        f"{value!r} cannot be a class label. Use text, whole numbers, finite floats or booleans."
    )


def check_class_count(n_classes: int) -> None:
    if n_classes > MAX_CLASSES:
        raise LimitError(
            f"there are {n_classes:,} distinct labels or more, and the limit is {MAX_CLASSES:,} "
            "classes. Check that the target holds classes, not scores or row identifiers."
        )


def as_labels(values: Iterable[Any], argument: str = "labels") -> Labels:
    """Return labels in the order given, once they are known to be distinct and of one type."""
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise InputError(Arg(argument, values), " must be a list of the classes, in order.")
    labels = tuple(as_label(value) for value in np.asarray(list(values), dtype=object))
    check_class_count(len(labels))
    name = Term(argument, "--labels" if argument == "labels" else argument)
    repeated = [label for label, times in Counter(labels).items() if times > 1]
    if repeated:
        raise InputError(name, f" repeats {listing(repeated)}. Name each class once.")
    types = {type(label) for label in labels}
    if types == {int, float}:
        return tuple(float(label) for label in labels)
    if len(types) > 1:
        raise InputError(name, f" mixes types: {listing(labels)}. Convert them to one type.")
    return labels


def as_actions(classes: Labels, actions: Any, abstain: Any) -> Labels:
    """Return the actions: those given or else the classes, and then `abstain`.

    An action that is spelled like a class is that class.
    """
    if isinstance(actions, str | bytes | set | frozenset) or not isinstance(
        actions, Iterable | None
    ):
        raise InputError(Arg("actions", actions), " must be a list of all the actions, in order.")
    index = LabelIndex(classes)
    names = []
    for name in classes if actions is None else actions:
        code = index.of_name(name)
        names.append(as_label(name) if code is None else classes[code])
    if abstain is not None:
        if not isinstance(abstain, str | Real) or isinstance(abstain, bool) or abstain == "":
            raise InputError(Arg("abstain", abstain), " must name the action, like 'review'.")
        if index.of_name(abstain) is not None:
            raise InputError(Arg("abstain", abstain), " is a class. Give it a name of its own.")
        if abstain not in names:
            names.append(as_label(abstain))
    if len(set(names)) < max(len(names), 2):
        raise InputError(Arg("actions", names), " must name two or more actions, each once.")
    check_class_count(len(names))
    return tuple(names)


def label_array(labels: Sequence[Label]) -> Array:
    """Return labels as an array that keeps their type. Text is held as objects, uncut."""
    is_plain = not isinstance(labels[0], str) and len(set(map(type, labels))) == 1
    return np.array(labels, dtype=None if is_plain else object)


def tidy(name: object) -> str:
    """Return text in Unicode's composed form, without spaces around it."""
    return unicodedata.normalize("NFC", str(name)).strip()


def visible(name: object) -> str:
    """Return text without marks of no width, and with one space for any run of spaces."""
    return " ".join(tidy(name).translate(_INVISIBLE).split())


def folded(name: object) -> str:
    """Return the visible text, without letter case."""
    return visible(name).casefold()


def without_exponent(text: str) -> str:
    """Rewrite `1.000000000000000000e+00`, as `np.savetxt` spells the label 1, as `1`."""
    if not re.fullmatch(r"-?\d\.\d{6,}e\+\d\d", text):
        return text
    number = Decimal(text)
    return str(int(number)) if number == int(number) else text


def spelling_key(name: object) -> str:
    """Spell a label alike whichever program saved it: `01`, `1.0` and `TRUE` are all `1`."""
    text = without_exponent(folded(name))
    whole = re.fullmatch(r"(-?)([0-9]+)(?:[.,](?:00?|0000+))?", text)  # but 1,000 may be 1000
    if whole:
        return whole[1] + (whole[2].lstrip("0") or "0")
    return {"true": "1", "false": "0"}.get(text, text)


def grouped(items: Iterable[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _number(value: object) -> float | None:
    if isinstance(value, str):
        if "_" in value:  # `float` would read `1_0` as ten
            return None
        value = spelling_key(value)
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) < 2**53 else None  # beyond, distinct integers share a float


def as_numbers(labels: Labels) -> list[float] | None:
    """Return the numbers that the labels are or spell, or `None` if one of them is no number."""
    numbers = [number for number in map(_number, labels) if number is not None]
    return numbers if len(numbers) == len(labels) else None


def states_order(labels: Iterable[Any] | None) -> bool:
    """Tell whether the argument `labels` is an order that somebody chose.

    A sorted array is none, since it is what `np.unique` and a model's `classes_` give.
    """
    if isinstance(labels, np.ndarray):
        return bool(labels.tolist() != sorted(labels.tolist()))
    return labels is not None


class LabelIndex:
    """Finds a class by any spelling that can only mean it.

    The exact spelling comes first, so `"01"` and `"1"`, or `"a"` and `"A"`, can be two classes.
    """

    def __init__(self, labels: Sequence[Label], noun: str = "class") -> None:
        self.labels = tuple(labels)
        self._noun = noun
        self._is_text = all(isinstance(label, str) for label in labels)
        self._exact = {label: position for position, label in enumerate(labels)}

    # Each shard makes an index, and seldom needs these three, which are slow for many classes.
    @cached_property
    def _by_text(self) -> dict[object, int]:
        return _unambiguous(map(tidy, self.labels))

    @cached_property
    def _by_number(self) -> dict[object, int]:
        return _unambiguous(map(_number, self.labels))

    @cached_property
    def _by_key(self) -> dict[object, int]:
        return _unambiguous(map(spelling_key, self.labels))

    def of_value(self, value: Any) -> int | None:
        """Return the class of a value in an array, where text must be spelled as the class is."""
        if value in self._exact:
            return self._exact[value]
        position = self._by_text.get(tidy(value))
        if position is None and not (isinstance(value, str) and self._is_text):
            return self._by_number.get(_number(value))
        return position

    def of_name(self, name: Any) -> int | None:
        """Return the class that somebody typed or a file holds, in any of its spellings."""
        position = self.of_value(name)
        return self._by_key.get(spelling_key(name)) if position is None else position

    def require(self, name: Any, where: str) -> int:
        position = self.of_name(name)
        if position is None:
            what = f"{'an' if self._noun == 'action' else 'a'} {self._noun}"
            raise InputError(
                f"{where} names {name!r}, which is not {what}. {suggestion(name, self.labels)}"
            )
        return position

    def order_of(self, names: Iterable[Any], where: str) -> list[int]:
        """Return each class's position among `names`, which must name every class once."""
        places: dict[int, int] = {}
        for place, name in enumerate(names):
            if places.setdefault(self.require(name, where), place) != place:
                raise InputError(f"{where} names the {self._noun} {name!r} twice. Remove one.")
        absent = [label for code, label in enumerate(self.labels) if code not in places]
        if absent:
            raise InputError(f"{where} leaves out {listing(absent)}. It needs every {self._noun}.")
        return [places[position] for position in range(len(self.labels))]


def _unambiguous(keys: Iterable[object]) -> dict[object, int]:
    """Map each key that occurs only once to its position."""
    listed = list(keys)
    times = Counter(listed)
    return {key: index for index, key in enumerate(listed) if key is not None and times[key] == 1}
