"""Ways to describe each place of a surface by a row, to which a density can be fitted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from deepmix.patches._defects.filters import energy_sums
from deepmix.patches._defects.surface import CELL, Surface, block_means, eroded
from deepmix.patches._geometry import Geometry

_OCTAVES = 4  # scales of a texture
_TAPS = np.exp(-0.5 * np.arange(-3, 4) ** 2) / 2.506  # a Gaussian of deviation 1, which sums to 1
_POOL_FLOOR = 0.02  # added to energies, as a share of the picture's mean

# On a grid of places: those that owe nothing to pixels off the mask, and the rows at any of them.
Features = tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], np.ndarray]]
_NOTHING: Features = np.zeros((0, 0), bool), lambda i, j: np.empty((0, 0), np.float32)


class View(NamedTuple):
    features: Callable[[Surface], Features]
    step: int  # pixels between two places
    width: int  # of a row
    color: bool = False


def _patches(level: int, geometry: Geometry) -> View:
    """Patches of the surface averaged down by ``2**level``, less their brightness."""
    size, step = geometry.size, max(CELL, 2**level)
    stride = step >> level

    def corners(side: int) -> np.ndarray:
        """Along one axis. Patches stay inside the picture, and the last is flush with its edge."""
        centred = np.arange(0, side - stride + 1, stride) - (size - stride) // 2
        return np.append(np.clip(centred[:-1], 0, side - size), side - size)

    def features(surface: Surface) -> Features:
        image = surface.grey[level]
        if min(image.shape) < size:
            return _NOTHING
        tops, lefts = map(corners, image.shape)
        valid = eroded(surface.inside[level], size)[tops].take(lefts, axis=1)
        if geometry.color:
            image = block_means(surface.colours, step // CELL)
        windows = geometry.windows(image)
        return valid, lambda i, j: geometry.to_rows(windows[tops[i], lefts[j]])

    return View(features, step, geometry.width, geometry.color)


def _texture(level: int, lines: bool) -> View:
    """The log energy of some filters at four scales from ``level``, pooled around each place.

    A patch that is too smooth has a high density. Here it is as far out as one that is too rough.
    ``lines`` takes dark lines and bright ones apart, in four directions: a crack is not a glint.
    Else it is the *grain*: three second differences, and how their energy changes down and across,
    since a surface may have several sound grains, and yet no sound border between two of them.
    """
    last = level + _OCTAVES - 1

    def features(surface: Surface) -> Features:
        if min(surface.grey[last].shape) < 3:
            return _NOTHING
        valid, octaves = surface.inside[last], []
        for octave in range(level, last + 1):
            sums = _energy_sums(surface, octave, last, lines)
            count, *totals = np.ones(valid.size, np.float32) @ sums.reshape(valid.size, -1)
            pooled = blur(sums)
            valid = valid & (pooled[:, :, 0] > 0.1 * 4 ** (last - octave))
            means = pooled[:, :, 1:] / np.maximum(pooled[:, :, :1], 1e-9)
            means += _POOL_FLOOR / max(count, 1) * np.array(totals) + 1e-14
            octaves.append(np.log(means, out=means))
        (height, width), table = valid.shape, np.dstack(octaves).reshape(valid.size, -1)

        def rows(i: np.ndarray, j: np.ndarray) -> np.ndarray:
            def near(down: int, across: int) -> np.ndarray:
                """The energies two places away, or else here, if those are not known."""
                there = (i + down).clip(0, height - 1) * width + (j + across).clip(0, width - 1)
                return table.take(np.where(valid.ravel()[there], there, i * width + j), axis=0)

            changes = [] if lines else [near(2, 0) - near(-2, 0), near(0, 2) - near(0, -2)]
            return np.hstack([table.take(i * width + j, axis=0), *changes])

        return valid, rows

    return View(features, 2**last, (8 if lines else 3 * 3) * _OCTAVES)


def _roughness(floor: float, fills_edges: bool) -> View:
    """The log energy of the finest detail in each cell alone, which a small blank spot lacks.

    It levels off above the picture's mean, since what is too rough is for the other views, and
    below ``floor`` times that mean. At an edge, so few pixels count that they can be flat by
    chance, and ``fills_edges`` takes the rest as usual.
    """

    def features(surface: Surface) -> Features:
        valid, logs = surface.cells, []
        for level in (0, 1):
            count, across, down, mixed = np.moveaxis(_energy_sums(surface, level, 2, False), 2, 0)
            energy = (across + down + mixed) / np.maximum(count, 1)
            valid = valid & (count > 0)
            usual = float(energy.sum(where=valid)) / max(int(valid.sum()), 1) + 1e-11
            if fills_edges:
                energy += (1 - count / (CELL >> level) ** 2) * (usual - energy)
            energy[surface.grey[2] > surface.highlight] = usual  # Clipping blanks are no flaw.
            logs.append(np.log(energy * usual / (energy + usual) + floor * usual))
        table = np.dstack(logs).reshape(-1, 2)
        return valid, lambda i, j: table.take(i * valid.shape[1] + j, axis=0)

    return View(features, CELL, 2)


def blur(values: np.ndarray) -> np.ndarray:
    """A Gaussian of deviation 1 along the first two of three axes, with zeros beyond the edges."""
    down = ndimage.correlate1d(values, _TAPS, axis=0, mode="constant")
    return ndimage.correlate1d(down, _TAPS, axis=1, mode="constant")


def _energy_sums(surface: Surface, level: int, grid: int, lines: bool) -> np.ndarray:
    """For each pixel of the level ``grid``: how many of ``level`` count, then their energies."""
    seen = eroded(surface.inside[level], 3)
    return energy_sums(surface.grey[level], seen, lines, 2 ** (grid - level))


# Saved detectors hold these names. A view whose rows change needs a new one.
TRAINED = {
    "patches_1": _patches(0, Geometry(6)),
    "patches_4": _patches(2, Geometry(5)),
    "patches_16": _patches(4, Geometry(5)),
    "colour_4": _patches(2, Geometry(2, color=True)),
    "colour_16": _patches(4, Geometry(3, color=True)),
    "grain_1": _texture(0, lines=False),
    "grain_2": _texture(1, lines=False),
    "grain_4": _texture(2, lines=False),
    "roughness_2": _roughness(0.3, fills_edges=True),
    "lines_2": _texture(1, lines=True),
}
VIEWS = TRAINED | {"roughness": _roughness(0.002, fills_edges=False)}  # as in format 2
