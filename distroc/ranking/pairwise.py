"""`pairwise_auc`: how well each class is told from each other, and the averages of that."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels, label_array
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.errors import LimitError, listing, warn
from distroc.kernels.arrays import Array, Floats
from distroc.kernels.softmax import log_odds
from distroc.limits import MAX_PAIRWISE_CELLS
from distroc.ranking.areas import count_wins, mean_of_known
from distroc.ranking.distributed_sort import Ranking
from distroc.ranking.slice_areas import EachPair
from distroc.ranking.slice_sort import SlicedRanking
from distroc.ranking.sorting import Column
from distroc.ranking.validation import class_columns

if TYPE_CHECKING:
    import xarray as xr


def pairwise_auc(scores: Scores) -> xr.DataArray:
    """Compute the AUC of each class against each other one, exactly and at any size.

    The entry (`true`, `other`) ranks the rows of those two classes by the probability of `true`:
    as given, or the softmax of logits or of negated distances. A marker is ranked as it is, and
    both entries of a pair tell how often the later label has the higher value.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.

    Returns
    -------
    xarray.DataArray
        The AUCs over `true` and `other`, with a NaN diagonal. The dimensions that `scores` has
        from `by` or `dim` come first, and then lazy scores give a lazy result. A pair is NaN in a
        slice that lacks one of its classes.

    See Also
    --------
    vus : One number for all classes at once.
    plot.pairwise_auc : Draw it.

    References
    ----------
    Hand and Till, "A simple generalisation of the area under the ROC curve for multiple class
    classification problems", Machine Learning 45, 2001.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "a", "b", "c"], [1.0, 3.0, 2.0, 4.0], kind="marker")
    >>> dr.pairwise_auc(scores).sel(true="b").values
    array([0.5, nan, 1. ])
    """
    import xarray as xr

    rows = rows_of(scores)
    labels = label_array(rows.labels)
    dimensions = rows.dimensions
    if not dimensions:
        coords = {"true": labels, "other": labels}
        return xr.DataArray(pairwise_matrix(rows), coords, ("true", "other"), "auc")

    dimensions.check_free(["true", "other"])
    n_cells = dimensions.n_slices * len(labels) ** 2
    if n_cells > MAX_PAIRWISE_CELLS:
        raise LimitError(
            f"{dimensions.describe()} and {len(labels):,} classes make {n_cells:,} AUCs, and the "
            f"limit is {MAX_PAIRWISE_CELLS:,}. Use fewer slices, or average over the pairs with "
            "roc_auc_score(multi_class='ovo')."
        )
    extract = partial(probability_columns, rows.kind, rows.one_column, len(labels))
    ranking = SlicedRanking(rows.data, extract, len(labels), dimensions, rows.layout)
    matrices = ranking.summarise(EachPair(len(labels), not rows.kind.has_columns))
    return dimensions.label(matrices, "auc", true=labels, other=labels)


def pairwise_matrix(rows: ScoredRows) -> Floats:
    """Return the AUCs of `pairwise_auc` with the slices pooled, with shape (classes, classes)."""
    warn_of_left_out(rows.labels, rows.class_sizes())
    extract = partial(probability_columns, rows.kind, rows.one_column, len(rows.labels))
    matrix = np.array([wins.against_each() for wins in count_wins(Ranking(rows.data, extract))])
    return EachPair(len(rows.labels), not rows.kind.has_columns).combine(matrix)


def probability_columns(
    kind: ScoreKind, one_column: bool, n_classes: int, rows: Rows
) -> list[Column]:
    """Return a column for each class that ranks the rows as that class's probability does."""
    if not kind.has_columns:
        values = np.broadcast_to(rows.values[:, None], (len(rows), n_classes))
    elif one_column:
        values = rows.values[:, 1:] * [-1, 1]  # 1 - p would round small probabilities together
    else:
        values = rows.values if kind.multiplies else log_odds(kind.logs(rows.values))
    return class_columns(replace(rows, values=values))


def warn_undefined(message: str) -> None:
    from distroc.ranking.undefined import UndefinedAUCWarning

    warn(message, category=UndefinedAUCWarning)


def warn_of_left_out(labels: Labels, sizes: Array) -> None:
    absent = [label for label, size in zip(labels, sizes, strict=True) if size == 0]
    if absent:
        warn_undefined(
            f"no row has the class {listing(absent)}: its AUCs are NaN, and averages leave it out."
        )


def mean_over_pairs(matrix: Floats, sizes: Array, *, weighted: bool) -> float:
    """Return Hand and Till's M, or with `weighted` the mean by the rows of each pair."""
    return _mean(matrix, np.add.outer(sizes, sizes) if weighted else np.ones_like(matrix))


def mean_over_classes(aucs: Floats, sizes: Array, *, weighted: bool) -> float:
    return _mean(aucs, sizes if weighted else np.ones_like(aucs))


def averages(matrix: Floats, sizes: Array, *, against_rest: bool) -> dict[str, float]:
    """Return the macro and weighted means over pairs, and if asked those against the rest."""
    aucs = np.array([_mean(row, sizes) for row in matrix])  # against the rest
    means = {}
    for name, weighted in (("macro", False), ("weighted", True)):
        means[f"ovo_{name}"] = mean_over_pairs(matrix, sizes, weighted=weighted)
        if against_rest:
            means[f"ovr_{name}"] = mean_over_classes(aucs, sizes, weighted=weighted)
    return dict(sorted(means.items()))


def most_confused(matrix: Floats, n_pairs: int) -> list[tuple[int, int, float]]:
    """Return the pairs of classes whose two AUCs have the lowest mean, with that mean."""
    first, second = np.triu_indices(len(matrix), 1)
    aucs = (matrix + matrix.T)[first, second] / 2
    lowest = np.argsort(aucs, kind="stable")[:n_pairs]
    lowest = lowest[~np.isnan(aucs[lowest])]
    return [(int(first[pair]), int(second[pair]), float(aucs[pair])) for pair in lowest]


def _mean(aucs: Floats, weights: Array) -> float:
    return float(mean_of_known(aucs.ravel(), weights.ravel()))
