"""Compiled distances for listed pairs. A vector holds columns, so short lists waste no lanes."""

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix._kernels.vectors import lanes, load, load_part, multiply, scratch, store, total

_TILE = 192  # rows of a group that are gathered at a time
_STRIP = 12  # rows of a tile that are whitened at a time


@kernel
def fill_distances(
    Y: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    stride: int,
    maps: np.ndarray,
    out: np.ndarray,
) -> None:
    """The kernel of `pair_distances`."""
    _, depth, pitch = maps.shape
    width = lanes(Y)
    tile = scratch(_TILE * depth + width, Y)
    white = scratch(_STRIP * width, Y)
    for first in range(len(starts) - 1):
        for start in range(starts[first], starts[first + 1], _TILE):
            n = min(_TILE, starts[first + 1] - start)
            for j in range(n):
                source = rows[start + j] * depth
                for i in range(0, depth, width):
                    store(tile, j * depth + i, load_part(Y, source + i, Y.size - source - i))
            for c in range(len(out)):
                gaussian = first + c * stride
                sums = out[c, start : start + n]
                sums[:] = 0
                for i in range(0, depth - 1, width):
                    b = (gaussian * depth * pitch + i, pitch)
                    for j in range(0, n, _STRIP):
                        m = min(_STRIP, n - j)
                        a = (j * depth, depth, 1)
                        multiply(tile, a, maps, b, white, (0, width), m, depth, False)
                        for r in range(m):
                            residuals = load(white, r * width)
                            sums[np.uint64(j + r)] += total(residuals * residuals)
