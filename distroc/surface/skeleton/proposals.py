"""Where a skeleton's points come from: the gaps between the ties of a sample of rows."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from distroc.data.kinds import ScoreKind
from distroc.data.sampling import Sample
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.search.ties import find_ties, grow_trees, hop


class Space(ABC):
    """Draws parameters of shape (n_points, n_parameters). Draws may repeat."""

    first: Floats  # the points that every skeleton starts with

    @abstractmethod
    def base(self, n_points: int, random: Generator) -> Floats:
        """Draw points by the method "base"."""

    @abstractmethod
    def tree(self, n_points: int, random: Generator) -> Floats:
        """Draw points by the method "tree"."""

    @abstractmethod
    def vary(self, parents: Floats, random: Generator) -> Floats:
        """Draw a point near each parent."""


def space_of(kind: ScoreKind, sample: Sample) -> Space:
    return Offsets(kind, sample) if kind.has_columns else Thresholds(sample)


def _blend(parents: Floats, random: Generator) -> Floats:
    """Move each parent towards another, or away, since good points lie along such lines."""
    shares = random.uniform(-0.3, 0.7, (len(parents), 1)) * random.random((len(parents), 1))
    return np.asarray(parents + shares * (random.permutation(parents) - parents))


class Offsets(Space):
    """Draws an offset for each class, and converts them to the rule's parameters."""

    def __init__(self, kind: ScoreKind, sample: Sample) -> None:
        self._kind = kind
        self._codes = sample.rows.codes
        self._logs = kind.finite_logs(sample.rows.values)
        self.first = kind.plain(len(sample.sizes))[None]

        # The usual size of log scores, against which a difference counts as rounding or as large.
        sizes = np.abs(self._logs[np.isfinite(self._logs) & (self._logs != 0)])
        self._scale = float(np.quantile(sizes, 0.1)) if sizes.size else 1.0
        if kind.multiplies:
            self._scale = max(self._scale, 1.0)

        starts = np.append(0, sample.sizes.cumsum())
        self._edges, self._gap_proba, self._spans, self._overlaps = find_ties(
            self._logs, starts, sample.shares(), self._scale
        )

    def base(self, n_points: int, random: Generator) -> Floats:
        """Put each point where all of one row's scores tie, nudged so that its true class wins."""
        rows = random.permutation(len(self._codes))[:n_points]
        finite = self._logs[np.isfinite(self._logs)]
        # A zero ties nowhere, so its class gets a weight beyond all ties.
        low = finite.min() if finite.size else 0
        high = finite.max() if finite.size else 0
        offsets = -self._logs[rows].clip(low - self._scale, high + self._scale)
        nudges = 1e-9 * (np.abs(offsets).max(axis=1, keepdims=True) + self._scale)
        on_true_side = np.arange(offsets.shape[1]) == self._codes[rows, None]
        offsets += nudges * (on_true_side + random.random(offsets.shape))
        return self._kind.from_offsets(offsets)

    def tree(self, n_points: int, random: Generator) -> Floats:
        """Draw random spanning trees on the classes, and tie each edge's two classes by a row."""
        uniforms = random.random((n_points, len(self._overlaps), 4))
        offsets = grow_trees(self._edges, self._gap_proba, self._spans, self._overlaps, uniforms)
        return self._kind.from_offsets(offsets)

    def vary(self, parents: Floats, random: Generator) -> Floats:
        offsets = self._kind.offsets(parents)
        n_points = len(offsets)
        blended = random.random((n_points, 1)) < 0.35
        offsets = np.where(blended, _blend(offsets, random), offsets)
        # Up to three times, move one class past some of its ties.
        for move_proba in (np.where(blended, 0.3, 1), 0.4, 0.15):
            uniforms = random.random((n_points, 5))
            moves = hop(offsets, self._edges, self._spans, self._overlaps, uniforms)
            # Classes that are confused with each other may have to move together.
            along = (random.random(offsets.shape) < 0.5) & (random.random((n_points, 1)) < 0.2)
            moves = np.where(along, moves.sum(axis=1, keepdims=True), moves)
            offsets = offsets + moves * (random.random((n_points, 1)) < move_proba)
        return self._kind.from_offsets(offsets)


def cuts_between(values: Floats) -> Floats:
    """Find a finite number in each gap between rising, distinct values, and beyond both ends.

    A cut may equal the value below it, which counts as below.
    """
    finite = values[np.isfinite(values)]
    if not len(finite):
        return np.zeros(1)
    largest = np.finfo(np.float64).max
    pad = finite[-1] / 2 - finite[0] / 2 or 1.0
    with np.errstate(over="ignore"):
        below = max(min(finite[0] - pad, np.nextafter(finite[0], -np.inf)), -largest)
        above = min(finite[-1] + pad, largest)
    middles = finite[:-1] / 2 + finite[1:] / 2
    middles = np.where((finite[:-1] <= middles) & (middles < finite[1:]), middles, finite[:-1])
    return np.concatenate([[below], middles, [above]])


class Thresholds(Space):
    """Draws a marker's thresholds by rank, so that a rising rescaling changes nothing."""

    def __init__(self, sample: Sample) -> None:
        self._cuts = cuts_between(np.unique(sample.rows.values))
        self._width = len(sample.sizes) - 1
        self.first = np.empty((0, self._width))
        self._gaps = self._gap_of(sample.rows.values)
        self._shares = sample.shares()
        self._spans = sample.spans

    def _gap_of(self, values: Floats) -> Ints:
        """Find the number of a cut's gap, or of the first gap above a row's value."""
        return self._cuts.searchsorted(values)

    def _thresholds(self, gaps: Ints) -> Floats:
        return self._cuts.take(np.sort(gaps, axis=1), mode="clip")

    def base(self, n_points: int, random: Generator) -> Floats:
        return self._thresholds(random.integers(len(self._cuts), size=(n_points, self._width)))

    def tree(self, n_points: int, random: Generator) -> Floats:
        """Draw each threshold where its two neighbouring classes overlap."""
        n_gaps = len(self._cuts)
        columns = []
        for lower_rows, upper_rows in pairwise(self._spans):
            lower = np.bincount(self._gaps[lower_rows], self._shares[lower_rows], n_gaps + 1)
            upper = np.bincount(self._gaps[upper_rows], self._shares[upper_rows], n_gaps + 1)
            upper_at_or_below = upper.cumsum()
            lower_at_or_above = lower[::-1].cumsum()[::-1]
            # A row favours the nearest gap that gets it right, by its share of misordered pairs.
            proba = (lower * upper_at_or_below)[:-1] + (upper * lower_at_or_above)[1:]
            # Classes that do not overlap get the gap between them.
            proba[min(self._gaps[lower_rows].max(initial=0), n_gaps - 1)] += 1e-9
            columns.append(random.choice(n_gaps, n_points, p=proba / proba.sum()))
        return self._thresholds(np.stack(columns, axis=1))

    def vary(self, parents: Floats, random: Generator) -> Floats:
        """Move at least one threshold of each parent, by a log-uniform number of gaps."""
        gaps = self._gap_of(parents)
        steps = ((len(self._cuts) + 1) ** random.random(gaps.shape)).astype(int)
        moving = random.random(gaps.shape) < 0.5 / self._width
        moving[np.arange(len(gaps)), random.integers(self._width, size=len(gaps))] = True
        return self._thresholds(gaps + moving * steps * random.choice([-1, 1], gaps.shape))
