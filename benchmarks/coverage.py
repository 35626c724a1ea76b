"""Coverage of a curve's intervals

Each design draws samples from a population whose curve is known, and counts how often a 95%
interval of `Curve` holds the truth. [Curves](../docs/methods/curves.md#coverage) describes the
designs. `python -m benchmarks.coverage` prints every interval of every design.
Its 100 samples take about five minutes, and give a standard error of 2 points. Raise `--samples`
for less.
"""

import argparse
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

import distroc as dr
from benchmarks.curve_designs import Design

DESIGNS = [
    Design("rows", 20, 0.75),
    Design("rows", 20, 0.95),
    Design("rows", 200, 0.95),
    Design("rows", 2000, 0.75),
    Design("ties", 20, 0.75),
    Design("ties", 200, 0.95),
    Design("weights", 40, 0.75),
    Design("weights", 200, 0.95),
    Design("groups", 100, 0.75, n_groups=20),
    Design("groups", 200, 0.95, n_groups=50),
    Design("pairs", 100, 0.75, n_groups=30),
    Design("pairs", 200, 0.95, n_groups=60),
]
PARTS = ("areas", "compare", "best", "bands", "net benefit")
LEAST = 0.92
MOST = 0.98
MAX_FPR = 0.1
POINTS = {"roc": (0.01, 0.1, 0.5, 0.95), "pr": (0.05, 0.5, 0.95)}
RISKS = (0.05, 0.25, 0.7)
_ROUNDING = 1e-9


class Truth:
    """The population's values, computed without distroc."""

    def __init__(self, design: Design) -> None:
        self.thresholds, self.fpr, self.tpr = design.true_curve
        self.tp = design.prevalence * self.tpr
        self.fp = (1 - design.prevalence) * self.fpr
        self.precision = self.tp / (self.tp + self.fp)

    def area(self, max_fpr: float) -> float:
        fpr = np.append(self.fpr[self.fpr < max_fpr], max_fpr)
        return np.trapezoid(self.height("roc", fpr), fpr)

    def height(self, kind: str, rates: np.ndarray) -> np.ndarray:
        if kind == "roc":
            return np.interp(rates, self.fpr, self.tpr)
        return self.precision[np.searchsorted(self.tpr, rates - _ROUNDING)]

    def net_benefit(self, risk: float) -> float:
        last = np.flatnonzero(self.thresholds >= risk)[-1]
        return self.tp[last] - self.fp[last] * risk / (1 - risk)


def _intervals(curve: dr.Curve, other: dr.Curve, truth: Truth, parts: Collection[str]) -> Iterator:
    """Yield each interval's name, the interval, and the truth."""
    if "areas" in parts:
        yield "AUC", curve.auc(), truth.area(1)
        yield "partial AUC", curve.auc(MAX_FPR, standardize=False), truth.area(MAX_FPR)
        yield "AP", curve.average_precision(), np.diff(truth.tpr, prepend=0) @ truth.precision
        yield "EER", curve.eer(), np.interp(1, truth.fpr + truth.tpr, truth.fpr)
    if "compare" in parts:
        for name, statistic in (("AUC", "auc"), ("AP", "average_precision"), ("EER", "eer")):
            yield f"compare {name}", curve.compare(other, statistic), 0.0
    if "best" in parts:
        for metric, constraints, values in (
            ("youden", (), truth.tpr - truth.fpr),
            ("f1", (), 2 * truth.tp / (truth.tp + truth.fp + truth.tp[-1])),
            ("recall", "specificity >= 0.9", np.where(truth.fpr <= 0.1, truth.tpr, 0)),
        ):
            best = curve.best(metric, constraints)
            yield f"best {metric}", best.loc[metric], values.max()
            yield f"threshold {metric}", best.loc["threshold"], truth.thresholds[values.argmax()]
    if "bands" in parts:
        for kind, rates in POINTS.items():
            band = curve.band(kind)
            for rate in rates:
                yield f"{kind.upper()} at {rate}", band.loc[rate], truth.height(kind, rate)
            band = curve.band(kind, simultaneous=True)
            yield f"whole {kind.upper()}", band, truth.height(kind, band.index.to_numpy())
    if "net benefit" in parts:
        benefits = curve.net_benefit(RISKS)
        for risk in RISKS:
            yield f"net benefit at {risk}", benefits.loc[risk], truth.net_benefit(risk)


def coverage(
    design: Design, n_samples: int, n_resamples: int, parts: Collection[str] = PARTS, seed: int = 0
) -> pd.Series:
    """Return the share of the samples in which each interval holds the truth."""
    random = np.random.default_rng(seed)
    truth = Truth(design)
    hits = []
    for number in range(n_samples):
        classes, scores, options = design.sample(random)
        curve, other = (
            dr.Curve(classes, own, n_resamples=n_resamples, random_state=number, **options)
            for own in scores
        )
        hits.append(
            {
                name: np.all((found.low - _ROUNDING <= true) & (true <= found.high + _ROUNDING))
                for name, found, true in _intervals(curve, other, truth, parts)
            }
        )
    return pd.DataFrame(hits).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--resamples", type=int, default=199)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--designs", nargs="+", type=int, default=range(len(DESIGNS)))
    arguments = parser.parse_args()
    columns = {}
    for number in arguments.designs:
        print(f"{number}: {DESIGNS[number]}", flush=True)
        columns[number] = coverage(
            DESIGNS[number], arguments.samples, arguments.resamples, arguments.parts
        )
    print((100 * pd.DataFrame(columns)).round(1).to_string())


if __name__ == "__main__":
    main()
