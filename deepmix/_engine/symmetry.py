"""The user's symmetries, and the sign flips among them that can share one matrix product."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard


class Flips(NamedTuple):
    """A basis in which some symmetries differ only by the signs of coordinates.

    The inverse of symmetry ``cosets[c, h]`` is that of ``cosets[c, 0]``, followed by a change of
    sign ``signs[h, parity[i]]`` in each coordinate ``i`` of ``basis @ x``.
    With a ``swap``, that signed permutation takes the first coset's coordinates to the second's.
    """

    basis: np.ndarray  # (d, d)
    parity: np.ndarray  # (d,)
    cosets: np.ndarray  # (n_symmetries / n_flips, n_flips)
    signs: np.ndarray  # (n_flips, n_flips)
    swap: np.ndarray | None = None  # (d, d)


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

    def undo(self, X: np.ndarray) -> np.ndarray:
        """The rows before each symmetry, ``(n_symmetries, n, d)``."""
        return X[None] if self.trivial else X @ self.inverses.mT.astype(X.dtype)

    @cached_property
    def flips(self) -> Flips:
        group, moves = self._commuting_involutions()
        signs = hadamard(len(group)).astype(np.float64)
        bases, parity = [], []
        for index, projector in enumerate(np.tensordot(signs, group, axes=1) / len(group)):
            rank = round(np.trace(projector))
            bases.append(np.linalg.svd(projector)[2][:rank] if len(group) > 1 else projector)
            parity += [index] * rank
        firsts = np.unique(moves.min(axis=0))
        flips = Flips(np.concatenate(bases), np.array(parity), moves[:, firsts].T.copy(), signs)
        for second in flips.cosets[1] if len(firsts) == 2 else ():
            led = flips._replace(cosets=moves[:, [0, second]].T.copy())
            if swapped := _with_swap(led, self.inverses[second] @ self.matrices[0]):
                return swapped
        return flips

    def _commuting_involutions(self) -> tuple[np.ndarray, np.ndarray]:
        """A group of them that permutes the inverses, and each member's permutation."""
        identity = np.eye(self.matrices.shape[1])
        group, moves = identity[None], np.arange(len(self))[None]
        marks = self.inverses @ np.random.default_rng(0).standard_normal(len(identity))
        for index in range(1, len(self)):
            if index in moves[:, 0]:
                continue
            flip = self.inverses[index] @ self.matrices[0]
            move = np.linalg.norm((marks @ flip.T)[:, None] - marks, axis=2).argmin(axis=1)
            if (
                _same(flip @ flip, identity)
                and _same(flip @ group, group @ flip)
                and _same(flip @ self.inverses, self.inverses[move])
                and np.array_equal(move[move], moves[0])
                and not (move == moves).any()
            ):
                group = np.concatenate([group, flip @ group])
                moves = np.concatenate([moves, move[moves]])
        return group, moves


def _with_swap(flips: Flips, move: np.ndarray) -> Flips | None:
    """The flips in a basis that ``move`` permutes, if it is its own inverse and keeps parities
    together."""
    basis, parity = flips.basis.copy(), flips.parity
    if not _same(move @ move, np.eye(len(move))):
        return None
    turned = basis @ move @ np.linalg.inv(basis)
    for own in np.unique(parity):
        rows = parity == own
        other = parity[np.abs(turned[rows]).max(axis=0).argmax()]
        if other == own:
            block, identity = turned[np.ix_(rows, rows)], np.eye(rows.sum())
            even, odd = (np.linalg.svd(identity + sign * block)[2] for sign in (1, -1))
            count = round(np.trace(identity + block) / 2)
            basis[rows] = np.vstack([even[:count], odd])[: rows.sum()] @ basis[rows]
        elif other > own and (parity == other).sum() == rows.sum():
            basis[parity == other] = basis[rows] @ move
    swap = np.rint(basis @ move @ np.linalg.pinv(basis))
    sent = parity[np.abs(swap).argmax(axis=1)]
    before, after = (np.bitwise_xor.outer(*[np.append(each, 0)] * 2) for each in (parity, sent))
    if not (
        _same(swap @ basis, basis @ move)
        and np.array_equal(swap, swap.T)
        and (np.abs(swap).sum(axis=1) == 1).all()
        and len(np.unique(before * len(flips.signs) + after)) == len(np.unique(before))
    ):
        return None
    return flips._replace(basis=basis, swap=swap)


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.abs(a - b).max() <= 1e-13 * np.abs(b).max())
