"""The parameters of a flat mixture of Gaussians."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from deepmix._engine.moments import diagonals, group_by, outer
from deepmix._engine.posteriors import log_of
from deepmix._gaussians import Gaussians
from deepmix._models.covariance.types import COVARIANCE_TYPES, SINGULAR, CovarianceType


@dataclass(frozen=True)
class FlatModel:
    kind: CovarianceType
    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # this and the next in the shape of the kind
    factors: np.ndarray  # upper Cholesky factors of the precisions

    @classmethod
    def of(
        cls,
        kind: CovarianceType,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        **others: Any,
    ) -> Self:
        factors, precisions = _inverted(kind, covariances)
        model = cls(kind, weights, means, covariances, factors, **others)
        vars(model)["precisions"] = precisions
        return model

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.kind.square(self.factors)

    @cached_property
    def roots(self) -> np.ndarray:
        return self.kind.root(self.covariances)

    @cached_property
    def log_dets(self) -> np.ndarray:
        """Of each component's factor: minus half that of its covariance."""
        return np.log(diagonals(self.each(self.factors))).sum(axis=1)

    def with_covariances(self, covariances: np.ndarray) -> Self:
        return replace(self, covariances=covariances, factors=_inverted(self.kind, covariances)[0])

    def rescaled(self, factors: np.ndarray, shifts: np.ndarray) -> Self:
        """The model of ``factors * x + shifts``, as nearly as its type allows."""
        free = self.each(self.covariances)
        if not self.kind.spherical:
            free = free * outer(factors[None], self.kind.diagonal)
        moved = replace(self, means=self.means * factors + shifts)
        return moved.with_covariances(self.kind.constrain(free, self.weights))

    def unconstrained(self) -> Self:
        """The same density, of type "full" or "diag"."""
        covariances, factors = self.each(self.covariances), self.each(self.factors)
        kind = free_type(self.kind.diagonal)
        return replace(self, kind=kind, covariances=covariances, factors=factors)

    def each(self, stored: np.ndarray) -> np.ndarray:
        return self.kind.each(stored, *self.means.shape)

    def variances(self) -> np.ndarray:
        return diagonals(self.each(self.covariances))

    def whiten(self) -> np.ndarray:
        factors = self.each(self.factors)
        return factors if self.kind.diagonal else factors.mT

    def offsets(self) -> np.ndarray:
        """``log(weight) - log(det(covariance)) / 2`` of each component."""
        return log_of(self.weights) + self.log_dets

    def gaussians(self, names: tuple[str, ...] = ()) -> Gaussians:
        return Gaussians.listed(self.weights, self.means, self.each(self.covariances), names=names)

    def n_parameters(self, fixed: frozenset[str] = frozenset()) -> int:
        k, d = self.means.shape
        counts = {"weights": k - 1, "means": k * d, "covariances": self.kind.n_parameters(k, d)}
        return sum(count for name, count in counts.items() if name not in fixed)

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        labels = rng.choice(len(self.weights), n, p=self.weights / self.weights.sum())
        X, roots = self._standard_draws(labels, rng), self.each(self.roots)
        X = X * roots[labels] if self.kind.diagonal else apply_each(roots, labels, X)
        return X + self.means[labels], labels

    def _standard_draws(self, labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        return rng.standard_normal((len(labels), self.means.shape[1]))


def free_type(diagonal: bool) -> CovarianceType:
    return COVARIANCE_TYPES["diag" if diagonal else "full"]


def apply_each(matrices: np.ndarray, choices: np.ndarray, X: np.ndarray) -> np.ndarray:
    """``matrices[choices[i]] @ X[i]`` for each row."""
    out = np.empty_like(X)
    order, starts = group_by(choices, len(matrices))
    for choice in np.flatnonzero(np.diff(starts)):
        rows = order[starts[choice] : starts[choice + 1]]
        out[rows] = X[rows] @ np.ascontiguousarray(matrices[choice]).T  # to round as a saved one
    return out


def _inverted(kind: CovarianceType, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        return kind.invert(covariances)
    except np.linalg.LinAlgError:
        raise ValueError(SINGULAR) from None
