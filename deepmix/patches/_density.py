"""A density over the patches of images."""

from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator, DensityMixin, clone
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from deepmix._checks import check_amount, check_integer
from deepmix._state import Fields, Saveable, check_floats, require
from deepmix.mixture import DeepGaussianMixture
from deepmix.patches._calibration import N_QUANTILES, anomaly_scores, calibrate
from deepmix.patches._images import all_grey_levels, grey_levels
from deepmix.patches._sampling import check_patch_size, draw, generator, to_rows
from deepmix.patches._stream import Budget, default_estimator, patch_model, train

_SAMPLE = 100_000  # Patches for an estimator that fits a fixed sample.
_SCORED = 20_000  # Patches for the calibration, and for `score`.
_TILE_VALUES = 2**23


class PatchDensity(Saveable, DensityMixin, BaseEstimator):
    """Fit a density to the patches of images, and score and map other images.

    Parameters
    ----------
    estimator : estimator, optional
        Any density estimator with ``fit`` and ``score_samples``; it is cloned. The default is a
        `DeepGaussianMixture` with scales and the 8 symmetries, whose size suits the budget.
    patch_size : int, default=8
        The side of a patch, from 2 to 32 pixels.
    n_patches : int, optional
        How many patches to draw in all. Without ``max_time``, a given estimator is fitted to one
        sample of 100,000, and the default one sees a stream of 1,000,000.
    max_time : float, optional
        Seconds to train for, with ``partial_fit`` on fresh patches. A deep model starts small and
        grows to its full size. The result then depends on the machine's speed. Reading the images,
        compiling on first use and calibrating come on top.
    random_state : int, RandomState or None
        Seeds the patches and their noise, and an estimator that has no seed of its own.
    verbose : int, default=0
        Above 0, training and long maps show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
        The fitted estimator, which scores the rows of `sample_patches`.
    """

    _saved = {"estimator": "estimator_", "quantiles": "_quantiles", "seed": "_seed"}

    def __init__(
        self,
        estimator: Any = None,
        *,
        patch_size: int = 8,
        n_patches: int | None = None,
        max_time: float | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.patch_size = patch_size
        self.n_patches = n_patches
        self.max_time = max_time
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, images: Any, y: Any = None) -> Self:
        """Fit the estimator to patches of the images, and calibrate `anomaly_map` on them.

        Parameters
        ----------
        images : arrays, paths or folders, one or many
            Arrays are uint8, uint16 or floats in [0, 1], grey or colour.
        y : None
            Ignored.
        """
        return self._fit(images, stop=lambda: False)

    def _fit(self, images: Any, stop: Callable[[], bool]) -> Self:
        """A stream ends early, with its last complete model, once ``stop()`` is true."""
        self._check_settings()
        size, given = self.patch_size, self.estimator is not None
        levels, rng = all_grey_levels(images, size), generator(self.random_state)
        if self.max_time and (not given or isinstance(self.estimator, DeepGaussianMixture)):
            _compile_kernels()
        budget = Budget.of(self.n_patches, self.max_time)
        model = clone(self.estimator) if given else default_estimator(size, budget)
        for name, value in model.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                model.set_params(**{name: int(rng.integers(2**31))})
        if given and self.max_time is None:
            model.fit(draw(levels, self.n_patches or _SAMPLE, size, False, rng, np.float64))
        else:
            train(
                model,
                lambda n: draw(levels, n, size, False, rng, np.float32),
                budget,
                stop,
                bool(self.verbose),
            )
        scores = model.score_samples(draw(levels, _SCORED, size, False, rng, np.float32))
        fitted = model, calibrate(scores), int(rng.integers(2**31))
        self.estimator_, self._quantiles, self._seed = fitted
        return self

    def score(self, images: Any, y: Any = None) -> float:
        """The mean log-density, in nats, of 20,000 patches drawn evenly from the images.

        Parameters
        ----------
        images : arrays, paths or folders, one or many
        y : None
            Ignored.

        Returns
        -------
        float
            The same at every call, since the fit fixes the places and the noise.
        """
        size = self._fitted_size()
        levels, rng = all_grey_levels(images, size), np.random.default_rng(self._seed)
        rows = draw(levels, max(_SCORED, len(levels)), size, False, rng, np.float64)
        return float(self.estimator_.score_samples(rows).mean())

    def score_map(self, image: Any, stride: int = 1) -> np.ndarray:
        """The log-density of each patch of one image.

        Parameters
        ----------
        image : array or path
        stride : int, default=1
            Pixels between two patches.

        Returns
        -------
        ndarray of shape ((height - patch_size) // stride + 1, (width - patch_size) // stride + 1)
            Entry ``[i, j]`` is the patch whose top left corner is ``(i * stride, j * stride)``.
        """
        size = self._fitted_size()
        check_integer("stride", stride, 1)
        windows = sliding_window_view(grey_levels(image, size), (size, size))[::stride, ::stride]
        scores, rng = np.empty(windows.shape[:2]), np.random.default_rng(self._seed)
        step = _TILE_VALUES // size**2
        starts = range(0, scores.size, step)
        for start in tqdm(starts, desc="map", unit="tile", delay=1.0, disable=not self.verbose):
            places = np.unravel_index(
                np.arange(start, min(start + step, scores.size)), scores.shape
            )
            rows = to_rows(windows[places].reshape(-1, size**2), rng, np.float32)
            scores[places] = self.estimator_.score_samples(rows)
        return scores

    def anomaly_map(self, image: Any, stride: int = 1) -> np.ndarray:
        """How strange each patch is, laid out as in `score_map`. Higher is stranger.

        A score of ``s`` means that a share ``exp(-s)`` of training patches have a density as
        extreme, low or high: a blank spot on a texture has a very high one.

        Parameters
        ----------
        image : array or path
        stride : int, default=1
            Pixels between two patches.

        Returns
        -------
        ndarray
            Scores from 0 up, in the shape of `score_map`.
        """
        scores = self.score_map(image, stride)
        for row in scores:
            row[:] = anomaly_scores(row, self._quantiles)
        return scores

    def _fitted_size(self) -> int:
        check_is_fitted(self)
        width = getattr(self.estimator_, "n_features_in_", self.patch_size**2 - 1)
        if width != self.patch_size**2 - 1:
            raise ValueError("patch_size changed after the fit. Set it back, or fit again.")
        return self.patch_size

    def _check_state(self, fields: Fields) -> None:
        check_integer("patch_size", self.patch_size, 2)
        check_integer("seed", fields["seed"], 0)
        require(
            getattr(fields["estimator"], "n_features_in_", None) == self.patch_size**2 - 1,
            f"Its estimator must be fitted to patches of patch_size={self.patch_size}",
        )
        check_floats(fields["quantiles"], "quantiles", (N_QUANTILES,))
        require((np.diff(fields["quantiles"]) >= 0).all(), "quantiles must be in rising order")

    def _check_settings(self) -> None:
        check_patch_size(self.patch_size)
        needed = ("get_params", "fit", "score_samples")
        if self.estimator is not None and not all(hasattr(self.estimator, a) for a in needed):
            raise ValueError(
                "estimator must be a scikit-learn estimator with fit and score_samples, such as "
                f"GaussianMixture(16); got {self.estimator!r}."
            )
        if self.n_patches is not None:
            check_integer("n_patches", self.n_patches, 2)
        if self.max_time is not None:
            check_amount("max_time", self.max_time)
            if self.estimator is not None and not hasattr(self.estimator, "partial_fit"):
                raise ValueError("max_time needs an estimator with partial_fit. Leave it out.")


@cache
def _compile_kernels() -> None:
    """Train a toy, so that compiling on first use does not eat a time budget."""
    rows = np.random.default_rng(0).standard_normal((200, 3), dtype=np.float32)
    patch_model((8, 2), 2).set_params(random_state=0).partial_fit(rows)
