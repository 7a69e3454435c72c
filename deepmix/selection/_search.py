"""The estimator that chooses a mixture."""

from collections.abc import Callable
from functools import wraps
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_choice, check_integer
from deepmix._state import Fields
from deepmix._threads import single_threaded_blas
from deepmix.mixture import GaussianMixture
from deepmix.mixture.internal import Table
from deepmix.selection._candidates import Candidate, Judge
from deepmix.selection._models import automatic, listed
from deepmix.selection._race import Race
from deepmix.selection._results import CRITERIA, check_results, summarise, tabulate
from deepmix.selection._shared import COLUMN_FIELDS, Holder, check_held, read_weights


def _of_best(name: str) -> Callable[..., Any]:
    """A method that the best model answers, with the docstring that it has in every mixture."""

    @wraps(getattr(GaussianMixture, name), assigned=("__name__", "__doc__"), updated=())
    def method(self: "MixtureSearch", *args: Any, **options: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(*args, **options)

    return method


class MixtureSearch(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, Holder):
    """Chooses the number of components and the kind of mixture, and then acts as that mixture.

    Candidates share their starts. Each gets an iteration or a few, and only the promising ones are
    run to convergence. A candidate that collapses is recorded, and never wins.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, 2, 3, 4, 5, 6, 7, 8, 9)
        The numbers of components to try. Those above the number of rows are left out.
    models : list of str and estimators, or "auto", default="auto"
        Covariance types of `GaussianMixture`, and mixtures. A mixture is fitted whole at each
        size, with its own settings; a deep one has the size in its top layer. "auto" takes the
        families that the table's shape allows, and tries Student-t, factor and deep models where
        their like do well.
    criterion : {"bic", "icl", "cv"}, default="bic"
        ICL prefers clusters that are apart. "cv", the held-out likelihood, suits a density.
    cv : int or splitter, default=5
        The folds of ``criterion="cv"``. An integer shuffles the rows.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`. Results do not depend on it.
    random_state : int, RandomState or None
        Seeds the starts, the folds and `sample`.
    verbose : int, default=0
        Above 0, it prints the leader at each size.

    Attributes
    ----------
    best_estimator_ : fitted mixture
    n_components_ : int
        Its size.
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
    }

    def __init__(
        self,
        n_components: Any = (1, 2, 3, 4, 5, 6, 7, 8, 9),
        *,
        models: Any = "auto",
        criterion: str = "bic",
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.models = models
        self.criterion = criterion
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Search. A search that fails or is interrupted leaves the earlier one whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN is a missing value.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice, in the criteria too.

        Returns
        -------
        self
        """
        check_choice("criterion", self.criterion, CRITERIA)
        sizes, seed = self._sizes(), int(check_random_state(self.random_state).randint(2**31))
        with all_or_nothing(self), single_threaded_blas():
            judge = self._judge(X, sample_weight, sizes[-1], seed)
            n, d = min(table.n_rows for table in judge.tables), self.n_features_in_
            if n < max(2, sizes[0]):
                raise ValueError(
                    f"There are {n} sample(s) to fit, too few for {sizes[0]} component(s). Give "
                    "at least 2 rows, and no fewer than the least of n_components."
                )
            own = self.random_state if isinstance(self.random_state, Integral | None) else seed
            common = {"random_state": own, "n_jobs": self.n_jobs}
            models = automatic(n, d, common) if self._auto else listed(self.models, common)
            race = Race(models, judge, prune=self._auto)
            best = race.run([k for k in sizes if k <= n], self._report)
            if not best.sound:
                raise ValueError(
                    f"Every candidate collapsed or failed. For {best.model.name}, {best.k}: "
                    f"{best.trouble}"
                )
            self.best_estimator_, self.n_components_ = best.trials[0].estimator, best.k
            self.criterion_ = self.criterion
            self.results_ = tabulate(race.candidates(), self.criterion)
        return self

    def summary(self) -> str:
        """The best candidates, and the best model's own summary.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        return summarise(self.results_, self.criterion_, self.best_estimator_)

    fit_predict = GaussianMixture.fit_predict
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

    @property
    def _auto(self) -> bool:
        return isinstance(self.models, str) and self.models == "auto"

    def _sizes(self) -> list[int]:
        sizes = list(self.n_components) if np.iterable(self.n_components) else [self.n_components]
        for k in sizes or [self.n_components]:
            check_integer("n_components, or each of them,", k, 1)
        return sorted({int(k) for k in sizes})

    def _judge(self, X: Any, weights: Any, k: int, seed: int) -> Judge:
        """Read the rows, and cut them into folds if the criterion needs any."""
        whole = Table(self, X, weights, k, seed)
        if self.criterion != "cv":
            return Judge(self.criterion, [whole], [], self._auto)
        rows = self._read(X, reset=False)
        weights = read_weights(weights, len(rows))
        if isinstance(self.cv, Integral):
            splitter = KFold(self.cv, shuffle=True, random_state=seed)
        else:
            splitter = check_cv(self.cv)
        probe = GaussianMixture(n_jobs=self.n_jobs)
        folds = [
            [Table(probe, rows[i], None if weights is None else weights[i], k, seed) for i in fold]
            for fold in splitter.split(rows)
        ]
        return Judge(
            "cv", [whole, *(fold[0] for fold in folds)], [fold[1] for fold in folds], self._auto
        )

    def _report(self, leader: Candidate) -> None:
        if self.verbose:
            value = leader.scores[self.criterion]
            print(f"{leader.k} components: {leader.model.name}, {self.criterion} {value:.6g}")
