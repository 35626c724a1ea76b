"""Splits sampled rows into folds, as a `cv` argument asks."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from distroc.data.rows import Rows
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Ints

N_FOLDS = 5
Split: TypeAlias = tuple[Ints, Ints]  # the indices of the rows that tune, and of those held out


def most_folds(rows: Rows) -> int:
    """Return the most folds such that each has a row of each class, and a group."""
    sizes = np.bincount(rows.codes)
    groups = rows.groups
    n_groups = len(rows) if groups is None else groups.max() + 1
    return int(min(sizes[sizes > 0].min(), n_groups))


def split_into_folds(rows: Rows, n_read: int, cv: Any, seed: int) -> list[Split]:
    """Return the splits that `cv` stands for, as in scikit-learn.

    The positions in a `cv` count the `n_read` rows that the user gave. Some of those may have been
    dropped, or left out of the sample.
    """
    if isinstance(cv, Integral):
        _check_n_folds(rows, int(cv))
        cv = stratified_splitter(int(cv), seed, has_groups="group" in rows.columns)
    splits = []
    if hasattr(cv, "split") and not isinstance(cv, str):
        splits = _split_by(cv, rows)
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        splits = [(_find(train, rows, n_read), _find(test, rows, n_read)) for train, test in cv]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError(
            Arg("cv", cv), " must be a number of folds, a splitter, or (train, test) indices."
        )
    return splits


def deal_into_folds(rows: Rows, n_folds: int, seed: int) -> list[Split]:
    """Deal the groups, or else the rows, to the folds in turn, from the rarest class upwards.

    scikit-learn balances the folds better, but takes a step in Python for each group.
    """
    _check_n_folds(rows, n_folds)
    groups = np.arange(len(rows)) if rows.groups is None else rows.groups
    rarity = np.bincount(rows.codes).argsort(kind="stable").argsort()
    rarest = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(rarest, groups, rarity[rows.codes])
    shuffled = np.random.default_rng(seed).permutation(len(rarest))
    turns = np.empty_like(shuffled)
    turns[shuffled[rarest[shuffled].argsort(kind="stable")]] = np.arange(len(shuffled))
    folds = turns[groups] % n_folds
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def stratified_splitter(n_folds: int, seed: int | None, *, has_groups: bool = False) -> Any:
    """Return scikit-learn's splitter that keeps the classes' shares, and each group whole.

    Without a seed it does not shuffle the rows.
    """
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter = StratifiedGroupKFold if has_groups else StratifiedKFold
    if seed is None:
        return splitter(n_folds)
    return splitter(n_folds, shuffle=True, random_state=seed % 2**32)


def _check_n_folds(rows: Rows, n_folds: int) -> None:
    has_groups = "group" in rows.columns
    most = most_folds(rows)
    if not 2 <= n_folds <= most:
        raise InputError(
            Arg("cv", n_folds),
            f" must be 2 or more, and at most {most:,}: each fold needs a row of "
            f"each class{', and a group' if has_groups else ''}.",
        )


def _split_by(splitter: Any, rows: Rows) -> list[Split]:
    """Ask a scikit-learn splitter, which sees the rows in the order in which they were read."""
    order = np.argsort(rows.origins)
    groups = rows.groups
    splits = splitter.split(order, rows.codes[order], None if groups is None else groups[order])
    try:
        return [(order[train], order[test]) for train, test in splits]
    except ValueError as reason:
        raise InputError(f"cv={splitter!r} cannot split these rows: {reason}") from None
    except IndexError:  # its folds were fixed beforehand
        raise InputError(
            f"cv={splitter!r} names rows beyond the {len(order):,} that are used. If some were "
            "dropped, have weight 0 or are not in the sample, give cv=list(cv.split())."
        ) from None


def _find(positions: Any, rows: Rows, n_read: int) -> Ints:
    """Return the indices of the rows that were read at some positions, or under a mask."""
    positions = np.asarray(positions)
    if positions.dtype == bool and positions.shape == (n_read,):
        positions = np.flatnonzero(positions)
    is_valid = positions.dtype.kind in "iu" and ((positions >= 0) & (positions < n_read)).all()
    if positions.size and not is_valid:
        raise InputError(
            f"cv= must give rows by their positions from 0 to {n_read - 1:,}, or by "
            f"boolean masks of {n_read:,} rows."
        )
    return np.flatnonzero(np.isin(rows.origins, positions))
