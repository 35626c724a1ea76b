"""`LabelEvaluation`: how thresholds for several labels do on some rows."""

from __future__ import annotations

import numpy as np

from distroc.data.deferred import pd
from distroc.display import CLASSES_SHOWN, Block, Table, as_html, number
from distroc.kernels.arrays import Floats
from distroc.multilabel.counts import Counts
from distroc.multilabel.goal import AVERAGED, AVERAGES, LabelGoal


class LabelEvaluation:
    """The results of `LabelThresholds.evaluate`, for each label and on average."""

    def __init__(self, goal: LabelGoal, thresholds: Floats, counts: Counts) -> None:
        self._goal = goal
        self._thresholds = thresholds
        self._counts = counts

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self._counts.n_rows

    @property
    def value(self) -> float:
        """The goal's metric, or the mean cost of a row over all its labels."""
        return self._goal.value(self._counts)

    @property
    def constraints_met(self) -> bool:
        """Whether no label breaks a constraint on these rows."""
        return bool(self._goal.floors_met(self._counts).all())

    @property
    def averages(self) -> dict[str, float]:
        """The macro and micro averages of F1, precision and recall, under keys like `f1_macro`."""
        return {
            f"{measure}_{average}": self._counts.average(measure, average)
            for measure in AVERAGED
            for average in AVERAGES
        }

    @property
    def by_label(self) -> pd.DataFrame:
        """Each label's threshold, counts and measures. A measure with no rows to count is NaN."""
        counts = self._counts
        columns = {
            "threshold": self._thresholds,
            "positives": counts.positives,
            "hits": counts.hits,
            "false_alarms": counts.false_alarms,
            "misses": counts.misses,
            **{name: counts.measure(name) for name in ("precision", "recall", "specificity", "f1")},
        }
        if self._goal.constraints:
            columns["constraints_met"] = self._goal.floors_met(counts)
        return pd.DataFrame(columns, index=pd.Index(self._goal.labels, name="label"))

    def blocks(self, most: int = CLASSES_SHOWN) -> list[Block]:
        """Describe the results, with a table of at most so many labels."""
        counts = self._counts
        labels = self._goal.labels
        facts = {"rows": f"{self.n_rows:,}", self._goal.name: number(self.value)}
        if self._goal.constraints:
            n_met = self._goal.floors_met(counts).sum()
            facts["constraints"] = f"met by {n_met:,} of {len(labels):,} labels"
        averages = [["average", *AVERAGED]]
        for average in AVERAGES:
            averages.append([average, *(number(counts.average(m, average)) for m in AVERAGED)])
        measures = [counts.measure(name) for name in AVERAGED]
        rows: list[list[object]] = [["label", "threshold", "positives", *AVERAGED]]
        for at, label in enumerate(labels[:most]):
            threshold = "off" if np.isinf(self._thresholds[at]) else number(self._thresholds[at])
            values = [number(measure[at]) for measure in measures]
            rows.append([label, threshold, f"{counts.positives[at]:,}", *values])

        blocks: list[Block] = [facts, Table(averages), Table(rows)]
        if len(labels) > most:
            blocks.append(f"Only the first {most} of {len(labels):,} labels are shown.")
        n_absent = np.count_nonzero(counts.positives == 0)
        if n_absent:
            blocks.append(f"Macro averages leave out {n_absent:,} label(s) with no positive row.")
        return blocks

    def __repr__(self) -> str:
        values = {self._goal.name: self.value}
        values |= {name: self.averages[name] for name in ("f1_macro", "f1_micro")}
        parts = [", ".join(f"{name} {number(value)}" for name, value in values.items())]
        if self._goal.constraints:
            n_missed = np.count_nonzero(~self._goal.floors_met(self._counts))
            parts.append(f"{n_missed:,} label(s) miss a constraint")
        return f"<LabelEvaluation of {self.n_rows:,} rows: {'; '.join(parts)}>"

    def _repr_html_(self) -> str:
        return str(as_html(self.blocks(), "Evaluation of label thresholds"))
