"""`optimize`: the best operating point for a goal, with no surface."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np

from distroc.data.rows import Rows
from distroc.data.sampling import Sample, as_seed, scaled_to, take_sample
from distroc.data.scores import ScoredRows, Scores, rows_of
from distroc.data.summary import count_support
from distroc.decision.point import OperatingPoint
from distroc.decision.record import Certificate, Record
from distroc.errors import Arg, InfeasibleError, InputError
from distroc.goals.goal import Goal
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.kernels.arrays import Array
from distroc.rules.rule import Rule, count_beside_argmax, count_rules
from distroc.tuning.cross_validation import best_family, folds_as_asked, folds_for_choice, summarise
from distroc.tuning.families import FAMILIES, Family, check_family
from distroc.tuning.guarantee import Guarantee, tightened_candidates
from distroc.tuning.search.branch_and_bound import Proof
from distroc.tuning.search.problem import Budget
from distroc.tuning.splits import Splitter

_SAMPLE_MARGINS = np.arange(-2, 4.1, 0.25)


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
    **goal: Unpack[GoalKeywords],
) -> OperatingPoint:
    """The best operating point for a goal, with a bound on how good any other can be.

    Its value on these rows is optimistic. `cross_validate` tells what to expect on new ones.

    Parameters
    ----------
    scores : Scores
    rule : {"auto", "weights", "risk", "calibrated"}
        `weights` tunes class weights, or a marker's thresholds; only it has `.bound` and `.proven`.
        `calibrated` predicts the class of least expected cost under probabilities fitted to the
        rows, and `risk` also tunes an offset for each class; both need costs. `auto` chooses by
        cross-validation.
    confidence : float, optional
        Make recall and rate constraints hold on new data with this probability.
    effort : float
        Scales the work. It is counted, not timed, so the result repeats on any machine.
    time_limit : float, optional
        Seconds after which the search ends early.
    random_state : int
    groups : array-like of shape (N,), optional
        Rows of one group stay in one fold.
    cv : "auto", int, splitter or iterable of (train, test) indices, optional
        Cross-validate every rule on these folds, and keep the results in the point's `.held_out`.
        `"auto"` is five folds, or as many as the rows allow.
    **goal

    Raises
    ------
    InfeasibleError
        If no point meets the constraints. It says whether that is proven.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
    >>> dr.optimize(scores, costs=[[0, 1], [5, 0]], rule="weights")
    <OperatingPoint: cost 0.25, proven best; weights 'a': 1, 'b': 3.674>
    """
    rows, seed, budget = rows_of(scores), as_seed(random_state), Budget.of(effort, time_limit)
    parsed = Goal.parse(rows.labels, goal)
    check_family(rule, rows.kind, parsed)
    support = rows.class_sizes()
    parsed.check(support)
    guarantee = None if confidence is None else Guarantee(parsed, support, confidence)
    if guarantee and groups is not None:
        raise InputError(
            Arg("confidence"), " needs independent rows, so it cannot be used with groups."
        )
    sample = take_sample(rows, seed, "the candidates are counted on all rows, but searched for")
    job = _Job(rows, sample, parsed, budget)

    known = guarantee.tuning_rows(sample, seed) if guarantee else sample.rows
    scaled = known if sample.is_whole and not guarantee else scaled_to(known, support)
    splitter = partial(Splitter, n_read=sample.n_read, groups=groups, seed=seed)
    folds = choosing = []
    if cv is not None:
        every = sample.rows if sample.is_whole else scaled_to(sample.rows, support)
        folds = choosing = folds_as_asked(rows.kind, parsed, splitter(every), cv, budget)
    if rule == "auto" and (cv is None or guarantee):  # whose test rows must have no say
        choosing = folds_for_choice(rows.kind, parsed, splitter(scaled), budget)
    family = best_family(rows.kind, parsed, choosing) if rule == "auto" else rule
    tuner = FAMILIES[family](rows.kind, parsed, scaled, seed)
    if guarantee:
        record = job.guaranteed(tuner, guarantee, known, Certificate(confidence=confidence))
    else:
        try:
            record = job.best(tuner)
        except InfeasibleError:
            if rule != "auto" or family == "weights":
                raise
            record = job.best(FAMILIES[family := "weights"](rows.kind, parsed, scaled, seed))
    return OperatingPoint(record, summarise(parsed, folds, family) if folds else None)


@dataclass(frozen=True)
class _Job:
    rows: ScoredRows
    sample: Sample
    goal: Goal
    budget: Budget

    def best(self, tuner: Family) -> Record:
        if tuner.is_provable and self.sample.is_whole:
            proof = self._prove(tuner)
            rules = tuner.finalists(self.goal)
            return self._choose(rules, *count_beside_argmax(self.rows, rules), proof)
        tuner.improve(self.goal, self.budget)
        rules = tuner.finalists(self.goal)
        if not self.sample.is_whole:  # the sample misjudges each point a little, so offer more
            search, every = tuner.search, range(len(self.goal.constraints))
            points = list(search.offsets[-16:])
            if every:
                points += tightened_candidates(
                    tuner, self.goal, every, self.sample.sizes, _SAMPLE_MARGINS, self.budget
                )
            rules += map(search.problem.rule, points)
        return self._choose(rules, *count_beside_argmax(self.rows, rules))

    def _prove(self, tuner: Family) -> Proof:
        """Easy cases end early. A better point makes the proof shorter, so the two take turns."""
        proof = Proof(tuner.search, self.goal)
        for searching, proving in ((0.003, 0.03), (0.997, 0.87)):
            tuner.improve(self.goal, self.budget.share(searching))
            proof.advance(self.budget.share(proving, of_time=0.9))
            if proof.is_complete:
                return proof
        proof.raise_bound(self.budget.share(0.1, of_time=1))
        return proof

    def guaranteed(
        self, tuner: Family, guarantee: Guarantee, known: Rows, certificate: Certificate
    ) -> Record:
        tuner.improve(self.goal, self.budget.share(0.02))
        rules = guarantee.sequence(tuner, count_support(known, len(self.goal.labels)), self.budget)
        counts, argmax_counts = count_beside_argmax(self.rows, rules)
        passed = guarantee.passing(counts - count_rules(known, rules))[::-1]
        return self._choose(
            [rules[at] for at in passed], counts[..., passed], argmax_counts, certificate
        )

    def _choose(
        self,
        rules: Sequence[Rule],
        counts: Array,
        argmax_counts: Array | None,
        shown: Proof | Certificate | None = None,
    ) -> Record:
        goal = self.goal
        index, (miss, loss) = goal.best_of(counts)
        proven = isinstance(shown, Proof) and shown.is_complete
        if miss:
            verdict = (
                "the constraints are proven infeasible: no weights meet them on these rows."
                if proven
                else "no point was found that meets the constraints, though one may exist."
            )
            remedy = ["Relax a constraint", *[", or raise ", Arg("effort")] * (not proven), "."]
            misses = goal.describe_constraints(counts[..., index])
            raise InfeasibleError(
                "\n".join([f"{verdict} The nearest miss has", *misses, ""]), *remedy
            )
        if loss == np.inf:
            raise InputError(f"{goal.name} is undefined (NaN) at every point. Choose another goal.")
        if isinstance(shown, Proof):
            bound = loss if proven else min(shown.bound, loss)
            value = None if bound == -np.inf else float(goal.objective.sign * bound)
            shown = Certificate(value, proven)
        return Record.judge(rules[index], goal, counts[..., index], argmax_counts, shown)
