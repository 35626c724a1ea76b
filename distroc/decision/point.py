"""`OperatingPoint`: the decision rule that a user ships."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from distroc.data.deferred import pd
from distroc.data.kinds import as_kind
from distroc.data.labels import Label
from distroc.data.rows import RowFormat
from distroc.data.scored_rows import sharded
from distroc.data.scores import Scores
from distroc.data.unlabelled import unlabelled
from distroc.decision import describe, doubts
from distroc.decision.comparison import compare
from distroc.decision.evaluation import evaluate, evaluate_for_intervals
from distroc.decision.intervals import by_segment, intervals
from distroc.decision.monitoring import Monitoring, monitor
from distroc.decision.probabilities import predict_proba
from distroc.decision.record import HeldOut, Record, format_json, load_json
from distroc.decision.release_pickles import released_record
from distroc.display import CLASSES_SHOWN, as_html
from distroc.errors import Arg, InputError, Term, check_choice
from distroc.estimate import OPTIMISTIC, Estimate
from distroc.goals.confusion import rates_of
from distroc.goals.objectives import UserFunction
from distroc.kernels.arrays import Array, Floats
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.storage.outputs import POINT


class OperatingPoint:
    """A decision rule, with the goal that chose it and its confusion matrix.

    Get one from `optimize`, `Surface.best`, `Surface.point` or `OperatingPoint.load`; the
    constructor is private. Its arrays follow the order of `labels`.

    See Also
    --------
    optimize : Tune one for a goal.
    Surface.best : Pick one from a surface.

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

    def __init__(self, record: Record, held_out: HeldOut | None = None) -> None:
        self._record = record
        self._held_out = held_out

    def __getstate__(self) -> dict[str, Any]:
        """Give its document and public objects, so that a pickle names no private class."""
        metric = self._record.goal.objective
        held_out = self._held_out
        return {
            "document": self._record.to_json(),
            "function": metric.function if isinstance(metric, UserFunction) else None,
            "held_out": held_out and vars(held_out),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "document" in state:
            self._record = Record.from_json(state["document"], state["function"])
        else:
            self._record = released_record(state)
        self._held_out = None
        if state.get("held_out"):
            self._held_out = HeldOut(*(state["held_out"][key.name] for key in fields(HeldOut)))

    @property
    def labels(self) -> list[Label]:
        """The classes, in order."""
        return list(self._record.goal.labels)

    @property
    def actions(self) -> list[Label]:
        """The decisions that it can take, in the order of the columns of `counts`."""
        return list(self._record.goal.space.actions)

    @property
    def kind(self) -> str:
        """The kind of scores that the rule takes."""
        return self._record.rule.kind.name

    @property
    def rule(self) -> str:
        """The form of the rule: `calibrated`, `weights`, `risk`, or `thresholds` for a marker."""
        return self._record.rule.name

    @property
    def goal(self) -> dict[str, Any]:
        """The goal, as the keyword arguments of `optimize`."""
        return self._record.goal.keywords()

    @property
    def weights(self) -> Floats:
        """The weight of each class, by which its probability is multiplied before the argmax.

        A calibrated or risk rule has weights only where it is one threshold; see `thresholds`.
        """
        return self._record.rule.parameters_as("weights")

    @property
    def offsets(self) -> Floats:
        """The log of each of the `weights`; or, in a risk rule, what is taken off each risk."""
        return self._record.rule.parameters_as("offsets")

    @property
    def thresholds(self) -> Floats:
        """A marker's thresholds, or for two classes the one above which the second is chosen.

        That one applies to the second class's share of the two probabilities, to its logit minus
        the first's, or to the first's distance minus its own. It holds up to rounding. A rule
        with further actions, or one that looks at a row's segment or amount, has no threshold.
        """
        return self._record.rule.parameters_as("thresholds")

    @property
    def counts(self) -> Array:
        """The confusion matrix, with a row per true class and a column per action.

        For a surface with dimensions, it is the sum over all slices.
        """
        return self._record.outcome.counts.copy()

    @property
    def rates(self) -> Floats:
        """The confusion matrix with each row divided by its sum; NaN for a class with no rows."""
        return rates_of(self.counts)

    @property
    def value(self) -> float:
        """The goal's cost or metric; or the worst value or regret, as `Surface.best` was asked."""
        return self._record.value

    @property
    def constraints_met(self) -> bool:
        """Whether its counts meet every constraint. One that they cannot judge is not met.

        A point that was chosen by its worst slice or its regret meets them in each slice.
        """
        across = self._record.across
        if across is not None and across.method != "pooled":
            return True
        goal = self._record.goal
        outcome = self._record.outcome
        return all(outcome.status_of(goal, constraint) == "met" for constraint in goal.constraints)

    @property
    def optimistic(self) -> bool:
        """Whether `counts` and `value` are from the rows that chose the point."""
        return self._record.is_optimistic

    @property
    def prices(self) -> dict[str, float] | None:
        """What a tighter limit on each constraint costs a calibrated rule's goal, per unit."""
        prices = self._record.rule.prices
        return None if prices is None else dict(prices)

    @property
    def bound(self) -> float | None:
        """A value that no weights can beat on the rows that `optimize` saw; `None` if unknown."""
        return self._record.certificate.bound

    @property
    def proven(self) -> bool:
        """Whether `optimize` has shown that no weights do better on its rows."""
        return self._record.certificate.proven

    @property
    def confidence(self) -> float | None:
        """The probability with which its constraints hold on new data, if that is guaranteed."""
        return self._record.certificate.confidence

    @property
    def guaranteed_value(self) -> float | None:
        """The worst that the metric is on new data, with `confidence` and the constraints.

        It is `None` without a guarantee, or if the metric is no proportion that the rows can bound.
        """
        return self._record.certificate.guaranteed_value

    @property
    def held_out(self) -> HeldOut | None:
        """What `optimize(cv=…)` found: `folds`, `chosen`, `values`, `constraints_met`, `gains`."""
        return self._held_out

    def predict(
        self, y_score: Any, *, segment: Any = None, amount: Any = None, kind: str | None = None
    ) -> Any:
        """Return the action that the rule takes for each row.

        A frame that has the columns which tuned the rule is read by those. Other named columns are
        matched to classes by name, and unnamed ones follow `labels`. A rule that does not depend on
        `segment` or `amount` ignores them. Probabilities that are rounded more coarsely than the
        tuning ones are refused if that changes many decisions.

        Parameters
        ----------
        y_score : array-like of shape (N, C) or (N,)
            The scores, in any form that `Scores` takes.
        segment, amount : array-like of shape (N,), optional
            Each row's segment and amount, for a goal that has them.
        kind : str, optional
            The kind of the scores, which must be the rule's. Without it, a rule for logits or
            distances refuses scores that look like probabilities.

        Returns
        -------
        array of shape (N,)
            Each row's action. It is lazy for Dask input.

        See Also
        --------
        export : The same rule, to run without distroc.
        """
        names = self._record.score_columns
        check = self._score_check(kind)
        return self._record.rule.predict(y_score, names, check, segment=segment, amount=amount)

    def predict_proba(self, y_score: Any, *, segment: Any = None, kind: str | None = None) -> Any:
        """Return each row's calibrated probabilities, for a `calibrated` or a `risk` rule.

        They hold at the classes' shares among the tuning rows. The goal's costs, constraints and
        priors do not tilt them, so the likeliest class is often not the decision.

        Parameters
        ----------
        y_score : array-like of shape (N, C) or (N,)
            The scores, as `predict` takes them.
        segment : array-like of shape (N,), optional
            Each row's segment, for a rule that looks at it.
        kind : str, optional
            As in `predict`.

        Returns
        -------
        array of shape (N, C)
            A probability for each of `labels`. It is lazy for Dask input.

        See Also
        --------
        predict : The decisions.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores([0, 0, 0, 1, 0, 1, 1, 1] * 500, ([0.01] * 4 + [0.99] * 4) * 500)
        >>> dr.optimize(scores, costs=[[0, 1], [2, 0]]).predict_proba([0.99]).round(2).tolist()
        [[0.25, 0.75]]
        """
        return predict_proba(self._record, y_score, segment, self._score_check(kind))

    def _score_check(self, kind: str | None) -> doubts.ScoreCheck:
        """Refuse another kind than the rule's, and return the check for each batch of scores."""
        rule = self._record.rule
        if kind is not None and as_kind(kind) != rule.kind:
            raise InputError(
                f"the scores are of kind {kind!r}, but the rule was made for {rule.kind!r}. Give "
                "it scores of that kind."
            )
        return doubts.ScoreCheck.of(self._record, can_confirm=True, is_confirmed=kind is not None)

    def monitor(
        self, y_score: Any, *, segment: Any = None, amount: Any = None, missing: str = "raise"
    ) -> Monitoring:
        """Test whether new scores resemble those that tuned the rule. It needs no labels.

        Parameters
        ----------
        y_score : array-like of shape (N, C) or (N,)
            The scores, in any form that `Scores` takes.
        segment, amount : array-like of shape (N,), optional
            Each row's segment and amount, for a goal that has them.
        missing : {"raise", "drop"}
            What to do with rows that lack a score, a segment or an amount.

        Returns
        -------
        Monitoring
            An object with `.drifted`, the `.findings` in words, the shares of the `.actions`, and
            the measures that are `.expected` on these rows.

        See Also
        --------
        estimate_priors : The new shares of the classes.
        evaluate : Judge the rule once there are labels.

        Examples
        --------
        >>> import numpy as np
        >>> import distroc as dr
        >>> logits = np.random.default_rng(0).normal(np.arange(2000) % 2 * 2 - 1)
        >>> scores = dr.Scores(np.arange(2000) % 2, logits, kind="logit")
        >>> point = dr.optimize(scores, costs=[[0, 1], [1, 0]], rule="calibrated")
        >>> point.monitor(logits[:500]).drifted, list(point.monitor(3 * logits).findings)
        (False, ['scale'])
        """
        check_choice("missing", missing, ("raise", "drop"))
        record = self._record
        if record.profile is None:
            raise InputError(
                "this point lacks the summary of its tuning scores, as do those from a surface. "
                "Tune it again with ",
                Term("optimize", "distroc tune"),
                ".",
            )
        rule = record.rule
        space = rule.space
        rule.needed(segment=segment, amount=amount)
        amount = amount if space.has_amounts else None
        # Segments are watched for drift even if the rule does not look at them.
        segment = segment if space.segments else None
        row_format = RowFormat(
            space.classes,
            rule.kind,
            record.score_columns,
            drop_missing=missing == "drop",
            segments=space.segments,
            lenient=True,
        )
        rows = unlabelled(row_format, y_score, segment, amount)
        return monitor(record, record.profile, sharded(rows, len(space.classes)))

    def export(
        self,
        format: str,
        *,
        dialect: str | None = None,
        table: str | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        segment: str | None = None,
        amount: str | None = None,
        output: str | None = None,
    ) -> Any:
        """Write the rule out, to run without distroc. A row with a missing score gets no decision.

        Parameters
        ----------
        format : {"python", "sql", "onnx"}
            The text of a module whose `decide` needs only NumPy; a query that gives all of
            `table`'s columns and `decision`; or a model's bytes. The last two need the extra
            `export`.
        dialect : str, optional
            Required for SQL: duckdb, sqlite, postgres, mysql, bigquery, snowflake or databricks.
        table : str or sequence of str, optional
            The query's table, whose name's parts may be joined by dots. By default, `scores`.
        columns : sequence of str, optional
            The score columns, for SQL or Python; by default those that tuned the rule, or else the
            labels. They are matched to classes by name, and names that mention no class follow
            `labels`. One column is a marker, or scores the second of two classes.
        segment, amount : str, optional
            The query's columns of those; by default, named as in the file that tuned the rule.
        output : str, optional
            The name of the query's column of decisions. By default, `decision`. The query fails on
            a table that already has it.

        Returns
        -------
        str or bytes
            The module's or the query's text, or the model's bytes.

        See Also
        --------
        save : Store the point for distroc itself.

        Examples
        --------
        >>> import distroc as dr
        >>> point = dr.roc_grid(dr.Scores(["a", "b"], [0.1, 0.3])).best()
        >>> exec(point.export("python"), module := {})
        >>> module["decide"]([0.1, float("nan"), 0.9]).tolist()
        ['a', None, 'b']
        """
        from distroc.export import export

        given = {
            "dialect": dialect,
            "table": table,
            "columns": columns,
            "segment": segment,
            "amount": amount,
            "output": output,
        }
        options = {name: value for name, value in given.items() if value is not None}
        record = self._record
        return export(
            record.rule,
            format,
            options,
            record.columns,
            record.score_columns,
            checks_probabilities=doubts.can_tell_probabilities(record),
            checks_one_column=doubts.can_tell_one_column(record),
        )

    def evaluate(self, scores: Scores, *, priors: Any = None) -> OperatingPoint:
        """Judge the same rule by the same goal on other data.

        All rows are pooled, and the value is the goal's cost or metric, even if the point was
        chosen by its worst slice or its regret. For each slice, use `Surface.evaluate`.

        Parameters
        ----------
        scores : Scores
            The true classes and the scores.
        priors : "observed", mapping or array-like, optional
            The classes' shares at which the rule is judged: these rows' own, or those given. By
            default they are the goal's, with a warning if these rows' are far from them.

        Returns
        -------
        OperatingPoint
            The same rule, whose `counts` and `value` are those of `scores`. At given `priors`, it
            has no guarantee of a measure that depends on them, such as a precision.

        See Also
        --------
        intervals : How sure those results are.
        compare : The gain over another rule.
        """
        return OperatingPoint(evaluate(self._record, scores, priors))

    def compare(
        self,
        scores: Scores,
        baseline: str | OperatingPoint = "auto",
        *,
        baseline_scores: Scores | None = None,
        confidence: float = 0.95,
        groups: Any = None,
    ) -> Estimate:
        """Estimate the gain in this point's goal over another rule. Above 0 is better.

        Parameters
        ----------
        scores : Scores
            Rows that chose neither rule.
        baseline : {"auto", "argmax", "bayes"} or OperatingPoint
            `bayes` has the least expected cost, if the scores are the true probabilities. `auto` is
            `argmax` where every class is an action, and else `bayes`.
        baseline_scores : Scores, optional
            Another model's scores of the same rows, to which the baseline is then applied. A point
            that does not come from the scores that made this one needs them. If its model is the
            same, give `scores` again.
        confidence : float
            The level of the interval.
        groups : array-like of shape (N,), optional
            Rows of one group, such as a patient's, may depend on each other.

        Returns
        -------
        Estimate
            The gain, with its interval and p-value.

        See Also
        --------
        compare_models : Tune and compare several models.

        Examples
        --------
        >>> import distroc as dr
        >>> point = dr.roc_grid(dr.Scores([0, 1], [0.1, 0.3])).best()
        >>> held_out = dr.Scores([0, 0, 1, 1] * 25, [0.1, 0.2, 0.4, 0.9] * 25)
        >>> point.compare(held_out).value
        0.25
        """
        other = baseline._record if isinstance(baseline, OperatingPoint) else baseline
        return compare(self._record, scores, other, baseline_scores, confidence, groups)

    def intervals(
        self, confidence: float = 0.95, *, scores: Scores | None = None, groups: Any = None
    ) -> pd.DataFrame:
        """Give intervals for the goal, its constraints, and each recall and precision.

        They hold where the rows did not choose the point, so give other `scores`, or call this on
        what `evaluate` gives. On the rows that chose it, the table's heading and its
        `attrs["optimistic"]` say that it is optimistic. They are intervals of the pooled rows'
        measures, and not of a worst slice's value or of a regret.

        Parameters
        ----------
        confidence : float
            The level of the intervals.
        scores : Scores, optional
            The rows to judge the rule on, in place of those that it has counted. A point needs them
            if it has amounts and was stored, or is from a surface with sampling weights.
        groups : array-like of shape (N,), optional
            Of `scores`. Rows of one group, such as a patient's, may depend on each other.

        Returns
        -------
        pandas.DataFrame
            A row per measure, with the columns `value`, `low` and `high`.

        See Also
        --------
        by_segment : The same within each segment.

        References
        ----------
        Clopper and Pearson, "The use of confidence or fiducial limits illustrated in the case of
        the binomial", Biometrika 26, 1934.

        Examples
        --------
        >>> import distroc as dr
        >>> point = dr.roc_grid(dr.Scores([0, 1], [0.1, 0.3])).best()
        >>> held_out = dr.Scores([0, 0, 1, 1] * 25, [0.1, 0.2, 0.2, 0.9] * 25)
        >>> point.evaluate(held_out).intervals().loc["recall[1]"].round(2).to_dict()
        {'value': 0.5, 'low': 0.36, 'high': 0.64}
        """
        record, dependence = evaluate_for_intervals(self._record, scores, groups)
        frame = intervals(record.goal, record.outcome, confidence, dependence)
        return _marked(frame, record)

    def by_segment(
        self, confidence: float = 0.95, *, scores: Scores | None = None, groups: Any = None
    ) -> pd.DataFrame:
        """Tabulate the rows, the goal's value and the constraints' measures in each segment.

        Parameters
        ----------
        confidence : float
            The level of the intervals.
        scores, groups : optional
            As in `intervals`.

        Returns
        -------
        pandas.DataFrame
            A row per segment. Each measure has its interval in `"<measure> low"` and
            `"<measure> high"`. Constraints over segments add `too_few_rows`, and `constraints_met`.
            A gap is missed in each segment that lies further than its limit from another.

        See Also
        --------
        intervals : The same for all rows together.
        """
        record, dependence = evaluate_for_intervals(self._record, scores, groups)
        if not record.goal.space.segments:
            raise InputError(
                "the point's rows had no segments. Give the scores ", Arg("segment"), "."
            )
        frame = by_segment(record.goal, record.outcome, confidence, dependence)
        return _marked(frame, record)

    def save(
        self, path: PathOrUrl, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the point as strict JSON.

        Parameters
        ----------
        path : path or fsspec URL
            The file to write. A point that is there already is replaced.
        overwrite : bool
            Replace any other file too.
        storage_options : dict, optional
            Passed to the fsspec file system of a URL.

        See Also
        --------
        load : Read it again.
        """
        text = format_json(self._record.to_json())
        POINT.write(Location.of(path, storage_options), text.encode(), overwrite=overwrite)

    @classmethod
    def load(cls, path: PathOrUrl, *, storage_options: StorageOptions = None) -> OperatingPoint:
        """Read a point that `save` wrote.

        Parameters
        ----------
        path : path or fsspec URL
            The JSON file.
        storage_options : dict, optional
            Passed to the fsspec file system of a URL.

        Returns
        -------
        OperatingPoint
            The stored point.

        See Also
        --------
        save : Write one.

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
        record = load_json(
            Location.of(path, storage_options),
            Record.from_json,
            content="an operating point",
            file="an operating point's JSON file",
            writers="`distroc best --out` or OperatingPoint.save",
        )
        return cls(record)

    def __repr__(self) -> str:
        result = describe.value_in_brief(self._record)
        if self.proven:
            result += ", proven best"
        return f"<OperatingPoint: {result}; {describe.rule_in_brief(self._record.rule)}>"

    def _repr_html_(self) -> str:
        record = self._record
        blocks = [
            *describe.describe_goal(record.goal, record.across),
            *describe.describe_rule(record.rule, CLASSES_SHOWN),
            *describe.describe_prices(record),
            *describe.describe_certificate(record),
            *describe.describe_results(record, CLASSES_SHOWN),
        ]
        return str(as_html(blocks, "Operating point"))


def _marked(frame: pd.DataFrame, record: Record) -> pd.DataFrame:
    """Say in a table's heading, which is printed with it, if its rows are pooled or optimistic."""
    frame.attrs["optimistic"] = record.is_optimistic
    notes = []
    if record.across is not None and record.across.dimensions:
        notes.append("pooled")
    if record.is_optimistic:
        notes.append(OPTIMISTIC)
    return frame.rename_axis(columns=", and ".join(notes)) if notes else frame


def record_of(point: OperatingPoint) -> Record:
    """Open a point to the rest of the package."""
    return point._record
