"""The Gaussian mixture estimator."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_choice
from deepmix.mixture._engine.rows import Rows
from deepmix.mixture._flat.start import Given
from deepmix.mixture._flat_mixture import FlatMixture
from deepmix.mixture._input import labelled_like
from deepmix.mixture._parts.components import Components
from deepmix.mixture._parts.covariance import COVARIANCE_TYPES, CovarianceType
from deepmix.mixture._parts.parameters import check_definite, check_shaped, check_weights

_HELD_BY = {
    "weights": "weights_init",
    "means": "means_init",
    "covariances": "precisions_init",
    "precisions": "precisions_init",
}


class GaussianMixture(FlatMixture):
    """A Gaussian mixture with scikit-learn's interface. NaN is a missing value.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix each, one matrix for all, a diagonal each, or one variance each.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less.
    reg_covar : float or "auto", default="auto"
        Added to the variances. "auto" is a millionth of each column's spread within components.
    max_iter : int, default=100
        The most EM iterations from each start.
    n_init : int, default=1
        The number of starts; the most likely fit is kept.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        How to start. Of those that look at the data, only "auto" is independent of its units.
    weights_init : array-like of shape (n_components,), optional
        Starting weights.
    means_init : array-like of shape (n_components, n_features), optional
        Starting means. Starting values that are not given are fitted around them.
    precisions_init : array-like, optional
        Starting inverse covariances, in the shape of ``covariances_``.
    fixed : tuple of {"weights", "means", "covariances"}, default=()
        Parameters to hold at their starting values. "precisions" means "covariances".
    random_state : int, RandomState or None
        Seeds the start and ``sample``.
    warm_start : bool, default=False
        Whether ``fit`` goes on from the fitted model.
    verbose : int, default=0
        1 prints iterations and shows a bar while scoring; 2 adds times and changes.
    verbose_interval : int, default=10
        Iterations between two printed lines.
    n_jobs : int, optional
        Threads, as in joblib. None uses as many as BLAS would. Results do not depend on it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (k, d, d) if full, (d, d) if tied, (k, d) if diag and (k,) if spherical.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood before the last M-step.
    lower_bounds_ : list of float
        That value at each iteration.
    """

    _allow_nan = True

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        fixed: tuple[str, ...] = (),
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.fixed = fixed
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    @classmethod
    def from_parameters(
        cls, weights: Any, means: Any, covariances: Any, covariance_type: str = "full"
    ) -> Self:
        """A fitted mixture with these parameters, in the shapes of the fitted attributes."""
        if np.ndim(means) != 2 or 0 in np.shape(means):
            raise ValueError(
                f"means must have shape (n_components, n_features); got {np.shape(means)}."
            )
        k, d = np.shape(means)
        model = cls(k, covariance_type=covariance_type)
        kind = model._kind()
        weights = check_weights("weights", weights, k)
        covariances = check_definite("covariances", covariances, kind, k, d)
        model._set_components(
            Components.of(kind, weights, check_shaped("means", means, (k, d)), covariances)
        )
        model.n_features_in_, model._weight_seen = d, 100.0 * k * (d + 1)
        model.converged_, model.n_iter_ = True, 0
        model.lower_bound_, model.lower_bounds_ = -np.inf, []
        names = getattr(means, "columns", None)
        if names is not None and all(isinstance(name, str) for name in names):
            model.feature_names_in_ = np.asarray(names, dtype=object)
        return model

    def impute(self, X: Any) -> Any:
        """A copy of X with each NaN replaced by its mean given the rest of its row.

        A DataFrame comes back as a DataFrame.
        """
        check_is_fitted(self)
        filled = self._map(X, "imputed", (self.n_features_in_,), np.float64)
        return labelled_like(X, filled)

    def condition(self, values: Mapping[int | str, float]) -> "GaussianMixture":
        """The mixture over the other columns, in their order, given ``{column: value}``.

        A column is a position, or a name where the data had names.
        """
        check_is_fitted(self)
        d = self.n_features_in_
        known = [self._position(column) for column in values]
        rest = np.setdiff1d(np.arange(d), known)
        if len(set(known)) < len(known) or not len(rest):
            raise ValueError("Name each column at most once, and leave at least one column free.")
        row = np.full((1, d), np.nan)
        row[0, known] = check_shaped("The values", list(values.values()), (len(known),))
        model = self._components()
        weights = self._posteriors_of(row)
        means, covariances = model.means[:, rest], model.each(model.covariances)
        if model.kind.diagonal:
            covariances = covariances[:, rest]
        else:
            order = np.concatenate([known, rest]).astype(np.intp)
            roots, m = np.linalg.cholesky(covariances[:, order][:, :, order]), len(known)
            gaps = (row[0, known] - model.means[:, known])[:, :, None]
            means = means + (roots[:, m:, :m] @ np.linalg.solve(roots[:, :m, :m], gaps))[:, :, 0]
            covariances = roots[:, m:, m:] @ roots[:, m:, m:].mT
        covariances = model.kind.constrain(covariances, weights)
        result = GaussianMixture.from_parameters(weights, means, covariances, model.kind.name)
        if hasattr(self, "feature_names_in_"):
            result.feature_names_in_ = self.feature_names_in_[rest]
        return result.set_params(random_state=self.random_state, n_jobs=self.n_jobs)

    def _posteriors_of(self, row: np.ndarray) -> np.ndarray:
        rows = Rows(row, allow_nan=True)
        return rows.map(self._job(rows, "posteriors"), self.weights_.shape, np.float64)[0]

    def _position(self, column: Any) -> int:
        d, names = self.n_features_in_, list(getattr(self, "feature_names_in_", []))
        if isinstance(column, str) and column in names:
            return names.index(column)
        if isinstance(column, Integral) and -d <= int(column) < d:
            return int(column) % d
        named = f", or one of {names}" if names else "; the data had no column names"
        raise ValueError(f"There is no column {column!r}. Give a position below {d}{named}.")

    def _kind(self) -> CovarianceType:
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        return COVARIANCE_TYPES[self.covariance_type]

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.fixed, tuple | list | set | frozenset):
            raise ValueError(f'fixed must be a tuple such as ("means",); got {self.fixed!r}.')
        for name in self.fixed:
            check_choice("Each entry of fixed", name, _HELD_BY)
            if getattr(self, _HELD_BY[name]) is None:
                raise ValueError(f"fixed holds {name!r}, so {_HELD_BY[name]} must be given.")

    def _fixed(self) -> frozenset[str]:
        return frozenset("covariances" if name == "precisions" else name for name in self.fixed)

    def _given(self, n_features: int) -> Given:
        k, kind = self.n_components, self._kind()
        weights = means = covariances = None
        if self.weights_init is not None:
            weights = check_weights("weights_init", self.weights_init, k)
        if self.means_init is not None:
            means = check_shaped("means_init", self.means_init, (k, n_features))
        if self.precisions_init is not None:
            given = check_definite("precisions_init", self.precisions_init, kind, k, n_features)
            covariances = kind.square(kind.inverse_root(kind.root(given)))
        return Given(weights, means, covariances)
