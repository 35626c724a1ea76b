"""Any rule whose last stage has free parameters, restated as argmax(logs + offsets)."""

from dataclasses import replace

import numpy as np

from distroc.data.rows import Rows
from distroc.data.summary import count_support
from distroc.goals.confusion import table_of
from distroc.kernels.arrays import Bools, Floats
from distroc.kernels.softmax import centred
from distroc.rules.rule import Rule
from distroc.surface.skeleton.proposals import cuts_between
from distroc.tuning.calibration import least_mask
from distroc.tuning.line_search import Tally

TIE_TOLERANCE = 1e-11  # of the usual gap between a row's two highest log scores


class Problem:
    """The rows as the search and the proof see them.

    Attributes
    ----------
    start : Rule
        The rule whose last stage is tuned.
    logs : array of shape (N, C)
        Each row goes to argmax(logs + offsets). `columns` is the transpose.
    plain : array of shape (C,)
        The offsets of the untuned rule.
    scale : float
        The usual gap between a row's two highest logs.
    tolerance : float
        Offsets that are nearer than this may differ by rounding alone.
    """

    def __init__(self, start: Rule, rows: Rows) -> None:
        self.start = start
        self.labels = start.space.classes
        self.codes = rows.codes.astype(np.int32)
        self.weights = rows.frequencies
        self.support = count_support(rows, len(self.labels))
        self.tally = Tally.of(rows, start.space)
        self._kind = start.choice.kind
        rows = replace(rows, values=start.utilities(rows))
        self._counter = rows.counter(self._kind, len(self.labels))
        if self._kind.has_columns:
            self._restate_columns(self._kind.finite_logs(rows.values))
        else:
            self._restate_marker(rows.values)
        self.columns = np.ascontiguousarray(self.logs.T)

    def _restate_columns(self, raw_logs: Floats) -> None:
        self.logs = centred(raw_logs)
        self.plain = np.zeros(len(self.labels))
        # No offset can overturn a row of zeros, or one with an infinity: its first best class wins.
        is_fixed = np.isinf(raw_logs.max(axis=1))
        self.logs[is_fixed] = -np.inf
        self.logs[is_fixed, raw_logs[is_fixed].argmax(axis=1)] = 0

        gaps = -np.partition(self.logs, -2, axis=1)[:, -2]
        is_usual = (gaps > 0) & (gaps < least_mask(gaps))
        self.scale = self._median(gaps, is_usual)
        magnitudes = np.where(is_fixed, 0, np.abs(raw_logs.max(axis=1)))
        rounding = max(self._median(magnitudes, is_usual) / 1000, self._kind.multiplies)
        self.tolerance = TIE_TOLERANCE * max(self.scale, rounding)

        # In a row of masks such as -1e30, rounding swallows offsets, so the first class leads.
        masked = np.flatnonzero((gaps == 0) & (np.spacing(magnitudes) > 1000 * self.scale))
        leaders = self.logs[masked].argmax(axis=1)
        self.logs[masked] = np.minimum(self.logs[masked], -np.spacing(magnitudes[masked, None]) / 2)
        self.logs[masked, leaders] = 0

    def _median(self, values: Floats, is_used: Bools) -> float:
        if not is_used.any():
            return 1.0
        weights = self.weights[is_used]
        return float(np.quantile(values[is_used], 0.5, weights=weights, method="inverted_cdf"))

    def _restate_marker(self, values: Floats) -> None:
        """Give class k the log k × rank. Any offsets then stand for rising thresholds."""
        distinct = np.unique(values[np.isfinite(values)])
        self._cuts = cuts_between(distinct)
        ranks = distinct.searchsorted(values)
        self.logs = np.outer(ranks, np.arange(len(self.labels))).astype(np.float64)
        self.logs[np.isposinf(values), :-1] = -np.inf
        self.logs[np.isneginf(values), 1:] = -np.inf
        self.scale = max(len(distinct) / 8, 1.0)
        self.tolerance = 1e-5
        shares = self.support.cumsum()[:-1] / self.support.sum()
        self.plain = np.append(0, -(np.floor(shares * len(distinct)) - 0.5).cumsum())

    def widest_push(self) -> float:
        """Return an offset that overturns any usual row, yet does not round the others away."""
        gaps = -self.logs[np.isfinite(self.logs)]
        widest = max(4 * np.abs(gaps[gaps < least_mask(gaps)]).max(), 1000 * self.scale)
        return float(min(widest, 1000) if self._kind.multiplies else widest)

    def capped(self, form: Floats, loss: float) -> Floats:
        """Lower those costs at which a single row would cost far more than `loss` anyway.

        So a cost such as 1e18, for "never", does not drown the others in rounding.
        """
        least_costs = form.min(axis=1)
        room = max(loss - least_costs @ self.support, 0) + 1e-6 * abs(loss)
        if not 0 < room < np.inf:
            return form
        return np.asarray(np.minimum(form, least_costs[:, None] + 1000 * room / self.weights.min()))

    def parameters(self, offsets: Floats) -> Floats:
        """Turn offsets of shape (M, C) into the weights, offsets or thresholds of the real rule."""
        if self._kind.has_columns:
            return self._kind.from_offsets(offsets)
        classes = np.arange(len(self.labels))
        logs = np.outer(np.arange(len(self._cuts) - 1), classes)
        ranks = [(logs + point).argmax(axis=1).searchsorted(classes[1:]) for point in offsets]
        return self._cuts.take(np.array(ranks))

    def count(self, offsets: Floats) -> Floats:
        """Return the real rule's tables, for offsets of shape (M, C)."""
        return table_of(self._counter.count(self.parameters(offsets)))

    def rule(self, offsets: Floats) -> Rule:
        return self.start.with_parameters(self.parameters(offsets[None])[0])
