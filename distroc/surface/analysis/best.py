"""Finds a surface's best point, or those that qualify, reading only chunks that could hold them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from distroc.decision.across import Across
from distroc.decision.point import OperatingPoint
from distroc.decision.record import Record
from distroc.errors import InfeasibleError, InputError, Term, warn
from distroc.goals.confusion import Confusions, table_of
from distroc.goals.goal import Goal
from distroc.goals.objectives import TOLERANCE
from distroc.kernels.arrays import Array, Bools, Floats, flat_points
from distroc.kernels.counting.boxes import reduce_boxes
from distroc.parallel import lazy
from distroc.parallel.cluster import n_threads
from distroc.rules.rule import Rule
from distroc.storage.store import Store
from distroc.storage.tiling import (
    Region,
    Tiling,
    coarsen,
    corner_of,
    count_tiles,
    on_last_axes,
    region_at,
    shape_of,
    split,
    tile_at,
    tiles,
)
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source, batches
from distroc.surface.sources.layout import BOUNDS, COUNTS
from distroc.surface.sources.stored import StoredSource
from distroc.surface.sources.subset import PointMask, SubsetSource

_SUMMARY_CELLS = 2**20  # read by one task
_MOST_CHUNKS_PER_TASK = 32
_MOST_CHUNKS_PER_BATCH = 2**16


@dataclass(frozen=True, order=True)
class Candidate:
    """A point that may be the best. Candidates sort by their fields, in this order."""

    violation: float  # how far it misses the constraints
    loss: float
    spread: float  # the squared length of its centred offsets
    index: tuple[int, ...]
    counts: Array  # of shape (C, C)


def _is_as_low(losses: Array | float, best: float) -> Bools:
    """Tell whether each loss is as low as `best`, up to rounding."""
    tolerance = TOLERANCE * abs(best) if math.isfinite(best) else 0
    return np.asarray(losses <= best + tolerance)


def shortlist_of(groups: Iterable[Sequence[Candidate]]) -> list[Candidate]:
    """Merge groups of candidates, and keep those that could still win.

    The first has the lowest loss. The last ties with it and has the best tie-break, so it wins
    unless a lower loss turns up. The ones between may win then. Because they are kept, the order
    of merging cannot matter.
    """
    ranked = sorted(chain.from_iterable(groups))
    kept = ranked[:1]
    for candidate in ranked[1:]:
        lowest = kept[0]
        winner = kept[-1]
        is_tied = candidate.violation == lowest.violation and _is_as_low(
            candidate.loss, lowest.loss
        )
        if is_tied and (candidate.spread, candidate.index) < (winner.spread, winner.index):
            kept.append(candidate)
    return kept


def candidates_among(
    violations: Floats, losses: Floats, cells: Array, region: Region, points: Points
) -> list[Candidate]:
    """Shortlist the M points of a region, whose counts are `cells` of shape (C, C, M)."""
    least_violation = violations.min()
    is_nearest = violations == least_violation
    tied = np.flatnonzero(is_nearest & _is_as_low(losses, losses[is_nearest].min()))

    # In the order of the tie-break, a point can win only if its loss is below all before it.
    spreads = points.spreads(tied)
    order = np.lexsort((losses[tied], tied, spreads))
    ordered_losses = losses[tied[order]]
    lowest_before = np.minimum.accumulate(ordered_losses)[:-1]
    kept = order[np.append(True, ordered_losses[1:] < lowest_before)]

    candidates = []
    for point, spread in zip(tied[kept], spreads[kept], strict=True):
        position = np.add(corner_of(region), np.unravel_index(point, shape_of(region)))
        index = tuple(position.tolist())
        matrix = cells[..., point].copy()  # a view would keep the whole block in memory
        candidates.append(Candidate(least_violation, losses[point], spread, index, matrix))
    return candidates


@dataclass(frozen=True)
class Scanner:
    """The tasks of a search, which judge the counts of a region by a goal."""

    goal: Goal
    support: Array

    def _confusions(self, counts: Array) -> Iterator[Confusions]:
        for _, batch in batches(counts):
            yield self.goal.confusions(table_of(batch), self.support)

    def select(self, counts: Array, region: Region) -> PointMask:
        """Mark the points of a region that meet the constraints."""
        is_feasible = [self.goal.misses(batch) == 0 for batch in self._confusions(counts)]
        return PointMask.of(region, np.concatenate(is_feasible))

    def scan(self, counts: Array, region: Region, points: Points) -> list[Candidate]:
        """Shortlist a region's points. `counts` and `points` are those of the region."""
        cells = flat_points(counts)
        judged = [
            (self.goal.misses(batch), self.goal.losses(batch)) for batch in self._confusions(cells)
        ]
        violations, losses = np.concatenate(judged, axis=1)
        return candidates_among(violations, losses, cells, region, points)

    def scan_chunks(self, store: Store, chunks: list[tuple[Region, Points]]) -> list[Candidate]:
        """Read some chunks, and shortlist their points."""
        counts = store.open(COUNTS)
        return shortlist_of(
            self.scan(counts.read(region), region, points) for region, points in chunks
        )

    def bound_chunks(self, store: Store, tiling: Tiling, region: Region) -> Floats:
        """Do the work of `_chunk_bounds` for one region."""
        low, high = store.open(BOUNDS).read(coarsen(region, tiling.box))
        violations, losses = self.goal.bounds(flat_points(low), flat_points(high), self.support)
        boxes = np.stack([violations, np.where(violations == 0, losses, np.inf)])
        boxes_per_chunk = count_tiles(tiling.chunk, tiling.box)
        return reduce_boxes(boxes.reshape(2, *low.shape[2:]), boxes_per_chunk, np.minimum)


