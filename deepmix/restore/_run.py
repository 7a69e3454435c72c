"""What the three jobs share: a stack is split into tiles and planes, and each is solved."""

from collections.abc import Callable
from typing import Any

import numpy as np

from deepmix._checks import check_jobs
from deepmix._threads import single_threaded_blas, thread_map
from deepmix.patches import PatchDensity
from deepmix.restore._estimates import plane_noises
from deepmix.restore._inputs import Original
from deepmix.restore._noise.spectrum import Spectrum
from deepmix.restore._planes import Planes
from deepmix.restore._prior import prepare
from deepmix.restore._problems.solver import InverseProblem, solve
from deepmix.restore._sweep import Sweeper
from deepmix.restore._tiles import MARGIN, Place, Tile, restore_tiles

# From some planes of a tile, their noise, their place and the prior's contrast, it gives the
# problem to solve, or None to leave them as they are.
Pose = Callable[[np.ndarray, Spectrum, Place, float], InverseProblem | None]


@single_threaded_blas()
def run(
    original: Original,
    pose: Pose,
    sigma: Any,
    density: PatchDensity | None,
    n_jobs: int | None,
    title: str | None,
    blur: np.ndarray | None = None,
) -> np.ndarray:
    """The restored channels. A ``title`` shows a progress bar."""
    check_jobs(n_jobs)
    prior = prepare(density, color=original.pixels.shape[3] == 3)
    original.check(prior.geometry.size)
    noises, contrast = plane_noises(original, sigma, blur), prior.bases.contrast

    def planes_of(index: int) -> Planes:
        noise = noises[index] if blur is None else noises[index]._even()  # A blur is linear.
        blocks = original.blocks(slice(index, index + 1))
        return Planes.of(blocks, noise, prior, original.stack.bounded)

    each = list(thread_map(planes_of, range(len(noises)), n_jobs))

    def restore(tile: Tile) -> np.ndarray:
        given = np.divide(original.pixels[tile.place], original.white, dtype=np.float64)
        planes, sweeper = each[tile.place[0]], Sweeper(prior, tile.rng, tile.n_jobs)
        values, share, changed = planes.split(given), 1 / len(planes.groups), False
        for group, spectrum in planes.groups:
            if problem := pose(values[:, :, group].copy(), spectrum, tile.place, contrast):
                values[:, :, group] = solve(problem, sweeper, lambda x: tile.advance(share * x))
                changed = True
            else:
                tile.advance(share)
        return planes.join(values) if changed else given

    single = original.stack.values.dtype.kind == "f" and original.stack.values.itemsize <= 4
    out = np.zeros(original.pixels.shape, np.float32 if single else np.float64)
    margin = max(MARGIN, 2 * prior.geometry.size) + (0 if blur is None else max(blur.shape))
    restore_tiles(restore, out, margin, n_jobs, title)
    return out
