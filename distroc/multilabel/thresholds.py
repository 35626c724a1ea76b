"""`LabelThresholds`: the rule that a user ships where a row may have several labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distroc.data.labels import Label, as_labels
from distroc.decision.record import format_json, load_json
from distroc.display import as_html, number
from distroc.errors import InputError, RowError, check_choice, listing
from distroc.kernels.arrays import Bools, Floats
from distroc.multilabel.counts import Counts
from distroc.multilabel.evaluation import LabelEvaluation
from distroc.multilabel.goal import LabelGoal
from distroc.multilabel.inputs import checked_scores, read_rows, read_scores
from distroc.parallel import is_lazy
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.storage.outputs import LABEL_THRESHOLDS

FORMAT = 1
KINDS = ("probability", "logit")


class LabelThresholds:
    """A threshold for each label. A row has each label whose score is at least its threshold.

    Get one from `optimize_thresholds` or `LabelThresholds.load`; the constructor is private. Its
    arrays follow the order of `labels`.

    See Also
    --------
    optimize_thresholds : Tune one for a goal.
    OperatingPoint : The rule where each row has exactly one class.

    Examples
    --------
    >>> import distroc as dr
    >>> truth = [[1, 0], [1, 1], [0, 1], [0, 0]] * 20
    >>> scores = [[0.4, 0.5], [0.4, 0.9], [0.2, 0.9], [0.2, 0.5]] * 20
    >>> rule = dr.optimize_thresholds(truth, scores, labels=["news", "sport"])
    >>> rule.predict([[0.35, 0.6], [0.35, 0.8]]).tolist()
    [[True, False], [True, True]]
    """

    def __init__(
        self,
        goal: LabelGoal,
        kind: str,
        thresholds: Floats,
        counts: Counts,
        score_columns: tuple[str, ...] = (),
    ) -> None:
        self._goal = goal
        self._kind = kind
        self._thresholds = thresholds
        self._counts = counts  # on the tuning rows
        self._score_columns = score_columns

    def __getstate__(self) -> dict[str, Any]:
        """Give its document, so that a pickle names no private class."""
        return self._to_json()

    def __setstate__(self, document: dict[str, Any]) -> None:
        vars(self).update(vars(self._from_json(document)))

    @property
    def labels(self) -> list[Label]:
        """The labels, in order."""
        return list(self._goal.labels)

    @property
    def kind(self) -> str:
        """The kind of scores that the rule takes."""
        return self._kind

    @property
    def thresholds(self) -> Floats:
        """Each label's threshold on its raw score. It is infinite if the label is switched off."""
        return self._thresholds.copy()

    @property
    def switched_off(self) -> list[Label]:
        """The labels that are never predicted: no threshold kept their constraints, or paid."""
        return [self._goal.labels[at] for at in np.flatnonzero(np.isinf(self._thresholds))]

    @property
    def score_columns(self) -> list[str]:
        """The names of the score columns that tuned the rule, if they had any."""
        return list(self._score_columns)

    @property
    def goal(self) -> dict[str, Any]:
        """The goal, as the keyword arguments of `optimize_thresholds`."""
        return self._goal.keywords()

    @property
    def confidence(self) -> float | None:
        """The probability with which all constraints hold on new data, if that is guaranteed."""
        return self._goal.confidence

    @property
    def tuning(self) -> LabelEvaluation:
        """The results on the rows that chose the thresholds, which are optimistic."""
        return LabelEvaluation(self._goal, self.thresholds, self._counts)

    def predict(self, y_score: Any) -> Any:
        """Return whether each row has each label.

        Parameters
        ----------
        y_score : array-like of shape (N, L)
            The scores. Named columns are matched to the labels, and others follow `labels`.

        Returns
        -------
        array of bool, of shape (N, L)
            The columns follow `labels`. It is lazy for Dask input.

        See Also
        --------
        export : The same rule, to run without distroc.
        """
        scores = read_scores(y_score, self._goal.labels, self._score_columns)
        if not is_lazy(scores):
            return self._decide(scores)
        if hasattr(scores, "iloc"):
            scores = scores.to_dask_array()
        return scores.rechunk({1: -1}).map_blocks(self._decide_block, meta=np.empty((0, 0), bool))

    def _decide_block(self, values: Any) -> Bools:
        try:
            return self._decide(values)
        except RowError as error:  # its row counts from the start of this block only
            raise InputError("a row ", error.problem) from None

    def _decide(self, values: Any) -> Bools:
        scores = checked_scores(values, self._goal.labels, self._kind)
        # An infinite logit would reach even the threshold of a label that is switched off.
        return np.asarray((scores >= self._thresholds) & np.isfinite(self._thresholds))

    def evaluate(self, y_true: Any, y_score: Any) -> LabelEvaluation:
        """Judge the rule by its goal on other rows.

        Parameters
        ----------
        y_true, y_score : array-like of shape (N, L)
            The truth and the scores, in any form that `optimize_thresholds` takes.

        Returns
        -------
        LabelEvaluation
            An object with the goal's `.value`, `.constraints_met`, the DataFrame `.by_label`, and
            the dict `.averages`. Macro averages leave out the labels with no positive row.

        See Also
        --------
        predict : The decisions themselves.
        """
        rows = read_rows(y_true, y_score, self._goal.labels, self._kind, self._score_columns)
        decisions = self._decide(rows.scores)
        counts = Counts(
            hits=(decisions & rows.truth).sum(axis=0),
            predicted=decisions.sum(axis=0),
            positives=rows.truth.sum(axis=0),
            n_rows=len(decisions),
        )
        return LabelEvaluation(self._goal, self.thresholds, counts)

    def export(
        self,
        format: str,
        *,
        dialect: str | None = None,
        table: str | Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        output: str | None = None,
    ) -> Any:
        """Write the rule out, to run without distroc.

        Parameters
        ----------
        format : {"python", "sql", "onnx"}
            The text of a module, a query, or a model's bytes. The last two need the extra `export`.
        dialect, table, columns : optional
            As in `OperatingPoint.export`.
        output : str, optional
            The prefix of the query's columns of decisions, of which each label has one.

        Returns
        -------
        str or bytes
            The module's or the query's text, or the model's bytes.

        See Also
        --------
        save : Store the rule for distroc itself.
        """
        from distroc.export.multilabel import export_thresholds

        given = {"dialect": dialect, "table": table, "columns": columns, "output": output}
        options = {name: value for name, value in given.items() if value is not None}
        return export_thresholds(self, format, **options)

    def save(
        self, path: PathOrUrl, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write the rule as strict JSON.

        Parameters
        ----------
        path : path or fsspec URL
            The file to write. Label thresholds that are there already are replaced.
        overwrite : bool
            Replace any other file too.
        storage_options : dict, optional
            Passed to the fsspec file system of a URL.

        See Also
        --------
        load : Read it again.
        """
        content = format_json(self._to_json()).encode()
        LABEL_THRESHOLDS.write(Location.of(path, storage_options), content, overwrite=overwrite)

    @classmethod
    def load(cls, path: PathOrUrl, *, storage_options: StorageOptions = None) -> LabelThresholds:
        """Read a rule that `save` wrote.

        Parameters
        ----------
        path : path or fsspec URL
            The JSON file.
        storage_options : dict, optional
            Passed to the fsspec file system of a URL.

        Returns
        -------
        LabelThresholds
            The stored rule.

        See Also
        --------
        save : Write one.
        """
        return load_json(
            Location.of(path, storage_options),
            cls._from_json,
            content="label thresholds",
            file="a JSON file of label thresholds",
            writers="`distroc tune --multilabel` or LabelThresholds.save",
        )

    def _to_json(self) -> dict[str, Any]:
        return {
            "distroc_format": FORMAT,
            "content": "label_thresholds",
            "labels": self.labels,
            "kind": self._kind,
            "thresholds": [None if np.isinf(cut) else cut for cut in self._thresholds.tolist()],
            "score_columns": self.score_columns,
            "goal": self.goal,
            "n_rows": self._counts.n_rows,
            "positives": self._counts.positives.tolist(),
            "predicted": self._counts.predicted.tolist(),
            "hits": self._counts.hits.tolist(),
        }

    @classmethod
    def _from_json(cls, document: Mapping[str, Any]) -> LabelThresholds:
        if document["content"] == "operating_point":
            raise InputError(
                "the file holds an operating point, which gives each row one class. Read it with "
                "OperatingPoint.load."
            )
        if document["content"] != "label_thresholds":
            raise InputError(f"the file holds a {document['content']}, and no label thresholds.")
        if document["distroc_format"] != FORMAT:
            raise InputError(
                f"the file has format {document['distroc_format']!r}, and this distroc knows "
                f"label thresholds up to format {FORMAT}. Upgrade distroc."
            )
        check_choice("kind", document["kind"], KINDS)
        labels = as_labels(document["labels"])
        cuts = [np.inf if cut is None else cut for cut in document["thresholds"]]
        thresholds = np.array(cuts, dtype=np.float64)
        tallies = [np.array(document[key], np.int64) for key in ("hits", "predicted", "positives")]
        score_columns = tuple(document["score_columns"])
        shapes = {array.shape for array in (thresholds, *tallies)}
        if shapes != {(len(labels),)} or len(score_columns) not in (0, len(labels)):
            raise ValueError("its lists do not have one entry for each label")
        if not (thresholds > -np.inf).all():
            raise ValueError("a threshold is neither a finite number nor null")
        hits, predicted, positives = tallies
        counts = Counts(hits, predicted, positives, int(document["n_rows"]))
        goal = LabelGoal.parse(labels, **document["goal"])
        return cls(goal, document["kind"], thresholds, counts, score_columns)

    def __repr__(self) -> str:
        value = number(self.tuning.value)
        parts = [f"{len(self.labels):,} labels", f"{self._goal.name} {value} on the tuning rows"]
        if self.confidence is not None:
            parts.append(f"constraints hold with {100 * self.confidence:g}% confidence")
        if self.switched_off:
            parts.append(f"switched off: {listing(self.switched_off, 5)}")
        return f"<LabelThresholds: {'; '.join(parts)}>"

    def _repr_html_(self) -> str:
        facts = {"labels": f"{len(self.labels):,}", "scores": self._kind}
        if self._goal.constraints:
            facts["constraints"] = listing(self._goal.constraints)
        if self.confidence is not None:
            facts["guarantee"] = f"all hold together, with {100 * self.confidence:g}% confidence"
        if self.switched_off:
            facts["switched off"] = listing(self.switched_off, 30)
        note = "These results are optimistic, because the same rows chose the thresholds."
        return str(as_html([facts, note, *self.tuning.blocks()], "Label thresholds"))
