"""How many clusters a mixture has: the peaks of its density that a deep valley parts."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.special import expit

from deepmix._gaussians import gaussians_of
from deepmix._models.flat.student import free_model
from deepmix.mixture.internal import estimator_around, model_of
from deepmix.tables import TableMixture
from deepmix.tables.internal import numbers_of

# Each variance is widened by these shares of the mean within components, and of the table's. A
# spike then cannot stand apart, and a chain of thin components has no holes.
_OF_COMPONENTS, _OF_TABLE = 0.02, 0.002
_NEIGHBOURS = 6  # of each component, to which a ridge is followed
_RIDGE = np.r_[0, expit(np.linspace(-7, 7, 37)), 1]  # places on it, closest near its ends
_DEPTH = np.log(3)  # A valley has under a third of the density of the lower peak.
_CONFUSED = 0.025  # Components that overlap by a smaller share are apart, valley or none.


class Landscape(NamedTuple):
    overlaps: np.ndarray  # (k, k), as in `_graph`
    peaks: np.ndarray  # (k,): the log-density at each mean
    pairs: np.ndarray  # (2, n_pairs) of neighbours
    saddles: np.ndarray  # (n_pairs,): the least log-density on the ridge between them


def landscape(model: Any, X: Any, weights: np.ndarray, ridges: bool = True) -> Landscape:
    """That of a flat mixture, or a `TableMixture` of one, over these rows. Only counting the
    clusters needs the ``ridges`` between pairs."""
    shares, table = weights / weights.sum(), isinstance(model, TableMixture)
    wide = None
    if not table or model.means_.size:
        wide = _widened(model, numbers_of(model, X) if table else X, shares)
    posteriors = model.predict_proba(X) if wide is None or table else wide.predict_proba(X)
    overlaps = posteriors.T @ (posteriors * shares[:, None]) + 1e-15
    pairs = _neighbours(overlaps) if ridges else np.empty((2, 0), np.intp)
    if wide is None:
        peaks = np.log(model.weights_)
        saddles = peaks[pairs].min(axis=0)
    else:
        peaks, saddles = wide.score_samples(wide.means_), _saddles(wide, pairs)
    if table:
        saddles = saddles - _depths_in_categories(model, pairs)
    return Landscape(overlaps, peaks, pairs, saddles)


def count_clusters(land: Landscape) -> int:
    """Flood the density from the top. Where two peaks meet, the lower joins the higher unless the
    valley is deep (Chazal, Guibas, Oudot and Skraba, 2013), or their rows are seldom confused."""
    homes, masses = np.arange(len(land.peaks)), land.overlaps.sum(axis=1)
    for place in np.argsort(-land.saddles, kind="stable"):
        pair = land.pairs[:, place]
        lower, higher = sorted(homes[pair], key=land.peaks.__getitem__)
        shallow = land.peaks[lower] - land.saddles[place] < _DEPTH
        overlap = land.overlaps[np.ix_(homes == lower, homes == higher)].sum()
        if shallow and overlap > _CONFUSED * masses[pair].min():
            homes[homes == lower] = higher
    return len(np.unique(homes))


def _widened(model: Any, X: np.ndarray, shares: np.ndarray) -> Any:
    gaussians = gaussians_of(model)
    weights, means, covariances = gaussians.flatten()
    variances = covariances if gaussians.diagonal else np.einsum("kii->ki", covariances)
    known = np.ma.masked_invalid(X)
    residuals = known - np.ma.average(known, 0, shares)
    spread = np.ma.filled(np.ma.average(residuals**2, 0, shares), 0)
    added = _OF_COMPONENTS * weights @ variances + _OF_TABLE * spread
    covariances = covariances + (added if gaussians.diagonal else np.diag(added))
    return estimator_around(free_model(weights, means, covariances, gaussians.dof))


def _neighbours(overlaps: np.ndarray) -> np.ndarray:
    masses = overlaps.sum(axis=1)
    near = np.zeros(overlaps.shape, bool)
    order = np.argsort(-overlaps / np.sqrt(masses), axis=1, kind="stable")
    np.put_along_axis(near, order[:, : _NEIGHBOURS + 1], True, axis=1)
    return np.array(np.nonzero(np.triu(near | near.T, 1)))


def _saddles(model: Any, pairs: np.ndarray) -> np.ndarray:
    """The peaks and saddles of two components lie on their ridgeline (Ray and Lindsay, 2005)."""
    saddles = []
    for a, b in pairs.T:
        ridge = _ridge(model, a, b)
        lowest = model.score_samples(ridge(_RIDGE)).argmin()
        near = _RIDGE[max(lowest - 1, 0) : lowest + 2]
        saddles.append(model.score_samples(ridge(np.linspace(near[0], near[-1], 21))).min())
    return np.array(saddles)


def _ridge(model: Any, a: int, b: int) -> Callable[[np.ndarray], np.ndarray]:
    """The points of the ridgeline, from the mean of ``b`` at 0 to that of ``a`` at 1."""
    means, precisions = model.means_, model.precisions_
    if precisions.ndim == 2:
        ratios, axes, gap = precisions[b] / precisions[a], None, means[b] - means[a]
    else:  # Along these axes, both are diagonal.
        ratios, axes = eigh(precisions[b], precisions[a])
        gap = (means[b] - means[a]) @ precisions[a] @ axes

    def points(shares: np.ndarray) -> np.ndarray:
        pulls = np.outer(1 - shares, np.maximum(ratios, 1e-300))
        steps = pulls / (pulls + shares[:, None]) * gap
        return means[a] + (steps if axes is None else steps @ axes.T)

    return points


def _depths_in_categories(model: TableMixture, pairs: np.ndarray) -> np.ndarray:
    """Between two like Gaussians, a valley is as deep as their Bhattacharyya distance, less log 2.
    The same serves for categories."""
    categories, distances = model_of(model).mixture.categories, np.zeros(pairs.shape[1])
    for variable in range(len(model_of(model).schema.variables)):
        roots = np.sqrt(categories.chances(variable)[:, 0].T)
        distances -= np.log((roots[:, pairs[0]] * roots[:, pairs[1]]).sum(axis=0))
    return np.maximum(distances - np.log(2), 0)
