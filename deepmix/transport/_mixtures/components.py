"""A fitted mixture as transport reads it: checked, and with its structure kept.

A *site* is a path under one symmetry. It has a mean and a *shape*, which is its covariance scaled
to a trace of 1. A *component* is a site at one scale, with a weight and a *radius*, the root of its
trace. A flat mixture has one site for each component.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix._gaussians import Gaussians, gaussians_of
from deepmix.transport._checks import Floats, Integers, check_weights, column_order
from deepmix.transport._costs import row_slices

MAX_VALUES = 2**28  # of the covariances of a model's paths: 2 GiB
_ROUNDING = 1e-5  # of a covariance's largest entry: what one fitted in float32 may be off by


@dataclass(frozen=True)
class Components:
    """Site ``path * n_symmetries + symmetry`` has a row in each of the first four arrays."""

    weights: Floats  # (n_sites, n_scales)
    radii: Floats  # (n_sites, n_scales)
    means: Floats  # (n_sites, d)
    norms: Floats  # (n_sites,), what its root is divided by to give its shape's
    # R for each path's covariance R.T @ R: (n_paths, d, d), or its diagonal. One alone is shared.
    roots: Floats
    n_symmetries: int = 1
    symmetries: Floats | None = None
    dof: Floats | None = None  # (n_sites,). The radii are those of the covariances even so.

    @classmethod
    def points(cls, weights: Floats, means: Floats, n_symmetries: int = 1) -> "Components":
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
        """Matrices R, ``(n, d, d)``, with ``R.T @ R`` the shape of each site."""
        paths, turns = np.divmod(sites % self.n_shapes, self.n_symmetries)
        roots = self.roots[paths]
        if self.diagonal:
            roots = roots[:, :, None] * np.eye(self.n_features)
        if self.symmetries is not None:
            roots = roots @ self.symmetries[turns].mT
        return roots / self.norms[sites, None, None]

    def shape_diagonals(self, sites: Integers) -> Floats:
        """The diagonals of `shape_roots`, for a diagonal mixture."""
        return self.roots[sites % self.n_shapes] / self.norms[sites, None]

    def number(self, sites: Integers, scales: Integers) -> Integers:
        """The public number of each component: by path, then scale, then symmetry."""
        paths, turns = np.divmod(sites, self.n_symmetries)
        return (paths * self.weights.shape[1] + scales) * self.n_symmetries + turns

    def locate(self, numbers: Integers) -> tuple[Integers, Integers]:
        """The site and the scale of each component."""
        rest, turns = np.divmod(numbers, self.n_symmetries)
        paths, scales = np.divmod(rest, self.weights.shape[1])
        return paths * self.n_symmetries + turns, scales

    def listed(self) -> tuple[Integers, Floats, Floats]:
        """The site, weight and radius of every component, in the public order."""
        places = self.locate(np.arange(self.weights.size))
        return places[0], self.weights[places], self.radii[places]

    def equals(self, other: "Components") -> bool:
        mine, theirs = vars(self).values(), vars(other).values()
        return all(np.array_equal(a, b) for a, b in zip(mine, theirs, strict=True))


@dataclass(frozen=True)
class Source:
    """A model's Gaussians, its name in errors, and the order to read its columns in."""

    gaussians: Gaussians
    name: str
    order: list[int] | None = None

    def read(self, *, spread: bool = True) -> Components:
        """Without ``spread``, the covariances are left unread and count as zero."""
        model, name = self.gaussians, self.name
        if not np.abs(model.means).max() < 1e150:
            raise ValueError(f"{name}.means_ holds NaN or a number past 1e150. Fit it again.")
        paths = check_weights(model.weights, f"{name}.weights_")
        by_scale = (paths / math.fsum(paths.tolist()))[:, None] * model.scale_weights
        weights = by_scale[:, None] * model.symmetry_weights[:, None]
        columns = slice(None) if self.order is None else np.array(self.order)
        turns = None if model.symmetries is None else model.symmetries[:, columns]
        means, n_turns = model.means[:, columns], len(model.symmetry_weights)
        if turns is not None:
            means = np.einsum("sij,pj->psi", turns, model.means).reshape(-1, model.n_features)
        weights = weights.reshape(len(means), -1)
        if not spread:
            return Components.points(weights, means, n_turns)
        roots = self._roots(columns if turns is None else slice(None))
        norms = np.resize(_norms(roots, turns), len(means))
        dof = None if model.dof is None else model.dof.repeat(n_turns)
        radii = (norms * self._tails().repeat(n_turns))[:, None] * model.scales
        return Components(
            weights, radii, means, np.where(norms, norms, 1), roots, n_turns, turns, dof
        )

    def _roots(self, columns: Integers | slice) -> Floats:
        model, label = self.gaussians, f"{self.name}.covariances_"
        k, d = model.means.shape
        each = d if model.diagonal else d * d
        if k * each > MAX_VALUES:
            raise ValueError(
                f"The covariances of {self.name} would hold {k * each:,} numbers, and the limit is "
                f"{MAX_VALUES:,}. Fit fewer columns or components, or use js_divergence."
            )
        roots = np.empty((k, d) if model.diagonal else (k, d, d))
        for part in row_slices(k, each):
            covariances = np.asarray(model.covariances(part, columns), np.float64)
            if not np.abs(covariances).max() < 1e300:
                raise ValueError(f"{label} must be finite, and under 1e300.")
            if not model.diagonal:
                roots[part] = [
                    _factor(c, f"{label}[{i}]") for i, c in enumerate(covariances, part.start)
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


def sources_of(models: Mapping[str, Any]) -> tuple[list[Source], tuple[str, ...]]:
    """Line up the columns of models, by name where they have names. Returns those names too."""
    views = {name: gaussians_of(model, name) for name, model in models.items()}
    first = next(iter(views), "")
    named = next((name for name, view in views.items() if view.names), None)
    names = views[named].names if named else ()
    sources = []
    for name, view in views.items():
        if view.n_features != views[first].n_features:
            raise ValueError(
                f"{first} has {views[first].n_features} features and {name} has {view.n_features}. "
                "Mixtures can be compared only over the same columns."
            )
        order = None
        if view.names and view.names != names and not (order := column_order(names, view.names)):
            raise ValueError(
                f"The columns of {named} and {name} differ: {list(names)} and {list(view.names)}. "
                "Fit both to the same columns, or to plain arrays to match them by position."
            )
        sources.append(Source(view, name, order))
    return sources, names


def _norms(roots: Floats, symmetries: Floats | None) -> Floats:
    if symmetries is None:
        return np.linalg.norm(roots.reshape(len(roots), -1), axis=1)
    return np.concatenate([np.linalg.norm(root @ symmetries.mT, axis=(1, 2)) for root in roots])


def _factor(covariance: Floats, name: str) -> Floats:
    """A matrix R with ``R.T @ R`` equal to a covariance, which may be singular."""
    tolerance = _ROUNDING * np.abs(covariance).max()
    if np.abs(covariance - covariance.T).max() > tolerance:
        raise ValueError(f"{name} is not symmetric, so it is not a covariance.")
    try:
        return np.asarray(np.linalg.cholesky(covariance).T, dtype=np.float64)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariance)
    if values[0] < -tolerance:
        raise ValueError(f"{name} has the eigenvalue {values[0]:.3g}, so it is not a covariance.")
    values[values < 4e-16 * values[-1]] = 0  # the root would magnify this noise to 1e-8
    return (vectors * np.sqrt(values)).T
