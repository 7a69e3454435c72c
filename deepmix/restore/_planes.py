"""A picture's channels, recombined into the planes that the prior restores."""

from dataclasses import dataclass

import numpy as np

from deepmix.restore._noise.blocks import Blocks
from deepmix.restore._noise.clipping import unclip
from deepmix.restore._noise.estimate import principal_axes
from deepmix.restore._noise.growth import Growth
from deepmix.restore._noise.model import Noise
from deepmix.restore._noise.spectrum import Spectrum
from deepmix.restore._prior import FAINTEST, PatchPrior

_LEAST_GAIN = 4.0  # A picture with so many times less contrast than the prior is amplified.


@dataclass(frozen=True)
class Planes:
    """Planes whose noises are independent, and the same at every brightness.

    A grey prior takes a colour picture along its principal colours, since one plane then has nearly
    all of the detail. ``forward`` also brings a picture that fills little of its range, such as 12
    bits in 16, to the contrast that the prior knows.
    """

    growths: tuple[Growth, ...]  # of each channel
    forward: np.ndarray  # from stabilised channels to planes
    groups: list[tuple[slice, Spectrum]]  # the planes that are restored together, and their noise
    clipping: np.ndarray  # (2, channels): the noise's deviations at black and white, if it is cut

    @classmethod
    def of(cls, blocks: Blocks, noise: Noise, prior: PatchPrior, bounded: bool) -> "Planes":
        """``bounded`` says that the values run from black at 0 to white at 1."""
        size, channels = prior.geometry.size, blocks.values.shape[-1]
        patches = blocks.varying().values[:, :size, :size]
        if noise._growths:
            growths, axes, spectra = noise._growths, np.array(noise._axes), noise._spectra
            deviations = np.array([growth.deviation for growth in growths])
            unit = deviations.min()
            scales = unit / deviations
            ends = np.array([[growth.deviation_at(end) for growth in growths] for end in (0, 1)])
            clipping = ends / deviations * noise._deviations()
        else:
            unit = noise.sigma
            growths = tuple(Growth(mean, unit) for mean in blocks.values.mean(axis=(0, 1, 2)))
            axes, spectra = principal_axes(patches), (Spectrum(1.0),) * channels
            scales, clipping = np.ones(channels), np.full((2, channels), unit)
        gain = _gain(patches * scales, unit * spectra[0].level, prior.bases.contrast, bounded)
        factor = gain * unit
        noises = [Spectrum(factor * x.white, factor * x.smeared, x.width) for x in spectra]
        if prior.geometry.color:
            axes, groups = np.eye(3), [(slice(None), noises[0])]
        else:
            groups = [(slice(i, i + 1), each) for i, each in enumerate(noises)]
        return cls(growths, gain * scales[:, None] * axes, groups, clipping * bounded)

    def split(self, values: np.ndarray) -> np.ndarray:
        """The planes of a picture (height, width, channels)."""
        values = unclip(values, *self.clipping)
        even = [growth.stabilise(values[:, :, i]) for i, growth in enumerate(self.growths)]
        return (np.dstack(even) @ self.forward).astype(np.float32)

    def join(self, planes: np.ndarray) -> np.ndarray:
        """The picture of restored planes."""
        even = planes @ np.linalg.inv(self.forward)
        return np.dstack([each.restore(even[:, :, i]) for i, each in enumerate(self.growths)])


def _gain(patches: np.ndarray, noise: float, prior_contrast: float, bounded: bool) -> float:
    contrast = float(np.sqrt(patches.var(axis=(1, 2)).mean())) if len(patches) else 0.0
    ratio = prior_contrast / contrast if contrast else 1.0
    gain = 1.0 if bounded and ratio <= _LEAST_GAIN else ratio
    return max(gain, FAINTEST * prior_contrast / noise) if noise else gain
