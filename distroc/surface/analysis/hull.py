"""The volume under a surface's convex hull, where points and one-class rules may be mixed."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from distroc.kernels.arrays import Floats
from distroc.kernels.geometry.fronts import front_indices
from distroc.parallel.threads import map_in_threads
from distroc.surface.analysis.rays import BestPerProbe

SET_RAYS = 2**7
# By number of classes: the most corners that Qhull takes in about a second.
EXACT_CORNERS = {2: 2**23, 3: 2**22, 4: 2**18, 5: 2**12, 6: 2**8}
_GAP = 1e-5  # the share of the volume that points not yet seen may add


def exact_volume(front: Floats) -> float | None:
    """Measure the hull of recalls of shape (n_points, C), or return `None` if Qhull cannot.

    The region under a point is a box, so the hull takes in each point's projections onto the
    coordinate planes.
    """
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
            shadows = useful * kept
            corners.append(shadows[front_indices(shadows.T)])
    try:
        return min(float(ConvexHull(np.concatenate(corners)).volume), 1.0)
    except QhullError:  # many corners in one plane can defeat its precision
        return None


def reach_along_rays(
    rays: Floats, find_best: Callable[[Floats], BestPerProbe], random: np.random.Generator
) -> Floats:
    """Find how far mixtures of points reach along each ray, by column generation.

    For each ray a linear program mixes the points that are known so far, and gives dual prices.
    `find_best(prices)` finds the surface's point with the highest `prices @ recalls`. That value
    bounds the factor by which the ray could grow, and if it is above 1 the point is added.
    """
    from distroc.kernels.geometry.mixtures import mixture_reach

    n_classes = rays.shape[1]
    random_prices = np.exp(1.5 * random.normal(size=rays.shape))
    known = find_best(random_prices).winners
    while True:
        known = np.unique(known, axis=0)
        solve = partial(mixture_reach, np.ascontiguousarray(known.T))
        solutions = map_in_threads(solve, np.array_split(rays, 16))
        reaches = np.concatenate([reach for reach, _ in solutions])
        prices = np.concatenate([price for _, price in solutions])

        best = find_best(prices.clip(min=0))
        volumes = reaches**n_classes
        possible_gain = volumes @ (best.utilities.clip(min=1) ** n_classes - 1)
        if possible_gain <= _GAP * volumes.sum():
            return reaches
        improves = best.utilities > 1 + _GAP / (2 * n_classes)
        known = np.concatenate([known, best.winners[improves]])
