"""Pictures, masks, kernels and noise levels, checked."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from deepmix._pictures import pixels_of, read_mask, split_alpha, white_level

_FAR = 8.0  # No noise takes a float picture's values this far.


@dataclass(frozen=True)
class Source:
    """A picture at its own depth."""

    pixels: np.ndarray  # (height, width, 1 or 3)
    alpha: np.ndarray  # (height, width, 0 or 1)
    white: float
    shape: tuple[int, ...]  # as it was given
    name: str  # as the subject of a message

    @classmethod
    def of(cls, image: Any) -> "Source":
        values, name = pixels_of(image)
        white = 1.0 if values.dtype.kind == "f" else white_level(values, name)
        if np.ma.is_masked(image):
            values = np.where(image.mask, np.nan, values / white)
            white = 1.0
        return cls(*split_alpha(values), white, values.shape, name)

    def check(self, side: int, missing: np.ndarray | None = None) -> None:
        """It must hold a patch, and be a picture wherever it is not missing."""
        height, width, _ = self.pixels.shape
        if min(height, width) < side:
            raise ValueError(
                f"{self.name} is {height} x {width} pixels, smaller than the prior's patch of "
                f"{side} x {side}. Use a larger image, or a prior with a smaller patch_size."
            )
        if self.pixels.dtype.kind != "f":
            return
        known = np.True_ if missing is None else ~missing[:, :, None]
        low = self.pixels.min(where=known, initial=np.inf)
        high = self.pixels.max(where=known, initial=-np.inf)
        if not np.isfinite([low, high]).all():
            problem = f"{self.name} has NaN, infinite or masked values"
            if missing is None:
                raise ValueError(f"{problem}. Fill them first, with inpaint.")
            raise ValueError(f"{problem} outside the mask. Add them to the mask.")
        mean = self.pixels.mean(where=known, dtype=np.float64)
        if max(-low, high) > _FAR or not -0.25 < mean < 1.25:
            raise ValueError(
                f"{self.name} has values from {low:g} to {high:g}. Floats run from 0 for black to "
                "1 for white, give or take their noise: rescale them (divide by 255 for 8-bit "
                "values)."
            )

    def blank(self) -> np.ndarray:
        """The result, with its alpha in place and zeros for the rest."""
        single = self.pixels.dtype.kind == "f" and self.pixels.itemsize <= 4
        out = np.atleast_3d(np.zeros(self.shape, np.float32 if single else np.float64))
        out[:, :, self.pixels.shape[2] :] = np.nan_to_num(self.alpha / self.white, nan=1.0)
        return out


def check_sigma(sigma: Any) -> float | None:
    if sigma is None:
        return None
    if isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 <= float(sigma) <= 1:
        raise ValueError(
            f"sigma must be None, or a number from 0 to 1; got {sigma!r}. It is a share of white, "
            "so 25 grey levels of 255 are 25 / 255."
        )
    return float(sigma)


def check_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = read_mask(mask, of_missing=True)
    if mask.shape != shape[:2]:
        raise ValueError(
            f"mask has shape {mask.shape}, and must have the image's height and width, {shape[:2]}."
        )
    if mask.all():
        raise ValueError(
            "mask leaves no pixel to go by. It must be true only where a pixel is missing."
        )
    return mask


def check_kernel(kernel: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The kernel, scaled to sum to 1."""
    kernel = np.asarray(kernel)
    if kernel.ndim != 2 or kernel.dtype.kind not in "biuf" or not np.isfinite(kernel).all():
        raise ValueError(
            f"kernel must be a 2-D array of finite numbers; got shape {kernel.shape} and dtype "
            f"{kernel.dtype}. A blur along rows has shape (1, length)."
        )
    kernel = kernel.astype(np.float64)
    if abs(kernel.sum()) <= 1e-6 * np.abs(kernel).sum():
        raise ValueError(
            "kernel sums to 0, so it would erase the picture's brightness. Give the blur itself, "
            "which is the image of one bright point."
        )
    if np.greater(kernel.shape, shape[:2]).any():
        raise ValueError(
            f"kernel has shape {kernel.shape}, larger than the image's {shape[:2]}. Crop it "
            "around its centre."
        )
    return kernel / kernel.sum()
