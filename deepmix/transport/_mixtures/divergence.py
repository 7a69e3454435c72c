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
from deepmix.transport._mixtures.components import Source, sources_of

MAX_SAMPLES = 10**9
_BATCH_VALUES = 1 << 23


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
    (first, second), random = _densities(p, q, n_samples), check_random_state(random_state)
    source, target = first.source.gaussians, second.source.gaussians
    if source.count == target.count == 1 and source.dof is None and target.dof is None:
        return Estimate(_between_gaussians(first, second), 0.0)
    if (
        source.dof is not None
        and target.dof is None
        and (source.dof[source.weights > 0] <= 2).any()
    ):
        return Estimate(math.inf, 0.0)
    return _average(lambda ratios: ratios, first, second, n_samples, random)


def js_divergence(
    p: Any, q: Any, *, n_samples: int = 100_000, random_state: Any = None
) -> Estimate:
    """The Jensen-Shannon divergence: what one row tells of which of two models drew it.

    It is symmetric, and runs from 0 for equal densities to log 2 for those that do not overlap.

    Parameters
    ----------
    p, q : fitted mixtures
        As in ``kl_divergence``.
    n_samples : int, default=100_000
        Rows to draw, half from each model.
    random_state : int, RandomState or None
        Seeds them.

    Returns
    -------
    Estimate
        Its ``value`` and ``standard_error``, in nats.
    """
    (first, second), random = _densities(p, q, n_samples), check_random_state(random_state)

    def information(ratios: Floats) -> Floats:
        """log 2 less the entropy of the posterior: never negative, unlike the plain log ratio."""
        return np.maximum(entr(0.5) * 2 - entr(expit(ratios)) - entr(expit(-ratios)), 0)

    half = max(2, n_samples // 2)
    one, other = (
        _average(information, *pair, half, random) for pair in ((first, second), (second, first))
    )
    return Estimate(
        (one.value + other.value) / 2, math.hypot(one.standard_error, other.standard_error) / 2
    )


class _Density:
    """A model that samples and scores plain arrays, with their columns in the shared order."""

    def __init__(self, model: Any, source: Source) -> None:
        from deepmix.mixture import GaussianMixture

        self.source, view, model = source, source.gaussians, mixture_in(model)
        self.order = np.arange(view.n_features) if source.order is None else np.array(source.order)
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
                f"{source.name} has dof_ but is not a StudentMixture. Fit one of those."
            )

    def sample(self, n: int, random: np.random.RandomState) -> Floats:
        return self.model.sample(n, random_state=random)[0][:, self.order]

    def score(self, X: Floats) -> Floats:
        return self.model.score_samples(X[:, self.order.argsort()])


def _densities(p: Any, q: Any, n_samples: int) -> tuple[_Density, _Density]:
    check_integer("n_samples", n_samples, 2)
    if n_samples > MAX_SAMPLES:
        raise ValueError(f"n_samples is limited to {MAX_SAMPLES:,}; got {n_samples:,}. Draw fewer.")
    (first, second), _ = sources_of({"p": p, "q": q})
    return _Density(p, first), _Density(q, second)


def _average(
    function: Callable[[Floats], Floats],
    p: _Density,
    q: _Density,
    n: int,
    random: np.random.RandomState,
) -> Estimate:
    """The mean of a function of ``log p - log q``, over rows drawn from ``p`` a batch at a time."""
    batch, mean, squares = max(1, _BATCH_VALUES // len(p.order)), 0.0, 0.0
    for start in range(0, n, batch):
        X = p.sample(min(batch, n - start), random)
        values = function(p.score(X) - q.score(X))
        step, share = values.mean() - mean, len(X) / (start + len(X))
        squares += len(X) * values.var() + start * share * step**2
        mean += share * step
    return Estimate(float(mean), math.sqrt(squares / (n - 1) / n))


def _between_gaussians(p: _Density, q: _Density) -> float:
    diagonal = p.source.gaussians.diagonal and q.source.gaussians.diagonal
    means, roots = [], []
    for density in (p, q):
        _, (mean,), (covariance,) = density.source.gaussians.flatten(density.order)
        means.append(mean)
        if diagonal:
            roots.append(np.sqrt(covariance))
        else:
            roots.append(
                np.linalg.cholesky(np.diag(covariance) if covariance.ndim == 1 else covariance)
            )
    if diagonal:
        ratios, step, skew = roots[0] / roots[1], (means[0] - means[1]) / roots[1], 0.0
    else:
        whitened = solve_triangular(roots[1], np.c_[roots[0], means[0] - means[1]], lower=True)
        ratios, step = whitened.diagonal(), whitened[:, -1]
        skew = (np.tril(whitened[:, :-1], -1) ** 2).sum()
    return float(max(step @ step + skew + (ratios**2 - 1 - 2 * np.log(ratios)).sum(), 0) / 2)
