"""A prior's Gaussians over the pixels of a patch, diagonalised so that noise is cheap to add."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert
from scipy.special import gammaincinv

from deepmix._gaussians import Gaussians
from deepmix._pictures import LUMA
from deepmix.patches.internal import Geometry

MAX_VALUES = 2**26  # in the covariances of all the components
_STUDENT_SCALES = 12


@dataclass(frozen=True)
class Components:
    """Component ``p * n_orders + t`` is path ``p``, for a patch whose values are in order ``t``.

    At scale ``j`` it has the variance ``scales[p, j] * variances[p, i]`` along ``axes[p, i]``.
    The axes are orthonormal, widest first, and span the patches of mean 0.
    """

    axes: np.ndarray  # (n_paths, n - 1, n)
    variances: np.ndarray  # (n_paths, n - 1)
    means: np.ndarray  # (n_paths, n)
    scales: np.ndarray  # (n_paths, n_scales), squared
    weights: np.ndarray  # (n_paths, n_scales)
    orders: np.ndarray  # (n_orders, n)
    order_weights: np.ndarray  # (n_orders,)

    @classmethod
    def centred(
        cls, axes: np.ndarray, variances: np.ndarray, scales: np.ndarray, weights: np.ndarray
    ) -> "Components":
        """With no means and no symmetries, and one set of scales for all."""
        count, _, n = axes.shape
        means, orders = np.zeros((count, n), np.float32), np.arange(n)[None]
        scales = np.broadcast_to(scales, weights.shape)
        return cls(axes, variances, means, scales, weights, orders, np.ones(1))

    def __len__(self) -> int:
        return len(self.axes) * len(self.orders)

    @property
    def contrast(self) -> float:
        """The root mean square of a patch's values, about their mean."""
        energies = self.scales * self.variances.sum(axis=1, keepdims=True)
        energies += np.square(self.means).sum(axis=1, keepdims=True)
        return float(np.sqrt(np.average(energies, weights=self.weights) / self.means.shape[1]))

    def turned(self, values: np.ndarray) -> np.ndarray:
        """Vectors of each path, ``(n_paths, ..., n)``, as those of each component."""
        each = values[..., np.argsort(self.orders, axis=1)]
        return np.moveaxis(each, -2, 1).reshape(len(self), *values.shape[1:])

    def noisy(self, noise: float, variances: np.ndarray | None = None) -> np.ndarray:
        """The variances at each scale once noise is added, ``(n_paths, n_scales, n - 1)``."""
        clean = self.variances if variances is None else variances
        total = np.multiply(self.scales[:, :, None], clean[:, None], dtype=np.float32, order="C")
        total += np.float32(noise**2)
        return total


def components_of(gaussians: Gaussians, geometry: Geometry) -> Components:
    """A mixture over rows, for patches of this geometry. A colour one may serve for grey."""
    trained = Geometry.of_width(gaussians.n_features)
    lift = trained.basis()
    if trained != geometry:
        lift = LUMA @ lift.reshape(geometry.n_values, 3, -1)
        lift -= lift.mean(axis=0)
    lifts = lift[None] if gaussians.symmetries is None else lift @ gaussians.symmetries
    most = max(1, MAX_VALUES // (len(lifts) * trained.n_values**2))
    paths = np.sort(np.argsort(-gaussians.weights, kind="stable")[:most])
    covariances = gaussians.covariances(paths, slice(None))
    if gaussians.diagonal:
        covariances = covariances[:, :, None] * np.eye(trained.width)
    scales, weights = _scales(gaussians, paths)
    orders, order_weights = _orders(lifts, lift, geometry), gaussians.symmetry_weights
    if orders is None:  # Such symmetries change the eigenvalues, so each makes paths of its own.
        scales, weights = np.tile(scales, (len(lifts), 1)), np.kron(order_weights[:, None], weights)
        orders, order_weights = np.arange(geometry.n_values)[None], np.ones(1)
    else:
        lifts = lift[None]
    plain = helmert(geometry.n_values) @ lifts[:, None]
    axes, variances = diagonalise(np.concatenate(plain @ covariances @ plain.mT))
    means = np.concatenate(gaussians.means[paths] @ lifts.mT).astype(np.float32)
    return Components(axes, variances, means, scales, weights, orders, order_weights)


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


def _orders(lifts: np.ndarray, lift: np.ndarray, geometry: Geometry) -> np.ndarray | None:
    """The order of pixels that undoes each symmetry, if all are rotations and flips."""
    turns = geometry.permutations()
    same = np.array([[np.allclose(each[turn], lift) for turn in turns] for each in lifts])
    return turns[same.argmax(axis=1)] if same.any(axis=1).all() else None
