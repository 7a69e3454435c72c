"""The noise in each plane of a stack."""

from dataclasses import replace
from typing import Any

import numpy as np

from deepmix._threads import single_threaded_blas
from deepmix.restore._inputs import Original, check_sigma
from deepmix.restore._noise.blocks import SIDE
from deepmix.restore._noise.compression import compression_noise
from deepmix.restore._noise.estimate import is_noise_of, noise_of
from deepmix.restore._noise.model import Noise


class PlaneNoises(list[Noise]):
    """It serves as ``sigma``, so that the command can first tell what it has found."""


@single_threaded_blas()
def plane_noises(original: Original, sigma: Any, blur: np.ndarray | None = None) -> PlaneNoises:
    """Planes that agree share one estimate, since a small plane alone cannot show growth."""
    if isinstance(sigma, PlaneNoises):
        return sigma
    planes = [slice(index, index + 1) for index in range(len(original.pixels))]
    if sigma is not None:
        return PlaneNoises([check_sigma(sigma, original)] * len(planes))
    if len(planes) > 1 and blur is None:
        shared, bounded = noise_in(original, slice(None), None), original.stack.bounded
        if all(is_noise_of(shared, original.blocks(plane), bounded) for plane in planes):
            return PlaneNoises([shared] * len(planes))
    return PlaneNoises(noise_in(original, plane, blur) for plane in planes)


def noise_in(original: Original, planes: slice, blur: np.ndarray | None) -> Noise:
    original.check(8)
    stack, blocks = original.stack, original.blocks(planes, SIDE if blur is None else 4 * SIDE)
    noise = noise_of(blocks, stack.bounded, blur)
    least = 0.0 if blur is None else compression_noise(original.pixels[planes][0], original.white)
    step = 1 / stack.white
    if stack.values.dtype.kind == "f":
        size = np.ptp(blocks.values) if stack.values.itemsize > 4 else np.abs(blocks.values).max()
        step = float(np.finfo(np.float32).eps * size)  # Wider floats lose nothing to an offset.
    if noise.sigma <= 0.35 * step:  # Rounding itself leaves 0.29.
        noise = Noise(0.0)
    if noise.sigma <= 2 * least:
        noise = Noise(max(least, noise.sigma))
    return replace(noise, _bounded=stack.bounded)
