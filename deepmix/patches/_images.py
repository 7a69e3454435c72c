"""Files, folders and arrays in; checked pictures out."""

import os
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from deepmix.patches._files import pillow_pixels, read_pixels

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R 601


def read_image(path: str | os.PathLike[str], *, color: bool = False) -> np.ndarray:
    """Read a picture as floats in [0, 1], at the file's full depth, and upright by its EXIF data.

    Transparency is ignored, and only the first frame is read.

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
        name = "The image" if index is None else f"Image {index}"
        if isinstance(image, str | os.PathLike):
            name, values = f"The picture {image}", read_pixels(image)
        elif np.ma.is_masked(image):
            raise ValueError(f"{name} is a masked array. Fill its masked pixels first.")
        else:
            values = pillow_pixels(image) if isinstance(image, Image.Image) else np.asarray(image)
        if values.ndim == 3 and 1 <= values.shape[2] <= 4:
            values = values[:, :, :3] if values.shape[2] >= 3 else values[:, :, 0]
        if values.shape[2:] not in ((), (3,)) or values.ndim < 2 or not values.size:
            raise ValueError(
                f"{name} has shape {values.shape}; give (height, width), or (height, width, "
                "channels) with up to 4 channels."
            )
        return cls(values, white_level(values, name), name)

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
            return Picture(self._rounded(self.pixels, 8), 255, self.name).channels(color)
        return self._rounded(self.channels(color), bits)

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

    def _rounded(self, values: np.ndarray, bits: int) -> np.ndarray:
        dtype, white = np.uint8 if bits == 8 else np.uint16, 2**bits - 1
        if values.dtype == dtype and self.white == white:
            return values
        scaled = np.multiply(values, white / self.white, dtype=np.float32)
        return np.rint(scaled, out=scaled).astype(dtype)


def list_images(images: Any) -> list[Any]:
    """Arrays and paths, from one or many of those, or folders of pictures."""
    if isinstance(images, str | os.PathLike | Image.Image | Picture) or _is_one_array(images):
        images = [images]
    elif not np.iterable(images):
        raise ValueError(f"images must be arrays, paths or a folder; got {images!r}.")
    found: list[Any] = []
    for image in images:
        if isinstance(image, str | os.PathLike) and Path(image).is_dir():
            if not (files := pictures_in(image)):
                raise ValueError(f"The folder {image} holds no picture ({' '.join(SUFFIXES)}).")
            found += files
        else:
            found.append(image)
    if not found:
        raise ValueError("No images were given. Pass arrays, paths or a folder.")
    return found


def pictures_in(folder: str | os.PathLike[str]) -> list[Path]:
    return [
        path
        for path in sorted(Path(folder).iterdir(), key=name_order)
        if path.suffix.lower() in SUFFIXES and path.is_file() and path.name[0] != "."
    ]


def name_order(path: str | os.PathLike[str]) -> str:
    """A key that sorts alike everywhere. Windows folds case, and macOS may split off accents."""
    return unicodedata.normalize("NFC", Path(path).as_posix())


def white_level(values: np.ndarray, name: str) -> float:
    """The value that stands for white."""
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return float(np.iinfo(values.dtype).max)
    if values.dtype.kind not in "bf":
        raise ValueError(
            f"{name} has dtype {values.dtype}, whose white level is unknown. Convert it to uint8 "
            "or uint16, or rescale it to floats in [0, 1]."
        )
    low, high = float(values.min()), float(values.max())
    if not -1e-6 <= low <= high <= 1 + 1e-6:
        raise ValueError(
            f"{name} has values from {low:g} to {high:g}. Floats must lie in [0, 1], with no NaN: "
            "rescale them (divide by 255 for 8-bit values)."
        )
    return 1.0


def _is_one_array(images: Any) -> bool:
    """A 3-D array is one image if its last axis can be channels, and else a stack of them."""
    if not isinstance(images, np.ndarray) or images.dtype == object:
        return False
    return images.ndim <= 2 or (images.ndim == 3 and images.shape[2] <= 4)
