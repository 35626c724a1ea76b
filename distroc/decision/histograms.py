"""Histograms of scores, whose bins show no single row and do not depend on rounding.

A row's *lead* is the log of its highest probability over its second highest.
"""

from dataclasses import dataclass

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.softmax import centred

MIN_ROWS = 10  # No smaller group of rows is described.
# Probabilities with two decimals still show whether a lead is below the first of these, and
# those with four decimals whether it is below the second.
SHORT_LEAD = 2.7
MEDIUM_LEAD = 7.2

_DECILES = np.arange(1, 10) / 10
_GRID_OFFSET = (3 - 5**0.5) / 2  # It is irrational, so that no round value lies on an edge.
_LARGEST = 1e290


@dataclass(frozen=True)
class Ranking:
    """Each row's two likeliest classes and its lead, as arrays of shape (n_rows,)."""

    likeliest: Ints
    runner_up: Ints
    lead: Floats

    @classmethod
    def of(cls, kind: ScoreKind, values: Floats) -> "Ranking":
        """Rank the classes of each row. A marker has no ranking, and is its own lead."""
        if not kind.has_columns:
            first_class = np.zeros(len(values), int)
            return cls(first_class, first_class, values)
        if kind.multiplies:
            values = values.clip(min=0)
        logs = centred(kind.finite_logs(values))
        likeliest = logs.argmax(axis=1)
        logs[np.arange(len(logs)), likeliest] = -np.inf
        return cls(likeliest, logs.argmax(axis=1), -logs.max(axis=1))

    def extremes(self, n_classes: int) -> Floats:
        """Find the longest finite lead and the longest lead, by likeliest class.

        The result has the shape (2, n_classes). Those of several shards merge by their maximum.
        """
        longest = np.zeros((2, n_classes))
        np.maximum.at(longest[0], self.likeliest, np.where(self.lead < np.inf, self.lead, 0))
        np.maximum.at(longest[1], self.likeliest, self.lead)
        return longest


def longest_reliable_lead(kind: ScoreKind, extremes: Floats) -> float:
    """Find the lead above which rounding blurs the scores, or infinity if it does not.

    Rounding turns small probabilities into 0, and so long leads into infinite ones. The longest
    finite lead then shows the unit of rounding. Probabilities of about five units are reliable.
    """
    longest_finite, longest = extremes
    is_rounded = longest == np.inf
    if not kind.has_columns or not is_rounded.any():
        return np.inf
    # The lower median suits a lone column too, which may be rounded near 1 and exact near 0.
    lead_of_one_unit = np.quantile(longest_finite[is_rounded], 0.5, method="lower")
    reliable = np.round(lead_of_one_unit - np.log(5))  # A whole number repeats no row's lead.
    return float(max(reliable, SHORT_LEAD))


def bin_edges(values: Floats, weights: Floats, draws: Floats) -> Floats:
    """Choose rising edges near the weighted deciles, from which no row's value can be read.

    All arguments have the shape (n_rows,). `draws` says how many observations each row holds.
    Every bin holds at least `MIN_ROWS` of them, but the last may be empty.
    """
    deciles = np.quantile(values, _DECILES, weights=weights, method="inverted_cdf")
    order = np.argsort(values)
    rising = values[order]
    n_below = np.append(0, draws[order].cumsum())

    edges = []
    n_binned = 0
    for decile in np.unique(deciles[np.abs(deciles) < _LARGEST]):
        step = _grid_step(decile, rising, n_below)
        edge = (np.floor(decile / step - _GRID_OFFSET) + 1 + _GRID_OFFSET) * step
        n_left = n_below[rising.searchsorted(edge, side="right")]
        n_right = n_below[-1] - n_left
        if n_left - n_binned >= MIN_ROWS and (n_right >= MIN_ROWS or n_right == 0):
            edges.append(edge)
            n_binned = n_left
    return np.array(edges, np.float64)


def _grid_step(value: float, rising: Floats, n_below: Floats) -> float:
    """Choose a power of two that is about as wide as a group of rows beside this value."""
    group = max(MIN_ROWS, n_below[-1] / 40)
    tolerance = 1e-6 * abs(value) + 1e-12  # Values this close are tied, but for rounding.
    ties_start, ties_end = n_below[rising.searchsorted([value - tolerance, value + tolerance])]
    widths = []
    if ties_start >= group:
        widths.append(value - rising[n_below.searchsorted(ties_start - group, side="right") - 1])
    if ties_end + group <= n_below[-1]:
        widths.append(rising[n_below.searchsorted(ties_end + group) - 1] - value)
    width = min((width for width in widths if width < _LARGEST), default=abs(value) or 1)
    return float(2 ** np.floor(np.log2(width)))


def lead_edges(kind: ScoreKind, lead: Floats, weights: Floats, draws: Floats) -> Floats:
    """Choose edges for the leads, of which some outlast rounding however confident the model."""
    edges = bin_edges(lead, weights, draws)
    if not kind.has_columns:
        return edges
    fixed = np.array([SHORT_LEAD, MEDIUM_LEAD])
    return np.concatenate([fixed[fixed < edges.min(initial=np.inf)], edges])


def crosstab(weights: Floats | None, *axes: tuple[Ints, int]) -> Floats:
    """Sum the weights in each cell. An axis is each row's index along it, and its length."""
    indices, shape = zip(*axes, strict=True)
    cells = np.ravel_multi_index(indices, shape)
    return np.bincount(cells, weights, np.prod(shape)).astype(np.float64).reshape(shape)


def binned(values: Floats, edges: Floats) -> tuple[Ints, int]:
    """Make an axis for `crosstab` from the bins of some values."""
    return edges.searchsorted(values), len(edges) + 1


def merge_long_leads(table: Floats, edges: Floats, reliable_lead: float) -> Floats:
    """Merge the bins along the last axis that rounding cannot keep apart."""
    n_reliable = (edges <= reliable_lead).sum()
    return np.add.reduceat(table, np.arange(n_reliable + 1), axis=-1)


def as_shares(counts: Floats) -> Floats:
    """Divide counts by their total, unless that is 0."""
    return np.asarray(counts / (counts.sum() or 1))


def in_halves(table: Floats) -> Floats:
    """Merge the bins along the last axis into a lower and an upper half."""
    return np.add.reduceat(table, sorted({0, table.shape[-1] // 2}), axis=-1)


def lies_higher(counts: Floats, expected: Floats) -> bool:
    """Tell whether a histogram's mean bin is above that of the expected shares."""
    return bool(np.arange(len(counts)) @ (as_shares(counts) - expected) > 0)
