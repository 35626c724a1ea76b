"""One-sided tests of a proportion: exact binomial ones, and betting under sampling weights."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeAlias

import numpy as np

from distroc.data.rows import Rows
from distroc.decision.intervals import clopper_pearson
from distroc.kernels.arrays import Array, Floats
from distroc.rules.rule import Rule
from distroc.tuning.claims import FAILURE, SUCCESS, Claim

_BOLDEST_BET = 0.95  # the share of the wealth that a failure of the largest weight loses
_N_BISECTIONS = 20
_MOST_FAILURES_IN_STEP = 100  # about one is expected, so more have no chance worth counting


def binomial_pvalues(n_successes: Floats, n_failures: Floats, floor: float) -> Floats:
    """Return the chance of so many successes or more, if the true proportion is the floor."""
    from scipy.special import betainc

    has_successes = n_successes > 0
    pvalues = betainc(np.where(has_successes, n_successes, 1), n_failures + 1, floor)
    return np.where(has_successes, pvalues, 1)


@dataclass(frozen=True)
class BinomialTest:
    """Tests claims about one rule, from its table of counts."""

    table: Array

    def passes(self, claim: Claim, level: float) -> bool:
        return claim.passes(self.table, level)

    def lower_bound(self, claim: Claim, level: float) -> float:
        """Bound the share of the claim's trials that succeed."""
        low, _ = clopper_pearson(*claim.trials(self.table), level)
        return float(np.nan_to_num(low))


@dataclass(frozen=True)
class Bets:
    """Bets against the null hypothesis that a weighted proportion is at most its floor.

    Each bet stakes a fixed share of its wealth on every row, at odds that are fair at the floor.
    Under the null hypothesis, the bets' mean wealth ever reaches 1 / p with a chance of at most p
    (Waudby-Smith and Ramdas 2024). Fixed stakes make the rows' order irrelevant.
    """

    stakes: Floats  # for each unit of a row's weight

    @classmethod
    def on(cls, weights: Floats) -> "Bets":
        """Halve the stake from bet to bet, down to the least that so many rows could call for."""
        n_bets = 1 + int(math.log2(len(weights)) / 2)
        return cls(_BOLDEST_BET / weights.max() / 2.0 ** np.arange(n_bets))

    def log_gains(self, outcomes: Array, weights: Floats, floor: float) -> Floats:
        """Return the log of the factor by which each row changes each bet's wealth, as (N, K)."""
        odds = (1 - floor) / max(floor, 1e-12)
        payoffs = odds * (outcomes == SUCCESS) - (outcomes == FAILURE)
        return np.asarray(np.log1p(np.outer(payoffs * weights, self.stakes)))

    def pvalues(self, log_wealth: Floats) -> Floats:
        """Turn the bets' log wealth, along the last axis, into p-values."""
        log_mean = np.logaddexp.reduce(log_wealth, axis=-1) - math.log(len(self.stakes))
        return np.asarray(np.exp(-np.maximum(log_mean, 0)))


class BettingTest:
    """Tests claims about one rule, on rows with sampling weights."""

    def __init__(self, bets: Bets, rows: Rows, rule: Rule) -> None:
        self._bets = bets
        self._rows = rows
        self._actions = cache(lambda: rule.decide(rows))  # many rules are never tested

    def passes(self, claim: Claim, level: float) -> bool:
        return self._pvalue(claim, claim.floor) <= level

    def lower_bound(self, claim: Claim, level: float) -> float:
        """Return the highest floor that passes."""
        low = 0.0
        high = 1.0
        for _ in range(_N_BISECTIONS):
            middle = (low + high) / 2
            if self._pvalue(claim, middle) <= level:
                low = middle
            else:
                high = middle
        return low

    def _pvalue(self, claim: Claim, floor: float) -> float:
        outcomes = claim.outcomes(self._rows, self._actions())
        log_gains = self._bets.log_gains(outcomes, self._rows.frequencies, floor)
        return float(self._bets.pvalues(log_gains.sum(axis=0)))


Test: TypeAlias = BinomialTest | BettingTest


@lru_cache(maxsize=256)
def repeated_test_level(floor: float, n_trials: int, level: float) -> float:
    """Return the level for a binomial test that is repeated after each of so many trials.

    If the true proportion is the floor, any of those tests passes with a chance of at most `level`.
    This is Pocock's boundary (1977), computed exactly.
    """
    low = level / n_trials  # Bonferroni's level is always safe
    high = level
    if not floor or not level:
        return level
    while high > 1.02 * low:
        middle = math.sqrt(low * high)
        if _chance_of_any_pass(floor, n_trials, middle) <= level:
            low = middle
        else:
            high = middle
    return low


def _chance_of_any_pass(floor: float, n_trials: int, level: float) -> float:
    from scipy.stats import binom, nbinom

    # A test first passes at one of these sizes: the fewest trials that allow 0, 1, 2, … failures.
    allowed = np.arange(int(binom.ppf(level, n_trials, 1 - floor)) + 1)
    sizes = nbinom.isf(level, allowed + 1, 1 - floor) + allowed + 1
    steps = np.diff(sizes[sizes <= n_trials], prepend=0)
    new_failures = binom.pmf(np.arange(_MOST_FAILURES_IN_STEP), steps[:, None], 1 - floor)

    chance = 0.0
    failures = np.ones(1)  # the chance of each number of failures, where no test has passed yet
    for n_allowed, chances in enumerate(new_failures):
        failures = np.convolve(failures, chances)[: len(steps)]
        chance += failures[n_allowed]
        failures[n_allowed] = 0
    return chance
