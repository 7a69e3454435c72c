"""The products of coordinates that a squared distance is linear in, shared among symmetries.

Flips only change the sign of each product, so one sum for each parity serves them all. If one more
symmetry swaps coordinates in pairs, as a transpose does, the sum and the difference of two swapped
products only change sign too.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from deepmix.mixture._engine.symmetry import Flips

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


def terms_of(flips: Flips, diagonal: bool) -> Terms:
    left, right = product_pairs(len(flips.parity), diagonal)
    parity, own = np.append(flips.parity, 0), np.arange(len(left))
    classes, signs, cosets = parity[left] ^ parity[right], flips.signs, flips.cosets
    # Each kind of term: where it applies, its part, two products, mix, two sources, two shares.
    kinds = [np.broadcast_arrays(True, classes, own, own, 0, own, own, 1, 0)]
    if flips.swap is not None:
        partner = np.append(np.abs(flips.swap).argmax(axis=1), len(flips.swap))
        turn = np.append(flips.swap.sum(axis=1), 1).astype(int)
        number = np.zeros((len(parity), len(parity)), int)
        number[left, right] = number[right, left] = own
        mate, sign = number[partner[left], partner[right]], turn[left] * turn[right]
        kept, alone = classes[mate] == classes, mate == own
        kinds = []
        for side, mix in enumerate([sign, -sign]):
            part, moved = 2 * classes + side, mate if side else own
            kinds += [
                np.broadcast_arrays(*kind)
                for kind in [
                    (alone & (mix > 0), part, own, own, 0, own, own, 1, 0),
                    (kept & (own < mate), part, own, mate, mix, own, mate, 0.5, 0.5 * mix),
                    (~kept, part, moved, moved, 0, own, own, sign**side, 0),
                ]
            ]
        blocks = np.tile(np.eye(2), (len(signs), 1, 1))  # by class: from its parts to the cosets
        blocks[classes[kept]] = [[1, 1], [1, -1]]
        signs = np.einsum("hc,ces->ehcs", signs, blocks).reshape(2 * len(signs), -1)
        cosets = cosets.reshape(1, -1)
    table = np.hstack([np.array(fields, float)[:, where] for where, *fields in kinds])
    groups = (table[:, table[0] == part] for part in np.unique(table[0]))
    pieces = [p for g in groups for p in np.array_split(g, -(-g.shape[1] // _CHUNK), axis=1)]
    table = np.zeros((len(table), len(pieces), _CHUNK))
    for chunk, piece in enumerate(pieces):
        table[:, chunk, : piece.shape[1]] = piece
    first, second = table[1:3].astype(int)
    factors = np.stack([left[first], right[first], left[second], right[second]], axis=2)
    chunks = np.array([(piece.shape[1], piece[0, 0]) for piece in pieces], np.int64)
    return Terms(factors, table[3], chunks, signs, cosets, table[4:6].astype(int), table[6:])


@cache
def plain_terms(d: int, diagonal: bool) -> tuple[Flips, Terms]:
    """Those of a model with no symmetries."""
    basis = np.eye(0 if diagonal else d)  # Diagonal models may be very wide, and need no basis.
    flips = Flips(basis, np.zeros(d, int), np.zeros((1, 1), int), np.ones((1, 1)))
    return flips, terms_of(flips, diagonal)
