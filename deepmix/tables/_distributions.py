"""What `TableMixture.predict_column` gives: a distribution over levels, or over numbers."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr, stdtrit
from sklearn.utils import check_random_state

from deepmix._frames.reading import Values, of_values
from deepmix._frames.writing import natural
from deepmix._models.mixed.prediction import Conditionals, draw_places
from deepmix.mixture import ColumnDistribution
from deepmix.tables._columns import Column
from deepmix.tables._warps import Warp

_NODES, _NODE_WEIGHTS = hermegauss(11)


class CategoryDistribution:
    """The distribution of a categorical column in each of ``n`` rows, from ``predict_column``.

    Attributes
    ----------
    levels : ndarray of shape (n_levels,)
        Those that training saw.

    References
    ----------
    Hunt and Jorgensen, "Mixture model clustering using the MULTIMIX program", 1999.

    Examples
    --------
    >>> from deepmix import TableMixture
    >>> rows = [[i / 10 + 9 * (i % 2), "odd" if i % 2 else "even"] for i in range(40)]
    >>> given = TableMixture(random_state=0).fit(rows).predict_column([[11.0, None]], 1)
    >>> given.levels[given.pmf().argmax()]
    'odd'
    """

    def __init__(self, column: Column, chances: np.ndarray) -> None:
        self._column, self._chances = column, chances
        self._levels = np.fromiter(column.levels, object if column.nature == "label" else float)
        self.levels = natural(column.give(self._levels))

    def pmf(self) -> np.ndarray:
        """The probability of each level.

        Returns
        -------
        ndarray of shape (n, n_levels)
        """
        return self._chances.copy()

    def logpdf(self, x: Any) -> np.ndarray:
        """The log of a level's probability, which is ``-inf`` for one that is not in ``levels``.

        Parameters
        ----------
        x : level, or array-like of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        codes = self._column.codes(self._column.take(of_values(x, self._column.nature == "label")))
        logs = np.column_stack([np.log(self._chances), np.full(len(self._chances), -np.inf)])
        return logs[np.arange(len(logs)), codes]

    def rvs(self, random_state: Any = None) -> np.ndarray:
        """One draw for each row.

        Parameters
        ----------
        random_state : int, RandomState or None

        Returns
        -------
        ndarray of shape (n,)
        """
        return self.levels[draw_places(self._chances, check_random_state(random_state))]

    def _filling(self, rng: np.random.RandomState | None) -> np.ndarray:
        """A draw, or else the likeliest level."""
        places = self._chances.argmax(axis=1) if rng is None else draw_places(self._chances, rng)
        return self._levels[places]


