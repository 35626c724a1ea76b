"""Results on held-out rows

The sets are the six published outputs with three or more classes; and naive Bayes, logistic
regression and a forest on each of the eight such tables, fitted on the other half of its rows. The
two-class sets are likewise one output and eleven tables. Half of a set's scores tune, and the
others judge. Errors cost from 1 to 30, evenly on a log scale. A ratio is of a set's mean costs, and
a mean over sets is geometric. The search for weights runs at `effort=0.1`.

- Metrics have 3 splits of each set. At most 1,500 rows tune, and all others judge. The loss is
  1 − the metric.
- Floors have 3 splits, and reviews 6, each with its own costs. Two classes of 40 tuning rows or
  more get a floor halfway between argmax's recall and 1, but at most 0.98. A review costs 0, and up
  to 15% of rows may have one. The yardstick predicts argmax, and reviews the least confident.
- Guarantees are at 95%. 3,000 rows tune, in 2 draws from each set of 5,000 rows or more. The limit
  halves argmax's errors, but is at most 0.98. *Best possible* is the best threshold for the judged
  rows, on the top score or on the top probability after calibration on all tuning rows. Precision
  is that of the class that argmax gets wrong most often, and its coverage is that class's recall.
  MAPIE has its defaults, but 100 thresholds at the scores' quantiles, which suit it better.
- The cascade has 2 draws for each of three small models, and its limit halves that model's errors.
"""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask.config
import numpy as np
from scipy.special import softmax
from scipy.stats import gmean, sem
from sklearn.metrics import f1_score, matthews_corrcoef, recall_score
from threadpoolctl import threadpool_limits

import distroc as dr
from benchmarks.classifiers import Case, published, trained
from benchmarks.harness import DATA, Result
from distroc.data.sampling import merged
from distroc.data.scores import rows_of
from distroc.tuning.calibration import fit_calibration

MODELS = ["naive Bayes", "logistic", "forest"]
TABLES = "letter optdigits satimage shuttle thyroid vehicle waveform wine-quality-white"
BINARY = "banana german heart ionosphere mammography phoneme pima sonar spambase wdbc yeast4"
SPLITS = range(3)
WEIGHTS = {"rule": "weights", "effort": 0.1}
METRICS = {
    "f1_macro": lambda truth, found: f1_score(truth, found, average="macro"),
    "mcc": matthews_corrcoef,
    "gmean": lambda truth, found: gmean(recall_score(truth, found, average=None)),
}


def run() -> Iterator[Result]:
    if not DATA.is_dir():
        return
    cases = multiclass_cases()
    binary = [*published("pneumoniamnist"), *trained(*BINARY.split(), models=MODELS)]
    yield from metrics(cases)
    yield from floors(cases)
    yield from reviews(cases, binary)
    yield from guarantees([case for case in cases if len(case[1]) >= 5000])
    yield two_floors(next(published("pathmnist")))
    yield at_capacity(next(published("20news")))
    yield cascade()


def multiclass_cases() -> list[Case]:
    outputs = published("20news", "agnews", "cifar10", "cifar100", "iemocap", "pathmnist")
    return [*outputs, *trained(*TABLES.split(), models=MODELS)]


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


def error_costs(truth: np.ndarray, seed: int) -> np.ndarray:
    n = truth.max() + 1
    return 30 ** np.random.default_rng(seed).random((n, n)) * (1 - np.eye(n))


def raw_proba(values: np.ndarray, kind: str) -> np.ndarray:
    return softmax(values, axis=1) if kind == "logit" else values


def _scores(case: Case, rows: np.ndarray) -> dr.Scores:
    _, truth, values, kind = case
    return dr.Scores(truth[rows], values[rows], kind=kind, labels=range(values.shape[1]))


def calibrated_proba(case: Case, known: np.ndarray, new: np.ndarray, method: str) -> np.ndarray:
    """Return the new rows' probabilities, so that one fit serves many cost matrices."""
    rows = rows_of(_scores(case, known))
    calibration = fit_calibration(method, rows.kind, merged(rows.memory), 0, 1.0)
    return calibration.proba(rows_of(_scores(case, new)).memory)


