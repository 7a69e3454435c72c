"""A density over the patches of images."""

from collections.abc import Callable
from functools import cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin, clone
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_amount, check_integer
from deepmix._pictures import Picture
from deepmix._state import Fields, Saveable, check_floats, require
from deepmix.mixture import DeepGaussianMixture
from deepmix.mixture.internal import Budget, batch_scorer, is_approximated, train_on_stream
from deepmix.patches._calibration import N_QUANTILES, anomaly_scores, calibrate
from deepmix.patches._default_model import check_time, default_estimator, patch_model
from deepmix.patches._geometry import Geometry
from deepmix.patches._levels import Levels
from deepmix.patches._maps import map_scores
from deepmix.patches._sampling import generator

_SAMPLE = 100_000  # Patches for an estimator that fits a fixed sample.
_SCORED = 20_000  # Patches for the calibration, and for `score`.


class PatchDensity(Saveable, DensityMixin, BaseEstimator):
    """Fit a density to the patches of images, and score and map other images.

    Parameters
    ----------
    estimator : estimator, optional
        Any density estimator with ``fit`` and ``score_samples``; it is cloned. The default is a
        `DeepGaussianMixture` with scales and the 8 symmetries, whose size suits the budget.
    patch_size : int, default=8
        The side of a patch, from 2 to 32 pixels.
    color : bool, default=False
        Whether a patch keeps its red, green and blue, and so has three times the values. It still
        loses its brightness, but not its hue.
    n_patches : int, optional
        How many patches to draw in all. Without ``max_time``, a given estimator is fitted to one
        sample of 100,000, and the default one sees a stream of 1,000,000.
    max_time : float, optional
        Seconds to train for, with ``partial_fit`` on fresh patches. A deep model starts small and
        grows to its full size. The result then depends on the machine's speed. Reading the images,
        compiling on first use and calibrating come on top.
    n_jobs : int, optional
        Threads, as in joblib, for the maps and for an estimator that has no ``n_jobs`` of its own.
        None leaves that to the estimator.
    random_state : int, RandomState or None
        Seeds the patches and their noise, and an estimator that has no seed of its own.
    verbose : int, default=0
        Above 0, training and long maps show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
        The fitted estimator. In grey, it scores the rows of `sample_patches`.

    References
    ----------
    A. van den Oord and B. Schrauwen, "Factoring variations in natural images with deep Gaussian
    mixture models", NIPS, 2014.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix import GaussianMixture
    >>> from deepmix.patches import PatchDensity
    >>> sound, piece = np.random.default_rng(0).normal(0.5, 0.02, (2, 40, 60))
    >>> model = PatchDensity(GaussianMixture(), patch_size=4, n_patches=2000, random_state=0)
    >>> piece[20, 30] = 0.9
    >>> strange = model.fit(sound).anomaly_map(piece)
    >>> strange.shape
    (37, 57)
    >>> bool(strange[18, 28] > 10 * strange[:15].max())
    True
    """

    _saved = {
        "estimator": "estimator_",
        "quantiles": "_quantiles",
        "quick_quantiles": "_quick_quantiles",
        "seed": "_seed",
        "bits": "_bits",
    }
    _optional = ("bits", "quick_quantiles")
    estimator_: Any
    _quantiles: np.ndarray
    _quick_quantiles: np.ndarray  # of shortlist="auto"; absent from older pickles and files
    _seed: int
    # As in older pickles and files.
    color = False
    n_jobs: int | None = None
    _bits = 8

    def __init__(
        self,
        estimator: Any = None,
        *,
        patch_size: int = 8,
        color: bool = False,
        n_patches: int | None = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.patch_size = patch_size
        self.color = color
        self.n_patches = n_patches
        self.max_time = max_time
        self.n_jobs = n_jobs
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

        Returns
        -------
        self
        """
        fit_until(self, images, stop=lambda: False)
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
        levels = Levels.of(images, self._fitted_geometry(), self._bits)
        rng = np.random.default_rng(self._seed)
        rows = levels.draw(max(_SCORED, len(levels.images)), rng, np.float64)
        return float(self.estimator_.score_samples(rows).mean())

    def score_map(
        self, image: Any, stride: int = 1, shortlist: int | str | None = "auto"
    ) -> np.ndarray:
        """The log-density of each patch of one image.

        Parameters
        ----------
        image : array or path
        stride : int, default=1
            Pixels between two patches.
        shortlist : "auto", None or int, default="auto"
            With "auto", a large Deep GMM sums over each patch's likely paths alone, which is many
            times faster and about 0.2 nats lower. None is exact, as any other estimator always is.
            An integer is that of `DeepGaussianMixture.score_samples`.

        Returns
        -------
        ndarray of shape ((height - patch_size) // stride + 1, (width - patch_size) // stride + 1)
            Entry ``[i, j]`` is the patch whose top left corner is ``(i * stride, j * stride)``.
        """
        geometry = self._fitted_geometry()
        check_integer("stride", stride, 1)
        if shortlist not in ("auto", None):
            check_integer('shortlist, unless "auto" or None,', shortlist, 1)
        levels = Levels.of(Picture.of(image), geometry, self._bits)
        scorer = batch_scorer(self.estimator_, shortlist)
        n_jobs = getattr(self.estimator_, "n_jobs", 1) if self.n_jobs is None else self.n_jobs
        return map_scores(levels, stride, scorer, self._seed, n_jobs, bool(self.verbose))

    def anomaly_map(
        self, image: Any, stride: int = 1, shortlist: str | None = "auto"
    ) -> np.ndarray:
        """How strange each patch is, laid out as in `score_map`. Higher is stranger.

        A score of ``s`` means that a share ``exp(-s)`` of training patches have a density as
        extreme, low or high: a blank spot on a texture has a very high one.

        `DefectDetector.anomaly_map` is another thing. It has a value for each pixel, not for each
        patch, and is on the scale of that detector's threshold, so the two do not compare.

        Parameters
        ----------
        image : array or path
        stride : int, default=1
            Pixels between two patches.
        shortlist : "auto" or None, default="auto"
            As in `score_map`. The fit calibrates each of the two on its own scores.

        Returns
        -------
        ndarray
            Scores from 0 up, in the shape of `score_map`.
        """
        if shortlist not in ("auto", None):
            raise ValueError(
                f'anomaly_map is calibrated for shortlist="auto" or None; got {shortlist!r}. Use '
                "one of those, or score_map."
            )
        quick = shortlist is not None and hasattr(self, "_quick_quantiles")
        scores = self.score_map(image, stride, "auto" if quick else None)
        for row in scores:
            row[:] = anomaly_scores(row, self._quick_quantiles if quick else self._quantiles)
        return scores

    def _fitted_geometry(self) -> Geometry:
        check_is_fitted(self)
        geometry = Geometry.of(self.patch_size, self.color)
        if getattr(self.estimator_, "n_features_in_", geometry.width) != geometry.width:
            raise ValueError(
                "color or patch_size changed after the fit. Set it back, or fit again."
            )
        return geometry

    def _check_state(self, fields: Fields) -> None:
        check_integer("seed", fields["seed"], 0)
        require(fields.get("bits", 8) in range(8, 17), "bits must be from 8 to 16")
        require(
            getattr(fields["estimator"], "n_features_in_", None)
            == Geometry.of(self.patch_size, self.color).width,
            f"Its estimator must be fitted to patches of patch_size={self.patch_size} and "
            f"color={self.color}",
        )
        for name in fields.keys() & {"quantiles", "quick_quantiles"}:
            check_floats(fields[name], name, (N_QUANTILES,))
            require((np.diff(fields[name]) >= 0).all(), f"{name} must be in rising order")

    def _check_settings(self) -> None:
        needed = ("get_params", "fit", "score_samples")
        if self.estimator is not None and not all(hasattr(self.estimator, a) for a in needed):
            raise ValueError(
                "estimator must be a scikit-learn estimator with fit and score_samples, such as "
                f"GaussianMixture(16); got {self.estimator!r}."
            )
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or an integer but 0; got {self.n_jobs!r}.")
        if self.n_patches is not None:
            check_integer("n_patches", self.n_patches, 2)
        if self.max_time is not None:
            check_amount("max_time", self.max_time)
            if self.estimator is not None and not hasattr(self.estimator, "partial_fit"):
                raise ValueError("max_time needs an estimator with partial_fit. Leave it out.")


def fit_until(density: PatchDensity, images: Any, stop: Callable[[], bool]) -> None:
    """`PatchDensity.fit`, whose stream ends, with its last complete model, once ``stop()``."""
    geometry, given = Geometry.of(density.patch_size, density.color), density.estimator is not None
    density._check_settings()
    if density.max_time is not None and density.n_patches is None:
        check_time(density.estimator, geometry, density.max_time, density.n_jobs)
    levels = Levels.of(images, geometry, verbose=density.verbose)
    rng = generator(density.random_state)
    if density.max_time and (not given or isinstance(density.estimator, DeepGaussianMixture)):
        _compile_kernels()
    budget = Budget.of(density.n_patches, density.max_time)
    if given:
        model = clone(density.estimator)
    else:
        model = default_estimator(geometry, budget, density.n_jobs)
    for name in _unset(model, "random_state"):
        model.set_params(**{name: int(rng.integers(2**31))})
    for name in _unset(model, "n_jobs"):
        model.set_params(**{name: density.n_jobs})
    if given and density.max_time is None:
        model.fit(levels.draw(int(density.n_patches or _SAMPLE), rng, np.float64))
    else:
        train_on_stream(
            model, lambda n: levels.draw(n, rng, np.float32), budget, stop, bool(density.verbose)
        )
    rows = levels.draw(_SCORED, rng, np.float32)
    quantiles = quick = calibrate(model.score_samples(rows))
    if is_approximated(model):
        quick = calibrate(batch_scorer(model, "auto").score(rows))
    fitted = model, int(rng.integers(2**31)), levels.bits
    density.estimator_, density._seed, density._bits = fitted
    density._quantiles, density._quick_quantiles = quantiles, quick


def _unset(model: Any, setting: str) -> list[str]:
    """Where a setting is None, in an estimator or in those that it holds."""
    settings = model.get_params().items()
    return [name for name, value in settings if name.split("__")[-1] == setting and value is None]


@cache
def _compile_kernels() -> None:
    """Train a toy, so that compiling on first use does not eat a time budget."""
    rows = np.random.default_rng(0).standard_normal((2000, 15), dtype=np.float32)
    for n_diagonals in (1, 4):
        model = patch_model((8, 2), Geometry(4))
        model.set_params(n_diagonals=n_diagonals, random_state=0).partial_fit(rows)
