"""Divergences between the densities of two mixtures, estimated from samples."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import entr, expit
from sklearn.utils import check_random_state

from deepmix._checks import check_integer
from deepmix._gaussians import mixture_in
from deepmix.transport._checks import Floats
from deepmix.transport._mixtures.factorisation import ModelReader, readers_of

MAX_SAMPLES = 10**9
_BATCH_VALUES = 1 << 23  # of the rows held at once: 64 MiB


@dataclass(frozen=True)
class Estimate:
    """A number found by sampling, and how far chance may have moved it. It is frozen.

    Attributes
    ----------
    value : float
        The estimate, in nats.
    standard_error : float
        Its standard deviation over seeds, or 0 where it is exact. The models count as given: the
        noise of fitting them is not in it.

    References
    ----------
    J. Hershey and P. Olsen, "Approximating the Kullback Leibler divergence between Gaussian mixture
    models", ICASSP 2007.

    Examples
    --------
    >>> from deepmix import GaussianMixture
    >>> from deepmix.transport import kl_divergence
    >>> p, q = (GaussianMixture.from_parameters([1], [[m]], [1], "spherical") for m in (0, 2))
    >>> kl_divergence(p, q)
    Estimate(value=2.0, standard_error=0.0)
    """

    value: float
    standard_error: float


def kl_divergence(
    p: Any, q: Any, *, n_samples: int = 100_000, random_state: Any = None
) -> Estimate:
    """The Kullback-Leibler divergence: the nats a row lost by scoring rows of ``p`` under ``q``.

    It is the mean of ``log p(x) - log q(x)`` over samples of ``p``, so between near models chance
    can put it a little under zero. Between two single Gaussians it is exact.

    Parameters
    ----------
    p, q : fitted mixtures
        As in ``compare_mixtures``, with no singular covariance. Student-t components keep their
        own density. Where those of ``p`` have 2 or fewer degrees of freedom and ``q`` is Gaussian,
        the divergence is infinite, and at 4 or fewer the standard error understates the noise.
    n_samples : int, default=100_000
        Rows to draw.
    random_state : int, RandomState or None
        Seeds them.

    Returns
    -------
    Estimate
        Its ``value`` and ``standard_error``, in nats.
    """
    first, second = _densities(p, q, n_samples)
    random = check_random_state(random_state)
    if any(hasattr(mixture_in(model), "columns_") for model in (p, q)):  # Tables are warped.
        return _average(lambda ratios: ratios, first, second, n_samples, random)
    source, target = first.reader.gaussians, second.reader.gaussians
    if target.dof is None:
        if source.dof is None and source.count == target.count == 1:
            return Estimate(_between_gaussians(first, second), 0.0)
        if source.dof is not None and (source.dof[source.weights > 0] <= 2).any():
            return Estimate(math.inf, 0.0)
    return _average(lambda ratios: ratios, first, second, n_samples, random)


def js_divergence(
    p: Any, q: Any, *, n_samples: int = 100_000, random_state: Any = None
) -> Estimate:
    """The Jensen-Shannon divergence: what one row tells of which of two models drew it.

    It is symmetric, and runs from 0 for equal densities to log 2 for those that do not overlap.

    Parameters
    ----------
    p, q, n_samples, random_state
        As in ``kl_divergence``. Half of the rows are drawn from each model.

    Returns
    -------
    Estimate
        Its ``value`` and ``standard_error``, in nats.
    """
    first, second = _densities(p, q, n_samples)
    random = check_random_state(random_state)

    def information(ratios: Floats) -> Floats:
        """log 2 less the entropy of the posterior: never negative, unlike the plain log ratio."""
        return np.maximum(entr(0.5) * 2 - entr(expit(ratios)) - entr(expit(-ratios)), 0)

    half = max(2, n_samples // 2)
    one = _average(information, first, second, half, random)
    other = _average(information, second, first, half, random)
    error = math.hypot(one.standard_error, other.standard_error) / 2
    return Estimate((one.value + other.value) / 2, error)


class _Density:
    """A model that samples and scores plain arrays, with their columns in the shared order."""

    def __init__(self, model: Any, reader: ModelReader) -> None:
        from deepmix.mixture import GaussianMixture

        self.reader = reader
        view = reader.gaussians
        self.n_features_in_ = view.n_features
        self.order = np.arange(view.n_features) if reader.order is None else np.array(reader.order)
        # A Bayesian mixture scores by an expected log-density, which does not integrate to 1.
        if hasattr(model, "__deepmix_gaussians__") and not hasattr(model, "weight_concentration_"):
            self.model = copy.copy(model)
            vars(self.model).pop("feature_names_in_", None)
        elif view.dof is None:
            weights, means, covariances = view.flatten()
            kind = "diag" if view.diagonal else "full"
            self.model = GaussianMixture.from_parameters(
                weights / weights.sum(), means, covariances, kind
            )
        else:
            raise ValueError(
                f"{reader.name} has dof_ but is not a StudentMixture. Fit one of those."
            )

    def sample(self, n: int, random_state: np.random.RandomState) -> tuple[Floats, Any]:
        rows, labels = _complete_rows(self.model, n, random_state)
        return np.asarray(rows, np.float64)[:, self.order], labels

    def score_samples(self, X: Floats) -> Floats:
        return self.model.score_samples(X[:, self.order.argsort()])

    def low_rank(self) -> tuple[Floats, Floats] | None:
        """``variances`` and ``W``, if a single Gaussian has ``diag(variances) + W @ W.T``."""
        if self.reader.gaussians.diagonal:
            variances = self.reader.gaussians.flatten(self.order)[2][0]
            return variances, np.zeros((len(variances), 1))
        if not hasattr(self.model, "loadings_"):
            return None
        return self.model.noise_variances_[0, self.order], self.model.loadings_[0, self.order]

    def cholesky(self) -> tuple[Floats, Floats]:
        """A single Gaussian's mean, and the lower triangular root of its covariance."""
        _, (mean,), (covariance,) = self.reader.gaussians.flatten(self.order)
        return mean, np.linalg.cholesky(np.diag(covariance) if covariance.ndim == 1 else covariance)


