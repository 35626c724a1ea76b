"""The measures at each threshold, and the choice of the best one."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distroc.curves.intervals import AT_A_POINT, IN_A_DIFFERENCE, Bootstrap, Interval
from distroc.curves.ranked import RankedRows
from distroc.curves.steps import Steps
from distroc.data.labels import DecisionSpace, Labels
from distroc.errors import Arg, InfeasibleError, LimitError
from distroc.goals.confusion import Confusions, Population, table_of
from distroc.goals.constraints import parse_measure
from distroc.goals.goal import Goal, first_best
from distroc.goals.measures import quote
from distroc.kernels.arrays import Floats, Ints
from distroc.limits import MAX_CURVE_CHOICES

COUNTS = ("tp", "fp", "fn", "tn")
TABLE_MEASURES = (
    "recall",
    "specificity",
    "fpr",
    "precision",
    "npv",
    "f1",
    "accuracy",
    "youden",
    "mcc",
)
_SHORT_NAMES = {
    "recall": "recall[{positive}]",
    "sensitivity": "recall[{positive}]",
    "tpr": "recall[{positive}]",
    "specificity": "specificity[{positive}]",
    "tnr": "specificity[{positive}]",
    "fpr": "rate[{negative}, {positive}]",
    "fnr": "rate[{positive}, {negative}]",
    "precision": "precision[{positive}]",
    "ppv": "precision[{positive}]",
    "npv": "precision[{negative}]",
    "f1": "f1[{positive}]",
    "share": "share[{positive}]",
}
_BARE_NAME = re.compile(r"\s*+(\w++)(?!\s*+\[)")
_NO_POSITIVES = (np.inf, 0.0, 0.0)  # the threshold, fp and tp
_CANDIDATES_A_SIDE = 1000
_BATCH_CELLS = 2**23  # slices × candidates × resamples
# Near a smooth peak, the maximum of a curve with noise like a random walk is too high by 3/4 of the
# noise there. In a resample, half of that noise is the optimism, and half is the sample's own.
_BIAS_PER_OPTIMISM = 1.5


def _spelled_out(text: Any, labels: Labels) -> Any:
    """Name the classes that a bare measure implies, at the start of a metric or a constraint."""
    match = _BARE_NAME.match(text) if isinstance(text, str) else None
    if match is None or match[1].lower() not in _SHORT_NAMES:
        return text
    negative, positive = map(quote, labels)
    measure = _SHORT_NAMES[match[1].lower()].format(negative=negative, positive=positive)
    return measure + text[match.end() :]


def parse_goal(labels: Labels, metric: Any, constraints: Any) -> Goal:
    """Read a goal for the classes (negative, positive), in which the positive one is implied."""
    if isinstance(constraints, str) or not isinstance(constraints, Iterable):
        constraints = [] if constraints is None else [constraints]
    keywords = {
        "metric": _spelled_out(metric, labels),
        "constraints": [_spelled_out(text, labels) for text in constraints],
    }
    return Goal.parse(labels, keywords)


def _confusions(space: DecisionSpace, fp: Floats, tp: Floats, totals: Floats) -> Confusions:
    """Make a confusion matrix for each threshold. `totals` holds the sizes of the two classes."""
    counts = np.array([[totals[0] - fp, fp], [totals[1] - tp, tp]]).clip(min=0)
    return Confusions(space, table_of(counts), Population.of(totals, None))


def _stretches(slices: Ints, n_slices: int) -> Iterator[tuple[int, slice]]:
    """Yield each slice's number, with its stretch of the sorted `slices`."""
    bounds = np.searchsorted(slices, np.arange(n_slices + 1))
    for number in range(n_slices):
        yield number, slice(bounds[number], bounds[number + 1])