def find_best(source: Source, goal: Goal) -> Candidate:
    """Find the best point that meets the constraints or, if none does, the nearest miss."""
    scanner = Scanner(goal, source.metadata().support)
    if isinstance(source, StoredSource):
        return _search_store(source, scanner)
    shortlists = lazy.compute(
        lazy.call("scan", scanner.scan, source.counts(block), block, source.points.within(block))
        for block in source.tiling.blocks()
    )
    return shortlist_of(shortlists)[-1]


def find_qualifying(source: Source, goal: Goal) -> Source:
    """Select the points that meet the goal's constraints."""
    support = source.metadata().support
    goal.check(support)
    scanner = Scanner(goal, support)
    tiling = source.tiling
    blocks = tiling.blocks()
    if isinstance(source, StoredSource):
        violations, _ = _chunk_bounds(source, scanner)
        may_qualify = violations == 0
        blocks = [block for block in blocks if may_qualify[coarsen(block, tiling.chunk)].any()]
    masks = lazy.compute(
        lazy.call("where", scanner.select, source.counts(block), block) for block in blocks
    )
    return SubsetSource(source, masks)


def _search_store(source: StoredSource, scanner: Scanner) -> Candidate:
    """Search by branch and bound: read the most promising chunks until no other can tie."""
    tiling = source.tiling
    chunk_grid = count_tiles(tiling.shape, tiling.chunk)
    violations, losses = _chunk_bounds(source, scanner).reshape(2, -1)
    waiting = np.lexsort((losses, violations))
    shortlist: list[Candidate] = []
    n_tasks = n_threads()
    batch_size = n_tasks
    while len(waiting):
        batch = waiting[:batch_size]
        waiting = waiting[batch_size:]
        indices = zip(*np.unravel_index(batch, chunk_grid), strict=True)
        regions = [tile_at(index, tiling.shape, tiling.chunk) for index in indices]
        chunks = [(region, source.points.within(region)) for region in regions]
        per_task = min(math.ceil(len(chunks) / n_tasks), _MOST_CHUNKS_PER_TASK)
        shortlists = lazy.compute(
            lazy.call("scan", scanner.scan_chunks, source.store, chunks[start : start + per_task])
            for start in range(0, len(chunks), per_task)
        )
        shortlist = shortlist_of([shortlist, *shortlists])

        best = shortlist[0]
        loss_to_match = best.loss if best.violation == 0 else np.inf
        may_win = (violations[waiting] <= best.violation) & _is_as_low(
            losses[waiting], loss_to_match
        )
        waiting = waiting[may_win]
        batch_size = min(2 * batch_size, _MOST_CHUNKS_PER_BATCH)
    return shortlist[-1]


