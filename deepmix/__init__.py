"""Mixture density models, and optimal transport between them."""
