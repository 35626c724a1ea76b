"""One repeat of cross-validation on one data set, for every criterion, size and ridge."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from distroc.classifiers.binary_measures import table_measures
from distroc.classifiers.criteria import ScaledAUC
from distroc.classifiers.moments import Moments, all_but_each, total
from distroc.classifiers.projection import Projection
from distroc.classifiers.solver import Solver, solvers_of
from distroc.errors import InputError, LimitError
from distroc.io.read_features import FeatureTable
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.ranking.ranks import doubled_wins
from distroc.limits import MAX_MOMENT_CELLS
from distroc.parallel.threads import map_in_threads
from distroc.study.cube import Cells
from distroc.study.spec import ClassifiersSpec

N_GROUPS = 3  # of the training rows, which choose among the scaled members
_SCORE_CELLS = 2**23

Models = tuple[Floats, Floats]  # coefficients over (model, score, unit), and intercepts


def run_repeat(spec: ClassifiersSpec, table: FeatureTable, repeat: int, cells: Cells) -> None:
    """`cells` is over (criterion, n_hidden, ridge, fold)."""
    seed, rows = spec.random_state(repeat), np.arange(len(table.codes))
    folds = np.empty(len(rows), int)
    splitter = StratifiedKFold(spec.folds, shuffle=True, random_state=seed)
    for fold, (_, test) in enumerate(splitter.split(rows, table.codes)):
        folds[test] = fold
    # One scaling for all folds lets them share moments. It sees no label.
    with np.errstate(over="raise"):
        spread = Projection.identity(table.features.shape[1]).moments(
            table.features, rows, None, diagonal=True
        )
    scaling = Projection.standardising(spread)
    sizes, fitting = np.array(spec.n_hidden), np.zeros(len(spec.n_hidden), bool)
    for place, size in enumerate(spec.n_hidden):  # one that is too large must not fail the others
        with cells.attempt(np.s_[:, place]):
            _check_width(spec, table, size or table.features.shape[1])
            fitting[place] = not cells.is_done(np.s_[:, place])
    ridges = np.flatnonzero([not cells.is_done(np.s_[:, :, at]) for at in range(len(spec.ridge))])
    for places in filter(len, (np.flatnonzero(fitting & mask) for mask in (sizes == 0, sizes > 0))):
        with cells.attempt(np.s_[:, places]):
            projection = scaling.with_units(int(sizes[places].max()) or None, seed)
            _Sweep(spec, table, folds, projection, ridges, seed).fill(places, cells)


def _n_groups(spec: ClassifiersSpec) -> int:
    return N_GROUPS if "scaled" in spec.criterion else 1


def _check_width(spec: ClassifiersSpec, table: FeatureTable, width: int) -> None:
    if (n_cells := spec.folds * _n_groups(spec) * len(table.labels) * width**2) > MAX_MOMENT_CELLS:
        raise LimitError(
            f"the folds' moments would hold {n_cells:,} numbers, and the limit is "
            f"{MAX_MOMENT_CELLS:,}. Use fewer hidden units or folds."
        )


class _Sweep:
    """One pass of moments for each fold and class, which merge into every training set."""

    def __init__(
        self,
        spec: ClassifiersSpec,
        table: FeatureTable,
        folds: Ints,
        projection: Projection,
        ridges: Ints,
        seed: int,
    ) -> None:
        self._spec, self._table, self._folds, self._projection = spec, table, folds, projection
        self._ridge_places, self._ridges = ridges, np.array(spec.ridge)[ridges]
        self._swept = spec.sweep()
        self._hashes = pd.util.hash_pandas_object(pd.DataFrame(table.features + 0.0), index=False)
        self._members = [*self._swept.values()] or ScaledAUC.sample(spec.members, random_state=seed)
        n_groups, width = _n_groups(spec), projection.width
        order = np.lexsort((np.random.default_rng(seed).random(len(folds)), folds, table.codes))
        self._groups = np.argsort(order) % n_groups
        nothing = Moments(1e-300, np.zeros(width), np.zeros((width, width)))

        def of_rows(places: Ints) -> Moments:
            return projection.moments(table.features, places, None) if len(places) else nothing

        def by_fold(chosen: Array) -> list[Moments]:
            parts = (np.flatnonzero(chosen & (folds == fold)) for fold in range(spec.folds))
            return map_in_threads(of_rows, parts)

        # Over (class, group, fold): the group's rows in all the other folds.
        self._training = [
            [
                all_but_each(by_fold((table.codes == k) & (self._groups == g)))
                for g in range(n_groups)
            ]
            for k in range(len(table.labels))
        ]

    def fill(self, places: Ints, cells: Cells) -> None:
        map_in_threads(partial(self._fill_fold, places, cells), range(self._spec.folds))

    def _fill_fold(self, places: Ints, cells: Cells, fold: int) -> None:
        spec = self._spec
        for place in places:
            width, solved, members = spec.n_hidden[place] or self._projection.width, {}, {}
            with cells.attempt(np.s_[:, place, :, fold]):
                solvers = self._solvers(fold, width, without=None)
                for at, name in enumerate([*spec.criterion, *self._swept]):
                    with cells.attempt(np.s_[at, place, :, fold]):
                        if not cells.is_done(np.s_[at, place, :, fold]):
                            solved[at], members[at] = self._fit(name, solvers, fold, width)
                measures = self._judge(list(solved.values()), self._folds == fold) if solved else {}
                for number, at in enumerate(solved):
                    own = {name: values[number] for name, values in measures.items()}
                    cells.put((at, place, self._ridge_places, fold), own | {"member": members[at]})

    def _solvers(self, fold: int, width: int, without: int | None) -> list[Solver]:
        return solvers_of(
            [
                total(group[fold].leading(width) for g, group in enumerate(groups) if g != without)
                for groups in self._training
            ]
        )

    def _solve(self, solvers: Sequence[Solver], criterion: ScaledAUC) -> Models:
        coefficients, intercepts = zip(
            *(s.solve(criterion, self._ridges) for s in solvers), strict=True
        )
        return np.stack(coefficients, axis=1), np.stack(intercepts, axis=1)

    def _fit(
        self, name: str, solvers: Sequence[Solver], fold: int, width: int
    ) -> tuple[Models, Any]:
        """And for each ridge the member that was chosen, if any."""
        if name != "scaled":
            return self._solve(solvers, self._swept.get(name) or ScaledAUC.preset(name)), np.nan
        aucs = np.zeros((len(self._members), len(self._ridges)))
        for group in range(N_GROUPS):
            rows = (self._folds != fold) & (self._groups == group)
            if len(np.unique(self._table.codes[rows])) < len(self._table.labels):
                raise InputError("a class has too few training rows to choose a scaled member by.")
            inner = self._solvers(fold, width, without=group)
            models = [self._solve(inner, member) for member in self._members]
            aucs += self._judge(models, rows)["auc"]
        best = aucs.argmax(axis=0)
        solved = {at: self._solve(solvers, self._members[at]) for at in set(best)}
        coefficients, intercepts = (
            [solved[at][part][r] for r, at in enumerate(best)] for part in (0, 1)
        )
        return (np.array(coefficients), np.array(intercepts)), best

    def _judge(self, solved: Sequence[Models], rows: Array) -> dict[str, Floats]:
        """Each measure on some rows, over (criterion, ridge)."""
        coefficients, intercepts = map(np.concatenate, zip(*solved, strict=True))
        # Equal rows are scored once. BLAS rounds a row by its place, which would break their ties.
        _, distinct, copies = np.unique(self._hashes[rows], return_index=True, return_inverse=True)
        features, codes = self._table.features[rows][distinct], self._table.codes[rows]
        step, parts = max(_SCORE_CELLS // (len(codes) * intercepts.shape[1]), 1), []
        for start in range(0, len(intercepts), step):
            own, constants = coefficients[start : start + step], intercepts[start : start + step]
            scores = self._projection.scores(
                features, own.reshape(constants.size, -1), constants.ravel()
            )[copies]
            parts.append(_measures(scores.T.reshape(*constants.shape, -1), codes, self._spec.skew))
        return {
            name: np.concatenate([part[name] for part in parts]).reshape(len(solved), -1)
            for name in parts[0]
        }


def _measures(scores: Floats, codes: Ints, skew: float | None) -> dict[str, Floats]:
    """For scores over (model, score, row). More than two classes give means over the classes."""
    n_models, n_scores, _ = scores.shape
    n_classes = max(n_scores, 2)
    decisions = scores[:, 0] > 0 if n_scores == 1 else scores.argmax(axis=1)
    cells = (codes * n_classes + decisions) * n_models + np.arange(n_models)[:, None]
    counts = np.bincount(cells.ravel(), minlength=n_classes**2 * n_models)
    aucs = [_aucs(scores[:, k], codes == k + (n_scores == 1)) for k in range(n_scores)]
    return {"auc": np.mean(aucs, axis=0)} | table_measures(
        counts.reshape(n_classes, n_classes, -1), skew
    )


def _aucs(scores: Floats, positive: Array) -> Floats:
    high, low = (
        np.sort(np.ascontiguousarray(scores[:, side]), axis=1) for side in (positive, ~positive)
    )
    none = np.empty(0)
    wins = [doubled_wins(a, none, b, none, True)[0] for a, b in zip(high, low, strict=True)]
    return np.asarray(np.divide(wins, 2.0 * high.shape[1] * low.shape[1]))
