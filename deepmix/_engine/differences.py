"""Squared Mahalanobis distances from each row's difference with each mean.

Nothing cancels and nothing is prepared, so this suits any Gaussians and any number of rows.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from deepmix._engine.posteriors import cached_parts
from deepmix._kernels.switch import use_kernels
from deepmix._threads import in_parts

# Within these, a distance in float32 is right to 1e-3, and cannot overflow.
_MAX_COLUMNS, _MAX_TERMS, _MAX_TERM = 2**10, 1e6, 1e14
_GATHERING = 32  # In so many columns, to fetch a candidate's row costs as much as to whiten it.


class _Tables(NamedTuple):
    """Gaussians as the kernels read them."""

    centre: np.ndarray  # (d,) in float64, which is taken from the rows and the means
    means: np.ndarray  # (k, d)
    whiten: np.ndarray  # (k, values of each)
    steps: tuple[int, int]  # from one row of a matrix to the next, and one column; 0 if diagonal
    reach: float  # the largest value of a row that its type can hold


class Differences:
    """Distances to Gaussians, where ``whiten`` inverts a root of each covariance.

    That is ``(k, d)`` if diagonal, or else ``(k, d, d)``: ``lower`` triangles, unless that is
    false. Given their ``variances (k, d)``, large blocks use float32 where that is accurate.
    """

    def __init__(
        self,
        means: np.ndarray,
        whiten: np.ndarray,
        variances: np.ndarray | None = None,
        lower: bool = True,
    ) -> None:
        self.means, self.whiten, self.variances, self.lower = means, whiten, variances, lower

    def __call__(self, X: np.ndarray, candidates: np.ndarray | None = None) -> np.ndarray:
        """Distances ``(k, n)``. Under a mask of ``candidates``, the others are infinite."""
        k, d = self.means.shape
        if self.whiten.ndim == 3 and k > 1 and self.whiten.strides[0] == 0:
            out = self._tied(X)
        elif not use_kernels(k * X.size):
            out = self._plain(X)
        elif candidates is not None and _are_few(candidates, d):
            return self._compiled(X, candidates)
        else:
            out = self._compiled(X, None)
        if candidates is not None:
            np.putmask(out, ~candidates, np.inf)
        return out

    def _compiled(self, X: np.ndarray, candidates: np.ndarray | None) -> np.ndarray:
        from deepmix._engine import distance_kernels

        X, tables = np.ascontiguousarray(X, np.float64), self._in_float32
        if tables is None or max(X.max(), -X.min()) > tables.reach:
            tables = self._in_float64
        out = np.empty((len(self.means), len(X)), tables.means.dtype)

        def fill(part: slice) -> None:
            gaussians = tables.means[part], tables.whiten[part], tables.steps, self.lower
            if candidates is not None:
                distance_kernels.of_listed(X, candidates[part], tables.centre, gaussians, out[part])
            else:
                distance_kernels.of_all(X, tables.centre, gaussians, out[part])

        in_parts(
            fill, len(out), len(X) * tables.whiten.shape[1] / (2 if candidates is None else 16)
        )
        return out

    def _plain(self, X: np.ndarray) -> np.ndarray:
        columns, out = np.ascontiguousarray(X.T), np.empty((len(self.means), len(X)))
        for part in cached_parts(len(out), X.size):
            residuals, whiten = columns - self.means[part, :, None], self.whiten[part]
            white = whiten[:, :, None] * residuals if whiten.ndim == 2 else whiten @ residuals
            np.einsum("kin,kin->kn", white, white, out=out[part])
        return out

    def _tied(self, X: np.ndarray) -> np.ndarray:
        """One matrix serves all, so each row is whitened once."""
        white = np.empty(X.shape)

        def fill(part: slice) -> None:
            np.matmul(X[part] - self._centre, self.whiten[0].T, out=white[part])

        in_parts(fill, len(X), self.whiten[0].size)
        return self._whitened(white)

    @cached_property
    def _whitened(self) -> "Differences":
        means, ones = (self.means - self._centre) @ self.whiten[0].T, np.ones(self.means.shape)
        return Differences(means, ones, None if self.variances is None else ones)

    @cached_property
    def _centre(self) -> np.ndarray:
        """The mean of median length from their average, which no far one can move."""
        lengths = np.abs(self.means - self.means.mean(axis=0)).sum(axis=1)
        return self.means[lengths.argsort()[(len(lengths) - 1) // 2]].astype(np.float64)

    @cached_property
    def _in_float64(self) -> _Tables:
        return self._tables(np.zeros(self.means.shape[1]), np.float64)

    @cached_property
    def _in_float32(self) -> _Tables | None:
        if self.variances is None or self.means.shape[1] > _MAX_COLUMNS:
            return None
        if not 1 / _MAX_TERM**2 < self.variances.min() <= self.variances.max() < _MAX_TERM**2:
            return None
        tables = self._tables(self._centre, np.float32)
        whiten = np.reshape(tables.whiten, self.whiten.shape)
        if whiten.ndim == 2:
            precisions = whiten**2
        else:
            whiten = whiten.mT if tables.steps[0] == 1 else whiten
            precisions = np.einsum("kij,kij->kj", whiten, whiten)
        terms = precisions * (self.variances + (self.means - self._centre) ** 2)
        if not terms.sum(axis=1).max() <= _MAX_TERMS:
            return None
        reach = _MAX_TERM / float(precisions.max()) ** 0.5 - np.abs(self._centre).max()
        return tables._replace(reach=reach)

    def _tables(self, centre: np.ndarray, dtype: type) -> _Tables:
        """The matrices stay in their order, since to transpose them costs as much as many rows."""
        (k, d), whiten, steps = self.means.shape, self.whiten, (0, 0)
        if whiten.ndim == 3:
            whiten, steps = (
                (whiten.mT, (1, d)) if whiten.mT.flags.c_contiguous else (whiten, (d, 1))
            )
        means, whiten = (np.require(a, dtype, ["C", "W"]) for a in (self.means - centre, whiten))
        return _Tables(centre, means, whiten.reshape(k, -1), steps, np.inf)


def _are_few(candidates: np.ndarray, d: int) -> bool:
    return int(np.count_nonzero(candidates)) * (d + _GATHERING) < candidates.size * d
