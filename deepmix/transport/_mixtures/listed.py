"""Exact transport between mixtures whose pairs of components fit in one matrix."""

import numpy as np
from scipy.spatial.distance import cdist

from deepmix.transport._checks import Floats
from deepmix.transport._costs import MatrixCosts, distance_matrix, row_slices
from deepmix.transport._exact.emd import transport
from deepmix.transport._mixtures.bures import Gaps, seconds_for_gap, spread_cost
from deepmix.transport._mixtures.components import Components
from deepmix.transport._mixtures.embedding import embed, lower_gaps
from deepmix.transport._result import TransportResult

_QUICK = 0.05  # seconds, under which all gaps are simply worked out
_FEATURES = 4096
_DOUBT = 0.15  # the share of a gap that its lower bound tends to miss


def cost_matrix(p: Components, q: Components, method: str, n_jobs: int | None) -> Floats:
    """The price between every two components, in their public order."""
    if method == "wmd":
        return distance_matrix(p.means, q.means, "euclidean")[np.ix_(p.listed()[0], q.listed()[0])]
    return _assemble(p, q, Gaps(p, q, n_jobs).table())


def match(p: Components, q: Components, n_jobs: int | None) -> tuple[TransportResult, Floats, bool]:
    """The optimal plan under the squared distance, the costs, and whether all are exact.

    Each cost starts as a lower bound, and is made exact once the plan uses it or nearly would. A
    plan that is optimal for those costs, and uses only exact ones, is optimal.
    """
    (rows, a, first), (columns, b, second) = p.listed(), q.listed()
    gaps, sides = Gaps(p, q, n_jobs), p.n_shapes + q.n_shapes
    few = gaps.n_distinct <= max(8 * sides, _QUICK / seconds_for_gap(p.n_features))
    if few or (p.diagonal and q.diagonal):
        cost = _assemble(p, q, gaps.table())
        return transport(a, b, MatrixCosts(cost)), cost, True

    left, right = embed(p, q, _FEATURES, n_jobs)
    table = lower_gaps(left.features, right.features, p.n_features).astype(np.float64)
    rough, rows, columns = np.ones(table.shape, bool), rows % p.n_shapes, columns % q.n_shapes
    batch = 2 * sides
    while True:
        cost = _assemble(p, q, table)
        result = transport(a, b, MatrixCosts(cost))
        i, j = result.sparse_plan.nonzero()
        if not rough[rows[i], columns[j]].any():
            return result, cost, False
        # Each slack as a share of the part of the cost that is in doubt.
        cost -= result.potentials[0][:, None]
        cost -= result.potentials[1]
        for part in row_slices(*cost.shape):
            pairs = np.ix_(rows[part], columns)
            doubt = rough[pairs] * first[part, None] * second * (table[pairs] + 1e-3)
            cost[part] = np.divide(cost[part], doubt, out=np.ones_like(doubt), where=doubt > 0)
        (near,) = (cost.ravel() < _DOUBT).nonzero()
        more = np.divmod(near[cost.ravel()[near].argsort()[: batch + len(i)]], len(b))
        i, j = rows[np.r_[i, more[0]]], columns[np.r_[j, more[1]]]
        table[i, j], rough[i, j] = gaps.exact(i, j), False
        batch += batch // 2


def _assemble(p: Components, q: Components, table: Floats) -> Floats:
    (rows, _, first), (columns, _, second) = p.listed(), q.listed()
    cost = np.empty((len(rows), len(columns)))
    for part in row_slices(*cost.shape):
        sites, places = np.unique(rows[part], return_inverse=True)
        gaps = table[np.ix_(rows[part] % p.n_shapes, columns % q.n_shapes)]
        cost[part] = cdist(p.means[sites], q.means, "sqeuclidean")[np.ix_(places, columns)]
        cost[part] += spread_cost(first[part, None], second, gaps)
    return cost
