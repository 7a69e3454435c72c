"""What a model says of a patch beside its density: the part that explains it, and how well.

A *misfit* is a Stein statistic. Under a density ``p``, any smooth move ``v`` has

    E[v(x) . grad log p(x) + div v(x)] = 0,

whichever parts of ``p`` the patches use. So its mean tells little of what a picture shows, and much
of how it was made. Each move here strengthens one kind of difference between nearby pixels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix.patches._geometry import Geometry
from deepmix.patches._levels import Levels

# The orders of the differences, down and across. Each also counts the other way round.
_ORDERS = ((0, 1), (0, 2), (0, 5), (1, 1), (2, 2), (3, 3))
_LIMITS = (1.0, np.inf)  # levels at which a move stops growing with its difference
_STEP = 0.004  # levels that a value moves by, to measure a slope
_CONTRASTS = 2.0 ** np.arange(-1, 6)  # levels, between bands of a patch's deviation
_SAMPLE = 2000  # patches of a picture, at most
_AT_ONCE = 2**18  # values


@dataclass(frozen=True)
class Describer:
    """A patch's *description* is its misfits, and then a 1 for its part and for its contrast."""

    estimator: Any
    beam: Any  # the `WideningBeam` of a Deep GMM, or None
    geometry: Geometry
    bits: int

    @property
    def orders(self) -> list[tuple[int, int]]:
        """Those that fit in a patch. No difference shows its hue, so in colour its values count."""
        fitting = [each for each in _ORDERS if max(each) < self.geometry.size]
        return [*fitting, (0, 0)] if self.geometry.color else fitting

    @property
    def n_misfits(self) -> int:
        return len(_LIMITS) * len(self.orders)

    def describe(self, patches: np.ndarray, seed: Any, misfits: bool = True) -> np.ndarray:
        """The descriptions of patches in levels, in a stack or on a grid."""
        geometry, rng = self.geometry, np.random.default_rng(seed)
        X = Levels([], geometry, self.bits).rows(patches, rng, np.float64)
        described = []
        for rows in np.array_split(X, 1 + X.size // _AT_ONCE):
            parts, rescore = self._explain(rows)
            values = geometry.to_patches(rows * 2.0**self.bits).reshape(len(rows), -1)
            bands = np.eye(len(_CONTRASTS) + 1)[np.searchsorted(_CONTRASTS, values.std(axis=1))]
            first = self._misfits(rows, values, rescore) if misfits else []
            described.append(np.column_stack([*first, parts, bands]).astype(np.float32))
        return np.vstack(described).reshape(*patches.shape[: -len(geometry.shape)], -1)

    def summarise(self, means: np.ndarray) -> np.ndarray:
        """Mean descriptions with the roots of their shares, which vary alike, large or small."""
        misfits, shares = np.split(means, [self.n_misfits], axis=-1)
        return np.concatenate([misfits, np.sqrt(shares.clip(0))], axis=-1)

    def _explain(self, X: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Each row's part, and a scorer of rows near these, which keeps a deep model's paths."""
        if self.beam is not None:
            paths, best = self.beam.paths, self.beam(X)[1]
            parts = paths.tops[best, None] == np.arange(paths.model.sizes[0])
            return parts, lambda moved: paths.listed(moved, best[None], 1).joint[0]
        if not hasattr(self.estimator, "predict_proba"):
            return np.empty((len(X), 0)), self.estimator.score_samples
        return self.estimator.predict_proba(X), self.estimator.score_samples

    def _misfits(self, X: np.ndarray, values: np.ndarray, rescore: Any) -> list[np.ndarray]:
        size, scores, misfits = self.geometry.size, rescore(X), []
        pixels = values.T.astype(np.float32, order="C").reshape(size, size, -1)
        for orders in self.orders:
            filters = [[_differences(size, k) for k in way] for way in {orders, orders[::-1]}]
            responses = np.array([_filter(pixels, *each).ravel() for each in filters])
            for limit in _LIMITS:
                gains = 1 / np.sqrt(1 + np.square(responses / limit))
                pulls = zip(gains * responses, filters, strict=True)
                moves = sum(_filter(pull, down.T, across.T) for pull, (down, across) in pulls)
                moves = self.geometry.to_rows(np.reshape(moves, (-1, len(X))).T)
                lengths = np.sqrt(np.square(moves).mean(axis=1)) / _STEP + 1e-30
                moved = X + moves / lengths[:, None] / 2.0**self.bits
                slopes = (rescore(moved) - scores) * lengths
                divergences = (gains * gains * gains).reshape(-1, len(X))
                misfit = slopes / len(divergences) + divergences.mean(axis=0)
                misfits.append(np.arcsinh(4 * misfit))  # So that no single patch counts for much.
        return misfits


def spread_patches(pixels: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A stack of patches from all over a picture. No other pixel is read."""
    windows = Geometry(size, color=pixels.ndim == 3).windows(pixels)
    height, width = windows.shape[:2]
    n = min(1 + height * width // 4, _SAMPLE)
    places = (np.arange(n) + np.random.default_rng(seed).random(n)) * (height * width / n)
    return windows[np.divmod(places.astype(int), width)]


def _differences(size: int, order: int) -> np.ndarray:
    """Their matrix, with rows of length 1."""
    matrix = np.diff(np.eye(size, dtype=np.float32), order, axis=0)
    return matrix / np.linalg.norm(matrix[0])


def _filter(pixels: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """``down @ patch @ across.T``, for patches that lie along the last axis."""
    lines = down @ pixels.reshape(down.shape[1], -1)
    return across @ lines.reshape(len(down), across.shape[1], -1)
