"""Tests of whether a batch's histograms differ from a profile's, and of what would explain it.

A histogram has drifted if it differs beyond chance, and also by enough to matter.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distroc.decision.histograms import as_shares, in_halves, merge_long_leads
from distroc.decision.mixture import fit_mixture, measure_misfit
from distroc.decision.profile import (
    MAX_PAIRED_CLASSES,
    PAIR_TABLES,
    Histograms,
    Profile,
    without_detail,
)
from distroc.kernels.arrays import Floats, Ints

FALSE_ALARM_RATE = 0.02  # It holds over all histograms together.
_N_PERMUTATIONS = 1500
_LEAST_DISTANCE = 0.02  # For small changes, chi-square is the population stability index.
_LEAST_FACTOR = 1.5  # One share that surely changes by this factor matters too.
_SURE_TERM = 25  # A term of chi-square, so five standard errors.
_MAX_ROWS = 10**7  # More would tell nothing more.


@dataclass(frozen=True)
class TwoSamples:
    """Whole counts of the tuning rows and of a batch, in the bins that either fills."""

    known: Floats
    new: Floats

    @classmethod
    def of(cls, shares: Floats, n_known: float, counts: Floats) -> TwoSamples:
        """Pair the shares among `n_known` tuning rows with a batch's counts of the same shape."""
        # Weighted counts are mostly rounded up, so that a bin with a light row does not look empty.
        known = np.ceil(shares.ravel() * min(n_known, _MAX_ROWS) - 0.1)
        new = np.round(as_shares(counts).ravel() * min(float(counts.sum()), _MAX_ROWS))
        is_used = known + new > 0
        return cls(known[is_used], new[is_used])

    @property
    def _is_testable(self) -> bool:
        return bool(len(self.known) > 1 and self.known.any() and self.new.any())

    def _terms(self, new: Floats) -> Floats:
        """Compute each bin's term of Pearson's chi-square, for one or many splits of the rows."""
        pooled = self.known + self.new
        fraction = self.new.sum() / pooled.sum()
        return np.asarray((new - pooled * fraction) ** 2 / (pooled * fraction * (1 - fraction)))

    def differ_materially(self) -> bool:
        """Tell whether the samples are far apart overall, or surely far apart in one bin."""
        if not self._is_testable:
            return False
        terms = self._terms(self.new)
        distance = (terms.sum() - (len(terms) - 1)) * (1 / self.new.sum() + 1 / self.known.sum())
        ratios = ((self.new + 0.5) / self.new.sum()) / ((self.known + 0.5) / self.known.sum())
        has_jumped = (terms > _SURE_TERM) & (np.maximum(ratios, 1 / ratios) > _LEAST_FACTOR)
        return bool(distance >= _LEAST_DISTANCE or has_jumped.any())

    def differ_beyond_chance(self, level: float) -> bool:
        """Run a permutation test at this level."""
        if not self._is_testable:
            return False
        permuted = np.random.default_rng(0).multivariate_hypergeometric(
            (self.known + self.new).astype(np.int64), int(self.new.sum()), _N_PERMUTATIONS
        )
        terms = self._terms(np.vstack([self.new, permuted]))
        # The largest term counts twice, so that a change in one bin of many is not drowned.
        statistics = terms.sum(axis=1) + terms.max(axis=1)
        return bool(np.mean(statistics >= statistics[0] * (1 - 1e-9)) <= level)


@dataclass(frozen=True)
class ClassMix:
    """The mixture of the tuning classes that is nearest to a batch."""

    before: Floats  # The class shares in tuning, of shape (n_classes,).
    after: Floats  # The class shares in the batch.
    lead: Floats  # The shares of the leads' bins that the mixture would have.
    fits: bool
    p_value: float  # That of the histogram which the mixture fits worst.

    def has_changed_materially(self) -> bool:
        """Tell whether the shares moved far overall, or one that is not tiny by a large factor."""
        terms = (self.after - self.before) ** 2 / ((self.after + self.before) / 2)
        ratios = self.after / self.before
        has_jumped = (terms > _LEAST_DISTANCE / 4) & (
            np.maximum(ratios, 1 / ratios) > _LEAST_FACTOR
        )
        return bool(terms.sum() >= _LEAST_DISTANCE or has_jumped.any())


