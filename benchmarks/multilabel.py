"""Several labels

Thresholds are tuned on each set's validation rows, and judged on its test rows. The baselines are
the one threshold for all labels, and the threshold of each label, with the best F1 on the
validation rows. Macro F1 is over the labels that have a positive test row. The terms of the
calibration were chosen among a few with these sets in view, so differences of 0.002 mean little.
Speed is measured against a loop that takes each label's best F1 from scikit-learn's
`precision_recall_curve`; `python -m benchmarks.multilabel` runs that alone.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.special import expit
from sklearn.metrics import f1_score, precision_recall_curve

import distroc as dr
from benchmarks.harness import DATA, Result, seconds, speedup

SETS = ("ptbxl", "bibtex", "yeast", "corel5k")
# The means of a prototype of pooled Platt scaling over these sets.
MEAN_TARGETS = {"macro": 0.3435, "micro": 0.5415}


def best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    if not truth.any():
        return np.inf
    precision, recall, thresholds = precision_recall_curve(truth, scores)
    f1 = 2 * precision * recall / (precision + recall).clip(min=1e-300)
    return thresholds[f1[:-1].argmax()]


def own_thresholds(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.array([best_threshold(*pair) for pair in zip(truth.T, scores.T, strict=True)])


def shared_threshold(truth: np.ndarray, scores: np.ndarray, average: str) -> float:
    if average == "micro":
        return best_threshold(truth.ravel(), scores.ravel())
    trials = np.quantile(scores[truth], np.linspace(0, 1, 200))
    present = truth.any(axis=0)
    truth = truth[:, present]
    scores = scores[:, present]

    def macro_f1(threshold: float) -> float:
        decisions = scores >= threshold
        hits = (decisions & truth).sum(axis=0)
        return np.mean(2 * hits / (decisions.sum(axis=0) + truth.sum(axis=0)))

    return max(trials, key=macro_f1)


def f1(truth: np.ndarray, decisions: np.ndarray, average: str) -> float:
    present = np.flatnonzero(truth.any(axis=0)) if average == "macro" else None
    with warnings.catch_warnings(action="ignore"):
        return f1_score(truth, decisions, average=average, labels=present)


def held_out() -> Iterator[Result]:
    for average, target in MEAN_TARGETS.items():
        values = []
        for name in SETS:
            data = np.load(DATA / "multilabel" / f"{name}.npz")
            truth = data["val_truth"].astype(bool)
            scores = data["val_scores"]
            rule = dr.optimize_thresholds(truth, scores, metric=f"f1_{average}")
            rules = [
                rule.thresholds,
                shared_threshold(truth, scores, average),
                own_thresholds(truth, scores),
            ]
            ours, shared, own = (
                f1(data["test_truth"], data["test_scores"] >= cuts, average) for cuts in rules
            )
            values.append(ours)
            yield Result(
                f"held-out {average} F1, {name} ({truth.shape[1]} labels)",
                f"{ours:.4f}; one shared threshold {shared:.4f}; each label's own {own:.4f}",
                "≥ both",
                ours >= max(shared, own),
            )
        mean = float(np.mean(values))
        yield Result(f"mean held-out {average} F1", f"{mean:.4f}", f"≥ {target}", mean >= target)


def speed(n_rows: int = 100_000, n_labels: int = 1_000) -> Result:
    random = np.random.default_rng(0)
    prevalence = np.geomspace(0.001, 0.3, n_labels)
    truth = random.random((n_rows, n_labels), np.float32) < prevalence
    scores = random.standard_normal(truth.shape, np.float32)
    scores += np.float32(2) * truth
    scores += np.log(prevalence)
    expit(scores, out=scores)
    dr.optimize_thresholds(truth[:1000], scores[:1000])
    ours = seconds(lambda: dr.optimize_thresholds(truth, scores), 3)
    loop = seconds(lambda: own_thresholds(truth, scores), 1)
    return speedup(f"{n_rows:,} rows × {n_labels:,} labels", ours, loop, "scikit-learn", 3)


def run() -> Iterator[Result]:
    yield from held_out()
    yield speed()


if __name__ == "__main__":
    print(speed())
