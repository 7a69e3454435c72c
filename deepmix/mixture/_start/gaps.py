"""Cutting rows apart where their density has a clear gap along some direction.

No choice of units hides a gap, and a single cluster seldom has one, however long it is.
"""

from typing import NamedTuple
from zlib import crc32

import numpy as np

MAX_TURNED = 128  # In more columns, no direction is tried but the columns.
_BINS = 128
_WIDTHS = 2 ** np.arange(6)  # Rows are counted in windows of so many bins on each side of an edge.
_WINDOWS = np.clip(np.arange(_BINS + 1) + _WIDTHS[:, None, None] * [[-1], [1]], 0, _BINS)
_POWERS = np.arange(_BINS, dtype=np.float64)[:, None] ** np.arange(3)
_SHORTLIST = 3  # directions to look along, of the least Gaussian ones
# A gap's depth is sqrt(the lesser peak beside it) - 2 sqrt(its own count). Chance makes shallow
# gaps, so those count only if two Gaussians also gain more nats over one than chance allows.
_SHALLOW, _DEEP = 2.2, 4.8
_LEAST_ROWS = 12
_MOST_ROWS = 1200  # of a part, to choose a cut from
_PURSUIT_ROUNDS = 6
_VAIN_PURSUITS = 8  # They are slow, so after so many there are no more.
_LEAST_PURSUED = 100  # Rows, and 8 a column: in fewer, some direction has a gap by chance.


class _Cut(NamedTuple):
    direction: np.ndarray
    thresholds: np.ndarray


