"""An AUC's standard error for any number of classes, and for rows that come in groups.

Every AUC here is a mean of placements, so its error is a sum of one influence from each row. Those
add up across classes, across two scores, and within a group (Obuchowski 1997).

Weights are sampling weights, unless the rows also have them as the column "copies". Each row then
stands for so many equal rows.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from distroc.data.groups import spread_of_squares, spread_over_groups
from distroc.data.rows import Rows
from distroc.errors import warn
from distroc.kernels.arrays import Floats, Ints
from distroc.ranking.delong import placements
from distroc.ranking.effective_rows import EffectiveRows
from distroc.ranking.sorting import Column, check_range

_TOO_FEW = "the interval is NaN, because it needs each class in more than one row, and group."


@dataclass(frozen=True)
class StandardError:
    value: float
    freedom: float  # the degrees of freedom of `value`
    n_units: float  # the fewest groups, or rows if there are no groups, that any class has
    n_effective: float = math.inf  # what those are worth, if sampling weights are uneven


def auc_with_influences(rows: Rows, multi_class: str) -> tuple[float, Floats]:
    """Return the AUC, or its mean over the classes, and each row's influence on it."""
    codes = rows.codes.astype(np.intp)
    if rows.values.shape[1] == 1:
        columns = {1: rows.values[:, 0]}
    else:
        present = np.flatnonzero(np.bincount(codes)).tolist()
        columns = {code: rows.values[:, code] for code in present}

    frequencies = rows.frequencies
    check_range(np.bincount(codes, frequencies))
    total = 0.0
    influences = np.zeros(len(rows))
    for code, values in columns.items():
        is_positive = codes == code
        # The positives weigh 1 in all, and so do the negatives. "ovo" shares the negatives' weight
        # evenly among their classes, so there each class is a stratum.
        strata = codes if multi_class == "ovo" else is_positive.astype(np.intp)
        stratum_sizes = np.bincount(strata, frequencies)
        sizes = stratum_sizes[strata]
        n_strata_on_side = np.where(is_positive, 1, np.count_nonzero(stratum_sizes) - 1)
        weights = frequencies / (sizes * n_strata_on_side)

        shares = placements(Column(values, is_positive.view(np.uint8), weights))
        total += float(np.average(shares[is_positive], weights=frequencies[is_positive]))
        deviations = shares - np.bincount(strata, shares * frequencies)[strata] / sizes
        deviations[np.abs(deviations) < 1e-11] = 0  # rounding
        if "copies" in rows.columns:
            n_rows = sizes
        else:
            n_rows = sizes**2 / np.bincount(strata, frequencies**2)[strata]
        bessel_correction = np.sqrt(n_rows / np.where(n_rows > 1 + 1e-9, n_rows - 1, 1))
        influences += deviations * weights * bessel_correction
    return min(total / len(columns), 1.0), influences / len(columns)


def standard_error(rows: Rows, influences: Floats) -> StandardError:
    """Return the standard error of an estimate on which these rows have these influences."""
    units = rows.groups
    n_units = _fewest_units(rows, units)
    if n_units < 2:
        return _undefined(n_units)
    if units is not None:
        variance, freedom = spread_over_groups(influences, units)
    elif "copies" in rows.columns:
        has_influence = influences != 0
        copies = rows.frequencies[has_influence]
        variance, freedom = spread_of_squares((influences[has_influence] / copies) ** 2, copies)
    else:
        variance, freedom = spread_over_groups(influences, np.arange(len(rows)))
    return _under_weights(StandardError(math.sqrt(variance), freedom, n_units), rows, units)


def unpaired_standard_error(
    rows_a: Rows, rows_b: Rows, influences_a: Floats, influences_b: Floats
) -> StandardError:
    """Return the standard error of the difference between estimates on two sets of rows."""
    units_a = rows_a.groups
    units_b = rows_b.groups
    n_units = min(_fewest_units(rows_a, units_a), _fewest_units(rows_b, units_b))
    if n_units < 2:
        return _undefined(n_units)
    if units_a is not None:  # a group may have rows in both sets
        keys = np.append(rows_a.columns["group"], rows_b.columns["group"])
        units = np.unique(keys, return_inverse=True)[1]
        variance, freedom = spread_over_groups(np.append(influences_a, -influences_b), units)
    else:
        variance_a, n_rows_a = _variance_and_size(rows_a, influences_a)
        variance_b, n_rows_b = _variance_and_size(rows_b, influences_b)
        variance = variance_a + variance_b
        # Welch's degrees of freedom, as in pROC.
        denominator = variance_a**2 / (n_rows_a - 1) + variance_b**2 / (n_rows_b - 1)
        freedom = variance**2 / denominator if denominator else math.inf
    error = StandardError(math.sqrt(variance), freedom, n_units)
    return _under_weights(_under_weights(error, rows_a, units_a), rows_b, units_b)


def _variance_and_size(rows: Rows, influences: Floats) -> tuple[float, float]:
    """Return the variance of a sum over independent rows, and the number of those."""
    copies = rows.columns.get("copies", np.ones(len(rows)))
    return float(influences @ (influences / copies)), float(copies.sum())


def _undefined(n_units: float) -> StandardError:
    warn(_TOO_FEW)
    return StandardError(math.nan, math.inf, n_units)


def _fewest_units(rows: Rows, groups: Ints | None) -> float:
    """Return the least number of groups, or else of rows, that one class has."""
    if groups is None:
        counts = np.bincount(rows.codes, rows.columns.get("copies"))
    else:
        counts = np.bincount(_merged(rows, groups).codes)
    return float(counts[counts > 0].min())


def _merged(rows: Rows, groups: Ints) -> Rows:
    """Return one row, with no scores, for the weight of each class in each group."""
    n_classes = int(rows.codes.max()) + 1
    pairs, places = np.unique(groups * n_classes + rows.codes, return_inverse=True)
    weights = np.bincount(places, rows.weights).astype(np.float64)
    return Rows(pairs % n_classes, np.empty((len(pairs), 0)), weights)


def _under_weights(error: StandardError, rows: Rows, groups: Ints | None) -> StandardError:
    """Add the effective number of units, if sampling weights differ within a class."""
    if rows.weights is None or "copies" in rows.columns:
        return error
    effective = _effective(rows)
    if not effective.is_uneven:
        return error
    fewest = effective.fewest
    if groups is not None:
        fewest = min(fewest, float(_effective(_merged(rows, groups)).sizes.min()))
    return replace(error, n_effective=min(error.n_effective, fewest))


def _effective(rows: Rows) -> EffectiveRows:
    codes = np.unique(rows.codes, return_inverse=True)[1]  # leaves out the classes without rows
    totals = np.bincount(codes, rows.weights).astype(np.float64)
    return EffectiveRows.of_sampled(replace(rows, codes=codes), totals)
