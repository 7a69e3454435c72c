"""The variational Bayesian mixture estimator."""

import math
from functools import partial
from typing import Any

import numpy as np

from deepmix._checks import check_above, check_choice
from deepmix._models.covariance.parameters import check_definite, check_shaped
from deepmix._models.covariance.types import COVARIANCE_TYPES, CovarianceType
from deepmix._models.flat.model import FlatModel, free_type
from deepmix._models.flat.steps import GaussianSteps
from deepmix._models.flat.variational import Posterior, Priors, VariationalSteps
from deepmix._models.missing.conditioning import Known
from deepmix._models.steps import Resumed
from deepmix._models.table import Table
from deepmix._state import Fields, check_floats, require
from deepmix.mixture._flat_mixture import FlatMixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._saved import MAX_LENGTH, check_flat

# For each covariance type, the type whose shape its prior has.
_PRIOR_TYPES = {"full": "tied", "tied": "tied", "diag": "tied_diag", "spherical": "tied_spherical"}
_WEIGHT_PRIORS = ("dirichlet_process", "dirichlet_distribution")
_POSITIVE = ("weight_concentration_prior", "mean_precision_prior", "degrees_of_freedom_prior")
# The attribute that holds each field of `Priors`.
_FITTED_PRIORS = (
    *("_process", "weight_concentration_prior_", "mean_precision_prior_", "mean_prior_"),
    *("degrees_of_freedom_prior_", "covariance_prior_"),
)


