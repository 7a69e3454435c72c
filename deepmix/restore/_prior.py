"""The prior that ships, and any prior made ready for the solver."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import as_file, files

import joblib
from sklearn.utils.validation import check_is_fitted

from deepmix import load
from deepmix._gaussians import Gaussians, gaussians_of
from deepmix.patches import PatchDensity
from deepmix.patches.internal import Geometry
from deepmix.restore._eigenbases import Eigenbases
from deepmix.restore._search import Tree

# Times the contrast of a prior, which knows no detail that is much finer. A picture is amplified
# until its noise is at least so strong.
FAINTEST = 0.1


def natural_prior() -> PatchDensity:
    """The density of 8 x 8 grey patches of photographs that restoring uses by default.

    It is a Deep GMM with scales and symmetries, trained on the 24 Kodak photographs.

    Returns
    -------
    PatchDensity
        A fresh copy: changing it does not change the default.

    Examples
    --------
    >>> from deepmix.restore import natural_prior
    >>> natural_prior().patch_size
    8
    """
    with as_file(files("deepmix.restore") / "natural_prior.npz") as path:
        return load(path)


@dataclass(frozen=True)
class PatchPrior:
    geometry: Geometry
    bases: Eigenbases
    tree: Tree

    @classmethod
    def of(cls, gaussians: Gaussians, color: bool) -> "PatchPrior":
        geometry = Geometry(Geometry.of_width(gaussians.n_features).size, color)
        bases = Eigenbases.of(gaussians, geometry)
        return cls(geometry, bases, Tree.of(bases))


# A batch of pictures shares one prior, and preparing it can take longer than a picture.
_latest: dict[tuple[str, bool], PatchPrior] = {}


def prepare(prior: PatchDensity | None, color: bool) -> PatchPrior:
    """The prior, for pictures in colour or in grey. A grey prior stays grey."""
    if prior is None:
        return _natural()
    if not isinstance(prior, PatchDensity):
        raise ValueError(
            f"prior must be a fitted PatchDensity, or None; got a {type(prior).__name__}. Open a "
            "saved one with deepmix.load."
        )
    check_is_fitted(prior)
    gaussians = gaussians_of(prior, "The prior's estimator")
    color = color and Geometry.of_width(gaussians.n_features).color
    key = joblib.hash(prior.estimator_), color  # by content, since it may have trained on
    if (ready := _latest.get(key)) is None:
        _latest.clear()
        ready = _latest[key] = PatchPrior.of(gaussians, color)
    return ready


@cache
def _natural() -> PatchPrior:
    return PatchPrior.of(gaussians_of(natural_prior()), color=False)
