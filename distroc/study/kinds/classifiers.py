"""One repeat of cross-validation on one data set, for every criterion, size and ridge."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from distroc.classifiers.binary_measures import table_measures
from distroc.classifiers.criteria import ScaledAUC
from distroc.classifiers.moments import Moments, all_but_each, total
from distroc.classifiers.projection import Projection
from distroc.classifiers.solver import Solver, solvers_of
from distroc.data.labels import label_array
from distroc.errors import InputError, LimitError
from distroc.io.read_features import FeatureTable
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.ranking.ranks import doubled_wins
from distroc.limits import MAX_MOMENT_CELLS
from distroc.parallel.threads import map_in_threads
from distroc.study.cells import Cells
from distroc.study.kept_scores import KeptScores
from distroc.study.measures import OwnMeasures, with_class_columns
from distroc.study.spec import ClassifiersSpec
from distroc.tuning.splits import stratified_splitter

N_INNER_FOLDS = 3  # of the training rows, which choose among the scaled members
_SCORE_CELLS = 2**23  # the most scores that are held at once

Models = tuple[Floats, Floats]  # coefficients (ridge, score, unit), and intercepts (ridge, score)


def run_repeat(
    spec: ClassifiersSpec,
    table: FeatureTable,
    repeat: int,
    measures: OwnMeasures,
    kept: KeptScores,
    cells: Cells,
) -> None:
    """Fill in `cells`, of shape (criterion, n_hidden, ridge, fold), for one repeat."""
    seed = spec.random_state(repeat)
    n_rows, n_features = table.features.shape
    rows = np.arange(n_rows)
    folds = np.empty(n_rows, int)
    splits = stratified_splitter(spec.folds, seed).split(rows, table.codes)
    for fold, (_, test) in enumerate(splits):
        folds[test] = fold
    held_out = _HeldOutScores(spec, table, folds, measures, kept, cells)
    needs_fit = held_out.use_kept()
    if not needs_fit.any():
        return

    # One scaling for all folds lets them share moments. It sees no label.
    with np.errstate(over="raise"):
        moments = Projection.identity(n_features).moments(table.features, rows, None, diagonal=True)
    scaling = Projection.standardising(moments)

    sizes = np.array(spec.n_hidden)
    is_pending = np.zeros(len(sizes), bool)
    for index, size in enumerate(spec.n_hidden):  # one that is too large must not fail the others
        with cells.attempt(np.s_[:, index]):
            _check_width(spec, table, size or n_features)
            is_pending[index] = needs_fit[:, index].any()
    ridge_indices = np.flatnonzero(needs_fit.any(axis=(0, 1, 3)))

    # A smaller hidden layer is the start of the largest one, so all of them share one projection.
    for shares_projection in (sizes == 0, sizes > 0):
        size_indices = np.flatnonzero(is_pending & shares_projection)
        if len(size_indices) == 0:
            continue
        with cells.attempt(np.s_[:, size_indices]):
            projection = scaling.with_units(int(sizes[size_indices].max()) or None, seed)
            sweep = _Sweep.of(spec, table, folds, projection, ridge_indices, seed)
            fill_fold = partial(sweep.fill_fold, size_indices, needs_fit, held_out)
            map_in_threads(fill_fold, range(spec.folds))


@dataclass(frozen=True)
class _HeldOutScores:
    """Takes each cell's scores on its test fold to the user's measures, and to the store."""

    spec: ClassifiersSpec
    table: FeatureTable
    folds: Ints  # of each row
    measures: OwnMeasures
    kept: KeptScores
    cells: Cells

    @property
    def are_wanted(self) -> bool:
        return bool(self.measures) or self.kept.is_wanted

    @cached_property
    def _axes(self) -> list[list[Any]]:
        inputs = self.spec.axis_inputs({}, ())
        return [inputs[dim] for dim in ("criterion", "n_hidden", "ridge", "fold")]

    def _name(self, index: tuple[int, ...]) -> str:
        """Name a cell's scores by its settings, since its place may change."""
        return json.dumps([axis[at] for axis, at in zip(self._axes, index, strict=True)])

    def use_kept(self) -> Bools:
        """Compute the measures for which scores were kept. Mark the cells that still need a fit."""
        needs_fit = ~self.cells.done()
        if not self.kept.arrays and not self.kept.is_wanted:
            return needs_fit
        for index in np.ndindex(needs_fit.shape):
            scores = self.kept.arrays.get(self._name(index))
            if scores is None:
                needs_fit[index] |= self.kept.is_wanted
            elif needs_fit[index] and self.cells.errors[index] == "":
                self.use(index, scores)
                needs_fit[index] = False
        return needs_fit

    def use(self, index: tuple[int, ...], scores: Floats) -> None:
        """Keep and measure one cell's scores, of shape (row, score)."""
        self.kept.add({self._name(index): scores})
        if self.cells.is_done(index):
            return
        labels = label_array(self.table.labels)
        y_true = labels[self.table.codes[self.folds == index[-1]]]
        scores = with_class_columns(scores)
        self.measures.fill(self.cells, index, y_true, [labels[scores.argmax(axis=1)]], scores)


