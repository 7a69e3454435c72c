"""The prior on covariances that every model shares. docs/model.md derives it.

Each covariance ``C`` is drawn towards a typical covariance ``T`` at a size ``c`` of its own, since
clusters and patches differ in spread by orders of magnitude. The penalty is the least, over ``c``,
of ``strength * (KL(cT || C) + KL(cT || T))``. So the prior lends a shape and merges nothing, and a
component needs more than ``strength`` rows to be much tighter than ``T``.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepmix._engine.moments import diagonals
from deepmix._models.covariance.types import SINGULAR, CovarianceType

_LEAST_STRENGTH = 2.0  # Enough that no component shrinks onto one or two rows.


@dataclass(frozen=True)
class CovariancePrior:
    strength: float  # in rows
    root: np.ndarray  # of T: a Cholesky factor (d, d), or the deviations (d,) of a diagonal one

    @cached_property
    def typical(self) -> np.ndarray:
        return self.root**2 if self.root.ndim == 1 else self.root @ self.root.T

    def sizes(self, whiten: np.ndarray, log_dets: np.ndarray) -> tuple[np.ndarray, float]:
        """The best ``c`` of each covariance, and the summed penalty at those.

        ``whiten`` holds the inverses of their roots, and ``log_dets`` the roots' log-determinants.
        """
        relative = whiten * self.root if self.root.ndim == 1 else whiten @ self.root
        relative = relative.reshape(len(whiten), -1)
        return self.sizes_at(np.vecdot(relative, relative), log_dets)

    def traces(self, precisions: np.ndarray) -> np.ndarray:
        """``trace(inv(C) @ T)`` of each covariance."""
        return precisions.reshape(len(precisions), -1) @ self.typical.ravel()

    def sizes_at(self, traces: np.ndarray, log_dets: np.ndarray) -> tuple[np.ndarray, float]:
        """`sizes`, from the `traces`."""
        d = len(self.root)
        sizes = 2 * d / (traces + d)
        return sizes, self.strength * float((log_dets - self._log_det - d * np.log(sizes)).sum())

    @cached_property
    def _log_det(self) -> float:
        return np.log(np.abs(self.root if self.root.ndim == 1 else self.root.diagonal())).sum()


def scaled_sizes(
    typical: np.ndarray, own: np.ndarray, counts: np.ndarray, strength: float
) -> np.ndarray:
    """The best ``c`` once each covariance ``C`` may be multiplied by a factor too. Under a strong
    prior, ``c`` and ``C`` alone would follow each other for many iterations.

    ``typical`` and ``own`` are ``trace(inv(C) @ M) / d``, where ``M`` is ``T`` and the scatter.
    """
    totals = counts + strength
    half = (own - (counts - strength) * typical) / (2 * totals)
    factors = half + np.sqrt(half**2 + own * typical / totals)
    return 2 * factors / (typical + factors)


def auto_strength(kind: CovarianceType, k: int, d: int, weight: float, row_weight: float) -> float:
    """Twice the columns where a covariance has no more rows than columns, and fading from there.

    ``weight`` is that of all rows, each of which counts as ``row_weight``.
    """
    n_parameters = kind.n_parameters(k, d)
    load = 0.0 if kind.diagonal else 2 * n_parameters / (d + 1) / (weight / row_weight)
    strength = row_weight * max(_LEAST_STRENGTH, 2 * d * min(1.0, load))
    return strength / k if n_parameters == kind.n_parameters(1, d) else strength


def rounding_share(strength: float, k: int, weight: float) -> float:
    """The share of each column's rounding variance that is a floor under a prior.

    Where a column is constant within clusters, the prior alone would give larger components
    taller spikes, and the largest would swallow the rest. A common floor evens them out.
    """
    return min(1.0, 2 * strength * k / weight)


def typical_root(covariances: np.ndarray, counts: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The root of a pooled covariance that the widest components do not dominate.

    It shrinks towards its diagonal by half a row a column, which keeps it sound in wide tables.
    """
    shares, variances = counts / counts.sum(), diagonals(covariances) + noise
    pooled = np.maximum(shares @ variances, 1e-300)
    log_sizes = np.log(np.maximum((variances / pooled).mean(axis=1), 1e-300))
    used = counts > min(1.5, 0.5 * counts.max())  # One row has no size.
    shares = shares * used / shares[used].sum()
    factors = shares * np.exp(np.minimum(shares @ log_sizes - log_sizes, 300))
    typical = np.tensordot(factors, covariances, axes=1)
    if typical.ndim == 1:
        return np.sqrt(np.maximum(typical + noise, 1e-300))
    spread, d = np.maximum(typical.diagonal() + noise, 1e-300), len(typical)
    typical *= counts.sum() / (counts.sum() + d / 2)
    np.fill_diagonal(typical, spread)
    return cholesky(typical)


def cholesky(covariances: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise ValueError(SINGULAR) from None
