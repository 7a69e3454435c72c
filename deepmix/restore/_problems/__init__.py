"""The three kinds of observation that the one solver takes."""

from deepmix.restore._problems.blurred import Blurred
from deepmix.restore._problems.masked import Masked, fill_smoothly
from deepmix.restore._problems.noisy import Noisy, Smeared

__all__ = ["Blurred", "Masked", "Noisy", "Smeared", "fill_smoothly"]
