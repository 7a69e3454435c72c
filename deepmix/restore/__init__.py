"""Denoise, inpaint and deblur pictures, with a density of patches as the prior."""

from deepmix.restore._jobs import deblur, denoise, estimate_noise, inpaint
from deepmix.restore._noise.model import Noise
from deepmix.restore._prior import natural_prior

__all__ = ["Noise", "deblur", "denoise", "estimate_noise", "inpaint", "natural_prior"]
