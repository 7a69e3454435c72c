"""The mixture estimators."""

from deepmix._models.mixed.prediction import ColumnDistribution
from deepmix._summary import Summary
from deepmix.mixture._bayesian import BayesianGaussianMixture
from deepmix.mixture._deep_gaussian import DeepGaussianMixture
from deepmix.mixture._factor import FactorMixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._student import StudentMixture

__all__ = [
    "ColumnDistribution",
    "Summary",
    "BayesianGaussianMixture",
    "DeepGaussianMixture",
    "FactorMixture",
    "GaussianMixture",
    "StudentMixture",
]
