"""Whether new scores, without their labels, resemble those that tuned a rule.

Rows are counted in a few histograms. One of them has drifted if it differs beyond chance, by a
permutation test, and also by enough to matter.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.data.deferred import pd
from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels
from distroc.data.rows import Rows
from distroc.data.summary import count_support, report_size
from distroc.display import CLASSES_SHOWN, Block, Table, as_html, number, percent
from distroc.errors import listing
from distroc.goals.confusion import Population
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.softmax import centred
from distroc.rules.rule import Rule

if TYPE_CHECKING:
    from distroc.data.shards import Shards

FALSE_ALARMS = 0.02  # the chance of one, over all histograms
MOST_PAIRED = 100  # classes, for which there are histograms over pairs
_N_BINS = 10
_N_DRAWS = 1500
_LEAST_DISTANCE = 0.02  # chi-square, which for small changes is the population stability index
_LEAST_FACTOR = 1.5  # by which one small share may change instead
_MOST_ROWS = 10**7  # more would tell nothing more

Histograms = dict[str, Floats]


@dataclass(frozen=True)
class Profile:
    """A summary of the tuning rows, at the goal's priors. It holds no row."""

    n_rows: float  # of equal weight, that would tell as much
    edges: dict[str, Floats]  # of the bins of "lead" and "amount"
    shares: Histograms
    by_class: Histograms  # the shares of "likeliest" and "lead", with a row for each true class

    @classmethod
    def of(cls, rule: Rule, goal: Goal, rows: Rows) -> Profile:
        support = count_support(rows, len(goal.labels))
        weights = rows.frequencies * Population.of(support, goal.priors).row_weight[rows.codes]
        rows, (likeliest, _, lead) = replace(rows, weights=weights), _ranked(rule.kind, rows.values)
        spread = {"lead": lead} | {n: rows.columns[n] for n in rule.needs if n == "amount"}
        edges = {name: _edges(values, weights) for name, values in spread.items()}
        shares = {name: _shares(own) for name, own in _count(rows, rule, edges).items()}
        by_class = {}
        if len(support) <= MOST_PAIRED:
            for name, bins, n_bins in (
                ("likeliest", likeliest, len(support)),
                ("lead", edges["lead"].searchsorted(lead), len(edges["lead"]) + 1),
            ):
                table = _table(rows.frequencies, (rows.codes, len(support)), (bins, n_bins))
                by_class[name] = np.array(list(map(_shares, table)))
        return cls(round(weights.sum() ** 2 / (weights @ weights), 1), edges, shares, by_class)

    def to_json(self) -> dict[str, Any]:
        parts = ((name, own) for name, own in vars(self).items() if name != "n_rows")
        listed = {name: {key: own.tolist() for key, own in part.items()} for name, part in parts}
        return {"n_rows": self.n_rows, **listed}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Profile:
        parts = (document[name].items() for name in ("edges", "shares", "by_class"))
        arrays = ({key: np.array(own, np.float64) for key, own in part} for part in parts)
        return cls(float(document["n_rows"]), *arrays)


def _shares(counts: Floats) -> Floats:
    return np.asarray((counts / (counts.sum() or 1)).round(7))


def _edges(values: Floats, weights: Floats) -> Floats:
    """Just above the deciles, so that rounding moves no tied value into the next bin."""
    levels = np.arange(1, _N_BINS) / _N_BINS
    deciles = np.quantile(
        values.clip(-1e290, 1e290), levels, weights=weights, method="inverted_cdf"
    )
    return np.unique(deciles + 1e-6 * np.abs(deciles) + 1e-12)


def _ranked(kind: ScoreKind, values: Floats) -> tuple[Ints, Ints, Floats]:
    """Each row's likeliest class, its runner-up, and the lead in logs. A marker is its own lead."""
    if not kind.has_columns:
        return np.zeros(len(values), int), np.zeros(len(values), int), values
    logs = centred(kind.finite_logs(values.clip(0 if kind.multiplies else None, np.inf)))
    likeliest = logs.argmax(axis=1)
    logs[np.arange(len(logs)), likeliest] = -np.inf
    return likeliest, logs.argmax(axis=1), -logs.max(axis=1)


def _table(weights: Floats | None, *axes: tuple[Ints, int]) -> Floats:
    places, shape = zip(*axes, strict=True)
    cells = np.ravel_multi_index(places, shape)
    return np.bincount(cells, weights, np.prod(shape)).astype(np.float64).reshape(shape)


