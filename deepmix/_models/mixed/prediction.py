"""The distribution of one column in each row, given the row's other known values."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, log_softmax, logsumexp, ndtr, ndtri, stdtr, stdtrit
from sklearn.utils import check_random_state

from deepmix._engine.rows import Block, Rows
from deepmix._gaussians import Gaussians
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.student import free_model
from deepmix._models.missing.incomplete import measure_incomplete
from deepmix._models.mixed.model import job_of

MAX_VALUES = 2**27  # rows times Gaussians, and Gaussians times columns squared
_NEGLIGIBLE = 1e-10  # a weight that quantiles and moments leave out


class Conditionals(NamedTuple):
    """One column's Gaussian or Student-t under each component. All are ``(n, k)``."""

    joint: np.ndarray  # log p(component, the row's other values)
    means: np.ndarray
    scales: np.ndarray
    dof: np.ndarray | None


def conditionals(gaussians: Gaussians, X: np.ndarray, column: int) -> Conditionals:
    """The column is measured as one more missing value, whatever else is missing."""
    k, d = gaussians.count, gaussians.n_features
    if k * max(len(X), d if gaussians.diagonal else d * d) > MAX_VALUES:
        raise ValueError(
            f"{len(X):,} rows under {k:,} Gaussians of {d:,} columns are past the limit of "
            f"{MAX_VALUES:,} values. Give the rows in batches, or use a smaller model."
        )
    model = free_model(*gaussians.flatten(), gaussians.dof)
    job, dof = partial(_Unknown, model, column), gaussians.dof
    values = Rows(X, allow_nan=True, n_jobs=None).map(job, (4, k), np.float64)
    joint, others, means, variances = values.swapaxes(0, 1)
    if dof is not None:
        n_others = np.delete(~np.isnan(X), column, axis=1).sum(axis=1, keepdims=True)
        variances, dof = variances * (dof + others) / (dof + n_others), dof + n_others
    return Conditionals(joint, means, np.sqrt(variances), dof)


class _Unknown:
    """Each row's joint log-densities and distances without a column, and that one's moments."""

    def __init__(self, model: FlatModel, column: int) -> None:
        self.job: Any = job_of(model, False, "")()
        self.model, self.column, self.block_rows = model, column, self.job.block_rows

    def __call__(self, block: Block) -> np.ndarray:
        X, column = block.X, self.column
        X[:, column] = np.nan
        rows = measure_incomplete(X, self.model)
        # Its variance is the ratio of the observed columns' determinants, with it and without.
        log_variances = -rows.restore(rows.log_dets)
        found = [self.job.joint_of(rows), *map(rows.restore, [rows.distances, rows.means(column)])]
        X[:, column] = 0.0
        if np.isnan(X).any():
            rows = measure_incomplete(X, self.model)
            log_variances += rows.restore(rows.log_dets)
        return np.transpose([*found, np.exp(log_variances)], (2, 0, 1))


