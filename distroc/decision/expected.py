"""What calibrated probabilities expect of a rule on rows without labels.

Each row is spread over the classes by its probabilities, which gives an expected confusion matrix.
docs/methods/drift.md derives the intervals.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from distroc.data.deferred import pd
from distroc.data.rows import Rows
from distroc.data.summary import add_arrays
from distroc.decision.drift import DriftTest
from distroc.decision.histograms import Ranking, as_shares
from distroc.decision.mixture import LEAST_SHARE, most_likely_shares
from distroc.decision.profile import without_detail
from distroc.display import CLASSES_SHOWN
from distroc.goals.goal import Goal
from distroc.goals.measures import Accuracy, Precision, Recall, Share
from distroc.goals.objectives import Cost, Objective, UserFunction
from distroc.kernels.arrays import Floats
from distroc.rules.calibration import Calibration
from distroc.rules.rule import Rule

if TYPE_CHECKING:
    from distroc.data.shards import Shards

CONFIDENCE = 0.95
_SHIFT_LEVEL = 0.01  # of the test that the classes have new shares
_DOUBTFUL_FIT = 0.1  # a p-value of the mix of the classes, below which it may fit only by chance
_FIT_TOLERANCE = 1e-3  # a calibration reproduces the known shares only so closely
_LEAST_START = 1e-3  # of a share. A smaller one would grow too slowly to be seen to move
_N_DRAWS = 600
_FEW_ROWS = 0.5  # Jeffreys' prior, which a draw spreads over the classes of each action


@dataclass(frozen=True)
class Expectation:
    """The expected measures, and the classes' shares if those were found to have shifted."""

    frame: pd.DataFrame
    new_shares: Floats | None
    is_mix: bool  # whether some mix of the tuning classes fits the scores


@dataclass(frozen=True)
class _Assumption:
    """How a batch relates to the rows that fitted the calibration.

    A *load* is the number of the batch's rows for which one of those rows has to speak.
    """

    factors: Floats  # (C,): what each class's probability is multiplied by
    load_by_class: Floats  # (C,)
    load_by_bin: Floats  # over (likeliest class, bin of the lead)


@dataclass(frozen=True)
class _Sums:
    """Sums over a batch. Their last segment holds the rows of unknown segments."""

    table: Floats  # (P, S, C, A): the expected counts, and perhaps amounts
    variances: Floats  # (P, S, A): the variances of the table's cells, added over the classes
    moments: Floats  # (C, C): the sum of p pᵀ, for each row's probabilities p
    loaded_moments: Floats  # (C, C): the same, with each row weighted by 1 + its load

    @classmethod
    def merge(cls, parts: Sequence[_Sums]) -> _Sums:
        each_field = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.sum(arrays, axis=0) for arrays in each_field))

    @property
    def shares(self) -> Floats:
        """The expected shares of the classes."""
        return as_shares(self.table[0].sum(axis=(0, 2)))

    def share_errors(self) -> Floats:
        """Return the covariance of the relative errors of shares that maximise the likelihood."""
        ridge = LEAST_SHARE * self.moments.diagonal().clip(min=LEAST_SHARE**2)
        inverse = np.linalg.inv(self.moments + np.diag(ridge))
        # The shares add up to 1, so their errors add up to 0.
        centring = np.eye(len(inverse)) - self.shares
        return np.asarray(centring @ inverse @ self.loaded_moments @ inverse @ centring.T)


def expect(
    rule: Rule, goal: Goal, calibration: Calibration, test: DriftTest, shards: Shards
) -> Expectation:
    """Tabulate the expected measures. Allow for new shares of the classes if the scores show it."""
    assert calibration.support is not None
    support = calibration.support.clip(min=1)  # a class without rows was fitted as if it had one
    known_shares = as_shares(support)
    edges = test.profile.edges["lead"]
    load_by_bin = _load_by_bin(test, support.sum())

    def sums_under(*assumptions: _Assumption) -> list[_Sums]:
        """Read the batch once, for all these assumptions."""
        arguments = (rule, calibration, assumptions, edges)
        return list(shards.aggregate("expect", _sum_rows, _merge_each, *arguments).unwrap())

    def shift_to(shares: Floats) -> _Assumption:
        load_by_class = test.observed["lead"].sum() * shares / support
        return _Assumption(shares / known_shares, load_by_class, 0 * load_by_bin)

    measures = _measures_to_expect(goal)
    trust = _Assumption(np.ones_like(support), 0 * support, load_by_bin)
    mix = test.class_mix()
    if mix is None or not mix.fits:
        (trusting,) = sums_under(trust)
        return Expectation(_tabulate(goal, measures, trusting), None, is_mix=False)

    # The histograms have told the shares roughly, which saves most of the passes over the batch.
    start = as_shares(mix.after.clip(min=_LEAST_START))

    def second_moments(shares: Floats) -> Floats:
        arguments = (rule, calibration, shares / known_shares)
        return as_shares(shards.aggregate("shares", _sum_moments, add_arrays, *arguments).unwrap())

    shares = most_likely_shares(second_moments, len(support), start)
    trusting, unshifted, shifted = sums_under(trust, shift_to(known_shares), shift_to(shares))
    frame_if_shifted = _tabulate(goal, measures, shifted, shifted.share_errors())
    if _shows_new_shares(unshifted, known_shares):
        if mix.p_value < _DOUBTFUL_FIT:  # other rows may have arrived after all
            frame_if_shifted = _widened(frame_if_shifted, _tabulate(goal, measures, trusting))
        return Expectation(frame_if_shifted, shares, is_mix=True)

    # A shift may be too small for the scores to show, so the intervals leave room for it.
    frame = _widened(_tabulate(goal, measures, trusting), frame_if_shifted)
    return Expectation(frame, None, is_mix=True)