class BayesianGaussianMixture(FlatMixture):
    """A Gaussian mixture by variational Bayes, which empties the components that it does not need.

    It has scikit-learn's arguments, attributes and iterations, and its defaults but for the two
    that depend on the columns' units. It also takes weights, NaN as a missing value, and streams.
    As in scikit-learn, `score_samples` averages the log of each component's density over the
    posterior, and so lies a little below a normalised density.

    Parameters
    ----------
    n_components : int, default=1
        The most components.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        The fit stops when ``lower_bound_``, a total over the rows, changes by less.
    reg_covar : float or "auto", default="auto"
        Added to the variances of each component's rows. "auto" is as in `GaussianMixture`.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
        Weights that break a stick, the default, or weights that are all alike beforehand.
    weight_concentration_prior : float, default=1 / n_components
        The higher it is, the more components stay in use.
    mean_precision_prior : float, default=1
        The rows that ``mean_prior`` counts for.
    mean_prior : array-like of shape (n_features,), default=the mean of X
    degrees_of_freedom_prior : float, default=n_features
        Those of the Wishart prior on the precisions; above ``n_features - 1``.
    covariance_prior : float or array-like, default=the covariance of X
        The inverse of that prior's scale: a matrix if full or tied, a diagonal, or one variance.
    max_iter, n_init, random_state, warm_start, verbose, verbose_interval, n_jobs
        As in `GaussianMixture`.

    Attributes
    ----------
    weights_, means_, precisions_ : ndarray
        Posterior means, in the shapes of `GaussianMixture`.
    covariances_, precisions_cholesky_ : ndarray
        The inverses and the factors of ``precisions_``.
    weight_concentration_ : ndarray of shape (n_components,), or a pair of them for a process
    mean_precision_ : ndarray of shape (n_components,)
    degrees_of_freedom_ : ndarray of shape (n_components,), or float if tied
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, \
covariance_prior_
        The priors that were used. A stream keeps those of its first batch.
    lower_bound_ : float
        The bound on the log-evidence of all rows, less a constant.
    lower_bounds_ : list of float
    converged_ : bool
    n_iter_ : int

    References
    ----------
    Bishop, "Pattern Recognition and Machine Learning", 2006, section 10.2.

    Blei and Jordan, "Variational inference for Dirichlet process mixtures", 2006.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from deepmix import BayesianGaussianMixture
    >>> X, _ = make_blobs(500, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = BayesianGaussianMixture(8, max_iter=500, random_state=0).fit(X)
    >>> int((model.weights_ > 0.02).sum())
    3
    """

    _counts: np.ndarray
    _named_amounts = ("auto",)
    _saved = FlatMixture._saved | {name.strip("_"): name for name in (*_FITTED_PRIORS, "_counts")}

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
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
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
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    def _check_state(self, fields: Fields) -> None:
        check_flat(fields, _PRIOR_TYPES)
        k, d = fields["means"].shape
        require(isinstance(fields["process"], bool), "process must be true or false")
        check_floats(fields["counts"], "counts", (k,), least=math.ulp(0))
        check_floats(fields["mean_prior"], "mean_prior", (d,), most=MAX_LENGTH)
        shape = COVARIANCE_TYPES[_PRIOR_TYPES[fields["covariance_type"]]].shape(k, d)
        check_floats(np.asarray(fields["covariance_prior"]), "covariance_prior", shape)
        for name in _POSITIVE:
            check_above(name, fields[name], d - 1 if name == "degrees_of_freedom_prior" else 0)

    def _kind(self) -> CovarianceType:
        check_choice("covariance_type", self.covariance_type, _PRIOR_TYPES)
        return super()._kind()

    def _check_settings(self) -> None:
        super()._check_settings()
        weight_prior = self.weight_concentration_prior_type
        check_choice("weight_concentration_prior_type", weight_prior, _WEIGHT_PRIORS)
        for name in _POSITIVE:
            if getattr(self, name) is not None:
                check_above(name, getattr(self, name))

    def _prior_setting(self) -> float:
        """Its own priors take the place of the one that the other mixtures share."""
        return 0.0

    def _steps(self, table: Table, resumed: Resumed | None) -> VariationalSteps:
        plain = super()._steps(table, resumed)
        shared = plain.rows, plain.regulariser, plain.starter
        priors, in_stream = partial(self._priors_for, plain), bool(resumed and resumed.weight)
        return VariationalSteps(*shared, priors, plain.weight_seen, in_stream)

    def _priors_for(self, plain: GaussianSteps) -> Priors:
        """Those given, and for the others scikit-learn's defaults."""
        d, kind = plain.rows.n_features, COVARIANCE_TYPES[_PRIOR_TYPES[self.covariance_type]]
        dof = self.degrees_of_freedom_prior or d
        check_above("degrees_of_freedom_prior", dof, d - 1)
        if self.mean_prior is None or self.covariance_prior is None:
            mean, covariance = _mean_and_covariance(plain)
            scale = kind.constrain(covariance[None], np.ones(1))
        if self.mean_prior is not None:
            mean = check_shaped("mean_prior", self.mean_prior, (d,))
        if self.covariance_prior is not None:
            scale = check_definite("covariance_prior", self.covariance_prior, kind, 1, d)
        return Priors(
            self.weight_concentration_prior_type == "dirichlet_process",
            self.weight_concentration_prior or 1 / self.n_components,
            self.mean_precision_prior or 1.0,
            mean,
            dof,
            scale[()],
        )

    def _set_components(self, model: Any) -> None:
        super()._set_components(model)
        for name, prior in zip(_FITTED_PRIORS, model.priors, strict=True):
            setattr(self, name, prior)
        self._counts, self.mean_precision_ = model.counts, model.mean_precisions
        self.weight_concentration_ = model.priors.concentrations(model.counts)
        self.degrees_of_freedom_ = model.degrees if model.kind.own_volumes else model.degrees[0]

    def _model(self) -> Posterior:
        priors = Priors(*(getattr(self, name) for name in _FITTED_PRIORS))
        plain = super()._model()
        arrays = (plain.weights, plain.means, plain.covariances, plain.factors)
        return Posterior(plain.kind, *arrays, priors, self._counts)

    def _conditional(self, known: Known) -> GaussianMixture:
        """That of the posterior means."""
        return GaussianMixture._from(super()._model())._conditional(known)

    def _rescaled(self, resumed: Resumed, factors: np.ndarray, shifts: np.ndarray) -> Resumed:
        return resumed

    def _objective_line(self) -> str:
        return f"bound on the log-evidence, less a constant: {self.lower_bound_:.2f} nats in all"


def _mean_and_covariance(plain: GaussianSteps) -> tuple[np.ndarray, np.ndarray]:
    """Of all rows, unbiased. Missing values are filled in as if the columns were independent."""
    X, kind = plain.starter.block.X, free_type(plain.starter.kind.diagonal)
    seen = np.ma.masked_invalid(X)
    variances = np.maximum(seen.var(axis=0).filled(0), 1e-200)
    guess = variances if kind.diagonal else np.diag(variances)
    one = FlatModel.of(kind, np.ones(1), seen.mean(axis=0).filled(0)[None], guess[None])
    moments = plain.rows.total(partial(plain.job, one, False, "statistics"))[0].moments
    (weight,) = moments.weights
    return moments.means[0], moments.scatter[0] / max(weight - 1, weight / 2)