def _count(rows: Rows, rule: Rule, edges: Mapping[str, Floats]) -> Histograms:
    space, values, n = rule.space, rows.values, len(rule.space.classes)
    likeliest, second, lead = _ranked(rule.kind, values)
    inside = ((values >= 0) & (values <= 1)).reshape(len(values), -1).all(axis=1)
    axes = {
        "range": [(inside.astype(int), 2)],
        "lead": [(likeliest, n), (edges["lead"].searchsorted(lead), len(edges["lead"]) + 1)],
    }
    if 2 < n <= MOST_PAIRED and rule.kind.has_columns:
        axes["pairs"] = [(likeliest, n), (second, n)]
    if "segment" in rows.columns:  # the last is for any other
        axes["segment"] = [(rows.segments, len(space.segments) + 1)]
    if "amount" in edges:
        amounts = edges["amount"].searchsorted(rows.columns["amount"])
        axes["amount"] = [(amounts, len(edges["amount"]) + 1)]
    tables = {name: _table(rows.weights, *own) for name, own in axes.items()}
    if rule.kind.multiplies:
        rows = replace(rows, values=values.clip(0, 1e290))
    known = rows[rows.segments < len(space.segments)] if "segment" in rule.needs else rows
    return tables | {"actions": _table(known.weights, (rule.decide(known), len(space.actions)))}


def _add(parts: list[Histograms]) -> Histograms:
    return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}


