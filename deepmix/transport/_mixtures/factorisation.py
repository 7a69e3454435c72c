"""The factorisation of a mixture's Gaussians that transport works on, and its checks.

A *site* is a path under one symmetry. It has a mean and a *shape*, which is its covariance scaled
to a trace of 1. A *component* is a site at one scale, with a weight and a *radius*, the root of its
trace. A flat mixture has one site for each component.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from deepmix._frames import note_labels, titles_of
from deepmix._gaussians import Gaussians, gaussians_of
from deepmix._spans import spans
from deepmix.transport._checks import Floats, Integers, check_weights, column_order, exact_total

if TYPE_CHECKING:
    from deepmix.mixture import GaussianMixture

MAX_VALUES = 2**28  # of full covariances that are held at once: 2 GiB
MAX_WORK = 2**38  # of decomposing each of them once
_ROUNDING = 1e-5  # of a covariance's largest entry: what one fitted in float32 may be off by


def decomposition_work(d: int) -> int:
    """Multiply-adds, in order of size, to decompose a ``(d, d)`` matrix. The 8 is for overheads."""
    return (d + 8) ** 3


def check_size(count: int, d: int, name: str) -> None:
    """Refuse full covariances that are too many or too wide to store and decompose."""
    most = min(MAX_VALUES // d**2, MAX_WORK // decomposition_work(d))
    if count > most:
        raise ValueError(
            f"{name} needs {count:,} full covariance(s) of {d:,} columns, and at that width the "
            f"limit is {most:,}. Use fewer columns or components. To compare such models, use "
            'js_divergence, kl_divergence or method="wmd", which need no full covariance.'
        )


@dataclass(frozen=True)
class Factorisation:
    """Site ``path * n_symmetries + symmetry`` has a row in each of the first four arrays."""

    weights: Floats  # (n_sites, n_scales)
    radii: Floats  # (n_sites, n_scales)
    means: Floats  # (n_sites, d)
    norms: Floats  # (n_sites,), what its root is divided by to give its shape's
    # A path's covariance is root @ root.T: (n_paths, d, d), or diagonals. One alone is shared.
    roots: Floats
    n_symmetries: int = 1
    symmetries: Floats | None = None
    dof: Floats | None = None  # (n_sites,). The radii are those of the covariances even so.

    @classmethod
    def of(cls, gaussians: Gaussians) -> "Factorisation":
        return ModelReader(gaussians, "the result").read()

    @classmethod
    def points(cls, weights: Floats, means: Floats, n_symmetries: int = 1) -> "Factorisation":
        """Components with no spread."""
        no_root = np.zeros((1, means.shape[1]))
        return cls(weights, 0 * weights, means, np.ones(len(means)), no_root, n_symmetries)

    @property
    def n_features(self) -> int:
        return int(self.means.shape[1])

    @property
    def diagonal(self) -> bool:
        return self.roots.ndim == 2

    @property
    def n_shapes(self) -> int:
        """Site ``i`` has the shape of site ``i % n_shapes``."""
        return len(self.roots) * (1 if self.symmetries is None else self.n_symmetries)

    def shape_roots(self, sites: Integers) -> Floats:
        """A root of each site's shape, ``(n, d, d)``."""
        paths, symmetries = np.divmod(sites % self.n_shapes, self.n_symmetries)
        roots = self.roots[paths]
        if self.diagonal:
            roots = roots[:, :, None] * np.eye(self.n_features)
        if self.symmetries is not None:
            roots = self.symmetries[symmetries] @ roots
        return roots / self.norms[sites, None, None]

    def component_roots(self, sites: Integers, scales: Integers) -> Floats:
        """A root of each component's covariance, ``(n, d, d)``."""
        return self.shape_roots(sites) * self.radii[sites, scales, None, None]

    def gaussians(self, sites: Integers, scales: Integers) -> Gaussians:
        """These components, with full covariances."""
        roots = self.component_roots(sites, scales)
        return Gaussians.listed(self.weights[sites, scales], self.means[sites], roots @ roots.mT)

    def shape_diagonals(self, sites: Integers) -> Floats:
        """The diagonals of `shape_roots`, for a diagonal mixture."""
        return self.roots[sites % self.n_shapes] / self.norms[sites, None]

    def number(self, sites: Integers, scales: Integers) -> Integers:
        """The public number of each component: by path, then scale, then symmetry."""
        paths, symmetries = np.divmod(sites, self.n_symmetries)
        return (paths * self.weights.shape[1] + scales) * self.n_symmetries + symmetries

    def locate(self, numbers: Integers) -> tuple[Integers, Integers]:
        """The site and the scale of each component."""
        rest, symmetries = np.divmod(numbers, self.n_symmetries)
        paths, scales = np.divmod(rest, self.weights.shape[1])
        return paths * self.n_symmetries + symmetries, scales

    def listed(self) -> tuple[Integers, Floats, Floats]:
        """The site, weight and radius of every component, in the public order."""
        places = self.locate(np.arange(self.weights.size))
        return places[0], self.weights[places], self.radii[places]

    def column_moments(self) -> tuple[Floats, Floats]:
        """The mean and the variance of each column, under the whole mixture."""
        weights = self.weights.sum(axis=1)
        centre = weights @ self.means
        factors = (self.weights * self.radii**2).sum(axis=1) / self.norms**2
        by_shape = factors.reshape(-1, self.n_shapes).sum(axis=0)
        turns = self.symmetries
        roots = (root if turns is None else turns @ root for root in self.roots)
        squares = np.vstack([root**2 if self.diagonal else (root**2).sum(-1) for root in roots])
        return centre, weights @ (self.means - centre) ** 2 + by_shape @ squares

    def equals(self, other: "Factorisation") -> bool:
        mine, theirs = vars(self).values(), vars(other).values()
        return all(np.array_equal(a, b) for a, b in zip(mine, theirs, strict=True))


