"""From the densities of a surface's views to one score a cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from deepmix.patches._defects.surface import CELL, Surface
from deepmix.patches._defects.views import View

# A place's zone is its band of distance, in places, from the top or bottom and from either side.
_BANDS = (1, 2, 3, 4, 6, 8, 12)
N_BANDS = len(_BANDS) + 1
_BAND_AT = np.searchsorted(_BANDS, np.arange(_BANDS[-1] + 1), "right")
_BLOCK = 2**14  # rows in hand at a time
_WILD = 30  # robust deviations. One flaw among the sound pictures counts for no more than this.
_PRIOR = 10  # places of the whole surface's kind, added to each zone
_SLACK = 1.0  # deviations. With it, a place that is a little odd in many views still counts.


def surprise(view: View, density: Any, surface: Surface) -> np.ndarray:
    """Minus the log-density at each place of a view, perhaps pooled; NaN off the mask."""
    from deepmix.patches._defects import kernels

    sight = view.look(surface)
    values, (i, j) = np.zeros((*sight.valid.shape, 2), np.float32), np.nonzero(sight.valid)
    for start in range(0, len(i), _BLOCK):
        places = i[start : start + _BLOCK], j[start : start + _BLOCK]
        values[:, :, 0][places] = -log_densities(density, sight.rows(*places))
    values[:, :, 1] = sight.valid
    if view.pooled and len(i):
        values = kernels.blur(values)
    return values[:, :, 0] / np.where(sight.valid, values[:, :, 1], np.nan)


def log_densities(density: Any, rows: np.ndarray) -> np.ndarray:
    """`GaussianMixture.score_samples` for narrow float32 rows, less its constant, and quicker."""
    from deepmix.patches._defects import kernels

    roots, d = density.precisions_cholesky_, rows.shape[1]
    width = -(-d // kernels.TILE) * kernels.TILE
    whiteners = np.zeros((len(roots), width, width), np.float32)
    whiteners[:, :d, :d] = roots.transpose(0, 2, 1)
    shifts = (whiteners[:, :, :d] @ density.means_[:, :, None])[:, :, 0].astype(np.float32)
    terms = np.empty((len(roots), len(rows)), np.float32)
    kernels.squared_distances(rows, whiteners, shifts, terms)
    peaks = np.log(np.einsum("kii->ki", roots)).sum(axis=1) + np.log(density.weights_ + 1e-30)
    terms *= -0.5
    terms += peaks[:, None].astype(np.float32)
    best = terms.max(axis=0)
    terms -= best
    return best + np.log(np.exp(np.maximum(terms, -30, out=terms), out=terms).sum(axis=0))


def baseline(surprises: Sequence[np.ndarray]) -> np.ndarray:
    """The mean and deviation of one view's surprise in each zone, from sound pictures.

    Rims, shadows and selvedges make a picture's edge vary more than its middle, so it needs its
    own measure. Opposite edges share one, which doubles the evidence.
    """
    values = np.concatenate(surprises, axis=None).astype(np.float64)
    zones = np.concatenate([_zones(each) for each in surprises], axis=None)
    values, zones = values[seen := ~np.isnan(values)], zones[seen]
    if not len(values):
        return np.ones((2, N_BANDS, N_BANDS))
    low, middle, high = np.quantile(values[:: 1 + len(values) // 50_000], [0.16, 0.5, 0.84])
    values = np.minimum(values, middle + _WILD * max((high - low) / 2, 1))
    counts = np.bincount(zones, minlength=N_BANDS**2)

    def average(each: np.ndarray) -> np.ndarray:
        return (np.bincount(zones, each, N_BANDS**2) + _PRIOR * each.mean()) / (counts + _PRIOR)

    means = average(values)
    variances = average((values - means[zones]) ** 2)
    # No zone is held to less than the usual one, since a few pictures can agree by chance.
    usual = np.quantile(variances, 0.5, weights=counts, method="inverted_cdf")
    variances = ndimage.gaussian_filter(variances.reshape(N_BANDS, N_BANDS), 0.7)
    deviations = np.sqrt(np.maximum(variances, max(usual, 1e-2)))
    return np.stack([means.reshape(N_BANDS, N_BANDS), deviations])


def combine(
    views: Sequence[View], surprises: Sequence[np.ndarray], baselines: Any, cells: np.ndarray
) -> np.ndarray:
    """The score of each of the ``cells`` that is true: the length of its vector of deviations.

    One view alone can so raise an alarm, and several that agree raise it sooner.
    """
    total = np.zeros(cells.shape, np.float32)
    for view, values, usual in zip(views, surprises, baselines, strict=True):
        if not values.size:
            continue
        means, deviations = usual.reshape(2, -1).astype(np.float32)
        zones = _zones(values)
        excess = (values - means.take(zones)) / deviations.take(zones)
        excess[np.isnan(excess)] = 0
        if (factor := view.step // CELL) > 1:
            size = factor * excess.shape[1], factor * excess.shape[0]
            excess = np.asarray(Image.fromarray(excess).resize(size, Image.Resampling.BILINEAR))
        excess = np.square(np.maximum(excess + _SLACK, 0))
        height, width = excess.shape  # A coarse grid stops short of the far edges.
        total[:height, :width] += excess
        total[:height, width:] += excess[:, -1:]
        total[height:, :width] += excess[-1]
        total[height:, width:] += excess[-1, -1]
    return np.sqrt(total, out=total) * cells


def _zones(values: np.ndarray) -> np.ndarray:
    """The zone of each place. A mask's edge, where the NaN begin, counts as the picture's."""
    gaps, bands = np.isnan(values), []
    for lines in (gaps, gaps.T):
        steps = np.arange(len(lines), dtype=np.int32)[:, None]
        since = until = steps
        if gaps.any():
            since, until = (
                steps - np.maximum.accumulate(way * (steps + 1), axis=0)
                for way in (lines, lines[::-1])
            )
        bands.append(_BAND_AT.take(np.minimum(since, until[::-1]), mode="clip"))
    return bands[0] * N_BANDS + bands[1].T
