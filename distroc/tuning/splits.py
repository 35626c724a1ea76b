"""Splits sampled rows into folds, as a `cv` argument asks."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from distroc.data.groups import group_codes
from distroc.data.rows import Rows
from distroc.data.sampling import Sample, take_sample
from distroc.data.scores import ScoredRows
from distroc.errors import Arg, InputError
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Ints

N_FOLDS = 5

Split = tuple[Ints, Ints]  # the rows to tune on, and those held out


def checked_sample(rows: ScoredRows, goal: Goal, seed: int, purpose: str) -> Sample:
    """Of rows that can judge the goal."""
    goal.check(rows.class_sizes())
    sample = take_sample(rows, seed, purpose)
    goal.check_segments(sample.by_segment)
    return sample


class Splitter:
    def __init__(self, rows: Rows, n_read: int, groups: Any, seed: int) -> None:
        """`groups`, like the positions in a `cv`, goes by the `n_read` rows that the user gave."""
        self.rows, self.seed = rows, seed
        self._origins, self._n_read = rows.origins, n_read
        self.groups = None if groups is None else group_codes(groups, n_read, rows.origins)

    @classmethod
    def of_sample(cls, rows: ScoredRows, goal: Goal, groups: Any, seed: int) -> "Splitter":
        sample = checked_sample(rows, goal, seed, "the rules are cross-validated")
        return cls(sample.scaled(sample.rows), sample.n_read, groups, seed)

    def most_folds(self) -> int:
        """Each fold needs a row of each class, and a group."""
        sizes = np.bincount(self.rows.codes)
        n_groups = len(self.rows if self.groups is None else np.unique(self.groups))
        return int(min(sizes[sizes > 0].min(), n_groups))

    def usual_folds(self) -> int:
        return min(self.most_folds(), N_FOLDS)

    def splits(self, cv: Any) -> list[Split]:
        """`cv` is as in scikit-learn."""
        if isinstance(cv, Integral):
            cv = self._stratified(int(cv))
        if hasattr(cv, "split") and not isinstance(cv, str):
            splits = self._split_by(cv)
        elif isinstance(cv, Iterable) and not isinstance(cv, str):
            splits = [(self._find(train), self._find(test)) for train, test in cv]
        else:
            splits = []
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise InputError(
                Arg("cv", cv), " must be a number of folds, a splitter, or (train, test) indices."
            )
        return splits

    def _stratified(self, n_folds: int) -> Any:
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        most = self.most_folds()
        if not 2 <= n_folds <= most:
            raise InputError(
                Arg("cv", n_folds),
                f" must be 2 or more, and at most {most:,}: each fold needs a row of "
                f"each class{'' if self.groups is None else ', and a group'}.",
            )
        splitter = StratifiedKFold if self.groups is None else StratifiedGroupKFold
        return splitter(n_folds, shuffle=True, random_state=self.seed % 2**32)

    def _split_by(self, cv: Any) -> list[Split]:
        """It sees the rows in the order in which they were read."""
        order = np.argsort(self._origins)
        groups = None if self.groups is None else self.groups[order]
        parts = cv.split(order, self.rows.codes[order], groups)
        try:
            return [(order[train], order[test]) for train, test in parts]
        except ValueError as reason:
            raise InputError(f"cv={cv!r} cannot split these rows: {reason}") from None
        except IndexError:  # its folds were fixed beforehand
            raise InputError(
                f"cv={cv!r} names rows beyond the {len(order):,} that are used. If some were "
                "dropped, have weight 0 or are not in the sample, give cv=list(cv.split())."
            ) from None

    def _find(self, indices: Any) -> Ints:
        """Where the rows with these positions, or those under this mask, now stand."""
        indices = np.asarray(indices)
        if indices.dtype == bool and indices.shape == (self._n_read,):
            indices = np.flatnonzero(indices)
        if indices.size and not (
            indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < self._n_read
        ):
            raise InputError(
                f"cv= must give rows by their positions from 0 to {self._n_read - 1:,}, or by "
                f"boolean masks of {self._n_read:,} rows."
            )
        return np.flatnonzero(np.isin(self._origins, indices))
