"""The Wiener filter of each patch, given its component."""

import numpy as np

from deepmix._engine.moments import group_by
from deepmix.restore._eigenbases import Eigenbases


class WienerFilter:
    """Some components under one level of noise, for the patches of one flattened picture."""

    def __init__(self, bases: Eigenbases, noise: float, offsets: np.ndarray) -> None:
        self.bases, self.noise_variance = bases, np.float32(noise**2)
        self.offsets = offsets[bases.orders]  # from a corner to its patch's values, in each order
        self.precisions, self.constants = bases.under_noise(noise)

    def add_estimates(
        self, values: np.ndarray, corners: np.ndarray, components: np.ndarray, sums: np.ndarray
    ) -> None:
        """Add each patch's posterior mean to ``sums[:, 0]``, with the scales summed out.

        Each pixel is weighted by the inverse of its posterior variance, which goes to
        ``sums[:, 1]``. So a patch counts for little on its own busy side.
        """
        (n_orders, n), axes = self.offsets.shape, self.bases.axes
        order, starts = group_by(components // n_orders, len(axes))
        paths, orders = np.divmod(components[order], n_orders)
        runs = {path: slice(*starts[path : path + 2]) for path in np.unique(paths)}

        def times(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
            """Each row times the matrix of its path."""
            out = np.empty((len(rows), matrices.shape[2]), np.float32)
            for path, run in runs.items():
                np.dot(rows[run], matrices[path], out=out[run])
            return out

        pixels = corners[order, None] + self.offsets.take(orders, axis=0)
        patches = values.take(pixels)
        means = self.bases.means[paths] + patches.mean(axis=1, keepdims=True)
        coordinates = times(patches - means, axes.mT)
        joint = self.constants[paths] - times(coordinates**2, self.precisions.mT) / 2
        joint -= joint.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(joint, -30))  # Subnormal results would be slow.
        posteriors = odds / odds.sum(axis=1, keepdims=True)
        gains = np.maximum(1 - self.noise_variance * times(posteriors, self.precisions), 0)
        estimates = means + times(gains * coordinates, axes)
        variances = 1 / n + times(gains, self.bases.squared_axes)  # in units of the noise's
        np.add.at(sums[:, 0], pixels.ravel(), (estimates / variances).ravel())
        np.add.at(sums[:, 1], pixels.ravel(), 1 / variances.ravel())
