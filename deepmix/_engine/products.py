"""The products of coordinates that a squared distance is linear in, shared among symmetries.

Flips only change the sign of each product, so one sum for each parity serves them all. If one more
symmetry swaps coordinates in pairs, as a transpose does, the sum and the difference of two swapped
products only change sign too.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.symmetry import Flips

MAX_PRODUCTS = 2**15  # of a full covariance: past it, differences are as quick
_CHUNK = 96  # terms at a time: they stay in the first cache


@cache
def product_pairs(d: int, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which coordinates to multiply. Coordinate ``d`` is 1, and the last product is 1 * 1."""
    if not diagonal:
        left, right = np.triu_indices(d + 1)
        return left.copy(), right.copy()
    return np.r_[:d, : d + 1], np.r_[:d, [d] * (d + 1)]


class Terms(NamedTuple):
    """In chunks of one *part* each. Each symmetry's distance is a signed sum of the parts.

    A term is ``(z[i] z[j] + mix z[k] z[l]) * (shares @ coefficients[sources])``, where
    ``i, j, k, l`` are its ``factors``.
    """

    factors: np.ndarray  # (n_chunks, _CHUNK, 4)
    mixes: np.ndarray  # (n_chunks, _CHUNK)
    chunks: np.ndarray  # (n_chunks, 2): how many terms each holds, and their part
    signs: np.ndarray  # (n_parts, n_parts), from parts to the symmetries of a coset
    cosets: np.ndarray  # (n_cosets, n_parts): each has coordinates of its own
    sources: np.ndarray  # (2, n_chunks, _CHUNK)
    shares: np.ndarray  # (2, n_chunks, _CHUNK)

    def pack(self, coefficients: np.ndarray, dtype: type) -> np.ndarray:
        """From those of the products, ``(k, n_products)``, to ``(n_chunks, k, _CHUNK)``."""
        packed: np.ndarray = np.empty((len(self.chunks), len(coefficients), _CHUNK), dtype)
        for chunk, out in enumerate(packed):
            first, second = coefficients[:, self.sources[:, chunk]].transpose(1, 0, 2)
            out[...] = first * self.shares[0, chunk] + second * self.shares[1, chunk]
        return packed


class _Kind(NamedTuple):
    """Terms that are built alike. Each field is one value for all products, or one for each."""

    applies: Any  # the products that have such a term
    part: Any
    first: Any  # the product that it holds
    source: Any  # the product whose coefficient it takes
    share: Any = 1  # of that coefficient
    second: Any = 0  # a product that it holds ``mix`` times, and takes ``mix * share`` of
    mix: Any = 0


def terms_of(flips: Flips) -> Terms:
    left, right = product_pairs(len(flips.parity), diagonal=False)
    parity = np.append(flips.parity, 0)
    classes = parity[left] ^ parity[right]  # Each flip gives the products of a class one sign.
    if flips.swap is None:
        own = np.arange(len(left))
        kinds = [_Kind(applies=True, part=classes, first=own, source=own)]
        signs, cosets = flips.signs, flips.cosets
    else:
        kinds, signs = _swapped_kinds(flips, left, right, classes)
        cosets = flips.cosets.reshape(1, -1)
    terms, chunks = _in_chunks(kinds)
    first, second = terms.first.astype(int), terms.second.astype(int)
    factors = np.stack([left[first], right[first], left[second], right[second]], axis=2)
    sources = np.array([terms.source, second], int)
    shares = np.array([terms.share, terms.mix * terms.share])
    return Terms(factors, terms.mix, chunks, signs, cosets, sources, shares)


def _swapped_kinds(
    flips: Flips, left: np.ndarray, right: np.ndarray, classes: np.ndarray
) -> tuple[list[_Kind], np.ndarray]:
    """The terms under a swap, in two parts for each class, and the signs that add the parts up.

    The swap turns each product ``p`` into ``sign`` times its image ``q``. If they are of one class,
    ``a p + b q`` is the sum of an even part ``(a + sign b) (p + sign q) / 2``, which the swap
    keeps, and an odd part ``(a - sign b) (p - sign q) / 2``, whose sign it changes. If they are
    not, nothing is shared: the first part is the sum before the swap, and the second after it.
    """
    assert flips.swap is not None
    own = np.arange(len(left))
    image, sign = _images(flips.swap, left, right)
    same_class = classes[image] == classes
    fixed, paired = image == own, same_class & (own < image)
    even, odd = 2 * classes, 2 * classes + 1
    kinds = [
        _Kind(fixed & (sign > 0), even, first=own, source=own),
        _Kind(fixed & (sign < 0), odd, first=own, source=own),
        _Kind(paired, even, first=own, source=own, share=0.5, second=image, mix=sign),
        _Kind(paired, odd, first=own, source=own, share=0.5, second=image, mix=-sign),
        _Kind(~same_class, even, first=own, source=own),
        _Kind(~same_class, odd, first=image, source=own, share=sign),
    ]
    # How each class's two parts add up, before the swap and after it.
    sums = np.tile(np.eye(2), (len(flips.signs), 1, 1))
    sums[classes[same_class]] = [[1, 1], [1, -1]]
    signs = np.einsum("fc,csp->sfcp", flips.signs, sums)  # by flip, class, side and part
    return kinds, signs.reshape(2 * len(flips.signs), -1)


def _images(swap: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The product that the swap turns each one into, and the sign that it gives it."""
    d = len(swap)
    partners = np.append(np.abs(swap).argmax(axis=1), d)
    signs = np.append(swap.sum(axis=1), 1).astype(int)
    numbers = np.zeros((d + 1, d + 1), int)
    numbers[left, right] = numbers[right, left] = np.arange(len(left))
    return numbers[partners[left], partners[right]], signs[left] * signs[right]


def _in_chunks(kinds: list[_Kind]) -> tuple[_Kind, np.ndarray]:
    """All terms, with each field ``(n_chunks, _CHUNK)``, and the length and part of each chunk."""
    table = np.hstack([np.array(np.broadcast_arrays(*kind), float) for kind in kinds])
    listed = _Kind(*table)
    pieces = []
    for part in np.unique(listed.part[listed.applies > 0]):
        members = np.flatnonzero((listed.applies > 0) & (listed.part == part))
        pieces += np.array_split(members, math.ceil(len(members) / _CHUNK))
    padded = np.zeros((len(table), len(pieces), _CHUNK))
    for chunk, members in enumerate(pieces):
        padded[:, chunk, : len(members)] = table[:, members]
    chunks = [(len(members), listed.part[members[0]]) for members in pieces]
    return _Kind(*padded), np.array(chunks, np.int64)


@cache
def plain_terms(d: int) -> tuple[Flips, Terms]:
    """Those of a model with no symmetries."""
    flips = Flips(np.eye(d), np.zeros(d, int), np.zeros((1, 1), int), np.ones((1, 1)))
    return flips, terms_of(flips)
