"""The skeleton against the grid

The first rows are means over waveform, thyroid, vehicle and satimage, each scored by LDA, naive
Bayes, logistic regression, a forest and 15-NN that were fitted on the other half of the rows. The
others are published model outputs.

- The grid is the smallest with an odd resolution and at least 100,000 points, on 10^±3. With 9
  classes or more there is none.
- Each case has 10 random cost matrices, whose errors cost from 1 to 10. The best cost known is the
  lowest of `optimize`, which mostly proves it, and of every surface here.
"""

import math
import warnings
from collections.abc import Iterator

import numpy as np

import distroc as dr
from benchmarks.classifiers import published, trained
from benchmarks.harness import DATA, Result, random_costs

METHODS = ("adaptive", "tree", "base")


def run() -> Iterator[Result]:
    if DATA.is_dir():
        yield from _compare("20 classifiers", trained("waveform", "thyroid", "vehicle", "satimage"))
        yield from _compare("agnews and iemocap", published("agnews", "iemocap"))
        yield from _compare("pathmnist and cifar10", published("pathmnist", "cifar10"))


def _compare(title: str, cases) -> Iterator[Result]:
    volumes, regrets = [], []
    for _, truth, values, kind in cases:
        with warnings.catch_warnings(action="ignore"):  # a poor model can look misordered
            scores, n = dr.Scores(truth, values, kind=kind), values.shape[1]
        surfaces = {m: dr.roc_skeleton(scores, n_points=1000, method=m).persist() for m in METHODS}
        if n < 9:
            resolution = math.ceil(100_000 ** (1 / (n - 1))) | 1
            surfaces["grid"] = dr.roc_grid(
                scores, resolution=resolution, log10_range=(-3, 3)
            ).persist()
        volumes.append([surface.volume().value for surface in surfaces.values()])
        matrices = np.array([random_costs(n, seed) for seed in range(10)])
        costs = [
            (matrices.reshape(10, -1) @ surface.counts.values.reshape(n * n, -1)).min(axis=1)
            for surface in surfaces.values()
        ]
        tuned = [dr.optimize(scores, costs=c, rule="weights", effort=0.1).value for c in matrices]
        costs = np.array(costs) / len(truth)
        regrets += list((costs / np.minimum(costs.min(axis=0), tuned) - 1).T)

    def listed(figures, form):
        return ", ".join(f"{name} {x:{form}}" for name, x in zip(surfaces, figures, strict=True))

    volume, regret = np.mean(volumes, axis=0), np.median(regrets, axis=0)
    yield Result(
        f"mean volume of 1,000 points, {title}",
        listed(volume, ".4f"),
        "`adaptive` is highest",
        bool(volume[0] > volume[1:].max()),
    )
    yield Result(
        "median cost above the best known",
        listed(regret, ".1%"),
        "`adaptive` ≤ 6%",
        bool(regret[0] <= 0.06),
    )
