"""Merging the components of a mixture, so as to lose little in Kullback-Leibler divergence.

A group of components becomes the Gaussian of their joint mean and covariance. Both stages lower one
bound on the divergence: the sum over components of weight times KL(component, its group).
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from deepmix._checks import check_integer
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._costs import row_slices
from deepmix.transport._mixtures.bures import seconds_for_gap
from deepmix.transport._mixtures.components import Components, sources_of
from deepmix.transport._mixtures.flat import Flat, check_size

if TYPE_CHECKING:
    from deepmix.mixture import GaussianMixture

_GREEDY = 512  # components, at most, whose pairs are all weighed
_GREEDY_SECONDS = 3.0  # for weighing pairs, each of which takes a fifth of the time of a gap
_SWEEPS, _TOLERANCE = 30, 1e-3  # nats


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
    (source,), names = sources_of({"model": model})
    check_size(min(n_components, source.gaussians.count), source.gaussians.n_features)
    return reduce(source.read(), n_components).fitted(names)


def reduce(model: Components, count: int) -> Flat:
    size = np.count_nonzero(model.weights)
    if size <= count:
        return Flat.of(model)
    groups = _Groups(model)
    most = min(int((5 * _GREEDY_SECONDS / seconds_for_gap(model.n_features)) ** 0.5), _GREEDY)
    if size <= most:
        flat = Flat.of(model)
    else:
        flat = groups.settle(groups.seeds(max(count, min(most, 4 * count))), _SWEEPS // 3)
    return groups.settle(_merge_greedily(flat, count), _SWEEPS)


def _log_determinants(covariances: Floats) -> Floats:
    try:
        return 2 * np.log(np.linalg.cholesky(covariances).diagonal(axis1=1, axis2=2)).sum(axis=1)
    except np.linalg.LinAlgError:
        raise ValueError(
            "The model has a singular covariance, so merging it would lose an infinite divergence. "
            "Fit it with a reg_covar above 0."
        ) from None


def _merge_greedily(flat: Flat, count: int) -> Flat:
    k, d = flat.means.shape
    if k <= count:
        return flat
    weights, means, covariances = (values.copy() for values in flat)
    own = weights * _log_determinants(covariances)
    losses, alive = np.full((k, k), np.inf), np.ones(k, bool)

    def merged(i: int, others: Integers) -> Flat:
        totals, steps = weights[i] + weights[others], means[others] - means[i]
        theirs, mine = (weights[others] / totals)[:, None], (weights[i] / totals)[:, None]
        spreads = theirs[:, None] * covariances[others] + mine[:, None] * covariances[i]
        spreads += (mine * theirs * steps)[:, :, None] * steps[:, None]
        return Flat(totals, means[i] + theirs * steps, spreads)

    def weigh(i: int, candidates: Integers) -> None:
        for part in row_slices(len(candidates), d * d):
            others = candidates[part]
            pairs = merged(i, others)
            loss = pairs.weights * _log_determinants(pairs.covariances) - own[i] - own[others]
            losses[i, others] = losses[others, i] = loss

    for i in range(k):
        weigh(i, np.arange(i))
    for _ in range(k - count):
        i, j = divmod(int(losses.argmin()), k)
        own[i] += own[j] + losses[i, j]
        (weights[i],), (means[i],), (covariances[i],) = merged(i, np.array([j]))
        losses[j] = losses[:, j] = np.inf
        alive[j] = False
        weigh(i, np.flatnonzero(alive & (np.arange(k) != i)))
    return Flat(weights[alive], means[alive], covariances[alive])


class _Groups:
    """Lloyd's algorithm under the divergence. It lists the covariances of paths alone."""

    def __init__(self, model: Components) -> None:
        self.model, d = model, model.n_features
        self.turns = np.eye(d)[None] if model.symmetries is None else model.symmetries
        roots = model.roots
        self.squares = roots**2 if model.diagonal else (roots.mT @ roots).reshape(len(roots), -1)
        self.stretches = (model.radii / model.norms[:, None]) ** 2  # of each site's `squares`

    def seeds(self, count: int) -> Flat:
        """Components drawn by the root of their weight, so that light regions get some too."""
        model, luck = self.model, 1 - np.random.default_rng(0).random(self.model.weights.shape)
        chosen = np.argsort(-(np.sqrt(model.weights) / luck).ravel())[:count]
        sites, scales = np.divmod(chosen, model.weights.shape[1])
        roots = model.shape_roots(sites) * model.radii[sites, scales, None, None]
        return Flat(model.weights[sites, scales], model.means[sites], roots.mT @ roots)

    def settle(self, flat: Flat, n_sweeps: int) -> Flat:
        previous, count = np.inf, len(flat.weights)
        for _ in range(n_sweeps):
            labels, losses = self._nearest(flat)
            flat = self._moments(self._fill_empty(labels, count), count)
            loss = (self.model.weights * losses).sum() / 2
            if previous - loss < _TOLERANCE:
                break
            previous = loss
        return flat

    def _nearest(self, flat: Flat) -> tuple[Integers, Floats]:
        """Each component's best group, and twice its cross-entropy there but for a constant."""
        model, (k, d) = self.model, flat.means.shape
        labels, losses = (
            np.zeros(model.weights.shape, np.int64),
            np.full(model.weights.shape, np.inf),
        )
        volumes = _log_determinants(flat.covariances)
        for part in row_slices(k, max(len(self.turns) * d * d, len(model.means)), 1 << 21):
            precisions = np.linalg.inv(flat.covariances[part])
            pulled = self.turns.mT @ precisions[:, None] @ self.turns
            pulled = pulled.diagonal(axis1=2, axis2=3) if model.diagonal else pulled
            traces = pulled.reshape(-1, self.squares.shape[1]) @ self.squares.T
            traces = traces.reshape(len(precisions), len(self.turns), -1).mT
            for group, precision in enumerate(precisions, part.start):
                steps = model.means - flat.means[group]
                offsets = np.einsum("ij,ij->i", steps @ precision, steps) + volumes[group]
                trace = np.tile(traces[group - part.start].ravel(), len(steps) // model.n_shapes)
                values = self.stretches * trace[:, None] + offsets[:, None]
                labels[values < losses] = group
                np.minimum(losses, values, out=losses)
        return labels, losses

    def _fill_empty(self, labels: Integers, count: int) -> Integers:
        """Give each empty group the heaviest component of a group that has several."""
        weights = self.model.weights
        sizes = np.bincount(labels[weights > 0], minlength=count)
        for group in np.flatnonzero(sizes == 0):
            place = np.where(sizes[labels] > 1, weights, 0).argmax()
            sizes[labels.flat[place]] -= 1
            labels.flat[place] = group
        return labels

    def _moments(self, labels: Integers, count: int) -> Flat:
        model, d = self.model, self.model.n_features
        flat = Flat(np.empty(count), np.empty((count, d)), np.empty((count, d, d)))
        order = labels.argsort(axis=None, kind="stable")
        members = np.split(order, labels.flat[order].searchsorted(np.arange(1, count)))
        for group, places in enumerate(members):
            sites, shares = places // labels.shape[1], model.weights.flat[places]
            flat.weights[group] = shares.sum()
            shares /= flat.weights[group]
            flat.means[group] = shares @ model.means[sites]
            steps = model.means[sites] - flat.means[group]
            by_shape = np.bincount(
                sites % model.n_shapes, shares * self.stretches.flat[places], model.n_shapes
            )
            by_shape = by_shape.reshape(-1, len(self.turns))
            paths = by_shape.any(axis=1)
            sums = by_shape[paths].T @ self.squares[paths]
            sums = sums[:, :, None] * np.eye(d) if model.diagonal else sums.reshape(-1, d, d)
            within = (self.turns @ sums @ self.turns.mT).sum(axis=0)
            flat.covariances[group] = within + (steps.T * shares) @ steps
        return flat
