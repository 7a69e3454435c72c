"""What every fitted mixture answers: densities, labels, samples, criteria and conditionals."""

from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_integer
from deepmix._engine.rows import JobFactory, Rows, Summed, load_block
from deepmix._frames import labels_in, labels_of, note_labels, place_of
from deepmix._frames.reading import computed
from deepmix._frames.writing import with_null_column
from deepmix._gaussians import Gaussians
from deepmix._models.missing.conditioning import Known, read_known
from deepmix._models.mixed.model import job_of
from deepmix._spans import batches
from deepmix._threads import single_threaded_blas
from deepmix.mixture._input import check_enough, read_rows, with_imputed

if TYPE_CHECKING:
    from deepmix._models.mixed.prediction import ColumnDistribution

MAX_SAMPLE_VALUES = 2**30


class Density(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseEstimator, ABC):
    n_jobs: int | None
    random_state: Any
    verbose: int

    _allow_nan = True

    @abstractmethod
    def _model(self) -> Any:
        """The fitted model as a value, from the attributes."""

    @abstractmethod
    def _conditional(self, known: Known) -> Any:
        """A fitted estimator over the columns that are not known."""

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. A row with NaN has the density of its other values.
        """
        return self._map(X, "scores", (), np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The weights of the mean.

        Returns
        -------
        float
            In nats a row. Higher is better.
        """
        total, weight = self._total(X, "scores", sample_weight)
        return total / weight

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each label.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
        """
        check_is_fitted(self)
        return self._map(X, "posteriors", (self._n_features_out,), np.float64)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The log of `predict_proba`, which stays accurate where that is 0.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
        """
        check_is_fitted(self)
        return self._map(X, "log_posteriors", (self._n_features_out,), np.float64)

    def transform(self, X: Any) -> np.ndarray:
        """The posteriors of `predict_proba`, as features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
        """
        return self.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._map(X, "labels", (), np.intp)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the model, in random order.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or None
            None uses the estimator's own.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        check_integer("n_samples", n_samples, 1)
        if n_samples > (limit := MAX_SAMPLE_VALUES // self._n_columns()):
            raise ValueError(
                f"n_samples is limited to {limit:,} for {self._n_columns()} columns; got "
                f"{n_samples:,}. Draw several batches, each with its own random_state."
            )
        seed = self.random_state if random_state is None else random_state
        return self._sample(int(n_samples), check_random_state(seed))

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion, ``n_parameters * log(n) - 2 * log_likelihood``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Usually the training rows.

        Returns
        -------
        float
            Lower is better.
        """
        total, n = self._total(X, "scores")
        return float(self._n_parameters() * np.log(n) - 2 * total)

    def aic(self, X: Any) -> float:
        """The Akaike information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Usually the training rows.

        Returns
        -------
        float
            ``2 * n_parameters - 2 * log_likelihood``. Lower is better.
        """
        return -2 * self._total(X, "scores")[0] + 2 * self._n_parameters()

    def icl(self, X: Any) -> float:
        """The integrated completed likelihood: `bic`, plus a penalty for uncertain labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Usually the training rows.

        Returns
        -------
        float
            ``bic(X) - 2 * predict_log_proba(X).max(axis=1).sum()``. Lower is better.
        """
        total, n = self._total(X, "labelled_scores")
        return float(self._n_parameters() * np.log(n) - 2 * total)

    def impute(self, X: Any, *, sample: bool = False, random_state: Any = None) -> Any:
        """Replace each missing value by its mean given the rest of its row, or by a draw.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN, masked entries and nulls are missing.
        sample : bool, default=False
            Whether to draw each row's missing values together, as multiple imputation needs.
        random_state : int, RandomState or None
            Seeds the draws. With None, each call draws afresh.

        Returns
        -------
        array or DataFrame of shape (n_samples, n_features)
            A copy. A DataFrame keeps its kind, its known cells, and each type that holds the means.
        """
        check_is_fitted(self)
        if not sample:
            return with_imputed(self, X, self._map(X, "imputed", (self._n_columns(),), np.float64))
        from deepmix._models.mixed.prediction import ColumnDistribution, conditionals

        X = computed(X)
        values, gaussians = self._in_memory(X), self.__deepmix_gaussians__()
        rng = check_random_state(random_state)
        for column in range(values.shape[1]):  # Each is drawn given those before it.
            for rows in batches(np.flatnonzero(np.isnan(values[:, column])), gaussians.count):
                given = ColumnDistribution(conditionals(gaussians, values[rows], column))
                values[rows, column] = given.rvs(rng)
        return with_imputed(self, X, values)

    def predict_column(self, X: Any, column: Any) -> "ColumnDistribution":
        """The distribution of one column in each row, given the row's other known values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            What it holds in that column is ignored, and a frame may lack it.
        column : int or str
            A position, or a name where the data had names.

        Returns
        -------
        ColumnDistribution
        """
        from deepmix._models.mixed.prediction import ColumnDistribution, conditionals

        check_is_fitted(self)
        labels, given = labels_in(self), labels_of(X)
        place = place_of(column, labels, self._n_columns())
        if labels and given and set(labels) - set(given) == {labels[place]}:
            X = with_null_column(X, labels, labels[place])
        return ColumnDistribution(
            conditionals(self.__deepmix_gaussians__(), self._in_memory(X), place)
        )

    def condition(self, values: Any) -> Any:
        """The distribution of the other columns, given the values of some.

        Parameters
        ----------
        values : mapping or Series
            ``{column: value}``. A column is a position, or a name where the data had names.

        Returns
        -------
        fitted mixture
            Over the other columns, in their order. A deep model gives a `GaussianMixture`, with a
            component for each path, scale and symmetry.
        """
        check_is_fitted(self)
        labels = labels_in(self)
        known = read_known(values, labels, self._n_columns())
        result = self._conditional(known)
        note_labels(result, labels and [labels[place] for place in known.rest])
        return result.set_params(random_state=self.random_state, n_jobs=self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allow_nan
        return tags

    def __deepmix_gaussians__(self) -> Gaussians:
        return self._model().gaussians(tuple(labels_in(self)))

    def _job(self, rows: Rows, output: str) -> JobFactory:
        """The job that gives an ``output`` of a `Scorer`, or the "imputed" rows."""
        return job_of(self._model(), rows.in_float32, output)

    def _sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        return self._model().sample(n, rng)

    def _n_parameters(self) -> int:
        return self._model().n_parameters()

    def _n_columns(self) -> int:
        return self.n_features_in_

    def _rows(self, X: Any, weights: Any = None) -> Rows:
        check_is_fitted(self)
        rows = read_rows(self, X, weights, reset=False, resident=False)
        if rows.n_features != self._n_columns():  # Attributes set by hand leave no n_features_in_.
            raise ValueError(
                f"X has {rows.n_features} features, but {type(self).__name__} is expecting "
                f"{self._n_columns()} features as input."
            )
        return rows

    def _in_memory(self, X: Any) -> np.ndarray:
        return load_block(np.asarray(self._rows(X).X), None, None, allow_nan=True).X

    def _map(
        self, X: Any, output: str, shape: tuple[int, ...], dtype: type, **options: Any
    ) -> np.ndarray:
        rows = self._rows(X)
        with single_threaded_blas():
            return rows.map(self._job(rows, output, **options), shape, dtype, bool(self.verbose))

    def _total(self, X: Any, output: str, weights: Any = None) -> tuple[float, float]:
        """The weighted sum of an output that is one number a row, and the sum of the weights."""
        rows = self._rows(X, weights)
        weight = check_enough(rows, 1)
        with single_threaded_blas():
            summed = partial(Summed, self._job(rows, output))
            return rows.total(summed, progress=bool(self.verbose))[0], weight
