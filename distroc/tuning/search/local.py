"""The search for weights: coordinate descent with exact line searches, and random restarts."""

import math
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from distroc.goals.confusion import Population, pooled
from distroc.goals.goal import Goal, Rank
from distroc.goals.measures import MinRecall
from distroc.kernels.arrays import Bools, Floats
from distroc.kernels.search.branching import cell_of, middle
from distroc.kernels.search.descent import descend, line_events
from distroc.parallel.threads import map_in_threads
from distroc.tuning.budget import Budget
from distroc.tuning.line_search import Switches, best_point
from distroc.tuning.linearise import can_linearise
from distroc.tuning.prices import Round, dual_ascent, priced_constraints
from distroc.tuning.search.problem import Problem

WORK = 2 * 10**9  # at effort 1. A unit is a nanosecond or two of one core
KICKS = 1200  # at effort 1: the search ends after so many random jumps in a row gain nothing
_SLICE = 10**8  # of work, between looks at the clock
_N_CHAINS = 2
_MAX_CENTRED_CLASSES = 256  # since centring takes C³ steps
_MAX_RESTARTED_CLASSES = 12
_LINE_CELLS = 2**14  # in the tables that one line search judges
_LAST_LINE_CELLS = 2**21


class Multipliers(NamedTuple):
    """Lagrange multipliers for the forms of a goal, which make the bounds of a proof tighter."""

    of_losses: Floats  # for `Goal.loss_forms`. They add up to 1
    of_constraints: Floats  # for all of `Goal.constraint_forms`, one constraint after another


