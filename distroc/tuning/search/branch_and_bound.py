"""Branch and bound, in rounds of tasks whose number and work no scheduler alters."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distroc.goals.confusion import Population
from distroc.goals.goal import Goal, Rank
from distroc.goals.objectives import Ratio
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.search.branching import explore
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.tuning.search.local import Search
from distroc.tuning.search.problem import Budget

WORK = 6 * 10**9  # at effort 1
MAX_CLASSES = 12  # beyond, only the whole space is bounded
MAX_BOUNDED_CLASSES = 200
_TASK_WORK = 3 * 10**7
_MOST_LEAVES = 256  # from one region
_ROUNDING = 1e-11
_MOST_PRICE = 100  # of the constraints in the Lagrangian, in spans of the loss

Open = tuple[float, Floats]  # a region's bound on the loss, and the region


class _Tests(NamedTuple):
    """What the kernel needs to tell that a region holds no point better than the best so far."""

    forms: Floats
    limits: Floats
    alike: Ints
    n_losses: int
    tolerance: float
    near: Floats
    reach: float


def _explore(
    rows: tuple[Floats, Ints, Floats], tests: _Tests, regions: list[Open], work: int, each: int
) -> tuple[list[Open], list[tuple[Floats, Floats]], int]:
    """The open regions, the leaves, and the work done. No region gets more work than `each`."""
    left, still_open = work, []
    leaves: list[tuple[Floats, Floats]] = []
    for bound, region in regions:
        if left <= 0 or len(leaves) >= _MOST_LEAVES:
            still_open.append((bound, region))
            continue
        given = min(left, each)
        arguments: tuple[Any, ...] = (*rows, *tests, region, bound, given, _MOST_LEAVES)
        parts, bounds, points, values, unspent = explore(*arguments)
        still_open += zip(bounds, parts, strict=True)
        leaves += zip(points, values, strict=True)
        left -= given - unspent
    return still_open, leaves, work - left


class Proof:
    """It shows that a search's best point is the best, or finds it better ones."""

    def __init__(self, search: Search, goal: Goal) -> None:
        self._search, self._goal, problem = search, goal, search.problem
        n = len(problem.labels)
        self._losses = goal.loss_forms(problem.support)
        self._population = Population.of(problem.support, goal.priors)
        self._open: list[Open] = [(-np.inf, np.where(np.eye(n), 0, np.inf))]
        self._doubt = np.inf  # the least bound of leaves that rounding kept the rule from reaching
        self._rows = (problem.logs, problem.codes, problem.weights)
        self._sent: list[Lazy] = []
        self._round_work = 8 * 10**6

    @property
    def is_complete(self) -> bool:
        miss, loss = self._search.best(self._goal)[1]
        return not self._open and not Rank(0, self._doubt).beats(Rank(0, np.inf if miss else loss))

    @property
    def bound(self) -> float:
        """No point that meets the constraints has a lower loss."""
        return min([self._doubt, *(bound for bound, _ in self._open)])

    def advance(self, budget: Budget) -> None:
        work = self._work(budget)
        if not self._is_worth(work):
            return
        while 0 < len(self._open) < 4 and work > 0 and not budget.is_late:
            work -= self._run(1, work, 1)
        n_tasks = min(8 * math.ceil(budget.effort), 4096)
        while self._open and work > 0 and not budget.is_late:
            each = min(self._round_work, work / n_tasks + 10**6)
            work -= self._run(n_tasks, each, each)
            self._round_work = min(2 * self._round_work, _TASK_WORK)

    def raise_bound(self, budget: Budget) -> None:
        """Split the regions of lowest bound, one step each."""
        n_classes, work = len(self._population.support), self._work(budget)
        if not self._losses or n_classes > MAX_BOUNDED_CLASSES:
            return
        while self._open:
            work -= self._run(2, 4 * self._rows[0].size * n_classes, 1)
            if work <= 0 or budget.is_late or n_classes > MAX_CLASSES:
                return

    def _work(self, budget: Budget) -> float:
        """Less for so many classes that a proof is unlikely, and the user would wait in vain."""
        return WORK * budget.effort / (4 if len(self._population.support) > 7 else 1)

    def _is_worth(self, work: float) -> bool:
        n_rows, n_classes = self._rows[0].shape
        if n_classes > MAX_CLASSES:
            return False
        n_cells = math.comb(n_rows + n_classes - 1, n_classes - 1)
        if n_cells * (10_000 + n_rows * n_classes) <= work:
            return True
        # Too many cells to visit them all, so some form must drop them.
        if self._search.best(self._goal)[1][0]:
            return any(self._goal.constraint_forms(self._population.support))
        return bool(self._losses or self._ratios())

    def _ratios(self) -> list[Ratio]:
        objective = self._goal.objective  # whose every part a better point must improve
        return [] if objective.skips_undefined else objective.ratios(self._population)

    def _run(self, n_tasks: int, work: float, each: float) -> int:
        tests, regions = self._tests(), sorted(self._open, key=lambda entry: entry[0])
        if tests.n_losses:
            regions = [entry for entry in regions if entry[0] < tests.limits[0]]
        taken, self._open = regions[: 512 * n_tasks], regions[512 * n_tasks :]
        jobs = [
            (tests, taken[at::n_tasks], int(work), int(each)) for at in range(n_tasks) if taken[at:]
        ]
        if len(jobs) <= 1:
            results = [_explore(self._rows, *job) for job in jobs]
        else:
            self._sent = self._sent or lazy.persist([lazy.given("rows", self._rows)])
            results = lazy.compute(lazy.call("explore", _explore, *self._sent, *j) for j in jobs)
        self._open += [entry for still_open, *_ in results for entry in still_open]
        leaves = [leaf for _, found, _ in results for leaf in found]
        if leaves:
            self._judge(tests, *map(np.array, zip(*leaves, strict=True)))
        judging = len(leaves) * (10_000 + self._rows[0].size)
        return 10**6 + sum(done for *_, done in results) + judging

    def _judge(self, tests: _Tests, points: Floats, values: Floats) -> None:
        search, counts = self._search, self._search.problem.count(points)
        index, standing = self._goal.best_of(counts, search.problem.support)
        if standing.beats(search.best(self._goal)[1]):
            search.add(points[index])
        reached = np.einsum("fij,ijm->mf", tests.forms, counts)
        sizes = np.abs(tests.forms).max(axis=2) @ search.problem.support
        for missed in values[(np.abs(reached - values) > _ROUNDING * sizes).any(axis=1)]:
            self._doubt = min(self._doubt, missed[: tests.n_losses].max(initial=-np.inf))

    def _tests(self) -> _Tests:
        problem, (near, (miss, loss)) = self._search.problem, self._search.best(self._goal)
        loss = np.inf if miss else loss
        losses = [problem.capped(form, loss) for form in self._losses]
        limits = [form for forms in self._goal.constraint_forms(problem.support) for form in forms]
        if (multipliers := self._search.multipliers) is not None:
            n, weights = max(len(losses), 1), multipliers.best
            priced = (
                np.tensordot(weights[n:][multipliers.is_linear[n:]], limits, 1) if limits else 0
            )
            if losses:  # the Lagrangian, which is at most the loss where the constraints hold
                mean = np.tensordot(weights[:n], losses, 1)
                losses.insert(0, mean + self._within(priced, mean))
            if len(limits) > 1 and miss:
                limits.insert(0, priced / weights[n:].sum())
        pairs = [(form, loss - 1e-12 * abs(loss) if loss < np.inf else loss) for form in losses]
        if not losses and loss < np.inf:
            pairs += [(ratio.shortfall(-loss), -1e-13) for ratio in self._ratios()]
        pairs += [(form, _ROUNDING) for form in limits]
        n_classes = len(problem.labels)
        # With no form, one that tells every decision apart shows whether the rule reached a leaf.
        pairs = pairs or [(np.sqrt(np.arange(n_classes**2.0)).reshape(-1, n_classes), np.inf)]
        forms, bars = zip(*pairs, strict=True)
        scales = problem.tolerance, near, problem.scale
        return _Tests(np.array(forms), np.array(bars), self._alike, len(losses), *scales)

    def _within(self, priced: Floats | int, loss: Floats) -> Floats:
        """Multipliers soar while no point is feasible, and would then round the loss away."""
        support = self._population.support
        priced = np.broadcast_to(priced, loss.shape)
        size, most = np.abs(priced).max(axis=1) @ support, np.ptp(loss, axis=1) @ support
        return np.asarray(priced * (min(_MOST_PRICE * most / size, 1) if size else 1))

    @cached_property
    def _alike(self) -> Ints:
        n = len(self._population.support)
        ratios = [measure.ratios(self._population) for measure in self._goal.measures]
        if not all(ratios):
            return np.arange(n * n).reshape(n, n)
        forms = [
            form for group in ratios for ratio in group for form in (ratio.numerator, ratio.divisor)
        ]
        _, numbers = np.unique(np.reshape(forms, (-1, n * n)), axis=1, return_inverse=True)
        return numbers.reshape(n, n)
