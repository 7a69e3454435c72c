"""The sample of the rows from which a fit starts, and the moments of its parts."""

import math
from typing import NamedTuple

import numpy as np

from deepmix._engine.moments import Moments, diagonals, listed_moments, weighted_moments
from deepmix._engine.rows import Block


class Sample(NamedTuple):
    X: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, block: Block, k: int) -> "Sample":
        """The complete rows, if there are enough for ``k`` components, and else all of them."""
        X = block.X
        weights = np.ones(len(X)) if block.weights is None else block.weights
        if block.complete:
            return cls(X, weights)
        missing = np.isnan(X)
        if missing.all(axis=0).any():
            raise ValueError(
                f"Column(s) {np.flatnonzero(missing.all(axis=0)).tolist()} hold only NaN in the "
                f"{len(X)} rows drawn to start the fit. Drop those columns."
            )
        complete = ~missing.any(axis=1)
        if complete.sum() >= max(min(len(X) / 4, 100 * k), k * (X.shape[1] + 2)):
            return cls(X[complete], weights[complete])
        return cls(X, weights)

    @property
    def complete(self) -> bool:
        return not math.isnan(np.vdot(self.X, self.X))

    def filled(self) -> np.ndarray:
        """The rows, with its column's mean for each NaN."""
        if self.complete:
            return self.X
        return np.where(np.isnan(self.X), np.nanmean(self.X, axis=0), self.X)

    def moments(self, posteriors: np.ndarray, diagonal: bool) -> Moments:
        """Those of each component, under ``posteriors (k, n)``.

        A missing value has the mean and the variance of its component's known values.
        """
        weights = posteriors * self.weights
        if self.complete:
            return weighted_moments(self.X, weights, diagonal)
        known, filled = ~np.isnan(self.X), self.filled()
        moments = Moments.zeros(len(weights), filled.shape[1], diagonal)
        for j in np.flatnonzero(weights.any(axis=1)):
            counted = weights[j, :, None] * np.maximum(known, 1e-9)
            means = np.average(filled, axis=0, weights=counted)
            own = weighted_moments(np.where(known, filled, means), weights[j, None], diagonal)
            diagonals(own.scatter)[...] *= own.weights / counted.sum(axis=0)
            moments.weights[j] = own.weights[0]
            moments.means[j] = own.means[0]
            moments.scatter[j] = own.scatter[0]
        return moments

    def label_moments(self, labels: np.ndarray, k: int, diagonal: bool) -> Moments:
        """Those of each part of a partition, in bounded memory."""
        if not self.complete:
            return self.moments(one_hot(labels, k), diagonal)
        X = np.ascontiguousarray(self.X)
        return listed_moments(X, np.arange(len(X)), labels, self.weights, k, diagonal)


class Start:
    """The posteriors ``(k, n)`` of a sample's rows, which several kinds of mixture start from."""

    def __init__(self, sample: Sample, posteriors: np.ndarray) -> None:
        self.sample, self.posteriors = sample, posteriors
        self._moments: dict[bool, Moments] = {}

    def moments(self, diagonal: bool) -> Moments:
        if diagonal not in self._moments:
            self._moments[diagonal] = self.sample.moments(self.posteriors, diagonal)
        return self._moments[diagonal]


def sample_size(k: int, d: int) -> int:
    """Rows enough to start ``k`` components; at most 32 MB, unless that is under 4 rows each."""
    return max(4 * k, min(max(20_000, k * max(50, 8 * d)), 2**22 // d))


def one_hot(labels: np.ndarray, k: int) -> np.ndarray:
    """Labels as posteriors ``(k, n)``."""
    return 1.0 * (labels == np.arange(k)[:, None])


def standardised(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows at a mean of 0 and a variance of 1, and the centre and scale of each column."""
    shares, Z = weights / weights.sum(), X - X[0]
    shift = shares @ Z
    Z -= shift
    scale = np.sqrt(np.einsum("n,ni,ni->i", shares, Z, Z))
    scale[scale == 0] = 1.0
    Z /= scale
    return Z, X[0] + shift, scale