class Search:
    """Searches for the best offsets. It keeps all that it has reached, to start the next goal."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem = problem
        self.offsets = problem.plain[None]
        self.tables = problem.count(self.offsets)
        self.multipliers: Multipliers | None = None
        self._last_round: Round | None = None
        self._random = np.random.default_rng(seed)

    def add(self, *points: Floats) -> Floats:
        """Count and keep some offsets, and return the last one's table."""
        self.offsets = np.concatenate([self.offsets, points])
        self.tables = np.concatenate([self.tables, self.problem.count(np.array(points))], axis=-1)
        return self.tables[..., -1]

    def best(self, goal: Goal) -> tuple[Floats, Rank]:
        index, rank = goal.best_of(self.tables, self.problem.support)
        return self.offsets[index], rank

    def centred(self, offsets: Floats) -> Floats:
        """Return the middle of the region of offsets in which every row keeps its class."""
        if len(offsets) > _MAX_CENTRED_CLASSES:
            return offsets
        return middle(cell_of(self.problem.logs, offsets), offsets, self.problem.scale)

    def improve(self, goal: Goal, budget: Budget) -> None:
        forms = goal.loss_forms(self.problem.support)
        if len(forms) == 1 and not goal.constraints:
            self._minimise_cost(goal, forms[0], budget)
            return
        if any(isinstance(measure, MinRecall) for measure in goal.measures):
            self._balance_recalls(goal, budget)
        if can_linearise(goal):
            self._follow_prices(goal, budget.share(0.5))
        self._improve_any(goal, budget)

    def _descend(self, costs: Floats, work: float, kicks: float, job: tuple[Floats, int]) -> Floats:
        """Run the compiled descent for a cost matrix. `job` has its start and its seed."""
        start, seed = job
        problem = self.problem
        # It needs a few passes over the classes, however little work is asked for.
        work = max(work, min(40 * problem.logs.size, _SLICE / 2))
        return descend(
            problem.logs,
            problem.columns,
            problem.codes,
            problem.weights,
            costs,
            start,
            problem.scale,
            problem.tolerance,
            int(work),
            int(kicks),
            seed,
        )

    def _seed(self) -> int:
        return int(self._random.integers(2**32))

    def _minimise_cost(self, goal: Goal, costs: Floats, budget: Budget) -> None:
        """Descend in two chains: one from the best point, and one from a fresh start."""
        work = WORK * budget.effort / _N_CHAINS
        kicks = KICKS * budget.effort / _N_CHAINS
        n_slices = math.ceil(work / max(_SLICE, 200 * self.problem.logs.size))
        other_start = self._start_from_costs(costs)
        n_idle = 0
        for _ in range(n_slices):
            best, old_rank = self.best(goal)
            capped = self.problem.capped(costs, old_rank.loss)
            run = partial(self._descend, capped, work / n_slices, kicks / n_slices)
            self.add(*map_in_threads(run, [(best, self._seed()), (other_start, self._seed())]))
            best, new_rank = self.best(goal)
            n_idle = 0 if new_rank.beats(old_rank) else n_idle + 1
            if budget.is_late or n_idle > 4 + n_slices // 4:
                return
            should_restart = n_idle and len(costs) <= _MAX_RESTARTED_CLASSES
            other_start = self._start_from_row() if should_restart else best

    def _start_from_costs(self, costs: Floats) -> Floats:
        """Return the best offsets if the scores were true, and a class's errors all cost alike."""
        stakes = (costs - costs.diagonal()[:, None]).mean(axis=1)
        if self.problem.start.name != "weights" or not (stakes > 0).any():
            return self._start_from_row()
        return np.asarray(np.log(stakes.clip(min=stakes.max() * 1e-9)))

    def _start_from_row(self) -> Floats:
        """Return offsets at which all scores of a doubtful row tie: a skeleton's `base` point."""
        logs = self.problem.logs
        rows = self._random.integers(len(logs), size=16)
        farthest = 4 * self.problem.scale if self.problem.start.kind.has_columns else np.inf
        ties = np.minimum(-logs[rows], farthest)
        return np.asarray(np.nan_to_num(ties[ties.sum(axis=1).argmin()], posinf=0))

    def _balance_recalls(self, goal: Goal, budget: Budget) -> None:
        """Move all recalls towards their mean, since no single offset raises the least of many."""
        problem = self.problem
        if not problem.start.kind.has_columns:
            return
        offsets, _ = self.best(goal)
        best_offsets = offsets
        best_recall = -np.inf
        n_steps = int(np.clip(400 * budget.effort**0.3, 10, 4 * WORK / problem.logs.size))
        for rate in problem.scale * np.geomspace(3, 0.3, n_steps):
            recalls = goal.confusions(problem.count(offsets[None])).recalls[:, 0]
            if recalls.min() >= best_recall:
                best_offsets = offsets
                best_recall = recalls.min()
            offsets = offsets.copy()
            offsets[problem.support > 0] += rate * (recalls.mean() - recalls)
            if budget.is_late:
                break
        self.add(best_offsets)

    def _follow_prices(self, goal: Goal, budget: Budget) -> None:
        """Linearise the goal and price its constraints, with a descent in each round."""
        offsets, _ = self.best(goal)
        n_rounds = int(np.clip(60 * budget.effort**0.4, 6, 60))
        if self._last_round is None:
            n_rounds += 10
        work = WORK * budget.effort / n_rounds
        kicks = KICKS * budget.effort / n_rounds
        table = self.problem.count(offsets[None]).astype(np.float64)

        def respond(costs: Floats) -> tuple[Floats, Floats]:
            nonlocal offsets, table
            capped = self.problem.capped(costs[0, 0], (costs[0, 0] * pooled(table)[..., 0]).sum())
            offsets = self._descend(capped, work, kicks, (offsets, self._seed()))
            table = self.add(offsets)[..., None].astype(np.float64)
            return table, table

        constraints = priced_constraints(goal, self.problem.support, use_segment=False)
        rounds = dual_ascent(goal, constraints, respond, table, n_rounds, resume=self._last_round)
        highest_dual = -np.inf
        for latest in islice(rounds, n_rounds):
            self._last_round = latest
            multipliers, dual = _multipliers_of(goal, latest)
            if dual > highest_dual:
                self.multipliers = multipliers
                highest_dual = dual
            if budget.is_late:
                return

    def _improve_any(self, goal: Goal, budget: Budget) -> None:
        """Run line searches on the true goal: from the best and latest points, then from jumps."""
        work = WORK * budget.effort / 2
        starts = [*self.offsets[-4:], self.best(goal)[0]]
        n_idle = 0
        while n_idle <= KICKS * budget.effort / 10:
            best, best_rank = self.best(goal)
            start = starts.pop() if starts else self._kick(best)
            found, rank, work = self._polish(goal, start, work, budget, _LINE_CELLS)
            if rank.beats(best_rank):
                self.add(found)
                n_idle = 0
            else:
                n_idle += 1
            if work <= 0 or budget.is_late:
                break
        best, _ = self.best(goal)
        self.add(self._polish(goal, best, WORK * budget.effort / 4, budget, _LAST_LINE_CELLS)[0])

    def _kick(self, offsets: Floats) -> Floats:
        """Move a few offsets by a random amount."""
        size = self.problem.scale * 100 ** -self._random.random()
        is_moved = self._random.random(len(offsets)) < 0.5 * min(8 / len(offsets), 1)
        return np.asarray(offsets + size * is_moved * self._random.normal(size=len(offsets)))

    def _polish(
        self, goal: Goal, offsets: Floats, work: float, budget: Budget, n_cells: int
    ) -> tuple[Floats, Rank, float]:
        """Search lines until none gains. Returns the point, its rank and the work left."""
        problem = self.problem
        n_classes = len(offsets)
        _, rank = goal.best_of(problem.count(offsets[None]), problem.support)
        groups = self._groups()
        most_shifts = max(n_cells // n_classes**2, 16)
        n_lines = 0
        n_idle = 0
        while n_idle < len(groups):
            group = groups[n_lines % len(groups)]
            moved, new_rank, n_shifts = _best_shift(problem, goal, offsets, group, most_shifts)
            work -= 200_000 + len(problem.logs) * (80 + 2 * n_classes)
            work -= 20 * n_shifts * n_classes**2
            n_lines += 1
            n_idle += 1
            if new_rank.beats(rank):
                offsets = moved
                rank = new_rank
                n_idle = 1
            if (work <= 0 and n_lines >= min(len(groups), 20)) or budget.is_late:
                break
        return offsets, rank, work

    def _groups(self) -> Bools:
        """Return masks of the classes that move together: each by itself, and some pairs."""
        n_classes = len(self.problem.labels)
        groups = np.eye(n_classes, dtype=bool)
        if n_classes == 2:
            return groups[1:]
        if n_classes > 3:
            pairs = groups[:6] | groups[self._random.permutation(n_classes)[:6]]
            groups = np.concatenate([groups, pairs[pairs.sum(axis=1) == 2]])
        return self._random.permutation(groups)


def _multipliers_of(goal: Goal, latest: Round) -> tuple[Multipliers, float]:
    """Return a round's prices as multipliers of forms, and the Lagrangian's value there."""
    counts = latest.counted.counts[..., 0]
    population: Population = latest.counted.population
    losses = [(form * counts).sum() for form in goal.loss_forms(population.support)]
    dual = latest.part_weights @ losses if losses else latest.rank.loss
    of_constraints = []
    for constraint, prices in zip(goal.constraints, latest.prices, strict=True):
        parts = zip(
            constraint.ratios(population), constraint.forms(population), prices, strict=False
        )
        for ratio, form, price in parts:
            # A price is for a unit of the measure, and a form is that times the measure's divisor.
            of_constraints.append(price / ((ratio.divisor * counts).sum() or 1))
            dual += of_constraints[-1] * (form * counts).sum()
    return Multipliers(latest.part_weights, np.array(of_constraints)), float(dual)


def _best_shift(
    problem: Problem, goal: Goal, offsets: Floats, group: Bools, most_shifts: int
) -> tuple[Floats, Rank, int]:
    """Shift a group of offsets together. Returns the best point, its rank and the shifts tried.

    Of more shifts than `most_shifts`, it tries the nearest ones and an even spread of the others.
    """
    ties, below, above = line_events(problem.logs, offsets, group)
    edges = np.sort(ties[np.isfinite(ties)])
    ends = edges[[0, -1]] if len(edges) else np.zeros(2)
    edges = np.concatenate([[ends[0] - 2 * problem.scale], edges, [ends[1] + 2 * problem.scale]])
    shifts = (edges[:-1] / 2 + edges[1:] / 2)[np.diff(edges) > problem.tolerance]
    if len(shifts) > most_shifts:
        nearby = shifts.searchsorted(0) + np.arange(-(most_shifts // 4), most_shifts // 4)
        spread = np.linspace(0, len(shifts) - 1, most_shifts // 2).astype(int)
        shifts = shifts[np.union1d(nearby.clip(0, len(shifts) - 1), spread)]
    switches = Switches(slice(None), ties, below, above)
    tally = problem.tally
    shift, rank = best_point(goal, tally, tally, below, switches, shifts, n_at_once=len(shifts))
    return offsets + shift * group, rank, len(shifts)
