"""Exact transport between mixtures whose pairs of components fit in one matrix."""

import numpy as np
from scipy.spatial.distance import cdist

from deepmix._spans import spans
from deepmix.transport._checks import Floats
from deepmix.transport._costs import MatrixCosts, distance_matrix
from deepmix.transport._exact.emd import transport
from deepmix.transport._mixtures.bures import ShapeDistances, spread_cost
from deepmix.transport._mixtures.embedding import embed, lower_bounds
from deepmix.transport._mixtures.factorisation import Factorisation, decomposition_work
from deepmix.transport._result import TransportResult

_TABLE_WORK = 2**25  # under which all shape distances are simply worked out
_FEATURES = 4096  # of each shape, at most. More tighten the bounds, and take longer.
_BOUND_ERROR = 0.15  # the share of a shape distance that its lower bound tends to miss


def cost_matrix(p: Factorisation, q: Factorisation, method: str, n_jobs: int | None) -> Floats:
    """The price between every two components, in their public order."""
    if method == "wmd":
        return distance_matrix(p.means, q.means, "euclidean")[np.ix_(p.listed()[0], q.listed()[0])]
    return _assemble(p, q, ShapeDistances(p, q, n_jobs).table())


def match(p: Factorisation, q: Factorisation, n_jobs: int | None) -> tuple[TransportResult, Floats]:
    """The optimal plan under the squared distance, and costs that are exact where it goes.

    Each cost starts as a lower bound, and is made exact once the plan uses it or nearly would. A
    plan that is optimal for those costs, and uses only exact ones, is optimal.
    """
    rows, a, row_radii = p.listed()
    columns, b, column_radii = q.listed()
    distances = ShapeDistances(p, q, n_jobs)
    n_shapes = p.n_shapes + q.n_shapes
    few = max(8 * n_shapes, _TABLE_WORK // decomposition_work(p.n_features))
    if distances.n_distinct <= few or (p.diagonal and q.diagonal):
        cost = _assemble(p, q, distances.table())
        return transport(a, b, MatrixCosts(cost)), cost

    left, right = embed(p, q, _FEATURES, n_jobs)
    table = lower_bounds(left.features, right.features, p.n_features).astype(np.float64)
    bounded = np.ones(table.shape, bool)  # where the table still holds a lower bound
    rows, columns = rows % p.n_shapes, columns % q.n_shapes
    batch = 2 * n_shapes
    while True:
        cost = _assemble(p, q, table)
        result = transport(a, b, MatrixCosts(cost))
        i, j = result.sparse_plan.nonzero()
        if not bounded[rows[i], columns[j]].any():
            return result, cost
        # Turn each cost into its slack, as a share of the part of it that is only bounded.
        f, g = result.potentials
        slack = cost
        slack -= f[:, None]
        slack -= g
        for part in spans(*slack.shape):
            pairs = np.ix_(rows[part], columns)
            inexact = bounded[pairs] * row_radii[part, None] * column_radii * (table[pairs] + 1e-3)
            ones = np.ones_like(inexact)
            slack[part] = np.divide(slack[part], inexact, out=ones, where=inexact > 0)
        near = np.flatnonzero(slack < _BOUND_ERROR)
        nearest = near[slack.flat[near].argsort()[: batch + len(i)]]
        more_i, more_j = np.divmod(nearest, len(b))
        i, j = rows[np.r_[i, more_i]], columns[np.r_[j, more_j]]
        table[i, j] = distances.exact(i, j)
        bounded[i, j] = False
        batch += batch // 2


def _assemble(p: Factorisation, q: Factorisation, table: Floats) -> Floats:
    """The costs between all components, from a table of shape distances."""
    rows, _, row_radii = p.listed()
    columns, _, column_radii = q.listed()
    cost = np.empty((len(rows), len(columns)))
    for part in spans(*cost.shape):
        sites, places = np.unique(rows[part], return_inverse=True)
        distances = table[np.ix_(rows[part] % p.n_shapes, columns % q.n_shapes)]
        cost[part] = cdist(p.means[sites], q.means, "sqeuclidean")[np.ix_(places, columns)]
        cost[part] += spread_cost(row_radii[part, None], column_radii, distances)
    return cost
