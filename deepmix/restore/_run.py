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
from deepmix.restore._sweep import Sweeper
from deepmix.restore._tiles import restore_tiles

# From some planes of a tile and their noise, it gives them restored, or else None.
Solver = Callable[[np.ndarray, Spectrum, Sweeper], np.ndarray | None]


@single_threaded_blas()
def run(
    original: Original,
    solve: Solver,
    sigma: Any,
    density: PatchDensity | None,
    n_jobs: int | None,
    verbose: int,
    title: str,
    blur: np.ndarray | None = None,
) -> np.ndarray:
    check_jobs(n_jobs)
    prior = prepare(density, color=original.pixels.shape[3] == 3)
    original.check(prior.geometry.size)
    noises = plane_noises(original, sigma, blur)

    def planes_of(index: int) -> Planes:
        noise = noises[index] if blur is None else noises[index]._even()  # A blur is linear.
        blocks = original.blocks(slice(index, index + 1))
        return Planes.of(blocks, noise, prior, original.stack.bounded)

    each = list(thread_map(planes_of, range(len(noises)), n_jobs))

    def restore(sweeper: Sweeper) -> np.ndarray:
        given = np.divide(original.pixels[sweeper.place], original.white, dtype=np.float64)
        planes, changed = each[sweeper.place[0]], False
        values = planes.split(given)
        for group, spectrum in planes.groups:
            if (result := solve(values[:, :, group].copy(), spectrum, sweeper)) is None:
                sweeper.advance(1)
            else:
                values[:, :, group], changed = result, True
        return planes.join(values) if changed else given

    single = original.stack.values.dtype.kind == "f" and original.stack.values.itemsize <= 4
    out = np.zeros(original.pixels.shape, np.float32 if single else np.float64)
    reach = 0 if blur is None else max(blur.shape)
    restore_tiles(restore, out, prior, reach, n_jobs, title if verbose else None)
    return original.result(out)
