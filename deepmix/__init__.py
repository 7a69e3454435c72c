"""Mixture density models, and optimal transport between them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepmix._saving import load, save
    from deepmix.mixture import (
        BayesianGaussianMixture,
        DeepGaussianMixture,
        FactorMixture,
        GaussianMixture,
        StudentMixture,
    )

__version__ = "0.2.0"
__all__ = [
    "BayesianGaussianMixture",
    "DeepGaussianMixture",
    "FactorMixture",
    "GaussianMixture",
    "StudentMixture",
    "load",
    "save",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command starts without scikit-learn."""
    if name in ("mixture", "patches"):
        return import_module(f"deepmix.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'deepmix' has no attribute {name!r}")
    home = "_saving" if name in ("load", "save") else "mixture"
    globals()[name] = getattr(import_module(f"deepmix.{home}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
