"""The part of a picture that is inspected, in log brightness, at every power of two."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter1d, minimum_filter

from deepmix._pictures import LUMA, Picture, read_mask

CELL = 4  # pixels a side, of the grid on which scores are added up
MIN_SIDE = 16
_SLIVER, _BLACK = 3, 0.25  # the deepest fill, in pixels, and its brightness beside the surface
_DARK = 0.08  # of the mean brightness. Added before the log, it keeps dark noise from swelling.
_HIGHLIGHT = 0.85  # of the way from the mean to the brightest. A cell past it may be clipped.
_CLIPPED = 0.01  # the share of pixels below which clipping is not worth learning


class Surface:
    """A picture cut to its mask's box. Exposure has no effect on it, short of clipping.

    ``grey[k]`` is its log brightness, averaged down by ``2**k``. ``inside[k]`` says which of those
    averages lie wholly in the mask; ``inside`` is None where all do.
    """

    def __init__(self, picture: Picture, mask: Any = None, keep_fill: bool = False) -> None:
        picture.check_size(MIN_SIDE, "")
        self.shape: tuple[int, int] = picture.pixels.shape[:2]
        self.box, inside = _crop(mask, picture)
        self.pixels = picture.pixels[self.box]
        if inside is None and not keep_fill:
            self.pixels = _without_fill(self.pixels)
        grey = self.pixels.astype(np.float32, order="C")
        if grey.ndim == 3:
            grey = grey @ LUMA.astype(np.float32)
        if inside is not None:
            grey *= inside
        total = float(grey.sum(axis=1).sum(dtype=np.float64))
        n_pixels = grey.size if inside is None else int(inside.sum())
        self._mean = total / n_pixels or 1.0
        self.grey = _pyramid(self._log(grey))
        self.inside: list[np.ndarray] | None = None
        if inside is not None:
            self.inside = [share == 1 for share in _pyramid(inside.astype(np.float32, order="C"))]
        self._eroded: dict[tuple[int, int], np.ndarray] = {}
        self.cells = self.within(2)
        self.picture = picture
        brightest = float(self.grey[0].max())
        self.highlight = _HIGHLIGHT * brightest + (1 - _HIGHLIGHT) * math.log1p(_DARK)

    def check_seen(self, seen: bool) -> None:
        """Refuse a mask so ragged that no view fits in it."""
        if not seen:
            raise _too_small(self.picture)

    def overexposed(self, gain: float) -> "Surface | None":
        """The surface as a longer exposure would clip it, unless that changes next to nothing."""
        ceiling = self.pixels.dtype.type(self.picture.white / gain)
        clipped = (self.pixels > ceiling).reshape(*self.grey[0].shape, -1)
        inside = None if self.inside is None else self.inside[0]
        if (clipped if inside is None else clipped[inside]).mean() < _CLIPPED:
            return None
        pixels = np.minimum(self.pixels, ceiling)
        return Surface(replace(self.picture, pixels=pixels), inside)

    def within(self, level: int) -> np.ndarray:
        """Which pixels of a level are inside."""
        return np.ones(self.grey[level].shape, bool) if self.inside is None else self.inside[level]

    def eroded(self, level: int, size: int) -> np.ndarray | None:
        """Where the square of ``size`` around a pixel of a level is inside. None if all are."""
        if self.inside is None:
            return None
        if (level, size) not in self._eroded:  # Several views ask for the same.
            self._eroded[level, size] = minimum_filter(self.inside[level], size)
        return self._eroded[level, size]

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
        whole[self.box] = values if self.inside is None else values * self.inside[0]
        return whole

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


def quarters(surface: Surface) -> list[Callable[[], Surface]]:
    """Calls that give the four quarters of a surface, each as a surface of its own."""
    picture = surface.picture
    height, width = surface.grey[0].shape
    if min(height, width) < 2 * MIN_SIDE:
        raise ValueError(
            f"{picture.name} is too small to hold out a part of. Give at least 3 pictures, or ones "
            f"of {2 * MIN_SIDE} pixels a side or more."
        )
    halves = [(slice(side // 2), slice(side // 2, None)) for side in (height, width)]
    return [
        partial(
            Surface,
            replace(picture, pixels=surface.pixels[part]),
            None if surface.inside is None else surface.inside[0][part],
        )
        for part in product(*halves)
    ]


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


def _pyramid(values: np.ndarray) -> list[np.ndarray]:
    levels = [values]
    for _ in range(5):
        levels.append(block_means(levels[-1], 2))
    return levels


def _crop(mask: Any, picture: Picture) -> tuple[tuple[slice, slice], np.ndarray | None]:
    """The mask's box, and the mask within it unless it fills that."""
    if mask is None:
        return (slice(None), slice(None)), None
    mask = read_mask(mask)
    if mask.shape != picture.pixels.shape[:2]:
        raise ValueError(
            f"{picture.name} has shape {picture.pixels.shape[:2]}, and its mask {mask.shape}. Give "
            "each picture a mask of its own height and width."
        )
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if min(len(rows), len(columns)) < MIN_SIDE:
        raise _too_small(picture)
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return box, None if mask[box].all() else mask[box]


def _too_small(picture: Picture) -> ValueError:
    return ValueError(
        f"{picture.name} has a mask that leaves no square of {MIN_SIDE} pixels a side. A mask is "
        "true where to look: widen it, or invert it."
    )
