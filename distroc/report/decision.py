"""The report that recommends an operating point."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from distroc import plot
from distroc.data.scores import Scores
from distroc.decision import describe
from distroc.decision.point import OperatingPoint, record_of
from distroc.display import CLASSES_SHOWN, Block, Table, by_class, cut_short, number, percent
from distroc.errors import warn
from distroc.goals.conditions import Scenario
from distroc.goals.confusion import Population, table_of
from distroc.goals.goal import FEW_ROWS, Goal
from distroc.goals.measures import MEASURES, quote
from distroc.goals.objectives import UserFunction
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_DRAWN_CURVES
from distroc.plot.matrices import matrix_size
from distroc.report.baselines import NamedBaseline, default_baseline
from distroc.report.evidence import Evidence, describe_segment_values, without_verdicts
from distroc.report.opening import Opening
from distroc.report.page import Page, Picture, Section
from distroc.report.tradeoff import tradeoff_pictures
from distroc.rules.stages import Calibrator
from distroc.surface.analysis.best import find_best
from distroc.surface.describe import size_in_words
from distroc.surface.sources.base import Source
from distroc.surface.surface import Surface, source_of

_SHIPPING = "The rule's numbers are rounded here, or left out. To apply it, use the point's file."
_MOST_ACROSS = 50  # characters
_MOST_DROPPED = 4  # constraints that are tried without, since each takes a search
_MOST_SCENARIOS = 6  # that are shown one by one
_AIMS = {
    "accuracy": "the fewest errors",
    "balanced_accuracy": "the best mean recall",
    "min_recall": "the best lowest recall",
}
FEW_CLASSES = 6  # whose confusion matrix is clear enough as a table


def decision_page(
    point: OperatingPoint,
    surface: Surface | None,
    held_out: Scores | None,
    baseline: NamedBaseline | None,
    groups: Any,
    confidence: float,
) -> Page:
    """Build the page on `point`, judged on `held_out` if given, and else on its own counts."""
    shown = point if held_out is None else point.evaluate(held_out)
    if held_out is not None and shown.optimistic:
        warn(
            "the held-out scores give exactly the counts of the rows that chose the point, so "
            "they seem to be those rows, and are left out. Give others."
        )
        held_out = None
    rows, caveat = _rows_and_caveat(shown, is_held_out=held_out is not None)
    across = record_of(shown).across
    if across is not None and across.method == "pooled":
        rows += f", {across.place}"
    baseline = baseline or default_baseline(record_of(shown))
    if held_out is None:
        evidence = None
        results = describe.describe_results(without_verdicts(record_of(shown)), CLASSES_SHOWN)
    else:
        evidence = Evidence.of(shown, held_out, baseline, confidence, groups)
        judged = evidence.judged(record_of(shown))
        results = describe.describe_results(judged, CLASSES_SHOWN, baseline.title)
    *matrices, standing = results

    record = record_of(point)
    goal = record.goal
    # Cross-validation tried the untuned rules on the point's own scores only.
    folds = point.held_out if baseline.scores is None else None
    opening = Opening(record_of(shown), rows, baseline, evidence, folds, confidence)

    rule_in_words, *parameters = describe.describe_rule(record.rule, CLASSES_SHOWN)
    certificate = describe.describe_certificate(record, "the rows that chose it")
    details: list[Block] = [
        describe.describe_goal(goal, record.across)[0],
        _paragraph(rule_in_words, *certificate),
        *(_transposed(table) for table in parameters if isinstance(table, Table)),
    ]
    prices = describe.describe_prices(record)
    if prices:
        prices = ["On the rows that chose the rule, which promise nothing of new ones:", *prices]

    reading = f"On {rows}."
    if across is not None and across.method != "pooled" and across.dimensions:
        reading = f"On {rows}, pooled over {across.dimensions}."
    if len(goal.labels) <= CLASSES_SHOWN:
        reading += " A row is a true class, and a column is what the rule decides."
    sections = [
        Section("The rule in detail", details),
        Section("Its results", [f"On {rows}.", standing]),
        Section("What the constraints cost", prices),
        Section("What it gets right and wrong", [reading, *map(_narrowed, matrices)]),
        Section("In each segment", _segments(shown, evidence, confidence)),
        Section("How sure this is", _certainty(point, evidence, confidence)),
        Section("What it assumes", _assumptions(goal, shown.counts.sum(axis=1))),
        Section("Figures", pictures=_pictures(point, shown, surface, held_out, groups)),
    ]
    if surface is None:
        sections.append(Section("How to apply it", [_SHIPPING]))
    else:
        source = source_of(surface)
        facts = {
            "rows": f"{source.metadata().n_rows:,}, with scores of kind {surface.kind}",
            "rules tried": size_in_words(source),
            "fingerprint": source.metadata().fingerprint,
        }
        if source.dimensions:
            facts["pooled over"] = source.dimensions.describe()
        sections.append(Section("Alternatives", describe_alternatives(source, point)))
        sections.append(Section("Where it comes from", [facts, _SHIPPING]))
    title = "Recommended decision rule"
    return Page(title, opening.headline(), [], caveat, sections, opening.topics())


def _rows_and_caveat(shown: OperatingPoint, *, is_held_out: bool) -> tuple[str, str]:
    """Name the rows that the figures come from, and say how far they can be trusted."""
    if is_held_out:
        rows = f"{_size(shown)} held-out rows"
        caveat = (
            "These results are on held-out rows: cases that were set aside as a test. They are "
            "fair if those rows had no part in fitting the model or choosing the rule, and "
            "resemble the rows to come."
        )
    elif shown.optimistic:
        rows = f"the {_size(shown)} rows that chose it"
        caveat = (
            f"The tables and figures below come from {rows}, so they are optimistic, and a limit "
            "that only just holds may fail on new rows. Check the rule on held-out rows before "
            "you rely on it."
        )
    else:
        rows = f"the {_size(shown)} rows on which it was last counted"
        caveat = (
            f"These figures come from {rows}. They are fair only if those rows had no part in "
            "fitting the model or choosing the rule."
        )
    return rows, caveat


def _segments(shown: OperatingPoint, evidence: Evidence | None, confidence: float) -> list[Block]:
    """Tabulate the segments' results. Leave out small segments, since one may be a person."""
    record = record_of(shown)
    segments = record.goal.space.segments
    if not segments:
        return []
    sizes = dict(zip(segments, record.outcome.n_draws.sum(axis=1), strict=True))
    hidden = [segment for segment in segments if sizes[segment] < FEW_ROWS]
    if len(hidden) == len(segments):
        blocks = []
    elif evidence is None:
        blocks = describe_segment_values(shown, hidden)
    else:
        blocks = evidence.describe_segments(confidence, hidden)
    n_left_out = sum(sizes[segment] > 0 for segment in hidden)
    if n_left_out:
        blocks.append(
            f"{n_left_out:,} segment(s) of fewer than {FEW_ROWS} rows are not shown, since their "
            "names and results could give a person away."
        )
    return blocks


