"""Weights as 64-bit integers, in which mass is moved and added with no rounding."""

import math

import numpy as np

from deepmix.transport._checks import Floats, Integers

Plan = tuple[Integers, Integers, Integers]  # rows, columns and units

# Weights that are meant to add up to the same amount differ by about this share of their total.
# So little is not worth a route, however much or little the route costs.
NEGLIGIBLE = 2.0**-49
NEGLIGIBLE_OF_BIN = 1e-8
BITS = 60  # Weights that sum to 1 are 2**BITS whole units.


def unit_exponent(total: float) -> int:
    """The power of two that brings ``total`` just under 2**61."""
    return 61 - math.frexp(total)[1]


def to_units(weights: Floats, exponent: int) -> Integers:
    return np.rint(np.ldexp(weights, exponent)).astype(np.int64)


def to_whole_units(weights: Floats) -> Integers:
    """Weights that sum to 1 as exactly ``2**BITS`` units. The largest takes up the rounding."""
    units = to_units(weights, BITS)
    units.flat[units.argmax()] += (1 << BITS) - units.sum()
    return units


def north_west_corner(supply: Integers, demand: Integers) -> Plan:
    """The rows, columns and amounts of the plan that matches equal totals in the order given."""
    row_ends, column_ends = supply.cumsum(), demand.cumsum()
    ends = np.union1d(row_ends, column_ends)
    ends = ends[ends > 0]
    return row_ends.searchsorted(ends), column_ends.searchsorted(ends), np.diff(ends, prepend=0)


def is_negligible(amounts: Integers, smaller_ends: Integers, moved: float) -> np.ndarray:
    """Mark the shipments that are nothing beside the whole, and beside both of their ends."""
    return amounts <= np.minimum(smaller_ends * NEGLIGIBLE_OF_BIN, NEGLIGIBLE * moved)
