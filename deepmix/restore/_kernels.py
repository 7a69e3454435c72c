"""The Wiener filter of each patch, fused with reading it and adding it back."""

import numpy as np

from deepmix._kernels.compile import kernel


@kernel(fastmath={"reassoc", "contract", "nsz", "arcp"})
def add_estimates(
    values: np.ndarray,
    corners: np.ndarray,
    components: np.ndarray,
    offsets: np.ndarray,
    axes: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    constants: np.ndarray,
    noise_variance: np.float32,
    sums: np.ndarray,
) -> None:
    """`WienerFilter.add_estimates`, given that filter's fields."""
    n_orders, n = offsets.shape
    n_scales = constants.shape[1]
    patch, variances = np.empty(n, np.float32), np.empty(n, np.float32)
    coordinates, gains = np.empty(n - 1, np.float32), np.empty(n - 1, np.float32)
    odds = np.empty(n_scales, np.float32)
    zero = np.float32(0)
    for index in range(len(corners)):
        path, order = divmod(components[index], n_orders)
        corner = corners[index]
        level = zero
        for v in range(n):
            patch[v] = values[np.uintp(corner + offsets[order, v])]
            level += patch[v]
        level /= np.float32(n)
        for v in range(n):
            patch[v] -= level + means[path, v]
        for i in range(n - 1):
            total = zero
            for v in range(n):
                total += axes[path, i, v] * patch[v]
            coordinates[i] = total

        top = np.float32(-np.inf)
        for j in range(n_scales):
            total = zero
            for i in range(n - 1):
                total += precisions[path, j, i] * coordinates[i] * coordinates[i]
            odds[j] = constants[path, j] - np.float32(0.5) * total
            top = max(top, odds[j])
        mass = zero
        for j in range(n_scales):
            odds[j] = np.exp(odds[j] - top) if odds[j] - top > -12 else zero
            mass += odds[j]
        gains[:] = 1
        for j in range(n_scales):
            share = noise_variance * odds[j] / mass
            for i in range(n - 1):
                gains[i] -= share * precisions[path, j, i]

        for v in range(n):
            patch[v] = level + means[path, v]
            variances[v] = 1 / n
        for i in range(n - 1):
            gain = max(gains[i], zero)
            kept = gain * coordinates[i]
            for v in range(n):
                axis = axes[path, i, v]
                patch[v] += kept * axis
                variances[v] += gain * axis * axis
        for v in range(n):
            pixel = np.uintp(corner + offsets[order, v])
            weight = np.float32(1) / variances[v]
            sums[pixel, 0] += weight * patch[v]
            sums[pixel, 1] += weight
