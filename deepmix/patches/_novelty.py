"""How far the mean description of a picture, or of a window, lies from those of training."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, pairwise, product
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import linalg, ndimage
from sklearn.covariance import ledoit_wolf

from deepmix._state import Fields, check_floats, require
from deepmix.patches._levels import Levels
from deepmix.patches._usage import Describer, spread_patches

WINDOW = 48  # pixels a side, of the windows that the metric is fitted to
_ENOUGH, _LEAST = 20, 8  # pictures or tiles
_HELD_OUT = 8  # One in so many is held out, and at most so many.
_FOLDS = 10  # so that each distance is judged by a metric of nine tenths of the rest
_USAGE_WEIGHT = 0.2  # beside the misfits. Usage varies much with what a picture shows.
_MAX_CELLS = 32  # a side, of the largest windows that are calibrated
_MARKS = np.linspace(0, 1, 17)  # shares of the highest score that a sample can measure
_STRIPE = 2**11  # patches of a map that a thread takes, at least

Mapper = Callable[[Any, Any], Any]  # as `map`, on threads


class Split(NamedTuple):
    training: Levels
    pictures: list[np.ndarray]  # with no copies
    tiles: list[np.ndarray]  # of those. Where they are many, each is one tile.
    held_out: np.ndarray  # places among the tiles; none, if those are too few


def split(levels: Levels, rng: np.random.Generator) -> Split:
    """Keep a few tiles, and all copies of them, from the density."""
    size, keys = levels.geometry.size, [joblib.hash(image) for image in levels.images]
    distinct = dict(zip(keys, levels.images, strict=True))
    narrowest = min(min(image.shape[:2]) for image in levels.images)
    n_cuts = max(min(math.ceil(math.sqrt(_ENOUGH / len(distinct))), narrowest // (2 * size)), 1)
    tiles = {}
    for key, image in distinct.items():
        cuts = (np.linspace(0, side - size + 1, n_cuts + 1, dtype=int) for side in image.shape[:2])
        for index, ((top, bottom), (left, right)) in enumerate(product(*map(pairwise, cuts))):
            tiles[key, index] = image[top : bottom + size - 1, left : right + size - 1]
    held_out = rng.choice(len(tiles), min(len(tiles) // _HELD_OUT, _HELD_OUT), replace=False)
    hidden = {list(tiles)[place] for place in held_out}
    seen = [tiles[name] for name in product(keys, range(n_cuts**2)) if name not in hidden]
    return Split(replace(levels, images=seen), [*distinct.values()], [*tiles.values()], held_out)


class Novelty(NamedTuple):
    """The calibration. Each array's first entry is for whole pictures, and the rest for windows.

    A window is a square of *cells*, which are patches `_stride` pixels apart.
    """

    centres: np.ndarray  # (2, d)
    whitenings: np.ndarray  # (2, d, d)
    marks: np.ndarray  # (1 + n_sizes, 17): log-distances at the scores ``depth * _MARKS``
    depths: np.ndarray  # (1 + n_sizes,)
    area: float  # of a typical picture or tile

    @classmethod
    def of(cls, fields: Fields) -> "Novelty":
        """From a saved mapping, which is checked."""
        names = set(cls._fields)
        require(isinstance(fields, dict) and set(fields) == names, f"novelty needs {sorted(names)}")
        d, n = np.size(fields["centres"]) // 2, max(np.size(fields["depths"]), 2)
        for name, shape in zip(cls._fields, [(2, d), (2, d, d), (n, len(_MARKS))], strict=False):
            check_floats(fields[name], name, shape)
        check_floats(fields["depths"], "depths", (n,), least=0.1)
        check_floats(np.array(fields["area"]), "area", (), least=1)
        require((np.diff(fields["marks"]) > 0).all(), "marks must be in rising order")
        return cls(**fields)

    def of_picture(self, describer: Describer, means: np.ndarray, area: int) -> float:
        """A picture that is far smaller than those of training is judged as a window."""
        n_cells = _count_cells(math.sqrt(area), describer.geometry.size)
        small = 2 * area < self.area and n_cells < 2 * len(self.depths)
        return float(self._scores(describer.summarise(means), n_cells if small else 0))

    def map(self, describer: Describer, image: Any, window: int, seed: int, run: Mapper) -> Any:
        """The score of the window around each pixel, between and beyond those on the grid."""
        size, stride = describer.geometry.size, _stride(describer.geometry.size)
        patches = describer.geometry.windows(image, stride)
        n_cells = min(_count_cells(window, size), *patches.shape[:2])
        step = 1 + _STRIPE // patches.shape[1]

        def describe(top: int) -> np.ndarray:
            return describer.describe(patches[top : top + step], (seed, top))

        # The last lines of a summed-area table, since the whole could fill the memory.
        table: deque[Any] = deque([0.0], maxlen=n_cells + 1)
        scores = []
        for line in chain.from_iterable(run(describe, range(0, len(patches), step))):
            table.append(table[-1] + np.insert(line, 0, 0, axis=0).cumsum(axis=0, dtype=float))
            if len(table) > n_cells:
                sums = table[-1] - table[0]
                means = (sums[n_cells:] - sums[:-n_cells]) / n_cells**2
                scores.append(self._scores(describer.summarise(means), n_cells))
        offset = -((n_cells - 1) * stride + size - 1) / 2 / stride
        between = {"output_shape": image.shape[:2], "order": 1, "mode": "nearest"}
        return ndimage.affine_transform(np.array(scores), np.eye(2) / stride, offset, **between)

    def _scores(self, means: np.ndarray, n_cells: int) -> np.ndarray:
        """Past the marks, the share falls as a power of the distance, as over their upper half."""
        kind, row = min(n_cells, 1), min(n_cells, len(self.depths) - 1)
        logs = _log_distances(means, self.centres[kind], self.whitenings[kind])
        marks, depth = self.marks[row], self.depths[row]
        slope = 0.5 / max(marks[-1] - marks[len(marks) // 2], 0.1)
        return depth * (np.interp(logs, marks, _MARKS) + slope * np.maximum(logs - marks[-1], 0))


def calibrate_novelty(
    describer: Describer, split: Split, n_tiles: int, seed: int, run: Mapper
) -> Novelty | None:
    """On up to ``n_tiles`` tiles, and as much of the pictures in windows.

    A density fits what it has seen better than what is new. The held-out tiles measure that shift,
    and each description gets a *twin* that is shifted so, which stands for a new picture.
    """
    if not len(split.held_out):
        return None
    size, rng = describer.geometry.size, np.random.default_rng(seed)
    chosen = np.union1d(split.held_out, rng.permutation(len(split.tiles))[:n_tiles])
    tiles, held = [split.tiles[place] for place in chosen], np.isin(chosen, split.held_out)

    def mean(index: int) -> np.ndarray:
        # Each tile has its own noise, which is all that flat ones differ by.
        patches = spread_patches(tiles[index], size, seed)
        return describer.describe(patches, (seed, index)).mean(axis=0, dtype=float)

    means = describer.summarise(np.array(list(run(mean, range(len(tiles))))))
    shift = means[held].mean(axis=0) - means[~held].mean(axis=0)
    residuals = means - np.outer(held, shift) - means[~held].mean(axis=0)
    # As James and Stein do, keep only the share of the shift that chance does not explain.
    n_misfits, chance = describer.n_misfits, 1 / held.sum() + 1 / (~held).sum()
    found = np.square(shift[:n_misfits] @ _metric(residuals, n_misfits)[1][:n_misfits]).sum()
    share = 1 - chance / max(found, chance)
    means[held] -= share * shift

    def twins(values: np.ndarray) -> np.ndarray:
        errors = math.sqrt(chance) * rng.choice(residuals, len(values))  # of the measured shift
        return values + share * shift + errors

    count = min(len(split.pictures), n_tiles)
    pictures = [split.pictures[i * len(split.pictures) // count] for i in range(count)]
    side = round((_MAX_CELLS + 4) * math.sqrt(min(n_tiles, 4 * len(tiles)) / count))

    def crop(index: int) -> np.ndarray:
        """The summed-area table of the descriptions in a part of a picture."""
        patches = describer.geometry.windows(pictures[index], _stride(size))
        room = np.maximum(np.array(patches.shape[:2]) - side, 0) + 1
        top, left = np.random.default_rng((seed, index)).integers(room)
        inside = patches[top : top + side, left : left + side]
        cells = describer.describe(inside, (seed, index))
        return np.pad(cells.cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0), (0, 0)])

    grids = list(run(crop, range(count)))
    n_cells = sum(grid[1:, 1:, 0].size for grid in grids)
    typical = int(np.median([min(grid.shape[:2]) - 1 for grid in grids]))
    largest = max(min(_MAX_CELLS, typical, math.isqrt(n_cells // _LEAST)), 1)

    def windows(side: int) -> np.ndarray:
        step = 1 + side // 4 + math.isqrt(n_cells // 20_000)
        near, far = slice(0, -side, step), slice(side, None, step)
        sums = (x[far, far] - x[near, far] - x[far, near] + x[near, near] for x in grids)
        rows = np.vstack([each.reshape(-1, each.shape[2]) for each in sums])
        return describer.summarise(rows / side**2)

    # A metric takes a hundred windows that do not overlap, so few pictures give it small ones.
    usual = windows(min(_count_cells(WINDOW, size), largest, 1 + math.isqrt(n_cells // 100)))
    whole, *of_wholes = _folded(means, twins(means), n_misfits)
    part, *of_parts = _folded(usual, twins(usual), n_misfits)
    rows = [_marks(twins(means), of_wholes, len(means))]
    rows += [_marks(twins(windows(k)), of_parts, n_cells / k**2) for k in range(1, largest + 1)]
    area = float(np.median([tile.shape[0] * tile.shape[1] for tile in tiles]))
    centres, whitenings = map(np.array, zip(whole, part, strict=True))
    marks, depths = map(np.array, zip(*rows, strict=True))
    return Novelty(centres, whitenings, marks, depths, area)


def _folded(values: np.ndarray, twins: np.ndarray, n_misfits: int) -> list[Any]:
    """The metric of all descriptions, then one without each fold. Neighbours share a fold."""
    both, places = np.stack([values, twins]), np.arange(len(values))
    folds = [places[:0], *np.array_split(places, _FOLDS)]
    return [_metric(np.vstack(list(np.delete(both, fold, axis=1))), n_misfits) for fold in folds]


def _marks(values: np.ndarray, metrics: list[Any], n_independent: float) -> tuple[Any, float]:
    """A new distance passes the k-th highest of n with probability k / (n + 1)."""
    folds = zip(np.array_split(values, _FOLDS), metrics, strict=True)
    logs = np.concatenate([_log_distances(fold, *metric) for fold, metric in folds])
    depth = math.log(min(n_independent, len(logs)) + 1)
    marks = np.quantile(logs, 1 - np.exp(-depth * _MARKS), method="weibull")
    return marks + 1e-6 * _MARKS, depth


def _metric(values: np.ndarray, n_misfits: int) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a whitening. Misfits are few and move together, so they are shrunk little."""
    misfits, usage = np.split(values, [n_misfits], axis=1)
    plain, shrunk = np.cov(misfits.T), ledoit_wolf(usage)[0]
    blocks = [
        (plain + np.diag(1e-3 * plain.diagonal() + 1e-6)) * len(plain),
        (shrunk + 1e-4 * np.eye(len(shrunk))) * len(shrunk) / _USAGE_WEIGHT,
    ]
    return values.mean(axis=0), np.linalg.inv(linalg.cholesky(linalg.block_diag(*blocks)))


def _log_distances(values: np.ndarray, centre: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return np.log(np.square((values - centre) @ whitening).sum(axis=-1) + 1e-12)


def _stride(size: int) -> int:
    """It is odd, so that it keeps in step with no grid of blocks."""
    return max(size // 3 | 1, 3)


def _count_cells(window: float, size: int) -> int:
    return round((window - size) / _stride(size)) + 1