@dataclass(frozen=True)
class ModelReader:
    """A model's Gaussians, its name in errors, and the order to read its columns in."""

    gaussians: Gaussians
    name: str
    order: list[int] | None = None

    def read(self, *, spread: bool = True) -> Factorisation:
        """Without ``spread``, the covariances are left unread and count as zero."""
        model, name = self.gaussians, self.name
        if not np.abs(model.means).max() < 1e150:
            raise ValueError(f"{name}.means_ holds NaN or a number past 1e150. Fit it again.")
        by_path = check_weights(model.weights, f"{name}.weights_")
        by_path = by_path / exact_total(by_path)
        by_scale = by_path[:, None] * model.scale_weights
        weights = by_scale[:, None] * model.symmetry_weights[:, None]
        weights = weights.reshape(-1, len(model.scales))

        n_symmetries = len(model.symmetry_weights)
        columns = slice(None) if self.order is None else np.array(self.order)
        if model.symmetries is None:
            symmetries = None
            means = model.means[:, columns]
        else:
            symmetries = model.symmetries[:, columns]
            means = np.einsum("sij,pj->psi", symmetries, model.means).reshape(len(weights), -1)
            columns = slice(None)  # The symmetries now put the columns in order.
        if not spread:
            return Factorisation.points(weights, means, n_symmetries)

        roots = self._roots(columns)
        norms = np.resize(_norms(roots, symmetries), len(means))
        radii = (norms * self._tails().repeat(n_symmetries))[:, None] * model.scales
        norms[norms == 0] = 1
        dof = None if model.dof is None else model.dof.repeat(n_symmetries)
        return Factorisation(weights, radii, means, norms, roots, n_symmetries, symmetries, dof)

    def _roots(self, columns: Integers | slice) -> Floats:
        model, label = self.gaussians, f"{self.name}.covariances_"
        k, d = model.means.shape
        if not model.diagonal:
            check_size(k, d, self.name)
        roots = np.empty((k, d) if model.diagonal else (k, d, d))
        for part in spans(k, roots[0].size):
            covariances = np.asarray(model.covariances(part, columns), np.float64)
            if not np.abs(covariances).max() < 1e300:
                raise ValueError(f"{label} must be finite, and under 1e300.")
            if not model.diagonal:
                roots[part] = [
                    _root(c, f"{label}[{i}]") for i, c in enumerate(covariances, part.start)
                ]
            elif covariances.min() < 0:
                raise ValueError(f"{label} holds a negative variance.")
            else:
                roots[part] = np.sqrt(covariances)
        return roots[:1].copy() if all(np.array_equal(r, roots[0]) for r in roots) else roots

    def _tails(self) -> Floats:
        """How much wider than its shape matrix each path's covariance is, in deviations."""
        dof = self.gaussians.dof
        if dof is None:
            return np.ones(len(self.gaussians.weights))
        if not dof.min() > 2:
            raise ValueError(
                f"Component {dof.argmin()} of {self.name} has {dof.min():.3g} degrees of freedom. "
                'At 2 or fewer it has no covariance. Compare by method="wmd", which needs only the '
                "means, or by js_divergence."
            )
        return 1 / np.sqrt(1 - 2 / dof)


