"""The histograms that a point keeps of its tuning rows, and the same histograms of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distroc.data.rows import Rows
from distroc.data.summary import count_support
from distroc.decision.histograms import (
    MEDIUM_LEAD,
    MIN_ROWS,
    SHORT_LEAD,
    Ranking,
    as_shares,
    bin_edges,
    binned,
    crosstab,
    lead_edges,
    longest_reliable_lead,
)
from distroc.goals.confusion import Population
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Floats
from distroc.rules.rule import Rule

MAX_PAIRED_CLASSES = 100  # Above this, there are no histograms over pairs of classes.
# Rounding hides the runner-up of a row with a long lead. So each table of pairs tells it only up
# to some lead, and counts the other rows on its diagonal.
PAIR_TABLES = {"pairs": np.inf, "medium_pairs": MEDIUM_LEAD, "short_pairs": SHORT_LEAD}
BY_LIKELIEST = ("lead", *PAIR_TABLES)  # These tables have a row for each likeliest class.
_DECIMALS = 7

Histograms = dict[str, Floats]


@dataclass(frozen=True)
class BatchCounts:
    """The histograms of some rows, and what shows how their scores were rounded."""

    tables: Histograms
    extremes: Floats  # See `Ranking.extremes`.

    @classmethod
    def of(cls, rows: Rows, rule: Rule, edges: Mapping[str, Floats]) -> BatchCounts:
        """Count the rows in every histogram that applies to the rule."""
        n_classes = len(rule.space.classes)
        ranking = Ranking.of(rule.kind, rows.values)
        likeliest = (ranking.likeliest, n_classes)
        in_unit_range = (rows.values >= 0) & (rows.values <= 1)
        if rule.kind.has_columns:
            in_unit_range = np.asarray(in_unit_range.all(axis=1))

        tables = {
            "range": crosstab(rows.weights, (in_unit_range.astype(int), 2)),
            "lead": crosstab(rows.weights, likeliest, binned(ranking.lead, edges["lead"])),
            "actions": _count_actions(rows, rule),
        }
        tables["all_leads"] = tables["lead"].sum(axis=0)
        if rule.kind.has_columns and 2 < n_classes <= MAX_PAIRED_CLASSES:
            for name, longest in PAIR_TABLES.items():
                second = np.where(ranking.lead <= longest, ranking.runner_up, ranking.likeliest)
                tables[name] = crosstab(rows.weights, likeliest, (second, n_classes))
        if "segment" in rows.columns:
            n_bins = len(rule.space.segments) + 1  # The last bin is for unseen segments.
            tables["segment"] = crosstab(rows.weights, (rows.segments, n_bins))
        if "amount" in edges:
            amounts = binned(rows.columns["amount"], edges["amount"])
            tables["amount"] = crosstab(rows.weights, amounts)
        return cls(tables, ranking.extremes(n_classes))

    @classmethod
    def merge(cls, parts: list[BatchCounts]) -> BatchCounts:
        """Add the counts of several shards."""
        names = parts[0].tables
        tables = {name: np.sum([part.tables[name] for part in parts], axis=0) for name in names}
        return cls(tables, np.max([part.extremes for part in parts], axis=0))


def _count_actions(rows: Rows, rule: Rule) -> Floats:
    """Count the rule's decisions, on the rows that it can decide."""
    if rule.kind.multiplies:  # Scores of the wrong kind must be reported, and not raise.
        rows = replace(rows, values=rows.values.clip(0, 1e290))
    if "segment" in rule.needs:
        rows = rows[rows.segments < len(rule.space.segments)]
    return crosstab(rows.weights, (rule.decide(rows), len(rule.space.actions)))


def without_detail(tables: Histograms, rare_classes: tuple[int, ...]) -> Histograms:
    """Keep only the total of each class that is rarely the likeliest, in its first bin."""
    coarse = dict(tables)
    rare = list(rare_classes)
    for name in tables.keys() & BY_LIKELIEST:
        coarse[name] = tables[name].copy()
        coarse[name][rare] = 0
        coarse[name][rare, 0] = tables[name][rare].sum(axis=1)
    return coarse