def _transposed(table: Table) -> Table:
    return Table(list(zip(*table.rows, strict=True)), table.caption)


def _paragraph(*sentences: Block) -> str:
    return " ".join(map(str, sentences))


def _narrowed(matrix: Block) -> Block:
    """Number the columns, where the classes' names would not fit across a page."""
    assert isinstance(matrix, Table)
    header, *rows = matrix.rows
    is_by_class = [row[0] for row in rows] == list(header[1 : len(rows) + 1])
    if len(" ".join(map(str, header[1:]))) <= _MOST_ACROSS or not is_by_class:
        return matrix
    numbered = [[f"{index}. {name}", *cells] for index, (name, *cells) in enumerate(rows, 1)]
    header = [header[0], *range(1, len(rows) + 1), *header[len(rows) + 1 :]]
    return replace(matrix, rows=[header, *numbered])


def _size(point: OperatingPoint) -> str:
    """Give the words before "rows". A sum of sampling weights would overstate the evidence."""
    outcome = record_of(point).outcome
    if outcome.has_sampling_weights and outcome.sampled_cells is None:
        return "weighted"  # a surface keeps only the sums of weights
    size = number(outcome.n_draws.sum())
    is_weighted = outcome.has_sampling_weights or outcome.counts.dtype.kind == "f"
    return f"{size} weighted" if is_weighted else size


def _certainty(point: OperatingPoint, evidence: Evidence | None, confidence: float) -> list[Block]:
    if evidence is None:
        return []
    record = record_of(point)
    goal = record.goal
    blocks: list[Block] = []
    gain = evidence.describe_gain(has_constraints=bool(goal.constraints))
    if gain:
        blocks.append(_paragraph(*gain))
    if evidence.intervals is not None:
        table = describe.describe_intervals(evidence.intervals, confidence, goal, CLASSES_SHOWN)
        blocks.append(table)
    chosen = describe.describe_results(without_verdicts(record), 0)[-1]
    assert isinstance(chosen, Table)
    caption = "Where it was chosen" if point.optimistic else "On earlier rows"
    return [*blocks, replace(chosen, caption=caption)]


