"""Statistics that add: the weight, mean and scatter of each component."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from deepmix._engine.products import MAX_PRODUCTS, product_pairs
from deepmix._kernels.switch import use_kernels
from deepmix._spans import TIGHT, spans
from deepmix._threads import in_parts

# A row with less than this share of a component's weight is left out, by the weights' bytes.
_NEGLIGIBLE = {8: 1e-14, 4: 1e-9}
_MAX_CANCELLATION = 1e5


@dataclass(frozen=True)
class Moments:
    """Scatter is held about the mean, so that adding never cancels."""

    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    scatter: np.ndarray  # (k, d, d), or its diagonal (k, d)

    @classmethod
    def zeros(cls, k: int, d: int, diagonal: bool) -> "Moments":
        return cls(np.zeros(k), np.zeros((k, d)), np.zeros((k, d) if diagonal else (k, d, d)))

    @property
    def diagonal(self) -> bool:
        return self.scatter.ndim == 2

    def __add__(self, other: "Moments") -> "Moments":
        weights = self.weights + other.weights
        share = other.weights / np.where(weights > 0, weights, 1.0)
        shift = other.means - self.means
        means = np.where(
            (share > 0.5)[:, None],  # Start from the heavier side: the lighter may be far off.
            other.means - shift * (self.weights / np.where(weights > 0, weights, 1.0))[:, None],
            self.means + shift * share[:, None],
        )
        shift *= np.sqrt(self.weights * share)[:, None]
        scatter = np.empty_like(self.scatter)
        for part in spans(len(weights), scatter[0].size, TIGHT):
            np.add(self.scatter[part], other.scatter[part], out=scatter[part])
            scatter[part] += outer(shift[part], self.diagonal)
        return Moments(weights, means, scatter)

    def about(self, centres: np.ndarray) -> np.ndarray:
        """The scatter about other centres than the means."""
        shift = (self.means - centres) * np.sqrt(self.weights)[:, None]
        return self.scatter + outer(shift, self.diagonal)

    def pooled(self) -> "Moments":
        """The moments of all components as one."""
        total = self.weights.sum(keepdims=True)
        mean = (self.weights @ self.means / total)[None]
        return Moments(total, mean, self.about(mean).sum(axis=0, keepdims=True))


class Additive:
    """A dataclass whose fields add one by one."""

    def __add__(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]  # type: ignore[arg-type]
        return type(self)(*(getattr(self, name) + getattr(other, name) for name in names))


def outer(vectors: np.ndarray, diagonal: bool) -> np.ndarray:
    return vectors**2 if diagonal else vectors[:, :, None] * vectors[:, None, :]


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """A writable view ``(k, d)`` of the diagonals of ``(k, d, d)``; ``(k, d)`` is left as it is."""
    if matrices.ndim == 2:
        return matrices
    view = matrices.diagonal(0, 1, 2)
    view.setflags(write=matrices.flags.writeable)
    return view


def per_component(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """``values (k,)`` shaped to broadcast against ``like``."""
    return values.reshape((-1,) + (1,) * (like.ndim - 1))


def weighted_moments(X: np.ndarray, weights: np.ndarray, diagonal: bool) -> Moments:
    """Moments of rows ``(n, d)`` under weights ``(k, n)``.

    Components that most rows touch share one matrix product. The others, and any for which that
    product cancels, gather their own rows.
    """
    (n, d), k = X.shape, len(weights)
    if not use_kernels(n * k * d):
        return _plain_moments(X, weights, diagonal)
    from deepmix._engine import kernels
    from deepmix._kernels import vectors

    X, weights = np.ascontiguousarray(X), np.ascontiguousarray(weights)
    cuts, counts = kernels.count_relevant(weights, _NEGLIGIBLE[weights.itemsize])
    moments = Moments.zeros(k, d, diagonal)
    # Costs in multiply-adds of a large matrix product.
    n_products = 2 * d + 1 if diagonal else (d + 1) * (d + 2) // 2
    width, lanes = vectors.padded(d, X.dtype), vectors.padded(1, X.dtype)
    gathered = counts * (40 + 5 * width + (0 if diagonal else (d + 6) * (width + lanes) / 2))
    gathered += (counts > 0) * (2 * n + 5000)  # To find a component's rows, and to start on them.
    shared = np.flatnonzero(gathered > n * n_products)
    cheaper = gathered[shared].sum() > n * n_products * (len(shared) + 10)
    if cheaper and (diagonal or n_products <= MAX_PRODUCTS):
        part = weights if len(shared) == k else weights[shared]
        dense, accurate = _product_moments(X, part, diagonal)
        moments.weights[shared] = dense.weights
        moments.means[shared] = dense.means
        moments.scatter[shared] = dense.scatter
        counts[shared[accurate]] = 0
    if counts.any():
        starts = np.concatenate([[0], np.cumsum(counts)])
        rows, kept = kernels.list_relevant(weights, cuts, starts)
        _fill(moments, X, rows, kept, starts)
    return moments


def listed_moments(
    X: np.ndarray,
    rows: np.ndarray,
    components: np.ndarray,
    weights: np.ndarray,
    k: int,
    diagonal: bool = False,
) -> Moments:
    """Moments from a list in which row ``rows[i]`` gives ``weights[i]`` to a component."""
    if not use_kernels(len(rows) * k * X.shape[1]):
        return _plain_moments(X[rows], (components == np.arange(k)[:, None]) * weights, diagonal)
    moments = Moments.zeros(k, X.shape[1], diagonal)
    order, starts = group_by(components, k)
    _fill(moments, X, rows[order], weights[order], starts)
    return moments


def group_by(keys: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts keys below ``k``, and where each key starts in it."""
    order = np.argsort(keys.astype(np.min_scalar_type(k)), kind="stable")
    return order, np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=k))])


