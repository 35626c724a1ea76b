"""Exact multiclass ROC analysis on Dask, xarray and Zarr.

The names below are the public API. Every submodule but `plot` is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distroc.errors import DistrocError as DistrocError
from distroc.errors import DistrocWarning as DistrocWarning
from distroc.errors import InfeasibleError as InfeasibleError
from distroc.errors import InputError as InputError
from distroc.errors import LimitError as LimitError
from distroc.errors import StorageError as StorageError
from distroc.errors import StoreError as StoreError

if TYPE_CHECKING:
    from distroc import plot as plot
    from distroc.classifiers.binary_measures import binary_measures as binary_measures
    from distroc.classifiers.criteria import ScaledAUC as ScaledAUC
    from distroc.classifiers.estimator import ClosedFormClassifier as ClosedFormClassifier
    from distroc.classifiers.features import pair_matrix as pair_matrix
    from distroc.data.scores import Scores as Scores
    from distroc.decision.point import OperatingPoint as OperatingPoint
    from distroc.estimate import Estimate as Estimate
    from distroc.io.read_costs import read_costs as read_costs
    from distroc.io.read_scores import read_scores as read_scores
    from distroc.ranking.auc import roc_auc_score as roc_auc_score
    from distroc.ranking.curve import roc_curve as roc_curve
    from distroc.ranking.intervals import auc_interval as auc_interval
    from distroc.ranking.intervals import compare_auc as compare_auc
    from distroc.ranking.pairwise import pairwise_auc as pairwise_auc
    from distroc.ranking.vus import vus as vus
    from distroc.report.write import write_report as write_report
    from distroc.study.cube import open_study as open_study
    from distroc.study.run import run_study as run_study
    from distroc.study.statistics import mean_ranks as mean_ranks
    from distroc.study.statistics import paired_test as paired_test
    from distroc.study.tables import study_table as study_table
    from distroc.surface.constructors import roc_grid as roc_grid
    from distroc.surface.constructors import roc_points as roc_points
    from distroc.surface.skeleton.api import roc_skeleton as roc_skeleton
    from distroc.surface.surface import Surface as Surface
    from distroc.surface.surface import open_surface as open_surface
    from distroc.tuning.compare_models import compare_models as compare_models
    from distroc.tuning.cross_validation import cross_validate as cross_validate
    from distroc.tuning.estimator import TunedWeightsClassifierCV as TunedWeightsClassifierCV
    from distroc.tuning.optimize import optimize as optimize
    from distroc.tuning.priors import estimate_priors as estimate_priors
    from distroc.tuning.scorer import make_scorer as make_scorer
    from distroc.tuning.tradeoff_curve import tradeoff_curve as tradeoff_curve

# Loaded on first use, so that `distroc --help` waits for none of the numerical libraries.
_HOMES = {
    "ClosedFormClassifier": "classifiers.estimator",
    "Estimate": "estimate",
    "OperatingPoint": "decision.point",
    "ScaledAUC": "classifiers.criteria",
    "Scores": "data.scores",
    "Surface": "surface.surface",
    "TunedWeightsClassifierCV": "tuning.estimator",
    "auc_interval": "ranking.intervals",
    "binary_measures": "classifiers.binary_measures",
    "compare_auc": "ranking.intervals",
    "compare_models": "tuning.compare_models",
    "cross_validate": "tuning.cross_validation",
    "estimate_priors": "tuning.priors",
    "make_scorer": "tuning.scorer",
    "mean_ranks": "study.statistics",
    "open_study": "study.cube",
    "open_surface": "surface.surface",
    "optimize": "tuning.optimize",
    "pair_matrix": "classifiers.features",
    "paired_test": "study.statistics",
    "pairwise_auc": "ranking.pairwise",
    "read_costs": "io.read_costs",
    "read_scores": "io.read_scores",
    "roc_auc_score": "ranking.auc",
    "roc_curve": "ranking.curve",
    "roc_grid": "surface.constructors",
    "roc_points": "surface.constructors",
    "roc_skeleton": "surface.skeleton.api",
    "run_study": "study.run",
    "study_table": "study.tables",
    "tradeoff_curve": "tuning.tradeoff_curve",
    "vus": "ranking.vus",
    "write_report": "report.write",
}
_ERRORS = [name for name in dir() if name.endswith(("Error", "Warning"))]
__all__ = sorted([*_ERRORS, *_HOMES, "plot"])


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("distroc")
    if name == "plot":
        return import_module("distroc.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'distroc' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"distroc.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
