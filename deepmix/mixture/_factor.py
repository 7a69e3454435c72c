"""The estimator of a mixture of factor analysers."""

from typing import Any

import numpy as np

from deepmix._checks import check_choice, check_flag, check_integer, check_unchanged
from deepmix._engine import driver
from deepmix._engine.driver import Limits, Run
from deepmix._models.covariance.parameters import MAX_COVARIANCE_VALUES
from deepmix._models.covariance.types import COVARIANCE_TYPES, CovarianceType
from deepmix._models.flat.factor_steps import FactorSteps
from deepmix._models.flat.factors import Factors
from deepmix._models.missing.conditioning import Known
from deepmix._models.steps import Resumed
from deepmix._models.table import Table
from deepmix._state import Fields, check_floats, require
from deepmix.mixture._flat_mixture import FlatMixture
from deepmix.mixture._saved import MAX_LENGTH, check_flat

_NOISES = ("diag", "spherical", "tied_diag", "tied_spherical")


class FactorMixture(FlatMixture):
    """A mixture of factor analysers, for tables with many columns. NaN is a missing value.

    Component ``j`` is a Gaussian of covariance ``L[j] @ L[j].T + diag(psi[j])``, where the
    loadings ``L[j]`` have ``n_factors`` columns. Time and memory are linear in the table's columns.

    Parameters
    ----------
    n_components : int, default=1
    n_factors : int, default=1
        The directions in which each component's columns vary together; at most the columns.
    noise : {"diag", "spherical", "tied_diag", "tied_spherical"}, default="diag"
        A variance for each column or one for all, in each component or tied among them.
        "spherical" is a mixture of probabilistic PCA, and needs columns in the same units.
    tied_loadings : bool, default=False
        Whether all components share their loadings.
    reg_covar : float or "auto", default="auto"
        The least noise variance. "auto" is a millionth of each column's spread within components.
    prior_strength : float or "auto", default="auto"
        As in `GaussianMixture`. The prior lends each component so many rows of noise alone.
    tol, max_iter, n_init, init_params, random_state, warm_start, verbose, verbose_interval, n_jobs
        As in `GaussianMixture`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    loadings_ : ndarray of shape (n_components, n_features, n_factors)
        They are defined up to a rotation of the factors.
    noise_variances_ : ndarray of shape (n_components, n_features)
    converged_, n_iter_, lower_bound_, lower_bounds_
        As in `GaussianMixture`.

    References
    ----------
    Ghahramani and Hinton, "The EM algorithm for mixtures of factor analyzers", 1996.

    McNicholas and Murphy, "Parsimonious Gaussian mixture models", 2008.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from deepmix import FactorMixture
    >>> FactorMixture(3, n_factors=2, random_state=0).fit(load_wine().data).loadings_.shape
    (3, 13, 2)
    """

    _tied: bool  # as fitted, as is the noise's `_covariance_type`
    _saved = {
        **{field: name for field, name in FlatMixture._saved.items() if field != "covariances"},
        "loadings": "loadings_",
        "noise_variances": "noise_variances_",
        "tied_loadings": "_tied",
    }

    def __init__(
        self,
        n_components: int = 1,
        n_factors: int = 1,
        *,
        noise: str = "diag",
        tied_loadings: bool = False,
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        prior_strength: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "auto",
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_factors = n_factors
        self.noise = noise
        self.tied_loadings = tied_loadings
        self.tol = tol
        self.reg_covar = reg_covar
        self.prior_strength = prior_strength
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    def _check_state(self, fields: Fields) -> None:
        means, loadings = fields["means"], fields["loadings"]
        check_choice("covariance_type", fields["covariance_type"], _NOISES)
        as_diagonal = {"covariance_type": "diag", "covariances": fields["noise_variances"]}
        check_flat(fields | as_diagonal, _NOISES)
        require(np.ndim(loadings) == 3 and np.size(loadings), "loadings must have three axes")
        check_floats(loadings, "loadings", (*means.shape, loadings.shape[2]), most=MAX_LENGTH)
        require(isinstance(fields["tied_loadings"], bool), "tied_loadings must be true or false")
        spread = np.abs(loadings).max(axis=2) / np.sqrt(fields["noise_variances"])
        require(spread.max() < 1e8, "loadings must be under 1e8 times the noise's deviation")

    def _kind(self) -> CovarianceType:
        check_choice("noise", self.noise, _NOISES)
        return COVARIANCE_TYPES[self.noise]

    def _check_settings(self) -> None:
        super()._check_settings()
        check_integer("n_factors", self.n_factors, 1)
        check_flag("tied_loadings", self.tied_loadings)

    def _steps(self, table: Table, resumed: Resumed | None) -> FactorSteps:
        k, d, q = self._n_nodes(), table.rows.n_features, int(self.n_factors)
        if q > d and resumed is None:
            raise ValueError(f"n_factors={q} is more than X's n_features={d}. Use at most {d}.")
        if k * d * q > MAX_COVARIANCE_VALUES:
            raise ValueError(
                f"This model has {k * d * q:,} loadings, and the limit is "
                f"{MAX_COVARIANCE_VALUES:,}. Use fewer components or factors."
            )
        plain, tied = super()._steps(table, resumed), bool(self.tied_loadings)
        prior = plain.strength, plain.prior_root, plain.weight_seen
        return FactorSteps(table.rows, plain.regulariser, plain.starter, q, tied, *prior)

    def _start_stream(self, steps: Any) -> Run:
        """Loadings turn slowly under stepwise EM, so the first batch takes them most of the way."""
        return driver.fit(steps, Limits(30, self.tol))

    def _resumed(self) -> tuple[Factors, Any]:
        model = self._model()
        check_unchanged(
            n_components=(len(model.weights), self.n_components),
            n_factors=(model.loadings.shape[2], self.n_factors),
            noise=(model.kind.name, self.noise),
            tied_loadings=(model.tied, self.tied_loadings),
        )
        return model, getattr(self, "_prior_root", None)

    def _set_components(self, model: Any) -> None:
        self._covariance_type, self._tied = model.kind.name, model.tied
        self.weights_, self.means_, self.loadings_, self.noise_variances_ = (
            np.array(values, order="C")
            for values in (model.weights, model.means, model.loadings, model.noise)
        )

    def _model(self) -> Any:
        arrays = (self.weights_, self.means_, self.loadings_, self.noise_variances_)
        return Factors(COVARIANCE_TYPES[self._covariance_type], self._tied, *arrays)

    def _conditional(self, known: Known) -> "FactorMixture":
        model = self._model().given(known)
        k, _, q = model.loadings.shape
        return FactorMixture(k, q, noise=model.kind.name, tied_loadings=model.tied)._become(model)
