"""Merging the components of a mixture, so as to lose little in Kullback-Leibler divergence.

A group of components becomes the Gaussian of their joint mean and covariance. Both stages lower one
bound on the divergence: the sum over components of weight times KL(component, its group).
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from deepmix._checks import check_integer
from deepmix._clustering import lloyd, merge_greedily
from deepmix._gaussians import Gaussians
from deepmix._spans import spans
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._mixtures.factorisation import (
    Factorisation,
    check_size,
    decomposition_work,
    readers_of,
    to_estimator,
)

if TYPE_CHECKING:
    from deepmix.mixture import GaussianMixture

_GREEDY = 512  # components, at most, whose pairs are all priced
_GREEDY_WORK = 12_500_000_000  # at most, for pricing those pairs
_MAX_ITER = 30  # of k-means, if it does not settle sooner
_TOLERANCE = 1e-3  # nats


def reduce_mixture(model: Any, n_components: int) -> "GaussianMixture":
    """A smaller Gaussian mixture near a fitted one, with the same overall mean and covariance.

    The pair whose merging loses least is merged first (Runnalls, 2007). Components then move to the
    group nearest to them in KL divergence (Goldberger and Roweis, 2004). A large model starts from
    groups instead of single components. The result does not depend on the units of the columns.

    Parameters
    ----------
    model : fitted mixture
        As in ``compare_mixtures``, with no singular covariance.
    n_components : int
        How many components to keep. A model with fewer keeps all that have weight.

    Returns
    -------
    GaussianMixture
        Fitted, with full covariances.

    Examples
    --------
    >>> from deepmix import GaussianMixture
    >>> model = GaussianMixture.from_parameters([0.25, 0.25, 0.5], [[-1], [1], [9]], [[1]], "tied")
    >>> reduce_mixture(model, 2).covariances_.ravel().round(3).tolist()
    [2.0, 1.0]
    """
    check_integer("n_components", n_components, 1)
    (reader,), names = readers_of({"model": model})
    count = min(n_components, reader.gaussians.count)
    check_size(count, reader.gaussians.n_features, "The result")
    return to_estimator(reduce(reader.read(), n_components), names)


def reduce(model: Factorisation, count: int) -> Gaussians:
    """At most ``count`` Gaussians with full covariances, all with weight."""
    sites, scales = model.locate(np.flatnonzero(model.listed()[1]))
    if len(sites) <= count:
        return model.gaussians(sites, scales)
    k_means = _KMeans(model)
    most = min(math.isqrt(_GREEDY_WORK // decomposition_work(model.n_features)), _GREEDY)
    if len(sites) <= most:
        start = model.gaussians(sites, scales)
    else:
        seeds = k_means.seeds(max(count, min(most, 4 * count)))
        start = k_means.run(seeds, _MAX_ITER // 3)
    return k_means.run(_merge_by_divergence(start, count), _MAX_ITER)


def _log_determinants(covariances: Floats) -> Floats:
    try:
        return 2 * np.log(np.linalg.cholesky(covariances).diagonal(axis1=1, axis2=2)).sum(axis=1)
    except np.linalg.LinAlgError:
        raise ValueError(
            "The model has a singular covariance, so merging it would lose an infinite divergence. "
            "Fit it with a reg_covar above 0."
        ) from None


def _merge_by_divergence(gaussians: Gaussians, count: int) -> Gaussians:
    """Runnalls's merging: a pair loses the rise in weight times log-determinant."""
    weights, means, covariances = gaussians.flatten()
    own = weights * _log_determinants(covariances)

    def joint_covariances(i: int, others: Integers) -> Floats:
        totals = weights[i] + weights[others]
        mine = (weights[i] / totals)[:, None, None]
        theirs = (weights[others] / totals)[:, None, None]
        steps = (means[others] - means[i])[:, :, None]
        joint = theirs * covariances[others] + mine * covariances[i]
        joint += mine * theirs * steps * steps.mT
        return joint

    def losses(i: int, others: Integers) -> Floats:
        parts = spans(len(others), gaussians.n_features**2)
        logs = [_log_determinants(joint_covariances(i, others[part])) for part in parts]
        return (weights[i] + weights[others]) * np.concatenate(logs) - own[i] - own[others]

    def merge(i: int, j: int) -> None:
        joint = joint_covariances(i, np.array([j]))
        weights[i] += weights[j]
        means[i] += weights[j] / weights[i] * (means[j] - means[i])
        covariances[i] = joint[0]
        own[i] = weights[i] * _log_determinants(joint)[0]

    kept = np.unique(merge_greedily(len(weights), count, losses, merge))
    return Gaussians.listed(weights[kept], means[kept], covariances[kept])


class _Assignment(NamedTuple):
    labels: Integers  # (n_sites, n_scales)
    loss: float  # the mean cross-entropy of a component under its group, but for a constant


