"""Squared Mahalanobis distances from each row's difference with each mean.

Nothing cancels and nothing is prepared, so this suits any Gaussians and any number of rows.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deepmix._kernels.switch import use_kernels
from deepmix._spans import TIGHT, spans
from deepmix._threads import in_parts

_MAX_COLUMNS, _MAX_TERMS = 2**10, 1e6  # Within these, a distance in float32 is right to 1e-3.
_LEAST_SHARED = 2**14  # values, under which to whiten once for all saves less than it costs
_GATHERING = 32  # In so many columns, to fetch a candidate's row costs as much as to whiten it.


class _Tables(NamedTuple):
    """Gaussians as the kernels read them."""

    frame: np.ndarray  # (2, d) in float64: a centre to take from the rows, and then factors
    means: np.ndarray  # (k, d)
    whiten: np.ndarray  # (k, values of each)
    steps: tuple[int, int]  # from one row of a matrix to the next, and one column; 0 if diagonal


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
        if self._shares_a_matrix and k * X.size > _LEAST_SHARED:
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
        X = np.ascontiguousarray(X, np.float64)
        if self._in_float32:
            out, is_finite = self._fill(X, candidates, self._in_float32)
            if is_finite:
                return out
        return self._fill(X, candidates, self._in_float64)[0]

    def _fill(self, X: np.ndarray, candidates: Any, tables: _Tables) -> tuple[np.ndarray, bool]:
        from deepmix._engine.distance_kernels import of_all, of_listed

        out, finite = np.empty((len(self.means), len(X)), tables.means.dtype), []

        def fill(part: slice) -> None:
            gaussians = tables.means[part], tables.whiten[part], tables.steps, self.lower
            if candidates is None:
                finite.append(of_all(X, tables.frame, gaussians, out[part]))
            else:
                finite.append(of_listed(X, candidates[part], tables.frame, gaussians, out[part]))

        in_parts(
            fill, len(out), len(X) * tables.whiten.shape[1] / (2 if candidates is None else 16)
        )
        return out, all(finite)

    @np.errstate(over="ignore")  # A row that far off is at an infinite distance.
    def _plain(self, X: np.ndarray) -> np.ndarray:
        columns, out = np.ascontiguousarray(X.T), np.empty((len(self.means), len(X)))
        diagonal = self.whiten.ndim == 2
        precisions = self.whiten**2 if diagonal else np.ones(self.means.shape)
        for part in spans(len(out), X.size, TIGHT):
            residuals = columns - self.means[part, :, None]
            if not diagonal:
                residuals = self.whiten[part] @ residuals
            np.square(residuals, out=residuals)
            np.matmul(precisions[part, None], residuals, out=out[part, None])
        return out

    def _tied(self, X: np.ndarray) -> np.ndarray:
        """One matrix serves all, so each row is whitened once."""
        white = np.empty(X.shape)
        pieces = spans(len(X), X.shape[1] // 8, TIGHT)  # They do not depend on the threads.

        def fill(part: slice) -> None:
            for span in pieces[part]:
                np.matmul(X[span] - self._centre, self.whiten[0].T, out=white[span])

        in_parts(fill, len(pieces), X.size * X.shape[1] / len(pieces))
        return self._whitened(white)

    @property
    def _shares_a_matrix(self) -> bool:
        """Whether that saves work. The kernels whiten by two triangles for the price of one square,
        or by four in float32."""
        is_tied = self.whiten.ndim == 3 and self.whiten.strides[0] == 0
        return is_tied and len(self.means) > (2 if self.variances is None else 4)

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
        d = self.means.shape[1]
        return _tables(np.array([np.zeros(d), np.ones(d)]), self.means, self.whiten, np.float64)

    @cached_property
    def _in_float32(self) -> _Tables | None:
        """In units of the columns' spread, which keeps any table within its range."""
        if self.variances is None or self.means.shape[1] > _MAX_COLUMNS:
            return None
        widest = self.variances.max(axis=0)
        units = np.sqrt(widest)
        means = (self.means - self._centre) / units
        whiten = np.empty_like(self.whiten, np.float32)
        with np.errstate(over="ignore"):
            np.multiply(self.whiten, units, out=whiten)
            precisions = whiten**2 if whiten.ndim == 2 else np.einsum("kij,kij->kj", whiten, whiten)
            terms = np.vecdot(precisions, self.variances / widest + means**2)
        if not terms.max() <= _MAX_TERMS:
            return None
        return _tables(np.array([self._centre, 1 / units]), means, whiten, np.float32)


def _tables(frame: np.ndarray, means: np.ndarray, whiten: np.ndarray, dtype: type) -> _Tables:
    """The matrices stay in their order, since to transpose them costs as much as many rows."""
    (k, d), steps = means.shape, (0, 0)
    if whiten.ndim == 3:
        whiten, steps = (whiten.mT, (1, d)) if whiten.mT.flags.c_contiguous else (whiten, (d, 1))
    means, whiten = (np.require(each, dtype, ["C", "W"]) for each in (means, whiten))
    return _Tables(frame, means, whiten.reshape(k, -1), steps)


def _are_few(candidates: np.ndarray, d: int) -> bool:
    return int(np.count_nonzero(candidates)) * (d + _GATHERING) < candidates.size * d
