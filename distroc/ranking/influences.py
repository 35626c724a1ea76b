"""An AUC's standard error for any number of classes, and for rows that come in groups.

Every AUC here is a mean of placements, so its error is a sum of one influence from each row. Those
add up across classes, across two scores, and within a group (Obuchowski 1997).
"""

import math
from dataclasses import dataclass

import numpy as np

from distroc.data.groups import spread_over_groups
from distroc.data.rows import Rows
from distroc.errors import warn
from distroc.kernels.arrays import Floats, Ints
from distroc.ranking.delong import placements
from distroc.ranking.sorting import Column

_TOO_FEW = "the interval is NaN, because it needs each class in more than one row, and group."


@dataclass(frozen=True)
class StandardError:
    value: float
    freedom: float  # the degrees of freedom of `value`
    n_units: int  # the fewest groups, or rows if there are no groups, that any class has


def auc_with_influences(rows: Rows, multi_class: str) -> tuple[float, Floats]:
    """Return the AUC, or its mean over the classes, and each row's influence on it."""
    codes = rows.codes.astype(np.intp)
    if rows.values.shape[1] == 1:
        columns = {1: rows.values[:, 0]}
    else:
        present = np.flatnonzero(np.bincount(codes)).tolist()
        columns = {code: rows.values[:, code] for code in present}

    total = 0.0
    influences = np.zeros(len(rows))
    for code, values in columns.items():
        is_positive = codes == code
        # The positives weigh 1 in all, and so do the negatives. "ovo" shares the negatives' weight
        # evenly among their classes, so there each class is a stratum.
        strata = codes if multi_class == "ovo" else is_positive.astype(np.intp)
        stratum_sizes = np.bincount(strata)
        sizes = stratum_sizes[strata]
        n_strata_on_side = np.where(is_positive, 1, np.count_nonzero(stratum_sizes) - 1)
        weights = 1 / (sizes * n_strata_on_side)

        shares = placements(Column(values, is_positive.view(np.uint8), weights))
        total += float(shares[is_positive].mean())
        deviations = shares - np.bincount(strata, shares)[strata] / sizes
        deviations[np.abs(deviations) < 1e-11] = 0  # rounding
        bessel_correction = np.sqrt(sizes / np.maximum(sizes - 1, 1))
        influences += deviations * weights * bessel_correction
    return min(total / len(columns), 1.0), influences / len(columns)


def standard_error(rows: Rows, influences: Floats) -> StandardError:
    """Return the standard error of an estimate on which these rows have these influences."""
    units = rows.groups
    if units is None:
        units = np.arange(len(rows))
    return _summed_by_unit(influences, units, _fewest_units(rows, units))


def unpaired_standard_error(
    rows_a: Rows, rows_b: Rows, influences_a: Floats, influences_b: Floats
) -> StandardError:
    """Return the standard error of the difference between estimates on two sets of rows."""
    if "group" in rows_a.columns:  # a group may have rows in both sets
        keys = np.append(rows_a.columns["group"], rows_b.columns["group"])
        units = np.unique(keys, return_inverse=True)[1]
        units_a, units_b = np.split(units, [len(rows_a)])
        n_units = min(_fewest_units(rows_a, units_a), _fewest_units(rows_b, units_b))
        return _summed_by_unit(np.append(influences_a, -influences_b), units, n_units)

    n_units = min(_fewest_units(rows, np.arange(len(rows))) for rows in (rows_a, rows_b))
    if n_units < 2:
        return _undefined(n_units)
    variance_a = float(influences_a @ influences_a)
    variance_b = float(influences_b @ influences_b)
    variance = variance_a + variance_b
    # Welch's degrees of freedom, as in pROC.
    denominator = variance_a**2 / (len(rows_a) - 1) + variance_b**2 / (len(rows_b) - 1)
    freedom = variance**2 / denominator if denominator else math.inf
    return StandardError(math.sqrt(variance), freedom, n_units)


def _summed_by_unit(influences: Floats, units: Ints, n_units: int) -> StandardError:
    if n_units < 2:
        return _undefined(n_units)
    variance, freedom = spread_over_groups(influences, units)
    return StandardError(math.sqrt(variance), freedom, n_units)


def _undefined(n_units: int) -> StandardError:
    warn(_TOO_FEW)
    return StandardError(math.nan, math.inf, n_units)


def _fewest_units(rows: Rows, units: Ints) -> int:
    """Return the least number of units that have rows of one class."""
    n_classes = int(rows.codes.max()) + 1
    pairs = np.unique(units * n_classes + rows.codes)
    counts = np.bincount(pairs % n_classes)
    return int(counts[counts > 0].min())
