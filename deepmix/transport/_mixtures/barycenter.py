"""The mixture that is nearest, in MW2, to several others.

Each of its components is the Wasserstein barycentre of a *team*: one component from each mixture.
The weights of the teams are a plan between all the mixtures at once (Delon and Desolneux, 2020).
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from deepmix._checks import check_integer
from deepmix._threads import single_threaded_blas
from deepmix.transport._checks import Floats, Integers, check_weights
from deepmix.transport._costs import row_slices, sum_by
from deepmix.transport._exact.emd import emd
from deepmix.transport._exact.masses import staircase, to_units
from deepmix.transport._exact.multi import cheapest_tuples
from deepmix.transport._mixtures.bures import rotations, seconds_for_gap
from deepmix.transport._mixtures.components import Components, sources_of
from deepmix.transport._mixtures.flat import Flat, check_size
from deepmix.transport._mixtures.listed import cost_matrix, match
from deepmix.transport._mixtures.reduce import reduce

if TYPE_CHECKING:
    from deepmix.mixture import GaussianMixture

_LARGEST = 4096  # components of one mixture, and
_LARGEST_VALUES = 2**20  # entries of their covariances, past which it is first reduced
_ALL_TEAMS = 0.02  # seconds for a gap of each, under which every team is tried
_ROUNDS, _TOLERANCE = 20, 1e-3  # a share of the objective
_STEPS = 200
_FINE, _ROUGH = 1e-9, 1e-3  # a last step, as a share of a radius. The cost is off by its square.


class _Teams(NamedTuple):
    members: Integers  # (n_teams, n_mixtures)
    weights: Floats


class _Centres(NamedTuple):
    means: Floats
    roots: Floats

    def flat(self, weights: Floats) -> Flat:
        return Flat(weights, self.means, self.roots.mT @ self.roots)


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
        the sum of the models' counts.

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
    sources, names = sources_of({f"models[{i}]": model for i, model in enumerate(models)})
    if not sources:
        raise ValueError("models is empty. Pass at least one fitted mixture.")
    shares = check_weights(weights, "weights", len(sources))
    if n_components is not None:
        check_integer("n_components", n_components, 1)
    d = sources[0].gaussians.n_features
    largest = max(min(_LARGEST, _LARGEST_VALUES // d**2), n_components or 0, 32)
    check_size(sum(min(source.gaussians.count, largest) for source in sources), d)
    flats = [reduce(s.read(), largest) for s, share in zip(sources, shares, strict=True) if share]
    with single_threaded_blas():
        problem = _Barycenter(
            [flat.components() for flat in flats], shares[shares > 0] / shares.sum()
        )
        flat = problem.free()
        if n_components is not None and n_components < len(flat.weights):
            flat = problem.limited(flat, n_components)
    return flat.fitted(names)


class _Barycenter:
    def __init__(self, mixtures: list[Components], shares: Floats) -> None:
        self.mixtures, self.shares = mixtures, shares
        self.roots = [
            m.shape_roots(np.arange(len(m.means))) * m.radii[:, :, None] for m in mixtures
        ]

    def free(self) -> Flat:
        """The barycentre with as many components as it needs."""
        sizes, d = [len(m.means) for m in self.mixtures], self.mixtures[0].n_features
        if len(sizes) > 2 and math.prod(sizes) <= _ALL_TEAMS / seconds_for_gap(d):
            teams = self._best_of(np.indices(sizes).reshape(len(sizes), -1).T)[0]
        else:
            teams = _Teams(np.arange(sizes[0])[:, None], self.mixtures[0].weights[:, 0])
            for last in range(1, len(sizes)):
                teams = self._recruit(teams, list(range(last)), last)
            if len(sizes) > 2:
                teams = self._improve(teams)
        return self._centres(teams.members, range(len(sizes)))[0].flat(teams.weights)

    def _improve(self, teams: _Teams) -> _Teams:
        """Match each mixture again to the rest of the teams, and keep the best of all teams met."""
        everyone, previous = range(len(self.mixtures)), np.inf
        for _ in range(_ROUNDS):
            met = [teams.members]
            for one in everyone:
                rest, groups = np.unique(
                    np.delete(teams.members, one, 1), axis=0, return_inverse=True
                )
                teams = _Teams(rest, sum_by(groups.ravel(), teams.weights))
                teams = self._recruit(teams, [m for m in everyone if m != one], one)
                met.append(teams.members)
            teams, cost = self._best_of(np.unique(np.vstack(met), axis=0))
            if cost >= (1 - _TOLERANCE) * previous:
                break
            previous = cost
        return teams

    def _recruit(self, teams: _Teams, among: list[int], new: int) -> _Teams:
        """Add a member from mixture ``new``, by transport from the teams' barycentres."""
        centres = self._centres(teams.members, among, rough=True)[0].flat(teams.weights)
        plan = match(centres.components(), self.mixtures[new], None)[0].sparse_plan.tocoo()
        return _Teams(np.insert(teams.members[plan.row], new, plan.col, axis=1), plan.data)

    def _best_of(self, members: Integers) -> tuple[_Teams, float]:
        costs = self._centres(members, range(len(self.mixtures)), rough=True)[1]
        starts = np.cumsum([0] + [len(m.means) for m in self.mixtures[:-1]])
        marginals = np.concatenate([m.weights[:, 0] for m in self.mixtures])
        masses = cheapest_tuples((members + starts).T, costs, marginals)
        return _Teams(members[masses > 0], masses[masses > 0]), float(masses @ costs)

    def _centres(
        self, members: Integers, among: Iterable[int], rough: bool = False
    ) -> tuple[_Centres, Floats]:
        """The barycentre of each team over some of the mixtures, and the team's cost."""
        among = list(among)
        shares = self.shares[among] / self.shares[among].sum()
        means = np.stack(
            [self.mixtures[m].means[members[:, c]] for c, m in enumerate(among)], axis=1
        )
        n, _, d = means.shape
        centres, costs = _Centres(shares @ means, np.empty((n, d, d))), np.empty(n)
        for part in row_slices(n, len(among) * d * d, 1 << 18):
            roots = np.concatenate([self.roots[m][members[part, c]] for c, m in enumerate(among)])
            size = len(roots) // len(among)
            averaging = sparse.hstack([share * sparse.eye_array(size) for share in shares], "csr")
            centres.roots[part], costs[part] = _average_roots(roots[:size], roots, averaging, rough)
        return centres, costs + ((means - centres.means[:, None]) ** 2).sum(axis=2) @ shares

    def limited(self, free: Flat, count: int) -> Flat:
        """Lloyd's algorithm from the merged barycentre: plans, then groups, then their centres."""
        flat, least = _merge_nearest(free, count), np.inf
        for _ in range(_ROUNDS):
            centres = flat.components()
            costs = [cost_matrix(centres, mixture, "emd", None) for mixture in self.mixtures]
            teams = self._glue(flat.weights, costs)
            prices: Any = sum(
                s * c[:, m] for s, c, m in zip(self.shares, costs, teams.members.T, strict=True)
            )
            objective = prices.min(axis=0) @ teams.weights
            flat = self._recentre(centres, teams, prices.argmin(axis=0))
            if objective >= (1 - _TOLERANCE) * least:
                break
            least = objective
        return flat

    def _glue(self, weights: Floats, costs: list[Floats]) -> _Teams:
        """Teams that agree with the optimal plan from the centres to each mixture."""
        members, units = np.zeros((1, 0), np.int64), np.array([1 << 60])
        for mixture, cost in zip(self.mixtures, costs, strict=True):
            plan = emd(weights, mixture.weights[:, 0], cost).sparse_plan.tocoo()  # by row
            amounts = to_units(plan.data, 60)
            amounts[amounts.argmax()] += (1 << 60) - amounts.sum()
            i, j, units = staircase(units, amounts)
            members = np.c_[members[i], plan.col[j]]
        real = units > 1 << 12  # The rest are slivers between totals that differ by rounding.
        return _Teams(members[real], np.ldexp(units[real], -60))

    def _recentre(self, centres: Components, teams: _Teams, labels: Integers) -> Flat:
        kept, labels = np.unique(labels, return_inverse=True)
        weights = sum_by(labels, teams.weights)
        means, roots, owners, shares = 0.0, [], [], []
        for m, mixture in enumerate(self.mixtures):
            entries = (
                teams.weights / weights[labels] * self.shares[m],
                (labels, teams.members[:, m]),
            )
            plan = sparse.csr_array(entries, shape=(len(kept), len(mixture.means))).tocoo()
            means = means + plan @ mixture.means
            roots.append(self.roots[m][plan.col])
            owners.append(plan.row)
            shares.append(plan.data)
        places = np.concatenate(owners), np.arange(sum(map(len, owners)))
        averaging = sparse.csr_array((np.concatenate(shares), places))
        start = centres.shape_roots(kept) * centres.radii[kept, :, None]
        found = _average_roots(start, np.concatenate(roots), averaging, rough=len(kept) > 1)[0]
        return _Centres(np.asarray(means), found).flat(weights)


