"""Files, arrays and Pillow images in; checked pictures out."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from deepmix._pictures.depths import rounded, white_level
from deepmix._pictures.reading import pillow_pixels, read_pixels

LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R 601


def read_image(path: str | os.PathLike[str], *, color: bool = False) -> np.ndarray:
    """Read a picture as floats in [0, 1], at the file's full depth, and upright by its EXIF data.

    Transparency is ignored. An animation is refused, and a TIFF stack gives its first plane.

    Parameters
    ----------
    path : str or path-like
        A TIFF, or a file that Pillow reads: up to 16 bits a sample, or floats in [0, 1].
    color : bool, default=False
        Whether to return red, green and blue, which are equal in a grey file. Otherwise colour
        becomes ITU-R 601 luma.

    Returns
    -------
    ndarray of shape (height, width), or (height, width, 3) with ``color``
    """
    picture = Picture.of(Path(path))
    return np.divide(picture.channels(color), picture.white, dtype=np.float64)


def pixels_of(image: Any, index: int | None = None) -> tuple[np.ndarray, str]:
    """The pixels of a path, a Pillow image or an array, and a name for it in messages."""
    name = "The image" if index is None else f"Image {index}"
    if isinstance(image, str | os.PathLike):
        name = f"The picture {image}"
        values = read_pixels(image)
    elif isinstance(image, Image.Image):
        values = pillow_pixels(image)
    else:
        values = np.asarray(image)
    if values.ndim not in (2, 3) or not values.size or np.atleast_3d(values).shape[2] > 4:
        raise ValueError(
            f"{name} has shape {values.shape}; give (height, width), or (height, width, "
            "channels) with up to 4 channels."
        )
    return values, name


def split_alpha(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Views of the colours ``(height, width, 1 or 3)`` and of alpha ``(height, width, 0 or 1)``."""
    values = np.atleast_3d(values)
    n_colours = 3 if values.shape[2] >= 3 else 1
    return values[:, :, :n_colours], values[:, :, n_colours:]


@dataclass(frozen=True)
class Picture:
    """Checked pixels at their own depth: (height, width) or (height, width, 3), with no alpha."""

    pixels: np.ndarray
    white: float
    name: str  # as the subject of a message

    @classmethod
    def of(cls, image: Any, index: int | None = None) -> Self:
        """From an array, a path or a Pillow image, which may be one of a numbered series."""
        if isinstance(image, cls):
            return image
        values, name = pixels_of(image, index)
        if np.ma.is_masked(image):
            raise ValueError(f"{name} is a masked array. Fill its masked pixels first.")
        colours, _ = split_alpha(values)
        pixels = colours if colours.shape[2] == 3 else colours[:, :, 0]
        return cls(pixels, white_level(pixels, name), name)

    def channels(self, color: bool) -> np.ndarray:
        """The pixels in grey or in colour, on their own scale."""
        if color == (self.pixels.ndim == 3):
            return self.pixels
        if color:
            return np.repeat(self.pixels[:, :, None], 3, axis=2)
        if self.pixels.dtype == np.uint8:
            return np.asarray(Image.fromarray(self.pixels).convert("L"))
        return np.minimum(np.einsum("ijc,c->ij", self.pixels, LUMA), self.white)

    def only(self, color: bool) -> Self:
        """The picture with no more than is needed of it: an 8-bit one may lose its colour."""
        eight_bits = self.pixels.dtype == np.uint8
        return replace(self, pixels=self.channels(False)) if eight_bits and not color else self

    def levels(self, color: bool, bits: int = 8) -> np.ndarray:
        """The pixels in grey or in colour, as integers from 0 to ``2**bits - 1``."""
        if bits == 8 and self.pixels.dtype != np.uint8:
            # Rounding before the luma gives every form of an 8-bit picture the same levels.
            return Picture(rounded(self.pixels, self.white, 8), 255, self.name).channels(color)
        return rounded(self.channels(color), self.white, bits)

    def shown(self, color: bool) -> np.ndarray:
        """Levels of 8 bits for the eye. A deep picture of narrow range is stretched."""
        color = color and self.pixels.ndim == 3
        if self.pixels.dtype.itemsize > 1 and 0 < np.ptp(self.pixels) < self.white / 8:
            values = self.channels(color).astype(np.float32)
            values -= values.min()
            return Picture(values, float(values.max()) or 1, self.name).levels(color)
        return self.levels(color)

    def check_size(self, side: int, remedy: str = " or a smaller patch_size") -> Self:
        height, width = self.pixels.shape[:2]
        if min(height, width) < side:
            raise ValueError(
                f"{self.name} is {height} x {width} pixels, smaller than a patch of {side} x "
                f"{side}. Use a larger image{remedy}."
            )
        return self
