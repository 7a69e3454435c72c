"""Masks, from arrays or pictures. One is true where to look, or else where pixels are missing."""

import os
from typing import Any

import numpy as np
from PIL import Image

from deepmix._pictures.picture import Picture


def read_mask(mask: Any, of_missing: bool = False) -> np.ndarray:
    """True where an array is not 0, or where a picture is bright.

    A faint pixel of a picture is not to be trusted, so it is not looked at, and it is missing.
    """
    if isinstance(mask, str | os.PathLike | Image.Image):
        picture = Picture.of(mask)
        if of_missing:
            return np.atleast_3d(picture.pixels).max(axis=2) > 0
        grey = picture.channels(color=False)
        return grey > grey.max() / 2  # A JPEG leaves ripples around an edge.
    values = np.asarray(mask)
    if values.ndim != 2 or values.dtype.kind not in "biuf" or np.isnan(values).any():
        sense = "a pixel is missing" if of_missing else "to look"
        raise ValueError(
            "A mask must be a picture, or an array of shape (height, width) with no NaN that is "
            f"true where {sense}; got shape {values.shape} and dtype {values.dtype}. For a mask of "
            "each channel, give mask.any(axis=2)."
        )
    return values.astype(bool, copy=False)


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
