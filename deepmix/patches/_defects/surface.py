"""The part of a picture that is inspected, in log brightness, at every power of two."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter1d

from deepmix._pictures import LUMA, Picture, read_mask

CELL = 4  # pixels a side, of the grid on which scores are added up
MIN_SIDE = 16  # pixels: 4 x 4 cells
_HALVINGS = 5  # down to the coarsest scale of any view
_SLIVER, _BLACK = 3, 0.25  # the deepest fill, in pixels, and its brightness beside the surface
_DARK = 0.08  # of the mean brightness. Added before the log, it keeps dark noise from swelling.
_HIGHLIGHT = 0.85  # of the way from the mean to the brightest. A cell past it may be clipped.
_CLIPPED = 0.01  # the share of pixels below which clipping is not worth learning


Source = tuple[Any, Any, int]  # a picture, its mask or None, and its place in a list


class Surface:
    """A picture cut to its mask's box. Exposure has no effect on it, short of clipping.

    ``grey[k]`` is its log brightness, averaged down by ``2**k``. ``inside[k]`` says which of those
    averages lie wholly in the mask.
    """

    def __init__(
        self, image: Any, mask: Any = None, place: int | None = None, keep_fill: bool = False
    ) -> None:
        self.picture = Picture.of(image, place).check_size(MIN_SIDE, "")
        self.shape: tuple[int, int] = self.picture.pixels.shape[:2]
        self.box, inside = self._crop(mask)
        self.pixels = self.picture.pixels[self.box]
        if inside.all() and not keep_fill:
            self.pixels = _without_fill(self.pixels)
        grey = self.pixels.astype(np.float32, order="C")
        if grey.ndim == 3:
            grey = grey @ LUMA.astype(np.float32)
        grey[~inside] = 0
        total = float(grey.sum(axis=1).sum(dtype=np.float64))
        self._mean = total / np.count_nonzero(inside) or 1.0
        self.grey, self.inside = [self._log(grey)], [inside]
        for _ in range(_HALVINGS):
            self.grey.append(block_means(self.grey[-1], 2))
            self.inside.append(eroded(self.inside[-1], 2)[::2, ::2].copy())
        self.cells = self.inside[2]
        brightest = float(self.grey[0].max())
        self.highlight = _HIGHLIGHT * brightest + (1 - _HIGHLIGHT) * math.log1p(_DARK)

    def check_seen(self, seen: bool) -> None:
        """Refuse a mask so small or so ragged that no view fits in it."""
        if not seen:
            raise ValueError(
                f"{self.picture.name} has a mask that leaves no square of {MIN_SIDE} pixels a "
                "side. A mask is true where to look: widen it, or invert it."
            )

    def overexposed(self, gain: float) -> "Surface | None":
        """The surface as a longer exposure would clip it, unless that changes next to nothing."""
        ceiling = self.pixels.dtype.type(self.picture.white / gain)
        if (self.pixels > ceiling)[self.inside[0]].mean() < _CLIPPED:
            return None
        pixels = np.minimum(self.pixels, ceiling)
        return Surface(replace(self.picture, pixels=pixels), self.inside[0])

    def quarters(self) -> list[Source]:
        if min(self.grey[0].shape) < 2 * MIN_SIDE:
            raise ValueError(
                f"{self.picture.name} is too small to hold out a part of. Give at least 3 "
                f"pictures, or ones of {2 * MIN_SIDE} pixels a side or more."
            )
        halves = [(slice(side // 2), slice(side // 2, None)) for side in self.grey[0].shape]
        return [
            (replace(self.picture, pixels=self.pixels[part]), self.inside[0][part], 0)
            for part in product(*halves)
        ]

    @cached_property
    def colours(self) -> np.ndarray:
        """Log red, green and blue, one value a cell."""
        if self.pixels.ndim == 2:
            return np.dstack([self._log(block_means(self.pixels, CELL))] * 3)
        return self._log(block_means(self.pixels, CELL))

    def upsampled(self, scores: np.ndarray) -> np.ndarray:
        """Scores of cells as a map of the whole picture, with the same peak, and 0 off the mask."""
        height, width = self.grey[0].shape
        padded = Image.fromarray(np.pad(scores, ((0, 2), (0, 2)), "edge"))
        shift = 0.5 / CELL  # It puts a pixel at the very centre of each cell.
        box = (shift, shift, width / CELL + shift, height / CELL + shift)
        values = np.asarray(padded.resize((width, height), Image.Resampling.BILINEAR, box))
        whole = np.zeros(self.shape)
        np.multiply(values, self.inside[0], out=whole[self.box])
        return whole

    def _crop(self, mask: Any) -> tuple[tuple[slice, slice], np.ndarray]:
        """The mask's box, and the mask within it."""
        if mask is None:
            return (slice(None), slice(None)), np.ones(self.shape, bool)
        mask = read_mask(mask)
        if mask.shape != self.shape:
            raise ValueError(
                f"{self.picture.name} has shape {self.shape}, and its mask {mask.shape}. Give "
                "each picture a mask of its own height and width."
            )
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        self.check_seen(min(len(rows), len(columns)) >= MIN_SIDE)
        box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        return box, np.ascontiguousarray(mask[box])

    def _log(self, values: np.ndarray) -> np.ndarray:
        np.maximum(values, 0, out=values)
        values *= np.float32(1 / self._mean)
        values += np.float32(_DARK)
        return np.log(values, out=values)


def block_means(values: np.ndarray, factor: int) -> np.ndarray:
    """The means of whole squares of ``factor`` pixels a side, as a new float32 array."""
    height, width = (side // factor * factor for side in values.shape[:2])
    lines = values[0:height:factor, :width].astype(np.float32, order="C")
    for i in range(1, factor):
        lines += values[i:height:factor, :width]
    means = lines[:, ::factor].copy()
    for j in range(1, factor):
        means += lines[:, j::factor]
    means *= np.float32(factor**-2)
    return means


def eroded(inside: np.ndarray, size: int) -> np.ndarray:
    """By its top left corner, whether each square of ``size`` is all true.

    ``ndimage.minimum_filter`` takes several times as long.
    """
    if inside.all():
        return np.ones(np.maximum(np.subtract(inside.shape, size - 1), 0), bool)
    for _ in range(size - 1):
        lines = inside[:-1] & inside[1:]
        inside = lines[:, :-1] & lines[:, 1:]
    return inside


def _without_fill(pixels: np.ndarray) -> np.ndarray:
    """Straightening a picture leaves slivers of black along its edges. The surface is mirrored
    over them, since they are no part of it.
    """
    for turns in range(4):
        lines = np.atleast_3d(np.rot90(pixels, turns))[[0, _SLIVER]].mean(axis=2)
        filled = lines[0] < _BLACK * lines[1]
        if filled.sum() >= MIN_SIDE and not lines[0].min():
            pixels = pixels.copy()
            turned = np.rot90(pixels, turns)
            near = maximum_filter1d(filled, MIN_SIDE)
            turned[:_SLIVER, near] = turned[2 * _SLIVER : _SLIVER : -1, near]
    return pixels
