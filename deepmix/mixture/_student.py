"""The Student-t mixture estimator."""

from typing import Any

import numpy as np

from deepmix._models.flat.student import StudentModel, StudentSteps, free_model
from deepmix._models.missing.conditioning import Known, condition
from deepmix.mixture._flat_mixture import FlatMixture


class StudentMixture(FlatMixture):
    """A mixture of Student-t components, each with learned degrees of freedom.

    Outliers and heavy tails move it far less than a Gaussian mixture. NaN is a missing value.

    Parameters
    ----------
    n_components : int, default=1
        The number of components.
    covariance_type : str, default="full"
        The type of the shape matrices: any that `GaussianMixture` takes.
    tol, reg_covar, prior_strength, max_iter, n_init, init_params
        As in `GaussianMixture`.
    random_state, warm_start, verbose, verbose_interval, n_jobs
        Likewise.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_ : ndarray
        The shape matrices, as in ``scipy.stats.multivariate_t``, and stored as in
        `GaussianMixture`. A component's own covariance is ``dof / (dof - 2)`` times its shape.
    precisions_, precisions_cholesky_ : ndarray
        Their inverses, and the upper factors of those.
    dof_ : ndarray of shape (n_components,)
        Degrees of freedom, learned between 0.1 and 1000.
    converged_, n_iter_, lower_bound_, lower_bounds_
        As in `GaussianMixture`.

    References
    ----------
    .. [1] D. Peel and G. J. McLachlan, "Robust mixture modelling using the t distribution",
       Statistics and Computing, 2000.
    .. [2] C. Liu, D. B. Rubin and Y. N. Wu, "Parameter expansion to accelerate EM: the PX-EM
       algorithm", Biometrika, 1998.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix import StudentMixture
    >>> X = np.random.default_rng(0).standard_t(3, size=(5000, 1))
    >>> round(StudentMixture(tol=1e-6).fit(X).dof_[0])
    3
    """

    _steps_class = StudentSteps
    _saved = FlatMixture._saved | {"dof": "dof_"}

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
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
        self.covariance_type = covariance_type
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

    def _conditional(self, known: Known) -> "StudentMixture":
        return StudentMixture._from(free_model(*condition(self.__deepmix_gaussians__(), known)))

    def _model(self) -> StudentModel:
        return StudentModel.around(super()._model(), np.asarray(self.dof_, np.float64))

    def _set_components(self, model: Any) -> None:
        super()._set_components(model)
        self.dof_ = model.dof
