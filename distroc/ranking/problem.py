"""The arguments that `roc_auc_score` and `average_precision_score` share, read in one way."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distroc.data.alignment import RowLayout, align, align_multilabel
from distroc.data.columns import select_columns
from distroc.data.containers import ScoreColumns, as_table
from distroc.data.labels import Label, Labels, label_array
from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.data.slices import Slicer, find_slices
from distroc.errors import InputError, check_choice, listing
from distroc.ranking import validation
from distroc.ranking.distributed_sort import Extract
from distroc.ranking.row_areas import mean_over_rows
from distroc.ranking.slice_sort import SlicedRanking, SliceStatistic
from distroc.ranking.validation import RankingInput


@dataclass(frozen=True)
class Problem:
    """Checked rows, and how the results of their columns are averaged."""

    kind: str  # "binary", "multilabel", "ovr" or "ovo"
    rows: Rows | Shards
    labels: Labels = ()  # of the columns, if there are several
    average: str | None = "macro"

    @property
    def is_multiclass(self) -> bool:
        return self.kind in ("ovr", "ovo")

    @property
    def n_columns(self) -> int:
        return max(len(self.labels), 1)

    @property
    def extract(self) -> Extract:
        if self.average == "micro":
            return validation.pooled_column
        return validation.class_columns if self.is_multiclass else validation.label_columns


@dataclass(frozen=True)
class Request:
    """A call's aligned input, and the slices that it asks for."""

    given: RankingInput
    truth: ScoreColumns
    layout: RowLayout | None  # None without `by` and `dim`

    @classmethod
    def read(
        cls,
        y_true: Any,
        y_score: Any,
        *,
        average: str | None,
        sample_weight: Any,
        labels: Iterable[Label] | None,
        by: Any,
        dim: str | Iterable[str] | None,
        missing: str,
    ) -> "Request":
        check_choice("missing", missing, ("raise", "drop"))
        if average is not None:
            check_choice("average", average, ("macro", "weighted", "micro", "samples"))
        if by is None and dim is None:
            layout = None
            aligned = align_multilabel(y_true, y_score, sample_weight)
            slicer = Slicer()
            keys: dict[str, Any] = {}
        else:
            layout, aligned = align(
                y_true=y_true, y_score=y_score, sample_weight=sample_weight, dim=dim
            )
            if dim is None:
                _check_not_tables(layout, y_true, y_score)
            slicer, keys = find_slices(by, layout)
        y_true, y_score, sample_weight = aligned
        truth = as_table(y_true, "y_true")
        table = as_table(y_score, rows_like=y_true)
        target = truth.data if truth.n_columns > 1 else truth.column()
        if dim is not None and labels is None:
            validation.check_columns_are_classes(target, table)
        given = RankingInput(target, table, sample_weight, "y_score", missing, slicer, keys)
        return cls(given, truth, layout)

    @property
    def is_sliced(self) -> bool:
        return self.layout is not None

    @property
    def is_multilabel(self) -> bool:
        return self.truth.n_columns > 1

    def multilabel_problem(self, average: str | None) -> Problem:
        """Pair each 0/1 column of the truth with its column of scores."""
        truth = self.truth
        table = self.given.table
        if truth.n_columns != table.n_columns:
            raise InputError(
                f"y_true has {truth.n_columns} columns and y_score has {table.n_columns}. Give a "
                "score for each label."
            )
        if truth.names and table.names:
            columns = select_columns(table.names, tuple(truth.names), by_position=True)
            table = table if columns is None else table.take(columns)
        rows = replace(self.given, table=table).to_rows(validation.indicators)
        return Problem("multilabel", rows, tuple(truth.names or range(truth.n_columns)), average)

    def of_each_slice(self, problem: Problem, statistic: SliceStatistic, name: str) -> Any:
        """Return a DataArray over the dimensions, and over `label` if there is no average."""
        assert self.layout is not None
        dimensions = self.given.slicer.dimensions
        if problem.average == "samples":
            means = mean_over_rows(problem.rows, dimensions.n_slices, statistic.of_slices)
            return dimensions.label(means[:, 0], name)
        coords = {"label": label_array(problem.labels)} if problem.average is None else {}
        dimensions.check_free(coords)
        ranking = SlicedRanking(
            problem.rows, problem.extract, problem.n_columns, dimensions, self.layout
        )
        return dimensions.label(ranking.summarise(statistic), name, **coords)


def _check_not_tables(layout: RowLayout, y_true: Any, y_score: Any) -> None:
    """Refuse two DataArrays that would be multilabel without `by`, and are flattened with it."""
    if len(layout.sizes) == np.ndim(y_true) == np.ndim(y_score) == 2:
        dims = list(layout.sizes)
        raise InputError(
            f"y_true and y_score both lie along {listing(dims)}, so it is unclear what a row is. "
            f"If each cell is one, add dim={dims}. If they are multilabel, rename the dimension "
            "of the labels to 'label'."
        )
