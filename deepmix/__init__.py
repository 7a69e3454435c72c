"""Mixture density models, and optimal transport between them."""

from deepmix._saving import load, save
from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture

__all__ = ["DeepGaussianMixture", "GaussianMixture", "StudentMixture", "load", "save"]
