"""How far along a ray random mixtures of operating points reach."""

import numpy as np

from distroc.kernels.arrays import Floats
from distroc.kernels.compile import kernel

_ROUNDING = 1e-10


@kernel
def mixture_reach(recalls: Floats, rays: Floats) -> tuple[Floats, Floats]:
    """Find, for each ray d, the largest t for which some mixture has recalls of t·d or more.

    `recalls` is over (class, point). This is the simplex method on the programme: minimise Σx,
    with recalls·x ≥ d and x ≥ 0, whose optimum is 1/t. It starts from the rules that always
    predict one class. It also returns the prices y: a point would reach further if y·recall > 1.
    """
    n_classes, n_points = recalls.shape
    reaches = np.empty(len(rays))
    all_prices = np.empty(rays.shape)
    worth = np.empty(n_points)
    column = np.empty(n_classes)
    for ray in range(len(rays)):
        inverse = np.eye(n_classes)
        amounts = rays[ray].copy()
        costs = np.ones(n_classes)
        prices = all_prices[ray]
        while True:
            prices[:] = 0
            worth[:] = 0
            for k in range(n_classes):
                for basic in range(n_classes):
                    prices[k] += costs[basic] * inverse[basic, k]
                price = prices[k]
                for point in range(n_points):
                    worth[point] += price * recalls[k, point]
            cheapest = prices.argmin()
            entering = worth.argmax()
            surplus = prices[cheapest] < -_ROUNDING
            if not surplus and worth[entering] <= 1 + _ROUNDING:
                break
            # The ratio test chooses the variable that leaves the basis.
            leaving = -1
            step = np.inf
            for basic in range(n_classes):
                column[basic] = -inverse[basic, cheapest] if surplus else 0.0
                for k in range(0 if surplus else n_classes):
                    column[basic] += inverse[basic, k] * recalls[k, entering]
                if column[basic] > 1e-12 and amounts[basic] / column[basic] < step:
                    leaving = basic
                    step = amounts[basic] / column[basic]
            if leaving < 0:
                break
            for k in range(n_classes):
                inverse[leaving, k] /= column[leaving]
            for basic in range(n_classes):
                if basic != leaving:
                    amounts[basic] -= step * column[basic]
                    for k in range(n_classes):
                        inverse[basic, k] -= column[basic] * inverse[leaving, k]
            amounts[leaving] = step
            costs[leaving] = 0.0 if surplus else 1.0
        reaches[ray] = 1 / (costs * amounts).sum()
    return reaches, all_prices