def measure_table(
    ranked: RankedRows, labels: Labels, thresholds: Floats | None
) -> tuple[Ints, Floats, dict[str, Floats]]:
    """Return each row's slice and threshold, and the table's columns."""
    if thresholds is None:
        slices, thresholds, fp, tp = ranked.steps()
    else:
        fp, tp = (counts.ravel() for counts in ranked.observed.counts(thresholds))
        slices = np.arange(ranked.n_slices).repeat(len(thresholds))
        thresholds = np.tile(thresholds, ranked.n_slices)

    space = DecisionSpace(labels, labels)
    measures = {name: parse_measure(_spelled_out(name, labels), space) for name in TABLE_MEASURES}
    columns = {name: np.full(len(slices), np.nan) for name in COUNTS + TABLE_MEASURES}
    for number, rows in _stretches(slices, ranked.n_slices):
        totals = ranked.sizes.totals[number]
        if not totals.all():
            continue
        confusions = _confusions(space, fp[rows], tp[rows], totals)
        negatives, positives = confusions.counts
        columns["tn"][rows], columns["fp"][rows] = negatives
        columns["fn"][rows], columns["tp"][rows] = positives
        for name, measure in measures.items():
            columns[name][rows] = measure(confusions)
    return slices, thresholds, columns


@dataclass(frozen=True)
class _Choice:
    """The best of some thresholds, which fall from the first to the last."""

    index: int
    is_feasible: bool
    values: Floats  # the metric at each threshold
    misses: Floats  # how far each threshold is from meeting the constraints

    @classmethod
    def of(cls, goal: Goal, confusions: Confusions) -> "_Choice":
        values = goal.objective(confusions)
        losses = np.where(np.isnan(values), np.inf, -_direction(goal) * values)
        misses = goal.misses(confusions)
        index, rank = first_best(misses, losses)
        return cls(index, rank.miss == 0 and rank.loss < np.inf, values, misses)

    def rivals(self, margin: float) -> Ints:
        """List the thresholds that meet the constraints as well, with a metric within `margin`."""
        is_rival = np.abs(self.values - self.values[self.index]) <= margin
        is_rival &= self.misses <= self.misses[self.index]
        is_rival[self.index] = True
        return np.flatnonzero(is_rival)


def _direction(goal: Goal) -> int:
    """Return 1 if the metric is sought high, and -1 for an error rate."""
    return 1 if goal.objective.more_is_better else -1


@dataclass(frozen=True)
class _Candidates:
    """The thresholds among which a slice's resamples choose, and what was observed at them."""

    thresholds: Floats
    next_scores: Floats  # any threshold above the next lower score decides the rows alike
    observed: _Choice
    margin: float  # metrics that differ by less cannot be told apart


def best_threshold(bootstrap: Bootstrap, goal: Goal) -> dict[str, Floats]:
    """Return `value`, `low`, `high` and `corrected`, each of shape (S, 2): threshold and metric."""
    n_slices = bootstrap.ranked.n_slices
    if n_slices * bootstrap.n_resamples > MAX_CURVE_CHOICES:
        raise LimitError(
            f"choosing a threshold in {n_slices:,} slice(s) × {bootstrap.n_resamples:,} resamples "
            f"is past the limit of {MAX_CURVE_CHOICES:,}. Select fewer slices, or lower ",
            Arg("n_resamples"),
            ".",
        )
    candidates = _choose(bootstrap.ranked, goal)
    value = np.full((n_slices, 2), np.nan)
    for number, own in candidates.items():
        value[number] = own.thresholds[own.observed.index], own.observed.values[own.observed.index]
    if not bootstrap.n_resamples or not candidates:
        return Interval.unknown(value)._asdict() | {"corrected": np.full_like(value, np.nan)}

    lowest, highest, metrics, gains = _choose_again(bootstrap, goal, candidates)
    direction = _direction(goal)
    n_known = np.maximum((~np.isnan(gains)).sum(axis=1), 1)
    optimism = direction * np.maximum(direction * np.nansum(gains, axis=1) / n_known, 0)
    # A resample in which no threshold meets the constraints counts as the worst that can be.
    metrics = np.where(np.isnan(metrics), -direction * np.inf, metrics)
    # The sample itself need not have been lucky, so the better end moves by the optimism alone.
    shifted = [metrics - factor * optimism[:, None] for factor in (1, _BIAS_PER_OPTIMISM)]
    lower, higher = np.sort(shifted, axis=0).clip(goal.objective.lowest, goal.objective.highest)

    low, _ = bootstrap.ends(np.stack([lowest, lower], axis=1))
    _, high = bootstrap.ends(np.stack([highest, higher], axis=1))
    corrected = value.copy()
    corrected[:, 1] -= optimism
    return Interval.around(value, low, high)._asdict() | {"corrected": corrected}


