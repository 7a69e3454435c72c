"""The start of a Deep GMM: the flat mixture that is the parent of all its other parts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix._engine.driver import Limits, Run
from deepmix._engine.symmetry import Symmetries
from deepmix._models.covariance.prior import cholesky, typical_root
from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.layers import RESERVE, Layers


@dataclass
class FlatStart:
    steps: Any  # the `GaussianSteps` of a sample of the rows
    limits: Limits
    n_scales: int
    symmetries: Symmetries

    def fit(self, deadline: float) -> tuple[Layers, np.ndarray]:
        """One layer, which is another at each call, and the root of its typical covariance."""
        limits = self.limits._replace(deadline=deadline)
        flat = Run(self.steps, self.steps.start(), limits).advance().model
        (size, d), inverse = flat.means.shape, self.symmetries.inverses[0]
        root = self.steps.prior_root
        if root is None:
            root = typical_root(
                flat.covariances, self.steps.rows.n_rows * flat.weights, np.zeros(d)
            )
        # A fitted mixture gives its outliers components, so no row would teach a scale to be wide.
        has_reserve = self.n_scales >= 4 and limits.max_iter > 0
        scales, shares = _first_scales(self.n_scales - has_reserve, d)
        if has_reserve:
            scales, shares = np.append(scales, RESERVE), np.append(shares, 1e-3)
        model = Layers(
            [inverse @ flat.roots],
            [flat.means @ inverse.T],
            flat.weights,
            scales,
            np.tile(shares / shares.sum(), (size, 1)),
            self.symmetries,
            np.full(len(self.symmetries), 1 / len(self.symmetries)),
            Diagonals.identity(size, d),
        )
        return model, cholesky(inverse @ root @ root.T @ inverse.T)


def _first_scales(n_scales: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring scales overlap more, and so can lie further apart, in few dimensions."""
    places = np.linspace(-1, 1, n_scales) if n_scales > 1 else np.zeros(1)
    reach = min(1.8, (n_scales - 1) / 2 * min(0.7, 2.4 / np.sqrt(d)))
    return np.exp(reach * places), np.exp(-2 * places**2)
