"""Denoising, inpainting and deblurring."""

from typing import Any

import numpy as np

from deepmix._threads import single_threaded_blas
from deepmix.patches import PatchDensity
from deepmix.restore._inputs import Source, check_kernel, check_mask, check_sigma
from deepmix.restore._noise import Blocks, Noise, Spectrum, compression_noise, noise_of
from deepmix.restore._problems import Blurred, Masked, Noisy, Smeared, fill_smoothly
from deepmix.restore._run import Job
from deepmix.restore._solver import Problem
from deepmix.restore._tiles import Place


@single_threaded_blas()
def estimate_noise(image: Any) -> Noise:
    """Estimate a picture's noise, from the parts of it that have the least detail.

    One model covers white noise, the smeared noise of a camera, and photon noise.

    Parameters
    ----------
    image : array or path
        As in `denoise`. A stack has one noise for all of its planes.

    Returns
    -------
    Noise
        What `denoise` and `deblur` use when ``sigma`` is None. Given as their ``sigma``, it serves
        other pictures that were taken with the same settings.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.restore import estimate_noise
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (128, 128))
    >>> round(estimate_noise(noisy).sigma, 2)
    0.1
    """
    source = Source.of(image)
    source.check(8)
    return _noise_in(source)


def denoise(
    image: Any,
    sigma: Noise | float | None = None,
    *,
    prior: PatchDensity | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> np.ndarray:
    """Remove the noise from a picture, or from each plane of a stack.

    Parameters
    ----------
    image : array or path
        Grey or colour: uint8, uint16, or floats from 0 to 1, which noise may take past either end.
        Floats far outside that are restored in their own range. A stack has its planes on axis 0,
        and a last axis of up to 4 is channels.
    sigma : Noise or float, optional
        A number is the standard deviation of white noise, where white is 1, or in the units of
        floats that have their own range. By default, `estimate_noise` of the picture.
    prior : PatchDensity, optional
        A fitted density of clean patches, whose estimator is a mixture. By default,
        `natural_prior`.
    n_jobs : int, optional
        Threads, as in joblib. None uses as many as BLAS would. Results do not depend on it.
    verbose : int, default=0
        Above 0, show a progress bar.

    Returns
    -------
    ndarray
        Floats in [0, 1] or in their own range, in the image's shape, with its alpha unchanged.

    References
    ----------
    Zoran and Weiss (2011). From learning models of natural image patches to whole image
    restoration.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.restore import denoise
    >>> clean = np.tile(np.repeat([0.3, 0.7], 16), (32, 1))
    >>> noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    >>> bool(np.std(denoise(noisy) - clean) < 0.025)
    True
    """

    def pose(planes: np.ndarray, noise: Spectrum, place: Place) -> Problem | None:
        if not noise.level:
            return None
        return Smeared(planes, noise) if noise.smeared else Noisy(planes, noise.level)

    source = Source.of(image)
    noise = check_sigma(sigma, source)
    job = Job.of("denoising", source, prior, n_jobs, verbose)
    return source.result(job.run(pose, _noise_in(source) if noise is None else noise))


def inpaint(
    image: Any,
    mask: Any,
    *,
    prior: PatchDensity | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> np.ndarray:
    """Fill in the missing pixels of a picture. The others keep their values.

    Parameters
    ----------
    image : array or path
        As in `denoise`. Its missing pixels may hold anything, NaN included.
    mask : array of shape (height, width), or path
        True, or not 0, where a pixel is missing. The mask of a `DefectDetector` has the opposite
        sense: it is true where to look. A stack takes one mask, or an array with a mask for
        each plane.
    prior : PatchDensity, optional
        As in `denoise`.
    n_jobs : int, optional
        Threads, as in joblib. None uses as many as BLAS would. Results do not depend on it.
    verbose : int, default=0
        Above 0, show a progress bar.

    Returns
    -------
    ndarray
        Floats in [0, 1] or in their own range, in the image's shape, with its alpha unchanged.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.restore import inpaint
    >>> image = np.tile(np.repeat([0.3, 0.7], 16), (32, 1))
    >>> image[15:17] = np.nan
    >>> inpaint(image, np.isnan(image))[16, 14:18].round(1)
    array([0.3, 0.3, 0.7, 0.7])
    """
    source = Source.of(image)
    missing = check_mask(mask, source.pixels.shape[:3])
    source = source.without(missing)
    job = Job.of("inpainting", source, prior, n_jobs, verbose, missing)

    def pose(planes: np.ndarray, noise: Spectrum, place: Place) -> Problem | None:
        return Masked(planes, missing[place], job.contrast) if missing[place].any() else None

    restored = job.starting_from(_filled(source, missing)).run(pose, 0.0)
    np.divide(source.pixels, source.stack.white, out=restored, where=~missing[..., None])
    return source.result(restored)


def deblur(
    image: Any,
    kernel: Any,
    sigma: Noise | float | None = None,
    *,
    prior: PatchDensity | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> np.ndarray:
    """Undo a known blur, and remove the noise that came after it.

    Nothing is assumed of the scene beyond the picture's edges.

    Parameters
    ----------
    image : array or path
        As in `denoise`.
    kernel : 2-D array
        The blur, as ``scipy.ndimage.convolve`` applies it. It is scaled to sum to 1.
    sigma : Noise or float, optional
        A number is the standard deviation of white noise, where white is 1, or in the units of
        floats that have their own range. By default, `estimate_noise` of the picture.
    prior : PatchDensity, optional
        As in `denoise`.
    n_jobs : int, optional
        Threads, as in joblib. None uses as many as BLAS would. Results do not depend on it.
    verbose : int, default=0
        Above 0, show a progress bar.

    Returns
    -------
    ndarray
        Floats in [0, 1] or in their own range, in the image's shape, with its alpha unchanged.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.ndimage import convolve
    >>> from deepmix.restore import deblur
    >>> clean, kernel = np.tile(np.repeat([0.3, 0.7], 16), (32, 1)), np.ones((1, 7)) / 7
    >>> deblur(convolve(clean, kernel), kernel, sigma=0.002)[16, 14:18].round(1)
    array([0.3, 0.3, 0.7, 0.7])
    """
    source = Source.of(image)
    noise = check_sigma(sigma, source)
    blur = check_kernel(kernel, source.pixels.shape[1:3])
    job = Job.of("deblurring", source, prior, n_jobs, verbose)
    least = 0.0
    if noise is None:
        noise = _noise_in(source)
        least = compression_noise(source.pixels[0], source.stack.white)
    if isinstance(noise, Noise):
        # A blur is linear in the values, and not in their roots.
        noise = noise._even() if noise.sigma > 2 * least else max(least, noise.sigma)

    def pose(planes: np.ndarray, noise: Spectrum, place: Place) -> Problem | None:
        return Blurred(planes, blur, noise, job.contrast)

    return source.result(job.run(pose, noise, reach=max(blur.shape)))


def _noise_in(source: Source) -> Noise:
    stack = source.stack
    blocks = Blocks.of(source.pixels, stack.white)
    if source.pixels.dtype.kind == "f":
        step = float(np.finfo(np.float32).eps * np.abs(blocks.values).max())
    else:
        step = 1 / stack.white
    return noise_of(blocks, stack.bounded, rounding=0.35 * step)  # Rounding itself leaves 0.29.


def _filled(source: Source, missing: np.ndarray) -> np.ndarray:
    """A first guess, over the whole picture, since a hole may be larger than a tile."""
    guess = np.zeros(source.pixels.shape, np.float32 if source.stack.bounded else np.float64)
    known = ~missing[..., None]
    np.divide(source.pixels, source.stack.white, out=guess, where=known, casting="same_kind")
    for plane, holes in zip(guess, missing, strict=True):
        for channel in np.moveaxis(plane, 2, 0):
            fill_smoothly(channel, holes)
    return guess