def ratio_errors(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return the standard error of each set's ratio of means, for costs of shape (sets, splits)."""
    ratios = ours.mean(axis=1) / theirs.mean(axis=1)
    return sem(ours - ratios[:, None] * theirs, axis=1) / theirs.mean(axis=1)


def ratio_result(
    work: str, cases: list[Case], ratios: np.ndarray, most: float | None, worst: float | None
) -> Result:
    measured = f"{gmean(ratios):.3f}; at worst {ratios.max():.3f} ({cases[ratios.argmax()][0]})"
    if most is None:
        return Result(work, measured, "", None)
    target = f"≤ {most}" + (f"; no set above {worst}" if worst else "")
    return Result(
        work, measured, target, gmean(ratios) <= most and ratios.max() <= (worst or np.inf)
    )


def _metric_losses(case: Case) -> np.ndarray:
    """Return for each metric the mean loss of the default rule, of tuned weights and of argmax."""
    _, truth, values, _ = case
    losses = []
    for seed in SPLITS:
        known, _ = halves(truth, seed)
        known = known[:: math.ceil(len(known) / 1500)]
        new = np.setdiff1d(np.arange(len(truth)), known)
        scores = _scores(case, known)
        for name, metric in METRICS.items():
            points = [dr.optimize(scores, metric=name, **options) for options in ({}, WEIGHTS)]
            decisions = [*(point.predict(values[new]) for point in points), values[new].argmax(1)]
            losses.append([1 - metric(truth[new], found) for found in decisions])
    return np.reshape(losses, (len(SPLITS), len(METRICS), -1)).mean(axis=0)


def metrics(cases: list[Case]) -> Iterator[Result]:
    ours, weights, argmax = each(_metric_losses, cases).T
    by_metric = zip(METRICS, gmean(ours / weights, axis=1), strict=True)
    mean = gmean(ours / weights, axis=None)
    yield Result(
        "macro F1, MCC and the geometric mean: the loss, as a share of that of tuned weights",
        f"{mean:.3f} ({', '.join(f'`{name}` {ratio:.3f}' for name, ratio in by_metric)})",
        "≤ 0.9",
        bool(mean <= 0.9),
    )
    ratios = ours / argmax
    yield Result(
        "the same, as a share of that of argmax",
        f"{gmean(ratios, axis=None):.3f}; at worst {ratios.max():.3f} "
        f"({cases[ratios.max(axis=0).argmax()][0]})",
        "no set above 1.04",
        bool(ratios.max() <= 1.04),
    )


def _floor_results(job: tuple[int, Case]) -> np.ndarray:
    """Return the cost and the mean shortfall, of the default rule and of tuned weights."""
    seed, (_, truth, values, _) = job
    (known, new), costs = halves(truth, seed), error_costs(truth, seed)
    large = np.flatnonzero(np.bincount(truth[known]) >= 40)
    floored = np.random.default_rng(seed).choice(large, 2, replace=False)
    recalls = [(values[truth == k].argmax(axis=1) == k).mean() for k in floored]
    limits = np.minimum(np.round((1 + np.array(recalls)) / 2, 3), 0.98)
    texts = [f"recall[{k}] >= {limit}" for k, limit in zip(floored, limits, strict=True)]
    goal = {"costs": costs, "constraints": texts}
    try:
        points = [dr.optimize(_scores(job[1], known), **goal, **more) for more in ({}, WEIGHTS)]
    except dr.InfeasibleError:
        return np.full((2, 2), np.nan)
    ours, theirs = (point.predict(values[new]) for point in points)
    recalls = [[(own[truth[new] == k] == k).mean() for k in floored] for own in (ours, theirs)]
    shortfalls = (limits - recalls).clip(min=0).mean(axis=1)
    return np.c_[[costs[truth[new], own].mean() for own in (ours, theirs)], shortfalls]


def floors(cases: list[Case]) -> Iterator[Result]:
    results = each(_floor_results, enumerate(cases * len(SPLITS)))
    results = results.reshape(len(SPLITS), len(cases), 2, 2)
    met = np.flatnonzero(~np.isnan(results[..., 0, 0]).all(axis=0))
    costs, shortfalls = np.nanmean(results[:, met], axis=0).transpose(2, 1, 0)
    work = f"two recall floors: the cost, as a share of that of tuned weights, on {len(met)} sets"
    yield ratio_result(work, [cases[at] for at in met], costs[0] / costs[1], 0.8, None)
    ours, theirs = shortfalls.mean(axis=1)
    error = sem(shortfalls[0] - shortfalls[1])
    measured = (
        f"{ours:.4f} against {theirs:.4f}; the difference has a standard error of {error:.4f}"
    )
    yield Result("the floors' mean shortfall", measured, "no more", bool(ours <= theirs))


def _review_ratio(case: Case) -> float:
    _, truth, values, kind = case
    tops, totals = raw_proba(values, kind).max(axis=1), np.full(2, 1e-9)
    for seed in range(6):
        (known, new), costs = halves(truth, seed), error_costs(truth, seed)
        goal = {"costs": costs, "abstain": "review", "constraints": "share[review] <= 0.15"}
        point = dr.optimize(_scores(case, known), **goal).evaluate(_scores(case, new))
        sure = tops[new] >= np.quantile(tops[known], 0.15, method="lower")
        totals += point.value, (costs[truth[new], values[new].argmax(axis=1)] * sure).mean()
    return totals[0] / totals[1]


def reviews(cases: list[Case], binary: list[Case]) -> Iterator[Result]:
    work = "a capped share of reviews, as a share of the cost of reviewing the least confident"
    ratios = each(_review_ratio, cases)
    yield ratio_result(work, cases, ratios.clip(min=0.01), 0.4, 1.05)
    yield ratio_result(
        "the same, with two classes", binary, each(_review_ratio, binary).clip(min=0.01), 1, 1.05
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
    proba, totals = raw_proba(values, kind), np.zeros((2, 3))
    chosen = proba.argmax(axis=1)
    k = np.bincount(chosen[chosen != truth]).argmax()
    accuracy, precision = np.minimum(
        np.round(
            (1 + np.array([(chosen == truth).mean(), (truth[chosen == k] == k).mean()])) / 2, 3
        ),
        0.98,
    )
    for seed in range(2):
        known, new = np.split(np.random.default_rng(seed).permutation(len(truth)), [3000])
        calibrated, own = calibrated_proba(case, known, new, "auto"), truth[new] == k

        def ours(known=known, new=new, **goal):
            try:
                point = dr.optimize(_scores(case, known), confidence=0.95, **goal)
            except dr.InfeasibleError:
                return 0
            return point.evaluate(_scores(case, new)).value

        tops = proba.max(axis=1)
        best = (
            _best_accepted(q.max(axis=1), q.argmax(axis=1) == truth[new], accuracy)
            for q in (proba[new], calibrated)
        )
        totals[0] += (
            ours(abstain="ask", metric="coverage", constraints=f"selective_accuracy >= {accuracy}"),
            _by_mapie(tops[known], (chosen == truth)[known], tops[new], accuracy).mean(),
            max(accepted.mean() for accepted in best),
        )
        best = (_best_accepted(q[:, k], own, precision) for q in (proba[new], calibrated))
        totals[1] += (
            ours(metric=f"recall[{k}]", constraints=f"precision[{k}] >= {precision}"),
            _by_mapie(proba[known, k], truth[known] == k, proba[new, k], precision)[own].mean(),
            max(accepted[own].mean() for accepted in best),
        )
    return totals / 2


def guarantees(cases: list[Case]) -> Iterator[Result]:
    means = each(_coverages, cases).mean(axis=0)
    targets = {"selective accuracy": 0.9, "precision": 0.65}
    for (name, least), (ours, mapie, best) in zip(targets.items(), means, strict=True):
        yield Result(
            f"mean coverage at a guaranteed {name}, on {len(cases)} sets",
            f"{ours:.3f} against MAPIE's {mapie:.3f}; {ours / best:.0%} of the best possible",
            f"at least MAPIE's; ≥ {least:.0%}",
            bool(ours >= mapie and ours >= least * best),
        )


def _answers(job: tuple[Case, int]) -> bool:
    case, seed = job
    rows = np.random.default_rng(seed).permutation(len(case[1]))[:1500]
    goal = {
        "costs": error_costs(case[1], seed),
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


def _answers_at_capacity(job: tuple[Case, int]) -> bool:
    case, seed = job
    rows = np.random.default_rng(seed).permutation(len(case[1]))[: len(case[1]) // 2]
    constraints = ["share[ask] <= 0.15", "selective_accuracy >= 0.96"]
    goal = {"abstain": "ask", "metric": "coverage", "constraints": constraints}
    try:
        dr.optimize(_scores(case, rows), confidence=0.95, **goal)
    except dr.InfeasibleError:
        return False
    return True


def at_capacity(case: Case) -> Result:
    n = each(_answers_at_capacity, [(case, seed) for seed in range(6)]).sum()
    work = "a guaranteed selective accuracy of 0.96 on 20news, with at most 15% sent on"
    return Result(work, f"an answer on {n} of 6 random halves", "≥ 5", bool(n >= 5))


def _cascade_coverages(job: tuple[Case, int]) -> tuple[float, float]:
    """Return the coverage of the guaranteed rule, and the best possible."""
    case, seed = job
    _, truth, proba, _ = case
    limit = round((proba.argmax(axis=1) != truth).mean() / 2, 3)
    known, new = np.split(np.random.default_rng(seed).permutation(len(truth)), [3000])
    goal = {"abstain": "large", "metric": "coverage", "constraints": f"error_rate <= {limit}"}
    point = dr.optimize(_scores(case, known), confidence=0.95, **goal)
    best = 0.0
    for q in (proba[new], calibrated_proba(case, known, new, "auto")):
        is_wrong = (q.argmax(axis=1) != truth[new])[np.argsort(-q.max(axis=1))]
        best = max(best, (is_wrong.cumsum() <= limit * len(new)).mean())
    return point.evaluate(_scores(case, new)).value, best


def cascade() -> Result:
    data = np.load(DATA / "scores" / "cifar10_models.npz")
    jobs = []
    for model in ("weak", "resnet110", "preresnet110"):
        case = (model, data["labels"].astype(int), data[model].astype(float), "probability")
        jobs += [(case, seed) for seed in range(2)]
    ours, best = each(_cascade_coverages, jobs).mean(axis=0)
    work = "mean coverage of a cascade on cifar10_models, at a guaranteed `error_rate`"
    measured = f"{ours:.3f}; {ours / best:.0%} of the best possible"
    return Result(work, measured, "≥ 90%", bool(ours >= 0.9 * best))
