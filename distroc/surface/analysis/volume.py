"""The volume under a surface, in recall space: exact where affordable, else by sampling."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from distroc.errors import LimitError
from distroc.estimate import Estimate, normal_quantile, undefined
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.geometry.fronts import front_indices, unbeaten_by_neighbours
from distroc.limits import MAX_HULL_CLASSES
from distroc.parallel import lazy
from distroc.parallel.threads import stage
from distroc.ranking.vus import has_volume
from distroc.storage.tiling import Region
from distroc.surface.analysis import hull
from distroc.surface.analysis.rays import (
    BestPerProbe,
    best_recalls,
    draw_rays,
    find_best_per_probe,
    hits_of,
    recalls_of,
)
from distroc.surface.points import Points
from distroc.surface.sources.base import Source

# By number of classes: the largest front whose volume takes about a second. Beyond them, 12.
EXACT_POINTS = {2: 2**21, 3: 2**20, 4: 2**15, 5: 2**11, 6: 2**10, 7: 2**7, 8: 2**6, 9: 32, 10: 32}
MAX_EXACT_CLASSES = 31
FRONT_CELLS = 2**22  # the largest front that is gathered in one place
N_SETS = 32  # of rays. Their spread gives the error
SET_RAYS = 2**11
_CONFIDENCE = 0.95
_SMALL_BOX = 0.01  # if every point's box is smaller, rays would mostly miss them
_MAX_RAY_CLASSES = 6
_SLACK = 4  # later blocks may dominate much of the front so far
_CHEAP_FRONT = 2**15
_FIRST_WAVE = 2  # blocks
_LARGEST_WAVE = 64


def surface_volume(source: Source, *, mixtures: bool, seed: int) -> Estimate:
    """Measure the volume under a surface's points or, with `mixtures`, under their hull."""
    support = source.metadata().support
    n_classes = len(source.labels)
    if mixtures and n_classes > MAX_HULL_CLASSES:
        raise LimitError(
            f"the hull's volume is limited to {MAX_HULL_CLASSES} classes, and there are "
            f"{n_classes:,}. Leave out hull=True."
        )
    if not has_volume(source.labels, support):
        return undefined(_CONFIDENCE)

    random = np.random.default_rng(seed)
    front, unread_blocks = _gather_front(source, support, _most_gathered(n_classes, mixtures))
    if not unread_blocks:
        exact = hull.exact_volume(front) if mixtures else _exact_volume(front)
        if exact is not None:
            return Estimate(value=exact, low=exact, high=exact, confidence=_CONFIDENCE)
        if not mixtures and front.prod(axis=1).max() < _SMALL_BOX:
            return _estimate(_sample_boxes(front, random))

    n_rays = hull.SET_RAYS if mixtures else SET_RAYS
    rays = np.concatenate([draw_rays(n_classes, n_rays, random) for _ in range(N_SETS)])
    probe = partial(_probe_surface, source, support, front, unread_blocks)
    if mixtures:
        reaches = hull.reach_along_rays(rays, partial(probe, linear=True), random)
    else:
        from distroc.kernels.geometry.dominance import kd_order

        order = kd_order(rays.T)  # similar rays visit the same nodes, which are then in the cache
        reaches = np.empty(len(rays))
        reaches[order] = probe(1 / rays[order], linear=False).utilities
    return _estimate(reaches**n_classes)


def _estimate(samples: Floats) -> Estimate:
    """Average samples of the volume. Its error comes from the spread of `N_SETS` equal sets."""
    means = samples.reshape(N_SETS, -1).mean(axis=1)
    value = float(means.mean())
    error = float(means.std(ddof=1) / math.sqrt(N_SETS))
    margin = normal_quantile(_CONFIDENCE) * error
    low = max(value - margin, 0)
    high = min(value + margin, 1)
    return Estimate(value=value, low=low, high=high, confidence=_CONFIDENCE, numerical_error=error)


def _probe_surface(
    source: Source,
    support: Array,
    front: Floats,
    unread_blocks: list[Region],
    factors: Floats,
    *,
    linear: bool,
) -> BestPerProbe:
    """Find each probe's best point: in the front that was gathered, and in the other blocks."""
    if len(front) == 0:  # it was too large to gather, and the origin is under every surface
        front = np.zeros((1, len(support)))
    found = best_recalls(front, factors, linear=linear, in_threads=True)
    best = _best_per_probe(front, *found, linear)
    on_done = stage("Measuring", len(unread_blocks))
    for wave in _waves(unread_blocks):
        judge = partial(_probe_block, support, factors, linear, best.utilities)
        best = BestPerProbe.merge(best, find_best_per_probe(source, wave, judge, on_done))
    return best


