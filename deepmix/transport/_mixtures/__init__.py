"""Distances, divergences, maps and averages of fitted mixtures."""
