"""Rules in production

- The credit data has real amounts and age bands. Each of its two models has 10 half splits. To
  allow a default loses half of its bill, to block a payer a tenth, and a review costs 300. Up to 2%
  of rows may have one. The rule by hand takes each row's least expected cost, at the model's
  probabilities, with one multiplier for reviews, set on the tuning rows.
- For the gap, a missed default costs 4 and a false alarm 1. fairlearn's `ThresholdOptimizer` has
  true positive rate parity, and gets the same costs through a resampled training set: each default
  four times. Its random decisions are averaged over 5 draws.
- For priors, half of each published output with up to ten classes is labelled. 2,000 rows are drawn
  from the other half, 6 times, with shares from a flat Dirichlet distribution. The distance is
  from the shares among those rows. The rule with known priors is tuned with the true shares. For
  the intervals, both samples are drawn with replacement from the whole set.
- Monitoring has 40 points that are tuned on 3,000 rows of cifar10 or pathmnist. Tuning rows and
  batches are drawn with replacement.
- The speeds are on synthetic scores. The three constraints are a recall, a precision and a share.
  The Parquet rows have 4 classes, in files of 5×10⁶ rows that all differ.
- A report is on 300,000 held-out rows of 4 classes, and its point was tuned on as many others.
- The loop over segments is NumPy's bootstrap of each segment's confusion matrix. It has 8,000
  multinomial draws, as `by_segment` has for each end. Both sides begin with the scores.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.stats import sem
from sklearn.base import BaseEstimator

import distroc as dr
from benchmarks.classifiers import Case, published
from benchmarks.harness import (
    DATA,
    Result,
    duration,
    random_costs,
    seconds,
    speedup,
    synthetic,
    workers,
)
from benchmarks.held_out import each, halves, ratio_errors
from benchmarks.jobs import LABELS, LIMIT, PART_ROWS, timed

ACTIONS = ["allow", "review", "block"]
FIXED, PER_AMOUNT = np.array([[0, 300, 0], [0, 300, 0.0]]), np.array([[0, 0, 0.1], [0.5, 0, 0]])
CONSTRAINTS = ["recall[0] >= 0.8", "precision[1] >= 0.8", "share[2] <= 0.08"]


def run() -> Iterator[Result]:
    if DATA.is_dir():
        yield from credit()
        yield from priors()
        yield false_alarms()
    yield speed()
    yield from reports()
    yield segments()
    yield expected()
    yield many_rows()


class _Column(BaseEstimator):
    def fit(self, X, y):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def predict(self, X):
        return X[:, 0]


def _by_hand(known: pd.DataFrame, new: pd.DataFrame) -> float:
    def risks(table):
        both = np.c_[1 - table.p, table.p]
        return both @ FIXED + table.bill.to_numpy()[:, None] * (both @ PER_AMOUNT)

    savings = risks(known)[:, [0, 2]].min(axis=1) - risks(known)[:, 1]
    chosen = (risks(new) + np.array([0, max(np.quantile(savings, 0.98), 0), 0])).argmin(axis=1)
    return (FIXED[new.y, chosen] + new.bill * PER_AMOUNT[new.y, chosen]).mean()


def _credit(job: tuple[str, int]) -> list[float]:
    from fairlearn.postprocessing import ThresholdOptimizer

    table = pd.read_csv(DATA / "scores/credit.csv.gz")
    table = table.assign(y=(table.outcome == "default") * 1, p=table[job[0]])
    known, new = (table.iloc[rows] for rows in halves(table.y.to_numpy(), job[1]))
    tuning, judging = (dr.Scores(t.y, t.p, segment=t.age_band, amount=t.bill) for t in (known, new))
    goal = {"actions": ACTIONS, "costs": FIXED, "amount_costs": PER_AMOUNT}
    point = dr.optimize(tuning, constraints="share[review] <= 0.02", **goal)
    results, costs = (
        [point.evaluate(judging).value, _by_hand(known, new)],
        np.array([[0, 1], [4, 0]]),
    )

    def judged(chosen):
        found = pd.Series(chosen, new.index)[new.y == 1].groupby(new.age_band).mean()
        return [costs[new.y, chosen].mean(), np.ptp(found)]

    point = dr.optimize(tuning, costs=costs, constraints="gap(recall[1]) <= 0.01", use_segment=True)
    results += judged(point.predict(new.p, segment=new.age_band))
    heavy = known.loc[known.index.repeat(1 + 3 * known.y)]
    peer = ThresholdOptimizer(
        estimator=_Column(),
        constraints="true_positive_rate_parity",
        prefit=True,
        predict_method="predict",
    ).fit(heavy[["p"]].to_numpy(), heavy.y, sensitive_features=heavy.age_band)
    draws = (
        peer.predict(new[["p"]].to_numpy(), sensitive_features=new.age_band, random_state=n)
        for n in range(5)
    )
    return [*results, *np.mean(list(map(judged, draws)), axis=0)]


def credit() -> Iterator[Result]:
    jobs = [(model, seed) for model in ("boosting", "logistic") for seed in range(10)]
    results = each(_credit, jobs).reshape(2, 10, -1)
    for model, by_split in zip(("boosting", "logistic"), results, strict=True):
        ours, by_hand, cost, gap, peer_cost, peer_gap = by_split.mean(axis=0)
        cost_error, gap_error = sem(by_split[:, 2:4] - by_split[:, 4:6])
        work = f"credit, {model}: held-out cost with amounts and a cap on reviews"
        yield Result(
            work, f"{ours / by_hand:.3f} of the rule by hand", "≤ 1.02", ours <= 1.02 * by_hand
        )
        yield Result(
            "the same, with a recall gap of at most 0.01",
            f"{cost:.4f} at a gap of {gap:.3f}; fairlearn {peer_cost:.4f} at {peer_gap:.3f}; "
            f"the differences have standard errors of {cost_error:.4f} and {gap_error:.3f}",
            "no higher",
            bool(cost <= peer_cost and gap <= peer_gap + 0.005),
        )


def _priors(job: tuple[Case, int]) -> list[float]:
    (_, truth, values, kind), seed = job
    random, (known, new), n = np.random.default_rng(seed), halves(truth, seed), values.shape[1]
    shares, costs = random.dirichlet(np.ones(n)), random_costs(n, seed)
    weights = (shares / np.bincount(truth[new]))[truth[new]]
    scores = dr.Scores(truth[known], values[known], kind=kind)
    batch = random.choice(new, 2000, p=weights)
    found = dr.estimate_priors(scores, values[batch])
    distance = np.abs(found["value"] - np.bincount(truth[batch], minlength=n) / 2000).sum() / 2
    goal = {"costs": costs}
    points = (dr.optimize(scores, priors=own, **goal) for own in (found["value"], shares))
    adapted, ideal = (weights @ costs[truth[new], point.predict(values[new])] for point in points)
    known = random.integers(len(truth), size=len(known))
    batch = random.choice(len(truth), 2000, p=(shares / np.bincount(truth))[truth])
    found = dr.estimate_priors(dr.Scores(truth[known], values[known], kind=kind), values[batch])
    return [distance, ((found["low"] <= shares) & (shares <= found["high"])).mean(), adapted, ideal]


def priors() -> Iterator[Result]:
    cases = list(published("agnews", "cifar10", "iemocap", "pathmnist", "pneumoniamnist"))
    results = each(_priors, [(case, seed) for case in cases for seed in range(6)])
    by_draw = results.reshape(len(cases), 6, -1)
    distances, covered, adapted, ideal = by_draw.mean(axis=1).T
    listed = ", ".join(f"{case[0]} {own:.3f}" for case, own in zip(cases, distances, strict=True))
    mean, ratios = distances.mean(), adapted / ideal
    yield Result("priors: total variation", f"{mean:.4f} ({listed})", "≤ 0.025", mean <= 0.025)
    yield Result(
        "their 95% intervals", f"cover {covered.mean():.1%}", "≥ 93%", covered.mean() >= 0.93
    )
    error = np.linalg.norm(ratio_errors(by_draw[..., 2], by_draw[..., 3])) / len(cases)
    measured = (
        f"{ratios.mean():.3f}, with a standard error of {error:.3f}; "
        f"at worst {ratios.max():.3f} ({cases[ratios.argmax()][0]})"
    )
    yield Result(
        "the adapted rule's cost, as a share of that with known priors",
        measured,
        "≤ 1.03",
        ratios.mean() <= 1.03,
    )


SIZES = [200, 2000, 50_000, 10**6]


def _alarms(job: tuple[Case, int]) -> list[bool]:
    (_, truth, values, kind), random = job[0], np.random.default_rng(job[1])
    rows = random.integers(len(truth), size=3000)
    goal = {"costs": random_costs(values.shape[1], job[1]), "constraints": "share[ask] <= 0.1"}
    point = dr.optimize(dr.Scores(truth[rows], values[rows], kind=kind), abstain="ask", **goal)
    return [point.monitor(values[random.integers(len(truth), size=n)]).drifted for n in SIZES]


def false_alarms() -> Result:
    jobs = [(case, seed) for case in published("cifar10", "pathmnist") for seed in range(20)]
    counts = each(_alarms, jobs).sum(axis=0)
    measured = ", ".join(f"{count} at {n:,} rows" for count, n in zip(counts, SIZES, strict=True))
    return Result(
        "false alarms of `monitor` in 40 like batches", measured, "≤ 5%", counts.max() <= 2
    )


def speed() -> Result:
    (truth, values), costs = synthetic(10_000, 10), random_costs(10, 0)

    def tune(rule: str) -> None:
        dr.optimize(dr.Scores(truth, values), costs=costs, constraints=CONSTRAINTS, rule=rule)

    tune("auto")
    tune("weights")
    work = "`optimize` on 10,000 rows × 10 classes, with three constraints"
    ours = seconds(partial(tune, "auto"))
    return speedup(work, ours, seconds(partial(tune, "weights"), 3), '`rule="weights"`', 1)


def reports(n_rows: int = 300_000) -> Iterator[Result]:
    tuning = dr.Scores(*synthetic(n_rows, 4, 0))
    held_out = dr.Scores(*synthetic(n_rows, 4, 1))
    goals = {
        "costs": {},
        "costs and two constraints": {"constraints": ["recall[0] >= 0.9", "precision[1] >= 0.8"]},
        "a cap on abstentions": {"abstain": "ask", "constraints": "share[ask] <= 0.1"},
    }
    for name, goal in goals.items():
        with TemporaryDirectory() as place, warnings.catch_warnings(action="ignore"):
            tune = partial(dr.optimize, tuning, costs=random_costs(4, 0), **goal)
            write = partial(dr.write_report, tune(), Path(place, "report.html"), held_out=held_out)
            write()
            ours = seconds(write, 3)
            tuned = seconds(tune, 3)
        yield Result(
            f"a report on {n_rows:,} rows, for {name}",
            f"{ours / tuned:.1f}× the tuning ({duration(ours)} against {duration(tuned)})",
            "≤ 3×",
            ours <= 3 * tuned,
        )


def segments(n_rows: int = 300_000, n_segments: int = 100) -> Result:
    costs = random_costs(4, 0)
    point = dr.optimize(dr.Scores(*synthetic(5000, 4, 0)), costs=costs)
    truth, values = synthetic(n_rows, 4, 1)
    segment = np.random.default_rng(0).integers(n_segments, size=n_rows)

    def ours() -> np.ndarray:
        frame = point.by_segment(scores=dr.Scores(truth, values, segment=segment))
        return frame[["cost low", "cost high"]].to_numpy()

    def loop() -> np.ndarray:
        random = np.random.default_rng(0)
        cells = (segment * 4 + truth) * 4 + point.predict(values)
        ends = []
        for counts in np.bincount(cells, minlength=16 * n_segments).reshape(n_segments, 16):
            draws = random.multinomial(counts.sum(), counts / counts.sum(), 8000)
            ends.append(np.quantile(draws @ costs.ravel() / counts.sum(), [0.025, 0.975]))
        return np.array(ends)

    np.testing.assert_allclose(ours(), loop(), rtol=0.05)
    work = f"`by_segment` on {n_rows:,} rows in {n_segments} segments"
    return speedup(work, seconds(ours, 3), seconds(loop, 3), "a NumPy loop over segments", None)


def expected(n_rows: int = 10**6) -> Result:
    point = dr.optimize(dr.Scores(*synthetic(5000, 4, 0)), costs=random_costs(4, 0))
    _, batch = synthetic(n_rows, 4, 1)
    assert point.monitor(batch).expected.notna().all(axis=None)
    drift = seconds(lambda: point.monitor(batch), 3)
    both = seconds(lambda: point.monitor(batch).expected, 3)
    return Result(
        f"`monitor` on {n_rows:,} rows, with the expected measures",
        f"{both / drift:.1f}× the test of drift ({duration(both)} against {duration(drift)})",
        "",
        None,
    )


def many_rows() -> Result:
    def tune(folder: Path, n_rows: int) -> dr.OperatingPoint:
        scores = dr.read_scores(
            folder / {PART_ROWS: "0-0*", 10**7: "0-*"}.get(n_rows, "*"), target="y", labels=LABELS
        )
        constraints = ["share[ask] <= 0.1", "recall[a] >= 0.85"]
        point = dr.optimize(
            scores, costs=random_costs(4, 0), abstain="ask", constraints=constraints
        )
        assert (point.constraints_met, point.counts.sum()) == (True, n_rows)
        return point

    with TemporaryDirectory() as place, warnings.catch_warnings(action="ignore"):
        for at in range(10**8 // PART_ROWS):
            truth, values = synthetic(PART_ROWS, len(LABELS), at)
            columns = {
                "y": pa.array(LABELS).take(truth),
                **dict(zip(LABELS, values.T.astype(np.float32), strict=True)),
            }
            pq.write_table(
                pa.table(columns), Path(place, f"{at // 2}-{at}.parquet"), use_dictionary=["y"]
            )
        with workers(2, LIMIT) as client:
            started = set(client.nthreads())
            tune(Path(place), PART_ROWS)
            (_, short), (_, long) = (timed(tune, Path(place), n) for n in (10**7, 10**8))
            restarted = set(client.nthreads()) != started
    return Result(
        "two prices fitted to 10⁸ rows of Parquet, two workers of 1.5 GiB",
        f"{'a' if restarted else 'no'} restart; {long / short:.1f}× the time of 10⁷ rows "
        f"({duration(long)} against {duration(short)})",
        "no restart; ≤ 12×",
        not restarted and long <= 12 * short,
    )
