"""`optimize`: the best operating point for a goal, with no surface."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from distroc.data.scores import ScoredRows, Scores, rows_of
from distroc.decision.monitoring import Profile
from distroc.decision.point import OperatingPoint
from distroc.decision.record import Certificate, Record
from distroc.errors import Arg, InfeasibleError, InputError, warn
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.kernels.arrays import Array
from distroc.rules.rule import count_beside_argmax
from distroc.tuning.cross_validation import folds_as_asked, summarise
from distroc.tuning.families import FAMILIES, Family, Weights, families_for, family_for
from distroc.tuning.guarantee import Guarantee
from distroc.tuning.infeasible import infeasible
from distroc.tuning.recipe import Recipe, Setup
from distroc.tuning.search.branch_and_bound import Proof
from distroc.tuning.search.problem import Budget
from distroc.tuning.settling import settle
from distroc.tuning.splits import Splitter, checked_sample


@takes_goal
def optimize(
    scores: Scores,
    *,
    rule: str = "auto",
    confidence: float | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    random_state: Any = 0,
    groups: Any = None,
    cv: Any = None,
    calibration: str = "auto",
    use_segment: bool = False,
    **goal: Unpack[GoalKeywords],
) -> OperatingPoint:
    """The best operating point for a goal, with a bound on how good any other can be.

    Its value on these rows is optimistic. `cross_validate` tells what to expect on new ones.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.
    rule : {"auto", "weights", "risk", "calibrated"}
        `weights` tunes class weights, or a marker's thresholds; only it has `.bound` and `.proven`.
        `calibrated` fits probabilities to the rows, gives each constraint a price, and takes the
        action of least expected cost. `risk` tunes an offset for each class's expected cost
        instead. `auto` is `calibrated` wherever that suits the goal, and else `weights`.
    confidence : float, optional
        Make the constraints on proportions hold on new data with this probability.
    effort : float
        Scales the work. It is counted, not timed, so the result repeats on any machine.
    time_limit : float, optional
        Seconds after which the search ends early.
    random_state : int
        The same seed gives the same result.
    groups : array-like of shape (N,), optional
        Rows of one group stay in one fold.
    cv : "auto", int, splitter or iterable of (train, test) indices, optional
        Cross-validate every rule on these folds, and keep the results in the point's `.held_out`.
        `"auto"` is five folds, or as many as the rows allow.
    calibration : {"auto", "matrix", "temperature"}
        `auto` picks the calibrator with the lower held-out log loss.
    use_segment : bool
        Let the rule look at a row's segment.
    **goal

    Returns
    -------
    OperatingPoint
        The rule, with its results on these rows.

    Raises
    ------
    InfeasibleError
        If no point meets the constraints. It says whether that is proven, and what would do.

    See Also
    --------
    cross_validate : What each rule gives on held-out rows.
    tradeoff_curve : The best value at each limit on a measure.

    References
    ----------
    Elkan, "The foundations of cost-sensitive learning", IJCAI, 2001.

    Guo, Pleiss, Sun and Weinberger, "On calibration of modern neural networks", ICML, 2017.

    Angelopoulos, Bates, Candès, Jordan and Lei, "Learn then Test: calibrating predictive algorithms
    to achieve risk control", 2021.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
    >>> dr.optimize(scores, costs=[[0, 1], [5, 0]], rule="weights")
    <OperatingPoint: cost 0.25, proven best; weights 'a': 1, 'b': 3.674>
    """
    rows, budget = rows_of(scores), Budget.of(effort, time_limit)
    parsed = Goal.of(rows, goal)
    recipe = Recipe.of(rows.kind, parsed, calibration, use_segment, random_state)
    family = family_for(rule, recipe)
    if confidence is not None and groups is not None:
        raise InputError(
            Arg("confidence"), " needs independent rows, so it cannot be used with groups."
        )
    purpose = "the rule is settled and counted on all rows, but first fitted"
    sample = checked_sample(rows, parsed, recipe.seed, purpose)
    guarantee = None if confidence is None else Guarantee(recipe, sample, confidence)
    every = sample.scaled(sample.rows)
    known = guarantee.holdout.tuning_rows() if guarantee else every

    splitter = partial(Splitter, n_read=sample.n_read, groups=groups, seed=recipe.seed)
    folds = [] if cv is None else folds_as_asked(recipe, splitter(every), cv, budget)
    setup = Setup(recipe, known)
    job = _Job(rows, sample.is_whole, parsed, budget)
    if guarantee:
        record = job.guaranteed(FAMILIES[family](setup), guarantee)
    else:
        found = job.best(FAMILIES[family](setup))
        if isinstance(found, _Miss) and rule == "auto" and "weights" in families_for(recipe)[1:]:
            found = job.best(FAMILIES[family := "weights"](setup))  # only they can prove a miss
        if isinstance(found, _Miss):
            raise infeasible(found.tuner, parsed, found.nearest, found.proven, budget)
        record = found
    decided = record.outcome.counts[:, parsed.space.is_class]
    if goal.get("abstain") is not None and not decided.any():
        warn(f"every row goes to {goal['abstain']!r}. Give that action a cost, or limit its share.")
    profile = Profile.of(record.rule, parsed, every)
    record = replace(
        record, profile=profile, columns=rows.further, score_columns=rows.score_columns
    )
    return OperatingPoint(record, summarise(parsed, folds, family) if folds else None)


class _Miss(NamedTuple):
    tuner: Family
    nearest: Array  # the table that misses the constraints by the least
    proven: bool


@dataclass(frozen=True)
class _Job:
    rows: ScoredRows
    is_whole: bool  # whether the tuners have all rows
    goal: Goal
    budget: Budget

    def best(self, tuner: Family) -> Record | _Miss:
        goal, proof = self.goal, None
        if not self.is_whole and tuner.fits_counts(goal):
            rules, counts, argmax = settle(self.rows, tuner, goal, self.budget)
        else:
            if isinstance(tuner, Weights) and tuner.is_provable:
                proof = self._prove(tuner)
            else:
                tuner.improve(goal, self.budget)
            rules = tuner.finalists(goal)
            counts, argmax = count_beside_argmax(self.rows, rules)
        index, (miss, loss) = goal.best_of(counts)
        proven = proof is not None and proof.is_complete
        if miss:
            return _Miss(tuner, counts[..., index], proven)
        if loss == np.inf:
            raise InputError(f"{goal.name} is undefined (NaN) at every point. Choose another goal.")
        bound = -np.inf if proof is None else loss if proven else min(proof.bound, loss)
        shown = Certificate(
            None if bound == -np.inf else float(goal.objective.sign * bound), proven
        )
        return Record.judge(rules[index], goal, counts[..., index], argmax, shown)

    def _prove(self, tuner: Weights) -> Proof:
        """Easy cases end early. A better point makes the proof shorter, so the two take turns."""
        proof = Proof(tuner.search, self.goal)
        for searching, proving in ((0.003, 0.03), (0.997, 0.87)):
            tuner.improve(self.goal, self.budget.share(searching))
            proof.advance(self.budget.share(proving, of_time=0.9))
            if proof.is_complete:
                return proof
        proof.raise_bound(self.budget.share(0.1, of_time=1))
        return proof

    def guaranteed(self, tuner: Family, guarantee: Guarantee) -> Record:
        rules = guarantee.sequence(tuner, self.budget)
        counts, argmax = count_beside_argmax(self.rows, rules)
        passed = guarantee.passing(rules, counts)[::-1]
        index, (miss, _) = self.goal.best_of(counts[..., passed])
        rule, table = rules[passed[index]], counts[..., passed[index]]
        if miss:
            opening = (
                "no point that passes the tests meets all constraints on these rows. The best has"
            )
            lines = [opening, *self.goal.describe_constraints(table), "Relax a constraint."]
            raise InfeasibleError("\n".join(lines))
        return Record.judge(rule, self.goal, table, argmax, guarantee.certificate)
