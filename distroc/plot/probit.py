"""Axes on which rates are spaced as the quantiles of the normal distribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator
from scipy.special import ndtr, ndtri

from distroc.kernels.arrays import Floats

_TICKS = (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95)
_NEAREST = 1e-12  # to 0 and to 1, which lie infinitely far away


def scale_axes(ax: Axes, limits: tuple[float, float]) -> None:
    """Give both axes the probit scale and these limits, with ticks in per cent."""
    ax.set_xscale("function", functions=(_probit, ndtr))
    ax.set_yscale("function", functions=(_probit, ndtr))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(FixedLocator(_TICKS))
        axis.set_major_formatter(FuncFormatter(_in_percent))
        axis.set_minor_locator(NullLocator())
    ax.set(xlim=limits, ylim=limits)


def _probit(rates: Floats) -> Floats:
    return np.asarray(ndtri(np.clip(rates, _NEAREST, 1 - _NEAREST)))


def _in_percent(rate: float, _: int | None) -> str:
    return f"{100 * rate:g}"
