"""A test of label shift: that new scores are a mix of the labelled classes' scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.shards import Shards
from distroc.data.summary import add_arrays, count_support, report_size
from distroc.decision.histograms import (
    Ranking,
    as_shares,
    bin_edges,
    binned,
    crosstab,
    in_halves,
    lead_edges,
    lies_higher,
    longest_reliable_lead,
    merge_long_leads,
)
from distroc.decision.mixture import LEAST_SHARE, Misfit, fit_mixture, measure_misfit
from distroc.errors import Arg, InputError, Message
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.softmax import centred, softmax

REMEDY = Message("Label some of the new rows, or state the shares with ", Arg("priors"), ".")
_LEVEL = 0.001  # It applies to each test.
_LEAST_DISTANCE = 0.005  # A smaller chi-square distance is tolerated.
_RIVAL_LEVEL = 0.05  # At this level, a likelihood-ratio test rules out the rival explanation.
# Real rows are seldom quite independent. A batch may repeat the rows of a pool that is no larger
# than the labelled one, which doubles the variance that the labelled rows bring.
_OVERDISPERSION = 2


def squared_weights(rows: Rows) -> Floats:
    """Sum the squared weights of each row's draws. The column "draw_weight" is that of one."""
    return np.asarray(rows.frequencies * rows.columns["draw_weight"])


@dataclass(frozen=True)
class ShiftCheck:
    """What the test of label shift learnt about new rows that passed it."""

    n_rows: int
    # The class shares if the rows were chosen by their score, where that fits them as well.
    rival_shares: Floats | None


def check_label_shift(known: Rows, new: Shards, kind: ScoreKind, n_classes: int) -> ShiftCheck:
    """Refuse new scores that no mix of the known classes fits."""
    from scipy.special import chdtri

    ranking = Ranking.of(kind, known.values)
    draws = known.frequencies / known.columns["draw_weight"]
    edges = lead_edges(kind, ranking.lead, known.frequencies, draws)
    result = new.aggregate("leads", _count_leads, _merge_leads, kind, edges)
    counts, extremes = result.unwrap()
    report_size(result.n_read, result.n_kept, result.n_kept)
    reliable_lead = min(
        longest_reliable_lead(kind, extremes),
        longest_reliable_lead(kind, ranking.extremes(n_classes)),
    )

    def lead_table(rows: Rows) -> _Histogram:
        axes = [(ranking.likeliest, n_classes), binned(ranking.lead, edges)]
        table = _Histogram.of(rows, counts, *axes)
        return table.map(lambda cells: merge_long_leads(cells, edges, reliable_lead))

    # The table of likeliest classes and leads is too sparse to test, so coarser ones are tested.
    # It gives the best shares if the classes overlap much, but its halves do if the rows are few.
    table = lead_table(known)
    halves = table.map(in_halves)
    mixes = [table.fit(), halves.fit()]
    shares = mixes[0]
    leads = table.map(lambda cells: cells.sum(axis=-2))
    is_sharper = lies_higher(leads.counts, shares @ leads.by_class)
    leads.check(mixes, "they are sharper" if is_sharper else "they are flatter")
    halves.check(mixes, "they are sure of other classes")

    # Choosing rows by their score for a class raises that score in the other classes' rows too.
    growth = shares / count_support(known, n_classes)
    grown = int(growth.argmax())
    margins = _margins(kind, known.values, grown)
    cuts = bin_edges(margins, known.frequencies * growth[known.codes], draws)
    cuts = cuts[np.abs(cuts) <= reliable_lead]
    margin_counts = new.aggregate("margins", _count_margins, add_arrays, kind, grown, cuts).unwrap()
    by_margin = _Histogram.of(known, margin_counts, binned(margins, cuts))
    by_margin.check(mixes, "those of the class that has grown most are spread differently")

    # The same rival explanation can be compared with the mix directly, which takes fewer rows.
    chosen = _chosen_by_score(known, kind, grown)
    as_one_class = replace(chosen, codes=np.zeros(len(chosen), int))
    rival_halves = lead_table(as_one_class).map(in_halves)
    rival_by_margin = _Histogram.of(as_one_class, margin_counts, binned(margins, cuts))
    advantage_of_mix = max(
        rival.misfit([np.ones(1)]).statistic - mix.misfit(mixes).statistic
        for rival, mix in ((rival_halves, halves), (rival_by_margin, by_margin))
    )
    if advantage_of_mix > chdtri(n_classes - 1, _RIVAL_LEVEL):
        return ShiftCheck(result.n_kept, None)
    return ShiftCheck(result.n_kept, as_shares(count_support(chosen, n_classes)))


