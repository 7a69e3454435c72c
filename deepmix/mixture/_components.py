"""The parameters of a flat mixture, Gaussian or Student-t."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from deepmix.mixture._covariance import SINGULAR, CovarianceType
from deepmix.mixture._moments import diagonals
from deepmix.mixture._softmax import log_of


@dataclass(frozen=True)
class Components:
    kind: CovarianceType
    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    covariances: np.ndarray  # this and the next two in the shape of the kind
    roots: np.ndarray
    factors: np.ndarray  # of the precisions
    dof: np.ndarray | None  # (k,) for Student-t components

    @classmethod
    def of(
        cls,
        kind: CovarianceType,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        dof: np.ndarray | None = None,
    ) -> "Components":
        try:
            roots = kind.root(covariances)
        except np.linalg.LinAlgError:
            raise ValueError(SINGULAR) from None
        return cls(kind, weights, means, covariances, roots, kind.inverse_root(roots), dof)

    def each(self, stored: np.ndarray) -> np.ndarray:
        return self.kind.each(stored, *self.means.shape)

    def whiten(self) -> np.ndarray:
        factors = self.each(self.factors)
        return factors if self.kind.diagonal else factors.mT

    def offsets(self) -> np.ndarray:
        """The log of each component's weight times its density at its mean."""
        d = self.means.shape[1]
        offsets = log_of(self.weights) + np.log(diagonals(self.each(self.factors))).sum(axis=1)
        if self.dof is None:
            return offsets - d / 2 * np.log(2 * np.pi)
        constants = gammaln((self.dof + d) / 2) - gammaln(self.dof / 2)
        return offsets + constants - d / 2 * np.log(self.dof * np.pi)

    def n_parameters(self) -> int:
        k, d = self.means.shape
        return k - 1 + k * d + self.kind.n_parameters(k, d) + (0 if self.dof is None else k)

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        labels = rng.choice(len(self.weights), n, p=self.weights / self.weights.sum())
        X = rng.standard_normal((n, self.means.shape[1]))
        if self.dof is not None:
            X *= np.sqrt(self.dof[labels] / rng.chisquare(self.dof[labels]))[:, None]
        roots = self.each(self.roots)
        X = X * roots[labels] if self.kind.diagonal else apply_each(roots, labels, X)
        return X + self.means[labels], labels


def apply_each(matrices: np.ndarray, choices: np.ndarray, X: np.ndarray) -> np.ndarray:
    """``matrices[choices[i]] @ X[i]`` for each row."""
    out = np.empty_like(X)
    order = np.argsort(choices, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(choices[order])) + 1):
        if len(rows):
            out[rows] = X[rows] @ matrices[choices[rows[0]]].T
    return out
