"""The three kinds of observation that the one solver takes."""

from deepmix.restore._problems.blurred import Blurred
from deepmix.restore._problems.masked import Masked, fill_smoothly
from deepmix.restore._problems.noisy import Noisy

__all__ = ["Blurred", "Masked", "Noisy", "fill_smoothly"]
