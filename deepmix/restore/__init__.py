"""Denoise, inpaint and deblur pictures, with a density of patches as the prior."""

from deepmix.restore._jobs import deblur, denoise, inpaint
from deepmix.restore._prior import natural_prior

__all__ = ["deblur", "denoise", "inpaint", "natural_prior"]
