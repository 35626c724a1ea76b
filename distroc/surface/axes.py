"""A grid's default axes, which span the scores. docs/methods/counting.md describes them.

Two classes *tie* in a row where the difference of their offsets equals that of the row's log
scores. Decisions change only at ties, so the axes must reach them and lie among them.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pandas.util import hash_array

from distroc.data.kinds import ScoreKind
from distroc.data.rows import Rows
from distroc.data.scored_rows import ScoredRows
from distroc.data.summary import add_arrays
from distroc.errors import Arg, InputError, LimitError, Message, Term
from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.storage.tiling import Shape
from distroc.surface.points import Grid, significant

SKELETON = Term("roc_skeleton", "`distroc skeleton`")
USE_SKELETON = Message(SKELETON, ", which samples the points that matter")

STANDARD_DECADES = 3
_STANDARD_REACH = STANDARD_DECADES * math.log(10)
_MAX_WEIGHT_REACH = 300 * math.log(10)  # beyond it, a weight times a probability may overflow
_MAX_SHARE_BEYOND = 0.005  # of rows that argmax gets right, and that no point need overturn
_MIN_STANDARD_BAND = 0.7  # of 80% of the ties; a narrower one holds few standard weights
_MIN_STEPS_PER_BAND = 5  # of 10% of the ties, on evenly spaced axes, which count far faster
_MIN_FINE_RESOLUTION = 51  # below it, no weights can be spared for ties far from the errors
_MIN_WIDE_RESOLUTION = 15  # below it, spanning axes cost up to 5 times the best on public data
_MAX_SHARE_UNREACHED = 0.05  # of the errors of new rows, on axes that were chosen for others
_FEW_ERRORS = 2
_SAMPLE_ROWS = 1024  # of each class that argmax gets right, and as many that it gets wrong


def log_spaced(resolution: int, low: float, high: float) -> Floats:
    """Return weights from 10^low to 10^high."""
    # In this form the middle of a symmetric range is exactly 0, which np.logspace can miss.
    steps = np.arange(resolution)
    return np.asarray(10.0 ** ((low * steps[::-1] + high * steps) / (resolution - 1)))


def standard_grid(kind: ScoreKind, shape: Shape) -> Grid:
    """Return the grid of weights from 10^-3 to 10^3."""
    axes = [log_spaced(length, -STANDARD_DECADES, STANDARD_DECADES) for length in shape]
    return Grid.of_weights(kind, axes)


class SpanningGrid(Grid):
    """A grid whose axes are found in one pass over the rows, when they are first needed."""

    _rows: ScoredRows
    _resolution: int
    is_default_resolution: bool

    def __init__(self, rows: ScoredRows, resolution: int, *, is_default_resolution: bool) -> None:
        super(Grid, self).__init__(rows.kind)
        self._rows = rows
        self._resolution = resolution
        self.is_default_resolution = is_default_resolution

    @property
    def shape(self) -> Shape:
        return (self._resolution,) * (len(self._rows.labels) - 1)

    @property
    def has_axes(self) -> bool:
        return "_grid" in vars(self)

    @property
    def weights(self) -> tuple[Floats, ...]:
        return self._grid.weights

    @property
    def offsets(self) -> tuple[Floats, ...]:
        return self._grid.offsets

    @cached_property
    def _grid(self) -> Grid:
        result = self._rows.shards.aggregate("axes", _Ties.of_rows, _Ties.merge, self.kind)
        ties: _Ties = result.unwrap()
        is_coarse = self.is_default_resolution and self._resolution < _MIN_WIDE_RESOLUTION
        if is_coarse and ties.error_reach >= _STANDARD_REACH:
            raise LimitError(
                f"a grid for {len(self._rows.labels)} classes has {self._resolution} weights for "
                "each, which are too few for such confident scores: overturning an error takes a "
                f"weight of up to 10^{ties.error_reach / math.log(10):.3g}. Use ",
                USE_SKELETON,
                ", or choose a grid with ",
                Arg("log10_range"),
                " or ",
                Arg("resolution"),
                ".",
            )
        return _spanning_grid(self.kind, ties, self.shape)


def check_spanned(rows: ScoredRows, grid: Grid) -> None:
    """Refuse axes that were chosen for other rows, if they cannot overturn these rows' errors."""
    reach = min(min(-axis[0], axis[-1]) for axis in grid.offsets)
    result = rows.shards.aggregate("reach", _count_errors, add_arrays, rows.kind, reach)
    n_errors, n_unreached = result.unwrap()
    if n_unreached > max(_MAX_SHARE_UNREACHED * n_errors, _FEW_ERRORS):
        raise InputError(
            f"the store's weights, up to 10^{reach / math.log(10):.3g}, were chosen for its first "
            f"scores. They cannot overturn {n_unreached:,} of the {n_errors:,} errors in these "
            "rows, so good points would be missing. Begin a new store, with a ",
            Arg("log10_range"),
            " that is wide enough for all slices.",
        )


