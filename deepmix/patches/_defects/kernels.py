"""The compiled form of `filters.energy_sums`. All arrays are contiguous."""

import numpy as np

from deepmix._kernels.compile import kernel


@kernel(fastmath={"contract"})
def add_energies(
    image: np.ndarray, seen: np.ndarray, lines: bool, factor: int, out: np.ndarray
) -> None:
    """Add `filters.energy_sums` to ``out``."""
    height, width = image.shape[0], image.shape[1] - 2
    zero = np.float32(0)
    sums = np.zeros((out.shape[2], width + 2), np.float32)
    weight = np.ones(width, np.float32)
    for i in range(len(out)):
        sums[:] = 0
        for y in range(max(i * factor, 1), min((i + 1) * factor, height - 1)):
            count, centre = sums[0, 1:], image[y, 1:]
            for x in range(width):
                weight[x] = seen[y - 1, x]
                count[x] += weight[x]
            for way in range(4 if lines else 2):
                down, across = ((0, 1), (1, 0), (1, 1), (1, -1))[way]
                one, other = image[y - down, 1 - across :], image[y + down, 1 + across :]
                dark, bright = sums[1 + way, 1:], sums[1 + way + 4 * lines, 1:]
                if lines:
                    for x in range(width):
                        depth = weight[x] * (one[x] + other[x] - centre[x] - centre[x])
                        dark[x] += max(depth, zero) * depth
                        bright[x] += min(depth, zero) * depth
                else:
                    for x in range(width):
                        depth = weight[x] * (one[x] + other[x] - centre[x] - centre[x])
                        dark[x] += depth * depth
            if not lines:
                above, below, askew = image[y - 1], image[y + 1], sums[3, 1:]
                for x in range(width):
                    twist = weight[x] * (below[x + 2] - above[x + 2] - below[x] + above[x])
                    askew[x] += twist * twist
        for j in range(out.shape[1]):
            for c in range(out.shape[2]):
                total = zero
                for x in range(factor):
                    total += sums[c, np.uintp(j * factor + x)]
                out[i, j, c] += total
