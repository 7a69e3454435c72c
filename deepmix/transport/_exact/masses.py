"""Weights as 64-bit integers, in which mass is moved and added with no rounding."""

import math

import numpy as np

from deepmix.transport._checks import Floats, Integers

# Weights that are meant to add up to the same amount differ by about this share of their total.
# Such dust is not worth a route, however much or little the route costs.
DUST = 2.0**-49
DUST_OF_BIN = 1e-8


def unit_exponent(total: float) -> int:
    """The power of two that brings ``total`` just under 2**61."""
    return 61 - math.frexp(total)[1]


def to_units(weights: Floats, exponent: int) -> Integers:
    return np.rint(np.ldexp(weights, exponent)).astype(np.int64)


def staircase(supply: Integers, demand: Integers) -> tuple[Integers, Integers, Integers]:
    """The rows, columns and amounts of the plan that matches equal totals in the order given."""
    row_ends, column_ends = supply.cumsum(), demand.cumsum()
    ends = np.union1d(row_ends, column_ends)
    ends = ends[ends > 0]
    return row_ends.searchsorted(ends), column_ends.searchsorted(ends), np.diff(ends, prepend=0)


def is_dust(amounts: Integers, smaller_ends: Integers, moved: float) -> np.ndarray:
    """Mark the shipments that are nothing beside the whole, and beside both of their ends."""
    return amounts <= np.minimum(smaller_ends * DUST_OF_BIN, DUST * moved)
