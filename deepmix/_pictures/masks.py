"""Masks, from arrays or pictures. One is true where to look, or else where pixels are missing."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from deepmix._pictures.depths import white_level
from deepmix._pictures.picture import pixels_of, split_alpha

_LOSSY = ("AVIF", "JPEG", "JPEG2000", "MPO", "WEBP")


def read_mask(mask: Any, of_missing: bool = False) -> np.ndarray:
    """True where an array is not 0, or where a picture is marked.

    A faint pixel of a lossless picture is not to be trusted, so it is not looked at, and it is
    missing. In a lossy picture it is a ripple beside an edge.
    """
    if isinstance(mask, str | os.PathLike | Image.Image):
        values, name = pixels_of(mask)
        white_level(values, name)
        return _marked(values, 0 if of_missing and not _is_lossy(mask) else 0.5)
    values = np.asarray(mask)
    if values.ndim != 2 or values.dtype.kind not in "biuf" or np.isnan(values).any():
        sense = "a pixel is missing" if of_missing else "to look"
        raise ValueError(
            "A mask must be a picture, or an array of shape (height, width) with no NaN that is "
            f"true where {sense}; got shape {values.shape} and dtype {values.dtype}. For a mask of "
            "each channel, give mask.any(axis=2)."
        )
    return values.astype(bool, copy=False)


def _marked(values: np.ndarray, share: float) -> np.ndarray:
    """Where a picture passes that share of its brightest, or has strokes on a transparent layer."""
    colours, alpha = split_alpha(values)
    brightness = colours.max(axis=2)
    bright = brightness > share * brightness.max()
    if not alpha.size or alpha.min() > alpha.max() / 2 or not alpha.any():
        return bright
    visible = alpha[:, :, 0] > share * alpha.max()
    has_background = visible.mean() > 0.5 and bright[visible].any()
    return bright & visible if has_background else visible


def _is_lossy(mask: Any) -> bool:
    if isinstance(mask, Image.Image):
        return mask.format in _LOSSY or mask.info.get("compression") == "jpeg"
    with suppress(OSError), Image.open(mask) as picture:  # Pillow cannot open every TIFF.
        return _is_lossy(picture)
    return False


def masks_for(mask: Any, n_pictures: int) -> list[Any]:
    """A mask, or None, for each picture: from one for all, or from a series that is read later."""
    if mask is None:
        return [None] * n_pictures
    if not _is_series(mask):
        return [read_mask(mask)] * n_pictures
    if len(mask) != n_pictures:
        raise ValueError(
            f"There are {len(mask)} masks for {n_pictures} picture(s). Give one, or one each."
        )
    return list(mask)


def _is_series(mask: Any) -> bool:
    if isinstance(mask, list | tuple):
        return not mask or np.ndim(mask[0]) != 1  # A list of rows is one mask.
    return isinstance(mask, np.ndarray) and mask.ndim == 3 and mask.shape[2] > 4
