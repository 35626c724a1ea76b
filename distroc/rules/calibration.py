"""A fitted calibration: the probabilities behind a rule, which the goal does not tilt."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.labels import DecisionSpace
from distroc.data.rows import Rows
from distroc.errors import InputError
from distroc.kernels.arrays import Floats
from distroc.kernels.softmax import centred, softmax
from distroc.rules.rule import Rule
from distroc.rules.stages import STAGES, Calibrator, Temperature


@dataclass(frozen=True)
class Calibration:
    """A calibrator, and for a rule that sees the segment a shift of each segment's logits."""

    kind: ScoreKind
    calibrator: Calibrator
    segment_shifts: Floats | None = None  # of shape (S, C)
    support: Floats | None = None  # of shape (C,): the effective number of rows that fitted it

    @classmethod
    def inside(cls, rule: Rule) -> "Calibration | None":
        """Return the calibration that a rule's own stages hold, if they hold all of one."""
        calibrator: Calibrator | None = rule.stage(Calibrator)
        # A temperature of exactly 1 was not fitted. The segments' shifts are merged into the costs.
        is_unfitted = isinstance(calibrator, Temperature) and calibrator.sharpness == 1
        if calibrator is None or is_unfitted or "segment" in rule.needs:
            return None
        return cls(rule.kind, calibrator)

    def proba(self, rows: Rows) -> Floats:
        """Return each row's probabilities, of shape (N, C)."""
        logits = self.calibrator(self.kind.logs(rows.values))
        if self.segment_shifts is not None:
            logits = centred(logits + self.segment_shifts[rows.segments])
        return softmax(logits)

    def bayes_rule(self, space: DecisionSpace, costs: Floats) -> Rule:
        """Return the rule of least expected cost, for costs of shape (C, A) or (P, S, C, A)."""
        if self.segment_shifts is not None:
            # Shifting a class's logit ranks the actions as scaling its costs does.
            costs = costs * np.exp(self.segment_shifts)[..., None]
        return Rule.least_cost(space, self.kind, costs, self.calibrator)

    def to_json(self, rule: Rule) -> dict[str, Any]:
        """Write what the rule's own stages do not hold."""
        document: dict[str, Any] = {}
        own: Calibrator | None = rule.stage(Calibrator)
        if own is None or own.to_json() != self.calibrator.to_json():
            document["calibrator"] = {"stage": self.calibrator.name, **self.calibrator.to_json()}
        if self.segment_shifts is not None:
            document["segment_shifts"] = self.segment_shifts.tolist()
        if self.support is not None:
            document["support"] = self.support.tolist()
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any], rule: Rule) -> "Calibration":
        """Read what `to_json` wrote, and refuse numbers that do not fit the rule."""
        calibrator: Any = rule.stage(Calibrator)
        if "calibrator" in document:
            numbers = dict(document["calibrator"])
            calibrator = STAGES[numbers.pop("stage")].from_json(numbers)
        if not isinstance(calibrator, Calibrator):
            raise InputError("the calibration lacks its calibrator.")
        n_classes = calibrator.width(len(rule.space.classes))
        shapes = {"segment_shifts": (len(rule.space.segments), n_classes), "support": (n_classes,)}
        arrays = {name: np.array(document[name], np.float64) for name in shapes if name in document}
        for name, array in arrays.items():
            if array.shape != shapes[name] or not np.isfinite(array).all():
                raise InputError(f"the calibration's {name} does not fit the rule.")
        return cls(rule.kind, calibrator, **arrays)