def _best_per_probe(
    recalls: Floats, utilities: Floats, indices: Ints, linear: bool
) -> BestPerProbe:
    # Only the hull needs the points themselves.
    winners = recalls[indices] if linear else np.empty((len(utilities), 0))
    return BestPerProbe(utilities, winners)


def _probe_block(
    support: Array, factors: Floats, linear: bool, floors: Floats, counts: Array, _: Points
) -> BestPerProbe:
    hits = hits_of(counts)
    hits = hits.take(unbeaten_by_neighbours(hits, counts.shape[2:]), axis=1)
    recalls = recalls_of(hits, support)
    found = best_recalls(recalls, factors, linear=linear, floors=floors)
    return _best_per_probe(recalls, *found, linear)


def _waves(blocks: Sequence[Region]) -> Iterator[Sequence[Region]]:
    """Yield blocks in growing groups. Their sizes ignore the workers, so that results do too."""
    start = 0
    size = _FIRST_WAVE
    while start < len(blocks):
        yield blocks[start : start + size]
        start += size
        size = min(2 * size, _LARGEST_WAVE)


def _most_gathered(n_classes: int, mixtures: bool) -> int:
    """Return the number of points beyond which a front is not worth gathering."""
    most = FRONT_CELLS // n_classes
    # The hull asks many times over, and many classes may have a volume too small for rays.
    if mixtures or n_classes > _MAX_RAY_CLASSES:
        return most
    return min(most, max(_SLACK * EXACT_POINTS[n_classes], _CHEAP_FRONT))


def _gather_front(source: Source, support: Array, most: int) -> tuple[Floats, list[Region]]:
    """Gather the Pareto front of the recalls, until it has more than `most` points.

    Return it, of shape (n_points, C), with the blocks that it does not cover yet.
    """
    # In random order, the first blocks tell early how large the front is.
    blocks = source.tiling.blocks()
    blocks = [blocks[number] for number in np.random.default_rng(0).permutation(len(blocks))]
    front = np.empty((len(support), 0), np.uint16)
    n_read = 0
    n_steps_left = len(blocks)
    on_done = stage("Finding the front", n_steps_left)
    for wave in _waves(blocks):
        fronts = [lazy.call("front", _block_front, source.counts(block)) for block in wave]
        merge = lazy.merged("fronts", _merge_fronts, [lazy.given("front", front), *fronts])
        merged = lazy.compute_in_steps(merge, fronts, on_done)
        n_steps_left -= len(wave)
        if merged is None:
            break
        front = merged
        n_read += len(wave)
        if front.shape[1] > most:
            break
    if on_done:
        for _ in range(n_steps_left):  # the stage may end early
            on_done()
    # Sorted, so that a seed gives one result for any tiling.
    return recalls_of(front[:, np.lexsort(front[::-1])], support), blocks[n_read:]


def _block_front(counts: Array) -> Array:
    hits = hits_of(counts)
    return hits.take(front_indices(hits, counts.shape[2:]), axis=1)


def _merge_fronts(*fronts: Array | None) -> Array | None:
    """Merge fronts of hits. `None` stands for one that is too large to hold."""
    known = [front for front in fronts if front is not None]
    if len(known) < len(fronts):
        return None
    hits = np.concatenate(known, axis=1)
    front = hits.take(front_indices(hits), axis=1)
    return front if front.size <= FRONT_CELLS else None


def _exact_volume(front: Floats) -> float | None:
    """Measure the union of the points' boxes, or return `None` if that would take too long."""
    import moocore

    n_classes = front.shape[1]
    boxes = front[front.prod(axis=1) > 0]
    if len(boxes) <= 1:
        return float(boxes.prod(axis=1).sum())
    if len(boxes) > EXACT_POINTS.get(n_classes, 12) or n_classes > MAX_EXACT_CLASSES:
        return None
    return float(moocore.hypervolume(boxes, ref=np.zeros(n_classes), maximise=True))


def _sample_boxes(front: Floats, random: np.random.Generator) -> Floats:
    """Sample the volume by Karp and Luby's method, whose relative error holds for tiny volumes.

    It draws a box in proportion to its volume, and a position within it. The position counts as
    1 / n if n boxes cover it.
    """
    from distroc.kernels.geometry.dominance import count_covering

    volumes = front.prod(axis=1)
    n_samples = N_SETS * SET_RAYS // 4
    boxes = random.choice(len(front), n_samples, p=volumes / volumes.sum())
    positions = front[boxes] * random.random((n_samples, front.shape[1]))
    n_covering = np.zeros(n_samples, np.int64)
    count_covering(np.ascontiguousarray(front[volumes > 0]), positions, n_covering)
    return np.asarray(volumes.sum() / n_covering)