class Cutter:
    """Cuts the parts of a partition of ``Z`` until none has a gap, or there are ``most``."""

    def __init__(self, Z: np.ndarray, most: int) -> None:
        self.columns, self.most = np.ascontiguousarray(Z.T), most
        self._whole: set[tuple[int, bool]] = set()  # the parts that have shown no gap
        self._patience = _VAIN_PURSUITS

    def cut(self, labels: np.ndarray, whiten: np.ndarray | None, pursued: list[int]) -> np.ndarray:
        """``Z @ whiten`` makes a typical part round, if one is known. Where one of the ``pursued``
        parts or its pieces shows no gap along the usual directions, the best are improved."""
        labels, count = labels.copy(), int(labels.max()) + 1
        waiting = {part: part in pursued for part in range(count)}
        while count < self.most:
            members = {part: np.flatnonzero(labels == part) for part in waiting}
            keys = {part: (crc32(rows.data), waiting[part]) for part, rows in members.items()}
            parts = [
                p for p in waiting if len(members[p]) >= _LEAST_ROWS and keys[p] not in self._whole
            ]
            if not parts:
                break
            some = [members[part][:: -(-len(members[part]) // _MOST_ROWS)] for part in parts]
            tables = [self.columns.take(rows, axis=1) for rows in some]
            cuts, waiting = (
                _find_cuts(
                    tables, whiten, [waiting[part] and self._patience > 0 for part in parts]
                ),
                {},
            )
            for part, cut in zip(parts, cuts, strict=True):
                if cut is None:
                    self._whole.add(keys[part])
                    self._patience -= keys[part][1]
                if cut is None or count >= self.most:
                    continue
                sides = np.searchsorted(
                    cut.thresholds, cut.direction @ self.columns[:, members[part]]
                )
                pieces = (np.cumsum(np.bincount(sides) > 0) - 1)[sides]
                if new := list(range(count, count + pieces.max())):
                    labels[members[part]] = np.array([part, *new])[pieces]
                    waiting |= dict.fromkeys([part, *new], keys[part][1])
                    count += len(new)
        return labels


def _find_cuts(
    tables: list[np.ndarray], whiten: np.ndarray | None, pursue: list[bool]
) -> list[_Cut | None]:
    """For each table ``(d, n)``, try its columns, the principal axes of their correlations, and the
    axis along which it spreads most against a typical part."""
    d = len(tables[0])
    if not 1 < d <= MAX_TURNED:
        return [
            cut and _Cut(1.0 * (np.arange(d) == cut[0]), cut[1])
            for t in tables
            for cut in _deepest([t])[0]
        ]
    centred = [table - table.sum(axis=1, keepdims=True) / table.shape[1] for table in tables]
    covariances = np.array([table @ table.T / table.shape[1] for table in centred])
    scales = np.sqrt(np.maximum(np.einsum("pii->pi", covariances), 1e-300))[:, None]
    variances, axes = np.linalg.eigh(covariances / scales / scales.mT)
    axes *= variances[:, None] > 1e-13
    kinds = [np.broadcast_to(np.eye(d), axes.shape), axes.mT / scales]
    if whiten is not None:
        kinds.append(_top_axes(whiten.T @ covariances @ whiten) @ whiten.T)
    directions = list(np.concatenate(kinds, axis=1))
    cuts, orders = _deepest(
        [lines @ table for lines, table in zip(directions, tables, strict=True)]
    )
    for p, table in enumerate(tables):
        if cuts[p] is None and pursue[p] and table.shape[1] > max(8 * d, _LEAST_PURSUED):
            # Of all ways to whiten, this one mixes the columns least.
            sphere = (axes[p] / np.sqrt(np.maximum(variances[p], 1e-13))) @ axes[p].T / scales[p]
            firsts = directions[p][orders[p]] @ covariances[p] @ sphere.T
            directions[p] = _pursue(sphere @ centred[p], firsts) @ sphere
            (cuts[p],), _ = _deepest([directions[p] @ table])
    return [
        cut and _Cut(lines[cut[0]], cut[1]) for cut, lines in zip(cuts, directions, strict=True)
    ]


def _top_axes(matrices: np.ndarray) -> np.ndarray:
    """Nearly the leading eigenvector ``(n, 1, d)`` of each, from its 16th power."""
    matrices = matrices / np.maximum(np.einsum("pii->p", matrices), 1e-300)[:, None, None]
    for _ in range(4):
        matrices = matrices @ matrices
    return matrices[np.arange(len(matrices)), np.einsum("pii->pi", matrices).argmax(axis=1), None]


def _pursue(white: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Turn the directions towards skewness and kurtosis (Jones and Sibson, 1987), by fixed-point
    steps. Each also comes with the coefficients that chance could explain set to 0."""
    n = white.shape[1]
    for _ in range(_PURSUIT_ROUNDS):
        directions /= np.sqrt((directions**2).sum(axis=1, keepdims=True)) + 1e-300
        y = directions @ white
        squares = y * y
        cubes = squares * y
        skewness, kurtosis = (
            cubes.sum(axis=1)[:, None] / n,
            (cubes * y).sum(axis=1)[:, None] / n - 3,
        )
        directions = (3 * skewness * squares + kurtosis * (cubes - 3 * y)) @ white.T
    sizes = np.abs(directions)
    noise = np.minimum(4 * np.median(sizes, axis=1), sizes.max(axis=1))[:, None]
    directions = np.vstack([directions, directions * (sizes >= noise)])
    return np.vstack([directions, _sharpen(white, directions)])


def _sharpen(white: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Turn the directions towards a sharper histogram, by Fisher scoring under ever less
    smoothing. Many clusters in a row show their gaps only from just the right angle."""
    for blur in _BLURS:
        directions = directions / (np.sqrt((directions**2).sum(axis=1, keepdims=True)) + 1e-300)
        y = directions @ white
        low, widths, counts = _histograms(y)
        widths = widths[:, None] + 1e-9
        density, slope = counts @ blur
        scores = (
            np.take_along_axis(
                slope / (density + 1e-9), ((y - low[:, None]) / widths).astype(np.intp), 1
            )
            / widths
        )
        scores -= y * (scores * y).mean(axis=1, keepdims=True)
        directions = directions + scores @ white.T / ((scores**2).sum(axis=1, keepdims=True) + 1e-9)
    return directions


def _blur(width: float) -> np.ndarray:
    """Matrices that take a histogram to a smoothed one, and to the slope of that."""
    gaps = np.subtract.outer(np.arange(_BINS), np.arange(_BINS)) / width
    kernel = np.exp(-np.minimum(gaps**2 / 2, 50))
    return np.array([kernel, kernel * gaps / width])


_BLURS = [blur for width in (5, 2.5, 1.2) for blur in 4 * [_blur(width)]]


def _deepest(tables: list[np.ndarray]) -> tuple[list[tuple[int, np.ndarray] | None], np.ndarray]:
    """For each table: its row with the deepest clear gap, and the places of that row's gaps, if it
    has any. Also the rows that were worth a look."""
    lows, widths, counts = map(np.array, zip(*map(_histograms, tables), strict=True))
    pairs = counts[:, :, ::2] + counts[:, :, 1::2]
    over_gaussian = (pairs * np.log(np.maximum(pairs, 1))).sum(axis=2) + _cost(
        *(counts @ _POWERS).T
    ).T
    orders = np.argsort(np.where(widths > 0, -over_gaussian, np.inf))[:, :_SHORTLIST]
    shortlisted = counts[np.arange(len(tables))[:, None], orders]
    depths, crowding = (a.reshape(*orders.shape, -1) for a in _gaps(shortlisted.reshape(-1, _BINS)))
    cuts: list[tuple[int, np.ndarray] | None] = [None] * len(tables)
    deepest = depths.max(axis=2)
    for p in np.flatnonzero(deepest.any(axis=1)):
        best = deepest[p].argmax()
        deep, row = np.flatnonzero(depths[p, best]), orders[p, best]
        runs = np.split(deep, np.flatnonzero(deep[1:] - deep[:-1] > 1) + 1)
        edges = np.array([run[crowding[p, best, run].argmin()] for run in runs])
        cuts[p] = row, lows[p, row] + edges * widths[p, row]
    return cuts, orders


def _histograms(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: where its bins begin, their width, and their counts."""
    low = values.min(axis=1, keepdims=True)
    values = values - low
    widths = values.max(axis=1, keepdims=True) / (_BINS - 0.01)
    values /= widths + 1e-300
    values += np.arange(0, _BINS * len(values), _BINS)[:, None]
    counts = np.bincount(values.astype(np.intp).ravel(), minlength=_BINS * len(values))
    return low[:, 0], widths[:, 0], counts.reshape(-1, _BINS) * 1.0


def _cost(n: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Minus the log-likelihood of binned rows under their own Gaussian and weight."""
    n = np.maximum(n, 1)
    return n * (np.log(second / n - (first / n) ** 2 + 1 / 12) / 2 - np.log(n))


def _gaps(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each edge of each histogram: the depth of a clear gap or 0, and how crowded it is."""
    below = np.zeros((3, len(counts), _BINS + 1))
    np.cumsum(counts * _POWERS.T[:, None], axis=2, out=below[:, :, 1:])
    costs = _cost(*below) + _cost(*(below[:, :, -1:] - below))
    ends = below[0].take(_WINDOWS, axis=1)
    roots = np.sqrt(ends[:, :, 1] - ends[:, :, 0])  # (histogram, width, edge)
    left = np.maximum.accumulate(roots, axis=2)
    right = np.maximum.accumulate(roots[:, :, ::-1], axis=2)[:, :, ::-1]
    depths = (np.minimum(left, right) - 2 * roots).max(axis=1)
    chance = 6 + 1.5 * np.sqrt(below[0, :, -1:])  # Rows that are not Gaussian add the second term.
    clear = depths > np.where(costs[:, :1] - costs > chance, _SHALLOW, _DEEP)
    return depths * clear, roots.sum(axis=1)