def _n_inner_folds(spec: ClassifiersSpec) -> int:
    return N_INNER_FOLDS if "scaled" in spec.criterion else 1


def _check_width(spec: ClassifiersSpec, table: FeatureTable, width: int) -> None:
    n_cells = spec.folds * _n_inner_folds(spec) * len(table.labels) * width**2
    if n_cells > MAX_MOMENT_CELLS:
        raise LimitError(
            f"the folds' moments would hold {n_cells:,} numbers, and the limit is "
            f"{MAX_MOMENT_CELLS:,}. Use fewer hidden units or folds."
        )


@dataclass(frozen=True)
class _Sweep:
    """What all fits on one projection share. Each fit needs only sums of these moments."""

    spec: ClassifiersSpec
    table: FeatureTable
    projection: Projection
    folds: Ints  # of each row
    inner_folds: Ints  # of each row
    row_hashes: pd.Series
    ridge_indices: Ints
    swept: dict[str, ScaledAUC]
    members: Sequence[ScaledAUC]  # among which the criterion "scaled" chooses
    training_moments: list[list[list[Moments]]]  # by class, inner fold, and fold that is left out

    @classmethod
    def of(
        cls,
        spec: ClassifiersSpec,
        table: FeatureTable,
        folds: Ints,
        projection: Projection,
        ridge_indices: Ints,
        seed: int,
    ) -> "_Sweep":
        """Compute the moments in one pass over the rows."""
        # Deal out the shuffled rows of each class and fold in turn, which stratifies inner folds.
        n_inner_folds = _n_inner_folds(spec)
        shuffle = np.random.default_rng(seed).random(len(folds))
        order = np.lexsort((shuffle, folds, table.codes))
        inner_folds = np.argsort(order) % n_inner_folds
        width = projection.width

        def moments_of(rows: Ints) -> Moments:
            if len(rows) == 0:
                return Moments(1e-300, np.zeros(width), np.zeros((width, width)))
            return projection.moments(table.features, rows, None)

        def leave_out_each_fold(code: int, inner_fold: int) -> list[Moments]:
            is_chosen = (table.codes == code) & (inner_folds == inner_fold)
            by_fold = [np.flatnonzero(is_chosen & (folds == fold)) for fold in range(spec.folds)]
            return all_but_each(map_in_threads(moments_of, by_fold))

        training_moments = []
        for code in range(len(table.labels)):
            of_class = [leave_out_each_fold(code, inner) for inner in range(n_inner_folds)]
            training_moments.append(of_class)

        features = pd.DataFrame(table.features + 0.0)  # so that -0.0 hashes as 0.0 does
        swept = spec.sweep()
        return cls(
            spec=spec,
            table=table,
            projection=projection,
            folds=folds,
            inner_folds=inner_folds,
            row_hashes=pd.util.hash_pandas_object(features, index=False),
            ridge_indices=ridge_indices,
            swept=swept,
            members=list(swept.values()) or ScaledAUC.sample(spec.members, random_state=seed),
            training_moments=training_moments,
        )

    def fill_fold(
        self, size_indices: Ints, needs_fit: Bools, held_out: _HeldOutScores, fold: int
    ) -> None:
        for size_index in size_indices:
            with held_out.cells.attempt(np.s_[:, size_index, :, fold]):
                self._fill_size(size_index, needs_fit, held_out, fold)

    def _fill_size(
        self, size_index: int, needs_fit: Bools, held_out: _HeldOutScores, fold: int
    ) -> None:
        """Fit and test every criterion and ridge, for one size of hidden layer and one fold."""
        cells = held_out.cells
        width = self.spec.n_hidden[size_index] or self.projection.width
        solvers = self._solvers(fold, width, left_out=None)
        models = {}
        members = {}  # by the indices of the criterion and the ridge
        for index, name in enumerate([*self.spec.criterion, *self.swept]):
            region = np.s_[index, size_index, :, fold]
            if not needs_fit[region].any():
                continue
            with cells.attempt(region):
                if name == "scaled":
                    chosen = self._choose_members(fold, width)
                    models[index] = self._solve_members(solvers, chosen)
                    for ridge_index, member in zip(self.ridge_indices, chosen, strict=True):
                        members[index, ridge_index] = member
                else:
                    criterion = self.swept.get(name) or ScaledAUC.preset(name)
                    models[index] = self._solve(solvers, criterion)
        if not models:
            return
        is_tested = self.folds == fold
        cell_indices = [(i, size_index, j, fold) for i in models for j in self.ridge_indices]
        for scores in self._scores(list(models.values()), is_tested):
            batch = cell_indices[: len(scores)]
            del cell_indices[: len(scores)]
            results = _measures(scores, self.table.codes[is_tested], self.spec.skew)
            results["member"] = np.array([members.get((i, j), np.nan) for i, _, j, _ in batch])
            cells.put(tuple(np.transpose(batch)), results)
            if held_out.are_wanted:
                for cell, cell_scores in zip(batch, scores, strict=True):
                    held_out.use(cell, cell_scores.T)

    def _solvers(self, fold: int, width: int, left_out: int | None) -> list[Solver]:
        """Return a solver for each score, on a fold's training rows less one inner fold."""
        by_class = []
        for by_inner_fold in self.training_moments:
            kept = [by_fold for inner, by_fold in enumerate(by_inner_fold) if inner != left_out]
            by_class.append(total(by_fold[fold].leading(width) for by_fold in kept))
        return solvers_of(by_class)

    def _solve(self, solvers: Sequence[Solver], criterion: ScaledAUC) -> Models:
        ridges = np.array(self.spec.ridge)[self.ridge_indices]
        solutions = [solver.solve(criterion, ridges) for solver in solvers]
        coefficients, intercepts = zip(*solutions, strict=True)
        return np.stack(coefficients, axis=1), np.stack(intercepts, axis=1)

    def _choose_members(self, fold: int, width: int) -> Ints:
        """Return, for each ridge, the member with the best AUC in an inner cross-validation."""
        aucs = np.zeros((len(self.members), len(self.ridge_indices)))
        for inner_fold in range(N_INNER_FOLDS):
            is_held_out = (self.folds != fold) & (self.inner_folds == inner_fold)
            if len(np.unique(self.table.codes[is_held_out])) < len(self.table.labels):
                raise InputError("a class has too few training rows to choose a scaled member by.")
            solvers = self._solvers(fold, width, left_out=inner_fold)
            models = [self._solve(solvers, member) for member in self.members]
            codes = self.table.codes[is_held_out]
            batches = [_mean_aucs(scores, codes) for scores in self._scores(models, is_held_out)]
            aucs += np.concatenate(batches).reshape(aucs.shape)
        return np.asarray(aucs.argmax(axis=0))

    def _solve_members(self, solvers: Sequence[Solver], chosen: Ints) -> Models:
        """Solve for each ridge with the member that was chosen for it."""
        solved = {member: self._solve(solvers, self.members[member]) for member in set(chosen)}
        coefficients = []
        intercepts = []
        for ridge, member in enumerate(chosen):
            member_coefficients, member_intercepts = solved[member]
            coefficients.append(member_coefficients[ridge])
            intercepts.append(member_intercepts[ridge])
        return np.array(coefficients), np.array(intercepts)

    def _scores(self, models: Sequence[Models], is_tested: Array) -> Iterator[Floats]:
        """Yield scores of shape (model, score, row) in batches, for each ridge of each model."""
        all_coefficients, all_intercepts = map(np.concatenate, zip(*models, strict=True))
        # Equal rows are scored once. BLAS rounds a row by its place, which would break their ties.
        hashes = self.row_hashes[is_tested]
        _, distinct, copies = np.unique(hashes, return_index=True, return_inverse=True)
        features = self.table.features[is_tested][distinct]

        n_models, n_scores = all_intercepts.shape
        batch_size = max(_SCORE_CELLS // (len(copies) * n_scores), 1)
        for start in range(0, n_models, batch_size):
            intercepts = all_intercepts[start : start + batch_size]
            coefficients = all_coefficients[start : start + batch_size].reshape(intercepts.size, -1)
            scores = self.projection.scores(features, coefficients, intercepts.ravel())[copies]
            yield scores.T.reshape(*intercepts.shape, -1)


def _measures(scores: Floats, codes: Ints, skew: float | None) -> dict[str, Floats]:
    """Measure scores of shape (model, score, row). More than two classes give macro averages."""
    n_models, n_scores, _ = scores.shape
    n_classes = max(n_scores, 2)
    decisions = scores[:, 0] > 0 if n_scores == 1 else scores.argmax(axis=1)
    flat_indices = (codes * n_classes + decisions) * n_models + np.arange(n_models)[:, None]
    counts = np.bincount(flat_indices.ravel(), minlength=n_classes**2 * n_models)
    counts = counts.reshape(n_classes, n_classes, n_models)
    return {"auc": _mean_aucs(scores, codes)} | table_measures(counts, skew)


def _mean_aucs(scores: Floats, codes: Ints) -> Floats:
    """Return each model's mean AUC over the classes, from scores of shape (model, score, row)."""
    n_scores = scores.shape[1]
    if n_scores == 1:
        return _aucs(scores[:, 0], codes == 1)
    aucs = [_aucs(scores[:, code], codes == code) for code in range(n_scores)]
    return np.asarray(np.mean(aucs, axis=0))


def _aucs(scores: Floats, is_positive: Array) -> Floats:
    """Return each model's AUC, from scores of shape (model, row)."""
    positives = np.sort(np.ascontiguousarray(scores[:, is_positive]), axis=1)
    negatives = np.sort(np.ascontiguousarray(scores[:, ~is_positive]), axis=1)
    no_weights = np.empty(0)
    wins = [
        doubled_wins(positive, no_weights, negative, no_weights, True)[0]
        for positive, negative in zip(positives, negatives, strict=True)
    ]
    return np.asarray(np.divide(wins, 2.0 * positives.shape[1] * negatives.shape[1]))
