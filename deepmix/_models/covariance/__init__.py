"""Covariances: their types, their prior, their regularisation and their checks."""
