"""Patches as rows: dequantised, less their mean and their last pixel."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from deepmix._checks import check_integer
from deepmix.patches._geometry import Geometry
from deepmix.patches._levels import Levels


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
    subtracted, and its last pixel, which the others then determine, is dropped. Deep pictures
    whose neighbouring pixels differ by less than one such level keep all their levels.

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
    levels = Levels.of(images, Geometry(patch_size))
    return levels.draw(int(n_patches), generator(random_state), np.float64, augment)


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
    return Geometry(patch_size).symmetries()


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))