class NumberDistribution(ColumnDistribution):
    """Point masses, beside a mixture that is unwarped, rounded and held within the bounds."""

    def __init__(
        self, column: Column, chances: np.ndarray, parts: Conditionals | None, warp: Warp | None
    ) -> None:
        self.n_rows, self._column, self._warp = len(chances), column, warp
        self._masses, self._chances = np.array(column.levels, float), chances
        self._latent = None if parts is None else ColumnDistribution(parts)
        self._rest = (1 - chances.sum(axis=1)).clip(1e-300) * (parts is not None)

    def mean(self) -> np.ndarray:
        return self._natural(self._moments[0])

    def std(self) -> np.ndarray:
        nature = "number" if self._column.nature == "number" else "duration"
        return natural(Values(self._moments[1], nature))

    def cdf(self, x: Any) -> np.ndarray:
        x = self._numbers(x)
        of_masses = (self._chances * (self._masses <= x[:, None])).sum(axis=1)
        return np.where(np.isnan(x), np.nan, of_masses + self._rest * self._below(x)).clip(0, 1)

    def logpdf(self, x: Any) -> np.ndarray:
        x, step = self._numbers(x), self._column.step
        with np.errstate(divide="ignore"):
            logs = np.log(self._rest)
            if self._latent is not None:
                y, slopes = self._forward(x)
                density = self._latent.logpdf(y) + slopes
                if step:  # Far out, a difference of probabilities would have no digits left.
                    lower, upper = (
                        self._latent.cdf(self._forward(x + s * step / 2)[0]) for s in (-1, 1)
                    )
                    density = np.where(
                        upper - lower > 1e-6, np.log((upper - lower).clip(0) / step), density
                    )
                logs = logs + density
            if len(self._masses):
                codes = self._column.codes(x)
                rows = np.flatnonzero((codes >= 0) & (codes < len(self._masses)))
                logs[rows] = np.log(self._chances[rows, codes[rows]] / (step or 1.0))
        return logs

    def ppf(self, q: Any) -> np.ndarray:
        return self._natural(self._quantiles(self._probabilities(q)))

    def rvs(self, random_state: Any = None) -> np.ndarray:
        return self._natural(self._filling(check_random_state(random_state)))

    def _filling(self, rng: np.random.RandomState | None) -> np.ndarray:
        """A draw, or else the possible value that is nearest to the mean."""
        if rng is None and self._latent is None:
            return self._masses[np.abs(self._masses - self._moments[0][:, None]).argmin(axis=1)]
        if rng is None:
            return self._column.possible(self._moments[0])
        places = draw_places(np.column_stack([self._chances, self._rest]), rng)
        drawn = np.append(self._masses, np.nan)[places]
        if self._latent is None:
            return drawn
        return np.where(
            np.isnan(drawn), self._column.possible(self._back(self._latent.rvs(rng))), drawn
        )

    def _quantiles(self, q: np.ndarray) -> np.ndarray:
        """Step over the point masses in order, and solve for what is left of ``q``."""
        found, passed = np.full(self.n_rows, np.nan), np.zeros(self.n_rows)
        for mass, chances in zip(self._masses, self._chances.T, strict=True):
            before = passed + self._rest * self._below(np.full(self.n_rows, mass))
            reached = np.isnan(found) & (q >= before)
            found[reached & (q <= before + chances)] = mass
            passed += chances * reached
        if self._latent is None:
            return np.where(np.isnan(found), self._masses[-1], found)
        left = np.where(np.isnan(found), (q - passed) / self._rest, 0.5).clip(1e-12, 1 - 1e-12)
        return np.where(
            np.isnan(found), self._column.possible(self._back(self._latent.ppf(left))), found
        )

    def _below(self, x: np.ndarray) -> np.ndarray:
        """The share of the mixture's values that come out at most ``x``."""
        column = self._column
        if self._latent is None:
            return np.zeros(self.n_rows)
        edges = column.rounded(x - 0.499999 * column.step) + column.step / 2
        shares = self._latent.cdf(self._forward(edges.clip(-1e100, 1e100))[0])
        return np.select([x < column.low, x >= column.high], [0.0, 1.0], shares)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation, by Gauss-Hermite quadrature within each component."""
        column, mean, variance = self._column, np.zeros(self.n_rows), np.zeros(self.n_rows)
        if (latent := self._latent) is not None:
            _, means, scales, dof = latent._listed
            z = _NODES[None]
            if dof is not None:
                distinct, places = np.unique(dof, return_inverse=True)
                z = stdtrit(distinct[:, None], ndtr(_NODES))[places]
            x = self._back(means[:, None] + scales[:, None] * z).clip(column.low, column.high)
            weights = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
            mean = latent._total(x @ weights)
            variance = latent._total((x - mean[latent._rows, None]) ** 2 @ weights)
        whole = self._chances @ self._masses + self._rest * mean
        spread = (self._chances * (self._masses - whole[:, None]) ** 2).sum(axis=1)
        return whole, np.sqrt(spread + self._rest * (variance + (mean - whole) ** 2))

    def _forward(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (x, np.zeros(len(x))) if self._warp is None else self._warp(x)

    def _back(self, y: np.ndarray) -> np.ndarray:
        return y if self._warp is None else self._warp.inverse(y)

    def _numbers(self, x: Any) -> np.ndarray:
        values = (
            self._column.take(of_values(x))
            if self._column.nature != "number"
            else np.asarray(x, float)
        )
        return self._each(values[0] if values.shape == (1,) else values)

    def _natural(self, values: np.ndarray) -> np.ndarray:
        return natural(self._column.give(values))
