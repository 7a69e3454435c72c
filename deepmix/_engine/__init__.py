"""Rows in, statistics out: blocks, distances, posteriors and moments, and the EM driver."""
