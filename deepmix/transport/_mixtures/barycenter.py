"""The mixture that is nearest, in MW2, to several others.

Each of its components is the Wasserstein barycentre of a tuple of components, one from each
mixture. The tuples' weights are a multi-marginal plan (Delon and Desolneux, 2020).
"""

import math
from collections.abc import Iterable
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from deepmix._checks import check_integer
from deepmix._clustering import lloyd, merge_greedily
from deepmix._gaussians import Gaussians
from deepmix._spans import spans
from deepmix._threads import single_threaded_blas
from deepmix.transport._checks import Floats, Integers, check_weights
from deepmix.transport._exact.multi import cheapest_tuples
from deepmix.transport._mixtures.bures import aligned
from deepmix.transport._mixtures.factorisation import (
    Factorisation,
    check_size,
    decomposition_work,
    readers_of,
    to_estimator,
)
from deepmix.transport._mixtures.listed import cost_matrix, match
from deepmix.transport._mixtures.reduce import reduce

if TYPE_CHECKING:
    from deepmix.mixture import GaussianMixture

_LARGEST = 4096  # components of one mixture, and
_LARGEST_VALUES = 2**20  # entries of their covariances, past which it is first reduced
_ENUMERATION_WORK = 15_000_000  # of one decomposition a tuple, under which every tuple is tried
_MOST_SEARCHED = 12  # mixtures. The work of the search for tuples grows as their number cubed.
_ROUNDS = 20  # at most, of the search and of k-means
_TOLERANCE = 1e-3  # a share of the objective
_STEPS = 200  # at most, of the fixed point, which is slow for nearly singular members
_FINE, _ROUGH = 1e-9, 1e-3  # a last step, as a share of a radius. The cost is off by its square.


class _Plan(NamedTuple):
    """A multi-marginal plan."""

    tuples: Integers  # (n_tuples, n_mixtures)
    weights: Floats


class _Assignment(NamedTuple):
    """The weight that each centre takes from each component, of all mixtures in turn."""

    plan: sparse.csr_array
    objective: float


