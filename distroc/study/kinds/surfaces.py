"""One classifier on one split of one data set: its grid against its skeletons."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from distroc.data.labels import label_array
from distroc.data.scores import Scores
from distroc.errors import LimitError
from distroc.io.read_features import FeatureTable
from distroc.kernels.arrays import Floats, Ints
from distroc.limits import MAX_STUDY_GRID_COUNTS
from distroc.ranking.vus import vus
from distroc.study.cells import Cells
from distroc.study.datasets import StudyData
from distroc.study.kept_scores import KeptScores
from distroc.study.measures import OwnMeasures, with_class_columns
from distroc.study.models import make_classifier
from distroc.study.spec import SurfacesSpec
from distroc.surface.constructors import roc_grid
from distroc.surface.skeleton.api import roc_skeleton
from distroc.surface.surface import Surface
from distroc.tuning.optimize import optimize
from distroc.tuning.splits import stratified_splitter

_EFFORT = 0.05  # of the search for the best cost


@dataclass(frozen=True)
class _Part:
    """Scored rows, with what the complete surface gives on them."""

    scores: Scores
    n_rows: int
    vus: float
    least_cost: float  # the mean over the cost matrices

    @classmethod
    def of(
        cls, codes: Ints, values: Floats, kind: str, cost_matrices: Floats, seed: int
    ) -> "_Part":
        scores = Scores(codes, values, labels=np.arange(cost_matrices.shape[1]), kind=kind)
        least_costs = [
            optimize(scores, costs=costs, rule="weights", effort=_EFFORT, random_state=seed).value
            for costs in cost_matrices
        ]
        volume = vus(scores, random_state=seed).value
        return cls(scores, len(codes), volume, float(np.mean(least_costs)))

    def measures(self, surface: Surface, costs: list[float]) -> dict[str, float]:
        """Compare a surface, and the costs of its best points, with the complete surface."""
        # Where no error is left, the unit is one error of the cheapest kind.
        unit = max(self.least_cost, 1 / self.n_rows)
        regret = (np.mean(costs) - self.least_cost) / unit
        return {"volume": surface.volume().value, "vus": self.vus, "cost_regret": float(regret)}


def run_split(
    spec: SurfacesSpec,
    data: StudyData,
    place: list[int],
    measures: OwnMeasures,
    kept: KeptScores,
    cells: Cells,
) -> None:
    """Fill in `cells`, of shape (method, n_points), for the (classifier, repeat) of `place`.

    A third of the rows fits the classifier, a third counts the surfaces, and a third is held out.
    """
    classifier, repeat = place
    table = data.table
    seed = spec.random_state(repeat)
    splits = stratified_splitter(3, seed).split(table.codes, table.codes)
    training_rows, tuning_rows, held_out_rows = (rows for _, rows in splits)
    arrays = kept.arrays
    if not arrays:
        model = make_classifier(spec.classifier[classifier], seed)
        model.fit(table.features[training_rows], table.codes[training_rows])
        arrays = _predict(model, table, tuning_rows, held_out_rows)
        kept.add(arrays)
    if cells.is_done():
        return
    kind = str(arrays["kind"])
    cost_matrices = _cost_matrices(spec, data, seed)
    tuning = _Part.of(table.codes[tuning_rows], arrays["tuning"], kind, cost_matrices, seed)
    held_out = _Part.of(table.codes[held_out_rows], arrays["test"], kind, cost_matrices, seed)

    for (i, method), (j, n_points) in product(enumerate(spec.method), enumerate(spec.n_points)):
        if cells.is_done((i, j)):
            continue
        with cells.attempt((i, j)):
            surface = _surface(tuning.scores, method, n_points, spec.log10_range, seed).persist()
            points = [surface.best(costs=costs) for costs in cost_matrices]
            results = tuning.measures(surface, [point.value for point in points])
            held_out_costs = [point.evaluate(held_out.scores).value for point in points]
            held_out_surface = surface.evaluate(held_out.scores)
            for name, value in held_out.measures(held_out_surface, held_out_costs).items():
                results[f"held_out_{name}"] = value
            cells.put((i, j), results | {"actual_points": surface.n_points})
            if measures:
                values = arrays["test"]
                labels = label_array(table.labels)
                decisions = [labels[point.predict(values, kind=kind)] for point in points]
                scores = with_class_columns(values)
                measures.fill(cells, (i, j), data.truth[held_out_rows], decisions, scores)


def _predict(model: Any, table: FeatureTable, tuning: Ints, held_out: Ints) -> dict[str, Any]:
    has_proba = hasattr(model, "predict_proba")
    score = model.predict_proba if has_proba else model.decision_function
    return {
        "kind": "probability" if has_proba else "logit",
        "tuning": score(table.features[tuning]),
        "test": score(table.features[held_out]),
    }


def _cost_matrices(spec: SurfacesSpec, data: StudyData, seed: int) -> Floats:
    """Return the spec's costs, or else draw matrices whose errors cost from 1 to 10."""
    if data.goals:
        return np.array([data.goals["costs"]["costs"]])
    n_classes = len(data.table.labels)
    exponents = np.random.default_rng(seed).random((spec.cost_matrices, n_classes, n_classes))
    return np.asarray(10**exponents * (1 - np.eye(n_classes)))


def _surface(
    scores: Scores, method: str, n_points: int, span: list[float] | None, seed: int
) -> Surface:
    if method != "grid":
        return roc_skeleton(scores, n_points=n_points, method=method, random_state=seed)
    # The grid gets the benefit of rounding: an odd resolution, with at least so many points.
    n_classes = len(scores.labels)
    resolution = max(math.ceil(n_points ** (1 / (n_classes - 1)) - 1e-9), 3)
    if resolution % 2 == 0:
        resolution += 1
    size = resolution ** (n_classes - 1)
    if size * n_classes**2 > MAX_STUDY_GRID_COUNTS:
        raise LimitError(
            f"the grid of {n_classes} classes would have {size:,} points: too many for a study."
        )
    if span is None:
        return roc_grid(scores, resolution=resolution)
    return roc_grid(scores, resolution=resolution, log10_range=(span[0], span[1]))
