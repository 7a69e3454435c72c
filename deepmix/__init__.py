"""Mixture density models, and optimal transport between them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from deepmix._legacy import register_removed_modules

if TYPE_CHECKING:
    from deepmix._saving import load, save
    from deepmix.clusters import (
        BootstrapResult,
        LikelihoodRatioResult,
        MixtureClustering,
        bootstrap,
        likelihood_ratio_test,
    )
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

__version__ = "0.3.0"
__all__ = [
    "BayesianGaussianMixture",
    "BootstrapResult",
    "CategoryDistribution",
    "ColumnDistribution",
    "DeepGaussianMixture",
    "FactorMixture",
    "GaussianMixture",
    "LikelihoodRatioResult",
    "MixtureClassifier",
    "MixtureClustering",
    "MixtureOutlierDetector",
    "MixtureSearch",
    "StudentMixture",
    "Summary",
    "TableMixture",
    "bootstrap",
    "likelihood_ratio_test",
    "load",
    "save",
]
_HOMES = ("mixture", "tables", "selection", "clusters", "_saving")  # Each imports those before it.

register_removed_modules()


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command starts without scikit-learn."""
    if name in (*_HOMES, "patches", "restore", "transport"):
        return import_module(f"deepmix.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'deepmix' has no attribute {name!r}")
    modules = (import_module(f"deepmix.{home}") for home in _HOMES)
    globals()[name] = next(getattr(module, name) for module in modules if name in module.__all__)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
