"""Ways to describe each place of a surface by a row, to which a density can be fitted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from deepmix.patches._defects.surface import CELL, Surface, shrink
from deepmix.patches._geometry import Geometry

_OCTAVES = 4
_FAINT, _BLANK = 0.02, 0.002  # of a picture's mean energy: the least of a pool, and of a cell


@dataclass(frozen=True)
class Sight:
    """What a view sees of one surface: a grid of places, and the row at any of them."""

    valid: np.ndarray  # the places whose rows owe nothing to pixels off the mask
    rows: Callable[[np.ndarray, np.ndarray], np.ndarray]


_NOTHING = Sight(np.zeros((0, 0), bool), lambda i, j: np.empty((0, 0), np.float32))


@dataclass(frozen=True)
class Patches:
    """Patches of the surface averaged down by ``2**level``, less their brightness."""

    level: int
    geometry: Geometry

    @property
    def step(self) -> int:
        """Pixels between two places."""
        return max(CELL, 2**self.level)

    @property
    def width(self) -> int:
        return self.geometry.width

    @property
    def color(self) -> bool:
        return self.geometry.color

    @property
    def pooled(self) -> bool:
        """Whether places lie so close that their surprises are better averaged."""
        return self.step == CELL

    def look(self, surface: Surface) -> Sight:
        from deepmix.patches._defects import kernels

        size, stride = self.geometry.size, self.step >> self.level
        image = surface.grey[self.level]
        if min(image.shape) < size:
            return _NOTHING
        # Patches stay inside the picture, and the last one is flush with its edge.
        tops, lefts = (
            np.clip(np.arange(0, side - stride + 1, stride) - (size - stride) // 2, 0, side - size)
            for side in image.shape
        )
        tops[-1], lefts[-1] = np.subtract(image.shape, size)
        valid = np.ones((len(tops), len(lefts)), bool)
        if surface.inside is not None:
            valid = surface.whole(self.level, size)[np.ix_(tops + size // 2, lefts + size // 2)]
        if self.color:
            image = shrink(surface.colours, self.step // CELL)
        channels, pitch = self.geometry.channels, image[0].size
        offsets = np.add.outer(pitch * np.arange(size), np.arange(size * channels)).astype(np.uintp)

        def rows(i: np.ndarray, j: np.ndarray) -> np.ndarray:
            corners = (pitch * tops[i] + channels * lefts[j]).astype(np.uintp)
            out = np.empty((len(i), self.width), np.float32)
            kernels.patch_rows(image.ravel(), corners, offsets.ravel(), out)
            return out

        return Sight(valid, rows)


@dataclass(frozen=True)
class Texture:
    """The log energy of some filters at four scales, pooled around each place.

    A patch that is too smooth has a high density. Here it is as far out as one that is too rough.
    """

    level: int  # of the finest scale
    n_filters: ClassVar[int]
    color: ClassVar[bool] = False
    pooled: ClassVar[bool] = False

    @property
    def step(self) -> int:
        return int(2 ** (self.level + _OCTAVES - 1))

    def energies(self, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
        """Where the energies are known, and their logs, with a last axis of scales and filters."""
        from deepmix.patches._defects import kernels

        last = self.level + _OCTAVES - 1
        octaves, valid = [], surface.within(last)
        for level in range(self.level, last + 1):
            sums = _sums(surface, level, last, type(self))
            count, *totals = np.ones(valid.size, np.float32) @ sums.reshape(valid.size, -1)
            pooled = kernels.blur(sums)
            valid = valid & (pooled[:, :, 0] > 0.1 * 4 ** (last - level))
            means = pooled[:, :, 1:] / np.maximum(pooled[:, :, :1], 1e-9)
            means += _FAINT / max(count, 1) * np.array(totals) + 1e-14
            octaves.append(np.log(means, out=means))
        return valid, np.dstack(octaves)


class Grain(Texture):
    """How strongly the surface bends down, across and askew, and how that changes nearby.

    A surface may have several sound grains, and yet no sound border between two of them.
    """

    n_filters = 3
    width = 3 * n_filters * _OCTAVES

    def look(self, surface: Surface) -> Sight:
        if min(surface.grey[0].shape) < 3 * self.step:
            return _NOTHING
        valid, logs = self.energies(surface)
        (height, width), table = valid.shape, logs.reshape(valid.size, -1)

        def rows(i: np.ndarray, j: np.ndarray) -> np.ndarray:
            def near(down: int, across: int) -> np.ndarray:
                """The energies two places away, or else here, if those are not known."""
                there = (i + down).clip(0, height - 1) * width + (j + across).clip(0, width - 1)
                return table.take(np.where(valid.ravel()[there], there, i * width + j), axis=0)

            return np.hstack([near(0, 0), near(2, 0) - near(-2, 0), near(0, 2) - near(0, -2)])

        return Sight(valid, rows)


class Lines(Texture):
    """Dark lines and bright ones, apart, in four directions: a crack is not a glint."""

    n_filters = 8
    width = n_filters * _OCTAVES

    def look(self, surface: Surface) -> Sight:
        if min(surface.grey[0].shape) < 3 * self.step:
            return _NOTHING
        valid, logs = self.energies(surface)
        return Sight(valid, lambda i, j: logs[i, j])


class Roughness:
    """The log energy of the finest detail in each cell alone, which a small blank spot lacks.

    It levels off above the picture's mean, since what is too rough is for the other views.
    """

    step, width, color, pooled = CELL, 2, False, True

    def look(self, surface: Surface) -> Sight:
        logs, valid = [], surface.cells
        for level in range(self.width):
            count, down, across, askew = np.moveaxis(_sums(surface, level, 2, Grain), 2, 0)
            energy, valid = (down + across + askew) / np.maximum(count, 1), valid & (count > 0)
            usual = float(energy.sum(where=valid)) / max(int(valid.sum()), 1) + 1e-11
            energy[surface.grey[2] > surface.glare] = usual  # Clipping leaves blanks, but no flaw.
            logs.append(np.log(energy * usual / (energy + usual) + _BLANK * usual))
        table = np.dstack(logs).reshape(-1, self.width)
        return Sight(valid, lambda i, j: table.take(i * valid.shape[1] + j, axis=0))


def _sums(surface: Surface, level: int, grid: int, texture: type[Texture]) -> np.ndarray:
    """For each pixel of the level ``grid``: how many of ``level`` count, then their energies."""
    from deepmix.patches._defects import kernels

    sums = np.zeros((*surface.grey[grid].shape, 1 + texture.n_filters), np.float32)
    seen, factor = surface.whole(level, 3), 2 ** (grid - level)
    kernels.add_energies(surface.grey[level], seen, texture is Lines, factor, sums)
    return sums


View = Patches | Grain | Lines | Roughness

# Saved detectors hold these names. A view whose rows change needs a new one.
VIEWS: dict[str, View] = {
    "patches_1": Patches(0, Geometry(6)),
    "patches_4": Patches(2, Geometry(5)),
    "patches_16": Patches(4, Geometry(5)),
    "colour_4": Patches(2, Geometry(2, 3)),
    "colour_16": Patches(4, Geometry(3, 3)),
    "grain_1": Grain(0),
    "grain_2": Grain(1),
    "grain_4": Grain(2),
    "roughness": Roughness(),
    "lines_2": Lines(1),
}
