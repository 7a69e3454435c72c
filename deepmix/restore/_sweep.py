"""One pass of the prior over a picture: filter overlapping patches, and average them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deepmix._threads import thread_map
from deepmix.patches.internal import Geometry
from deepmix.restore._components import Components
from deepmix.restore._prior import Prior
from deepmix.restore._search import Sketch, augmented

_CHUNK_VALUES = 5 * 2**16
# Components are chosen as if under this share of the noise, so that faint texture survives.
_DARING = 0.91


class Step(NamedTuple):
    noise: float  # the deviation that the prior is told to remove
    stride: int
    slack: float = 0.0  # the deviation by which the observations may then move its estimate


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


def chunks(corners: np.ndarray, geometry: Geometry) -> list[np.ndarray]:
    """Equal parts, which do not depend on the number of threads, and share out well among them."""
    count = -(-corners.shape[1] * geometry.n_values // _CHUNK_VALUES)
    return np.array_split(corners, count + count % 2 if count > 1 else 1, axis=1)


@dataclass(frozen=True)
class Sweeper:
    prior: Prior
    rng: np.random.Generator
    n_jobs: int
    own: Sketch | None = None  # components that were learned from this picture
    wanted: np.ndarray | None = None  # for each corner, whether its patch matters

    def __call__(self, image: np.ndarray, step: Step) -> np.ndarray:
        """The estimate of a picture ``(height, width, channels)`` under white noise."""
        geometry, tree, own = self.prior.geometry, self.prior.tree, self.own
        image = np.ascontiguousarray(image, np.float32)
        corners = jittered_corners(image.shape, geometry.size, step.stride, self.rng)
        if self.wanted is not None:
            corners = corners[:, self.wanted[corners[0], corners[1]]]
        line = image[0].size
        offsets = np.add.outer(
            np.arange(geometry.size) * line, np.arange(geometry.size * geometry.channels)
        ).ravel()
        choosing = _DARING * step.noise
        tables, general = tree.tables(choosing), _Filter(self.prior.components, step.noise, offsets)
        if own is not None:
            own_table, special = own.table(choosing), _Filter(own.components, step.noise, offsets)

        def band(part: np.ndarray) -> tuple[int, np.ndarray]:
            first, last = part[0].min(), part[0].max() + geometry.size
            values, rows = image[first:last].ravel(), rows_at(image, part, geometry)
            places = (part[0] - first) * line + part[1] * geometry.channels
            sums = np.zeros((len(values), 2), np.float32)
            chosen, best = tree.search(rows, tables)
            if own is not None:
                scores = own.scores(rows, own_table)
                won = scores.max(axis=0) > best
                special.add(values, places[won], scores[:, won].argmax(axis=0), sums)
                places, chosen = places[~won], chosen[~won]
            general.add(values, places, chosen, sums)
            return first * line, sums

        total = np.zeros((image.size, 2), np.float32)
        for start, sums in thread_map(band, chunks(corners, geometry), self.n_jobs):
            total[start : start + len(sums)] += sums
        estimate = image.flatten()
        np.divide(total[:, 0], total[:, 1], out=estimate, where=total[:, 1] > 0)
        return estimate.reshape(image.shape)


class _Filter:
    def __init__(self, components: Components, noise: float, offsets: np.ndarray) -> None:
        variances = components.noisy(noise)
        constants = np.log(components.weights) - 0.5 * np.log(variances).sum(axis=2)
        self.arguments = (
            np.ascontiguousarray(offsets[components.orders]),
            components.axes,
            components.means,
            1 / variances,
            np.ascontiguousarray(constants, np.float32),
            np.float32(noise**2),
        )

    def add(
        self, values: np.ndarray, places: np.ndarray, chosen: np.ndarray, sums: np.ndarray
    ) -> None:
        from deepmix.restore._kernels import add_estimates

        order = np.argsort(chosen, kind="stable")  # A path's axes then stay in the cache.
        add_estimates(values, places[order], chosen[order], *self.arguments, sums)
