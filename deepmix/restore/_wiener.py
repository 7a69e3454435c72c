"""The Wiener filter of each patch, given its component."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from deepmix._kernels.switch import use_kernels
from deepmix.restore._eigenbases import Eigenbases


class WienerFilter(NamedTuple):
    """Some components under one level of noise, for the patches of one flattened picture."""

    offsets: np.ndarray  # (n_orders, n): from a corner to its patch's values, in each order
    axes: np.ndarray
    means: np.ndarray
    precisions: np.ndarray
    constants: np.ndarray
    noise_variance: np.float32

    @classmethod
    def of(cls, bases: Eigenbases, noise: float, offsets: np.ndarray) -> "WienerFilter":
        offsets = np.ascontiguousarray(offsets[bases.orders])
        precisions, constants = bases.under_noise(noise)
        return cls(offsets, bases.axes, bases.means, precisions, constants, np.float32(noise**2))

    def add_estimates(
        self, values: np.ndarray, corners: np.ndarray, components: np.ndarray, sums: np.ndarray
    ) -> None:
        """Add each patch's posterior mean to ``sums[:, 0]``, with the scales summed out.

        Each pixel is weighted by the inverse of its posterior variance, which goes to
        ``sums[:, 1]``. So a patch counts for little on its own busy side.
        """
        n_orders, n = self.offsets.shape
        if use_kernels(3 * n * n * len(corners)):
            from deepmix.restore._kernels import add_estimates

            order = np.argsort(components, kind="stable")  # A path's axes then stay in the cache.
            add_estimates(values, corners[order], components[order], *self, sums)
            return
        paths, orders = np.divmod(components, n_orders)
        for path in np.unique(paths):
            axes, precisions = self.axes[path], self.precisions[path]
            pixels = corners[paths == path, None] + self.offsets[orders[paths == path]]
            means = values[pixels].mean(axis=1, keepdims=True) + self.means[path]
            coordinates = (values[pixels] - means) @ axes.T
            posteriors = softmax(self.constants[path] - coordinates**2 @ precisions.T / 2, axis=1)
            gains = np.maximum(1 - self.noise_variance * posteriors @ precisions, 0)
            estimates = means + (gains * coordinates) @ axes
            variances = 1 / n + gains @ axes**2  # in units of the noise's
            np.add.at(sums, pixels, np.dstack([estimates / variances, 1 / variances]))
