"""Whether two tables come from one population, and what changed if not."""

from deepmix.drift._result import DriftResult
from deepmix.drift._test import drift_test

__all__ = ["DriftResult", "drift_test"]
