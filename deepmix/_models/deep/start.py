"""The start of a Deep GMM: one layer, and the prior that suits it."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepmix._engine.rows import Block, Rows
from deepmix._engine.symmetry import Symmetries
from deepmix._models.covariance.prior import rounding_share, typical_root
from deepmix._models.covariance.regularise import Regulariser, column_resolution
from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.prior import Prior
from deepmix._models.flat import start as flat
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.steps import Given
from deepmix._models.start.sample import sample_size

_WIDEST_START = 32  # A wider top layer grows by splitting.


@dataclass
class Starter:
    """The first start sets ``prior``. Later ones share it, so that their objectives compare."""

    top_size: int
    n_scales: int
    symmetries: Symmetries
    strength: float
    stiffness: float
    reg_covar: float | str
    seed: np.random.RandomState
    n_iter: int  # so far: each batch of a stream must draw differently
    n_starts: int = 0

    @cached_property
    def rng(self) -> np.random.Generator:
        """Draws the sample of the latest start, and the splits that follow it."""
        return np.random.default_rng([self.seed.randint(2**31), self.n_iter])

    def start(self, rows: Rows) -> Layers:
        vars(self).pop("rng", None)
        seed = copy.deepcopy(self.seed)  # With it, a flat mixture starts from the same partition.
        size, d = min(self.top_size, _WIDEST_START), rows.n_features
        sample = rows.sample(sample_size(size, d), self.rng)
        self.weight = rows.total_weight()
        self.resolution = column_resolution(sample.X)
        if not self.symmetries.trivial:
            sample = sample._replace(X=sample.X @ self.symmetries.inverses[0].T)
        top = self._gaussians(sample, size, seed)
        if not hasattr(self, "prior"):
            self.prior = self._prior(top, len(sample.X))
        return Layers(
            [top.roots],
            [top.means],
            top.weights,
            *_first_scales(self.n_scales, size, d),
            self.symmetries,
            np.full(len(self.symmetries), 1 / len(self.symmetries)),
            Diagonals.identity(size, d),
        )

    def _gaussians(self, sample: Block, k: int, seed: np.random.RandomState) -> FlatModel:
        kind, regulariser = COVARIANCE_TYPES["full"], Regulariser("auto", self.resolution)
        starter = flat.Starter(sample, k, kind, regulariser, "auto", seed, self.n_starts)
        self.n_starts += 1
        return starter.start(Given())

    def _prior(self, parts: FlatModel, n_rows: int) -> Prior:
        rounding = rounding_share(self.strength, self.top_size, self.weight)
        regulariser = Regulariser(self.reg_covar, self.resolution, rounding)
        noise = regulariser.amount(parts.weights, parts.means, parts.variances())
        root = typical_root(parts.covariances, n_rows * parts.weights, np.zeros(len(noise)))
        return Prior(
            self.strength,
            root,
            parts.weights @ parts.means,
            noise,
            regulariser.floor,
            self.stiffness,
        )


def _first_scales(n_scales: int, top_size: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring scales overlap more, and so can lie further apart, in few dimensions."""
    places = np.linspace(-1, 1, n_scales) if n_scales > 1 else np.zeros(1)
    reach = min(1.8, (n_scales - 1) / 2 * min(0.7, 2.4 / np.sqrt(d)))
    shares = np.exp(-2 * places**2)
    return np.exp(reach * places), np.tile(shares / shares.sum(), (top_size, 1))
