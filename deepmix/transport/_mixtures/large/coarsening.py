"""Coarse copies of a mixture: light components join near ones, and share their routes after."""

from typing import NamedTuple

import numpy as np

from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact.masses import Plan, north_west_corner
from deepmix.transport._mixtures.large.costs import CostBounds, Nodes


class Coarsening(NamedTuple):
    fine: Nodes
    coarse: Nodes  # each with the weight of its whole cluster
    labels: Integers  # the coarse node of each fine one


def coarsen(costs: CostBounds, side: int, nodes: Nodes, count: int) -> Coarsening:
    """Keep ``count`` nodes, drawn by the work at stake, and give each other one to its nearest."""
    if len(nodes.sites) <= count:
        return Coarsening(nodes, nodes, np.arange(len(nodes.sites)))
    model = costs.sides[side]
    spread = model.weights.sum(axis=1) @ np.einsum("ij,ij->i", model.means, model.means)
    importance = nodes.units * (nodes.radii**2 + spread + 1e-300)
    uniform = 1 - np.random.default_rng(0).random(len(importance))
    order = np.argpartition(-importance / uniform, count)
    kept, others = np.sort(order[:count]), np.sort(order[count:])
    coarse = nodes.select(kept)
    _, nearest = costs.cheapest(side, nodes.select(others), coarse, np.zeros(count), 1, within=True)
    labels = np.empty(len(importance), np.int64)
    labels[kept] = np.arange(count)
    labels[others] = nearest[:, 0]
    units = np.zeros(count, np.int64)
    np.add.at(units, labels, nodes.units)
    return Coarsening(nodes, coarse._replace(units=units), labels)


def coarsen_by_site(nodes: Nodes) -> Coarsening:
    """Where only the means count, the scales of a site are one node."""
    _, starts, labels = np.unique(nodes.sites, return_index=True, return_inverse=True)
    coarse = nodes.select(starts)._replace(units=np.add.reduceat(nodes.units, starts))
    return Coarsening(nodes, coarse, labels)


def expand(plan: Plan, rows: Coarsening, columns: Coarsening) -> Plan:
    """A plan between the fine nodes from one between the coarse ones."""
    i, j, units = _share_out(rows, plan, columns.coarse.radii)
    j, i, units = _share_out(columns, (j, i, units), rows.fine.radii)
    return i, j, units


def _share_out(nodes: Coarsening, plan: Plan, partner_radii: Floats) -> Plan:
    """Split each cluster's shipments among its members, the widest to the widest partners."""
    clusters, partners, units = plan
    members = np.lexsort((nodes.fine.radii, nodes.labels))
    shipments = np.lexsort((partner_radii[partners], clusters))
    i, k, shares = north_west_corner(nodes.fine.units[members], units[shipments])
    return members[i], partners[shipments[k]], shares
