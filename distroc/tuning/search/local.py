"""Descent with restarts and exact line searches, for every goal."""

import math
from functools import partial

import numpy as np

from distroc.goals.goal import Goal, Rank
from distroc.goals.measures import MinRecall
from distroc.kernels.arrays import Bools, Floats
from distroc.kernels.search.branching import cell_of, middle
from distroc.kernels.search.descent import descend, line_events
from distroc.parallel.threads import map_in_threads
from distroc.tuning.search.lagrangian import Multipliers
from distroc.tuning.search.problem import Budget, Problem

WORK = 2 * 10**9  # at effort 1. A unit is a nanosecond or two of one core
KICKS = 1200  # at effort 1: how many in a row may find nothing before the search ends
_SLICE = 10**8  # of work, between looks at the clock
_N_CHAINS = 2
_MOST_CENTRED = 256  # classes, since that takes C³ steps
_LINE_CELLS = 2**14
_EXACT_LINE_CELLS = 2**21


class Search:
    """It keeps every point that it has reached, so that one goal's work serves the next."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self._random = problem, np.random.default_rng(seed)
        self.offsets = problem.plain[None]
        self.counts = problem.count(self.offsets)
        self.multipliers: Multipliers | None = None

    def add(self, *points: Floats) -> Floats:
        """Returns the last one's counts."""
        self.offsets = np.concatenate([self.offsets, points])
        self.counts = np.concatenate([self.counts, self.problem.count(np.array(points))], axis=2)
        return self.counts[..., -1]

    def best(self, goal: Goal) -> tuple[Floats, Rank]:
        index, standing = goal.best_of(self.counts, self.problem.support)
        return self.offsets[index], standing

    def centred(self, offsets: Floats) -> Floats:
        """The middle of the cell in which every row keeps its class."""
        if len(offsets) > _MOST_CENTRED:
            return offsets
        return middle(cell_of(self.problem.logs, offsets), offsets, self.problem.scale)

    def improve(self, goal: Goal, budget: Budget) -> None:
        forms = goal.loss_forms(self.problem.support)
        if len(forms) == 1 and not goal.constraints:
            self._improve_linear(goal, forms[0], budget)
            return
        if any(isinstance(measure, MinRecall) for measure in goal.measures):
            self._balance_recalls(goal, budget)
        self._follow_multipliers(goal, budget.share(0.5))
        self._improve_any(goal, budget)

    def _descend(self, costs: Floats, work: float, kicks: float, job: tuple[Floats, int]) -> Floats:
        p, (start, seed) = self.problem, job
        rows = (p.logs, p.columns, p.codes, p.weights)
        # Enough work for a few passes over the classes, however little is asked for.
        work = max(work, min(40 * p.logs.size, _SLICE / 2))
        costs = np.ascontiguousarray(costs)
        return descend(*rows, costs, start, p.scale, p.tolerance, int(work), int(kicks), seed)

    def _seed(self) -> int:
        return int(self._random.integers(2**32))

    def _improve_linear(self, goal: Goal, costs: Floats, budget: Budget) -> None:
        work, kicks = WORK * budget.effort / _N_CHAINS, KICKS * budget.effort / _N_CHAINS
        n_slices = math.ceil(work / max(_SLICE, 200 * self.problem.logs.size))
        n_idle, other = 0, self._by_stakes(costs)
        for _ in range(n_slices):
            best, before = self.best(goal)
            capped = self.problem.capped(costs, before[1])
            run = partial(self._descend, capped, work / n_slices, kicks / n_slices)
            self.add(*map_in_threads(run, [(best, self._seed()), (other, self._seed())]))
            best, after = self.best(goal)
            n_idle = 0 if after.beats(before) else n_idle + 1
            if budget.is_late or n_idle > 4 + n_slices // 4:
                return
            other = self._by_row() if n_idle and len(costs) <= 12 else best

    def _by_stakes(self, costs: Floats) -> Floats:
        """The weights that would be best if the scores were true, and a class's errors alike."""
        stakes = (costs - costs.diagonal()[:, None]).mean(axis=1)
        if self.problem.start.name != "weights" or not (stakes > 0).any():
            return self._by_row()
        return np.asarray(np.log(stakes.clip(min=stakes.max() * 1e-9)))

    def _by_row(self) -> Floats:
        """A skeleton's `base` point, at which a doubtful row's scores tie."""
        logs = self.problem.logs
        rows = self._random.integers(len(logs), size=16)
        farthest = 4 * self.problem.scale if self.problem.start.kind.has_columns else np.inf
        ties = np.minimum(-logs[rows], farthest)
        return np.asarray(np.nan_to_num(ties[ties.sum(axis=1).argmin()], posinf=0))

    def _balance_recalls(self, goal: Goal, budget: Budget) -> None:
        """No single class can raise the least of many recalls, so all move towards the mean."""
        problem, offsets = self.problem, self.best(goal)[0]
        present, best = problem.support > 0, (-np.inf, offsets)
        n_steps = int(np.clip(400 * budget.effort**0.3, 10, 4 * WORK / problem.logs.size))
        for rate in problem.scale * np.geomspace(3, 0.3, n_steps * problem.start.kind.has_columns):
            recalls = goal.confusions(problem.count(offsets[None])).recalls[:, 0]
            if recalls.min() >= best[0]:
                best = recalls.min(), offsets
            offsets = offsets.copy()
            offsets[present] += rate * (recalls.mean() - recalls)
            if budget.is_late:
                break
        self.add(best[1])

    def _follow_multipliers(self, goal: Goal, budget: Budget) -> None:
        start, _ = self.best(goal)
        n_steps = int(np.clip(60 * budget.effort**0.4, 6, 60))
        if self.multipliers is None:
            counts = self.problem.count(start[None])[..., 0]
            self.multipliers = Multipliers(goal, self.problem.support, counts)
            n_steps += 10
        else:
            self.multipliers.aim_at(goal)
        work, kicks = (total * budget.effort / n_steps for total in (WORK, KICKS))
        for _ in range(n_steps):
            start = self._descend(self.multipliers.costs(), work, kicks, (start, self._seed()))
            self.multipliers.learn(self.add(start))
            if budget.is_late:
                return

    def _improve_any(self, goal: Goal, budget: Budget) -> None:
        """Line searches from the best point, from the latest ones, and from kicked ones."""
        work, n_idle = WORK * budget.effort / 2, 0
        starts = [*self.offsets[-4:], self.best(goal)[0]]
        while n_idle <= KICKS * budget.effort / 10:
            best, before = self.best(goal)
            found, standing, work = self._polish(
                goal, starts.pop() if starts else self._kick(best), work, budget
            )
            n_idle = 0 if standing.beats(before) else n_idle + 1
            if not n_idle:
                self.add(found)
            if work <= 0 or budget.is_late:
                break
        work = WORK * budget.effort / 4
        self.add(self._polish(goal, self.best(goal)[0], work, budget, _EXACT_LINE_CELLS)[0])

    def _kick(self, offsets: Floats) -> Floats:
        size = self.problem.scale * 100 ** -self._random.random()
        moving = self._random.random(len(offsets)) < 0.5 * min(8 / len(offsets), 1)
        return np.asarray(offsets + size * moving * self._random.normal(size=len(offsets)))

    def _polish(
        self, goal: Goal, offsets: Floats, work: float, budget: Budget, cells: int = _LINE_CELLS
    ) -> tuple[Floats, Rank, float]:
        problem, n_classes = self.problem, len(offsets)
        standing = goal.best_of(problem.count(offsets[None]), problem.support)[1]
        groups, n_idle, line = self._groups(), 0, 0
        most_gaps = max(cells // n_classes**2, 16)
        while n_idle < len(groups):
            group, line = groups[line % len(groups)], line + 1
            moved, reached, n_gaps = search_line(problem, goal, offsets, group, most_gaps)
            work -= 200_000 + len(problem.logs) * (80 + 2 * n_classes) + 20 * n_gaps * n_classes**2
            n_idle += 1
            if reached.beats(standing):
                offsets, standing, n_idle = moved, reached, 1
            if (work <= 0 and line >= min(len(groups), 20)) or budget.is_late:
                break
        return offsets, standing, work

    def _groups(self) -> Bools:
        """Each class by itself, and some pairs."""
        n = len(self.problem.labels)
        alone = np.eye(n, dtype=bool)
        pairs = alone[:6] | alone[self._random.permutation(n)[:6]] if n > 3 else alone[:0]
        groups = np.concatenate([alone[n == 2 :], pairs[pairs.sum(axis=1) == 2]])
        return self._random.permutation(groups)


def search_line(
    problem: Problem, goal: Goal, offsets: Floats, group: Bools, most_gaps: int
) -> tuple[Floats, Rank, int]:
    """The best point when a group of classes moves, and the number of gaps that were judged.

    Where there are more gaps than `most_gaps`, those nearby and an even spread of the others are.
    """
    ties, below, above = line_events(problem.logs, offsets, group)
    edges = np.sort(ties[np.isfinite(ties)])
    ends = (edges[0], edges[-1]) if len(edges) else (0, 0)
    edges = np.concatenate([[ends[0] - 2 * problem.scale], edges, [ends[1] + 2 * problem.scale]])
    shifts = (edges[:-1] / 2 + edges[1:] / 2)[np.diff(edges) > problem.tolerance]
    if len(shifts) > most_gaps:
        nearby = shifts.searchsorted(0) + np.arange(-(most_gaps // 4), most_gaps // 4)
        spread = np.linspace(0, len(shifts) - 1, most_gaps // 2).astype(int)
        shifts = shifts[np.union1d(nearby.clip(0, len(shifts) - 1), spread)]

    # Each cell sums only the rows that are in it, since a difference of sums would not be exact.
    n_classes, width = len(offsets), len(shifts) + 1
    passed = shifts.searchsorted(ties)
    risen, waiting = (
        np.bincount(
            (problem.codes * n_classes + pred) * width + passed,
            problem.weights,
            n_classes**2 * width,
        ).reshape(n_classes, n_classes, width)
        for pred in (above, below)
    )
    counts = risen[..., :-1].cumsum(axis=2) + waiting[..., :0:-1].cumsum(axis=2)[..., ::-1]
    best, standing = goal.best_of(counts, problem.support)
    return offsets + shifts[best] * group, standing, len(shifts)
