"""Outliers as the rows of low density."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_jobs
from deepmix._frames.reading import read
from deepmix._models.mixed.model import MixedModel
from deepmix._state import COLUMN_FIELDS, Fields, check_floats, require
from deepmix._threads import single_threaded_blas
from deepmix.mixture.internal import model_of
from deepmix.selection._ensemble import ensemble_scores, fit_ensemble, quantile
from deepmix.selection._shared import Holder, as_it_came, check_held, fit_to
from deepmix.selection._thresholds import (
    threshold_of_density,
    threshold_of_ensemble,
    typical_scores,
)
from deepmix.tables.internal import Input

_MAX_ROWS = 10_000  # that an ensemble's subsamples are drawn from


class MixtureOutlierDetector(OutlierMixin, Holder):
    """Flags the rows to which mixtures give a low density, with `IsolationForest`'s conventions.

    A row with NaN has the density of its other values, which is on another scale than that of a
    whole row. So it is scored as if its missing values were typical of its component.
    A frame may hold categories and dates, which are modelled as in `TableMixture`.

    Parameters
    ----------
    estimator : density estimator, optional
        A copy is fitted, and the score is its log-density. None fits an ensemble of small Gaussian
        mixtures, each to a subsample, and averages their standardised scores.
    contamination : float in (0, 0.5] or "auto", default="auto"
        The share of the training rows to flag. "auto" sets the threshold from held-out scores, so
        that it flags about 1% of new usual rows, and any strays among the training rows.
    columns : mapping, optional
        Overrides the kind of some columns, as in `TableMixture`.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`, for the ensemble or an ``estimator`` that names none.
    random_state : int, RandomState or None
        Seeds the ensemble, or an ``estimator`` that has no seed.

    Attributes
    ----------
    estimator_ : fitted mixture
        The fitted ``estimator``, or the member of the ensemble with the best held-out likelihood.
    offset_ : float
        The score below which a row is an outlier.

    References
    ----------
    Bishop, "Novelty detection and neural network validation", 1994.

    Aggarwal and Sathe, "Theoretical foundations and algorithms for outlier ensembles", 2015.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from deepmix import MixtureOutlierDetector
    >>> detector = MixtureOutlierDetector(random_state=0).fit(load_iris().data)
    >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 1.5, 2.2]]).tolist()
    [1, -1]
    """

    _saved = COLUMN_FIELDS | {
        "estimator": "estimator_",
        "offset": "offset_",
        "other_members": "_other_members",
        "quartiles": "_quartiles",
        "takes_tables": "_takes_tables",
    }
    _takes_tables: bool  # whether its densities are given the table as it comes
    _other_members: list[Any]  # of the ensemble, if there is one
    _quartiles: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        contamination: Any = "auto",
        columns: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.contamination = contamination
        self.columns = columns
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the density, and set the threshold. A fit that fails leaves the earlier model whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y, sample_weight
            As in `GaussianMixture.fit`.

        Returns
        -------
        self
        """
        share = self.contamination
        if not (0 < float(share) <= 0.5 if isinstance(share, Real) else str(share) == "auto"):
            raise ValueError(
                f'contamination must be "auto", or above 0 and at most 0.5; got {share!r}.'
            )
        check_jobs(self.n_jobs)
        with all_or_nothing(self):
            given = self._read_training(X, sample_weight)
            self._takes_tables = given.frame is not None
            if self.estimator is None:
                self.offset_ = self._fit_ensemble(given)
            else:
                density = self._copy_for(given, self.estimator, self.random_state)
                self.estimator_ = fit_to(density, given.X, given.weights)
                self._other_members, self._quartiles = [], None
            if share != "auto":
                self.offset_ = float(quantile(self._scores(given.X), share, given.weights))
            elif self.estimator is not None:
                self.offset_ = threshold_of_density(self.estimator_, given)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The lower, the stranger: the ensemble's score, or a given estimator's log-density.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        if not self._takes_tables:
            X = as_it_came(self.estimator_, X, self._read_numbers(X))
        return self._scores(X)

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

    def _fit_ensemble(self, given: Input) -> float:
        """Returns its automatic threshold."""
        if len(given.kept) < 2:
            raise ValueError("X has 1 sample, and outliers need at least 2. Give more rows.")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        coded = given.coded(given.schema())
        coded = coded.part(rng.permutation(len(coded.X))[:_MAX_ROWS])
        coded = replace(coded, X=coded.X.astype(np.float64))
        with single_threaded_blas():
            members, self._quartiles, scores = fit_ensemble(coded, rng, self.n_jobs)
        estimators = [self._estimator_of(member, coded.schema, None) for member in members]
        self.estimator_, *self._other_members = estimators
        return threshold_of_ensemble(coded, scores)

    def _scores(self, X: Any) -> np.ndarray:
        if not self._other_members:
            return typical_scores(self.estimator_, X)
        models = [model_of(member) for member in [self.estimator_, *self._other_members]]
        if self._takes_tables:
            X, members = models[0].schema.coded(read(X)), [model.mixture for model in models]
        else:
            X, members = X.astype(np.float64, copy=False), list(map(MixedModel.of, models))
        return ensemble_scores(members, self._quartiles, X, self.n_jobs)

    def _check_state(self, fields: Fields) -> None:
        members = [fields["estimator"], *fields["other_members"]]
        check_held(fields, members)
        if len(members) > 1:
            check_floats(fields["quartiles"], "quartiles", (len(members), 3))
        offset = fields["offset"]
        require(isinstance(offset, float) and np.isfinite(offset), "offset must be a finite float")
