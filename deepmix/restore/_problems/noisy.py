"""Denoising as a problem for the solver."""

from dataclasses import replace

import numpy as np
from scipy.fft import dctn, idctn
from scipy.ndimage import morphological_gradient, uniform_filter

from deepmix.restore._adapt import adapted_components
from deepmix.restore._noise.spectrum import Spectrum
from deepmix.restore._problems.masked import fill_smoothly
from deepmix.restore._problems.solver import solve
from deepmix.restore._sweep import Step, Sweeper

# Noise and slack are in units of the picture's noise.
_SCHEDULE = (Step(0.945, 4, 0.9), Step(0.565, 3, 0.575), Step(0.355, 3, 0.32), Step(0.228, 3))
_HALVINGS = 3
# Times the noise. The prior would take more from so steep a step, such as a star's, than the noise
# is worth, so those pixels are left as they are.
_STEEP = 200
# What is removed has at most so many times the noise's power. The rest was detail, and goes back.
_MOST = 4.0  # in a few pixels, where chance plays a large part
_MOST_IN_A_BAND = 3.0  # of a camera's noise, to which compression adds where there is detail
_KNOTS = (0, 0.1, 0.2, 0.3, 0.45)  # the peaks of those bands, in cycles a pixel
_BAND = (0.3, 0.9)  # The coarse copy fades out between these shares of its frequencies.


class Noisy:
    """A patch cannot see noise that is wider than itself, so the lowest frequencies come from
    solving the same problem at half the size.
    """

    def __init__(self, observed: np.ndarray, noise: float, halvings: int = 0) -> None:
        self.given, self.noise, self.halvings = observed, noise, halvings
        self.observed, self.steep = observed, _steep_parts(observed, _STEEP * noise)
        if self.steep is not None:
            self.observed = observed.copy()
            for channel in np.moveaxis(self.observed, 2, 0):
                fill_smoothly(channel, self.steep)
        self.steps = [s._replace(noise=noise * s.noise, slack=noise * s.slack) for s in _SCHEDULE]
        self.coarse: np.ndarray | None = None  # its cosine coefficients

    def start(self, sweeper: Sweeper) -> tuple[np.ndarray, Sweeper]:
        height, width = (side // 2 for side in self.observed.shape[:2])
        if self.halvings < _HALVINGS and min(height, width) >= sweeper.prior.geometry.size:
            # Cutting the orthonormal cosine transform leaves the noise white.
            gain = (height * width / self.observed[:, :, 0].size) ** 0.5
            small = _picture(_cosines(self.observed)[:height, :width] * gain)
            problem = Noisy(small, self.noise * gain, self.halvings + 1)
            self.coarse = _cosines(solve(problem, sweeper, lambda share: None)) / gain
        if not self.halvings:
            sweeper = replace(
                sweeper, adapted=adapted_components(self.observed, self.noise, sweeper)
            )
        return self.observed, sweeper

    def reconcile(self, estimate: np.ndarray, step: Step) -> np.ndarray:
        if self.coarse is not None and step is self.steps[-2]:  # The last step removes its ringing.
            height, width, _ = self.coarse.shape
            frequency = np.hypot.outer(np.arange(height) / height, np.arange(width) / width)
            weight = np.interp(frequency, _BAND, [1, 0])[:, :, None]
            cosines = _cosines(estimate)
            cosines[:height, :width] += weight * (self.coarse - cosines[:height, :width])
            estimate = _picture(cosines)
        if step is self.steps[-1]:
            image = estimate + _excess(self.observed - estimate, _MOST * self.noise**2, side=3)
            return (
                image if self.steep is None else np.where(self.steep[..., None], self.given, image)
            )
        share = step.slack**2 / (step.slack**2 + self.noise**2)
        return estimate + share * (self.observed - estimate)


class Smeared(Noisy):
    """Noise that is correlated between pixels. The picture is sharpened until its noise is about
    white, denoised, and blurred back.

    Sharpening has a limit, so the prior is told of more fine noise than there is, and takes detail
    for it. Wherever a band of frequencies lost far more than the noise has, that is given back.
    """

    def __init__(self, observed: np.ndarray, noise: Spectrum) -> None:
        rows, columns = (np.arange(side) / (2 * side) for side in observed.shape[:2])
        self.frequencies = np.hypot.outer(rows, columns)
        self.spectrum = noise
        self.whitening = noise.whitening(self.frequencies)[:, :, None]
        super().__init__(_picture(_cosines(observed) * self.whitening), noise.level)

    def reconcile(self, estimate: np.ndarray, step: Step) -> np.ndarray:
        image = super().reconcile(estimate, step)
        if step is not self.steps[-1]:
            return image
        removed = _cosines(self.given - image) / self.whitening
        image = _picture(_cosines(image) / self.whitening)
        noise_power = self.spectrum.power(self.frequencies)
        for peak in np.eye(len(_KNOTS)):
            band = np.interp(self.frequencies, _KNOTS, peak).astype(np.float32)
            part = _picture(removed * band[:, :, None])
            image += _excess(part, _MOST_IN_A_BAND * np.mean(band**2 * noise_power), side=9)
        return image


def _excess(removed: np.ndarray, most: float, side: int) -> np.ndarray:
    """The part of what was removed that passes the power ``most``, in squares of that side."""
    power = uniform_filter(np.square(removed, dtype=np.float64), (side, side, 1))
    return (1 - most / np.maximum(power, most + 1e-300)).astype(np.float32) * removed


def _steep_parts(image: np.ndarray, least: float) -> np.ndarray | None:
    """Where neighbours differ by more than ``least``, if that leaves most of the picture."""
    if np.ptp(image) <= least:
        return None
    steep = morphological_gradient(image, (3, 3, 1)).max(axis=2) > least
    return steep if 0 < steep.mean() < 0.5 else None


def _cosines(image: np.ndarray) -> np.ndarray:
    return dctn(image, axes=(0, 1), norm="ortho")


def _picture(cosines: np.ndarray) -> np.ndarray:
    return idctn(cosines, axes=(0, 1), norm="ortho")
