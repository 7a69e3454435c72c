"""The mixture estimators."""

from deepmix.mixture._deep_gaussian import DeepGaussianMixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._student import StudentMixture

__all__ = ["DeepGaussianMixture", "GaussianMixture", "StudentMixture"]
