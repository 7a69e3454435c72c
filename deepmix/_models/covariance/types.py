"""The covariance types.

A covariance is volume x shape x orientation, and each of those is Equal in all components, Variable
or the Identity (Celeux and Govaert, 1995). A type stores covariances, precisions and their factors
in scikit-learn's shapes, which leave out what is equal. The engine sees only ``each``.
"""

import numpy as np

from deepmix._engine.moments import diagonals
from deepmix._models.covariance import families
from deepmix._models.covariance.triangles import invert

SINGULAR = (
    "A component's covariance is singular: it holds too few distinct rows, or the columns depend "
    'on each other. Use reg_covar="auto" or a larger number, or fewer components.'
)
_FAMILIES = {
    "full": "VVV",
    "tied": "EEE",
    "diag": "VVI",
    "spherical": "VII",
    "tied_diag": "EEI",
    "tied_spherical": "EII",
}
# The M-step of each family, where that is more than an average.
_RULES: dict[str, families.Rule | None] = {
    "EII": None,
    "VII": None,
    "EEI": None,
    "VEI": families.proportional,
    "EVI": families.equal_volumes,
    "VVI": None,
    "EEE": None,
    "VEE": families.proportional,
    "EVE": families.shared_axes(one_volume=True),
    "VVE": families.shared_axes(one_volume=False),
    "EEV": families.own_axes(families.alike),
    "VEV": families.own_axes(families.proportional),
    "EVV": families.equal_volumes,
    "VVV": None,
}


class CovarianceType:
    def __init__(self, name: str) -> None:
        self.name = name
        self.family = _FAMILIES.get(name, name)
        volume, shape, orientation = tuple(self.family)
        self.own_volumes = volume == "V"
        self.spherical = shape == "I"
        self.diagonal = orientation == "I"
        self.tied = "V" not in self.family

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        one = () if self.spherical else (d,) if self.diagonal else (d, d)
        return one if self.tied else (k, *one)

    def n_parameters(self, k: int, d: int) -> int:
        copies, sizes = {"I": 0, "E": 1, "V": k}, (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.family, sizes, strict=True))

    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        """A stored array as ``(k, d, d)``, or ``(k, d)`` if diagonal."""
        if self.tied:
            return np.broadcast_to(stored, (k, d) if self.diagonal else (k, d, d))
        return stored[:, None].repeat(d, axis=1) if self.spherical else stored

    def variances(self, covariances: np.ndarray, k: int, d: int) -> np.ndarray:
        return diagonals(self.each(covariances, k, d))

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        """The most likely covariances of this type, from free ones and the components' weights.

        A type with no closed form climbs from its ``previous`` covariances.
        """
        if rule := _RULES[self.family]:
            return _by_rule(rule, covariances, weights / weights.sum(), previous)
        if self.spherical:
            covariances = covariances.sum(axis=1) / covariances.shape[1]
        return families.mean(covariances, weights / weights.sum()) if self.tied else covariances

    def regularise(self, covariances: np.ndarray, noise: np.ndarray) -> None:
        """Add each column's ``noise`` to free covariances, in place."""
        diagonals(covariances)[...] += self.least_variances(noise)

    def least_variances(self, noise: np.ndarray) -> np.ndarray:
        """Where the columns share a variance, the noise of one must not swamp the rest."""
        return noise.min() if self.spherical else noise

    def root(self, covariances: np.ndarray) -> np.ndarray:
        """Lower Cholesky factors. Raises LinAlgError unless all are positive definite."""
        if not self.diagonal:
            return np.linalg.cholesky(covariances)
        if not covariances.min() > 0:
            raise np.linalg.LinAlgError("A variance is not positive.")
        return np.sqrt(covariances)

    def invert(self, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The upper factors of the precisions, and the precisions. It raises as `root` does."""
        if self.diagonal:
            factors = 1 / self.root(covariances)
            return factors, factors**2
        whiten, precisions = invert(covariances)
        return whiten.mT, precisions

    def square(self, factors: np.ndarray) -> np.ndarray:
        return factors**2 if self.diagonal else factors @ factors.mT


COVARIANCE_TYPES = {name: CovarianceType(name) for name in (*_FAMILIES, *_RULES)}


def _by_rule(
    rule: families.Rule, free: np.ndarray, shares: np.ndarray, previous: np.ndarray | None
) -> np.ndarray:
    if not diagonals(free).any(axis=0).all():  # New axes would blur its 0 by rounding.
        raise ValueError(SINGULAR)
    try:
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            return rule(free, shares, previous)
    except (FloatingPointError, np.linalg.LinAlgError):
        raise ValueError(SINGULAR) from None
