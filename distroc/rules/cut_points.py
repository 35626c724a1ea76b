"""Restate a rule on one score as cut points, so that a person can read it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from distroc.data.rows import Rows
from distroc.kernels.arrays import Floats, Ints
from distroc.rules.rule import Rule
from distroc.rules.stages import Calibrator

_WIDEST_ASINH = 70  # the first probes are log odds within ±sinh(70), or about ±10³⁰
_N_PROBES = 8001
_N_REFINED = 4097
_MOST_CUTS = 50
_ROUNDING = 1e-12  # of calibrated log odds


@dataclass(frozen=True)
class CutPoints:
    """A score gets the action of the first threshold that it does not exceed, or else the last."""

    thresholds: Floats  # (K,), ascending
    actions: Ints  # (K + 1,), as indices


def find_cut_points(rule: Rule, scored_class: int = 1) -> list[CutPoints] | None:
    """Return the cut points on a marker, or on the score of one of two classes.

    There is one set for each segment, if the rule looks at segments. It is `None` if the rule
    needs amounts, or if its cut points would be too many to read.
    """
    if not rule.kind.has_columns:
        thresholds = rule.choice.parameters
        return [CutPoints(thresholds, np.arange(len(thresholds) + 1))]
    n_segments = len(rule.space.segments) if "segment" in rule.needs else 1
    if "amount" in rule.needs:
        return None
    found = []
    for segment in range(n_segments):
        cuts = _search(rule, scored_class, segment)
        if cuts is None:
            return None
        found.append(cuts)
    return found


def _search(rule: Rule, scored_class: int, segment: int) -> CutPoints | None:
    """Find the floats after which the decision changes, as the score rises.

    Solving for them would round otherwise than the rule does. So the rule itself is asked.
    """

    def rows_of(scores: Floats) -> Rows:
        columns = [rule.kind.other_column(scores)]
        columns.insert(scored_class, scores)
        further = {"segment": np.full(len(scores), segment)}
        return Rows(np.zeros(len(scores), int), np.column_stack(columns), None, further)

    scores = _first_probes(rule, rows_of)
    while True:
        decisions = rule.decide(rows_of(scores))
        changes = np.flatnonzero(np.diff(decisions))
        if len(changes) > _MOST_CUTS:  # as where rounding alone chooses between two tied actions
            return None
        # Rounding can turn a decision back and forth, so the floats around a change are tried too.
        finer = [_floats_around(scores[change], scores[change + 1]) for change in changes]
        refined = np.unique(np.concatenate([scores, *finer]).clip(scores[0], scores[-1]))
        if len(refined) == len(scores):
            return CutPoints(scores[changes], decisions[[*changes, -1]])
        scores = refined


def _first_probes(rule: Rule, rows_of: Callable[[Floats], Rows]) -> Floats:
    """Return ascending scores, between any two of which the calibrated probability is monotone.

    Each action is best on one interval of that probability. So where two neighbours get the same
    action, all scores between them get it.
    """
    scores = np.sinh(np.linspace(-_WIDEST_ASINH, _WIDEST_ASINH, _N_PROBES))
    if rule.kind.multiplies:
        scores = np.unique(np.exp(-np.logaddexp(0, -scores)))
    else:
        scores = np.concatenate([[-1e300], scores, [1e300]])
    calibrator = rule.stage(Calibrator)
    if calibrator is None:
        return scores

    # Matrix scaling need not be monotone, and an action may be best only close to a turn.
    logits = rule.utilities(rows_of(scores), until=calibrator)
    with np.errstate(invalid="ignore"):
        steps = np.diff(logits[:, 1] - logits[:, 0])
    moving = np.flatnonzero(np.abs(steps) > _ROUNDING)
    turns = np.flatnonzero(np.diff(np.sign(steps[moving])))
    finer = [np.linspace(scores[moving[k]], scores[moving[k + 1] + 1], _N_REFINED) for k in turns]
    return np.unique(np.concatenate([scores, *finer]))


def _floats_around(low: float, high: float) -> Floats:
    """Return floats evenly spread in rank between two, or those around them if they are close."""
    first = _rank(low)
    last = _rank(high)
    if last - first < _N_REFINED:
        ranks = np.arange(first - _N_REFINED, last + _N_REFINED)
    else:
        ranks = np.arange(_N_REFINED) * ((last - first) // (_N_REFINED - 1)) + first
    return np.asarray(np.sign(ranks) * np.abs(ranks).view(np.float64))


def _rank(value: float) -> int:
    """Count the floats from 0 to the value, with its sign."""
    return int(np.sign(value)) * int(np.abs(value).view(np.int64))
