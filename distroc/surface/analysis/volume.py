"""The volume under a surface, in recall space: exact where affordable, else by sampling."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from distroc.errors import LimitError
from distroc.estimate import Estimate, normal_quantile, undefined
from distroc.kernels.arrays import Array, Floats
from distroc.limits import MAX_HULL_CLASSES
from distroc.parallel import lazy
from distroc.ranking.vus import has_volume
from distroc.storage.tiling import Shape
from distroc.surface.analysis import hull
from distroc.surface.analysis.rays import (
    BestPerProbe,
    best_recalls,
    draw_rays,
    find_best_per_probe,
    front_of,
    recalls_of,
)
from distroc.surface.points import Points
from distroc.surface.sources.base import Source
from distroc.surface.sources.subset import PointRange, whole_ranges

# By number of classes: the largest front whose volume takes about a second. Beyond them, 12.
EXACT_POINTS = {2: 2**21, 3: 2**20, 4: 2**15, 5: 2**11, 6: 2**10, 7: 2**7, 8: 2**6, 9: 32, 10: 32}
MAX_EXACT_CLASSES = 31
FRONT_CELLS = 2**22  # the largest front that is gathered in one place
N_SETS = 32  # of rays. Their spread gives the error
SET_RAYS = 2**11
_CONFIDENCE = 0.95
_SMALL_BOX = 0.01
_MAX_RAY_CLASSES = 6
_SLACK = 4  # later blocks may dominate much of the front so far
_CHEAP_FRONT = 2**15
_FIRST_WAVE, _LARGEST_WAVE = 2, 64  # blocks


def surface_volume(source: Source, *, mixtures: bool, seed: int) -> Estimate:
    support, n_classes = source.metadata().support, len(source.labels)
    if mixtures and n_classes > MAX_HULL_CLASSES:
        raise LimitError(
            f"the hull's volume is limited to {MAX_HULL_CLASSES} classes, and there are "
            f"{n_classes:,}. Leave out hull=True."
        )
    if not has_volume(source.labels, support):
        return undefined(_CONFIDENCE)

    front, rest = _gather_front(source, support, _most_gathered(n_classes, mixtures))
    random = np.random.default_rng(seed)
    exact = None if rest else (hull.exact_volume if mixtures else _exact_volume)(front)
    if exact is not None:
        return Estimate(value=exact, low=exact, high=exact, confidence=_CONFIDENCE)
    if not mixtures and not rest and front.prod(axis=1).max() < _SMALL_BOX:
        return _estimate(_sample_boxes(front, random))

    def probe(factors: Floats, *, linear: bool) -> BestPerProbe:
        # The origin is under every surface, and stands in for a front that was too large.
        found = _champions(front if len(front) else np.zeros((1, n_classes)), factors, linear)
        for wave in _waves(rest):
            judge = partial(_judge, support, factors, linear, found.merits)
            found = BestPerProbe.merge(found, find_best_per_probe(wave, judge))
        return found

    n_rays = hull.SET_RAYS if mixtures else SET_RAYS
    rays = np.concatenate([draw_rays(n_classes, n_rays, random) for _ in range(N_SETS)])
    if mixtures:
        reaches = hull.reaches(rays, partial(probe, linear=True), random)
    else:
        reaches = probe(1 / rays, linear=False).merits
    return _estimate(reaches**n_classes)


def _estimate(samples: Floats) -> Estimate:
    means = samples.reshape(N_SETS, -1).mean(axis=1)
    value, error = float(means.mean()), float(means.std(ddof=1) / math.sqrt(N_SETS))
    reach = normal_quantile(_CONFIDENCE) * error
    low, high = max(value - reach, 0), min(value + reach, 1)
    return Estimate(value=value, low=low, high=high, confidence=_CONFIDENCE, numerical_error=error)


def _champions(
    recalls: Floats, factors: Floats, linear: bool, floors: Floats | None = None, shape: Shape = ()
) -> BestPerProbe:
    merits, places = best_recalls(recalls, factors, linear=linear, floors=floors, shape=shape)
    return BestPerProbe(merits, recalls[places] if linear else np.empty((len(merits), 0)))


def _judge(
    support: Array, factors: Floats, linear: bool, floors: Floats, counts: Array, _: Points
) -> BestPerProbe:
    return _champions(recalls_of(counts, support), factors, linear, floors, counts.shape[2:])


def _waves(runs: Sequence[PointRange]) -> Iterator[Sequence[PointRange]]:
    """Each builds on those before it. Their sizes ignore the workers, so that results do too."""
    start, size = 0, _FIRST_WAVE
    while start < len(runs):
        yield runs[start : start + size]
        start, size = start + size, min(2 * size, _LARGEST_WAVE)


def _most_gathered(n_classes: int, mixtures: bool) -> int:
    """The size at which a front is no longer worth gathering."""
    most = FRONT_CELLS // n_classes
    # The hull asks many times over, and many classes may have a volume too small for rays.
    if mixtures or n_classes > _MAX_RAY_CLASSES:
        return most
    return min(most, max(_SLACK * EXACT_POINTS[n_classes], _CHEAP_FRONT))


def _gather_front(source: Source, support: Array, most: int) -> tuple[Floats, list[PointRange]]:
    """The distinct non-dominated recalls, and the runs left unread once those are too many."""
    runs, front, n_read = whole_ranges(source), np.empty((0, len(support))), 0
    # Scattered over the surface, the first runs tell early how large its front is.
    runs = [runs[at] for at in np.random.default_rng(0).permutation(len(runs))]
    for wave in _waves(runs):
        counts = (source.counts(run.selection.region) for run in wave)
        fronts = [lazy.call("front", _block_front, block, support) for block in counts]
        fronts.insert(0, lazy.given("front", front))
        (merged,) = lazy.compute([lazy.merged("fronts", _merge_fronts, fronts)])
        if merged is None:
            break
        front, n_read = merged, n_read + len(wave)
        if len(front) > most:
            break
    # Sorted, so that a seed gives one result for any tiling.
    return front[np.lexsort(front.T[::-1])], runs[n_read:]


def _block_front(counts: Array, support: Array) -> Floats:
    return front_of(recalls_of(counts, support), counts.shape[2:])


def _merge_fronts(*fronts: Floats | None) -> Floats | None:
    known = [front for front in fronts if front is not None]
    if len(known) < len(fronts):
        return None
    front = front_of(np.concatenate(known))
    return front if front.size <= FRONT_CELLS else None


def _exact_volume(front: Floats) -> float | None:
    import moocore

    boxes, n_classes = front[front.prod(axis=1) > 0], front.shape[1]
    if len(boxes) <= 1:
        return float(boxes.prod(axis=1).sum())
    if len(boxes) > EXACT_POINTS.get(n_classes, 12) or n_classes > MAX_EXACT_CLASSES:
        return None
    return float(moocore.hypervolume(boxes, ref=np.zeros(n_classes), maximise=True))


def _sample_boxes(front: Floats, random: np.random.Generator) -> Floats:
    """Karp and Luby's estimator, whose relative error holds however small the volume is.

    A place is drawn within a box that is drawn by volume, and is shared by all boxes that hold it.
    """
    from distroc.kernels.geometry.dominance import count_covering

    volumes, n_places = front.prod(axis=1), N_SETS * SET_RAYS // 4
    boxes = random.choice(len(front), n_places, p=volumes / volumes.sum())
    places = front[boxes] * random.random((n_places, front.shape[1]))
    return np.asarray(volumes.sum() / count_covering(front[volumes > 0], places))
