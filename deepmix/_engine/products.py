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


def terms_of(flips: Flips, diagonal: bool) -> Terms:
    left, right = product_pairs(len(flips.parity), diagonal)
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
    """The terms under a swap, in two parts for each class, and the signs that add the parts up."""
    assert flips.swap is not None
    partners = np.append(np.abs(flips.swap).argmax(axis=1), len(flips.swap))
    partner_signs = np.append(flips.swap.sum(axis=1), 1).astype(int)
    own = np.arange(len(left))
    numbers = np.zeros((len(partners), len(partners)), int)
    numbers[left, right] = numbers[right, left] = own
    # The swap turns each product into ``sign`` times its image.
    image = numbers[partners[left], partners[right]]
    sign = partner_signs[left] * partner_signs[right]
    fixed = image == own
    same_class = classes[image] == classes
    paired = same_class & (own < image)
    even, odd = 2 * classes, 2 * classes + 1
    kinds = [
        # Within a class, the swap keeps the even part, and changes the sign of the odd one.
        _Kind(fixed & (sign > 0), even, own, own),
        _Kind(fixed & (sign < 0), odd, own, own),
        _Kind(paired, even, own, own, share=0.5, second=image, mix=sign),
        _Kind(paired, odd, own, own, share=0.5, second=image, mix=-sign),
        # Across classes nothing is shared: one part is before the swap, and the other after it.
        _Kind(~same_class, even, own, own),
        _Kind(~same_class, odd, image, own, share=sign),
    ]
    to_cosets = np.tile(np.eye(2), (len(flips.signs), 1, 1))  # from each class's two parts
    to_cosets[classes[same_class]] = [[1, 1], [1, -1]]
    signs = np.einsum("hc,ces->ehcs", flips.signs, to_cosets)
    return kinds, signs.reshape(2 * len(flips.signs), -1)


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
def plain_terms(d: int, diagonal: bool) -> tuple[Flips, Terms]:
    """Those of a model with no symmetries."""
    basis = np.eye(0 if diagonal else d)  # Diagonal models may be very wide, and need no basis.
    flips = Flips(basis, np.zeros(d, int), np.zeros((1, 1), int), np.ones((1, 1)))
    return flips, terms_of(flips, diagonal)
