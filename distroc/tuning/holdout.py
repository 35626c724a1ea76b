"""Splits the rows into those that tune a guaranteed rule, and those that test it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from distroc.data.rows import Rows
from distroc.data.sampling import Sample
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Array
from distroc.rules.rule import Rule, count_rules

_MOST_ROWS = 10**9


class Holdout:
    def __init__(
        self, sample: Sample, shares: Mapping[int, float], seed: int, *, by_class: bool
    ) -> None:
        """`shares` tune, of each class that is tested; or of all rows together, under the key 0."""
        self.sample, self._random = sample, np.random.default_rng([seed, 1])
        weights, sizes = sample.rows.frequencies.copy(), sample.support.round().astype(np.int64)
        classes = np.arange(len(sizes)) // sample.n_segments
        groups = classes if by_class else np.zeros_like(classes)
        is_mixed = not by_class or sample.n_segments > 1
        n_rows = (sizes if is_mixed else weights).sum()
        if (weights != weights.round()).any() or n_rows >= _MOST_ROWS:
            raise InputError(
                Arg("confidence"),
                " counts rows exactly, so sample weights must be whole numbers, and the rows must "
                "add up to less than 10⁹. For other class shares, use ",
                Arg("priors"),
                " instead.",
            )
        draw, aside = self._random.multivariate_hypergeometric, sizes.copy()
        self.tested_shares = np.zeros(classes[-1] + 1)
        for group, share in shares.items():
            strata = np.flatnonzero(groups == group)
            n_aside = int(share * sizes[strata].sum() + 1e-6)
            aside[strata] = draw(sizes[strata], n_aside) if is_mixed else n_aside
            for stratum in strata:
                own = weights[sample.spans[stratum]]
                n_used = min(aside[stratum], int(own.sum()))
                own[:] = draw(own.astype(np.int64), n_used)
                aside[stratum] = aside[stratum] if is_mixed else n_used
            self.tested_shares[classes[strata]] = 1 - aside[strata].sum() / sizes[strata].sum()
        self.known = replace(sample.rows, weights=weights)[weights > 0]
        self._n_tested = (sizes - aside).reshape(-1, sample.n_segments).T
        # The strata's own sizes would tell of the tested rows, so only each group's is used.
        self._totals = aside / (1 - self.tested_shares[classes])

    def tuning_rows(self) -> Rows:
        """Weighted to stand for all."""
        return replace(self.sample, support=self._totals).scaled(self.known)

    def tested(self, rules: list[Rule], tables: Array) -> Array:
        """The rules' tables on the tested rows, given those on all rows."""
        layers = (tables - count_rules(self.known, rules)).reshape(
            *rules[0].space.layered_shape, -1
        )
        # Of large input, rows were set aside that the sample does not hold. Leave as many out.
        for stratum in np.argwhere(layers[0, ..., 0].sum(axis=2) > self._n_tested + 0.5):
            counts = layers[0][tuple(stratum)]
            for at in range(counts.shape[1]):
                own, n = counts[:, at].round().astype(np.int64), self._n_tested[tuple(stratum)]
                counts[:, at] = self._random.multivariate_hypergeometric(own, n)
        return np.asarray(layers.reshape(tables.shape))
