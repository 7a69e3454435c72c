"""Ways to describe each place of a surface by a row, to which a density can be fitted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import ndimage

from deepmix.patches._defects import filters
from deepmix.patches._defects.surface import CELL, Surface, block_means
from deepmix.patches._geometry import Geometry

_OCTAVES = 4
_TAPS = np.exp(-0.5 * np.arange(-3, 4) ** 2) / 2.506
_POOL_FLOOR = 0.02  # added to energies, as a share of the picture's mean


@dataclass(frozen=True)
class FeatureMap:
    """One view of one surface: a grid of places, and the row at any of them."""

    valid: np.ndarray  # the places whose rows owe nothing to pixels off the mask
    rows: Callable[[np.ndarray, np.ndarray], np.ndarray]


_NOTHING = FeatureMap(np.zeros((0, 0), bool), lambda i, j: np.empty((0, 0), np.float32))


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
        """Whether places lie so close that their losses are better averaged."""
        return self.step == CELL

    def features(self, surface: Surface) -> FeatureMap:
        size = self.geometry.size
        image = surface.grey[self.level]
        if min(image.shape) < size:
            return _NOTHING
        tops, lefts = (self._corners(side) for side in image.shape)
        eroded = surface.eroded(self.level, size)
        if eroded is None:
            valid = np.ones((len(tops), len(lefts)), bool)
        else:
            valid = eroded[np.ix_(tops + size // 2, lefts + size // 2)]
        if self.color:
            image = block_means(surface.colours, self.step // CELL)
        windows = self.geometry.windows(image)
        return FeatureMap(valid, lambda i, j: self.geometry.to_rows(windows[tops[i], lefts[j]]))

    def _corners(self, side: int) -> np.ndarray:
        """Along one axis. Patches stay inside the picture, and the last is flush with its edge."""
        size, stride = self.geometry.size, self.step >> self.level
        centred = np.arange(0, side - stride + 1, stride) - (size - stride) // 2
        corners = np.clip(centred, 0, side - size)
        corners[-1] = side - size
        return corners


@dataclass(frozen=True)
class Texture:
    """The log energy of some filters at four scales, pooled around each place.

    A patch that is too smooth has a high density. Here it is as far out as one that is too rough.
    """

    level: int  # of the finest scale
    color: ClassVar[bool] = False
    pooled: ClassVar[bool] = False

    @property
    def step(self) -> int:
        return int(2 ** (self.level + _OCTAVES - 1))

    def energies(self, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
        """Where the energies are known, and their logs, with a last axis of scales and filters."""
        last = self.level + _OCTAVES - 1
        valid = surface.within(last)
        octaves = []
        for level in range(self.level, last + 1):
            sums = _energy_sums(surface, level, last, lines=isinstance(self, Ridges))
            count, *totals = np.ones(valid.size, np.float32) @ sums.reshape(valid.size, -1)
            pooled = blur(sums)
            valid = valid & (pooled[:, :, 0] > 0.1 * 4 ** (last - level))
            means = pooled[:, :, 1:] / np.maximum(pooled[:, :, :1], 1e-9)
            means += _POOL_FLOOR / max(count, 1) * np.array(totals) + 1e-14
            octaves.append(np.log(means, out=means))
        return valid, np.dstack(octaves)


class Grain(Texture):
    """The energy of the surface's three second differences, and how that changes nearby.

    A surface may have several sound grains, and yet no sound border between two of them.
    """

    width = 3 * 3 * _OCTAVES  # 3 filters here, and their change down and across

    def features(self, surface: Surface) -> FeatureMap:
        if min(surface.grey[0].shape) < 3 * self.step:
            return _NOTHING
        valid, logs = self.energies(surface)
        height, width = valid.shape
        table = logs.reshape(valid.size, -1)

        def rows(i: np.ndarray, j: np.ndarray) -> np.ndarray:
            def near(down: int, across: int) -> np.ndarray:
                """The energies two places away, or else here, if those are not known."""
                there = (i + down).clip(0, height - 1) * width + (j + across).clip(0, width - 1)
                return table.take(np.where(valid.ravel()[there], there, i * width + j), axis=0)

            return np.hstack([near(0, 0), near(2, 0) - near(-2, 0), near(0, 2) - near(0, -2)])

        return FeatureMap(valid, rows)


class Ridges(Texture):
    """Dark lines and bright ones, apart, in four directions: a crack is not a glint."""

    width = 8 * _OCTAVES

    def features(self, surface: Surface) -> FeatureMap:
        if min(surface.grey[0].shape) < 3 * self.step:
            return _NOTHING
        valid, logs = self.energies(surface)
        return FeatureMap(valid, lambda i, j: logs[i, j])


@dataclass(frozen=True)
class Roughness:
    """The log energy of the finest detail in each cell alone, which a small blank spot lacks.

    It levels off above the picture's mean, since what is too rough is for the other views.
    """

    floor: float  # added to the energy, as a share of the picture's mean
    # At an edge, so few pixels count that they can be flat by chance. This takes the rest as usual.
    fills_edges: bool
    step: ClassVar[int] = CELL
    width: ClassVar[int] = 2
    color: ClassVar[bool] = False
    pooled: ClassVar[bool] = True

    def features(self, surface: Surface) -> FeatureMap:
        valid = surface.cells
        logs = []
        for level in range(self.width):
            sums = _energy_sums(surface, level, 2, lines=False)
            count, across, down, mixed = np.moveaxis(sums, 2, 0)
            energy = (across + down + mixed) / np.maximum(count, 1)
            valid = valid & (count > 0)
            usual = float(energy.sum(where=valid)) / max(int(valid.sum()), 1) + 1e-11
            if self.fills_edges:
                energy += (1 - count / (CELL >> level) ** 2) * (usual - energy)
            energy[surface.grey[2] > surface.highlight] = usual  # Clipping blanks are no flaw.
            logs.append(np.log(energy * usual / (energy + usual) + self.floor * usual))
        table = np.dstack(logs).reshape(-1, self.width)
        return FeatureMap(valid, lambda i, j: table.take(i * valid.shape[1] + j, axis=0))


def blur(values: np.ndarray) -> np.ndarray:
    """A Gaussian of deviation 1 along the first two of three axes, with zeros beyond the edges."""
    down = ndimage.correlate1d(values, _TAPS, axis=0, mode="constant")
    return ndimage.correlate1d(down, _TAPS, axis=1, mode="constant")


def _energy_sums(surface: Surface, level: int, grid: int, lines: bool) -> np.ndarray:
    """For each pixel of the level ``grid``: how many of ``level`` count, then their energies."""
    seen = surface.eroded(level, 3)
    return filters.energy_sums(surface.grey[level], seen, lines, 2 ** (grid - level))


View = Patches | Grain | Ridges | Roughness

# Saved detectors hold these names. A view whose rows change needs a new one.
TRAINED: dict[str, View] = {
    "patches_1": Patches(0, Geometry(6)),
    "patches_4": Patches(2, Geometry(5)),
    "patches_16": Patches(4, Geometry(5)),
    "colour_4": Patches(2, Geometry(2, 3)),
    "colour_16": Patches(4, Geometry(3, 3)),
    "grain_1": Grain(0),
    "grain_2": Grain(1),
    "grain_4": Grain(2),
    "roughness_2": Roughness(0.3, fills_edges=True),
    "lines_2": Ridges(1),
}
VIEWS = TRAINED | {"roughness": Roughness(0.002, fills_edges=False)}  # as in format 2
