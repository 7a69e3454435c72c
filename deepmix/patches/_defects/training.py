"""Fitting the views' densities, and scoring sound pictures that they were not fitted to."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from deepmix._threads import count_threads, thread_map
from deepmix.mixture import GaussianMixture
from deepmix.patches._defects.scoring import baseline, combine, loss_map
from deepmix.patches._defects.surface import CELL, Source, Surface
from deepmix.patches._defects.verdict import suspects_among
from deepmix.patches._defects.views import TRAINED, View

FOLDS = 3  # Each costs one more fit of every view.
_GLARING = 5  # times the highest sound score
_COMPONENTS = 24  # of a view, at most, which bounds the time of a map
_ROWS = 45_000  # of each view
_ROWS_A_SECOND = 1000  # of each view, that one core fits in every fold
_ROWS_A_COLUMN, _PLACES_A_COLUMN = 30, 60  # that a component needs. Neighbouring places overlap.
_FLOOR = 1e-3  # of a typical row's variance, added to every component's
_GAINS, _BRIGHTER = (1.1, 1.35), 0.5  # of longer exposures, and their rows beside the true ones
# When each pass over the pictures stops. Without a time limit: after so many pixels, and no fewer
# than so many pictures. With one: at this share of it.
_SAMPLED = 32e6
_PASSES = {"reading": (_SAMPLED, 2 * FOLDS, 0.25), "calibrating": (200e6, 20, 0.8)}

Folds = dict[str, list[GaussianMixture]]  # by the name of the view, a density without each fold


class Fit(NamedTuple):
    densities: dict[str, GaussianMixture]  # by the name of the view
    baselines: np.ndarray
    held_out: np.ndarray  # the scores of the pictures that are taken as sound
    suspects: dict[int, float]  # the scores of the others, by their places among the sources
    sizes: set[tuple[int, ...]]


class _Seen(NamedTuple):
    """What a pass keeps of a picture."""

    values: dict[str, np.ndarray]  # by the name of the view: a sample of rows, or all the losses
    cells: np.ndarray
    shape: tuple[int, ...]  # of the whole picture's pixels


class Training:
    """Pictures are dealt at random into folds, and each is scored by the other folds' densities.

    A picture that scores far above the rest is a suspect, and the final densities do not see it.
    Pictures are read as they are needed, so memory does not hold them all.
    """

    def __init__(
        self, rng: np.random.Generator, max_time: float | None, n_jobs: int | None, verbose: int
    ) -> None:
        self.rng, self.max_time, self.n_jobs, self.verbose = rng, max_time, n_jobs, verbose
        self.began = time.perf_counter()
        self.n_rows = _ROWS
        if max_time is not None:
            rows = max_time * count_threads(n_jobs) * _ROWS_A_SECOND
            self.n_rows = int(np.clip(rows, _ROWS / 60, _ROWS))

    def run(self, sources: Sequence[Source], find_suspects: bool) -> Fit:
        order = self.rng.permutation(len(sources))
        sources = [sources[i] for i in order]
        samples = self._sample(sources)
        glaring = np.zeros(len(sources), bool)
        folds = self._fit_folds(samples, glaring)
        held = self._hold_out(sources, folds)
        scores = self._scores(held, glaring)
        odd = suspects_among(scores) & find_suspects
        glaring = odd & (scores > _GLARING * scores[~odd].max())
        # A glaring flaw widens the baselines and teaches two folds, so it may hide fainter ones.
        if glaring.any():
            if self.max_time is None:
                folds = self._fit_folds(samples, glaring)
                held = self._hold_out(sources, folds)
            scores = self._scores(held, glaring)
            odd = glaring | suspects_among(scores)
        suspects = np.flatnonzero(odd)  # A time limit may leave sampled pictures unjudged.
        kept = [each for i, each in enumerate(samples) if i not in suspects]
        rows = [np.vstack([each.values[name] for each in kept]) for name in folds]
        final = self._fit([clone(of_view[0]) for of_view in folds.values()], rows)
        return Fit(
            densities=dict(zip(folds, final, strict=True)),
            baselines=_baselines([held[i] for i in np.flatnonzero(~glaring)]),
            held_out=scores[~odd],
            suspects=dict(sorted((int(order[i]), float(scores[i])) for i in suspects)),
            sizes={held[i].shape[:2] for i in np.flatnonzero(~odd)},
        )

    def _hold_out(self, sources: Sequence[Source], folds: Folds) -> list[_Seen]:
        def losses(index: int, surface: Surface) -> dict[str, np.ndarray]:
            fold = index % FOLDS
            return {name: loss_map(TRAINED[name], folds[name][fold], surface) for name in folds}

        return self._read(losses, sources, "calibrating")

    def _scores(self, held: list[_Seen], odd: np.ndarray) -> np.ndarray:
        """Each picture's score, against the baselines of the other folds' sound pictures."""

        def without(fold: int) -> np.ndarray:
            return _baselines([x for i, x in enumerate(held) if i % FOLDS != fold and not odd[i]])

        baselines = list(thread_map(without, range(FOLDS), self.n_jobs))
        maps = (combine(x.values, baselines[i % FOLDS], x.cells) for i, x in enumerate(held))
        return np.array([each.max() for each in maps], float)

    def _sample(self, sources: Sequence[Source]) -> list[_Seen]:
        seeds = self.rng.integers(2**31, size=len(sources))

        def sample(index: int, surface: Surface) -> dict[str, np.ndarray]:
            rng = np.random.default_rng(seeds[index])
            wanted = self.n_rows * max(1 / len(sources), surface.grey[0].size / _SAMPLED)
            parts = [(surface, wanted)]
            # Clipping is the one effect of exposure that the log leaves, so it is learned.
            if brighter := surface.overexposed(rng.uniform(*_GAINS)):
                parts.append((brighter, wanted * _BRIGHTER))
            rows = {
                name: np.vstack([_draw(view, part, math.ceil(n), rng) for part, n in parts])
                for name, view in TRAINED.items()
            }
            surface.check_seen(any(map(len, rows.values())))
            return rows

        return self._read(sample, sources, "reading")

    def _fit_folds(self, samples: list[_Seen], odd: np.ndarray) -> Folds:
        """For each view that the pictures can fill, a density without each fold."""
        colour = any(len(sample.shape) == 3 for sample in samples)
        dealt = [(i % FOLDS, each) for i, each in enumerate(samples) if not odd[i]]
        names, mixtures, tables = [], [], []
        for name, view in TRAINED.items():
            *parts, whole = (
                np.vstack([each.values[name] for own, each in dealt if own != fold])
                for fold in range(FOLDS + 1)
            )
            places = sum(_interior_places(view, each.cells) for each in samples) * (1 - 1 / FOLDS)
            room = min(places / _PLACES_A_COLUMN, len(whole) / _ROWS_A_COLUMN) / view.width
            enough = places > 8 * view.width and min(map(len, parts)) > 2 * view.width
            if enough and (colour or not view.color):
                size = int(np.clip(room, 1, min(_COMPONENTS, 2 * view.width)))
                names.append(name)
                mixtures += [_mixture(size, whole, self.rng) for _ in parts]
                tables += parts
        if not names:
            raise ValueError("The pictures are too small to learn from. Give more, or larger ones.")
        fitted = self._fit(mixtures, tables)
        return {name: fitted[FOLDS * i : FOLDS * (i + 1)] for i, name in enumerate(names)}

    def _fit(self, mixtures: list[GaussianMixture], tables: list[np.ndarray]) -> list[Any]:
        fitted = thread_map(lambda i: mixtures[i].fit(tables[i]), range(len(tables)), self.n_jobs)
        with warnings.catch_warnings():
            # A component for a rare or flat patch rests on the floor, which is there for that.
            # The held-out baseline measures the result, and the advice is not for a user to take.
            warnings.simplefilter("ignore", ConvergenceWarning)
            return list(tqdm(fitted, "fitting", len(tables), disable=not self.verbose))

    def _read(self, job: Callable[..., Any], sources: Sequence[Source], title: str) -> list[_Seen]:
        """The job's values for each picture, within the limits of that pass."""

        def read(index: int) -> tuple[_Seen, int]:
            surface = Surface(*sources[index])
            seen = _Seen(job(index, surface), surface.cells, surface.picture.pixels.shape)
            return seen, surface.grey[0].size

        (pixels, pictures, share), kept = _PASSES[title], []
        with closing(thread_map(read, range(len(sources)), self.n_jobs)) as results:
            for seen, n_pixels in tqdm(results, title, len(sources), disable=not self.verbose):
                kept.append(seen)
                pixels -= n_pixels
                if self.max_time is None:
                    enough = pixels <= 0 and len(kept) >= pictures
                else:
                    late = time.perf_counter() - self.began > share * self.max_time
                    enough = late and len(kept) >= 2 * FOLDS
                if enough:
                    break
        return kept


