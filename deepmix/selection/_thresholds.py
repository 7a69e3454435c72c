"""The score below which a row is an outlier, and the scores of a density that a user gave."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import chdtri
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from deepmix._frames import as_array, like, rows_of
from deepmix._gaussians import mixture_in
from deepmix.selection._ensemble import quantile
from deepmix.selection._shared import fit_to
from deepmix.tables import TableMixture
from deepmix.tables.internal import Coded, Input, read_input

_FALSE_ALARMS = 0.01  # the share of usual rows that contamination="auto" flags
_MOST_STRAYS = 0.25  # A larger share of the rows is a population of its own.
_VALLEYS = np.arange(-8, -1.9, 0.25)  # where one may begin, on the ensemble's scale
_FOLDS = 5
_ENOUGH_HELD_OUT = 20_000  # rows, past which no more folds are used


def threshold_of_ensemble(coded: Coded, scores: np.ndarray) -> float:
    """It flags the strays among the training rows, and a hundredth of the others.

    Strays are a group whose scores a valley parts from the rest, and which lies all around the
    usual rows. A wide cluster lies beside them, and a heavy tail has no valley.
    """
    X, weights = coded.numbers, coded.counts
    strays = 0.0
    for edge in _VALLEYS:
        group, valley = scores < edge, (edge <= scores) & (scores < edge + 0.5)
        share = np.average(group, weights=weights)
        parted = 4 * (valley.sum() + 1) < group.sum()
        if parted and share <= _MOST_STRAYS and _surrounds(X[group], X[~group]):
            strays = np.average(group | valley, weights=weights)
    # A new row falls under the j-th of n scores with probability j / (n + 1).
    return float(quantile(scores, max(strays + _FALSE_ALARMS - 1 / len(X), 0), weights))


def _surrounds(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Whether the inner rows' mean is a usual value for the outer ones, in every column."""
    offsets = np.ma.masked_invalid(outer) - np.ma.masked_invalid(inner).mean(axis=0)
    return bool(np.ma.all(abs(offsets.mean(axis=0)) <= offsets.std(axis=0)))


def threshold_of_density(estimator: Any, given: Input) -> float:
    """A Gaussian's scores are a constant less half a chi-square. This widens that law to fit the
    quartiles of held-out scores, which a few outliers do not move."""
    if isinstance(estimator, Pipeline) and len(estimator) > 1:  # The folds share its coordinates.
        rows = estimator[:-1].transform(given.X)
        return threshold_of_density(estimator[-1], read_input(TableMixture(), rows, given.weights))
    scores, weights = _held_out_scores(estimator, given)
    first, median, third = quantile(scores, [0.25, 0.5, 0.75], weights)
    d = np.shape(given.X)[1] - list(given.kinds.values()).count("ignore")
    low, middle, high, limit = chdtri(d, [0.75, 0.5, 0.25, _FALSE_ALARMS])
    return float(median - max((third - first) / (high - low), 0.5) * (limit - middle))


def _held_out_scores(estimator: Any, given: Input) -> tuple[np.ndarray, np.ndarray | None]:
    """The scores of rows that were held out, and their weights. A model flatters its own rows."""
    draws = given.draws()
    X, weights, n = rows_of(given.X, draws.origins), draws.weights, len(draws.origins)
    folds = np.random.default_rng(0).permutation(n) % _FOLDS
    n_folds = min(_FOLDS, n, -(-_ENOUGH_HELD_OUT * _FOLDS // n))
    scores = np.empty(n)
    for fold in range(n_folds):
        model, kept, held = estimator, np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        # The other rows may be too few for the model, or know nothing of some column.
        with warnings.catch_warnings(), suppress(ValueError):
            warnings.simplefilter("ignore", ConvergenceWarning)  # These models are not kept.
            own = None if weights is None else weights[kept]
            model = fit_to(clone(estimator), rows_of(X, kept), own)
        scores[held] = typical_scores(model, rows_of(X, held))
    return scores[folds < n_folds], None if weights is None else weights[folds < n_folds]


def typical_scores(estimator: Any, X: Any) -> np.ndarray:
    """Log-densities, as if each row's missing values were typical of its component."""
    if isinstance(estimator, Pipeline):
        rows = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return typical_scores(estimator[-1], rows)
    model = mixture_in(estimator)
    if isinstance(model, TableMixture):
        return model.score_samples(model.impute(X))
    scores = model.score_samples(X)
    if not hasattr(model, "impute"):
        return scores
    numbers = as_array(X, "X")
    missing = np.isnan(numbers)
    if len(holed := np.flatnonzero(missing.any(axis=1))):
        rows = rows_of(X, holed)
        # The mean of several components may lie between them all, so the likeliest one serves.
        flat = hasattr(model, "means_")
        typical = model.means_[model.predict(rows)] if flat else as_array(model.impute(rows), "X")
        hidden = np.where(missing[holed], np.nan, typical)
        whole, known = (model.score_samples(like(rows, each)) for each in (typical, hidden))
        scores[holed] += whole - known
    return scores
