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
    """Maps D features x to (x - mean) / scale, and that to sigmoid(x @ weights + bias)."""

    mean: Floats  # (D,)
    scale: Floats  # (D,)
    weights: Floats | None = None  # (D, n_units); None if there are no units
    bias: Floats | None = None  # (n_units,)

    @classmethod
    def identity(cls, n_features: int) -> "Projection":
        return cls(np.zeros(n_features), np.ones(n_features))

    @classmethod
    def standardising(cls, moments: Moments) -> "Projection":
        """Standardise the features. One that is constant, but for rounding, is only centred."""
        deviation = np.sqrt(moments.covariance)
        varies = deviation > 1e-15 * np.abs(moments.mean)
        return cls(moments.mean, np.where(varies, deviation, 1))

    def with_units(self, n_hidden: int | None, seed: int) -> "Projection":
        """Add random units. With one seed, fewer units are the first ones of more."""
        if n_hidden is None:
            return self
        draws = np.random.default_rng(seed).normal(size=(n_hidden, len(self.mean) + 1)).T
        weights = draws[:-1] / math.sqrt(len(self.mean))  # gives a unit's input a spread near 1
        return Projection(self.mean, self.scale, np.ascontiguousarray(weights), draws[-1].copy())

    @property
    def width(self) -> int:
        """The number of values that it gives for each row."""
        return len(self.mean if self.bias is None else self.bias)

    def __call__(self, features: Array) -> Floats:
        return self._units(self._standardised(features), np.zeros(self.width))

    def _standardised(self, features: Array) -> Floats:
        inputs: Floats = np.subtract(features, self.mean, dtype=np.float64, order="C")
        inputs /= self.scale
        return inputs

    def _units(self, inputs: Floats, origin: Floats) -> Floats:
        """Return the units' outputs for standardised inputs, minus `origin`."""
        from distroc.kernels.sigmoid import sigmoid_in_place

        if self.weights is None or self.bias is None:
            return inputs - origin
        units: Floats = inputs @ self.weights
        sigmoid_in_place(units, self.bias, origin)
        return units

    def _tiles(self, n_rows: int) -> Iterator[slice]:
        """Cut the rows into tiles, so that the projections of all rows never exist at once."""
        # Raw features are not cut into strips, so their whole tile should fit the cache.
        cells = _TILE_CELLS // 32 if self.weights is None else _TILE_CELLS
        step = max(cells // max(self.width, len(self.mean)), _LEAST_TILE_ROWS)
        return (slice(start, start + step) for start in range(0, n_rows, step))

    def moments(
        self, features: Array, rows: Ints, weights: Floats | None, *, diagonal: bool = False
    ) -> Moments:
        """Return the moments of the projections of the rows that have these indices."""
        # Raw features may be huge beside their spread. Counted from one row, they are not.
        origin = self(features[rows[:1]])[0]

        def of_tile(tile: Ints) -> Moments:
            # `take` is the faster, but would copy all features if they are not stored by rows.
            taken = features.take(tile, axis=0) if features.flags.c_contiguous else features[tile]
            inputs = self._standardised(taken)
            if weights is not None:
                return Moments.of(self._units(inputs, origin), weights[tile], diagonal=diagonal)
            if self.weights is None:
                return Moments.of(self._units(inputs, origin), None, diagonal=diagonal)
            return self._moments_by_strips(inputs, origin)

        tiles = (of_tile(rows[span]) for span in self._tiles(len(rows)))
        return total(tiles).shifted(origin)

    def _moments_by_strips(self, inputs: Floats, origin: Floats) -> Moments:
        """Sum the units of unweighted rows in strips that fit the processor's cache."""
        # The mean of a few rows is near enough to centre all strips, which spares each a pass.
        sample = inputs[:: len(inputs) // 32 + 1]
        rough_mean = self._units(sample, origin).mean(axis=0)
        centre = origin + rough_mean

        step = max(_STRIP_ROWS, self.width)
        ones = np.ones(step)
        sums = np.zeros(self.width)
        scatter = np.zeros((self.width, self.width))
        for start in range(0, len(inputs), step):
            strip = self._units(inputs[start : start + step], centre)
            sums += ones[: len(strip)] @ strip
            scatter += strip.T @ strip
        mean = sums / len(inputs)
        scatter -= np.outer(mean, mean) * len(inputs)
        return Moments(float(len(inputs)), rough_mean + mean, scatter)

    def scores(self, features: Array, coefficients: Floats, intercepts: Floats) -> Floats:
        """Apply linear models to the projected features, and return the shape (N, n_models).

        `coefficients` has a row for each model. If the rows are short, they take the first units.
        """
        n_models, n_units = coefficients.shape
        scores = np.empty((len(features), n_models))
        for tile in self._tiles(len(features)):
            scores[tile] = self(features[tile])[:, :n_units] @ coefficients.T
        scores += intercepts
        return scores
