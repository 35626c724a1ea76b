"""The volume under a surface's convex hull, where points and one-class rules may be mixed."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from distroc.kernels.arrays import Floats
from distroc.parallel.threads import map_in_threads
from distroc.surface.analysis.rays import BestPerProbe, front_of

SET_RAYS = 2**7
# By number of classes: the most corners that Qhull takes in about a second.
EXACT_CORNERS = {2: 2**23, 3: 2**22, 4: 2**18, 5: 2**12, 6: 2**8}
_GAP = 1e-5  # the share of the volume that points not yet seen may add


def exact_volume(front: Floats) -> float | None:
    """The hull of the points, with their shadows on every face that holds the origin."""
    from scipy.spatial import ConvexHull, QhullError

    n_classes = front.shape[1]
    useful = front[front.sum(axis=1) > 1]  # the others lie under the one-class rules
    if not len(useful):
        return 1 / math.factorial(n_classes)
    if len(useful) * 2**n_classes > EXACT_CORNERS.get(n_classes, 0):
        return None
    corners = [np.zeros((1, n_classes)), np.eye(n_classes)]
    for kept in product([0, 1], repeat=n_classes):
        if sum(kept) > 1:
            corners.append(front_of(useful * kept))
    try:
        return min(float(ConvexHull(np.concatenate(corners)).volume), 1.0)
    except QhullError:  # many corners in one plane can defeat its precision
        return None


def reaches(
    rays: Floats, highest: Callable[[Floats], BestPerProbe], random: np.random.Generator
) -> Floats:
    """How far mixtures reach along each ray, by column generation.

    `highest(prices)` finds the surface's best point for each row of prices. Mixtures of the points
    found so far give new prices, and those bound what any other point could add.
    """
    from distroc.kernels.geometry.mixtures import mixture_reach

    n_classes = rays.shape[1]
    known = highest(np.exp(1.5 * random.normal(size=rays.shape))).values
    while True:
        known = np.unique(known, axis=0)
        solve = partial(mixture_reach, np.ascontiguousarray(known.T))
        solved = map_in_threads(solve, np.array_split(rays, 16))
        found, prices = (np.concatenate(parts) for parts in zip(*solved, strict=True))
        best = highest(prices.clip(min=0))
        volumes = found**n_classes
        if volumes @ (best.merits.clip(min=1) ** n_classes - 1) <= _GAP * volumes.sum():
            return found
        known = np.concatenate([known, best.values[best.merits > 1 + _GAP / (2 * n_classes)]])
