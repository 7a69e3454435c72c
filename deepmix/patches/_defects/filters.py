"""The energy of the filters that touch every pixel, as a kernel and in plain numpy."""

import numpy as np

from deepmix._kernels.switch import use_kernels

# About that of one megapixel. A picture takes dozens of calls, so the switch is asked for them all.
_WORK = 2**30
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def energy_sums(image: np.ndarray, seen: np.ndarray, lines: bool, factor: int) -> np.ndarray:
    """For each square of ``factor`` pixels a side: how many count, then each filter's energy.

    ``seen`` says which count, of the pixels that have eight neighbours. The three filters are the
    second differences across, down and mixed. The eight of ``lines`` are the positive and then the
    negative parts of the second differences in four directions.
    """
    height, width = (side // factor for side in image.shape)
    if use_kernels(_WORK):
        from deepmix.patches._defects import kernels

        sums = np.zeros((height, width, 9 if lines else 4), np.float32)
        kernels.add_energies(image, seen, lines, factor, sums)
        return sums

    def near(down: int, across: int) -> np.ndarray:
        return np.roll(image, (-down, -across), axis=(0, 1))

    second = [near(i, j) + near(-i, -j) - image - image for i, j in _DIRECTIONS]
    if lines:
        responses = [*np.maximum(second, 0), *np.minimum(second, 0)]
    else:
        responses = [*second[:2], near(1, 1) - near(-1, 1) - near(1, -1) + near(-1, -1)]
    counted = np.pad(seen, 1).astype(np.float32)
    energies = np.dstack([counted, *(counted * each**2 for each in responses)])
    squares = energies[: height * factor, : width * factor]
    return squares.reshape(height, factor, width, factor, -1).sum(axis=(1, 3))