def _fill(
    moments: Moments, X: np.ndarray, rows: np.ndarray, weights: np.ndarray, starts: np.ndarray
) -> None:
    from deepmix._engine import kernels

    k, scatter = len(moments.weights), moments.scatter.reshape(*moments.means.shape, -1)

    def fill(part: slice) -> None:
        own = moments.weights[part], moments.means[part], scatter[part]
        kernels.grouped_moments(X, rows, weights, starts[part.start : part.stop + 1], *own)

    in_parts(fill, k, scatter[0].size * len(rows) / k)


def _plain_moments(X: np.ndarray, weights: np.ndarray, diagonal: bool) -> Moments:
    """From sums about each component's heaviest row, which cancel by at most the number of rows."""
    k, d = len(weights), X.shape[1]
    columns, origins = np.ascontiguousarray(X.T), X[weights.argmax(axis=1)]
    sums, squares = np.empty((k, d)), np.empty((k, d) if diagonal else (k, d, d))
    for part in spans(k, X.size, TIGHT):
        residuals, own = columns - origins[part, :, None], weights[part, None]
        sums[part] = np.vecdot(residuals, own)
        if diagonal:
            squares[part] = np.vecdot(np.square(residuals, out=residuals), own)
        else:
            squares[part] = (residuals * own) @ residuals.mT
    return _from_sums(weights.sum(axis=1, dtype=np.float64), origins, sums, squares)


def _from_sums(totals: np.ndarray, origins: np.ndarray, sums: np.ndarray, squares: Any) -> Moments:
    """The weighted ``sums`` and ``squares`` are those of the rows less their ``origins``."""
    shifts = sums / np.where(totals > 0, totals, 1.0)[:, None]
    if squares.ndim == 3:
        squares = (squares + squares.mT) / 2
    scatter = squares - outer(shifts * np.sqrt(totals)[:, None], squares.ndim == 2)
    return Moments(totals, origins + shifts, scatter)


def _product_moments(
    X: np.ndarray, weights: np.ndarray, diagonal: bool
) -> tuple[Moments, np.ndarray]:
    """Moments from raw products about a central row, and the components they are accurate for."""
    from deepmix._engine import kernels

    (n, d), k = X.shape, len(weights)
    some = np.sort(X[:: max(1, n // 32)], axis=0)
    centre = some[len(some) // 2]
    left, right = product_pairs(d, diagonal)
    sums = kernels.product_sums(X, centre, left, right, weights)
    totals, quadratic = sums[-1], right < d
    if diagonal:
        raw = sums[quadratic].T
    else:
        raw = np.empty((k, d, d))
        i, j = left[quadratic], right[quadratic]
        raw[:, i, j] = raw[:, j, i] = sums[quadratic].T
    moments = _from_sums(totals, centre, sums[~quadratic][:d].T, raw)
    accurate = diagonals(raw) <= _MAX_CANCELLATION * diagonals(moments.scatter)
    return moments, accurate.all(axis=1)
