"""A density over the patches of images."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from deepmix._checks import check_amount, check_integer, check_jobs
from deepmix._pictures import Picture, list_images
from deepmix._state import Fields, Saveable, check_floats, require
from deepmix._threads import thread_map
from deepmix.mixture.internal import batch_scorer
from deepmix.patches._calibration import N_QUANTILES, anomaly_scores, calibrate
from deepmix.patches._default_model import check_time
from deepmix.patches._geometry import Geometry
from deepmix.patches._levels import Levels
from deepmix.patches._maps import beam_of, map_scores, quick_scorer, sample_scores
from deepmix.patches._novelty import WINDOW, Mapper, Novelty, calibrate_novelty, split
from deepmix.patches._sampling import generator
from deepmix.patches._training import train
from deepmix.patches._usage import Describer, spread_patches


class PatchDensity(
    Saveable, ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseEstimator
):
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
        "novelty": "_novelty",
        "seed": "_seed",
        "bits": "_bits",
    }
    _optional = ("novelty",)
    estimator_: Any
    _quantiles: np.ndarray
    _novelty: Any  # the fields of a `Novelty`, or None
    _seed: int
    _bits: int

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
        """Fit the estimator to patches of the images, and calibrate its scores.

        Up to 8 pictures, or tiles of them, are held out, and at most an eighth of them all.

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

        A large Deep GMM uses the search of `score_map`, and takes all of a smaller picture.

        Parameters
        ----------
        images, y
            As in `fit`.

        Returns
        -------
        float
            The same at every call, since the fit fixes the places and the noise.
        """
        levels = Levels.of(images, self._fitted_geometry(), self._bits)
        n_jobs = _threads(self, self.estimator_)
        return float(sample_scores(self.estimator_, levels, self._seed, n_jobs).mean())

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
            times faster and about 0.01 nats lower. None is exact, as any other estimator always is.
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
        if isinstance(shortlist, str):
            scorer = quick_scorer(self.estimator_) or batch_scorer(self.estimator_, None)
        else:
            scorer = batch_scorer(self.estimator_, shortlist)
        n_jobs = _threads(self, self.estimator_)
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
        image, stride
            As in `score_map`.
        shortlist : "auto" or None, default="auto"
            As in `score_map`.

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
        scores = self.score_map(image, stride, shortlist)
        for row in scores:
            row[:] = anomaly_scores(row, self._quantiles)
        return scores

    def transform(self, images: Any) -> np.ndarray:
        """Each picture's *usage*: how much its patches use each part of the model.

        Parameters
        ----------
        images : arrays, paths or folders, one or many

        Returns
        -------
        ndarray of shape (n_images, n_parts + 8)
            The square roots of the shares of its patches in each part, and then in 8 bands of
            contrast. The parts are a Deep GMM's top nodes, or the columns of ``predict_proba``.
        """
        describer = self._describer()
        return np.sqrt([means for means, _ in self._describe(describer, images, misfits=False)])

    def fit_transform(self, images: Any, y: Any = None) -> np.ndarray:
        """`fit` and then `transform`. A generator is read once.

        Parameters
        ----------
        images, y
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_images, n_parts + 8)
        """
        listed = list_images(images)
        return self.fit(listed).transform(listed)

    def novelty_score(self, images: Any) -> np.ndarray:
        """How unlike the training pictures each picture is, by its usage and how well it is fitted.

        Parameters
        ----------
        images : arrays, paths or folders, one or many

        Returns
        -------
        ndarray of shape (n_images,)
            A share ``exp(-s)`` of new pictures like the training ones score ``s`` or more.
        """
        describer, novelty = self._describer(), novelty_of(self)
        described = self._describe(describer, images, misfits=True)
        return np.array([novelty.of_picture(describer, *each) for each in described])

    def novelty_map(self, image: Any, window: int = WINDOW) -> np.ndarray:
        """Where one picture is unlike the training pictures: the novelty of each window.

        Parameters
        ----------
        image : array or path
        window : int, default=48
            The side of a window in pixels, from ``patch_size`` up.

        Returns
        -------
        ndarray of shape (height, width)
            For each pixel, the score of the window around it, or of the nearest that fits. A share
            ``exp(-s)`` of the windows of new pictures like the training ones score ``s`` or more.
        """
        describer, novelty = self._describer(), novelty_of(self)
        check_integer("window", window, describer.geometry.size)
        (levels,) = Levels.of(Picture.of(image), describer.geometry, self._bits).images
        return novelty.map(describer, levels, int(window), self._seed, _mapper(self, describer))

    @property
    def _n_features_out(self) -> int:
        """With this, scikit-learn names the columns of `transform`, and offers ``set_output``."""
        describer = self._describer()
        return describer.describe(np.zeros(describer.geometry.shape), 0, misfits=False).size

    def _describer(self) -> Describer:
        geometry = self._fitted_geometry()
        return Describer(self.estimator_, beam_of(self.estimator_), geometry, self._bits)

    def _describe(self, describer: Describer, images: Any, misfits: bool) -> Iterable[Any]:
        """Each picture's mean description, and its area."""
        geometry, listed = describer.geometry, list_images(images)

        def describe(index: int) -> tuple[np.ndarray, int]:
            picture = Picture.of(listed[index], index).check_size(geometry.size)
            patches = spread_patches(picture.pixels, geometry.size, self._seed)
            column = replace(picture, pixels=patches.reshape(-1, *patches.shape[2:]))
            levels = Levels.of(column, geometry, self._bits).images[0].reshape(-1, *geometry.shape)
            means = describer.describe(levels, self._seed, misfits).mean(axis=0, dtype=np.float64)
            return means, picture.pixels.shape[0] * picture.pixels.shape[1]

        return _mapper(self, describer)(describe, range(len(listed)))

    def _fitted_geometry(self) -> Geometry:
        check_is_fitted(self)
        geometry = Geometry(self.patch_size, self.color)
        if getattr(self.estimator_, "n_features_in_", geometry.width) != geometry.width:
            raise ValueError(
                "color or patch_size changed after the fit. Set it back, or fit again."
            )
        return geometry

    def _check_state(self, fields: Fields) -> None:
        check_integer("seed", fields["seed"], 0)
        require(fields["bits"] in range(8, 17), "bits must be from 8 to 16")
        size, color = self.patch_size, self.color
        require(
            getattr(fields["estimator"], "n_features_in_", None) == Geometry(size, color).width,
            f"Its estimator must be fitted to patches of patch_size={size} and color={color}",
        )
        check_floats(fields["quantiles"], "quantiles", (N_QUANTILES,))
        require((np.diff(fields["quantiles"]) >= 0).all(), "quantiles must be in rising order")
        if fields.get("novelty") is not None:
            Novelty.of(fields["novelty"])

    def _check_settings(self) -> None:
        needed = ("get_params", "fit", "score_samples")
        if self.estimator is not None and not all(hasattr(self.estimator, a) for a in needed):
            raise ValueError(
                "estimator must be a scikit-learn estimator with fit and score_samples, such as "
                f"GaussianMixture(16); got {self.estimator!r}."
            )
        check_jobs(self.n_jobs)
        if self.n_patches is not None:
            check_integer("n_patches", self.n_patches, 2)
        if self.max_time is not None:
            check_amount("max_time", self.max_time)
            if self.estimator is not None and not hasattr(self.estimator, "partial_fit"):
                raise ValueError("max_time needs an estimator with partial_fit. Leave it out.")


