"""Plain lists of Gaussians with full covariances, which merging and averaging work on."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from deepmix._gaussians import Gaussians
from deepmix.transport._checks import Floats
from deepmix.transport._mixtures.components import Components, Source

if TYPE_CHECKING:
    from deepmix.mixture import GaussianMixture

MAX_VALUES = 2**27  # of the covariances of a result


class Flat(NamedTuple):
    weights: Floats  # (k,)
    means: Floats  # (k, d)
    covariances: Floats  # (k, d, d)

    @classmethod
    def of(cls, model: Components) -> "Flat":
        """Every component that has weight."""
        sites, weights, radii = model.listed()
        used = weights > 0
        roots = model.shape_roots(sites[used]) * radii[used, None, None]
        return cls(weights[used], model.means[sites[used]], roots.mT @ roots)

    def components(self) -> Components:
        return Source(Gaussians.listed(*self), "the result").read()

    def fitted(self, names: tuple[str, ...]) -> "GaussianMixture":
        from deepmix.mixture import GaussianMixture

        covariances = (self.covariances + self.covariances.mT) / 2
        model = GaussianMixture.from_parameters(
            self.weights / self.weights.sum(), self.means, covariances
        )
        if names:
            model.feature_names_in_ = np.array(names, object)
        return model


def check_size(count: int, d: int) -> None:
    if count * d * d > MAX_VALUES:
        raise ValueError(
            f"{count:,} full covariances of {d:,} columns hold {count * d * d:,} numbers, and the "
            f"limit is {MAX_VALUES:,}. Ask for fewer components, or fit fewer columns."
        )
