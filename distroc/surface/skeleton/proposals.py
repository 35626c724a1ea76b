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
    """Draws rules' parameters, over (point, class or boundary). Draws may repeat."""

    first: Floats  # the points that every skeleton starts with

    @abstractmethod
    def base(self, n_points: int, random: Generator) -> Floats: ...

    @abstractmethod
    def tree(self, n_points: int, random: Generator) -> Floats: ...

    @abstractmethod
    def vary(self, parents: Floats, random: Generator) -> Floats:
        """A point near each parent."""


def space_of(kind: ScoreKind, sample: Sample) -> Space:
    return Offsets(kind, sample) if kind.has_columns else Thresholds(sample)


def _blend(parents: Floats, random: Generator) -> Floats:
    """Part of the way towards another parent, or away: good points lie along such lines."""
    shares = random.uniform(-0.3, 0.7, (len(parents), 1)) * random.random((len(parents), 1))
    return np.asarray(parents + shares * (random.permutation(parents) - parents))


class Offsets(Space):
    def __init__(self, kind: ScoreKind, sample: Sample) -> None:
        self._kind, self._codes = kind, sample.rows.codes
        self._logs = kind.finite_logs(sample.rows.values)
        # The usual size of log scores, against which a difference counts as rounding or as large.
        sizes = np.abs(self._logs[np.isfinite(self._logs) & (self._logs != 0)])
        self._scale = max(
            float(np.quantile(sizes, 0.1)) if sizes.size else 1.0, 1.0 * kind.multiplies
        )
        self.first = kind.plain(len(sample.sizes))[None]
        starts = np.append(0, sample.sizes.cumsum())
        self._edges, self._chances, self._spans, self._overlaps = find_ties(
            self._logs, starts, sample.shares(), self._scale
        )

    def base(self, n_points: int, random: Generator) -> Floats:
        rows = random.permutation(len(self._codes))[:n_points]
        finite = self._logs[np.isfinite(self._logs)]
        # A zero ties nowhere, so its class gets a weight beyond all ties.
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        offsets = -self._logs[rows].clip(low - self._scale, high + self._scale)
        nudges = 1e-9 * (np.abs(offsets).max(axis=1, keepdims=True) + self._scale)
        on_true_side = np.arange(offsets.shape[1]) == self._codes[rows, None]
        offsets += nudges * (on_true_side + random.random(offsets.shape))
        return self._kind.from_offsets(offsets)

    def tree(self, n_points: int, random: Generator) -> Floats:
        uniforms = random.random((n_points, len(self._overlaps), 4))
        offsets = grow_trees(self._edges, self._chances, self._spans, self._overlaps, uniforms)
        return self._kind.from_offsets(offsets)

    def vary(self, parents: Floats, random: Generator) -> Floats:
        offsets = self._kind.offsets(parents)
        n_points = len(offsets)
        blended = random.random((n_points, 1)) < 0.35
        offsets = np.where(blended, _blend(offsets, random), offsets)
        for chance in (np.where(blended, 0.3, 1), 0.4, 0.15):
            uniforms = random.random((n_points, 5))
            moves = hop(offsets, self._edges, self._spans, self._overlaps, uniforms)
            # Classes that are confused with each other may have to move together.
            along = (random.random(offsets.shape) < 0.5) & (random.random((n_points, 1)) < 0.2)
            moves = np.where(along, moves.sum(axis=1, keepdims=True), moves)
            offsets = offsets + moves * (random.random((n_points, 1)) < chance)
        return self._kind.from_offsets(offsets)


def cuts_between(values: Floats) -> Floats:
    """A finite number in each gap between rising, distinct values, and beyond both ends.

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
    """It draws gaps by their number, so that a rising rescaling of the marker changes nothing."""

    def __init__(self, sample: Sample) -> None:
        self._cuts = cuts_between(np.unique(sample.rows.values))
        self._width = len(sample.sizes) - 1
        self.first = np.empty((0, self._width))
        self._gaps, self._shares = self._gap_of(sample.rows.values), sample.shares()
        self._spans = sample.spans

    def _gap_of(self, values: Floats) -> Ints:
        """That of a cut, or the first above a row's value."""
        return self._cuts.searchsorted(values)

    def _thresholds(self, gaps: Ints) -> Floats:
        return self._cuts.take(np.sort(gaps, axis=1), mode="clip")

    def base(self, n_points: int, random: Generator) -> Floats:
        return self._thresholds(random.integers(len(self._cuts), size=(n_points, self._width)))

    def tree(self, n_points: int, random: Generator) -> Floats:
        """The tree is the chain of classes."""
        columns = []
        for lower, upper in pairwise(self._spans):
            low, high = (
                np.bincount(self._gaps[span], self._shares[span], len(self._cuts) + 1)
                for span in (lower, upper)
            )
            chances = (low * high.cumsum())[:-1] + (high * low[::-1].cumsum()[::-1])[1:]
            chances[min(self._gaps[lower].max(initial=0), len(chances) - 1)] += 1e-9
            columns.append(random.choice(len(chances), n_points, p=chances / chances.sum()))
        return self._thresholds(np.stack(columns, axis=1))

    def vary(self, parents: Floats, random: Generator) -> Floats:
        gaps = self._gap_of(parents)
        steps = ((len(self._cuts) + 1) ** random.random(gaps.shape)).astype(int)
        moving = random.random(gaps.shape) < 0.5 / self._width
        moving[np.arange(len(gaps)), random.integers(self._width, size=len(gaps))] = True
        return self._thresholds(gaps + moving * steps * random.choice([-1, 1], gaps.shape))
