"""Whether new scores, without their labels, resemble those that tuned a rule, said in words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from distroc.data.deferred import pd
from distroc.data.labels import Labels
from distroc.data.summary import report_size
from distroc.decision.drift import DriftTest
from distroc.decision.expected import CONFIDENCE, expect
from distroc.decision.histograms import as_shares, lies_higher, longest_reliable_lead
from distroc.decision.privacy import is_hidden
from distroc.decision.probabilities import calibration_of
from distroc.decision.profile import BatchCounts, Histograms, Profile
from distroc.decision.record import Record
from distroc.display import CLASSES_SHOWN, Block, Table, as_html, number, percent
from distroc.errors import InputError, LimitError, listing
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_EXPECTED_CELLS
from distroc.rules.rule import Rule

if TYPE_CHECKING:
    from distroc.data.shards import Shards


_CHANGES_SHOWN = 3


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
    expected : DataFrame
        What the calibrated probabilities expect of each measure on this batch.
    """

    n_rows: int
    findings: dict[str, str]
    actions: pd.DataFrame
    _tabulate_expected: Callable[[], pd.DataFrame] = field(compare=False)

    @cached_property
    def expected(self) -> pd.DataFrame:
        """What the calibrated probabilities expect on this batch: `value`, `low` and `high`.

        It has a row for the goal, each constraint and the usual measures, with 95% intervals. Its
        `attrs["assumption"]` is `"new shares"` or `"calibration"`, and `attrs["explanation"]` says
        why. The first use reads the batch again. Where there is nothing to expect, as for a rule
        without probabilities, it raises an `InputError` that gives the reason.
        """
        return self._tabulate_expected()

    @property
    def drifted(self) -> bool:
        """Whether the scores differ from the tuning rows' beyond chance, by enough to matter."""
        return bool(self.findings)

    def __repr__(self) -> str:
        return f"<Monitoring: {' '.join(map(str, describe_monitoring(self)[:-1]))}>"

    def _repr_html_(self) -> str:
        return str(as_html(describe_monitoring(self), "Monitoring"))


def describe_monitoring(result: Monitoring) -> list[Block]:
    """Give the verdict, the findings and a table of the actions' shares."""
    verdict = "have drifted from" if result.drifted else "resemble"
    shown = result.actions[:CLASSES_SHOWN]
    rows = [[action, *map(percent, shares)] for action, *shares in shown.itertuples()]
    return [
        f"These {number(result.n_rows)} rows {verdict} those that tuned the rule.",
        *result.findings.values(),
        Table([["action", *shown], *rows]),
    ]


def describe_expected(expected: pd.DataFrame) -> list[Block]:
    """Give the assumption, and a table of the expected measures."""
    rows = [[name, *map(number, values)] for name, *values in expected.itertuples()]
    header = ["measure", "expected", f"{CONFIDENCE:.0%} from", "to"]
    return [expected.attrs["explanation"], Table([header, *rows])]


def monitor(record: Record, profile: Profile, shards: Shards) -> Monitoring:
    """Count a batch in one pass, test it against the profile, and name what has drifted."""
    rule = record.rule
    result = shards.aggregate("monitor", BatchCounts.of, BatchCounts.merge, rule, profile.edges)
    counts: BatchCounts = result.unwrap()
    report_size(result.n_read, result.n_kept, result.n_kept)
    reliable_lead = min(profile.reliable_lead, longest_reliable_lead(rule.kind, counts.extremes))
    profile = replace(profile, shares=_pool_hidden_segments(profile.shares, rule.space.segments))
    tables = _pool_hidden_segments(counts.tables, rule.space.segments)
    test = DriftTest(profile, tables, reliable_lead)

    findings = _score_findings(rule, test) | _other_findings(rule, test)
    shares = {"expected": test.expected["actions"], "observed": as_shares(test.observed["actions"])}
    actions = pd.DataFrame(shares, pd.Index(rule.space.actions, name="action"))
    tabulate = partial(_tabulate_expected, record, test, findings, shards)
    return Monitoring(result.n_kept, findings, actions, tabulate)


