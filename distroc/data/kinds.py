"""The kinds of score, and the parameters that turn each into decisions."""

from typing import Any

import numpy as np

from distroc.errors import InputError, check_choice
from distroc.kernels.arrays import Bools, Floats, Ints

_MOST_LOG = 700  # of a weight, which would overflow beyond


class ScoreKind:
    """A kind of score. This base class has a score for each class, and a rule adds offsets."""

    name: str
    parameter = "offset"
    has_columns = True  # a score for each class, and so an argmax
    multiplies = False  # whether the parameters are factors, since the scores are probabilities
    negated = False  # whether a smaller score is likelier

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_kind, (self.name,)

    @property
    def parameter_name(self) -> str:
        return f"{self.parameter}s"

    def signed(self, values: Floats) -> Floats:
        """Return scores of which the largest is the likeliest."""
        return -values if self.negated else values

    def argmax(self, values: Floats) -> Ints:
        return np.asarray(self.signed(values).argmax(axis=1))

    def logs(self, values: Floats) -> Floats:
        """Return the scores on the scale to which offsets are added."""
        return self.signed(values)

    def finite_logs(self, values: Floats) -> Floats:
        """Return `logs`, clipped so that differences cannot overflow. Infinities stay."""
        logs = self.logs(values)
        if self.multiplies or max(logs.max(initial=0), -logs.min(initial=0)) <= 1e290:
            return np.ascontiguousarray(logs)
        return np.ascontiguousarray(np.where(np.isinf(logs), logs, logs.clip(-1e290, 1e290)))

    def other_column(self, lone: Floats) -> Floats:
        """Return the scores of the class, of two, that a lone column leaves out."""
        return np.zeros_like(lone)

    def n_parameters(self, n_classes: int) -> int:
        return n_classes

    def plain(self, n_classes: int) -> Floats:
        """Return the parameters of plain argmax."""
        return np.zeros(n_classes)

    def from_offsets(self, offsets: Floats) -> Floats:
        """Convert offsets to this kind's parameters, relative to the first class's."""
        return offsets - offsets[..., :1]

    def offsets(self, parameters: Floats) -> Floats:
        return parameters

    def weights(self, parameters: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.offsets(parameters))

    def thresholds(self, parameters: Floats) -> Floats:
        if parameters.shape[-1] > 2:
            raise InputError(f"{parameters.shape[-1]} classes have no thresholds. Use .weights.")
        return self._threshold(parameters[..., :1], parameters[..., 1:])

    def _threshold(self, first: Floats, second: Floats) -> Floats:
        return first - second

    def check(self, parameters: Floats, argument: str) -> None:
        """Refuse parameters, along the last axis, that the rule cannot take."""
        allowed, demand = self._allowed(parameters)
        wrong = ~(allowed & np.isfinite(parameters))
        if wrong.any():
            place = np.argwhere(wrong)[0].tolist()
            raise InputError(
                f"{argument}{place} is {parameters[tuple(place)]}. "
                f"{self.parameter_name.capitalize()} must be {demand}."
            )

    def _allowed(self, parameters: Floats) -> tuple[Bools | bool, str]:
        """Return which parameters are valid, and the words for what they must be."""
        return True, "finite"


class _Logit(ScoreKind):
    name = "logit"


class _Distance(ScoreKind):
    name = "distance"
    negated = True


class _Probability(ScoreKind):
    """Probabilities. A rule multiplies them, since equal products can differ in summed logs."""

    name = "probability"
    parameter = "weight"
    multiplies = True

    def logs(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(values)

    def other_column(self, lone: Floats) -> Floats:
        return 1 - lone

    def plain(self, n_classes: int) -> Floats:
        return np.ones(n_classes)

    def from_offsets(self, offsets: Floats) -> Floats:
        """Convert offsets to weights. The first is 1, unless others would then overflow."""
        offsets = super().from_offsets(offsets)
        high = offsets.max(axis=-1, keepdims=True)
        low = offsets.min(axis=-1, keepdims=True)
        middle = np.where(np.maximum(high, -low) > _MOST_LOG, high / 2 + low / 2, 0)
        return np.asarray(np.exp((offsets - middle).clip(-_MOST_LOG, _MOST_LOG)))

    def offsets(self, parameters: Floats) -> Floats:
        return np.log(parameters)

    def weights(self, parameters: Floats) -> Floats:
        return parameters

    def _threshold(self, first: Floats, second: Floats) -> Floats:
        return first / (first + second)

    def _allowed(self, parameters: Floats) -> tuple[Bools, str]:
        return parameters > 0, "positive and finite"


class _Marker(ScoreKind):
    """One value that rises along the classes, with a threshold between each two."""

    name = "marker"
    parameter = "threshold"
    has_columns = False

    def n_parameters(self, n_classes: int) -> int:
        return n_classes - 1

    def offsets(self, parameters: Floats) -> Floats:
        raise InputError("a marker's rule has no class weights or offsets. Use .thresholds.")

    def thresholds(self, parameters: Floats) -> Floats:
        return parameters

    def _allowed(self, parameters: Floats) -> tuple[Bools, str]:
        rising = parameters >= np.maximum.accumulate(parameters, axis=-1)
        return rising, "finite, and must not fall"


PROBABILITY = _Probability()
LOGIT = _Logit()
DISTANCE = _Distance()
MARKER = _Marker()
KINDS = {kind.name: kind for kind in (PROBABILITY, LOGIT, DISTANCE, MARKER)}
# The kind whose rule takes parameters of each name as they are.
TAKING = {kind.parameter_name: kind for kind in (PROBABILITY, LOGIT, MARKER)}


def as_kind(name: str) -> ScoreKind:
    check_choice("kind", name, KINDS)
    return KINDS[name]
