"""Distances, divergences, maps and averages of fitted mixtures."""

from deepmix._legacy import moved_names

__getattr__ = moved_names(__name__)
