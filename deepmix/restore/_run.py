"""What the three jobs share: a stack is split into tiles and planes, and each is solved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from deepmix._threads import single_threaded_blas, thread_map
from deepmix.patches import PatchDensity
from deepmix.restore._inputs import Original
from deepmix.restore._noise import Noise, Spectrum
from deepmix.restore._planes import Planes
from deepmix.restore._prior import PatchPrior, prepare
from deepmix.restore._problems.solver import InverseProblem, solve
from deepmix.restore._sweep import Sweeper
from deepmix.restore._tiles import MARGIN, Place, Tile, restore_tiles

# It gives the problem for some planes of a tile, or None to leave them as they are.
Pose = Callable[[np.ndarray, Spectrum, Place], InverseProblem | None]


@dataclass(frozen=True)
class Restoration:
    original: Original
    prior: PatchPrior
    n_jobs: int | None
    title: str | None  # of the progress bar

    @classmethod
    @single_threaded_blas()
    def of(
        cls,
        title: str,
        original: Original,
        prior: PatchDensity | None,
        n_jobs: int | None,
        verbose: int,
    ) -> "Restoration":
        if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
            raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
        ready = prepare(prior, color=original.pixels.shape[3] == 3)
        original.check(ready.geometry.size)
        return cls(original, ready, n_jobs, title if verbose else None)

    @property
    def contrast(self) -> float:
        return self.prior.bases.contrast

    @single_threaded_blas()
    def run(self, pose: Pose, noises: Sequence[Noise], reach: int = 0) -> np.ndarray:
        """Each picture of the stack has its noise, and is restored as it would be alone.

        ``reach`` is how far one pixel's observation depends on others.
        """
        original = self.original

        def planes_of(index: int) -> Planes:
            blocks = original.blocks(slice(index, index + 1))
            return Planes.of(blocks, noises[index], self.prior, original.stack.bounded)

        each = list(thread_map(planes_of, range(len(noises)), self.n_jobs))

        def restore(tile: Tile) -> np.ndarray:
            given = np.divide(original.pixels[tile.place], original.white, dtype=np.float64)
            planes = each[tile.place[0]]
            n_groups = len(planes.groups)
            values = planes.split(given)
            problems = [
                pose(values[:, :, group].copy(), spectrum, tile.place)
                for group, spectrum in planes.groups
            ]
            if not any(problems):
                tile.advance(1)
                return given
            sweeper = Sweeper(self.prior, tile.rng, tile.n_jobs)
            for group, _ in planes.groups:
                if problem := problems.pop(0):
                    values[:, :, group] = solve(
                        problem, sweeper, lambda share: tile.advance(share / n_groups)
                    )
                else:
                    tile.advance(1 / n_groups)
            return planes.join(values)

        out = original.blank()
        margin = max(MARGIN, 2 * self.prior.geometry.size) + reach
        restore_tiles(restore, out, margin, self.n_jobs, self.title)
        return out
