"""Distances, divergences, maps and averages of fitted mixtures."""

from deepmix.transport._mixtures.comparison import MixtureComparison

__all__ = ["MixtureComparison"]  # the name that pickles of version 0.1.0 give it
