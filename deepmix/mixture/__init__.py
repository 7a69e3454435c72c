"""The mixture estimators."""

from deepmix.mixture._deep import DeepGaussianMixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._student import StudentMixture

__all__ = ["DeepGaussianMixture", "GaussianMixture", "StudentMixture"]