def _chosen_by_score(rows: Rows, kind: ScoreKind, k: int) -> Rows:
    """Weight the rows as if each were kept with a chance equal to its probability of class k."""
    proba = softmax(centred(kind.finite_logs(rows.values)))[:, k].clip(min=LEAST_SHARE)
    chosen = replace(rows, weights=rows.frequencies * proba)
    return chosen.with_columns(draw_weight=rows.columns["draw_weight"] * proba)


@dataclass(frozen=True)
class _Histogram:
    """The labelled classes and the new rows in the same bins, which are the last axes."""

    by_class: Floats  # Each class's shares of the bins.
    variances: Floats  # The variances of those shares.
    counts: Floats  # The new rows.

    @classmethod
    def of(cls, known: Rows, counts: Floats, *axes: tuple[Ints, int]) -> "_Histogram":
        """Count the labelled rows along the axes on which the new ones were counted."""
        support = np.bincount(known.codes, known.frequencies)
        classes = (known.codes, len(support))
        totals = support[known.codes]
        by_class = crosstab(known.frequencies / totals, classes, *axes)
        variances = crosstab(squared_weights(known) / totals**2, classes, *axes)
        return cls(by_class, variances, counts)

    def map(self, merge_bins: Callable[[Floats], Floats]) -> "_Histogram":
        """Merge the same bins in all three arrays."""
        return _Histogram(*map(merge_bins, (self.by_class, self.variances, self.counts)))

    def fit(self) -> Floats:
        """Find the class shares under which the new rows are likeliest."""
        return fit_mixture(self.by_class.reshape(len(self.by_class), -1), self.counts.ravel())

    def misfit(self, mixes: list[Floats]) -> Misfit:
        """Compare the new rows with the nearest of some mixes, each given by its class shares."""
        by_class = self.by_class.reshape(len(self.by_class), -1)
        variances = _OVERDISPERSION * self.variances.reshape(by_class.shape)
        misfits = [measure_misfit(by_class, variances, mix, self.counts.ravel()) for mix in mixes]
        return min(misfits, key=lambda misfit: misfit.statistic)

    def check(self, mixes: list[Floats], difference: str) -> None:
        """Refuse the new rows if none of these mixes fits them."""
        misfit = self.misfit(mixes)
        if misfit.p_value < _LEVEL and misfit.distance > _LEAST_DISTANCE:
            raise InputError(
                f"no mix of the labelled classes fits the new scores: {difference}. So more than "
                "the shares has changed, such as the model, the kind of score, or how the rows "
                "were chosen. ",
                REMEDY,
            )


def _count_leads(rows: Rows, kind: ScoreKind, edges: Floats) -> tuple[Floats, Floats]:
    """Count a shard over (likeliest class, bin of the lead), and find its extreme leads."""
    n_classes = rows.values.shape[1]
    ranking = Ranking.of(kind, rows.values)
    counts = crosstab(None, (ranking.likeliest, n_classes), binned(ranking.lead, edges))
    return counts, ranking.extremes(n_classes)


def _merge_leads(parts: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    counts, extremes = zip(*parts, strict=True)
    return np.sum(counts, axis=0), np.max(extremes, axis=0)


def _margins(kind: ScoreKind, values: Floats, k: int) -> Floats:
    """Compute by how much each row's log score for class k exceeds its best other one."""
    logs = centred(kind.finite_logs(values))
    return np.asarray(logs[:, k] - np.delete(logs, k, axis=1).max(axis=1))


def _count_margins(rows: Rows, kind: ScoreKind, k: int, edges: Floats) -> Floats:
    return crosstab(None, binned(_margins(kind, rows.values, k), edges))
