"""Entropic transport, and the rounding of its plans."""