def _views(tables: Histograms) -> Histograms:
    """The histograms that are tested."""
    both = tables["lead"]
    halves = np.add.reduceat(both, sorted({0, both.shape[1] // 2}), axis=1)
    return tables | {"likeliest": both.sum(axis=1), "lead": both.sum(axis=0), "halves": halves}


def _differs(shares: Floats, n_known: float, counts: Floats, level: float) -> bool:
    known = np.ceil(shares.ravel() * min(n_known, _MOST_ROWS) - 0.5 + 0.4 * (shares.ravel() > 0))
    new = np.round(counts.ravel() * min(_MOST_ROWS / (counts.sum() or 1), 1))
    both, n_new = (known + new)[known + new > 0], new.sum()
    if len(both) < 2 or not n_new or not known.sum():
        return False
    known, new = known[known + new > 0], new[known + new > 0]
    expected = both * n_new / both.sum()
    variances = expected * (1 - n_new / both.sum())
    terms = (new - expected) ** 2 / variances
    excess = (terms.sum() - len(both) + 1) * (1 / n_new + 1 / known.sum())
    odds = (new + 0.5) / n_new / ((known + 0.5) / known.sum())
    stark = (terms > 25) & (np.abs(np.log(odds)) > np.log(_LEAST_FACTOR))
    if excess < _LEAST_DISTANCE and not stark.any():
        return False
    random = np.random.default_rng(0)
    drawn = random.multivariate_hypergeometric(both.astype(np.int64), int(n_new), _N_DRAWS)
    as_far = ((drawn - expected) ** 2 / variances).sum(axis=1) >= terms.sum() * (1 - 1e-9)
    return bool((as_far.sum() + 1) / (_N_DRAWS + 1) <= level)


def _drifted(profile: Profile, tables: Histograms) -> set[str]:
    expected, found = _views(profile.shares), _views(tables)
    level = FALSE_ALARMS / len(found)
    return {n for n in found if _differs(expected[n], profile.n_rows, found[n], level)}


def _better_order(profile: Profile, tables: Histograms) -> Ints | None:
    """The order of the columns under which the scores would not have drifted, if one is found."""
    n = len(tables["lead"])
    leads = np.sqrt(profile.shares["lead"]) @ np.sqrt(_shares(tables["lead"])).T
    known, new = (
        np.sqrt(_shares(own.get("pairs", np.zeros((n, n))))) for own in (profile.shares, tables)
    )
    order = np.arange(n)
    for _ in range(n if n <= MOST_PAIRED else 0):  # the swap that makes them most alike, in turn
        moved = new[np.ix_(order, order)]
        fits = leads[:, order] + known @ moved.T + known.T @ moved
        gains = fits + fits.T - fits.diagonal() - fits.diagonal()[:, None]
        gains += (known + known.T - known.diagonal() - known.diagonal()[:, None]) * (
            moved + moved.T - moved.diagonal() - moved.diagonal()[:, None]
        )
        if gains.max() < 1e-9:
            break
        pair = np.array(np.unravel_index(gains.argmax(), gains.shape))
        order[pair] = order[pair[::-1]]
    if (order == np.arange(n)).all():
        return None
    turned = {"lead": tables["lead"][order]}
    turned |= {"pairs": tables["pairs"][np.ix_(order, order)]} if "pairs" in tables else {}
    return None if _drifted(profile, turned) else order


def _class_shares(profile: Profile, found: Histograms) -> Floats:
    """Those of the mixture of the classes that is likeliest, by EM."""
    table = np.hstack(list(profile.by_class.values())) + 1e-9
    seen, shares = (
        _shares(np.hstack([found[name] for name in profile.by_class])),
        np.ones(len(table)),
    )
    for _ in range(500):
        shares *= table @ (seen / (shares @ table))
    return np.asarray(shares / shares.sum())


@dataclass(frozen=True, repr=False)
class Monitoring:
    """What `OperatingPoint.monitor` found.

    Attributes
    ----------
    n_rows : int
    findings : dict of str
        What has drifted, in a sentence. The keys are among `kind`, `columns`, `shares`, `scale`,
        `scores`, `segments`, `amounts` and `actions`.
    actions : DataFrame
        Each action's `expected` and `observed` share.
    """

    n_rows: int
    findings: dict[str, str]
    actions: pd.DataFrame

    @property
    def drifted(self) -> bool:
        """Whether the scores differ from the tuning rows' beyond chance, by enough to matter."""
        return bool(self.findings)

    def __repr__(self) -> str:
        return f"<Monitoring: {' '.join(map(str, describe_monitoring(self)[:-1]))}>"

    def _repr_html_(self) -> str:
        return str(as_html(describe_monitoring(self), "Monitoring"))


def describe_monitoring(result: Monitoring) -> list[Block]:
    verdict = "have drifted from" if result.drifted else "resemble"
    shown = result.actions[:CLASSES_SHOWN]
    rows = [[action, *map(percent, shares)] for action, *shares in shown.itertuples()]
    return [
        f"These {number(result.n_rows)} rows {verdict} those that tuned the rule.",
        *result.findings.values(),
        Table([["action", *shown], *rows]),
    ]


def monitor(rule: Rule, profile: Profile, shards: Shards) -> Monitoring:
    result = shards.aggregate("monitor", _count, _add, rule, profile.edges)
    tables = result.unwrap()
    report_size(result.n_read, result.n_kept, result.n_kept)
    drifted = _drifted(profile, tables)
    findings = _explain_scores(rule, profile, tables, drifted)
    if "segment" in tables and (n_unseen := tables["segment"][-1]):
        findings["segments"] = (
            f"{number(n_unseen)} rows are of segments that the rule has not seen."
        )
    elif "segment" in drifted:
        moves = _moves(rule.space.segments, profile.shares["segment"], _shares(tables["segment"]))
        findings["segments"] = f"The segments have other shares: {moves}."
    if "amount" in drifted:
        way = "larger" if _rises(profile.shares["amount"], tables["amount"]) else "smaller"
        findings["amounts"] = f"The amounts are spread differently, and tend to be {way}."
    expected, observed = profile.shares["actions"], _shares(tables["actions"])
    if "actions" in drifted:
        moves = _moves(rule.space.actions, expected, observed)
        findings["actions"] = f"The rule's actions have other shares: {moves}."
    index = pd.Index(rule.space.actions, name="action")
    actions = pd.DataFrame({"expected": expected, "observed": observed}, index)
    return Monitoring(result.n_kept, findings, actions)


def _explain_scores(
    rule: Rule, profile: Profile, tables: Histograms, drifted: set[str]
) -> dict[str, str]:
    """The one cause that explains most, if the scores have drifted."""
    labels, known, found = rule.space.classes, _views(profile.shares), _views(tables)
    inside = _shares(tables["range"])[1]
    if "range" in drifted and (abs(inside - known["range"][1]) > 0.5 or rule.kind.multiplies):
        return {
            "kind": f"The scores seem to be of another kind than the rule's, {rule.kind!r}: "
            f"{percent(inside, 0)} of the rows lie between 0 and 1, as probabilities do, against "
            f"{percent(known['range'][1], 0)} in tuning."
        }
    if not drifted - {"segment", "amount", "actions"}:
        return {}
    if (order := _better_order(profile, tables)) is not None:
        swapped = listing(labels[at] for at in np.flatnonzero(order != np.arange(len(order))))
        return {"columns": f"The columns of {swapped} seem to be swapped."}
    expected = known["lead"]
    if profile.by_class:
        shares, before = (_class_shares(profile, own) for own in (found, known))
        expected = shares @ profile.by_class["lead"]
        n_known = profile.n_rows / (shares**2 / before.clip(min=1e-9)).sum()
        fits = not any(
            _differs(shares @ table, n_known, found[name], FALSE_ALARMS / 4)
            for name, table in profile.by_class.items()
        )
        if fits and drifted & {"likeliest", "lead"}:
            return {
                "shares": f"The classes seem to have new shares: {_moves(labels, before, shares)}."
            }
    if _differs(expected, profile.n_rows, found["lead"], FALSE_ALARMS):
        ways = ("sharper", "flatter") if rule.kind.has_columns else ("higher", "lower")
        way = ways[not _rises(expected, found["lead"])]
        return {
            "scale": f"The scores have a new scale, as a retrained model's may: they are {way}."
        }
    moves = _moves(labels, known["likeliest"], _shares(found["likeliest"]))
    return {"scores": f"The scores favour or confuse other classes. As the likeliest: {moves}."}


def _rises(shares: Floats, counts: Floats) -> bool:
    return bool(np.arange(len(shares)) @ (_shares(counts) - shares) > 0)


def _moves(names: Labels, before: Floats, after: Floats) -> str:
    """The largest changes."""
    largest = np.argsort(-np.abs(np.sqrt(after) - np.sqrt(before))[: len(names)])[:3]
    return ", ".join(
        f"{names[at]!r} {percent(after[at])} for {percent(before[at])}" for at in largest
    )
