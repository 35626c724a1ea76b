"""Splits the rows into those that tune a guaranteed rule, and those that test it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from distroc.data.rows import Rows
from distroc.data.sampling import Sample, merged
from distroc.goals.confusion import ratio
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.rules.rule import Rule, count_rules
from distroc.tuning.claims import has_uneven_draws
from distroc.tuning.recipe import Recipe


@dataclass(frozen=True)
class Holdout:
    """The rows that tune. All other rows test."""

    drawn: Rows  # the tuning rows, each weighted by how many times it was drawn
    tuning_rows: Rows  # the same, weighted to stand for all rows
    test_fractions: Floats  # by class
    n_tested: Ints  # by segment and class
    seed: int
    weighted_test_rows: Rows | None = None  # under sampling weights, which no table can stand for

    def test_tables(self, rules: list[Rule], tables: Array) -> Array:
        """Return the rules' tables on the test rows, given their tables on all rows."""
        if self.weighted_test_rows is not None:
            return count_rules(self.weighted_test_rows, rules)
        tested = tables - count_rules(self.drawn, rules)
        counts = tested[0]
        # Of large input, more rows were set aside for tuning than the sample holds. As many of
        # the others are left out at random, so that the test sees the classes in their shares.
        random = np.random.default_rng([self.seed, 1])
        has_too_many = counts[..., 0].sum(axis=2) > self.n_tested + 0.5
        for segment, true in np.argwhere(has_too_many):
            for by_action in counts[segment, true].T:
                whole = by_action.round().astype(np.int64)
                n_tested = self.n_tested[segment, true]
                by_action[:] = random.multivariate_hypergeometric(whole, n_tested)
        return np.asarray(tested)


def split_rows(
    recipe: Recipe, sample: Sample, tuning_fractions: Mapping[int | None, float]
) -> Holdout:
    """Set rows aside for tuning, at random. A row of frequency 3 counts as three rows.

    `tuning_fractions` has the share for each class that is tested, and the other classes tune
    with all their rows. If all classes are tested together, it has their share under `None`.
    """
    # The rows are sorted by their content, so that their order has no say. A seed that stayed the
    # same would then always draw the same ranks, so the content goes into the seed too.
    is_weighted = has_uneven_draws(recipe, sample)
    rows = _as_draws(recipe, sample.rows) if is_weighted else recipe.tuning_rows(sample.rows)
    seed = zlib.crc32(np.ascontiguousarray(rows.values).data, recipe.seed % 2**32)
    draw = np.random.default_rng(seed).multivariate_hypergeometric

    stratum_of_row = sample.strata(rows)
    sizes = sample.sizes if is_weighted else sample.support.round().astype(np.int64)
    class_of_stratum = np.arange(len(sizes)) // sample.n_segments
    weights = rows.frequencies.round().astype(np.int64)
    n_aside = sizes.copy()
    test_fractions = np.zeros(len(recipe.goal.labels))
    for true, fraction in tuning_fractions.items():
        strata = np.flatnonzero(np.ones_like(sizes) if true is None else class_of_stratum == true)
        n_tuning = int(fraction * sizes[strata].sum() + 1e-6)
        n_aside[strata] = draw(sizes[strata], n_tuning)
        for stratum in strata:
            is_member = stratum_of_row == stratum
            n_drawn = min(n_aside[stratum], weights[is_member].sum())
            weights[is_member] = draw(weights[is_member], n_drawn)
            if len(strata) == 1:
                n_aside[stratum] = n_drawn  # no shares must be kept, so all other rows can test
        test_fractions[class_of_stratum[strata]] = 1 - n_aside[strata].sum() / sizes[strata].sum()

    drawn = replace(rows, weights=weights.astype(np.float64))[weights > 0]
    n_tested = (sizes - n_aside).reshape(-1, sample.n_segments).T
    if is_weighted:
        scales = drawn.columns["weight"] / (1 - test_fractions[drawn.codes])
        tuning_rows = replace(drawn, weights=drawn.frequencies * scales)
        n_left = rows.frequencies.astype(np.int64) - weights
        test_rows = rows[np.arange(len(rows)).repeat(n_left)]
        test_rows = replace(test_rows, weights=test_rows.columns["weight"])
        return Holdout(drawn, tuning_rows, test_fractions, n_tested, seed, test_rows)

    # The strata's true sizes would tell of the test rows, so they are estimated from the others.
    estimated_sizes = ratio(n_aside, 1 - test_fractions[class_of_stratum])
    tuning_rows = replace(sample, support=estimated_sizes).scaled(drawn)
    return Holdout(drawn, tuning_rows, test_fractions, n_tested, seed)


def _as_draws(recipe: Recipe, rows: Rows) -> Rows:
    """Merge equal rows and count them. Their sampling weights move to the column "weight"."""
    unweighted = replace(recipe.needed(rows), weights=None)
    return merged(unweighted.with_columns(weight=rows.frequencies))