def fit_until(density: PatchDensity, images: Any, stop: Callable[[], bool]) -> None:
    """`PatchDensity.fit`, whose stream ends, with its last complete model, once ``stop()``."""
    geometry = Geometry(density.patch_size, density.color)
    density._check_settings()
    if density.max_time is not None and density.n_patches is None:
        check_time(density.estimator, geometry, density.max_time, density.n_jobs)
    levels = Levels.of(images, geometry, verbose=density.verbose)
    rng = generator(density.random_state)
    parts = split(levels, rng)
    model, budget = train(density, parts.training, rng, stop)
    seed, n_jobs = int(rng.integers(2**31)), _threads(density, model)
    quantiles = calibrate(sample_scores(model, levels, rng, n_jobs))
    describer = Describer(model, beam_of(model), geometry, levels.bits)
    n_tiles = int(np.clip(min(budget.n_rows / 5000, 10 * budget.seconds), 40, 200))
    novelty = calibrate_novelty(describer, parts, n_tiles, seed, _mapper(density, describer))
    density.estimator_, density._seed, density._bits = model, seed, levels.bits
    density._quantiles, density._novelty = quantiles, novelty and novelty._asdict()


def novelty_of(density: PatchDensity) -> Novelty:
    if getattr(density, "_novelty", None) is None:
        raise ValueError(
            "This model has no calibration for novelty, and must be fitted again. An earlier "
            "release saved it, or its pictures were too small to hold out a part of: it takes 8 "
            f"pictures, or any that are all at least {6 * density.patch_size} pixels a side."
        )
    return Novelty(**density._novelty)


def _threads(density: PatchDensity, estimator: Any) -> int | None:
    return getattr(estimator, "n_jobs", 1) if density.n_jobs is None else density.n_jobs


def _mapper(density: PatchDensity, describer: Describer) -> Mapper:
    """With a progress bar. Any estimator but a Deep GMM is called from one thread."""
    n_jobs = 1 if describer.beam is None else _threads(density, describer.estimator)
    bar = partial(tqdm, desc="novelty", delay=1.0, disable=not density.verbose)
    return lambda job, items: bar(thread_map(job, items, n_jobs), total=len(items))
