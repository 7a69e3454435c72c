"""The Deep GMM: its layers, prior, E-step, M-step and growth. docs/model.md derives them."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Pickles of release 0.1 look for the estimator here."""
    if name != "DeepGaussianMixture":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("deepmix.mixture").DeepGaussianMixture
