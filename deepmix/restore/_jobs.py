"""Denoising, inpainting and deblurring."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from deepmix._threads import single_threaded_blas
from deepmix.patches import PatchDensity
from deepmix.restore._inputs import Source, check_kernel, check_mask, check_sigma
from deepmix.restore._noise import LEAST_NOISE, estimate_noise, unclip
from deepmix.restore._planes import Planes, sample_of, without_copies
from deepmix.restore._prior import prepare
from deepmix.restore._problems import Blurred, Masked, Noisy, fill_smoothly
from deepmix.restore._solver import Problem, solve
from deepmix.restore._sweep import Sweeper
from deepmix.restore._tiles import MARGIN, Tile, Window, restore_tiles


def denoise(
    image: Any,
    sigma: float | None = None,
    *,
    prior: PatchDensity | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> np.ndarray:
    """Remove white Gaussian noise from a picture.

    Parameters
    ----------
    image : array or path
        Grey or colour: uint8, uint16, or floats from 0 to 1, which noise may take past either end.
    sigma : float, optional
        The noise's standard deviation, where white is 1. By default it is estimated.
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
        Floats in [0, 1], in the image's shape, with its alpha unchanged.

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

    def pose(planes: np.ndarray, noise: float, contrast: float, window: Window) -> Problem | None:
        return Noisy(planes, noise) if noise > LEAST_NOISE else None

    source, sigma = Source.of(image), check_sigma(sigma)
    return _Job("denoising", prior, n_jobs, verbose).run(source, pose, sigma)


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
        sense: it is true where to look.
    prior : PatchDensity, optional
        As in `denoise`.
    n_jobs : int, optional
        Threads, as in joblib. None uses as many as BLAS would. Results do not depend on it.
    verbose : int, default=0
        Above 0, show a progress bar.

    Returns
    -------
    ndarray
        Floats in [0, 1], in the image's shape, with its alpha unchanged.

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
    missing = check_mask(mask, source.shape)

    def pose(planes: np.ndarray, noise: float, contrast: float, window: Window) -> Problem | None:
        return Masked(planes, missing[window], contrast) if missing[window].any() else None

    return _Job("inpainting", prior, n_jobs, verbose).run(source, pose, 0.0, missing=missing)


def deblur(
    image: Any,
    kernel: Any,
    sigma: float | None = None,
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
    sigma : float, optional
        The noise's standard deviation, where white is 1. By default it is estimated.
    prior : PatchDensity, optional
        As in `denoise`.
    n_jobs : int, optional
        Threads, as in joblib. None uses as many as BLAS would. Results do not depend on it.
    verbose : int, default=0
        Above 0, show a progress bar.

    Returns
    -------
    ndarray
        Floats in [0, 1], in the image's shape, with its alpha unchanged.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.ndimage import convolve
    >>> from deepmix.restore import deblur
    >>> clean, kernel = np.tile(np.repeat([0.3, 0.7], 16), (32, 1)), np.ones((1, 7)) / 7
    >>> deblur(convolve(clean, kernel), kernel, sigma=0.002)[16, 14:18].round(1)
    array([0.3, 0.3, 0.7, 0.7])
    """
    source, sigma = Source.of(image), check_sigma(sigma)
    blur = check_kernel(kernel, source.shape)

    def pose(planes: np.ndarray, noise: float, contrast: float, window: Window) -> Problem | None:
        return Blurred(planes, blur, noise, contrast)

    return _Job("deblurring", prior, n_jobs, verbose).run(source, pose, sigma, max(blur.shape))


@dataclass(frozen=True)
class _Job:
    title: str
    prior: PatchDensity | None
    n_jobs: int | None
    verbose: int

    @single_threaded_blas()
    def run(
        self,
        source: Source,
        pose: Callable[[np.ndarray, float, float, Window], Problem | None],
        sigma: float | None,
        reach: int = 0,
        missing: np.ndarray | None = None,
    ) -> np.ndarray:
        """``pose`` gives the problem for some planes of a tile, or None to leave them as they are.

        ``reach`` is how far one pixel's observation depends on others.
        """
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ValueError(
                f"n_jobs must be None or an integer other than 0; got {self.n_jobs!r}."
            )
        pixels = without_copies(source.pixels)
        white = source.white
        prior = prepare(self.prior, color=pixels.shape[2] == 3)
        size = prior.geometry.size
        contrast = prior.bases.contrast
        source.check(size, missing)
        if missing is not None:
            pixels = _filled(pixels, white, missing)
            white = 1.0
        sample = sample_of(pixels, white, size)
        planes = Planes.of(sample, prior)
        if sigma is None:
            samples = (sample @ planes.forward[:, group] for group in planes.groups)
            noises = [estimate_noise(each, prior) for each in samples]
        else:
            noises = [sigma * planes.gain] * len(planes.groups)

        def restore(tile: Tile) -> np.ndarray:
            values = (pixels[tile.window] / white).astype(np.float32)
            values = unclip(values, float(np.mean(noises)) / planes.gain) @ planes.forward
            sweeper = Sweeper(prior, tile.rng, tile.n_jobs)
            for group, noise in zip(planes.groups, noises, strict=True):
                problem = pose(values[:, :, group].copy(), noise, contrast, tile.window)
                if problem is None:
                    tile.advance(1 / len(noises))
                else:
                    values[:, :, group] = solve(
                        problem, sweeper, lambda share: tile.advance(share / len(noises))
                    )
            return values @ planes.back

        out = source.blank()
        colours = out[:, :, : source.pixels.shape[2]]
        margin = max(MARGIN, 2 * size) + reach
        restore_tiles(restore, colours, margin, self.n_jobs, self.title if self.verbose else None)
        if missing is not None:
            np.divide(source.pixels, source.white, out=colours, where=~missing[:, :, None])
        return np.clip(out, 0, 1, out=out).reshape(source.shape)


def _filled(pixels: np.ndarray, white: float, missing: np.ndarray) -> np.ndarray:
    """A first guess, over the whole picture, since a hole may be larger than a tile."""
    guess = np.zeros_like(pixels, np.float32, order="C")
    np.divide(pixels, white, out=guess, where=~missing[:, :, None], casting="same_kind")
    for channel in range(pixels.shape[2]):
        fill_smoothly(guess[:, :, channel], missing)
    return guess
