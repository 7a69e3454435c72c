"""Mixtures over numbers and categories, and the distribution of one column given the rest."""