@dataclass(frozen=True)
class Profile:
    """Histograms of the tuning rows, at the goal's priors. No row can be read from them.

    Attributes
    ----------
    n_rows : float
        The effective sample size.
    edges : dict of ndarray
        The edges of the bins of "lead" and "amount".
    shares : dict of ndarray
        The tables of `BatchCounts`, as shares.
    by_class : dict of ndarray of shape (n_classes, n_bins)
        The shares of "likeliest" and "lead" in each true class. A class with fewer than
        `MIN_ROWS` rows has zeros.
    rare_classes : tuple of int
        The classes that are the likeliest in fewer than `MIN_ROWS` rows.
    reliable_lead : float
        The lead above which the tuning scores were blurred by rounding.
    small_proba : float or None
        A power of ten that shows how fine the tuning probabilities were: a twentieth of the rows
        or more had one between 0 and this. It is `None` for other scores, and if it was not stored.
    """

    n_rows: float
    edges: dict[str, Floats]
    shares: Histograms
    by_class: Histograms
    rare_classes: tuple[int, ...] = ()
    reliable_lead: float = np.inf
    small_proba: float | None = None

    @classmethod
    def of(cls, rule: Rule, goal: Goal, rows: Rows, *, weights_are_counts: bool = False) -> Profile:
        """Summarise the tuning rows. Each is one draw, unless its weight counts its draws."""
        n_classes = len(goal.labels)
        rows = rows[rows.frequencies > 0]
        draws = rows.frequencies if weights_are_counts else np.ones(len(rows))
        population = Population.of(count_support(rows, n_classes), goal.priors)
        weights = as_shares(rows.frequencies * population.row_weight[rows.codes])
        effective_size = 1 / (weights**2 / draws).sum()  # Kish's formula, over the draws.

        ranking = Ranking.of(rule.kind, rows.values)
        edges = {"lead": lead_edges(rule.kind, ranking.lead, weights, draws)}
        if "amount" in rule.needs:
            edges["amount"] = bin_edges(rows.columns["amount"], weights, draws)

        counts = BatchCounts.of(replace(rows, weights=weights), rule, edges)
        n_likeliest = np.bincount(ranking.likeliest, draws, n_classes)
        rare_classes = tuple(np.flatnonzero(n_likeliest < MIN_ROWS).tolist())
        tables = without_detail(counts.tables, rare_classes)
        return cls(
            n_rows=round(float(effective_size), 1),
            edges=edges,
            shares={name: as_shares(table).round(_DECIMALS) for name, table in tables.items()},
            by_class=_shares_by_class(rows, draws, ranking, edges["lead"], n_classes),
            rare_classes=rare_classes,
            reliable_lead=longest_reliable_lead(rule.kind, counts.extremes),
            small_proba=_small_proba(rows.values, weights) if rule.kind.multiplies else None,
        )

    def to_json(self) -> dict[str, Any]:
        """Write the profile as plain lists and numbers."""
        document: dict[str, Any] = {"n_rows": self.n_rows}
        for part in ("edges", "shares", "by_class"):
            document[part] = {name: array.tolist() for name, array in getattr(self, part).items()}
        if self.rare_classes:
            document["rare_classes"] = list(self.rare_classes)
        if self.reliable_lead < np.inf:
            document["reliable_lead"] = self.reliable_lead
        if self.small_proba is not None:
            document["small_proba"] = self.small_proba
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Profile:
        """Read what `to_json` wrote."""

        def arrays(part: str) -> Histograms:
            return {name: np.array(lists, np.float64) for name, lists in document[part].items()}

        return cls(
            n_rows=float(document["n_rows"]),
            edges=arrays("edges"),
            shares=arrays("shares"),
            by_class=arrays("by_class"),
            rare_classes=tuple(map(int, document.get("rare_classes", ()))),
            reliable_lead=float(document.get("reliable_lead", np.inf)),
            small_proba=document.get("small_proba"),
        )


def _small_proba(proba: Floats, weights: Floats) -> float:
    """Round up to a power of ten a low quantile of each row's least probability above 0."""
    least = proba.min(axis=1, where=proba > 0, initial=1.0)
    quantile = np.quantile(least, 0.05, weights=weights, method="inverted_cdf")
    return float(10 ** np.ceil(np.log10(quantile)))


def _shares_by_class(
    rows: Rows, draws: Floats, ranking: Ranking, edges: Floats, n_classes: int
) -> Histograms:
    """Count the likeliest class and the lead in each true class that has enough rows."""
    if n_classes > MAX_PAIRED_CLASSES:
        return {}
    is_small = np.bincount(rows.codes, draws, n_classes) < MIN_ROWS
    axes = {"likeliest": (ranking.likeliest, n_classes), "lead": binned(ranking.lead, edges)}
    by_class = {}
    for name, axis in axes.items():
        table = crosstab(rows.weights, (rows.codes, n_classes), axis)
        table[is_small] = 0
        by_class[name] = np.array([as_shares(row) for row in table]).round(_DECIMALS)
    return by_class
