"""Coarse copies of a mixture: light components join near ones, and share their routes after."""

from typing import NamedTuple

import numpy as np

from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact.masses import staircase
from deepmix.transport._mixtures.large.ground import Ground, Nodes

Plan = tuple[Integers, Integers, Integers]  # rows, columns and units


class Lumps(NamedTuple):
    members: Nodes
    heads: Nodes  # each with the weight of its whole lump
    head_of: Integers  # for each member


def lump(ground: Ground, side: int, nodes: Nodes, count: int) -> Lumps:
    """Keep ``count`` nodes, drawn by the work at stake, and give each other one to its nearest."""
    if len(nodes.sites) <= count:
        return Lumps(nodes, nodes, np.arange(len(nodes.sites)))
    model = ground.sides[side]
    spread = model.weights.sum(axis=1) @ np.einsum("ij,ij->i", model.means, model.means)
    stake = nodes.units * (nodes.radii**2 + spread + 1e-300)
    luck = 1 - np.random.default_rng(0).random(len(stake))
    order = np.argpartition(-stake / luck, count)
    kept, others = np.sort(order[:count]), np.sort(order[count:])
    heads, head_of = nodes.select(kept), np.empty(len(stake), np.int64)
    nearest = ground.cheapest(side, nodes.select(others), heads, np.zeros(count), 1, kin=True)[1]
    head_of[kept], head_of[others] = np.arange(count), nearest[:, 0]
    units = np.zeros(count, np.int64)
    np.add.at(units, head_of, nodes.units)
    return Lumps(nodes, heads._replace(units=units), head_of)


def lump_by_site(nodes: Nodes) -> Lumps:
    """Where only the means count, the scales of a site are one node."""
    _, starts, head_of = np.unique(nodes.sites, return_index=True, return_inverse=True)
    heads = nodes.select(starts)._replace(units=np.add.reduceat(nodes.units, starts))
    return Lumps(nodes, heads, head_of)


def expand(plan: Plan, rows: Lumps, columns: Lumps) -> Plan:
    """A plan between the members from one between the heads."""
    i, j, units = _share_out(rows, plan, columns.heads.radii)
    j, i, units = _share_out(columns, (j, i, units), rows.members.radii)
    return i, j, units


def _share_out(lumps: Lumps, plan: Plan, partner_radii: Floats) -> Plan:
    """Split each lump's shipments among its members, the widest to the widest partners."""
    heads, partners, units = plan
    members = np.lexsort((lumps.members.radii, lumps.head_of))
    shipments = np.lexsort((partner_radii[partners], heads))
    i, k, shares = staircase(lumps.members.units[members], units[shipments])
    return members[i], partners[shipments[k]], shares
