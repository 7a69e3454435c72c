"""What the plots use of this package. It is not public."""

from deepmix.drift._changes import Change
from deepmix.drift._result import LEVEL

__all__ = ["LEVEL", "Change"]
