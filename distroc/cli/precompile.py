"""Made-up work that calls every kernel with its usual types, so that all of them are cached."""

from typing import NamedTuple

import numpy as np

import distroc as dr
from distroc.cli.output.text import say
from distroc.kernels import first_run
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.counting.points import Counter
from distroc.kernels.ranking.ranks import range_cells


class _Sample(NamedTuple):
    truth: Ints
    values: Floats  # (row, class)
    weights: Floats | None

    @classmethod
    def draw(cls, n_classes: int, rows_per_class: int, is_weighted: bool = False) -> "_Sample":
        random = np.random.default_rng(0)
        truth = np.arange(n_classes * rows_per_class) % n_classes
        values = np.exp(random.normal(size=(len(truth), n_classes)) + np.eye(n_classes)[truth])
        weights = random.uniform(0.5, 2, len(truth)) if is_weighted else None
        return cls(truth, values / values.sum(axis=1, keepdims=True), weights)

    @property
    def scores(self) -> dr.Scores:
        return dr.Scores(self.truth, self.values, sample_weight=self.weights)

    @property
    def marker(self) -> dr.Scores:
        rising = self.values @ np.arange(self.values.shape[1])
        return dr.Scores(self.truth, rising, kind="marker", sample_weight=self.weights)


def compile_kernels() -> None:
    first_run.is_allowed = False
    # Counts are kept in the smallest type that holds them, and each type is compiled apart.
    samples = [_Sample.draw(3, size) for size in (50, 500, 70_000)]
    samples.append(_Sample.draw(3, 500, is_weighted=True))
    steps = {"AUC": _rank, "curves": _resample, "tuning": _tune, "surfaces": _count}
    for name, step in steps.items():
        say(f"Compiling the kernels for {name}.")
        for sample in samples:
            step(sample)
    say("Compiling the kernels for many classes, and for classifiers.")
    many = _Sample.draw(8, 500)
    skeleton = dr.roc_skeleton(many.scores, n_points=200)
    skeleton.volume()
    skeleton.volume(hull=True)
    dr.ClosedFormClassifier().fit(many.values, many.truth).predict(many.values)


def _rank(sample: _Sample) -> None:
    dr.pairwise_auc(sample.scores)
    dr.vus(sample.scores)
    dr.vus(sample.marker)
    is_first = sample.truth == 0
    column = sample.values[:, 0]
    range_cells(column.copy(), np.zeros(1))  # which only rows beyond one worker's memory need
    for by in (None, np.arange(len(column)) % (len(column) // 31)):
        dr.roc_auc_score(is_first, column, sample_weight=sample.weights, by=by)
        dr.roc_auc_score(is_first, column, sample_weight=sample.weights, by=by, max_fpr=0.5)
        dr.average_precision_score(is_first, column, sample_weight=sample.weights, by=by)


def _resample(sample: _Sample) -> None:
    rows = np.arange(len(sample.truth))
    for groups, by in [(None, None), (rows // 3, None), (None, rows % 2)]:
        curve = dr.Curve(
            sample.truth == 0,
            sample.values[:, 0],
            sample_weight=sample.weights,
            groups=groups,
            by=by,
            n_resamples=100,
        )
        curve.auc()
        curve.average_precision()
        curve.eer()
        curve.table([0.5])
    curve.table()


def _tune(sample: _Sample) -> None:
    costs = np.array([[0, 1, 2], [3, 0, 1], [5, 3, 0]])
    dr.optimize(sample.marker, costs=costs, effort=0.01)
    for rule in ("weights", "calibrated"):
        floor = ["recall[0] >= 0.9"]
        dr.optimize(sample.scores, rule=rule, costs=costs, constraints=floor, effort=0.01)


def _count(sample: _Sample) -> None:
    two_classes = dr.Scores(sample.truth == 0, sample.values[:, 0], sample_weight=sample.weights)
    # A surface would share these points among the threads, and few take another kernel.
    counter = Counter.of(sample.truth, sample.values, sample.weights, 3, multiply=True)
    counter.count(np.random.default_rng(0).random((500, 3)))
    uneven = [0.1, 1, 2, 3]
    for surface in [
        dr.roc_grid(sample.scores, resolution=101),
        dr.roc_grid(sample.scores, axes=[uneven, uneven]),
        dr.roc_grid(two_classes, axes=[uneven]),
        dr.roc_skeleton(sample.marker, n_points=20),
        dr.roc_skeleton(sample.scores, n_points=100),
    ]:
        surface.best(metric="accuracy")
        surface.pareto()
        surface.volume()
