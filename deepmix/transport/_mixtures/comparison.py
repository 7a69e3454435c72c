"""The result of comparing two mixtures."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from deepmix._frames import like
from deepmix.transport._checks import Floats
from deepmix.transport._mixtures.factorisation import AlignedModel
from deepmix.transport._mixtures.listed import cost_matrix
from deepmix.transport._mixtures.mapping import check_rows, move_rows
from deepmix.transport._result import Shipments

MAX_LISTED = 4096  # Gaussians of a model, up to which all pairs fit in one matrix


class Matching(NamedTuple):
    """Bounds on a distance, and a plan between components with the price of each of its moves."""

    lower: float
    upper: float
    shipments: Shipments
    prices: Floats
    cost: Floats | None = None  # between all pairs, if the solver worked them out


class Problem(NamedTuple):
    p: AlignedModel
    q: AlignedModel
    names: tuple[str, ...]
    method: str
    n_jobs: int | None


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
    _problem: Problem = field(repr=False)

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
        if self._matching.cost is not None:
            return self._matching.cost
        p, q, _, method, n_jobs = self._problem
        spread = method != "wmd"
        return cost_matrix(p.read(spread=spread), q.read(spread=spread), method, n_jobs)

    def transform(self, X: Any) -> Any:
        """Move rows from the distribution ``p`` to ``q``, by the plan's mean map.

        Each pair of matched components has an optimal affine map. A row gets the mean of their
        images, weighted by the plan and by its posterior under ``p``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Finite rows. The columns of a frame are matched by name.

        Returns
        -------
        ndarray or data frame of shape (n_samples, n_features)
            The moved rows, in the column order of ``X``. A frame comes back as a frame.
        """
        p, q, names, _, n_jobs = self._problem
        rows, order = check_rows(X, p.gaussians.n_features, names)
        moved = np.empty_like(rows)
        moved[:, order] = move_rows(
            rows[:, order], p.read(), q.read(), self._matching.shipments, n_jobs
        )
        return like(X, moved)

    @property
    def _shape(self) -> tuple[int, int]:
        return self._problem.p.gaussians.count, self._problem.q.gaussians.count

    def _check_listable(self, name: str) -> None:
        n, m = self._shape
        if n * m > MAX_LISTED**2:
            raise ValueError(
                f"{name} would have {n:,} x {m:,} entries, and the limit is {MAX_LISTED:,} x "
                f"{MAX_LISTED:,}. Read sparse_plan."
            )
