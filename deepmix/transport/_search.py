"""Where pickles of version 0.1.0 look for this class."""

from deepmix.transport._words.search import Index

__all__ = ["Index"]
