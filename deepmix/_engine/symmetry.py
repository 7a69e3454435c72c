"""The user's symmetries, and the sign flips among them that can share one matrix product."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard


class Flips(NamedTuple):
    """A basis in which some symmetries differ only by the signs of coordinates.

    The inverse of symmetry ``cosets[c, h]`` is that of ``cosets[c, 0]``, followed by a change of
    sign ``signs[h, parity[i]]`` in each coordinate ``i`` of ``basis @ x``.
    Unless ``swap`` is the identity, that signed permutation takes the first of two cosets'
    coordinates to the second's.
    """

    basis: np.ndarray  # (d, d)
    parity: np.ndarray  # (d,)
    cosets: np.ndarray  # (n_symmetries / n_flips, n_flips)
    signs: np.ndarray  # (n_flips, n_flips)
    swap: np.ndarray  # (d, d)


@dataclass(frozen=True)
class Symmetries:
    matrices: np.ndarray  # (n_symmetries, d, d), from the last layer to the data

    def __len__(self) -> int:
        return len(self.matrices)

    @cached_property
    def inverses(self) -> np.ndarray:
        return np.linalg.inv(self.matrices)

    @cached_property
    def trivial(self) -> bool:
        return len(self) == 1 and np.array_equal(self.matrices[0], np.eye(self.matrices.shape[1]))

    def centring(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A centre of these points that no flip or swap moves, and for each symmetry the matrix
        that takes ``(row - centre, 1)`` to the same for the row before that symmetry."""
        d = points.shape[1]
        centre = self.inverses.mean(axis=0) @ self.matrices[0] @ np.median(points, axis=0)
        matrices = np.tile(np.eye(d + 1), (len(self), 1, 1))
        matrices[:, :d, :d] = self.inverses
        matrices[:, :d, d] = self.inverses @ centre - centre  # 0, if they are a group
        return centre, matrices

    @cached_property
    def flips(self) -> Flips:
        identity = np.eye(self.matrices.shape[1])
        group, moves, swap = identity[None], np.arange(len(self))[None], identity
        involutions = list(self._involutions())
        for flip, move in involutions:
            if move[0] not in moves[:, 0] and _same(flip @ group, group @ flip):
                group = np.concatenate([group, flip @ group])
                moves = np.concatenate([moves, move[moves]])
        firsts = np.unique(moves.min(axis=0))
        for flip, move in involutions if len(firsts) == 2 else ():
            if move[0] not in moves[:, 0]:
                swap, firsts[1] = flip, move[0]
        signs = hadamard(len(group)).astype(np.float64)
        bases = _eigenspaces(np.tensordot(signs, group, axes=1) / len(group), swap)
        basis, parity = np.vstack(bases), np.repeat(range(len(bases)), list(map(len, bases)))
        swap = np.rint(basis @ swap @ np.linalg.inv(basis))
        return Flips(basis, parity, moves[:, firsts].T.copy(), signs, swap)

    def _involutions(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each matrix that exchanges the inverses in pairs, with that permutation."""
        identity, own = np.eye(self.matrices.shape[1]), np.arange(len(self))
        marks = self.inverses @ np.random.default_rng(0).standard_normal(len(identity))
        for flip in self.inverses[1:] @ self.matrices[0]:
            move = np.linalg.norm((marks @ flip.T)[:, None] - marks, axis=2).argmin(axis=1)
            in_pairs = np.array_equal(move[move], own) and (move != own).all()
            is_involution = in_pairs and _same(flip @ flip, identity)
            if is_involution and _same(flip @ self.inverses, self.inverses[move]):
                yield flip, move


def _eigenspaces(projectors: np.ndarray, swap: np.ndarray) -> list[np.ndarray]:
    """Rows that span each projector's, such that the swap only permutes them and changes signs."""
    bases: list[np.ndarray] = []
    for index, projector in enumerate(projectors):
        image = np.abs(projectors - swap @ projector @ swap).max(axis=(1, 2)).argmin()
        if image < index:
            bases.append(bases[image] @ swap)
            continue
        halves = (projector + projector @ swap) / 2, (projector - projector @ swap) / 2
        parts = halves if image == index else [projector]
        bases.append(np.vstack([np.linalg.svd(part).Vh[: round(part.trace())] for part in parts]))
    return bases


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).max() <= 1e-13 * np.abs(b).max())