def _baselines(held: list[_Seen]) -> np.ndarray:
    return np.stack([baseline([each.values[name] for each in held]) for name in held[0].values])


def _draw(view: View, surface: Surface, n: int, rng: np.random.Generator) -> np.ndarray:
    """The rows of up to ``n`` different places."""
    valid, rows = view.features(surface)
    places = np.flatnonzero(valid)
    if not len(places):
        return np.empty((0, view.width), np.float32)
    chosen = rng.choice(places, min(n, len(places)), replace=False)
    return rows(*np.unravel_index(chosen, valid.shape))


def _interior_places(view: View, cells: np.ndarray) -> float:
    """About how many places of a view lie clear of the edges."""
    height, width = (max(CELL * side // view.step - 4, 0) for side in cells.shape)
    return float(height * width * cells.mean())


def _mixture(size: int, rows: np.ndarray, rng: np.random.Generator) -> GaussianMixture:
    spreads = np.square(rows - np.median(rows, axis=0)).mean(axis=1, dtype=np.float64)
    typical = np.median(spreads[spreads > 1e-12]) if (spreads > 1e-12).any() else 1e-4
    return GaussianMixture(
        size,
        init_params="k-means++",
        tol=0.1,
        reg_covar=float(_FLOOR * typical),
        max_iter=500,
        random_state=int(rng.integers(2**31)),
        n_jobs=1,
    )