class ColumnDistribution:
    """The distribution of a numeric column in each of ``n`` rows, as ``predict_column`` gives it.

    The methods are those of a frozen distribution of ``scipy.stats``. Each gives one value a row,
    and takes one number, or one for each row.

    Attributes
    ----------
    n_rows : int

    References
    ----------
    Ghahramani and Jordan, "Supervised learning from incomplete data via an EM approach", 1994.

    Examples
    --------
    >>> from deepmix import GaussianMixture
    >>> model = GaussianMixture.from_parameters([1], [[0, 0]], [[[1, 0.6], [0.6, 1]]])
    >>> given = model.predict_column([[1.0, float("nan")]], 1)
    >>> given.mean().round(2), given.std().round(2), given.ppf(0.95).round(2)
    (array([0.6]), array([0.8]), array([1.92]))
    """

    def __init__(self, parts: Conditionals) -> None:
        self.n_rows = len(parts.joint)
        self._parts = parts._replace(joint=log_softmax(parts.joint, axis=1))

    def mean(self) -> np.ndarray:
        """The mean.

        Returns
        -------
        ndarray of shape (n,)
        """
        return self._total(self._listed.means)

    def std(self) -> np.ndarray:
        """The standard deviation, which tails of 2 or fewer degrees of freedom make infinite.

        Returns
        -------
        ndarray of shape (n,)
        """
        _, means, scales, dof = self._listed
        variances = scales**2
        if dof is not None:
            variances *= np.divide(dof, dof - 2, out=np.full(len(dof), np.inf), where=dof > 2)
        return np.sqrt(self._total(variances + (means - self.mean()[self._places[0]]) ** 2))

    def cdf(self, x: Any) -> np.ndarray:
        """The probability of a value of at most ``x``.

        Parameters
        ----------
        x : float or array-like of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        _, means, scales, dof = self._listed
        z = (self._each(x)[self._places[0]] - means) / scales
        return self._total(ndtr(z) if dof is None else stdtr(dof, z)).clip(0, 1)

    def logpdf(self, x: Any) -> np.ndarray:
        """The log-density at ``x``.

        Parameters
        ----------
        x : float or array-like of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        joint, means, scales, dof = self._parts
        logs = log_standard(((self._each(x)[:, None] - means) / scales) ** 2, dof)
        return logsumexp(joint + logs - np.log(scales), axis=1)  # type: ignore[no-any-return]

    def ppf(self, q: Any) -> np.ndarray:
        """The quantile: the least value whose `cdf` is at least ``q``.

        Parameters
        ----------
        q : float or array-like of shape (n,)
            From 0 to 1.

        Returns
        -------
        ndarray of shape (n,)
        """
        q = self._probabilities(q)
        inside = np.where((q > 0) & (q < 1), q, 0.5)
        return np.select([q == 0, q == 1], [-np.inf, np.inf], self._solve(inside))

    def rvs(self, random_state: Any = None) -> np.ndarray:
        """One draw for each row.

        Parameters
        ----------
        random_state : int, RandomState or None

        Returns
        -------
        ndarray of shape (n,)
        """
        rng, (joint, means, scales, dof) = check_random_state(random_state), self._parts
        chosen = np.arange(self.n_rows), draw_places(np.exp(joint), rng)
        z = rng.standard_normal(self.n_rows) if dof is None else rng.standard_t(dof[chosen])
        return means[chosen] + scales[chosen] * z  # type: ignore[no-any-return]

    def _each(self, values: Any) -> np.ndarray:
        values = np.asarray(values, np.float64)
        if values.shape not in [(), (self.n_rows,)]:
            raise ValueError(f"Give one value, or {self.n_rows}; got the shape {values.shape}.")
        return np.broadcast_to(values, self.n_rows)

    def _probabilities(self, q: Any) -> np.ndarray:
        q = self._each(q)
        if not ((q >= 0) & (q <= 1)).all():
            raise ValueError("q must be from 0 to 1. For a percentile, divide by 100.")
        return q  # type: ignore[no-any-return]

    @cached_property
    def _places(self) -> tuple[np.ndarray, ...]:
        """The row and the component of each part that counts."""
        return np.nonzero(self._parts.joint > np.log(_NEGLIGIBLE))

    @cached_property
    def _listed(self) -> Conditionals:
        """Those parts in one list, with their weights in place of ``joint``."""
        joint, *rest = self._parts
        listed: Any = [each if each is None else each[self._places] for each in rest]
        return Conditionals(np.exp(joint[self._places]), *listed)

    def _total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._places[0], self._listed.joint * values, self.n_rows)

    def _solve(self, q: np.ndarray) -> np.ndarray:
        """Newton's method, within the bracket of the components' own quantiles. scipy's
        ``find_root`` has no use for the density, and took four times as long."""
        rows, (weights, means, scales, dof) = self._places[0], self._listed
        starts = np.searchsorted(rows, np.arange(self.n_rows))
        light = heavy = means + scales * ndtri(q)[rows]
        if dof is not None:  # Its quantiles are slow, so the heaviest tail of a row stands for all.
            heavy = means + scales * stdtrit(np.minimum.reduceat(dof, starts), q)[rows]
        low = np.minimum.reduceat(np.minimum(light, heavy), starts)
        high = np.maximum.reduceat(np.maximum(light, heavy), starts)
        x, open_ = self._total(light).clip(low, high), np.ones(self.n_rows, bool)
        for _ in range(200):
            at = np.flatnonzero(open_[rows])
            z, own_dof = (x[rows[at]] - means[at]) / scales[at], None if dof is None else dof[at]
            below = ndtr(z) if own_dof is None else stdtr(own_dof, z)
            errors = np.bincount(rows[at], weights[at] * below, self.n_rows) - q
            densities = weights[at] * np.exp(log_standard(z**2, own_dof)) / scales[at]
            slopes = np.bincount(rows[at], densities, self.n_rows)
            open_ &= (np.abs(errors) > 1e-8 * np.minimum(q, 1 - q) + 1e-15) & (low < high)
            if not open_.any():
                break
            low, high = np.where(errors < 0, x, low), np.where(errors > 0, x, high)
            newton = x - errors / np.maximum(slopes, 1e-200)
            moved = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
            open_ &= moved != x
            x = np.where(open_, moved, x)
        return x


def draw_places(weights: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """A column for each row of ``weights``, with chances in proportion to them."""
    edges = np.cumsum(weights, axis=1)
    return (edges[:, :-1] < rng.uniform(size=(len(edges), 1)) * edges[:, -1:]).sum(axis=1)


def log_standard(squares: np.ndarray, dof: np.ndarray | None, d: int = 1) -> np.ndarray:
    """The log-density of a standard Gaussian or Student-t in ``d`` columns, at squared lengths."""
    if dof is None:
        return -(squares + d * np.log(2 * np.pi)) / 2
    constant = gammaln((dof + d) / 2) - gammaln(dof / 2) - d / 2 * np.log(dof * np.pi)
    return constant - (dof + d) / 2 * np.log1p(squares / dof)
