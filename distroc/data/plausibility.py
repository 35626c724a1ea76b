"""Refuses scores whose values clearly show that they are not what they are read as.

The checks compare ranks, so they pass a model that is poorly calibrated, or that never predicts a
rare class. Each needs evidence far beyond chance, and so passes a handful of rows.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distroc.data.deferred import pd
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels
from distroc.data.rows import Rows
from distroc.errors import Arg, InputError, listing
from distroc.kernels.arrays import Floats, Ints

_SCANNED_ROWS = 50_000
_RANKED_CELLS = 2**19
_CLEAR = 4.0  # standard errors
_ROUNDING = 0.02  # of a row's sum, since scores are often saved with two decimals


def thinned(rows: Rows) -> Rows:
    """Return evenly spaced rows of positive weight, in a time that does not grow with the input."""
    rows = _evenly_spaced(rows, _SCANNED_ROWS)
    if rows.weights is None or rows.weights.all():
        return rows
    return rows[rows.weights > 0]


def _evenly_spaced(rows: Rows, n_rows: int) -> Rows:
    """Return about `n_rows` rows. The stride is odd, so that alternating classes both appear."""
    stride = len(rows) // n_rows
    if stride % 2 == 0:
        stride += 1
    return rows[::stride]


def check_order(rows: Rows, labels: Labels, kind: ScoreKind) -> None:
    """Refuse columns, or a marker, that clearly follow another order of the classes."""
    rows = _balanced(rows, len(labels))
    if len(np.unique(rows.codes)) < 2:
        return
    if kind.has_columns:
        _check_columns(rows, labels, kind)
    else:
        _check_marker(rows, labels)


def _check_columns(rows: Rows, labels: Labels, kind: ScoreKind) -> None:
    """Refuse columns if two or more classes are clearly ranked better by another's column."""
    classes, aucs, errors = _aucs(_comparable(rows.values, kind), rows.codes)
    gains = aucs - aucs[np.arange(len(classes)), classes][:, None]
    # The best of many columns looks good by chance, so more columns need more evidence.
    needed = math.sqrt(2 * math.log(len(labels))) + 2.1
    is_better = (aucs - 0.5 > needed * errors[:, None]) & (gains > _CLEAR * errors[:, None])
    is_better &= gains > 0.1
    if is_better.any(axis=1).sum() < 2:
        return

    from scipy.optimize import linear_sum_assignment

    places, columns = linear_sum_assignment(aucs, maximize=True)
    if is_better[places, columns].sum() < 2:
        return
    found = dict(zip(columns.tolist(), classes.tolist(), strict=True))
    unplaced = [code for code in range(len(labels)) if code not in classes]
    order = []
    for column in range(len(labels)):
        code = found[column] if column in found else unplaced.pop(0)
        order.append(labels[code])
    raise InputError(
        f"the scores seem to be in another order than {listing(labels)}: their mean AUC is "
        f"{aucs[places, classes].mean():.2f} in that order, and {aucs[places, columns].mean():.2f} "
        f"as {listing(order)}. Give the classes of the columns in ",
        Arg("labels"),
        " (one column scores the second), and check ",
        Arg("kind"),
        ".",
    )


def _check_marker(rows: Rows, labels: Labels) -> None:
    """Refuse a marker whose mean rank clearly falls from one class to a later one."""
    if isinstance(labels[0], str):  # their alphabetical order means nothing, so test every step
        by_class = pd.Series(rows.values).rank(pct=True).groupby(rows.codes)
        sizes = by_class.size().to_numpy()
        errors = np.sqrt((1 / sizes[1:] + 1 / sizes[:-1]) / 12)
        falls = (np.diff(by_class.mean()) < -3.3 * errors).any()
    else:
        falls = _trend(rows) < -3.3
    if falls:
        raise _falling_marker(rows, labels)


