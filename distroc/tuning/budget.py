"""How much work and time a search may spend."""

import math
import time
from dataclasses import dataclass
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

    def share(self, of_effort: float, of_time: float = 0.5) -> "Budget":
        """Return a part of the effort, and of the time that is left."""
        now = time.monotonic()
        return Budget(self.effort * of_effort, now + (self.deadline - now) * of_time)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline
