"""The Wiener filter of each patch, fused with reading it and adding it back."""

import numpy as np

from deepmix._kernels.compile import kernel


@kernel(fastmath=True)
def add_estimates(
    values: np.ndarray,
    corners: np.ndarray,
    chosen: np.ndarray,
    offsets: np.ndarray,
    axes: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    constants: np.ndarray,
    noise_variance: np.float32,
    sums: np.ndarray,
) -> None:
    """Add each patch's posterior mean, given its component, to ``sums[:, 0]``.

    The scales are summed out. Each pixel is weighted by the inverse of its posterior variance,
    which goes to ``sums[:, 1]``: a patch has little say on its own busy side. ``offsets[t]`` leads
    from a corner in the flat ``values`` to a patch's pixels in order ``t``.
    """
    n_orders, n = offsets.shape
    n_scales = constants.shape[1]
    patch, spread = np.empty(n, np.float32), np.empty(n, np.float32)
    along, gains = np.empty(n - 1, np.float32), np.empty(n - 1, np.float32)
    odds, zero = np.empty(n_scales, np.float32), np.float32(0)
    for index in range(len(corners)):
        path, turn = divmod(chosen[index], n_orders)
        corner, level = corners[index], zero
        for v in range(n):
            patch[v] = values[np.uintp(corner + offsets[turn, v])]
            level += patch[v]
        level /= np.float32(n)
        for v in range(n):
            patch[v] -= level + means[path, v]
        for i in range(n - 1):
            total = zero
            for v in range(n):
                total += axes[path, i, v] * patch[v]
            along[i], gains[i] = total, 1

        top, mass = np.float32(-3e38), zero
        for j in range(n_scales):
            total = zero
            for i in range(n - 1):
                total += precisions[path, j, i] * along[i] * along[i]
            odds[j] = constants[path, j] - np.float32(0.5) * total
            top = max(top, odds[j])
        for j in range(n_scales):
            odds[j] = np.exp(odds[j] - top) if odds[j] - top > -12 else zero
            mass += odds[j]
        for j in range(n_scales):
            share = noise_variance * odds[j] / mass
            for i in range(n - 1):
                gains[i] -= share * precisions[path, j, i]

        for v in range(n):
            patch[v], spread[v] = level + means[path, v], 1 / n
        for i in range(n - 1):
            gain = max(gains[i], zero)
            kept = gain * along[i]
            for v in range(n):
                axis = axes[path, i, v]
                patch[v] += kept * axis
                spread[v] += gain * axis * axis
        for v in range(n):
            place, weight = np.uintp(corner + offsets[turn, v]), np.float32(1) / spread[v]
            sums[place, 0] += weight * patch[v]
            sums[place, 1] += weight
