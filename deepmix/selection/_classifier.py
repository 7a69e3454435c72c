"""Classification by a mixture for each class."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from deepmix._checks import all_or_nothing
from deepmix._frames import read_weights
from deepmix._state import Fields, check_floats, check_probabilities, require
from deepmix.mixture.internal import CategoryPrior, CodedMixture
from deepmix.selection._discriminant import Labelled, choose, joint_scores
from deepmix.selection._shared import (
    COLUMN_FIELDS,
    Holder,
    check_held,
    fit_to,
    rows_of,
    schema_of,
    seeded,
)
from deepmix.tables import TableMixture
from deepmix.tables.internal import (
    STRUCTURES,
    TableModel,
    fit_with_schema,
    has_labels,
    read,
    table_mixture_of,
)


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
    _optional = (*Holder._optional, "constants", "takes_tables")
    _takes_tables = False  # whether its densities are given the table as it comes
    n_jobs: int | None = None
    _constants: np.ndarray | None = None  # each column's one value in training, or NaN if it varied

    def __init__(
        self, estimator: Any = None, *, n_jobs: int | None = None, random_state: Any = None
    ) -> None:
        self.estimator = estimator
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
        with all_or_nothing(self):
            frame = read(X) if has_labels(X) or isinstance(self.estimator, TableMixture) else None
            X = self._read(X, reset=True) if frame is None else X
            y = column_or_1d(y, warn=True)
            check_consistent_length(X, y)
            with np.errstate(invalid="ignore"):  # It casts NaN before it refuses it.
                check_classification_targets(y)
            if (weights := read_weights(sample_weight, len(X))) is not None:
                X, y, weights = rows_of(X, weights > 0), y[weights > 0], weights[weights > 0]
            self.classes_, codes = np.unique(y, return_inverse=True)
            totals = np.bincount(codes, weights)
            self.class_prior_ = totals / totals.sum()
            seed = int(check_random_state(self.random_state).randint(2**31))
            if frame is not None:
                self._note_columns(frame)
                self.estimators_ = self._fit_tables(X, codes, weights, seed)
                self._constants, self._takes_tables = None, True
                return self
            self._takes_tables = False
            lowest, highest = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
            self._constants = np.where(lowest == highest, lowest, np.nan).astype(np.float64)
            if self.estimator is None:
                weights = np.ones(len(X)) if weights is None else weights
                table = Labelled(X.astype(np.float64), codes, weights)
                self.estimators_ = choose(table, seed, self.n_jobs)
            else:
                self.estimators_ = self._fit_copies(X, codes, weights, seed)
        return self

    def _fit_tables(
        self, X: Any, codes: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> list[Any]:
        """A density for each class, of a table with more than numbers in it."""
        frame, density = read(X), self.estimator
        if isinstance(density, STRUCTURES):
            density = TableMixture(density, warp=False)
        if density is not None and not isinstance(density, TableMixture):
            return self._fit_copies(X, codes, weights, seed)
        kinds = {
            n: "ignore" for n, own in frame.columns.items() if len(set(own.values[own.known()])) < 2
        }
        if density is None:
            schema = schema_of(frame, kinds, masses=False)
            coded = schema.encode(schema.align(frame))
            prior = (
                CategoryPrior.of(coded[:, schema.d :], schema.n_levels, 1.0)
                if schema.variables
                else None
            )
            table = Labelled(
                coded, codes, np.ones(len(coded)) if weights is None else weights, prior
            )
            mixtures = (
                m if prior else CodedMixture.of(m) for m in choose(table, seed, self.n_jobs)
            )
            return [
                table_mixture_of(TableModel(schema, [], m), self.n_jobs, seed) for m in mixtures
            ]
        schema = schema_of(frame, kinds | dict(density.columns or {}))
        return [
            fit_with_schema(
                seeded(density, seed, self.n_jobs),
                schema,
                frame.part(rows),
                None if weights is None else weights[rows],
            )
            for rows in codes == np.arange(len(self.classes_))[:, None]
        ]

    def _fit_copies(
        self, X: np.ndarray, codes: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> list[Any]:
        """Densities compare only in the same coordinates, so a pipeline's transforms are shared."""
        density, shared = self.estimator, []
        if isinstance(density, Pipeline) and len(density) > 1:
            transforms = clone(density[:-1])
            X = transforms.fit_transform(X, codes)
            density, shared = density[-1], transforms.steps
        copies = []
        for code, label in enumerate(self.classes_.tolist()):
            copy, rows = seeded(density, seed, self.n_jobs), codes == code
            try:
                fit_to(copy, rows_of(X, rows), None if weights is None else weights[rows])
            except ValueError as error:
                raise ValueError(f"In the class {label!r}: {error}") from error
            copies.append(
                Pipeline([*shared, (self.estimator.steps[-1][0], copy)]) if shared else copy
            )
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
            X = self._read(X, reset=False).astype(np.float64, copy=False)
        if self._constants is not None and (constant := ~np.isnan(self._constants)).any():
            # Such a column says nothing of the classes, whatever it holds now.
            X = np.where(constant, np.nan if self.estimator is None else self._constants, X)
        return log_softmax(joint_scores(self.estimators_, self.class_prior_, X), axis=1)

    def __deepmix_restore__(self, fields: Fields) -> None:
        super().__deepmix_restore__(fields)
        self.classes_ = np.asarray(self.classes_)

    def _check_state(self, fields: Fields) -> None:
        classes, n = np.asarray(fields["classes"]), len(fields["estimators"])
        check_held(fields, fields["estimators"])
        require(classes.shape == np.unique(classes).shape == (n,), f"classes must be {n} labels")
        check_probabilities(fields["class_prior"], "class_prior", (n,))
        require(fields["class_prior"].all(), "class_prior must be positive")
        if fields.get("constants") is not None:
            check_floats(np.nan_to_num(fields["constants"]), "constants", (fields["n_features"],))
