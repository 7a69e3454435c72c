"""Transport between mixtures too large to list their pairs, with bounds on the least work.

Any plan bounds the work from above, at upper bounds on its costs. Any potentials bound it from
below, once they are lowered to fit under lower bounds on all costs. So the search for the two need
not be exact, and only the bounds on the costs must hold. Its effort is counted and never timed, so
the result does not depend on the machine's speed.
"""

import math
from dataclasses import replace

import numpy as np

from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact.masses import BITS, to_whole_units
from deepmix.transport._mixtures.comparison import Matching
from deepmix.transport._mixtures.factorisation import Factorisation, decomposition_work
from deepmix.transport._mixtures.large.coarsening import coarsen, coarsen_by_site, expand
from deepmix.transport._mixtures.large.costs import CostBounds, Nodes
from deepmix.transport._mixtures.large.search import PlanSearch
from deepmix.transport._result import Shipments

_NODES = 16_384  # on each side of the simplex
_EXACT_WORK = 10**10  # for exact shape distances
_TOLERANCE, _FINE_TOLERANCE = 5e-3, 1e-6  # shares of the work: with bounded costs, and exact ones
_SINGLE = 1 - 1e-6  # covers the rounding of costs to float32


def bound_work(
    p: Factorisation, q: Factorisation, means_only: bool, n_jobs: int | None
) -> Matching:
    """Bound the least work at the squared distance, or at the plain distance between the means."""
    p, q, length = _standardise(*_as_points_if_diagonal(p, q))
    unit = length if means_only else length**2
    n_exact = _EXACT_WORK // decomposition_work(p.n_features)
    costs = CostBounds(p, q, means_only, n_exact, n_jobs)
    all_rows, row_numbers = _nodes(p)
    all_columns, column_numbers = _nodes(q)
    rows, columns = all_rows, all_columns
    if means_only:
        by_site = coarsen_by_site(rows), coarsen_by_site(columns)
        rows, columns = by_site[0].coarse, by_site[1].coarse

    # Three quarters of the exact distances go to the search, and the rest to the plan it finds.
    quarter = 0 if costs.exact else math.ceil(n_exact / 4)
    clusters = coarsen(costs, 0, rows, _NODES), coarsen(costs, 1, columns, _NODES)
    search = PlanSearch(costs, clusters[0].coarse, clusters[1].coarse, 3 * quarter)
    whole = costs.exact and max(len(rows.sites), len(columns.sites)) <= _NODES
    search.improve(_FINE_TOLERANCE if whole else _TOLERANCE)

    f = costs.transform(0, rows, search.columns, search.potentials()[1])
    g = costs.transform(1, columns, rows, f)
    lower = math.ldexp(rows.units @ f + columns.units @ g, -BITS) * _SINGLE * unit

    i, j, units = expand(search.plan(), *clusters)
    if means_only:
        i, j, units = expand((i, j, units), *by_site)
    masses = np.ldexp(units, -BITS)
    prices = _upper_prices(costs, all_rows.select(i), all_columns.select(j), masses, quarter) * unit
    upper = float(masses @ prices)
    shipments = Shipments(row_numbers[i], column_numbers[j], masses)
    return Matching(min(max(lower, 0.0), upper), upper, shipments, prices)


def _upper_prices(
    costs: CostBounds, sources: Nodes, targets: Nodes, masses: Floats, n_exact: int
) -> Floats:
    """An upper bound on the price of each move. It is exact for those that carry most work."""
    distances = costs.upper_distances(sources.sites, targets.sites)
    if n_exact:
        work = masses * sources.radii * targets.radii * distances
        chosen = costs.shapes.most_useful(sources.sites, targets.sites, work, n_exact)
        distances[chosen] = costs.shapes.exact(sources.sites[chosen], targets.sites[chosen])
    return costs.price(sources, targets, distances)


def _as_points_if_diagonal(
    p: Factorisation, q: Factorisation
) -> tuple[Factorisation, Factorisation]:
    """Between diagonal Gaussians, the cost is the squared distance of means and deviations."""
    if not (p.diagonal and q.diagonal and p.radii.any()):
        return p, q

    def points(model: Factorisation) -> Factorisation:
        deviations = model.shape_diagonals(np.arange(len(model.means))) * model.radii
        return Factorisation.points(model.weights, np.c_[model.means, deviations])

    return points(p), points(q)


def _standardise(p: Factorisation, q: Factorisation) -> tuple[Factorisation, Factorisation, float]:
    """Centre both, and divide them by a power of two so that no length is over 1."""
    centre = p.weights.sum(axis=1) @ p.means
    widest = max(np.abs(model.means - centre).max() for model in (p, q))
    reach = max(widest * p.n_features**0.5, p.radii.max(), q.radii.max())
    unit = math.ldexp(1.0, math.frexp(reach)[1])
    p, q = (replace(m, means=(m.means - centre) / unit, radii=m.radii / unit) for m in (p, q))
    return p, q, unit


def _nodes(model: Factorisation) -> tuple[Nodes, Integers]:
    """The components that have weight, and their public numbers."""
    units = to_whole_units(model.weights)
    sites, scales = units.nonzero()
    nodes = Nodes(sites, model.radii[sites, scales], units[sites, scales])
    return nodes, model.number(sites, scales)
