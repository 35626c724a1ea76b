"""Gives each constraint the least price at which the action of least expected cost meets it.

Calibrated probabilities choose the actions, but the true classes' counts set the prices. Costs are
laid out as in `RowCost`, over (power of the amount, segment, class, action).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from distroc.data.rows import Rows
from distroc.goals.confusion import Population, ratio, support_of
from distroc.goals.constraints import Constraint
from distroc.goals.goal import Goal, Rank
from distroc.goals.objectives import Ratio
from distroc.goals.segments import Gap, members_of
from distroc.kernels.arrays import Array, Floats
from distroc.kernels.risk import switches
from distroc.tuning.search.lagrangian import Steps
from distroc.tuning.search.problem import Budget

_HIGHEST_PRICE = 1e100
_APART = 1e-9  # two prices that are nearer than this share may differ by rounding alone
_TIE_BREAK = 1e-9  # where the goal does not care, a right prediction is worth this share
_MOST_LEANS = 5
_MOST_BISECTED = 3


@dataclass(frozen=True)
class Priced:
    costs: Floats
    prices: Floats  # by constraint: what a unit of its limit is worth in the goal
    rank: Rank


@dataclass
class _Term:
    """What has one price: a limit on one ratio, or on the gap between several."""

    place: int  # of its constraint in the goal
    limit: Constraint
    ratios: list[Ratio]
    lever: Ratio  # whose shortfall from `level` is priced
    level: float
    sign: int  # 1 to raise the lever, and -1 to lower it
    price: float = 0.0
    n_leans: int = 0

    def form(self, n_powers: int) -> Floats:
        """Over (power, class, action). What a class pays for any action changes no decision."""
        form = self.sign * _layered(self.lever, self.level, n_powers)
        return np.asarray(form - np.sort(form, axis=2)[..., form.shape[2] // 2, None])

    def misses(self, values: Floats) -> Floats:
        """Of values over (ratio, …)."""
        if isinstance(self.limit.measure, Gap):
            return self.limit.miss(np.ptp(values, axis=0))
        misses = self.limit.miss(values[0])
        return np.where(np.isnan(values[0]) & self.limit.measure.skips_undefined, 0, misses)

    def miss(self, table: Floats) -> float:
        return float(self.misses(np.array([ratio(*_sums(own, table)) for own in self.ratios])))


def _layered(own: Ratio, level: float, n_powers: int) -> Floats:
    per_amount = np.zeros(own.numerator.shape) if own.per_amount is None else own.per_amount
    return np.array([own.shortfall(level), -per_amount][:n_powers])


def _sums(own: Ratio, table: Floats) -> tuple[float, float]:
    """The numerator and the divisor."""
    layers = table.sum(axis=1) if own.segment is None else table[:, own.segment]
    more = 0 if own.per_amount is None else (own.per_amount * layers[1]).sum()
    return (own.numerator * layers[0]).sum() + more, (own.divisor * layers[0]).sum()


class Pricing:
    """It keeps its prices, so that one goal's work serves the next with other limits."""

    def __init__(self, goal: Goal, rows: Rows, chances: Floats, use_segment: bool) -> None:
        """Each segment's rows stand together."""
        space = goal.space
        self._rows, self._chances, self._sees = rows, chances, use_segment
        self._shape = (1 + space.has_amounts, *space.layered_shape[1:])
        self._cells, self._layers = rows.cells(space, 0), rows.layers(space)[: self._shape[0]]
        ends = rows.segments.searchsorted(np.arange(self._shape[1] + 1))
        self._spans = [slice(*span) for span in pairwise(ends if use_segment else ends[[0, -1]])]
        self._actions, self._goal = np.zeros(len(rows), np.intp), goal
        self._population = Population.of(support_of(self._table()), goal.priors)
        self._terms: list[_Term] = []
        # Where a ratio is only out of reach at another's price, to lean on it would cost more.
        self._leans = len(goal.constraints) == 1

    def solve(self, goal: Goal, budget: Budget) -> Priced:
        self._goal, self._best = goal, Priced(np.empty(0), np.empty(0), Rank(np.inf, np.inf))
        has_gap = any(isinstance(own.measure, Gap) for own in goal.constraints)
        # A rule that is blind to the segment can narrow a gap only by moving all segments one way.
        for gap_sign in (1, -1) if has_gap and not self._sees else (1,):
            self._follow_levels(gap_sign, budget)
        has_ratio = not all(own.measure.pooled.is_linear for own in goal.constraints)
        if self._best.rank.miss and has_ratio and not self._leans:
            self._leans, self._terms, nearest = True, [], self._best
            found = self.solve(goal, budget)
            return found if found.rank.beats(nearest.rank) else nearest
        return self._best

    def pushed(self, start: Priced, places: Sequence[int], steps: Floats) -> list[Priced]:
        """With ever dearer failures of some constraints, beyond what these rows ask for."""
        terms = [term for term in self._terms if term.place in places]
        least = min((term.price for term in terms if term.price), default=1.0)
        push = self._priced(
            [replace(t, level=float(t.sign > 0), price=t.price or least) for t in terms]
        )
        push *= np.ptp(start.costs) / (np.ptp(push) or 1)
        return [replace(start, costs=start.costs + step * push) for step in steps]

    def _follow_levels(self, gap_sign: int, budget: Budget) -> None:
        """Adapt what the prices take as given.

        That is the objective's value if it is a ratio, the weights of its parts if it is their
        worst, and the level around which the segments of each gap must lie.
        """
        goal, objective = self._goal, self._goal.objective
        parts = objective.ratios(self._population)
        logs, level = np.zeros(len(parts)), 0.0 if objective.is_linear else 0.5
        self._aim(parts, logs, level)
        self._terms, earlier = [], self._terms
        self._decide()
        at = goal.confusion(self._table())
        gaps = {
            place: np.nan_to_num([member(at)[0] for member in members_of(own.measure)], nan=0.5)
            for place, own in enumerate(goal.constraints)
            if isinstance(own.measure, Gap) and self._sees
        }
        middles = np.array([values.mean() for values in gaps.values()])
        sliding = Steps(np.array([np.ptp(values) / 4 for values in gaps.values()]), growth=1)
        weighing, self._terms = Steps(np.full(len(parts), 0.3)), earlier
        n_rounds = max(1, 8 * (not objective.is_linear), 12 * bool(gaps))
        if parts[1:]:
            n_rounds = 40 if goal.constraints else 200
        for left in reversed(range(n_rounds)):
            self._set_terms(dict(zip(gaps, middles, strict=True)), gap_sign)
            is_last = not left or budget.is_late
            self._settle(thoroughly=is_last)
            if is_last:
                return
            table = self._table()
            values = np.array([ratio(*_sums(part, table)) for part in parts])
            losses = objective.sign * np.nan_to_num(values, nan=1)
            logs += weighing.along(np.sign(losses - np.average(losses, weights=np.exp(logs))))
            logs = (logs - logs.max()).clip(min=-100)
            if not objective.is_linear:
                level = level / 2 if np.isnan(values).all() else float(np.nanmin(values))
            pulls = [sum(t.sign * t.price for t in self._terms if t.place == at) for at in gaps]
            middles -= sliding.along(np.sign(pulls))
            self._aim(parts, logs, level)

    def _aim(self, parts: list[Ratio], logs: Floats, level: float) -> None:
        goal, weights = self._goal, np.exp(logs) / np.exp(logs).sum()
        self._parts = list(zip(weights, parts, strict=True))
        if len(goal.scenarios) == 1:  # exactly the user's costs, where no priors weigh them
            loss = np.asarray(goal.bayes_costs(self._population.support))
        else:
            forms = (weight * _layered(part, level, self._shape[0]) for weight, part in self._parts)
            loss = -goal.objective.sign * self._population.total * np.asarray(sum(forms))
            loss[0] -= _TIE_BREAK * np.abs(loss).max() * goal.space.is_hit
        self._loss = loss.reshape(self._shape[0], 1, *self._shape[2:])

    def _set_terms(self, middles: dict[int, float], gap_sign: int) -> None:
        terms = []
        for place, written in enumerate(self._goal.constraints):
            members, limits = members_of(written.measure), [written]
            if place in middles:
                half = written.limit / 2 * (1 - _APART)
                sides = (">=", middles[place] - half), ("<=", middles[place] + half)
                limits = [Constraint(member, *side) for member in members for side in sides]
            for limit in limits:
                terms += self._terms_of(place, limit, gap_sign)
        if len(terms) == len(self._terms):
            for term, earlier in zip(terms, self._terms, strict=True):
                term.price = earlier.price * (term.sign == earlier.sign)
        self._terms = terms

    def _terms_of(self, place: int, limit: Constraint, gap_sign: int) -> list[_Term]:
        population, measure = self._population, limit.measure
        if isinstance(measure, Gap):
            ratios = [own for member in members_of(measure) for own in member.ratios(population)]
            levers = measure.pooled.ratios(population) * bool(ratios)
            return [_Term(place, limit, ratios, own, gap_sign > 0, gap_sign) for own in levers]
        levers = ratios = limit.ratios(population)
        if not self._sees and measure is not measure.pooled:
            levers = measure.pooled.ratios(population)
        sign, pairs = 1 if limit.is_floor else -1, zip(ratios, levers, strict=False)
        return [_Term(place, limit, [own], lever, limit.limit, sign) for own, lever in pairs]

    def _settle(self, *, thoroughly: bool) -> None:
        self._decide()
        if self._cycle(6 if thoroughly else 2, self._terms) or not thoroughly:
            return
        # Prices that compete climb slowly when they take turns.
        if sum(term.price > 0 for term in self._terms) > _MOST_BISECTED or not self._bisect():
            self._move_together()

    def _bisect(self) -> bool:
        """Find the least price of the worst miss, with the others swept anew at each trial."""
        held = self._terms[int(self._misses().argmax())]
        start = [term.price for term in self._terms]
        others = [term for term in self._terms if term is not held]
        low, high = held.price, np.inf
        for _ in range(16 * bool(low)):
            held.price = min(2 * low, (low + high) / 2)
            self._decide()
            self._cycle(2, others)
            if held.miss(self._table()):
                low = held.price
            else:
                high = held.price
            if high < low * 1.002:
                break
        if high < np.inf and not self._best.rank.miss:
            return True
        for term, price in zip(self._terms, start, strict=True):
            term.price = price
        self._decide()
        return False

    def _move_together(self) -> None:
        steps = Steps(np.full(len(self._terms), 0.2))
        prices = np.array([term.price for term in self._terms])
        least = 1e-3 * np.where(prices > 0, prices, prices[prices > 0].min(initial=1.0))
        for _ in range(60):
            missed = self._misses() > 0
            prices = np.maximum(prices, least * missed) * np.exp(
                steps.along(np.where(missed, 1, -1))
            )
            prices = np.where(prices < least, 0, prices.clip(max=_HIGHEST_PRICE))
            for term, price in zip(self._terms, prices.tolist(), strict=True):
                term.price = price
            self._decide()
            self._record()
        for excess in np.geomspace(1e-4, 0.5, 25):
            if not (missed := self._misses() > 0).any():
                break
            for at in np.flatnonzero(missed):
                term, before = self._terms[at], self._terms[at].price
                self._sweep(term)
                term.price = min(max(term.price, before) * (1 + excess), _HIGHEST_PRICE)
            self._decide()
            self._record()
        self._cycle(2, self._terms)

    def _cycle(self, n_cycles: int, terms: Sequence[_Term]) -> bool:
        """Sweep each price in turn. Tells whether they came to rest, with all constraints met."""
        for _ in range(n_cycles):
            before, misses = [term.price for term in terms], self._misses(terms)
            for at in np.argsort(-misses, kind="stable"):
                if misses[at] or before[at]:
                    self._sweep(terms[at])
            self._record()
            after = [term.price for term in terms]
            is_alone = np.count_nonzero(np.add(before, after)) < 2
            if (is_alone or np.allclose(before, after, 1e-3, 0)) and not self._misses(terms).any():
                return True
        return False

    def _sweep(self, term: _Term) -> None:
        """Set the least price that meets the term, or else comes nearest, at the others' prices."""
        term.price, segment = 0.0, term.lever.segment
        span = slice(None) if segment is None else self._spans[segment]
        risks = self._risks(self._costs(), segment)
        self._actions[span] = risks.argmin(axis=1)
        if not term.miss(table := self._table()):
            return
        while True:
            slopes = self._risks(self._priced([replace(term, price=1.0)]), segment)
            term.price, miss = self._least_price(term, table, span, switches(risks, slopes))
            may_lean = self._leans and not term.limit.measure.pooled.is_linear
            if not miss or not may_lean or term.n_leans == _MOST_LEANS:
                break
            # No price sheds the rows that seem good enough for a ratio and are not. Ask for more.
            term.level, term.n_leans = (term.level + (term.sign > 0)) / 2, term.n_leans + 1
        self._actions[span] = (risks + term.price * slopes).argmin(axis=1)

    def _least_price(
        self, term: _Term, table: Floats, span: slice, changes: tuple[Array, ...]
    ) -> tuple[float, float]:
        """Midway between two rows' changes of action; and the miss there."""
        order = np.argsort(changes[1], kind="stable")
        order = order[changes[1][order] < _HIGHEST_PRICE]
        places, prices, before, after = (column[order] for column in changes)
        rows = self._labels[span][places]

        def running(start: float, form: Floats, weights: Floats) -> Floats:
            steps = (form[rows.codes, after] - form[rows.codes, before]) * weights
            sums = np.append(start, steps).cumsum()
            return np.where(np.abs(sums) > 1e-13 * np.abs(sums).max(), sums, 0)

        values = []
        for own in term.ratios:
            weights = rows.frequencies * (own.segment is None or rows.segments == own.segment)
            numerator, divisor = _sums(own, table)
            numerators = running(numerator, own.numerator, weights)
            if own.per_amount is not None:
                numerators += running(0, own.per_amount, weights * rows.columns["amount"])
            values.append(ratio(numerators, running(divisor, own.divisor, weights)))
        lows, highs = np.append(0, prices), np.append(prices, 3 * prices.max(initial=0) or 1)
        misses = np.where(highs > lows * (1 + _APART), term.misses(np.array(values)), np.inf)
        best = int(misses.argmin())
        middle = min(lows[best] / 2 + highs[best] / 2, 1e3 * lows[best] or np.inf)
        return float(middle) if best else 0.0, misses[best]

    @cached_property
    def _labels(self) -> Rows:
        """The rows without their scores, which are slow to pick from."""
        return replace(self._rows, values=self._rows.codes)

    def _priced(self, terms: Sequence[_Term]) -> Floats:
        costs = np.zeros((self._shape[0], len(self._spans), *self._shape[2:]))
        for term in terms:
            if term.price:
                segments = slice(None) if (at := term.lever.segment) is None else slice(at, at + 1)
                costs[:, segments] += term.price * term.form(len(costs))[:, None]
        return costs * self._population.total

    def _costs(self) -> Floats:
        return np.asarray(self._loss + self._priced(self._terms))

    def _risks(self, costs: Floats, only: int | None = None) -> Floats:
        """Over (row, action): of all rows, or of one segment's."""
        parts = []
        for segment in range(len(self._spans)) if only is None else [only]:
            span = self._spans[segment]
            parts.append(self._chances[span] @ costs[0, segment])
            for per_amount in costs[1:, segment]:
                amounts = self._rows.columns["amount"][span, None]
                parts[-1] += amounts * (self._chances[span] @ per_amount)
        return np.concatenate(parts) if parts[1:] else np.asarray(parts[0])

    def _decide(self) -> None:
        self._actions = self._risks(self._costs()).argmin(axis=1)

    def _table(self) -> Floats:
        cells, size = self._cells + self._actions, np.prod(self._shape[1:])
        return np.reshape([np.bincount(cells, own, size) for own in self._layers], self._shape)

    def _misses(self, terms: Sequence[_Term] | None = None) -> Floats:
        table = self._table()
        return np.array([term.miss(table) for term in (self._terms if terms is None else terms)])

    def _record(self) -> None:
        table = self._table()
        rank = self._goal.best_of(table[..., None])[1]
        if self._best.costs.size and not rank.beats(self._best.rank):
            return
        prices = np.zeros(len(self._goal.constraints))
        for term in self._terms:
            # A gap's floors and ceilings each move by half of its limit.
            share = 1 if term.limit is self._goal.constraints[term.place] else 0.5
            prices[term.place] += share * term.price * _sums(term.lever, table)[1]
        divisor = sum(weight * _sums(part, table)[1] for weight, part in self._parts)
        self._best = Priced(self._costs(), prices / (divisor or 1), rank)
