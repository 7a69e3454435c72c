"""Squared Mahalanobis distances for listed pairs of a row and a Gaussian.

`distances.py` scores all pairs from products that the Gaussians share. A short list has too few
pairs for that, so here each row is whitened by the Gaussians that it is listed with.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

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


def empty_maps(k: int, d: int, dtype: type) -> np.ndarray:
    """Zeros for ``k`` whitening maps: ``(row, 1) @ maps[g, :, :d]`` is white under Gaussian ``g``.

    The last axis is padded to whole vectors, and the table starts on a cache line.
    """
    itemsize = np.dtype(dtype).itemsize
    step = _PADDING // itemsize
    shape = (k, d + 1, math.ceil(d / step) * step)
    room: np.ndarray = np.zeros(math.prod(shape) + _CACHE_LINE, dtype)
    skip = -room.ctypes.data % _CACHE_LINE // itemsize
    return room[skip : skip + math.prod(shape)].reshape(shape)


def pair_distances(Y: np.ndarray, groups: Groups, maps: np.ndarray, triangular: bool) -> np.ndarray:
    """Distances ``(groups.length, len(groups.rows))`` of rows ``Y`` whose last column is 1.

    If ``triangular``, each map is 0 above its diagonal, which saves time.
    """
    d = Y.shape[1] - 1
    distances = np.empty((groups.length, len(groups.rows)), Y.dtype)
    if use_kernels(distances.size * d * d):
        from deepmix.mixture._engine.pair_kernels import fill_distances

        fill_distances(Y, groups.rows, groups.starts, groups.stride, maps, triangular, distances)
        return distances
    for span, gaussians in groups.each():
        white = Y[groups.rows[span]] @ maps[gaussians, :, :d]
        distances[:, span] = np.einsum("cni,cni->cn", white, white)
    return distances