def _assumptions(goal: Goal, support: Array) -> list[Block]:
    """Show the costs and the shares of the classes that the goal takes for granted."""
    scenarios = goal.cost.listed if goal.cost else ()
    shares = {"in these rows": Population.of(support, None).priors}
    if goal.priors is not None:
        shares["assumed"] = goal.priors
    if len(scenarios) > _MOST_SCENARIOS:
        cost_tables, scenario_shares = _scenario_ranges(goal, scenarios, support)
    else:
        cost_tables, scenario_shares = _each_scenario(goal, scenarios, support)
    shares |= scenario_shares

    sentences = describe.describe_costs(goal)
    if not scenarios:
        sentences.append(f"No costs were given. Rules are judged by {goal.name}.")
    if len(shares) == 1:
        sentences.append("The classes are taken to stay as common as they are in these rows.")
    columns = {name: map(percent, column) for name, column in shares.items()}
    priors = by_class(goal.labels[:CLASSES_SHOWN], columns, "Shares of the classes")
    return [*sentences, *cost_tables, priors, *cut_short(len(goal.labels))]


def _each_scenario(
    goal: Goal, scenarios: Sequence[Scenario], support: Array
) -> tuple[list[Block], dict[str, Floats]]:
    """Return each scenario's tables of costs, and its priors if it has its own."""
    cost_tables = []
    shares = {}
    for index, scenario in enumerate(scenarios):
        caption = f"Costs in scenarios[{index}]" if len(scenarios) > 1 else "Costs"
        cost_tables.append(_cost_table(goal, scenario.costs, caption))
        if scenario.amount_costs is not None:
            caption = "Costs for each unit of the amount"
            cost_tables.append(_cost_table(goal, scenario.amount_costs, caption))
        if scenario.priors is not None and scenario.priors is not goal.priors:
            shares[f"in scenarios[{index}]"] = Population.of(support, scenario.priors).priors
    return cost_tables, shares


def _scenario_ranges(
    goal: Goal, scenarios: Sequence[Scenario], support: Array
) -> tuple[list[Block], dict[str, Floats]]:
    """Return the lowest and the highest of each cost and prior, over many scenarios."""
    costs = np.array([scenario.costs for scenario in scenarios])
    cost_tables = [
        _cost_table(goal, costs.min(axis=0), "Lowest costs in any scenario"),
        _cost_table(goal, costs.max(axis=0), "Highest costs in any scenario"),
    ]
    if all(scenario.priors is goal.priors for scenario in scenarios):
        return cost_tables, {}
    priors = np.array([Population.of(support, scenario.priors).priors for scenario in scenarios])
    return cost_tables, {"lowest": priors.min(axis=0), "highest": priors.max(axis=0)}


def _cost_table(goal: Goal, costs: Array, caption: str) -> Block:
    """Tabulate costs of shape (class, action), with the dearer ones darker."""
    actions = describe.shown_actions(goal.space, CLASSES_SHOWN)
    shown = costs[:CLASSES_SHOWN, actions]
    header = [describe.corner(goal.space), *(goal.space.actions[index] for index in actions)]
    rows = [[label, *map(number, row)] for label, row in zip(goal.labels, shown, strict=False)]
    shades = (shown - shown.min()) / (np.ptp(shown) or 1)
    return _narrowed(Table([header, *rows], caption, shades.tolist()))


def describe_alternatives(source: Source, point: OperatingPoint) -> list[Block]:
    """Tabulate the point beside those that other goals would choose from the same surface."""
    record = record_of(point)
    goal = record.goal
    counts_of = {"this point": record.outcome.counts}
    if record.argmax:
        counts_of["plain argmax"] = record.argmax.counts
    for name, other in _other_goals(goal).items():
        counts_of[name] = find_best(source, other).counts
    header = ["", goal.name, "accuracy", "mean recall", "lowest recall"]
    if goal.constraints:
        header.append("within limits")
    rows = [[name, *_judged(goal, counts)] for name, counts in counts_of.items()]
    return [
        "What other aims would choose from the same surface, on the rows that chose the point.",
        Table([header, *rows]),
    ]


