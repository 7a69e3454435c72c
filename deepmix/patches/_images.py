"""Pictures and arrays in, grey levels out."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a picture as a grey float array in [0, 1], turned upright by its EXIF data.

    Colour becomes ITU-R 601 luma, and transparency is ignored. Only the first frame is read.

    Parameters
    ----------
    path : str or path-like
        A file that Pillow reads: 8 or 16 bits a sample, or floats in [0, 1].

    Returns
    -------
    ndarray of shape (height, width)
    """
    values = _decode(path)
    return np.divide(values, _white(values, f"The picture {path}"), dtype=np.float64)


def list_images(images: Any) -> list[Any]:
    """Arrays and paths, from one or many of those, or folders of pictures."""
    if isinstance(images, str | os.PathLike | Image.Image) or _is_one_array(images):
        images = [images]
    elif not np.iterable(images):
        raise ValueError(f"images must be arrays, paths or a folder; got {images!r}.")
    found: list[Any] = []
    for image in images:
        if isinstance(image, str | os.PathLike) and Path(image).is_dir():
            files = [
                path
                for path in sorted(Path(image).iterdir())
                if path.suffix.lower() in SUFFIXES and path.is_file() and path.name[0] != "."
            ]
            if not files:
                raise ValueError(f"The folder {image} holds no picture ({' '.join(SUFFIXES)}).")
            found += files
        else:
            found.append(image)
    if not found:
        raise ValueError("No images were given. Pass arrays, paths or a folder.")
    return found


def grey_levels(image: Any, patch_size: int, index: int | None = None) -> np.ndarray:
    """An array or a path as 256 levels of grey, at least one patch large."""
    name = "The image" if index is None else f"Image {index}"
    if isinstance(image, str | os.PathLike):
        name, values = f"The picture {image}", _decode(image)
    else:
        values = _pixels(image) if isinstance(image, Image.Image) else np.asarray(image)
    if values.ndim == 3 and values.shape[2] <= 4:
        values = values[:, :, :3] if values.shape[2] >= 3 else values[:, :, 0]
    elif values.ndim != 2:
        raise ValueError(
            f"{name} has shape {values.shape}; give (height, width), or (height, width, channels) "
            "with up to 4 channels."
        )
    if min(values.shape[:2]) < patch_size:
        raise ValueError(
            f"{name} is {values.shape[0]} x {values.shape[1]} pixels, smaller than a patch of "
            f"{patch_size} x {patch_size}. Use a larger image or a smaller patch_size."
        )
    if values.dtype != np.uint8:
        scaled = np.multiply(values, 255 / _white(values, name), dtype=np.float32)
        values = np.rint(scaled, out=scaled).astype(np.uint8)
    return values if values.ndim == 2 else np.asarray(Image.fromarray(values).convert("L"))


def all_grey_levels(images: Any, patch_size: int) -> list[np.ndarray]:
    return [grey_levels(image, patch_size, i) for i, image in enumerate(list_images(images))]


def _is_one_array(images: Any) -> bool:
    """A 3-D array is one image if its last axis can be channels, and else a stack of them."""
    if not isinstance(images, np.ndarray) or images.dtype == object:
        return False
    return images.ndim <= 2 or (images.ndim == 3 and images.shape[2] <= 4)


def _decode(path: str | os.PathLike[str]) -> np.ndarray:
    with open(path, "rb") as file:
        try:
            with Image.open(file) as picture:
                return _pixels(picture)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            cause = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
            raise ValueError(
                f"Cannot read the picture {path} ({cause}). Replace it, or leave it out."
            ) from error


def _pixels(picture: Image.Image) -> np.ndarray:
    sixteen_bits = picture.format in ("PPM", "PNG")  # Pillow may open these as 32-bit integers.
    picture = ImageOps.exif_transpose(picture)
    if picture.mode == "I" and sixteen_bits:
        return np.asarray(picture).astype(np.uint16)
    if picture.mode in ("F", "I") or picture.mode.startswith("I;16"):
        return np.asarray(picture)
    return np.asarray((picture.convert("RGBA") if picture.mode == "P" else picture).convert("L"))


def _white(values: np.ndarray, name: str) -> float:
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