def check_marker_can_be_tuned(rows: Rows, labels: Labels) -> None:
    """Refuse a marker that clearly falls along its classes, even if the user gave their order.

    Such a marker can be measured, but no thresholds on it decide better than chance.
    """
    rows = _balanced(thinned(rows), len(labels))
    if len(np.unique(rows.codes)) > 1 and _trend(rows) < -_CLEAR:
        raise _falling_marker(rows, labels)


def _trend(rows: Rows) -> float:
    """Return the z-score of Cuzick's test that a marker's ranks rise along the classes."""
    ranks = pd.Series(rows.values).rank(pct=True).to_numpy()
    standardised_codes = (rows.codes - rows.codes.mean()) / rows.codes.std()
    return float(standardised_codes @ ranks / math.sqrt(len(rows) / 12))


def _falling_marker(rows: Rows, labels: Labels) -> InputError:
    mean_ranks = pd.Series(rows.values).rank().groupby(rows.codes).mean()
    rising = [labels[code] for code in mean_ranks.sort_values().index]
    return InputError(
        f"a marker must rise along the classes, {listing(labels)}, but this one rises along "
        f"{listing(rising)}. Give its order in ",
        Arg("labels"),
        ".",
    )


def check_unnamed(rows: Rows, labels: Labels, kind: ScoreKind, *, one_column: bool) -> None:
    """Refuse columns that no name ties to a class, if no order of the classes explains them."""
    if not kind.has_columns or (one_column and not kind.multiplies):
        return
    rows = _evenly_spaced(rows, 2000)
    if len(rows) < 30 or np.ptp(rows.codes) == 0:
        return
    if _are_sorted(rows, kind):
        if one_column:
            raise InputError(
                f"the score is taken for the probability of {labels[1]!r}, but it never crosses "
                "0.5 and does not tell the classes apart, like the probability of the predicted "
                "class. Give the probability of one class, and name its column after that class."
            )
        raise InputError(
            "every row's scores are sorted by size, so their places cannot stand for classes. "
            "Give each score with its label, or name the columns after the classes."
        )
    if len(labels) == 2 and not one_column and not kind.negated and _are_two_models(rows):
        raise InputError(
            "both score columns rise with the same class, as two models' scores do, so they "
            f"cannot stand for {listing(labels)}. Select one (",
            Arg("columns"),
            "), and compare the models; or name the columns after the classes.",
        )


def _are_sorted(rows: Rows, kind: ScoreKind) -> bool:
    """Tell whether each row's scores were sorted by size, which loses their classes.

    A model that never predicts the rare classes has sorted rows too. But its rows have no near
    ties, or it is calibrated, or its columns rank their classes.
    """
    signed = kind.signed(rows.values)
    if (signed[:, :-1] >= signed[:, 1:]).all():
        top = 0
    elif (signed[:, :-1] <= signed[:, 1:]).all():
        top = signed.shape[1] - 1
    else:
        return False
    comparable = _comparable(rows.values, kind)
    proba = comparable if kind.multiplies else np.exp(comparable)
    leads = proba[:, top] - proba[:, top - 1 if top else 1]
    if leads.min() >= np.median(leads) / 2:  # sorting would leave some near ties
        return False
    share = np.average(rows.codes == top, weights=rows.weights)
    excess = np.average(proba[:, top], weights=rows.weights) - share
    if excess < max(0.05, 1.5 / math.sqrt(len(rows))):
        return False
    classes, aucs, _ = _aucs(comparable, rows.codes)
    return bool(aucs[np.arange(len(classes)), classes].mean() < 0.7)


def _are_two_models(rows: Rows) -> bool:
    """Tell whether each of two columns ranks one class better than their difference does."""
    first, second = np.nan_to_num(rows.values, posinf=1e290, neginf=-1e290).T
    if np.ptp(first + second) < 2 * _ROUNDING:
        return False
    _, aucs, errors = _aucs(np.column_stack([first, second, second - first]), rows.codes)
    of_first, of_second, of_difference = aucs[1] - 0.5
    weaker = min(abs(of_first), abs(of_second))
    stronger = max(abs(of_first), abs(of_second))
    is_clear = of_first * of_second > 0 and weaker > _CLEAR * errors[1]
    return bool(is_clear and of_difference < stronger)


