"""Denoising."""

from dataclasses import replace

import numpy as np
from scipy.fft import dctn, idctn
from scipy.ndimage import morphological_gradient, uniform_filter

from deepmix.restore._adapt import adapted_components
from deepmix.restore._noise.spectrum import Spectrum
from deepmix.restore._problems.masked import fill_smoothly
from deepmix.restore._sweep import Step, Sweeper

# In units of the picture's noise: the steps, and by how much the observations may move the
# estimate before each but the first.
_STEPS = (Step(0.945, 4), Step(0.565, 3), Step(0.355, 3), Step(0.228, 3))
_SLACKS = (0.9, 0.575, 0.32)
_HALVINGS = 3  # A patch of 8 then spans 64 pixels.
# Times the noise. The prior would take more from so steep a step, such as a star's, than the noise
# is worth, so those pixels are left as they are.
_STEEP = 200
# What is removed has at most so many times the noise's power. The rest was detail, and goes back.
_MOST = 4.0  # in a few pixels, where chance plays a large part
_MOST_IN_A_BAND = 3.0  # of a camera's noise, to which compression adds where there is detail
_KNOTS = (0, 0.1, 0.2, 0.3, 0.45)  # the peaks of those bands, in cycles a pixel
_BAND = (0.3, 0.9)  # The coarse copy fades out between these shares of its frequencies.


def denoised(observed: np.ndarray, noise: Spectrum, sweeper: Sweeper) -> np.ndarray | None:
    """Where noise is smeared, the picture is sharpened until it is about white, and blurred back.

    Sharpening has a limit, so the prior is told of more fine noise than there is, and takes detail
    for it. Wherever a band of frequencies lost far more than the noise has, that is given back.
    """
    if not noise.smeared:
        return without_white(observed, noise.level, sweeper) if noise.level else None
    frequencies = np.hypot.outer(*(np.arange(side) / (2 * side) for side in observed.shape[:2]))
    whitening, noise_power = noise.whitening(frequencies)[:, :, None], noise.power(frequencies)
    sharpened = _picture(_cosines(observed) * whitening)
    image = without_white(sharpened, noise.level, sweeper)
    removed = _cosines(sharpened - image) / whitening
    image = _picture(_cosines(image) / whitening)
    for peak in np.eye(len(_KNOTS)):
        band = np.interp(frequencies, _KNOTS, peak).astype(np.float32)
        part = _picture(removed * band[:, :, None])
        image += _excess(part, _MOST_IN_A_BAND * np.mean(band**2 * noise_power), side=9)
    return image


def without_white(given: np.ndarray, noise: float, sweeper: Sweeper, depth: int = 0) -> np.ndarray:
    """A patch cannot see noise that is wider than itself, so the lowest frequencies come from
    solving the same problem at half the size. ``depth`` counts those halvings.
    """
    observed, steep, coarse = given.copy(), _steep_parts(given, _STEEP * noise), None
    for channel in np.moveaxis(observed, 2, 0):
        fill_smoothly(channel, steep)
    height, width = (side // 2 for side in observed.shape[:2])
    if depth < _HALVINGS and min(height, width) >= sweeper.prior.geometry.size:
        # Cutting the orthonormal cosine transform leaves the noise white.
        gain = (height * width / observed[:, :, 0].size) ** 0.5
        small = _picture(_cosines(observed)[:height, :width] * gain)
        untold = replace(sweeper, advance=lambda share: None)
        coarse = _cosines(without_white(small, noise * gain, untold, depth + 1)) / gain
    if not depth:
        sweeper = replace(sweeper, adapted=adapted_components(observed, noise, sweeper))
    first, *others = [Step(noise * step.noise, step.stride) for step in _STEPS]
    estimate = sweeper(observed, first)
    for step, slack in zip(sweeper.follow(others), _SLACKS, strict=True):
        if coarse is not None and step is others[-1]:  # The last step removes its ringing.
            estimate = _with_coarse(estimate, coarse)
        estimate = sweeper(estimate + slack**2 / (slack**2 + 1) * (observed - estimate), step)
    image = estimate + _excess(observed - estimate, _MOST * noise**2, side=3)
    return np.where(steep[..., None], given, image)


def _with_coarse(image: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """The picture with its lowest frequencies from these cosine coefficients."""
    height, width, _ = coarse.shape
    frequency = np.hypot.outer(np.arange(height) / height, np.arange(width) / width)
    weight = np.interp(frequency, _BAND, [1, 0])[:, :, None]
    cosines = _cosines(image)
    cosines[:height, :width] += weight * (coarse - cosines[:height, :width])
    return _picture(cosines)


def _excess(removed: np.ndarray, most: float, side: int) -> np.ndarray:
    """The part of what was removed that passes the power ``most``, in squares of that side."""
    power = uniform_filter(np.square(removed, dtype=np.float64), (side, side, 1))
    return (1 - most / np.maximum(power, most + 1e-300)).astype(np.float32) * removed


def _steep_parts(image: np.ndarray, least: float) -> np.ndarray:
    """Where neighbours differ by more than ``least``, if that leaves most of the picture."""
    if np.ptp(image) <= least:
        return np.zeros(image.shape[:2], bool)
    steep = morphological_gradient(image, (3, 3, 1)).max(axis=2) > least
    return steep & (steep.mean() < 0.5)


def _cosines(image: np.ndarray) -> np.ndarray:
    return dctn(image, axes=(0, 1), norm="ortho")


def _picture(cosines: np.ndarray) -> np.ndarray:
    return idctn(cosines, axes=(0, 1), norm="ortho")
