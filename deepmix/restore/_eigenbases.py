"""A prior's Gaussians over the pixels of a patch, diagonalised so that noise is cheap to add."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert
from scipy.special import gammaincinv

from deepmix._gaussians import Gaussians
from deepmix._pictures import LUMA
from deepmix.patches.internal import Geometry

MAX_VALUES = 2**26  # in the covariances of all the components
_STUDENT_SCALES = 12  # as many as the shipped prior has


@dataclass(frozen=True)
class Eigenbases:
    """The eigendecomposition of each path of some `Gaussians`, over a patch's ``n`` values.

    At scale ``j``, path ``p`` has the variance ``scales[p, j] * variances[p, i]`` along
    ``axes[p, i]``. The axes are orthonormal, widest first, and span the patches of mean 0.
    Component ``p * n_orders + t`` is path ``p``, for a patch whose values are in order ``t``.
    """

    axes: np.ndarray  # (n_paths, n - 1, n)
    variances: np.ndarray  # (n_paths, n - 1)
    means: np.ndarray  # (n_paths, n)
    scales: np.ndarray  # (n_paths, n_scales), squared
    weights: np.ndarray  # (n_paths, n_scales)
    orders: np.ndarray  # (n_orders, n): the permutations that undo the symmetries
    order_weights: np.ndarray  # (n_orders,), all above 0

    @classmethod
    def of(cls, gaussians: Gaussians, geometry: Geometry) -> "Eigenbases":
        """From a mixture over rows, for patches of this geometry. Colour may serve for grey."""
        trained = Geometry.of_width(gaussians.n_features)
        to_pixels = trained.basis()
        if trained != geometry:
            to_pixels = LUMA @ to_pixels.reshape(geometry.n_values, 3, -1)
            to_pixels -= to_pixels.mean(axis=0)
        maps = to_pixels[None] if gaussians.symmetries is None else to_pixels @ gaussians.symmetries

        max_paths = max(1, MAX_VALUES // (len(maps) * trained.n_values**2))
        paths = np.sort(np.argsort(-gaussians.weights, kind="stable")[:max_paths])
        if len(paths) < len(gaussians.weights):
            warnings.warn(
                f"The prior has {len(gaussians.weights):,} Gaussians, and only the heaviest "
                f"{max_paths:,} are used, with {gaussians.weights[paths].sum():.0%} of its weight.",
                stacklevel=2,
            )
        covariances = gaussians.covariances(paths, slice(None))
        if gaussians.diagonal:
            covariances = covariances[:, :, None] * np.eye(trained.width)
        scales, weights = _scales(gaussians, paths)

        orders = _orders(maps, to_pixels, geometry)
        if orders is None:  # Such symmetries change the eigenvalues, so each has paths of its own.
            scales = np.tile(scales, (len(maps), 1))
            weights = np.kron(gaussians.symmetry_weights[:, None], weights)
            orders = np.arange(geometry.n_values)[None]
            order_weights = np.ones(1)
        else:
            maps = to_pixels[None]
            order_weights = np.maximum(gaussians.symmetry_weights, 1e-30)
        to_helmert = helmert(geometry.n_values) @ maps[:, None]
        axes, variances = diagonalise(np.concatenate(to_helmert @ covariances @ to_helmert.mT))
        means = np.concatenate(gaussians.means[paths] @ maps.mT).astype(np.float32)
        return cls(axes, variances, means, scales, weights, orders, order_weights)

    @classmethod
    def centred(
        cls, axes: np.ndarray, variances: np.ndarray, scales: np.ndarray, weights: np.ndarray
    ) -> "Eigenbases":
        """With no means and no symmetries, and one set of scales for all."""
        n_paths, _, n = axes.shape
        means = np.zeros((n_paths, n), np.float32)
        scales = np.broadcast_to(scales, weights.shape)
        return cls(axes, variances, means, scales, weights, np.arange(n)[None], np.ones(1))

    @property
    def n_components(self) -> int:
        return len(self.axes) * len(self.orders)

    @cached_property
    def squared_axes(self) -> np.ndarray:
        return self.axes**2

    @property
    def contrast(self) -> float:
        """The root mean square of a patch's values, about their mean."""
        energies = self.scales * self.variances.sum(axis=1, keepdims=True)
        energies += np.square(self.means).sum(axis=1, keepdims=True)
        return float(np.sqrt(np.average(energies, weights=self.weights) / self.means.shape[1]))

    def permuted(self, values: np.ndarray) -> np.ndarray:
        """Vectors of each path, ``(n_paths, ..., n)``, as those of each component."""
        each = values[..., np.argsort(self.orders, axis=1)]
        return np.moveaxis(each, -2, 1).reshape(self.n_components, *values.shape[1:])

    def under_noise(
        self, noise: float, variances: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The precisions ``(n_paths, n_scales, n - 1)`` and log-constants, once noise is added.

        Up to a term that all share, the joint log-density of a patch, a path and a scale is
        ``constant - precisions @ coordinates**2 / 2``. ``variances`` replace the eigenvalues.
        """
        clean = self.variances if variances is None else variances
        total = np.multiply(self.scales[:, :, None], clean[:, None], dtype=np.float32, order="C")
        total += np.float32(noise**2)
        constants = np.log(self.weights) - 0.5 * np.log(total).sum(axis=2)
        return 1 / total, np.ascontiguousarray(constants, np.float32)


def diagonalise(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes over pixels, and their variances, from covariances in Helmert's basis."""
    variances, vectors = np.linalg.eigh(covariances)
    axes = vectors.mT[:, ::-1] @ helmert(covariances.shape[-1] + 1)
    return axes.astype(np.float32), np.maximum(variances[:, ::-1], 1e-20).astype(np.float32)


def _scales(gaussians: Gaussians, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared scales of each path, and their weights."""
    if gaussians.dof is None:
        scales, shares = gaussians.scales**2, gaussians.scale_weights
    else:  # A Student-t is a Gaussian whose variance has an inverse gamma distribution.
        half = np.minimum(gaussians.dof, 1e6)[:, None] / 2
        scales = half / gammaincinv(half, (np.arange(_STUDENT_SCALES) + 0.5) / _STUDENT_SCALES)
        shares = np.full(_STUDENT_SCALES, 1 / _STUDENT_SCALES)
    weights = gaussians.weights[:, None] * shares
    return np.broadcast_to(scales, weights.shape)[paths], np.maximum(weights[paths], 1e-30)


def _orders(maps: np.ndarray, to_pixels: np.ndarray, geometry: Geometry) -> np.ndarray | None:
    """The order of pixels that undoes each symmetry, if all are rotations and flips."""
    orders = geometry.permutations()
    same = np.array([[np.allclose(each[order], to_pixels) for order in orders] for each in maps])
    return orders[same.argmax(axis=1)] if same.any(axis=1).all() else None
