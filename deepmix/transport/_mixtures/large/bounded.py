"""Transport between mixtures too large to list their pairs, with bounds on the least work.

Any plan bounds the work from above, at upper bounds on its costs. Any potentials bound it from
below, once they are lowered to fit under lower bounds on all costs. So the search for the two need
not be exact, and only the bounds on the costs must hold. Its effort is counted and never timed, so
the result does not depend on the machine's speed.
"""

import math
from dataclasses import replace

import numpy as np

from deepmix.transport._checks import Integers
from deepmix.transport._exact.masses import to_units
from deepmix.transport._mixtures.bures import seconds_for_gap
from deepmix.transport._mixtures.comparison import Matching
from deepmix.transport._mixtures.components import Components
from deepmix.transport._mixtures.large.ground import BITS, Ground, Nodes
from deepmix.transport._mixtures.large.lumps import expand, lump, lump_by_site
from deepmix.transport._mixtures.large.search import Search
from deepmix.transport._result import Shipments

_NODES = 16_384  # on each side of the simplex
_SECONDS = 12.0  # for exact gaps, as `seconds_for_gap` counts them
_TOLERANCE, _FINE_TOLERANCE = 5e-3, 1e-6  # shares of the work: with bounded costs, and exact ones
_SINGLE = 1 - 1e-6  # covers the rounding of costs to float32


def bound_work(p: Components, q: Components, root: bool, n_jobs: int | None) -> Matching:
    """Bound the least work at the squared distance, or with ``root`` at that between the means."""
    p, q, length = _standardise(*_as_points_if_diagonal(p, q))
    unit, ground = length if root else length**2, Ground(p, q, root, _SECONDS, n_jobs)
    (rows, row_numbers), (columns, column_numbers) = _nodes(p), _nodes(q)
    if root:
        by_site = lump_by_site(rows), lump_by_site(columns)
        rows, columns = by_site[0].heads, by_site[1].heads
    lumps = lump(ground, 0, rows, _NODES), lump(ground, 1, columns, _NODES)
    quarter = 0 if ground.exact else math.ceil(_SECONDS / seconds_for_gap(p.n_features) / 4)
    search = Search(ground, lumps[0].heads, lumps[1].heads, 3 * quarter)
    whole = ground.exact and max(len(rows.sites), len(columns.sites)) <= _NODES
    search.improve(_FINE_TOLERANCE if whole else _TOLERANCE)

    f = ground.transform(0, rows, search.columns, search.potentials()[1])
    g = ground.transform(1, columns, rows, f)
    lower = math.ldexp(rows.units @ f + columns.units @ g, -BITS) * _SINGLE * unit

    i, j, units = expand(search.plan(), *lumps)
    if root:
        i, j, units = expand((i, j, units), *by_site)
        rows, columns = by_site[0].members, by_site[1].members
    sources, targets, masses = rows.select(i), columns.select(j), np.ldexp(units, -BITS)
    gaps = ground.upper_gaps(sources.sites, targets.sites)
    if quarter:
        worth = masses * sources.radii * targets.radii * gaps
        chosen = ground.gaps.most_useful(sources.sites, targets.sites, worth, quarter)
        gaps[chosen] = ground.gaps.exact(sources.sites[chosen], targets.sites[chosen])
    prices = ground.price(sources, targets, gaps) * unit
    upper, shipments = float(masses @ prices), Shipments(row_numbers[i], column_numbers[j], masses)
    return Matching(min(max(lower, 0.0), upper), upper, shipments, prices)


def _as_points_if_diagonal(p: Components, q: Components) -> tuple[Components, Components]:
    """Between diagonal Gaussians, the cost is the squared distance of means and deviations."""
    if not (p.diagonal and q.diagonal and p.radii.any()):
        return p, q

    def points(model: Components) -> Components:
        deviations = model.shape_diagonals(np.arange(len(model.means))) * model.radii
        return Components.points(model.weights, np.c_[model.means, deviations])

    return points(p), points(q)


def _standardise(p: Components, q: Components) -> tuple[Components, Components, float]:
    """Centre both, and divide them by a power of two so that no length is over 1."""
    centre, diagonal = p.weights.sum(axis=1) @ p.means, p.n_features**0.5
    reach = max(max(np.abs(m.means - centre).max() * diagonal, m.radii.max()) for m in (p, q))
    unit = math.ldexp(1.0, math.frexp(reach)[1])
    p, q = (replace(m, means=(m.means - centre) / unit, radii=m.radii / unit) for m in (p, q))
    return p, q, unit


def _nodes(model: Components) -> tuple[Nodes, Integers]:
    """The components that have weight, and their public numbers."""
    units = to_units(model.weights, BITS)
    units.flat[units.argmax()] += (1 << BITS) - units.sum()
    places = sites, scales = units.nonzero()
    return Nodes(sites, model.radii[places], units[places]), model.number(sites, scales)
