"""The pictures that one argument stands for: an array, a stack, a path, a folder, or a list."""

import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from deepmix._pictures.picture import Picture

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)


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


def _is_one_array(images: Any) -> bool:
    """A 3-D array is one image if its last axis can be channels, and else a stack of them."""
    if not isinstance(images, np.ndarray) or images.dtype == object:
        return False
    return images.ndim <= 2 or (images.ndim == 3 and images.shape[2] <= 4)