@dataclass(frozen=True)
class DriftTest:
    """A profile beside a batch's tables, at a precision that the scores of both have."""

    profile: Profile
    tables: Histograms
    reliable_lead: float

    @cached_property
    def expected(self) -> Histograms:
        """The tuning rows' shares in each histogram that is tested."""
        return self._tested(self.profile.shares)

    @cached_property
    def observed(self) -> Histograms:
        """The batch's counts in each histogram that is tested."""
        return self._tested(without_detail(self.tables, self.profile.rare_classes))

    @cached_property
    def drifted(self) -> set[str]:
        """The names of the histograms that have drifted."""
        return {name for name in self.observed if self.differs_from(self.expected[name], name)}

    def differs_from(self, shares: Floats, name: str) -> bool:
        """Tell whether a histogram of the batch has drifted from these shares."""
        samples = TwoSamples.of(shares, self.profile.n_rows, self.observed[name])
        return samples.differ_materially() and samples.differ_beyond_chance(self._level)

    @property
    def _level(self) -> float:
        """The level of each test, by Bonferroni's correction."""
        return FALSE_ALARM_RATE / len(self.observed)

    @cached_property
    def _pair_table(self) -> str | None:
        """The name of the most detailed table of pairs that rounding has left intact."""
        for name, longest in PAIR_TABLES.items():
            if name in self.profile.shares and longest <= self.reliable_lead:
                return name
        return None

    def _merge_long_leads(self, table: Floats) -> Floats:
        return merge_long_leads(table, self.profile.edges["lead"], self.reliable_lead)

    def _tested(self, tables: Histograms) -> Histograms:
        """Derive the histograms that are tested from the tables that are counted."""
        names = ("range", "segment", "amount", "actions")
        tested = {name: tables[name] for name in names if name in tables}
        tested["likeliest"] = tables["lead"].sum(axis=1)
        # A stored profile may lack "all_leads". It then has no rare classes either.
        all_leads = tables.get("all_leads", tables["lead"].sum(axis=0))
        tested["lead"] = self._merge_long_leads(all_leads)
        tested["halves"] = in_halves(self._merge_long_leads(tables["lead"]))
        if self._pair_table:
            tested["pairs"] = tables[self._pair_table]
        return tested

    def better_order(self) -> Ints | None:
        """Find an order of the columns under which the scores would not have drifted."""
        n_classes = len(self.tables["lead"])
        if n_classes > MAX_PAIRED_CLASSES:
            return None
        no_pairs = np.zeros((n_classes, n_classes))
        order = _most_alike_order(
            self._merge_long_leads(self.profile.shares["lead"]),
            self._merge_long_leads(as_shares(self.tables["lead"])),
            self.profile.shares[self._pair_table] if self._pair_table else no_pairs,
            as_shares(self.tables[self._pair_table]) if self._pair_table else no_pairs,
        )
        if (order == np.arange(n_classes)).all():
            return None
        reordered = {"lead": self.tables["lead"][order]}
        if self._pair_table:
            reordered[self._pair_table] = self.tables[self._pair_table][np.ix_(order, order)]
        return None if replace(self, tables=reordered).drifted else order

    def class_mix(self) -> ClassMix | None:
        """Fit the batch as a mixture of the classes, if the profile describes them."""
        if not self.profile.by_class:
            return None
        likeliest = self.profile.by_class["likeliest"]
        lead = self._merge_long_leads(self.profile.by_class["lead"])
        # A class that was too small to be described is taken to be recognised, with usual leads.
        is_small = ~lead.any(axis=1, keepdims=True)
        by_class = {
            "likeliest": np.where(is_small, np.eye(len(likeliest)), likeliest),
            "lead": np.where(is_small, self.expected["lead"], lead),
        }
        stacked = np.hstack(list(by_class.values()))
        before = fit_mixture(stacked, np.hstack([self.expected[name] for name in by_class]))
        after = fit_mixture(stacked, np.hstack([self.observed[name] for name in by_class]))

        class_sizes = (before * self.profile.n_rows).clip(min=1)
        misfits = []
        distance_before = 0.0
        for name, table in by_class.items():
            variances = table / class_sizes[:, None]
            misfits.append(measure_misfit(table, variances, after, self.observed[name]))
            distance_before += measure_misfit(
                table, variances, before, self.observed[name]
            ).distance
        # A misfit is tolerated if it is small, and the new shares have removed most of it.
        tolerated = min(_LEAST_DISTANCE, distance_before / 4)
        fits = all(
            misfit.p_value > FALSE_ALARM_RATE / 4 or misfit.distance < tolerated
            for misfit in misfits
        )
        p_value = min(misfit.p_value for misfit in misfits)
        return ClassMix(before, after, after @ by_class["lead"], fits, p_value)

    def shows_new_shares(self, mix: ClassMix) -> bool:
        """Tell whether the class shares have drifted, and account for the batch's scores."""
        if not mix.fits:
            return False
        if self.drifted & {"likeliest", "lead"}:
            return True
        # The scores of a weak model move little, even when the shares move much.
        if mix.has_changed_materially():
            for name in ("likeliest", "lead"):
                samples = TwoSamples.of(
                    self.expected[name], self.profile.n_rows, self.observed[name]
                )
                if samples.differ_beyond_chance(self._level):
                    return True
        # A small change of the shares may show only in a finer table. It explains the drift if
        # that goes once each likeliest class has its new share.
        growth = as_shares(self.observed["likeliest"]) / self.expected["likeliest"].clip(min=1e-9)
        finer = self.drifted & {"halves", "pairs"}
        return bool(finer) and not any(
            self.differs_from(self.expected[name] * growth[:, None], name) for name in finer
        )


def _most_alike_order(
    known_leads: Floats, new_leads: Floats, known_pairs: Floats, new_pairs: Floats
) -> Ints:
    """Swap the new classes, two at a time, while that makes their shares more like the known.

    Likeness is the Bhattacharyya coefficient. The leads have the shape (n_classes, n_bins), and the
    pairs (n_classes, n_classes). The pairs make this a quadratic assignment, so it is greedy.
    """
    lead_likeness = np.sqrt(known_leads) @ np.sqrt(new_leads).T
    known = np.sqrt(known_pairs)
    order = np.arange(len(known))
    for _ in range(len(order)):
        new = np.sqrt(new_pairs[np.ix_(order, order)])
        likeness = lead_likeness[:, order] + known @ new.T + known.T @ new
        # The product corrects the four cells in which the two swapped classes meet.
        gains = _swap_gains(likeness) + _swap_gains(known) * _swap_gains(new)
        if gains.max() < 1e-9:
            break
        first, second = np.unravel_index(gains.argmax(), gains.shape)
        order[[first, second]] = order[[second, first]]
    return order


def _swap_gains(matrix: Floats) -> Floats:
    """Compute what the trace gains if the columns i and j are swapped, for every i and j."""
    diagonal = matrix.diagonal()
    return np.asarray(matrix + matrix.T - diagonal - diagonal[:, None])
