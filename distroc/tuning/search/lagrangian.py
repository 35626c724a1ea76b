"""Any goal as a series of linear ones, whose constraints enter through multipliers."""

from collections.abc import Callable

import numpy as np

from distroc.goals.confusion import Confusions, Population
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats

_MOST_CLASSES = 200  # for which a measure's slope is worked out

Term = Floats | Callable[[Confusions], Floats]  # a form, or a function to take the slope of


class Steps:
    """They grow while they keep their direction, and halve when they turn."""

    def __init__(self, sizes: Floats, growth: float = 1.2, most: float | None = None) -> None:
        self._sizes, self._growth, self._signs = sizes, growth, 0 * sizes
        self._most = most or 4 * sizes

    def along(self, signs: Array) -> Floats:
        factors = np.where(signs * self._signs < 0, 0.5, self._growth)
        self._sizes, self._signs = np.minimum(self._sizes * factors, self._most), signs
        return np.asarray(self._sizes * signs)


class Multipliers:
    """A weight for each of the loss's forms, and for each of the constraints', on a log scale."""

    def __init__(self, goal: Goal, support: Array, counts: Floats) -> None:
        self._support, self._mean = support, counts
        self._n_losses = max(len(goal.loss_forms(support)), 1)
        self.aim_at(goal)
        spans = np.ptp(self._forms(), axis=2) @ support
        spans = np.where(spans > 0, spans, 1.0)
        self._logs = np.log(0.3 * spans[: self._n_losses].mean() / spans)
        self._logs[: self._n_losses] = 0
        self._steps = Steps(np.ones(len(spans)), most=2)
        self.best = self._weights()

    def aim_at(self, goal: Goal) -> None:
        """Go on from the present weights, with other limits in the same constraints."""
        self._goal, self._highest = goal, -np.inf
        losses: list[Term] = [*goal.loss_forms(self._support)]
        self._terms = losses or [goal.losses]
        for constraint, forms in zip(
            goal.constraints, goal.constraint_forms(self._support), strict=True
        ):
            self._terms += forms if forms else [constraint.shortfall]
        self.is_linear = np.array([not callable(term) for term in self._terms])
        self._steps = Steps(np.full(len(self._terms), 0.3), most=2)

    def costs(self) -> Floats:
        return np.tensordot(self._weights(), self._forms(), 1)

    def learn(self, counts: Floats) -> None:
        """Adapt to the point that the present costs gave."""
        at, n = self._goal.confusions(counts[..., None], self._support), self._n_losses
        values = [term(at)[0] if callable(term) else (term * counts).sum() for term in self._terms]
        excess, weights = np.nan_to_num(values, nan=1, posinf=1), self._weights()
        if (dual := weights @ excess) > self._highest:
            self._highest, self.best = dual, weights
        excess[:n] -= weights[:n] @ excess[:n]
        self._logs = (self._logs + self._steps.along(np.sign(excess))).clip(-200, 200)
        self._mean = (self._mean + counts) / 2

    def _weights(self) -> Floats:
        weights: Floats = np.exp(self._logs)
        weights[: self._n_losses] /= weights[: self._n_losses].sum()
        return weights

    def _forms(self) -> Floats:
        return np.array([self._slope(term) if callable(term) else term for term in self._terms])

    def _slope(self, function: Callable[[Confusions], Floats]) -> Floats:
        """Named measures depend only on each class's hits and false alarms, so 2C probes tell."""
        n, support = len(self._support), self._support
        if n > _MOST_CLASSES:
            return -np.diag(1 / np.maximum(support, 1e-300) * (support > 0))
        weight = Population.of(support, self._goal.priors).row_weight * (support > 0)
        k, heaviest = np.arange(n), np.argsort(weight)[::-1][:2]
        other, step = np.where(k == heaviest[0], heaviest[1], heaviest[0]), 1e-6 * support.sum()
        # A little of every cell, so that no measure is 0/0.
        counts = np.repeat((self._mean + 1e-3 * support[:, None] / n)[..., None], 2 * n + 1, axis=2)
        counts[k, k, k] += step
        counts[other, k, n + k] += step
        values = np.nan_to_num(function(self._goal.confusions(counts, support)), posinf=0)
        hits, alarms = ((values[:-1] - values[-1]) / step).reshape(2, n)
        per_row = alarms / np.where(weight[other] > 0, weight[other], 1)
        return np.where(np.eye(n, dtype=bool), hits, np.outer(weight, per_row))
