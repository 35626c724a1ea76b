"""What a search is given: rows as argmax(logs + offsets), whatever the rule, and a budget."""

import math
import time
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from distroc.data.rows import Rows
from distroc.data.summary import count_support
from distroc.errors import Arg, InputError
from distroc.kernels.arrays import Array, Floats
from distroc.kernels.softmax import centred
from distroc.rules.rule import Rule
from distroc.surface.skeleton.proposals import cuts_between
from distroc.tuning.calibration import least_mask

TIE_TOLERANCE = 1e-11  # of the usual gap between a row's two highest log scores


def merged(rows: Rows) -> Rows:
    """Equal rows as one, in a fixed order. So neither order nor repeats can steer a search.

    Each segment's rows stand together.
    """
    further = {name: column for name, column in rows.columns.items() if name != "origin"}
    table = np.column_stack([rows.values, *further.values()])
    mix = np.sqrt(np.arange(table.shape[1]) + 2.0)
    order = np.lexsort(((table.clip(-1e290, 1e290) * mix).sum(axis=1), rows.codes, rows.segments))
    rows, table = replace(rows, columns=further)[order], table[order]
    new = np.append(
        True, (rows.codes[1:] != rows.codes[:-1]) | (table[1:] != table[:-1]).any(axis=1)
    )
    weights = np.bincount(new.cumsum() - 1, rows.weights).astype(np.float64)
    return replace(rows[new], weights=weights)


class Problem:
    def __init__(self, start: Rule, rows: Rows) -> None:
        """Of the last stage of `start`, on rows that are merged."""
        self.start, self.labels, self._kind = start, start.space.classes, start.choice.kind
        self.codes, self.weights = rows.codes.astype(np.int32), rows.frequencies
        self.support = count_support(rows, len(self.labels))
        rows = replace(rows, values=start.merits(rows))
        self._counter = rows.counter(self._kind, len(self.labels))
        if self._kind.has_columns:
            self._centre(self._kind.finite_logs(rows.values))
        else:
            self._rank_marker(rows.values)
        self.columns = np.ascontiguousarray(self.logs.T)

    def _centre(self, raw: Floats) -> None:
        self.logs, self.plain = centred(raw), np.zeros(len(self.labels))
        # No offset can overturn a row of zeros, or one with an infinity: its first best class wins.
        fixed = np.isinf(raw.max(axis=1))
        self.logs[fixed] = -np.inf
        self.logs[fixed, raw[fixed].argmax(axis=1)] = 0
        gaps = -np.partition(self.logs, -2, axis=1)[:, -2]
        usual = (gaps > 0) & (gaps < least_mask(gaps))
        self.scale = self._median(gaps, usual)
        tops = np.where(fixed, 0, np.abs(raw.max(axis=1)))
        rounding = max(self._median(tops, usual) / 1000, self._kind.multiplies)
        self.tolerance = TIE_TOLERANCE * max(self.scale, rounding)
        # In a row of masks such as -1e30, rounding swallows offsets, so the first class leads.
        coarse = np.flatnonzero((gaps == 0) & (np.spacing(tops) > 1000 * self.scale))
        firsts = self.logs[coarse].argmax(axis=1)
        self.logs[coarse] = np.minimum(self.logs[coarse], -np.spacing(tops[coarse, None]) / 2)
        self.logs[coarse, firsts] = 0

    def _median(self, values: Floats, known: Array) -> float:
        if not known.any():
            return 1.0
        return float(
            np.quantile(values[known], 0.5, weights=self.weights[known], method="inverted_cdf")
        )

    def _rank_marker(self, values: Floats) -> None:
        """With the logs k × rank, every choice of offsets is a choice of rising thresholds."""
        distinct, steps = np.unique(values[np.isfinite(values)]), np.arange(len(self.labels))
        self._cuts, ranks = cuts_between(distinct), distinct.searchsorted(values)
        self.logs = np.outer(ranks, steps).astype(np.float64)
        self.logs[np.isposinf(values), :-1] = self.logs[np.isneginf(values), 1:] = -np.inf
        self.scale, self.tolerance = max(len(distinct) / 8, 1.0), 1e-5
        shares = self.support.cumsum()[:-1] / self.support.sum()
        self.plain = np.append(0, -(np.floor(shares * len(distinct)) - 0.5).cumsum())

    def widest_push(self) -> float:
        """An offset that overturns any usual row, yet keeps the others' differences intact."""
        behind = -self.logs[np.isfinite(self.logs)]
        widest = max(4 * np.abs(behind[behind < least_mask(behind)]).max(), 1000 * self.scale)
        return float(min(widest, 1000) if self._kind.multiplies else widest)

    def capped(self, form: Floats, loss: float) -> Floats:
        """The form, with costs lowered where one row would still cost far more than `loss`.

        So a cost such as 1e18, for "never", does not drown the others in rounding.
        """
        floors = form.min(axis=1)
        room = max(loss - floors @ self.support, 0) + 1e-6 * abs(loss)
        if not 0 < room < np.inf:
            return form
        return np.asarray(np.minimum(form, floors[:, None] + 1000 * room / self.weights.min()))

    def parameters(self, offsets: Floats) -> Floats:
        """What the rule takes, for offsets over (point, class)."""
        if self._kind.has_columns:
            return self._kind.from_offsets(offsets)
        steps = np.arange(len(self.labels))
        logs = np.outer(np.arange(len(self._cuts) - 1), steps)
        gaps = [(logs + point).argmax(axis=1).searchsorted(steps[1:]) for point in offsets]
        return self._cuts.take(np.array(gaps))

    def count(self, offsets: Floats) -> Floats:
        """What the real rule gives, over (true, pred, point)."""
        return self._counter.count(self.parameters(offsets))

    def rule(self, offsets: Floats) -> Rule:
        return self.start.with_parameters(self.parameters(offsets[None])[0])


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