def _choose(ranked: RankedRows, goal: Goal) -> dict[int, _Candidates]:
    """Choose among all thresholds, in each slice that has both classes and meets the goal."""
    steps = Steps(ranked.observed.trace)
    nearby = {
        number: _Nearby.of(steps.numbers(number), *best)
        for number, best in _best_steps(ranked, steps, goal).items()
    }
    if not nearby:
        return {}
    wanted = [own.steps for own in nearby.values()]
    bounds = np.cumsum([len(numbers) for numbers in wanted])
    found = np.split(steps.at(np.concatenate(wanted)), bounds[:-1])

    candidates = {}
    for (number, own), rows in zip(nearby.items(), found, strict=True):
        if own.begins_with_none:
            rows = np.vstack([_NO_POSITIVES, rows])
        thresholds, fp, tp = rows[own.kept].T
        next_scores = rows[np.minimum(own.kept + 1, len(rows) - 1), 0]
        totals = ranked.sizes.totals[number]
        confusions = _confusions(goal.space, fp, tp, totals)
        observed = _Choice(own.index, True, goal.objective(confusions), goal.misses(confusions))
        counts = confusions.counts[:, 1, own.index]
        margin = _margin(goal, counts, totals, totals / ranked.sizes.effective_rows[number])
        candidates[number] = _Candidates(thresholds, next_scores, observed, margin)
    return candidates


def _best_steps(ranked: RankedRows, steps: Steps, goal: Goal) -> dict[int, tuple[int, bool]]:
    """Find each slice's best step, as the best of its segments' best.

    With it comes whether a threshold can call no row positive, which a score of infinity prevents.
    That threshold has the number before the slice's first step.
    """
    slices, numbers, picks = steps.pick(partial(_best_index, goal), ranked.sizes.totals)
    segments = ranked.observed.trace.segments
    best = {}
    for number, rows in _stretches(slices, ranked.n_slices):
        totals = ranked.sizes.totals[number]
        if not totals.all():
            continue
        finalists = picks[rows]
        their_numbers = numbers[rows]
        allows_none = bool(segments.table["highest"][segments.firsts[number]] < np.inf)
        if allows_none:
            finalists = np.vstack([_NO_POSITIVES, finalists])
            their_numbers = np.append(steps.numbers(number).start - 1, their_numbers)
        thresholds, fp, tp = finalists.T
        confusions = _confusions(goal.space, fp, tp, totals)
        choice = _Choice.of(goal, confusions)
        if choice.is_feasible:
            best[number] = int(their_numbers[choice.index]), allows_none
        elif not ranked.dimensions:
            lines = goal.describe_constraints(confusions.tables[..., choice.index])
            raise InfeasibleError(
                f"no threshold meets the constraints and has a defined {goal.name}. Loosen them. "
                f"The nearest is {thresholds[choice.index]:.6g}:\n" + "\n".join(lines)
            )
    return best


def _best_index(goal: Goal, fp: Floats, tp: Floats, totals: Floats) -> int:
    return _Choice.of(goal, _confusions(goal.space, fp, tp, totals)).index


