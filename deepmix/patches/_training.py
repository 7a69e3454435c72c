"""Fitting the estimator of a `PatchDensity`, to one sample of patches or to a stream of them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.base import clone

from deepmix.mixture import DeepGaussianMixture
from deepmix.mixture.internal import Budget, train_on_stream
from deepmix.patches._default_model import default_estimator, patch_model
from deepmix.patches._geometry import Geometry
from deepmix.patches._levels import Levels

_SAMPLE = 100_000  # Patches for an estimator that fits a fixed sample.


def train(
    density: Any, levels: Levels, rng: np.random.Generator, stop: Callable[[], bool]
) -> tuple[Any, Budget]:
    """The fitted estimator that a density's settings ask for, and the budget that it had."""
    given = density.estimator is not None
    if density.max_time and (not given or isinstance(density.estimator, DeepGaussianMixture)):
        _compile_kernels()
    budget = Budget.of(density.n_patches, density.max_time)
    if given:
        model = clone(density.estimator)
    else:
        model = default_estimator(levels.geometry, budget, density.n_jobs)
    for name, value in model.get_params().items():  # and those of the estimators that it holds
        if value is None and name.split("__")[-1] == "random_state":
            model.set_params(**{name: int(rng.integers(2**31))})
        elif value is None and name.split("__")[-1] == "n_jobs":
            model.set_params(**{name: density.n_jobs})
    if given and density.max_time is None:
        budget = Budget.of(int(density.n_patches or _SAMPLE), None)
        model.fit(levels.draw(int(budget.n_rows), rng, np.float64))
    else:
        draw = partial(levels.draw, rng=rng, dtype=np.float32)
        train_on_stream(model, draw, budget, stop, bool(density.verbose))
    return model, budget


@cache
def _compile_kernels() -> None:
    """Train a toy, so that compiling on first use does not eat a time budget."""
    rows = np.random.default_rng(0).standard_normal((2000, 15), dtype=np.float32)
    for n_diagonals in (1, 4):
        model = patch_model((8, 2), Geometry(4))
        model.set_params(n_diagonals=n_diagonals, random_state=0).partial_fit(rows)
