"""Cutting rows apart where their density along some line has a valley.

No choice of units hides a valley, and a single cluster seldom has one, however long it is.
"""

from typing import NamedTuple

import numpy as np

from deepmix._models.start.pursuit import pursue

MAX_ROTATED = 128  # In more columns, no line is tried but the columns.
_BINS = 40  # of equal counts. A line may be cut at the widest spacing in each.
_SHORTLIST = 3  # the least Gaussian lines, which are looked along
_LEAST_ROWS = 5  # in a piece
_MOST_ROWS = 1500  # of a part, to choose its cuts from
# The distance between two pieces, over the sum of their deviations. Halves of a uniform have 1.73.
_LEAST_SEPARATION = 1.75
_LEADING_AXES = 4
_CHANCE = 3.5  # standard errors, within which a correlation may be none


class Cuts(NamedTuple):
    direction: np.ndarray
    thresholds: np.ndarray
    gain: float  # in nats

    def labels(self, Z: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.thresholds, Z @ self.direction)


def find_cuts(
    parts: list[np.ndarray], pooled: np.ndarray | None, pursued: bool
) -> list[Cuts | None]:
    """The best line through the rows of each part, and its valleys, if it has any.

    ``pooled`` is the covariance of a typical part, if one is known.
    """
    parts = [rows[:: -(-len(rows) // _MOST_ROWS)] for rows in parts]
    whiten = None if pooled is None else np.linalg.inv(np.linalg.cholesky(pooled))
    lines = [_least_gaussian(rows, _directions(rows, whiten, pursued)) for rows in parts]
    places, sums = zip(*(_widest_spacings(values) for _, values in lines), strict=True)
    segmentations = iter(_segment(np.concatenate(sums, axis=1)))
    best = []
    for (directions, _), thresholds in zip(lines, places, strict=True):
        found = [
            Cuts(direction, at[edges], gain)
            for direction, at, (edges, gain) in zip(
                directions, thresholds, segmentations, strict=False
            )
            if len(edges)
        ]
        best.append(max(found, key=lambda cuts: cuts.gain, default=None))
    return best


def _directions(rows: np.ndarray, whiten: np.ndarray | None, pursued: bool) -> np.ndarray | None:
    """Lines other than the columns, ``(n_lines, d)``."""
    n, d = rows.shape
    if not 1 < d <= MAX_ROTATED:
        return None
    centred = rows - rows.mean(axis=0)
    covariance = centred.T @ centred / n
    directions = []
    if whiten is not None:  # the axis along which it spreads most against a typical part
        directions.append(np.linalg.eigh(whiten @ covariance @ whiten.T)[1].T[-1:] @ whiten)
    deviations = np.sqrt(covariance.diagonal()) + 1e-150
    correlations = covariance / deviations / deviations[:, None]
    # A column that is correlated with no other would only blur the lines of those that are.
    related = (np.abs(correlations) > _CHANCE / np.sqrt(n)).sum(axis=0) > 1
    if d <= _LEADING_AXES:
        related[:] = True
    if related.any():
        variances, vectors = np.linalg.eigh(correlations[related][:, related])
        usable = variances > 1e-13
        axes = np.zeros((usable.sum(), d))  # The rows have unit variance along each.
        axes[:, related] = (vectors[:, usable] / np.sqrt(variances[usable])).T / deviations[related]
        directions.append(axes)
        if pursued:
            for size in sorted({min(len(axes), _LEADING_AXES), len(axes)}):
                if 1 < size < n / 4:  # With fewer rows, some direction has a valley by chance.
                    directions.append(pursue(axes[-size:] @ centred.T) @ axes[-size:])
    return np.vstack(directions) if directions else None


def _least_gaussian(
    rows: np.ndarray, directions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The lines of most negentropy, by spacings (Vasicek, 1976), and the sorted rows along them."""
    n, d = rows.shape
    values = rows.T.copy() if directions is None else np.vstack([rows.T, directions @ rows.T])
    values.sort(axis=1)
    spacings = np.diff(values[:, :: max(2, min(n // 16, 8))], axis=1)
    negentropies = np.log(values.std(axis=1) + 1e-300) - np.log(spacings + 1e-300).mean(axis=1)
    chosen = np.argsort(-negentropies)[:_SHORTLIST]
    lines = 1.0 * (chosen[:, None] == np.arange(d))
    if directions is not None:
        lines[chosen >= d] = directions[chosen[chosen >= d] - d]
    return lines, values[chosen]


def _widest_spacings(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each line may be cut, and the count, sum and sum of squares below each such place.

    The two ends of a line come first and last.
    """
    n_lines, n = values.shape
    width = -(-(n - 1) // _BINS)
    spacings = np.zeros((n_lines, _BINS * width))
    spacings[:, : n - 1] = np.diff(values, axis=1)
    below = np.zeros((n_lines, _BINS + 2), np.intp)
    below[:, 1:-1] = spacings.reshape(n_lines, _BINS, width).argmax(axis=2) + 1
    below[:, 1:-1] += width * np.arange(_BINS)
    below[:, -1] = n
    below = np.minimum(below, n)
    lines = np.arange(n_lines)[:, None]
    places = (values[lines, below - 1] + values[lines, below % n]) / 2
    scaled = (values - values[:, n // 2, None]) / (np.ptp(values, axis=1)[:, None] + 1e-300)
    sums = np.zeros((2, n_lines, n + 1))
    np.cumsum([scaled, scaled**2], axis=2, out=sums[:, :, 1:])
    return places, np.array([below, *sums[:, lines, below]])


def _segment(sums: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """For each line, the places of its valleys, and the nats that cutting it gains.

    Dynamic programming finds the pieces whose Gaussians have the best penalised likelihood
    (Fisher, 1958). A border between two of them is a valley if they are well separated.
    """
    counts, totals, squares = sums[..., None] - sums[:, :, None]  # (line, end, start)
    enough = counts >= _LEAST_ROWS
    counts = np.maximum(counts, _LEAST_ROWS)
    means = totals / counts
    variances = np.maximum(squares - totals * means, 1e-12) / (counts - 3)
    costs = np.where(enough, counts / 2 * np.log(variances / counts**2), np.inf)
    costs += 1.5 * np.log(counts[:, -1:, :1])  # BIC's penalty for a piece

    n_lines, n_places, _ = costs.shape
    least = np.zeros((n_lines, n_places))
    for end in range(1, n_places):
        least[:, end] = (least[:, :end] + costs[:, end, :end]).min(axis=1)
    gains = costs[:, -1, 0] - least[:, -1]

    results = [(np.empty(0, np.intp), 0.0)] * n_lines
    for line in np.flatnonzero(gains > 0):
        edges = [n_places - 1]
        while edges[0]:
            edges.insert(0, int(np.argmin(least[line] + costs[line, edges[0]])))
        pieces = line, edges[1:], edges[:-1]
        deviations = np.sqrt(variances[pieces])
        separations = np.diff(means[pieces]) / (deviations[1:] + deviations[:-1])
        errors = 3 / np.sqrt(np.minimum(counts[pieces][1:], counts[pieces][:-1]))
        is_valley = separations > _LEAST_SEPARATION + errors
        results[line] = np.array(edges[1:-1])[is_valley], gains[line]
    return results
