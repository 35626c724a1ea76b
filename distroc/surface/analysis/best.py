"""Finds a surface's best point, or those that qualify, reading only chunks that could hold them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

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
    count_tiles,
    on_last_axes,
    shape_of,
    split,
    tile_at,
    tiles,
)
from distroc.surface.points import Grid, Points
from distroc.surface.sources.base import Source, batches
from distroc.surface.sources.layout import BOUNDS, COUNTS
from distroc.surface.sources.stored import StoredSource
from distroc.surface.sources.subset import PointMask, PointRange, SubsetSource

_SUMMARY_CELLS = 2**20  # read by one task
_MOST_CHUNKS_PER_TASK = 32


@dataclass(frozen=True, order=True)
class Candidate:
    """A point. The fields before `counts` rank it."""

    miss: float
    loss: float
    spread: float  # the squared length of its centred offsets
    index: tuple[int, ...]
    counts: Array


def _ties(losses: Array | float, best: float) -> Bools:
    """Whether each loss is as low as `best`, but for rounding."""
    return np.asarray(losses <= best + (TOLERANCE * abs(best) if math.isfinite(best) else 0))


def _shortlist(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that could still win, best loss first. The last one wins as things stand.

    Which losses tie depends on the best one, and that may yet fall. So a point is dropped only
    for one with no higher loss and a better tie-break, and the order of merging cannot matter.
    """
    ranked = sorted(candidates)
    kept = ranked[:1]
    for candidate in ranked[1:]:
        tied = candidate.miss == kept[0].miss and _ties(candidate.loss, kept[0].loss)
        if tied and (candidate.spread, candidate.index) < (kept[-1].spread, kept[-1].index):
            kept.append(candidate)
    return kept


@dataclass(frozen=True)
class _Scanner:
    goal: Goal
    support: Array

    def _confusions(self, counts: Array) -> Iterator[Confusions]:
        return (self.goal.confusions(table_of(cells), self.support) for _, cells in batches(counts))

    def select(self, counts: Array, region: Region) -> PointMask:
        meets = [self.goal.misses(at) == 0 for at in self._confusions(counts)]
        return PointMask.of(region, np.concatenate(meets))

    def scan(self, counts: Array, region: Region, points: Points) -> list[Candidate]:
        """`points` are those of the region."""
        cells = flat_points(counts)
        judged = [(self.goal.misses(at), self.goal.losses(at)) for at in self._confusions(cells)]
        misses, losses = np.concatenate(judged, axis=1)
        miss = misses.min()
        nearest = misses == miss
        tied = np.flatnonzero(nearest & _ties(losses, losses[nearest].min()))
        spreads = points.spreads(tied)
        order = np.lexsort((losses[tied], tied, spreads))
        ranked = losses[tied[order]]
        new_lows = np.append(True, ranked[1:] < np.minimum.accumulate(ranked)[:-1])
        candidates = []
        for point, spread in zip(tied[order[new_lows]], spreads[order[new_lows]], strict=True):
            inner = np.unravel_index(point, shape_of(region))
            index = tuple(int(span.start + at) for span, at in zip(region, inner, strict=True))
            candidates.append(
                Candidate(miss, losses[point], spread, index, cells[..., point].copy())
            )
        return candidates

    def scan_chunks(self, store: Store, chunks: list[tuple[Region, Points]]) -> list[Candidate]:
        counts = store.open(COUNTS)
        found = (self.scan(counts.read(region), region, points) for region, points in chunks)
        return _shortlist([candidate for candidates in found for candidate in candidates])

    def bound_chunks(self, store: Store, tiling: Tiling, region: Region) -> Floats:
        """For each chunk of a region: its least miss, and its least loss without a miss."""
        low, high = store.open(BOUNDS).read(coarsen(region, tiling.box))
        misses, losses = self.goal.bounds(flat_points(low), flat_points(high), self.support)
        boxes = np.stack([misses, np.where(misses == 0, losses, np.inf)])
        boxes_per_chunk = count_tiles(tiling.chunk, tiling.box)
        return reduce_boxes(boxes.reshape(2, *low.shape[2:]), boxes_per_chunk, np.minimum)


def find_best(source: Source, goal: Goal) -> Candidate:
    """The best point that meets the constraints or, if none does, the one that misses least."""
    scanner = _Scanner(goal, source.metadata().support)
    if isinstance(source, StoredSource):
        return _search_store(source, scanner)
    found = lazy.compute(
        lazy.call("scan", scanner.scan, source.counts(block), block, source.points.within(block))
        for block in source.tiling.blocks()
    )
    return _shortlist([candidate for candidates in found for candidate in candidates])[-1]


def find_qualifying(source: Source, goal: Goal) -> Source:
    """The points that meet the goal's constraints."""
    support, blocks = source.metadata().support, source.tiling.blocks()
    goal.check(support)
    scanner = _Scanner(goal, support)
    if isinstance(source, StoredSource):
        hopeful = _chunk_bounds(source, scanner)[0] == 0
        blocks = [block for block in blocks if hopeful[coarsen(block, source.tiling.chunk)].any()]
    chosen = lazy.compute(
        lazy.call("where", scanner.select, source.counts(at), at) for at in blocks
    )
    return SubsetSource(source, [PointRange(source, selection) for selection in chosen])


