"""`Scores`: true labels and a classifier's outputs, checked once."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from distroc.data import plausibility, summary
from distroc.data.alignment import align
from distroc.data.classes import arrange_columns, find_segments, read_truth
from distroc.data.columns import (
    are_named,
)
from distroc.data.containers import (
    as_column,
    as_table,
    library_of,
)
from distroc.data.deferred import shards_class
from distroc.data.kinds import as_kind
from distroc.data.labels import (
    Label,
    states_order,
)
from distroc.data.rows import RowFormat, Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.slices import find_slices
from distroc.display import CLASSES_SHOWN, as_html, by_class, cut_short, number
from distroc.errors import Arg, InputError, check_choice, listing, warn
from distroc.parallel import is_lazy

WEIGHT_TYPES = ("sampling", "frequency")


class Scores:
    """True labels and a classifier's outputs for them: the input of every analysis.

    Input in memory is checked and copied now. Dask input stays lazy, and is checked when a result
    is computed. Without `labels`, one pass finds them, and a few shards show the columns' order.

    Rows are paired by position. But pandas indexes that hold the same labels in another order are
    aligned, and xarray objects are aligned by their coordinates and flattened.

    Parameters
    ----------
    y_true : array-like of shape (N,) or (N, C)
        The true class of each row, or one-hot columns: a list, or a NumPy, pandas, polars, xarray
        or Dask object.
    y_score : array-like of shape (N, C) or (N,)
        A column per class, or for each row a list of ``{"label": …, "score": …}`` records. Names
        are matched to classes, bare or inside one shared pattern such as `p_cat`. Unnamed columns
        stand for `labels`. N values are a marker, or score the second of two labels.
    labels : sequence, optional
        The classes, in order. By default they are those in `y_true`: in the order of the named
        columns, else sorted. Unnamed columns or a marker that clearly follow another order are
        refused, unless you give this one.
    kind : {"probability", "logit", "distance", "marker"}
        What the scores are. It is never guessed.
    sample_weight : array-like of shape (N,), optional
        How much each row counts.
    weight_type : {"sampling", "frequency"}
        What the weights mean for intervals, tests and guarantees. With `"sampling"`, each row is
        one draw, whatever its weight. With `"frequency"`, a row of weight 3 is three draws.
    missing : {"raise", "drop"}
        What to do with rows that lack a label, a score, or their weight, segment, amount or key.
    segment : array-like of shape (N,), optional
        Each row's part of the population, such as a site, for constraints and results in each.
    amount : array-like of shape (N,), optional
        What is at stake in each row, for a goal with `amount_costs`.
    by : frame, named Series or mapping of names to columns, optional
        Keys such as the day or the fold. Each becomes a dimension of AUCs and surfaces, with its
        sorted values as coordinates. One combination of them is a *slice*. Tuning pools the
        slices. For xarray input, it may also name coordinates of `y_true`.
    dim : str or sequence of str, optional
        For xarray input: the dimensions along which the rows of one slice lie. The other
        dimensions of `y_true` are kept, like the keys of `by`. The classes lie along the one
        dimension that only `y_score` has, and weights are broadcast.

    See Also
    --------
    read_scores : The same from a file.
    optimize : Find the rule to ship.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.Scores(["cat", "dog", "dog"], [[0.8, 0.2], [0.3, 0.7], [0.4, 0.6]])
    <Scores: 3 rows of kind 'probability'; classes 'cat', 'dog'>
    """

    def __init__(
        self,
        y_true: Any,
        y_score: Any,
        *,
        labels: Iterable[Label] | None = None,
        kind: str = "probability",
        sample_weight: Any = None,
        weight_type: str = "sampling",
        missing: str = "raise",
        segment: Any = None,
        amount: Any = None,
        by: Any = None,
        dim: str | Iterable[str] | None = None,
    ) -> None:
        score_kind = as_kind(kind)
        check_choice("weight_type", weight_type, WEIGHT_TYPES)
        check_choice("missing", missing, ("raise", "drop"))

        if library_of(y_true) == "scipy":
            raise InputError(
                "y_true is a sparse matrix. If a row can have several labels, use "
                "optimize_thresholds. For one-hot truth, give y_true.toarray()."
            )

        # Line up all columns. Each optional one has a reader of its name in `readers.READERS`.
        optional = {"sample_weight": sample_weight, "segment": segment, "amount": amount}
        given = {name: column for name, column in optional.items() if column is not None}
        layout, (y_true, y_score, *aligned) = align(
            y_true=y_true, y_score=y_score, **given, dim=dim
        )
        columns = {
            name: as_column(column, name) for name, column in zip(given, aligned, strict=True)
        }
        table = as_table(y_score, rows_like=y_true)
        try:
            truth = as_table(y_true, "y_true")
        except InputError as error:
            hint = " If a row can have several labels, use optimize_thresholds."
            raise InputError(error, hint) from None
        slicer, key_columns = find_slices(by, layout)

        # Find the classes, and which column scores each.
        segments = () if segment is None else find_segments(columns["segment"])
        classes, target, empty_classes = read_truth(truth, table, labels, score_kind)
        is_named = score_kind.has_columns and are_named(table.names, classes)
        table = arrange_columns(table, classes, score_kind, by_position=True)
        one_column = table.n_columns == 1
        has_names = not one_column and all(isinstance(name, str) for name in table.names or ())

        # Convert the rows: now, or else in the tasks that read them.
        row_format = RowFormat(
            classes,
            score_kind,
            table.names,
            missing == "drop",
            segments,
            slicer=slicer if key_columns else None,
        )
        convert = row_format.convert if is_named else partial(_convert_unnamed, row_format)
        columns = {"y_true": target, "y_score": table.data, **columns, **key_columns}
        if any(map(is_lazy, columns.values())):
            rows = None
            support = None
            shards = shards_class().of_dask(convert, len(classes), **columns)
        else:
            rows = convert(**columns)
            support = summary.count_support(rows, len(classes))
            summary.report_size(len(target), len(rows), support.sum())
            shards = shards_class().of_memory(rows, len(classes))

        self._rows = ScoredRows(
            labels=classes,
            kind=score_kind,
            weighted=sample_weight is not None,
            one_column=one_column,
            shards=shards,
            memory=rows,
            support=support,
            n_read=0 if rows is None else len(target),
            segments=segments,
            score_columns=tuple(table.names or ()) if has_names else (),
            further={name: name for name in given if name != "sample_weight"},
            has_sampling_weights=sample_weight is not None and weight_type == "sampling",
            has_stated_order=states_order(labels),
            layout=layout,
            dimensions=slicer.dimensions,
        )
        if empty_classes:
            _check_empty_classes(self._rows, empty_classes)
        if labels is None:
            self._rows.doubt_order(is_named=is_named)

    @property
    def labels(self) -> list[Label]:
        """The classes, in column order."""
        return list(self._rows.labels)

    @property
    def kind(self) -> str:
        """What the scores are: `probability`, `logit`, `distance` or `marker`."""
        return self._rows.kind.name

    def persist(self) -> Scores:
        """Read and check the scores once, and keep them in memory: the workers', if any.

        Returns
        -------
        Scores
            Scores whose later passes read no file.

        See Also
        --------
        Surface.persist : The same for counts.
        """
        persisted = copy.copy(self)
        persisted._rows = replace(self._rows, shards=self._rows.shards.persist())
        if self._rows.memory is None:
            persisted._rows.summary()
        return persisted

    def __repr__(self) -> str:
        rows = self._rows
        size = "lazy rows" if rows.memory is None else f"{len(rows.memory):,} rows"
        text = f"{size} of kind {rows.kind!r}"
        if rows.chosen_column:
            text += f" from column {rows.chosen_column!r}"
        if rows.weighted:
            text += ", weighted"
        if rows.further:
            text += ", with " + " and ".join(f"{name}s" for name in rows.further)
        if rows.dimensions:
            text += f", by {rows.dimensions.describe()}"
        return f"<Scores: {text}; classes {listing(rows.labels)}>"

    def _repr_html_(self) -> str:
        rows = self._rows
        size = "lazy" if rows.memory is None else f"{len(rows.memory):,}"
        facts = {"rows": size + (", weighted" if rows.weighted else ""), "kind": rows.kind.name}
        if rows.chosen_column:
            facts["score column"] = rows.chosen_column
        if rows.dimensions:
            facts["dimensions"] = rows.dimensions.describe()
        columns = {} if rows.support is None else {"support": map(number, rows.support)}
        table = by_class(rows.labels[:CLASSES_SHOWN], columns)
        return str(as_html([facts, table, *cut_short(len(rows.labels))], "Scores"))


def rows_of(scores: Scores) -> ScoredRows:
    """Return the inside of a `Scores` object, and refuse anything else."""
    if not isinstance(scores, Scores):
        raise InputError(
            f"scores is a {type(scores).__name__}. Give distroc.Scores(y_true, y_score), or the "
            "result of distroc.read_scores."
        )
    return scores._rows


def _convert_unnamed(row_format: RowFormat, y_true: Any, y_score: Any, **columns: Any) -> Rows:
    """Convert rows whose score columns stand for the classes only by their positions."""
    rows = row_format.convert(y_true, y_score, **columns)
    one_column = y_score.ndim == 1 or y_score.shape[1] == 1
    sample = plausibility.thinned(rows)
    plausibility.check_unnamed(sample, row_format.labels, row_format.kind, one_column=one_column)
    return rows


def _check_empty_classes(scored: ScoredRows, empty: list[int]) -> None:
    """Refuse the columns of classes without rows if they hold no scores, and else warn."""
    rows = scored.probe()
    if rows is not None:
        plausibility.check_empty_classes(rows, scored.labels, scored.kind, empty)
    names = [scored.labels[code] for code in empty]
    warn(
        f"no row has the class of the column {listing(names)}, which "
        "is taken as a class with no rows. List the classes in ",
        Arg("labels"),
        " to confirm that, or to leave the column out.",
    )
