"""Ordered grades, and batches without labels

Half of a set's scores tune, and the others judge.

- Kappas have 20 splits of wine-quality-white, for models that were fitted on other rows. The
  yardstick is the best cuts on the expected grade, as `optimize` finds them for a marker.
- Expected costs have 5 splits. On credit, a missed default costs 5 and a false alarm 1. Elsewhere a
  missed row of the last class costs 5, and any other error 1. A row's risk is its probability of
  that class. An error is relative to the cost that the batch's hidden labels give.
- *New shares* multiply the odds of that class by ¼, ½, 2 and 4, by leaving rows out of the batch.
- For *riskier rows*, only the least risky rows tune, and the batch has all. The calibration must
  then extrapolate to scores that it never saw.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import sem
from sklearn.metrics import cohen_kappa_score

import distroc as dr
from benchmarks.classifiers import Case, published, trained
from benchmarks.harness import DATA, Result

MODELS = ["naive Bayes", "logistic", "forest"]


def run() -> Iterator[Result]:
    if not DATA.is_dir():
        return
    warnings.simplefilter("ignore", dr.DistrocWarning)
    yield from kappas()
    credit = pd.read_csv(DATA / "scores" / "credit.csv.gz")
    truth = (credit["outcome"] == "default").to_numpy(int)
    for model in ("boosting", "logistic"):
        proba = np.column_stack([1 - credit[model], credit[model]])
        yield from expected_costs((f"credit, {model}", truth, proba, "probability"), target=0.1)
    for case in (*trained("phoneme", models=["forest"]), *published("agnews")):
        yield from expected_costs(case, target=None)


def halves(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.random.default_rng(seed).permutation(n_rows)
    return order[::2], order[1::2]


def kappas() -> Iterator[Result]:
    by_model = []
    for name, truth, proba, _ in trained("wine-quality-white", models=MODELS):
        grades = np.arange(proba.shape[1])
        inputs = {"probability": proba, "marker": proba @ grades}
        found = np.empty((20, 2))
        for seed in range(len(found)):
            known, new = halves(len(truth), seed)
            for column, (kind, values) in enumerate(inputs.items()):
                scores = dr.Scores(truth[known], values[known], labels=grades, kind=kind)
                decided = dr.optimize(scores, metric="quadratic_kappa").predict(values[new])
                found[seed, column] = cohen_kappa_score(
                    truth[new], decided, labels=grades, weights="quadratic"
                )
        by_model.append(found)
        yield kappa_result(name, found)
    yield kappa_result("the mean of those", np.mean(by_model, axis=0))


def kappa_result(name: str, found: np.ndarray) -> Result:
    ours, cuts = found.mean(axis=0)
    error = sem(found[:, 0] - found[:, 1])
    measured = f"{ours:.4f} against {cuts:.4f}; the gain's standard error is {error:.4f}"
    return Result(f"quadratic kappa: {name}", measured, "no lower", bool(ours >= cuts))


def expected_costs(case: Case, target: float | None) -> Iterator[Result]:
    name, truth, values, kind = case
    n_classes = values.shape[1]
    costs = 1 - np.eye(n_classes)
    costs[-1] *= 5
    risk = (softmax(values, axis=1) if kind == "logit" else values)[:, -1]

    def tuned(rows: np.ndarray) -> dr.OperatingPoint:
        scores = dr.Scores(truth[rows], values[rows], labels=range(n_classes), kind=kind)
        return dr.optimize(scores, costs=costs)

    def judged(shift: str, point: dr.OperatingPoint, rows: np.ndarray) -> dict[str, object]:
        expected = point.monitor(values[rows]).expected
        cost = expected.loc["cost"]
        actual = costs[truth[rows], point.predict(values[rows])].mean()
        return {
            "shift": shift,
            "error": abs(cost["value"] / actual - 1),
            "covers": cost["low"] <= actual <= cost["high"],
            "shifted": expected.attrs["assumption"] == "new shares",
        }

    trials = []
    for seed in range(5):
        known, new = halves(len(truth), seed)
        point = tuned(known)
        chances = np.random.default_rng(seed).random(len(truth))[new]
        for factor in (0.25, 0.5, 2, 4):
            odds = np.where(truth[new] == n_classes - 1, factor, 1)
            trials.append(judged("new shares", point, new[chances < odds / odds.max()]))
        for share in (0.9, 0.8, 0.7, 0.5):
            safe = known[risk[known] <= np.quantile(risk, share)]
            trials.append(judged(f"riskier rows, tuned on {share:.0%}", tuned(safe), new))

    for shift, found in pd.DataFrame(trials).groupby("shift", sort=False):
        error = found["error"].mean()
        yield Result(
            f"expected cost: {name}, {shift}",
            f"off by {error:.1%} on average and {found['error'].max():.1%} at most; of "
            f"{len(found)} batches, {found['covers'].sum()} within the interval and "
            f"{found['shifted'].sum()} taken for new shares",
            "" if target is None else f"≤ {target:.0%} on average",
            None if target is None else bool(error <= target),
        )
