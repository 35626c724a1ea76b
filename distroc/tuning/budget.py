"""How much a search may do. Work is counted, not timed, so that results repeat on any machine."""

import math
import time
from dataclasses import dataclass, replace
from numbers import Real

from distroc.errors import Arg, InputError


@dataclass(frozen=True)
class Budget:
    effort: float
    deadline: float = math.inf

    @classmethod
    def of(cls, effort: float, time_limit: float | None) -> "Budget":
        if not isinstance(effort, Real) or not 0 < effort <= 10**6:
            raise InputError(Arg("effort", effort), " must be above 0, and at most a million.")
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
            raise InputError(Arg("time_limit", time_limit), " must be a number of seconds above 0.")
        return cls(float(effort), time.monotonic() + (time_limit or math.inf))

    def share(self, share: float, of_time: float = 0.5) -> "Budget":
        """A part of the effort, and of the time that is left."""
        now = time.monotonic()
        return replace(
            self, effort=self.effort * share, deadline=now + (self.deadline - now) * of_time
        )

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline
