"""Which columns of a file hold the target, the weights and the scores, and for which classes."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distroc.errors import InputError, listing, suggestion, warn
from distroc.inputs.cells import looks_missing, sorted_labels, typed_labels
from distroc.inputs.columns import ColumnMatch, labels_in_column_order, match_columns, names_class
from distroc.inputs.labels import Label, Labels, folded, tidy
from distroc.kernels.arrays import Floats

_ID = re.compile(r"(?i)(.*[_. ])?(id|index)")
_ROUNDING = 0.01  # scores are often saved with two decimals


class NamedColumns(Protocol):
    """What choosing columns needs to know of a file."""

    @property
    def name(self) -> str: ...
    @property
    def names(self) -> list[str]: ...
    def is_text_label(self, name: str) -> bool: ...
    def may_hold_numbers(self, name: str) -> bool: ...
    def classes(self, target: str) -> Labels: ...
    def sample(self, names: Sequence[str]) -> Floats: ...


@dataclass(frozen=True)
class Selection:
    target: str
    scores: list[str]
    weight: str | None
    labels: Labels

    @property
    def numeric(self) -> list[str]:
        return self.scores if self.weight is None else [*self.scores, self.weight]


class UnscoredClassError(InputError):
    """Most classes have a score column, but `label` has none: often a slip in one row."""

    label: Label


def is_unnamed(name: str) -> bool:
    """Whether a column has no name, or one that pandas or R made up for an index."""
    return re.fullmatch(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+", name) is not None


def is_identifier(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def find_column(table: NamedColumns, wanted: object, argument: str) -> str:
    """The column's name as the file spells it."""
    spellings: list[Callable[[object], str]] = [str, tidy, folded]
    for spelling in spellings:
        found = [name for name in table.names if spelling(name) == spelling(wanted)]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{table.name} has more than one column that {argument}={wanted!r} may mean: "
                f"{listing(found)}. Rename or remove the others."
            )
    raise InputError(
        f"{table.name} has no column {wanted!r}, which {argument}= names. "
        + suggestion(wanted, [name for name in table.names if name])
    )


def find_score_columns(table: NamedColumns, columns: Iterable[str], taken: list[str]) -> list[str]:
    found = [find_column(table, name, "columns") for name in columns]
    if not found or len(set(found)) < len(found):
        raise InputError(f"columns={found} must name each score column once.")
    if shared := [name for name in found if name in taken]:
        raise InputError(
            f"columns= names {listing(shared)}, which holds the target or the sample weights. "
            "Name the score columns only."
        )
    return found


def select(
    table: NamedColumns,
    target: str,
    columns: Sequence[str] | None,
    labels: Labels | None,
    kind: str,
    sample_weight: str | None,
) -> Selection:
    target = find_column(table, target, "target")
    weight = None if sample_weight is None else find_column(table, sample_weight, "sample_weight")
    if weight == target:
        raise InputError(f"target and sample_weight both name {target!r}. Name two columns.")
    taken = [target] if weight is None else [target, weight]
    named = None if columns is None else find_score_columns(table, columns, taken)
    if labels is not None:
        scores = named or choose_score_columns(table, labels, kind, taken)
        return Selection(target, scores, weight, labels)

    offered = named or _offered(table, taken)
    numeric = named or _may_be_scores(table, offered)
    place = f"{table.name}, column {target!r}"
    found = without_missing(table.classes(target), offered, len(numeric), kind, place)
    found = sorted_labels(typed_labels(found) if table.is_text_label(target) else found)
    scores = named or choose_score_columns(table, found, kind, taken)
    if kind == "marker":
        return Selection(target, scores, weight, found)
    if len(scores) == 1:
        # A lone column scores the second label, so its name, if it is a class's, sets the order.
        found = tuple(sorted(found, key=lambda label: names_class(scores[0], label)))
    elif _match(table, scores, found).complete:
        found = labels_in_column_order(scores, found)
    else:
        raise _no_columns_error(table, scores, found)
    return Selection(target, scores, weight, found)


