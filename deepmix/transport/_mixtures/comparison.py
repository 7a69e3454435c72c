"""The result of comparing two mixtures."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from scipy import sparse

from deepmix.transport._checks import Floats
from deepmix.transport._mixtures.factorisation import ModelReader
from deepmix.transport._mixtures.listed import cost_matrix
from deepmix.transport._mixtures.mapping import move_rows
from deepmix.transport._mixtures.rows import move_table
from deepmix.transport._result import Shipments

MAX_LISTED = 4096  # Gaussians of a model, up to which all pairs fit in one matrix


class Matching(NamedTuple):
    """Bounds on a distance, and a plan between components with the price of each of its moves."""

    lower: float
    upper: float
    shipments: Shipments
    prices: Floats


@dataclass(frozen=True, eq=False)
class MixtureComparison:
    """What `compare_mixtures` returns. It is frozen.

    The components of a deep model are numbered by path, then scale, then symmetry, as in its
    ``to_gaussian_mixture()``.

    Attributes
    ----------
    distance : float
        In the data's units. It is ``upper``.
    lower, upper : float
        Proven bounds on the method's true value. They are equal where it was solved exactly.

    References
    ----------
    J. Delon and A. Desolneux, "A Wasserstein-type distance in the space of Gaussian mixture
    models", SIAM Journal on Imaging Sciences 13(2), 2020.

    Examples
    --------
    >>> from deepmix import GaussianMixture
    >>> from deepmix.transport import compare_mixtures
    >>> p = GaussianMixture.from_parameters([1], [[0]], [1], "spherical")
    >>> q = GaussianMixture.from_parameters([1], [[10]], [4], "spherical")
    >>> compare_mixtures(p, q).transform([[0], [1]]).tolist()
    [[10.0], [12.0]]
    """

    distance: float
    lower: float
    upper: float
    _matching: Matching = field(repr=False)
    _readers: list[ModelReader] = field(repr=False)
    _names: tuple[str, ...] = field(repr=False)
    _method: str = field(repr=False)
    _n_jobs: int | None = field(repr=False)

    @cached_property
    def sparse_plan(self) -> sparse.csr_array:
        """The weight moved from each component of ``p`` to each of ``q``.

        Past 4,096 Gaussians it is the plan behind ``upper``: feasible and nearly optimal, and not
        blurred even under ``"sinkhorn"``.
        """
        rows, columns, amounts = self._matching.shipments
        return sparse.csr_array((amounts, (rows, columns)), shape=self._shape)

    @cached_property
    def plan(self) -> Floats:
        """``sparse_plan`` as a dense array, for at most 4,096 x 4,096 entries."""
        self._check_listable("plan")
        return self.sparse_plan.toarray()

    @cached_property
    def ground_cost(self) -> Floats:
        """The price of each move, worked out when first read, for at most 4,096 x 4,096 pairs."""
        self._check_listable("ground_cost")
        p, q = (reader.read(spread=self._method != "wmd") for reader in self._readers)
        return cost_matrix(p, q, self._method, self._n_jobs)

    def transform(self, X: Any) -> Any:
        """Move rows from the distribution ``p`` to ``q``, by the plan's mean map.

        Each pair of matched components has an optimal affine map. A row gets the mean of their
        images, weighted by the plan and by its posterior under ``p``.

        Parameters
        ----------
        X : array-like or data frame
            The columns of a frame are matched by name. Those that the models' Gaussians lack, such
            as categories, stay as they are, and so do missing values.

        Returns
        -------
        ndarray or data frame of the shape of ``X``
            The moved rows. A frame comes back as a frame, with floats for its moved numbers, and
            its times in their own types.
        """
        p, q = (reader.read() for reader in self._readers)
        move = partial(move_rows, p=p, q=q, plan=self._matching.shipments, n_jobs=self._n_jobs)
        return move_table(X, self._names, move)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(reader.gaussians.count for reader in self._readers)

    def _check_listable(self, name: str) -> None:
        n, m = self._shape
        if n * m > MAX_LISTED**2:
            raise ValueError(
                f"{name} would have {n:,} x {m:,} entries, and the limit is {MAX_LISTED:,} x "
                f"{MAX_LISTED:,}. Read sparse_plan."
            )
