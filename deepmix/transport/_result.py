"""What every solver returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from deepmix.transport._checks import MAX_ENTRIES, Floats, Integers


class Shipments(NamedTuple):
    """The entries of a plan that are not zero."""

    rows: Integers
    columns: Integers
    amounts: Floats


class Solution(NamedTuple):
    """An optimal plan, and the potentials that prove it so."""

    shipments: Shipments
    f: Floats
    g: Floats
    n_pivots: int


@dataclass(frozen=True, eq=False)
class TransportResult:
    """A solved transport problem, as `emd`, `emd_points` and `sinkhorn` return it. It is frozen.

    Attributes
    ----------
    cost : float
        The total work, with any penalty.
    distance : float
        The work per unit of mass: ``cost`` over the mass moved. `emd_1d` returns the total work.
    objective : float
        What was minimised: ``cost``, less epsilon times the plan's entropy under `sinkhorn`.
    potentials : pair of ndarray of shapes (n,) and (m,)
        For an exact plan, ``(f, g)`` with ``f[i] + g[j] <= cost[i, j]``, and equality wherever
        mass moves. Unless ``mass`` holds some back, the work is ``a @ f + b @ g``.
    converged : bool
        Whether the solver reached its tolerance.
    n_iter : int
        The pivots or steps that it took.

    References
    ----------
    G. Peyre and M. Cuturi, "Computational Optimal Transport", 2019.

    Examples
    --------
    >>> from deepmix.transport import emd
    >>> result = emd([3, 1], [2, 2], [[0, 1], [1, 0]])
    >>> result.cost, result.distance, result.plan.tolist()
    (1.0, 0.25, [[2.0, 1.0], [0.0, 1.0]])
    """

    cost: float
    distance: float
    objective: float
    potentials: tuple[Floats, Floats] = field(repr=False)
    converged: bool
    n_iter: int
    _entries: Floats | Shipments = field(repr=False)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.potentials[0]), len(self.potentials[1])

    @cached_property
    def plan(self) -> Floats:
        """The mass moved from each row to each column, built when it is first read."""
        if not isinstance(self._entries, Shipments):
            return self._entries
        n, m = self._shape
        if n * m > MAX_ENTRIES:
            raise ValueError(
                f"A dense plan of {n:,} x {m:,} is past the limit of {MAX_ENTRIES:,} entries. "
                "Read sparse_plan."
            )
        plan = np.zeros((n, m))
        plan[self._entries.rows, self._entries.columns] = self._entries.amounts
        return plan

    @cached_property
    def sparse_plan(self) -> sparse.csr_array:
        """The plan as a sparse array. An exact one has under ``n + m`` entries."""
        if not isinstance(self._entries, Shipments):
            return sparse.csr_array(self._entries)
        rows, columns, amounts = self._entries
        return sparse.csr_array((amounts, (rows, columns)), shape=self._shape)
