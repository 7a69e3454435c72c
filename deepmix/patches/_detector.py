"""A detector of defects on surfaces, which learns from sound pictures alone."""

import os
import warnings
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from deepmix._checks import check_above, check_amount
from deepmix._pictures import list_images, masks_for
from deepmix._state import Fields, Saveable, check_floats, require
from deepmix._threads import thread_map
from deepmix.mixture import GaussianMixture
from deepmix.patches._defects.notes import Notes, assumption, suspicion
from deepmix.patches._defects.scoring import N_BANDS, combine, loss_map
from deepmix.patches._defects.surface import Source, Surface
from deepmix.patches._defects.training import FOLDS, Training
from deepmix.patches._defects.verdict import Region, pictures_needed, regions, robust_threshold
from deepmix.patches._defects.views import VIEWS
from deepmix.patches._sampling import generator


class DefectDetector(Saveable, BaseEstimator):
    """Learn a surface from sound pictures, and find what departs from it in others.

    Each place is described in several ways: by patches at three scales, by the energy of its
    texture at two, and by its colour. A Gaussian mixture for each gives the place a negative
    log-density. Its score is the length of the vector of those, each counted in deviations of
    sound pictures. A picture's score is that of its worst place.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The share of new sound pictures to call defective. It takes ``1 / false_alarm_rate - 1``
        pictures to measure that; with fewer, `fit` warns and says what it assumed.
    max_time : float, optional
        Seconds for `fit` to aim at, by using fewer patches and pictures. The result then depends
        on the machine's speed.
    n_jobs : int, optional
        Threads, as in joblib. None is as many as BLAS would use.
    random_state : int, RandomState, Generator or None
        Seeds the patches, the folds and the mixtures.
    verbose : int, default=0
        Above 0, long work shows a progress bar.

    Attributes
    ----------
    threshold_ : float
        The score above which a picture is defective. It comes from scoring each sound picture by
        mixtures that were fitted without it.
    suspects_ : list of int
        The places, in the list of training pictures, of those that look unlike the rest. They
        neither set the threshold nor teach the densities, and `fit` warns of them by name.

    References
    ----------
    X. Xie and M. Mirmehdi, "TEXEMS: texture exemplars for defect detection on random textured
    surfaces", IEEE Transactions on Pattern Analysis and Machine Intelligence, 2007.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.patches import DefectDetector
    >>> piece, *sound = np.random.default_rng(0).normal(0.5, 0.03, (11, 64, 96))
    >>> detector = DefectDetector(false_alarm_rate=0.1, random_state=0).fit(sound)
    >>> piece[30, 20:60] += 0.2
    >>> detector.predict(piece)
    array([-1])
    >>> top, left, bottom, right = detector.find(piece)[0].box
    >>> top < 30 < bottom
    True
    """

    _densities: dict[str, GaussianMixture]
    _baselines: np.ndarray
    threshold_: float
    _notes: Fields
    _keeps_fill: bool
    _saved = {
        "densities": "_densities",
        "baselines": "_baselines",
        "threshold": "threshold_",
        "notes": "_notes",
        "keeps_fill": "_keeps_fill",  # whether black slivers count as a part of the surface
    }

    def __init__(
        self,
        *,
        false_alarm_rate: float = 0.01,
        max_time: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, images: Any, y: Any = None, *, mask: Any = None) -> Self:
        """Learn the surface, and set the threshold.

        Parameters
        ----------
        images : arrays, paths or folders, one or many
            Sound pictures, grey or colour, of any sizes from 16 pixels a side. Copies count once.
        y : None
            Ignored.
        mask : array of shape (height, width), path, or a list with one for each picture, optional
            True, or white, where to look. No other pixel has any effect. The mask of
            `restore.inpaint` has the opposite sense: it is true where a pixel is missing.

        Returns
        -------
        self
        """
        rate = check_above("false_alarm_rate", self.false_alarm_rate, below=1)
        if self.max_time is not None:
            check_amount("max_time", self.max_time)
        training = Training(generator(self.random_state), self.max_time, self.n_jobs, self.verbose)
        sources = _without_copies(_sources(images, mask))
        split = len(sources) < FOLDS  # No whole picture could be held out.
        if split:
            wholes = [Surface(*source) for source in sources]
            sources = [part for whole in wholes for part in whole.quarters()]
            rate /= 4
        fit = training.run(sources, find_suspects=not split)
        suspects = [sources[index][2] for index in fit.suspects]
        names = [_name_of(sources[index]) for index in fit.suspects]
        doubts = [suspicion(fit, names)] if names else []
        if split or len(fit.held_out) + len(names) < pictures_needed(rate):
            doubts.insert(0, assumption(self.false_alarm_rate, fit, split))
        if doubts:
            warnings.warn(" ".join(doubts), stacklevel=2)
        sizes = {whole.shape for whole in wholes} if split else fit.sizes
        self.threshold_ = robust_threshold(fit.held_out, rate)
        self._densities = fit.densities
        self._baselines, self._keeps_fill = fit.baselines, False
        self._notes = Notes(suspects, names, doubts, sorted(map(list, sizes)))._asdict()
        if split:  # Quarters lack the middle of a picture, and the picture itself is sound.
            peak = max(self._cells(whole, self.n_jobs).max() for whole in wholes)
            self.threshold_ = max(self.threshold_, 1.001 * float(peak))
        return self

    @property
    def suspects_(self) -> list[int]:
        check_is_fitted(self)
        return list(notes_of(self).suspects)

    def anomaly_scores(self, images: Any, mask: Any = None) -> np.ndarray:
        """How strange each picture is: the peak of its `anomaly_map`.

        Parameters
        ----------
        images, mask
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_images,)
            From 0 up. Higher is stranger.
        """
        check_is_fitted(self)
        sources = _sources(images, mask)
        inner = self.n_jobs if len(sources) == 1 else 1
        peaks = thread_map(
            lambda x: self._cells(Surface(*x, self._keeps_fill), inner).max(), sources, self.n_jobs
        )
        bar = tqdm(peaks, total=len(sources), unit="image", delay=1.0, disable=not self.verbose)
        return np.array(list(bar), np.float64)

    def score_samples(self, images: Any, mask: Any = None) -> np.ndarray:
        """Minus `anomaly_scores`, so that lower is stranger, as in scikit-learn.

        Parameters
        ----------
        images, mask
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_images,)
        """
        return -self.anomaly_scores(images, mask)

    def predict(self, images: Any, mask: Any = None) -> np.ndarray:
        """The verdict on each picture.

        Parameters
        ----------
        images, mask
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_images,)
            1 for sound, and -1 for defective: a score above ``threshold_``.
        """
        return np.where(self.anomaly_scores(images, mask) <= self.threshold_, 1, -1)

    def anomaly_map(self, image: Any, mask: Any = None) -> np.ndarray:
        """How strange each pixel of one picture is, on the scale of ``threshold_``.

        `PatchDensity.anomaly_map` is another thing. It has a value for each patch, so it is smaller
        than the picture, and its values are minus the log of a probability, with no threshold.

        Parameters
        ----------
        image : array or path
        mask : array or path, optional
            True, or white, where to look.

        Returns
        -------
        ndarray of shape (height, width)
            From 0 up, and 0 off the mask. Higher is stranger.
        """
        check_is_fitted(self)
        surface = Surface(image, masks_for(mask, 1)[0], keep_fill=self._keeps_fill)
        return surface.upsampled(self._cells(surface, self.n_jobs))

    def find(self, image: Any, mask: Any = None) -> list[Region]:
        """The regions of one picture whose scores are above ``threshold_``.

        Parameters
        ----------
        image, mask
            As in `anomaly_map`.

        Returns
        -------
        list of Region
            Worst first, and empty for a sound picture.
        """
        return regions(self.anomaly_map(image, mask), self.threshold_)

    def _cells(self, surface: Surface, n_jobs: int | None) -> np.ndarray:
        if doubt := notes_of(self).odd_size(surface.picture):
            warnings.warn(doubt, stacklevel=3)
        pairs = [(VIEWS[name], density) for name, density in self._densities.items()]
        losses = list(thread_map(lambda pair: loss_map(*pair, surface), pairs, n_jobs))
        surface.check_seen(any(not np.isnan(each).all() for each in losses))
        named = dict(zip(self._densities, losses, strict=True))
        return combine(named, self._baselines, surface.cells)

    def _check_state(self, fields: Fields) -> None:
        densities = fields["densities"]
        require(isinstance(densities, dict) and densities, "densities must name some views")
        for name, density in densities.items():
            require(name in VIEWS, f"It has the unknown view {name!r}")
            require(
                isinstance(density, GaussianMixture)
                and density.covariance_type == "full"
                and getattr(density, "n_features_in_", None) == VIEWS[name].width,
                f"The view {name} needs a GaussianMixture of {VIEWS[name].width} columns",
            )
        shape = (len(densities), 2, N_BANDS, N_BANDS)
        check_floats(fields["baselines"], "baselines", shape, most=1e15)
        require((fields["baselines"][:, 1] > 1e-6).all(), "Its deviations must be positive")
        check_amount("threshold", fields["threshold"])
        require(isinstance(fields["keeps_fill"], bool), "keeps_fill must be true or false")
        Notes.of(fields["notes"])


def notes_of(detector: DefectDetector) -> Notes:
    return Notes(**detector._notes)


def _sources(images: Any, mask: Any) -> list[Source]:
    listed = list_images(images)
    return list(zip(listed, masks_for(mask, len(listed)), range(len(listed)), strict=True))


def _name_of(source: Source) -> str:
    image, _, place = source
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"Image {place}"


def _without_copies(sources: list[Source]) -> list[Source]:
    """A copy in another fold would not be held out. Under another mask, it is no copy."""
    firsts: dict[str, Source] = {}
    for image, mask, place in sources:
        content = Path(image).read_bytes() if isinstance(image, str | os.PathLike) else image
        firsts.setdefault(joblib.hash((content, mask)), (image, mask, place))
    return list(firsts.values())
