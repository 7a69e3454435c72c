"""Classification by a mixture for each class."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from deepmix._checks import all_or_nothing, check_jobs
from deepmix._frames import rows_of
from deepmix._frames.reading import read
from deepmix._state import COLUMN_FIELDS, Fields, check_floats, check_probabilities, require
from deepmix._threads import single_threaded_blas
from deepmix.mixture.internal import model_of
from deepmix.selection._discriminant import choose
from deepmix.selection._shared import Holder, as_it_came, check_held, fit_to
from deepmix.tables import TableMixture
from deepmix.tables.internal import Input, fit_coded, kinds_in


class MixtureClassifier(ClassifierMixin, Holder):
    """One mixture for each class, and Bayes' rule. NaN is a missing value.

    A frame may hold categories and dates, which are modelled as in `TableMixture`.

    Parameters
    ----------
    estimator : density estimator, optional
        A copy is fitted to each class. Of a `Pipeline`, only the last step is: the others are
        fitted once, to all rows. None searches, by cross-validation on the labels, for the
        number of components, the weight of their tails, and how far their covariances are drawn
        towards one that all classes share. That spans linear and quadratic discriminant analysis.
    columns : mapping, optional
        Overrides the kind of some columns, as in `TableMixture`.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`, for the search or an ``estimator`` that names none.
    random_state : int, RandomState or None
        Seeds the search, or an ``estimator`` that has no seed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that have any weight.
    class_prior_ : ndarray of shape (n_classes,)
        Each one's share of the rows.
    estimators_ : list of fitted mixtures
        Each one's density.

    References
    ----------
    Hastie and Tibshirani, "Discriminant analysis by Gaussian mixtures", 1996.

    Friedman, "Regularized discriminant analysis", 1989.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from deepmix import MixtureClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MixtureClassifier(random_state=0).fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.9, float("nan"), 5.9, 2.2]]).tolist()
    [0, 2]
    """

    _saved = COLUMN_FIELDS | {
        "classes": "classes_",
        "class_prior": "class_prior_",
        "estimators": "estimators_",
        "constants": "_constants",
        "takes_tables": "_takes_tables",
    }
    _takes_tables: bool  # whether its densities are given the table as it comes
    _constants: np.ndarray | None  # each column's one value in training, or NaN if it varied

    def __init__(
        self,
        estimator: Any = None,
        *,
        columns: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.columns = columns
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each class's mixture. A fit that fails leaves the earlier model whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The class of each row.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice.

        Returns
        -------
        self
        """
        check_jobs(self.n_jobs)
        with all_or_nothing(self), single_threaded_blas():
            given = self._read_training(X, sample_weight)
            y = column_or_1d(y, warn=True)
            check_consistent_length(given.X if sample_weight is None else X, y)
            with np.errstate(invalid="ignore"):  # It casts NaN before it refuses it.
                check_classification_targets(y)
            self.classes_, classes = np.unique(y[given.kept], return_inverse=True)
            totals = np.bincount(classes, given.weights)
            self.class_prior_ = totals / totals.sum()
            self._takes_tables, self._constants = given.frame is not None, None
            if given.frame is None:
                rows = np.asarray(given.X)
                lowest, highest = np.fmin.reduce(rows), np.fmax.reduce(rows)
                self._constants = np.where(lowest == highest, lowest, np.nan).astype(np.float64)
            seed = int(check_random_state(self.random_state).randint(2**31))
            if self.estimator is None:
                self.estimators_ = self._search(given, classes, seed)
            elif isinstance(density := self._copy_for(given, self.estimator, seed), TableMixture):
                self.estimators_ = _fit_tables(density, given, classes)
            else:
                self.estimators_ = self._fit_copies(density, given, classes)
        return self

    def _search(self, given: Input, classes: np.ndarray, seed: int) -> list[Any]:
        coded = given.coded(given.schema(kinds=_constant_columns(given)), classes)
        unit = max(coded.table(1, seed, 1).rows.row_weight, 1.0)
        coded = replace(coded, weights=coded.counts / unit)
        prior = coded.table(1, seed, 1).category_prior if coded.n_levels else None
        coded = replace(coded, X=coded.X.astype(np.float64), prior=prior)
        mixtures = choose(coded, classes, seed, self.n_jobs)
        return [self._estimator_of(mixture, coded.schema, seed) for mixture in mixtures]

    def _fit_copies(self, density: Any, given: Input, classes: np.ndarray) -> list[Any]:
        """Densities compare only in the same coordinates, so a pipeline's transforms are shared."""
        X, last, shared = given.X, density, []
        if isinstance(density, Pipeline) and len(density) > 1:
            transforms = density[:-1]
            X = transforms.fit_transform(X, classes)
            last, shared = density[-1], transforms.steps
        copies = []
        for code, label in enumerate(self.classes_.tolist()):
            copy, rows = clone(last), np.flatnonzero(classes == code)
            weights = None if given.weights is None else given.weights[rows]
            try:
                fit_to(copy, rows_of(X, rows), weights)
            except ValueError as error:
                raise ValueError(f"In the class {label!r}: {error}") from error
            copies.append(Pipeline([*shared, (density.steps[-1][0], copy)]) if shared else copy)
        return copies

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        codes = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The log of `predict_proba`, which stays accurate where that is 0.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        check_is_fitted(self)
        if not self._takes_tables:
            rows = self._read_numbers(X).astype(np.float64, copy=False)
            if self._constants is not None and (constant := ~np.isnan(self._constants)).any():
                # Such a column says nothing of the classes, whatever it holds now.
                usual = np.nan if self.estimator is None else self._constants
                rows = np.where(constant, usual, rows)
            X = as_it_came(self.estimators_[0], X, rows)
        if isinstance(self.estimators_[0], TableMixture):  # All code a table alike.
            coded = model_of(self.estimators_[0]).schema.coded(read(X))
            scores = [model_of(density).scores(coded) for density in self.estimators_]
        else:
            scores = [density.score_samples(X) for density in self.estimators_]
        return log_softmax(np.column_stack(scores) + np.log(self.class_prior_), axis=1)

    def __deepmix_restore__(self, fields: Fields) -> None:
        super().__deepmix_restore__(fields)
        self.classes_ = np.asarray(self.classes_)

    def _check_state(self, fields: Fields) -> None:
        classes, n = np.asarray(fields["classes"]), len(fields["estimators"])
        check_held(fields, fields["estimators"])
        require(classes.shape == np.unique(classes).shape == (n,), f"classes must be {n} labels")
        check_probabilities(fields["class_prior"], "class_prior", (n,))
        require(fields["class_prior"].all(), "class_prior must be positive")
        if fields["constants"] is not None:
            check_floats(np.nan_to_num(fields["constants"]), "constants", (fields["n_features"],))


def _constant_columns(given: Input) -> dict[Any, str]:
    """They say nothing of the classes, and are ignored."""
    if (frame := given.frame) is None:
        return {}
    columns = ((name, frame.column(name)) for name in frame.series if name not in given.kinds)
    return {name: "ignore" for name, own in columns if len(set(own.values[own.known()])) < 2}


def _fit_tables(density: TableMixture, given: Input, classes: np.ndarray) -> list[Any]:
    assert given.frame is not None
    given = replace(given, kinds=kinds_in(given.frame, density.columns))
    coded = given.coded(given.schema(_constant_columns(given)), classes).shaped(density.warp)
    members = classes[coded.origins] == np.arange(classes.max() + 1)[:, None]
    return [fit_coded(clone(density), coded.part(rows)) for rows in members]
