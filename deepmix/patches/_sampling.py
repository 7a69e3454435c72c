"""Patches as rows: dequantised, less their mean and their last pixel."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import check_random_state

from deepmix._checks import check_integer
from deepmix.patches._images import all_grey_levels

MAX_PATCH_SIZE = 32


def sample_patches(
    images: Any,
    n_patches: int,
    *,
    patch_size: int = 8,
    augment: bool = False,
    random_state: Any = None,
) -> np.ndarray:
    """Draw patches at random places, equally many from each image, in random order.

    Each is taken at 256 levels of grey, plus uniform noise of one level, over 256. Its mean is
    subtracted, and its last pixel, which the others then determine, is dropped.

    Parameters
    ----------
    images : arrays, paths or folders, one or many
        Arrays are uint8, uint16 or floats in [0, 1], grey or colour.
    n_patches : int
        The number of rows.
    patch_size : int, default=8
        The side of a patch, from 2 to 32 pixels.
    augment : bool, default=False
        Whether to rotate and flip each patch at random.
    random_state : int, RandomState, Generator or None
        Seeds the places and the noise.

    Returns
    -------
    ndarray of shape (n_patches, patch_size**2 - 1)
    """
    check_integer("n_patches", n_patches, 1)
    check_patch_size(patch_size)
    levels = all_grey_levels(images, patch_size)
    return draw(levels, n_patches, patch_size, augment, generator(random_state), np.float64)


def patch_symmetries(patch_size: int = 8) -> np.ndarray:
    """The 8 rotations and flips of a patch, as matrices that act on rows of `sample_patches`.

    Parameters
    ----------
    patch_size : int, default=8
        The side of a patch, from 2 to 32 pixels.

    Returns
    -------
    ndarray of shape (8, patch_size**2 - 1, patch_size**2 - 1)
        ``matrices[k] @ row`` is the patch after ``k`` quarter turns anticlockwise, so the first is
        the identity. ``matrices[4 + k]`` transposes it before those turns.
    """
    check_patch_size(patch_size)
    d = patch_size**2 - 1
    whole = np.vstack([np.eye(d), -np.ones(d)])  # From a row back to all of its pixels.
    return whole[_turns(patch_size)[:, :d]]


def check_patch_size(patch_size: Any) -> None:
    check_integer("patch_size", patch_size, 2)
    if patch_size > MAX_PATCH_SIZE:
        raise ValueError(f"patch_size is limited to {MAX_PATCH_SIZE}; got {patch_size}.")


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def draw(
    images: list[np.ndarray],
    n: int,
    size: int,
    augment: bool,
    rng: np.random.Generator,
    dtype: type,
) -> np.ndarray:
    """``sample_patches`` on grey levels."""
    places, pixels = rng.permutation(n), np.empty((n, size**2), np.uint8)
    for share, index in zip(
        np.array_split(places, len(images)), rng.permutation(len(images)), strict=True
    ):
        windows = sliding_window_view(images[index], (size, size))
        corners = rng.integers(windows.shape[:2], size=(len(share), 2))
        pixels[share] = windows[corners[:, 0], corners[:, 1]].reshape(-1, size**2)
    if augment:
        choices = rng.integers(8, size=n)
        for index, turn in enumerate(_turns(size)):
            pixels[choices == index] = pixels[choices == index][:, turn]
    return to_rows(pixels, rng, dtype)


def to_rows(pixels: np.ndarray, rng: np.random.Generator, dtype: Any) -> np.ndarray:
    """Rows from flattened patches of grey levels."""
    rows = np.empty((len(pixels), pixels.shape[1] - 1), dtype)
    average = np.full(pixels.shape[1], 1 / pixels.shape[1], dtype)
    for start in range(0, len(pixels), 1024):
        levels = pixels[start : start + 1024]
        values = rng.random(levels.shape, dtype)
        values += levels
        values -= (values @ average)[:, None]
        np.multiply(values[:, :-1], 1 / 256, out=rows[start : start + 1024])
    return rows


def _turns(size: int) -> np.ndarray:
    grid = np.arange(size * size).reshape(size, size)
    return np.array([np.rot90(side, k).ravel() for side in (grid, grid.T) for k in range(4)])
