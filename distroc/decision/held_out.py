"""What rows that did not choose a point can tell of it."""

import math

import pandas as pd

from distroc.data.scores import Scores
from distroc.decision.intervals import MAX_CLASSES
from distroc.decision.point import OperatingPoint
from distroc.estimate import Estimate


def held_out_evidence(
    point: OperatingPoint, scores: Scores, confidence: float
) -> tuple[pd.DataFrame | None, Estimate | None]:
    """The intervals and the gain over argmax, where they exist, of what `evaluate(scores)` gave."""
    if len(point.labels) > MAX_CLASSES:
        return None, None
    comparable = point.kind != "marker" and math.isfinite(point.value)
    intervals = point.intervals(confidence)
    return intervals, point.compare(scores, confidence=confidence) if comparable else None
