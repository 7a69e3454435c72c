"""One pass of the prior over a picture: filter overlapping patches, and average them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepmix._threads import thread_map
from deepmix.patches.internal import Geometry
from deepmix.restore._prior import PatchPrior
from deepmix.restore._search import FlatTail, augmented
from deepmix.restore._wiener import WienerFilter

_CHUNK_VALUES = 5 * 2**16  # in the patches that a thread holds, which bounds the memory
# Components are chosen as if under this share of the noise, so that faint texture survives.
# It gains 0.03 dB on BSD68.
_SELECTION_NOISE = 0.91

Place = tuple[int, slice, slice]  # a plane of the stack, and rows and columns in it


class Step(NamedTuple):
    noise: float  # the deviation that the prior is told to remove
    stride: int


def jittered_corners(
    shape: tuple[int, ...], size: int, stride: int, rng: np.random.Generator
) -> np.ndarray:
    """The corners ``(2, n)`` of patches that cover every pixel: one at random in each grid cell.

    A regular grid would leave its pattern in the picture. The cells hang over the edges, and a
    patch that falls outside is moved in, so the border is covered about as often as the middle.
    """
    stride = max(1, min(stride, size // 2))
    lasts = np.array(shape[:2]) - size
    starts = [np.arange(1 - stride - rng.integers(stride), last + stride, stride) for last in lasts]
    corners = np.array(np.meshgrid(*starts, indexing="ij")).reshape(2, -1)
    return np.clip(corners + rng.integers(stride, size=corners.shape), 0, lasts[:, None])


def rows_at(image: np.ndarray, corners: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The patches of a picture ``(height, width, channels)``, ready to be scored."""
    windows = geometry.windows(image if geometry.color else image[:, :, 0])
    return augmented(windows[corners[0], corners[1]].reshape(-1, geometry.n_values))


def _chunks(corners: np.ndarray, geometry: Geometry) -> list[np.ndarray]:
    """Equal parts, which do not depend on the number of threads, and share out well among them."""
    count = math.ceil(corners.shape[1] * geometry.n_values / _CHUNK_VALUES)
    if count <= 1:
        return [corners]
    return np.array_split(corners, count + count % 2, axis=1)


@dataclass(frozen=True)
class Sweeper:
    prior: PatchPrior
    rng: np.random.Generator
    n_jobs: int
    place: Place = (0, slice(None), slice(None))  # of the tile that it serves
    advance: Callable[[float], None] = lambda share: None  # is told of the work that is done
    adapted: FlatTail | None = None  # components that were learned from this picture
    wanted: np.ndarray | None = None  # for each corner, whether its patch matters

    def follow(self, steps: list[Step]) -> Iterator[Step]:
        """The steps, whose shares of the work are told as each ends."""
        work = sum(step.stride**-2 for step in steps)
        for step in steps:
            yield step
            self.advance(step.stride**-2 / work)

    def __call__(self, image: np.ndarray, step: Step) -> np.ndarray:
        """The estimate of a picture ``(height, width, channels)`` under white noise."""
        geometry, tree, adapted = self.prior.geometry, self.prior.tree, self.adapted
        image = np.ascontiguousarray(image, np.float32)
        corners = jittered_corners(image.shape, geometry.size, step.stride, self.rng)
        if self.wanted is not None:
            corners = corners[:, self.wanted[corners[0], corners[1]]]
        pitch, lines = image[0].size, np.arange(geometry.size)
        offsets = np.add.outer(pitch * lines, np.arange(geometry.size * geometry.channels)).ravel()
        coefficients = tree.coefficients(_SELECTION_NOISE * step.noise)
        prior_filter = WienerFilter(self.prior.bases, step.noise, offsets)
        if adapted is not None:
            adapted_coefficients = adapted.coefficients(_SELECTION_NOISE * step.noise)
            adapted_filter = WienerFilter(adapted.bases, step.noise, offsets)

        def filter_band(chunk: np.ndarray) -> tuple[int, np.ndarray]:
            """Where the lines under these patches start, and the sums for their pixels."""
            top, bottom = chunk[0].min(), chunk[0].max() + geometry.size
            values = image[top:bottom].ravel()
            starts = (chunk[0] - top) * pitch + chunk[1] * geometry.channels
            sums = np.zeros((len(values), 2), np.float32)
            rows = rows_at(image, chunk, geometry)
            components, best = tree.search(rows, coefficients)
            if adapted is not None:
                scores = adapted.scores(rows, adapted_coefficients)
                won = scores.max(axis=0) > best
                winners = scores[:, won].argmax(axis=0)
                adapted_filter.add_estimates(values, starts[won], winners, sums)
                starts, components = starts[~won], components[~won]
            prior_filter.add_estimates(values, starts, components, sums)
            return top * pitch, sums

        total = np.zeros((image.size, 2), np.float32)
        for start, sums in thread_map(filter_band, _chunks(corners, geometry), self.n_jobs):
            total[start : start + len(sums)] += sums
        estimate = image.flatten()
        np.divide(total[:, 0], total[:, 1], out=estimate, where=total[:, 1] > 0)
        return estimate.reshape(image.shape)
