"""Figures of distroc's results. Each function draws on `ax`, or on a new figure, and returns it.

The names below are public. Every submodule is private.
"""

from distroc.plot.binary_curves import decision_curve, det_curve, pr_curve
from distroc.plot.comparisons import dominance
from distroc.plot.curves import roc_curve
from distroc.plot.matrices import confusion, pairwise_auc
from distroc.plot.studies import critical_difference, study
from distroc.plot.surface_3d import surface
from distroc.plot.tradeoffs import tradeoff
from distroc.plot.tuning import reliability, tradeoff_curve
from distroc.plot.weight_maps import weight_map

__all__ = [
    "confusion",
    "critical_difference",
    "decision_curve",
    "det_curve",
    "dominance",
    "pairwise_auc",
    "pr_curve",
    "reliability",
    "roc_curve",
    "study",
    "surface",
    "tradeoff",
    "tradeoff_curve",
    "weight_map",
]
