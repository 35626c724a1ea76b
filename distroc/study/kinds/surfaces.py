"""One classifier on one split of one data set: its grid against its skeletons."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold

from distroc.data.scores import Scores
from distroc.errors import LimitError
from distroc.io.read_features import FeatureTable
from distroc.kernels.arrays import Floats, Ints
from distroc.limits import MAX_STUDY_GRID_COUNTS
from distroc.ranking.vus import vus
from distroc.study.cube import Cells
from distroc.study.datasets import StudyData
from distroc.study.models import make_classifier
from distroc.study.spec import SurfacesSpec
from distroc.surface.constructors import roc_grid
from distroc.surface.skeleton.api import roc_skeleton
from distroc.surface.surface import Surface
from distroc.tuning.optimize import optimize

_EFFORT = 0.05  # of the search for the best cost


@dataclass(frozen=True)
class _Part:
    """Scored rows, with what the complete surface gives on them."""

    scores: Scores
    vus: float
    least_cost: float

    @classmethod
    def of(
        cls, model: Any, table: FeatureTable, rows: Ints, matrices: Floats, seed: int
    ) -> "_Part":
        probable = hasattr(model, "predict_proba")
        values = (model.predict_proba if probable else model.decision_function)(
            table.features[rows]
        )
        kind = "probability" if probable else "logit"
        scores = Scores(table.codes[rows], values, labels=model.classes_, kind=kind)
        options: dict[str, Any] = {"rule": "weights", "effort": _EFFORT, "random_state": seed}
        least = np.mean([optimize(scores, costs=costs, **options).value for costs in matrices])
        return cls(scores, vus(scores, random_state=seed).value, float(least))

    def measures(self, surface: Surface, costs: list[float], n_rows: int) -> dict[str, float]:
        # Where no error is left, the unit is one error of the cheapest kind.
        regret = (np.mean(costs) - self.least_cost) / max(self.least_cost, 1 / n_rows)
        return {"volume": surface.volume().value, "vus": self.vus, "cost_regret": float(regret)}


def run_split(
    spec: SurfacesSpec, data: StudyData, classifier: int, repeat: int, cells: Cells
) -> None:
    """`cells` is over (method, n_points)."""
    table = data.table
    seed, n_classes = spec.random_state(repeat), len(table.labels)
    thirds = StratifiedKFold(3, shuffle=True, random_state=seed).split(table.codes, table.codes)
    training, *others = (rows for _, rows in thirds)
    model = make_classifier(spec.classifier[classifier], seed)
    model.fit(table.features[training], table.codes[training])
    shape = (spec.cost_matrices, n_classes, n_classes)
    matrices = 10 ** np.random.default_rng(seed).random(shape) * (1 - np.eye(n_classes))
    if data.goals:
        matrices = np.array([data.goals["costs"]["costs"]])
    seen, unseen = (_Part.of(model, table, rows, matrices, seed) for rows in others)

    for (i, method), (j, n_points) in product(enumerate(spec.method), enumerate(spec.n_points)):
        if cells.is_done((i, j)):
            continue
        with cells.attempt((i, j)):
            surface = _surface(seen.scores, method, n_points, spec.log10_range, seed).persist()
            points = [surface.best(costs=costs) for costs in matrices]
            measured = seen.measures(surface, [point.value for point in points], len(others[0]))
            costs = [point.evaluate(unseen.scores).value for point in points]
            held_out = unseen.measures(surface.evaluate(unseen.scores), costs, len(others[1]))
            measured |= {f"held_out_{name}": value for name, value in held_out.items()}
            cells.put((i, j), measured | {"actual_points": surface.n_points})


def _surface(
    scores: Scores, method: str, n_points: int, span: list[float] | None, seed: int
) -> Surface:
    if method != "grid":
        return roc_skeleton(scores, n_points=n_points, method=method, random_state=seed)
    # The grid gets the benefit of rounding: an odd resolution, with at least so many points.
    n_classes = len(scores.labels)
    resolution = max(math.ceil(n_points ** (1 / (n_classes - 1)) - 1e-9) | 1, 3)
    if (size := resolution ** (n_classes - 1)) * n_classes**2 > MAX_STUDY_GRID_COUNTS:
        raise LimitError(
            f"the grid of {n_classes} classes would have {size:,} points: too many for a study."
        )
    if span is None:
        return roc_grid(scores, resolution=resolution)
    return roc_grid(scores, resolution=resolution, log10_range=(span[0], span[1]))