@dataclass(frozen=True)
class _Nearby:
    """Which of a slice's thresholds become candidates."""

    steps: Ints  # the numbers of the candidates' steps, and of the one after each
    begins_with_none: bool  # whether the threshold that calls no row positive comes before those
    kept: Ints  # the places of the candidates among all these
    index: int  # of the chosen one, among the candidates

    @classmethod
    def of(cls, numbers: range, chosen: int, allows_none: bool) -> "_Nearby":
        """Keep all thresholds near the chosen one, and ever fewer further away."""
        first = numbers.start - allows_none
        last = numbers.stop - 1
        n_thresholds = last - first + 1
        if n_thresholds > _CANDIDATES_A_SIDE:
            distances = np.geomspace(1, n_thresholds, _CANDIDATES_A_SIDE).astype(np.int64) - 1
        else:
            distances = np.arange(n_thresholds)
        kept = np.union1d(chosen - distances, chosen + distances)
        kept = np.unique(kept.clip(first, last))
        needed = np.union1d(kept, np.minimum(kept + 1, last))
        is_step = needed >= numbers.start
        index = int(kept.searchsorted(chosen))
        return cls(needed[is_step], not is_step[0], needed.searchsorted(kept), index)


def _margin(goal: Goal, counts: Floats, totals: Floats, row_weights: Floats) -> float:
    """Return how far a fraction of one more error in each class moves the metric at (fp, tp).

    A sample's best threshold is always the score of one of its rows, and the population's may lie
    far from any. So an interval must also reach the thresholds that such a fraction would favour.
    """
    fp, tp = counts
    false_alarm, miss = IN_A_DIFFERENCE * row_weights
    confusions = _confusions(
        goal.space, np.array([fp, fp + false_alarm]), np.array([tp, tp - miss]), totals
    )
    before, after = goal.objective(confusions)
    return float(np.nan_to_num(abs(after - before)))


def _choose_again(bootstrap: Bootstrap, goal: Goal, candidates: dict[int, _Candidates]) -> Floats:
    """Choose in each resample. Return four arrays of shape (S, B), as one.

    They hold the two ends of the thresholds that are about as good as the chosen one; its metric;
    and its gain: how much more it leads the sample's choice in the resample than in the sample.
    """
    n_slices = bootstrap.ranked.n_slices
    padded = np.zeros((n_slices, max(len(own.thresholds) for own in candidates.values())))
    for number, own in candidates.items():
        padded[number, : len(own.thresholds)] = own.thresholds

    draws = np.full((4, n_slices, bootstrap.n_resamples), np.nan)
    batch_size = max(_BATCH_CELLS // padded.size, 1)
    for first in range(0, bootstrap.n_resamples, batch_size):
        batch = slice(first, first + batch_size)
        curves = bootstrap.batch(batch, AT_A_POINT)
        fp, tp = curves.counts(padded)
        totals = np.stack(curves.totals, axis=-1)
        for number, own in candidates.items():
            kept = slice(len(own.thresholds))
            resamples = zip(fp[number, kept].T, tp[number, kept].T, totals[number], strict=True)
            outcomes = [_outcome(goal, own, *resample) for resample in resamples]
            draws[:, number, batch] = np.transpose(outcomes)
    return draws


def _outcome(
    goal: Goal, candidates: _Candidates, fp: Floats, tp: Floats, totals: Floats
) -> tuple[float, float, float, float]:
    """Choose in one resample, and return what `_choose_again` lists."""
    choice = _Choice.of(goal, _confusions(goal.space, fp, tp, totals))
    chosen = choice.index
    metric = gain = np.nan
    if choice.is_feasible:
        metric = choice.values[chosen]
        changes = choice.values - candidates.observed.values
        gain = changes[chosen] - changes[candidates.observed.index]
    rivals = choice.rivals(candidates.margin)
    return candidates.next_scores[rivals[-1]], candidates.thresholds[rivals[0]], metric, gain