def _count_errors(rows: Rows, kind: ScoreKind, reach: float) -> Ints:
    """Count the errors that an offset can overturn, and those that need one above `reach`."""
    logs = kind.finite_logs(rows.values)
    with np.errstate(invalid="ignore"):
        leads = logs.max(axis=1) - logs[np.arange(len(rows)), rows.codes]
    leads = leads[np.isfinite(leads) & (rows.frequencies > 0)]
    return np.array([np.count_nonzero(leads > 0), np.count_nonzero(leads > reach)])


@dataclass(frozen=True)
class _Ties:
    """A summary of where rows tie. Neither the rows' order nor their sharding changes it."""

    reach: float  # the largest finite difference between two log scores of one row
    error_reach: float  # the largest finite lead of a wrong class over the true one
    n_rows: int
    n_beyond: int  # rows whose log scores differ by more than the standard axes reach
    has_zeros: bool  # whether any log score is infinite
    sample: Rows  # of log scores, with the columns "is_error" and "hash"

    @classmethod
    def of_rows(cls, rows: Rows, kind: ScoreKind) -> "_Ties":
        if rows.weights is not None:
            rows = rows[rows.weights > 0]
        logs = kind.finite_logs(rows.values)
        by_class = np.ascontiguousarray(logs.T)  # NumPy is slow along a short last axis
        is_finite = np.isfinite(by_class)
        highest = by_class.max(axis=0, where=is_finite, initial=-np.inf)
        lowest = by_class.min(axis=0, where=is_finite, initial=np.inf)
        spans = highest - lowest
        with np.errstate(invalid="ignore"):
            leads = by_class.max(axis=0) - logs[np.arange(len(rows)), rows.codes]
        columns = {"is_error": leads > 0, "hash": _hash_rows(rows.values)}
        return cls(
            reach=spans.max(initial=0),
            error_reach=leads.max(where=np.isfinite(leads), initial=0),
            n_rows=len(rows),
            n_beyond=int((spans > _STANDARD_REACH).sum()),
            has_zeros=not is_finite.all(),
            sample=_lowest_hashes(Rows(rows.codes, logs, None, columns)),
        )

    @classmethod
    def merge(cls, parts: list["_Ties"]) -> "_Ties":
        return cls(
            reach=max(part.reach for part in parts),
            error_reach=max(part.error_reach for part in parts),
            n_rows=sum(part.n_rows for part in parts),
            n_beyond=sum(part.n_beyond for part in parts),
            has_zeros=any(part.has_zeros for part in parts),
            sample=_lowest_hashes(Rows.concatenate([part.sample for part in parts])),
        )


def _hash_rows(values: Floats) -> Array:
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        hashes = hash_array(hashes ^ column.view(np.uint64))
    return hashes


def _lowest_hashes(rows: Rows) -> Rows:
    """Take a bottom-k sample of each class's distinct errors, and of its other distinct rows."""
    strata = 2 * rows.codes + rows.columns["is_error"]
    kept: list[Ints] = [np.arange(0)]
    for stratum in np.flatnonzero(np.bincount(strata)):
        members = np.flatnonzero(strata == stratum)
        hashes = rows.columns["hash"][members]
        _, firsts = np.unique(hashes, return_index=True)
        kept.append(members[firsts[:_SAMPLE_ROWS]])
    return rows[np.concatenate(kept)]


def _spanning_grid(kind: ScoreKind, ties: _Ties, shape: Shape) -> Grid:
    """Choose the first that suits the ties: standard axes, evenly spaced ones, or quantiles."""
    resolution = shape[0]
    classes = range(1, len(shape) + 1)
    # A row that rules out the first class ties two others, wherever their offsets may lie.
    n_links = len(shape) if ties.has_zeros else 1
    pair_ties = [_pair_ties(ties.sample, k) for k in classes]
    is_narrow = _narrowest_band(pair_ties, 0.8) < _MIN_STANDARD_BAND
    is_spanned = (
        n_links * ties.error_reach < _STANDARD_REACH
        and ties.n_beyond <= _MAX_SHARE_BEYOND * ties.n_rows
    )
    if is_spanned and not is_narrow:
        return standard_grid(kind, shape)

    reach = float(_rounded(kind, 1.01 * n_links * ties.reach))
    if kind.multiplies:
        reach = min(reach, _MAX_WEIGHT_REACH)
    step = 2 * reach / (resolution - 1)
    is_fine = resolution >= _MIN_FINE_RESOLUTION
    is_nearly_standard = is_fine and reach <= 2 * _STANDARD_REACH and not is_narrow
    if is_nearly_standard or _MIN_STEPS_PER_BAND * step <= _narrowest_band(pair_ties, 0.1):
        half = (resolution - 1) / 2
        axes = [reach * ((np.arange(resolution) - half) / half)] * len(shape)
    else:
        axes = [_quantile_axis(kind, ties.sample, k, reach, resolution) for k in classes]
    grid = Grid.of_offsets(kind, axes)
    if not all((np.diff(axis) > 0).all() for axis in grid.parameter_axes()):
        raise InputError(
            f"the scores differ too little for {resolution:,} weights to lie among them. Use ",
            USE_SKELETON,
            ".",
        )
    return grid


