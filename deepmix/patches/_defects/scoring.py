"""From the densities of a surface's views to one score a cell."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from deepmix._engine.differences import Differences
from deepmix._engine.posteriors import softmax
from deepmix._spans import spans
from deepmix.mixture import GaussianMixture
from deepmix.mixture.internal import model_of
from deepmix.patches._defects.surface import CELL, Surface
from deepmix.patches._defects.views import VIEWS, View, blur

# A place's zone is its band of distance, in places, from the top or bottom and from either side.
_BANDS = (1, 2, 3, 4, 6, 8, 12)
N_BANDS = len(_BANDS) + 1
_BAND_AT = np.searchsorted(_BANDS, np.arange(_BANDS[-1] + 1), "right")
_BLOCK = 2**17  # values in hand at a time, which then stay in the cache
_WINSOR_LIMIT = 30  # robust deviations. One flaw among the sound pictures counts for no more.
_PSEUDO_COUNT = 10  # places of the whole surface's kind, added to each zone
_OFFSET = 1.0  # deviations. With it, a place that is a little odd in many views still counts.


def loss_map(view: View, density: GaussianMixture, surface: Surface) -> np.ndarray:
    """At each place of a view, minus the log-density but for its ``2 pi``; NaN off the mask."""
    valid, rows = view.features(surface)
    losses, known = np.zeros(valid.shape, np.float32), np.flatnonzero(valid)
    model = model_of(density)
    distances = Differences(model.means, model.whiten(), model.variances())
    offsets = model.offsets()
    for places in (known[span] for span in spans(len(known), view.width, _BLOCK)):
        found = distances(rows(*np.divmod(places, valid.shape[1])))
        losses.put(places, -softmax(found, -0.5, offsets, normalise=False, may_round=True)[1])
    if view.step == CELL:  # Places that lie so close are better averaged.
        sums = blur(np.dstack([losses, valid]))
        np.divide(sums[:, :, 0], sums[:, :, 1], out=losses, where=valid)
    return np.where(valid, losses, np.nan)


def baseline(losses: Sequence[np.ndarray]) -> np.ndarray:
    """The mean and deviation of one view's loss in each zone, from sound pictures.

    Rims, shadows and selvedges make a picture's edge vary more than its middle, so it needs its
    own measure. Opposite edges share one, which doubles the evidence.
    """
    values = np.concatenate(losses, axis=None).astype(np.float64)
    zones = np.concatenate([_zones(each) for each in losses], axis=None)
    known = ~np.isnan(values)
    values, zones = values[known], zones[known]
    if not len(values):
        return np.ones((2, N_BANDS, N_BANDS))
    low, middle, high = np.quantile(values[:: 1 + len(values) // 50_000], [0.16, 0.5, 0.84])
    values = np.minimum(values, middle + _WINSOR_LIMIT * max((high - low) / 2, 1))
    counts = np.bincount(zones, minlength=N_BANDS**2)

    def average(each: np.ndarray) -> np.ndarray:
        sums = np.bincount(zones, each, N_BANDS**2)
        return (sums + _PSEUDO_COUNT * each.mean()) / (counts + _PSEUDO_COUNT)

    means = average(values)
    variances = average((values - means[zones]) ** 2)
    # No zone is held to less than the usual one, since a few pictures can agree by chance.
    usual = np.quantile(variances, 0.5, weights=counts, method="inverted_cdf")
    variances = ndimage.gaussian_filter(variances.reshape(N_BANDS, N_BANDS), 0.7)
    deviations = np.sqrt(np.maximum(variances, max(usual, 1e-2)))
    return np.stack([means.reshape(N_BANDS, N_BANDS), deviations])


def combine(losses: dict[str, np.ndarray], baselines: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The score of each of the ``cells`` that is true: the length of its vector of deviations.

    ``losses`` are by the name of the view. One view alone can raise an alarm, and several that
    agree raise it sooner.
    """
    total = np.zeros(cells.shape, np.float32)
    for (name, values), usual in zip(losses.items(), baselines, strict=True):
        if not values.size:
            continue
        means, deviations = usual.reshape(2, -1).astype(np.float32)
        zones = _zones(values)
        excess = (values - means.take(zones)) / deviations.take(zones)
        excess[np.isnan(excess)] = 0
        if (factor := VIEWS[name].step // CELL) > 1:
            size = factor * excess.shape[1], factor * excess.shape[0]
            excess = np.asarray(Image.fromarray(excess).resize(size, Image.Resampling.BILINEAR))
        excess = np.square(np.maximum(excess + _OFFSET, 0))
        height, width = excess.shape  # A coarse grid stops short of the far edges.
        total[:height, :width] += excess
        total[:height, width:] += excess[:, -1:]
        total[height:, :width] += excess[-1]
        total[height:, width:] += excess[-1, -1]
    return np.sqrt(total, out=total) * cells


def _zones(values: np.ndarray) -> np.ndarray:
    """The zone of each place. A mask's edge, where the NaN begin, counts as the picture's."""
    outside = np.isnan(values)
    return _bands(outside) * N_BANDS + _bands(outside.T).T


def _bands(outside: np.ndarray) -> np.ndarray:
    """The band of each place's distance from the nearer edge above or below it."""
    lines = np.arange(len(outside), dtype=np.int32)[:, None]
    above = below = lines
    if outside.any():
        above = lines - np.maximum.accumulate(outside * (lines + 1), axis=0)
        below = lines - np.maximum.accumulate(outside[::-1] * (lines + 1), axis=0)
    return _BAND_AT.take(np.minimum(above, below[::-1]), mode="clip")
