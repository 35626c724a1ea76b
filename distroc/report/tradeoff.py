"""The report's figure of what other limits on a constraint would give.

The point keeps its calibration, and only its prices are set again. Those are a few numbers, so a
sample is enough to set them. The rules that result are then counted on all rows.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from distroc import plot
from distroc.data.rows import Rows
from distroc.data.sampling import Sample, thinned
from distroc.data.scores import Scores
from distroc.decision.evaluation import match
from distroc.decision.point import OperatingPoint, record_of
from distroc.decision.record import Record
from distroc.errors import InputError, collecting
from distroc.kernels.arrays import Array
from distroc.report.page import Picture
from distroc.rules.calibration import Calibration
from distroc.rules.rule import Rule, count_beside_argmax
from distroc.tuning.families import Family, family_for
from distroc.tuning.recipe import Recipe, draw_sample
from distroc.tuning.splits import deal_into_folds
from distroc.tuning.tradeoff_curve import default_limits, trace_curve, with_varied_limit

_MOST_CELLS = 2500  # classes × actions, beyond which a curve would keep the reader waiting
_N_FOLDS = 3
_TUNING_ROWS = 20_000
_ROWS_PER_SEGMENT = 2000  # where segments have prices of their own


def tradeoff_pictures(
    point: OperatingPoint, shown: OperatingPoint, held_out: Scores, groups: Any
) -> list[Picture]:
    """Draw what other limits on the dearest constraint would give, if that can be done soon."""
    record = record_of(point)
    if not record.goal.constraints or record.goal.space.is_hit.size > _MOST_CELLS:
        return []
    with collecting(), suppress(InputError):  # these rows may be too few to tune on
        curve, caption = curve_around(record, held_out, groups)
        return [Picture.of(partial(plot.tradeoff_curve, curve, point=shown), caption)]
    return []


def curve_around(record: Record, held_out: Scores, groups: Any) -> tuple[pd.DataFrame, str]:
    """Vary the limit of a point's dearest constraint. Return the curve, and its caption."""
    prices = record.rule.prices or {}
    dearest = max(record.goal.constraints, key=lambda constraint: prices.get(str(constraint), 0.0))
    shipped, goal, scored = match(record, held_out)
    scored = replace(scored, has_stated_order=True)  # they now have the point's order
    goal = with_varied_limit(scored, dearest.without_limit, goal.keywords())
    recipe = Recipe.of(scored.kind, goal, "auto", "segment" in shipped.needs, random_state=0)
    family = family_for("auto", recipe)
    sample, recipe = draw_sample(scored.with_groups(groups), recipe, "the curve is tuned")
    rows = sample.scaled(sample.rows)
    most_rows = max(_TUNING_ROWS, _ROWS_PER_SEGMENT * sample.n_segments)
    calibration = record.calibration or Calibration.inside(record.rule)

    def tuner_on(rows: Rows) -> Family:
        if len(rows) > most_rows:
            rows = thinned(rows, most_rows, _sorting_keys(shipped, rows), sample.n_segments)
        rows = recipe.tuning_rows(rows)
        return family(recipe, rows, calibration or recipe.calibrate(rows))

    def count_on_all_rows(rules: list[Rule]) -> Array:
        return count_beside_argmax(scored, rules)[0]

    tuner = tuner_on(rows)
    own_limit = np.clip(dearest.limit, dearest.measure.lowest, dearest.measure.highest)
    limits = np.union1d(default_limits(tuner), [own_limit])
    splits = deal_into_folds(rows, _N_FOLDS, recipe.seed)
    curve = trace_curve(tuner, limits, rows, splits, tuner_on, count_on_all_rows)
    curve.attrs["lines"] = ("on all held-out rows", "in three folds")
    return curve, _caption(sample, most_rows)


def _sorting_keys(rule: Rule, rows: Rows) -> list[Array]:
    """Return each row's lead over the second best action, and the action that it gets.

    A sample that is even in both has the right counts for this rule, and nearly so for like ones.
    """
    utilities = rule.utilities(rows)
    second, first = np.sort(utilities, axis=1)[:, -2:].T
    return [first - second, rule.choice(utilities)]


def _caption(sample: Sample, most_rows: int) -> str:
    """Say which rows set each line's rules, and on which rows they were counted."""
    folded = "them" if sample.is_whole else f"a sample of {len(sample.rows):,} of them"
    sentences = [
        "What other limits would give, if a rule were adjusted to each on the held-out rows.",
        "The dashed line counts those rules on all held-out rows, as the star does this rule.",
        f"The solid line comes from three folds of {folded}, so no row judges a rule that it set.",
    ]
    if len(sample.rows) > most_rows:
        sentences.append(
            f"To save time, each rule was adjusted on a sample of at most {most_rows:,} rows, "
            "which keeps all rows of a rare class. So it may miss a limit slightly, and a limit "
            "that can only just be met may seem out of reach."
        )
    return " ".join(sentences)
