"""Cutting rows apart where their density along some line has a valley.

No choice of units hides a valley, and a single cluster seldom has one, however long it is.
"""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from deepmix._models.start.pursuit import pursue

MAX_ROTATED = 128  # In more columns, no line is tried but the columns.
_MOST_BINS = 40  # of equal counts. A line may be cut at the widest spacing in each.
_SHORTLIST = 3  # the least Gaussian lines, which are looked along
_LEAST_ROWS = 5  # in a piece
_MOST_ROWS, _MOST_VALUES = 1500, 2**17  # of a part, to choose its cuts from
# The distance between two pieces, over the sum of their deviations. Halves of a uniform have 1.73.
_LEAST_SEPARATION = 1.75
_LEADING_AXES = 4
_CHANCE = 3.5  # standard errors, within which a correlation may be none


class Cuts(NamedTuple):
    direction: np.ndarray
    thresholds: np.ndarray
    gain: float  # in nats
    margin: float  # by which its clearest valley has more than the least separation

    def labels(self, Z: np.ndarray) -> np.ndarray:
        return self.thresholds.searchsorted(Z @ self.direction)


def thinned(rows: np.ndarray, d: int) -> np.ndarray:
    """Enough of them to find a valley in."""
    return rows[:: math.ceil(len(rows) / min(_MOST_ROWS, _MOST_VALUES // d))]


def find_cuts(parts: list[tuple[np.ndarray, bool]], pooled: np.ndarray | None) -> list[Cuts | None]:
    """The best line through the rows of each part, and its valleys, if it has any.

    Each part is its rows, and whether projection pursuit looks for more lines.
    ``pooled`` is the covariance of a typical part, if one is known.
    """
    whiten = None if pooled is None else np.linalg.inv(np.linalg.cholesky(pooled))
    lines = [_least_gaussian(rows, whiten, pursued) for rows, pursued in parts]
    n_bins = min(_MOST_BINS, max(len(rows) for rows, _ in parts) // _LEAST_ROWS)
    places, sums = zip(*(_widest_spacings(values, n_bins) for _, values in lines), strict=True)
    segmentations = iter(_segment(np.concatenate(sums, axis=1)))
    best = []
    for (directions, _), thresholds in zip(lines, places, strict=True):
        found = [
            Cuts(direction, at[edges], gain, margin)
            for direction, at, (edges, gain, margin) in zip(
                directions, thresholds, segmentations, strict=False
            )
            if edges
        ]
        best.append(max(found, key=lambda cuts: cuts.gain, default=None))
    return best


def _directions(centred: np.ndarray, whiten: np.ndarray | None, pursued: bool) -> np.ndarray:
    """Lines other than the columns, along which the rows ``(d, n)`` have unit variance."""
    d, n = centred.shape
    covariance = centred @ centred.T / n
    deviations = np.sqrt(covariance.diagonal()) + 1e-150
    correlations = covariance / deviations / deviations[:, None]
    if d > _LEADING_AXES:
        # A column that is correlated with no other would only blur the lines of those that are.
        related = (np.abs(correlations) > _CHANCE / math.sqrt(n)).sum(axis=0) > 1
        correlations *= related & related[:, None]
    variances, vectors = np.linalg.eigh(correlations)
    usable = variances > 1e-13
    axes = vectors.T[usable] / np.sqrt(variances[usable, None]) / deviations
    if pursued:  # With fewer than 4 rows an axis, some direction has a valley by chance.
        some = axes if len(axes) < n / 4 else axes[-_LEADING_AXES:]
        if 1 < len(some) < n / 4:
            axes = np.concatenate([axes, pursue(some @ centred, _LEADING_AXES) @ some])
    if whiten is None:
        return axes
    # The axis along which they spread most against a typical part.
    variances, vectors = np.linalg.eigh(whiten @ covariance @ whiten.T)
    return np.vstack([axes, vectors[:, -1] @ whiten / math.sqrt(variances[-1] + 1e-300)])


def _least_gaussian(
    rows: np.ndarray, whiten: np.ndarray | None, pursued: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The lines of most negentropy, by spacings (Vasicek, 1976), and the sorted rows along them."""
    n, d = rows.shape
    centre = rows.sum(axis=0) / n
    values = rows.T.copy()
    values -= centre[:, None]
    deviations = np.sqrt(np.vecdot(values, values) / n) + 1e-150
    others = _directions(values, whiten, pursued) if 1 < d <= MAX_ROTATED else np.empty((0, d))
    values = np.concatenate([values, others @ values])
    values.sort()
    quantiles = values[:, :: max(2, min(n // 16, 8))]
    entropies = np.log(quantiles[:, 1:] - quantiles[:, :-1] + 1e-300).sum(axis=1)
    entropies[:d] -= (quantiles.shape[1] - 1) * np.log(deviations)
    chosen = entropies.argsort()[:_SHORTLIST]
    lines = np.array([others[i - d] if i >= d else np.arange(d) == i for i in chosen], float)
    return lines, values[chosen] + (lines @ centre)[:, None]


def _widest_spacings(values: np.ndarray, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each line may be cut, and the count, sum and sum of squares below each such place.

    The two ends of a line come first and last.
    """
    n_lines, n = values.shape
    width = math.ceil((n - 1) / n_bins)
    spacings = np.zeros((n_lines, n_bins * width))
    spacings[:, : n - 1] = values[:, 1:] - values[:, :-1]
    below = np.full((n_lines, n_bins + 2), n)
    widest = spacings.reshape(n_lines, n_bins, width).argmax(axis=2)
    below[:, 0], below[:, 1:-1] = 0, np.minimum(widest + np.arange(1, n_bins * width + 1, width), n)
    lines = np.arange(n_lines)[:, None]
    places = (values[lines, below - 1] + values[lines, below % n]) / 2
    powers = np.zeros((3, n_lines, n + 1))
    powers[0, :, 1:] = 1
    powers[1, :, 1:] = (values - values[:, n // 2, None]) / (
        values[:, -1:] - values[:, :1] + 1e-300
    )
    powers[2] = powers[1] ** 2
    return places, powers.cumsum(axis=2)[:, lines, below]


def _segment(sums: np.ndarray) -> list[tuple[list[int], float, float]]:
    """For each line, the places of its valleys, and the gain and margin of its `Cuts`.

    Dynamic programming finds the pieces whose Gaussians have the best penalised likelihood
    (Fisher, 1958). A border between two of them is a valley if they are well separated.
    """
    _, n_lines, n_places = sums.shape
    ends, starts = _pieces(n_places)
    by_place = np.ascontiguousarray(sums.mT)
    counts, totals, squares = by_place.take(ends, axis=1) - by_place.take(starts, axis=1)
    too_few = counts < _LEAST_ROWS
    counts = np.maximum(counts, _LEAST_ROWS)  # (piece, line)
    means = totals / counts
    variances = np.maximum(squares - totals * means, 1e-12) / (counts - 3)
    costs = counts / 2 * np.log(variances / counts**2)
    costs += 1.5 * np.log(sums[0, :, -1])  # BIC's penalty for a piece
    np.putmask(costs, too_few, np.inf)

    least = np.zeros((n_places, n_lines))  # of the rows below each place
    for end in range(1, n_places):
        last_pieces = costs[_piece(0, end) : _piece(end, end)]
        last_pieces += least[:end]
        np.minimum.reduce(last_pieces, out=least[end])
    gains = (costs[_piece(0, n_places - 1)] - least[-1]).tolist()

    def margin(left: tuple[int, int], right: tuple[int, int]) -> float:
        spread = math.sqrt(variances[left]) + math.sqrt(variances[right])
        error = 3 / math.sqrt(min(counts[left], counts[right]))
        return (means[right] - means[left]) / spread - error - _LEAST_SEPARATION

    results = []
    for line, gain in enumerate(gains):
        edges = [n_places - 1] if gain > 0 else [0]
        while end := edges[0]:
            edges.insert(0, int(costs[_piece(0, end) : _piece(end, end), line].argmin()))
        pieces = [(_piece(*pair), line) for pair in pairwise(edges)]
        margins = [margin(*pair) for pair in pairwise(pieces)]
        valleys = [edge for edge, own in zip(edges[1:-1], margins, strict=True) if own > 0]
        results.append((valleys, gain, max(margins, default=0.0)))
    return results


@cache
def _pieces(n_places: int) -> tuple[np.ndarray, np.ndarray]:
    """The end and the start of every piece."""
    return np.tril_indices(n_places, -1)


def _piece(start: int, end: int) -> int:
    """Its number in `_pieces`."""
    return end * (end - 1) // 2 + start