def _average_roots(
    start: Floats, roots: Floats, averaging: sparse.csr_array, rough: bool
) -> tuple[Floats, Floats]:
    """Roots of Bures barycentres, and their costs. Each of ``roots`` belongs to one of them.

    A step turns each root to face its centre, and averages them. That is the fixed-point iteration
    of Alvarez-Esteban and others (2016). With two members, the first step is exact.
    """
    centres, owners = start, averaging.tocsc().indices
    tolerance = _ROUGH if rough else _FINE
    for _ in range(_STEPS):
        facing = rotations(centres[owners], roots) @ roots
        previous, centres = (
            centres,
            (averaging @ facing.reshape(len(roots), -1)).reshape(start.shape),
        )
        steps, sizes = (np.linalg.norm(a, axis=(1, 2)) for a in (centres - previous, centres))
        if (steps <= tolerance * sizes).all():
            break
    return centres, averaging @ ((facing - centres[owners]) ** 2).sum(axis=(1, 2))


def _merge_nearest(flat: Flat, count: int) -> Flat:
    """Ward's merging under the Wasserstein distance, with plain averages as a start."""
    components = flat.components()
    squares = cost_matrix(components, components, "emd", None)
    weights, means, covariances = (values.copy() for values in flat)
    alive = np.ones(len(weights), bool)
    losses = squares * weights * weights[:, None] / (weights + weights[:, None])
    np.fill_diagonal(losses, np.inf)
    for _ in range(len(weights) - count):
        i, j = divmod(int(losses.argmin()), len(weights))
        total = weights[i] + weights[j]
        merged = (weights + weights[i]) * losses[i] + (weights + weights[j]) * losses[j]
        losses[i] = losses[:, i] = (merged - weights * losses[i, j]) / (weights + total)
        losses[j] = losses[:, j] = np.inf
        for values in (means, covariances):
            values[i] += weights[j] / total * (values[j] - values[i])
        weights[i], alive[j] = total, False
    return Flat(weights[alive], means[alive], covariances[alive])
