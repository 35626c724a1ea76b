"""The volume under a surface, in recall space: exact where affordable, else by sampling."""

import math
from functools import partial

import numpy as np

from distroc.engine.graph import Graph
from distroc.errors import LimitError, listing, warn
from distroc.estimate import Estimate, normal_quantile, undefined
from distroc.kernels.arrays import Array, Floats
from distroc.surface import hull
from distroc.surface.points import Points
from distroc.surface.rays import Champions, best_recalls, draw_rays, find_champions, recalls_of
from distroc.surface.runs import whole_runs
from distroc.surface.source import Source

# By number of classes: the largest front whose volume takes about a second. Beyond them, 12.
EXACT_POINTS = {2: 2**21, 3: 2**20, 4: 2**15, 5: 2**11, 6: 2**10, 7: 2**7, 8: 2**6, 9: 32, 10: 32}
MAX_EXACT_CLASSES = 31
FRONT_CELLS = 2**22  # the largest front that is gathered in one place
N_SETS = 32  # of rays. Their spread gives the error
SET_RAYS = 2**11
_CONFIDENCE = 0.95
_SMALL_BOX = 0.01


def surface_volume(source: Source, *, mixtures: bool, seed: int) -> Estimate:
    support, n_classes = source.facts().support, len(source.labels)
    if mixtures and n_classes > hull.MAX_CLASSES:
        raise LimitError(
            f"the hull's volume is limited to {hull.MAX_CLASSES} classes, and there are "
            f"{n_classes:,}. Leave out hull=True."
        )
    if absent := [label for label, size in zip(source.labels, support, strict=True) if size == 0]:
        warn(f"the volume is NaN, because no row has the class {listing(absent)}.")
        return undefined(_CONFIDENCE)

    front, random = _gather_front(source, support), np.random.default_rng(seed)
    exact = None if front is None else (hull.exact_volume if mixtures else _exact_volume)(front)
    if exact is not None:
        return Estimate(value=exact, low=exact, high=exact, confidence=_CONFIDENCE)
    if not mixtures and front is not None and front.prod(axis=1).max() < _SMALL_BOX:
        return _estimate(_sample_boxes(front, random))

    def probe(factors: Floats, *, linear: bool) -> Champions:
        if front is not None:
            return _champions(front, factors, linear)
        return find_champions(whole_runs(source), partial(_judge, support, factors, linear))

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


def _champions(recalls: Floats, factors: Floats, linear: bool) -> Champions:
    merits, places = best_recalls(recalls, factors, linear=linear)
    return Champions(merits, recalls[places] if linear else np.empty((len(merits), 0)))


def _judge(support: Array, factors: Floats, linear: bool, counts: Array, _: Points) -> Champions:
    return _champions(recalls_of(counts, support), factors, linear)


def _gather_front(source: Source, support: Array) -> Floats | None:
    """The distinct non-dominated recalls; or `None`, as soon as they prove too many."""
    blocks, front, n_blocks = source.tiling.blocks(), np.empty((0, len(support))), 4
    while blocks:
        graph = Graph()
        refs = [
            graph.call("front", _block_front, source.counts(graph, block), support)
            for block in blocks[:n_blocks]
        ]
        earlier = graph.data("front", front)
        merged = graph.compute([graph.merge_tree("fronts", _merge_fronts, [earlier, *refs])])[0]
        if merged is None:
            return None
        front, blocks, n_blocks = merged, blocks[n_blocks:], min(2 * n_blocks, 64)
    return np.unique(front, axis=0)  # sorted, so that a seed gives one result for any tiling


def _block_front(counts: Array, support: Array) -> Floats | None:
    return _merge_fronts(recalls_of(counts, support))


def _merge_fronts(*fronts: Floats | None) -> Floats | None:
    from distroc.kernels.dominance import Tree

    known = [front for front in fronts if front is not None]
    if len(known) < len(fronts):
        return None
    recalls = np.concatenate(known)
    front = Tree.of(recalls, np.arange(len(recalls))).front().keys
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
    from distroc.kernels.dominance import count_covering

    volumes, n_places = front.prod(axis=1), N_SETS * SET_RAYS // 4
    boxes = random.choice(len(front), n_places, p=volumes / volumes.sum())
    places = front[boxes] * random.random((n_places, front.shape[1]))
    return np.asarray(volumes.sum() / count_covering(front[volumes > 0], places))
