"""Heaping: people round some values further than others, so 1,000 is far commoner than 1,001.

A column with heaps is first taken to its normal scores, by a map that is linear between the edges
of the heaps' cells and some quantiles. Each heap is then as wide as its rows need, and keeps its
place among the other values, which a point mass would lose.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

_LEAST_COUNT, _EXCESS = 5, 4  # A heap has so many rows, and so many times its neighbours'.
_NEARBY = 4  # distinct values on each side
_MOST_HEAPS = 200
_QUANTILES = ndtr(np.linspace(-2.5, 2.5, 11))


class Heaps(NamedTuple):
    """A piecewise linear map, which goes on straight past its ends. With no knots, the identity."""

    knots: np.ndarray = np.empty(0)
    scores: np.ndarray = np.empty(0)

    @classmethod
    def of(cls, values: np.ndarray, step: float, anchor: float) -> "Heaps":
        """From values that were spread over their cells."""
        if not step or not len(values):
            return cls()
        cells = np.sort(np.round((values - anchor) / step))
        distinct, counts = np.unique(cells, return_counts=True)
        places = np.arange(len(distinct))
        first, last = (places - _NEARBY).clip(0), (places + _NEARBY).clip(max=places[-1])
        below = np.append(0, np.cumsum(counts))
        others = below[last + 1] - below[first] - counts
        usual = (others + 1) / np.maximum(distinct[last] - distinct[first], 1)
        heaped = np.flatnonzero(
            (counts >= _LEAST_COUNT) & (counts > _EXCESS * usual + 3 * usual**0.5)
        )
        if not len(heaped):
            return cls()
        heaps = distinct[heaped[np.argsort(-counts[heaped], kind="stable")[:_MOST_HEAPS]]]
        quantiles = np.quantile(cells, _QUANTILES, method="nearest")
        edges = np.unique(np.r_[heaps, heaps + 1, quantiles, quantiles[-1] + 1]) - 0.5
        # Half a row in each interval leaves none of them without width.
        ranks = np.searchsorted(cells, edges) + 0.5 * np.arange(1, len(edges) + 1)
        return cls(anchor + step * edges, ndtri(ranks / (len(cells) + 0.5 * (len(edges) + 1))))

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mapped values, and the slopes there."""
        if not len(self.knots):
            return x, np.ones(x.shape)
        slopes = np.diff(self.scores) / np.diff(self.knots)
        overall = (self.scores[-1] - self.scores[0]) / (self.knots[-1] - self.knots[0])
        pieces = np.searchsorted(self.knots, x, "right")
        below, own = (pieces - 1).clip(0), np.r_[overall, slopes, overall][pieces]
        return self.scores[below] + own * (x - self.knots[below]), own

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return Heaps(self.scores, self.knots)(y)[0]