def _pair_ties(sample: Rows, k: int) -> Floats:
    """Return the offsets of class k at which it ties with the first class."""
    with np.errstate(invalid="ignore"):
        return np.asarray(sample.values[:, 0] - sample.values[:, k])


def _narrowest_band(pair_ties: list[Floats], share: float) -> float:
    """Return the least width that holds this share of some pair's distinct ties."""
    narrowest = math.inf
    for ties in pair_ties:
        distinct = np.unique(significant(ties[np.isfinite(ties)]))
        if len(distinct) > 1:
            n_gaps = math.ceil(share * (len(distinct) - 1))
            narrowest = min(narrowest, (distinct[n_gaps:] - distinct[:-n_gaps]).min())
    return narrowest


def _rounded(kind: ScoreKind, offsets: Floats | float) -> Floats:
    """Merge ties that differ only by the rounding of a log."""
    rounded = significant(np.asarray(offsets))
    return np.asarray(np.round(rounded * 2**40) / 2**40 if kind.multiplies else rounded)


def _quantile_axis(kind: ScoreKind, sample: Rows, k: int, reach: float, resolution: int) -> Floats:
    """Return offsets from -reach to reach, at the quantiles of the ties that concern class k."""
    groups = [np.array([-reach, 0, reach])]
    masses = [np.full(3, 1e-9)]  # the ends need one point each, and no more
    for ties, share in _groups_of_ties(kind, sample, k, reach, resolution):
        distinct = np.unique(ties[np.abs(ties) < reach])
        groups.append(distinct)
        masses.append(np.full(len(distinct), share / max(len(distinct), 1)))
    knots, places = np.unique(np.concatenate(groups), return_inverse=True)
    mass = np.bincount(places, np.concatenate(masses))
    levels = mass.cumsum() - mass / 2
    axis: Floats = np.interp(np.linspace(levels[0], levels[-1], resolution), levels, knots)
    if resolution > 2:
        inner = axis[1:-1]
        inner[np.abs(inner).argmin()] = 0  # plain argmax
    return axis


def _groups_of_ties(
    kind: ScoreKind, sample: Rows, k: int, reach: float, resolution: int
) -> list[tuple[Floats, float]]:
    """Return sets of offsets of class k at which decisions change, with their share of the axis."""
    logs = sample.values
    is_error: Bools = sample.columns["is_error"]
    is_class_k = sample.codes == k
    with np.errstate(invalid="ignore"):
        against_best = np.delete(logs, k, axis=1).max(axis=1) - logs[:, k]
        against_others = np.delete(logs, [0, k], axis=1).max(axis=1, initial=-np.inf) - logs[:, k]
    against_best = _rounded(kind, against_best)
    against_first = _rounded(kind, _pair_ties(sample, k))
    # The sum needs more bits than a tie, and must leave some for the weights between two.
    shifted = significant(reach + _rounded(kind, against_others[sample.codes > 0]), n_bits=38)
    ties_of_k = against_first[is_class_k & np.isfinite(against_first)]
    ties_of_first = against_first[(sample.codes == 0) & np.isfinite(against_first)]
    # The two classes overlap elsewhere than around 0 if the scores favour one of them.
    overlap_start = ties_of_first.min(initial=np.inf)
    overlap_end = ties_of_k.max(initial=-np.inf)
    overlap = np.append(
        ties_of_k[ties_of_k >= overlap_start], ties_of_first[ties_of_first <= overlap_end]
    )
    near_errors = [
        (against_best[is_class_k & is_error], 0.2),  # its rows that another class takes
        (against_best[~is_class_k & (against_best < 0)], 0.2),  # the rows that it takes wrongly
        (overlap, 0.4),
    ]
    if resolution < _MIN_FINE_RESOLUTION:
        return near_errors
    return [
        *near_errors,
        # A limit on a class's share may have to overturn rows that are right.
        (np.append(ties_of_k, ties_of_first), 0.1),
        (against_best, 0.1),
        # To shut the first class out, another takes its highest offset, and ties move with it.
        (shifted, 0.15),
    ]
