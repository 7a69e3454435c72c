"""The estimator that chooses a mixture."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_choice, check_integer, check_jobs
from deepmix._frames import labels_in
from deepmix._models.table import Table
from deepmix._state import COLUMN_FIELDS, Fields, require
from deepmix._summary import Summary
from deepmix._threads import single_threaded_blas
from deepmix.mixture import GaussianMixture
from deepmix.mixture.internal import check_enough, read_rows
from deepmix.selection._choice import Contest, Folds
from deepmix.selection._models import listed
from deepmix.selection._results import (
    CRITERIA,
    at_the_edge,
    check_results,
    shift_scores,
    summarise,
    tabulate,
)
from deepmix.selection._shared import Holder, check_held
from deepmix.tables.internal import Coded, settle

MAX_SIZES = 1000


def _of_best(name: str) -> Callable[..., Any]:
    """A method that the best model answers, with the docstring that it has in every mixture."""

    @wraps(getattr(GaussianMixture, name), assigned=("__name__", "__doc__"), updated=())
    def method(self: "MixtureSearch", *args: Any, **options: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(*args, **options)

    return method


class MixtureSearch(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, Holder):
    """Chooses the number of components and the kind of mixture, and then acts as that mixture.

    Every family is tried at every size, and iterates for as long as it might still win. A candidate
    that collapses is recorded, and never wins. A large table chooses its finalists on a sample.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, 2, 3, 4, 5, 6, 7, 8, 9)
        Up to 1,000 numbers of components to try. Those above the number of rows are left out.
    models : list of str and estimators, or "auto", default="auto"
        Covariance types of `GaussianMixture`, and mixtures. A mixture is fitted whole at each
        size, with its own settings; a deep one has the size in its top layer. "auto" takes the
        families that the table's shape allows, and tries Student-t, factor and deep models where
        their like do well.
    criterion : {"bic", "icl", "cv"}, default="bic"
        ICL prefers clusters that are apart. "cv", the held-out likelihood, suits a density.
    cv : int or splitter, default=5
        The folds of ``criterion="cv"``. An integer shuffles the rows.
    columns : mapping, optional
        Overrides the kind of some columns, as in `TableMixture`.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`. Results do not depend on it.
    random_state : int, RandomState or None
        Seeds the starts, the folds and `sample`.
    verbose : int, default=0
        Above 0, it prints the leader at each size.

    Attributes
    ----------
    best_estimator_ : fitted mixture
        A `TableMixture` with no warps, if the table has categories or piles of equal values.
    n_components_ : int
        Its size. A warning says so if that is the largest of several that were tried.
    criterion_ : str
        The criterion that chose it.
    results_ : dict of ndarray
        A row for each candidate, ready for ``pandas.DataFrame``: ``model``, ``n_components``,
        ``n_parameters``, the total ``log_likelihood``, ``bic``, ``icl``, ``cv`` in nats a row if
        that is the criterion, ``status`` and ``rank``. The status is "converged", "stopped" (before
        it converged), "collapsed" or "failed".

    References
    ----------
    Fraley and Raftery, "Model-based clustering, discriminant analysis, and density estimation",
    2002.

    Biernacki, Celeux and Govaert, "Assessing a mixture model for clustering with the integrated
    completed likelihood", 2000.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from deepmix import MixtureSearch
    >>> X, _ = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> MixtureSearch(range(1, 6), random_state=0).fit(X).best_estimator_.covariance_type
    'EII'
    """

    _saved = COLUMN_FIELDS | {
        "estimator": "best_estimator_",
        "n_components": "n_components_",
        "criterion": "criterion_",
        "results": "results_",
        "left_out": "_left_out",
    }
    _left_out: list[int]  # the places of the columns that took no part in the choice

    def __init__(
        self,
        n_components: Any = (1, 2, 3, 4, 5, 6, 7, 8, 9),
        *,
        models: Any = "auto",
        criterion: str = "bic",
        cv: Any = 5,
        columns: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.models = models
        self.criterion = criterion
        self.cv = cv
        self.columns = columns
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search. A search that fails or is interrupted leaves the earlier one whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN is a missing value. Categories and piles are modelled as in `TableMixture`.
        y : array-like of shape (n_samples,), optional
            Only a splitter such as `StratifiedKFold` reads it.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice. In the criteria, weights that average under 1
            are shares, and copies of rows of continuous values add no evidence.
        groups : array-like of shape (n_samples,), optional
            For a splitter such as `GroupKFold`.

        Returns
        -------
        self
        """
        check_choice("criterion", self.criterion, CRITERIA)
        check_jobs(self.n_jobs)
        sizes, seed = self._sizes(), int(check_random_state(self.random_state).randint(2**31))
        own_seed = self.random_state if isinstance(self.random_state, Integral | None) else seed
        settings = {"random_state": own_seed, "n_jobs": self.n_jobs}
        with all_or_nothing(self), single_threaded_blas():
            whole, coded, folds = self._read_table(X, y, sample_weight, groups, sizes[-1], seed)
            schema = None if coded is None else coded.schema
            models = listed(self.models, settings)
            contest = Contest(whole, schema, settings, models, self.criterion, folds, self.verbose)
            best, candidates, left_out = contest.choose(sizes)
            weights = None if sample_weight is None else np.asarray(sample_weight)
            self.best_estimator_ = contest.estimator(best, self, weights)
            self.n_components_, self.criterion_ = best.k, self.criterion
            self.results_, self._left_out = tabulate(candidates, self.criterion), left_out.tolist()
            if coded is not None and schema is not None:
                gain = settle(self.best_estimator_, coded, seed)
                shift_scores(self.results_, gain, whole.rows.n_counted)
                self._left_out = [schema.columns.index(schema.numbers[i]) for i in self._left_out]
        room_for_more = whole.n_rows >= 2 * (best.k + 1)
        if room_for_more and (remark := at_the_edge(self.results_)):
            warnings.warn(remark, ConvergenceWarning, stacklevel=2)
        return self

    def summary(self) -> Summary:
        """The best candidates, and the best model's own summary.

        Returns
        -------
        Summary
        """
        check_is_fitted(self)
        names = labels_in(self) or range(self.n_features_in_)
        left_out = [names[place] for place in self._left_out]
        return summarise(self.results_, self.criterion_, self.best_estimator_, left_out)

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> np.ndarray:
        """Search, and label the same rows.

        Parameters
        ----------
        X, y, sample_weight, groups
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.fit(X, y, sample_weight, groups).predict(X)

    predict = _of_best("predict")
    predict_proba = _of_best("predict_proba")
    predict_log_proba = _of_best("predict_log_proba")
    score = _of_best("score")
    score_samples = _of_best("score_samples")
    sample = _of_best("sample")
    bic = _of_best("bic")
    aic = _of_best("aic")
    icl = _of_best("icl")
    impute = _of_best("impute")
    predict_column = _of_best("predict_column")
    condition = _of_best("condition")

    def transform(self, X: Any) -> np.ndarray:
        """The posteriors of `predict_proba`, as features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
        """
        return self.predict_proba(X)  # type: ignore[no-any-return]

    @property
    def _n_features_out(self) -> int:
        best = self.best_estimator_
        ours = hasattr(best, "get_feature_names_out")
        return len(best.get_feature_names_out()) if ours else self.n_components_

    def __deepmix_restore__(self, fields: Fields) -> None:
        super().__deepmix_restore__(fields)
        self.results_ = {name: np.asarray(column) for name, column in self.results_.items()}

    def _check_state(self, fields: Fields) -> None:
        check_held(fields, [fields["estimator"]])
        check_integer("n_components", fields["n_components"], 1)
        check_choice("criterion", fields["criterion"], CRITERIA)
        check_results(fields["results"], fields["criterion"])
        places = set(range(fields["n_features"]))
        require(places >= set(fields["left_out"]), "left_out must list columns")

    def _sizes(self) -> list[int]:
        given = self.n_components if np.iterable(self.n_components) else [self.n_components]
        sizes = list(islice(given, MAX_SIZES + 1))
        if len(sizes) > MAX_SIZES:
            raise ValueError(
                f"n_components is limited to {MAX_SIZES:,} sizes. Give fewer, such as "
                "[1, 2, 4, 8, 16], and then search around the best."
            )
        for k in sizes or [self.n_components]:
            check_integer("n_components, or each of them,", k, 1)
        return sorted({int(k) for k in sizes})

    def _read_table(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, k: int, seed: int
    ) -> tuple[Table, Coded | None, Folds | None]:
        """The rows, coded by a schema if they hold categories or piles; and their folds."""
        if hasattr(X, "__dask_graph__") and self.criterion != "cv" and self.columns is None:
            rows = read_rows(self, X, sample_weight, reset=True, resident=True)
            check_enough(rows, 1)
            whole = Table(rows, k, seed, np.random.RandomState(seed), names=labels_in(self))
            return whole, None, None
        given = self._read_training(X, sample_weight)
        listed_fits = isinstance(self.models, list | tuple) and set(map(type, self.models)) != {str}
        coded = given.with_masses(X, seed, least_share=1 if listed_fits else 0)
        whole = coded.table(k, seed, self.n_jobs)
        if coded.schema is None:
            whole = replace(whole, names=labels_in(self))
        if self.criterion != "cv":
            return whole, coded, None
        if isinstance(self.cv, Integral):
            splitter = KFold(int(self.cv), shuffle=True, random_state=seed)
            return whole, coded, list(splitter.split(coded.X))
        # Copies of a row go where its first one does.
        origins, every = given.kept[coded.origins], np.zeros(len(X))
        splits = check_cv(self.cv).split(every, y, groups)
        folds = [tuple(np.flatnonzero(np.isin(origins, rows)) for rows in pair) for pair in splits]
        return whole, coded, folds
