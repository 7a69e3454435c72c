"""What every solver returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from deepmix.transport._checks import Floats, Integers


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
    """A solved transport problem. The docstring of ``emd`` describes its attributes."""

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
        plan = np.zeros(self._shape)
        plan[self._entries.rows, self._entries.columns] = self._entries.amounts
        return plan

    @cached_property
    def sparse_plan(self) -> sparse.csr_array:
        """The plan as a sparse array."""
        if not isinstance(self._entries, Shipments):
            return sparse.csr_array(self._entries)
        rows, columns, amounts = self._entries
        return sparse.csr_array((amounts, (rows, columns)), shape=self._shape)