def check_empty_classes(rows: Rows, labels: Labels, kind: ScoreKind, empty: list[int]) -> None:
    """Refuse a column, such as an id, that was taken for a class that has no rows."""
    if not len(rows):
        return
    if kind.multiplies:
        is_plausible = np.abs(rows.values.sum(axis=1) - 1).mean() < _ROUNDING
    else:
        is_plausible = np.isin(kind.argmax(rows.values), empty).mean() < 0.25
    if not is_plausible:
        raise InputError(
            f"no row has the class {listing(labels[code] for code in empty)}, and its column does "
            "not look like the other scores. List the classes in ",
            Arg("labels"),
            ", with it or without it.",
        )


def find_left_out_classes(
    scores: Floats, others: Floats, names: Sequence[Any], named_alike: list[Any], kind: ScoreKind
) -> list[Any]:
    """Return the `names` of those `others` that hold the scores of a class that `scores` lack.

    `scores` has shape (rows, classes), and `others` (rows, names). Columns that are `named_alike`
    are classes unless the probabilities sum to 1 without them. Any others are classes if they
    bring the sum to 1.
    """
    are_logs = not kind.multiplies and not kind.negated and not (scores > 0).any()
    if not len(scores) or not (kind.multiplies or are_logs):
        return named_alike
    shortfall = 1 - (np.exp(scores) if are_logs else scores).sum(axis=1)
    total = np.abs(shortfall).sum()
    if total < 1e-6 * len(scores):
        return []
    with np.errstate(over="ignore", invalid="ignore"):
        proba = np.exp(others) if are_logs else others
        fits = ((proba >= 0) & (proba <= shortfall[:, None] + _ROUNDING)).all(axis=0)
    unexplained = np.abs(shortfall - proba[:, fits].sum(axis=1)).sum()
    if unexplained < total / 4:
        return [name for name, fit in zip(names, fits, strict=True) if fit]
    return [] if np.abs(shortfall).max() < _ROUNDING else named_alike


def _balanced(rows: Rows, n_classes: int) -> Rows:
    """Return evenly spaced rows of the commonest classes, few enough to rank quickly."""
    rows_per_class = min(max(_RANKED_CELLS // n_classes**2, 16), 2000)
    n_ranked_classes = 2 * _RANKED_CELLS // (rows_per_class * n_classes)
    sizes = np.bincount(rows.codes, minlength=n_classes)
    picks = []
    for code in np.argsort(-sizes, kind="stable")[:n_ranked_classes]:
        positions = np.flatnonzero(rows.codes == code)
        picks.append(positions[:: len(positions) // rows_per_class + 1])
    return rows[np.concatenate(picks)]


def _comparable(values: Floats, kind: ScoreKind) -> Floats:
    """Return probabilities as they are, and other scores as log-probabilities."""
    if kind.multiplies:
        return values
    logs = kind.logs(values).clip(-1e290, 1e290)
    return np.asarray(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))


def _aucs(values: Floats, codes: Ints) -> tuple[Ints, Floats, Floats]:
    """Return the classes that have rows, their AUCs over (class, column), and the errors of those.

    The standard errors, one for each class, are those of scores that know nothing.
    """
    by_class = pd.DataFrame(values).rank().groupby(codes)
    sizes = by_class.size()
    n_class = sizes.to_numpy()
    n_rest = len(codes) - n_class
    aucs = (by_class.mean().to_numpy() - (n_class[:, None] + 1) / 2) / n_rest[:, None]
    return sizes.index.to_numpy(), aucs, np.sqrt((1 / n_class + 1 / n_rest) / 12)
