"""How many plain rows a class's rows are worth under sampling weights."""

from dataclasses import dataclass

import numpy as np

from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays
from distroc.kernels.arrays import Floats


@dataclass(frozen=True)
class EffectiveRows:
    sizes: Floats  # (classes,): Kish's effective number of rows, (Σ w)² / Σ w²
    fewest: float  # one more row could move a class's mean by 1 / (fewest + 1) of its range
    is_uneven: bool  # whether the weights differ within some class

    @classmethod
    def of(cls, scored: ScoredRows) -> "EffectiveRows":
        """Measure rows that have every class. Frequency weights count as numbers of rows."""
        totals = scored.class_sizes()
        if not scored.has_sampling_weights:
            return cls(totals, float(totals.min()), is_uneven=False)
        return cls.of_sampled(scored.shards if scored.memory is None else scored.memory, totals)

    @classmethod
    def of_sampled(cls, rows: Rows | Shards, totals: Floats) -> "EffectiveRows":
        """Measure rows with sampling weights, given the totals of their classes."""
        if isinstance(rows, Rows):
            n_rows, squares = _sums(rows, totals)
        else:
            n_rows, squares = rows.aggregate("squares", _sums, add_arrays, totals).unwrap()
        sizes = 1 / squares
        design_effect = float((n_rows / sizes).max())
        # Where rows are drawn by their score, a class may by chance show none of its few heavy
        # rows. So its next row may be as heavy as another class's are. The design effect limits
        # that, since weights that only differ between the classes hide nothing.
        typical = totals / sizes
        next_weights = np.minimum(typical.max(), typical * design_effect**2)
        return cls(sizes, float((totals / next_weights).min()), design_effect > 1 + 1e-9)


def class_totals(rows: Rows | Shards, n_classes: int) -> Floats:
    """Return the weight of each class, with shape (classes,)."""
    if isinstance(rows, Rows):
        return np.bincount(rows.codes, rows.frequencies, n_classes).astype(np.float64)
    return np.asarray(rows.aggregate("totals", class_totals, add_arrays, n_classes).unwrap())


def _sums(rows: Rows, totals: Floats) -> Floats:
    """Return each class's number of rows that count, and the sum of their squared shares."""
    shares = rows.frequencies / totals[rows.codes]
    return np.array(
        [np.bincount(rows.codes, terms, len(totals)) for terms in (shares > 0, shares**2)]
    )