def _chunk_bounds(source: StoredSource, scanner: Scanner) -> Floats:
    """Bound from below each chunk's violation, and the loss of its feasible points.

    The bounds come from the stored extremes of each box, and have shape (2, *chunk_grid).
    """
    tiling = source.tiling
    n_points = _SUMMARY_CELLS // (2 * len(source.labels) ** 2) * math.prod(tiling.box)
    regions = tiles(tiling.shape, split(tiling.shape, tiling.block, n_points))
    parts = lazy.compute(
        lazy.call("bound", scanner.bound_chunks, source.store, tiling, region) for region in regions
    )
    bounds = np.empty((2, *count_tiles(tiling.shape, tiling.chunk)))
    for region, part in zip(regions, parts, strict=True):
        bounds[on_last_axes(coarsen(region, tiling.chunk))] = part
    return bounds


def operating_point(
    source: Source,
    goal: Goal,
    index: tuple[int, ...],
    counts: Array,
    *,
    chosen: bool,
    across: Across | None = None,
) -> OperatingPoint:
    """Build the point at an index from pooled counts. `chosen` tells that these rows chose it."""
    if across is None and source.dimensions:
        across = Across("pooled", source.dimensions.describe())
    parameters = source.points.within(region_at(index)).table()[0]
    rule = Rule.weighted(goal.space, source.points.kind, parameters)
    metadata = source.metadata()
    record = Record.judge(
        rule,
        goal,
        table_of(counts),
        None if metadata.argmax_counts is None else table_of(metadata.argmax_counts),
        has_sampling_weights=metadata.has_sampling_weights,
        chosen=chosen,
    )
    return OperatingPoint(replace(record, across=across))


def best_point(source: Source, goal: Goal) -> OperatingPoint:
    """Find the best point, or raise an error that says why there is none."""
    goal.check(source.metadata().support)
    require_points(source)
    best = find_best(source, goal)
    if best.violation > 0:
        raise InfeasibleError(describe_miss(source, goal, best))
    point = operating_point(source, goal, best.index, best.counts, chosen=True)
    if np.isnan(point.value):
        raise InputError(f"{goal.name} is undefined (NaN) at every point. Choose another goal.")
    warn_of_edges(source, best)
    return point


def require_points(source: Source) -> None:
    if not source.tiling.n_points:
        raise InfeasibleError(
            "the surface has no points. Relax the constraints that selected them."
        )


def warn_of_edges(source: Source, best: Candidate) -> None:
    edges = _binding_edges(source, best)
    if edges:
        warn(
            f"the best point is on the edge of the grid, at {edges}, so a better one may lie "
            "beyond it. Leave out ",
            Term("log10_range= and axes=", "--log10-range"),
            " for a grid that spans the scores, or give wider ones.",
        )


def describe_miss(source: Source, goal: Goal, nearest: Candidate, slice_name: str = "") -> str:
    """Say how the nearest miss does. Its counts are those of the named slice, or else pooled."""
    lines = ["no point on the surface meets the constraints. The nearest miss has"]
    if slice_name:
        lines = [
            "no point on the surface meets the constraints in every slice. The nearest miss does "
            f"worst at {slice_name}, where it has"
        ]
    lines += goal.describe_constraints(table_of(nearest.counts))
    edges = _binding_edges(source, nearest)
    remedy = f"widen the grid's range: this point is at {edges}" if edges else "use a finer surface"
    return "\n".join([*lines, f"Relax a constraint, or {remedy}."])


def _binding_edges(source: Source, candidate: Candidate) -> str:
    """Describe the ends of axes that a point lies on, where going further could mend an error."""
    if not isinstance(source.points, Grid) or source.metadata().spans_scores:
        return ""
    errors = np.where(np.eye(len(source.labels), dtype=bool), 0, candidate.counts)
    edges = []
    for k, axis in enumerate(source.points.weights, start=1):
        if len(axis) == 1:
            continue
        position = candidate.index[k - 1]
        weight = f"weight of {source.labels[k]!r} ({axis[position]:.3g})"
        if position == 0 and errors[:, k].any():
            edges.append(f"the lowest {weight}")
        elif position == len(axis) - 1 and np.delete(errors, k, axis=1).any():
            edges.append(f"the highest {weight}")
    return " and ".join(edges)
