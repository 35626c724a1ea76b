"""The features that the solver sees: standardised inputs, or random sigmoid units of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distroc.classifiers.moments import Moments, total
from distroc.kernels.arrays import Array, Floats, Ints

_TILE_CELLS = 2**20
_STRIP_ROWS = 512
_LEAST_TILE_ROWS = 1024  # below, merging tiles would take longer than multiplying them


@dataclass(frozen=True)
class Projection:
    mean: Floats
    scale: Floats
    weights: Floats | None = None  # over (feature, unit); None for no units
    bias: Floats | None = None

    @classmethod
    def identity(cls, n_features: int) -> "Projection":
        return cls(np.zeros(n_features), np.ones(n_features))

    @classmethod
    def standardising(cls, moments: Moments) -> "Projection":
        """A feature that is constant, but for rounding, is only centred."""
        deviation = np.sqrt(moments.covariance)
        return cls(moments.mean, np.where(deviation > 1e-15 * np.abs(moments.mean), deviation, 1))

    def with_units(self, n_hidden: int | None, seed: int) -> "Projection":
        """A unit does not depend on how many follow it, so smaller projections are nested."""
        if n_hidden is None:
            return self
        draws = np.random.default_rng(seed).normal(size=(n_hidden, len(self.mean) + 1)).T
        weights = draws[:-1] / math.sqrt(len(self.mean))  # gives a unit's input a spread near 1
        return Projection(self.mean, self.scale, np.ascontiguousarray(weights), draws[-1].copy())

    @property
    def width(self) -> int:
        return len(self.mean if self.bias is None else self.bias)

    def __call__(self, features: Array) -> Floats:
        return self._units(self._standardised(features), np.zeros(self.width))

    def _standardised(self, features: Array) -> Floats:
        inputs: Floats = np.subtract(features, self.mean, dtype=np.float64, order="C")
        inputs /= self.scale
        return inputs

    def _units(self, inputs: Floats, origin: Floats) -> Floats:
        """Counted from an origin."""
        from distroc.kernels.sigmoid import sigmoid_in_place

        if self.weights is None or self.bias is None:
            return inputs - origin
        units: Floats = inputs @ self.weights
        sigmoid_in_place(units, self.bias, origin)
        return units

    def _tiles(self, n_rows: int) -> Iterator[slice]:
        # Raw features are not cut into strips, so their whole tile should fit the cache.
        cells = _TILE_CELLS // 32 if self.weights is None else _TILE_CELLS
        step = max(cells // max(self.width, len(self.mean)), _LEAST_TILE_ROWS)
        return (slice(start, start + step) for start in range(0, n_rows, step))

    def moments(
        self, features: Array, rows: Ints, weights: Floats | None, *, diagonal: bool = False
    ) -> Moments:
        """Of some of the rows, a tile at a time, so that all their projections never exist."""

        def of_tile(tile: Ints) -> Moments:
            inputs = self._standardised(
                features.take(tile, axis=0) if features.flags.c_contiguous else features[tile]
            )
            if self.weights is None or weights is not None:
                table = self._units(inputs, origin)
                return Moments.of(
                    table, None if weights is None else weights[tile], diagonal=diagonal
                )
            return self._sum_strips(inputs, origin)

        # Raw features may be huge beside their spread. Counted from one row, they are not.
        origin = self(features[rows[:1]])[0]
        return total(of_tile(rows[tile]) for tile in self._tiles(len(rows))).shifted(origin)

    def _sum_strips(self, inputs: Floats, origin: Floats) -> Moments:
        """Strips fit the cache. They are centred on a sample's mean, which spares each a pass."""
        near = self._units(inputs[:: len(inputs) // 32 + 1], origin).mean(axis=0)
        step, centre = max(_STRIP_ROWS, self.width), origin + near
        sums, scatter, ones = np.zeros(self.width), np.zeros((self.width,) * 2), np.ones(step)
        for start in range(0, len(inputs), step):
            strip = self._units(inputs[start : start + step], centre)
            sums += ones[: len(strip)] @ strip
            scatter += strip.T @ strip
        mean = sums / len(inputs)
        scatter -= np.outer(mean, mean) * len(inputs)
        return Moments(float(len(inputs)), near + mean, scatter)

    def scores(self, features: Array, coefficients: Floats, intercepts: Floats) -> Floats:
        """Over (row, model). Models with fewer coefficients use the first units."""
        scores = np.empty((len(features), len(coefficients)))
        for tile in self._tiles(len(features)):
            scores[tile] = self(features[tile])[:, : coefficients.shape[1]] @ coefficients.T
        scores += intercepts
        return scores
