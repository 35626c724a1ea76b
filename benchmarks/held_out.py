"""Results on held-out rows

The sets are the six published outputs with three or more classes; and naive Bayes, logistic
regression and a forest on each of the eight such tables, fitted on the other half of its rows. The
two-class sets are likewise one output and eleven tables. Half of a set's scores tune, and the
others judge. Errors cost from 1 to 30, evenly on a log scale. A ratio is of a set's mean costs, and
a mean over sets is geometric. *0.1.0* is that release's own code, from the git history.

- Calibration has 3 splits, each with 8 cost matrices. The peers' probabilities go through the same
  Bayes rule. probmetrics runs in the Python that `PROBMETRICS_PYTHON` names, which needs
  `probmetrics`, `numba` and `torch<2.10`.
- Floors have 3 splits of each set, and reviews 6, each with its own costs. Two classes of 40
  tuning rows or more get a floor halfway between argmax's recall and 1, but at most 0.98. A review
  costs 0, and up to 15% of rows may have one. The yardstick predicts argmax, and reviews the least
  confident.
- Guarantees are at 95%. 3,000 rows tune, in 2 draws from each set of 5,000 rows or more. The limit
  halves argmax's errors, but is at most 0.98. *Best possible* is the best threshold for the judged
  rows, on the top score or on the top probability after calibration on all tuning rows. Precision
  is that of the class that argmax gets wrong most often, and its coverage is that class's recall.
  MAPIE has its defaults, but 100 thresholds at the scores' quantiles, which suit it better.
"""

import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.config
import numpy as np
from scipy.special import softmax
from scipy.stats import gmean, sem
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits

import distroc as dr
from benchmarks.classifiers import Case, published, trained
from benchmarks.harness import DATA, ROOT, Result, unpack_release
from distroc.data.scores import rows_of
from distroc.goals.goal import Goal
from distroc.rules.stages import Calibrator
from distroc.tuning.recipe import Recipe, Setup

MODELS = ["naive Bayes", "logistic", "forest"]
TABLES = "letter optdigits satimage shuttle thyroid vehicle waveform wine-quality-white"
BINARY = "banana german heart ionosphere mammography phoneme pima sonar spambase wdbc yeast4"
SPLITS = range(3)
IN_RELEASE = """
import pickle, sys, warnings
import distroc as dr
warnings.simplefilter("ignore")
results = []
for truth, values, kind, new, options in pickle.load(sys.stdin.buffer):
    try:
        scores = dr.Scores(truth, values, kind=kind, labels=range(values.shape[1]))
        results.append(dr.optimize(scores, **options).predict(new))
    except dr.InfeasibleError:
        results.append(None)
pickle.dump(results, sys.stdout.buffer)
"""


def run() -> Iterator[Result]:
    if not DATA.is_dir():
        return
    outputs = published("20news", "agnews", "cifar10", "cifar100", "iemocap", "pathmnist")
    cases = [*outputs, *trained(*TABLES.split(), models=MODELS)]
    binary = [*published("pneumoniamnist"), *trained(*BINARY.split(), models=MODELS)]
    with TemporaryDirectory() as folder:
        os.environ["DISTROC_RELEASE"] = folder
        unpack_release(folder)
        yield from calibration(cases, binary)
        yield from floors(cases)
        yield from reviews(cases, binary)
        yield from guarantees([case for case in cases if len(case[1]) >= 5000])
        yield two_floors(next(published("pathmnist")))


def _released(jobs: list[tuple]) -> list[np.ndarray | None]:
    """Release 0.1.0's decisions."""
    command, folder = [sys.executable, "-c", IN_RELEASE], os.environ["DISTROC_RELEASE"]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(jobs), cwd=folder))


def _on_one_core() -> None:
    os.environ.update(DASK_NUM_WORKERS="1", OPENBLAS_NUM_THREADS="1")
    dask.config.set(num_workers=1)
    threadpool_limits(1)
    warnings.simplefilter("ignore")


def each(measure: Callable, jobs: Iterable) -> np.ndarray:
    with ProcessPoolExecutor(None, get_context("spawn"), _on_one_core) as pool:
        return np.array(list(pool.map(measure, jobs)))