class _KMeans:
    """k-means on the components, under the divergence. It lists the covariances of paths alone."""

    def __init__(self, model: Factorisation) -> None:
        self.model = model
        roots = model.roots
        identity = np.eye(model.n_features)[None]
        self.symmetries = identity if model.symmetries is None else model.symmetries
        # Each path's covariance as one row, and the factor by which each component scales it.
        self.covariances = (
            roots**2 if model.diagonal else (roots @ roots.mT).reshape(len(roots), -1)
        )
        self.factors = (model.radii / model.norms[:, None]) ** 2

    def seeds(self, count: int) -> Gaussians:
        """Components drawn by the root of their weight, so that light regions get some too."""
        weights = self.model.weights
        uniform = 1 - np.random.default_rng(0).random(weights.shape)
        chosen = np.argsort(-(np.sqrt(weights) / uniform).ravel())[:count]
        return self.model.gaussians(*np.divmod(chosen, weights.shape[1]))

    def run(self, centres: Gaussians, max_iter: int) -> Gaussians:
        def converged(previous: _Assignment, last: _Assignment) -> bool:
            return previous.loss - last.loss < _TOLERANCE

        return lloyd(centres, self._assign, self._update, max_iter, converged)[0]

    def _assign(self, centres: Gaussians) -> _Assignment:
        model = self.model
        _, means, covariances = centres.flatten()
        k, d = means.shape
        labels = np.zeros(model.weights.shape, np.int64)
        least = np.full(model.weights.shape, np.inf)
        log_determinants = _log_determinants(covariances)
        for part in spans(k, max(model.n_symmetries * d * d, len(model.means)), 1 << 21):
            precisions = np.linalg.inv(covariances[part])
            for group, precision, traces in zip(
                range(k)[part], precisions, self._traces(precisions), strict=True
            ):
                residuals = model.means - means[group]
                squares = np.einsum("ij,ij->i", residuals @ precision, residuals)
                by_site = np.tile(traces.ravel(), len(residuals) // model.n_shapes)
                losses = self.factors * by_site[:, None]
                losses += (squares + log_determinants[group])[:, None]
                labels[losses < least] = group
                np.minimum(least, losses, out=least)
        return _Assignment(self._fill_empty(labels, k), (model.weights * least).sum() / 2)

    def _traces(self, precisions: Floats) -> Floats:
        """``tr(precision @ covariance)``, by precision, path and symmetry."""
        transformed = self.symmetries.mT @ precisions[:, None] @ self.symmetries
        if self.model.diagonal:
            transformed = transformed.diagonal(axis1=2, axis2=3)
        traces = transformed.reshape(-1, self.covariances.shape[1]) @ self.covariances.T
        return traces.reshape(len(precisions), len(self.symmetries), -1).mT

    def _fill_empty(self, labels: Integers, count: int) -> Integers:
        """Give each empty group the heaviest component of a group that has several."""
        weights = self.model.weights
        sizes = np.bincount(labels[weights > 0], minlength=count)
        for group in np.flatnonzero(sizes == 0):
            place = np.where(sizes[labels] > 1, weights, 0).argmax()
            sizes[labels.flat[place]] -= 1
            labels.flat[place] = group
        return labels

    def _update(self, centres: Gaussians, assignment: _Assignment) -> Gaussians:
        """The Gaussian of each group's joint mean and covariance."""
        model, labels = self.model, assignment.labels
        k, d = centres.means.shape
        weights, means, covariances = np.empty(k), np.empty((k, d)), np.empty((k, d, d))
        order = labels.argsort(axis=None, kind="stable")
        members = np.split(order, labels.flat[order].searchsorted(np.arange(1, k)))
        for group, places in enumerate(members):
            sites = places // labels.shape[1]
            weights[group] = model.weights.flat[places].sum()
            shares = model.weights.flat[places] / weights[group]
            means[group] = shares @ model.means[sites]
            residuals = model.means[sites] - means[group]
            within = self._sum_covariances(sites, shares * self.factors.flat[places])
            covariances[group] = within + (residuals.T * shares) @ residuals
        return Gaussians.listed(weights, means, covariances)

    def _sum_covariances(self, sites: Integers, factors: Floats) -> Floats:
        """Add up the paths' covariances under each symmetry, and apply each symmetry once."""
        model, d = self.model, self.model.n_features
        by_path = np.bincount(sites % model.n_shapes, factors, model.n_shapes)
        by_path = by_path.reshape(-1, len(self.symmetries))
        used = by_path.any(axis=1)
        sums = by_path[used].T @ self.covariances[used]
        sums = sums[:, :, None] * np.eye(d) if model.diagonal else sums.reshape(-1, d, d)
        return (self.symmetries @ sums @ self.symmetries.mT).sum(axis=0)
