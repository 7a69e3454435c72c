"""Mixture density models, and optimal transport between them."""

from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture

__all__ = ["DeepGaussianMixture", "GaussianMixture", "StudentMixture"]