def halves(truth: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort((np.random.default_rng(seed).random(len(truth)), truth))
    return order[:-1:2], order[1::2]


def _costs(truth: np.ndarray, seed: int) -> np.ndarray:
    n = truth.max() + 1
    return 30 ** np.random.default_rng(seed).random((n, n)) * (1 - np.eye(n))


def _chances(values: np.ndarray, kind: str) -> np.ndarray:
    return softmax(values, axis=1) if kind == "logit" else values


def _scores(case: Case, rows: np.ndarray) -> dr.Scores:
    _, truth, values, kind = case
    return dr.Scores(truth[rows], values[rows], kind=kind, labels=range(values.shape[1]))


def _calibrated(case: Case, known: np.ndarray, new: np.ndarray, calibration: str) -> np.ndarray:
    """The new rows' probabilities, so that one fit serves many cost matrices."""
    rows, costs = rows_of(_scores(case, known)), _costs(case[1], 0)
    recipe = Recipe.of(rows.kind, Goal.of(rows, {"costs": costs}), calibration, False, 0)
    rule = Setup(recipe, rows.memory).least_cost(costs)
    return softmax(rule.merits(rows_of(_scores(case, new)).memory, rule.stage(Calibrator)), axis=1)


def _ratios(
    work: str, cases: list[Case], ratios: np.ndarray, most: float | None, worst: float | None
) -> Result:
    measured = f"{gmean(ratios):.3f}; at worst {ratios.max():.3f} ({cases[ratios.argmax()][0]})"
    if most is None:
        return Result(work, measured, "", None)
    target = f"≤ {most}" + (f"; no set above {worst}" if worst else "")
    return Result(
        work, measured, target, gmean(ratios) <= most and ratios.max() <= (worst or np.inf)
    )


class _Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose features are its probabilities."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict(self, X):
        return X.argmax(axis=1)

    def predict_proba(self, X):
        return X


def _structured(cases: list[Case]) -> list[list[np.ndarray]]:
    """By set and split."""
    jobs = [
        (_chances(values[known], kind), truth[known], _chances(values[new], kind))
        for _, truth, values, kind in cases
        for known, new in (halves(truth, seed) for seed in SPLITS)
    ]
    with TemporaryDirectory() as folder:
        path, script = Path(folder, "jobs"), ROOT / "benchmarks/peers/structured_scaling.py"
        path.write_bytes(pickle.dumps(jobs))
        subprocess.run([os.environ["PROBMETRICS_PYTHON"], "-W", "ignore", script, path], check=True)
        fitted = pickle.loads(path.read_bytes())
    return [fitted[at : at + len(SPLITS)] for at in range(0, len(jobs), len(SPLITS))]


PEERS = ["probmetrics", "sigmoid", "isotonic", "temperature"]


def _calibration_costs(job: tuple[Case, list[np.ndarray]]) -> np.ndarray:
    """Ours, with a temperature, and the peers' if the job has probmetrics' results."""
    (_, truth, values, kind), structured = job
    chances, totals = _chances(values, kind), []
    for seed in SPLITS:
        known, new = halves(truth, seed)
        fitted = [_calibrated(job[0], known, new, name) for name in ("auto", "temperature")]
        fitted += structured[seed : seed + 1]
        for method in PEERS[1:] if structured else ():
            # scikit-learn calibrates only the classes that have rows.
            seen, codes = np.unique(truth[known], return_inverse=True)
            own, every = chances[:, seen], np.arange(len(known))
            model = FrozenEstimator(_Given().fit(own, codes))
            model = CalibratedClassifierCV(model, method=method, cv=[(every, every)])
            fitted.append(np.zeros_like(chances[new]))
            fitted[-1][:, seen] = model.fit(own[known], codes).predict_proba(own[new])
        for costs in (_costs(truth, 8 * seed + at) for at in range(8)):
            totals.append([costs[truth[new], (q @ costs).argmin(axis=1)].mean() for q in fitted])
    return np.mean(totals, axis=0)


def calibration(cases: list[Case], binary: list[Case]) -> Iterator[Result]:
    costs = each(_calibration_costs, zip(cases, _structured(cases), strict=True))
    ratios = costs / costs[:, [1]]
    work = '`calibration="auto"`, as a share of the cost with a temperature'
    yield _ratios(work, cases, ratios[:, 0], 0.88, 1.03)
    ours, _, *peers = gmean(ratios)
    shown = ", ".join(f"{name} {mean:.3f}" for name, mean in zip(PEERS, peers, strict=True))
    work = "the same, of probmetrics' structured matrix scaling and scikit-learn's calibrators"
    yield Result(work, shown, "ours the lowest", bool((ours < np.array(peers)).all()))
    costs = each(_calibration_costs, [(case, []) for case in binary])
    yield _ratios("ours, with two classes", binary, costs[:, 0] / costs[:, 1], None, None)


def _floor_results(job: tuple[int, Case]) -> np.ndarray:
    """Over (ours or the release's, cost or mean shortfall)."""
    seed, (_, truth, values, kind) = job
    (known, new), costs = halves(truth, seed), _costs(truth, seed)
    large = np.flatnonzero(np.bincount(truth[known]) >= 40)
    floored = np.random.default_rng(seed).choice(large, 2, replace=False)
    recalls = [(values[truth == k].argmax(axis=1) == k).mean() for k in floored]
    limits = np.minimum(np.round((1 + np.array(recalls)) / 2, 3), 0.98)
    texts = [f"recall[{k}] >= {limit}" for k, limit in zip(floored, limits, strict=True)]
    goal = {"costs": costs, "constraints": texts}
    if (theirs := _released([(truth[known], values[known], kind, values[new], goal)])[0]) is None:
        return np.full((2, 2), np.nan)
    try:
        ours = dr.optimize(_scores(job[1], known), calibration="auto", **goal).predict(values[new])
    except dr.InfeasibleError:
        return np.full((2, 2), np.nan)
    recalls = [[(own[truth[new] == k] == k).mean() for k in floored] for own in (ours, theirs)]
    shortfalls = (limits - recalls).clip(min=0).mean(axis=1)
    return np.c_[[costs[truth[new], own].mean() for own in (ours, theirs)], shortfalls]


def floors(cases: list[Case]) -> Iterator[Result]:
    results = each(_floor_results, enumerate(cases * len(SPLITS)))
    results = results.reshape(len(SPLITS), len(cases), 2, 2)
    met = np.flatnonzero(~np.isnan(results[..., 0, 0]).all(axis=0))
    costs, shortfalls = np.nanmean(results[:, met], axis=0).transpose(2, 1, 0)
    work = f"two recall floors, as a share of 0.1.0's cost, on the {len(met)} sets that allow them"
    yield _ratios(work, [cases[at] for at in met], costs[0] / costs[1], 0.8, None)
    ours, theirs = shortfalls.mean(axis=1)
    error = sem(shortfalls[0] - shortfalls[1])
    measured = (
        f"{ours:.4f} against {theirs:.4f}; the difference has a standard error of {error:.4f}"
    )
    yield Result("the floors' mean shortfall", measured, "no more", bool(ours <= theirs))


def _review_ratio(case: Case) -> float:
    _, truth, values, kind = case
    tops, totals = _chances(values, kind).max(axis=1), np.full(2, 1e-9)
    for seed in range(6):
        (known, new), costs = halves(truth, seed), _costs(truth, seed)
        goal = {"costs": costs, "abstain": "review", "constraints": "share[review] <= 0.15"}
        point = dr.optimize(_scores(case, known), **goal).evaluate(_scores(case, new))
        sure = tops[new] >= np.quantile(tops[known], 0.15, method="lower")
        totals += point.value, (costs[truth[new], values[new].argmax(axis=1)] * sure).mean()
    return totals[0] / totals[1]


def reviews(cases: list[Case], binary: list[Case]) -> Iterator[Result]:
    work = "a capped share of reviews, as a share of the cost of reviewing the least confident"
    ratios = each(_review_ratio, cases)
    yield _ratios(work, cases, ratios.clip(min=0.01), 0.62, 1.03)
    yield _ratios(
        "the same, with two classes", binary, each(_review_ratio, binary).clip(min=0.01), None, None
    )


def _by_mapie(merits, wins, new_merits, limit: float) -> np.ndarray:
    """Which new rows it accepts, so that a share `limit` of those are wins."""
    from mapie.risk_control import BinaryClassificationController

    ranks = np.sort(merits)

    def predict(own):
        shares = ranks.searchsorted(own, side="right") / len(ranks)
        return np.column_stack([1 - shares, shares])

    controller = BinaryClassificationController(predict, "precision", limit, confidence_level=0.95)
    controller.calibrate(merits, wins.astype(int))
    if controller.best_predict_param is None:
        return np.zeros(len(new_merits), bool)
    return controller.predict(new_merits) == 1


def _best_accepted(merits, wins, limit: float) -> np.ndarray:
    order = np.argsort(-merits, kind="stable")
    is_end = np.append(np.diff(merits[order]) < 0, True)
    enough = (wins[order].cumsum() >= limit * np.arange(1, len(wins) + 1)) & is_end
    return merits >= merits[order][enough].min(initial=np.inf)


def _coverages(case: Case) -> np.ndarray:
    """Over (selective accuracy or precision; ours, MAPIE's or the best)."""
    _, truth, values, kind = case
    chances, totals = _chances(values, kind), np.zeros((2, 3))
    chosen = chances.argmax(axis=1)
    k = np.bincount(chosen[chosen != truth]).argmax()
    accuracy, precision = np.minimum(
        np.round(
            (1 + np.array([(chosen == truth).mean(), (truth[chosen == k] == k).mean()])) / 2, 3
        ),
        0.98,
    )
    for seed in range(2):
        known, new = np.split(np.random.default_rng(seed).permutation(len(truth)), [3000])
        calibrated, own = _calibrated(case, known, new, "auto"), truth[new] == k

        def ours(known=known, new=new, **goal):
            try:
                point = dr.optimize(_scores(case, known), confidence=0.95, **goal)
            except dr.InfeasibleError:
                return 0
            return point.evaluate(_scores(case, new)).value

        tops = chances.max(axis=1)
        best = (
            _best_accepted(q.max(axis=1), q.argmax(axis=1) == truth[new], accuracy)
            for q in (chances[new], calibrated)
        )
        totals[0] += (
            ours(abstain="ask", metric="coverage", constraints=f"selective_accuracy >= {accuracy}"),
            _by_mapie(tops[known], (chosen == truth)[known], tops[new], accuracy).mean(),
            max(accepted.mean() for accepted in best),
        )
        best = (_best_accepted(q[:, k], own, precision) for q in (chances[new], calibrated))
        totals[1] += (
            ours(metric=f"recall[{k}]", constraints=f"precision[{k}] >= {precision}"),
            _by_mapie(chances[known, k], truth[known] == k, chances[new, k], precision)[own].mean(),
            max(accepted[own].mean() for accepted in best),
        )
    return totals / 2


def guarantees(cases: list[Case]) -> Iterator[Result]:
    means = each(_coverages, cases).mean(axis=0)
    for name, (ours, mapie, best) in zip(["selective accuracy", "precision"], means, strict=True):
        yield Result(
            f"mean coverage at a guaranteed {name}, on {len(cases)} sets",
            f"{ours:.3f} against MAPIE's {mapie:.3f}; {ours / best:.0%} of the best possible",
            "at least MAPIE's; ≥ 90%",
            bool(ours >= mapie and ours >= 0.9 * best),
        )


def _answers(job: tuple[Case, int]) -> bool:
    case, seed = job
    rows = np.random.default_rng(seed).permutation(len(case[1]))[:1500]
    goal = {
        "costs": _costs(case[1], seed),
        "constraints": ["recall[8] >= 0.95", "recall[7] >= 0.7"],
    }
    try:
        dr.optimize(_scores(case, rows), confidence=0.95, **goal)
    except dr.InfeasibleError:
        return False
    return True


def two_floors(case: Case) -> Result:
    n = each(_answers, [(case, seed) for seed in range(20)]).sum()
    work = "guaranteed recalls of 0.95 and 0.7 for the classes 8 and 7, on 1,500 rows of pathmnist"
    return Result(work, f"an answer in {n} of 20 draws", "≥ 19", bool(n >= 19))
