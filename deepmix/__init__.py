"""Mixture density models, and optimal transport between them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from deepmix._legacy import register_removed_modules

if TYPE_CHECKING:
    from deepmix._saving import load, save
    from deepmix.mixture import (
        BayesianGaussianMixture,
        ColumnDistribution,
        DeepGaussianMixture,
        FactorMixture,
        GaussianMixture,
        StudentMixture,
        Summary,
    )
    from deepmix.selection import MixtureClassifier, MixtureOutlierDetector, MixtureSearch
    from deepmix.tables import CategoryDistribution, TableMixture

__version__ = "0.2.0"
__all__ = [
    "BayesianGaussianMixture",
    "CategoryDistribution",
    "ColumnDistribution",
    "DeepGaussianMixture",
    "FactorMixture",
    "GaussianMixture",
    "MixtureClassifier",
    "MixtureOutlierDetector",
    "MixtureSearch",
    "StudentMixture",
    "Summary",
    "TableMixture",
    "load",
    "save",
]

register_removed_modules()


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command starts without scikit-learn."""
    if name in ("mixture", "patches", "restore", "selection", "tables", "transport"):
        return import_module(f"deepmix.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'deepmix' has no attribute {name!r}")
    home = "selection" if name.startswith("Mixture") else "mixture"
    home = "tables" if name in ("CategoryDistribution", "TableMixture") else home
    home = "_saving" if name in ("load", "save") else home
    globals()[name] = getattr(import_module(f"deepmix.{home}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