def _search_store(source: StoredSource, scanner: _Scanner) -> Candidate:
    """Visit chunks best bound first, in growing batches, until none can beat or tie the best."""
    tiling = source.tiling
    chunk_grid = count_tiles(tiling.shape, tiling.chunk)
    misses, losses = _chunk_bounds(source, scanner).reshape(2, -1)
    waiting = np.lexsort((losses, misses))
    shortlist: list[Candidate] = []
    n_tasks = batch_size = n_threads()
    while len(waiting):
        batch, waiting = waiting[:batch_size], waiting[batch_size:]
        indices = zip(*np.unravel_index(batch, chunk_grid), strict=True)
        regions = [tile_at(index, tiling.shape, tiling.chunk) for index in indices]
        chunks = [(region, source.points.within(region)) for region in regions]
        per_task = min(math.ceil(len(chunks) / n_tasks), _MOST_CHUNKS_PER_TASK)
        found = lazy.compute(
            lazy.call("scan", scanner.scan_chunks, source.store, chunks[start : start + per_task])
            for start in range(0, len(chunks), per_task)
        )
        shortlist = _shortlist([*shortlist, *(c for candidates in found for c in candidates)])
        best = shortlist[0]
        hopeful = misses[waiting] <= best.miss
        waiting = waiting[hopeful & _ties(losses[waiting], best.loss if best.miss == 0 else np.inf)]
        batch_size = min(2 * batch_size, 2**16)
    return shortlist[-1]


def _chunk_bounds(source: StoredSource, scanner: _Scanner) -> Floats:
    tiling = source.tiling
    n_points = _SUMMARY_CELLS // (2 * len(source.labels) ** 2) * math.prod(tiling.box)
    regions = tiles(tiling.shape, split(tiling.shape, tiling.block, n_points))
    bound = partial(lazy.call, "bound", scanner.bound_chunks, source.store, tiling)
    parts = lazy.compute(map(bound, regions))
    bounds = np.empty((2, *count_tiles(tiling.shape, tiling.chunk)))
    for region, part in zip(regions, parts, strict=True):
        bounds[on_last_axes(coarsen(region, tiling.chunk))] = part
    return bounds


def operating_point(
    source: Source, goal: Goal, index: tuple[int, ...], counts: Array, *, chosen: bool
) -> OperatingPoint:
    """Build the point at an index. `chosen` tells that these rows chose it."""
    parameters = source.points.within(tuple(slice(at, at + 1) for at in index)).table()[0]
    rule = Rule.weighted(goal.space, source.points.kind, parameters)
    facts = source.metadata()
    record = Record.judge(
        rule,
        goal,
        table_of(counts),
        None if facts.argmax_counts is None else table_of(facts.argmax_counts),
        has_sampling_weights=facts.has_sampling_weights,
        chosen=chosen,
    )
    return OperatingPoint(record)


def best_point(source: Source, goal: Goal) -> OperatingPoint:
    goal.check(source.metadata().support)
    if not source.tiling.n_points:
        raise InfeasibleError(
            "the surface has no points. Relax the constraints that selected them."
        )
    best = find_best(source, goal)
    if best.miss > 0:
        raise InfeasibleError(_describe_miss(source, goal, best))
    point = operating_point(source, goal, best.index, best.counts, chosen=True)
    if np.isnan(point.value):
        raise InputError(f"{goal.name} is undefined (NaN) at every point. Choose another goal.")
    edges = _binding_edges(source, best)
    if edges:
        warn(
            f"the best point is on the edge of the grid, at {edges}, so a better one may lie "
            "beyond it. Leave out ",
            Term("log10_range= and axes=", "--log10-range"),
            " for a grid that spans the scores.",
        )
    return point


def _describe_miss(source: Source, goal: Goal, nearest: Candidate) -> str:
    lines = ["no point on the surface meets the constraints. The nearest miss has"]
    lines += goal.describe_constraints(table_of(nearest.counts))
    edges = _binding_edges(source, nearest)
    remedy = f"widen the grid's range: this point is at {edges}" if edges else "use a finer surface"
    return "\n".join([*lines, f"Relax a constraint, or {remedy}."])


def _binding_edges(source: Source, candidate: Candidate) -> str:
    """The ends of axes that a point stands on, where going further could still mend an error."""
    if not isinstance(source.points, Grid) or source.metadata().spans_scores:
        return ""
    errors = np.where(np.eye(len(source.labels), dtype=bool), 0, candidate.counts)
    edges = []
    for k, (at, axis) in enumerate(zip(candidate.index, source.points.weights, strict=True), 1):
        if len(axis) > 1 and at == 0 and errors[:, k].any():
            edges.append(f"the lowest weight of {source.labels[k]!r} ({axis[at]:.3g})")
        elif len(axis) > 1 and at == len(axis) - 1 and np.delete(errors, k, axis=1).any():
            edges.append(f"the highest weight of {source.labels[k]!r} ({axis[at]:.3g})")
    return " and ".join(edges)
