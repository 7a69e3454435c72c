"""Inpainting."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter

from deepmix.restore._sweep import Step, Sweeper

_NOISE = (0.25, 0.08)  # at the first step and the last, over the contrast of the prior
_N_STEPS = 16  # of the prior; the time is in proportion
_MOMENTUM = 0.88  # the share of a step's move that the next one starts with


def inpainted(masks: np.ndarray, guess: np.ndarray, _: object, sweeper: Sweeper) -> Any:
    """``guess`` has the known pixels, and a smooth fill where the stack's ``masks`` are true."""
    if not (missing := masks[sweeper.place]).any():
        return None
    size = sweeper.prior.geometry.size
    wanted = maximum_filter(missing, size, mode="constant", origin=-(size // 2))
    sweeper = replace(sweeper, wanted=wanted)
    levels = (sweeper.prior.bases.contrast * np.geomspace(*_NOISE, _N_STEPS)).tolist()
    image = ahead = guess
    for step in sweeper.follow([Step(noise, 4 if noise > levels[-3] else 2) for noise in levels]):
        earlier, image = image, np.where(missing[:, :, None], sweeper(ahead, step), guess)
        # A step moves the missing pixels only a little of the way, so the next one starts ahead.
        ahead = image + _MOMENTUM * (image - earlier)
    return image


def fill_smoothly(plane: np.ndarray, missing: np.ndarray) -> None:
    """Fill the holes of a 2-D picture in place, from a copy at half the size, and relax them."""
    if not missing.any():
        return
    plane[missing] = 0
    sums, counts = _halved(plane), _halved((~missing).view(np.uint8))
    small = sums / np.maximum(counts, 1)
    fill_smoothly(small, counts == 0)
    height, width = plane.shape
    np.copyto(plane, small.repeat(2, axis=0)[:height].repeat(2, axis=1)[:, :width], where=missing)
    for _ in range(4):
        np.copyto(plane, uniform_filter(plane, 3), where=missing)


def _halved(plane: np.ndarray) -> np.ndarray:
    """Sums over blocks of 2 x 2."""
    for axis in (0, 1):
        starts = np.arange(0, plane.shape[axis], 2)
        plane = np.add.reduceat(plane, starts, axis=axis, dtype=plane.dtype)
    return plane
