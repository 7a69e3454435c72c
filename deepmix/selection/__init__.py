"""Estimators that choose mixtures, and put them to work."""

from deepmix.selection._classifier import MixtureClassifier
from deepmix.selection._outliers import MixtureOutlierDetector
from deepmix.selection._search import MixtureSearch

__all__ = ["MixtureClassifier", "MixtureOutlierDetector", "MixtureSearch"]