def _widened(frame: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Widen the intervals so that they include those under another assumption."""
    low = np.fmin(frame["low"], other["low"])
    high = np.fmax(frame["high"], other["high"])
    return frame.assign(low=low, high=high)


def _load_by_bin(test: DriftTest, n_known: float) -> Floats:
    """Divide the batch's rows in each bin by the tuning rows there, and one more."""
    rare = test.profile.rare_classes
    counts = without_detail(test.tables, rare)["lead"]
    loads = counts / (n_known * test.profile.shares["lead"] + 1)
    loads[list(rare)] = loads[list(rare), :1]
    return np.asarray(loads)


def _shows_new_shares(sums: _Sums, known_shares: Floats) -> bool:
    """Run the score test: without a shift, the mean probabilities are the known shares."""
    from scipy.special import chdtri

    n_rows = sums.moments.sum()
    inflation = sums.loaded_moments.sum() / n_rows
    change = sums.shares - known_shares
    # The rows' spread is taken around the known shares, so that a few rows can prove nothing.
    spread = sums.moments / n_rows - np.outer(sums.shares, sums.shares) + np.outer(change, change)
    covariance = spread * inflation / n_rows + np.diag(_FIT_TOLERANCE**2 * known_shares)
    statistic = change @ np.linalg.solve(covariance, change)
    return bool(statistic > chdtri(len(change) - 1, _SHIFT_LEVEL))


def _decidable(rows: Rows, rule: Rule) -> Rows:
    """Drop the rows of segments that the rule needs and lacks, and bring the scores into range."""
    if rule.kind.multiplies:
        rows = replace(rows, values=rows.values.clip(0, 1e290))
    if "segment" in rule.needs:
        rows = rows[rows.segments < len(rule.space.segments)]
    return rows


def _shifted(proba: Floats, factors: Floats) -> Floats:
    """Multiply each class's probability by its factor, and scale each row to a sum of 1."""
    return np.asarray(proba * factors / (proba @ factors)[:, None])


def _sum_moments(rows: Rows, rule: Rule, calibration: Calibration, factors: Floats) -> Floats:
    """Sum p pᵀ over one shard, which is all that a step towards the likeliest shares needs."""
    proba = _shifted(calibration.proba(_decidable(rows, rule)), factors)
    return np.asarray(proba.T @ proba)


def _sum_rows(
    rows: Rows,
    rule: Rule,
    calibration: Calibration,
    assumptions: Sequence[_Assumption],
    edges: Floats,
) -> list[_Sums]:
    """Sum one shard's probabilities by segment and action, under each assumption."""
    space = rule.space
    n_known = len(space.segments)
    rows = _decidable(rows, rule)
    calibrated = calibration.proba(rows)
    ranking = Ranking.of(rule.kind, rows.values)
    bins = (ranking.likeliest, edges.searchsorted(ranking.lead))

    sizes = [np.ones(len(rows))]
    if "amount" in rows.columns:
        sizes.append(rows.columns["amount"])
    segments = rows.columns.get("segment", n_known)
    shape = (n_known + 1, len(space.actions))
    cells = np.ravel_multi_index((segments, rule.decide(rows)), shape)

    def total(values: Floats) -> Floats:
        return np.bincount(cells, values, np.prod(shape)).astype(np.float64).reshape(shape)

    def sums_under(assumption: _Assumption) -> _Sums:
        proba = _shifted(calibrated, assumption.factors)
        # A row's own label is unknown, and the labels that speak for it were noisy as well.
        inflated = proba * (1 + assumption.load_by_class + assumption.load_by_bin[bins][:, None])
        squared_errors = 1 - 2 * proba + np.einsum("nc,nc->n", proba, proba)[:, None]  # by class
        row_variances = np.einsum("nc,nc->n", inflated, squared_errors)
        table = [np.stack([total(size * column) for column in proba.T], axis=1) for size in sizes]
        return _Sums(
            table=np.array(table),
            variances=np.array([total(size**2 * row_variances) for size in sizes]),
            moments=proba.T @ proba,
            loaded_moments=(proba.T * np.einsum("nc->n", inflated)) @ proba,
        )

    return [sums_under(assumption) for assumption in assumptions]


def _merge_each(parts: list[list[_Sums]]) -> list[_Sums]:
    """Merge the shards' sums under each assumption."""
    return [_Sums.merge(of_shards) for of_shards in zip(*parts, strict=True)]


def _measures_to_expect(goal: Goal) -> list[Objective]:
    """List the goal's measures and the usual ones, all at the batch's own shares."""
    space = goal.space
    measures = goal.with_priors(None).measures
    if isinstance(goal.objective, UserFunction) and goal.objective.function is None:
        measures = measures[1:]  # a file holds only the function's name
    predicted = np.flatnonzero(space.own_actions >= 0).tolist()
    if predicted:
        measures.append(Accuracy(space))
    if len(predicted) <= CLASSES_SHOWN:
        measures += [Recall(space, (true,)) for true in predicted]
        measures += [Precision(space, (true,)) for true in predicted]
    measures += [Share(space, (action,)) for action in np.flatnonzero(~space.is_class).tolist()]
    return list({measure.text: measure for measure in measures}.values())


def _tabulate(
    goal: Goal, measures: list[Objective], sums: _Sums, share_errors: Floats | None = None
) -> pd.DataFrame:
    """Measure the expected table, and take the intervals from simulated ones."""
    goal = replace(goal, priors=None)
    index = pd.Index([measure.text for measure in measures], name="measure")
    frame = pd.DataFrame(np.nan, index, ["value", "low", "high"])
    # Amounts make a few rows count for much, so a cost that uses them is simulated apart.
    by_layer: dict[int, list[Objective]] = {}
    for measure in measures:
        layer = int(goal.space.has_amounts and isinstance(measure.pooled, Cost))
        if layer < len(sums.table):
            by_layer.setdefault(layer, []).append(measure)

    tail = (1 - CONFIDENCE) / 2
    for layer, members in by_layer.items():
        values = _measure(goal, members, sums.table)
        simulator = _Simulator(sums, layer, share_errors)
        draws = pd.DataFrame([_measure(goal, members, simulator.draw()) for _ in range(_N_DRAWS)])
        low = np.minimum(draws.quantile(tail), values)
        high = np.maximum(draws.quantile(1 - tail), values)
        frame.loc[[member.text for member in members]] = np.column_stack([values, low, high])
    return frame


def _measure(goal: Goal, measures: list[Objective], table: Floats) -> Floats:
    confusion = goal.confusion(table)
    return np.array([measure(confusion)[0] for measure in measures])


class _Simulator:
    """Draws the tables that the batch's true labels might give.

    The classes of each segment's action follow a Dirichlet distribution, with the variance that
    `sums` has for the layers up to `layer`. `share_errors` moves the classes in all of them alike.
    """

    def __init__(self, sums: _Sums, layer: int, share_errors: Floats | None) -> None:
        self.random = np.random.default_rng(0)
        self.table = sums.table
        self.totals = sums.table.sum(axis=2, keepdims=True)
        self.shares = sums.table / self.totals.clip(min=1e-300)

        impurities = (sums.table * (self.totals - sums.table)).sum(axis=2)
        n_draws = impurities / sums.variances.clip(min=1e-300)
        # Where all amounts are 0, the counts decide.
        n_draws = np.where(n_draws > 0, n_draws, n_draws[0])[: layer + 1].min(axis=0)
        self.n_draws = n_draws.clip(1, 1e15)[:, None]

        n_classes = len(sums.moments)
        self.error_root = np.zeros((n_classes, n_classes))
        if share_errors is not None:
            # A share near 0 has a vast relative error, so the root is taken of the absolute ones.
            scale = sums.shares.clip(min=LEAST_SHARE)
            variances, axes = np.linalg.eigh(share_errors * np.outer(scale, scale))
            self.error_root = axes * np.sqrt(variances.clip(min=0)) / scale[:, None]
        # A factor on a class moves only the rows that are in doubt. This is the part that they are.
        class_totals = sums.moments.sum(axis=1)
        doubt = (class_totals - sums.moments.diagonal()).sum()
        impurity = (self.table[0] * (1 - self.shares[0])).sum()
        self.response = doubt / max(impurity, 1e-300)
        self.prior = _FEW_ROWS / n_classes

    def draw(self) -> Floats:
        """Return one table, of shape (P, S, C, A)."""
        errors = self.error_root @ self.random.standard_normal(len(self.error_root))
        factors = (1 + self.response * errors).clip(min=0)[:, None]
        shapes = self.n_draws * self.shares * factors + self.prior
        noise = self.random.gamma(shapes[0]).clip(min=1e-300) / shapes[0]
        weights = shapes * noise
        return np.asarray(self.totals * weights / weights.sum(axis=2, keepdims=True))