def _densities(p: Any, q: Any, n_samples: int) -> tuple[Any, Any]:
    check_integer("n_samples", n_samples, 2, MAX_SAMPLES)
    models = mixture_in(p), mixture_in(q)
    kinds = [getattr(model, "columns_", {}) for model in models]
    if kinds[0].keys() == kinds[1].keys() != set():
        return models  # Two of `TableMixture` take each other's frames.
    if any({"categorical", "ignore"} & set(each.values()) for each in kinds):
        raise ValueError(
            "A divergence uses every column, and p and q do not have the same ones. Fit both as a "
            "TableMixture of the same columns."
        )
    readers, _ = readers_of({"p": p, "q": q})
    return _Density(models[0], readers[0]), _Density(models[1], readers[1])


def _complete_rows(model: Any, n: int, random: np.random.RandomState) -> Any:
    """A `TableMixture` would draw nulls, which are no part of its density."""
    return model.sample(
        n, random_state=random, **{"nulls": False} if hasattr(model, "columns_") else {}
    )


def _average(
    function: Callable[[Floats], Floats], p: Any, q: Any, n: int, random: np.random.RandomState
) -> Estimate:
    """The mean of a function of ``log p - log q``, over rows drawn from ``p`` a batch at a time."""
    batch = max(1, _BATCH_VALUES // p.n_features_in_)
    mean = squares = 0.0
    for start in range(0, n, batch):
        X = _complete_rows(p, min(batch, n - start), random)[0]
        values = function(p.score_samples(X) - q.score_samples(X))
        step = values.mean() - mean
        share = len(X) / (start + len(X))
        squares += len(X) * values.var() + start * share * step**2
        mean += share * step
    return Estimate(float(mean), math.sqrt(squares / (n - 1) / n))


def _between_gaussians(p: _Density, q: _Density) -> float:
    first, second = p.low_rank(), q.low_rank()
    if first is not None and second is not None:
        step = p.reader.gaussians.means[0, p.order] - q.reader.gaussians.means[0, q.order]
        return _between_factor_models(step, *first, *second)
    mean_p, root_p = p.cholesky()
    mean_q, root_q = q.cholesky()
    whitened = solve_triangular(root_q, np.c_[root_p, mean_p - mean_q], lower=True)
    ratios = whitened.diagonal()
    step = whitened[:, -1]
    off_diagonal = (np.tril(whitened[:, :-1], -1) ** 2).sum()
    on_diagonal = (ratios**2 - 1 - 2 * np.log(ratios)).sum()
    return float(max(step @ step + off_diagonal + on_diagonal, 0) / 2)


def _between_factor_models(
    step: Floats, noise_p: Floats, loadings_p: Floats, noise_q: Floats, loadings_q: Floats
) -> float:
    """The divergence between covariances ``diag(noise) + W @ W.T``, with no ``(d, d)`` matrix.

    In units of its noise, ``q`` has the variances ``1 + s**2`` along the singular vectors of its
    loadings, and 1 across them.
    """
    deviations = np.sqrt(noise_q)[:, None]
    axes, singular_q, _ = np.linalg.svd(loadings_q / deviations, full_matrices=False)
    singular_p = np.linalg.svdvals(loadings_p / np.sqrt(noise_p)[:, None])
    variances = 1 + singular_q**2
    ratios = noise_p / noise_q
    log_ratio = np.log1p(singular_q**2).sum() - np.log1p(singular_p**2).sum() - np.log(ratios).sum()

    # The precision of q has the diagonal 1 - explained. That cancels where the loadings explain
    # most of a column, which is so for few. There the noise of p counts as one more loading.
    explained = axes**2 @ (singular_q**2 / variances)
    (few,) = (explained > 0.5).nonzero()
    extra = np.zeros((len(step), len(few)))
    extra[few, np.arange(len(few))] = np.sqrt(noise_p[few])
    ratios[few] = 0

    vectors = np.c_[step, loadings_p, extra] / deviations
    along = axes.T @ vectors
    across = vectors - axes @ along
    squares = (across**2).sum() + (along**2 / variances[:, None]).sum()
    of_noise = (ratios * (1 - explained) - 1).sum()
    return float(max(squares + of_noise + log_ratio, 0) / 2)
