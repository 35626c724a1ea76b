"""Branch and bound over the offsets, which proves that a search's best point is the best.

A region limits the difference of every two offsets. It is dropped once a bound shows that it holds
no better point. The work is done in rounds of tasks, whose number and size no scheduler alters.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distroc.decision.record import Certificate
from distroc.goals.confusion import Population, pooled
from distroc.goals.goal import Goal, Rank
from distroc.goals.objectives import Ratio
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.search.branching import explore
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy
from distroc.tuning.budget import Budget
from distroc.tuning.search.local import Search

WORK = 6 * 10**9  # at effort 1
MAX_BRANCHED_CLASSES = 12  # beyond, only the whole space is bounded
MAX_BOUNDED_CLASSES = 200
_FIRST_TASK_WORK = 8 * 10**6
_MAX_TASK_WORK = 3 * 10**7
_REGIONS_PER_TASK = 512
_MAX_LEAVES = 256  # from one region
_ROUNDING = 1e-11
_MAX_PENALTY = 100  # of the constraints in the Lagrangian, in spans of the loss


def search_and_prove(search: Search, goal: Goal, budget: Budget) -> Certificate:
    """Improve the search's best point, and return what is proven of it.

    A better point makes the proof shorter, so the two take turns. Easy cases end after the first.
    """
    proof = Proof(search, goal)
    for searching, proving in ((0.003, 0.03), (0.997, 0.87)):
        search.improve(goal, budget.share(searching))
        proof.advance(budget.share(proving, of_time=0.9))
        if proof.is_complete:
            return Certificate(proven=True)
    proof.raise_bound(budget.share(0.1, of_time=1))
    bound = None if proof.bound == -np.inf else goal.objective.sign * proof.bound
    return Certificate(bound, proof.is_complete)


class _Region(NamedTuple):
    bound: float  # on the loss
    limits: Floats  # of shape (C, C), on the difference of every two offsets


class _Leaf(NamedTuple):
    """A region in which the forms have the same values everywhere."""

    offsets: Floats
    values: Floats


class _Tests(NamedTuple):
    """What the kernel needs to tell that a region holds no point better than the best so far.

    A region is dropped if any form exceeds its limit throughout. The first forms are losses.
    """

    forms: Floats
    limits: Floats
    cell_groups: Ints  # cells with the same number are the same to the goal
    n_losses: int
    tolerance: float
    best_offsets: Floats
    scale: float


def _explore(
    rows: tuple[Floats, Ints, Floats],
    tests: _Tests,
    regions: list[_Region],
    work: int,
    work_per_region: int,
) -> tuple[list[_Region], list[_Leaf], int]:
    """Branch on some regions. Returns the regions still open, the leaves, and the work done."""
    work_left = work
    still_open = []
    leaves: list[_Leaf] = []
    for region in regions:
        if work_left <= 0 or len(leaves) >= _MAX_LEAVES:
            still_open.append(region)
            continue
        given = min(work_left, work_per_region)
        arguments: tuple[Any, ...] = (
            *rows,
            *tests,
            region.limits,
            region.bound,
            given,
            _MAX_LEAVES,
        )
        parts, bounds, points, values, unspent = explore(*arguments)
        still_open += map(_Region, bounds, parts)
        leaves += map(_Leaf, points, values)
        work_left -= given - unspent
    return still_open, leaves, work - work_left


class Proof:
    """The regions that are still open. Better points that it finds go to the search."""

    def __init__(self, search: Search, goal: Goal) -> None:
        problem = search.problem
        self._search = search
        self._goal = goal
        self._rows = (problem.logs, problem.codes, problem.weights)
        self._n_classes = len(problem.labels)
        self._population = Population.of(problem.support, goal.priors)
        self._loss_forms = goal.loss_forms(problem.support)
        self._open = [_Region(-np.inf, np.where(np.eye(self._n_classes), 0, np.inf))]
        self._unreached_loss = np.inf  # the least of leaves that rounding kept the real rule from
        self._rows_on_workers: list[Lazy] = []
        self._task_work = _FIRST_TASK_WORK

    @property
    def is_complete(self) -> bool:
        return not self._open and not Rank(0, self._unreached_loss).beats(Rank(0, self._best_loss))

    @property
    def bound(self) -> float:
        """No point that meets the constraints has a lower loss."""
        return float(min([self._unreached_loss, *(region.bound for region in self._open)]))

    @property
    def _best_loss(self) -> float:
        """That of the best point so far that meets the constraints, or infinity."""
        _, rank = self._search.best(self._goal)
        return np.inf if rank.miss else rank.loss

    def advance(self, budget: Budget) -> None:
        """Branch depth first, until the proof is complete or the budget is spent."""
        work = self._work(budget)
        if not self._can_finish(work):
            return
        while 0 < len(self._open) < 4 and work > 0 and not budget.is_late:
            work -= self._run_round(1, work, 1)
        n_tasks = min(8 * math.ceil(budget.effort), 4096)
        while self._open and work > 0 and not budget.is_late:
            task_work = min(self._task_work, work / n_tasks + 10**6)
            work -= self._run_round(n_tasks, task_work, task_work)
            self._task_work = min(2 * self._task_work, _MAX_TASK_WORK)

    def raise_bound(self, budget: Budget) -> None:
        """Split the regions of lowest bound, one step each."""
        if not self._loss_forms or self._n_classes > MAX_BOUNDED_CLASSES:
            return
        work = self._work(budget)
        while self._open:
            work -= self._run_round(2, 4 * self._rows[0].size * self._n_classes, 1)
            if work <= 0 or budget.is_late or self._n_classes > MAX_BRANCHED_CLASSES:
                return

    def _work(self, budget: Budget) -> float:
        # With so many classes a proof is unlikely, and the user would wait in vain.
        return WORK * budget.effort / (4 if self._n_classes > 7 else 1)

    def _can_finish(self, work: float) -> bool:
        """Tell whether every region could be visited, or some form could drop regions."""
        n_rows, n_classes = self._rows[0].shape
        if n_classes > MAX_BRANCHED_CLASSES:
            return False
        n_leaves = math.comb(n_rows + n_classes - 1, n_classes - 1)
        if n_leaves * (10_000 + n_rows * n_classes) <= work:
            return True
        _, rank = self._search.best(self._goal)
        if rank.miss:
            return any(self._goal.constraint_forms(self._population.support))
        return bool(self._loss_forms or self._objective_ratios())

    def _objective_ratios(self) -> list[Ratio]:
        """Return the ratios that a better point must all improve."""
        objective = self._goal.objective
        return [] if objective.skips_undefined else objective.ratios(self._population)

    def _run_round(self, n_tasks: int, task_work: float, work_per_region: float) -> int:
        """Explore the regions of lowest bound, and return the work that it took."""
        tests = self._tests()
        regions = sorted(self._open, key=lambda region: region.bound)
        if tests.n_losses:
            regions = [region for region in regions if region.bound < tests.limits[0]]
        taken = regions[: _REGIONS_PER_TASK * n_tasks]
        self._open = regions[len(taken) :]
        jobs = [
            (tests, taken[first::n_tasks], int(task_work), int(work_per_region))
            for first in range(min(n_tasks, len(taken)))
        ]
        if len(jobs) <= 1:
            results = [_explore(self._rows, *job) for job in jobs]
        else:
            if not self._rows_on_workers:
                self._rows_on_workers = lazy.persist([lazy.given("rows", self._rows)])
            rows = self._rows_on_workers[0]
            results = lazy.compute(lazy.call("explore", _explore, rows, *job) for job in jobs)

        work = 10**6
        leaves = []
        for still_open, found, work_done in results:
            self._open += still_open
            leaves += found
            work += work_done
        if leaves:
            self._judge(tests, leaves)
        return work + len(leaves) * (10_000 + self._rows[0].size)

    def _judge(self, tests: _Tests, leaves: list[_Leaf]) -> None:
        """Count the real rule at each leaf, and keep the best."""
        problem = self._search.problem
        points = np.array([leaf.offsets for leaf in leaves])
        tables = problem.count(points)
        index, rank = self._goal.best_of(tables, problem.support)
        if rank.beats(self._search.best(self._goal)[1]):
            self._search.add(points[index])

        promised = np.array([leaf.values for leaf in leaves])
        reached = np.einsum("fij,ijm->mf", tests.forms, pooled(tables))
        magnitudes = np.abs(tests.forms).max(axis=2) @ problem.support
        is_unreached = (np.abs(reached - promised) > _ROUNDING * magnitudes).any(axis=1)
        for values in promised[is_unreached]:
            loss = values[: tests.n_losses].max(initial=-np.inf)
            self._unreached_loss = min(self._unreached_loss, loss)

    def _tests(self) -> _Tests:
        problem = self._search.problem
        best_offsets, rank = self._search.best(self._goal)
        best_loss = self._best_loss
        losses = [problem.capped(form, best_loss) for form in self._loss_forms]
        limits = [form for forms in self._goal.constraint_forms(problem.support) for form in forms]

        # Weighted sums of those forms bound more tightly than any single one.
        multipliers = self._search.multipliers
        if multipliers is not None:
            penalty = np.zeros((self._n_classes, self._n_classes))
            for multiplier, form in zip(multipliers.of_constraints, limits, strict=True):
                penalty += multiplier * form
            if losses:  # the Lagrangian is at most the loss wherever the constraints hold
                mean_loss = np.tensordot(multipliers.of_losses, losses, 1)
                losses.insert(0, mean_loss + self._scaled_down(penalty, mean_loss))
            if len(limits) > 1 and rank.miss and multipliers.of_constraints.any():
                limits.insert(0, penalty / multipliers.of_constraints.sum())

        loss_to_beat = best_loss - 1e-12 * abs(best_loss) if best_loss < np.inf else np.inf
        tests = [(form, loss_to_beat) for form in losses]
        if not losses and best_loss < np.inf:
            tests += [(ratio.shortfall(-best_loss), -1e-13) for ratio in self._objective_ratios()]
        tests += [(form, _ROUNDING) for form in limits]
        if not tests:  # a form that tells every decision apart shows if the rule reached a leaf
            distinct = np.sqrt(np.arange(self._n_classes**2.0)).reshape(-1, self._n_classes)
            tests = [(distinct, np.inf)]
        return _Tests(
            forms=np.array([form for form, _ in tests]),
            limits=np.array([limit for _, limit in tests]),
            cell_groups=self._cell_groups,
            n_losses=len(losses),
            tolerance=problem.tolerance,
            best_offsets=best_offsets,
            scale=problem.scale,
        )

    def _scaled_down(self, penalty: Floats, loss: Floats) -> Floats:
        """Limit a penalty. Prices soar while no point is feasible, and would drown the loss."""
        support = self._population.support
        size = np.abs(penalty).max(axis=1) @ support
        most = _MAX_PENALTY * np.ptp(loss, axis=1) @ support
        return np.asarray(penalty * most / size) if size > most else penalty

    @cached_property
    def _cell_groups(self) -> Ints:
        """Number the cells of a confusion matrix, alike where no measure tells them apart."""
        n_cells = self._n_classes**2
        numbers = np.arange(n_cells)
        by_measure = [measure.ratios(self._population) for measure in self._goal.measures]
        if all(by_measure):
            forms = [(r.numerator, r.divisor) for ratios in by_measure for r in ratios]
            _, numbers = np.unique(np.reshape(forms, (-1, n_cells)), axis=1, return_inverse=True)
        return numbers.reshape(self._n_classes, self._n_classes)
