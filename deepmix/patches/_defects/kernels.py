"""Compiled forms of `filters` and of the distances. All arrays are contiguous float32."""

import numpy as np

from deepmix._kernels.compile import kernel

TILE = 4  # Matrices are padded to a multiple of this.
_LANES = 128  # rows that are scored side by side


@kernel(fastmath={"contract"})
def squared_distances(
    rows: np.ndarray, whiteners: np.ndarray, shifts: np.ndarray, out: np.ndarray
) -> None:
    """``out[k, n] = |whiteners[k] @ rows[n] - shifts[k]|^2``, for lower triangular whiteners."""
    width = whiteners.shape[1]
    x = np.zeros((width, _LANES), np.float32)
    z = np.empty((TILE, _LANES), np.float32)
    z0, z1, z2, z3 = z[0], z[1], z[2], z[3]
    for start in range(0, len(rows), _LANES):
        count = min(_LANES, len(rows) - start)
        for n in range(count):
            for i in range(rows.shape[1]):
                x[i, n] = rows[start + n, i]
        for k in range(len(whiteners)):
            total = out[k, start : start + count]
            total[:] = 0
            for j in range(0, width, TILE):
                for t in range(TILE):
                    z[t] = -shifts[k, j + t]
                for i in range(0, j + TILE, TILE):
                    a0, a1, a2, a3 = _four(whiteners, k, j, i)
                    b0, b1, b2, b3 = _four(whiteners, k, j + 1, i)
                    c0, c1, c2, c3 = _four(whiteners, k, j + 2, i)
                    d0, d1, d2, d3 = _four(whiteners, k, j + 3, i)
                    for n in range(count):
                        x0, x1, x2, x3 = x[i, n], x[i + 1, n], x[i + 2, n], x[i + 3, n]
                        z0[n] = z0[n] + a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
                        z1[n] = z1[n] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
                        z2[n] = z2[n] + c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3
                        z3[n] = z3[n] + d0 * x0 + d1 * x1 + d2 * x2 + d3 * x3
                for n in range(count):
                    total[n] += z0[n] * z0[n] + z1[n] * z1[n] + z2[n] * z2[n] + z3[n] * z3[n]


@kernel(inline="always")
def _four(matrices: np.ndarray, k: int, j: int, i: int) -> tuple[float, float, float, float]:
    return matrices[k, j, i], matrices[k, j, i + 1], matrices[k, j, i + 2], matrices[k, j, i + 3]


@kernel(fastmath={"reassoc"})
def patch_rows(
    values: np.ndarray, corners: np.ndarray, offsets: np.ndarray, out: np.ndarray
) -> None:
    """`Geometry.to_rows` of the patches ``values[corner + offsets]``, with unsigned indices."""
    for n in range(len(corners)):
        corner, row = corners[n], out[n]
        total = values[corner + offsets[-1]]
        for i in range(len(row)):
            row[i] = values[corner + offsets[i]]
            total += row[i]
        mean = total / np.float32(len(offsets))
        for i in range(len(row)):
            row[i] -= mean


@kernel(fastmath={"contract"})
def add_energies(
    image: np.ndarray, seen: np.ndarray, lines: bool, factor: int, out: np.ndarray
) -> None:
    """Add `filters.energy_sums` to ``out``. An empty ``seen`` is true everywhere."""
    height, width = image.shape[0], image.shape[1] - 2
    zero = np.float32(0)
    sums = np.zeros((out.shape[2], width + 2), np.float32)
    weight = np.ones(width, np.float32)
    for i in range(len(out)):
        sums[:] = 0
        for y in range(max(i * factor, 1), min((i + 1) * factor, height - 1)):
            if seen.size:
                for x in range(width):
                    weight[x] = seen[y, x + 1]
            count, centre = sums[0, 1:], image[y, 1:]
            for x in range(width):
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


@kernel(fastmath={"contract"})
def blur(values: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """`filters.blur`, for 7 taps. scipy takes ten times as long on so short a last axis."""
    height, width, depth = values.shape
    lines = values.reshape(height, width * depth)
    out = np.zeros((height, width * depth), np.float32)
    padded = np.zeros((width + 6) * depth, np.float32)
    for y in range(height):
        padded[:] = 0
        middle, target = padded[3 * depth :], out[y]
        for tap in range(max(0, 3 - y), min(7, height + 3 - y)):
            source, weight = lines[y + tap - 3], taps[tap]
            for x in range(width * depth):
                middle[x] += weight * source[x]
        for tap in range(7):
            source, weight = padded[tap * depth :], taps[tap]
            for x in range(width * depth):
                target[x] += weight * source[x]
    return out.reshape(height, width, depth)
