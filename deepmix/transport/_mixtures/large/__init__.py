"""Bounds on the distance between mixtures whose pairs of components are too many to list."""