def without_missing(
    found: Labels, names: Sequence[str], n_scores: int, kind: str, place: str
) -> Labels:
    """The classes among the labels found. One such as `NA` is a class if it has a column."""
    doubtful = [label for label in found if looks_missing(label)]
    classes = [label for label in found if label not in doubtful]
    if doubtful and kind != "marker" and n_scores > 1 and names:
        positions = match_columns(names, found).positions
        scored = {label for label, at in zip(found, positions, strict=True) if at is not None}
        classes = [label for label in found if label in scored or label not in doubtful]
    elif doubtful and (kind == "marker" or len(classes) != max(n_scores, 2)):
        raise InputError(
            f"{place} holds {listing(doubtful)}, which may be a class or a missing label. List "
            "the classes in labels=, and if it is not one, leave its rows out with missing='drop'."
        )
    if not classes:
        raise InputError(f"{place} holds no labels. Give the true class of each row.")
    return tuple(classes)


def choose_score_columns(
    table: NamedColumns, labels: Labels, kind: str, taken: Sequence[str], aside: Sequence[str] = ()
) -> list[str]:
    """The columns named after the classes, in the file's order; or the only one there can be.

    A column that is `taken` is never chosen, and one set `aside` only by its name.
    """
    offered = _offered(table, taken)
    if len(labels) < 2:
        raise InputError(
            f"{table.name} has only the class {listing(labels)}, and a decision needs two or "
            "more. List every class in labels=, also those with no rows."
        )
    if kind != "marker":
        match = _match(table, offered, labels)
        if match.complete:
            return [offered[at] for at in sorted(match.found)]
    numeric = [name for name in _may_be_scores(table, offered) if name not in aside]
    if len(numeric) == 1 and (kind == "marker" or len(labels) == 2):
        return numeric
    if kind == "marker":
        raise InputError(
            f"kind='marker' takes one column, and {table.name} has {len(numeric)} that may be it. "
            f"Name one of {listing(numeric or offered)} in columns=."
        )
    raise _no_columns_error(table, offered, labels)


def _offered(table: NamedColumns, taken: Sequence[str]) -> list[str]:
    return [name for name in table.names if name not in taken and not is_unnamed(name)]


def _may_be_scores(table: NamedColumns, names: Sequence[str]) -> list[str]:
    return [name for name in names if table.may_hold_numbers(name) and not is_identifier(name)]


def _match(table: NamedColumns, names: Sequence[str], labels: Labels) -> ColumnMatch:
    try:
        return match_columns(names, labels)
    except InputError as error:
        raise InputError(f"in {table.name}, {error}") from None


def _no_columns_error(table: NamedColumns, names: Sequence[str], labels: Labels) -> InputError:
    match = match_columns(names, labels)
    absent = [label for label, at in zip(labels, match.positions, strict=True) if at is None]
    message = (
        f"{table.name} has no score column named after {listing(absent)}; it offers "
        f"{listing(names) or 'none'}. Name the columns after the classes, or list them in "
        "columns= and their classes, in the same order, in labels=."
    )
    if match.n_found < 2:
        return InputError(message)
    error = UnscoredClassError(message)
    error.label = absent[0]
    return error


def warn_of_ignored_classes(table: NamedColumns, chosen: Selection, kind: str) -> None:
    """Warn of columns that were left out, but seem to score a class that no row has."""
    if len(chosen.scores) < 2:
        return
    offered = _offered(table, [chosen.target, *chosen.numeric])
    ignored = [name for name in dict.fromkeys(offered) if table.may_hold_numbers(name)]
    prefix = match_columns(chosen.scores, chosen.labels).prefix.casefold()
    suspects = [name for name in ignored if prefix and folded(name).startswith(prefix)]
    if ignored and not suspects and kind == "probability":
        suspects = _completing_row_sums(table, chosen.scores, ignored)
    if suspects:
        warn(
            f"{table.name}: {listing(suspects)} was left out, but looks like the score of a class "
            "with no rows. List the classes in labels= to include it, or to confirm that it is not."
        )


def _completing_row_sums(table: NamedColumns, scores: list[str], ignored: list[str]) -> list[str]:
    shortfall = 1 - table.sample(scores).sum(axis=1)
    total = np.nansum(np.abs(shortfall))
    if not 1e-6 * len(shortfall) < total < np.inf:
        return []
    fitting = {}
    for name in ignored:
        with suppress(InputError):  # not numbers after all
            values = table.sample([name])[:, 0]
            if np.any(values > 0) and not np.any((values < 0) | (values > shortfall + _ROUNDING)):
                fitting[name] = values
    for group in [*([name] for name in fitting), list(fitting)]:
        if np.nansum(np.abs(shortfall - sum(fitting[name] for name in group))) < total / 4:
            return group
    return []
