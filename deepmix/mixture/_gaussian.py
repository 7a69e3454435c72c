"""The Gaussian mixture estimator."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_choice
from deepmix._frames import labels_in, labels_of, note_labels
from deepmix._models.covariance.parameters import check_definite, check_shaped, check_weights
from deepmix._models.flat.model import FlatModel, free_type
from deepmix._models.flat.steps import Given
from deepmix._models.missing.conditioning import Known, condition
from deepmix.mixture._flat_mixture import FlatMixture

_KEPT_BY_CONDITIONING = ("tied", "spherical", "tied_diag", "tied_spherical")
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
    covariance_type : str, default="full"
        "full" is a matrix each, "diag" a diagonal each, and "spherical" one variance each. "tied",
        "tied_diag" and "tied_spherical" are one of those for all. "EII" to "VVV" are the 14
        families of Celeux and Govaert, whose letters say whether volume, shape and orientation are
        Equal, Variable or the Identity.
    tol : float, default=1e-3
        EM stops once its recent gains, in nats a row, are less; with many rows, so must be those
        still to come. A slow fit is accelerated, and a large one is sparse, unless this is 0.
    reg_covar : float, "auto" or "rounding", default="auto"
        Added to the variances. "auto" is a millionth of each column's spread within components.
        "rounding" also keeps each variance above that of rounding to its column's finest step.
    prior_strength : float or "auto", default="auto"
        The weight, in rows, of a prior that draws each covariance towards a typical shape; 0 is
        maximum likelihood. "auto" is ``2 * n_features`` where a component has no more rows than
        columns, and falls to 2 as the rows grow. It is 0 where ``reg_covar`` is a number.
    max_iter : int, default=100
        The most EM iterations from each start.
    n_init : int, default=1
        The number of starts, each of which differs; the most likely fit is kept.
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
        Of shape (d, d) for tied and EEE; (k, d) for diag, VEI, EVI and VVI; (d,) for tied_diag and
        EEI; (k,) for spherical and VII; () for tied_spherical and EII; and else (k, d, d).
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The mean log-likelihood before the last M-step, less the prior's penalty.
    lower_bounds_ : list of float
        That value at each iteration. A stream keeps the last 1,000.

    References
    ----------
    .. [1] A. P. Dempster, N. M. Laird and D. B. Rubin, "Maximum likelihood from incomplete data via
       the EM algorithm", Journal of the Royal Statistical Society B, 1977.
    .. [2] G. Celeux and G. Govaert, "Gaussian parsimonious clustering models", Pattern
       Recognition, 1995.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from deepmix import GaussianMixture
    >>> X, _ = make_blobs(600, centers=[[0, 0], [10, 0], [20, 0]], random_state=0)
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> sorted(round(x) for x in model.means_[:, 0])
    [0, 10, 20]
    >>> round(model.score(X), 2)
    -3.88
    """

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
        self.prior_strength = prior_strength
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
        """A fitted mixture with these parameters.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
        means : array-like of shape (n_components, n_features)
            The columns of a DataFrame give the model its names.
        covariances : array-like
            In the shape of ``covariances_`` for this type.
        covariance_type : str, default="full"

        Returns
        -------
        GaussianMixture
            It scores, samples and trains on like one that was fitted.
        """
        if np.ndim(means) != 2 or 0 in np.shape(means):
            raise ValueError(
                f"means must have shape (n_components, n_features); got {np.shape(means)}."
            )
        (k, d), kind = np.shape(means), cls(covariance_type=covariance_type)._kind()
        weights = check_weights("weights", weights, k)
        covariances = check_definite("covariances", covariances, kind, k, d)
        centres = check_shaped("means", means, (k, d))
        model = cls._from(FlatModel.of(kind, weights, centres, covariances))
        note_labels(model, labels_of(means))
        return model

    def to_sklearn(self) -> Any:
        """The same density as scikit-learn's own class, for code that insists on it.

        Returns
        -------
        sklearn.mixture.GaussianMixture
            Fitted. A covariance type that scikit-learn lacks becomes "full" or "diag".
        """
        from sklearn import mixture

        check_is_fitted(self)
        model = self._model()
        if model.kind.name not in ("full", "tied", "diag", "spherical"):
            model = model.unconstrained()
        theirs = mixture.GaussianMixture(
            len(model.weights), covariance_type=model.kind.name, random_state=self.random_state
        )
        theirs.weights_, theirs.means_ = model.weights.copy(), model.means.copy()
        theirs.covariances_ = np.array(model.covariances)
        theirs.precisions_cholesky_ = np.array(model.factors)
        theirs.precisions_ = np.array(model.precisions)
        theirs.n_features_in_ = self._n_columns()
        for name in ("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "feature_names_in_"):
            if hasattr(self, name):
                setattr(theirs, name, copy(getattr(self, name)))
        return theirs

    def _conditional(self, known: Known) -> "GaussianMixture":
        kind = self._model().kind
        weights, means, covariances, _ = condition(self.__deepmix_gaussians__(), known)
        if kind.name not in _KEPT_BY_CONDITIONING:
            kind = free_type(kind.diagonal)
        return GaussianMixture._from(
            FlatModel.of(kind, weights, means, kind.constrain(covariances, weights))
        )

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
            given, known = labels_of(self.means_init), labels_in(self)
            if given != known and set(given) == set(known):
                raise ValueError(
                    "means_init has the columns of X in another order. Give it, and any "
                    f"precisions_init, in the order {known[:20]}."
                )
        if self.precisions_init is not None:
            inverses = check_definite("precisions_init", self.precisions_init, kind, k, n_features)
            covariances = kind.invert(inverses)[1]
        return Given(weights, means, covariances)
