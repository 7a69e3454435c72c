"""A picture's noise: what it is like, how it is estimated, and how it is made white."""

from deepmix.restore._noise.blocks import SIDE, Blocks
from deepmix.restore._noise.clipping import unclip
from deepmix.restore._noise.compression import compression_noise
from deepmix.restore._noise.estimate import is_noise_of, noise_of, principal_axes
from deepmix.restore._noise.growth import Growth
from deepmix.restore._noise.model import Noise
from deepmix.restore._noise.spectrum import Spectrum

__all__ = [
    "SIDE",
    "Blocks",
    "Growth",
    "Noise",
    "Spectrum",
    "compression_noise",
    "is_noise_of",
    "noise_of",
    "principal_axes",
    "unclip",
]
