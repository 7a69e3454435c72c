"""The Deep GMM: its layers, prior, E-step, M-step and growth. docs/model.md derives them."""

from deepmix._legacy import moved_names

__getattr__ = moved_names(__name__)