def readers_of(models: Mapping[str, Any]) -> tuple[list[ModelReader], tuple[str, ...]]:
    """Line up the columns of models, by name where they have names. Returns those names too."""
    views = {name: gaussians_of(model, name) for name, model in models.items()}
    labels = {label for view in views.values() for label in view.names}
    for name, view in views.items():  # Beside other names, pandas' default ones are positions.
        if not titles_of(view.names) and set(view.names) < labels:
            views[name] = replace(view, names=())
    first = next(iter(views), "")
    named = next((name for name, view in views.items() if view.names), None)
    names = views[named].names if named else ()
    readers = []
    for name, view in views.items():
        if view.n_features != views[first].n_features:
            raise ValueError(
                f"{first} has {views[first].n_features} features and {name} has {view.n_features}. "
                "Mixtures can be compared only over the same columns."
            )
        reordered = bool(view.names) and view.names != names
        order = column_order(names, view.names) if reordered else None
        if reordered and order is None:
            raise ValueError(
                f"The columns of {named} and {name} differ: {list(names)} and {list(view.names)}. "
                "Fit both to the same columns, or to plain arrays to match them by position."
            )
        readers.append(ModelReader(view, name, order))
    return readers, names


def to_estimator(gaussians: Gaussians, names: tuple[str, ...]) -> "GaussianMixture":
    """A fitted mixture of Gaussians with full covariances, over columns of these names."""
    from deepmix.mixture import GaussianMixture

    weights, means, covariances = gaussians.flatten()
    symmetric = (covariances + covariances.mT) / 2
    model = GaussianMixture.from_parameters(weights / weights.sum(), means, symmetric)
    note_labels(model, names)
    return model


def _norms(roots: Floats, symmetries: Floats | None) -> Floats:
    if symmetries is None:
        return np.linalg.norm(roots.reshape(len(roots), -1), axis=1)
    return np.concatenate([np.linalg.norm(symmetries @ root, axis=(1, 2)) for root in roots])


def _root(covariance: Floats, name: str) -> Floats:
    """A root of a covariance, which may be singular."""
    tolerance = _ROUNDING * np.abs(covariance).max()
    if np.abs(covariance - covariance.T).max() > tolerance:
        raise ValueError(f"{name} is not symmetric, so it is not a covariance.")
    try:
        return np.asarray(np.linalg.cholesky(covariance), dtype=np.float64)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariance)
    if values[0] < -tolerance:
        raise ValueError(f"{name} has the eigenvalue {values[0]:.3g}, so it is not a covariance.")
    values[values < 4e-16 * values[-1]] = 0  # the root would magnify this noise to 1e-8
    return vectors * np.sqrt(values)
