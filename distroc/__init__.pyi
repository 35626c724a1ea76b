# The public API. Type checkers read this file, and so does `lazy_loader` at run time.

from . import plot as plot
from .classifiers.binary_measures import binary_measures as binary_measures
from .classifiers.criteria import ScaledAUC as ScaledAUC
from .classifiers.estimator import ClosedFormClassifier as ClosedFormClassifier
from .classifiers.features import pair_matrix as pair_matrix
from .data.scores import Scores as Scores
from .decision.point import OperatingPoint as OperatingPoint
from .errors import DistrocError as DistrocError
from .errors import DistrocWarning as DistrocWarning
from .errors import InfeasibleError as InfeasibleError
from .errors import InputError as InputError
from .errors import LimitError as LimitError
from .errors import StorageError as StorageError
from .errors import StoreError as StoreError
from .estimate import Estimate as Estimate
from .goals.ranges import scenarios as scenarios
from .io.read_costs import read_costs as read_costs
from .io.read_scores import read_scores as read_scores
from .ranking.auc import roc_auc_score as roc_auc_score
from .ranking.curve import roc_curve as roc_curve
from .ranking.intervals import auc_interval as auc_interval
from .ranking.intervals import compare_auc as compare_auc
from .ranking.pairwise import pairwise_auc as pairwise_auc
from .ranking.vus import vus as vus
from .report.write import write_report as write_report
from .study.cube import open_study as open_study
from .study.run import run_study as run_study
from .study.statistics import mean_ranks as mean_ranks
from .study.statistics import paired_test as paired_test
from .study.tables import study_table as study_table
from .surface.constructors import roc_grid as roc_grid
from .surface.constructors import roc_points as roc_points
from .surface.skeleton.api import roc_skeleton as roc_skeleton
from .surface.surface import Surface as Surface
from .surface.surface import open_surface as open_surface
from .tuning.compare_models import compare_models as compare_models
from .tuning.cross_validation import cross_validate as cross_validate
from .tuning.estimator import TunedWeightsClassifierCV as TunedWeightsClassifierCV
from .tuning.optimize import optimize as optimize
from .tuning.priors import estimate_priors as estimate_priors
from .tuning.scorer import make_scorer as make_scorer
from .tuning.tradeoff_curve import tradeoff_curve as tradeoff_curve

__version__: str
