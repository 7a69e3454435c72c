"""The scores of all patches of a picture, tile by tile, or of a sample of them."""

from typing import Any
from weakref import WeakKeyDictionary

import joblib
import numpy as np
from tqdm.auto import tqdm

from deepmix._threads import thread_map
from deepmix.mixture import DeepGaussianMixture
from deepmix.mixture.internal import BatchScorer, model_of
from deepmix.patches._levels import Levels

_TILE_VALUES = 2**23  # in the patches that a thread holds, which bounds the memory
_SCORED = 20_000  # Patches for the calibration, and for `score`.
# Each model's search, beside a digest of the parameters that it was built from.
_BEAMS: WeakKeyDictionary[Any, tuple[str, Any]] = WeakKeyDictionary()


def beam_of(estimator: Any) -> Any:
    """The `WideningBeam` of a Deep GMM, or else None. A subclass may have scores of its own."""
    if type(estimator).score_samples is not DeepGaussianMixture.score_samples:
        return None
    from deepmix._models.deep.searches.widening import WideningBeam

    layers = model_of(estimator)
    digest = joblib.hash(layers, "sha1")  # Processors compute it faster than the default.
    if _BEAMS.get(estimator, [None])[0] != digest:
        _BEAMS[estimator] = digest, WideningBeam(layers)
    return _BEAMS[estimator][1]


def quick_scorer(estimator: Any) -> BatchScorer | None:
    """The approximate search, where it saves time."""
    beam = beam_of(estimator)
    if beam is None or not beam.pays:
        return None
    n_rows = min(2**19 // estimator.n_features_in_, 4096)
    return BatchScorer(lambda X: beam(X.astype(np.float64))[0], n_rows)


def map_scores(
    levels: Levels, stride: int, scorer: BatchScorer, seed: int, n_jobs: int | None, verbose: bool
) -> np.ndarray:
    """The noise is one stream from the ``seed``, however the tiles are cut and shared out."""
    windows, width = levels.geometry.windows(levels.images[0], stride), levels.geometry.n_values
    scores = np.empty(windows.shape[:2])
    step = min(scorer.n_rows or _TILE_VALUES, _TILE_VALUES // width) // 2 * 2

    def fill(start: int) -> None:
        places = np.unravel_index(np.arange(start, min(start + step, scores.size)), scores.shape)
        noise = np.random.PCG64(seed).advance(start * width // 2)  # A draw gives two float32s.
        rows = levels.rows(windows[places], np.random.Generator(noise), np.float32)
        scores[places] = scorer.score(rows)

    starts = range(0, scores.size, step)
    tiles = thread_map(fill, starts, n_jobs) if scorer.n_rows else map(fill, starts)
    for _ in tqdm(tiles, "map", len(starts), unit="tile", delay=1.0, disable=not verbose):
        pass
    return scores


def sample_scores(estimator: Any, levels: Levels, seed: Any, n_jobs: int | None) -> np.ndarray:
    scorer, rng = quick_scorer(estimator), np.random.default_rng(seed)
    n = max(_SCORED, len(levels.images))
    if scorer is None:
        return estimator.score_samples(levels.draw(n, rng, np.float64))
    patches = levels.geometry.windows(levels.images[0])
    small = len(levels.images) == 1 and patches.size < n * levels.geometry.n_values
    rows = levels.rows(patches, rng, np.float64) if small else levels.draw(n, rng, np.float64)
    tiles = np.array_split(rows, 1 + len(rows) // (scorer.n_rows or n))
    return np.concatenate(list(thread_map(scorer.score, tiles, n_jobs)))
