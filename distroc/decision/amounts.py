"""The uncertainty of a mean cost that grows with the rows' amounts, which may have heavy tails."""

from dataclasses import dataclass

import numpy as np

from distroc.goals.conditions import Scenario
from distroc.kernels.arrays import Floats, Ints

N_DRAWS = 4000
_WORK = 2**23  # draws × cells


@dataclass(frozen=True)
class Stakes:
    """Rows in cells, each of which costs `fixed + amount × per_amount`."""

    true: Ints
    sums: Floats  # over (power of the amounts, cell)
    fixed: Floats
    per_amount: Floats

    def draws(self, scenario: Scenario, reach: tuple[Floats, Floats]) -> Floats:
        """Bayesian bootstraps of the mean: with one more row that lowers it, with none, and with
        one that raises it.

        That row has a large amount for its class, since the next sample may. `reach` has the
        fixed and the growing cost of each thing that can happen to it, over (class, outcome).
        """
        random, n_classes = np.random.default_rng(0), len(scenario.costs)
        n, total, squares, _ = self.sums
        n_draws = int(np.clip(_WORK // len(n), 200, N_DRAWS))
        weights = random.gamma(n, size=(n_draws, len(n))) + 1e-300
        # The variance of a cell's mean amount, relative to its square.
        spreads = ((n * squares / np.where(total > 0, total**2, 1) - 1) / (n + 1)).clip(min=1e-12)
        means = total / n * random.gamma(1 / spreads, spreads, weights.shape)
        members = self.true[:, None] == np.arange(n_classes)
        costs, sizes = (
            (weights * (self.fixed + means * self.per_amount)) @ members,
            weights @ members,
        )

        support, _, squares, fourths = self.sums @ members
        large = np.sqrt(fourths / np.where(squares > 0, squares, 1))
        extremes = reach[0] + large[:, None] * reach[1]
        shares = support if scenario.priors is None else scenario.priors
        results, extra = [], random.exponential(size=n_draws)
        for side in (-1, 0, 1):
            furthest = side * (side * extremes).max(axis=1)
            effects = side * (furthest - costs.mean(axis=0) / support.clip(min=1e-300))
            own = np.arange(n_classes) == np.argmax(effects * shares / (support + 1))
            more = abs(side) * np.outer(extra, own)
            if scenario.priors is None:
                results.append((costs + more * furthest).sum(axis=1) / (sizes + more).sum(axis=1))
            else:
                results.append((costs + more * furthest) / (sizes + more).clip(min=1e-300) @ shares)
        return np.array(results)
