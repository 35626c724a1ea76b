"""The calibrated probabilities that a point gives for new scores."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distroc.data.rows import RowFormat, Rows
from distroc.data.unlabelled import unlabelled
from distroc.decision.record import Record
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Floats
from distroc.rules.calibration import Calibration


def calibration_of(record: Record) -> Calibration:
    """Return a point's calibration, or say why it has none."""
    rule = record.rule
    calibration = record.calibration or Calibration.inside(rule)
    if calibration is not None:
        return calibration
    if not rule.kind.has_columns:
        raise InputError(
            "thresholds on a marker have no probabilities. Tune a rule on a score for each class."
        )
    raise InputError(
        f"this {rule.name} rule holds no calibrated probabilities. Tune one that does, with ",
        Arg("rule", "calibrated"),
        ".",
    )


def predict_proba(record: Record, y_score: Any, segment: Any, check: Callable[[Rows], None]) -> Any:
    """Return probabilities of shape (N, C), lazily for Dask input. `check` may refuse a batch."""
    calibration = calibration_of(record)
    space = record.rule.space
    if calibration.segment_shifts is None:
        segment = None
    elif segment is None:
        raise InputError("the probabilities need each row's segment. Give ", Arg("segment"), ".")
    row_format = RowFormat(
        space.classes, calibration.kind, record.score_columns, segments=space.segments
    )
    rows = unlabelled(row_format, y_score, segment)
    proba_of = partial(_checked_proba, calibration, check)
    if isinstance(rows, Rows):
        return proba_of(rows)
    return rows.to_array(proba_of, np.float64, [len(space.classes)])


def _checked_proba(calibration: Calibration, check: Callable[[Rows], None], rows: Rows) -> Floats:
    check(rows)
    return calibration.proba(rows)
