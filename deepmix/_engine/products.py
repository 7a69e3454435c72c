"""The products of coordinates that a squared distance is linear in, shared among symmetries.

Flips only change the sign of each product, so one sum for each parity serves them all. If one more
symmetry swaps coordinates in pairs, as a transpose does, the sum and the difference of two swapped
products only change sign too.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from deepmix._engine.symmetry import Flips

MAX_PRODUCTS = 2**15  # of a full covariance: past it, differences are as quick
CHUNK = 96  # terms at a time: they stay in the first cache


@cache
def product_pairs(d: int, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which coordinates to multiply. Coordinate ``d`` is 1, and the last product is 1 * 1."""
    if not diagonal:
        left, right = np.triu_indices(d + 1)
        return left.copy(), right.copy()
    return np.r_[:d, : d + 1], np.r_[:d, [d] * (d + 1)]


class Terms(NamedTuple):
    """In chunks of one *part* each. Each symmetry's distance is a signed sum of the parts.

    With products ``p`` and ``q`` and their coefficients ``a`` and ``b``, a term is
    ``(p + mix q) * share * (a + mix b)``.
    """

    factors: np.ndarray  # (n_terms, 4): the coordinates of p and of q
    sources: np.ndarray  # (2, n_terms): the places of a and of b
    mixes: np.ndarray
    shares: np.ndarray
    chunks: np.ndarray  # (n_chunks, 3): the first term of each, its end, and its part
    signs: np.ndarray  # (n_parts, n_parts), from parts to the symmetries of a coset
    cosets: np.ndarray  # (n_cosets, n_parts): each has coordinates of its own

    def coefficients(self, of_products: np.ndarray) -> np.ndarray:
        """From ``(k, n_products)`` to ``(k, n_terms)``."""
        a, b = (of_products.take(places, axis=1) for places in self.sources)
        return self.shares * (a + self.mixes * b)


def terms_of(flips: Flips) -> Terms:
    """Each flip gives the products of a *class* one sign. With a swap, a class has two parts.

    The swap turns each product ``p`` into ``sign`` times its image ``q``. If they are of one class,
    ``a p + b q`` is the sum of an even part ``(a + sign b) (p + sign q) / 2``, which the swap
    keeps, and an odd part ``(a - sign b) (p - sign q) / 2``, whose sign it changes. If they are
    not, nothing is shared: the first part is the sum before the swap, and the second after it.
    """
    left, right = product_pairs(len(flips.parity), diagonal=False)
    parity, own = np.append(flips.parity, 0), np.arange(len(left))
    classes = parity[left] ^ parity[right]
    image, sign = _images(flips.swap, left, right)
    shared = classes[image] == classes
    n_sides = 1 if np.array_equal(flips.swap, np.eye(len(flips.swap))) else 2
    side = np.array([[1], [-1]])[:n_sides]  # Each array below has a row for each.
    mixes = np.where(shared & (own < image), side * sign, 0.0)
    exists = ~shared | (mixes != 0) | ((own == image) & (side == sign))
    firsts = np.where(shared | (side > 0), own, image)
    shares = np.where(mixes != 0, 0.5, np.where(firsts == own, 1, sign))
    parts = n_sides * classes + (side < 0)
    order = np.flatnonzero(exists)[np.argsort(parts[exists], kind="stable")]
    p, a = firsts.take(order), order % len(own)
    factors = np.column_stack([left[p], right[p], left[image[a]], right[image[a]]])
    sums = np.tile(np.eye(2), (len(flips.signs), 1, 1))  # of the parts, before the swap and after
    sums[classes[shared]] = [[1, 1], [1, -1]]
    signs = np.einsum("fc,csp->sfcp", flips.signs, sums[:, :n_sides, :n_sides])
    signs = signs.reshape(n_sides * len(flips.signs), -1)
    weights = np.array([a, image[a]]), mixes.take(order), shares.take(order)
    cosets = flips.cosets.reshape(-1, len(signs))
    return Terms(factors, *weights, _chunks(parts.take(order)), signs, cosets)


def _images(swap: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The product that the swap turns each one into, and the sign that it gives it."""
    d = len(swap)
    partners = np.append(np.abs(swap).argmax(axis=1), d)
    signs = np.append(swap.sum(axis=1), 1).astype(int)
    numbers = np.zeros((d + 1, d + 1), int)
    numbers[left, right] = numbers[right, left] = np.arange(len(left))
    return numbers[partners[left], partners[right]], signs[left] * signs[right]


def _chunks(parts: np.ndarray) -> np.ndarray:
    places = np.arange(len(parts))
    starts = np.flatnonzero((places - parts.searchsorted(parts)) % CHUNK == 0)
    return np.column_stack([starts, np.append(starts[1:], len(parts)), parts[starts]])