def mixture_barycenter(
    models: Iterable[Any], weights: ArrayLike | None = None, *, n_components: int | None = None
) -> "GaussianMixture":
    """The Gaussian mixture of least weighted mean squared MW2 distance to several fitted ones.

    Components slide and turn towards their counterparts, where an average of densities would fade
    one out and the other in. The result is exact for two mixtures, and for several with few
    components. Otherwise, and with ``n_components``, it is a local optimum.

    Parameters
    ----------
    models : iterable of fitted mixtures
        As in ``compare_mixtures``. One with over 4,096 Gaussians, or over 2**20 entries in their
        covariances (264 Gaussians of 63 columns), is first cut to that size by ``reduce_mixture``.
    weights : array-like of shape (n_models,), optional
        Not negative, and scaled to sum to 1. By default they are equal.
    n_components : int, optional
        The most components to give. By default it is as many as the optimum needs, which is at most
        the sum of the models' counts, and for more than 12 models the sum of 12 of those.

    Returns
    -------
    GaussianMixture
        Fitted, with full covariances.

    Examples
    --------
    >>> from deepmix import GaussianMixture
    >>> p = GaussianMixture.from_parameters([1], [[0]], [1], "spherical")
    >>> q = GaussianMixture.from_parameters([1], [[10]], [9], "spherical")
    >>> middle = mixture_barycenter([p, q])
    >>> middle.means_.item(), round(middle.covariances_.item(), 6)
    (5.0, 4.0)
    """
    readers, names = readers_of({f"models[{i}]": model for i, model in enumerate(models)})
    if not readers:
        raise ValueError("models is empty. Pass at least one fitted mixture.")
    shares = check_weights(weights, "weights", len(readers))
    if n_components is not None:
        check_integer("n_components", n_components, 1)
    d = readers[0].gaussians.n_features
    largest = max(min(_LARGEST, _LARGEST_VALUES // d**2), n_components or 0, 32)
    sizes = [min(reader.gaussians.count, largest) for reader in readers]
    check_size(sum(sizes), d, "The barycentre")
    mixtures = [
        Factorisation.of(reduce(reader.read(), largest))
        for reader, share in zip(readers, shares, strict=True)
        if share
    ]
    with single_threaded_blas():
        found = _Barycenter(mixtures, shares[shares > 0]).solve(n_components)
    return to_estimator(found, names)


class _Barycenter:
    """The components of all mixtures stand in one list, with those of each from its ``start``."""

    def __init__(self, mixtures: list[Factorisation], shares: Floats) -> None:
        self.mixtures = mixtures
        self.shares = shares / shares.sum()
        self.sizes = [len(mixture.means) for mixture in mixtures]
        self.starts = np.cumsum([0, *self.sizes[:-1]])
        self.means = np.concatenate([mixture.means for mixture in mixtures])
        self.roots = np.concatenate([_roots_of(mixture) for mixture in mixtures])

    def solve(self, count: int | None) -> Gaussians:
        """The barycentre with at most ``count`` components, or with as many as it needs."""
        everyone = list(range(len(self.mixtures)))
        most_tuples = _ENUMERATION_WORK // decomposition_work(self.means.shape[1])
        among = everyone
        if len(everyone) > 2 and math.prod(self.sizes) <= most_tuples:
            plan = self._best_of(np.array(list(product(*map(range, self.sizes)))), among)[0]
        else:
            # A mixture splits the components of the barycentre by its weight, and by its size.
            splits = self.shares * (np.array(self.sizes) - 1)
            among = sorted(np.argsort(-splits, kind="stable")[:_MOST_SEARCHED].tolist())
            plan = self._search(among)
        centres = self._centres(plan, among, _FINE)[0]
        if count is not None and count < centres.count:
            return self._k_means(_merge_by_ward(centres, count))
        return centres if among == everyone else self._k_means(centres)

    def _search(self, among: list[int]) -> _Plan:
        """Add the mixtures one by one. Then match each to the rest again, while that gains."""
        weights = self.mixtures[among[0]].weights[:, 0]
        plan = _Plan(np.arange(len(weights))[:, None], weights)
        for place in range(1, len(among)):
            plan = self._extend(plan, among[: place + 1], place)
        if len(among) <= 2:
            return plan
        previous = np.inf
        for _ in range(_ROUNDS):
            seen = [plan.tuples]
            for place in range(len(among)):
                rest = np.delete(plan.tuples, place, axis=1)
                rest, groups = np.unique(rest, axis=0, return_inverse=True)
                marginal = _Plan(rest, np.bincount(groups.ravel(), plan.weights).astype(float))
                plan = self._extend(marginal, among, place)
                seen.append(plan.tuples)
            plan, cost = self._best_of(np.unique(np.vstack(seen), axis=0), among)
            if cost >= (1 - _TOLERANCE) * previous:
                break
            previous = cost
        return plan

    def _extend(self, plan: _Plan, among: list[int], place: int) -> _Plan:
        """Add ``among[place]`` to a plan of the others, by transport from its barycentres."""
        centres = self._centres(plan, among[:place] + among[place + 1 :], _ROUGH)[0]
        result = match(Factorisation.of(centres), self.mixtures[among[place]], None)[0]
        pairs = result.sparse_plan.tocoo()
        return _Plan(np.insert(plan.tuples[pairs.row], place, pairs.col, axis=1), pairs.data)

    def _best_of(self, tuples: Integers, among: list[int]) -> tuple[_Plan, float]:
        """The cheapest plan over these tuples, and its cost."""
        costs = self._centres(_Plan(tuples, np.ones(len(tuples))), among, _ROUGH)[1]
        marginals = [self.mixtures[m].weights[:, 0] for m in among]
        starts = np.cumsum([0, *map(len, marginals[:-1])])
        masses = cheapest_tuples((tuples + starts).T, costs, np.concatenate(marginals))
        return _Plan(tuples[masses > 0], masses[masses > 0]), float(masses @ costs)

    def _centres(self, plan: _Plan, among: list[int], tolerance: float) -> tuple[Gaussians, Floats]:
        """The barycentre of each tuple of a plan between some mixtures, and the tuple's cost."""
        members = plan.tuples + self.starts[among]
        shares = self.shares[among] / self.shares[among].sum()
        means = shares @ self.means[members]
        costs = ((self.means[members] - means[:, None]) ** 2).sum(axis=2) @ shares
        n, d = means.shape
        covariances = np.empty((n, d, d))
        for part in spans(n, len(among) * d * d, 1 << 18):
            chosen = members[part]
            owners = np.arange(len(chosen)).repeat(len(among))
            entries = np.tile(shares, len(chosen)), (owners, chosen.ravel())
            averaging = sparse.coo_array(entries, shape=(len(chosen), len(self.means)))
            roots, spreads = self._average_roots(self.roots[chosen[:, 0]], averaging, tolerance)
            covariances[part] = roots @ roots.mT
            costs[part] += spreads
        return Gaussians.listed(plan.weights, means, covariances), costs

    def _average_roots(
        self, start: Floats, averaging: sparse.coo_array, tolerance: float
    ) -> tuple[Floats, Floats]:
        """The root and the cost of the Bures barycentre that each row of ``averaging`` weighs.

        A step aligns each root with its centre, and averages them. That is the fixed-point
        iteration of Alvarez-Esteban and others (2016). With two members, the first step is exact.
        """
        owners = averaging.row
        roots = self.roots[averaging.col]
        by_owner = sparse.csr_array((averaging.data, (owners, np.arange(len(owners)))))
        centres = start
        for _ in range(_STEPS):
            previous = centres
            nearest = aligned(roots, centres[owners])
            centres = (by_owner @ nearest.reshape(len(roots), -1)).reshape(start.shape)
            steps = np.linalg.norm(centres - previous, axis=(1, 2))
            if (steps <= tolerance * np.linalg.norm(centres, axis=(1, 2))).all():
                break
        return centres, by_owner @ ((nearest - centres[owners]) ** 2).sum(axis=(1, 2))

    def _k_means(self, centres: Gaussians) -> Gaussians:
        """Improve the centres at their weights, in time proportional to the mixtures."""

        def converged(previous: _Assignment, last: _Assignment) -> bool:
            return last.objective >= (1 - _TOLERANCE) * previous.objective

        start = Factorisation.of(centres)
        found = lloyd(start, self._assign, self._update, _ROUNDS, converged)[0]
        return reduce(found, centres.count)

    def _assign(self, centres: Factorisation) -> _Assignment:
        """The optimal plan from the centres to each mixture."""
        plans, objective = [], 0.0
        for mixture, share in zip(self.mixtures, self.shares, strict=True):
            result = match(centres, mixture, None)[0]
            plans.append(share * result.sparse_plan)
            objective += share * result.cost
        return _Assignment(sparse.hstack(plans, format="csr"), objective)

    def _update(self, centres: Factorisation, assignment: _Assignment) -> Factorisation:
        """Move each centre to the barycentre of what it was given. One given nothing is dropped."""
        plan = assignment.plan
        weights = plan.sum(axis=1)
        kept = np.flatnonzero(weights)
        averaging = (plan[kept] / weights[kept, None]).tocoo()
        tolerance = _ROUGH if len(kept) > 1 else _FINE
        roots = self._average_roots(_roots_of(centres)[kept], averaging, tolerance)[0]
        means = averaging.tocsr() @ self.means
        return Factorisation.of(Gaussians.listed(weights[kept], means, roots @ roots.mT))


def _roots_of(flat: Factorisation) -> Floats:
    sites = np.arange(len(flat.means))
    return flat.component_roots(sites, np.zeros_like(sites))


def _merge_by_ward(gaussians: Gaussians, count: int) -> Gaussians:
    """Ward's merging under the Wasserstein distance. A cluster's centre is its plain average."""
    weights, means, covariances = gaussians.flatten()
    factorised = Factorisation.of(gaussians)
    squares = cost_matrix(factorised, factorised, "emd", None)  # between the clusters' centroids

    def losses(i: int, others: Integers) -> Floats:
        return squares[i, others] * weights[i] * weights[others] / (weights[i] + weights[others])

    def merge(i: int, j: int) -> None:
        weights[i] += weights[j]
        share = weights[j] / weights[i]
        means[i] += share * (means[j] - means[i])
        covariances[i] += share * (covariances[j] - covariances[i])
        # The recurrence of Lance and Williams (1967).
        mean_squares = (1 - share) * squares[i] + share * squares[j]
        squares[i] = squares[:, i] = mean_squares - share * (1 - share) * squares[i, j]

    kept = np.unique(merge_greedily(len(weights), count, losses, merge))
    return Gaussians.listed(weights[kept], means[kept], covariances[kept])
