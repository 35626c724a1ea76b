"""Turns each slice of some `Curve` objects into a named line, of a size that can be drawn."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import ndtr

from distroc.curves.curve import Curve, ranked_of
from distroc.data.segments import segment_name
from distroc.errors import Arg, InputError, LimitError, Term
from distroc.kernels.arrays import Floats
from distroc.plot import style

Curves: TypeAlias = Curve | Mapping[Any, Curve]

MAX_TRACES = 2 * len(style.PALETTE)  # each colour, solid and dashed

# A curve is read at these rates, so that one of any length is never gathered. Half of them are
# even on a plain axis, and half on a probit axis, where they reach 1e-10.
RATES = np.union1d(np.linspace(0, 1, 4097), ndtr(np.linspace(-6.4, 6.4, 4096)))


@dataclass(frozen=True)
class Trace:
    """One slice of one model."""

    name: str  # which is empty for a lone curve
    line: Floats  # (2, n)
    band: Floats | None  # (3, m): x, low and high
    totals: Floats  # (2,): the weights of the negative and the positive class
    n_rows: Floats  # (2,): their effective numbers of rows
    summary: str  # such as "AUC 0.731 (0.624 to 0.820)"

    @property
    def prevalence(self) -> float:
        return float(self.totals[1] / self.totals.sum())

    @property
    def label(self) -> str:
        return ": ".join(filter(None, [self.name, self.summary])) or "model"


def checked_curves(curves: Curves, band: bool | str) -> dict[str, Curve]:
    """Return the curves by their names in a legend, or refuse what cannot be drawn."""
    given = curves if isinstance(curves, Mapping) else {"": curves}
    if not given or not all(isinstance(curve, Curve) for curve in given.values()):
        raise InputError(
            "this plot takes a Curve, or a mapping of names to curves. Make one with "
            "Curve(y_true, y_score)."
        )
    if band not in (False, True, "simultaneous"):
        raise InputError(Arg("band", band), " must be False, True or 'simultaneous'.")
    if band and not all(curve.n_resamples for curve in given.values()):
        raise InputError("band= needs resamples. Make each Curve with n_resamples above 0.")
    n_traces = count_traces(given.values())
    if n_traces > MAX_TRACES:
        raise LimitError(
            f"{n_traces:,} curves are past the limit of {MAX_TRACES} in a figure. ",
            Term("Give fewer models, or select slices with .sel.", "Leave out --plot or --by."),
        )
    return dict(zip(style.short_names(given), given.values(), strict=True))


def count_traces(curves: Iterable[Curve]) -> int:
    return sum(ranked_of(curve).n_slices for curve in curves)


def traces_of(
    name: str, curve: Curve, lines: list[Floats], bands: pd.DataFrame | None, summaries: list[str]
) -> list[Trace]:
    """Name the line of each slice. `bands` has the same number of rows for each."""
    ranked = ranked_of(curve)
    keys = ranked.dimensions.keys_of(np.arange(ranked.n_slices))
    traces = []
    for number, line in enumerate(lines):
        parts = [name] if name else []
        for dimension, index in keys.items():
            key = segment_name(index.tolist()[number])
            parts.append(f"{style.shortened(dimension)} {style.shortened(key)}")
        band = None if bands is None else by_slice(bands, curve, "low", "high")[number]
        totals = ranked.sizes.totals[number]
        n_rows = ranked.sizes.effective_rows[number]
        traces.append(Trace(", ".join(parts), line, band, totals, n_rows, summaries[number]))
    return traces


def by_slice(table: pd.DataFrame, curve: Curve, *columns: str) -> Floats:
    """Return a table's x axis and some columns, with shape (slices, 1 + columns, points)."""
    values = np.array([table.index.get_level_values(-1), *(table[name] for name in columns)])
    return values.reshape(len(values), ranked_of(curve).n_slices, -1).swapaxes(0, 1)


def summaries_of(name: str, result: Any, spell: Callable[[float], str]) -> list[str]:
    """Spell an `Estimate`, or each slice of a Dataset, with its interval if it has one."""
    columns = [np.ravel(getattr(result, part)) for part in ("value", "low", "high")]
    summaries = []
    for value, low, high in zip(*columns, strict=True):
        interval = "" if np.isnan(low) else f" ({spell(low)} to {spell(high)})"
        summaries.append(f"{name} {spell(value)}{interval}")
    return summaries


def roc_lines(curve: Curve) -> list[Floats]:
    """Return points on each slice's ROC curve, of shape (2, n): false and true positive rates."""
    observed = ranked_of(curve).observed
    lines = []
    # Reading along both axes follows the steep stretches as well as the flat ones.
    for tpr, fpr in zip(observed.tpr_at(RATES), observed.fpr_at(RATES), strict=True):
        points = np.hstack([[RATES, tpr[:, 0]], [fpr[:, 0], RATES]])
        lines.append(points[:, np.argsort(points.sum(axis=0))])
    return lines


def pr_lines(curve: Curve) -> list[Floats]:
    """Return points on each slice's curve, of shape (2, n): recall and precision."""
    precisions = ranked_of(curve).observed.precision_at(RATES[1:])[..., 0]
    return [np.array([RATES, np.append(values[0], values)]) for values in precisions]
