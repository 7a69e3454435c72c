"""What the three jobs share: a stack is split into tiles and planes, and each is solved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from deepmix._threads import single_threaded_blas
from deepmix.patches import PatchDensity
from deepmix.restore._inputs import Source
from deepmix.restore._noise import Blocks, Noise, Spectrum
from deepmix.restore._planes import Planes
from deepmix.restore._prior import Prior, prepare
from deepmix.restore._solver import Problem, solve
from deepmix.restore._sweep import Sweeper
from deepmix.restore._tiles import MARGIN, Place, Tile, restore_tiles

# It gives the problem for some planes of a tile, or None to leave them as they are.
Pose = Callable[[np.ndarray, Spectrum, Place], Problem | None]


@dataclass(frozen=True)
class Job:
    source: Source
    pixels: np.ndarray  # what the solver starts from
    white: float
    prior: Prior
    n_jobs: int | None
    title: str | None  # of the progress bar

    @classmethod
    @single_threaded_blas()
    def of(
        cls,
        title: str,
        source: Source,
        prior: PatchDensity | None,
        n_jobs: int | None,
        verbose: int,
        missing: np.ndarray | None = None,
    ) -> "Job":
        if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
            raise ValueError(f"n_jobs must be None or an integer other than 0; got {n_jobs!r}.")
        ready = prepare(prior, color=source.pixels.shape[3] == 3)
        source.check(ready.geometry.size, missing)
        white = source.stack.white
        return cls(source, source.pixels, white, ready, n_jobs, title if verbose else None)

    @property
    def contrast(self) -> float:
        return self.prior.bases.contrast

    def starting_from(self, guess: np.ndarray) -> "Job":
        return replace(self, pixels=guess, white=1.0)

    @single_threaded_blas()
    def run(self, pose: Pose, noise: Noise | float, reach: int = 0) -> np.ndarray:
        """``reach`` is how far one pixel's observation depends on others."""
        blocks = Blocks.of(self.pixels, self.white)
        planes = Planes.of(blocks, noise, self.prior, self.source.stack.bounded)
        del blocks
        n_groups = len(planes.groups)

        def restore(tile: Tile) -> np.ndarray:
            given = np.divide(self.pixels[tile.place], self.white, dtype=np.float64)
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

        out = self.source.blank()
        margin = max(MARGIN, 2 * self.prior.geometry.size) + reach
        restore_tiles(restore, out, margin, self.n_jobs, self.title)
        return out
