"""Squared Mahalanobis distances for listed pairs of a row and a Gaussian.

`distances.py` scores all pairs from products that the Gaussians share. A short list has too few
pairs for that, so here each row is whitened by the Gaussians that it is listed with.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from deepmix._kernels.switch import use_kernels

_PADDING = 256  # Bytes of the widest vector, so that a table suits every processor.
_CACHE_LINE = 64


class Groups(NamedTuple):
    """Rows, sorted by the first of the Gaussians that each is paired with.

    ``rows[starts[g]:starts[g + 1]]`` are paired with the Gaussians ``g + stride * range(length)``.
    """

    rows: np.ndarray
    starts: np.ndarray
    stride: int = 1
    length: int = 1

    def each(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The span of ``rows`` and the Gaussians of every group that is not empty."""
        steps = self.stride * np.arange(self.length)
        for first in np.flatnonzero(np.diff(self.starts)):
            yield slice(self.starts[first], self.starts[first + 1]), first + steps


def padded_width(count: int, dtype: DTypeLike) -> int:
    """``count`` rounded up to whole vectors."""
    step = _PADDING // np.dtype(dtype).itemsize
    return math.ceil(count / step) * step


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line, so that no load straddles two."""
    room = np.zeros(math.prod(shape) + _CACHE_LINE, dtype)
    skip = -room.ctypes.data % _CACHE_LINE // room.itemsize
    return room[skip : skip + math.prod(shape)].reshape(shape)


def pair_distances(Y: np.ndarray, groups: Groups, maps: np.ndarray) -> np.ndarray:
    """Distances ``(groups.length, len(groups.rows))`` of rows ``Y`` whose last column is 1.

    ``row @ maps[g, :, :d]`` is white under Gaussian ``g``. Their last axis has a `padded_width`.
    """
    d = Y.shape[1] - 1
    distances = np.empty((groups.length, len(groups.rows)), Y.dtype)
    if use_kernels(distances.size * d * d):
        from deepmix._engine.distance_kernels import fill_distances

        fill_distances(Y, groups.rows, groups.starts, groups.stride, maps, distances)
        return distances
    for span, gaussians in groups.each():
        white = Y[groups.rows[span]] @ maps[gaussians, :, :d]
        distances[:, span] = np.einsum("cni,cni->cn", white, white)
    return distances
