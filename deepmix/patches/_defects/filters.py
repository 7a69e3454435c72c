"""The filters that touch every pixel or every place, each as a kernel and in plain numpy."""

import numpy as np
from scipy import ndimage

from deepmix._kernels.switch import use_kernels
from deepmix.patches._geometry import Geometry

# About that of one megapixel. A picture takes dozens of calls, so the switch is asked for them all.
WORK = 2**30
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_TAPS = np.exp(-0.5 * np.arange(-3, 4) ** 2).astype(np.float32) / np.float32(2.506)


def patch_rows(
    image: np.ndarray, geometry: Geometry, tops: np.ndarray, lefts: np.ndarray
) -> np.ndarray:
    """The rows of the patches with these corners."""
    if not use_kernels(WORK):
        return geometry.to_rows(geometry.windows(image)[tops, lefts])
    from deepmix.patches._defects import kernels

    pitch = image[0].size
    corners = (pitch * tops + geometry.channels * lefts).astype(np.uintp)
    rows = np.empty((len(corners), geometry.width), np.float32)
    kernels.patch_rows(image.ravel(), corners, geometry.offsets(pitch).astype(np.uintp), rows)
    return rows


def energy_sums(image: np.ndarray, seen: np.ndarray | None, lines: bool, factor: int) -> np.ndarray:
    """For each square of ``factor`` pixels a side: how many count, then each filter's energy.

    A pixel counts if it has eight neighbours and is ``seen``. The three filters are the second
    differences across, down and mixed. The eight of ``lines`` are the positive and then the
    negative parts of the second differences in four directions.
    """
    height, width = (side // factor for side in image.shape)
    if use_kernels(WORK):
        from deepmix.patches._defects import kernels

        sums = np.zeros((height, width, 9 if lines else 4), np.float32)
        seen = np.zeros((0, 0), bool) if seen is None else seen
        kernels.add_energies(image, seen, lines, factor, sums)
        return sums

    def near(down: int, across: int) -> np.ndarray:
        return np.roll(image, (-down, -across), axis=(0, 1))

    second = [near(i, j) + near(-i, -j) - image - image for i, j in _DIRECTIONS]
    if lines:
        responses = [*np.maximum(second, 0), *np.minimum(second, 0)]
    else:
        responses = [*second[:2], near(1, 1) - near(-1, 1) - near(1, -1) + near(-1, -1)]
    counted = np.zeros_like(image)
    counted[1:-1, 1:-1] = 1 if seen is None else seen[1:-1, 1:-1]
    energies = np.dstack([counted, *(counted * each**2 for each in responses)])
    squares = energies[: height * factor, : width * factor]
    return squares.reshape(height, factor, width, factor, -1).sum(axis=(1, 3))


def blur(values: np.ndarray) -> np.ndarray:
    """A Gaussian of deviation 1 along the first two of three axes, with zeros beyond the edges."""
    if not use_kernels(WORK):
        return ndimage.correlate(values, np.outer(_TAPS, _TAPS)[:, :, None], mode="constant")
    from deepmix.patches._defects import kernels

    return kernels.blur(values, _TAPS)
