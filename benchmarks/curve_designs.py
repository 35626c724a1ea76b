"""Ways to sample two classes whose true ROC curve is known, for tests of coverage.

A negative row's latent score is standard normal, and a positive row's is shifted by `shift`. The
score is the true probability of the positive class, given the latent score.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

CORRELATION = 0.3  # the share of a score's variance that its group or its subjects explain
AGREEMENT = 0.7  # the correlation of two models' scores within a class
TIE_WIDTH = 0.5


@dataclass(frozen=True)
class Design:
    kind: str  # "rows", "ties", "weights", "groups" or "pairs"
    n_positives: int  # on average
    auc: float
    n_groups: int = 0
    prevalence: float = 0.25

    def __str__(self) -> str:
        kind = {"groups": f"{self.n_groups} groups", "pairs": f"{self.n_groups} subjects"}
        return f"{kind.get(self.kind, self.kind)}, {self.n_positives:,} positives, AUC {self.auc}"

    @property
    def shift(self) -> float:
        return float(np.sqrt(2) * ndtri(self.auc))

    def probability(self, latent: np.ndarray) -> np.ndarray:
        return expit(logit(self.prevalence) + self.shift * (latent - self.shift / 2))

    def sample(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Draw the classes, two equally good models' scores, and further arguments of `Curve`."""
        n_rows = round(self.n_positives / self.prevalence)
        if self.kind == "weights":
            n_rows *= 2
        truth = random.random(n_rows) < self.prevalence
        noise = _two_models(random, n_rows)
        options: dict[str, Any] = {}
        if self.kind == "groups":
            # A group has an effect on each class, so that it does not cancel in the ranking.
            groups = random.integers(self.n_groups, size=n_rows)
            effects = _two_models(random, 2 * self.n_groups)[:, 2 * groups + truth]
            noise = np.sqrt(1 - CORRELATION) * noise + np.sqrt(CORRELATION) * effects
            options["groups"] = groups
        if self.kind == "pairs":
            # As in verification, a row is positive if it compares a subject with itself.
            first = random.integers(self.n_groups, size=n_rows)
            offsets = random.integers(1, self.n_groups, size=n_rows)
            second = np.where(truth, first, (first + offsets) % self.n_groups)
            own = _two_models(random, self.n_groups)
            other = _two_models(random, self.n_groups)
            effects = np.where(truth, own[:, first], (other[:, first] + other[:, second]) / 2**0.5)
            noise = np.sqrt(1 - CORRELATION) * noise + np.sqrt(CORRELATION) * effects
            options["groups"] = (first, second)
        latent = noise + self.shift * truth
        if self.kind == "weights":
            # Rows with a high score are three times as likely to be sampled.
            is_high = latent[0] > self.shift / 2
            chances = np.where(is_high, 0.75, 0.25)
            is_kept = random.random(n_rows) < chances
            truth = truth[is_kept]
            latent = latent[:, is_kept]
            options["sample_weight"] = 1 / chances[is_kept]
        if self.kind == "ties":
            latent = np.floor(latent / TIE_WIDTH) * TIE_WIDTH
        return truth, self.probability(latent), options

    @cached_property
    def true_curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The population's thresholds, false and true positive rates, from the top down."""
        step = TIE_WIDTH if self.kind == "ties" else 2**-10
        latent = np.arange(12, -9, -step)
        return self.probability(latent), ndtr(-latent), ndtr(self.shift - latent)


def _two_models(random: np.random.Generator, size: int) -> np.ndarray:
    """Draw correlated standard normal values, of shape (2, size)."""
    shared = random.normal(size=size)
    return np.sqrt(AGREEMENT) * shared + np.sqrt(1 - AGREEMENT) * random.normal(size=(2, size))
