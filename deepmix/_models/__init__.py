"""Fitted models as values, and the steps that train them. It has no estimators."""
