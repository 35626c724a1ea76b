"""`OperatingPoint`: the decision rule that a user ships."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from distroc.data.labels import Label, LabelIndex
from distroc.data.scores import ScoredRows, Scores, rows_of
from distroc.decision import describe, doubts
from distroc.decision.comparison import count_across, gain_of, paired_gain
from distroc.decision.intervals import intervals
from distroc.decision.outcome import Certificate, Outcome
from distroc.decision.point_file import as_document, format_json, from_document
from distroc.display import CLASSES_SHOWN, cut_short
from distroc.errors import InputError, check_choice, warn
from distroc.estimate import Estimate
from distroc.goals.conditions import as_priors
from distroc.goals.goal import Goal
from distroc.goals.measures import rates_of
from distroc.kernels.arrays import Array, Floats, widen
from distroc.kernels.rules import PARAMETER_NAMES, offsets_of, thresholds_of, weights_of
from distroc.parallel.graph import Graph
from distroc.rules.base import Rule, matched_rows
from distroc.rules.expected_cost import Risk, bayes_costs
from distroc.storage.location import Location, PathOrUrl, StorageOptions


class OperatingPoint:
    """A decision rule, with the goal that chose it and its confusion matrix.

    Get one from `optimize`, `Surface.best`, `Surface.point` or `OperatingPoint.load`; the
    constructor is private. Its arrays follow the order of `labels`.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["ill", "ill", "well"], [[0.6, 0.4], [0.3, 0.7], [0.1, 0.9]])
    >>> point = dr.roc_grid(scores).best(constraints=["recall[ill] >= 1"])
    >>> point.counts
    array([[2, 0],
           [0, 1]])
    >>> point.predict([[0.35, 0.65], [0.05, 0.95]]).tolist()
    ['ill', 'well']
    """

    def __init__(
        self,
        rule: Rule,
        goal: Goal,
        outcome: Outcome,
        argmax: Outcome | None,
        certificate: Certificate | None = None,
    ) -> None:
        self._certificate = certificate or Certificate()
        self._rule = rule
        self._goal = goal
        self._outcome = outcome
        self._argmax = argmax

    @property
    def labels(self) -> list[Label]:
        """The classes, in order."""
        return list(self._rule.labels)

    @property
    def kind(self) -> str:
        """The kind of scores that the rule takes."""
        return self._rule.kind

    @property
    def rule(self) -> str:
        """The form of the rule: `weights`, `risk`, or `thresholds` for a marker."""
        return self._rule.name

    @property
    def goal(self) -> dict[str, Any]:
        """The goal, as the keyword arguments of `Surface.best`."""
        return self._goal.keywords()

    @property
    def weights(self) -> Floats:
        """The weight of each class."""
        self._refuse_risk("weights")
        return weights_of(self.kind, self._rule.parameters).copy()

    @property
    def offsets(self) -> Floats:
        """The log of each class's weight; or, in a risk rule, what is taken off its risk."""
        return offsets_of(self._rule.deciding_kind, self._rule.parameters).copy()

    @property
    def thresholds(self) -> Floats:
        """A marker's thresholds, or for two classes the one above which the second is chosen.

        That one applies to the second class's share of the two probabilities, to its logit minus
        the first's, or to the first's distance minus its own. It holds up to rounding.
        """
        self._refuse_risk("thresholds")
        return thresholds_of(self.kind, self._rule.parameters).copy()

    def _refuse_risk(self, name: str) -> None:
        if self._rule.risk:
            raise InputError(
                f"a risk rule has no {name}. Apply it with .predict, or tune with rule='weights'."
            )

    @property
    def counts(self) -> Array:
        """The confusion matrix, with a row per true class."""
        return self._outcome.counts.copy()

    @property
    def rates(self) -> Floats:
        """The confusion matrix with each row divided by its sum; NaN for a class with no rows."""
        return rates_of(self.counts)

    @property
    def value(self) -> float:
        """The goal's cost or metric."""
        return self._outcome.value

    @property
    def bound(self) -> float | None:
        """A value that no weights can beat on the rows that `optimize` saw; `None` if unknown."""
        return self._certificate.bound

    @property
    def proven(self) -> bool:
        """Whether `optimize` has shown that no weights do better on its rows."""
        return self._certificate.proven

    @property
    def confidence(self) -> float | None:
        """The probability with which its recall and rate constraints hold on new data, if any."""
        return self._certificate.confidence

    def predict(self, y_score: Any) -> Any:
        """The label that the rule chooses for each row, as an array: a lazy one for Dask input.

        Named columns are matched to classes by name, and unnamed ones follow `labels`.
        """
        return self._rule.predict(y_score, self._check_scores)

    @property
    def _check_scores(self) -> Callable[[Floats], None]:
        return partial(doubts.warn_of_probabilities, kind=self.kind, argmax=self._argmax)

    def _matched(self, scores: Scores) -> ScoredRows:
        rows = matched_rows(rows_of(scores), self._rule.labels, self.kind)
        if self.kind in ("logit", "distance"):
            graph = Graph()
            (first,) = graph.compute(rows.shards.map(graph, "head", lambda own: own[:1000])[:1])
            self._check_scores(first.unwrap().values)
        return rows

    def evaluate(self, scores: Scores, *, priors: Any = None) -> "OperatingPoint":
        """The same rule and goal, with the counts and the value that they give on other data.

        Parameters
        ----------
        scores : Scores
        priors : "observed", mapping or array-like, optional
            The classes' shares at which the rule is judged: these rows' own, or those given. By
            default they are the goal's, with a warning if these rows' are far from them.
        """
        goal = self._goal
        if isinstance(priors, str):
            check_choice("priors", priors, ["observed"])
            goal = goal.with_priors(None)
        elif priors is not None:
            goal = goal.with_priors(as_priors(priors, LabelIndex(goal.labels)))
        counts, argmax_counts = self._rule.count(self._matched(scores))
        point = judge(
            self._rule, goal, counts, argmax_counts, Certificate(confidence=self.confidence)
        )
        if priors is None and not math.isnan(point.value):
            doubts.warn_of_other_shares(goal, counts)
        return point

    def compare(
        self,
        scores: Scores,
        baseline: "str | OperatingPoint" = "argmax",
        *,
        baseline_scores: Scores | None = None,
        confidence: float = 0.95,
    ) -> Estimate:
        """The gain over another rule on the same rows, in this point's goal. Above 0 is better.

        Parameters
        ----------
        scores : Scores
            Rows that chose neither rule.
        baseline : {"argmax", "bayes"} or OperatingPoint
            `bayes` has the least expected cost, if the scores are the true probabilities.
        baseline_scores : Scores, optional
            Another model's scores of the same rows, to which the baseline is then applied.
        confidence : float
            The level of the interval.

        Examples
        --------
        >>> import distroc as dr
        >>> point = dr.roc_grid(dr.Scores([0, 1], [0.1, 0.3])).best()
        >>> held_out = dr.Scores([0, 0, 1, 1] * 25, [0.1, 0.2, 0.4, 0.9] * 25)
        >>> point.compare(held_out).value
        0.25
        """
        rows = self._matched(scores)
        if isinstance(baseline, OperatingPoint):
            if baseline_scores is None:
                if (baseline.labels, baseline.kind) != (self.labels, self.kind):
                    raise InputError(
                        "baseline must have this point's kind, and its labels in order. For "
                        "another model's point, give that model's scores as baseline_scores=."
                    )
                doubts.warn_of_other_model(self._argmax, baseline._argmax)
            other = baseline._rule
            other_rows = rows if baseline_scores is None else baseline._matched(baseline_scores)
        else:
            other_rows = rows if baseline_scores is None else rows_of(baseline_scores)
            other = self._fixed_rule(baseline, other_rows.kind, rows)
            other_rows = matched_rows(other_rows, other.labels, other.kind)
        if baseline_scores is None or (baseline_scores is scores and other.labels == rows.labels):
            return paired_gain(self._rule, other, self._goal, rows, confidence)
        return gain_of(self._goal, count_across(self._rule, rows, other, other_rows), confidence)

    def _fixed_rule(self, name: str, kind: str, rows: ScoredRows) -> Rule:
        check_choice("baseline", name, ("argmax", "bayes"))
        if kind == "marker":
            raise InputError(f"a marker has no {name} rule. Give another point as baseline.")
        if name == "argmax":
            return Rule.argmax(rows.labels, kind)
        if (costs := bayes_costs(self._goal, rows.class_sizes())) is None:
            raise InputError(f"{self._goal.name} has no Bayes rule. Use baseline='argmax'.")
        return Rule.of_risk(rows.labels, kind, Risk.plain(costs))

    def intervals(self, confidence: float = 0.95) -> pd.DataFrame:
        """Confidence intervals for the goal, its constraints, and each recall and precision.

        They hold where the rows did not choose the point, so call this on what `evaluate` gives.

        Returns
        -------
        DataFrame with a row per measure, and the columns `value`, `low` and `high`

        Examples
        --------
        >>> import distroc as dr
        >>> point = dr.roc_grid(dr.Scores([0, 1], [0.1, 0.3])).best()
        >>> held_out = dr.Scores([0, 0, 1, 1] * 25, [0.1, 0.2, 0.2, 0.9] * 25)
        >>> point.evaluate(held_out).intervals().loc["recall[1]"].round(2).to_dict()
        {'value': 0.5, 'low': 0.36, 'high': 0.64}
        """
        return intervals(self._goal, self._outcome.counts, self.value, confidence)

    def save(self, path: PathOrUrl, *, storage_options: StorageOptions = None) -> None:
        """Write the point as strict JSON."""
        text = format_json(to_json(self))
        with Location.of(path, storage_options).replacing() as file:
            file.write(text.encode())

    @classmethod
    def load(cls, path: PathOrUrl, *, storage_options: StorageOptions = None) -> "OperatingPoint":
        """Read a point that `save` wrote.

        Examples
        --------
        >>> import tempfile
        >>> import distroc as dr
        >>> point = dr.roc_grid(dr.Scores(["a", "b"], [0.1, 0.3])).best()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     point.save(f"{folder}/point.json")
        ...     print(dr.OperatingPoint.load(f"{folder}/point.json").predict([0.1, 0.4, 0.9]))
        ['a' 'b' 'b']
        """
        location = Location.of(path, storage_options)
        if (content := location.read_bytes()) is None:
            raise InputError(f"{location} is not a file. Give the JSON file of an operating point.")
        try:
            return cls(*from_document(json.loads(content)))
        except InputError as error:
            raise InputError(f"{location}: ", error) from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{location} is not an operating point's JSON file: {cause}. Give the file that "
                "`distroc best --out` or OperatingPoint.save wrote."
            ) from None

    def __repr__(self) -> str:
        name, parameters = PARAMETER_NAMES[self._rule.deciding_kind], self._rule.parameters
        labels = self.labels[-len(parameters) :]  # a threshold goes by the class above it
        values = (describe.parameter(self._rule, value) for value in parameters)
        shown = [f"{label!r}: {value}" for label, value in zip(labels, values, strict=True)]
        listed = ", ".join([*shown[:12], "…"] if shown[12:] else shown)
        value = f"{self.value:.4g}" + (", proven best" if self.proven else "")
        name = f"least risk, with {name}" if self._rule.risk else name
        return f"<OperatingPoint: {self._goal.name} {value}; {name} {listed}>"

    def _repr_html_(self) -> str:
        from distroc.display import as_html

        blocks = [
            *describe.describe_goal(self._goal),
            *describe.describe_rule(self._rule, CLASSES_SHOWN),
            *describe.describe_certificate(self._certificate, self.kind),
            *describe.describe_results(self._goal, self._outcome, self._argmax, CLASSES_SHOWN),
            *cut_short(len(self.labels)),
        ]
        return str(as_html(blocks, "Operating point"))


def judge(
    rule: Rule,
    goal: Goal,
    counts: Array,
    argmax_counts: Array | None,
    certificate: Certificate | None = None,
) -> OperatingPoint:
    """The point with these counts. Where the rows cannot give the goal's value, it is NaN."""
    matrices = [counts] if argmax_counts is None else [counts, argmax_counts]
    try:
        goal.check_priors(counts.sum(axis=1))
        outcomes = [Outcome.of(goal, matrix) for matrix in matrices]
    except InputError as reason:
        warn("the value is NaN: ", reason)
        outcomes = [Outcome(widen(matrix), math.nan) for matrix in matrices]
    goal.warn_of_absent_classes(counts.sum(axis=1))
    return OperatingPoint(
        rule, goal, outcomes[0], outcomes[1] if outcomes[1:] else None, certificate
    )


def parts_of(point: OperatingPoint) -> tuple[Rule, Goal, Outcome, Outcome | None]:
    """The rule, the goal, the rule's outcome and plain argmax's."""
    return point._rule, point._goal, point._outcome, point._argmax


def certificate_of(point: OperatingPoint) -> Certificate:
    return point._certificate


def to_json(point: OperatingPoint) -> dict[str, Any]:
    return as_document(*parts_of(point), point._certificate)
