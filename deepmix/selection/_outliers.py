"""Outliers as the rows of low density."""

import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import chdtri
from sklearn.base import OutlierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing
from deepmix._gaussians import mixture_in
from deepmix._state import Fields, require
from deepmix.selection._search import MixtureSearch
from deepmix.selection._shared import (
    COLUMN_FIELDS,
    Holder,
    check_held,
    fit_to,
    read_weights,
    seeded,
)

_FALSE_ALARMS = 0.01  # The share of a Gaussian's rows that contamination="auto" flags.
_MAX_COMPONENTS = 8
_ROWS_EACH = 4  # for each column, so that strays do not get components of their own
_FOLDS = 5
_HELD_OUT_ROWS = range(10, 20_000)  # With more, a model scores new rows as it does its own.


class MixtureOutlierDetector(OutlierMixin, Holder):
    """Flags the rows to which a mixture gives a low density, with `IsolationForest`'s conventions.

    A row with NaN has the density of its other values, which is on another scale than that of a
    whole row. So it is scored as if its missing values were typical of its component.

    Parameters
    ----------
    estimator : density estimator, optional
        A copy is fitted. None runs a `MixtureSearch`, over as many components as the rows can fill,
        up to 8.
    contamination : float in (0, 0.5] or "auto", default="auto"
        The share of the training rows to flag. "auto" sets the threshold from the quartiles of
        their scores, which a few outliers do not move: it would flag 1% of a Gaussian's rows.
        After a search on under 20,000 rows, those scores come from held-out folds.
    random_state : int, RandomState or None
        Seeds the search, or an ``estimator`` that has no seed.

    Attributes
    ----------
    estimator_ : fitted mixture
    offset_ : float
        The log-density below which a row is an outlier.

    References
    ----------
    Bishop, "Novelty detection and neural network validation", 1994.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from deepmix import MixtureOutlierDetector
    >>> detector = MixtureOutlierDetector(random_state=0).fit(load_iris().data)
    >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 1.5, 2.2]]).tolist()
    [1, -1]
    """

    _saved = COLUMN_FIELDS | {"estimator": "estimator_", "offset": "offset_"}

    def __init__(
        self, estimator: Any = None, *, contamination: Any = "auto", random_state: Any = None
    ) -> None:
        self.estimator = estimator
        self.contamination = contamination
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the density, and set the threshold. A fit that fails leaves the earlier model whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice.

        Returns
        -------
        self
        """
        share = self.contamination
        if not (0 < float(share) <= 0.5 if isinstance(share, Real) else str(share) == "auto"):
            raise ValueError(
                f'contamination must be "auto", or above 0 and at most 0.5; got {share!r}.'
            )
        with all_or_nothing(self):
            X = self._read(X, reset=True)
            if (weights := read_weights(sample_weight, len(X))) is not None:
                X, weights = X[weights > 0], weights[weights > 0]
            if self.estimator is None:
                self.estimator_ = _search(X, weights, self.random_state)
            else:
                self.estimator_ = fit_to(seeded(self.estimator, self.random_state), X, weights)
            if share == "auto" and self.estimator is None and len(X) in _HELD_OUT_ROWS:
                scores = _held_out_scores(self.estimator_, X, weights)
            else:
                scores = _scores(self.estimator_, X)
            options: Any = {} if weights is None else {"weights": weights, "method": "inverted_cdf"}
            if share == "auto":
                self.offset_ = _fence(np.quantile(scores, [0.25, 0.5, 0.75], **options), X.shape[1])
            else:
                self.offset_ = float(np.quantile(scores, share, **options))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row: the lower, the stranger.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        return _scores(self.estimator_, self._read(X, reset=False))

    def decision_function(self, X: Any) -> np.ndarray:
        """`score_samples` less ``offset_``: negative for an outlier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Whether each row is usual.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            1 for a usual row, and -1 for an outlier.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _check_state(self, fields: Fields) -> None:
        check_held(fields, [fields["estimator"]])
        offset = fields["offset"]
        require(isinstance(offset, float) and np.isfinite(offset), "offset must be a finite float")


def _fence(quartiles: np.ndarray, d: int) -> float:
    """A Gaussian's scores are a constant less half a chi-square. This scales that law to fit."""
    low, middle, high, limit = chdtri(d, [0.75, 0.5, 0.25, _FALSE_ALARMS])
    return float(quartiles[1] - (quartiles[2] - quartiles[0]) * (limit - middle) / (high - low))


def _search(X: np.ndarray, weights: np.ndarray | None, random_state: Any) -> Any:
    most = int(np.clip(len(X) // (_ROWS_EACH * (X.shape[1] + 2)), 1, _MAX_COMPONENTS))
    search = MixtureSearch(range(1, most + 1), random_state=random_state)
    return search.fit(X, sample_weight=weights).best_estimator_


def _scores(estimator: Any, X: np.ndarray) -> np.ndarray:
    model, X = mixture_in(estimator), X.astype(np.float64, copy=False)
    scores, gaps = model.score_samples(X), np.isnan(X)
    if (rows := gaps.any(axis=1)).any():
        # The mean of several components may lie between them all, so the likeliest one serves.
        flat = hasattr(model, "means_")
        typical = model.means_[model.predict(X[rows])] if flat else model.impute(X[rows])
        hidden = np.where(gaps[rows], np.nan, typical)
        scores[rows] += model.score_samples(typical) - model.score_samples(hidden)
    return scores


def _held_out_scores(estimator: Any, X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A model flatters its own rows, so a threshold from their scores would flag many new ones."""
    scores = _scores(estimator, X)
    folds = np.random.default_rng(0).permutation(len(X)) % _FOLDS
    for held in (folds == fold for fold in range(_FOLDS)):
        if np.isnan(X[~held]).all(axis=0).any():  # The fold has all that is known of a column.
            continue
        with warnings.catch_warnings():  # These models are not kept.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = fit_to(clone(estimator), X[~held], None if weights is None else weights[~held])
        scores[held] = _scores(model, X[held])
    return scores
