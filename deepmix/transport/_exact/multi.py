"""Transport between several histograms at once."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linprog

from deepmix.transport._checks import (
    Floats,
    Integers,
    NoPlanError,
    as_floats,
    check_costs,
    check_weights,
    exact_total,
    match_total,
)
from deepmix.transport._exact.line import check_same_order, order_bins

MAX_TUPLES = 100_000
_TOLERANCE = 1e-10  # the finest that HiGHS takes
_OPTIONS = {
    "presolve": False,  # it finds nothing here, and takes many times as long as the solve
    "primal_feasibility_tolerance": _TOLERANCE,
    "dual_feasibility_tolerance": _TOLERANCE,
}


def emd_multi(
    histograms: ArrayLike, positions: ArrayLike | None = None, *, cost: ArrayLike | None = None
) -> float:
    """The least work that couples several histograms over the same bins.

    A plan puts mass on tuples of bins, one bin from each histogram, and has the histograms as its
    marginals. With two histograms and the default cost, this is ``emd_1d``.

    Parameters
    ----------
    histograms : array-like of shape (n_histograms, n_bins)
        Weights, with equal totals.
    positions : array-like of shape (n_bins,), optional
        Where the bins lie on a line, in any order. By default they are 0, 1, 2... A tuple of bins
        costs its range: its highest position less its lowest. The greedy plan, which couples
        equal quantiles, is then optimal, and there is no limit on size.
    cost : array-like of shape (n_bins,) * n_histograms, optional
        The price of each tuple, in place of ``positions``. ``inf`` forbids a tuple. The problem is
        then solved as a linear program, of at most 100,000 tuples.

    Returns
    -------
    float
        The least work, mass times price.
    """
    table = as_floats(histograms, "histograms")
    if table.ndim != 2 or not table.size:
        raise ValueError(f"histograms has shape {table.shape}, but must have a row for each.")
    check_same_order(histograms if isinstance(histograms, list | tuple) else [], "The histograms")
    rows = [check_weights(row, f"histograms[{i}]") for i, row in enumerate(table)]
    mass = exact_total(rows[0])
    k, n = table.shape
    table = np.array([match_total(row, mass, "The histograms", (histograms,), n) for row in rows])
    if cost is None:
        # The greedy plan spans the space between two bins with the quantiles that some histograms
        # have reached there and others have not.
        order, spacings = order_bins(positions, n)
        return float(np.ptp((table - table[0])[:, order].cumsum(axis=1)[:, :-1], axis=0) @ spacings)
    if positions is not None:
        raise ValueError("positions only defines the default cost. Give positions or cost.")
    if n**k > MAX_TUPLES:
        raise ValueError(
            f"{k} histograms of {n} bins make {n}**{k} tuples, and with a given cost the limit is "
            f"{MAX_TUPLES:,}. Merge bins, or use the default cost, which has no limit."
        )
    prices = check_costs(cost, k)
    if prices.shape != (n,) * k:
        raise ValueError(f"cost has shape {prices.shape}, but the histograms need {(n,) * k}.")
    return mass * _solve_program(table / mass, prices)


def _solve_program(table: Floats, prices: Floats) -> float:
    k, n = table.shape
    bins = np.array(np.nonzero(prices < np.inf)) + n * np.arange(k)[:, None]
    usable = (table.ravel()[bins] > 0).all(axis=0)
    bins, costs = bins[:, usable], prices[prices < np.inf][usable]
    if not len(costs):
        raise NoPlanError
    return float(cheapest_tuples(bins, costs, table.ravel()) @ costs)


def cheapest_tuples(bins: Integers, costs: Floats, weights: Floats) -> Floats:
    """The mass on each column of ``bins``, of 1 in all, that gives each bin its weight."""
    starts, shape = np.arange(0, bins.size + 1, len(bins)), (len(weights), len(costs))
    marginals = sparse.csc_array((np.ones(bins.size), bins.T.ravel(), starts), shape)
    extra = costs - costs.min()

    # HiGHS's tolerances are absolute, so the costs that it sees must be of the size of those in
    # use. Cap the others: a plan that avoids every capped tuple is optimal without the cap too.
    # Scaling the mass up does the same for light bins.
    unit = float(np.median(extra[extra > 0])) if extra.any() else 1.0
    may_shrink = True
    while True:
        capped = np.minimum(extra, 1e4 * unit)
        found = linprog(capped / unit, A_eq=marginals, b_eq=1e3 * weights, options=_OPTIONS)
        if not found.success:
            # Without presolve, HiGHS may fail to name the cause. Ask how much mass can be placed.
            most = linprog(-np.ones(len(costs)), marginals, 1e3 * weights, options=_OPTIONS)
            if most.success and -most.fun < 1e3 - _TOLERANCE:
                raise NoPlanError
            raise RuntimeError(f"The linear program failed: {found.message}")
        used = found.x > _TOLERANCE / 10
        dearest = float(extra[used].max())
        if dearest > 1e4 * unit:
            unit, may_shrink = max(100 * unit, float(extra[extra > 1e4 * unit].min()) / 100), False
        elif may_shrink and 0 < dearest < unit / 100:
            unit = dearest
        else:
            return found.x * used / 1e3