def _tabulate_expected(
    record: Record, test: DriftTest, findings: dict[str, str], shards: Shards
) -> pd.DataFrame:
    """Tabulate what the probabilities expect, with the assumption; or refuse, with the reason."""
    space = record.rule.space
    calibration = calibration_of(record)
    if calibration.support is None:
        raise InputError("this point does not say how many rows calibrated it. Tune it again.")
    n_cells = np.prod(space.shape[1:])
    if n_cells > MAX_EXPECTED_CELLS:
        raise LimitError(
            f"segments × classes × actions is {n_cells:,}, and the limit for expected measures is "
            f"{MAX_EXPECTED_CELLS:,}. Label some rows, and evaluate the point on those."
        )
    for cause in ("kind", "columns"):
        if cause in findings and "shares" not in findings:
            raise InputError(f"the calibration does not apply to these scores. {findings[cause]}")
    n_decided = test.observed["actions"].sum()
    if not n_decided:
        raise InputError("the rule can decide none of these rows, since it knows no row's segment.")

    found = expect(record.rule, record.goal, calibration, test, shards)
    if found.new_shares is not None:
        changes = _largest_changes(space.classes, as_shares(calibration.support), found.new_shares)
        explanation = f"The expected values allow for new shares of the classes: {changes}."
    elif found.is_mix:
        explanation = "The expected values trust the calibration: the scores show no new shares."
    else:
        explanation = (
            "The expected values trust the calibration, since new shares of the classes do not "
            "explain the scores. They hold if other rows arrive, but not if the model has changed."
        )
    if n_decided < test.observed["lead"].sum():
        explanation += " They leave out the rows of segments that the rule has not seen."
    assumption = "calibration" if found.new_shares is None else "new shares"
    frame = found.frame.rename_axis(columns=f"assuming {assumption}")
    frame.attrs = {"assumption": assumption, "explanation": explanation}
    return frame


def _pool_hidden_segments(tables: Histograms, segments: Labels) -> Histograms:
    """Count the segments whose names a saved point hides with the unseen ones, in the last bin."""
    if "segment" not in tables:
        return tables
    hidden = np.flatnonzero([is_hidden(segment) for segment in segments])
    pooled = tables["segment"].copy()
    pooled[-1] += pooled[hidden].sum()
    pooled[hidden] = 0
    return tables | {"segment": pooled}


def _score_findings(rule: Rule, test: DriftTest) -> dict[str, str]:
    """Name the simplest cause that explains the drift of the scores, if they have drifted."""
    labels = rule.space.classes
    have_drifted = bool(test.drifted - {"segment", "amount", "actions"})

    in_range_before = test.expected["range"][1]
    in_range = as_shares(test.observed["range"])[1]
    if "range" in test.drifted and (rule.kind.multiplies or abs(in_range - in_range_before) > 0.5):
        return {
            "kind": f"The scores seem to be of another kind than the rule's, {rule.kind!r}: "
            f"{percent(in_range, 0)} of the rows lie between 0 and 1, as probabilities do, against "
            f"{percent(in_range_before, 0)} in tuning."
        }

    # Without labels, two classes that trade their shares can look like two swapped columns. So
    # both causes are named if both fit.
    findings = {}
    order = test.better_order() if have_drifted else None
    if order is not None:
        swapped = listing(labels[k] for k in np.flatnonzero(order != np.arange(len(order))))
        findings["columns"] = f"The columns of {swapped} seem to be swapped."
    mix = test.class_mix()
    if mix is not None and test.shows_new_shares(mix):
        changes = _largest_changes(labels, mix.before, mix.after)
        findings["shares"] = f"The classes seem to have new shares: {changes}."
    if findings or not have_drifted:
        return findings

    expected_lead = test.expected["lead"] if mix is None else mix.lead
    if test.differs_from(expected_lead, "lead"):
        is_higher = lies_higher(test.observed["lead"], expected_lead)
        if rule.kind.has_columns:
            way = "sharper" if is_higher else "flatter"
        else:
            way = "higher" if is_higher else "lower"
        return {
            "scale": f"The scores have a new scale, as a retrained model's may: they are {way}."
        }
    if "likeliest" in test.drifted:
        changes = _largest_changes(labels, test.expected["likeliest"], test.observed["likeliest"])
        return {"scores": f"The scores favour other classes. As the likeliest: {changes}."}
    return {"scores": "The scores confuse other classes, or are sure of other classes."}


def _other_findings(rule: Rule, test: DriftTest) -> dict[str, str]:
    """Describe the drift of the segments, the amounts and the actions."""
    expected = test.expected
    observed = test.observed
    findings = {}
    n_unseen = observed["segment"][-1] if "segment" in observed else 0
    if n_unseen and not any(map(is_hidden, rule.space.segments)):
        findings["segments"] = (
            f"{number(n_unseen)} rows are of segments that the rule has not seen."
        )
    elif "segment" in test.drifted:
        names = (*rule.space.segments, "any other")
        changes = _largest_changes(names, expected["segment"], observed["segment"])
        findings["segments"] = f"The segments have other shares: {changes}."
    if "amount" in test.drifted:
        way = "larger" if lies_higher(observed["amount"], expected["amount"]) else "smaller"
        findings["amounts"] = f"The amounts are spread differently, and tend to be {way}."
    if "actions" in test.drifted:
        changes = _largest_changes(rule.space.actions, expected["actions"], observed["actions"])
        findings["actions"] = f"The rule's actions have other shares: {changes}."
    return findings


def _largest_changes(names: Labels, before: Floats, counts: Floats) -> str:
    """List the shares that changed most, on a scale that gives small shares their due."""
    after = as_shares(counts)
    changes = np.abs(np.sqrt(after) - np.sqrt(before))
    largest = np.argsort(-changes)[:_CHANGES_SHOWN]
    return ", ".join(f"{names[k]!r} {percent(after[k])} for {percent(before[k])}" for k in largest)
