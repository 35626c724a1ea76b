"""The best point

Each data set has 10 random cost matrices, whose errors cost from 1 to 10. The scores are published
model outputs; those for satimage are from five classifiers, fitted on the other half of its rows.

- Differential evolution (DE) is SciPy's, on one core, with offsets within ±log(1,000), a start at
  argmax and a NumPy objective. It has its default settings, but no final gradient polish.
- With 9 classes or more, distroc runs at `effort=0.25`. DE gets as much processor time as distroc
  used on all cores, and starts again if it ends sooner.
- The packages tune the same rule, argmax of weighted probabilities, with their default searches.
- Held-out costs are from a stratified half split for each matrix. The other half tunes.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import numpy as np
from scipy.optimize import differential_evolution
from scipy.special import softmax
from sklearn.model_selection import train_test_split
from threshold_opt.multiclass_strategies import ThresholdRatioMulticlass
from tunethresholds import AdjustedProbabilitiesDerivedModel

import distroc as dr
from benchmarks.classifiers import published, trained
from benchmarks.harness import DATA, Result, duration, random_costs

SEEDS = range(10)


def run() -> Iterator[Result]:
    if not DATA.is_dir():
        return
    _, truth, values, kind = next(published("iemocap"))
    dr.optimize(dr.Scores(truth, values, kind=kind), costs=random_costs(4, 0), rule="weights")
    yield from map(_few_classes, published("agnews", "iemocap"))
    yield _six_classes()
    yield from map(_many_classes, published("pathmnist", "cifar10", "20news", "cifar100"))
    yield from _packages([*published("agnews", "iemocap"), next(trained("satimage"))])
    yield from map(_held_out, published("agnews", "iemocap", "pathmnist", "cifar10"))


def _timed(work, *arguments, clock=time.perf_counter, **options):
    start = clock()
    return work(*arguments, **options), clock() - start


def _tune(truth, values, kind, **options):
    return dr.optimize(dr.Scores(truth, values, kind=kind), rule="weights", **options)


def _evolve(truth, values, kind, costs, seconds=None) -> float:
    logs = values if kind == "logit" else np.log(np.maximum(values, 1e-300))
    found, end = [], time.process_time() + (seconds or np.inf)

    def cost(offsets):
        if time.process_time() > end:
            raise TimeoutError
        found.append(costs[truth, (logs + np.append(0, offsets)).argmax(axis=1)].mean())
        return found[-1]

    bounds = [(-np.log(1000), np.log(1000))] * (len(costs) - 1)
    with suppress(TimeoutError):
        for seed in count() if seconds else [0]:
            differential_evolution(cost, bounds, x0=np.zeros(len(bounds)), polish=False, rng=seed)
    return min(found)


def _few_classes(case) -> Result:
    name, *data = case
    ours = [_timed(_tune, *data, costs=random_costs(4, seed)) for seed in SEEDS]
    theirs = [_timed(_evolve, *data, random_costs(4, seed)) for seed in SEEDS]
    own, other = (statistics.mean(time_s for _, time_s in runs) for runs in (ours, theirs))
    n_proven = sum(point.proven for point, _ in ours)
    excess = np.mean(
        [cost / point.value - 1 for (point, _), (cost, _) in zip(ours, theirs, strict=True)]
    )
    return Result(
        f"{name}, 4 classes",
        f"{n_proven} of 10 proven, in a mean {duration(own)}; DE takes {duration(other)}, and "
        f"ends {excess:.2%} higher",
        "all proven, in no more time than DE",
        n_proven == 10 and own <= other,
    )


def _six_classes() -> Result:
    runs = [
        [_timed(_tune, *data, costs=random_costs(6, seed)) for seed in SEEDS]
        for _, *data in trained("satimage")
    ]
    proven = [sum(point.proven for point, _ in own) for own in runs]
    times = [time_s for own in runs for _, time_s in own]
    return Result(
        "satimage, 6 classes",
        f"{', '.join(map(str, proven))} of 10 proven; "
        f"a median {duration(statistics.median(times))}, at most {duration(max(times))}",
        "≥ 9 of 10 for each classifier",
        min(proven) >= 9,
    )


def _many_classes(case) -> Result:
    name, *data = case
    n_classes, rows = data[1].shape[1], []
    for seed in SEEDS:
        costs = random_costs(n_classes, seed)
        point, time_s = _timed(_tune, *data, clock=time.process_time, costs=costs, effort=0.25)
        rows.append([point.value, _evolve(*data, costs, time_s), point.bound, time_s])
    n_won = sum(ours <= theirs * (1 + 1e-12) for ours, theirs, *_ in rows)
    ours, theirs, bound, time_s = np.mean(rows, axis=0)
    return Result(
        f"{name}, {n_classes} classes, {duration(time_s)} of processor time",
        f"a mean cost of {ours:.4f} against DE's {theirs:.4f}, and no higher in {n_won} of 10; "
        f"bound {bound:.4f}",
        "never higher than DE's",
        n_won == 10,
    )


def _by_tunethresholds(truth, probabilities, score) -> float:
    model = SimpleNamespace(classes_=np.arange(probabilities.shape[1]), predict_proba=np.asarray)
    tuned = AdjustedProbabilitiesDerivedModel.adjust_model_decision_thresholds(
        model, truth, score, X_validation=probabilities
    )
    return score(truth, tuned.predict(probabilities))


def _mcc(truth, decisions) -> float:
    n = truth.max() + 1
    true, pred = (np.bincount(classes, minlength=n) / len(truth) for classes in (truth, decisions))
    scale = np.sqrt((1 - pred @ pred) * (1 - true @ true))
    return ((truth == decisions).mean() - true @ pred) / scale if scale > 0 else 0.0


def _packages(cases) -> Iterator[Result]:
    excess = {"tunethresholds": [], "threshold-opt": [], "tunethresholds, for its default MCC": []}
    for _, truth, values, kind in cases:
        scores = softmax(values, axis=1) if kind == "logit" else values
        model = SimpleNamespace(classes_=np.arange(scores.shape[1]), predict_proba=np.asarray)
        for seed in SEEDS:
            costs = random_costs(scores.shape[1], seed)
            ours = _tune(truth, scores, "probability", costs=costs).value
            gain = _by_tunethresholds(truth, scores, lambda y, p, costs=costs: -costs[y, p].mean())
            decisions = ThresholdRatioMulticlass(model).fit(scores, truth, costs).predict(scores)
            excess["tunethresholds"].append(-gain / ours - 1)
            excess["threshold-opt"].append(costs[truth, decisions].mean() / ours - 1)
        ours = _tune(truth, scores, "probability", metric="mcc").value
        excess["tunethresholds, for its default MCC"].append(
            1 - _by_tunethresholds(truth, scores, _mcc) / ours
        )
    for name, own in excess.items():
        yield Result(
            f"against {name}: agnews, iemocap, satimage",
            f"it is {round(min(own), 9) + 0:.2%} to {max(own):.2%} worse, in {len(own)} cases",
            "never better",
            min(own) > -1e-12,
        )


def _held_out(case) -> Result:
    name, truth, values, kind = case
    rows = []
    for seed in SEEDS:
        costs = random_costs(values.shape[1], seed)
        known, new = train_test_split(
            np.arange(len(truth)), test_size=0.5, stratify=truth, random_state=seed
        )
        scores = dr.Scores(truth[known], values[known], kind=kind)
        points = [dr.optimize(scores, costs=costs, rule=rule) for rule in ("auto", "weights")]
        decisions = [point.predict(values[new]) for point in points]
        decisions += [values[new].argmax(1), (softmax(values[new], axis=1) @ costs).argmin(1)]
        rows.append([costs[truth[new], own].mean() for own in decisions])
    auto, weights, argmax, bayes = np.mean(rows, axis=0)
    return Result(
        f"held-out cost, {name}",
        f"`auto` {auto:.4f}; argmax {argmax:.4f}, Bayes {bayes:.4f}, tuned weights {weights:.4f}",
        "`auto` is lowest",
        auto < min(weights, argmax, bayes),
    )
