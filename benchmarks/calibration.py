"""Calibration

The sets and the costs are those of "Results on held-out rows". Each set has 3 splits, each with 8
cost matrices. The peers' probabilities go through the same Bayes rule. probmetrics runs in the
Python that `PROBMETRICS_PYTHON` names, which needs `probmetrics`, `numba` and `torch<2.10`.
"""

import os
import pickle
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import gmean
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from benchmarks.classifiers import Case
from benchmarks.harness import DATA, ROOT, Result
from benchmarks.held_out import (
    SPLITS,
    calibrated_proba,
    each,
    error_costs,
    halves,
    multiclass_cases,
    ratio_errors,
    ratio_result,
    raw_proba,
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
        (raw_proba(values[known], kind), truth[known], raw_proba(values[new], kind))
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
    """Return each split's mean cost with our calibration, a temperature, and each peer."""
    (_, truth, values, kind), structured = job
    proba, totals = raw_proba(values, kind), []
    for seed in SPLITS:
        known, new = halves(truth, seed)
        fitted = [calibrated_proba(job[0], known, new, name) for name in ("auto", "temperature")]
        fitted += structured[seed : seed + 1]
        for method in PEERS[1:]:
            # scikit-learn calibrates only the classes that have rows.
            seen, codes = np.unique(truth[known], return_inverse=True)
            own, every = proba[:, seen], np.arange(len(known))
            model = FrozenEstimator(_Given().fit(own, codes))
            model = CalibratedClassifierCV(model, method=method, cv=[(every, every)])
            fitted.append(np.zeros_like(proba[new]))
            fitted[-1][:, seen] = model.fit(own[known], codes).predict_proba(own[new])
        for costs in (error_costs(truth, 8 * seed + at) for at in range(8)):
            totals.append([costs[truth[new], (q @ costs).argmin(axis=1)].mean() for q in fitted])
    return np.reshape(totals, (len(SPLITS), -1, len(fitted))).mean(axis=1)


def run() -> Iterator[Result]:
    if not DATA.is_dir():
        return
    cases = multiclass_cases()
    by_split = each(_calibration_costs, zip(cases, _structured(cases), strict=True))
    costs = by_split.mean(axis=1)
    ratios = costs / costs[:, [1]]
    work = '`calibration="auto"`, as a share of the cost with a temperature'
    result = ratio_result(work, cases, ratios[:, 0], 0.88, 1.03)
    error = ratio_errors(by_split[..., 0], by_split[..., 1])[ratios[:, 0].argmax()]
    yield replace(result, measured=f"{result.measured}, with a standard error of {error:.3f}")
    ours, _, *peers = gmean(ratios)
    shown = ", ".join(f"{name} {mean:.3f}" for name, mean in zip(PEERS, peers, strict=True))
    work = "the same, of probmetrics' structured matrix scaling and scikit-learn's calibrators"
    yield Result(work, shown, "ours the lowest", bool((ours < np.array(peers)).all()))