def _other_goals(goal: Goal) -> dict[str, Goal]:
    goals = {}
    if len(goal.constraints) <= _MOST_DROPPED:
        for dropped in goal.constraints:
            kept = tuple(c for c in goal.constraints if c is not dropped)
            goals[f"without {dropped}"] = replace(goal, constraints=kept)
    if len(goal.constraints) > 1:
        goals["with no constraint"] = replace(goal, constraints=())
    for metric, name in _AIMS.items():
        if metric != goal.name:
            goals[name] = Goal.parse(goal.labels, {"metric": metric, "priors": goal.priors})
    return goals


def _judged(goal: Goal, counts: Array) -> list[str]:
    """Return the cells of one alternative's row, from its confusion matrix."""
    confusion = goal.confusion(table_of(counts).astype(np.float64))
    cells = [number(goal.objective(confusion)[0])]
    cells += [percent(MEASURES[metric](goal.space)(confusion)[0]) for metric in _AIMS]
    if goal.constraints:
        n_met = sum(not c.miss(c.measure(confusion))[0] for c in goal.constraints)
        cells.append(f"{n_met} of {len(goal.constraints)}")
    return cells


def _pictures(
    point: OperatingPoint,
    shown: OperatingPoint,
    surface: Surface | None,
    held_out: Scores | None,
    groups: Any,
) -> list[Picture]:
    """Draw the page's figures. `shown` is the point on the held-out rows, if there are any."""
    rule = record_of(point).rule
    pictures = [] if surface is None else _surface_pictures(surface, point)
    if held_out is not None and rule.name == "calibrated":
        if rule.stage(Calibrator):
            draw = partial(plot.reliability, held_out, point)
            caption = (
                "On the held-out rows: the model's probabilities, and those that the rule uses."
            )
            pictures.append(Picture.of(draw, caption, (5.6, 5.2)))
        pictures += tradeoff_pictures(point, shown, held_out, groups)
    if held_out is not None and _has_curves(shown):
        draw = partial(plot.roc_curve, held_out, point=point)
        caption = "On the held-out rows: the cases found, against the false alarms."
        pictures.append(Picture.of(draw, caption, (5.6, 5.6)))
    if surface is None or len(point.labels) > FEW_CLASSES:
        if held_out is not None:
            rows = "the held-out rows"
        elif shown.optimistic:
            rows = "the rows that chose the point"
        else:
            rows = "other rows"
        caption = f"On {rows}: what the rule decides for each true class."
        size = matrix_size(max(point.labels, point.actions, key=len))
        pictures.append(Picture.of(partial(plot.confusion, shown), caption, size))
    return pictures


def _has_curves(point: OperatingPoint) -> bool:
    """Tell whether each class is an action, and there are enough classes but not too many."""
    if (record_of(point).goal.space.own_actions < 0).any():
        return False
    n_present = int(np.count_nonzero(point.counts.sum(axis=1)))
    return n_present > 1 and len(point.labels) <= MAX_DRAWN_CURVES


def _surface_pictures(surface: Surface, point: OperatingPoint) -> list[Picture]:
    goal = record_of(point).goal
    support = point.counts.sum(axis=1)
    rows = "On the rows that chose the point"
    caption = f"{rows}: how the result changes with the rule. A wide best region forgives errors."
    pictures = [Picture.of(partial(plot.weight_map, surface, point=point), caption)]
    named = "accuracy" if isinstance(goal.objective, UserFunction) else goal.name
    rival = _rival(goal, point, named)
    if rival:
        caption = f"{rows}: each dot is a rule. None beats those on the line in both measures."
        band = next(iter(surface.sizes), None)
        if band is not None:
            caption += f" The band shows how the rules on the line vary over {band}."
        draw = partial(plot.tradeoff, surface, rival, named, band=band, point=point)
        pictures.append(Picture.of(draw, caption))
    if np.count_nonzero(support) == 3:
        caption = f"{rows}: the three recalls that can be had together."
        draw = partial(plot.surface, surface, point=point)
        pictures.append(Picture.of(draw, caption, (5.6, 5.2), "3d"))
    elif _has_curves(point):
        caption = f"{rows}: the cases found, against the false alarms."
        pictures.append(
            Picture.of(partial(plot.roc_curve, surface, point=point), caption, (5.6, 5.6))
        )
    return pictures


def _rival(goal: Goal, point: OperatingPoint, named: str) -> str | None:
    """Name the measure that the goal is traded against: a constraint's, or the lowest recall."""
    recalls = point.rates.diagonal()
    weakest = [k for k in np.argsort(recalls) if not np.isnan(recalls[k])]
    measures = [c.measure.text for c in goal.constraints]
    measures += [f"recall[{quote(goal.labels[k])}]" for k in weakest]
    return next((text for text in measures if text != named), None)
