"""The parameters of a Deep GMM, in the data's own units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deepmix._engine.posteriors import log_of
from deepmix._engine.symmetry import Symmetries
from deepmix._gaussians import Gaussians, Index
from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.flat.model import apply_each

RESERVE = 16.0  # A scale as wide as this is kept for outliers, and never narrows.


@dataclass(frozen=True)
class Layers:
    """Layer 0 is the top. A *lower path* is one node of each other layer, numbered in C order."""

    matrices: list[np.ndarray]  # (N_l, d, d)
    biases: list[np.ndarray]  # (N_l, d)
    weights: np.ndarray  # of shape sizes
    scales: np.ndarray  # (n_scales,)
    scale_weights: np.ndarray  # (N_0, n_scales)
    symmetries: Symmetries
    symmetry_weights: np.ndarray  # (n_symmetries,)
    diagonals: Diagonals  # If there is only one, it is the identity.

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.weights.shape

    @property
    def structure(self) -> tuple[int, ...]:
        """What growth changes."""
        return (len(self.diagonals), *self.sizes)

    @property
    def n_features(self) -> int:
        return int(self.biases[0].shape[1])

    @property
    def is_plain(self) -> bool:
        """Whether each path is one Gaussian: with no diagonals, scales or symmetries."""
        return len(self.diagonals) == 1 and self.scales.tolist() == [1] and self.symmetries.trivial

    def node_weights(self, layer: int) -> np.ndarray:
        return marginal(self.weights, layer)

    def scale_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """At scale ``s``, a distance ``m`` has the term ``intercepts[node, s] + slopes[s] * m``."""
        slopes = -0.5 / self.scales**2
        intercepts = log_of(self.scale_weights) - self.n_features * np.log(self.scales)
        return slopes, intercepts

    @cached_property
    def lower_matrices(self) -> np.ndarray:
        """The product of each lower path's matrices."""
        d = self.n_features
        products = np.eye(d)[None]
        for A in self.matrices[1:]:
            products = (A @ products[:, None]).reshape(-1, d, d)
        return products

    @cached_property
    def inverses(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the top matrices, and of the lower paths'."""
        return np.linalg.inv(self.matrices[0]), np.linalg.inv(self.lower_matrices)

    @cached_property
    def top_log_dets(self) -> np.ndarray:
        return np.linalg.slogdet(self.matrices[0])[1]

    @cached_property
    def path_means(self) -> np.ndarray:
        """``(n_paths, d)``."""
        means = self.biases[0]
        for A, b in zip(self.matrices[1:], self.biases[1:], strict=True):
            means = ((means @ A.mT).swapaxes(0, 1) + b).reshape(-1, self.n_features)
        return means

    def path_roots(self) -> np.ndarray:
        """The product of each path's matrices, ``(n_paths, d, d)``."""
        d = self.n_features
        return (self.lower_matrices.reshape(-1, d) @ self.matrices[0]).reshape(-1, d, d)

    def path_variances(self) -> np.ndarray:
        roots = self.path_roots()
        return np.einsum("pij,pij->pi", roots, roots)

    def n_parameters(self) -> int:
        """With one diagonal, a top matrix counts as a covariance: only its square matters."""
        (top, *lower), d, extra = self.sizes, self.n_features, len(self.diagonals) - 1
        matrix = d * d if extra else d * (d + 1) // 2
        maps = top * (matrix + d + extra * (2 * d + 1)) + sum(lower) * (d * d + d)
        scales = (top + 1) * (len(self.scales) - 1)
        return maps + self.weights.size - 1 + scales + len(self.symmetries) - 1

    def rescaled(self, factors: np.ndarray, shifts: np.ndarray) -> "Layers":
        """The model of ``factors * x + shifts``, if there are no symmetries."""
        top, *lower = (factors[:, None] * A for A in self.matrices)
        matrices = [top, *(A / factors for A in lower)]
        biases = [factors * b + shifts for b in self.biases]
        biases[1:] = [b - A @ shifts for A, b in zip(matrices[1:], biases[1:], strict=True)]
        return replace(self, matrices=matrices, biases=biases)

    def standardised(self) -> "Layers":
        """The same model, where the logs and the biases of each node's diagonals average 0."""
        old = self.diagonals
        factors = np.exp(old.weights[:, None] @ np.log(old.deviations))
        shifts = old.weights[:, None] @ old.biases
        diagonals = Diagonals(
            old.deviations / factors, (old.biases - shifts) / factors, old.weights
        )
        A, b = self.matrices[0], self.biases[0]
        matrices = [A * factors, *self.matrices[1:]]
        biases = [b + (A @ shifts.mT)[:, :, 0], *self.biases[1:]]
        return replace(self, matrices=matrices, biases=biases, diagonals=diagonals)

    def gaussians(self, names: tuple[str, ...] = ()) -> Gaussians:
        """One for each path and diagonal, in C order."""
        lower, diagonals, d = self.lower_matrices, self.diagonals, self.n_features
        shape = (self.sizes[0], len(lower), len(diagonals))
        weights = self.weights.reshape(*shape[:2], 1) * diagonals.weights[:, None]
        shifts = (diagonals.biases @ self.matrices[0].mT)[:, None] @ lower.mT
        means = self.path_means.reshape(*shape[:2], 1, d) + shifts

        def covariances(chosen: Index, columns: Index) -> np.ndarray:
            tops, below, own = np.unravel_index(np.arange(weights.size)[chosen], shape)
            roots = lower[:, columns][below] @ self.matrices[0][tops]
            roots *= diagonals.deviations[tops, own, None]
            return roots @ roots.mT

        return Gaussians(
            weights.ravel(),
            means.reshape(-1, d),
            covariances,
            scales=self.scales,
            scale_weights=np.repeat(self.scale_weights, len(lower) * len(diagonals), axis=0),
            symmetries=None if self.symmetries.trivial else self.symmetries.matrices,
            symmetry_weights=self.symmetry_weights,
            names=names,
        )

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and the number of each one's path."""
        paths = rng.choice(self.weights.size, n, p=self.weights.ravel())
        nodes = np.unravel_index(paths, self.sizes)
        scales = self.scales[_draw(self.scale_weights, nodes[0], rng)]
        X = rng.standard_normal((n, self.n_features)) * scales[:, None]
        if len(self.diagonals) > 1:
            own = nodes[0], _draw(self.diagonals.weights, nodes[0], rng)
            X = self.diagonals.deviations[own] * X + self.diagonals.biases[own]
        for A, b, chosen in zip(self.matrices, self.biases, nodes, strict=True):
            X = apply_each(A, chosen, X) + b.take(chosen, axis=0)
        symmetry = rng.choice(len(self.symmetries), n, p=self.symmetry_weights)
        turns = self.symmetries
        return X if turns.trivial else apply_each(turns.matrices, symmetry, X), paths


def _draw(weights: np.ndarray, nodes: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """A choice for each of the ``nodes``, by its own row of ``weights``."""
    draws = rng.uniform(size=len(nodes))
    choices = np.zeros(len(nodes), np.intp)
    for edges in np.cumsum(weights, axis=1).T[:-1]:
        choices += draws > edges[nodes]
    return choices


def marginal(values: np.ndarray, axis: int) -> np.ndarray:
    """The sum over every other axis."""
    return values.sum(axis=tuple(other for other in range(values.ndim) if other != axis))
