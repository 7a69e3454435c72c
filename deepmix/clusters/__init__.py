"""Clusters of any shape, and how sure a mixture is."""

from deepmix.clusters._clustering import MixtureClustering
from deepmix.clusters._resampling import (
    BootstrapResult,
    LikelihoodRatioResult,
    bootstrap,
    likelihood_ratio_test,
)

__all__ = [
    "BootstrapResult",
    "LikelihoodRatioResult",
    "MixtureClustering",
    "bootstrap",
    "likelihood_ratio_test",
]
