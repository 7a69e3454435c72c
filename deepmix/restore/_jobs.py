"""Denoising, inpainting and deblurring."""

from functools import partial
from typing import Any

import numpy as np

from deepmix._pictures import Stack
from deepmix._threads import single_threaded_blas
from deepmix.patches import PatchDensity
from deepmix.restore._estimates import noise_in
from deepmix.restore._inputs import Original, check_kernel, check_mask
from deepmix.restore._noise.model import Noise
from deepmix.restore._problems.blurred import deblurred
from deepmix.restore._problems.masked import inpainted
from deepmix.restore._problems.noisy import denoised
from deepmix.restore._run import run


@single_threaded_blas()
def estimate_noise(image: Any) -> Noise:
    """Estimate a picture's noise, from the parts of it that have the least detail.

    One model covers white noise, the smeared noise of a camera, and photon noise. Where no part is
    smooth enough to tell smeared noise from texture, only the white part is counted.

    Parameters
    ----------
    image : array or path
        As in `denoise`. A stack gets one estimate, from all of its planes.

    Returns
    -------
    Noise
        What `denoise` uses when ``sigma`` is None. Given as ``sigma`` to `denoise` or `deblur`, it
        serves other pictures that were taken with the same settings.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.restore import estimate_noise
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (128, 128))
    >>> round(estimate_noise(noisy).sigma, 2)
    0.1
    """
    return noise_in(Original.of(Stack.of(image)), slice(None), None)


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
        floats that have their own range. By default, `estimate_noise` of the picture, or of each
        plane if the planes differ.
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
    return run(Original.of(Stack.of(image)), denoised, sigma, prior, n_jobs, verbose, "denoising")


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
    prior, n_jobs, verbose : optional
        As in `denoise`.

    Returns
    -------
    ndarray
        As in `denoise`.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.restore import inpaint
    >>> image = np.tile(np.repeat([0.3, 0.7], 16), (32, 1))
    >>> image[15:17] = np.nan
    >>> inpaint(image, np.isnan(image))[16, 14:18].round(1)
    array([0.3, 0.3, 0.7, 0.7])
    """
    stack = Stack.of(image)
    missing = check_mask(mask, stack.values.shape[:3])
    solve = partial(inpainted, missing)
    return run(Original.of(stack, missing), solve, 0.0, prior, n_jobs, verbose, "inpainting")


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
        As in `denoise`. By default, it is measured at the frequencies that the blur has emptied.
    prior, n_jobs, verbose : optional
        As in `denoise`.

    Returns
    -------
    ndarray
        As in `denoise`.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.ndimage import convolve
    >>> from deepmix.restore import deblur
    >>> clean, kernel = np.tile(np.repeat([0.3, 0.7], 16), (32, 1)), np.ones((1, 7)) / 7
    >>> deblur(convolve(clean, kernel), kernel, sigma=0.002)[16, 14:18].round(1)
    array([0.3, 0.3, 0.7, 0.7])
    """
    original = Original.of(Stack.of(image))
    blur = check_kernel(kernel, original.pixels.shape[1:3])
    solve = partial(deblurred, blur)
    return run(original, solve, sigma, prior, n_jobs, verbose, "deblurring", blur)
