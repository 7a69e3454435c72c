"""The covariance types, one small class each.

A type stores covariances, precisions and their factors in scikit-learn's shapes. The engine sees
only ``each``: one matrix, or one diagonal, for each component.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from deepmix._engine.moments import diagonals
from deepmix._models.covariance import families
from deepmix._models.covariance.triangles import invert


class CovarianceType(ABC):
    name: str
    diagonal: bool
    own_volumes = True  # whether each component's covariance can change its size alone

    def __init__(self, name: str | None = None) -> None:
        self.name = name or self.name

    @abstractmethod
    def shape(self, k: int, d: int) -> tuple[int, ...]: ...

    @abstractmethod
    def n_parameters(self, k: int, d: int) -> int: ...

    @abstractmethod
    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        """The most likely covariances of this type, from free ones and the components' weights.

        A type with no closed form climbs from its ``previous`` covariances.
        """

    @abstractmethod
    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        """A stored array as ``(k, d, d)``, or ``(k, d)`` if diagonal."""

    @abstractmethod
    def root(self, covariances: np.ndarray) -> np.ndarray:
        """Lower Cholesky factors. Raises LinAlgError unless all are positive definite."""

    @abstractmethod
    def invert(self, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The upper factors of the precisions, and the precisions. It raises as `root` does."""

    @abstractmethod
    def square(self, factors: np.ndarray) -> np.ndarray: ...

    def regularise(self, covariances: np.ndarray, noise: np.ndarray) -> None:
        """Add each column's ``noise`` to free covariances, in place."""
        diagonals(covariances)[...] += noise

    def variances(self, covariances: np.ndarray, k: int, d: int) -> np.ndarray:
        return diagonals(self.each(covariances, k, d))


class Full(CovarianceType):
    name, diagonal = "full", False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k, d, d)

    def n_parameters(self, k: int, d: int) -> int:
        return k * d * (d + 1) // 2

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        return covariances

    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        return stored

    def root(self, covariances: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(covariances)

    def invert(self, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whiten, precisions = invert(covariances)
        return whiten.mT, precisions

    def square(self, factors: np.ndarray) -> np.ndarray:
        return factors @ factors.mT


class Tied(Full):
    name, own_volumes = "tied", False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (d, d)

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d + 1) // 2

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        return families.mean(covariances, weights / weights.sum())

    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        return np.broadcast_to(stored, (k, d, d))


class Diagonal(CovarianceType):
    name, diagonal = "diag", True

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k, d)

    def n_parameters(self, k: int, d: int) -> int:
        return k * d

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        return covariances

    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        return stored

    def root(self, covariances: np.ndarray) -> np.ndarray:
        if not covariances.min() > 0:
            raise np.linalg.LinAlgError("A variance is not positive.")
        return np.sqrt(covariances)

    def invert(self, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factors = 1 / self.root(covariances)
        return factors, factors**2

    def square(self, factors: np.ndarray) -> np.ndarray:
        return factors**2


class Spherical(Diagonal):
    name = "spherical"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k,)

    def n_parameters(self, k: int, d: int) -> int:
        return k

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        return covariances.sum(axis=1) / covariances.shape[1]

    def regularise(self, covariances: np.ndarray, noise: np.ndarray) -> None:
        covariances += noise.min()  # Columns share a variance, so one must not swamp the rest.

    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        return stored[:, None].repeat(d, axis=1)


class TiedDiagonal(Diagonal):
    name, own_volumes = "tied_diag", False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (d,)

    def n_parameters(self, k: int, d: int) -> int:
        return d

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        return weights / weights.sum() @ covariances

    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        return np.broadcast_to(stored, (k, d))


class TiedSpherical(Spherical):
    name, own_volumes = "tied_spherical", False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return ()

    def n_parameters(self, k: int, d: int) -> int:
        return 1

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        return np.asarray(weights / weights.sum() @ covariances.mean(axis=1))

    def each(self, stored: np.ndarray, k: int, d: int) -> np.ndarray:
        return np.broadcast_to(stored, (k, d))


class Family(CovarianceType):
    """A covariance each, of which the volume, the shape or the orientation is Equal in all."""

    def __init__(self, name: str, rule: families.Rule) -> None:
        super().__init__(name)
        self.rule, self.own_volumes = rule, name[0] == "V"

    def __reduce__(self) -> tuple[Callable[[str], CovarianceType], tuple[str]]:
        return _named, (self.name,)  # Dask sends models to its workers, and a rule is a closure.

    def n_parameters(self, k: int, d: int) -> int:
        copies, sizes = {"I": 0, "E": 1, "V": k}, (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.name, sizes, strict=True))

    def constrain(
        self, covariances: np.ndarray, weights: np.ndarray, previous: np.ndarray | None = None
    ) -> np.ndarray:
        if not diagonals(covariances).any(axis=0).all():  # New axes would blur its 0 by rounding.
            raise ValueError(SINGULAR)
        try:
            with np.errstate(divide="raise", over="raise", invalid="raise"):
                return self.rule(covariances, weights / weights.sum(), previous)
        except (FloatingPointError, np.linalg.LinAlgError):
            raise ValueError(SINGULAR) from None


class DiagonalFamily(Family, Diagonal):
    pass


class FullFamily(Family, Full):
    pass


COVARIANCE_TYPES: dict[str, CovarianceType] = {
    kind.name: kind
    for kind in (
        Full(),
        Tied(),
        Diagonal(),
        Spherical(),
        TiedDiagonal(),
        TiedSpherical(),
        TiedSpherical("EII"),
        Spherical("VII"),
        TiedDiagonal("EEI"),
        DiagonalFamily("VEI", families.proportional),
        DiagonalFamily("EVI", families.equal_volumes),
        Diagonal("VVI"),
        Tied("EEE"),
        FullFamily("VEE", families.proportional),
        FullFamily("EVE", families.shared_axes(one_volume=True)),
        FullFamily("VVE", families.shared_axes(one_volume=False)),
        FullFamily("EEV", families.own_axes(families.alike)),
        FullFamily("VEV", families.own_axes(families.proportional)),
        FullFamily("EVV", families.equal_volumes),
        Full("VVV"),
    )
}


def _named(name: str) -> CovarianceType:
    return COVARIANCE_TYPES[name]


SINGULAR = (
    "A component's covariance is singular: it holds too few distinct rows, or the columns depend "
    'on each other. Use reg_covar="auto" or a larger number, or fewer components.'
)
